use std::collections::HashMap;

use async_trait::async_trait;

use super::{Error, ErrorKind, Result};
use crate::model::name::quoted_list;
use crate::model::table::{CatalogEntry, Table};
use crate::model::table_name::TableName;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    Database,
    /// Each load writes a file, and nothing is known of the ones before.
    Files,
    /// It keeps each table as its source defines it, and publishes all of a step's tables together.
    Dataset,
}

/// What an engine can do, as data for validation and planning.
#[derive(Debug)]
pub struct Capabilities {
    pub engine: &'static str,
    pub medium: Medium,
    pub schemas: bool,
    /// Its schemas are whole databases, so a pattern without one keeps to the connection's own.
    pub schemas_are_databases: bool,
    /// An index's name must be free in the schema, not only in its table.
    pub shared_index_names: bool,
    /// A key can't be of just any text type or collation, and a foreign key must have its parent's type.
    pub narrow_keys: bool,
    /// A date column may hold what is no date.
    pub zero_dates: bool,
    /// Each value has a type of its own, whatever its column declares.
    pub dynamic_types: bool,
    /// The database takes one writer at a time, and a reader can keep it from committing.
    pub single_writer: bool,
    pub max_name_bytes: usize,
    /// The spelling under which two table names are the same.
    pub fold_table: fn(&str) -> String,
    /// The spelling under which two column names are the same.
    pub fold_column: fn(&str) -> String,
}

impl Capabilities {
    /// Of a medium with no engine behind it, and so with none of an engine's limits.
    pub const fn plain(engine: &'static str, medium: Medium) -> Self {
        Self {
            engine,
            medium,
            schemas: matches!(medium, Medium::Dataset),
            schemas_are_databases: false,
            shared_index_names: false,
            narrow_keys: false,
            zero_dates: false,
            dynamic_types: false,
            single_writer: false,
            max_name_bytes: usize::MAX,
            fold_table: str::to_owned,
            fold_column: str::to_owned,
        }
    }
}

#[async_trait]
pub trait Catalog: Send + Sync {
    fn capabilities(&self) -> &'static Capabilities;

    /// The same for two connections that reach one database, however they spell its address.
    fn identity(&self) -> &str;

    /// Tells apart the kinds of one engine that share their types but not all their functions.
    fn dialect(&self) -> &str {
        ""
    }

    async fn tables(&self) -> Result<Vec<CatalogEntry>>;

    /// Describes many tables at the cost of one. Missing ones are left out.
    async fn describe(&self, names: &[TableName]) -> Result<HashMap<TableName, Result<Table>>>;
}

/// Finds tables by the names that users write.
pub struct Directory {
    pub entries: Vec<CatalogEntry>,
    by_lowercase: HashMap<String, Vec<usize>>,
}

impl Directory {
    pub fn new(entries: Vec<CatalogEntry>) -> Self {
        let mut by_lowercase = HashMap::<_, Vec<_>>::new();
        for (index, entry) in entries.iter().enumerate() {
            by_lowercase.entry(entry.name.name.to_lowercase()).or_default().push(index);
        }
        Self { entries, by_lowercase }
    }

    /// The exact spelling wins. Another case serves where only one table has it.
    pub fn find(&self, text: &str) -> Result<&CatalogEntry> {
        let (parsed, whole) = (TableName::parse(text), TableName::new(None, text));
        let same_case: fn(&str, &str) -> bool = |a, b| a == b;
        let any_case: fn(&str, &str) -> bool = |a, b| a.to_lowercase() == b.to_lowercase();
        for (wanted, same) in [(&parsed, same_case), (&whole, same_case), (&parsed, any_case)] {
            let mut found = self.named_like(&wanted.name).filter(|entry| {
                same(&entry.name.name, &wanted.name)
                    && match (&wanted.schema, &entry.name.schema) {
                        (None, _) => entry.visible,
                        (Some(wanted), Some(schema)) => same(wanted, schema),
                        (Some(_), None) => false,
                    }
            });
            if let (Some(entry), None) = (found.next(), found.next()) {
                return Ok(entry);
            }
        }
        let similar = quoted_list(self.named_like(&parsed.name).take(5).map(|entry| &entry.name));
        let hint = if similar.is_empty() { similar } else { format!("; did you mean {similar}?") };
        Err(Error::new(ErrorKind::Undefined, format!("there is no table or view \"{text}\"{hint}")))
    }

    fn named_like(&self, name: &str) -> impl Iterator<Item = &CatalogEntry> + use<'_> {
        self.by_lowercase.get(&name.to_lowercase()).into_iter().flatten().map(|&index| &self.entries[index])
    }
}
