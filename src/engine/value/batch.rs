//! Builds Arrow batches from cells, and reads cells back.

use std::io::Write;
use std::sync::Arc;

use arrow_array::builder::{BinaryBuilder, BooleanBuilder, Float64Builder, Int64Builder, StringBuilder};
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

fn record_batch<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Result<RecordBatch> {
    RecordBatch::try_from_iter(columns).map_err(|error| Error::refused(error.to_string()))
}

/// Converts each cell to the type that the request asks for as it goes in.
pub struct BatchBuilder {
    request: Arc<ReadRequest>,
    columns: Vec<ColumnBuilder>,
    scratch: String,
    rows: usize,
    bytes: usize,
}

enum ColumnBuilder {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
    /// Each value is a tag byte and then its content.
    Tagged(BinaryBuilder),
}

impl BatchBuilder {
    pub fn new(request: &Arc<ReadRequest>) -> Self {
        let builder = |logical| match logical {
            LogicalType::Bool => ColumnBuilder::Bool(BooleanBuilder::with_capacity(0)),
            LogicalType::Integer { .. } => ColumnBuilder::Int(Int64Builder::with_capacity(0)),
            LogicalType::Float32 | LogicalType::Float64 => ColumnBuilder::Float(Float64Builder::with_capacity(0)),
            LogicalType::Bytes => ColumnBuilder::Bytes(BinaryBuilder::with_capacity(0, 0)),
            LogicalType::Any => ColumnBuilder::Tagged(BinaryBuilder::with_capacity(0, 0)),
            _ => ColumnBuilder::Text(StringBuilder::with_capacity(0, 0)),
        };
        let columns = request.columns.iter().map(|column| builder(column.cast.to)).collect();
        Self { request: request.clone(), columns, scratch: String::new(), rows: 0, bytes: 0 }
    }

    #[inline]
    pub fn push(&mut self, index: usize, cell: Cell<'_>) -> Result<()> {
        let column = &self.request.columns[index];
        let cell = column.cast.apply(cell, &mut self.scratch);
        let cell = cell.map_err(|misfit| Error::in_column(&column.source.name, misfit))?;
        let size = self.columns[index].append(cell);
        self.bytes +=
            size.ok_or_else(|| Error::in_column(&column.source.name, "a value is not of its column's type"))?;
        Ok(())
    }

    /// Returns the batch once it is full.
    #[inline]
    pub fn end_row(&mut self) -> Result<Option<RecordBatch>> {
        self.rows += 1;
        if self.rows < self.request.batch_rows && self.bytes < BATCH_BYTES { Ok(None) } else { self.take() }
    }

    pub fn take(&mut self) -> Result<Option<RecordBatch>> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(None);
        }
        self.bytes = 0;
        let names = self.request.columns.iter().map(|column| column.source.name.as_str());
        record_batch(names.zip(self.columns.iter_mut().map(ColumnBuilder::finish))).map(Some)
    }
}

impl ColumnBuilder {
    /// The bytes that the cell takes, or `None` if the column can't hold it.
    #[inline]
    fn append(&mut self, cell: Cell<'_>) -> Option<usize> {
        match (self, cell) {
            (Self::Int(builder), Cell::Int(value)) => builder.append_value(value),
            (Self::Text(builder), Cell::Text(text)) => builder.append_value(text),
            (Self::Float(builder), Cell::Float(value)) => builder.append_value(value),
            (Self::Bool(builder), Cell::Bool(value)) => builder.append_value(value),
            (Self::Bytes(builder), Cell::Bytes(bytes)) => builder.append_value(bytes),
            (Self::Int(builder), Cell::Null) => builder.append_null(),
            (Self::Text(builder), Cell::Null) => builder.append_null(),
            (Self::Float(builder), Cell::Null) => builder.append_null(),
            (Self::Bool(builder), Cell::Null) => builder.append_null(),
            (Self::Bytes(builder) | Self::Tagged(builder), Cell::Null) => builder.append_null(),
            (Self::Tagged(builder), cell) => append_tagged(builder, cell),
            _ => return None,
        }
        Some(match cell {
            Cell::Text(text) => 4 + text.len(),
            Cell::Bytes(bytes) | Cell::BrokenText(bytes) => 4 + bytes.len(),
            _ => 8,
        })
    }

