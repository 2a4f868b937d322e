//! What a worker writes back while it holds a run.

use uuid::Uuid;

use super::db::{Sql, params, sql};
use super::value::{Param, json};
use super::{LEASE, Lease, Result, Tx};
use crate::model::log::LogLine;
use crate::model::notification::Notice;
use crate::model::now;
use crate::model::run::{Counts, Progress, RunStatus, StepRun, StreamRun};
use crate::model::sync_record::{StateKey, SyncRecord};

/// All that has happened since the last save.
#[derive(Default)]
pub struct Changes {
    pub totals: Counts,
    /// By their place in the run, without their streams.
    pub steps: Vec<(usize, StepRun)>,
    /// By their step's place and their own.
    pub streams: Vec<(usize, usize, StreamRun)>,
    pub records: Vec<(StateKey, SyncRecord)>,
    pub logs: Vec<LogLine>,
}

impl Changes {
    /// The places of the steps that may have held tables, and have ended.
    pub fn ended_loads(&self) -> Vec<usize> {
        let ended = self.steps.iter().filter(|(_, step)| step.kind.has_streams() && step.progress.status.is_finished());
        ended.map(|(place, _)| *place).collect()
    }

    pub(super) fn of_all(steps: Vec<StepRun>) -> Self {
        let mut changes = Self::default();
        for (place, mut step) in steps.into_iter().enumerate() {
            changes.streams.extend(step.streams.drain(..).enumerate().map(|(own, stream)| (place, own, stream)));
            changes.steps.push((place, step));
        }
        changes
    }
}

#[derive(Debug, Clone)]
pub enum Ending {
    /// With the error, and what there is to tell of a pipeline's run.
    Finished(RunStatus, Option<String>, Option<Box<Notice>>),
    /// Another worker is to go on with it.
    HandedBack,
}

const PROGRESS_COLUMNS: &str = "status, started_at, finished_at, error, carried_over";

const COUNT_COLUMNS: &str = "rows_read, rows_written, rows_rejected, rows_deleted, rows_estimated";

fn with_counts(mut row: Vec<Param>, counts: &Counts) -> Vec<Param> {
    row.extend(params![
        counts.rows_read,
        counts.rows_written,
        counts.rows_rejected,
        counts.rows_deleted,
        counts.rows_estimated
    ]);
    row
}

fn with_progress(mut row: Vec<Param>, progress: &Progress) -> Vec<Param> {
    row.extend(params![
        progress.status,
        progress.started_at,
        progress.finished_at,
        progress.error,
        progress.carried_over
    ]);
    row
}

impl Tx {
    /// All but the totals.
    pub(super) async fn save_changes(&mut self, run: Uuid, changes: &Changes) -> Result<()> {
        let steps = changes.steps.iter().map(|(place, step)| {
            let StepRun { id, name, kind, job, parent, branch, attempts, past_undoing, outputs, .. } = step;
            let row = params![run, place, id, name, kind, job, parent, branch, attempts, past_undoing, json(outputs)?];
            Ok(with_progress(row, &step.progress))
        });
        let columns =
            format!("step_id, name, type, job, parent, branch, attempts, past_undoing, outputs, {PROGRESS_COLUMNS}");
        self.upsert("run_steps", "run_id, place", &columns, steps.collect::<Result<_>>()?).await?;
        let streams = changes.streams.iter().map(|(step, place, stream)| {
            let comparison = stream.comparison.as_ref().map(json).transpose()?;
            let row = params![run, step, place, stream.name, stream.into, comparison];
            Ok(with_progress(with_counts(row, &stream.counts), &stream.progress))
        });
        let columns = format!("name, destination, comparison, {COUNT_COLUMNS}, {PROGRESS_COLUMNS}");
        self.upsert("run_streams", "run_id, step_place, place", &columns, streams.collect::<Result<_>>()?).await?;
        self.save_sync_records(&changes.records).await?;
        let logs = changes
            .logs
            .iter()
            .map(|line| params![run, line.number, line.created_at, line.level, line.step, line.stream, line.message]);
        self.upsert("run_logs", "run_id, number", "created_at, level, step, stream, message", logs.collect()).await
    }

    /// Renews the lease and returns the run's status. `None` means that the lease is lost and nothing was written.
    pub async fn save_progress(&mut self, lease: Lease, changes: &Changes) -> Result<Option<RunStatus>> {
        let renew = "UPDATE runs SET lease_until = $3, rows_read = $4, rows_written = $5, rows_rejected = $6, rows_deleted = $7,
                         rows_estimated = $8 WHERE id = $1 AND fence = $2 AND lease_until IS NOT NULL RETURNING status";
        let params = with_counts(params![lease.run, lease.fence, now() + LEASE], &changes.totals);
        let Some(run) = self.rows(Sql { text: renew.into(), params }).await?.pop() else { return Ok(None) };
        self.save_changes(lease.run, changes).await?;
        for place in changes.ended_loads() {
            self.execute(sql!("DELETE FROM load_locks WHERE run_id = $1 AND step_place = $2", lease.run, place))
                .await?;
        }
        Ok(Some(run.get("status")?))
    }

    /// Follows `lock_lane_of`, and a `save_progress` that has checked the lease, in the same transaction.
    pub async fn end_run(&mut self, lease: Lease, ending: &Ending) -> Result<()> {
        let Ending::Finished(status, error, notice) = ending else {
            let hand_back = "UPDATE runs SET lease_until = 0, status = CASE WHEN status = 'running' THEN 'queued' ELSE status END WHERE id = $1";
            return self.execute(sql!(hand_back, lease.run)).await.map(drop);
        };
        let finish =
            "UPDATE runs SET status = $2, error = $3, finished_at = $4, lease_until = NULL, turn = NULL WHERE id = $1";
        self.execute(sql!(finish, lease.run, status, error, now())).await?;
        if *status == RunStatus::Succeeded {
            self.execute(sql!("DELETE FROM run_payloads WHERE run_id = $1", lease.run)).await?;
        }
        if let Some(notice) = notice {
            self.notify((**notice).clone()).await?;
        }
        self.leave_lane(lease.run).await
    }
}
