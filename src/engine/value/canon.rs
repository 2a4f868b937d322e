//! One spelling for each value, whichever engine it was read from.

use super::decimal::Decimal;
use super::{Cast, Cell, Conversion, classify, json, write_float};
use crate::model::types::LogicalType;

/// No UTF-8 text holds these bytes.
const BYTES_MARK: u8 = 0xfe;
const NULL_MARK: u8 = 0xff;

/// Spells the values of one column as a type that both sides of a comparison have.
#[derive(Debug, Clone, Copy)]
pub struct Canon(Cast);

impl Canon {
    /// For values that are spelled alike already.
    pub const VERBATIM: Self =
        Self(Cast { from: LogicalType::Any, to: LogicalType::Any, checked: false, nullable: true });

    pub fn new(from: LogicalType, common: LogicalType) -> Self {
        Self(Cast { from, to: common, checked: classify(from, common) == Conversion::Checked, nullable: true })
    }

    /// A value that does not fit the common type is spelled as it is, and so equals none that does.
    #[inline]
    pub fn write(&self, cell: Cell<'_>, scratch: &mut String, out: &mut Vec<u8>) {
        match (self.0.apply(cell, scratch).unwrap_or(cell), self.0.to) {
            (Cell::Null, _) => out.push(NULL_MARK),
            (Cell::Bool(value), _) => out.push(b'0' + u8::from(value)),
            (Cell::Int(value), _) => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
            // Not every engine keeps the sign of a zero, and one with dynamic types may keep 5.0 as 5.
            (Cell::Float(value), _) if value.fract() == 0.0 && value.abs() < i64::MAX as f64 => {
                out.extend_from_slice(itoa::Buffer::new().format(value as i64).as_bytes());
            }
            (Cell::Float(value), _) => {
                let mut text = String::new();
                write_float(&mut text, value, false);
                out.extend_from_slice(text.as_bytes());
            }
            (Cell::Text(text), LogicalType::Decimal(_)) if let Some(number) = Decimal::parse(text) => {
                number.write_shortest(out);
            }
            (Cell::Text(text), LogicalType::Text { padded: true, .. }) => {
                out.extend_from_slice(text.trim_end_matches(' ').as_bytes());
            }
            (Cell::Text(text), LogicalType::Json { normalized: true }) => json::write_normal(text, 0, out),
            (Cell::Text(text), _) => out.extend_from_slice(text.as_bytes()),
            (Cell::RawText(bytes), _) => out.extend_from_slice(bytes),
            (Cell::Bytes(bytes), _) => {
                out.push(BYTES_MARK);
                out.extend_from_slice(bytes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::types::LogicalType as T;

    #[test]
    fn values_are_spelled_alike_only_if_they_are_equal() {
        let (text, json) = (Cell::Text, T::Json { normalized: true });
        let cases = [
            (T::Decimal(None), text("1.500"), Cell::Float(1.5), true),
            (T::Decimal(None), text("-0.00"), Cell::Int(0), true),
            (T::Decimal(None), text("100"), text("1"), false),
            (T::Decimal(None), text("1.000000000000000001"), text("1"), false),
            (T::Bool, Cell::Bool(true), Cell::Int(1), true),
            (T::TEXT, text(""), Cell::Null, false),
            (T::TEXT, text("a "), text("a"), false),
            (T::Instant { fraction: 6 }, text("2026-01-31T11:00:00+01:00"), text("2026-01-31 10:00:00+00:00"), true),
            (json, text(r#"{"b": 1.50e2, "a": ["\u00e9"]}"#), text(r#"{"a":["é"],"b":150}"#), true),
            (json, text("9007199254740993"), text("9007199254740992"), false),
            (json, text(r#"["a","b"]"#), text(r#"["a\",\"b"]"#), false),
            (json, text("null"), Cell::Null, false),
        ];
        for (common, one, other, equal) in cases {
            let spell = |cell| {
                let mut out = Vec::new();
                Canon::new(T::Any, common).write(cell, &mut String::new(), &mut out);
                out
            };
            assert_eq!(spell(one) == spell(other), equal, "{one:?} and {other:?}");
        }
    }
}
