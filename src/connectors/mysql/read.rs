//! Reads tables and queries. One session reads a whole group, since sessions can share a snapshot only by locking
//! out the source's writers.

use std::sync::Arc;

use async_trait::async_trait;
use mysql_common::packets::Column as WireColumn;

use super::connect::{LOGIN_SETTINGS, OWN_SETTINGS};
use super::decode::Decoder;
use super::server::Server;
use super::session::{Conn, Statement, checked, is_end};
use super::types::{self, Declared};
use super::{SQL, cursor};
use crate::connectors::sql::{SOURCE_CHANGED, join};
use crate::connectors::user_sql;
use crate::engine::cursor::{Position, Timing, Writers};
use crate::engine::source::{Origin, Partition, ReadColumn, ReadRequest, Reader, Sink, Source};
use crate::engine::value::{BatchBuilder, Conversion, classify};
use crate::engine::{Error, Result};
use crate::model::table::{Table, TableKind};
use crate::model::table_name::TableName;
use crate::model::types::LogicalType;

impl Server {
    async fn describe_as_login(&self, sql: &str) -> Result<Statement> {
        let mut conn = self.lender.get().await?;
        conn.run(&format!("SET {LOGIN_SETTINGS}")).await?;
        let statement = conn.describe(sql).await?;
        conn.run(&format!("SET {OWN_SETTINGS}")).await?;
        conn.release();
        Ok(statement)
    }

    async fn begin_reading(&self, isolation: &str) -> Result<Box<Snapshot>> {
        let mut conn = self.lender.get().await?;
        conn.run(&format!("SET {LOGIN_SETTINGS}")).await?;
        conn.run(&format!("SET TRANSACTION ISOLATION LEVEL {isolation}")).await?;
        conn.run("START TRANSACTION READ ONLY").await?;
        Ok(Box::new(Snapshot { conn }))
    }
}

#[async_trait]
impl Source for Server {
    /// Only a SELECT can stand in brackets. It is described there, as that is where it will be read.
    async fn describe_query(&self, query: &str, name: TableName) -> Result<Table> {
        let sql = format!("SELECT * FROM ({}\n) AS q", ordered(query)?);
        let columns = gives_rows(self.describe_as_login(&sql).await?)?.columns;
        Ok(Table::new(name, TableKind::View, columns.iter().map(types::result_column).collect()))
    }

    async fn check(&self, request: &ReadRequest) -> Result<Option<u64>> {
        gives_rows(self.describe_as_login(&select(request)?).await?).map(|_| None)
    }

    async fn open(&self, requests: &[Arc<ReadRequest>], _join: Option<&str>) -> Result<Box<dyn Reader>> {
        let mut snapshot = self.begin_reading("REPEATABLE READ").await?;
        // The snapshot starts with the first row read. By then no table of the group can be truncated or altered.
        for request in requests.iter().skip(1) {
            if let Origin::Table(table, _) = &request.origin {
                snapshot.conn.run(&format!("SELECT 1 FROM {} LIMIT 0", SQL.table(table))).await?;
            }
        }
        Ok(snapshot)
    }

    async fn open_uncommitted(&self) -> Result<Option<Box<dyn Reader>>> {
        Ok(Some(self.begin_reading("READ UNCOMMITTED").await?))
    }

    async fn timing(&self) -> Result<Timing> {
        let mut snapshot = self.begin_reading("REPEATABLE READ").await?;
        let timing = cursor::timing(&mut snapshot.conn).await?;
        snapshot.finish().await;
        Ok(timing)
    }

    async fn highest(&self, request: &ReadRequest) -> Result<Option<Position>> {
        let mut snapshot = self.begin_reading("REPEATABLE READ").await?;
        let highest = cursor::highest(&mut snapshot.conn, request).await?;
        snapshot.finish().await;
        Ok(highest)
    }

    async fn writers(&self) -> Result<Writers> {
        cursor::writers(self).await
    }

    async fn close(&self) {
        self.lender.stopped().await;
    }
}

