//! Values as numbers rather than as canonical text, between a source and a destination that both have them so.
//!
//! A date counts days and a timestamp microseconds, from the year 2000. A time counts microseconds from midnight, and a
//! decimal the units of its last digit. A UUID is its bytes. The ends of the range are the infinities, or `NaN`.

use super::Cell;
use super::temporal::{self, Moment};
use crate::model::types::{Digits, LogicalType};

pub const DAYS_FROM_1970_TO_2000: i64 = 10_957;
pub const NOT_A_NUMBER: i64 = i64::MIN;

/// What a batch has in the place of the type's text.
pub fn form(logical: LogicalType) -> Option<LogicalType> {
    match logical {
        LogicalType::Decimal(Some(Digits { precision: precision @ ..=18, scale }))
            if (0..=precision).contains(&scale) =>
        {
            Some(LogicalType::INT64)
        }
        LogicalType::Date | LogicalType::Time { .. } | LogicalType::Timestamp { .. } | LogicalType::Instant { .. } => {
            Some(LogicalType::INT64)
        }
        LogicalType::Uuid => Some(LogicalType::Bytes),
        _ => None,
    }
}

/// Writes the canonical text of a value in its compact form.
#[inline]
pub fn spell(cell: Cell<'_>, logical: LogicalType, out: &mut String) {
    match (cell, logical) {
        (Cell::Bytes(bytes), _) => {
            out.push_str(
                uuid::Uuid::from_slice(bytes)
                    .unwrap_or_default()
                    .hyphenated()
                    .encode_lower(&mut uuid::Uuid::encode_buffer()),
            );
        }
        (Cell::Int(NOT_A_NUMBER), LogicalType::Decimal(_)) => out.push_str("NaN"),
        (Cell::Int(units), LogicalType::Decimal(digits)) => {
            write_decimal(out, units.into(), digits.map_or(0, |digits| digits.scale as usize))
        }
        (Cell::Int(i64::MAX), _) => out.push_str("infinity"),
        (Cell::Int(i64::MIN), _) => out.push_str("-infinity"),
        (Cell::Int(micros), LogicalType::Time { .. }) => temporal::write_time(out, micros),
        (Cell::Int(days), LogicalType::Date) => {
            temporal::write_moment(out, Moment { days: days + DAYS_FROM_1970_TO_2000, micros: 0, zoned: false }, false)
        }
        (Cell::Int(micros), _) => {
            let moment = Moment::at(micros, matches!(logical, LogicalType::Instant { .. }));
            temporal::write_moment(out, Moment { days: moment.days + DAYS_FROM_1970_TO_2000, ..moment }, true);
        }
        _ => {}
    }
}

pub fn write_decimal(out: &mut String, units: i128, scale: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(units.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(units.unsigned_abs()),
    };
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend((units < 0).then_some('-'));
    out.push_str(if whole.is_empty() { "0" } else { whole });
    out.extend((scale > 0).then_some('.'));
    out.extend(std::iter::repeat_n('0', scale - fraction.len()));
    out.push_str(fraction);
}
