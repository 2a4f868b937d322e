//! Reads the arrays that come out of Parquet as cells.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, StringArray, make_array,
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_json::writer::{EncoderOptions, make_encoder};
use arrow_schema::{DataType, Field, TimeUnit};

use super::{ENDLESS_DAYS, ENDLESS_MICROS, damaged};
use crate::engine::value::compact::{self, write_decimal};
use crate::engine::value::temporal::{self, Moment};
use crate::engine::value::{Cell, ColumnView, Misfit};
use crate::engine::{Error, Result};
use crate::model::types::{Digits, LogicalType};

/// `None` where it can't be read, and `Some(None)` where it holds only NULL.
pub fn logical_type(data_type: &DataType) -> Option<Option<LogicalType>> {
    use {DataType as D, LogicalType as T};
    let fraction = |unit: &TimeUnit| if *unit == TimeUnit::Millisecond { 3 } else { 6 };
    Some(Some(match data_type {
        D::Null => return Some(None),
        D::Boolean => T::Bool,
        D::Int8 | D::Int16 | D::UInt8 => T::INT16,
        D::Int32 | D::UInt16 => T::INT32,
        D::Int64 | D::UInt32 => T::INT64,
        D::UInt64 => T::Decimal(Some(Digits { precision: 20, scale: 0 })),
        D::Float16 | D::Float32 => T::Float32,
        D::Float64 => T::Float64,
        D::Decimal128(precision, scale) | D::Decimal256(precision, scale) => {
            T::Decimal(Some(Digits { precision: (*precision).into(), scale: (*scale).into() }))
        }
        D::Utf8 => T::TEXT,
        D::Binary | D::FixedSizeBinary(_) => T::Bytes,
        D::Date32 => T::Date,
        D::Time32(unit) | D::Time64(unit) => T::Time { fraction: fraction(unit) },
        D::Timestamp(unit, None) => T::Timestamp { fraction: fraction(unit) },
        D::Timestamp(unit, Some(_)) => T::Instant { fraction: fraction(unit) },
        D::List(_) | D::Struct(_) | D::Map(..) => T::Json { normalized: false },
        _ => return None,
    }))
}

#[derive(Clone, Copy)]
pub enum Clock {
    Date,
    Time(TimeUnit),
    Moment { unit: TimeUnit, zoned: bool },
}

pub enum Cells {
    Constant(Option<String>),
    Bool(BooleanArray),
    Int(Int64Array),
    Float(Float64Array),
    Text(StringArray),
    Bytes(BinaryArray),
    Tagged(BinaryArray),
    Uuid(BinaryArray),
    Decimal(Decimal128Array),
    Counted(Int64Array, Clock),
}

