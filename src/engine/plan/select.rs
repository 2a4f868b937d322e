//! Resolves a job's `tables` against the source's catalog, and names the destination of each.

use std::collections::{BTreeMap, HashSet};

use super::EntrySql;
use crate::engine::catalog::{Capabilities, Directory};
use crate::engine::destination::Destination;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::name::quoted_list;
use crate::model::pattern::{Pattern, is_pattern};
use crate::model::replicate::{Replicate, TableEntry, TableOptions};
use crate::model::stream_options::StreamSettings;
use crate::model::table::TableKind;
use crate::model::table_name::TableName;

pub(super) struct Selected {
    pub entry: usize,
    /// The stream's name for people.
    pub name: String,
    pub wanted: Wanted,
    /// As written, with its variables.
    pub options: TableOptions,
    pub sql: EntrySql,
    pub settings: StreamSettings,
    pub into: TableName,
}

pub(super) enum Wanted {
    Table(TableName),
    Query(String),
    Missing(Error),
}

impl Selected {
    pub fn table(&self) -> Option<&TableName> {
        if let Wanted::Table(name) = &self.wanted { Some(name) } else { None }
    }
}

pub(super) fn select(
    (job, sql): (&Replicate, &[Result<EntrySql>]),
    directory: &Directory,
    source: &Capabilities,
    destination: &dyn Destination,
    warnings: &mut Vec<(usize, String)>,
) -> Result<Vec<Selected>> {
    let selected = |entry: usize, options: &TableOptions, source: TableName, wanted| {
        let into = target(job, options, &source, destination);
        let (sql, wanted) = match sql[entry].clone() {
            Ok(sql) => (sql, wanted),
            Err(error) => (EntrySql::default(), Wanted::Missing(error)),
        };
        Selected {
            entry,
            name: source.to_string(),
            wanted,
            options: options.clone(),
            sql,
            settings: job.settings_of(options),
            into,
        }
    };
    let mut selection = Vec::new();
    let mut patterns = Vec::new();
    for (entry, options) in job.tables.iter().map(TableEntry::options).enumerate() {
        let (source, wanted) = match (&options.choice.query, options.choice.name.as_deref().unwrap_or_default()) {
            (Some(_), _) => {
                let query = sql[entry].as_ref().ok().and_then(|sql| sql.query.clone()).unwrap_or_default();
                (TableName::parse(options.choice.into.as_deref().unwrap_or_default()), Wanted::Query(query))
            }
            (None, name) if is_pattern(name) => {
                patterns.push((entry, Pattern::new(name), options));
                continue;
            }
            (None, name) => match directory.find(name) {
                Ok(found) => (found.name.clone(), Wanted::Table(found.name.clone())),
                Err(error) => (TableName::parse(name), Wanted::Missing(error)),
            },
        };
        selection.push(selected(entry, &options, source, wanted));
    }

    // A table with an entry of its own gets that entry's options, wherever the pattern stands.
    let mut taken: HashSet<_> = selection.iter().filter_map(Selected::table).cloned().collect();
    let excluded: Vec<_> = job.exclude.iter().map(|text| Pattern::new(text)).collect();
    for (entry, pattern, options) in patterns {
        let spans_schemas = pattern.names_schema() || !source.schemas_are_databases;
        let reached = || directory.entries.iter().filter(|table| spans_schemas || table.visible);
        let matches = reached().filter(|table| table.matches_patterns() && pattern.matches(&table.name));
        let mut names = matches.map(|table| &table.name).peekable();
        if names.peek().is_none() {
            warnings.push((
                entry,
                format!("the pattern \"{}\" matches no table", options.choice.name.as_deref().unwrap_or("")),
            ));
        }
        let is_wanted = |name: &TableName| !excluded.iter().any(|pattern| pattern.matches(name));
        for table in reached().filter(|table| table.kind == TableKind::ForeignTable) {
            if pattern.matches(&table.name) && is_wanted(&table.name) && !taken.contains(&table.name) {
                warnings.push((
                    entry,
                    format!("\"{}\" is a virtual or foreign table, so it is copied only by name", table.name),
                ));
            }
        }
        for name in names.filter(|name| is_wanted(name)) {
            if taken.insert(name.clone()) {
                selection.push(selected(entry, &options, name.clone(), Wanted::Table(name.clone())));
            }
        }
    }
    if selection.is_empty() {
        return Err(Error::new(ErrorKind::Undefined, "`tables` matches no table in the source"));
    }
    refuse_collisions(&selection, destination)?;
    Ok(selection)
}

fn target(job: &Replicate, options: &TableOptions, source: &TableName, destination: &dyn Destination) -> TableName {
    let given = options.choice.into.as_deref().map(|into| (into, TableName::parse(into)));
    let has_schemas = destination.capabilities().schemas;
    let name = match given {
        Some((_, parsed)) if has_schemas && parsed.schema.is_some() => return parsed,
        Some((text, parsed)) if parsed.schema.is_some() => text.to_owned(),
        Some((_, parsed)) => parsed.name,
        None => source.name.clone(),
    };
    let own_schema = source.schema.as_deref().filter(|_| job.preserves_schemas());
    let schema = job.schema.as_deref().or(own_schema).or(destination.default_schema()).filter(|_| has_schemas);
    TableName::new(schema, &name)
}

fn refuse_collisions(selection: &[Selected], destination: &dyn Destination) -> Result<()> {
    let fold = destination.capabilities().fold_table;
    let mut by_target = BTreeMap::<_, Vec<_>>::new();
    for selected in selection {
        by_target.entry((&selected.into.schema, fold(&selected.into.name))).or_default().push(selected);
    }
    let collisions: Vec<_> = by_target
        .values()
        .filter(|sharing| sharing.len() > 1)
        .map(|sharing| format!("{} collide in \"{}\"", quoted_list(sharing.iter().map(|s| &s.name)), sharing[0].into))
        .collect();
    match collisions.is_empty() {
        true => Ok(()),
        false => Err(Error::refused(format!("{}; set `into`, `exclude` or `preserve_schemas`", collisions.join("; ")))),
    }
}
