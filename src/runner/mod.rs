//! Claims queued runs and carries them out.

mod control;
mod execution;
mod gate;
pub mod outbox;
mod recorder;
mod shelf;
mod step_observer;
mod steps;
mod tracker;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, broadcast};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;
use uuid::Uuid;

use self::control::{Control, Stop};
use crate::jobs::Workshop;
use crate::store::{self, ClaimedRun, Store};

/// How long stopped runs get to clean up and hand themselves back.
const HAND_BACK_PATIENCE: Duration = Duration::from_secs(10);

/// What runs tell each other, and those who follow them.
struct Signals {
    /// With the id of a run whose progress has been saved.
    saved: broadcast::Sender<Uuid>,
    tables_released: Notify,
}

pub struct Runner {
    store: Store,
    workshop: Arc<Workshop>,
    slots: Arc<Semaphore>,
    work_arrived: Notify,
    ended: broadcast::Sender<Uuid>,
    signals: Arc<Signals>,
    mail_arrived: Notify,
    controls: Mutex<HashMap<Uuid, Arc<Control>>>,
    tasks: TaskTracker,
    draining: CancellationToken,
    handing_back: CancellationToken,
    drained: CancellationToken,
}

impl Runner {
    pub fn new(store: Store, workshop: Arc<Workshop>, max_runs: usize) -> Arc<Self> {
        Arc::new(Self {
            store,
            workshop,
            slots: Arc::new(Semaphore::new(max_runs)),
            work_arrived: Notify::new(),
            ended: broadcast::Sender::new(1024),
            signals: Arc::new(Signals { saved: broadcast::Sender::new(1024), tables_released: Notify::new() }),
            mail_arrived: Notify::new(),
            controls: Mutex::default(),
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            handing_back: CancellationToken::new(),
            drained: CancellationToken::new(),
        })
    }

    pub fn start(self: &Arc<Self>) {
        self.tasks.spawn(self.clone().dispatch());
        let runner = self.clone();
        tokio::spawn(async move { outbox::deliver(runner.store.clone(), &runner.mail_arrived).await });
    }

    /// Has the runner look at the queue.
    pub fn wake(&self) {
        self.work_arrived.notify_one();
    }

    /// Has the runner look at the queue and the outbox. A time that comes sends no signal, so a clock calls this too.
    pub fn tick(&self) {
        self.wake();
        self.mail_arrived.notify_one();
    }

    /// Follows a cancel that has been stored. A worker in another process sees it with its next save.
    pub fn cancel(&self, run: Uuid) {
        if let Some(control) = self.controls.lock().get(&run) {
            control.stop(Stop::Cancel);
        }
        self.announce_end(run);
    }

    fn announce_end(&self, run: Uuid) {
        // An error only means that nobody is waiting.
        let _ = self.ended.send(run);
        self.tick();
    }

    /// The ids of runs that may have ended in this process.
    pub fn endings(&self) -> broadcast::Receiver<Uuid> {
        self.ended.subscribe()
    }

    /// The ids of runs whose progress this process has saved.
    pub fn saves(&self) -> broadcast::Receiver<Uuid> {
        self.signals.saved.subscribe()
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// Completes when this process will finish no more runs.
    pub async fn drained(&self) {
        self.drained.cancelled().await;
    }

    /// Claims nothing more, and lets the runs in hand finish. Those that outlast `grace` go back to the queue.
    pub async fn drain(&self, grace: impl Future<Output = ()>) {
        self.draining.cancel();
        self.tasks.close();
        tokio::select! {
            () = self.tasks.wait() => {}
            () = grace => {
                self.handing_back.cancel();
                self.controls.lock().values().for_each(|control| control.stop(Stop::Shutdown));
                if tokio::time::timeout(HAND_BACK_PATIENCE, self.tasks.wait()).await.is_err() {
                    tracing::warn!("some runs did not stop in time; they go on after a restart");
                }
            }
        }
        self.drained.cancel();
    }

    async fn dispatch(self: Arc<Self>) {
        while let Some(Ok(slot)) = self.draining.run_until_cancelled(self.slots.clone().acquire_owned()).await {
            let claimed = self.claim().await.inspect_err(|error| tracing::error!(%error, "the queue can't be read"));
            let Ok(Some(run)) = claimed else {
                self.draining.run_until_cancelled(self.work_arrived.notified()).await;
                continue;
            };
            let (runner, id, control) = (self.clone(), run.lease.run, Arc::new(Control::new(slot)));
            if let Some(earlier) = self.controls.lock().insert(id, control.clone()) {
                earlier.stop(Stop::Lost);
            }
            // The drain may have stopped the others while this one was being claimed.
            if self.handing_back.is_cancelled() {
                control.stop(Stop::Shutdown);
            }
            let execute = async move {
                execution::execute(&runner.store, &runner.workshop, run, &control, runner.signals.clone()).await;
                runner.controls.lock().retain(|_, other| !Arc::ptr_eq(other, &control));
                control.give_up_slot();
                runner.announce_end(id);
            };
            self.tasks.spawn(execute.instrument(tracing::info_span!("run", %id)));
        }
    }

    async fn claim(&self) -> store::Result<Option<ClaimedRun>> {
        loop {
            // A look that began before the drain can find a run that the drain has just handed back.
            let free = self.store.read().await?.claimable_run().await?.filter(|_| !self.is_draining());
            let Some(free) = free else { return Ok(None) };
            let mut tx = self.store.write().await?;
            if let Some(run) = tx.claim(free).await? {
                tx.commit().await?;
                return Ok(Some(run));
            }
        }
    }
}
