//! Reads tables and queries with `COPY … TO`, in block ranges of one snapshot.

use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use tokio_postgres::Statement;
use tokio_postgres::types::Json;

use super::decode::{self, Decoder};
use super::decode_binary::{self, BinaryDecoder};
use super::error::while_reading;
use super::server::{Server, read_catalog};
use super::session::Conn;
use super::types::{TypeCatalog, TypeRef, type_ref};
use super::writer::{BINARY_HEADER, BINARY_TRAILER, copy_format};
use super::{SQL, cursor, literal};
use crate::connectors::sql::{SOURCE_CHANGED, join};
use crate::connectors::user_sql;
use crate::engine::cursor::{Position, Timing, Writers};
use crate::engine::source::{Origin, Partition, ReadColumn, ReadRequest, Reader, Sink, Source, Wire, WireFormat};
use crate::engine::value::{BatchBuilder, WireBuilder};
use crate::engine::{Error, Result};
use crate::model::table::{Column, Table, TableKind};
use crate::model::table_name::TableName;

const BLOCK_BYTES: u64 = 8192;
const SMALLEST_RANGE_BYTES: u64 = 8 << 20;
/// Before this version, each range would scan the whole table.
const FIRST_VERSION_WITH_RANGE_SCANS: u32 = 14;

#[async_trait]
impl Source for Server {
    async fn describe_query(&self, query: &str, name: TableName) -> Result<Table> {
        let conn = self.lender.get().await?;
        let statement = conn.prepare(user_sql::fragment(SQL.lexer, query)?).await?;
        conn.release();
        if statement.columns().is_empty() || !statement.params().is_empty() {
            return Err(Error::refused("`query` must be a SELECT that gives columns and takes no parameters"));
        }
        let used = join(statement.columns().iter().enumerate(), ", ", |(place, column)| {
            format!("({place}, {}::oid, {})", column.type_().oid(), column.type_modifier())
        });
        let sql = format!(
            "SELECT {} FROM (VALUES {used}) t (place, id, modifier) ORDER BY place",
            type_ref("id", "modifier")
        );
        let used: Vec<TypeRef> = read_catalog(&self.lender, &sql).await?;
        self.types.learn(&self.lender, used.iter().map(|used| used.oid).collect()).await?;

        let mut table = Table::new(name, TableKind::View, Vec::new());
        for (column, used) in statement.columns().iter().zip(&used) {
            let (logical, native) = self.types.resolve(used, &mut table.user_types);
            table.columns.push(Column::new(column.name(), logical, native));
        }
        Ok(table)
    }

    async fn check(&self, request: &ReadRequest) -> Result<Option<u64>> {
        let explain = format!("EXPLAIN (FORMAT JSON) {}", SQL.select_columns(request, None)?);
        let conn = self.lender.get().await?;
        conn.batch_execute("BEGIN READ ONLY").await?;
        let Json(plan): Json<serde_json::Value> = conn.query_one(&explain, &[]).await?.try_get(0)?;
        conn.batch_execute("ROLLBACK").await?;
        conn.release();
        Ok(plan[0]["Plan"]["Plan Rows"].as_f64().map(|rows| rows as u64))
    }

    fn wire(&self, columns: &[ReadColumn]) -> Option<Wire> {
        Some(match columns.iter().all(|column| column.source.native.portable_binary) {
            true => Wire { format: WireFormat::Binary, split: decode::split_binary },
            false => Wire { format: WireFormat::Text, split: decode::split_text },
        })
    }

    fn has_compact_values(&self, columns: &[ReadColumn]) -> bool {
        decode_binary::knows(columns)
    }

    async fn timing(&self) -> Result<Timing> {
        cursor::timing(self).await
    }

    async fn highest(&self, request: &ReadRequest) -> Result<Option<Position>> {
        cursor::highest(self, request).await
    }

    async fn writers(&self) -> Result<Writers> {
        cursor::writers(self).await
    }

    fn partitions(&self, request: &ReadRequest, ways: usize) -> Vec<Partition> {
        let has_blocks =
            !matches!(request.origin, Origin::Query(_) | Origin::Table(_, TableKind::View | TableKind::ForeignTable));
        // A filter may use an index, which every range would then scan again.
        if !has_blocks || !request.needs_scan() || self.facts.version < FIRST_VERSION_WITH_RANGE_SCANS {
            return vec![Partition::WHOLE];
        }
        let parts = ways.min((request.bytes / SMALLEST_RANGE_BYTES) as usize);
        Partition::split(0, (request.bytes / BLOCK_BYTES).into(), parts)
    }

