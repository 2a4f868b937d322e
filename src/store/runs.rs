//! Reads runs, their steps and their logs.

use uuid::Uuid;

use super::db::sql;
use super::list::{Listing, Order};
use super::value::{Row, id_or_name};
use super::{Db, Error, Result};
use crate::model::definition::Definition;
use crate::model::list::{ListQuery, Page};
use crate::model::run::{
    Counts, LogFilter, LogLine, LogSort, Progress, RunFilter, RunSort, RunSummary, StepRun, StreamRun,
};

/// Named so that they can stand beside a pipeline's own columns.
pub(super) const RUN_COLUMNS: &str = "r.id AS run_id, r.pipeline_id, p.name AS pipeline_name, r.version AS run_version, \
    r.status AS run_status, r.trigger_type, r.triggered_by, r.queued_at, r.started_at, r.finished_at, r.interruptions, \
    r.rows_read, r.rows_written, r.rows_rejected, r.rows_deleted, r.rows_estimated, r.error";
const JOINED: &str = "runs r JOIN pipelines p ON p.id = r.pipeline_id";

pub(super) fn run_summary(row: &Row) -> Result<RunSummary> {
    let (counts, status) = (counts(row)?, row.get("run_status")?);
    Ok(RunSummary {
        id: row.get("run_id")?,
        pipeline_id: row.get("pipeline_id")?,
        pipeline_name: row.get("pipeline_name")?,
        version: row.get("run_version")?,
        status,
        trigger: row.get("trigger_type")?,
        triggered_by: row.json("triggered_by")?,
        queued_at: row.get("queued_at")?,
        started_at: row.optional("started_at")?,
        finished_at: row.optional("finished_at")?,
        interruptions: row.get("interruptions")?,
        counts,
        percent_loaded: counts.percent_loaded(status),
        error: row.optional("error")?,
    })
}

fn counts(row: &Row) -> Result<Counts> {
    Ok(Counts {
        rows_read: row.get("rows_read")?,
        rows_written: row.get("rows_written")?,
        rows_rejected: row.get("rows_rejected")?,
        rows_deleted: row.get("rows_deleted")?,
        rows_estimated: row.optional("rows_estimated")?,
    })
}

fn progress(row: &Row) -> Result<Progress> {
    Ok(Progress {
        status: row.get("status")?,
        started_at: row.optional("started_at")?,
        finished_at: row.optional("finished_at")?,
        error: row.optional("error")?,
    })
}

impl Db {
    pub async fn run(&mut self, workspace: Uuid, id: Uuid) -> Result<Option<RunSummary>> {
        let select = format!("SELECT {RUN_COLUMNS} FROM {JOINED} WHERE r.id = $2 AND r.workspace_id = $1");
        self.one(sql!(select, workspace, id), run_summary).await
    }

    pub async fn run_definition(&mut self, run: Uuid) -> Result<Definition> {
        let select = sql!("SELECT definition FROM run_definitions WHERE run_id = $1", run);
        self.one(select, |row| row.json("definition")).await?.ok_or_else(|| Error::Unreadable("run".into()))
    }

    pub async fn run_steps(&mut self, run: Uuid) -> Result<Vec<StepRun>> {
        let step = |row: &Row| {
            let (id, name, kind) = (row.get("step_id")?, row.get("name")?, row.get("type")?);
            Ok(StepRun { id, name, kind, progress: progress(row)?, outputs: Counts::default(), streams: Vec::new() })
        };
        let mut steps = self.all(sql!("SELECT * FROM run_steps WHERE run_id = $1 ORDER BY place", run), step).await?;
        for row in
            self.rows(sql!("SELECT * FROM run_streams WHERE run_id = $1 ORDER BY step_place, place", run)).await?
        {
            let (name, into, comparison) =
                (row.get("name")?, row.get("destination")?, row.optional_json("comparison")?);
            if let Some(step) = steps.get_mut(row.get::<usize>("step_place")?) {
                step.streams.push(StreamRun {
                    name,
                    into,
                    progress: progress(&row)?,
                    counts: counts(&row)?,
                    comparison,
                });
            }
        }
        for step in &mut steps {
            step.outputs = Counts::sum(step.streams.iter().map(|stream| &stream.counts));
        }
        Ok(steps)
    }

    pub async fn list_runs(
        &mut self,
        workspace: Uuid,
        pipeline: Option<Uuid>,
        query: &ListQuery<RunSort>,
        filter: &RunFilter,
    ) -> Result<Page<RunSummary>> {
        let named: Vec<_> = filter.pipeline.iter().map(|key| id_or_name(key)).collect();
        let listing = Listing::new(RUN_COLUMNS, JOINED, "p.name_key");
        let listing = match pipeline {
            Some(id) => listing.equal("r.pipeline_id", id).equal("p.workspace_id", workspace),
            None => listing.equal("r.workspace_id", workspace),
        };
        listing
            .any_of("r.status", &filter.status)
            .matching(&named, |list| format!("(p.id IN ({list}) OR p.name IN ({list}))"))
            .page(self, query, &[Order::Number("r.queued_at"), Order::Text("r.id")], run_summary)
            .await
    }

    pub async fn list_logs(
        &mut self,
        run: Uuid,
        query: &ListQuery<LogSort>,
        filter: &LogFilter,
    ) -> Result<Page<LogLine>> {
        let line = |row: &Row| {
            Ok(LogLine {
                number: row.get("number")?,
                created_at: row.get("created_at")?,
                level: row.get("level")?,
                step: row.optional("step")?,
                stream: row.optional("stream")?,
                message: row.get("message")?,
            })
        };
        let listing =
            Listing::new("*", "run_logs", "lower(message)").equal("run_id", run).any_of("level", &filter.level);
        listing.page(self, query, &[Order::Number("number")], line).await
    }
}
