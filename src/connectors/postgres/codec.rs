//! The text format of `COPY`.

use arrow_array::RecordBatch;

use crate::engine::destination::LoadColumn;
use crate::engine::source::ReadRequest;
use crate::engine::value::{BatchBuilder, Cell, ColumnView, batch_bytes, temporal, write_float};
use crate::engine::{Error, Result};
use crate::model::types::LogicalType;

/// Buffers that are reused from value to value.
#[derive(Default)]
pub struct Decoder {
    text: String,
    bytes: Vec<u8>,
}

impl Decoder {
    pub fn row(&mut self, line: &[u8], request: &ReadRequest, batch: &mut BatchBuilder) -> Result<()> {
        let malformed = || Error::refused("the server sent a row that can't be read");
        let line = str::from_utf8(line).ok().and_then(|line| line.strip_suffix('\n')).ok_or_else(malformed)?;
        let mut ends = memchr::memchr_iter(b'\t', line.as_bytes()).chain([line.len()]);
        let mut start = 0;
        for (index, column) in request.columns.iter().enumerate() {
            let end = ends.next().ok_or_else(malformed)?;
            let cell = self.cell(&line[start..end], column.source.logical);
            batch.push(index, cell.ok_or_else(|| Error::in_column(&column.source.name, "a value can't be read"))?)?;
            start = end + 1;
        }
        Ok(())
    }

    fn cell<'a>(&'a mut self, field: &'a str, logical: LogicalType) -> Option<Cell<'a>> {
        self.text.clear();
        Some(match logical {
            _ if field == "\\N" => Cell::Null,
            LogicalType::Bool => Cell::Bool(field == "t"),
            LogicalType::Integer { .. } => Cell::Int(field.parse().ok()?),
            LogicalType::Float32 => Cell::Float(field.parse::<f32>().ok()?.into()),
            LogicalType::Float64 => Cell::Float(field.parse().ok()?),
            LogicalType::Bytes => {
                let digits = field.strip_prefix("\\\\x")?;
                self.bytes.resize(digits.len() / 2, 0);
                hex::decode_to_slice(digits, &mut self.bytes).ok()?;
                Cell::Bytes(&self.bytes)
            }
            // The server writes these in the login's time zone.
            LogicalType::Instant { .. } if !temporal::is_infinite(field) => {
                temporal::write_moment(&mut self.text, temporal::parse_moment(field)?, true);
                Cell::Text(&self.text)
            }
            _ if field.as_bytes().contains(&b'\\') => {
                unescape(field, &mut self.text)?;
                Cell::Text(&self.text)
            }
            _ => Cell::Text(field),
        })
    }
}

fn unescape(mut field: &str, out: &mut String) -> Option<()> {
    while let Some((plain, escaped)) = field.split_once('\\') {
        out.push_str(plain);
        let mut rest = escaped.chars();
        out.push(match rest.next()? {
            'b' => '\u{8}',
            'f' => '\u{c}',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\u{b}',
            other => other,
        });
        field = rest.as_str();
    }
    out.push_str(field);
    Some(())
}

pub fn encode(batch: &RecordBatch, columns: &[LoadColumn]) -> Result<Vec<u8>> {
    let views = ColumnView::all(batch, columns.iter().map(|column| column.carried))?;
    let mut out = Vec::with_capacity(batch_bytes(batch) * 9 / 8);
    let mut scratch = String::new();
    for row in 0..batch.num_rows() {
        for (view, column) in views.iter().zip(columns) {
            match view.get(row) {
                Cell::Null => out.extend_from_slice(b"\\N"),
                Cell::Bool(value) => out.push(if value { b't' } else { b'f' }),
                Cell::Int(value) => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
                Cell::Float(value) => {
                    scratch.clear();
                    write_float(&mut scratch, value, column.target.logical == LogicalType::Float32);
                    out.extend_from_slice(scratch.as_bytes());
                }
                Cell::Text(text) => escape(text.as_bytes(), &mut out, column)?,
                Cell::BrokenText(bytes) => escape(bytes, &mut out, column)?,
                Cell::Bytes(bytes) => {
                    out.extend_from_slice(b"\\\\x");
                    let start = out.len();
                    out.resize(start + 2 * bytes.len(), 0);
                    hex::encode_to_slice(bytes, &mut out[start..])
                        .map_err(|error| Error::refused(error.to_string()))?;
                }
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
    Ok(out)
}

fn escape(text: &[u8], out: &mut Vec<u8>, column: &LoadColumn) -> Result<()> {
    // Without an early exit this loop is vectorized, and most values have nothing to escape.
    if !text.iter().fold(false, |found, &byte| found | (byte <= b'\r') | (byte == b'\\')) {
        out.extend_from_slice(text);
        return Ok(());
    }
    for &byte in text {
        match byte {
            0 => return Err(Error::in_column(&column.target.name, "text holds U+0000, which PostgreSQL can't store")),
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            _ => out.push(byte),
        }
    }
    Ok(())
}
