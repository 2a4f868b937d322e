use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::value::BATCH_BYTES;
use super::{Error, Result};

/// A lane holds a few batches at once: one being built, one being encoded, and the sockets' buffers.
const LANE_BYTES: usize = 8 * BATCH_BYTES;
/// A very wide row is copied about this often on its way through.
const COPIES_IN_FLIGHT: usize = 4;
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

    /// A batch larger than the whole budget goes alone.
    pub(super) async fn hold(&self, batch_bytes: usize) -> Result<OwnedSemaphorePermit> {
        let beyond_lane = (batch_bytes * COPIES_IN_FLIGHT).saturating_sub(LANE_BYTES) / UNIT;
        let units = u32::try_from(beyond_lane).unwrap_or(u32::MAX).min(self.wide_units);
        self.wide_rows.clone().acquire_many_owned(units).await.map_err(|_| Error::canceled())
    }
}
