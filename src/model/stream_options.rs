//! What a `replicate` step sets for all its tables, and a table may set for itself.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fault::Fault;
use super::file_options::FileOptions;
use super::word_enum;

const DEFAULT_DELETED_COLUMN: &str = "_deleted_at";
const DEFAULT_MAX_REJECTS: u32 = 1000;

word_enum! {
    /// `append` adds the rows. `merge` updates by key and inserts the rest. `update` changes only the keys that
    /// are there. `truncate` replaces the rows, and the table keeps its views, grants and indexes. `drop`
    /// recreates the table.
    pub enum WriteMode { Append, Merge, Update, Truncate, Drop }
}

impl WriteMode {
    pub fn is_keyed(self) -> bool {
        matches!(self, Self::Merge | Self::Update)
    }

    pub fn keeps_rows(self) -> bool {
        !matches!(self, Self::Truncate | Self::Drop)
    }
}

word_enum! {
    /// `full` reads every row on each run. `incremental` delivers the rows that are new or changed, by `cursor`,
    /// or the files that have not been loaded.
    pub enum ReadMode { Full, Incremental }
}

word_enum! {
    /// What becomes of a destination row whose key the source no longer has. `mark` sets its `deleted_column`.
    pub enum DetectDeletes { Off, Remove, Mark }
}

word_enum! {
    /// `evolve` adds columns, fills them for existing rows, and widens types. `fail` stops the stream until the
    /// destination has been changed to match. `ignore` leaves new columns out and the destination as it is.
    #[derive(Default)]
    pub enum OnSchemaChange { #[default] Evolve, Fail, Ignore }
}

word_enum! {
    /// Whether a row that the destination can't take fails its stream, or is set aside with its reason.
    pub enum OnRowError { Fail, Reject }
}

/// An integer, or a date or time such as `2026-01-31` or `2026-01-31T10:00:00Z`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum CursorValue {
    Integer(i64),
    Text(String),
}

impl fmt::Display for CursorValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => number.fmt(f),
            Self::Text(text) => text.trim().fmt(f),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StreamOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<ReadMode>,
    /// For `incremental`: a timestamp, date or integer column that rises as rows are added or changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1)]
    pub cursor: Option<String>,
    /// For `incremental`: the first load leaves out rows whose cursor is below this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<CursorValue>,
    /// For `incremental`: how far below the highest cursor a new row may still appear, in seconds or, for an integer
    /// cursor, in its own units. Open transactions are tracked apart from this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 1000000000)]
    pub lookback: Option<u32>,
    /// With `merge` and `update`, a column by which an older row never replaces a newer one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1)]
    pub newer_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detect_deletes: Option<DetectDeletes>,
    /// For `detect_deletes: mark`: a time or a flag in the destination. It is added if missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, default = "_deleted_at")]
    pub deleted_column: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_schema_change: Option<OnSchemaChange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_row_error: Option<OnRowError>,
    /// For `on_row_error: reject`: a stream with more bad rows than this in one run fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 1000000, default = 1000)]
    pub max_rejects: Option<u32>,
    #[serde(flatten)]
    pub files: FileOptions,
}

/// One stream's options, with the step's and the defaults filled in.
#[derive(Debug, Clone)]
pub struct StreamSettings {
    pub write_mode: WriteMode,
    pub incremental: Option<Incremental>,
    pub newer_by: Option<String>,
    pub deletes: Option<Deletes>,
    pub on_schema_change: OnSchemaChange,
    /// Present where bad rows are set aside.
    pub max_rejects: Option<u32>,
    pub files: FileOptions,
}

impl StreamSettings {
    pub fn cursor(&self) -> Option<&String> {
        self.incremental.as_ref()?.cursor.as_ref()
    }
}

#[derive(Debug, Clone)]
pub struct Incremental {
    /// Absent for files.
    pub cursor: Option<String>,
    pub start: Option<CursorValue>,
    pub lookback: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Deletes {
    Remove,
    /// With the column's name.
    Mark(String),
}

impl StreamOptions {
    pub fn settings(&self, step: &Self, write_mode: WriteMode) -> StreamSettings {
        let incremental = (self.mode.or(step.mode) == Some(ReadMode::Incremental)).then(|| Incremental {
            cursor: self.cursor.clone().or(step.cursor.clone()),
            start: self.start.clone().or(step.start.clone()),
            lookback: self.lookback.or(step.lookback),
        });
        let deleted_column = self.deleted_column.as_deref().or(step.deleted_column.as_deref());
        let deletes = match self.detect_deletes.or(step.detect_deletes).filter(|_| write_mode.keeps_rows()) {
            None | Some(DetectDeletes::Off) => None,
            Some(DetectDeletes::Remove) => Some(Deletes::Remove),
            Some(DetectDeletes::Mark) => Some(Deletes::Mark(deleted_column.unwrap_or(DEFAULT_DELETED_COLUMN).into())),
        };
        let rejects = self.on_row_error.or(step.on_row_error) == Some(OnRowError::Reject);
        StreamSettings {
            write_mode,
            incremental,
            newer_by: self.newer_by.clone().or(step.newer_by.clone()).filter(|_| write_mode.is_keyed()),
            deletes,
            on_schema_change: self.on_schema_change.or(step.on_schema_change).unwrap_or_default(),
            max_rejects: rejects.then(|| self.max_rejects.or(step.max_rejects).unwrap_or(DEFAULT_MAX_REJECTS)),
            files: self.files.or(&step.files),
        }
    }

    /// The options that are set, and that would have no effect on any of the streams.
    pub fn faults(&self, streams: &[StreamSettings]) -> Vec<Fault> {
        type Applies = fn(&StreamSettings) -> bool;
        let incremental: (Applies, _) = (|stream| stream.incremental.is_some(), "`mode: incremental`");
        let detects = self.detect_deletes.is_some_and(|detect| detect != DetectDeletes::Off);
        let rules: [(_, _, (Applies, _)); 8] = [
            ("cursor", self.cursor.is_some(), incremental),
            ("start", self.start.is_some(), incremental),
            ("lookback", self.lookback.is_some(), incremental),
            ("newer_by", self.newer_by.is_some(), (|s| s.write_mode.is_keyed(), "the write mode `merge` or `update`")),
            (
                "detect_deletes",
                detects,
                (|s| s.write_mode.keeps_rows(), "the write mode `merge`, `update` or `append`"),
            ),
            (
                "deleted_column",
                self.deleted_column.is_some(),
                (|s| matches!(s.deletes, Some(Deletes::Mark(_))), "`detect_deletes: mark`"),
            ),
            (
                "on_schema_change",
                self.on_schema_change.is_some_and(|choice| choice != OnSchemaChange::Evolve),
                (|s| s.write_mode != WriteMode::Drop, "a write mode other than `drop`, which recreates the table"),
            ),
            ("max_rejects", self.max_rejects.is_some(), (|s| s.max_rejects.is_some(), "`on_row_error: reject`")),
        ];
        let idle = rules.into_iter().filter(|(_, is_set, (applies, _))| *is_set && !streams.iter().any(applies));
        idle.map(|(field, _, (_, needed))| Fault::new(format!("/{field}"), format!("`{field}` needs {needed}")))
            .chain(self.files.faults())
            .collect()
    }
}
