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
pub mod files;
pub mod fingerprint;
mod group;
pub mod hash_list;
mod horizon;
pub mod keeper;
mod lanes;
pub mod observer;
pub mod plan;
mod reconcile;
mod relay;
mod sieve;
pub mod source;
pub mod spool;
pub mod value;
mod verify;

pub use error::{Error, ErrorKind, Result};
