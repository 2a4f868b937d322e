//! Reads runs, their steps and their logs.

use uuid::Uuid;

use super::db::sql;
use super::list::{Listing, Order};
use super::value::Row;
use super::{Db, Error, Result};
use crate::model::Time;
use crate::model::list::{ListQuery, Page};
use crate::model::log::{LogFilter, LogLine, LogSort};
use crate::model::run::{Counts, Progress, RunSummary, StepRun, StreamRun};
use crate::model::snapshot::Snapshot;

/// Named so that they can stand beside a pipeline's own columns.
pub(super) const RUN_COLUMNS: &str = "r.id AS run_id, o.owner_id, o.is_job, o.name AS owner_name, o.destinations AS run_destinations, \
    r.version AS run_version, r.status AS run_status, r.trigger_type, r.triggered_by, r.retry_of, r.queued_at, r.started_at, \
    r.finished_at, r.interruptions, r.rows_read, r.rows_written, r.rows_rejected, r.rows_deleted, r.rows_estimated, r.error";
pub(super) const JOINED: &str = "runs r JOIN run_routes o ON o.id = r.route_id";

pub(super) fn run_summary(row: &Row) -> Result<RunSummary> {
    let (counts, status) = (counts(row)?, row.get("run_status")?);
    let owner = Some((row.get("owner_id")?, row.get("owner_name")?));
    let (pipeline, job) = if row.get("is_job")? { (None, owner) } else { (owner, None) };
    let ((pipeline_id, pipeline_name), (job_id, job_name)) = (pipeline.unzip(), job.unzip());
    let (started_at, finished_at) = (row.optional::<Time>("started_at")?, row.optional::<Time>("finished_at")?);
    Ok(RunSummary {
        id: row.get("run_id")?,
        pipeline_id,
        pipeline_name,
        version: row.optional("run_version")?,
        job_id,
        job_name,
        destinations: row.json("run_destinations")?,
        status,
        trigger: row.get("trigger_type")?,
        triggered_by: row.json("triggered_by")?,
        retry_of: row.optional("retry_of")?,
        queued_at: row.get("queued_at")?,
        started_at,
        finished_at,
        duration_seconds: started_at
            .zip(finished_at)
            .map(|(start, end)| (end - start).num_milliseconds() as f64 / 1000.0),
        interruptions: row.get("interruptions")?,
        counts,
        percent_loaded: counts.percent_loaded(status),
        error: row.optional("error")?,
    })
}

fn log_line(row: &Row) -> Result<LogLine> {
    Ok(LogLine {
        number: row.get("number")?,
        created_at: row.get("created_at")?,
        level: row.get("level")?,
        step: row.optional("step")?,
        stream: row.optional("stream")?,
        message: row.get("message")?,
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
        carried_over: row.get("carried_over")?,
    })
}

impl Db {
    pub async fn run(&mut self, workspace: Uuid, id: Uuid) -> Result<Option<RunSummary>> {
        let select = format!("SELECT {RUN_COLUMNS} FROM {JOINED} WHERE r.id = $2 AND r.workspace_id = $1");
        self.one(sql!(select, workspace, id), run_summary).await
    }

    pub async fn run_snapshot(&mut self, run: Uuid) -> Result<Snapshot> {
        let select = sql!("SELECT snapshot FROM run_snapshots WHERE run_id = $1", run);
        self.one(select, |row| row.json("snapshot")).await?.ok_or_else(|| Error::Unreadable("run".into()))
    }

    pub async fn run_steps(&mut self, run: Uuid) -> Result<Vec<StepRun>> {
        let step = |row: &Row| {
            Ok(StepRun {
                id: row.get("step_id")?,
                name: row.get("name")?,
                kind: row.get("type")?,
                job: row.optional("job")?,
                parent: row.optional("parent")?,
                branch: row.optional("branch")?,
                progress: progress(row)?,
                attempts: row.get("attempts")?,
                outputs: row.json("outputs")?,
                streams: Vec::new(),
                past_undoing: row.get("past_undoing")?,
            })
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
        steps.iter_mut().for_each(StepRun::sum_streams);
        Ok(steps)
    }

    pub async fn list_logs(
        &mut self,
        run: Uuid,
        query: &ListQuery<LogSort>,
        filter: &LogFilter,
    ) -> Result<Page<LogLine>> {
        let listing = Listing::new("*", "run_logs", "lower(message)").equal("run_id", run);
        let listing = listing.any_of("level", &filter.level).any_of("step", &filter.step);
        listing.page(self, query, &[Order::Number("number")], log_line).await
    }

    pub async fn logs_after(&mut self, run: Uuid, number: u64, most: usize) -> Result<Vec<LogLine>> {
        let select = "SELECT * FROM run_logs WHERE run_id = $1 AND number > $2 ORDER BY number LIMIT $3";
        self.all(sql!(select, run, number, most), log_line).await
    }

    pub async fn log_length(&mut self, run: Uuid) -> Result<u64> {
        let select = sql!("SELECT coalesce(max(number), 0) AS lines FROM run_logs WHERE run_id = $1", run);
        Ok(self.one(select, |row| row.get("lines")).await?.unwrap_or(0))
    }
}
