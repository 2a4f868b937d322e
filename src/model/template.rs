//! Text with `{pipeline:name}` in it.

use std::ops::Range;

use super::value::Value;

const OPENING: &str = "{pipeline:";

/// Gives a variable's value, or says why there is none.
pub type Lookup<'a> = &'a (dyn Fn(&str) -> Result<Value, String> + Sync);

pub struct Reference<'a> {
    pub name: &'a str,
    pub place: Range<usize>,
}

pub fn mentions(text: &str) -> bool {
    references(text).map_or(true, |found| !found.is_empty())
}

pub fn references(text: &str) -> Result<Vec<Reference<'_>>, String> {
    let lower = text.to_ascii_lowercase();
    let reference = |(start, _): (usize, &str)| {
        let rest = &text[start + OPENING.len()..];
        let name = rest.split(['}', '{', '\'', '"', '\\', '\n']).next().unwrap_or_default();
        match rest[name.len()..].starts_with('}') && !name.trim().is_empty() {
            true => Ok(Reference { name: name.trim(), place: start..start + OPENING.len() + name.len() + 1 }),
            false => Err(format!("`{OPENING}` must be followed by a variable's name and `}}`")),
        }
    };
    lower.match_indices(OPENING).map(reference).collect()
}

/// The variable that is the whole text.
pub fn sole_reference(text: &str) -> Option<&str> {
    references(text).ok()?.pop().filter(|reference| reference.place.len() == text.len()).map(|sole| sole.name)
}

/// Puts each value in its place, as `spell` writes it. What a value holds is never looked at again.
pub fn fill(text: &str, lookup: Lookup<'_>, spell: impl Fn(&Value, String) -> String) -> Result<String, String> {
    let (mut filled, mut done) = (String::new(), 0);
    for Reference { name, place } in references(text)? {
        let value = lookup(name)?;
        let plain =
            value.text().ok_or_else(|| format!("the variable \"{name}\" is null, so it can't stand in text"))?;
        filled.push_str(&text[done..place.start]);
        filled.push_str(&spell(&value, plain));
        done = place.end;
    }
    Ok(filled + &text[done..])
}

pub fn fill_plainly(text: &str, lookup: Lookup<'_>) -> Result<String, String> {
    fill(text, lookup, |_, plain| plain)
}
