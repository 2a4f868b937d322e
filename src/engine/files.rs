//! A source whose tables are files. They are found by path, and only a look at all their rows tells their columns.

use async_trait::async_trait;

use super::Result;
use crate::model::file_options::{FileOptions, FileReading};
use crate::model::table::Table;
use crate::model::table_name::TableName;
use crate::model::types::LogicalType;

/// The shape of a column whose type follows from its values, and so may change with them.
pub const INFERRED: &str = "inferred";

/// Whether an inferred column may take the wider type though no database promises to keep its values: a decimal that
/// came from text can go back to it.
pub fn spells_alike(narrow: LogicalType, wide: LogicalType) -> bool {
    matches!((narrow, wide), (LogicalType::Decimal(Some(_)), LogicalType::TEXT))
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct FoundFile {
    pub key: String,
    pub etag: String,
    pub bytes: u64,
}

/// What the files of one stream are read as.
#[derive(Debug, Clone, Default)]
pub struct Wishes {
    /// Its path or pattern.
    pub stream: String,
    pub options: FileOptions,
    /// The only columns that matter.
    pub columns: Option<Vec<String>>,
    pub existing: Vec<ExistingColumn>,
    /// Whether a column that was inferred before may take a wider type.
    pub may_widen: bool,
    /// Bad rows will be set aside, so they do not count.
    pub rejects: bool,
}

/// A column that the destination has. Values are read as its type.
#[derive(Debug, Clone)]
pub struct ExistingColumn {
    pub name: String,
    pub logical: LogicalType,
    /// Its type is not its owner's choice.
    pub was_inferred: bool,
}

#[async_trait]
pub trait FileSource: Send + Sync {
    /// The files that a path or a pattern names, in the order of their keys.
    async fn find(&self, pattern: &str) -> Result<Vec<FoundFile>>;

    /// A tag that changes only with the content, where the file's own may change without it.
    async fn content_tag(&self, file: &FoundFile) -> Result<Option<String>>;

    /// The sheets that hold something. Empty for a file that is no workbook.
    async fn sheets(&self, file: &FoundFile, reading: &FileReading) -> Result<Vec<String>>;

    /// Describes the files as one table, which can then be read under this name. It comes with warnings.
    async fn describe_files(
        &self,
        name: TableName,
        files: &[FoundFile],
        wishes: Wishes,
    ) -> Result<(Table, Vec<String>)>;
}
