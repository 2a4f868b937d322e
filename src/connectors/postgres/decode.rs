//! Reads the text format of `COPY`, in which the server writes every type, its extensions' too. It also finds the
//! values in rows that travel undecoded.

use super::decode_binary::Numeric;
use crate::engine::cursor::CursorKind;
use crate::engine::source::{ReadColumn, ReadRequest};
use crate::engine::value::compact::{self, DAYS_FROM_1970_TO_2000};
use crate::engine::value::temporal::MICROS_PER_DAY;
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

pub fn split_text<'a>(row: &'a [u8], columns: &[ReadColumn], cells: &mut Vec<Cell<'a>>) {
    let fields = row.strip_suffix(b"\n").unwrap_or(row).split(|&byte| byte == b'\t');
    cells.extend(fields.zip(columns).map(|(field, column)| match column.source.logical {
        _ if field == b"\\N" => Cell::Null,
        logical
            if logical.has_date()
                && let Some(position) = CursorKind::Instant.position(Cell::RawText(field)) =>
        {
            Cell::Int(position as i64)
        }
        _ => Cell::RawText(field),
    }));
}

pub fn split_binary<'a>(row: &'a [u8], columns: &[ReadColumn], cells: &mut Vec<Cell<'a>>) {
    let mut rest = row.get(2..).unwrap_or_default();
    for column in columns {
        let Some((length, after)) = rest.split_first_chunk() else { return };
        let length = usize::try_from(i32::from_be_bytes(*length)).ok();
        let Some((field, after)) = after.split_at_checked(length.unwrap_or(0)) else { return };
        cells.push(length.map_or(Cell::Null, |_| binary_cell(field, column.source.logical)));
        rest = after;
    }
}

#[inline(always)]
fn binary_cell(field: &[u8], logical: LogicalType) -> Cell<'_> {
    let integer = || {
        field.iter().fold(if field.first() >= Some(&0x80) { -1 } else { 0 }, |sum, byte| sum << 8 | i64::from(*byte))
    };
    // The ends of the range, which stand for infinity, stay there.
    let since_1970 = |micros: i64| match micros {
        i64::MIN => -i64::MAX,
        micros => micros.saturating_add(DAYS_FROM_1970_TO_2000 * MICROS_PER_DAY),
    };
    match logical {
        LogicalType::Integer { .. } => Cell::Int(integer()),
        LogicalType::Date => Cell::Int(since_1970(integer().saturating_mul(MICROS_PER_DAY))),
        LogicalType::Timestamp { .. } | LogicalType::Instant { .. } => Cell::Int(since_1970(integer())),
        LogicalType::Decimal(Some(digits)) if digits.scale == 0 => {
            // One that is too large has no position, and so is always looked up.
            let whole = Numeric::read(field).and_then(|number| number.units(0));
            whole.filter(|&whole| whole != compact::NOT_A_NUMBER).map_or(Cell::Bytes(field), Cell::Int)
        }
        _ => Cell::Bytes(field),
    }
}
