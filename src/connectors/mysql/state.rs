//! Fences, receipts, and the sweeping of staging.
//!
//! `RENAME` commits by itself, so a swap can't lock the fence or carry a receipt in a transaction. It writes the
//! receipt beforehand with a mark, which is also the new table's comment: the receipt holds once the table has that
//! comment. A successor fences a swap off by dropping its staging.

use std::collections::HashMap;

use tokio::sync::Mutex;

use super::server::Facts;
use super::session::{Conn, Lender, Session};
use super::{SQL, literal};
use crate::connectors::sql::{STATE_TABLE, join};
use crate::connectors::staging::{Mark, PREFIX, StagingNames};
use crate::engine::destination::{Claim, Receipt};
use crate::engine::{Error, ErrorKind, Result};
use crate::model::table_name::TableName;

pub struct State {
    lender: Lender,
    claim: Claim,
    pub schema: String,
    /// The token stands for the owner, so that a later run fences off an earlier one's swap too.
    pub names: StagingNames,
    /// The session that holds a lock named after the mark, which shows others that the staging is in use.
    keeper: Mutex<Option<Conn>>,
}

impl State {
    pub fn new(lender: Lender, schema: &str, claim: &Claim) -> Self {
        let names = StagingNames::new(&claim.owner, claim.fence);
        Self { lender, claim: claim.clone(), schema: schema.to_owned(), names, keeper: Mutex::default() }
    }

    fn table(&self) -> String {
        SQL.table(&TableName::new(Some(&self.schema), STATE_TABLE))
    }

    fn ours(&self) -> String {
        format!("owner = {}", literal(&self.claim.owner))
    }

    pub fn swap_mark(&self) -> String {
        format!("Loaded by Acequia, run {} ({:x})", self.claim.run, self.names.mark.token ^ self.names.mark.fence)
    }

    pub async fn exists(&self) -> Result<bool> {
        let sql = format!(
            "SELECT 1 FROM information_schema.tables WHERE table_schema = {} AND table_name = '{STATE_TABLE}'",
            literal(&self.schema)
        );
        Ok(!self.lender.rows::<0>(&sql).await?.is_empty())
    }

    pub async fn create(&self, facts: &Facts) -> Result<()> {
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {} (owner varchar(100), stream varchar(300), fence bigint NOT NULL, run char(36),
                 rows_read bigint, rows_written bigint, published_at datetime, mark varchar(100), PRIMARY KEY (owner, stream))
             ENGINE = InnoDB COLLATE {}",
            self.table(),
            facts.exact_collation()
        );
        self.lender.run(&sql).await
    }

    pub async fn claim(&self, streams: &[String]) -> Result<HashMap<String, Receipt>> {
        let (table, ours, Claim { owner, fence, run, .. }) = (self.table(), self.ours(), &self.claim);
        let mut conn = self.lender.get().await?;
        // Each of these locks its rows, which waits out a publish in flight.
        conn.run(&format!("UPDATE {table} SET fence = {fence} WHERE {ours} AND fence < {fence}")).await?;
        for streams in streams.chunks(500) {
            let rows = join(streams, ", ", |stream| format!("({}, {}, {fence})", literal(owner), literal(stream)));
            conn.run(&format!(
                "INSERT INTO {table} (owner, stream, fence) VALUES {rows} ON DUPLICATE KEY UPDATE fence = fence"
            ))
            .await?;
        }
        self.sweep(&mut conn, false).await?;

        let mut receipts = HashMap::new();
        let sql = format!("SELECT stream, rows_read, rows_written, mark FROM {table} WHERE {ours} AND run = '{run}'");
        for [stream, read, written, mark] in conn.rows(&sql).await? {
            if mark.is_empty() || has_comment(&mut conn, &TableName::parse(&stream), &mark).await? {
                receipts.insert(
                    stream,
                    Receipt { rows_read: read.parse().unwrap_or(0), rows_written: written.parse().unwrap_or(0) },
                );
            }
        }
        conn.release();
        Ok(receipts)
    }

    /// Fails where the stream is no longer ours. With a mark, the receipt waits for its swap.
    pub async fn record(
        &self,
        session: &mut Session,
        stream: &str,
        receipt: Receipt,
        mark: Option<&str>,
    ) -> Result<()> {
        let (Claim { run, fence, .. }, Receipt { rows_read, rows_written }) = (&self.claim, receipt);
        let sql = format!(
            "UPDATE {} SET run = '{run}', rows_read = {rows_read}, rows_written = {rows_written}, published_at = NOW(), mark = {}
             WHERE {} AND stream = {} AND fence = {fence}",
            self.table(),
            mark.map_or("NULL".into(), literal),
            self.ours(),
            literal(stream)
        );
        if session.run(&sql).await?.affected == 1 { Ok(()) } else { Err(Error::fenced()) }
    }

    /// Must come before any staging is made.
    pub async fn protect(&self) -> Result<()> {
        let mut keeper = self.keeper.lock().await;
        if keeper.is_none() {
            let mut conn = self.lender.get().await?;
            conn.run(&format!("DO GET_LOCK('{}', 0)", self.names.mark)).await?;
            *keeper = Some(conn);
        }
        Ok(())
    }

    pub async fn close(&self) {
        let Some(mut keeper) = self.keeper.lock().await.take() else { return };
        let close = async {
            self.sweep(&mut keeper, true).await?;
            keeper.run(&format!("DO RELEASE_LOCK('{}')", self.names.mark)).await
        };
        match close.await {
            Ok(_) => keeper.release(),
            Err(error) => tracing::warn!(%error, "staging is left for a later sweep"),
        }
    }

    /// Drops the staging of dead workers, of this owner's earlier ones and, if `finished`, our own.
    async fn sweep(&self, session: &mut Session, finished: bool) -> Result<()> {
        let pattern = literal(&format!("{}%", PREFIX.replace('_', "\\_")));
        let sql =
            format!("SELECT table_schema, table_name FROM information_schema.tables WHERE table_name LIKE {pattern}");
        for [schema, name] in session.rows(&sql).await? {
            let (Some(mark), own) = (Mark::of(&name), self.names.mark) else { continue };
            let drop = format!("DROP TABLE IF EXISTS {}", SQL.table(&TableName::new(Some(&schema), &name)));
            if mark.token == own.token && mark.fence < own.fence + u64::from(finished) {
                session.run(&drop).await?;
            } else if session.finds(&format!("SELECT 1 FROM DUAL WHERE IS_FREE_LOCK('{mark}')")).await? {
                // Another login's leftovers are not ours to insist on.
                session
                    .run(&drop)
                    .await
                    .map(|_| ())
                    .or_else(|error| if error.kind == ErrorKind::Network { Err(error) } else { Ok(()) })?;
            }
        }
        Ok(())
    }
}

async fn has_comment(session: &mut Session, table: &TableName, comment: &str) -> Result<bool> {
    let (schema, name) = (literal(table.schema.as_deref().unwrap_or_default()), literal(&table.name));
    let sql = format!(
        "SELECT table_comment FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {name}"
    );
    Ok(session.rows(&sql).await?.iter().any(|[found]| found == comment))
}
