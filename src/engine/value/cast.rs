//! Decides whether a value can take another type without changing.

use std::fmt::Write;

use super::decimal::{self, Decimal};
use super::temporal::{self, Moment};
use super::{Cell, json};
use crate::model::types::LogicalType;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conversion {
    /// Every value fits, and travels in the same form.
    Exact,
    /// Each value is converted, or refused if it would change.
    Checked,
    Refused,
}

/// Classes a conversion between two columns that enforce their types.
pub fn classify(from: LogicalType, to: LogicalType) -> Conversion {
    use Conversion::{Checked, Exact, Refused};
    use LogicalType as T;
    let exact_if = |fits: bool| if fits { Exact } else { Checked };
    match (from, to) {
        (_, T::Any) => Exact,
        (T::Any, _) => Checked,
        (T::Bytes, T::Bytes) => Exact,
        (T::Bytes, _) | (_, T::Bytes) => Refused,
        (T::Bool | T::Integer { .. } | T::Float32 | T::Float64, T::Text { .. } | T::Other) => Checked,
        (_, T::Text { max_chars: None, padded: false } | T::Other) => Exact,
        (T::Text { max_chars: Some(from), .. }, T::Text { max_chars: Some(to), padded: false }) => exact_if(from <= to),
        (T::Integer { min, max }, T::Integer { min: least, max: most }) => exact_if(least <= min && max <= most),
        (T::Float32, T::Float64) | (T::Decimal(_), T::Decimal(None)) => Exact,
        (T::Time { fraction: from }, T::Time { fraction: to })
        | (T::Timestamp { fraction: from }, T::Timestamp { fraction: to })
        | (T::Instant { fraction: from }, T::Instant { fraction: to }) => exact_if(from <= to),
        (T::Json { normalized: from }, T::Json { normalized: to }) => exact_if(from || !to),
        _ if from == to => Exact,
        (T::Text { .. } | T::Other, _) | (_, T::Text { .. }) => Checked,
        (
            T::Bool | T::Integer { .. } | T::Float32 | T::Float64 | T::Decimal(_),
            T::Bool | T::Integer { .. } | T::Float32 | T::Float64 | T::Decimal(_),
        )
        | (T::Date | T::Timestamp { .. }, T::Date | T::Timestamp { .. }) => Checked,
        _ => Refused,
    }
}

/// Whether a database that changes a column's type from `narrow` to `wide` keeps every value.
pub fn holds(wide: LogicalType, narrow: LogicalType) -> bool {
    use LogicalType as T;
    match (narrow, wide) {
        (T::Other | T::Any, _) | (_, T::Other | T::Any) => false,
        (T::Integer { .. } | T::Decimal(_), T::Decimal(Some(room))) => {
            narrow.digits().is_some_and(|own| room.holds(own))
        }
        (T::Integer { .. }, T::Decimal(None)) | (T::Date, T::Timestamp { .. }) => true,
        (T::Integer { min, max }, T::Float64) => -(1 << 53) <= min && max <= 1 << 53,
        (T::Integer { .. }, T::Text { max_chars, padded: false }) => max_chars.is_none_or(|max| max >= 20),
        (T::Uuid, T::Text { max_chars, padded: false }) => max_chars.is_none_or(|max| max >= 36),
        (T::Text { max_chars: own, padded: true }, T::Text { max_chars: Some(max), padded: true }) => own <= Some(max),
        (T::Text { .. }, T::Text { .. }) => narrow == wide || classify(narrow, wide) == Conversion::Exact,
        (_, T::Text { .. }) => false,
        _ => classify(narrow, wide) == Conversion::Exact,
    }
}

