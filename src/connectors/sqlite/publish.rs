//! Moves a group's staged rows into its tables, with the receipts, in one transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use rusqlite::Connection;

use super::catalog::rows;
use super::writer::StagedTable;
use super::{SQL, create, keys, state};
use crate::connectors::sql::{KEYS_COLLIDE, OLD_ROWS_STAY, ORDER_COLUMN, TYPE_CHANGED, join, orphaned};
use crate::engine::destination::{Action, Claim, MergeKey, Staged, TablePlan};
use crate::engine::{Error, ErrorKind, Result};
use crate::model::table::{Dependent, ForeignKey, Index};
use crate::model::types::LogicalType;

/// Returns the rows written to each table.
pub fn publish(conn: &Connection, claim: &Claim, tables: &[Arc<StagedTable>], staged: &[Staged]) -> Result<Vec<u64>> {
    for table in tables {
        keep_last(conn, table).map_err(|error| error.context(table.plan.stream()))?;
    }
    let changes = |(table, staged): &(&Arc<StagedTable>, &Staged)| has_work(table, staged);
    let changing: Vec<_> = tables.iter().zip(staged).filter(changes).map(|(table, _)| table).collect();
    conn.execute_batch("BEGIN IMMEDIATE")?;
    // Checking whole tables costs as much as they are large. It is needed only if the staged rows leave a doubt.
    if changing.iter().all(|table| can_orphan_only_own_rows(&table.plan)) {
        let written = write(conn, claim, tables, staged)?;
        if !changing.iter().try_fold(false, |found, table| Ok::<_, Error>(found || has_orphans(conn, table)?))? {
            conn.execute_batch("COMMIT")?;
            return Ok(written);
        }
        conn.execute_batch("ROLLBACK; BEGIN IMMEDIATE")?;
    }
    let tolerated = tolerated_orphans(conn, &changing)?;
    let written = write(conn, claim, tables, staged)?;
    for (table, before) in tolerated {
        if orphans(conn, &table)? > before {
            return Err(orphaned(format!("rows of \"{table}\" would break a foreign key")));
        }
    }
    conn.execute_batch("COMMIT")?;
    Ok(written)
}

fn has_work(table: &StagedTable, staged: &Staged) -> bool {
    staged.rows > 0 || matches!(table.plan.action, Action::Create { .. } | Action::Truncate)
}

fn write(conn: &Connection, claim: &Claim, tables: &[Arc<StagedTable>], staged: &[Staged]) -> Result<Vec<u64>> {
    let mut written = Vec::new();
    for (table, staged) in tables.iter().zip(staged) {
        let rows_written = if has_work(table, staged) { apply(conn, table, tables) } else { Ok(0) };
        let rows_written = rows_written.map_err(|error| error.context(table.plan.stream()))?;
        if let Some(checkpoint) = &staged.checkpoint {
            state::record(conn, claim, &table.plan.stream(), rows_written, checkpoint)?;
        }
        written.push(rows_written);
    }
    Ok(written)
}

/// Whether the plan leaves every value that another row can refer to, and stages every reference that it writes.
fn can_orphan_only_own_rows(plan: &TablePlan) -> bool {
    let table = &plan.table;
    let is_updated = |name: &String| plan.key.is_some() && plan.updated_columns().any(|updated| updated == name);
    let mut referable = table.all_indexes().filter(|index| index.unique).flat_map(Index::column_names);
    let has_children = table.dependents.iter().any(|dependent| dependent.child().is_some());
    matches!(plan.action, Action::Append | Action::Merge | Action::Update)
        && table.attachments.is_empty()
        && table.foreign_keys.iter().all(|key| plan.loads_all(&key.columns))
        && !(has_children && referable.any(|name| is_updated(&name)))
}

