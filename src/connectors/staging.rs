//! Names staging on a server so that what a dead worker left can be told from what a live one is using.

use std::sync::atomic::{AtomicU32, Ordering};

use sha2::{Digest, Sha256};

pub const PREFIX: &str = "_acequia_stage_";

/// Whose staging it is: a token for the work, and the fence of the worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    pub token: u64,
    pub fence: u64,
}

impl Mark {
    pub fn of(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix(PREFIX)?.split('_').map(|part| u64::from_str_radix(part, 16).ok());
        Some(Self { token: parts.next()??, fence: parts.next()?? })
    }
}

impl std::fmt::Display for Mark {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{PREFIX}{:x}_{:x}", self.token, self.fence)
    }
}

pub struct StagingNames {
    pub mark: Mark,
    next: AtomicU32,
}

impl StagingNames {
    pub fn new(work: &str, fence: i64) -> Self {
        let token = Sha256::digest(work).iter().take(7).fold(0, |token, byte| token << 8 | u64::from(*byte));
        Self { mark: Mark { token, fence: fence.unsigned_abs() }, next: AtomicU32::new(0) }
    }

    /// No name is the start of another, so each can be replaced in a message.
    pub fn next(&self) -> String {
        format!("{}_{:06x}", self.mark, self.next.fetch_add(1, Ordering::Relaxed))
    }
}