    /// The next batch starts with room for as much as this one held, so that it seldom has to grow.
    fn finish(&mut self) -> ArrayRef {
        let room = |used: usize| (used + used / 8).min(BATCH_BYTES);
        match self {
            Self::Bool(builder) => Arc::new(builder.finish()),
            Self::Int(builder) => {
                let array = builder.finish();
                *builder = Int64Builder::with_capacity(room(array.len()));
                Arc::new(array)
            }
            Self::Float(builder) => {
                let array = builder.finish();
                *builder = Float64Builder::with_capacity(room(array.len()));
                Arc::new(array)
            }
            Self::Text(builder) => {
                let array = builder.finish();
                *builder = StringBuilder::with_capacity(room(array.len()), room(array.values().len()));
                Arc::new(array)
            }
            Self::Bytes(builder) | Self::Tagged(builder) => {
                let array = builder.finish();
                *builder = BinaryBuilder::with_capacity(room(array.len()), room(array.values().len()));
                Arc::new(array)
            }
        }
    }
}

fn append_tagged(builder: &mut BinaryBuilder, cell: Cell<'_>) {
    let mut append = |tag: u8, content: &[u8]| {
        // Writing to the builder can't fail; it starts the value that `append_value` ends.
        let _ = builder.write(&[tag]);
        builder.append_value(content);
    };
    match cell {
        Cell::Null => append(b'n', &[]),
        Cell::Bool(value) => append(b'i', &i64::from(value).to_le_bytes()),
        Cell::Int(value) => append(b'i', &value.to_le_bytes()),
        Cell::Float(value) => append(b'f', &value.to_le_bytes()),
        Cell::Text(text) => append(b't', text.as_bytes()),
        Cell::BrokenText(bytes) => append(b't', bytes),
        Cell::Bytes(bytes) => append(b'b', bytes),
    }
}

fn read_tagged(value: &[u8]) -> Cell<'_> {
    match (value, value.last_chunk()) {
        ([b'i', ..], Some(&number)) => Cell::Int(i64::from_le_bytes(number)),
        ([b'f', ..], Some(&number)) => Cell::Float(f64::from_le_bytes(number)),
        ([b't', text @ ..], _) => Cell::from_text_bytes(text),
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
        let view = |(array, logical): (&'a ArrayRef, _)| match logical {
            LogicalType::Bool => array.as_boolean_opt().map(Self::Bool),
            LogicalType::Integer { .. } => array.as_primitive_opt().map(Self::Int),
            LogicalType::Float32 | LogicalType::Float64 => array.as_primitive_opt().map(Self::Float),
            LogicalType::Bytes => array.as_binary_opt().map(Self::Bytes),
            LogicalType::Any => array.as_binary_opt().map(Self::Tagged),
            _ => array.as_string_opt().map(Self::Text),
        };
        batch.columns().iter().zip(types).map(view).collect::<Option<_>>().ok_or_else(unexpected_batch)
    }

    #[inline]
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

fn unexpected_batch() -> Error {
    Error::refused("a batch does not have the planned columns")
}

/// Builds batches of undecoded rows.
pub struct WireBuilder {
    rows: BinaryBuilder,
    count: usize,
    batch_rows: usize,
}

impl WireBuilder {
    pub fn new(request: &ReadRequest) -> Self {
        Self { rows: BinaryBuilder::new(), count: 0, batch_rows: request.batch_rows }
    }

    /// Returns the batch once it is full.
    #[inline]
    pub fn push(&mut self, row: &[u8]) -> Result<Option<RecordBatch>> {
        self.rows.append_value(row);
        self.count += 1;
        let bytes = self.rows.values_slice().len();
        if self.count < self.batch_rows && bytes < BATCH_BYTES {
            return Ok(None);
        }
        let next = BinaryBuilder::with_capacity(self.count + self.count / 8, bytes.min(BATCH_BYTES) * 9 / 8);
        let full = self.take();
        self.rows = next;
        full
    }

    pub fn take(&mut self) -> Result<Option<RecordBatch>> {
        match std::mem::take(&mut self.count) {
            0 => Ok(None),
            _ => record_batch([("rows", Arc::new(self.rows.finish()) as ArrayRef)]).map(Some),
        }
    }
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
