//! Builds Arrow batches from cells, or from undecoded rows.

use std::mem::{replace, take};
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, OffsetBuffer};

use super::packed::{pack, unpack};
use super::{BATCH_BYTES, Cast, Cell, Misfit};
use crate::engine::aside::rejected;
use crate::engine::source::ReadRequest;
use crate::engine::{Error, Result};
use crate::model::aside::AsideRow;
use crate::model::types::LogicalType;

/// What a reader hands on at a time.
#[derive(Default)]
pub struct Rows {
    pub batch: Option<RecordBatch>,
    /// Only where the request sets bad rows aside.
    pub rejected: Vec<AsideRow>,
}

fn record_batch<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Result<RecordBatch> {
    RecordBatch::try_from_iter(columns).map_err(|error| Error::refused(error.to_string()))
}

/// Takes the items, and leaves room for as many again so that the next batch seldom has to grow.
fn renew<T>(items: &mut Vec<T>) -> Vec<T> {
    replace(items, Vec::with_capacity(items.len().min(BATCH_BYTES) * 9 / 8))
}

/// Values of varying length, end to end.
struct Strings {
    content: Vec<u8>,
    ends: Vec<i32>,
}

impl Strings {
    fn new() -> Self {
        Self { content: Vec::new(), ends: vec![0] }
    }

    #[inline(always)]
    fn push(&mut self, value: &[u8]) {
        self.content.extend_from_slice(value);
        self.ends.push(self.content.len() as i32);
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> Result<BinaryArray, Misfit> {
        let too_long = Misfit::Because("a value is larger than 2 GB");
        i32::try_from(self.content.len()).map_err(|_| too_long)?;
        let (content, ends) = (renew(&mut self.content), renew(&mut self.ends));
        self.ends.push(0);
        BinaryArray::try_new(OffsetBuffer::new(ends.into()), content.into(), nulls).map_err(|_| too_long)
    }
}

enum Values {
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Float(Vec<f64>),
    Text(Strings),
    Bytes(Strings),
    Tagged(Strings),
}

struct ColumnBuilder {
    cast: Cast,
    /// Whether its cells can go in without a look.
    trusted: bool,
    values: Values,
    null_rows: Vec<usize>,
}

/// Converts each cell to the type that the request asks for as it goes in.
pub struct BatchBuilder {
    request: Arc<ReadRequest>,
    columns: Vec<ColumnBuilder>,
    scratch: String,
    rows: usize,
    /// Of the values that vary in length.
    bytes: usize,
    /// Where bad rows are set aside, a row waits here until all its cells have passed.
    held_row: Vec<u8>,
    held_fault: Option<Error>,
    rejected: Vec<AsideRow>,
}

impl BatchBuilder {
    pub fn new(request: &Arc<ReadRequest>) -> Self {
        let builder = |cast: Cast| {
            let values = match cast.to {
                LogicalType::Bool => Values::Bool(Vec::new()),
                LogicalType::Integer { .. } => Values::Int(Vec::new()),
                LogicalType::Float32 | LogicalType::Float64 => Values::Float(Vec::new()),
                LogicalType::Bytes => Values::Bytes(Strings::new()),
                LogicalType::Any => Values::Tagged(Strings::new()),
                _ => Values::Text(Strings::new()),
            };
            ColumnBuilder { cast, trusted: !cast.checked && !request.rejects, values, null_rows: Vec::new() }
        };
        let columns = request.columns.iter().map(|column| builder(column.cast)).collect();
        Self {
            request: request.clone(),
            columns,
            scratch: String::new(),
            rows: 0,
            bytes: 0,
            held_row: Vec::new(),
            held_fault: None,
            rejected: Vec::new(),
        }
    }

    /// This runs for every value, so the usual case is inlined into the reader, where the kind of cell is known.
    #[inline(always)]
    pub fn push(&mut self, index: usize, cell: Cell<'_>) -> Result<()> {
        let column = &mut self.columns[index];
        if column.trusted
            && let Some(bytes) = column.values.append(cell)
        {
            self.bytes += bytes;
            return Ok(());
        }
        self.push_with_care(index, cell)
    }

