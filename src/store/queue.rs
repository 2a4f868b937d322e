//! Runs as a queue with fenced leases. The runs of one pipeline take turns, in order.

use chrono::TimeDelta;
use uuid::Uuid;

use super::db::sql;
use super::run_progress::step_row;
use super::value::json;
use super::{Db, Result, Tx};
use crate::model::account::Actor;
use crate::model::definition::Definition;
use crate::model::now;
use crate::model::pipeline::Pipeline;
use crate::model::run::{Counts, Progress, RunStatus, StepRun, Trigger};

pub const LEASE: TimeDelta = TimeDelta::seconds(15);

/// A worker's hold on a run. Writes under it change nothing once another worker has claimed the run.
#[derive(Debug, Clone, Copy)]
pub struct Lease {
    pub run: Uuid,
    pub fence: i64,
}

pub struct ClaimedRun {
    pub lease: Lease,
    pub workspace: Uuid,
    pub pipeline: Uuid,
    pub definition: Definition,
    pub steps: Vec<StepRun>,
    pub log_lines: u64,
    pub canceling: bool,
    /// Whether a worker has had it before.
    pub resumed: bool,
    pub interruptions: u32,
}

impl Db {
    /// The pipeline's oldest unfinished run, and how many there are from it on.
    pub async fn backlog(&mut self, pipeline: Uuid) -> Result<Option<(Uuid, u64)>> {
        let select = "SELECT r.id, p.last_run_number - r.number + 1 AS waiting FROM runs r JOIN pipelines p ON p.id = r.pipeline_id
                      WHERE r.pipeline_id = $1 AND r.lease_until IS NOT NULL ORDER BY r.number LIMIT 1";
        self.one(sql!(select, pipeline), |row| Ok((row.get("id")?, row.get("waiting")?))).await
    }

    pub async fn run_with_key(&mut self, pipeline: Uuid, idempotency_key: &str) -> Result<Option<Uuid>> {
        let select =
            sql!("SELECT id FROM runs WHERE pipeline_id = $1 AND idempotency_key = $2", pipeline, idempotency_key);
        self.one(select, |row| row.get("id")).await
    }

    /// A run whose turn it is and that nobody holds, with the last fence that it had.
    pub async fn claimable_run(&mut self) -> Result<Option<Lease>> {
        let select = "SELECT r.id, r.fence
                      FROM (SELECT pipeline_id, min(number) AS number FROM runs WHERE lease_until IS NOT NULL GROUP BY pipeline_id) turn
                      JOIN runs r ON r.pipeline_id = turn.pipeline_id AND r.number = turn.number
                      WHERE r.lease_until IS NOT NULL AND r.lease_until < $1 ORDER BY r.queued_at LIMIT 1";
        self.one(sql!(select, now()), |row| Ok(Lease { run: row.get("id")?, fence: row.get("fence")? })).await
    }
}

impl Tx {
    /// Queues the pipeline's active version. The pipeline must be locked.
    pub async fn enqueue(
        &mut self,
        workspace: Uuid,
        pipeline: &Pipeline,
        by: &Actor,
        idempotency_key: Option<&str>,
    ) -> Result<Uuid> {
        let (id, Pipeline { summary, definition }) = (Uuid::now_v7(), pipeline);
        let count = "UPDATE pipelines SET last_run_number = last_run_number + 1, last_run_id = $2 WHERE id = $1";
        self.execute(sql!(count, summary.id, id)).await?;
        let insert = "INSERT INTO runs (id, workspace_id, pipeline_id, number, version, status, trigger_type, triggered_by,
                          idempotency_key, queued_at, interruptions, fence, lease_until, rows_read, rows_written, rows_rejected,
                          rows_deleted)
                      SELECT $1, $2, id, last_run_number, active_version, 'queued', $4, $5, $6, $7, 0, 0, 0, 0, 0, 0, 0
                      FROM pipelines WHERE id = $3";
        self.execute(sql!(insert, id, workspace, summary.id, Trigger::Manual, json(by)?, idempotency_key, now()))
            .await?;
        self.execute(sql!("INSERT INTO run_definitions (run_id, definition) VALUES ($1, $2)", id, json(definition)?))
            .await?;

