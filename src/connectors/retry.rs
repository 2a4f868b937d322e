use std::time::{Duration, Instant};

use crate::engine::{Error, ErrorKind, Result};

/// How long a table that others keep locked is tried for.
const PATIENCE: Duration = Duration::from_secs(600);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Paces the attempts at work that other sessions get in the way of.
pub struct Contention {
    started: Instant,
    pause: Duration,
}

impl Contention {
    pub fn new() -> Self {
        Self { started: Instant::now(), pause: Duration::from_millis(50) }
    }

    /// Returns when it is time to try again, or gives the error back if that would be of no use.
    pub async fn wait_or_give_up(&mut self, error: Error) -> Result<()> {
        if error.kind != ErrorKind::Contention || self.started.elapsed() > PATIENCE {
            return Err(error);
        }
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}
