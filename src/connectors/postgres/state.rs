//! Fences and receipts.

use std::collections::HashMap;

use super::session::{Lender, number, text};
use super::{SQL, literal};
use crate::connectors::sql::{STATE_TABLE, join};
use crate::engine::Result;
use crate::engine::destination::{Claim, Receipt};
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

    pub async fn exists(&self, lender: &Lender) -> Result<bool> {
        let sql = format!(
            "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE relname = '{STATE_TABLE}' AND nspname = {}",
            literal(&self.schema)
        );
        Ok(!lender.rows(&sql).await?.is_empty())
    }

    pub fn create(&self) -> String {
        format!(
            "CREATE TABLE IF NOT EXISTS {} (owner text, stream text, fence bigint NOT NULL, run text, rows_read bigint,
                 rows_written bigint, published_at timestamptz, PRIMARY KEY (owner, stream))",
            self.name()
        )
    }

    pub async fn claim(&self, lender: &Lender, streams: &[String]) -> Result<HashMap<String, Receipt>> {
        let (table, owner, Claim { fence, run, .. }) = (self.name(), literal(&self.claim.owner), &self.claim);
        let listed = format!("ARRAY[{}]::text[]", join(streams, ", ", |stream| literal(stream)));
        // The update locks each row, which waits out a publish in flight.
        let sql = format!(
            "UPDATE {table} SET fence = greatest(fence, {fence}) WHERE owner = {owner} AND (stream = ANY ({listed}) OR fence < {fence});
             INSERT INTO {table} (owner, stream, fence) SELECT {owner}, unnest({listed}), {fence} ON CONFLICT DO NOTHING;
             SELECT stream, rows_read, rows_written FROM {table} WHERE owner = {owner} AND run = '{run}'"
        );
        let receipt =
            |row| (text(row, 0).to_owned(), Receipt { rows_read: number(row, 1), rows_written: number(row, 2) });
        Ok(lender.rows(&sql).await?.iter().map(receipt).collect())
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

    pub fn record(&self, stream: &str, Receipt { rows_read, rows_written }: Receipt) -> String {
        format!(
            "UPDATE {} SET run = '{}', rows_read = {rows_read}, rows_written = {rows_written}, published_at = now()
             WHERE owner = {} AND stream = {}",
            self.name(),
            self.claim.run,
            literal(&self.claim.owner),
            literal(stream)
        )
    }
}
