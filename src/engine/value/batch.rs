//! Reads Arrow batches back as cells.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow_buffer::Buffer;
use bytes::Bytes;

use super::Cell;
use crate::engine::source::ReadRequest;
use crate::engine::{Error, Result};
use crate::model::types::LogicalType;

/// A batch ends with the row that takes it past this size.
pub const BATCH_BYTES: usize = 256 << 10;

pub fn batch_bytes(batch: &RecordBatch) -> usize {
    let used = |array: &ArrayRef| array.to_data().get_slice_memory_size().unwrap_or_default();
    batch.columns().iter().map(used).sum()
}

/// In a column of `Any`, each value is a tag byte and then its content.
fn read_tagged(value: &[u8]) -> Cell<'_> {
    match (value, value.last_chunk()) {
        ([b'i', ..], Some(&number)) => Cell::Int(i64::from_le_bytes(number)),
        ([b'f', ..], Some(&number)) => Cell::Float(f64::from_le_bytes(number)),
        ([b't', text @ ..], _) => Cell::RawText(text),
        ([b'b', bytes @ ..], _) => Cell::Bytes(bytes),
        _ => Cell::Null,
    }
}

/// Reads the cells of one column.
pub enum ColumnView<'a> {
    Bool(&'a BooleanArray),
    Int(&'a Int64Array),
    Float(&'a Float64Array),
    Text(&'a StringArray),
    Bytes(&'a BinaryArray),
    Tagged(&'a BinaryArray),
}

impl<'a> ColumnView<'a> {
    pub fn all(batch: &'a RecordBatch, types: impl Iterator<Item = LogicalType>) -> Result<Vec<Self>> {
        let view = |(array, logical)| Self::of(array, logical);
        batch.columns().iter().zip(types).map(view).collect::<Option<_>>().ok_or_else(unexpected_batch)
    }

    pub fn of(array: &'a ArrayRef, logical: LogicalType) -> Option<Self> {
        match logical {
            LogicalType::Bool => array.as_boolean_opt().map(Self::Bool),
            LogicalType::Integer { .. } => array.as_primitive_opt().map(Self::Int),
            LogicalType::Float32 | LogicalType::Float64 => array.as_primitive_opt().map(Self::Float),
            LogicalType::Bytes => array.as_binary_opt().map(Self::Bytes),
            LogicalType::Any => array.as_binary_opt().map(Self::Tagged),
            _ => array.as_string_opt().map(Self::Text),
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Cell<'a> {
        match *self {
            Self::Int(array) if array.is_valid(row) => Cell::Int(array.value(row)),
            Self::Text(array) if array.is_valid(row) => Cell::Text(array.value(row)),
            Self::Float(array) if array.is_valid(row) => Cell::Float(array.value(row)),
            Self::Bool(array) if array.is_valid(row) => Cell::Bool(array.value(row)),
            Self::Bytes(array) if array.is_valid(row) => Cell::Bytes(array.value(row)),
            Self::Tagged(array) if array.is_valid(row) => read_tagged(array.value(row)),
            _ => Cell::Null,
        }
    }
}

/// Calls `each` with the cells of each row of a batch that was read for the request.
pub fn each_row(
    batch: &RecordBatch,
    request: &ReadRequest,
    mut each: impl FnMut(&[Cell<'_>]) -> Result<()>,
) -> Result<()> {
    let views = match request.wire {
        Some(_) => ColumnView::all(batch, [LogicalType::Bytes].into_iter())?,
        None => ColumnView::all(batch, request.columns.iter().map(|column| column.cast.to))?,
    };
    let mut cells = Vec::with_capacity(request.columns.len());
    for row in 0..batch.num_rows() {
        cells.clear();
        match (request.wire, views.first().map(|view| view.get(row))) {
            (Some(wire), Some(Cell::Bytes(row))) => (wire.split)(row, &request.columns, &mut cells),
            _ => cells.extend(views.iter().map(|view| view.get(row))),
        }
        if cells.len() != request.columns.len() {
            return Err(unexpected_batch());
        }
        each(&cells)?;
    }
    Ok(())
}

fn unexpected_batch() -> Error {
    Error::refused("a batch does not have the planned columns")
}

/// The rows of a wire batch, end to end, without copying them.
pub fn wire_rows(batch: &RecordBatch) -> Result<Bytes> {
    let rows: &BinaryArray =
        batch.columns().first().and_then(|rows| rows.as_binary_opt()).ok_or_else(unexpected_batch)?;
    let (start, end) = (rows.value_offsets()[0] as usize, rows.value_offsets()[rows.len()] as usize);
    Ok(Bytes::from_owner(Shared(rows.values().clone())).slice(start..end))
}

struct Shared(Buffer);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