        let rows = definition.steps.iter().enumerate().map(|(place, step)| {
            let (name, kind, step_id) = (step.name.clone(), step.job.kind(), step.id.unwrap_or_default());
            let queued = StepRun {
                id: step_id,
                name,
                kind,
                progress: Progress::QUEUED,
                outputs: Counts::default(),
                streams: Vec::new(),
            };
            step_row(id, place, &queued)
        });
        self.save_steps(rows.collect()).await?;
        Ok(id)
    }

    /// `None` if another worker was quicker.
    pub async fn claim(&mut self, free: Lease) -> Result<Option<ClaimedRun>> {
        // A fence from the clock stays above those in the destinations even if this database is restored from a backup.
        let raise = "UPDATE pipelines SET fence = CASE WHEN fence < $2 THEN $2 ELSE fence + 1 END
                     WHERE id = (SELECT pipeline_id FROM runs WHERE id = $1) RETURNING fence";
        let now = now();
        let Some(fence) =
            self.one(sql!(raise, free.run, now.timestamp_millis()), |row| row.get::<i64>("fence")).await?
        else {
            return Ok(None);
        };
        // A lease that was handed back is zero. One that has run out means that its worker died.
        let take = "UPDATE runs SET fence = $3, lease_until = $4, started_at = coalesce(started_at, $5),
                        interruptions = interruptions + CASE WHEN lease_until > 0 THEN 1 ELSE 0 END,
                        status = CASE WHEN status = 'queued' THEN 'running' ELSE status END
                    WHERE id = $1 AND fence = $2 AND lease_until < $5 RETURNING workspace_id, pipeline_id, status, interruptions";
        let Some(run) = self.rows(sql!(take, free.run, free.fence, fence, now + LEASE, now)).await?.pop() else {
            return Ok(None);
        };
        let logged = sql!("SELECT coalesce(max(number), 0) AS lines FROM run_logs WHERE run_id = $1", free.run);
        Ok(Some(ClaimedRun {
            lease: Lease { run: free.run, fence },
            workspace: run.get("workspace_id")?,
            pipeline: run.get("pipeline_id")?,
            definition: self.run_definition(free.run).await?,
            steps: self.run_steps(free.run).await?,
            log_lines: self.one(logged, |row| row.get("lines")).await?.unwrap_or(0),
            canceling: run.get::<RunStatus>("status")? == RunStatus::Canceling,
            resumed: free.fence > 0,
            interruptions: run.get("interruptions")?,
        }))
    }

    /// Keeps the run from being claimed until the transaction ends.
    pub async fn holds_lease(&mut self, lease: Lease) -> Result<bool> {
        let lock = "UPDATE runs SET fence = fence WHERE id = $1 AND fence = $2 AND lease_until IS NOT NULL";
        Ok(self.execute(sql!(lock, lease.run, lease.fence)).await? == 1)
    }

    /// For a process that is sure to be the only one: every lease in the store is a dead worker's.
    pub async fn expire_leases(&mut self) -> Result<()> {
        self.execute(sql!("UPDATE runs SET lease_until = 1 WHERE lease_until IS NOT NULL AND lease_until > 0"))
            .await
            .map(drop)
    }

    /// A run that no worker has had ends at once. Any other needs a worker to see what it has published.
    /// Returns false if the run has finished.
    pub async fn request_cancel(&mut self, run: Uuid) -> Result<bool> {
        let end = "UPDATE runs SET status = 'canceled', finished_at = $2, lease_until = NULL
                   WHERE id = $1 AND fence = 0 AND lease_until IS NOT NULL";
        if self.execute(sql!(end, run, now())).await? == 1 {
            self.execute(sql!("UPDATE run_steps SET status = 'skipped' WHERE run_id = $1", run)).await?;
            return Ok(true);
        }
        Ok(self
            .execute(sql!("UPDATE runs SET status = 'canceling' WHERE id = $1 AND lease_until IS NOT NULL", run))
            .await?
            == 1)
    }
}
