//! The reading side.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;

use super::Result;
use super::catalog::Catalog;
use super::value::Cast;
use crate::model::table::{Column, Table, TableKind};
use crate::model::table_name::TableName;

#[async_trait]
pub trait Source: Catalog {
    /// A query's columns, without reading its rows. The query must be one statement that changes nothing.
    async fn describe_query(&self, query: &str, name: TableName) -> Result<Table>;

    /// Has the server check the request's SQL and privileges, and estimate its rows if it can.
    async fn check(&self, request: &ReadRequest) -> Result<Option<u64>>;

    /// The form in which rows of these columns can go undecoded to a server of the same engine.
    fn wire_format(&self, _columns: &[ReadColumn]) -> Option<WireFormat> {
        None
    }

    /// Ranges that hold each row once, for about `ways` readers.
    fn partitions(&self, _request: &ReadRequest, _ways: usize) -> Vec<Partition> {
        vec![Partition::WHOLE]
    }

    /// Opens one snapshot of all the requests, or joins the snapshot of a reader that is still open.
    async fn open(&self, requests: &[Arc<ReadRequest>], join: Option<&str>) -> Result<Box<dyn Reader>>;

    /// Returns once the queries of every dropped reader have been stopped on the server.
    async fn close(&self) {}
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
    async fn push(&mut self, batch: RecordBatch) -> Result<()>;

    fn warn(&mut self, message: &str);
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
    pub columns: Vec<ReadColumn>,
    /// Where set, a batch is one binary column with a whole row in each value.
    pub wire: Option<WireFormat>,
    /// False where the login may read only some of the table's columns.
    pub whole_table_access: bool,
    /// The table's size on disk.
    pub bytes: u64,
    pub batch_rows: usize,
    pub zero_dates_as_null: bool,
}

#[derive(Debug, Clone)]
pub struct ReadColumn {
    pub source: Column,
    pub cast: Cast,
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

    /// The outer ranges are open, so a stale idea of `start` and `end` loses no row.
    pub fn split(start: i128, end: i128, parts: usize) -> Vec<Self> {
        let parts = (parts as i128).clamp(1, (end - start).max(1));
        let bound = |part: i128| (0 < part && part < parts).then(|| start + (end - start) * part / parts);
        (0..parts).map(|part| Self { from: bound(part), until: bound(part + 1) }).collect()
    }
}
