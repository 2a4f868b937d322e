//! Resolves a job's `tables` against the source's catalog, and names the destination of each.

use std::collections::{BTreeMap, HashSet};

use super::{EntrySql, Planner};
use crate::engine::catalog::{Directory, Medium};
use crate::engine::destination::Destination;
use crate::engine::files::FoundFile;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::name::quoted_list;
use crate::model::pattern::{Pattern, is_pattern};
use crate::model::replicate::{TableEntry, TableOptions};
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
    Files(Vec<FoundFile>),
    Missing(Error),
}

impl Selected {
    pub fn table(&self) -> Option<&TableName> {
        if let Wanted::Table(name) = &self.wanted { Some(name) } else { None }
    }

    /// What its sync state is that of.
    pub fn source_name(&self) -> Option<String> {
        match &self.wanted {
            Wanted::Files(_) => self.options.choice.name.clone(),
            _ => self.table().map(TableName::to_string),
        }
    }
}

impl Planner<'_> {
    pub(super) async fn select(&self, warnings: &mut Vec<(usize, String)>) -> Result<Vec<Selected>> {
        let selection = match self.source.files() {
            Some(source) => self.select_files(source, warnings).await?,
            None => self.select_tables(&Directory::new(self.source.tables().await?), warnings)?,
        };
        refuse_collisions(&selection, self.destination)?;
        Ok(selection)
    }

    /// `source` is the name that the table has without `into`.
    pub(super) fn selected(
        &self,
        entry: usize,
        options: &TableOptions,
        source: &TableName,
        wanted: Wanted,
    ) -> Selected {
        let (sql, wanted) = match self.sql[entry].clone() {
            Ok(sql) => (sql, wanted),
            Err(error) => (EntrySql::default(), Wanted::Missing(error)),
        };
        let mut settings = self.job.settings_of(options);
        settings.files.folder.clone_from(&sql.folder);
        let into = sql.into.as_deref().or(options.choice.into.as_deref());
        let into = match (self.medium(), into) {
            (Medium::Files, Some(path)) => TableName::path(&settings.files.written_path(path)),
            (Medium::Files, None) => {
                let name = source.name.replace(|c: char| matches!(c, '/' | '\\' | '*') || c.is_control(), "_");
                TableName::path(&settings.files.written_path(&name))
            }
            _ => self.destination.locate(self.target(into, source)),
        };
        Selected { entry, name: source.to_string(), wanted, options: options.clone(), sql, settings, into }
    }

    fn target(&self, into: Option<&str>, source: &TableName) -> TableName {
        let has_schemas = self.destination.capabilities().schemas;
        let name = match into.map(|into| (into, TableName::parse(into))) {
            Some((_, parsed)) if has_schemas && parsed.schema.is_some() => return parsed,
            Some((text, parsed)) if parsed.schema.is_some() => text.to_owned(),
            Some((_, parsed)) => parsed.name,
            None => source.name.clone(),
        };
        let is_dump = self.medium() == Medium::Dataset && !self.source.capabilities().schemas_are_databases;
        let own_schema = source.schema.as_deref().filter(|_| self.job.preserve_schemas.unwrap_or(is_dump));
        let schema = self.job.schema.as_deref().or(own_schema).or(self.destination.default_schema());
        TableName::new(schema.filter(|_| has_schemas), &name)
    }

    fn select_tables(&self, directory: &Directory, warnings: &mut Vec<(usize, String)>) -> Result<Vec<Selected>> {
        let (job, sql, source) = (self.job, self.sql, self.source.capabilities());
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
            selection.push(self.selected(entry, &options, &source, wanted));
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
                    selection.push(self.selected(entry, &options, name, Wanted::Table(name.clone())));
                }
            }
        }
        if selection.is_empty() {
            return Err(Error::new(ErrorKind::Undefined, "`tables` matches no table in the source"));
        }
        Ok(selection)
    }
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
