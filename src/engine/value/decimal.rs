//! Decimal numbers as digits, of any length.

use crate::model::types::Digits;

/// A finite number in plain notation.
#[derive(Debug, Clone, Copy)]
pub struct Decimal<'a> {
    pub negative: bool,
    /// Empty for a number below one.
    pub whole: &'a str,
    /// As written, with its trailing zeros.
    pub fraction: &'a str,
}

impl<'a> Decimal<'a> {
    /// Text such as `007` or `+1` is not taken for a number, as it would not read back the same.
    #[inline]
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let digits = |part: &str| part.bytes().take_while(u8::is_ascii_digit).count();
        let (whole, rest) = unsigned.split_at(digits(unsigned));
        let fraction = match rest.strip_prefix('.') {
            Some(fraction) if !fraction.is_empty() && digits(fraction) == fraction.len() => fraction,
            _ if rest.is_empty() => rest,
            _ => return None,
        };
        let whole = match whole.as_bytes() {
            [] | [b'0', _, ..] => return None,
            [b'0'] => "",
            _ => whole,
        };
        Some(Self { negative: unsigned.len() < text.len(), whole, fraction })
    }

    fn significant_fraction(&self) -> &'a str {
        self.fraction.trim_end_matches('0')
    }

    fn is_zero(&self) -> bool {
        self.whole.is_empty() && self.significant_fraction().is_empty()
    }

    /// Whether a column of these digits holds it without rounding. The scale may be negative or exceed the precision.
    pub fn fits(&self, digits: Digits) -> bool {
        let fraction = self.significant_fraction();
        let (whole_len, fraction_len) = (self.whole.len() as i64, fraction.len() as i64);
        let before_point = match whole_len {
            0 => fraction.trim_start_matches('0').len() as i64 - fraction_len,
            len => len,
        };
        let after_point = match fraction_len {
            0 => self.whole.trim_end_matches('0').len() as i64 - whole_len,
            len => len,
        };
        self.is_zero()
            || (before_point <= i64::from(digits.precision - digits.scale) && after_point <= i64::from(digits.scale))
    }

    pub fn to_i64(self) -> Option<i64> {
        if !self.significant_fraction().is_empty() {
            return None;
        }
        let magnitude: i128 = if self.whole.is_empty() { 0 } else { self.whole.parse().ok()? };
        i64::try_from(if self.negative { -magnitude } else { magnitude }).ok()
    }

    /// Writes it without the zeros that do not count.
    pub fn write_shortest(&self, out: &mut Vec<u8>) {
        let fraction = self.significant_fraction();
        out.extend((self.negative && !self.is_zero()).then_some(b'-'));
        out.extend_from_slice(if self.whole.is_empty() { "0" } else { self.whole }.as_bytes());
        out.extend((!fraction.is_empty()).then_some(b'.'));
        out.extend_from_slice(fraction.as_bytes());
    }

    pub fn same_value(&self, other: &Decimal<'_>) -> bool {
        (self.whole, self.significant_fraction()) == (other.whole, other.significant_fraction())
            && (self.negative == other.negative || self.is_zero())
    }
}

/// The float that reads back as the number in `text`, if there is one.
pub fn to_float<F: std::str::FromStr + std::fmt::Display>(text: &str) -> Option<F> {
    let float: F = text.parse().ok()?;
    Decimal::parse(text)?.same_value(&Decimal::parse(&float.to_string())?).then_some(float)
}

pub fn is_special(text: &str) -> bool {
    matches!(text, "NaN" | "Infinity" | "-Infinity")
}
