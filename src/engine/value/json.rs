use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Misfit;

/// Nesting is followed this deep, which keeps both the stack and the time bounded.
const MAX_DEPTH: usize = 128;

pub(super) fn check(text: &str, normalized: bool) -> Result<(), Misfit> {
    serde_json::from_str::<IgnoredAny>(text).map_err(|_| Misfit::Not("JSON"))?;
    if normalized { check_keys(text.trim_start(), 0) } else { Ok(()) }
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
