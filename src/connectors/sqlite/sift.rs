//! Takes the rows that their table's constraints refuse out of a load's staging.

use std::sync::Arc;

use rusqlite::Connection;

use super::catalog::rows;
use super::file::Handle;
use super::publish::{make_room, staged_orphans, write_rows};
use super::writer::StagedTable;
use super::{SQL, types};
use crate::connectors::sift::{BadRows, Bisection, ignore_bad_rows};
use crate::connectors::sql::ORDER_COLUMN;
use crate::engine::Result;
use crate::engine::aside::{RejectBin, rejected};
use crate::model::aside::AsideRow;

/// The children of a row that this takes out are found by the next call.
pub async fn sift(handle: &Handle, tables: &[Arc<StagedTable>], bins: &[Option<Arc<RejectBin>>]) -> Result<Vec<u64>> {
    let trials: Vec<_> =
        tables.iter().cloned().zip(bins.iter().map(|bin| bin.as_ref().map(|bin| bin.room()))).collect();
    let found = handle.call(move |conn| find(conn, &trials)).await?;
    let mut removed = Vec::new();
    for ((table, bin), bad) in tables.iter().zip(bins).zip(found.into_iter().map(Arc::new)) {
        removed.push(bad.0.len() as u64);
        let Some(bin) = bin else { continue };
        for condition in bad.conditions() {
            let (table, bad) = (table.clone(), bad.clone());
            for row in handle.call(move |conn| take_out(conn, &table, &bad, &condition)).await? {
                bin.add(row).await?;
            }
        }
    }
    Ok(removed)
}

/// Each table comes with the room in its bin, if it has one.
fn find(conn: &Connection, trials: &[(Arc<StagedTable>, Option<u64>)]) -> Result<Vec<BadRows>> {
    conn.execute_batch("BEGIN IMMEDIATE")?;
    let (group, mut found): (Vec<_>, _) = (trials.iter().map(|(table, _)| table.clone()).collect(), Vec::new());
    for (table, room) in trials {
        make_room(conn, table, &group)?;
        found.push(match room {
            Some(room) => bisect(conn, table, *room)?,
            None => ignore_bad_rows(write_rows(conn, table, "1")).map(|()| BadRows::default())?,
        });
    }
    for ((table, room), bad) in trials.iter().zip(&mut found) {
        let (plan, Some(room)) = (&table.plan, room) else { continue };
        for key in plan.table.foreign_keys.iter().filter(|key| key.validated && plan.loads_all(&key.columns)) {
            let orphans = staged_orphans(table, key);
            let sql = format!("SELECT c.{ORDER_COLUMN} {orphans} LIMIT {}", room + 1);
            bad.add_orphans(rows(conn, &sql, [], |row| row.get(0).map(i64::unsigned_abs))?, &key.name);
        }
    }
    conn.execute_batch("ROLLBACK")?;
    Ok(found)
}

fn bisect(conn: &Connection, table: &StagedTable, room: u64) -> Result<BadRows> {
    let last_row = format!("SELECT coalesce(max({ORDER_COLUMN}), 0) FROM {}", table.stage);
    let mut bisection = Bisection::new(conn.query_row(&last_row, [], |row| row.get(0).map(i64::unsigned_abs))?, room);
    while let Some(span) = bisection.next() {
        conn.execute_batch("SAVEPOINT trial")?;
        if let Err(error) = write_rows(conn, table, &span.condition()) {
            bisection.failed(span, error)?;
            conn.execute_batch("ROLLBACK TO trial")?;
        }
        conn.execute_batch("RELEASE trial")?;
    }
    Ok(bisection.finish())
}

fn take_out(conn: &Connection, table: &StagedTable, bad: &BadRows, condition: &str) -> Result<Vec<AsideRow>> {
    let (names, width) = (table.plan.column_names(), table.plan.columns.len());
    let sql =
        format!("DELETE FROM {} WHERE {condition} RETURNING {}, {ORDER_COLUMN}", table.stage, SQL.names(names.clone()));
    rows(conn, &sql, [], |row| {
        let cells = (0..width).map(|place| row.get_ref(place).map(types::cell)).collect::<Result<Vec<_>, _>>()?;
        Ok(rejected(names.clone(), cells.into_iter(), bad.reason(row.get(width).map(i64::unsigned_abs)?)))
    })
}
