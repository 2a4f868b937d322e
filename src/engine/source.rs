//! The reading side.

use std::sync::Arc;

use async_trait::async_trait;

use super::catalog::Catalog;
use super::cursor::{CursorRange, Position, Timing, Writers};
use super::files::FileSource;
use super::value::{Cast, Cell, Rows, each_row};
use super::{Error, Result};
use crate::model::table::{Column, Table, TableKind};
use crate::model::table_name::TableName;
use crate::model::types::LogicalType;

#[async_trait]
pub trait Source: Catalog {
    /// A query's columns, without reading its rows. The query must be one statement that changes nothing.
    async fn describe_query(&self, _query: &str, _name: TableName) -> Result<Table> {
        Err(no_sql())
    }

    /// Present where the tables are files.
    fn files(&self) -> Option<&dyn FileSource> {
        None
    }

    /// Adds to a table's description what only a pass over all its rows can tell.
    async fn survey(&self, table: Table) -> Result<Table> {
        Ok(table)
    }

    /// Has the server check the request's SQL and privileges, and estimate its rows if it can.
    async fn check(&self, _request: &ReadRequest) -> Result<Option<u64>> {
        Ok(None)
    }

    /// The form in which rows of these columns can go undecoded to a server of the same engine.
    fn wire(&self, _columns: &[ReadColumn]) -> Option<Wire> {
        None
    }

    /// Whether it can give the values of these columns in their compact forms.
    fn has_compact_values(&self, _columns: &[ReadColumn]) -> bool {
        false
    }

    /// Ranges that hold each row once, for about `ways` readers.
    fn partitions(&self, _request: &ReadRequest, _ways: usize) -> Vec<Partition> {
        vec![Partition::WHOLE]
    }

    /// Opens one snapshot of all the requests, or joins the snapshot of a reader that is still open.
    async fn open(&self, requests: &[Arc<ReadRequest>], join: Option<&str>) -> Result<Box<dyn Reader>>;

    async fn timing(&self) -> Result<Timing> {
        Err(no_sql())
    }

    /// The highest cursor among the committed rows of the request, which has a range.
    async fn highest(&self, _request: &ReadRequest) -> Result<Option<Position>> {
        Err(no_sql())
    }

    async fn writers(&self) -> Result<Writers> {
        Err(no_sql())
    }

    /// A reader that also sees rows that are not committed, where the engine has one.
    async fn open_uncommitted(&self) -> Result<Option<Box<dyn Reader>>> {
        Ok(None)
    }

    /// Returns once the queries of every dropped reader have been stopped on the server.
    async fn close(&self) {}
}

fn no_sql() -> Error {
    Error::refused("queries and cursors need a database as their source")
}

/// Dropping a reader stops its query on the server.
#[async_trait]
pub trait Reader: Send {
    /// Names the snapshot for other readers to join, where the engine can share one.
    async fn share(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn read(&mut self, request: &Arc<ReadRequest>, partition: Partition, sink: &mut dyn Sink) -> Result<()>;

    async fn finish(self: Box<Self>);
}

#[async_trait]
pub trait Sink: Send {
    async fn push(&mut self, rows: Rows) -> Result<()>;

