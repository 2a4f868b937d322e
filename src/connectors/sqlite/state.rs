//! Fences and receipts.

use std::collections::HashMap;

use rusqlite::{Connection, params};

use super::catalog::rows;
use crate::connectors::sql::STATE_TABLE;
use crate::engine::destination::{Claim, Receipt};
use crate::engine::{Error, Result};

pub fn claim(conn: &Connection, claim: &Claim, streams: &[String]) -> Result<HashMap<String, Receipt>> {
    let Claim { owner, fence, run, .. } = claim;
    conn.execute_batch(&format!(
        "BEGIN IMMEDIATE;
         CREATE TABLE IF NOT EXISTS main.{STATE_TABLE} (owner TEXT NOT NULL, stream TEXT NOT NULL, fence INTEGER NOT NULL,
             run TEXT, rows_read INTEGER, rows_written INTEGER, published_at TEXT, PRIMARY KEY (owner, stream)) WITHOUT ROWID"
    ))?;
    conn.execute(
        &format!("UPDATE {STATE_TABLE} SET fence = ?2 WHERE owner = ?1 AND fence < ?2"),
        params![owner, fence],
    )?;
    let insert = format!("INSERT OR IGNORE INTO {STATE_TABLE} (owner, stream, fence) VALUES (?1, ?2, ?3)");
    for stream in streams {
        conn.prepare_cached(&insert)?.execute(params![owner, stream, fence])?;
    }
    let select = format!("SELECT stream, rows_read, rows_written FROM {STATE_TABLE} WHERE owner = ?1 AND run = ?2");
    let receipts = rows(conn, &select, params![owner, run.to_string()], |row| {
        let count = |column| row.get(column).map(i64::unsigned_abs);
        Ok((row.get(0)?, Receipt { rows_read: count(1)?, rows_written: count(2)? }))
    })?;
    conn.execute_batch("COMMIT")?;
    Ok(receipts.into_iter().collect())
}

/// Fails where the stream is no longer ours. The transaction's write lock keeps the answer true until it commits.
pub fn record(conn: &Connection, claim: &Claim, stream: &str, receipt: Receipt) -> Result<()> {
    let sql = format!(
        "UPDATE {STATE_TABLE} SET run = ?4, rows_read = ?5, rows_written = ?6, published_at = datetime('now')
         WHERE owner = ?1 AND stream = ?2 AND fence = ?3"
    );
    let (read, written) = (receipt.rows_read.cast_signed(), receipt.rows_written.cast_signed());
    match conn.execute(&sql, params![claim.owner, stream, claim.fence, claim.run.to_string(), read, written])? {
        0 => Err(Error::fenced()),
        _ => Ok(()),
    }
}
