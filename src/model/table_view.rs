//! Tables as the API shows them.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::list::{Sort, SortKey};
use super::table::{CatalogEntry, KeyAction, Table, TableKind};
use super::table_name::TableName;
use super::word_enum;

#[derive(Debug, Serialize, ToSchema)]
pub struct TableSummary {
    /// The name to use in a pipeline or a path.
    #[schema(example = "public.orders")]
    pub full_name: String,
    #[schema(required)]
    pub schema: Option<String>,
    pub name: String,
    pub kind: TableKind,
    #[schema(required)]
    pub estimated_rows: Option<u64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TableDescription {
    #[serde(flatten)]
    pub summary: TableSummary,
    pub columns: Vec<ColumnDescription>,
    /// Empty where there is none.
    pub primary_key: Vec<String>,
    pub indexes: Vec<IndexDescription>,
    pub foreign_keys: Vec<ForeignKeyDescription>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ColumnDescription {
    pub name: String,
    /// The type as the database declares it.
    #[serde(rename = "type")]
    #[schema(example = "numeric(12,2)")]
    pub native_type: String,
    /// The kind of value, in the same words for every engine.
    #[schema(example = "decimal")]
    pub logical_type: String,
    pub nullable: bool,
    #[schema(required)]
    pub default: Option<String>,
    pub auto_increment: bool,
    pub generated: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct IndexDescription {
    pub name: String,
    pub unique: bool,
    /// Keys that are expressions are left out.
    pub columns: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ForeignKeyDescription {
    pub name: String,
    pub columns: Vec<String>,
    pub references_table: String,
    pub references_columns: Vec<String>,
    pub on_delete: KeyAction,
    pub on_update: KeyAction,
}

word_enum! {
    pub enum TableSort { Name }
}

impl SortKey for TableSort {
    const DEFAULT: Sort<Self> = Sort { key: Self::Name, descending: false };
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TableFilter {
    #[serde(default)]
    pub schema: Vec<String>,
    #[serde(default)]
    pub kind: Vec<TableKind>,
}

impl TableSummary {
    fn new(table: TableName, kind: TableKind, estimated_rows: Option<u64>) -> Self {
        Self { full_name: table.to_string(), schema: table.schema, name: table.name, kind, estimated_rows }
    }
}

impl From<CatalogEntry> for TableSummary {
    fn from(entry: CatalogEntry) -> Self {
        Self::new(entry.name, entry.kind, entry.estimated_rows)
    }
}

impl From<Table> for TableDescription {
    fn from(table: Table) -> Self {
        let primary_key = table.key_columns();
        let columns = table.columns.into_iter().map(|column| ColumnDescription {
            name: column.name,
            native_type: column.native.declared,
            logical_type: column.logical.to_string(),
            nullable: column.nullable,
            default: column.default.map(|default| default.sql),
            auto_increment: column.auto_id.is_some(),
            generated: column.generated.is_some(),
        });
        let indexes = table.indexes.into_iter().map(|index| IndexDescription {
            columns: index.column_names(),
            name: index.name,
            unique: index.unique,
        });
        let foreign_keys = table.foreign_keys.into_iter().map(|key| ForeignKeyDescription {
            name: key.name,
            columns: key.columns,
            references_table: key.parent.to_string(),
            references_columns: key.parent_columns,
            on_delete: key.on_delete,
            on_update: key.on_update,
        });
        Self {
            summary: TableSummary::new(table.name, table.kind, table.estimated_rows),
            columns: columns.collect(),
            primary_key,
            indexes: indexes.collect(),
            foreign_keys: foreign_keys.collect(),
        }
    }
}
