//! Reads rows of the binary protocol. Unlike the text one, it gives floats with all their digits.

use mysql_common::constants::{ColumnFlags, ColumnType as Wire};
use mysql_common::io::ParseBuf;
use mysql_common::packets::Column as WireColumn;

use super::session::malformed;
use crate::engine::source::{ReadColumn, ReadRequest};
use crate::engine::value::temporal::{self, MICROS_PER_DAY, Moment};
use crate::engine::value::{BatchBuilder, Cell};
use crate::engine::{Error, Result};
use crate::model::types::LogicalType;

/// The first two bits of a row's NULL map mean nothing.
const NULL_MAP_OFFSET: usize = 2;

struct Field {
    wire: Wire,
    unsigned: bool,
    logical: LogicalType,
    zero_dates: u64,
}

pub struct Decoder {
    fields: Vec<Field>,
    text: String,
}

impl Decoder {
    pub fn new(columns: &[WireColumn], request: &ReadRequest) -> Self {
        let field = |(column, planned): (&WireColumn, &ReadColumn)| Field {
            wire: column.column_type(),
            unsigned: column.flags().contains(ColumnFlags::UNSIGNED_FLAG),
            logical: planned.source.logical,
            zero_dates: 0,
        };
        Self { fields: columns.iter().zip(&request.columns).map(field).collect(), text: String::new() }
    }

    /// How many zero dates became NULL in each column.
    pub fn zero_dates(&self) -> impl Iterator<Item = u64> {
        self.fields.iter().map(|field| field.zero_dates)
    }

    #[inline]
    pub fn row(&mut self, packet: &[u8], request: &ReadRequest, batch: &mut BatchBuilder) -> Result<()> {
        let map_bytes = (self.fields.len() + NULL_MAP_OFFSET).div_ceil(8);
        let (nulls, values) = packet.get(1..).and_then(|row| row.split_at_checked(map_bytes)).ok_or_else(malformed)?;
        let mut values = ParseBuf(values);
        for (index, field) in self.fields.iter_mut().enumerate() {
            let bit = index + NULL_MAP_OFFSET;
            if nulls[bit / 8] >> (bit % 8) & 1 == 1 {
                batch.push(index, Cell::Null)?;
                continue;
            }
            let cell = field.cell(&mut values, &mut self.text).ok_or_else(malformed)?;
            if cell == Cell::Null {
                if !request.zero_dates_as_null {
                    let problem = "a value is a zero date or no real date; `zero_dates: null` makes these NULL";
                    return Err(Error::in_column(&request.columns[index].source.name, problem));
                }
                field.zero_dates += 1;
            }
            batch.push(index, cell)?;
        }
        Ok(())
    }
}