/// A parent that is missing altogether counts as a doubt too.
fn has_orphans(conn: &Connection, table: &StagedTable) -> Result<bool> {
    for key in &table.plan.table.foreign_keys {
        let query = conn.prepare(&format!("SELECT 1 {}", staged_orphans(table, key)));
        if query.map_or(Ok(true), |mut query| query.exists([]))? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// What follows the select list of a query for the staged rows, under the alias `c`, that have no parent.
pub fn staged_orphans(table: &StagedTable, key: &ForeignKey) -> String {
    SQL.orphans(&table.stage, key, &format!("main.{}", SQL.table(&key.parent)))
}

/// The tables whose foreign keys the load could break, each with the number of rows that break them already.
fn tolerated_orphans(conn: &Connection, tables: &[&Arc<StagedTable>]) -> Result<BTreeMap<String, u64>> {
    let mut tolerated = BTreeMap::new();
    for plan in tables.iter().map(|table| &table.plan).filter(|plan| !plan.creates() && plan.action != Action::Keep) {
        let children =
            plan.table.dependents.iter().filter_map(Dependent::child).filter(|_| plan.action != Action::Append);
        for table in children.chain([&plan.table.name].into_iter().filter(|_| !plan.table.foreign_keys.is_empty())) {
            tolerated.insert(table.name.clone(), orphans(conn, &table.name)?);
        }
    }
    for table in tables.iter().filter(|table| table.plan.creates()).map(|table| &table.plan.table) {
        let promised = !table.foreign_keys.is_empty() && table.foreign_keys.iter().all(|key| key.validated);
        tolerated.remove(&table.name.name);
        tolerated.extend(promised.then(|| (table.name.name.clone(), 0)));
    }
    Ok(tolerated)
}

fn orphans(conn: &Connection, table: &str) -> Result<u64> {
    let count = conn.query_row("SELECT count(*) FROM pragma_foreign_key_check(?1, 'main')", [table], |row| row.get(0));
    match count.map(i64::unsigned_abs).map_err(Error::from) {
        // A key whose parent has no unique index can't be checked by anyone.
        Err(error) if error.kind == ErrorKind::Refused && error.message.contains("foreign key mismatch") => Ok(0),
        count => count,
    }
}

fn keep_last(conn: &Connection, table: &StagedTable) -> Result<()> {
    let (Some(key), stage) = (&table.plan.key, &table.stage) else { return Ok(()) };
    if key.repeats {
        let newest = age(&table.plan, key, "s").iter().map(|term| format!("{term} DESC, ")).collect::<String>();
        let delete = format!(
            "DELETE FROM {stage} WHERE {ORDER_COLUMN} IN (SELECT {ORDER_COLUMN} FROM (
                 SELECT {ORDER_COLUMN}, row_number() OVER (PARTITION BY {} ORDER BY {newest}{ORDER_COLUMN} DESC) AS place
                 FROM {stage} s) WHERE place > 1)",
            join(&key.columns, ", ", |name| keys::by_value(&table.plan, "s", name))
        );
        conn.execute(&delete, [])?;
    }
    let collation = |name: &String| table.plan.table.column(name).and_then(|column| column.collation.as_deref());
    if !key.loose.is_empty() {
        let keys = join(&key.columns, ", ", |name| {
            format!("{} COLLATE {}", SQL.name(name), SQL.name(collation(name).unwrap_or("BINARY")))
        });
        if conn.prepare(&format!("SELECT 1 FROM {stage} GROUP BY {keys} HAVING count(*) > 1"))?.exists([])? {
            return Err(Error::refused(KEYS_COLLIDE));
        }
    }
    Ok(())
}

/// The terms that order rows by `newer_by`. Times are text in several spellings, and `julianday` reads them all
/// but only to the millisecond.
fn age(plan: &TablePlan, key: &MergeKey, alias: &str) -> Vec<String> {
    let Some(column) = key.newer_by.as_ref().and_then(|name| plan.table.column(name)) else { return Vec::new() };
    let value = format!("{alias}.{}", SQL.name(&column.name));
    let carried = plan.columns.iter().find(|loaded| loaded.target.name == column.name).map(|loaded| loaded.carried);
    let is_time = |logical| matches!(logical, LogicalType::Timestamp { .. } | LogicalType::Instant { .. });
    match is_time(column.logical) || carried.is_some_and(is_time) {
        true => vec![
            format!(
                "CASE WHEN {value} = '-infinity' THEN -9e999 WHEN typeof({value}) = 'text' THEN coalesce(julianday({value}), {value}) ELSE {value} END"
            ),
            format!("CASE WHEN substr({value}, 20, 1) = '.' THEN CAST(substr({value}, 20) AS REAL) ELSE 0 END"),
        ],
        false => vec![value],
    }
}

/// A table's own `ON CONFLICT` could drop or replace rows without a word. Overriding it reaches into triggers too,
/// so that is done only where there is one.
fn on_conflict(conn: &Connection, plan: &TablePlan) -> Result<&'static str> {
    let sql = "SELECT 1 FROM main.sqlite_schema WHERE name = ?1 COLLATE NOCASE AND sql LIKE '%conflict%'";
    Ok(if !plan.creates() && conn.prepare_cached(sql)?.exists([&plan.table.name.name])? { "OR ABORT" } else { "" })
}

fn apply(conn: &Connection, staged: &StagedTable, group: &[Arc<StagedTable>]) -> Result<u64> {
    let plan = &staged.plan;
    make_room(conn, staged, group)?;
    let written = write_rows(conn, staged, "1")?;
    if plan.creates() {
        create::indexes(&plan.table)
            .chain(create::numbering(plan))
            .try_for_each(|sql| conn.execute(&sql, []).map(drop))?;
    }
    Ok(written)
}