impl Cells {
    pub fn of(array: &ArrayRef, meaning: Option<LogicalType>) -> Result<Self> {
        use DataType as D;
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let cast = |to: D| cast_with_options(array, &to, &strictly).map_err(damaged);
        let counts = |clock| Ok::<_, Error>(Self::Counted(cast(D::Int64)?.as_primitive().clone(), clock));
        Ok(match (array.data_type(), meaning) {
            (D::Null, _) => Self::Constant(None),
            (D::Boolean, _) => Self::Bool(array.as_boolean().clone()),
            (D::Binary, Some(LogicalType::Any)) => Self::Tagged(array.as_binary().clone()),
            (D::FixedSizeBinary(_), Some(LogicalType::Uuid)) => Self::Uuid(cast(D::Binary)?.as_binary().clone()),
            (D::Binary | D::FixedSizeBinary(_), None) => Self::Bytes(cast(D::Binary)?.as_binary().clone()),
            (D::Decimal128(_, 0..), _) => Self::Decimal(array.as_primitive().clone()),
            (D::Int64, Some(LogicalType::Decimal(Some(Digits { scale, .. })))) => {
                let units: Decimal128Array = array.as_primitive::<Int64Type>().unary(i128::from);
                Self::Decimal(units.with_precision_and_scale(38, scale as i8).map_err(damaged)?)
            }
            (D::Date32, _) => counts(Clock::Date)?,
            (D::Time32(unit) | D::Time64(unit), _) => counts(Clock::Time(*unit))?,
            (D::Timestamp(unit, zone), _) => counts(Clock::Moment { unit: *unit, zoned: zone.is_some() })?,
            (own, _) if own.is_integer() && *own != D::UInt64 => Self::Int(cast(D::Int64)?.as_primitive().clone()),
            (own, _) if own.is_floating() => Self::Float(cast(D::Float64)?.as_primitive().clone()),
            (own, _) if own.is_nested() => Self::Text(as_json(array)?),
            _ => Self::Text(cast(D::Utf8)?.as_string().clone()),
        })
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, row: usize, scratch: &'a mut String) -> Cell<'a> {
        scratch.clear();
        match self {
            Self::Constant(text) => return text.as_deref().map_or(Cell::Null, Cell::Text),
            Self::Bool(array) => return ColumnView::Bool(array).get(row),
            Self::Int(array) => return ColumnView::Int(array).get(row),
            Self::Float(array) => return ColumnView::Float(array).get(row),
            Self::Text(array) => return ColumnView::Text(array).get(row),
            Self::Bytes(array) => return ColumnView::Bytes(array).get(row),
            Self::Tagged(array) => return ColumnView::Tagged(array).get(row),
            Self::Uuid(array) if array.is_valid(row) => {
                compact::spell(Cell::Bytes(array.value(row)), LogicalType::Uuid, scratch)
            }
            Self::Decimal(array) if array.is_valid(row) => {
                write_decimal(scratch, array.value(row), array.scale().unsigned_abs().into())
            }
            Self::Counted(array, clock) if array.is_valid(row) => write_count(scratch, array.value(row), *clock),
            _ => return Cell::Null,
        }
        Cell::Text(scratch)
    }

    /// Refuses what no type but text can keep.
    #[inline(always)]
    pub fn check(&self, row: usize, wanted: LogicalType) -> Result<(), Misfit> {
        match self {
            Self::Counted(
                array,
                Clock::Time(TimeUnit::Nanosecond) | Clock::Moment { unit: TimeUnit::Nanosecond, .. },
            ) if array.is_valid(row) && array.value(row) % 1000 != 0 && wanted != LogicalType::TEXT => {
                Err(Misfit::Because("a time is finer than a microsecond; make it text with `types`"))
            }
            _ => Ok(()),
        }
    }
}

fn write_count(out: &mut String, count: i64, clock: Clock) {
    let endless = if matches!(clock, Clock::Date) { ENDLESS_DAYS.into() } else { ENDLESS_MICROS };
    let unit = match clock {
        Clock::Date | Clock::Moment { .. } if count.unsigned_abs() >= endless.unsigned_abs() => {
            return out.push_str(if count > 0 { "infinity" } else { "-infinity" });
        }
        Clock::Date => return temporal::write_moment(out, Moment { days: count, micros: 0, zoned: false }, false),
        Clock::Time(unit) | Clock::Moment { unit, .. } => unit,
    };
    let (per_day, micros_of): (i64, fn(i64) -> i64) = match unit {
        TimeUnit::Second => (86_400, |count| count * 1_000_000),
        TimeUnit::Millisecond => (86_400_000, |count| count * 1000),
        TimeUnit::Microsecond => (86_400_000_000, |count| count),
        TimeUnit::Nanosecond => (86_400_000_000_000, |count| count / 1000),
    };
    let (days, of_day) = (count.div_euclid(per_day), count.rem_euclid(per_day));
    // The last digits of a time in nanoseconds are added below, after a fraction of full length.
    let nanos = if unit == TimeUnit::Nanosecond { of_day % 1000 } else { 0 };
    let micros = if nanos == 0 { micros_of(of_day) } else { micros_of(of_day) / 1_000_000 * 1_000_000 };
    match clock {
        Clock::Moment { zoned, .. } => {
            temporal::write_moment(out, Moment { days, micros, zoned: zoned && nanos == 0 }, true)
        }
        _ => temporal::write_time(out, micros + days.clamp(0, 1000) * temporal::MICROS_PER_DAY),
    }
    if nanos != 0 {
        out.push_str(&format!(
            ".{:09}{}",
            of_day % 1_000_000_000,
            if matches!(clock, Clock::Moment { zoned: true, .. }) { "+00:00" } else { "" }
        ));
    }
}

/// The encoder would write such a float as `null`.
fn has_special_float(array: &ArrayRef) -> bool {
    match array.data_type().is_floating().then(|| arrow_cast::cast(array, &DataType::Float64)) {
        Some(Ok(floats)) => floats.as_primitive::<Float64Type>().iter().flatten().any(|float| !float.is_finite()),
        _ => array.to_data().child_data().iter().any(|child| has_special_float(&make_array(child.clone()))),
    }
}

fn as_json(array: &ArrayRef) -> Result<StringArray> {
    if has_special_float(array) {
        return Err(Error::refused(
            "a list, struct or map holds NaN or an infinity, which JSON can't; leave it out with `columns`",
        ));
    }
    let (field, options) = (
        Arc::new(Field::new("", array.data_type().clone(), true)),
        EncoderOptions::default().with_explicit_nulls(true),
    );
    let mut encoder = make_encoder(&field, array, &options).map_err(|_| {
        Error::refused("it has no JSON form, as when a map's keys are not text; leave it out with `columns`")
    })?;
    let text = |row| {
        let mut bytes = Vec::new();
        (!encoder.is_null(row)).then(|| encoder.encode(row, &mut bytes))?;
        String::from_utf8(bytes).ok()
    };
    Ok((0..array.len()).map(text).collect())
}
