//! Fences, checkpoints and ledgers.

use rusqlite::{Connection, OptionalExtension, params};

use super::catalog::rows;
use crate::connectors::sql::{LEDGER_TABLE, STATE_TABLE, published_states};
use crate::engine::checkpoint::{States, states_of};
use crate::engine::destination::{Checkpoint, Claim};
use crate::engine::{Error, Result};

pub fn read(conn: &Connection, claim: &Claim) -> Result<States> {
    if !conn.table_exists(Some("main"), STATE_TABLE)? {
        return Ok(States::new());
    }
    let wanted = published_states("?1");
    let select =
        format!("SELECT owner, stream, run, CAST(rows_written AS TEXT), checkpoint FROM {STATE_TABLE} WHERE {wanted}");
    let found = rows(conn, &select, [&claim.owner], |row| <(_, _, _, _, _)>::try_from(row).map(Into::into))?;
    Ok(states_of(&claim.owner, found))
}

pub fn claim(conn: &Connection, claim: &Claim, streams: &[String]) -> Result<States> {
    let Claim { owner, fence, .. } = claim;
    conn.execute_batch(&format!(
        "BEGIN IMMEDIATE;
         CREATE TABLE IF NOT EXISTS main.{STATE_TABLE} (owner TEXT NOT NULL, stream TEXT NOT NULL, fence INTEGER NOT NULL,
             run TEXT, rows_written INTEGER, checkpoint TEXT, published_at TEXT, PRIMARY KEY (owner, stream));
         CREATE TABLE IF NOT EXISTS main.{LEDGER_TABLE} (owner TEXT NOT NULL, stream TEXT NOT NULL, part INTEGER NOT NULL,
             hashes BLOB NOT NULL, PRIMARY KEY (owner, stream, part))"
    ))?;
    conn.execute(
        &format!("UPDATE {STATE_TABLE} SET fence = ?2 WHERE owner = ?1 AND fence < ?2"),
        params![owner, fence],
    )?;
    let insert = format!("INSERT OR IGNORE INTO {STATE_TABLE} (owner, stream, fence) VALUES (?1, ?2, ?3)");
    for stream in streams {
        conn.prepare_cached(&insert)?.execute(params![owner, stream, fence])?;
    }
    let states = read(conn, claim)?;
    conn.execute_batch("COMMIT")?;
    Ok(states)
}

pub fn ledger_part(conn: &Connection, claim: &Claim, stream: &str, part: u32) -> Result<Vec<u8>> {
    let select = format!("SELECT hashes FROM {LEDGER_TABLE} WHERE owner = ?1 AND stream = ?2 AND part = ?3");
    Ok(conn.query_row(&select, params![claim.owner, stream, part], |row| row.get(0)).optional()?.unwrap_or_default())
}

/// Fails where the stream is no longer ours. The transaction's write lock keeps the answer true until it commits.
pub fn record(
    conn: &Connection,
    claim: &Claim,
    stream: &str,
    rows_written: u64,
    checkpoint: &Checkpoint,
) -> Result<()> {
    let Claim { owner, fence, run, .. } = claim;
    let sql = format!(
        "UPDATE {STATE_TABLE} SET run = ?4, rows_written = ?5, checkpoint = ?6, published_at = datetime('now')
         WHERE owner = ?1 AND stream = ?2 AND fence = ?3"
    );
    if conn
        .execute(&sql, params![owner, stream, fence, run.to_string(), rows_written.cast_signed(), checkpoint.note])?
        == 0
    {
        return Err(Error::fenced());
    }
    let Some(ledger) = &checkpoint.ledger else { return Ok(()) };
    conn.execute(&format!("DELETE FROM {LEDGER_TABLE} WHERE owner = ?1 AND stream = ?2"), [owner, stream])?;
    for (part, hashes) in ledger.parts() {
        conn.execute(
            &format!("INSERT INTO {LEDGER_TABLE} VALUES (?1, ?2, ?3, ?4)"),
            params![owner, stream, part, hashes?],
        )?;
    }
    Ok(())
}
