//! Reads rows of the binary protocol. Unlike the text one, it gives floats with all their digits.

use mysql_common::constants::{ColumnFlags, ColumnType as Wire};
use mysql_common::packets::Column as WireColumn;

use super::session::malformed;
use crate::engine::Result;
use crate::engine::source::{ReadColumn, ReadRequest};
use crate::engine::value::temporal::{self, MICROS_PER_DAY, Moment, Spelling};
use crate::engine::value::{BatchBuilder, Cell, Misfit};
use crate::model::types::LogicalType;

/// The first two bits of a row's NULL map mean nothing.
const NULL_MAP_OFFSET: usize = 2;

const ZERO_DATE: Misfit =
    Misfit::Because("a value is a zero date or no real date; `zero_dates: null` makes these NULL");

/// How a column's values come.
#[derive(Clone, Copy)]
enum Form {
    Signed(usize),
    /// By its width, of which 8 bytes is beyond an `i64` and so a decimal.
    Unsigned(usize),
    Bits,
    Float,
    Double,
    Decimal,
    Date,
    DateTime {
        zone: &'static [u8],
    },
    /// Microseconds since 1970, which is how a `TIMESTAMP` is selected.
    Epoch,
    Time,
    Text,
    Bytes,
}

impl Form {
    fn of(column: &WireColumn, logical: LogicalType) -> Self {
        let integer = if column.flags().contains(ColumnFlags::UNSIGNED_FLAG) { Self::Unsigned } else { Self::Signed };
        let is_instant = matches!(logical, LogicalType::Instant { .. });
        match column.column_type() {
            Wire::MYSQL_TYPE_TINY => integer(1),
            Wire::MYSQL_TYPE_SHORT | Wire::MYSQL_TYPE_YEAR => integer(2),
            Wire::MYSQL_TYPE_LONG | Wire::MYSQL_TYPE_INT24 => integer(4),
            Wire::MYSQL_TYPE_LONGLONG if is_instant => Self::Epoch,
            Wire::MYSQL_TYPE_LONGLONG => integer(8),
            Wire::MYSQL_TYPE_BIT => Self::Bits,
            Wire::MYSQL_TYPE_FLOAT => Self::Float,
            Wire::MYSQL_TYPE_DOUBLE => Self::Double,
            Wire::MYSQL_TYPE_NEWDECIMAL => Self::Decimal,
            Wire::MYSQL_TYPE_DATE => Self::Date,
            Wire::MYSQL_TYPE_DATETIME | Wire::MYSQL_TYPE_TIMESTAMP => {
                Self::DateTime { zone: if is_instant { b"+00:00" } else { b"" } }
            }
            Wire::MYSQL_TYPE_TIME => Self::Time,
            _ if logical == LogicalType::Bytes => Self::Bytes,
            _ => Self::Text,
        }
    }
}

pub struct Decoder {
    forms: Vec<Form>,
    /// How many zero dates became NULL in each column.
    pub zero_dates: Vec<u64>,
    spelling: Spelling,
    text: String,
}

impl Decoder {
    pub fn new(columns: &[WireColumn], request: &ReadRequest) -> Self {
        let forms =
            columns.iter().zip(&request.columns).map(|(column, planned)| Form::of(column, planned.source.logical));
        Self {
            forms: forms.collect(),
            zero_dates: vec![0; columns.len()],
            spelling: Spelling::new(),
            text: String::new(),
        }
    }

    pub fn row(&mut self, packet: &[u8], request: &ReadRequest, batch: &mut BatchBuilder) -> Result<()> {
        let mut row = Unread(packet);
        let nulls = &row.bytes(1 + (self.forms.len() + NULL_MAP_OFFSET).div_ceil(8))?[1..];
        for (index, column) in request.columns.iter().enumerate().take(self.forms.len()) {
            let bit = index + NULL_MAP_OFFSET;
            if nulls[bit / 8] >> (bit % 8) & 1 == 1 {
                batch.push(index, Cell::Null)?;
                continue;
            }
            match self.forms[index] {
                Form::Signed(width) => batch.push(index, Cell::Int(row.signed(width)?))?,
                Form::Float => batch.push(index, Cell::Float(f32::from_le_bytes(row.array()?).into()))?,
                Form::Double => batch.push(index, Cell::Float(f64::from_le_bytes(row.array()?)))?,
                Form::Text => batch.push(index, Cell::RawText(row.string()?))?,
                Form::Decimal => batch.push(index, Cell::RawText(without_zerofill(row.string()?)))?,
                Form::Bytes => batch.push(index, Cell::Bytes(row.string()?))?,
                Form::Unsigned(width) => {
                    let number = row.signed(width)?.cast_unsigned() & (u64::MAX >> (64 - 8 * width));
                    push_unsigned(batch, index, column, number)?;
                }
                Form::Bits => {
                    let number = row.string()?.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
                    push_unsigned(batch, index, column, number)?;
                }
                form => match self.temporal(form, &mut row)? {
                    (text, true) => batch.push(index, Cell::RawText(text))?,
                    (text, false) if !request.zero_dates_as_null => {
                        batch.refuse(index, Cell::RawText(text), ZERO_DATE)?
                    }
                    (_, false) => {
                        self.zero_dates[index] += 1;
                        batch.push(index, Cell::Null)?;
                    }
                },
            }
        }
        Ok(())
    }

