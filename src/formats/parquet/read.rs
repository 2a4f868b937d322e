//! Reads Parquet a row group at a time.

use std::io::{BufReader, Read};
use std::mem::discriminant;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::{LogicalType as Annotation, Type as Physical};
use parquet::file::metadata::{ColumnChunkMetaData, FooterTail, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};

use super::cells::{Cells, logical_type};
use super::{TYPES_KEY, damaged};
use crate::engine::source::ReadColumn;
use crate::engine::value::{BATCH_BYTES, Cast, holds};
use crate::engine::{Error, Result};
use crate::formats::blob::{Blob, DiskFile, unreadable};
use crate::formats::output::Output;
use crate::formats::survey::Piece;
use crate::model::types::{Digits, LogicalType};

const TAIL_BYTES: u64 = 8;
const MAX_FOOTER_BYTES: u64 = 256 << 20;

impl Length for DiskFile {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for DiskFile {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(1024, self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let mut bytes = vec![0; length.min(self.size() as usize)];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// Where a wanted column's values come from.
pub enum Pick {
    Column(usize),
    Constant(Option<String>),
}

pub struct ParquetFile {
    metadata: ArrowReaderMetadata,
    /// For each column, the type that Arrow's does not show.
    meanings: Vec<Option<LogicalType>>,
}

fn bytes_from(blob: &dyn Blob, before_end: u64, length: u64) -> Result<Vec<u8>> {
    let (start, mut bytes) = (blob.size().checked_sub(before_end).ok_or_else(|| damaged("it is cut off"))?, Vec::new());
    blob.stream(start)?.take(length).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

impl ParquetFile {
    pub fn open(blob: &dyn Blob) -> Result<Self> {
        let tail = bytes_from(blob, TAIL_BYTES, TAIL_BYTES)?;
        let length = FooterTail::try_from(&tail[..]).map_err(damaged)?.metadata_length() as u64;
        if length > MAX_FOOTER_BYTES {
            return Err(damaged("its footer is over 256 MB"));
        }
        let footer = Arc::new(
            ParquetMetaDataReader::decode_metadata(&bytes_from(blob, length + TAIL_BYTES, length)?).map_err(damaged)?,
        );
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = ArrowReaderMetadata::try_new(footer.clone(), options.clone()).map_err(damaged)?;

        let roots = footer.file_metadata().schema_descr().root_schema().get_fields();
        let entry =
            footer.file_metadata().key_value_metadata().into_iter().flatten().find(|entry| entry.key == TYPES_KEY);
        let own: Option<Vec<LogicalType>> = entry.and_then(|entry| serde_json::from_str(entry.value.as_ref()?).ok());
        let own = own.filter(|own| own.len() == roots.len()).unwrap_or_default();
        // Only Arrow's own note in the footer has a duration's unit.
        let noted =
            parquet_to_arrow_schema(footer.file_metadata().schema_descr(), footer.file_metadata().key_value_metadata())
                .ok();
        let (mut fields, mut meanings) = (Vec::<FieldRef>::new(), Vec::new());
        for (place, (field, root)) in metadata.schema().fields().iter().zip(roots).enumerate() {
            // As nanoseconds, the old kind of timestamp would wrap around after the year 2262.
            let is_old_timestamp =
                root.is_primitive() && root.get_physical_type() == Physical::INT96 && !field.data_type().is_nested();
            let in_micros =
                || Arc::new((**field).clone().with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None)));
            fields.push(if is_old_timestamp { in_micros() } else { field.clone() });
            meanings.push(match (root.get_basic_info().logical_type_ref(), field.data_type()) {
                (_, DataType::Int64)
                    if let Some(DataType::Duration(unit)) = noted.as_ref().map(|own| own.field(place).data_type()) =>
                {
                    Some(seconds(*unit))
                }
                (Some(Annotation::Uuid), _) => Some(LogicalType::Uuid),
                (_, DataType::Utf8) if let Some(own) = own.get(place) => {
                    Some(*own).filter(|own| *own != LogicalType::Other && *own != LogicalType::Any)
                }
                (_, DataType::Binary) => own.get(place).copied().filter(|own| *own == LogicalType::Any),
                (Some(Annotation::Json), _) => Some(LogicalType::Json { normalized: false }),
                (Some(Annotation::Enum), _) => Some(LogicalType::TEXT),
                _ => None,
            });
        }
        let metadata = match metadata.schema().fields()[..] == fields[..] {
            true => metadata,
            false => ArrowReaderMetadata::try_new(footer, options.with_schema(Arc::new(Schema::new(fields))))
                .map_err(damaged)?,
        };
        Ok(Self { metadata, meanings })
    }

    pub fn rows(&self) -> u64 {
        self.groups().iter().map(|group| group.num_rows().unsigned_abs()).sum()
    }

    fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    pub fn pieces(&self) -> Vec<Piece> {
        (0..self.groups().len() as u64).map(|group| Piece { start: group, end: group + 1, line: 1 }).collect()
    }

    /// From the row with this number on, which counts from 1.
    pub fn from_row(line: u64) -> Piece {
        Piece { line, ..Piece::WHOLE }
    }

    pub fn place_of(&self, name: &str) -> Option<usize> {
        self.metadata.schema().fields().find(name).map(|(place, _)| place)
    }

    pub fn columns(&self) -> impl Iterator<Item = (&str, Result<Option<LogicalType>>)> {
        self.metadata.schema().fields().iter().zip(&self.meanings).map(|(field, meaning)| {
            let unknown = || {
                Error::in_column(
                    field.name(),
                    format!("its type {} can't be read; leave it out with `columns`", field.data_type()),
                )
            };
            (
                field.name().as_str(),
                meaning.map_or_else(|| logical_type(field.data_type()).ok_or_else(unknown), |own| Ok(Some(own))),
            )
        })
    }

    /// `picks` go with the request's columns. The rows before the piece's `line` are passed over.
    pub fn read(&self, blob: &dyn Blob, piece: Piece, picks: &[Pick], output: &mut Output<'_>) -> Result<()> {
        let mut places: Vec<_> =
            picks.iter().filter_map(|pick| if let Pick::Column(place) = pick { Some(*place) } else { None }).collect();
        places.sort_unstable();
        places.dedup();
        let (casts, mut first_row) = (self.casts(picks, &output.request.columns), 1);
        for (number, group) in self.groups().iter().enumerate() {
            let (rows, skipped) = (group.num_rows().unsigned_abs(), piece.line.saturating_sub(first_row));
            if (piece.start..piece.end).contains(&(number as u64)) && skipped < rows && output.wants_more() {
                let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
                    blob.on_disk(extent(group, blob.size())?)?,
                    self.metadata.clone(),
                );
                let mask = ProjectionMask::roots(reader.parquet_schema(), places.iter().copied());
                let reader =
                    reader.with_row_groups(vec![number]).with_projection(mask).with_batch_size(batch_rows(group));
                let reader = if skipped > 0 { reader.with_offset(skipped as usize) } else { reader };
                let mut row = first_row + skipped;
                for batch in reader.build().map_err(damaged)? {
                    let batch = batch.map_err(damaged)?;
                    let array_of =
                        |place: &usize| places.binary_search(place).map(|found| batch.column(found)).map_err(damaged);
                    let cells = picks.iter().map(|pick| match pick {
                        Pick::Column(place) => Cells::of(array_of(place)?, self.meanings[*place])
                            .map_err(|error| Error::in_column(self.metadata.schema().field(*place).name(), error)),
                        Pick::Constant(text) => Ok(Cells::Constant(text.clone())),
                    });
                    if !put(&cells.collect::<Result<Vec<_>>>()?, &casts, row..row + batch.num_rows() as u64, output)? {
                        return Ok(());
                    }
                    row += batch.num_rows() as u64;
                }
            }
            first_row += rows;
        }
        Ok(())
    }

