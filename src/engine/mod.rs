//! Moves Arrow batches from a source to a destination. It names no connector and knows nothing of users or runs.

pub mod aside;
pub mod budget;
pub mod catalog;
pub mod checkpoint;
pub mod copy;
pub mod cursor;
pub mod destination;
mod diff;
mod error;
pub mod expression;
mod fingerprint;
mod group;
pub mod hash_list;
mod horizon;
mod lanes;
pub mod observer;
pub mod plan;
mod reconcile;
mod relay;
mod sieve;
pub mod source;
mod spool;
pub mod value;
mod verify;

pub use error::{Error, ErrorKind, Result};
