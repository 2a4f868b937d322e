//! The `verify` job's definition, and what it finds.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::place::Place;
use super::replicate::{Replicate, TableChoice, TableEntry, TableOptions, ZeroDates};
use super::stream_options::{DetectDeletes, OnSchemaChange, StreamOptions, WriteMode};

/// Compares tables, views and queries with their copies. A difference fails the step, unless it is repaired.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Verify {
    pub source: Place,
    /// Without `repair` it may be read-only.
    pub destination: Place,
    #[schema(min_items = 1, max_items = 10000, example = json!(["public.customers", "sales.*"]))]
    pub tables: Vec<VerifiedTable>,
    /// Names and patterns that the patterns in `tables` leave out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 10000)]
    pub exclude: Vec<String>,
    /// Inserts the missing rows, updates the different ones and deletes the extra ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(default = false)]
    pub repair: Option<bool>,
    /// The destination schema that has the tables. By default, the connection's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1)]
    pub schema: Option<String>,
    /// Looks for each table in a schema named like its source's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preserve_schemas: Option<bool>,
    /// For `repair`: the destination schema for receipts and staging.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1)]
    pub state_schema: Option<String>,
    /// Rows that are marked as deleted in this column of the destination count as absent, and a repair marks extra
    /// rows rather than deleting them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1)]
    pub deleted_column: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zero_dates: Option<ZeroDates>,
    /// How many tables are compared at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 64, default = 4)]
    pub concurrency: Option<u32>,
}

/// A table's name, a pattern with `*`, or a table or query with options.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum VerifiedTable {
    Name(String),
    Options(Box<TableChoice>),
}

impl Verify {
    pub fn repairs(&self) -> bool {
        self.repair.unwrap_or(false)
    }

    /// The copy that would make the destination equal to the source.
    pub fn as_copy(&self) -> Replicate {
        let entry = |table: &VerifiedTable| match table.clone() {
            VerifiedTable::Name(name) => TableEntry::Name(name),
            VerifiedTable::Options(choice) => {
                TableEntry::Options(Box::new(TableOptions { choice: *choice, ..TableOptions::default() }))
            }
        };
        let deletes = if self.deleted_column.is_some() { DetectDeletes::Mark } else { DetectDeletes::Remove };
        let tables = self.tables.iter().map(entry).collect();
        Replicate {
            exclude: self.exclude.clone(),
            options: StreamOptions {
                detect_deletes: Some(deletes),
                deleted_column: self.deleted_column.clone(),
                on_schema_change: Some(OnSchemaChange::Fail),
                ..StreamOptions::default()
            },
            schema: self.schema.clone(),
            preserve_schemas: self.preserve_schemas,
            state_schema: self.state_schema.clone(),
            zero_dates: self.zero_dates,
            concurrency: self.concurrency,
            ..Replicate::new(self.source.clone(), self.destination.clone(), tables, WriteMode::Merge)
        }
    }
}

/// How a table differed from its source, before any repair.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Comparison {
    pub source_rows: u64,
    /// Without the rows that are marked as deleted.
    pub destination_rows: u64,
    /// Rows that only the source has.
    pub missing: u64,
    /// Rows that only the destination has, or that it has more often.
    pub extra: u64,
    /// Keys whose rows differ in a value.
    pub different: u64,
}

impl Comparison {
    pub fn is_equal(&self) -> bool {
        self.missing + self.extra + self.different == 0
    }
}
