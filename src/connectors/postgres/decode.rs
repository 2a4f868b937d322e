//! Reads the text format of `COPY`, in which the server writes every type, its extensions' too.

use crate::engine::source::ReadRequest;
use crate::engine::value::{BatchBuilder, Cell, temporal};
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
        let (mut start, has_escapes) = (0, memchr::memchr(b'\\', line.as_bytes()).is_some());
        for (index, column) in request.columns.iter().enumerate() {
            let end = ends.next().ok_or_else(malformed)?;
            let cell = self.cell(&line[start..end], column.source.logical, has_escapes);
            batch.push(index, cell.ok_or_else(|| Error::in_column(&column.source.name, "a value can't be read"))?)?;
            start = end + 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn cell<'a>(&'a mut self, field: &'a str, logical: LogicalType, has_escapes: bool) -> Option<Cell<'a>> {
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
            _ if has_escapes && field.as_bytes().contains(&b'\\') => {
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
