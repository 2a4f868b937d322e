//! What a stream commits with its rows. Destinations keep it as text, and never look inside.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::cursor::{CursorKind, Position, Transactions};
use super::hash_list::Digest;
use super::{Error, Result};
use crate::model::sync_record::{KnownColumn, LoadedFile, Standing, SyncRecord};

/// A stream's latest publish, as its destination has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StreamState {
    pub run: String,
    pub rows_written: u64,
    pub note: String,
    /// Changes with each repair of the table, which brings rows that no ledger has.
    pub repairs: String,
}

/// What the owner of a repair's streams starts with.
pub const REPAIR_OWNER: &str = "repair/";

/// Makes the states of `owner` from its rows and those of repairs, each as its owner, stream, run, count and note.
pub fn states_of(owner: &str, mut rows: Vec<[String; 5]>) -> States {
    rows.sort();
    let mut repairs = HashMap::<_, String>::new();
    for [_, stream, run, ..] in rows.iter().filter(|[own, ..]| own != owner) {
        repairs.entry(stream.clone()).or_default().push_str(run);
    }
    let state = |[_, stream, run, written, note]: [String; 5]| {
        let repairs = repairs.remove(&stream).unwrap_or_default();
        (stream, StreamState { run, rows_written: written.parse().unwrap_or(0), note, repairs })
    };
    rows.into_iter().filter(|[own, ..]| own == owner).map(state).collect()
}

/// By stream.
pub type States = HashMap<String, StreamState>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Note {
    pub receipt: Receipt,
    pub generation: i64,
    /// The source's columns as they were loaded.
    pub columns: Vec<KnownColumn>,
    pub repairs: String,
    pub cursor: Option<CursorNote>,
    /// The files whose rows the table has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<LoadedFile>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Receipt {
    pub rows_read: u64,
    /// Only the publish knows it, so it is kept beside the note.
    #[serde(skip)]
    pub rows_written: u64,
    pub rows_rejected: u64,
    pub rows_deleted: u64,
    /// What the service is to know of the stream from now on.
    pub record: Option<SyncRecord>,
}

/// Every row below the floor has been delivered. The ledger lists those at or above it, or without a cursor, that have.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CursorNote {
    pub column: String,
    pub kind: CursorKind,
    pub floor: Option<Position>,
    /// No row in the ledger has a higher cursor.
    pub highest: Option<Position>,
    /// The rows below this were left out on purpose.
    pub since: Option<Position>,
    pub pending: Option<PendingFloor>,
    pub ledger: Digest,
    /// The columns that its hashes cover, each with the form in which its values were hashed.
    pub hashed: Vec<(String, String)>,
}

/// A floor that holds once the transactions that were open when it was seen have ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PendingFloor {
    pub floor: Position,
    /// `None` where the source could not list them.
    pub open: Option<Transactions>,
    /// By the source's clock.
    pub seen_at: Position,
}

#[derive(Serialize, Deserialize)]
enum Versioned {
    #[serde(rename = "v1")]
    V1(Note),
}

impl Note {
    /// The record gets its list of files only now, so that the text has it once.
    pub fn receipt(&self, rows_written: u64) -> Receipt {
        let mut receipt = Receipt { rows_written, ..self.receipt.clone() };
        if let Some(SyncRecord { standing: Standing::Synced(progress), .. }) = &mut receipt.record {
            progress.files.clone_from(&self.files);
        }
        receipt
    }

    pub fn into_text(self) -> Result<String> {
        serde_json::to_string(&Versioned::V1(self)).map_err(|error| Error::refused(error.to_string()))
    }
}

impl StreamState {
    pub fn read(&self) -> Result<Note> {
        let unreadable = |_| Error::refused("its checkpoint in the destination is damaged, or from a later release");
        let Versioned::V1(mut note) = serde_json::from_str(&self.note).map_err(unreadable)?;
        note.receipt = note.receipt(self.rows_written);
        Ok(note)
    }
}
