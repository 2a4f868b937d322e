//! What a worker writes back while it holds a run.

use uuid::Uuid;

use super::db::{Sql, params, sql};
use super::value::{Param, json};
use super::{LEASE, Lease, Result, Tx};
use crate::model::now;
use crate::model::run::{Counts, LogLine, Progress, RunStatus, StepRun, StreamRun};
use crate::model::sync_record::SyncRecord;

/// All that has happened since the last save.
#[derive(Default)]
pub struct Changes {
    pub totals: Counts,
    /// By their place in the run, without their streams.
    pub steps: Vec<(usize, StepRun)>,
    /// By their step's place and their own.
    pub streams: Vec<(usize, usize, StreamRun)>,
    /// By their step's id.
    pub records: Vec<(Uuid, SyncRecord)>,
    pub logs: Vec<LogLine>,
}

#[derive(Debug, Clone)]
pub enum Ending {
    Finished(RunStatus, Option<String>),
    /// Another worker is to go on with it.
    HandedBack,
}

const PROGRESS_COLUMNS: &str = "status, started_at, finished_at, error";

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
    row.extend(params![progress.status, progress.started_at, progress.finished_at, progress.error]);
    row
}

pub(super) fn step_row(run: Uuid, place: usize, step: &StepRun) -> Vec<Param> {
    with_progress(params![run, place, step.id, step.name, step.kind], &step.progress)
}

impl Tx {
    pub(super) async fn save_steps(&mut self, rows: Vec<Vec<Param>>) -> Result<()> {
        self.upsert("run_steps", "run_id, place", &format!("step_id, name, type, {PROGRESS_COLUMNS}"), rows).await
    }

    /// Renews the lease and returns the run's status. `None` means that the lease is lost and nothing was written.
    pub async fn save_progress(&mut self, lease: Lease, changes: &Changes) -> Result<Option<RunStatus>> {
        let renew = "UPDATE runs SET lease_until = $3, rows_read = $4, rows_written = $5, rows_rejected = $6, rows_deleted = $7,
                         rows_estimated = $8 WHERE id = $1 AND fence = $2 AND lease_until IS NOT NULL RETURNING status, pipeline_id";
        let params = with_counts(params![lease.run, lease.fence, now() + LEASE], &changes.totals);
        let Some(run) = self.rows(Sql { text: renew.into(), params }).await?.pop() else { return Ok(None) };

        self.save_steps(changes.steps.iter().map(|(place, step)| step_row(lease.run, *place, step)).collect()).await?;
        let streams = changes.streams.iter().map(|(step, place, stream)| {
            let comparison = stream.comparison.as_ref().map(json).transpose()?;
            let row = params![lease.run, step, place, stream.name, stream.into, comparison];
            Ok(with_progress(with_counts(row, &stream.counts), &stream.progress))
        });
        let columns = format!("name, destination, comparison, {COUNT_COLUMNS}, {PROGRESS_COLUMNS}");
        self.upsert("run_streams", "run_id, step_place, place", &columns, streams.collect::<Result<_>>()?).await?;
        self.save_sync_records(run.get("pipeline_id")?, &changes.records).await?;
        let logs = changes.logs.iter().map(|line| {
            params![lease.run, line.number, line.created_at, line.level, line.step, line.stream, line.message]
        });
        self.upsert("run_logs", "run_id, number", "created_at, level, step, stream, message", logs.collect()).await?;
        Ok(Some(run.get("status")?))
    }

    /// Follows a `save_progress` in the same transaction, which has checked the lease.
    pub async fn end_run(&mut self, lease: Lease, ending: &Ending) -> Result<()> {
        let update = match ending {
            Ending::Finished(status, error) => {
                let finish =
                    "UPDATE runs SET status = $2, error = $3, finished_at = $4, lease_until = NULL WHERE id = $1";
                sql!(finish, lease.run, status, error, now())
            }
            Ending::HandedBack => sql!(
                "UPDATE runs SET lease_until = 0, status = CASE WHEN status = 'running' THEN 'queued' ELSE status END WHERE id = $1",
                lease.run
            ),
        };
        self.execute(update).await.map(drop)
    }
}
