//! Parquet. A value has Parquet's own type wherever that holds it exactly.

mod cells;
mod read;
mod typed;
mod write;

pub use self::read::{ParquetFile, Pick};
pub use self::write::{GroupEncoder, ParquetAssembler, RowGroup};
use crate::engine::Error;

/// The footer's entry with each column's logical type, for those that Parquet has no type for.
const TYPES_KEY: &str = "acequia.types";

/// Infinite dates and times are the ends of the range, as in DuckDB.
const ENDLESS_DAYS: i32 = i32::MAX;
const ENDLESS_MICROS: i64 = i64::MAX;

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::refused(format!("it can't be read as Parquet: {error}"))
}
