//! Stops a run, and remembers why.

use std::sync::OnceLock;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Cancel,
    Shutdown,
    /// Another worker holds the run now.
    Lost,
    TooManyInterruptions,
    Timeout,
}

/// The first reason to stop wins.
pub struct Control {
    reason: OnceLock<Stop>,
    token: CancellationToken,
    /// Its place among the runs that the process carries out at once.
    slot: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Control {
    pub fn new(slot: OwnedSemaphorePermit) -> Self {
        Self { reason: OnceLock::new(), token: CancellationToken::new(), slot: Mutex::new(Some(slot)) }
    }

    pub fn give_up_slot(&self) {
        self.slot.lock().take();
    }

    pub fn stop(&self, reason: Stop) {
        self.reason.get_or_init(|| reason);
        self.token.cancel();
    }

    pub fn reason(&self) -> Option<Stop> {
        self.reason.get().copied()
    }

    /// Whether another worker is to go on with the run.
    pub fn is_suspended(&self) -> bool {
        matches!(self.reason(), Some(Stop::Shutdown | Stop::Lost))
    }

    /// Is cancelled by a stop, and can be cancelled without one.
    pub fn token(&self) -> CancellationToken {
        self.token.child_token()
    }
}
