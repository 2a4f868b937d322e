//! What a catalog says about a table. Datasets' manifests store these types.

use serde::{Deserialize, Serialize};

use super::table_name::TableName;
use super::types::{LogicalType, NativeType, UserType};
use super::word_enum;

word_enum! {
    pub enum TableKind { Table, PartitionedTable, Partition, View, MaterializedView, ForeignTable }
}

#[derive(Debug, Clone)]
pub struct CatalogEntry {
    pub name: TableName,
    pub kind: TableKind,
    /// Whether the name alone, without its schema, finds it.
    pub visible: bool,
    /// Whether it belongs to the engine or an extension rather than to the user.
    pub system: bool,
    pub estimated_rows: Option<u64>,
}

impl CatalogEntry {
    pub fn matches_patterns(&self) -> bool {
        matches!(self.kind, TableKind::Table | TableKind::PartitionedTable) && !self.system && !self.name.is_internal()
    }
}

/// Native types and expressions are in the SQL of the engine that has the table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Table {
    pub name: TableName,
    pub kind: TableKind,
    pub columns: Vec<Column>,
    pub primary_key: Option<Index>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    pub constraints: Vec<Constraint>,
    /// The types that the columns need, each after those that it builds on.
    pub user_types: Vec<UserType>,
    /// The engine's own clauses after the column list.
    pub options: Vec<String>,
    /// What the table has, beside its attachments, that no copy gets.
    pub uncopied: Vec<String>,
    pub dependents: Vec<Dependent>,
    /// The partitions or inheriting tables, at every depth, whose rows show in this one.
    pub descendants: Vec<TableName>,
    /// What is attached to the table and would be lost with it, such as triggers.
    pub attachments: Vec<String>,
    pub access: Access,
    pub estimated_rows: Option<u64>,
    /// The size on disk, for splitting and ordering the work.
    pub bytes: u64,
    /// Present where its SQL is not that of the catalog that describes it.
    pub provenance: Option<Provenance>,
}

/// The engine in whose SQL a table is defined.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    pub engine: String,
    pub dialect: String,
}

impl Table {
    pub fn new(name: TableName, kind: TableKind, columns: Vec<Column>) -> Self {
        Self {
            name,
            kind,
            columns,
            primary_key: None,
            indexes: Vec::new(),
            foreign_keys: Vec::new(),
            constraints: Vec::new(),
            user_types: Vec::new(),
            options: Vec::new(),
            uncopied: Vec::new(),
            dependents: Vec::new(),
            descendants: Vec::new(),
            attachments: Vec::new(),
            access: Access::ALL,
            estimated_rows: None,
            bytes: 0,
            provenance: None,
        }
    }

