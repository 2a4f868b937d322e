//! Datasets, as the API shows and takes them.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::connection::ConnectionType;
use super::stream_options::WriteMode;
use super::table_view::TableDescription;
use super::word_enum;

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct DatasetSummary {
    pub id: Uuid,
    pub name: String,
    /// It rises with each upload and dump.
    pub revision: i64,
    pub table_count: u64,
    pub rows: u64,
    /// The size of its Parquet files.
    pub bytes: u64,
    /// Of the latest dump. Null where there has been none.
    #[schema(required)]
    pub source: Option<DumpSource>,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

/// Where a dump came from. One from another dataset has that dataset's connection.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DumpSource {
    /// The connection's name at the time.
    #[schema(example = "shop")]
    pub connection: String,
    #[serde(rename = "type")]
    pub kind: ConnectionType,
    pub run_id: Uuid,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Dataset {
    #[serde(flatten)]
    pub summary: DatasetSummary,
    pub tables: Vec<DatasetTable>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct DatasetTable {
    #[serde(flatten)]
    pub description: TableDescription,
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Uploaded {
    #[serde(flatten)]
    pub table: DatasetTable,
    pub rows_written: u64,
    /// What was done to read the file, such as leaving out a title.
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub is_new: bool,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UploadQuery {
    /// By default `drop`, which replaces the table.
    pub write_mode: Option<WriteMode>,
    /// A column of the table's key. Repeat it for each.
    #[serde(default)]
    pub key: Vec<String>,
    /// A column to take. Repeat it for each. By default, all.
    #[serde(default)]
    pub columns: Vec<String>,
    /// A column's type, as `name:type`. Repeat it for each.
    #[serde(default)]
    #[param(example = json!(["zip:text"]))]
    pub types: Vec<String>,
}

/// A row's values by column. Decimals are text, so that no client rounds them, and bytes are `\x` and hex.
#[derive(Debug, Serialize, ToSchema)]
#[schema(value_type = Object)]
pub struct DatasetRow(pub Box<RawValue>);

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RowQuery {
    /// A page of wide rows has fewer.
    #[param(minimum = 1, maximum = 10000, default = 100)]
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    /// Also gives the number of rows.
    #[serde(default)]
    pub total: bool,
}

word_enum! {
    #[derive(Default)]
    pub enum TableFormat { #[default] Csv, Jsonl, Parquet }
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TableDownload {
    #[serde(default)]
    pub format: TableFormat,
    /// For CSV. With false it is written for machines: exact, with no byte-order mark, and with formulas as they are.
    #[param(default = true)]
    pub spreadsheet: Option<bool>,
}
