use std::fmt;

/// A table's exact name. `schema` is absent on engines that have none.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
    /// It is a file's path, whose dots separate nothing.
    #[serde(skip)]
    is_path: bool,
}

impl TableName {
    pub fn new(schema: Option<&str>, name: &str) -> Self {
        Self { schema: schema.map(str::to_owned), name: name.to_owned(), is_path: false }
    }

    pub fn path(path: &str) -> Self {
        Self { is_path: true, ..Self::new(None, path) }
    }

    /// Reads `name` or `schema.name`, where a part that holds a dot is in double quotes.
    /// Text that has neither form is one name.
    pub fn parse(text: &str) -> Self {
        match split_part(text) {
            Some((name, None)) => Self::new(None, &name),
            Some((schema, Some(rest))) => match split_part(rest) {
                Some((name, None)) => Self::new(Some(&schema), &name),
                _ => Self::new(None, text),
            },
            None => Self::new(None, text),
        }
    }

    /// Whether the two can be spellings of one table: in any case, and with the schema left out of either.
    pub fn may_be(&self, other: &Self) -> bool {
        let same = |one: &str, other: &str| one.to_lowercase() == other.to_lowercase();
        let schemas = self.schema.as_ref().zip(other.schema.as_ref());
        same(&self.name, &other.name) && schemas.is_none_or(|(one, other)| same(one, other))
    }

    /// Whether Acequia keeps this table for itself.
    pub fn is_internal(&self) -> bool {
        self.name.starts_with("_acequia_")
    }
}

/// The first part of a dotted name, and what follows its dot.
fn split_part(text: &str) -> Option<(String, Option<&str>)> {
    let Some(mut rest) = text.strip_prefix('"') else {
        let (part, rest) = text.split_once('.').map_or((text, None), |(part, rest)| (part, Some(rest)));
        return (!part.is_empty()).then(|| (part.to_owned(), rest));
    };
    let mut part = String::new();
    loop {
        let (inside, after) = rest.split_once('"')?;
        part.push_str(inside);
        match after.strip_prefix('"') {
            Some(more) => {
                part.push('"');
                rest = more;
            }
            None if part.is_empty() => return None,
            None if after.is_empty() => return Some((part, None)),
            None => return Some((part, Some(after.strip_prefix('.')?))),
        }
    }
}

/// The form that `parse` reads back.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |text: &str| match !self.is_path && (text.contains('.') || text.starts_with('"')) {
            true => format!("\"{}\"", text.replace('"', "\"\"")),
            false => text.to_owned(),
        };
        if let Some(schema) = &self.schema {
            write!(f, "{}.", part(schema))?;
        }
        f.write_str(&part(&self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::TableName;

    #[test]
    fn every_name_reads_back() {
        let parts = ["t", "a.b", "a\"b", "\"", "\"x\"", ".", "two words", "é"];
        for schema in parts.map(Some).into_iter().chain([None]) {
            for name in parts {
                let table = TableName::new(schema, name);
                assert_eq!(TableName::parse(&table.to_string()), table);
            }
        }
    }
}