    async fn open(&self, requests: &[Arc<ReadRequest>], join: Option<&str>) -> Result<Box<dyn Reader>> {
        let conn = self.lender.get().await?;
        let lock = lock_statement(requests);
        let begin = match (join, &lock) {
            // Behind a waiting `ALTER TABLE`, which waits for the first reader, this one would wait forever.
            (Some(snapshot), _) => {
                let lock = lock.map(|lock| format!("{lock} NOWAIT")).unwrap_or_default();
                format!("{BEGIN_SNAPSHOT}; SET TRANSACTION SNAPSHOT {}; {lock}", literal(snapshot))
            }
            // A snapshot from before a `TRUNCATE` or a rewrite shows no rows, so the locks come first.
            (None, Some(lock)) => format!("{BEGIN_SNAPSHOT}; {lock}"),
            // One statement is a snapshot by itself. It is prepared first, which takes its locks.
            (None, None) if requests.len() == 1 && request_is_whole(self, &requests[0]) => "BEGIN READ ONLY".into(),
            (None, None) => BEGIN_SNAPSHOT.into(),
        };
        conn.batch_execute(&begin).await?;
        Ok(Box::new(Snapshot { conn, types: self.types.clone() }))
    }

    async fn close(&self) {
        self.lender.stopped().await;
    }
}

const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

fn request_is_whole(server: &Server, request: &ReadRequest) -> bool {
    server.partitions(request, 2).len() == 1
}

fn lock_statement(requests: &[Arc<ReadRequest>]) -> Option<String> {
    let lockable = requests.iter().filter_map(|request| match &request.origin {
        Origin::Table(name, TableKind::Table | TableKind::PartitionedTable | TableKind::Partition)
            if request.whole_table_access =>
        {
            Some(name)
        }
        _ => None,
    });
    let tables = join(lockable, ", ", |name| SQL.table(name));
    (!tables.is_empty()).then(|| format!("LOCK TABLE {tables} IN ACCESS SHARE MODE"))
}

struct Snapshot {
    conn: Conn,
    types: Arc<TypeCatalog>,
}

#[async_trait]
impl Reader for Snapshot {
    async fn share(&mut self) -> Result<Option<String>> {
        Ok(self.conn.texts("SELECT pg_export_snapshot()").await?.pop())
    }

    async fn read(&mut self, request: &Arc<ReadRequest>, partition: Partition, sink: &mut dyn Sink) -> Result<()> {
        let range = partition.condition(|operator, block| format!("ctid {operator} '({block},0)'::tid"));
        let select = SQL.select_columns(request, range)?;
        let decodable = if decode_binary::knows(&request.columns) { WireFormat::Binary } else { WireFormat::Text };
        let format = request.wire.map_or(decodable, |wire| wire.format);
        let copy = format!("COPY ({select}) TO STDOUT (FORMAT {})", copy_format(format));
        self.check_unchanged(&self.conn.prepare(&select).await?, request)?;

        let mut rows = pin!(self.conn.copy_out(&copy).await?);
        let (mut undecoded, mut batch) = (WireBuilder::new(request), BatchBuilder::new(request));
        let (mut text, mut binary) = (Decoder::default(), BinaryDecoder::default());
        let mut header = if format == WireFormat::Binary { BINARY_HEADER.len() } else { 0 };
        while let Some(message) = rows.try_next().await.map_err(while_reading)? {
            let full = match (message.get(std::mem::take(&mut header)..).unwrap_or_default(), format) {
                (BINARY_TRAILER, _) => None,
                (row, _) if request.wire.is_some() => undecoded.push(row)?,
                (row, WireFormat::Binary) => binary.row(row, request, &mut batch).and_then(|()| batch.end_row())?,
                (row, WireFormat::Text) => text.row(row, request, &mut batch).and_then(|()| batch.end_row())?,
            };
            drop(message);
            if let Some(full) = full {
                sink.push(full).await?;
            }
        }
        let last = if request.wire.is_some() { undecoded.take()? } else { batch.take()? };
        sink.push(last).await
    }

    async fn finish(self: Box<Self>) {
        // Rolling back also undoes any setting that a user's query changed.
        if self.conn.batch_execute("ROLLBACK").await.is_ok() {
            self.conn.release();
        }
    }
}

impl Snapshot {
    /// Bytes of one type could pass for another, so a column that changed since the planning stops the read.
    fn check_unchanged(&self, described: &Statement, request: &ReadRequest) -> Result<()> {
        for (now, planned) in described.columns().iter().zip(&request.columns) {
            if self.types.shape(now.type_().oid(), now.type_modifier()).as_ref() != Some(&planned.source.native.shape) {
                return Err(Error::in_column(now.name(), SOURCE_CHANGED));
            }
        }
        Ok(())
    }
}
