//! Numbers as people write them.

use crate::model::file_options::DecimalSeparator;

/// Beyond the range of any float, and short of a number that would fill the memory.
const MAX_EXPONENT: usize = 400;

#[derive(Debug, Clone, Copy)]
pub struct Spelled {
    /// The mark between its thousands, if it has any.
    pub grouping: Option<char>,
    /// It is like `12E3` or `(12)`, which is as likely to be a code.
    pub is_code_like: bool,
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Writes the number in plain notation. `007` and `+1` are no numbers, since they would not come back the same.
pub fn normalize(text: &str, separator: DecimalSeparator, out: &mut String) -> Option<Spelled> {
    let (point, other) = if separator == DecimalSeparator::Point { ('.', ',') } else { (',', '.') };
    let as_in_accounts = text.strip_suffix('-').or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    let unsigned = as_in_accounts.or(text.strip_prefix(['-', '\u{2212}'])).unwrap_or(text);
    let (mantissa, exponent) =
        unsigned.split_once(['e', 'E']).map_or((unsigned, None), |(own, exponent)| (own, Some(exponent)));
    let (whole, fraction) =
        mantissa.split_once(point).map_or((mantissa, None), |(whole, fraction)| (whole, Some(fraction)));
    let grouping = whole.chars().find(|c| !c.is_ascii_digit());
    let is_whole = match grouping {
        None => whole == "0" || !whole.starts_with('0') && (!whole.is_empty() || fraction.is_some()),
        Some(mark) if mark == other || " '\u{a0}\u{202f}\u{2019}".contains(mark) => {
            let mut groups = whole.split(mark);
            groups.next().is_some_and(|first| is_digits(first) && first.len() <= 3 && !first.starts_with('0'))
                && groups.all(|group| is_digits(group) && group.len() == 3)
        }
        Some(_) => false,
    };
    let shift: isize = exponent.map_or(Some(0), |exponent| exponent.parse().ok())?;
    if !is_whole || !fraction.is_none_or(is_digits) || shift.unsigned_abs() > MAX_EXPONENT {
        return None;
    }

    out.clear();
    out.extend(whole.chars().filter(char::is_ascii_digit));
    let before = out.len().cast_signed() + shift;
    out.push_str(fraction.unwrap_or_default());
    if before < 1 {
        out.insert_str(0, &"0".repeat((1 - before).unsigned_abs()));
    }
    let before = before.max(1).unsigned_abs();
    out.extend(std::iter::repeat_n('0', before.saturating_sub(out.len())));
    if before < out.len() {
        out.insert(before, '.');
    }
    out.drain(..out[..before - 1].bytes().take_while(|&digit| digit == b'0').count());
    if unsigned.len() < text.len() {
        out.insert(0, '-');
    }
    Some(Spelled {
        grouping,
        is_code_like: fraction.is_none() && (exponent.is_some_and(is_digits) || as_in_accounts.is_some()),
    })
}

/// Of what is no finite number, the spelling that databases have.
pub fn special(text: &str) -> Option<&'static str> {
    match text {
        "NaN" => Some("NaN"),
        "Infinity" | "inf" | "Inf" => Some("Infinity"),
        "-Infinity" | "-inf" | "-Inf" => Some("-Infinity"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::file_options::DecimalSeparator::{Comma, Point};

    #[test]
    fn numbers_keep_every_digit() {
        let cases = [
            ("1,234.50", Point, Some("1234.50")),
            ("-1.234,50", Comma, Some("-1234.50")),
            ("1\u{a0}234,5", Comma, Some("1234.5")),
            ("(1,234.50)", Point, Some("-1234.50")),
            ("0,25-", Comma, Some("-0.25")),
            ("-1-", Point, None),
            (".5", Point, Some("0.5")),
            ("1.25e-3", Point, Some("0.00125")),
            ("0.5E+3", Point, Some("500")),
            ("1.25e1", Point, Some("12.5")),
            ("1,23", Point, None),
            ("0,123", Point, None),
            ("007", Point, None),
            ("+1", Point, None),
            ("1.", Point, None),
            ("e5", Point, None),
            ("1e999999", Point, None),
        ];
        for (text, separator, expected) in cases {
            let mut out = String::new();
            assert_eq!(normalize(text, separator, &mut out).map(|_| &out[..]), expected, "{text}");
        }
    }
}
