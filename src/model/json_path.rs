//! Paths such as `$.items[0]['two words']`, followed without reading any number.

use std::collections::HashMap;

use serde_json::value::RawValue;

#[derive(Debug, PartialEq)]
enum Move {
    Field(String),
    /// A negative one counts from the end.
    Index(isize),
}

pub struct JsonPath(Vec<Move>);

impl JsonPath {
    /// The `$.` may be left out.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let whole = match text.strip_prefix('$') {
            Some(rest) => rest.to_owned(),
            None if text.starts_with(['.', '[']) => text.to_owned(),
            None => format!(".{text}"),
        };
        let (mut rest, mut moves) = (whole.as_str(), Vec::new());
        while !rest.is_empty() {
            let next = first_move(rest).ok_or("a path looks like `$.items[0].id` or `$['two words']`")?;
            moves.push(next.0);
            rest = next.1;
        }
        Ok(Self(moves))
    }

    pub fn find<'a>(&self, document: &'a RawValue) -> Option<&'a RawValue> {
        self.0.iter().try_fold(document, |json, next| match next {
            Move::Field(name) => serde_json::from_str::<HashMap<String, &RawValue>>(json.get()).ok()?.remove(name),
            Move::Index(index) => {
                let items: Vec<&RawValue> = serde_json::from_str(json.get()).ok()?;
                items
                    .get(if *index < 0 { items.len().checked_add_signed(*index)? } else { index.unsigned_abs() })
                    .copied()
            }
        })
    }
}

fn first_move(path: &str) -> Option<(Move, &str)> {
    if let Some(rest) = path.strip_prefix('.') {
        let (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
        return (!name.is_empty() && !name.contains(['*', '/'])).then(|| (Move::Field(name.to_owned()), rest));
    }
    let inside = path.strip_prefix('[')?;
    match inside.chars().next()? {
        quote @ ('\'' | '"') => {
            inside[1..].split_once(&format!("{quote}]")).map(|(name, rest)| (Move::Field(name.to_owned()), rest))
        }
        _ => inside.split_once(']').and_then(|(index, rest)| Some((Move::Index(index.trim().parse().ok()?), rest))),
    }
}
