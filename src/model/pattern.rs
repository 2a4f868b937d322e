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
