//! Where a job's rows come from, or go.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::word_enum;

word_enum! {
    /// `new` makes a dataset on each run, whose name starts with the given one. `overwrite` replaces the whole
    /// dataset. `merge` updates its tables by key, and keeps the others.
    pub enum DumpMode { New, Overwrite, Merge }
}

/// A connection's name, or a dataset.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Place {
    Connection(String),
    Dataset(DatasetPlace),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DatasetPlace {
    /// Its name, which may hold variables.
    #[schema(min_length = 1, max_length = 255, example = "{pipeline:dump.dataset}")]
    pub dataset: String,
    /// For a destination. Without it, `write_mode` says what becomes of each table, and the others stay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<DumpMode>,
}

impl Place {
    pub fn connection(&self) -> Option<&str> {
        if let Self::Connection(name) = self { Some(name) } else { None }
    }

    pub fn connection_mut(&mut self) -> Option<&mut String> {
        if let Self::Connection(name) = self { Some(name) } else { None }
    }

    pub fn dataset(&self) -> Option<&DatasetPlace> {
        if let Self::Dataset(dataset) = self { Some(dataset) } else { None }
    }

    pub fn dump_mode(&self) -> Option<DumpMode> {
        self.dataset()?.mode
    }
}

/// No connection's name holds a slash.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connection(name) => f.write_str(name),
            Self::Dataset(place) => write!(f, "datasets/{}", place.dataset),
        }
    }
}