/// Why a value was refused. It never holds the value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Misfit {
    #[error("a value is not {0}")]
    Not(&'static str),
    #[error("{0}")]
    Because(&'static str),
}

impl Misfit {
    pub const NULL: Self =
        Self::Because("a value is NULL, which the destination column or the merge key does not allow");
    pub const DIGITS: Self = Self::Because("a number would lose digits in the destination's type");
    pub const NOT_UTF8: Self = Self::Not("valid UTF-8 text");
    pub const PADDING: Self =
        Self::Because("a value ends in spaces, which the padded destination column would not keep");
    const RANGE: Self = Self::Because("a number is outside the range of the destination's type");
    const FRACTION: Self = Self::Because("a time has a finer fraction of a second than the destination keeps");
}

/// How one column's values get into a batch.
#[derive(Debug, Clone, Copy)]
pub struct Cast {
    pub from: LogicalType,
    pub to: LogicalType,
    pub checked: bool,
    pub nullable: bool,
}

impl Cast {
    /// Looks at each value, whatever its type.
    pub fn checked(to: LogicalType) -> Self {
        Self { from: LogicalType::Any, to, checked: true, nullable: true }
    }

    /// The value in the form of `to`. New text goes into `scratch`.
    #[inline]
    pub fn apply<'a>(&self, cell: Cell<'a>, scratch: &'a mut String) -> Result<Cell<'a>, Misfit> {
        match cell {
            Cell::Null if self.nullable => Ok(cell),
            Cell::Null => Err(Misfit::NULL),
            Cell::RawText(bytes) if self.checked => {
                self.convert(Cell::Text(str::from_utf8(bytes).map_err(|_| Misfit::NOT_UTF8)?), scratch)
            }
            _ if self.checked => self.convert(cell, scratch),
            _ => Ok(cell),
        }
    }

    fn convert<'a>(&self, cell: Cell<'a>, scratch: &'a mut String) -> Result<Cell<'a>, Misfit> {
        use LogicalType as T;
        scratch.clear();
        let text_of = |wanted| if let Cell::Text(text) = cell { Ok(text) } else { Err(Misfit::Not(wanted)) };
        Ok(match self.to {
            T::Any => cell,
            T::Bytes => matches!(cell, Cell::Bytes(_)).then_some(cell).ok_or(Misfit::Not("binary data"))?,
            T::Bool => Cell::Bool(to_bool(cell).ok_or(Misfit::Not("a boolean"))?),
            T::Integer { min, max } => {
                Cell::Int(Some(to_integer(cell)?).filter(|value| (min..=max).contains(value)).ok_or(Misfit::RANGE)?)
            }
            T::Float64 => Cell::Float(to_double(cell)?),
            T::Float32 => Cell::Float(to_single(to_double(cell)?).ok_or(Misfit::DIGITS)?.into()),
            T::Decimal(digits) => {
                let text = self.number_text(cell, scratch)?;
                if !decimal::is_special(text) {
                    let number = Decimal::parse(text).ok_or(Misfit::Not("a plain decimal number"))?;
                    digits.is_none_or(|digits| number.fits(digits)).then_some(()).ok_or(Misfit::DIGITS)?;
                }
                Cell::Text(text)
            }
            T::Text { max_chars, padded } => Cell::Text(check_length(self.text(cell, scratch)?, max_chars, padded)?),
            T::Other => Cell::Text(self.text(cell, scratch)?),
            T::Uuid => {
                let uuid = uuid::Uuid::try_parse(text_of("a UUID")?).map_err(|_| Misfit::Not("a UUID"))?;
                scratch.push_str(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()));
                Cell::Text(scratch)
            }
            T::Json { normalized } => {
                let text = self.text(cell, scratch)?;
                json::check(text, normalized)?;
                Cell::Text(text)
            }
            T::Time { fraction } => {
                let micros = temporal::parse_time(text_of(A_TIME)?).ok_or(Misfit::Not(A_TIME))?;
                temporal::has_fraction_within(micros, fraction).then_some(()).ok_or(Misfit::FRACTION)?;
                temporal::write_time(scratch, micros);
                Cell::Text(scratch)
            }
            T::Date | T::Timestamp { .. } | T::Instant { .. } => match text_of(A_MOMENT)? {
                text if temporal::is_infinite(text) => cell,
                text => {
                    let moment = check_moment(temporal::parse_moment(text).ok_or(Misfit::Not(A_MOMENT))?, self.to)?;
                    temporal::write_moment(scratch, moment, self.to != T::Date);
                    Cell::Text(scratch)
                }
            },
        })
    }

    fn text<'a>(&self, cell: Cell<'a>, scratch: &'a mut String) -> Result<&'a str, Misfit> {
        match cell {
            Cell::Text(text) => return Ok(text),
            Cell::Bool(value) => return Ok(if value { "true" } else { "false" }),
            Cell::Int(value) => scratch.push_str(itoa::Buffer::new().format(value)),
            Cell::Float(value) => write_float(scratch, value, self.from == LogicalType::Float32),
            Cell::Null | Cell::Bytes(_) | Cell::RawText(_) => return Err(Misfit::Not("text")),
        }
        Ok(scratch)
    }

    /// Like `text`, but never with an exponent.
    fn number_text<'a>(&self, cell: Cell<'a>, scratch: &'a mut String) -> Result<&'a str, Misfit> {
        let _ = match cell {
            Cell::Bool(value) => write!(scratch, "{}", u8::from(value)),
            Cell::Float(value) if value.is_finite() && self.from == LogicalType::Float32 => {
                write!(scratch, "{}", value as f32)
            }
            Cell::Float(value) if value.is_finite() => write!(scratch, "{value}"),
            Cell::Bytes(_) => return Err(Misfit::Not("a number")),
            _ => return self.text(cell, scratch),
        };
        Ok(scratch)
    }
}

