//! Moves Arrow batches from a source to a destination. It names no connector and knows nothing of users or runs.

pub mod budget;
pub mod catalog;
pub mod copy;
pub mod destination;
mod error;
mod lanes;
pub mod observer;
pub mod plan;
mod relay;
pub mod source;
pub mod value;

pub use error::{Error, ErrorKind, Result};
