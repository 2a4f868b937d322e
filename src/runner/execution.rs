//! One worker's turn at a run.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use uuid::Uuid;

use super::shelf::StepShelf;
use super::tracker::Tracker;
use crate::engine::{self, Error};
use crate::jobs::{self, Endpoints, StepContext, Workshop};
use crate::model::run::{LogLevel, RunStatus, WorkStatus};
use crate::model::sync_record::StepSync;
use crate::store::{self, ClaimedRun, Ending, LEASE, Lease, Store};

const SAVE_INTERVAL: Duration = Duration::from_millis(250);
/// With nothing to report, the lease is still renewed this often. That is also how a cancel from afar arrives.
const RENEW_INTERVAL: Duration = Duration::from_secs(1);
/// A run that keeps killing the service must not do so forever.
const MAX_INTERRUPTIONS: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Cancel,
    Shutdown,
    /// Another worker holds the run now.
    Lost,
    TooManyInterruptions,
}

/// The first reason to stop wins.
#[derive(Default)]
pub struct Control {
    reason: OnceLock<Stop>,
    token: CancellationToken,
}

impl Control {
    pub fn stop(&self, reason: Stop) {
        self.reason.get_or_init(|| reason);
        self.token.cancel();
    }

    fn reason(&self) -> Option<Stop> {
        self.reason.get().copied()
    }
}

struct Execution<'a> {
    store: &'a Store,
    workshop: &'a Arc<Workshop>,
    control: &'a Control,
    lease: Lease,
    tracker: Tracker,
    /// Keeps an older state from being written over a newer one.
    saving: Mutex<()>,
}

pub async fn execute(store: &Store, workshop: &Arc<Workshop>, mut run: ClaimedRun, control: &Control) {
    let tracker = Tracker::new(std::mem::take(&mut run.steps), run.log_lines);
    if run.canceling {
        control.stop(Stop::Cancel);
    } else if run.interruptions > MAX_INTERRUPTIONS {
        control.stop(Stop::TooManyInterruptions);
    }
    tracker.log(LogLevel::Info, if run.resumed { "the run goes on after an interruption" } else { "the run started" });
    let execution = Execution { store, workshop, control, lease: run.lease, tracker, saving: Mutex::default() };

    let done = CancellationToken::new();
    let steps = async {
        execution.run_steps(&run).await;
        done.cancel();
    };
    tokio::join!(steps, execution.keep_saving(&done));
    let ending = execution.ending();
    tracing::info!(?ending, "the run stopped");
    execution.save_surely(Some(&ending)).await;
}

impl Execution<'_> {
    async fn run_steps(&self, run: &ClaimedRun) {
        // Each step's end is saved before the next begins, so only the first unfinished one can have published.
        let mut resumed = run.resumed;
        for (place, step) in run.definition.steps.iter().enumerate() {
            match self.tracker.step_status(place) {
                WorkStatus::Succeeded => continue,
                status if status.is_finished() => return,
                _ if self.control.reason().is_some() && !resumed => return,
                _ => {}
            }
            let observer = Arc::new(self.tracker.start_step(place));
            let job = async {
                let (id, resumed) = (step.id.unwrap_or_default(), std::mem::take(&mut resumed));
                let (endpoints, sync) = self.resolve(run, id).await?;
                let shelf =
                    StepShelf { store: self.store.clone(), lease: self.lease, step: step.name.clone(), resumed };
                let context = StepContext {
                    workshop: self.workshop.clone(),
                    endpoints: Arc::new(endpoints),
                    pipeline: run.pipeline,
                    step: id,
                    lease: self.lease,
                    resumed,
                    sync,
                    shelf: Arc::new(shelf),
                    observer,
                    cancel: self.control.token.clone(),
                };
                self.workshop.run(jobs::run(step.job.clone(), context).in_current_span()).await
            };
            let result = job.await;
            let suspended = matches!(self.control.reason(), Some(Stop::Shutdown | Stop::Lost));
            if self.tracker.end_step(place, result, suspended) != WorkStatus::Succeeded {
                return;
            }
            if place + 1 < run.definition.steps.len() {
                self.save_surely(None).await;
            }
        }
    }

    async fn resolve(&self, run: &ClaimedRun, step: Uuid) -> engine::Result<(Endpoints, StepSync)> {
        let resolve = async {
            let mut db = self.store.read().await?;
            let endpoints = Endpoints::resolve(&mut db, run.workspace, &run.definition).await?;
            Ok::<_, store::Error>((endpoints, db.step_sync(run.pipeline, step).await?))
        };
        resolve
            .await
            .map_err(|error| Error::refused(format!("the connections or the sync state can't be read: {error}")))
    }

    fn ending(&self) -> Ending {
        let ending = match (self.tracker.verdict(), self.control.reason()) {
            (Some(Ok(())), _) => Ending::Finished(RunStatus::Succeeded, None),
            (Some(Err(error)), _) => Ending::Finished(RunStatus::Failed, Some(error)),
            (None, Some(Stop::Shutdown | Stop::Lost)) => Ending::HandedBack,
            (None, Some(Stop::TooManyInterruptions)) => {
                let error = format!("the service died during this run more than {MAX_INTERRUPTIONS} times");
                Ending::Finished(RunStatus::Failed, Some(error))
            }
            (None, Some(Stop::Cancel)) => Ending::Finished(RunStatus::Canceled, None),
            (None, None) => {
                Ending::Finished(RunStatus::Failed, Some("a database stopped one of the run's statements".into()))
            }
        };
        match &ending {
            Ending::HandedBack => {
                self.tracker.log(LogLevel::Warning, "the service is stopping; the run is queued again")
            }
            Ending::Finished(status, error) => {
                self.tracker.skip_remaining_steps();
                match error {
                    Some(error) => self.tracker.log(LogLevel::Error, &format!("the run failed: {error}")),
                    None => self.tracker.log(LogLevel::Info, &format!("the run ended: {status}")),
                }
            }
        }
        ending
    }

    async fn keep_saving(&self, done: &CancellationToken) {
        let mut renewed = Instant::now();
        while done.run_until_cancelled(tokio::time::sleep(SAVE_INTERVAL)).await.is_some() {
            if self.tracker.has_changes() || renewed.elapsed() >= RENEW_INTERVAL {
                renewed = Instant::now();
                if let Err(error) = self.save(None).await {
                    tracing::warn!(%error, "the run's progress could not be saved");
                }
            }
        }
    }

    /// Tries until the lease must have run out. Whoever claims the run then goes on from the receipts.
    async fn save_surely(&self, ending: Option<&Ending>) {
        let deadline = Instant::now() + LEASE.to_std().unwrap_or_default();
        while let Err(error) = self.save(ending).await {
            tracing::error!(%error, "the run's state could not be saved");
            if Instant::now() > deadline {
                return self.control.stop(Stop::Lost);
            }
            tokio::time::sleep(SAVE_INTERVAL).await;
        }
    }

    async fn save(&self, ending: Option<&Ending>) -> store::Result<()> {
        let _turn = self.saving.lock().await;
        let mut tx = self.store.write().await?;
        let (changes, mark) = self.tracker.changes();
        match tx.save_progress(self.lease, &changes).await? {
            None => {
                self.control.stop(Stop::Lost);
                return Ok(());
            }
            Some(RunStatus::Canceling) => self.control.stop(Stop::Cancel),
            Some(_) => {}
        }
        if let Some(ending) = ending {
            tx.end_run(self.lease, ending).await?;
        }
        tx.commit().await?;
        self.tracker.saved(mark);
        Ok(())
    }
}