const A_TIME: &str = "a time like 23:59:59.999999";
const A_MOMENT: &str = "a date or time like 2026-01-31 23:59:59.999999";

/// Writes the shortest text that reads back as the same float.
pub fn write_float(out: &mut String, value: f64, single: bool) {
    let mut digits = zmij::Buffer::new();
    out.push_str(match value {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ if single => digits.format(value as f32),
        _ => digits.format(value),
    });
}

fn to_bool(cell: Cell<'_>) -> Option<bool> {
    let is_any = |text: &str, words: [&str; 2]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    match cell {
        Cell::Text(text) if is_any(text, ["true", "t"]) => Some(true),
        Cell::Text(text) if is_any(text, ["false", "f"]) => Some(false),
        _ => to_integer(cell).ok().filter(|number| matches!(number, 0 | 1)).map(|number| number == 1),
    }
}

fn to_integer(cell: Cell<'_>) -> Result<i64, Misfit> {
    match cell {
        Cell::Int(value) => Ok(value),
        Cell::Bool(value) => Ok(value.into()),
        Cell::Float(value) if value.fract() == 0.0 => i64::try_from(value as i128).map_err(|_| Misfit::RANGE),
        Cell::Text(text) => Decimal::parse(text).ok_or(Misfit::Not("an integer"))?.to_i64().ok_or(Misfit::DIGITS),
        _ => Err(Misfit::Not("an integer")),
    }
}

fn to_double(cell: Cell<'_>) -> Result<f64, Misfit> {
    match cell {
        Cell::Float(value) => Ok(value),
        Cell::Bool(value) => Ok(value.into()),
        Cell::Int(value) => Some(value as f64).filter(|&float| float as i128 == value.into()).ok_or(Misfit::DIGITS),
        Cell::Text(text) if Decimal::parse(text).is_some() => decimal::to_float(text).ok_or(Misfit::DIGITS),
        Cell::Text(text) => {
            let reads_back = |&value: &f64| {
                let mut canonical = String::new();
                write_float(&mut canonical, value, false);
                canonical == text
            };
            text.parse().ok().filter(reads_back).ok_or(Misfit::Not("a number"))
        }
        _ => Err(Misfit::Not("a number")),
    }
}

/// The single-precision float with the same value, or failing that with the same shortest digits.
fn to_single(value: f64) -> Option<f32> {
    let single = value as f32;
    (value.is_nan() || f64::from(single) == value || single.to_string() == value.to_string()).then_some(single)
}

fn check_length(text: &str, max_chars: Option<u32>, padded: bool) -> Result<&str, Misfit> {
    let Some(max_chars) = max_chars.map(|max| max as usize) else { return Ok(text) };
    if text.len() > max_chars && text.chars().count() > max_chars {
        return Err(Misfit::Because("a value is longer than the destination column allows"));
    }
    if padded && text.ends_with(' ') && text.chars().count() < max_chars {
        return Err(Misfit::PADDING);
    }
    Ok(text)
}

