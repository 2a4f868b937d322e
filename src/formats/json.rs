//! Splits JSON into rows: an array of objects, or objects one after another.

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexSet;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::field::{EachRow, Field, Form};
use super::input::{After, Block};
use crate::engine::{Error, Result};

/// Beyond any database's. A file whose keys are data would otherwise get a column for each.
const MAX_COLUMNS: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Place {
    Start,
    Lines,
    InArray,
    AfterArray,
}

#[derive(Clone)]
pub struct Splitter {
    /// The keys so far, each at the place that its field has in a row.
    pub names: IndexSet<String>,
    place: Place,
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Object;
        impl<'de> Visitor<'de> for Object {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(32);
                while let Some(member) = map.next_entry()? {
                    members.push(member);
                }
                Ok(Members(members))
            }
        }
        deserializer.deserialize_map(Object)
    }
}

impl Splitter {
    pub fn new() -> Self {
        Self { names: IndexSet::new(), place: Place::Start }
    }

    /// For a file that has been read through once. `is_midway` is for a piece other than its first.
    pub fn again(&self, is_midway: bool) -> Self {
        let midway = if self.place == Place::AfterArray { Place::InArray } else { self.place };
        Self { names: self.names.clone(), place: if is_midway { midway } else { Place::Start } }
    }

    /// Returns the bytes that the whole rows took, or `None` if `each` has had enough.
    pub fn split(&mut self, block: Block<'_>, line: &mut u64, each: &mut impl EachRow) -> Result<Option<usize>> {
        let (text, mut used) = (block.text, 0);
        while let Some(&byte) = text.as_bytes().get(used).filter(|_| used < block.stop) {
            let mut length = 1;
            match (byte, self.place) {
                (b'\n', _) => *line += 1,
                (b' ' | b'\t' | b'\r', _) | (b',', Place::InArray) => {}
                (b'[', Place::Start) => self.place = Place::InArray,
                (b']', Place::InArray) => self.place = Place::AfterArray,
                (b'{', Place::Start | Place::Lines | Place::InArray) => {
                    let mut objects = serde_json::Deserializer::from_str(&text[used..]).into_iter::<Members<'_>>();
                    match objects.next() {
                        Some(Ok(members)) if self.row(&members, *line, each)? => length = objects.byte_offset(),
                        Some(Err(error))
                            if block.after != After::End && (error.is_eof() || ends_in_number(&error, text)) =>
                        {
                            break;
                        }
                        Some(Err(error)) => {
                            let problem = error.to_string();
                            let (problem, _) = problem.rsplit_once(" at line ").unwrap_or((&problem, ""));
                            let line = *line + if error.is_eof() { 0 } else { error.line().saturating_sub(1) as u64 };
                            return Err(Error::refused(format!("line {line} is not JSON: {problem}")));
                        }
                        _ => return Ok(None),
                    }
                    *line += memchr::memchr_iter(b'\n', &text.as_bytes()[used..used + length]).count() as u64;
                    self.place = if self.place == Place::Start { Place::Lines } else { self.place };
                }
                _ => {
                    return Err(Error::refused(format!(
                        "line {line} has something other than a JSON object, which each row must be"
                    )));
                }
            }
            used += length;
        }
        match (block.after, self.place) {
            (After::End, Place::InArray) if used < block.stop => {
                Err(Error::refused(format!("its array is never closed, so it may be cut off at line {line}")))
            }
            _ => Ok(Some(used)),
        }
    }

    fn row(&mut self, Members(members): &Members<'_>, line: u64, each: &mut impl EachRow) -> Result<bool> {
        let mut values: Vec<Option<(Cow<'_, str>, Form)>> = vec![None; self.names.len()];
        for (position, (Text(key), raw)) in members.iter().enumerate() {
            let usual = self.names.get_index(position).filter(|name| *name == key).map(|_| position);
            let place = usual
                .or_else(|| self.names.get_index_of(&**key))
                .unwrap_or_else(|| self.names.insert_full(key.to_string()).0);
            if place >= MAX_COLUMNS {
                return Err(Error::refused(format!(
                    "by line {line} its objects have over {MAX_COLUMNS} different keys"
                )));
            }
            let value = match raw.get().as_bytes().first() {
                Some(b'"') => {
                    let text = serde_json::from_str::<Text<'_>>(raw.get());
                    (
                        text.map_err(|_| Error::refused(format!("line {line} has text with half a surrogate pair")))?.0,
                        Form::String,
                    )
                }
                Some(b'{' | b'[') => (raw.get().into(), Form::Nested),
                Some(b'n') => ("".into(), Form::Missing),
                _ => (raw.get().into(), Form::Exact),
            };
            values.resize(self.names.len(), None);
            if values[place].replace(value).is_some() {
                return Err(Error::refused(format!(
                    "the object at line {line} has the key \"{}\" twice",
                    self.names[place]
                )));
            }
        }
        let fields = values
            .iter()
            .map(|value| value.as_ref().map_or(Field::MISSING, |(text, form)| Field { text, form: *form }));
        each(line, &fields.collect::<Vec<_>>())
    }
}

/// A block that ends in `-`, `1.` or `1e` shows as a bad number rather than as an early end.
fn ends_in_number(error: &serde_json::Error, text: &str) -> bool {
    text.ends_with(['-', '+', '.', 'e', 'E']) && error.to_string().starts_with("invalid number")
}
