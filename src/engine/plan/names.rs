//! Names in the destination: checking users' names, and finding free ones for indexes and sequences.

use std::collections::{BTreeMap, HashSet};

use crate::engine::catalog::Capabilities;
use crate::engine::{Error, Result};
use crate::model::name::quoted_list;
use crate::model::table::Table;
use crate::model::table_name::TableName;

pub(super) struct Namer {
    rules: &'static Capabilities,
    taken: HashSet<(Option<String>, String)>,
}

impl Namer {
    pub fn new(rules: &'static Capabilities, taken: impl Iterator<Item = TableName>) -> Self {
        Self { rules, taken: taken.map(|table| (table.schema, (rules.fold_table)(&table.name))).collect() }
    }

    /// The names that dropping `table` frees. Only its replacement may take them, as other tables may commit first.
    pub fn freed_by(&self, table: Option<&Table>) -> HashSet<String> {
        let indexes = table.into_iter().flat_map(Table::all_indexes).map(|index| &index.name);
        let constraints =
            table.into_iter().flat_map(|table| &table.constraints).filter(|constraint| constraint.indexed);
        let sequences = table.into_iter().flat_map(|table| &table.columns).flat_map(|column| &column.auto_id);
        indexes
            .chain(constraints.flat_map(|constraint| &constraint.name))
            .chain(sequences.flat_map(|auto_id| &auto_id.sequence))
            .map(|name| (self.rules.fold_table)(name))
            .collect()
    }

    /// `wish`, or the nearest name to it that is free.
    pub fn take(&mut self, table: &TableName, wish: &str, freed: &mut HashSet<String>) -> String {
        let scope = if self.rules.shared_index_names { table.schema.clone() } else { Some(table.to_string()) };
        let mut suffix = String::new();
        for attempt in 1.. {
            let stem = &wish[..wish.floor_char_boundary(self.rules.max_name_bytes - suffix.len())];
            let name = format!("{stem}{suffix}");
            let folded = (self.rules.fold_table)(&name);
            if freed.remove(&folded) | self.taken.insert((scope.clone(), folded)) {
                return name;
            }
            suffix = format!("_{attempt}");
        }
        wish.to_owned()
    }
}

/// A name that is too long is refused, because the server would cut it short without a word.
pub(super) fn check_lengths<'a>(names: impl IntoIterator<Item = &'a String>, rules: &Capabilities) -> Result<()> {
    let long: Vec<_> = names.into_iter().filter(|name| name.len() > rules.max_name_bytes).collect();
    match long.is_empty() {
        true => Ok(()),
        false => Err(Error::refused(format!(
            "names in {} have at most {} bytes, so {} won't fit; rename with `into` or a query",
            rules.engine,
            rules.max_name_bytes,
            quoted_list(long)
        ))),
    }
}

pub(super) fn check_column_collisions<'a>(
    names: impl IntoIterator<Item = &'a String>,
    fold: fn(&str) -> String,
) -> Result<()> {
    let mut by_folded = BTreeMap::<_, Vec<_>>::new();
    names.into_iter().for_each(|name| by_folded.entry(fold(name)).or_default().push(name));
    let collisions: Vec<_> = by_folded.values().filter(|names| names.len() > 1).map(quoted_list).collect();
    match collisions.is_empty() {
        true => Ok(()),
        false => Err(Error::refused(format!(
            "the columns {} collide in the destination; leave one out with `columns`, or rename it in a query",
            collisions.join(" and ")
        ))),
    }
}
