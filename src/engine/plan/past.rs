//! What earlier runs left for a stream, and whether it still holds.

use std::collections::{HashMap, HashSet};

use super::Planner;
use super::select::Selected;
use crate::engine::catalog::Medium;
use crate::engine::checkpoint::{Note, Receipt, States};
use crate::engine::{Error, Result};
use crate::model::pattern::Pattern;
use crate::model::sync_record::{Basis, KnownColumn, Standing, StepSync, SyncRecord, stream_label};
use crate::model::table_name::TableName;

/// What has happened to a step's streams before this plan.
#[derive(Default)]
pub struct History {
    pub states: States,
    pub sync: StepSync,
    /// Streams that have ended in this run already.
    pub done: HashSet<String>,
    /// Streams whose tables could not be altered.
    pub blocked: HashMap<String, Error>,
}

pub(super) struct Past<'a> {
    /// Absent where the table has gone, whatever its checkpoint says.
    pub note: Option<Note>,
    record: Option<&'a SyncRecord>,
    /// The repairs that the table has had.
    pub repairs: String,
    generation: i64,
    label: String,
}

impl<'a> Planner<'a> {
    pub(super) fn past(&self, selected: &Selected, exists: bool) -> Result<Past<'a>> {
        // Files that were written may have been taken away, and still count as delivered.
        let exists = exists || self.medium() == Medium::Files;
        let (History { states, sync, blocked, .. }, into) = (self.history, selected.into.to_string());
        blocked.get(&into).cloned().map_or(Ok(()), Err)?;
        let label = stream_label(self.job, &selected.options, selected.table().unwrap_or(&selected.into));
        let record = sync.record(&label);
        record.map(|record| self.check_basis(selected, record)).transpose()?;
        let generation = record.map_or(sync.generation, |record| record.generation);
        let is_fresh = record.is_some_and(|record| record.standing.is_fresh());
        let note = match states.get(&into).filter(|_| exists).map(|state| state.read()) {
            // A reset is the way past a checkpoint that can't be read.
            Some(Err(_)) if is_fresh || selected.settings.incremental.is_none() => None,
            note => note.transpose()?,
        };
        let repairs = states.get(&into).map(|state| state.repairs.clone()).unwrap_or_default();
        let past = Past { note, repairs, record, generation, label };
        if exists && selected.settings.incremental.is_some() {
            past.check(selected.table())?;
        }
        Ok(past)
    }

    /// An edit carries the state over, but a run may be older than the edit, or share its state with a saved job.
    fn check_basis(&self, selected: &Selected, SyncRecord { basis, standing, .. }: &SyncRecord) -> Result<()> {
        let (own, way_out) =
            (Basis::of(self.job, &selected.options, basis.table.clone()), "set the cursor or reset the sync state");
        let changed = own.differences(basis);
        if !changed.is_empty() && (own.is_incremental() || basis.is_incremental()) {
            let fields = changed.join("`, `");
            return Err(Error::refused(format!(
                "its sync state was saved with another `{fields}` than this run has; start a new run, or {way_out}"
            )));
        }
        let differs =
            |(name, value): &(&String, _)| basis.variables.get(*name).is_some_and(|earlier| earlier != *value);
        match selected.sql.declared.iter().find(differs).filter(|_| own.is_incremental() && !standing.is_fresh()) {
            Some((name, _)) => Err(Error::refused(format!(
                "it has one position, which it reached with another value of \"{name}\", so rows could be lost; give that value, or {way_out}"
            ))),
            None => Ok(()),
        }
    }
}

impl Past<'_> {
    fn check(&self, table: Option<&TableName>) -> Result<()> {
        if self.note.as_ref().is_some_and(|note| note.generation > self.generation) {
            return Err(Error::refused(
                "its checkpoint is from after a reset that this service does not know, as when its database has been \
                 restored from a backup; set the cursor or reset the sync state",
            ));
        }
        let earlier = self
            .record
            .filter(|record| record.standing.progress().is_some())
            .and_then(|record| record.basis.table.as_ref());
        match earlier.zip(table) {
            Some((earlier, table)) if !Pattern::new(earlier).matches(table) => Err(Error::refused(format!(
                "its sync state is that of the table \"{earlier}\"; reset it to read this one"
            ))),
            _ => Ok(()),
        }
    }

    /// The note, unless the stream has been reset since.
    pub fn current(&self) -> Option<&Note> {
        self.note.as_ref().filter(|note| note.generation == self.generation)
    }

    pub fn standing(&self) -> &Standing {
        self.record.map_or(&Standing::Fresh, |record| &record.standing)
    }

    pub fn columns(&self) -> &[KnownColumn] {
        let before_move = self.standing().progress().map_or(&[][..], |progress| &progress.columns);
        self.note.as_ref().map_or(before_move, |note| &note.columns)
    }

    /// The start of the note that the stream will publish.
    pub fn next_note(&self, planner: &Planner<'_>, selected: &Selected, columns: Vec<KnownColumn>) -> Note {
        let record = (selected.settings.incremental.is_some() || self.record.is_some()).then(|| SyncRecord {
            stream: self.label.clone(),
            respells: self.record.map(|record| record.stream.clone()).filter(|earlier| *earlier != self.label),
            generation: self.generation,
            basis: Basis {
                variables: selected.sql.declared.clone(),
                ..Basis::of(planner.job, &selected.options, selected.source_name())
            },
            standing: Standing::Fresh,
        });
        Note {
            receipt: Receipt { record, ..Receipt::default() },
            generation: self.generation,
            columns,
            repairs: self.repairs.clone(),
            cursor: None,
            files: Vec::new(),
        }
    }
}