fn check_moment(moment: Moment, to: LogicalType) -> Result<Moment, Misfit> {
    match to {
        LogicalType::Instant { .. } if !moment.zoned => {
            Err(Misfit::Because("a time has no zone, and the destination needs one"))
        }
        LogicalType::Date | LogicalType::Timestamp { .. } if moment.zoned => {
            Err(Misfit::Because("a time has a zone, which the destination would drop"))
        }
        LogicalType::Date if moment.micros != 0 => {
            Err(Misfit::Because("a value has a time of day, which the destination would drop"))
        }
        LogicalType::Timestamp { fraction } | LogicalType::Instant { fraction }
            if !temporal::has_fraction_within(moment.micros, fraction) =>
        {
            Err(Misfit::FRACTION)
        }
        _ => Ok(moment),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::types::{Digits, LogicalType as T};

    fn numeric(precision: i32, scale: i32) -> T {
        T::Decimal(Some(Digits { precision, scale }))
    }

    #[test]
    fn a_value_converts_exactly_or_not_at_all() {
        let (text, int, float) = (Cell::Text, Cell::Int, Cell::Float);
        let (timestamp, instant) = (T::Timestamp { fraction: 3 }, T::Instant { fraction: 6 });
        let cases = [
            (text("5.00"), T::INT16, Some(int(5))),
            (text("5.01"), T::INT16, None),
            (text("007"), T::INT16, None),
            (int(32768), T::INT16, None),
            (float(9.223372036854776e18), T::INT64, None),
            (float(f64::INFINITY), T::INT64, None),
            (int(9007199254740993), T::Float64, None),
            (int(i64::MAX), T::Float64, None),
            (text("0.1"), T::Float64, Some(float(0.1))),
            (text("1.000000000000000001"), T::Float64, None),
            (float(0.1), T::Float32, Some(float(0.1_f32.into()))),
            (float(0.123456789), T::Float32, None),
            (float(1e300), T::Float32, None),
            (float(19.99), numeric(4, 2), Some(text("19.99"))),
            (text("19.990"), numeric(4, 2), Some(text("19.990"))),
            (text("19.999"), numeric(4, 2), None),
            (text("100"), numeric(4, 2), None),
            (text("1200"), numeric(2, -2), Some(text("1200"))),
            (text("1250"), numeric(2, -2), None),
            (text("0.0012"), numeric(2, 4), Some(text("0.0012"))),
            (text("0.012"), numeric(2, 4), None),
            (int(7), T::Bool, None),
            (text("éé"), T::Text { max_chars: Some(2), padded: false }, Some(text("éé"))),
            (text("ab "), T::Text { max_chars: Some(2), padded: false }, None),
            (text("2026-02-29"), T::Date, None),
            (text("0000-00-00"), T::Date, None),
            (text("now"), timestamp, None),
            (text("2026-01-31T10:00"), T::Date, None),
            (text("2026-01-31T10:00:00.120000000"), timestamp, Some(text("2026-01-31 10:00:00.12"))),
            (text("2026-01-31 10:00:00.1234"), timestamp, None),
            (text("2026-01-31 10:00:00Z"), timestamp, None),
            (text("2026-01-31 10:00:00"), instant, None),
            (text("2026-01-31 10:00:00.0000001Z"), instant, None),
            (text("0001-01-01 00:30:00+01"), instant, Some(text("0001-12-31 23:30:00+00:00 BC"))),
            (text(r#"{"n":1e999,"a":[{"k":1,"k":2}]}"#), T::Json { normalized: true }, None),
            (text(r#"{"n":1e999}"#), T::Json { normalized: true }, Some(text(r#"{"n":1e999}"#))),
            (text("{oops"), T::Json { normalized: false }, None),
            (Cell::Bytes(b"ab"), T::TEXT, None),
            (Cell::RawText(b"\xff"), T::TEXT, None),
        ];
        for (cell, to, expected) in cases {
            let cast = Cast { from: T::Any, to, checked: true, nullable: true };
            assert_eq!(cast.apply(cell, &mut String::new()).ok(), expected, "{cell:?} as {to:?}");
        }
    }
}
