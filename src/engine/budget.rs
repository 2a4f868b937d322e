use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::value::BATCH_BYTES;
use super::{Error, Result};

/// A lane holds a few batches at once: one being built, one being encoded, and the sockets' buffers.
const LANE_BYTES: usize = 8 * BATCH_BYTES;
/// A lane holds about this many copies of a very wide row, most of them in its drivers' buffers.
const COPIES_IN_FLIGHT: usize = 10;
/// After this many ordinary batches in a row, the wide ones have left the lane.
const BATCHES_TO_CLEAR: u32 = 16;
const UNIT: usize = 1024;

/// Bounds the memory of all copies in the process. Half is for lanes and half for rows too wide for a lane.
#[derive(Debug, Clone)]
pub struct Budget {
    lanes: Arc<Semaphore>,
    wide_rows: Arc<Semaphore>,
    wide_units: u32,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let wide_units = u32::try_from(bytes / 2 / UNIT).unwrap_or(u32::MAX).max(1);
        Self {
            lanes: Arc::new(Semaphore::new((bytes / 2 / LANE_BYTES).max(1))),
            wide_rows: Arc::new(Semaphore::new(wide_units as usize)),
            wide_units,
        }
    }

    pub(super) async fn lane(&self) -> Result<OwnedSemaphorePermit> {
        self.lanes.clone().acquire_owned().await.map_err(|_| Error::canceled())
    }

    pub(super) fn spare_lane(&self) -> Option<OwnedSemaphorePermit> {
        self.lanes.clone().try_acquire_owned().ok()
    }

    pub(super) fn wide_share(&self) -> WideShare {
        WideShare { budget: self.clone(), held: None, ordinary_batches: 0 }
    }
}

/// What one lane holds of the memory for wide rows, for as long as it meets them.
pub(super) struct WideShare {
    budget: Budget,
    held: Option<OwnedSemaphorePermit>,
    ordinary_batches: u32,
}

impl WideShare {
    /// Waits until there is room for batches of this size. Those larger than the whole budget go alone.
    pub async fn fit(&mut self, batch_bytes: usize) -> Result<()> {
        if batch_bytes <= 2 * BATCH_BYTES {
            self.ordinary_batches = self.ordinary_batches.saturating_add(1);
            self.held.take_if(|_| self.ordinary_batches >= BATCHES_TO_CLEAR);
            return Ok(());
        }
        self.ordinary_batches = 0;
        let units =
            u32::try_from(batch_bytes * COPIES_IN_FLIGHT / UNIT).unwrap_or(u32::MAX).min(self.budget.wide_units);
        if self.held.as_ref().is_none_or(|held| held.num_permits() < units as usize) {
            // Two lanes that each kept their share while waiting for more would wait forever.
            self.held = None;
            let held = self.budget.wide_rows.clone().acquire_many_owned(units).await;
            self.held = Some(held.map_err(|_| Error::canceled())?);
        }
        // The allocator keeps freed blocks for a second, in which wide rows would pile up a hundred megabytes.
        mimalloc::collect(true);
        Ok(())
    }
}
