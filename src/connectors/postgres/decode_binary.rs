//! Reads the binary format of `COPY`, which the server writes in half the time of the text one.

use super::encode::JSONB_VERSION;
use crate::engine::source::{ReadColumn, ReadRequest};
use crate::engine::value::{BatchBuilder, Cell, compact};
use crate::engine::{Error, Result};
use crate::model::types::LogicalType;

/// Whether all their values can be read from it.
pub fn knows(columns: &[ReadColumn]) -> bool {
    columns
        .iter()
        .all(|ReadColumn { source, .. }| source.native.portable_binary && source.logical != LogicalType::Other)
}

#[derive(Default)]
pub struct BinaryDecoder {
    text: String,
}

impl BinaryDecoder {
    pub fn row(&mut self, row: &[u8], request: &ReadRequest, batch: &mut BatchBuilder) -> Result<()> {
        let mut rest = row.get(2..).unwrap_or_default();
        for (index, column) in request.columns.iter().enumerate() {
            let unreadable = || Error::in_column(&column.source.name, "a value can't be read");
            let (length, after) = rest.split_first_chunk().ok_or_else(unreadable)?;
            let Ok(length) = usize::try_from(i32::from_be_bytes(*length)) else {
                rest = after;
                batch.push(index, Cell::Null)?;
                continue;
            };
            let field;
            (field, rest) = after.split_at_checked(length).ok_or_else(unreadable)?;
            self.push(index, column, field, batch).ok_or_else(unreadable)??;
        }
        Ok(())
    }

    #[inline(always)]
    fn push(
        &mut self,
        index: usize,
        column: &ReadColumn,
        field: &[u8],
        batch: &mut BatchBuilder,
    ) -> Option<Result<()>> {
        use LogicalType as T;
        let counted = match column.source.logical {
            T::Bool => return Some(batch.push(index, Cell::Bool(field == [1]))),
            T::Integer { .. } => return Some(batch.push(index, Cell::Int(integer(field)?))),
            T::Float32 => {
                return Some(batch.push(index, Cell::Float(f32::from_be_bytes(field.try_into().ok()?).into())));
            }
            T::Float64 => return Some(batch.push(index, Cell::Float(f64::from_be_bytes(field.try_into().ok()?)))),
            T::Bytes => return Some(batch.push(index, Cell::Bytes(field))),
            T::Json { normalized: true } => {
                return Some(batch.push(index, Cell::RawText(field.strip_prefix(&[JSONB_VERSION])?)));
            }
            T::Text { .. } | T::Json { .. } | T::Other | T::Any => {
                return Some(batch.push(index, Cell::RawText(field)));
            }
            T::Decimal(Some(digits)) if column.is_compact => Cell::Int(Numeric::read(field)?.units(digits.scale)?),
            T::Decimal(_) => {
                self.text.clear();
                Numeric::read(field)?.write(&mut self.text);
                return Some(batch.push(index, Cell::Text(&self.text)));
            }
            T::Uuid => Cell::Bytes(field),
            T::Date => Cell::Int(match i32::from_be_bytes(field.try_into().ok()?) {
                i32::MAX => i64::MAX,
                i32::MIN => i64::MIN,
                days => days.into(),
            }),
            T::Time { .. } | T::Timestamp { .. } | T::Instant { .. } => Cell::Int(integer(field)?),
        };
        if column.is_compact {
            return Some(batch.push(index, counted));
        }
        self.text.clear();
        compact::spell(counted, column.source.logical, &mut self.text);
        Some(batch.push(index, Cell::Text(&self.text)))
    }
}

#[inline(always)]
fn integer(field: &[u8]) -> Option<i64> {
    match *field {
        [a, b] => Some(i16::from_be_bytes([a, b]).into()),
        [a, b, c, d] => Some(i32::from_be_bytes([a, b, c, d]).into()),
        _ => field.try_into().ok().map(i64::from_be_bytes),
    }
}

/// Groups of four digits. The first is multiplied by 10,000 to the power of `weight`.
pub struct Numeric<'a> {
    weight: i32,
    sign: u16,
    /// The digits that it shows after the point.
    scale: usize,
    groups: &'a [[u8; 2]],
}

const NEGATIVE: u16 = 0x4000;
const NOT_A_NUMBER: u16 = 0xc000;
const INFINITY: u16 = 0xd000;

impl<'a> Numeric<'a> {
    #[inline]
    pub fn read(field: &'a [u8]) -> Option<Self> {
        let ([_, weight, sign, scale], groups) = field.as_chunks().0.split_first_chunk()?;
        Some(Self {
            weight: i16::from_be_bytes(*weight).into(),
            sign: u16::from_be_bytes(*sign),
            scale: u16::from_be_bytes(*scale).into(),
            groups,
        })
    }

    #[inline]
    fn group(&self, power: i32) -> u16 {
        usize::try_from(self.weight - power)
            .ok()
            .and_then(|place| self.groups.get(place))
            .map_or(0, |group| u16::from_be_bytes(*group))
    }

    /// Of the last digit of this scale. `None` where they are too many.
    #[inline]
    pub fn units(&self, scale: i32) -> Option<i64> {
        let (whole_groups, digits) = (scale / 4, (scale % 4).unsigned_abs());
        let sum = (-whole_groups..=self.weight)
            .rev()
            .try_fold(0_i64, |sum, power| sum.checked_mul(10_000)?.checked_add(self.group(power).into()))?;
        let magnitude = sum
            .checked_mul(10_i64.pow(digits))?
            .checked_add((self.group(-whole_groups - 1) / 10_u16.pow(4 - digits)).into())?;
        match self.sign {
            0 => Some(magnitude),
            NEGATIVE => Some(-magnitude),
            NOT_A_NUMBER => Some(compact::NOT_A_NUMBER),
            _ => None,
        }
    }

    fn write(&self, out: &mut String) {
        match self.sign {
            0 => {}
            NEGATIVE => out.push('-'),
            NOT_A_NUMBER => return out.push_str("NaN"),
            INFINITY => return out.push_str("Infinity"),
            _ => return out.push_str("-Infinity"),
        }
        let digits =
            |power: i32| [1000, 100, 10, 1].map(|unit| char::from(b'0' + (self.group(power) / unit % 10) as u8));
        out.push_str(itoa::Buffer::new().format(self.group(self.weight.max(0))));
        out.extend((0..self.weight).rev().flat_map(digits));
        out.extend((self.scale > 0).then_some('.'));
        out.extend((1..).flat_map(|group: i32| digits(-group)).take(self.scale));
    }
}
