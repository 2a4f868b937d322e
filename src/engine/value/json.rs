use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Misfit;

/// Nesting is followed this deep, which keeps both the stack and the time bounded.
const MAX_DEPTH: usize = 128;

pub fn check(text: &str, normalized: bool) -> Result<(), Misfit> {
    serde_json::from_str::<IgnoredAny>(text).map_err(|_| Misfit::Not("JSON"))?;
    if normalized { check_keys(text.trim_start(), 0) } else { Ok(()) }
}

/// For storage that keeps each number as a 64-bit integer or a double. The text must be valid JSON.
pub fn check_numbers_fit_doubles(text: &str) -> Result<(), Misfit> {
    let mut rest = text;
    while let Some(start) = rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
        rest = &rest[start..];
        let length = if rest.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            strings.next().and_then(Result::ok).ok_or(Misfit::Not("JSON"))?;
            strings.byte_offset()
        } else {
            let length =
                rest.find(|c: char| !matches!(c, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')).unwrap_or(rest.len());
            fits_double(&rest[..length])
                .then_some(length)
                .ok_or(Misfit::Because("a number in the JSON would lose digits"))?
        };
        rest = &rest[length..];
    }
    Ok(())
}

fn fits_double(number: &str) -> bool {
    let digits = |number: &str| {
        let mantissa: String =
            number.split(['e', 'E']).next().unwrap_or_default().matches(|c: char| c.is_ascii_digit()).collect();
        mantissa.trim_matches('0').to_owned()
    };
    number.parse::<i64>().is_ok()
        || number.parse::<u64>().is_ok()
        || number
            .parse::<f64>()
            .is_ok_and(|double| double.is_finite() && digits(&format!("{double:e}")) == digits(number))
}

/// Writes bytes that are the same for two texts if their values are. They are not JSON.
pub fn write_normal(text: &str, depth: usize, out: &mut Vec<u8>) {
    let string = |text: &str, out: &mut Vec<u8>| {
        out.push(b'"');
        out.extend_from_slice(&text.len().to_le_bytes());
        out.extend_from_slice(text.as_bytes());
    };
    let text = text.trim();
    match text.as_bytes().first().filter(|_| depth < MAX_DEPTH) {
        Some(b'{') if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) => {
            out.push(b'{');
            for (key, member) in members {
                string(&key, out);
                write_normal(member.get(), depth + 1, out);
            }
        }
        Some(b'[') if let Ok(members) = serde_json::from_str::<Vec<&RawValue>>(text) => {
            out.push(b'[');
            members.iter().for_each(|member| write_normal(member.get(), depth + 1, out));
        }
        Some(b'"') if let Ok(content) = serde_json::from_str::<String>(text) => string(&content, out),
        Some(b'-' | b'0'..=b'9') => write_normal_number(text, out),
        _ => out.extend_from_slice(text.as_bytes()),
    }
    out.push(b',');
}

/// The significant digits, and the power of ten of the last one.
fn write_normal_number(text: &str, out: &mut Vec<u8>) {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let Ok(exponent) = exponent.parse::<i32>() else { return out.extend_from_slice(text.as_bytes()) };
    let (start, fraction_digits) = (out.len(), mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len()));
    out.extend(mantissa.bytes().filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0'));
    let zeros = out[start..].iter().rev().take_while(|&&digit| digit == b'0').count();
    out.truncate(out.len() - zeros);
    let power = if out.len() == start { 0 } else { i64::from(exponent) + zeros as i64 - fraction_digits as i64 };
    out.push(if out.len() > start && text.starts_with('-') { b'-' } else { b'+' });
    out.extend_from_slice(&power.to_le_bytes());
}

/// Members stay raw text, so that no number is ever parsed.
fn check_keys(text: &str, depth: usize) -> Result<(), Misfit> {
    let members = match text.as_bytes().first() {
        Some(b'{' | b'[') if depth == MAX_DEPTH => return Err(Misfit::Because("the JSON nests over 128 levels deep")),
        Some(b'{') => serde_json::Deserializer::from_str(text).deserialize_map(DistinctMembers),
        Some(b'[') => serde_json::from_str(text).map(Some),
        _ => return Ok(()),
    };
    let members: Vec<&RawValue> = members
        .map_err(|_| Misfit::Not("JSON"))?
        .ok_or(Misfit::Because("a JSON object has one key twice, and the destination would keep only one"))?;
    members.iter().try_for_each(|member| check_keys(member.get(), depth + 1))
}

struct DistinctMembers;

impl<'de> Visitor<'de> for DistinctMembers {
    type Value = Option<Vec<&'de RawValue>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut keys, mut members) = (HashSet::<String>::new(), Vec::new());
        while let Some((key, member)) = map.next_entry()? {
            keys.insert(key);
            members.push(member);
        }
        Ok((keys.len() == members.len()).then_some(members))
    }
}
