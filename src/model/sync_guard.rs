//! Finds the streams of a definition, and what a new definition changes for those that have state.

use super::job::Job;
use super::pattern::Pattern;
use super::replicate::{Replicate, TableEntry, TableOptions};
use super::step::Step;
use super::stream_options::WriteMode;
use super::sync_record::{Basis, Standing, SyncRecord, find_by_label, stream_label};
use super::sync_state::StreamChange;
use super::table_name::TableName;
use super::variable::{self, Variables};

/// The entries of one `replicate` step.
pub struct Entries<'a> {
    step: &'a str,
    job: &'a Replicate,
    entries: Vec<TableOptions>,
    variables: &'a Variables,
}

/// A stream as a new definition has it.
pub struct Successor {
    pub step: String,
    pub stream: String,
    pub basis: Basis,
    /// The fields of the basis that differ.
    pub changed: Vec<String>,
    /// Its destination is written differently, and may still be the same table.
    is_respelled: bool,
    /// Its rows go to another table.
    moves: bool,
}

fn named(entry: &TableOptions) -> Option<TableName> {
    entry.choice.name.as_deref().filter(|_| !entry.choice.is_pattern()).map(TableName::parse)
}

impl<'a> Entries<'a> {
    pub fn of(step: &'a Step, variables: &'a Variables) -> Option<Self> {
        let Job::Replicate(job) = step.job()? else { return None };
        Some(Self { step: &step.name, job, entries: job.tables.iter().map(TableEntry::options).collect(), variables })
    }

    /// Whether a variable in the entry's SQL has another default than it has in `active`.
    fn has_new_defaults(&self, entry: &TableOptions, active: &Self) -> bool {
        let default =
            |variables: &Variables, name| variable::find(variables, name).and_then(|(_, own)| own.default_value());
        entry
            .choice
            .variables()
            .into_iter()
            .any(|name| default(self.variables, name) != default(active.variables, name))
    }

    /// Without the patterns, whose streams only a run can name.
    fn labelled(&self) -> impl Iterator<Item = (usize, String)> + Clone {
        let entries = self.entries.iter().enumerate().filter(|(_, entry)| !entry.choice.is_pattern());
        entries.map(|(place, entry)| {
            (place, stream_label(self.job, entry, &TableName::parse(entry.choice.name.as_deref().unwrap_or_default())))
        })
    }

    fn by_label(&self, record: &SyncRecord) -> Option<usize> {
        find_by_label(self.labelled(), &record.stream, |(_, label)| label.clone()).map(|(place, _)| place)
    }

    fn by_pattern(&self, record: &SyncRecord) -> Option<usize> {
        let table = TableName::parse(record.basis.table.as_ref()?);
        let is_taken = self.entries.iter().filter_map(named).any(|name| name.may_be(&table));
        let is_excluded = self.job.exclude.iter().any(|text| Pattern::new(text).matches(&table));
        let matches = |entry: &TableOptions| {
            let covers = |text: &str| {
                let schema = table.schema.clone().or(TableName::parse(text).schema);
                Pattern::new(text).matches(&TableName::new(schema.as_deref(), &table.name))
            };
            entry.choice.is_pattern() && entry.choice.name.as_deref().is_some_and(covers)
        };
        self.entries.iter().position(matches).filter(|_| !is_taken && !is_excluded)
    }

    fn place_of(&self, record: &SyncRecord) -> Option<usize> {
        self.by_label(record).or_else(|| self.by_pattern(record))
    }

    /// The record's stream with the settings that it has here, if it is here.
    pub fn current(&self, record: &SyncRecord) -> Option<Basis> {
        Some(Basis::of(self.job, &self.entries[self.place_of(record)?], record.basis.table.clone()))
    }

