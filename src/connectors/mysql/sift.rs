//! Takes the rows that their table's constraints refuse out of a load's staging.

use std::sync::Arc;

use super::SQL;
use super::apply::{begin, make_room, place_of, raw, write_rows};
use super::load::{LoadTable, MysqlLoad};
use super::session::Session;
use crate::connectors::sift::{BadRows, Bisection, ignore_bad_rows};
use crate::connectors::sql::{ORDER_COLUMN, join};
use crate::engine::Result;
use crate::engine::aside::{RejectBin, rejected};
use crate::engine::value::Cell;
use crate::model::types::LogicalType;

/// The children of a row that this takes out are found by the next call.
pub async fn sift(load: &MysqlLoad, bins: &[Option<Arc<RejectBin>>]) -> Result<Vec<u64>> {
    let mut removed = vec![0; load.tables.len()];
    let Some(keys) = load.prepared.get() else { return Ok(removed) };
    let mut conn = load.lender.get().await?;
    begin(&mut conn).await?;
    let mut found = Vec::new();
    for (index, table) in load.tables.iter().enumerate().filter(|(_, table)| table.raw.is_some()) {
        make_room(load, &mut conn, table).await?;
        match &bins[index] {
            Some(bin) => found.push((index, bin, bisect(&mut conn, table, bin).await?)),
            None => ignore_bad_rows(write_rows(&mut conn, table, "TRUE").await)?,
        }
    }
    for (index, bin, bad) in &mut found {
        let table = &load.tables[*index];
        for key in keys[*index].iter().filter(|key| table.plan.loads_all(&key.columns)) {
            let orphans = SQL.orphans(&raw(table), key, &place_of(load, &key.parent));
            let numbers = conn.rows(&format!("SELECT c.{ORDER_COLUMN} {orphans} LIMIT {}", bin.room() + 1)).await?;
            bad.add_orphans(numbers.iter().filter_map(|[number]| number.parse().ok()), &key.name);
        }
    }
    conn.run("ROLLBACK").await?;
    for (index, bin, bad) in found {
        move_to_bin(&mut conn, &load.tables[index], &bad, bin).await?;
        removed[index] = bad.0.len() as u64;
    }
    conn.release();
    Ok(removed)
}

async fn bisect(session: &mut Session, table: &LoadTable, bin: &RejectBin) -> Result<BadRows> {
    let [last_row] =
        session.rows(&format!("SELECT MAX({ORDER_COLUMN}) FROM {}", raw(table))).await?.pop().unwrap_or_default();
    let mut bisection = Bisection::new(last_row.parse().unwrap_or(0), bin.room());
    while let Some(span) = bisection.next() {
        session.run("SAVEPOINT trial").await?;
        if let Err(error) = write_rows(session, table, &span.condition()).await {
            bisection.failed(span, error)?;
            session.run("ROLLBACK TO SAVEPOINT trial").await?;
        }
    }
    Ok(bisection.finish())
}

async fn move_to_bin(session: &mut Session, table: &LoadTable, bad: &BadRows, bin: &RejectBin) -> Result<()> {
    let (raw, plan) = (raw(table), &table.plan);
    let values = join(plan.column_names(), ", ", |name| format!("{0} IS NULL, {0}", SQL.name(name)));
    for condition in bad.conditions() {
        for row in session.run(&format!("SELECT {ORDER_COLUMN}, {values} FROM {raw} WHERE {condition}")).await?.rows {
            let Some((number, values)) = row.split_first() else { continue };
            let cells =
                values.as_chunks().0.iter().zip(&plan.columns).map(|([is_null, value], column)| match column.carried {
                    _ if is_null == b"1" => Cell::Null,
                    LogicalType::Bytes => Cell::Bytes(value),
                    _ => Cell::RawText(value),
                });
            let reason = bad.reason(String::from_utf8_lossy(number).parse().unwrap_or(0));
            bin.add(rejected(plan.column_names(), cells, reason)).await?;
        }
        session.run(&format!("DELETE FROM {raw} WHERE {condition}")).await?;
    }
    Ok(())
}
