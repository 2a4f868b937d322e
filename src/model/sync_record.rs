//! What the service itself keeps of an incremental stream. The checkpoint proper lives with the rows, in the destination.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Time;
use super::replicate::{Replicate, TableOptions};
use super::stream_options::{CursorValue, ReadMode, WriteMode};
use super::table_name::TableName;
use super::types::LogicalType;
use super::value::Values;

/// Whose state it is. A step that becomes a saved job hands the job its key, so the state need not move.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StateKey {
    /// The pipeline or job in which the state began.
    pub home: Uuid,
    pub step: Uuid,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SyncRecord {
    /// Its name within its step, from `stream_label`.
    pub stream: String,
    /// The name under which the store had it before a run found the catalog's spelling.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub respells: Option<String>,
    /// A checkpoint of a lower generation has been reset. One of a higher generation is from the store's future.
    pub generation: i64,
    pub basis: Basis,
    pub standing: Standing,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// The next run reads everything.
    Fresh,
    /// The next run delivers every row from this cursor on.
    Set { cursor: String },
    /// The stream has another destination now, which is taken to hold the rows delivered so far.
    Moved(Progress),
    /// The destination has a checkpoint of this generation.
    Synced(Progress),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Progress {
    /// The destination table.
    pub into: String,
    /// The highest cursor that has been delivered.
    pub cursor: Option<String>,
    /// Where the next read starts.
    pub floor: Option<String>,
    pub run: Uuid,
    pub at: Time,
    pub columns: Vec<KnownColumn>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<LoadedFile>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LoadedFile {
    pub key: String,
    /// Changes with the content.
    pub etag: String,
    /// The store's own tag, where that also changes without the content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
    pub bytes: u64,
    pub at: Time,
}

/// A column of the source, as it was when it was last loaded.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KnownColumn {
    pub name: String,
    pub logical: LogicalType,
    pub declared: String,
    pub shape: String,
    pub nullable: bool,
    /// The engine's own number for it, or else its place in the table.
    pub number: usize,
}

impl Standing {
    pub fn progress(&self) -> Option<&Progress> {
        match self {
            Self::Moved(progress) | Self::Synced(progress) => Some(progress),
            Self::Fresh | Self::Set { .. } => None,
        }
    }

    pub fn is_fresh(&self) -> bool {
        matches!(self, Self::Fresh)
    }
}

/// The settings under which a stream's state means what it does. The fields have their names in a definition.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    pub source: String,
    pub table: Option<String>,
    pub query: Option<String>,
    #[serde(rename = "where")]
    pub filter: Option<String>,
    pub columns: Option<Vec<String>>,
    pub key: Option<Vec<String>>,
    pub mode: ReadMode,
    pub cursor: Option<String>,
    pub start: Option<CursorValue>,
    pub write_mode: WriteMode,
    pub destination: String,
    pub into: Option<String>,
    pub schema: Option<String>,
    pub preserve_schemas: bool,
    pub state_schema: Option<String>,
    /// The values that declared variables in its SQL had. Only a run knows them.
    pub variables: Values,
}

impl Basis {
    pub fn of(job: &Replicate, entry: &TableOptions, table: Option<String>) -> Self {
        let (settings, choice) = (job.settings_of(entry), entry.choice.clone());
        Self {
            source: job.source.to_string(),
            table,
            query: choice.query,
            filter: choice.filter,
            columns: choice.columns,
            key: choice.key,
            mode: if settings.incremental.is_some() { ReadMode::Incremental } else { ReadMode::Full },
            cursor: settings.cursor().cloned(),
            start: settings.incremental.and_then(|incremental| incremental.start),
            write_mode: settings.write_mode,
            destination: job.destination.to_string(),
            into: choice.into,
            schema: job.schema.clone(),
            preserve_schemas: job.preserves_schemas(),
            state_schema: job.state_schema.clone(),
            variables: Values::new(),
        }
    }

    pub fn is_incremental(&self) -> bool {
        self.mode == ReadMode::Incremental
    }

    /// The fields of a definition in which the two differ.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let (own, other) = (serde_json::json!(self), serde_json::json!(other));
        let fields = own.as_object().into_iter().flatten().filter(|(field, _)| *field != "variables");
        fields.filter(|(field, value)| other[field.as_str()] != **value).map(|(field, _)| field.clone()).collect()
    }

    pub fn with_any_schema(self) -> Self {
        let bare = |table: String| TableName::new(None, &TableName::parse(&table).name).to_string();
        Self { table: self.table.map(bare), ..self }
    }

    /// A schema that is left out may be any.
    pub fn may_have_destination_of(&self, other: &Self) -> bool {
        let schemas = self.schema.as_ref().zip(other.schema.as_ref());
        self.destination == other.destination && schemas.is_none_or(|(one, other)| one == other)
    }
}

/// Names a stream by its destination as far as a definition shows that, so that an edit can find it.
pub fn stream_label(job: &Replicate, entry: &TableOptions, table: &TableName) -> String {
    match &entry.choice.into {
        Some(into) => into.clone(),
        None if job.preserves_schemas() => table.to_string(),
        None => TableName::new(None, &table.name).to_string(),
    }
}

/// The item with this label or, failing that, the only one whose label may be another spelling of it.
pub fn find_by_label<T>(
    items: impl Iterator<Item = T> + Clone,
    wanted: &str,
    label: impl Fn(&T) -> String,
) -> Option<T> {
    let parsed = TableName::parse(wanted);
    items.clone().find(|item| label(item) == wanted).or_else(|| {
        let mut alike = items.filter(|item| TableName::parse(&label(item)).may_be(&parsed));
        alike.next().filter(|_| alike.next().is_none())
    })
}

/// The records of one step.
#[derive(Debug, Default)]
pub struct StepSync {
    /// Of a stream that has no record.
    pub generation: i64,
    pub records: Vec<SyncRecord>,
}

impl StepSync {
    /// A record that no run has written yet has the definition's spelling, which may not be the catalog's.
    pub fn record(&self, label: &str) -> Option<&SyncRecord> {
        let candidates = self
            .records
            .iter()
            .filter(|record| record.stream == label || !matches!(record.standing, Standing::Synced(_)));
        find_by_label(candidates, label, |record| record.stream.clone())
    }
}
