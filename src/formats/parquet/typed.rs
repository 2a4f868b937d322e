//! The Parquet type of each logical one, and the conversion of batches to it.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, FixedSizeBinaryArray, PrimitiveArray, StringArray};
use arrow_schema::DataType;
use parquet::basic::{LogicalType as Annotation, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::Type;

use super::{ENDLESS_DAYS, ENDLESS_MICROS};
use crate::engine::value::compact::{self, DAYS_FROM_1970_TO_2000};
use crate::engine::value::decimal::Decimal;
use crate::engine::value::temporal::{self, MICROS_PER_DAY};
use crate::engine::value::{ColumnView, Conversion, classify};
use crate::model::types::{Digits, LogicalType};

/// How a column is kept in the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Bool,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal(Digits),
    Date,
    Time,
    Moment { zoned: bool },
    Uuid,
    Json,
    Text,
    Bytes,
}

impl Storage {
    pub fn of(logical: LogicalType) -> Self {
        use LogicalType as T;
        match logical {
            T::Bool => Self::Bool,
            T::Integer { .. } if classify(logical, T::INT16) == Conversion::Exact => Self::Int16,
            T::Integer { .. } if classify(logical, T::INT32) == Conversion::Exact => Self::Int32,
            T::Integer { .. } => Self::Int64,
            T::Float32 => Self::Float32,
            T::Float64 => Self::Float64,
            // Most readers take a wider one for a float.
            T::Decimal(Some(digits)) if digits.precision <= 38 && (0..=digits.precision).contains(&digits.scale) => {
                Self::Decimal(digits)
            }
            T::Date => Self::Date,
            T::Time { .. } => Self::Time,
            T::Timestamp { .. } => Self::Moment { zoned: false },
            T::Instant { .. } => Self::Moment { zoned: true },
            T::Uuid => Self::Uuid,
            T::Json { .. } => Self::Json,
            T::Decimal(_) | T::Text { .. } | T::Other => Self::Text,
            T::Bytes | T::Any => Self::Bytes,
        }
    }

    /// Of the arrays that `convert` gives.
    pub fn data_type(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int16 | Self::Int32 | Self::Date | Self::Decimal(Digits { precision: ..=9, .. }) => DataType::Int32,
            Self::Int64 | Self::Time | Self::Moment { .. } | Self::Decimal(Digits { precision: ..=18, .. }) => {
                DataType::Int64
            }
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Decimal(_) | Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Json | Self::Text => DataType::Utf8,
            Self::Bytes => DataType::Binary,
        }
    }

    pub fn parquet_type(self, name: &str) -> parquet::errors::Result<Type> {
        let physical = match self.data_type() {
            DataType::Boolean => Physical::BOOLEAN,
            DataType::Int32 => Physical::INT32,
            DataType::Int64 => Physical::INT64,
            DataType::Float32 => Physical::FLOAT,
            DataType::Float64 => Physical::DOUBLE,
            DataType::FixedSizeBinary(_) => Physical::FIXED_LEN_BYTE_ARRAY,
            _ => Physical::BYTE_ARRAY,
        };
        let mut column = Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
        if physical == Physical::FIXED_LEN_BYTE_ARRAY {
            column = column.with_length(16);
        }
        let annotation = match self {
            Self::Int16 => Annotation::integer(16, true),
            Self::Decimal(Digits { precision, scale }) => {
                column = column.with_precision(precision).with_scale(scale);
                Annotation::decimal(scale, precision)
            }
            Self::Date => Annotation::Date,
            Self::Time => Annotation::time(false, TimeUnit::MICROS),
            Self::Moment { zoned } => Annotation::timestamp(zoned, TimeUnit::MICROS),
            Self::Uuid => Annotation::Uuid,
            Self::Json => Annotation::Json,
            Self::Text => Annotation::String,
            Self::Bool | Self::Int32 | Self::Int64 | Self::Float32 | Self::Float64 | Self::Bytes => {
                return column.build();
            }
        };
        column.with_logical_type(Some(annotation)).build()
    }

    /// `None` where a value has no place in the type, as `NaN` has none in a decimal.
    pub fn convert(self, array: &ArrayRef, logical: LogicalType) -> Option<ArrayRef> {
        match (self, self.data_type()) {
            _ if compact::form(logical).is_some() && *array.data_type() != DataType::Utf8 => {
                self.convert_compact(array, logical)
            }
            (Self::Int16 | Self::Int32, _) => {
                let narrowed = array.as_primitive_opt::<Int64Type>()?.try_unary::<_, Int32Type, _>(i32::try_from);
                Some(Arc::new(narrowed.ok()?))
            }
            (Self::Float32, _) => {
                Some(Arc::new(array.as_primitive_opt::<Float64Type>()?.unary::<_, Float32Type>(|value| value as f32)))
            }
            (Self::Decimal(digits), DataType::Int32) => {
                parsed::<Int32Type>(array, |text| unscaled(text, digits)?.try_into().ok())
            }
            (Self::Decimal(digits), DataType::Int64) => {
                parsed::<Int64Type>(array, |text| unscaled(text, digits)?.try_into().ok())
            }
            (Self::Decimal(digits), _) => fixed(array, |text| unscaled(text, digits).map(i128::to_be_bytes)),
            (Self::Uuid, _) => fixed(array, |text| uuid::Uuid::try_parse(text).ok().map(uuid::Uuid::into_bytes)),
            (Self::Date, _) => parsed::<Int32Type>(array, |text| {
                counted(text, ENDLESS_DAYS.into(), |moment| Some(moment.days))?.try_into().ok()
            }),
            (Self::Time, _) => parsed::<Int64Type>(array, temporal::parse_time),
            (Self::Moment { .. }, _) => parsed::<Int64Type>(array, |text| {
                counted(text, ENDLESS_MICROS, |moment| {
                    moment.days.checked_mul(MICROS_PER_DAY)?.checked_add(moment.micros)
                })
            }),
            (_, wanted) => Some(array.clone()).filter(|array| *array.data_type() == wanted),
        }
    }

    fn convert_compact(self, array: &ArrayRef, logical: LogicalType) -> Option<ArrayRef> {
        if self == Self::Text {
            let view = ColumnView::of(array, compact::form(logical)?)?;
            let spelled = |row| {
                let mut text = String::new();
                array.is_valid(row).then(|| compact::spell(view.get(row), logical, &mut text)).map(|()| text)
            };
            return Some(Arc::new((0..array.len()).map(spelled).collect::<StringArray>()));
        }
        let Some(counts) = array.as_primitive_opt::<Int64Type>() else {
            return arrow_cast::cast(array, &self.data_type()).ok();
        };
        let (shift, endless) = match self {
            Self::Date => (DAYS_FROM_1970_TO_2000, ENDLESS_DAYS.into()),
            Self::Moment { .. } => (DAYS_FROM_1970_TO_2000 * MICROS_PER_DAY, ENDLESS_MICROS),
            _ => (0, i64::MAX),
        };
        let shifted = |count: i64| match count {
            i64::MIN | i64::MAX if logical.has_date() => Ok(count.signum() * endless),
            count => count.checked_add(shift).filter(|count| count.unsigned_abs() < endless.unsigned_abs()).ok_or(()),
        };
        Some(match self.data_type() {
            DataType::Int32 => {
                Arc::new(counts.try_unary::<_, Int32Type, _>(|count| shifted(count)?.try_into().map_err(drop)).ok()?)
            }
            _ => Arc::new(counts.try_unary::<_, Int64Type, _>(shifted).ok()?),
        })
    }
}

