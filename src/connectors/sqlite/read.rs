//! A database file as a source.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::mpsc;

use super::catalog::{Schema, rows};
use super::file::{File, Handle};
use super::{CAPABILITIES, SQL, cursor, types};
use crate::connectors::user_sql;
use crate::engine::catalog::{Capabilities, Catalog};
use crate::engine::cursor::{Position, Timing, Transactions, Writers};
use crate::engine::source::{Partition, ReadRequest, Reader, Sink, Source};
use crate::engine::value::{BatchBuilder, Rows};
use crate::engine::{Error, Result};
use crate::model::table::{CatalogEntry, Table, TableKind};
use crate::model::table_name::TableName;

/// A guess that only orders the work.
const BYTES_PER_VALUE: u64 = 16;

pub struct Database {
    file: File,
    identity: String,
    catalog: Handle,
    /// Opening a connection parses the whole schema, so readers pass theirs on.
    idle: Arc<Mutex<Vec<Handle>>>,
}

impl Database {
    pub fn new(file: &File) -> Self {
        Self { file: file.clone(), identity: file.identity(), catalog: Handle::reading(file), idle: Arc::default() }
    }
}

#[async_trait]
impl Catalog for Database {
    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    async fn tables(&self) -> Result<Vec<CatalogEntry>> {
        self.catalog.call(|conn| Ok(Schema::read(conn)?.entries())).await
    }

    async fn describe(&self, names: &[TableName]) -> Result<HashMap<TableName, Result<Table>>> {
        let names = names.to_vec();
        let describe = move |conn: &mut Connection| {
            let schema = Schema::read(conn)?;
            let described = names.into_iter().filter_map(|name| {
                let table = schema.describe(conn, &name)?;
                let typed =
                    |mut table: Table| types::infer(conn, &SQL.table(&table.name), &mut table.columns).map(|()| table);
                Some((name, table.and_then(typed)))
            });
            Ok(described.collect())
        };
        self.catalog.call(describe).await
    }
}

fn survey(conn: &Connection, mut table: Table) -> Result<Table> {
    let from = SQL.table(&table.name);
    if table.kind == TableKind::Table {
        let count =
            conn.query_row(&format!("SELECT count(*) FROM {from}"), [], |row| row.get::<_, i64>(0))?.unsigned_abs();
        (table.estimated_rows, table.bytes) = (Some(count), count * table.columns.len() as u64 * BYTES_PER_VALUE);
    }
    // Foreign keys are enforced only for programs that ask, so files often break them.
    if !table.foreign_keys.is_empty() {
        let sql = "SELECT DISTINCT fkid FROM pragma_foreign_key_check(?1, 'main')";
        let broken = rows(conn, sql, [&table.name.name], |row| row.get::<_, u32>(0));
        for (id, key) in (0..).zip(&mut table.foreign_keys) {
            key.validated = broken.as_ref().is_ok_and(|broken| !broken.contains(&id));
        }
    }
    Ok(table)
}

#[async_trait]
impl Source for Database {
    async fn describe_query(&self, query: &str, name: TableName) -> Result<Table> {
        let query = user_sql::fragment(SQL.lexer, query)?.to_owned();
        let describe = move |conn: &mut Connection| {
            // Only a SELECT can stand in brackets. That comes first, as preparing some pragmas already runs them.
            let from = format!("({query}\n)");
            conn.prepare(&format!("SELECT * FROM {from}"))
                .map_err(|error| Error::from(error).context("`query` must be a SELECT"))?;
            let statement = conn.prepare(&query)?;
            let columns =
                statement.columns().map(|column| types::column(column.name(), column.decl_type().unwrap_or(""), true));
            let mut columns: Vec<_> = columns.collect();
            columns
                .iter_mut()
                .filter(|column| column.native.declared == "ANY")
                .for_each(|column| column.native.declared.clear());
            types::infer(conn, &from, &mut columns)?;
            Ok(Table::new(name, TableKind::View, columns))
        };
        self.catalog.call(describe).await
    }

    async fn survey(&self, table: Table) -> Result<Table> {
        self.catalog.call(move |conn| survey(conn, table)).await
    }

    async fn check(&self, request: &ReadRequest) -> Result<Option<u64>> {
        let request = request.clone();
        let check = move |conn: &mut Connection| {
            conn.prepare(&SQL.select_columns(&request, None)?)?;
            request.range.iter().try_for_each(|range| cursor::check_kind(conn, &request, range)).map(|()| None)
        };
        self.catalog.call(check).await
    }

    async fn timing(&self) -> Result<Timing> {
        let now = crate::model::now().timestamp_micros().into();
        Ok(Timing { now, wall_clock: now, has_blind_spots: false })
    }

    async fn highest(&self, request: &ReadRequest) -> Result<Option<Position>> {
        let request = request.clone();
        self.catalog.call(move |conn| cursor::highest(conn, &request)).await
    }

    /// Writers take turns, so none can commit a row that is older than one that is there.
    async fn writers(&self) -> Result<Writers> {
        Ok(Writers::Listed(Transactions::default()))
    }

    async fn open(&self, _requests: &[Arc<ReadRequest>], _join: Option<&str>) -> Result<Box<dyn Reader>> {
        let handle = self.idle.lock().pop().unwrap_or_else(|| Handle::reading(&self.file));
        handle.call(|conn| Ok(conn.execute_batch("BEGIN")?)).await?;
        Ok(Box::new(Snapshot { handle, idle: self.idle.clone() }))
    }

    async fn close(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        for handle in idle.iter().chain([&self.catalog]) {
            handle.close().await;
        }
    }
}

struct Snapshot {
    handle: Handle,
    idle: Arc<Mutex<Vec<Handle>>>,
}

#[async_trait]
impl Reader for Snapshot {
    async fn read(&mut self, request: &Arc<ReadRequest>, _partition: Partition, sink: &mut dyn Sink) -> Result<()> {
        let (sender, mut batches) = mpsc::channel(1);
        let request = request.clone();
        let reading = self.handle.call(move |conn| read_rows(conn, &request, &sender));
        let forwarding = async move {
            while let Some(batch) = batches.recv().await {
                sink.push(batch).await?;
            }
            Ok(())
        };
        tokio::try_join!(biased; forwarding, reading).map(drop)
    }

    async fn finish(self: Box<Self>) {
        if self.handle.call(|conn| Ok(conn.execute_batch("ROLLBACK")?)).await.is_ok() {
            self.idle.lock().push(self.handle);
        }
    }
}

fn read_rows(conn: &Connection, request: &Arc<ReadRequest>, sender: &mpsc::Sender<Rows>) -> Result<()> {
    let send = |rows: Rows| sender.blocking_send(rows).map_err(|_| Error::canceled());
    let mut statement = conn.prepare(&SQL.select_columns(request, None)?)?;
    let (mut rows, mut batch) = (statement.raw_query(), BatchBuilder::new(request));
    while let Some(row) = rows.next()? {
        for index in 0..request.columns.len() {
            batch.push(index, types::cell(row.get_ref(index)?))?;
        }
        batch.end_row()?.map_or(Ok(()), send)?;
    }
    send(batch.take()?)
}
