//! Publishes a group by one transaction on tables that are there. Foreign keys are off, and are checked at its end.

use std::collections::BTreeSet;

use super::connect::LONG_WAITS;
use super::load::{LoadTable, MysqlLoad};
use super::session::Session;
use super::{SQL, catalog, create};
use crate::connectors::retry::Contention;
use crate::connectors::sql::{KEYS_COLLIDE, ORDER_COLUMN, TYPE_CHANGED, join, orphaned};
use crate::engine::destination::{Action, MergeKey, Staged, TablePlan};
use crate::engine::{Error, Result};
use crate::model::table::{Column, Dependent, ForeignKey, Table};
use crate::model::table_name::TableName;

pub async fn publish(load: &MysqlLoad, staged: &[Staged]) -> Result<Vec<u64>> {
    let mut conn = load.lender.get().await?;
    let prepare_all = async {
        for table in &load.tables {
            prepare(load, &mut conn, table).await.map_err(|error| error.context(table.plan.stream()))?;
        }
        tie(load, &mut conn).await
    };
    let keys = load.prepared.get_or_try_init(|| prepare_all).await?;

    // The timeout frees the tables and the fence from a worker that has frozen.
    conn.run("SET wait_timeout = 30").await?;
    let mut contention = Contention::new();
    let written = loop {
        match change(load, &mut conn, keys, staged).await {
            Ok(written) => break written,
            Err(error) => {
                let rolled_back = conn.run("ROLLBACK").await;
                contention.wait_or_give_up(error).await.and(rolled_back)?;
            }
        }
    };
    // From here on the new tables may have rows, and an abort must leave them.
    load.awaiting_commit.lock().clear();
    conn.run("COMMIT").await?;
    if conn.run(&format!("SET {LONG_WAITS}")).await.is_ok() {
        conn.release();
    }
    Ok(written)
}

/// All that needs DDL, which would end the transaction.
async fn prepare(load: &MysqlLoad, session: &mut Session, table: &LoadTable) -> Result<()> {
    let plan = &table.plan;
    keep_last(session, table).await?;
    if plan.creates() {
        let mut warnings = Vec::new();
        load.state.forget(session, plan.stream()).await?;
        session.run(&load.create_statement(table, "")).await?;
        load.awaiting_commit.lock().push(plan.table.name.clone());
        create::add_indexes(session, &table.target(), &plan.table, &mut warnings).await?;
        table.warnings.lock().extend(warnings);
    } else if let Some(key) =
        plan.key.as_ref().filter(|key| !is_indexed(plan, key) || !plan.contested_keys().is_empty())
    {
        let keys = join(&key.columns, ", ", |name| create::prefixed(&plan.table, name, key.columns.len()));
        session.run(&format!("ALTER TABLE {} ADD KEY ({keys})", raw(table))).await?;
    }
    Ok(())
}

fn is_indexed(plan: &TablePlan, key: &MergeKey) -> bool {
    plan.table.all_indexes().any(|index| {
        index.plain && index.column_names().iter().take(key.columns.len()).all(|name| key.columns.contains(name))
    })
}

pub fn raw(table: &LoadTable) -> String {
    table.raw.as_ref().map(|raw| SQL.table(raw)).unwrap_or_default()
}

/// Adds the foreign keys of the created tables. Returns the keys that each table's rows must keep.
pub async fn tie(load: &MysqlLoad, session: &mut Session) -> Result<Vec<Vec<ForeignKey>>> {
    let mut all = Vec::new();
    for table in &load.tables {
        let mut kept = Vec::new();
        for key in &table.plan.table.foreign_keys {
            let warning = match table.plan.creates() {
                true => create::add_foreign_key(session, &table.target(), key, &place_of(load, &key.parent)).await?,
                false => None,
            };
            match warning {
                Some(warning) => table.warnings.lock().push(load.explain(Error::refused(warning)).message),
                None if key.validated && !table.plan.columns.is_empty() && table.plan.action != Action::Delete => {
                    kept.push(key.clone())
                }
                None => {}
            }
        }
        all.push(kept);
    }
    Ok(all)
}

/// Where a table's new rows are at this point.
pub fn place_of(load: &MysqlLoad, name: &TableName) -> String {
    load.tables.iter().find(|table| table.plan.table.name == *name).map_or_else(|| SQL.table(name), LoadTable::target)
}

/// Fails if a row of `rows`, which belong to `child`, has no parent.
pub async fn check_parents(
    load: &MysqlLoad,
    session: &mut Session,
    child: &TableName,
    rows: &str,
    keys: &[ForeignKey],
) -> Result<()> {
    for key in keys {
        if session.finds(&format!("SELECT 1 {}", SQL.orphans(rows, key, &place_of(load, &key.parent)))).await? {
            return Err(orphaned(format!("rows of \"{child}\" would break the foreign key \"{}\"", key.name)));
        }
    }
    Ok(())
}

