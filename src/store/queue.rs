//! Runs as a queue with fenced leases.

use chrono::TimeDelta;
use uuid::Uuid;

use super::db::sql;
use super::notifications::DELIVERY_LEASE;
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
    /// Whether other runs of its lane may be under way.
    pub has_company: bool,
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
    pub trigger: Trigger,
    pub by: &'a Actor,
    /// Unique among all runs.
    pub idempotency_key: Option<String>,
}

impl Db {
    pub async fn run_with_key(&mut self, idempotency_key: &str) -> Result<Option<Uuid>> {
        self.one(sql!("SELECT id FROM runs WHERE idempotency_key = $1", idempotency_key), |row| row.get("id")).await
    }

    pub async fn retry_of(&mut self, run: Uuid) -> Result<Option<Uuid>> {
        self.one(sql!("SELECT id FROM runs WHERE retry_of = $1", run), |row| row.get("id")).await
    }

    /// A run whose turn it is and that nobody holds, with the last fence that it had.
    pub async fn claimable_run(&mut self) -> Result<Option<Lease>> {
        let select = "SELECT id, fence FROM runs WHERE turn = 'now' AND lease_until < $1 ORDER BY queued_at LIMIT 1";
        self.one(sql!(select, now()), |row| Ok(Lease { run: row.get("id")?, fence: row.get("fence")? })).await
    }
}

impl Tx {
    /// The run's pipeline or job must be locked.
    pub async fn enqueue(&mut self, order: Order<'_>) -> Result<Uuid> {
        let Order { workspace, name, lane, snapshot, steps, trigger, by, idempotency_key } = order;
        let (id, route) = (Uuid::now_v7(), self.route(workspace, name, snapshot).await?);
        let number = self.join_lane(lane, snapshot.settings.max_concurrent_runs.unwrap_or(1)).await?;
        self.execute(sql!("UPDATE pipelines SET last_run_id = $2 WHERE id = $1", snapshot.resolved.owner, id)).await?;

        let (version, retry_of) =
            (snapshot.pipeline.as_ref().map(|facts| facts.version), snapshot.earlier_runs.last().copied());
        let insert = "INSERT INTO runs (id, workspace_id, route_id, lane_id, number, version, trigger_type, triggered_by, retry_of,
                          idempotency_key, queued_at, status, turn, interruptions, fence, lease_until, rows_read, rows_written,
                          rows_rejected, rows_deleted)
                      VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, 'queued', 'later', 0, 0, 0, 0, 0, 0, 0)";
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
        if let Some(earlier) = retry_of {
            self.pass_payload(earlier, id).await?;
        }
        self.pass_turns(lane).await?;
        Ok(id)
    }

    /// A fence above all that the run's lane has had, and the lane's width.
    pub async fn raise_fence(&mut self, run: Uuid) -> Result<Option<(i64, u32)>> {
        // A fence from the clock stays above those in the destinations even if this database is restored from a backup.
        let raise = "UPDATE lanes SET fence = CASE WHEN fence < $2 THEN $2 ELSE fence + 1 END
                     WHERE id = (SELECT lane_id FROM runs WHERE id = $1) RETURNING fence, width";
        self.one(sql!(raise, run, now().timestamp_millis()), |row| Ok((row.get("fence")?, row.get("width")?))).await
    }

    /// `None` if another worker was quicker.
    pub async fn claim(&mut self, free: Lease) -> Result<Option<ClaimedRun>> {
        let (Some((fence, width)), now) = (self.raise_fence(free.run).await?, now()) else { return Ok(None) };
        // A lease that was handed back is zero. One that has run out means that its worker died.
        let take = "UPDATE runs SET fence = $3, lease_until = $4, started_at = coalesce(started_at, $5),
                        interruptions = interruptions + CASE WHEN lease_until > 0 THEN 1 ELSE 0 END,
                        status = CASE WHEN status = 'queued' THEN 'running' ELSE status END
                    WHERE id = $1 AND fence = $2 AND lease_until < $5 AND turn = 'now'
                    RETURNING workspace_id, started_at, status, interruptions";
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
            has_company: width > 1,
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
        self.execute(sql!("UPDATE runs SET lease_until = 1 WHERE turn = 'now' AND lease_until > 0")).await?;
        self.execute(sql!(
            "UPDATE deliveries SET due_at = $1 WHERE due_at > $1 AND due_at <= $2",
            now(),
            now() + DELIVERY_LEASE
        ))
        .await
        .map(drop)
    }

    /// A run that no worker has had ends at once. Any other needs a worker to see what it has published.
    /// Returns false if the run has finished.
    pub async fn request_cancel(&mut self, run: Uuid) -> Result<bool> {
        self.lock_lane_of(run).await?;
        let end = "UPDATE runs SET status = 'canceled', finished_at = $2, lease_until = NULL, turn = NULL
                   WHERE id = $1 AND fence = 0 AND lease_until IS NOT NULL";
        if self.execute(sql!(end, run, now())).await? == 1 {
            self.execute(sql!("UPDATE run_steps SET status = 'skipped' WHERE run_id = $1 AND status = 'queued'", run))
                .await?;
            return self.leave_lane(run).await.map(|()| true);
        }
        Ok(self
            .execute(sql!("UPDATE runs SET status = 'canceling' WHERE id = $1 AND lease_until IS NOT NULL", run))
            .await?
            == 1)
    }
}
