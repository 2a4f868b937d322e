//! Makes a step wait for the tables that another is loading.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::recorder::Recorder;
use crate::engine::plan::Gate;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::log::LogLevel;
use crate::model::sync_record::StateKey;
use crate::store;

/// A step that ends in another process sends no signal here.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct StepGate {
    recorder: Arc<Recorder>,
    place: usize,
    held: Mutex<BTreeSet<String>>,
    has_waited: AtomicBool,
}

fn unkept(error: store::Error) -> Error {
    Error::new(ErrorKind::Network, format!("the step's tables can't be reserved: {error}"))
}

impl StepGate {
    pub fn new(recorder: Arc<Recorder>, place: usize) -> Self {
        Self { recorder, place, held: Mutex::default(), has_waited: AtomicBool::new(false) }
    }

    /// For runs that overlap: the step keeps one receipt for each stream, so they do it in turn. Returns its fence.
    pub async fn take_turn(&self, StateKey { home, step }: StateKey) -> Result<i64> {
        self.enter([format!("{home}/{step}")].into()).await?;
        self.has_waited();
        let Recorder { store, lease, .. } = &*self.recorder;
        let mut tx = store.write().await.map_err(unkept)?;
        let raised = tx.raise_fence(lease.run).await.map_err(unkept)?;
        let is_ours = tx.holds_lease(*lease).await.map_err(unkept)?;
        tx.commit().await.map_err(unkept)?;
        raised.filter(|_| is_ours).map(|(fence, _)| fence).ok_or_else(Error::fenced)
    }

    /// All of them or none, so that two steps never wait for each other. Returns the run that is in the way.
    async fn try_taking(&self, names: &BTreeSet<String>, looks_first: bool) -> store::Result<Result<Option<Uuid>>> {
        let Recorder { store, lease, .. } = &*self.recorder;
        if looks_first && let holder @ Some(_) = store.read().await?.lock_holder((lease.run, self.place), names).await?
        {
            return Ok(Ok(holder));
        }
        let mut tx = store.write().await?;
        if !tx.holds_lease(*lease).await? {
            return Ok(Err(Error::fenced()));
        }
        match tx.take_locks((lease.run, self.place), names).await? {
            None => tx.commit().await.map(|()| Ok(None)),
            holder => Ok(Ok(holder)),
        }
    }
}

#[async_trait]
impl Gate for StepGate {
    async fn enter(&self, tables: BTreeSet<String>) -> Result<()> {
        let mut names: BTreeSet<_> = tables.iter().map(|table| hex::encode(&Sha256::digest(table)[..16])).collect();
        names.retain(|name| !self.held.lock().contains(name));
        let mut is_waiting = false;
        while !names.is_empty() {
            let released = self.recorder.signals.tables_released.notified();
            let Some(holder) = self.try_taking(&names, is_waiting).await.map_err(unkept)?? else { break };
            if !std::mem::replace(&mut is_waiting, true) {
                // The holder may be queued, after a crash, and need the place that this run has among the workers.
                self.recorder.control.give_up_slot();
                self.has_waited.store(true, Ordering::Relaxed);
                let message = format_args!("it waits for the run {holder}, which is loading one of its tables");
                self.recorder.tracker.log_step(LogLevel::Info, self.place, message);
            }
            let _ = tokio::time::timeout(POLL_INTERVAL, released).await;
        }
        self.held.lock().extend(names);
        Ok(())
    }

    fn has_waited(&self) -> bool {
        self.has_waited.swap(false, Ordering::Relaxed)
    }
}