/// Keeps the last staged row of each key.
pub async fn keep_last(session: &mut Session, table: &LoadTable) -> Result<()> {
    let (Some(key), raw) = (&table.plan.key, raw(table)) else { return Ok(()) };
    let column = |name: &String| table.plan.table.column(name);
    if key.repeats {
        // Sorting looks only at the start of a long text, and through its collation.
        let exact =
            join(&key.columns, ", ", |name| match column(name).is_some_and(|column| column.logical.is_string()) {
                true => format!("SHA2({}, 256)", SQL.name(name)),
                false => SQL.name(name),
            });
        let newest = key.newer_by.as_ref().map(|name| format!("{} DESC, ", SQL.name(name))).unwrap_or_default();
        let delete = format!(
            "DELETE {raw} FROM (SELECT {ORDER_COLUMN}, ROW_NUMBER() OVER (PARTITION BY {exact} ORDER BY {newest}{ORDER_COLUMN} DESC) AS place
                                FROM {raw}) ranked STRAIGHT_JOIN {raw} ON {raw}.{ORDER_COLUMN} = ranked.{ORDER_COLUMN} WHERE place > 1"
        );
        session.run(&delete).await?;
    }
    if !key.loose.is_empty()
        && session
            .finds(&format!("SELECT 1 FROM {raw} GROUP BY {} HAVING COUNT(*) > 1", SQL.names(&key.columns)))
            .await?
    {
        return Err(Error::refused(KEYS_COLLIDE));
    }
    Ok(())
}

pub fn insert(table: &LoadTable) -> String {
    let staged = join(table.plan.column_names(), ", ", |name| format!("s.{}", SQL.name(name)));
    format!(
        "INSERT INTO {} ({}) SELECT {staged} FROM {} s",
        table.target(),
        SQL.names(table.plan.column_names()),
        raw(table)
    )
}

pub async fn begin(session: &mut Session) -> Result<()> {
    // Its gap locks keep another writer's rows from slipping in between a delete and its insert.
    session.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
    session.run("START TRANSACTION").await.map(drop)
}

async fn change(
    load: &MysqlLoad,
    session: &mut Session,
    keys: &[Vec<ForeignKey>],
    staged: &[Staged],
) -> Result<Vec<u64>> {
    begin(session).await?;
    let changes_rows = |table: &LoadTable, staged: &Staged| staged.rows > 0 || table.plan.action == Action::Truncate;
    let mut written = Vec::new();
    for (table, staged) in load.tables.iter().zip(staged) {
        let mut rows_written = 0;
        if changes_rows(table, staged) {
            rows_written = write(load, session, table).await.map_err(|error| error.context(table.plan.stream()))?;
        }
        load.state.record(session, &table.plan.stream(), staged, rows_written, None).await?;
        written.push(rows_written);
    }
    for ((table, keys), staged) in load.tables.iter().zip(keys).zip(staged) {
        if changes_rows(table, staged) {
            check_parents(load, session, &table.plan.table.name, &changed_rows(table), keys).await?;
            check_children(load, session, &table.plan).await?;
        }
    }
    Ok(written)
}

/// The rows whose parents need checking: not the old ones, where the load can tell them apart.
fn changed_rows(table: &LoadTable) -> String {
    let (plan, target) = (&table.plan, table.target());
    match plan.key.as_ref().filter(|key| is_indexed(plan, key)) {
        Some(key) => {
            format!("(SELECT d.* FROM {} s JOIN {target} d ON {})", raw(table), SQL.equal("d", "s", &key.columns))
        }
        None if plan.action == Action::Append
            && plan.table.foreign_keys.iter().all(|key| plan.loads_all(&key.columns)) =>
        {
            raw(table)
        }
        None => target,
    }
}

/// Rows that are deleted, or that get other values where a key refers to them, may leave children behind.
async fn check_children(load: &MysqlLoad, session: &mut Session, plan: &TablePlan) -> Result<()> {
    let may_vanish = |name: &String| {
        matches!(plan.action, Action::Truncate | Action::Delete)
            || (plan.key.is_some() && plan.updated_columns().any(|updated| updated == name))
    };
    let children: BTreeSet<_> = plan.table.dependents.iter().filter_map(Dependent::child).collect();
    for child in children {
        let mut keys = catalog::declared(session, child).await?.foreign_keys;
        keys.retain(|key| key.parent == plan.table.name && key.parent_columns.iter().any(may_vanish));
        check_parents(load, session, child, &SQL.table(child), &keys).await?;
    }
    Ok(())
}

/// Takes out of the way what the staged rows replace, or leave behind.
pub async fn make_room(load: &MysqlLoad, session: &mut Session, table: &LoadTable) -> Result<()> {
    let (plan, target, raw) = (&table.plan, table.target(), raw(table));
    let pinned = |child: &Table| join(clocks(child), "", |name| format!(", {0} = {0}", SQL.name(name)));
    let mut statements = SQL.unlink_children((plan, &raw), load.tables.iter().map(|other| &other.plan), pinned);
    statements.extend((plan.action == Action::Truncate).then(|| format!("DELETE FROM {target}")));
    if let Some((yielding, key)) = SQL.yielding_keys(plan, &target, &raw).zip(plan.key.as_ref()) {
        statements.push(format!(
            "DELETE {target} FROM ({yielding}) y STRAIGHT_JOIN {target} ON {}",
            SQL.equal(&target, "y", &key.columns)
        ));
    }
    for statement in statements {
        session.run(&statement).await?;
    }
    Ok(())
}