    fn warn(&mut self, _message: &str) {}
}

/// Reads a request to look at its rows rather than to move them.
pub(super) async fn visit(
    reader: &mut dyn Reader,
    request: &Arc<ReadRequest>,
    each: impl FnMut(&[Cell<'_>]) -> Result<()> + Send,
) -> Result<()> {
    struct Visitor<'a, F>(&'a ReadRequest, F);

    #[async_trait]
    impl<F: FnMut(&[Cell<'_>]) -> Result<()> + Send> Sink for Visitor<'_, F> {
        async fn push(&mut self, rows: Rows) -> Result<()> {
            rows.batch.map_or(Ok(()), |batch| each_row(&batch, self.0, &mut self.1))
        }
    }
    reader.read(request, Partition::WHOLE, &mut Visitor(request, each)).await
}

/// Like `visit`, in a snapshot of its own.
pub(super) async fn visit_alone(
    source: &dyn Source,
    request: &Arc<ReadRequest>,
    each: impl FnMut(&[Cell<'_>]) -> Result<()> + Send,
) -> Result<()> {
    let mut reader = source.open(std::slice::from_ref(request), None).await?;
    visit(reader.as_mut(), request, each).await?;
    reader.finish().await;
    Ok(())
}

#[derive(Debug, Clone)]
pub enum Origin {
    Table(TableName, TableKind),
    Query(String),
}

#[derive(Debug, Clone)]
pub struct ReadRequest {
    /// What errors call the rows' origin.
    pub label: String,
    pub origin: Origin,
    /// Leaves out the rows of inheriting tables, which are copied by themselves.
    pub own_rows_only: bool,
    /// A condition in the source's SQL.
    pub filter: Option<String>,
    pub range: Option<CursorRange>,
    /// Has the rows come in the order of the range's cursor.
    pub ordered: bool,
    pub limit: Option<u64>,
    pub columns: Vec<ReadColumn>,
    /// Hands on the rows whose values don't fit, rather than failing.
    pub rejects: bool,
    /// Where set, a batch is one binary column with a whole row in each value.
    pub wire: Option<Wire>,
    /// False where the login may read only some of the table's columns.
    pub whole_table_access: bool,
    /// The table's size on disk.
    pub bytes: u64,
    pub batch_rows: usize,
    pub zero_dates_as_null: bool,
}

impl ReadRequest {
    /// For all rows of a table or view, and no columns yet.
    pub fn of(table: &Table, label: String) -> Self {
        Self {
            label,
            origin: Origin::Table(table.name.clone(), table.kind),
            own_rows_only: false,
            filter: None,
            range: None,
            ordered: false,
            limit: None,
            columns: Vec::new(),
            rejects: false,
            wire: None,
            whole_table_access: table.access.select,
            bytes: table.bytes,
            batch_rows: usize::MAX,
            zero_dates_as_null: false,
        }
    }

    /// The same origin and filter, for these columns of every row, decoded.
    pub fn looking_at(&self, columns: Vec<ReadColumn>) -> Self {
        Self { range: None, ordered: false, limit: None, columns, rejects: false, wire: None, ..self.clone() }
    }

    /// Whether it is for only some of the rows.
    pub fn is_selective(&self) -> bool {
        let is_bounded = |range: &CursorRange| range.from.is_some() || range.through.is_some();
        self.filter.is_some() || self.limit.is_some() || self.range.as_ref().is_some_and(is_bounded)
    }

    /// Whether the server has to look at every row to answer it.
    pub fn needs_scan(&self) -> bool {
        let is_unindexed = self.range.as_ref().is_some_and(|range| !range.cursor.may_use_index);
        !self.is_selective() || (is_unindexed && self.filter.is_none() && self.limit.is_none())
    }

    pub fn column_names(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().map(|column| &column.source.name)
    }
}

#[derive(Debug, Clone)]
pub struct ReadColumn {
    pub source: Column,
    pub cast: Cast,
    /// Its values travel in their compact form, which is then the type on both sides of `cast`.
    pub is_compact: bool,
}

impl ReadColumn {
    /// Takes the values as the engine has them.
    pub fn as_stored(column: &Column, dynamic_types: bool) -> Self {
        let own = if dynamic_types { LogicalType::Any } else { column.logical };
        Self {
            source: column.clone(),
            cast: Cast { from: own, to: own, checked: false, nullable: true },
            is_compact: false,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Wire {
    pub format: WireFormat,
    /// Finds the values in a row. Those that can be cursors become their positions, and the others stay bytes.
    pub split: for<'a> fn(&'a [u8], &[ReadColumn], &mut Vec<Cell<'a>>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WireFormat {
    Binary,
    Text,
}

/// A half-open range of whatever the source orders its rows by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Partition {
    pub from: Option<i128>,
    pub until: Option<i128>,
}

impl Partition {
    pub const WHOLE: Self = Self { from: None, until: None };

    /// The range as SQL, given the way to compare with one bound.
    pub fn condition(self, compare: impl Fn(&str, i128) -> String) -> Option<String> {
        let bounds = [self.from.map(|from| compare(">=", from)), self.until.map(|until| compare("<", until))];
        bounds.into_iter().flatten().reduce(|from, until| format!("{from} AND {until}"))
    }

    /// The items that it covers, where the source numbers them from 0.
    pub fn of<T>(self, items: &[T]) -> &[T] {
        let place = |bound: i128| (bound as usize).min(items.len());
        &items[self.from.map_or(0, place)..self.until.map_or(items.len(), place)]
    }

    /// The outer ranges are open, so a stale idea of `start` and `end` loses no row.
    pub fn split(start: i128, end: i128, parts: usize) -> Vec<Self> {
        let parts = (parts as i128).clamp(1, (end - start).max(1));
        let bound = |part: i128| (0 < part && part < parts).then(|| start + (end - start) * part / parts);
        (0..parts).map(|part| Self { from: bound(part), until: bound(part + 1) }).collect()
    }
}