    /// Whether it has inheriting tables, whose rows its own keys do not cover.
    pub fn is_inherited(&self) -> bool {
        self.kind == TableKind::Table && !self.descendants.is_empty()
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn key_columns(&self) -> Vec<String> {
        self.primary_key.iter().flat_map(Index::column_names).collect()
    }

    pub fn all_indexes(&self) -> impl Iterator<Item = &Index> {
        self.primary_key.iter().chain(&self.indexes)
    }

    /// Whether an index keeps exactly these columns unique, in any order.
    pub fn is_unique(&self, columns: &[String]) -> bool {
        self.all_indexes().any(|index| {
            index.unique
                && index.plain
                && index.columns.len() == columns.len()
                && index.columns.iter().all(|part| columns.contains(&part.name))
        })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub logical: LogicalType,
    pub native: NativeType,
    pub nullable: bool,
    /// In the engine's SQL, where it is not the default.
    pub collation: Option<String>,
    pub default: Option<ColumnDefault>,
    pub auto_id: Option<AutoId>,
    pub generated: Option<Generated>,
    /// The engine's own further clauses, such as `ON UPDATE`.
    pub clauses: Vec<String>,
    /// Where the engine gives each column of a table a number that it keeps through renames.
    pub number: Option<usize>,
}

impl Column {
    pub fn new(name: &str, logical: LogicalType, native: NativeType) -> Self {
        Self {
            name: name.to_owned(),
            logical,
            native,
            nullable: true,
            collation: None,
            default: None,
            auto_id: None,
            generated: None,
            clauses: Vec::new(),
            number: None,
        }
    }

    /// Whether it may take two different spellings for one value.
    pub fn compares_loosely(&self) -> bool {
        self.collation.is_some() || self.logical == LogicalType::Other
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ColumnDefault {
    pub sql: String,
    /// Its meaning, where other engines can have the same.
    pub portable: Option<PortableDefault>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortableDefault {
    /// The value's text.
    Literal(String),
    Now,
}

/// A column that numbers new rows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AutoId {
    /// An insert may not give a value of its own.
    pub always: bool,
    /// It is a plain column whose default draws from a sequence.
    pub by_default_value: bool,
    /// Ids of deleted rows are not given out again.
    pub never_reused: bool,
    /// The highest id that has been given out, as far as the login can see.
    pub highest: i64,
    /// The name of a sequence that belongs to the column.
    pub sequence: Option<String>,
    /// The sequence that it draws from, in the engine's SQL.
    pub counter: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Generated {
    /// The clause that defines it.
    pub clause: String,
    /// Whether another server of the engine is sure to compute the same.
    pub portable: bool,
}

impl Generated {
    /// Types may live in other schemas on the two sides, so qualifiers are left out of the comparison.
    pub fn same_formula(&self, other: &Self) -> bool {
        let bare = |clause: &str| -> String {
            let unqualified = |cast: &str| {
                let name_ends = cast.find([')', ' ', ',']).unwrap_or(cast.len());
                cast[cast[..name_ends].rfind('.').map_or(0, |dot| dot + 1)..].to_owned()
            };
            let (first, casts) = clause.split_once("::").unwrap_or((clause, ""));
            let whole: String = [first.to_owned()].into_iter().chain(casts.split("::").map(unqualified)).collect();
            whole.replace(" STORED", "").replace(" VIRTUAL", "").split_whitespace().collect()
        };
        self.portable && bare(&self.clause) == bare(&other.clause)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub unique: bool,
    /// The keys that are bare columns.
    pub columns: Vec<IndexColumn>,
    /// Whether `columns` says it all: no expression, condition or special method.
    pub plain: bool,
    /// What follows the table's name in the engine's `CREATE INDEX`.
    pub native: Option<String>,
    /// Present where it is declared as a constraint, holding the engine's clause for deferring it, if any.
    pub constraint: Option<String>,
}

impl Index {
    pub fn key(name: String, columns: &[String]) -> Self {
        let columns = columns.iter().map(|name| IndexColumn { name: name.clone(), descending: false }).collect();
        Self { name, unique: true, columns, plain: true, native: None, constraint: Some(String::new()) }
    }

    pub fn column_names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IndexColumn {
    pub name: String,
    pub descending: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: KeyAction,
    pub on_update: KeyAction,
    pub deferral: Deferral,
    pub match_full: bool,
    /// False where the rows may break it.
    pub validated: bool,
}

word_enum! {
    pub enum KeyAction { NoAction, Restrict, Cascade, SetNull, SetDefault }
}

impl KeyAction {
    pub fn changes_rows(self) -> bool {
        !matches!(self, Self::NoAction | Self::Restrict)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deferral {
    Never,
    OnRequest,
    Initially,
}

/// A check or exclusion constraint, in the engine's SQL.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Constraint {
    pub name: Option<String>,
    pub definition: String,
    /// It makes an index of its name, which must then be free in the schema.
    pub indexed: bool,
}

/// Something that would break, or lose rows, if the table were dropped or emptied.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dependent {
    View(TableName),
    Child { table: TableName, on_delete: KeyAction },
}

impl Dependent {
    pub fn child(&self) -> Option<&TableName> {
        if let Self::Child { table, .. } = self { Some(table) } else { None }
    }
}

/// What the connection's login may do with a table.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Access {
    pub select: bool,
    pub insert: bool,
    pub update: bool,
    pub delete: bool,
    pub own: bool,
}

impl Access {
    pub const ALL: Self = Self { select: true, insert: true, update: true, delete: true, own: true };
}
