//! Makes one file of the batches that several encoders work on at once.

use std::io::{self, Write};
use std::mem::take;

use arrow_array::RecordBatch;
use flate2::write::GzEncoder;

use super::parquet::{GroupEncoder, ParquetAssembler, RowGroup};
use super::text_encoder::{CsvRows, JsonRows};
use crate::engine::{Error, Result};
use crate::model::file_options::{Compression, FileFormat, FileName, FileOptions};
use crate::model::types::LogicalType;

/// The higher levels take twice as long, to save a twentieth.
const GZIP_LEVEL: u32 = 3;

#[derive(Debug, Clone, Copy)]
pub struct Style {
    pub format: FileFormat,
    /// Of the whole file.
    pub packing: Option<Compression>,
    /// Of the pages in Parquet.
    pub codec: Compression,
    pub delimiter: u8,
    pub for_spreadsheet: bool,
}

impl Style {
    pub fn plain(format: FileFormat) -> Self {
        let delimiter = if format == FileFormat::Tsv { b'\t' } else { b',' };
        Self { format, packing: None, codec: Compression::Zstd, delimiter, for_spreadsheet: false }
    }

    pub fn of(path: &str, options: &FileOptions) -> Self {
        let name = FileName::of(path);
        let plain = Self::plain(name.format.unwrap_or(FileFormat::Csv));
        Self {
            packing: name.compression,
            codec: options.compression.unwrap_or(plain.codec),
            delimiter: options.reading.delimiter().unwrap_or(plain.delimiter),
            for_spreadsheet: options.spreadsheet.unwrap_or(false),
            ..plain
        }
    }
}

/// Some rows, encoded.
pub enum Chunk {
    Text(Vec<u8>),
    Group(RowGroup),
}

pub enum Encoder {
    Csv(CsvRows),
    JsonLines(JsonRows),
    JsonArray(JsonRows),
    Parquet(Box<GroupEncoder>),
}

impl Encoder {
    /// After an error it has taken nothing of the batch.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<Option<Chunk>> {
        Ok(Some(Chunk::Text(match self {
            Self::Csv(rows) => rows.encode(batch)?,
            Self::JsonLines(rows) => rows.encode(batch, ["", "\n"])?,
            Self::JsonArray(rows) => rows.encode(batch, [",\n", ""])?,
            Self::Parquet(encoder) => return Ok(encoder.write(batch)?.map(Chunk::Group)),
        })))
    }

    /// What it still holds.
    pub fn finish(&mut self) -> Result<Option<Chunk>> {
        if let Self::Parquet(encoder) = self { Ok(encoder.finish()?.map(Chunk::Group)) } else { Ok(None) }
    }
}

enum Packer {
    Plain,
    Gzip(GzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Packer {
    /// Returns the bytes that are ready.
    fn pack(&mut self, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        Ok(match self {
            Self::Plain => bytes,
            Self::Gzip(encoder) => encoder.write_all(&bytes).map(|()| take(encoder.get_mut()))?,
            Self::Zstd(encoder) => encoder.write_all(&bytes).map(|()| take(encoder.get_mut()))?,
        })
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Plain => Ok(Vec::new()),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}

enum Frame {
    Csv(CsvRows),
    JsonLines(JsonRows),
    JsonArray { rows: JsonRows, has_rows: bool },
    Parquet(Box<ParquetAssembler>),
}

/// Puts chunks in a row, and gives the file's bytes as they become ready.
pub struct Assembler {
    frame: Frame,
    /// What comes before the first chunk.
    opening: Vec<u8>,
    packer: Packer,
}

fn unpackable(error: io::Error) -> Error {
    Error::refused(format!("it can't be compressed: {error}"))
}

impl Assembler {
    /// The columns have the types of the batches' values. Those at the places `as_text` are text in Parquet.
    pub fn new(columns: &[(String, LogicalType)], style: Style, as_text: &[usize]) -> Result<Self> {
        let (frame, opening) = match style.format {
            FileFormat::Csv | FileFormat::Tsv => {
                let types = columns.iter().map(|(_, logical)| *logical).collect();
                let rows = CsvRows { types, delimiter: style.delimiter, for_spreadsheet: style.for_spreadsheet };
                let header = rows.header(columns.iter().map(|(name, _)| name.as_str()));
                (Frame::Csv(rows), header)
            }
            FileFormat::Jsonl => (Frame::JsonLines(JsonRows::new(columns, false)), Vec::new()),
            FileFormat::Json => {
                (Frame::JsonArray { rows: JsonRows::new(columns, false), has_rows: false }, b"[".into())
            }
            FileFormat::Parquet => {
                (Frame::Parquet(Box::new(ParquetAssembler::new(columns, as_text, style.codec)?)), Vec::new())
            }
            FileFormat::Xlsx => {
                return Err(Error::refused("workbooks can only be read; write CSV with `spreadsheet: true`"));
            }
        };
        let packer = match style.packing {
            None => Packer::Plain,
            Some(Compression::Gzip) => Packer::Gzip(GzEncoder::new(Vec::new(), flate2::Compression::new(GZIP_LEVEL))),
            Some(Compression::Zstd) => Packer::Zstd(zstd::Encoder::new(Vec::new(), 0).map_err(unpackable)?),
        };
        Ok(Self { frame, opening, packer })
    }

    pub fn encoder(&self) -> Encoder {
        match &self.frame {
            Frame::Csv(rows) => Encoder::Csv(rows.clone()),
            Frame::JsonLines(rows) => Encoder::JsonLines(rows.clone()),
            Frame::JsonArray { rows, .. } => Encoder::JsonArray(rows.clone()),
            Frame::Parquet(file) => Encoder::Parquet(Box::new(file.encoder())),
        }
    }

    fn pack(&mut self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let bytes = if self.opening.is_empty() { bytes } else { [take(&mut self.opening), bytes].concat() };
        self.packer.pack(bytes).map_err(unpackable)
    }

    pub fn add(&mut self, chunk: Chunk) -> Result<Vec<u8>> {
        let bytes = match (&mut self.frame, chunk) {
            (Frame::Parquet(file), Chunk::Group(group)) => file.add(group)?,
            (Frame::JsonArray { has_rows: has_rows @ false, .. }, Chunk::Text(bytes)) if !bytes.is_empty() => {
                *has_rows = true;
                bytes[1..].to_vec()
            }
            (_, Chunk::Text(bytes)) => bytes,
            (_, Chunk::Group(_)) => return Err(Error::refused("a chunk is of another format than its file")),
        };
        self.pack(bytes)
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        let closing = match &mut self.frame {
            Frame::Csv(_) | Frame::JsonLines(_) => Vec::new(),
            Frame::JsonArray { .. } => b"\n]\n".into(),
            Frame::Parquet(file) => file.finish()?,
        };
        Ok([self.pack(closing)?, self.packer.finish().map_err(unpackable)?].concat())
    }
}