#[inline(always)]
fn each_text<T: Default>(array: &ArrayRef, parse: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    let (texts, mut values): (&StringArray, _) = (array.as_string_opt()?, Vec::with_capacity(array.len()));
    for text in texts {
        values.push(text.map_or(Some(T::default()), &parse)?);
    }
    Some(values)
}

fn parsed<T: ArrowPrimitiveType>(array: &ArrayRef, parse: impl Fn(&str) -> Option<T::Native>) -> Option<ArrayRef> {
    Some(Arc::new(PrimitiveArray::<T>::new(each_text(array, parse)?.into(), array.nulls().cloned())))
}

fn fixed(array: &ArrayRef, parse: impl Fn(&str) -> Option<[u8; 16]>) -> Option<ArrayRef> {
    Some(Arc::new(
        FixedSizeBinaryArray::try_new(16, each_text(array, parse)?.into_flattened().into(), array.nulls().cloned())
            .ok()?,
    ))
}

#[inline]
fn unscaled(text: &str, Digits { precision, scale }: Digits) -> Option<i128> {
    let (number, scale) = (Decimal::parse(text)?, scale as usize);
    let (fraction, beyond) = number.fraction.split_at(scale.min(number.fraction.len()));
    if number.whole.len() + scale > precision as usize || beyond.bytes().any(|digit| digit != b'0') {
        return None;
    }
    let add = |sum: i128, digit: u8| sum * 10 + i128::from(digit - b'0');
    let magnitude =
        fraction.bytes().fold(number.whole.bytes().fold(0, add), add) * 10_i128.pow((scale - fraction.len()) as u32);
    Some(if number.negative { -magnitude } else { magnitude })
}

#[inline]
fn counted(text: &str, endless: i64, count: impl Fn(temporal::Moment) -> Option<i64>) -> Option<i64> {
    match text {
        "infinity" => Some(endless),
        "-infinity" => Some(-endless),
        _ => count(temporal::parse_moment(text)?).filter(|count| count.unsigned_abs() < endless.unsigned_abs()),
    }
}