/// Creates the table, or takes out of the way what the staged rows replace or leave behind.
pub fn make_room(conn: &Connection, staged: &StagedTable, group: &[Arc<StagedTable>]) -> Result<()> {
    let (plan, stage) = (&staged.plan, &staged.stage);
    let table = format!("main.{}", SQL.table(&plan.table.name));
    let run = |sql: &str| conn.execute(sql, []);
    if plan.replaces() {
        run(&format!("DROP TABLE IF EXISTS {table}"))?;
    }
    match plan.action {
        Action::Create { .. } => drop(run(&create::table(plan))?),
        Action::Truncate => {
            check_unchanged(conn, plan)?;
            run(&format!("DELETE FROM {table}"))?;
            if conn.prepare(&format!("SELECT 1 FROM {table}"))?.exists([])? {
                return Err(Error::refused(OLD_ROWS_STAY));
            }
        }
        _ => check_unchanged(conn, plan)?,
    }
    for statement in SQL.unlink_children((plan, stage), group.iter().map(|other| &other.plan), |_| String::new()) {
        run(&statement)?;
    }
    if let Some((yielding, key)) = SQL.yielding_keys(plan, &table, stage).zip(plan.key.as_ref()) {
        run(&format!("DELETE FROM {table} WHERE ({}) IN ({yielding})", SQL.names(&key.columns)))?;
    }
    Ok(())
}

fn as_spelled(column: String) -> String {
    format!("{column} COLLATE BINARY")
}

/// Applies the staged rows that meet the condition.
pub fn write_rows(conn: &Connection, staged: &StagedTable, condition: &str) -> Result<u64> {
    let (plan, stage) = (&staged.plan, &staged.stage);
    let table = format!("main.{}", SQL.table(&plan.table.name));
    let run = |sql: &str| Ok::<_, Error>(conn.execute(sql, [])? as u64);
    let staged_columns = join(plan.column_names(), ", ", |name| format!("s.{}", SQL.name(name)));
    let insert = format!(
        "INSERT {} INTO {table} ({}) SELECT {staged_columns} FROM {stage} s",
        on_conflict(conn, plan)?,
        SQL.names(plan.column_names())
    );
    match plan.key.as_ref().filter(|_| !plan.creates()) {
        _ if plan.columns.is_empty() => Ok(0),
        None => run(&format!("{insert} WHERE {condition}")),
        Some(key) if plan.action == Action::Delete => {
            let columns = SQL.names(&key.columns);
            let exact = join(&key.columns, ", ", |name| as_spelled(SQL.name(name)));
            let keys = format!("(SELECT {columns} FROM {stage})");
            run(&format!("DELETE FROM {table} WHERE ({columns}) IN {keys} AND ({exact}) IN {keys}"))
        }
        Some(key) => {
            keys::adopt_spellings(conn, staged, key, &table)?;
            if let Some(misspelled) = SQL.misspelled_keys(&table, stage, key, as_spelled)
                && conn.prepare(&misspelled)?.exists([])?
            {
                return Err(Error::refused(KEYS_COLLIDE));
            }
            let matched = SQL.equal("d", "s", &key.columns);
            let updated =
                update(conn, staged, key, &table, &format!("{matched}{} AND {condition}", SQL.same_version(key)))?;
            let unmatched = format!(
                "LEFT JOIN {table} d ON {matched} WHERE d.{} IS NULL AND {condition}",
                SQL.name(&key.columns[0])
            );
            Ok(updated + if plan.action == Action::Merge { run(&format!("{insert} {unmatched}"))? } else { 0 })
        }
    }
}

fn update(conn: &Connection, staged: &StagedTable, key: &MergeKey, table: &str, matched: &str) -> Result<u64> {
    let (plan, stage) = (&staged.plan, &staged.stage);
    let assignments = join(plan.updated_columns(), ", ", |name| format!("{0} = s.{0}", SQL.name(name)));
    if assignments.is_empty() {
        let sql = format!("SELECT count(*) FROM {table} d JOIN {stage} s ON {matched}");
        return Ok(conn.query_row(&sql, [], |row| row.get(0)).map(i64::unsigned_abs)?);
    }
    let not_older = key.newer_by.as_ref().map(|name| {
        let (new, old) = (age(plan, key, "s").join(", "), age(plan, key, "d").join(", "));
        format!(" AND (d.{} IS NULL OR ({new}) >= ({old}))", SQL.name(name))
    });
    let sql = format!(
        "UPDATE {} {table} AS d SET {assignments} FROM {stage} s WHERE {matched}{}",
        on_conflict(conn, plan)?,
        not_older.unwrap_or_default()
    );
    Ok(conn.execute(&sql, [])? as u64)
}

/// The staged values were checked against the affinities that the table had when the load was planned.
fn check_unchanged(conn: &Connection, plan: &TablePlan) -> Result<()> {
    let declared: Vec<(String, String)> =
        rows(conn, "SELECT name, type FROM pragma_table_info(?1, 'main')", [&plan.table.name.name], |row| {
            row.try_into()
        })?;
    let changed =
        declared.iter().find(|(name, now)| plan.table.column(name).is_some_and(|was| was.native.declared != *now));
    match changed {
        Some((name, _)) => Err(Error::in_column(name, TYPE_CHANGED)),
        None => Ok(()),
    }
}