    fn casts(&self, picks: &[Pick], wanted: &[ReadColumn]) -> Vec<Cast> {
        let own: Vec<_> = self.columns().map(|(_, logical)| logical.ok().flatten()).collect();
        let cast = |(pick, column): (&Pick, &ReadColumn)| {
            let (from, to) = (if let Pick::Column(place) = pick { own[*place] } else { None }, column.source.logical);
            let travels_alike =
                |from: LogicalType| from == to || (discriminant(&from) == discriminant(&to) && holds(to, from));
            let is_exact =
                from.is_some_and(|from| travels_alike(from) || (from == LogicalType::TEXT && to == LogicalType::Other));
            Cast { from: from.unwrap_or(LogicalType::Any), to, checked: !is_exact, nullable: true }
        };
        picks.iter().zip(wanted).map(cast).collect()
    }
}

/// Returns whether more rows are wanted.
fn put(columns: &[Cells], casts: &[Cast], rows: Range<u64>, output: &mut Output<'_>) -> Result<bool> {
    let (mut spelled, mut converted) = (String::new(), String::new());
    for (place, row) in rows.enumerate() {
        for (index, (cells, cast)) in columns.iter().zip(casts).enumerate() {
            let cell = cells.get(place, &mut spelled);
            let pushed = match cells.check(place, cast.to).and_then(|()| cast.apply(cell, &mut converted)) {
                Ok(cell) => output.batch.push(index, cell),
                Err(misfit) => output.batch.refuse(index, cell, misfit),
            };
            pushed.map_err(|error| error.context(format_args!("row {row}")))?;
        }
        output.batch.locate(|| format!("{}row {row}", output.origin));
        if !output.end_row()? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn seconds(unit: TimeUnit) -> LogicalType {
    let scale = match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    };
    LogicalType::Decimal(Some(Digits { precision: 19, scale }))
}

/// The bytes that a row group takes in its file.
fn extent(group: &RowGroupMetaData, size: u64) -> Result<Range<u64>> {
    let range = |column: &ColumnChunkMetaData| {
        let start = u64::try_from(column.dictionary_page_offset().unwrap_or(column.data_page_offset())).ok()?;
        Some(start..start.checked_add(u64::try_from(column.compressed_size()).ok()?).filter(|end| *end <= size)?)
    };
    let ranges = group
        .columns()
        .iter()
        .map(range)
        .collect::<Option<Vec<_>>>()
        .ok_or_else(|| damaged("a column lies outside the file"))?;
    Ok(ranges.into_iter().reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or_default())
}

fn batch_rows(group: &RowGroupMetaData) -> usize {
    let bytes = group.columns().iter().map(|column| {
        column.uncompressed_size().max(column.unencoded_byte_array_data_bytes().unwrap_or(0)).unsigned_abs()
    });
    let per_row = bytes.fold(0, u64::saturating_add) / group.num_rows().unsigned_abs().max(1);
    (BATCH_BYTES as u64 / per_row.max(1)).clamp(1, 2048) as usize
}