fn gives_rows(statement: Statement) -> Result<Statement> {
    match statement.columns.is_empty() || statement.parameters > 0 {
        true => Err(Error::refused("the SQL must be a SELECT that gives columns and takes no parameters")),
        false => Ok(statement),
    }
}

/// The server drops the `ORDER BY` of a query in brackets unless it has a limit, and a merge relies on the order.
fn ordered(query: &str) -> Result<String> {
    let query = user_sql::fragment(SQL.lexer, query)?;
    let pieces = user_sql::pieces(SQL.lexer, query)?;
    let has = |word| pieces.iter().any(|piece| piece.depth == 0 && piece.is_word(word));
    let needs_limit = has("ORDER") && !has("LIMIT") && !has("FETCH");
    Ok(if needs_limit { format!("{query} LIMIT {}", u64::MAX) } else { query.to_owned() })
}

fn is_timestamp(column: &ReadColumn) -> bool {
    Declared::of(&column.source).name == "timestamp"
}

fn select(request: &ReadRequest) -> Result<String> {
    let list = join(&request.columns, ", ", |column| match (SQL.name(&column.source.name), is_timestamp(column)) {
        // As text it would be in the session's zone, where an hour may come twice.
        (name, true) => format!("IF({name} IS NULL, NULL, {})", cursor::micros_since_1970(&name)),
        (name, false) => name,
    });
    match &request.origin {
        Origin::Query(query) if request.range.is_none() => {
            SQL.select(&list, &ReadRequest { origin: Origin::Query(ordered(query)?), ..request.clone() }, None)
        }
        _ => SQL.select(&list, request, None),
    }
}

/// A column that has gained digits since the planning would be rounded on its way in.
fn check_unchanged(columns: &[WireColumn], request: &ReadRequest) -> Result<()> {
    for (now, ReadColumn { source, .. }) in
        columns.iter().zip(&request.columns).filter(|(_, planned)| !is_timestamp(planned))
    {
        let unchanged = match (types::result_column(now).logical, source.logical) {
            (LogicalType::Decimal(Some(now)), LogicalType::Decimal(Some(planned))) => now.scale <= planned.scale,
            (LogicalType::Timestamp { fraction: now }, LogicalType::Instant { fraction: planned }) => now <= planned,
            (now @ (LogicalType::Timestamp { .. } | LogicalType::Time { .. } | LogicalType::Float64), planned) => {
                classify(now, planned) == Conversion::Exact
            }
            _ => true,
        };
        if !unchanged {
            return Err(Error::in_column(&source.name, SOURCE_CHANGED));
        }
    }
    Ok(())
}

struct Snapshot {
    conn: Conn,
}

#[async_trait]
impl Reader for Snapshot {
    async fn read(&mut self, request: &Arc<ReadRequest>, _partition: Partition, sink: &mut dyn Sink) -> Result<()> {
        let session = &mut *self.conn;
        let statement = gives_rows(session.prepare(&select(request)?).await?)?;
        let columns = session.execute(&statement).await?;
        check_unchanged(&columns, request)?;

        let (mut batch, mut decoder) = (BatchBuilder::new(request), Decoder::new(&columns, request));
        loop {
            let packet = checked(match session.wire.buffered() {
                Some(packet) => packet,
                None => session.wire.receive().await?,
            })?;
            if is_end(packet) {
                break;
            }
            decoder.row(packet, request, &mut batch)?;
            if let Some(full) = batch.end_row()? {
                sink.push(full).await?;
            }
        }
        sink.push(batch.take()?).await?;
        for (count, column) in decoder.zero_dates.iter().zip(&request.columns).filter(|(count, _)| **count > 0) {
            sink.warn(&format!("column \"{}\": {count} zero dates became NULL", column.source.name));
        }
        session.close(&statement).await
    }

    async fn finish(mut self: Box<Self>) {
        if self.conn.run("ROLLBACK").await.is_ok() && self.conn.run(&format!("SET {OWN_SETTINGS}")).await.is_ok() {
            self.conn.release();
        }
    }
}
