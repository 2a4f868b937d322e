use std::collections::BTreeSet;

use wildmatch::WildMatchPattern;

use super::table_name::TableName;

/// No name holds U+0000, so `?` stays an ordinary character.
type Glob = WildMatchPattern<'*', '\0'>;

/// A `*` inside double quotes is part of a name.
pub fn is_pattern(name: &str) -> bool {
    name.split('"').step_by(2).any(|outside| outside.contains('*'))
}

/// Matches in any case, like a name does: an `exclude` that missed by its case would let a table out.
pub struct Pattern {
    schema: Option<Glob>,
    name: Glob,
    /// For a dot that is part of a table's name.
    whole: Glob,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let parsed = TableName::parse(text);
        let glob = Glob::new_case_insensitive;
        Self { schema: parsed.schema.as_deref().map(glob), name: glob(&parsed.name), whole: glob(text) }
    }

    pub fn names_schema(&self) -> bool {
        self.schema.is_some()
    }

    pub fn matches(&self, table: &TableName) -> bool {
        let in_schema = |glob: &Glob| glob.matches(table.schema.as_deref().unwrap_or_default());
        self.whole.matches(&table.name)
            || (self.name.matches(&table.name) && self.schema.as_ref().is_none_or(in_schema))
    }
}

/// Matches the paths of files, in any case. `*` stays within a folder, and `**` stands for any number of folders.
pub struct PathPattern(Vec<Segment>);

enum Segment {
    Folders,
    Name { glob: Glob, is_hidden: bool },
}

/// Such are the files that programs are still writing, and Excel's locks.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with("~$")
}

impl PathPattern {
    pub fn new(text: &str) -> Self {
        let segment = |part| match part {
            "**" => Segment::Folders,
            name => Segment::Name { glob: Glob::new_case_insensitive(name), is_hidden: is_hidden(name) },
        };
        let mut parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        parts.dedup_by(|one, other| *one == "**" && *other == "**");
        parts.extend((parts.last() == Some(&"**")).then_some("*"));
        Self(parts.into_iter().map(segment).collect())
    }

    /// Like `new`, but a name without a folder matches in every folder.
    pub fn anywhere(text: &str) -> Self {
        if text.contains('/') { Self::new(text) } else { Self::new(&format!("**/{text}")) }
    }

    pub fn matches(&self, path: &str) -> bool {
        self.reached(path).contains(&self.0.len())
    }

    /// Whether a file in this folder, at any depth, could match.
    pub fn leads_into(&self, folder: &str) -> bool {
        self.reached(folder).iter().any(|&place| place < self.0.len())
    }

    /// The numbers of segments that the path can have used up.
    fn reached(&self, path: &str) -> BTreeSet<usize> {
        let with_skip =
            |place: usize| [place, place + usize::from(matches!(self.0.get(place), Some(Segment::Folders)))];
        path.split('/').fold(with_skip(0).into(), |places, name| {
            let step = |place: usize| match self.0.get(place)? {
                Segment::Folders => (!is_hidden(name)).then_some(place),
                Segment::Name { glob, is_hidden: wanted } => {
                    (glob.matches(name) && (*wanted || !is_hidden(name))).then_some(place + 1)
                }
            };
            places.into_iter().filter_map(step).flat_map(with_skip).collect()
        })
    }
}