    /// A record for each named incremental stream that has none.
    pub fn unrecorded<'r>(&self, records: impl Iterator<Item = &'r SyncRecord>, generation: i64) -> Vec<SyncRecord> {
        let recorded: std::collections::HashSet<_> = records.filter_map(|record| self.by_label(record)).collect();
        let fresh = |(place, stream): (usize, String)| {
            let basis = Basis::of(self.job, &self.entries[place], self.entries[place].choice.name.clone());
            SyncRecord { stream, respells: None, generation, basis, standing: Standing::Fresh }
        };
        self.labelled()
            .filter(|(place, _)| !recorded.contains(place))
            .map(fresh)
            .filter(|record| record.basis.is_incremental())
            .collect()
    }

    /// `None` where the stream has been taken out. Its state then waits, in case it comes back.
    pub fn successor(&self, record: &SyncRecord, active: Option<&Entries<'_>>) -> Option<Successor> {
        let table = record.basis.table.as_deref().map(TableName::parse);
        let is_new = |entry: &TableOptions| {
            active.is_none_or(|active| active.entries.iter().all(|old| old.choice.target() != entry.choice.target()))
        };
        let reads_the_same = |entry: &TableOptions| match named(entry).zip(table.as_ref()) {
            Some((name, table)) => name.may_be(table),
            None => entry.choice.query.is_some() && entry.choice.query == record.basis.query,
        };
        let was_at = active.and_then(|active| active.place_of(record));
        let renamed = || was_at.and(self.entries.iter().position(|entry| is_new(entry) && reads_the_same(entry)));
        let by_pattern = self.by_pattern(record);
        let replaced = || {
            let (old, new) = (active?.entries.get(was_at?)?, self.entries.get(was_at?)?);
            was_at.filter(|_| is_new(new) && old.choice.is_pattern() == new.choice.is_pattern())
        };
        let place = self.by_label(record).or_else(renamed).or(by_pattern).or_else(replaced)?;

        let entry = &self.entries[place];
        let (same_rows, table) = match (entry.choice.is_pattern(), table.clone()) {
            (true, table) if by_pattern == Some(place) => (true, table),
            (true, table) => {
                let pattern = TableName::parse(entry.choice.name.as_deref()?);
                let moved = TableName::new(pattern.schema.as_deref(), &table?.name);
                (false, Some(Pattern::new(entry.choice.name.as_deref()?).matches(&moved).then_some(moved)?))
            }
            (false, table) if reads_the_same(entry) => (true, table),
            (false, _) => (false, named(entry)),
        };
        let shown = if same_rows { record.basis.table.clone() } else { table.as_ref().map(TableName::to_string) };
        let basis = Basis::of(self.job, entry, shown);
        let stream = stream_label(self.job, entry, &table.unwrap_or(TableName::new(None, "")));
        let moves = !basis.may_have_destination_of(&record.basis)
            || !TableName::parse(&stream).may_be(&TableName::parse(&record.stream));
        let (step, is_respelled) = (self.step.to_owned(), place_name(&basis) != place_name(&record.basis));
        let mut changed = record.basis.differences(&basis);
        if changed.is_empty()
            && basis.is_incremental()
            && active.is_some_and(|active| self.has_new_defaults(entry, active))
        {
            changed.push("variables".into());
        }
        Some(Successor { step, stream, changed, basis, is_respelled, moves })
    }
}

fn place_name(basis: &Basis) -> (&Option<String>, &Option<String>, bool) {
    (&basis.into, &basis.schema, basis.preserve_schemas)
}

impl Successor {
    /// Whether reading everything again would add the same rows to the same table.
    pub fn would_double(&self) -> bool {
        self.basis.write_mode == WriteMode::Append && !self.moves
    }

    /// `generation` is above every checkpoint's.
    pub fn keeping(self, record: &SyncRecord, generation: i64) -> SyncRecord {
        let loses_checkpoint = self.moves || self.is_respelled || self.basis.state_schema != record.basis.state_schema;
        match record.standing.progress().filter(|_| loses_checkpoint) {
            Some(progress) => self.record(generation, Standing::Moved(progress.clone())),
            None if loses_checkpoint => self.record(generation, record.standing.clone()),
            None => self.record(record.generation, record.standing.clone()),
        }
    }

    pub fn record(self, generation: i64, standing: Standing) -> SyncRecord {
        // Another connection may have the table in another schema, which only its next run can tell.
        let basis =
            if self.changed.iter().any(|field| field == "source") { self.basis.with_any_schema() } else { self.basis };
        SyncRecord { stream: self.stream, respells: None, generation, basis, standing }
    }
}

impl From<&Successor> for StreamChange {
    fn from(Successor { step, stream, changed, .. }: &Successor) -> Self {
        Self { step: step.clone(), stream: stream.clone(), changed: changed.clone() }
    }
}