    #[inline(never)]
    fn push_with_care(&mut self, index: usize, cell: Cell<'_>) -> Result<()> {
        if !self.request.rejects {
            return self.convert(index, cell);
        }
        let misfit = match (self.columns[index].cast.apply(cell, &mut self.scratch), &self.columns[index].values) {
            (Ok(Cell::RawText(bytes)), Values::Text(_)) if str::from_utf8(bytes).is_err() => Some(Misfit::NOT_UTF8),
            (converted, _) => converted.err(),
        };
        match misfit {
            Some(misfit) => self.refuse(index, cell, misfit),
            None => {
                pack(cell, &mut self.held_row);
                Ok(())
            }
        }
    }

    /// Takes the place of `push` for a value that can't be delivered.
    pub fn refuse(&mut self, index: usize, cell: Cell<'_>, misfit: Misfit) -> Result<()> {
        let fault = Error::bad_value(&self.request.columns[index].source.name, misfit);
        if !self.request.rejects {
            return Err(fault);
        }
        pack(cell, &mut self.held_row);
        self.held_fault.get_or_insert(fault);
        Ok(())
    }

    /// Says where the row at hand is from, in case it is rejected.
    #[inline]
    pub fn locate(&mut self, place: impl FnOnce() -> String) {
        self.held_fault = self.held_fault.take().map(|fault| fault.context(place()));
    }

    /// Takes the place of all `push` calls and `end_row`, for a row that has no proper cells.
    pub fn reject(&mut self, row: AsideRow) -> Result<Option<Rows>> {
        self.bytes += size_of::<AsideRow>() + row.bytes();
        self.rejected.push(row);
        if self.bytes < BATCH_BYTES { Ok(None) } else { self.take().map(Some) }
    }

    /// Returns whether the held row went into the batch.
    fn release_row(&mut self) -> Result<bool> {
        let (mut row, fault) = (take(&mut self.held_row), self.held_fault.take());
        match &fault {
            None => unpack(&row).enumerate().try_for_each(|(index, cell)| self.convert(index, cell))?,
            Some(fault) => {
                self.rejected.push(rejected(self.request.column_names(), unpack(&row), &fault.message));
                self.bytes += row.len();
            }
        }
        row.clear();
        self.held_row = row;
        Ok(fault.is_none())
    }

    #[inline(always)]
    fn convert(&mut self, index: usize, cell: Cell<'_>) -> Result<()> {
        let column = &mut self.columns[index];
        let appended = column.cast.apply(cell, &mut self.scratch).and_then(|cell| {
            column.null_rows.extend((cell == Cell::Null).then_some(self.rows));
            column
                .values
                .append(cell)
                .or_else(|| column.values.append_unusual(cell))
                .ok_or(Misfit::Not("of its column's type"))
        });
        self.bytes += appended.map_err(|misfit| Error::in_column(&self.request.columns[index].source.name, misfit))?;
        Ok(())
    }

    /// Returns the batch once it is full.
    #[inline]
    pub fn end_row(&mut self) -> Result<Option<Rows>> {
        let kept = !self.request.rejects || self.release_row()?;
        self.rows += usize::from(kept);
        let bytes = self.bytes + self.rows * self.columns.len() * size_of::<i32>();
        if self.rows < self.request.batch_rows && bytes < BATCH_BYTES { Ok(None) } else { self.take().map(Some) }
    }