    /// With false for a date that is no date.
    #[inline(always)]
    fn temporal(&mut self, form: Form, row: &mut Unread<'_>) -> Result<(&[u8], bool)> {
        let (spelling, mut is_real) = (&mut self.spelling, true);
        spelling.clear();
        match form {
            Form::Epoch => {
                let micros = row.signed(8)?;
                self.text.clear();
                temporal::write_moment(&mut self.text, Moment::at(micros, true), true);
                return Ok(if micros == 0 { (b"0000-00-00 00:00:00", false) } else { (self.text.as_bytes(), true) });
            }
            // A `TIME` is a span, which may be negative or longer than a day.
            Form::Time => {
                let [negative, low, high, _, _, clock @ ..] = row.fields()?;
                spelling.push(if negative == 1 { b"-" } else { b"" });
                spelling.time(i64::from(u16::from_le_bytes([low, high])) * MICROS_PER_DAY + micros(clock));
            }
            _ => {
                let [low, high, month, day, clock @ .., _] = row.fields()?;
                let (year, month, day) = (u16::from_le_bytes([low, high]).into(), month.into(), day.into());
                is_real = year != 0 && temporal::days_since_1970(year, month, day).is_some();
                spelling.date(year, month, day);
                if let Form::DateTime { zone } = form {
                    spelling.push(b" ");
                    spelling.time(micros(clock));
                    spelling.push(zone);
                }
            }
        }
        Ok((spelling.as_bytes(), is_real))
    }
}

fn push_unsigned(batch: &mut BatchBuilder, index: usize, column: &ReadColumn, number: u64) -> Result<()> {
    match (column.source.logical, i64::try_from(number)) {
        (LogicalType::Integer { .. }, Ok(number)) => batch.push(index, Cell::Int(number)),
        _ => batch.push(index, Cell::Text(itoa::Buffer::new().format(number))),
    }
}

#[inline]
fn without_zerofill(mut digits: &[u8]) -> &[u8] {
    while let [b'0', b'0'..=b'9', ..] = digits {
        digits = &digits[1..];
    }
    digits
}

#[inline]
fn micros([hours, minutes, seconds, fraction @ ..]: [u8; 7]) -> i64 {
    let seconds = i64::from(hours) * 3600 + i64::from(minutes) * 60 + i64::from(seconds);
    seconds * 1_000_000 + i64::from(u32::from_le_bytes(fraction))
}

/// The rest of a row.
struct Unread<'a>(&'a [u8]);

impl<'a> Unread<'a> {
    #[inline(always)]
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(malformed)
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| malformed())
    }

    #[inline(always)]
    fn signed(&mut self, width: usize) -> Result<i64> {
        match width {
            1 => self.array().map(|bytes| i8::from_le_bytes(bytes).into()),
            2 => self.array().map(|bytes| i16::from_le_bytes(bytes).into()),
            4 => self.array().map(|bytes| i32::from_le_bytes(bytes).into()),
            _ => self.array().map(i64::from_le_bytes),
        }
    }

    /// The first byte is the length, or says how many bytes of length follow.
    #[inline(always)]
    fn string(&mut self) -> Result<&'a [u8]> {
        let length_bytes = match self.array()? {
            [0xfc] => 2,
            [0xfd] => 3,
            [0xfe] => 8,
            [length] => return self.bytes(length.into()),
        };
        let length = self.bytes(length_bytes)?.iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte));
        self.bytes(length)
    }

    /// The fields of a date or time. The server leaves out the trailing ones that are zero.
    #[inline(always)]
    fn fields(&mut self) -> Result<[u8; 12]> {
        Ok(match *self.string()? {
            [] => [0; 12],
            [a, b, c, d] => [a, b, c, d, 0, 0, 0, 0, 0, 0, 0, 0],
            [a, b, c, d, e, f, g] => [a, b, c, d, e, f, g, 0, 0, 0, 0, 0],
            [a, b, c, d, e, f, g, h] => [a, b, c, d, e, f, g, h, 0, 0, 0, 0],
            [a, b, c, d, e, f, g, h, i, j, k] => [a, b, c, d, e, f, g, h, i, j, k, 0],
            ref whole => whole.try_into().map_err(|_| malformed())?,
        })
    }
}
