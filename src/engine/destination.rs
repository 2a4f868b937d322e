//! The writing side.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use uuid::Uuid;

use super::Result;
use super::aside::RejectBin;
use super::catalog::Capabilities;
use super::checkpoint::States;
use super::hash_list::HashList;
use super::source::{Source, WireFormat};
use super::value::{Cell, holds};
use crate::model::file_options::FileOptions;
use crate::model::table::{Column, Index, Table};
use crate::model::table_name::TableName;
use crate::model::types::{LogicalType, NativeType};

#[async_trait]
pub trait Destination: Dialect + Send + Sync {
    /// The same database, to read from.
    fn source(&self) -> &dyn Source;

    /// Like the source's `identity`, but the same before and after the first load has made the database.
    fn site(&self) -> String {
        self.source().identity().to_owned()
    }

    fn capabilities(&self) -> &'static Capabilities {
        self.source().capabilities()
    }

    /// Describes tables with what depends on them. Missing ones are left out.
    async fn describe(&self, names: &[TableName]) -> Result<HashMap<TableName, Result<Table>>> {
        self.source().describe(names).await
    }

    /// Where a table goes when its name has no schema.
    fn default_schema(&self) -> Option<&str>;

    /// Takes in what others have published, where it does not look afresh each time.
    async fn refresh(&self) -> Result<()> {
        Ok(())
    }

    /// The table that the name stands for, where it may be another spelling of one that is there.
    fn locate(&self, name: TableName) -> TableName {
        name
    }

    /// Every name in the schemas that a new index must not take.
    async fn taken_names(&self, _schemas: &[String]) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    /// Whether the plan's writers are quicker with values in their compact forms.
    fn takes_compact_values(&self, _plan: &TablePlan) -> bool {
        false
    }

    /// Refuses a plan that the engine or the login can't carry out. It writes nothing.
    fn check(&self, plan: &TablePlan, state_schema: Option<&str>) -> Result<()>;

    /// What the claim's owner has published. It writes nothing.
    async fn states(&self, claim: &Claim) -> Result<States>;

    /// One part of the ledger that a stream has published. Empty if there is no such part.
    async fn ledger_part(&self, claim: &Claim, stream: &str, part: u32) -> Result<Vec<u8>>;

    /// Commits the claim's fence on these streams and on all earlier ones of its owner, so that no older worker
    /// can publish. It waits out a publish in flight, and returns what the owner has published.
    async fn claim(&self, claim: &Claim, streams: &[String]) -> Result<States>;

    /// Changes a table ahead of its load, in a commit of its own.
    async fn alter(&self, plan: &TablePlan, alterations: &[Alteration]) -> Result<()>;

    /// Starts loading a group of claimed tables. Readers see no change until the load is published.
    async fn begin(&self, claim: &Claim, plans: Vec<TablePlan>) -> Result<Arc<dyn Load>>;

    /// Removes staging that this run, or a run that has died, left behind.
    async fn close(&self, _claim: &Claim) {}
}

/// A change to a table that loses none of its values.
#[derive(Debug, Clone)]
pub enum Alteration {
    Add(Column),
    /// The column as it is to be.
    Widen(Column),
    AllowNull(String),
    /// Gives an enum, which is one of the table's user types, all these labels.
    Relabel(TableName, Vec<String>),
}

impl fmt::Display for Alteration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(column) => write!(f, "the column \"{}\" is added as {}", column.name, column.native.declared),
            Self::Widen(column) => write!(f, "the column \"{}\" is widened to {}", column.name, column.native.declared),
            Self::AllowNull(name) => write!(f, "the column \"{name}\" loses its NOT NULL"),
            Self::Relabel(name, _) => write!(f, "the type \"{name}\" gets the source's new labels"),
        }
    }
}

/// How an engine spells what comes from another one.
pub trait Dialect {
    /// The closest type that holds every value of the column.
    fn column_type(&self, source: &Column, room: Room) -> (LogicalType, NativeType);

    /// A constant default for the column, where the engine can have one.
    fn literal(&self, _value: Cell<'_>, _column: &Column) -> Option<String> {
        None
    }

    /// The default that gives the current time in the column.
    fn now(&self, _column: &Column) -> Option<String> {
        None
    }

    /// Whether a column could take the type of `wide` in place of that of `narrow` and keep every value.
    fn holds(&self, wide: &Column, narrow: &Column) -> bool {
        holds(wide.logical, narrow.logical)
    }
}

/// What a column must share its space with, for an engine that limits the size of rows and keys.
#[derive(Debug, Clone, Copy)]
pub struct Room {
    pub columns_in_table: usize,
    /// The columns of varying size in the widest unique or foreign key that has this one; 0 where none has.
    pub columns_in_key: usize,
}

#[async_trait]
pub trait Load: Send + Sync {
    /// A writer into the staging of one table. Several may work at once.
    async fn writer(self: Arc<Self>, table: usize) -> Result<Box<dyn Writer>>;

    /// Checks the fence, then commits every table's rows and checkpoint as one. After an error, or if the call is
    /// dropped, only the states can tell whether it committed. It can be repeated after `sift`.
    async fn publish(&self, staged: &[Staged]) -> Result<Vec<Published>>;

    /// Moves the staged rows that a table's constraints refuse into its bin, and returns how many each table lost.
    async fn sift(&self, bins: &[Option<Arc<RejectBin>>]) -> Result<Vec<u64>>;

    /// Stops the load's statements and discards its staging.
    async fn abort(&self);
}

#[async_trait]
pub trait Writer: Send {
    async fn write(&mut self, batch: RecordBatch) -> Result<()>;

    /// Ends the current bulk write. The next batch starts another. Where the plan `rejects`, one that fails has
    /// written nothing.
    async fn flush(&mut self) -> Result<()>;

