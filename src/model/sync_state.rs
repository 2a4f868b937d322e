//! Sync state, as the API shows and changes it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::account::{Actor, Role};
use super::stream_options::{CursorValue, WriteMode};
use super::word_enum;

#[derive(Debug, Serialize, ToSchema)]
pub struct SyncState {
    /// The incremental streams of the active version. Those that a pattern finds show after their first run.
    pub streams: Vec<StreamState>,
    /// The latest reset or setting of a cursor, of any stream.
    #[schema(required)]
    pub last_reset: Option<Reset>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct StreamState {
    pub step_id: Uuid,
    /// The step's name.
    pub step: String,
    /// The entry's `into`, or else the table's name.
    #[schema(example = "orders")]
    pub stream: String,
    /// Null for a query.
    #[schema(required, example = "public.orders")]
    pub table: Option<String>,
    /// The table that the last run loaded.
    #[schema(required)]
    pub into: Option<String>,
    pub write_mode: WriteMode,
    /// Null for a stream of files.
    #[schema(required)]
    pub cursor_column: Option<String>,
    /// The highest cursor that has been delivered, or the one that was set. Null before the first row and after a reset.
    #[schema(required, example = "2026-01-31 10:00:00.5+00:00")]
    pub cursor: Option<String>,
    /// The next run reads from here, and skips what it has delivered. Null where it reads from `start`.
    #[schema(required)]
    pub next_read_from: Option<String>,
    /// The files that have been loaded, and are not loaded again while they stay the same.
    pub files: Vec<ProcessedFile>,
    #[schema(required)]
    pub last_run_id: Option<Uuid>,
    #[schema(required)]
    pub synced_at: Option<DateTime<Utc>>,
    #[schema(required)]
    pub last_reset: Option<Reset>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ProcessedFile {
    #[schema(example = "in/orders-1.csv")]
    pub key: String,
    /// In a `files` connection, a hash of the content.
    pub etag: String,
    pub bytes: u64,
    pub processed_at: DateTime<Utc>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Reset {
    pub by: Actor,
    /// The role that they had then.
    pub role: Role,
    pub at: DateTime<Utc>,
    #[schema(required)]
    pub reason: Option<String>,
    /// Null where it was for all.
    #[schema(required)]
    pub streams: Option<Vec<String>>,
    /// The value, where a cursor was set.
    #[schema(required)]
    pub cursor: Option<String>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct ResetRequest {
    /// Streams by their name, source table or destination table. By default, all.
    #[schema(min_items = 1, max_items = 10000)]
    pub streams: Option<Vec<String>>,
    /// Keeps to one step, by its name or id.
    pub step: Option<String>,
    #[schema(max_length = 512)]
    pub reason: Option<String>,
    /// Needed for an `append` stream, whose rows would be added a second time.
    #[serde(default)]
    pub allow_duplicates: bool,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct CursorChange {
    /// Its name, source table or destination table.
    #[schema(example = "orders")]
    pub stream: String,
    /// The step's name or id, where several have such a stream.
    pub step: Option<String>,
    /// The next run delivers every row whose cursor is this or higher, or NULL.
    pub cursor: CursorValue,
    #[schema(max_length = 512)]
    pub reason: Option<String>,
    /// Needed for an `append` stream, whose rows would be added a second time.
    #[serde(default)]
    pub allow_duplicates: bool,
}

word_enum! {
    /// `keep` goes on from where the changed streams are. `reset` makes them, and no others, read everything.
    pub enum SyncChoice { Keep, Reset }
}

/// What is to become of the state of streams that a definition changes.
#[derive(Debug, Default, Deserialize, ToSchema)]
pub struct SyncDecision {
    pub sync_state: Option<SyncChoice>,
    /// Needed to reset an `append` stream, whose rows would be added a second time.
    #[serde(default)]
    pub allow_duplicates: bool,
}

/// A stream that is in the way of a request.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct StreamChange {
    pub step: String,
    pub stream: String,
    /// The settings that differ from those under which its state was saved.
    #[schema(example = json!(["cursor", "where"]))]
    pub changed: Vec<String>,
}
