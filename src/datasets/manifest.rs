//! What one revision of a dataset holds.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::engine::catalog::Directory;
use crate::engine::{Error, Result};
use crate::model::dataset::{DatasetTable, DumpSource};
use crate::model::table::{CatalogEntry, Table};
use crate::model::table_name::TableName;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub source: Option<DumpSource>,
    /// In the order of their names.
    pub tables: Vec<StoredTable>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredTable {
    /// As its source had it, with its keys and original types.
    pub definition: Table,
    /// Changes with its rows.
    pub version: Uuid,
    /// In the order of the rows. One may lack a column, or have it in a narrower type, if that changed later.
    pub parts: Vec<Part>,
}

/// A Parquet file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Part {
    /// Inside the dataset's folder.
    pub key: String,
    pub rows: u64,
    pub bytes: u64,
    /// The columns that it has as text, since Parquet's own type can't hold one of their values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub as_text: Vec<String>,
}

#[derive(Serialize, Deserialize)]
enum Versioned<M> {
    #[serde(rename = "v1")]
    V1(M),
}

impl Manifest {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let unreadable = |_| Error::refused("the dataset's manifest is damaged, or from a later release");
        serde_json::from_slice(bytes).map(|Versioned::V1(manifest)| manifest).map_err(unreadable)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(&Versioned::V1(self)).map_err(|error| Error::refused(error.to_string()))
    }

    fn place_of(&self, name: &TableName) -> Result<usize, usize> {
        self.tables.binary_search_by(|own| own.definition.name.cmp(name))
    }

    pub fn table(&self, name: &TableName) -> Option<&StoredTable> {
        self.tables.get(self.place_of(name).ok()?)
    }

    pub fn put(&mut self, table: StoredTable) {
        match self.place_of(&table.definition.name) {
            Ok(place) => self.tables[place] = table,
            Err(place) => self.tables.insert(place, table),
        }
    }

    /// A name without a schema finds the only table that has it, or else the one in `public`.
    pub fn entries(&self) -> Vec<CatalogEntry> {
        let mut namesakes = HashMap::<&str, usize>::new();
        for table in &self.tables {
            *namesakes.entry(&table.definition.name.name).or_default() += 1;
        }
        let entry = |table: &StoredTable| {
            let Table { name, kind, .. } = &table.definition;
            let visible = matches!(name.schema.as_deref(), None | Some("public")) || namesakes[name.name.as_str()] == 1;
            CatalogEntry { name: name.clone(), kind: *kind, visible, system: false, estimated_rows: Some(table.rows()) }
        };
        self.tables.iter().map(entry).collect()
    }

    /// By a name as users write it.
    pub fn find(&self, text: &str) -> Option<&StoredTable> {
        self.table(&Directory::new(self.entries()).find(text).ok()?.name)
    }

    pub fn file_keys(&self) -> impl Iterator<Item = &String> {
        self.tables.iter().flat_map(|table| &table.parts).map(|part| &part.key)
    }
}

impl StoredTable {
    pub fn rows(&self) -> u64 {
        self.parts.iter().map(|part| part.rows).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes).sum()
    }

    pub fn described(&self) -> Table {
        // Rows take several times their compressed size, which is what splitting the work goes by.
        Table { estimated_rows: Some(self.rows()), bytes: 4 * self.bytes(), ..self.definition.clone() }
    }

    pub fn view(&self) -> DatasetTable {
        DatasetTable { description: self.described().into(), rows: self.rows(), bytes: self.bytes() }
    }
}