impl Field {
    /// NULL here means a date that is no date.
    #[inline]
    fn cell<'a, 'row: 'a>(&self, values: &mut ParseBuf<'row>, text: &'a mut String) -> Option<Cell<'a>> {
        let number: i128 = match (self.wire, self.unsigned) {
            (Wire::MYSQL_TYPE_TINY, true) => values.checked_eat_u8()?.into(),
            (Wire::MYSQL_TYPE_TINY, false) => values.checked_eat_i8()?.into(),
            (Wire::MYSQL_TYPE_SHORT, true) | (Wire::MYSQL_TYPE_YEAR, _) => values.checked_eat_u16_le()?.into(),
            (Wire::MYSQL_TYPE_SHORT, false) => values.checked_eat_i16_le()?.into(),
            (Wire::MYSQL_TYPE_LONG | Wire::MYSQL_TYPE_INT24, true) => values.checked_eat_u32_le()?.into(),
            (Wire::MYSQL_TYPE_LONG | Wire::MYSQL_TYPE_INT24, false) => values.checked_eat_i32_le()?.into(),
            (Wire::MYSQL_TYPE_LONGLONG, true) => values.checked_eat_u64_le()?.into(),
            (Wire::MYSQL_TYPE_LONGLONG, false) => values.checked_eat_i64_le()?.into(),
            (Wire::MYSQL_TYPE_BIT, _) => {
                values.checked_eat_lenenc_str()?.iter().take(8).fold(0, |sum, byte| sum << 8 | i128::from(*byte))
            }
            (Wire::MYSQL_TYPE_FLOAT, _) => {
                return Some(Cell::Float(f32::from_bits(values.checked_eat_u32_le()?).into()));
            }
            (Wire::MYSQL_TYPE_DOUBLE, _) => return Some(Cell::Float(f64::from_bits(values.checked_eat_u64_le()?))),
            (Wire::MYSQL_TYPE_DATE | Wire::MYSQL_TYPE_DATETIME | Wire::MYSQL_TYPE_TIMESTAMP, _) => {
                return Some(self.moment(padded(values.checked_eat_u8_str()?)?, text));
            }
            (Wire::MYSQL_TYPE_TIME, _) => return Some(time(padded(values.checked_eat_u8_str()?)?, text)),
            _ => return Some(self.string(values.checked_eat_lenenc_str()?)),
        };
        Some(match (self.logical, i64::try_from(number)) {
            (LogicalType::Integer { .. }, Ok(number)) => Cell::Int(number),
            (LogicalType::Instant { .. }, Ok(0)) => Cell::Null,
            (LogicalType::Instant { .. }, Ok(micros)) => {
                text.clear();
                let (days, micros) = (micros.div_euclid(MICROS_PER_DAY), micros.rem_euclid(MICROS_PER_DAY));
                temporal::write_moment(text, Moment { days, micros, zoned: true }, true);
                Cell::Text(text)
            }
            _ => {
                text.clear();
                text.push_str(itoa::Buffer::new().format(number));
                Cell::Text(text)
            }
        })
    }

    #[inline]
    fn string<'a>(&self, mut bytes: &'a [u8]) -> Cell<'a> {
        match self.logical {
            LogicalType::Bytes => return Cell::Bytes(bytes),
            // ZEROFILL pads with zeros.
            LogicalType::Decimal(_) => {
                while let [b'0', b'0'..=b'9', ..] = bytes {
                    bytes = &bytes[1..];
                }
            }
            _ => {}
        }
        Cell::from_text_bytes(bytes)
    }

    fn moment<'a>(&self, [low, high, month, day, clock @ .., _]: [u8; 12], text: &'a mut String) -> Cell<'a> {
        let (year, month, day) = (u16::from_le_bytes([low, high]).into(), month.into(), day.into());
        if year == 0 || temporal::days_since_1970(year, month, day).is_none() {
            return Cell::Null;
        }
        text.clear();
        temporal::write_date(text, year, month, day);
        if self.logical != LogicalType::Date {
            text.push(' ');
            temporal::write_time(text, micros(clock));
        }
        if matches!(self.logical, LogicalType::Instant { .. }) {
            text.push_str("+00:00");
        }
        Cell::Text(text)
    }
}

/// The server leaves out the trailing fields that are zero.
#[inline]
fn padded(sent: &[u8]) -> Option<[u8; 12]> {
    let mut fields = [0; 12];
    fields.get_mut(..sent.len())?.copy_from_slice(sent);
    Some(fields)
}

fn micros([hours, minutes, seconds, fraction @ ..]: [u8; 7]) -> i64 {
    let seconds = i64::from(hours) * 3600 + i64::from(minutes) * 60 + i64::from(seconds);
    seconds * 1_000_000 + i64::from(u32::from_le_bytes(fraction))
}

/// A `TIME` is a span, which may be negative or longer than a day.
fn time([negative, low, high, _, _, clock @ ..]: [u8; 12], text: &mut String) -> Cell<'_> {
    text.clear();
    text.extend((negative == 1).then_some('-'));
    temporal::write_time(text, i64::from(u16::from_le_bytes([low, high])) * MICROS_PER_DAY + micros(clock));
    Cell::Text(text)
}
