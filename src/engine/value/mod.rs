//! Values, the batches that carry them, and the rule that each arrives exactly or not at all.

mod batch;
mod builder;
mod canon;
mod cast;
pub mod compact;
pub mod decimal;
pub mod json;
pub mod packed;
pub mod temporal;

pub use batch::{BATCH_BYTES, ColumnView, batch_bytes, each_row, wire_rows};
pub use builder::{BatchBuilder, Rows, WireBuilder};
pub use canon::Canon;
pub use cast::{Cast, Conversion, Misfit, classify, holds, write_float};

/// One value, borrowed from a buffer on its way into or out of a batch.
///
/// Decimals, dates, times, UUIDs and engines' own types are canonical `Text`, since Arrow has no
/// infinite timestamp or unbounded decimal.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// Text that has not been checked to be UTF-8. A whole column is checked much faster than each value.
    RawText(&'a [u8]),
}
