//! Values, the batches that carry them, and the rule that each arrives exactly or not at all.

mod batch;
mod cast;
pub mod decimal;
pub mod json;
pub mod temporal;

pub use batch::{BATCH_BYTES, BatchBuilder, ColumnView, WireBuilder, batch_bytes, wire_rows};
pub use cast::{Cast, Conversion, Misfit, classify, write_float};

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
    /// Stored as text, but not UTF-8.
    BrokenText(&'a [u8]),
}

impl<'a> Cell<'a> {
    pub fn from_text_bytes(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or(Self::BrokenText(bytes), Self::Text)
    }
}
