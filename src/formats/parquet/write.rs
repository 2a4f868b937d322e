//! Writes Parquet. Each encoder makes whole row groups by itself, and one assembler lines them up.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema, SchemaRef};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression as Codec, GzipLevel, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, Type, TypePtr};

use super::TYPES_KEY;
use super::typed::Storage;
use crate::engine::value::{Cell, ColumnView, compact};
use crate::engine::{Error, Result};
use crate::model::file_options::Compression;
use crate::model::types::LogicalType;

/// What an encoder holds before it ends a row group.
const GROUP_BYTES: usize = 6 << 20;
/// Rows that repeat themselves take next to no room, and a reader can split a file only by its groups.
const GROUP_ROWS: u64 = 1 << 20;
/// Small enough to be compressed while it is in the processor's cache.
const PAGE_BYTES: usize = 256 << 10;
/// Room for the usual footer, so that adding it does not move a whole file.
const FOOTER_BYTES: usize = 64 << 10;
const SAMPLED_VALUES: usize = 512;

pub struct RowGroup {
    chunks: Vec<ArrowColumnChunk>,
    pub rows: u64,
}

fn unwritable(error: ParquetError) -> Error {
    Error::refused(format!("it can't be written as Parquet: {error}"))
}

struct Design {
    columns: Vec<(String, LogicalType, Storage)>,
    arrow: SchemaRef,
    parquet: TypePtr,
    codec: Compression,
}

impl Design {
    fn properties(&self) -> WriterPropertiesBuilder {
        let codec = match self.codec {
            Compression::Zstd => Codec::ZSTD(ZstdLevel::default()),
            Compression::Gzip => Codec::GZIP(GzipLevel::default()),
        };
        WriterProperties::builder()
            .set_compression(codec)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_data_page_size_limit(PAGE_BYTES)
    }
}

pub struct ParquetAssembler {
    design: Arc<Design>,
    file: SerializedFileWriter<Vec<u8>>,
}

impl ParquetAssembler {
    pub fn new(columns: &[(String, LogicalType)], as_text: &[usize], codec: Compression) -> Result<Self> {
        let stored = |(place, (name, logical)): (usize, &(String, LogicalType))| {
            (name.clone(), *logical, if as_text.contains(&place) { Storage::Text } else { Storage::of(*logical) })
        };
        let columns: Vec<_> = columns.iter().enumerate().map(stored).collect();
        let fields = columns.iter().map(|(name, _, storage)| storage.parquet_type(name).map(Arc::new));
        let parquet = Type::group_type_builder("schema")
            .with_fields(fields.collect::<Result<_, _>>().map_err(unwritable)?)
            .build();
        let arrow = Schema::new(
            columns.iter().map(|(name, _, storage)| Field::new(name, storage.data_type(), true)).collect::<Vec<_>>(),
        );
        let types = serde_json::json!(columns.iter().map(|(_, logical, _)| logical).collect::<Vec<_>>()).to_string();
        let design = Design { columns, arrow: Arc::new(arrow), parquet: Arc::new(parquet.map_err(unwritable)?), codec };
        let properties = design.properties().set_key_value_metadata(Some(vec![KeyValue::new(TYPES_KEY.into(), types)]));
        let file = SerializedFileWriter::new(Vec::new(), design.parquet.clone(), Arc::new(properties.build()))
            .map_err(unwritable)?;
        Ok(Self { design: Arc::new(design), file })
    }

    pub fn encoder(&self) -> GroupEncoder {
        GroupEncoder { design: self.design.clone(), writers: Vec::new(), rows: 0 }
    }

    /// Returns the bytes that are ready.
    pub fn add(&mut self, RowGroup { chunks, .. }: RowGroup) -> Result<Vec<u8>> {
        let bytes: usize = chunks.iter().map(|chunk| chunk.close().bytes_written as usize).sum();
        self.file.inner_mut().reserve(bytes + FOOTER_BYTES);
        let mut group = self.file.next_row_group().map_err(unwritable)?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group)).map_err(unwritable)?;
        group.close().map_err(unwritable)?;
        Ok(take(self.file.inner_mut()))
    }

    pub fn finish(&mut self) -> Result<Vec<u8>> {
        self.file.finish().map_err(unwritable)?;
        Ok(take(self.file.inner_mut()))
    }
}