    pub fn take(&mut self) -> Result<Rows> {
        let (rows, rejected) = (take(&mut self.rows), take(&mut self.rejected));
        self.bytes = 0;
        if rows == 0 {
            return Ok(Rows { batch: None, rejected });
        }
        let arrays = self.request.columns.iter().zip(&mut self.columns).map(|(column, builder)| {
            let name = column.source.name.as_str();
            builder.finish(rows).map(|array| (name, array)).map_err(|misfit| Error::in_column(name, misfit))
        });
        Ok(Rows { batch: Some(record_batch(arrays.collect::<Result<Vec<_>>>()?)?), rejected })
    }
}

impl Values {
    /// The bytes of content that the cell adds, or `None` if it is not of the column's kind.
    #[inline(always)]
    fn append(&mut self, cell: Cell<'_>) -> Option<usize> {
        let (strings, content) = match (self, cell) {
            (Self::Text(strings), Cell::Text(text)) => (strings, text.as_bytes()),
            (Self::Text(strings), Cell::RawText(bytes)) | (Self::Bytes(strings), Cell::Bytes(bytes)) => {
                (strings, bytes)
            }
            (values, cell) => {
                match (values, cell) {
                    (Self::Int(values), Cell::Int(value)) => values.push(value),
                    (Self::Float(values), Cell::Float(value)) => values.push(value),
                    (Self::Bool(values), Cell::Bool(value)) => values.push(value),
                    _ => return None,
                }
                return Some(0);
            }
        };
        strings.push(content);
        Some(content.len())
    }

    /// A NULL's empty place, or a value with its tag.
    fn append_unusual(&mut self, cell: Cell<'_>) -> Option<usize> {
        let strings = match (self, cell) {
            (Self::Tagged(strings), _) | (Self::Text(strings) | Self::Bytes(strings), Cell::Null) => strings,
            (values, Cell::Null) => {
                return [Cell::Int(0), Cell::Float(0.0), Cell::Bool(false)]
                    .into_iter()
                    .find_map(|zero| values.append(zero));
            }
            _ => return None,
        };
        let (tag, content): (&[u8], &[u8]) = match cell {
            Cell::Null => (b"", b""),
            Cell::Bool(value) => (b"i", &i64::from(value).to_le_bytes()),
            Cell::Int(value) => (b"i", &value.to_le_bytes()),
            Cell::Float(value) => (b"f", &value.to_le_bytes()),
            Cell::Text(text) => (b"t", text.as_bytes()),
            Cell::RawText(bytes) => (b"t", bytes),
            Cell::Bytes(bytes) => (b"b", bytes),
        };
        strings.content.extend_from_slice(tag);
        strings.push(content);
        Some(content.len())
    }
}

impl ColumnBuilder {
    fn finish(&mut self, rows: usize) -> Result<ArrayRef, Misfit> {
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            valid.append_n(rows, true);
            self.null_rows.drain(..).for_each(|row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        Ok(match &mut self.values {
            Values::Bool(values) => Arc::new(BooleanArray::new(renew(values).into(), nulls)),
            Values::Int(values) => Arc::new(Int64Array::new(renew(values).into(), nulls)),
            Values::Float(values) => Arc::new(Float64Array::new(renew(values).into(), nulls)),
            Values::Text(strings) => {
                Arc::new(StringArray::try_from_binary(strings.finish(nulls)?).map_err(|_| Misfit::NOT_UTF8)?)
            }
            Values::Bytes(strings) | Values::Tagged(strings) => Arc::new(strings.finish(nulls)?),
        })
    }
}

/// Builds batches of undecoded rows.
pub struct WireBuilder {
    rows: Strings,
    batch_rows: usize,
}

impl WireBuilder {
    pub fn new(request: &ReadRequest) -> Self {
        Self { rows: Strings::new(), batch_rows: request.batch_rows }
    }

    /// Returns the batch once it is full.
    #[inline]
    pub fn push(&mut self, row: &[u8]) -> Result<Option<Rows>> {
        self.rows.push(row);
        if self.rows.ends.len() <= self.batch_rows && self.rows.content.len() < BATCH_BYTES {
            Ok(None)
        } else {
            self.take().map(Some)
        }
    }

    pub fn take(&mut self) -> Result<Rows> {
        if self.rows.ends.len() == 1 {
            return Ok(Rows::default());
        }
        let rows = self.rows.finish(None).map_err(|misfit| Error::refused(misfit.to_string()))?;
        Ok(Rows { batch: Some(record_batch([("rows", Arc::new(rows) as ArrayRef)])?), rejected: Vec::new() })
    }
}
