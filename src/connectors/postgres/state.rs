//! Fences, checkpoints and ledgers.

use super::session::{Conn, Lender, text};
use super::{SQL, literal};
use crate::connectors::sql::{LEDGER_TABLE, STATE_TABLE, join, published_states};
use crate::engine::Result;
use crate::engine::checkpoint::{States, states_of};
use crate::engine::destination::Claim;
use crate::engine::hash_list::HashList;
use crate::model::table_name::TableName;

/// An arbitrary key. `IF NOT EXISTS` is not safe against a session that creates the same thing, so set-up takes turns.
pub const SETUP_LOCK: &str = "SELECT pg_advisory_xact_lock(7020656133291336033)";

#[derive(Clone)]
pub struct StateTable {
    pub schema: String,
    claim: Claim,
}

impl StateTable {
    pub fn new(schema: &str, claim: &Claim) -> Self {
        Self { schema: schema.to_owned(), claim: claim.clone() }
    }

    fn name(&self) -> String {
        SQL.table(&TableName::new(Some(&self.schema), STATE_TABLE))
    }

    fn ledger(&self) -> String {
        SQL.table(&TableName::new(Some(&self.schema), LEDGER_TABLE))
    }

    /// Whether the states are there, and whether the ledgers are too.
    pub async fn exists(&self, lender: &Lender) -> Result<(bool, bool)> {
        let sql = format!(
            "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE relname IN ('{STATE_TABLE}', '{LEDGER_TABLE}') AND nspname = {}",
            literal(&self.schema)
        );
        let found = lender.rows(&sql).await?;
        Ok((found.iter().any(|row| text(row, 0) == STATE_TABLE), found.len() == 2))
    }

    pub fn create(&self) -> String {
        format!(
            "CREATE TABLE IF NOT EXISTS {} (owner text, stream text, fence bigint NOT NULL, run text, rows_written bigint,
                 checkpoint text, published_at timestamptz, PRIMARY KEY (owner, stream));
             CREATE TABLE IF NOT EXISTS {} (owner text, stream text, part bigint, hashes bytea NOT NULL,
                 PRIMARY KEY (owner, stream, part))",
            self.name(),
            self.ledger()
        )
    }

    /// Reads the states after running the statements in `first`.
    async fn read_after(&self, lender: &Lender, first: &str) -> Result<States> {
        let (table, wanted) = (self.name(), published_states(&literal(&self.claim.owner)));
        let rows = lender
            .rows(&format!("{first}; SELECT owner, stream, run, rows_written, checkpoint FROM {table} WHERE {wanted}"))
            .await?;
        let fields = rows.iter().map(|row| std::array::from_fn(|column| text(row, column).to_owned()));
        Ok(states_of(&self.claim.owner, fields.collect()))
    }

    pub async fn read(&self, lender: &Lender) -> Result<States> {
        self.read_after(lender, "").await
    }

    pub async fn claim(&self, lender: &Lender, streams: &[String]) -> Result<States> {
        let (table, owner, fence) = (self.name(), literal(&self.claim.owner), self.claim.fence);
        let listed = format!("ARRAY[{}]::text[]", join(streams, ", ", |stream| literal(stream)));
        // The update locks each row, which waits out a publish in flight.
        let sql = format!(
            "UPDATE {table} SET fence = greatest(fence, {fence}) WHERE owner = {owner} AND (stream = ANY ({listed}) OR fence < {fence});
             INSERT INTO {table} (owner, stream, fence) SELECT {owner}, unnest({listed}), {fence} ON CONFLICT DO NOTHING"
        );
        self.read_after(lender, &sql).await
    }

    /// Gives a row for each stream that is still ours, and locks it.
    pub fn lock(&self, streams: impl Iterator<Item = String>) -> String {
        format!(
            "SELECT stream FROM {} WHERE owner = {} AND stream IN ({}) AND fence = {} FOR UPDATE",
            self.name(),
            literal(&self.claim.owner),
            join(streams, ", ", |stream| literal(&stream)),
            self.claim.fence
        )
    }

    pub fn record(&self, stream: &str, rows_written: u64, note: &str) -> String {
        format!(
            "UPDATE {} SET run = '{}', rows_written = {rows_written}, checkpoint = {}, published_at = now()
             WHERE owner = {} AND stream = {}",
            self.name(),
            self.claim.run,
            literal(note),
            literal(&self.claim.owner),
            literal(stream)
        )
    }

    pub async fn ledger_part(&self, lender: &Lender, stream: &str, part: u32) -> Result<Vec<u8>> {
        let conn = lender.get().await?;
        let sql = format!("SELECT hashes FROM {} WHERE owner = $1 AND stream = $2 AND part = {part}", self.ledger());
        let found = conn.query_opt(&sql, &[&self.claim.owner, &stream]).await?;
        conn.release();
        Ok(found.map(|row| row.try_get(0)).transpose()?.unwrap_or_default())
    }

    pub async fn replace_ledger(&self, conn: &Conn, stream: &str, ledger: &HashList) -> Result<()> {
        let (table, owner, stream) = (self.ledger(), literal(&self.claim.owner), literal(stream));
        conn.batch_execute(&format!("DELETE FROM {table} WHERE owner = {owner} AND stream = {stream}")).await?;
        for (part, hashes) in ledger.parts() {
            conn.execute(&format!("INSERT INTO {table} VALUES ({owner}, {stream}, {part}, $1)"), &[&hashes?]).await?;
        }
        Ok(())
    }
}