pub struct GroupEncoder {
    design: Arc<Design>,
    /// Empty between row groups.
    writers: Vec<ArrowColumnWriter>,
    rows: u64,
}

impl GroupEncoder {
    /// After an error about a value, it has taken nothing of the batch.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<Option<RowGroup>> {
        let arrays = self.convert(batch).map_err(|place| {
            let (name, logical, _) = &self.design.columns[place];
            Error::bad_value(
                name,
                format!("a value, such as NaN, does not fit Parquet's {logical}; make it text in a query"),
            )
        })?;
        self.write_converted(batch, &arrays)
    }

    /// The error is the place of a column that has a value which its type in the file can't hold.
    pub fn convert(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>, usize> {
        let columns = self.design.columns.iter().zip(batch.columns()).enumerate();
        columns.map(|(place, ((_, logical, storage), array))| storage.convert(array, *logical).ok_or(place)).collect()
    }

    pub fn write_converted(&mut self, batch: &RecordBatch, arrays: &[ArrayRef]) -> Result<Option<RowGroup>> {
        if self.writers.is_empty() {
            self.writers = self.start(batch)?;
        }
        for ((writer, field), array) in self.writers.iter_mut().zip(self.design.arrow.fields()).zip(arrays) {
            compute_leaves(field, array)
                .map_err(unwritable)?
                .iter()
                .try_for_each(|leaf| writer.write(leaf))
                .map_err(unwritable)?;
        }
        self.rows += batch.num_rows() as u64;
        let held: usize = self.writers.iter().map(ArrowColumnWriter::memory_size).sum();
        if held < GROUP_BYTES && self.rows < GROUP_ROWS { Ok(None) } else { self.finish() }
    }

    /// A dictionary costs a lookup for each value, so only columns whose first values repeat get one.
    fn start(&self, batch: &RecordBatch) -> Result<Vec<ArrowColumnWriter>> {
        let Design { columns, arrow, parquet, .. } = &*self.design;
        let (mut properties, rows) = (self.design.properties(), batch.num_rows().min(SAMPLED_VALUES));
        for ((name, logical, _), array) in columns.iter().zip(batch.columns()) {
            let Some(view) =
                ColumnView::of(array, *logical).or_else(|| ColumnView::of(array, compact::form(*logical)?))
            else {
                continue;
            };
            let key = |cell| match cell {
                Cell::Text(text) => (0, text.as_bytes()),
                Cell::Bytes(bytes) | Cell::RawText(bytes) => (0, bytes),
                Cell::Int(number) => (number.cast_unsigned(), &[][..]),
                Cell::Float(number) => (number.to_bits(), &[][..]),
                Cell::Null | Cell::Bool(_) => (0, &[][..]),
            };
            let distinct: HashSet<_> = (0..rows).map(|row| key(view.get(row))).collect();
            properties = properties
                .set_column_dictionary_enabled(ColumnPath::new(vec![name.clone()]), distinct.len() * 2 < rows);
        }
        // Column writers take their properties from a file, so this one stands in for the real one.
        let stand_in = SerializedFileWriter::new(std::io::sink(), parquet.clone(), Arc::new(properties.build()))
            .map_err(unwritable)?;
        ArrowRowGroupWriterFactory::new(&stand_in, arrow.clone()).create_column_writers(0).map_err(unwritable)
    }

    pub fn finish(&mut self) -> Result<Option<RowGroup>> {
        let chunks: Vec<_> = take(&mut self.writers)
            .into_iter()
            .map(ArrowColumnWriter::close)
            .collect::<Result<_, _>>()
            .map_err(unwritable)?;
        Ok((!chunks.is_empty()).then(|| RowGroup { chunks, rows: take(&mut self.rows) }))
    }
}
