//! Writes a run's progress to the store, which also renews its lease.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::Signals;
use super::control::{Control, Stop};
use super::tracker::Tracker;
use crate::engine::{self, Error};
use crate::jobs::Journal;
use crate::model::run::RunStatus;
use crate::store::{self, Ending, LEASE, Lease, Store};

const SAVE_INTERVAL: Duration = Duration::from_millis(250);
/// With nothing to report, the lease is still renewed this often. That is also how a cancel from afar arrives.
const RENEW_INTERVAL: Duration = Duration::from_secs(1);

pub struct Recorder {
    pub store: Store,
    pub tracker: Tracker,
    pub control: Arc<Control>,
    pub lease: Lease,
    pub signals: Arc<Signals>,
    /// Keeps an older state from being written over a newer one.
    saving: Mutex<()>,
}

impl Recorder {
    pub fn new(store: Store, lease: Lease, tracker: Tracker, control: Arc<Control>, signals: Arc<Signals>) -> Self {
        Self { store, tracker, control, lease, signals, saving: Mutex::default() }
    }

    pub async fn keep_saving(&self, done: &CancellationToken) {
        let mut renewed = Instant::now();
        while done.run_until_cancelled(tokio::time::sleep(SAVE_INTERVAL)).await.is_some() {
            if self.tracker.has_changes() || renewed.elapsed() >= RENEW_INTERVAL {
                renewed = Instant::now();
                if let Err(error) = self.save(None, true).await {
                    tracing::warn!(%error, "the run's progress could not be saved");
                }
            }
        }
    }

    /// Tries until the lease must have run out. Whoever claims the run then goes on from the receipts.
    pub async fn save_surely(&self, ending: Option<&Ending>) {
        let deadline = Instant::now() + LEASE.to_std().unwrap_or_default();
        while let Err(error) = self.save(ending, ending.is_some()).await {
            tracing::error!(%error, "the run's state could not be saved");
            if Instant::now() > deadline {
                return self.control.stop(Stop::Lost);
            }
            tokio::time::sleep(SAVE_INTERVAL).await;
        }
    }

    /// Branches that wait for their turn here find their changes saved already, and so share one commit.
    async fn save(&self, ending: Option<&Ending>, even_unchanged: bool) -> store::Result<()> {
        let _turn = self.saving.lock().await;
        if !even_unchanged && !self.tracker.has_changes() {
            return Ok(());
        }
        let mut tx = self.store.write().await?;
        if ending.is_some() {
            tx.lock_lane_of(self.lease.run).await?;
        }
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
        // An error only means that nobody is listening.
        let _ = self.signals.saved.send(self.lease.run);
        if !changes.ended_loads().is_empty() {
            self.signals.tables_released.notify_waiters();
        }
        Ok(())
    }
}

pub struct StepJournal {
    pub recorder: Arc<Recorder>,
    pub place: usize,
}

#[async_trait]
impl Journal for StepJournal {
    async fn pass_undoing(&self) -> engine::Result<()> {
        let Recorder { tracker, control, .. } = &*self.recorder;
        if tracker.set_past_undoing(self.place, true) {
            return Ok(());
        }
        self.recorder.save_surely(None).await;
        if control.reason().is_some() {
            tracker.set_past_undoing(self.place, false);
            return Err(Error::canceled());
        }
        Ok(())
    }
}