/// The columns that any update sets to the time, unless it sets them itself.
fn clocks(table: &Table) -> impl Iterator<Item = &String> {
    let is_clock = |column: &&Column| column.clauses.iter().any(|clause| clause.starts_with("ON UPDATE"));
    table.columns.iter().filter(is_clock).map(|column| &column.name)
}

async fn write(load: &MysqlLoad, session: &mut Session, table: &LoadTable) -> Result<u64> {
    let plan = &table.plan;
    make_room(load, session, table).await?;
    let written = write_rows(session, table, "TRUE").await?;
    // The statements above hold the table's definition still until the commit.
    if !plan.creates() {
        let now = catalog::declared(session, &plan.table.name).await?;
        let is_changed = |name: &&String| {
            now.column(name).map(|column| &column.native) != plan.table.column(name).map(|column| &column.native)
        };
        if let Some(name) = plan.column_names().find(is_changed) {
            return Err(Error::in_column(name, TYPE_CHANGED));
        }
    }
    Ok(written)
}

/// Joins the target to its staging `s`, with the side that has an index second. Statements that change rows get no
/// hash join, and with the statistics of a table that was just filled the server may scan one side for each row.
fn joined(table: &LoadTable, key: &MergeKey, target: &str) -> String {
    match is_indexed(&table.plan, key) {
        true => format!("{} s STRAIGHT_JOIN {target}", raw(table)),
        false => format!("{target} STRAIGHT_JOIN {} s", raw(table)),
    }
}

fn as_spelled(column: String) -> String {
    format!("CAST({column} AS BINARY)")
}

/// Applies the staged rows that meet the condition. Never by `ON DUPLICATE KEY UPDATE`, which a
/// second unique index would make overwrite another row.
pub async fn write_rows(session: &mut Session, table: &LoadTable, condition: &str) -> Result<u64> {
    let (plan, target, raw) = (&table.plan, table.target(), raw(table));
    let Some(key) = plan.key.as_ref().filter(|_| !plan.creates()) else {
        return Ok(session
            .run(&format!("{} WHERE {condition} ORDER BY {ORDER_COLUMN}", insert(table)))
            .await?
            .affected);
    };
    if plan.action == Action::Delete {
        let matched = SQL.equal_exactly(&target, "s", plan, as_spelled);
        return Ok(session
            .run(&format!("DELETE {target} FROM {} ON {matched}", joined(table, key, &target)))
            .await?
            .affected);
    }
    if let Some(misspelled) = SQL.misspelled_keys(&target, &raw, key, as_spelled)
        && session.finds(&misspelled).await?
    {
        return Err(Error::refused(KEYS_COLLIDE));
    }
    // Setting a key to itself gives the statement something to set where all columns are keys. It also keeps a fill
    // or a mark from moving an `ON UPDATE` clock.
    let assigned: BTreeSet<_> = plan.column_names().chain(clocks(&plan.table).filter(|_| plan.auxiliary)).collect();
    let assignments = join(assigned, ", ", |name| {
        let side = if plan.updated_columns().any(|updated| updated == name) { "s" } else { "d" };
        format!("d.{0} = {side}.{0}", SQL.name(name))
    });
    let not_older = key.newer_by.as_ref().map(|name| format!("AND (d.{0} IS NULL OR s.{0} >= d.{0})", SQL.name(name)));
    let matched = SQL.equal("d", "s", &key.columns) + &SQL.same_version(key);
    let update = format!(
        "UPDATE {} ON {matched} SET {assignments} WHERE {condition} {}",
        joined(table, key, &format!("{target} d")),
        not_older.unwrap_or_default()
    );
    let updated = session.run(&update).await?.affected;
    Ok(updated + if plan.action == Action::Merge { insert_unmatched(session, table, key, condition).await? } else { 0 })
}

async fn insert_unmatched(session: &mut Session, table: &LoadTable, key: &MergeKey, condition: &str) -> Result<u64> {
    let (target, raw) = (table.target(), raw(table));
    if is_indexed(&table.plan, key) {
        let (matched, first) = (SQL.equal("d", "s", &key.columns), SQL.name(&key.columns[0]));
        let unmatched = format!("LEFT JOIN {target} d ON {matched} WHERE d.{first} IS NULL AND {condition}");
        return Ok(session.run(&format!("{} {unmatched}", insert(table))).await?.affected);
    }
    // Only the staging has an index, and only an inner join can be turned round to use it.
    let matched = SQL.equal("d", &raw, &key.columns);
    session.run(&format!("DELETE {raw} FROM {target} d STRAIGHT_JOIN {raw} ON {matched} WHERE {condition}")).await?;
    Ok(session.run(&format!("{} WHERE {condition}", insert(table))).await?.affected)
}
