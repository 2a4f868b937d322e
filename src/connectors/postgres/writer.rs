//! Writes batches with `COPY … FROM`.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::CopyInSink;

use super::load::{Draft, LoadTable, PgLoad};
use super::session::Conn;
use super::{SQL, encode};
use crate::engine::destination::Writer;
use crate::engine::source::WireFormat;
use crate::engine::value::wire_rows;
use crate::engine::{ErrorKind, Result};

pub const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const BINARY_TRAILER: &[u8] = b"\xff\xff";
/// The driver reports a refused row only when its `COPY` ends, so none runs for longer than this.
const COPY_BYTES: usize = 256 << 20;

pub fn copy_format(format: WireFormat) -> &'static str {
    if format == WireFormat::Binary { "binary" } else { "text" }
}

/// One `COPY` statement under way.
struct CopyIn {
    sink: Pin<Box<CopyInSink<Bytes>>>,
    binary: bool,
    bytes: usize,
}

impl CopyIn {
    async fn start(conn: &Conn, draft: Draft<'_>) -> Result<Self> {
        let plan = draft.plan();
        // Frozen rows show even in a snapshot from before the table was made.
        let freeze = if draft.in_place && plan.creates() && !plan.repeats_keys() { ", FREEZE" } else { "" };
        let wire = encode::format(plan);
        let (table, columns, format) = (draft.sql(), SQL.names(plan.column_names()), copy_format(wire));
        let sink = conn.copy_in(&format!("COPY {table} ({columns}) FROM STDIN (FORMAT {format}{freeze})")).await?;
        let mut copy = Self { sink: Box::pin(sink), binary: wire == WireFormat::Binary, bytes: 0 };
        if copy.binary {
            copy.sink.feed(Bytes::from_static(BINARY_HEADER)).await?;
        }
        Ok(copy)
    }

    async fn send(&mut self, chunks: impl IntoIterator<Item = Bytes>) -> Result<()> {
        for chunk in chunks {
            self.bytes += chunk.len();
            self.sink.feed(chunk).await?;
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<u64> {
        if self.binary {
            self.sink.feed(Bytes::from_static(BINARY_TRAILER)).await?;
        }
        Ok(self.sink.as_mut().finish().await?)
    }
}

/// Writes rows that were held in memory, and returns their number.
pub async fn copy_held(conn: &Conn, draft: Draft<'_>, held: Vec<Vec<Bytes>>) -> Result<u64> {
    let mut rows = 0;
    for chunks in held {
        let mut copy = CopyIn::start(conn, draft).await?;
        copy.send(chunks).await?;
        rows += copy.finish().await?;
    }
    Ok(rows)
}

/// Makes the table's staging, moves what the load holds of it there, and hands over the session that did so.
pub async fn spill(load: &PgLoad, table: &LoadTable) -> Result<Conn> {
    load.ensure_staged(table).await?;
    let conn = load.lender.get().await?;
    let held = std::mem::take(&mut *table.held.lock());
    let rows = copy_held(&conn, Draft { table, in_place: false }, held).await?;
    table.rows_copied.fetch_add(rows, Ordering::Relaxed);
    Ok(conn)
}

pub struct PgWriter {
    load: Arc<PgLoad>,
    table: usize,
    pending: Vec<Bytes>,
    open: Option<(CopyIn, Conn)>,
}

impl PgWriter {
    pub fn new(load: Arc<PgLoad>, table: usize) -> Self {
        Self { load, table, pending: Vec::new(), open: None }
    }

    async fn send(&mut self, chunk: Bytes) -> Result<()> {
        let table = &self.load.tables[self.table];
        let hold = self.open.is_none() && self.load.can_hold(chunk.len());
        self.pending.push(chunk);
        let (copy, _) = match &mut self.open {
            Some(open) => open,
            None if hold => return Ok(()),
            None => {
                let conn = spill(&self.load, table).await?;
                self.open.insert((CopyIn::start(&conn, Draft { table, in_place: false }).await?, conn))
            }
        };
        copy.send(self.pending.drain(..)).await?;
        if copy.bytes < COPY_BYTES { Ok(()) } else { self.end_copy().await }
    }

    async fn end_copy(&mut self) -> Result<()> {
        let table = &self.load.tables[self.table];
        if let Some((copy, conn)) = self.open.take() {
            let copied = copy.finish().await;
            // A refused row leaves the session idle, and the search for such rows meets many.
            if copied.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Row) {
                conn.release();
            }
            table.rows_copied.fetch_add(copied?, Ordering::Relaxed);
        } else if !self.pending.is_empty() {
            table.held.lock().push(std::mem::take(&mut self.pending));
        }
        Ok(())
    }
}

#[async_trait]
impl Writer for PgWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let plan = &self.load.tables[self.table].plan;
        let chunk = match plan.wire {
            Some(_) => wire_rows(&batch)?,
            None if encode::format(plan) == WireFormat::Text => encode::encode_text(&batch, &plan.columns)?.into(),
            None => encode::encode(&batch, &plan.columns)?.into(),
        };
        drop(batch);
        self.send(chunk).await.map_err(|error| self.load.explain(error))
    }

    async fn flush(&mut self) -> Result<()> {
        self.end_copy().await.map_err(|error| self.load.explain(error))
    }
}
