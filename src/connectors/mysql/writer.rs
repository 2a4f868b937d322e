//! Sends rows to staging in whole statements. None stays open while the source is read, so none holds a lock then.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_array::RecordBatch;
use async_trait::async_trait;

use super::error::refusal;
use super::load::MysqlLoad;
use super::session::{Answer, Session};
use crate::engine::destination::Writer;
use crate::engine::{Error, ErrorKind, Result};

const STATEMENT_BYTES: usize = 2 << 20;

pub struct MysqlWriter {
    load: Arc<MysqlLoad>,
    table: usize,
    pending: Vec<u8>,
    pending_rows: u64,
}

impl MysqlWriter {
    pub fn new(load: Arc<MysqlLoad>, table: usize) -> Self {
        Self { load, table, pending: Vec::new(), pending_rows: 0 }
    }

    async fn send(&mut self) -> Result<()> {
        let mut conn = self.load.lender.get().await?;
        if self.load.tables[self.table].plan.rejects {
            // A bulk write that warns has kept its rows, bent ones too.
            conn.run("START TRANSACTION").await?;
            let sent = self.send_on(&mut conn).await;
            if sent.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Row) {
                conn.run(if sent.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
                conn.release();
            }
            return sent;
        }
        self.send_on(&mut conn).await.map(|()| conn.release())
    }

    async fn send_on(&mut self, conn: &mut Session) -> Result<()> {
        let encoder = &self.load.tables[self.table].encoder;
        let answer = match encoder.writes_file() {
            true => conn.load(&encoder.statement, &self.pending).await?,
            false => conn.run(&self.pending[..self.pending.len() - 1]).await?,
        };
        refuse_warnings(conn, &answer).await?;
        if answer.affected != self.pending_rows {
            return Err(Error::refused(format!(
                "{} rows were sent but {} arrived",
                self.pending_rows, answer.affected
            )));
        }
        self.pending.clear();
        self.pending_rows = 0;
        Ok(())
    }
}

/// `LOAD DATA LOCAL` only warns where it cuts, clamps or drops, even in strict mode.
async fn refuse_warnings(session: &mut Session, answer: &Answer) -> Result<()> {
    if answer.warnings == 0 {
        return Ok(());
    }
    let [_, code, message] = session.rows("SHOW WARNINGS LIMIT 1").await?.pop().unwrap_or_default();
    Err(refusal(code.parse().unwrap_or(0), &message))
}

#[async_trait]
impl Writer for MysqlWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let (table, rows) = (&self.load.tables[self.table], batch.num_rows() as u64);
        if self.pending_rows == 0 && !table.encoder.writes_file() {
            self.pending.extend_from_slice(table.encoder.statement.as_bytes());
        }
        table.encoder.encode(&batch, table.rows_numbered.fetch_add(rows, Ordering::Relaxed), &mut self.pending)?;
        self.pending_rows += rows;
        drop(batch);
        if self.pending.len() < STATEMENT_BYTES { Ok(()) } else { self.flush().await }
    }

    async fn flush(&mut self) -> Result<()> {
        if self.pending_rows == 0 { Ok(()) } else { self.send().await.map_err(|error| self.load.explain(error)) }
    }
}
