//! Runs as a queue with fenced leases. The runs of one lane take turns, in order.

use chrono::TimeDelta;
use uuid::Uuid;

use super::db::sql;
use super::run_progress::Changes;
use super::value::json;
use super::{Db, Result, Tx};
use crate::model::account::Actor;
use crate::model::run::{RunStatus, StepRun, Trigger};
use crate::model::snapshot::Snapshot;
use crate::model::{Time, now};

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
    pub snapshot: Snapshot,
    pub started_at: Time,
    pub steps: Vec<StepRun>,
    pub log_lines: u64,
    pub canceling: bool,
    /// Whether a worker has had it before.
    pub resumed: bool,
    pub interruptions: u32,
}

/// What a new run is made from.
pub struct Order<'a> {
    pub workspace: Uuid,
    /// What its pipeline or job is called now.
    pub name: &'a str,
    pub lane: Uuid,
    pub snapshot: &'a Snapshot,
    pub steps: Vec<StepRun>,
    pub by: &'a Actor,
    /// Unique among all runs.
    pub idempotency_key: Option<String>,
}

impl Db {
    /// The lane's oldest unfinished run, and how many there are from it on.
    pub async fn backlog(&mut self, lane: Uuid) -> Result<Option<(Uuid, u64)>> {
        let select = "SELECT r.id, l.last_number - r.number + 1 AS waiting FROM runs r JOIN lanes l ON l.id = r.lane_id
                      WHERE r.lane_id = $1 AND r.lease_until IS NOT NULL ORDER BY r.number LIMIT 1";
        self.one(sql!(select, lane), |row| Ok((row.get("id")?, row.get("waiting")?))).await
    }

    pub async fn run_with_key(&mut self, idempotency_key: &str) -> Result<Option<Uuid>> {
        self.one(sql!("SELECT id FROM runs WHERE idempotency_key = $1", idempotency_key), |row| row.get("id")).await
    }

    pub async fn retry_of(&mut self, run: Uuid) -> Result<Option<Uuid>> {
        self.one(sql!("SELECT id FROM runs WHERE retry_of = $1", run), |row| row.get("id")).await
    }

    /// A run whose turn it is and that nobody holds, with the last fence that it had.
    pub async fn claimable_run(&mut self) -> Result<Option<Lease>> {
        let select = "SELECT r.id, r.fence
                      FROM (SELECT lane_id, min(number) AS number FROM runs WHERE lease_until IS NOT NULL GROUP BY lane_id) turn
                      JOIN runs r ON r.lane_id = turn.lane_id AND r.number = turn.number
                      WHERE r.lease_until IS NOT NULL AND r.lease_until < $1 ORDER BY r.queued_at LIMIT 1";
        self.one(sql!(select, now()), |row| Ok(Lease { run: row.get("id")?, fence: row.get("fence")? })).await
    }
}

impl Tx {
    /// The run's pipeline or job must be locked.
    pub async fn enqueue(&mut self, order: Order<'_>) -> Result<Uuid> {
        let Order { workspace, name, lane, snapshot, steps, by, idempotency_key } = order;
        let (id, route) = (Uuid::now_v7(), self.route(workspace, name, snapshot).await?);
        let count = "INSERT INTO lanes (id, last_number, fence) VALUES ($1, 1, 0)
                     ON CONFLICT (id) DO UPDATE SET last_number = lanes.last_number + 1 RETURNING last_number";
        let number: Option<i64> = self.one(sql!(count, lane), |row| row.get("last_number")).await?;
        self.execute(sql!("UPDATE pipelines SET last_run_id = $2 WHERE id = $1", snapshot.resolved.owner, id)).await?;

        let (version, retry_of) =
            (snapshot.pipeline.as_ref().map(|facts| facts.version), snapshot.earlier_runs.last().copied());
        let trigger = if retry_of.is_some() { Trigger::Retry } else { Trigger::Manual };
        let insert = "INSERT INTO runs (id, workspace_id, route_id, lane_id, number, version, trigger_type, triggered_by, retry_of,
                          idempotency_key, queued_at, status, interruptions, fence, lease_until, rows_read, rows_written,
                          rows_rejected, rows_deleted)
                      VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, 'queued', 0, 0, 0, 0, 0, 0, 0)";
        self.execute(sql!(
            insert,
            id,
            workspace,
            route,
            lane,
            number,
            version,
            trigger,
            json(by)?,
            retry_of,
            idempotency_key,
            now()
        ))
        .await?;
        self.execute(sql!("INSERT INTO run_snapshots (run_id, snapshot) VALUES ($1, $2)", id, json(snapshot)?)).await?;
        self.save_changes(id, &Changes::of_all(steps)).await?;
        Ok(id)
    }

    /// `None` if another worker was quicker.
    pub async fn claim(&mut self, free: Lease) -> Result<Option<ClaimedRun>> {
        // A fence from the clock stays above those in the destinations even if this database is restored from a backup.
        let raise = "UPDATE lanes SET fence = CASE WHEN fence < $2 THEN $2 ELSE fence + 1 END
                     WHERE id = (SELECT lane_id FROM runs WHERE id = $1) RETURNING fence";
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
                    WHERE id = $1 AND fence = $2 AND lease_until < $5 RETURNING workspace_id, started_at, status, interruptions";
        let Some(run) = self.rows(sql!(take, free.run, free.fence, fence, now + LEASE, now)).await?.pop() else {
            return Ok(None);
        };
        Ok(Some(ClaimedRun {
            lease: Lease { run: free.run, fence },
            workspace: run.get("workspace_id")?,
            snapshot: self.run_snapshot(free.run).await?,
            started_at: run.get("started_at")?,
            steps: self.run_steps(free.run).await?,
            log_lines: self.log_length(free.run).await?,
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
            self.execute(sql!("UPDATE run_steps SET status = 'skipped' WHERE run_id = $1 AND status = 'queued'", run))
                .await?;
            return Ok(true);
        }
        Ok(self
            .execute(sql!("UPDATE runs SET status = 'canceling' WHERE id = $1 AND lease_until IS NOT NULL", run))
            .await?
            == 1)
    }
}
