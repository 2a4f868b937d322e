//! Takes the rows that their table's constraints refuse out of a load's staging.

use std::sync::Arc;

use super::SQL;
use super::apply::{changes, rows_of, together};
use super::load::{Draft, PgLoad};
use super::session::{Conn, number};
use crate::connectors::sift::{BadRows, Bisection, ignore_bad_rows};
use crate::connectors::sql::{ORDER_COLUMN, join};
use crate::engine::Result;
use crate::engine::aside::{RejectBin, rejected};
use crate::engine::destination::Action;
use crate::engine::value::Cell;

pub async fn sift(load: &PgLoad, bins: &[Option<Arc<RejectBin>>]) -> Result<Vec<u64>> {
    let drafts: Vec<_> = load.tables.iter().map(|table| Draft { table, in_place: false }).collect();
    let mut removed = vec![0; drafts.len()];
    let Some(order) = parents_first(&drafts).filter(|_| load.prepared.initialized()) else { return Ok(removed) };
    let conn = load.lender.get().await?;
    for &index in order.iter().filter(|&&index| bins[index].is_some()) {
        let stage = drafts[index].sql();
        let numbered = format!("ADD IF NOT EXISTS {ORDER_COLUMN} bigint GENERATED ALWAYS AS IDENTITY UNIQUE");
        conn.batch_execute(&format!("ALTER TABLE {stage} {numbered}; ANALYZE {stage}")).await?;
    }

    conn.batch_execute("BEGIN; SET CONSTRAINTS ALL IMMEDIATE").await?;
    let emptied = drafts.iter().map(Draft::plan).filter(|plan| plan.action == Action::Truncate);
    let mut emptying: Vec<_> = emptied.map(|plan| format!("DELETE FROM {} RETURNING 1", rows_of(plan))).collect();
    let is_deletion = |draft: &Draft<'_>| draft.plan().action == Action::Delete;
    emptying.extend(
        drafts.iter().filter(|draft| is_deletion(draft)).flat_map(|draft| changes(draft, &draft.sql(), None, 0)),
    );
    let mut found = Vec::new();
    // With old rows still there, good rows could be taken for duplicates.
    if emptying.is_empty() || attempt(&conn, &emptying).await.is_ok() {
        for index in order.into_iter().filter(|&index| !is_deletion(&drafts[index])) {
            let draft = &drafts[index];
            match &bins[index] {
                Some(bin) => found.push((index, bin, bisect(&conn, draft, bin).await?)),
                None => ignore_bad_rows(attempt(&conn, &changes(draft, &draft.sql(), None, 0)).await)?,
            }
        }
    }
    conn.batch_execute("ROLLBACK").await?;

    for (index, bin, bad) in found {
        let (stage, names) = (drafts[index].sql(), drafts[index].plan().column_names());
        let values = join(names.clone(), ", ", |name| format!("{}::text", SQL.name(name)));
        for condition in bad.conditions() {
            for row in
                conn.rows(&format!("DELETE FROM {stage} WHERE {condition} RETURNING {ORDER_COLUMN}, {values}")).await?
            {
                let cells = (1..row.len()).map(|place| row.get(place).map_or(Cell::Null, Cell::Text));
                bin.add(rejected(names.clone(), cells, bad.reason(number(&row, 0)))).await?;
                removed[index] += 1;
            }
        }
    }
    conn.release();
    Ok(removed)
}

/// The drafts of the tables that are there. `None` for a cycle, in which no row can be tried without the others.
fn parents_first(drafts: &[Draft<'_>]) -> Option<Vec<usize>> {
    let is_applied = |index: &usize| !matches!(drafts[*index].plan().action, Action::Create { .. } | Action::Keep);
    let (mut waiting, mut order): (Vec<_>, _) = ((0..drafts.len()).filter(is_applied).collect(), Vec::new());
    while !waiting.is_empty() {
        let table = |index: usize| &drafts[index].plan().table;
        let awaits = |child: usize, parent: usize| {
            table(child).name != table(parent).name
                && table(child).foreign_keys.iter().any(|key| key.parent == table(parent).name)
        };
        let ready = waiting.iter().position(|&child| !waiting.iter().any(|&parent| awaits(child, parent)))?;
        order.push(waiting.remove(ready));
    }
    Some(order)
}

async fn attempt(conn: &Conn, parts: &[String]) -> Result<()> {
    conn.batch_execute("SAVEPOINT trial").await?;
    let result = together(conn, parts).await;
    conn.batch_execute(if result.is_ok() { "RELEASE trial" } else { "ROLLBACK TO trial; RELEASE trial" }).await?;
    result.map(drop)
}

async fn bisect(conn: &Conn, draft: &Draft<'_>, bin: &RejectBin) -> Result<BadRows> {
    let (stage, table) = (draft.sql(), &draft.plan().table);
    let last_row =
        conn.rows(&format!("SELECT max({ORDER_COLUMN}) FROM {stage}")).await?.first().map_or(0, |row| number(row, 0));
    let refers_to_itself = table.foreign_keys.iter().any(|key| key.parent == table.name);
    let mut bisection =
        Bisection::new(last_row, bin.room()).retrying(refers_to_itself || !draft.plan().contested_keys().is_empty());
    while let Some(span) = bisection.next() {
        let rows = format!("(SELECT * FROM {stage} WHERE {})", span.condition());
        attempt(conn, &changes(draft, &rows, None, 0)).await.or_else(|error| bisection.failed(span, error))?;
    }
    Ok(bisection.finish())
}