    /// After the last batch.
    async fn finish(&mut self) -> Result<()> {
        self.flush().await
    }

    /// Whether it can go on after it has refused a row.
    fn survives_bad_rows(&self) -> bool {
        false
    }
}

/// A worker's right to publish.
#[derive(Debug, Clone)]
pub struct Claim {
    /// What the streams belong to, the same from run to run.
    pub owner: String,
    pub run: Uuid,
    /// Higher than that of every earlier worker of the owner.
    pub fence: i64,
    pub state_schema: Option<String>,
}

/// One table of a load, when it is published.
#[derive(Clone)]
pub struct Staged {
    pub rows: u64,
    /// Absent for an auxiliary plan.
    pub checkpoint: Option<Checkpoint>,
}

#[derive(Clone)]
pub struct Checkpoint {
    pub note: String,
    /// Absent where the stored one stays.
    pub ledger: Option<Arc<HashList>>,
}

#[derive(Debug, Clone, Default)]
pub struct Published {
    pub rows_written: u64,
    /// What the user should know, such as an index that could not be made.
    pub warnings: Vec<String>,
}

/// What to do with one destination table.
#[derive(Debug, Clone)]
pub struct TablePlan {
    /// The table as it is or, for `Action::Create`, as it is to be.
    pub table: Table,
    pub action: Action,
    /// In the order of the batches' columns. Empty where no rows are loaded.
    pub columns: Vec<LoadColumn>,
    pub wire: Option<WireFormat>,
    /// Present where rows are matched by key.
    pub key: Option<MergeKey>,
    /// Leaves alone the rows of inheriting tables, which the group loads by themselves.
    pub own_rows_only: bool,
    /// User types keep their own schemas rather than joining the table's.
    pub preserve_schemas: bool,
    /// It fills columns or deletes rows for a later plan of the same table, and is applied before that one.
    pub auxiliary: bool,
    /// Bad rows are set aside, so its writers must show them at once.
    pub rejects: bool,
    /// The source is not known to hold each value of the table's key only once.
    pub key_is_unproven: bool,
    pub files: FileOptions,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Create {
        replace: bool,
    },
    Append,
    Truncate,
    Merge,
    Update,
    /// Removes the rows that have the staged keys.
    Delete,
    /// The table is there and gets no rows.
    Keep,
}

#[derive(Debug, Clone)]
pub struct LoadColumn {
    pub target: Column,
    /// The type that the values had in the source.
    pub source: LogicalType,
    /// The type of the values in the batches.
    pub carried: LogicalType,
    /// Only the server can parse these values, so it must show that each reads back as it was sent.
    pub read_back: bool,
}

#[derive(Debug, Clone)]
pub struct MergeKey {
    pub columns: Vec<String>,
    pub newer_by: Option<String>,
    /// A column that must be equal too, or NULL on both sides.
    pub version: Option<String>,
    /// The source may hold a key twice. Rows then come in order through one writer, and the later one wins.
    pub repeats: bool,
    /// The key columns that the destination compares loosely.
    pub loose: Vec<String>,
    /// The source compares them in the same way, so another spelling is an edit of the key. Otherwise it is
    /// another key, which must not take the row over.
    pub respells: bool,
}

impl TablePlan {
    /// The stream's name in receipts.
    pub fn stream(&self) -> String {
        self.table.name.to_string()
    }

    /// A plan for the same table that matches rows by the key of the given columns.
    pub fn auxiliary(&self, action: Action, columns: Vec<LoadColumn>, key: MergeKey) -> Self {
        Self { action, columns, wire: None, key: Some(key), auxiliary: true, rejects: false, ..self.clone() }
    }

    pub fn creates(&self) -> bool {
        matches!(self.action, Action::Create { .. })
    }

    pub fn replaces(&self) -> bool {
        self.action == Action::Create { replace: true }
    }

    pub fn repeats_keys(&self) -> bool {
        self.key.as_ref().is_some_and(|key| key.repeats)
    }

    pub fn column_names(&self) -> impl Iterator<Item = &String> + Clone {
        self.columns.iter().map(|column| &column.target.name)
    }

    /// The other unique keys whose values a merge may hand from one row to another. An update would trip over those,
    /// so the rows that give one up are deleted and inserted again. Empty where that could lose something.
    pub fn contested_keys(&self) -> Vec<Vec<String>> {
        let (table, Some(key)) = (&self.table, &self.key) else { return Vec::new() };
        let stored: Vec<_> = table
            .columns
            .iter()
            .filter(|column| column.generated.is_none())
            .map(|column| column.name.clone())
            .collect();
        let is_whole = self.loads_all(&stored) && table.attachments.is_empty() && table.is_unique(&key.columns);
        if self.action != Action::Merge || key.newer_by.is_some() || !is_whole {
            return Vec::new();
        }
        let unique = table.all_indexes().filter(|index| index.unique && index.plain).map(Index::column_names);
        unique
            .filter(|columns| self.loads_all(columns) && !key.columns.iter().all(|own| columns.contains(own)))
            .collect()
    }

    pub fn loads_all(&self, columns: &[String]) -> bool {
        columns.iter().all(|name| self.column_names().any(|loaded| loaded == name))
    }

    /// The columns that a matched row gets from the load.
    pub fn updated_columns(&self) -> impl Iterator<Item = &String> {
        let is_respelled =
            |name: &String| self.key.as_ref().is_some_and(|key| key.respells && key.loose.contains(name));
        self.column_names().filter(move |name| !self.is_key(name) || is_respelled(name))
    }

    pub fn is_key(&self, column: &str) -> bool {
        self.key.as_ref().is_some_and(|key| key.columns.iter().any(|name| name == column))
    }
}
