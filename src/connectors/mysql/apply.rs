//! Publishes a group by one transaction on tables that are there. Foreign keys are off, and are checked at its end.

use super::connect::LONG_WAITS;
use super::load::{LoadTable, MysqlLoad};
use super::session::Session;
use super::{SQL, catalog, create};
use crate::connectors::retry::Contention;
use crate::connectors::sql::{KEYS_COLLIDE, ORDER_COLUMN, ORPHAN_HINT, TYPE_CHANGED, join};
use crate::engine::destination::{Action, MergeKey, Receipt, TablePlan};
use crate::engine::{Error, Result};
use crate::model::table::{Dependent, ForeignKey};
use crate::model::table_name::TableName;

pub async fn publish(load: &MysqlLoad, rows_read: &[u64]) -> Result<Vec<u64>> {
    let mut conn = load.lender.get().await?;
    for table in &load.tables {
        prepare(load, &mut conn, table).await.map_err(|error| error.context(table.plan.stream()))?;
    }
    let keys = tie(load, &mut conn).await?;

    // The timeout frees the tables and the fence from a worker that has frozen.
    conn.run("SET wait_timeout = 30").await?;
    let mut contention = Contention::new();
    let written = loop {
        match change(load, &mut conn, &keys, rows_read).await {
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
        session.run(&load.create_statement(table, "")).await?;
        load.awaiting_commit.lock().push(plan.table.name.clone());
        create::add_indexes(session, &table.target(), &plan.table, &mut warnings).await?;
        table.warnings.lock().extend(warnings);
    } else if let Some(key) = plan.key.as_ref().filter(|key| !is_indexed(plan, key)) {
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

fn raw(table: &LoadTable) -> String {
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
                None if key.validated && !table.plan.columns.is_empty() => kept.push(key.clone()),
                None => {}
            }
        }
        all.push(kept);
    }
    Ok(all)
}

/// Where a table's new rows are at this point.
fn place_of(load: &MysqlLoad, name: &TableName) -> String {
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
        let pairs =
            || key.columns.iter().zip(&key.parent_columns).map(|(ours, theirs)| (SQL.name(ours), SQL.name(theirs)));
        let matched = join(pairs(), " AND ", |(ours, theirs)| format!("p.{theirs} = c.{ours}"));
        let missing = join(pairs(), " AND ", |(ours, theirs)| format!("c.{ours} IS NOT NULL AND p.{theirs} IS NULL"));
        if session
            .finds(&format!(
                "SELECT 1 FROM {rows} c LEFT JOIN {} p ON {matched} WHERE {missing}",
                place_of(load, &key.parent)
            ))
            .await?
        {
            return Err(Error::refused(format!(
                "rows of \"{child}\" would break the foreign key \"{}\"; {ORPHAN_HINT}",
                key.name
            )));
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

async fn change(
    load: &MysqlLoad,
    session: &mut Session,
    keys: &[Vec<ForeignKey>],
    rows_read: &[u64],
) -> Result<Vec<u64>> {
    // Its gap locks keep another writer's rows from slipping in between a delete and its insert.
    session.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
    session.run("START TRANSACTION").await?;
    let mut written = Vec::new();
    for (table, &rows_read) in load.tables.iter().zip(rows_read) {
        let rows_written = write(session, table).await.map_err(|error| error.context(table.plan.stream()))?;
        load.state.record(session, &table.plan.stream(), Receipt { rows_read, rows_written }, None).await?;
        written.push(rows_written);
    }
    for (table, keys) in load.tables.iter().zip(keys) {
        check_parents(load, session, &table.plan.table.name, &changed_rows(table), keys).await?;
        check_children(load, session, &table.plan).await?;
    }
    Ok(written)
}

/// The rows whose parents need checking: not the old ones, where the load can tell them apart.
fn changed_rows(table: &LoadTable) -> String {
    let (plan, target) = (&table.plan, table.target());
    let is_loaded = |name: &String| plan.column_names().any(|loaded| loaded == name);
    match plan.key.as_ref().filter(|key| is_indexed(plan, key)) {
        Some(key) => {
            format!("(SELECT d.* FROM {} s JOIN {target} d ON {})", raw(table), SQL.equal("d", "s", &key.columns))
        }
        None if plan.action == Action::Append
            && plan.table.foreign_keys.iter().flat_map(|key| &key.columns).all(is_loaded) =>
        {
            raw(table)
        }
        None => target,
    }
}

/// Rows that are deleted, or that get other values where a key refers to them, may leave children behind.
async fn check_children(load: &MysqlLoad, session: &mut Session, plan: &TablePlan) -> Result<()> {
    let may_vanish = |name: &String| plan.action == Action::Truncate || (plan.key.is_some() && !plan.is_key(name));
    let children: std::collections::BTreeSet<_> = plan.table.dependents.iter().filter_map(Dependent::child).collect();
    for child in children {
        let mut keys = catalog::declared(session, child).await?.foreign_keys;
        keys.retain(|key| key.parent == plan.table.name && key.parent_columns.iter().any(may_vanish));
        check_parents(load, session, child, &SQL.table(child), &keys).await?;
    }
    Ok(())
}

/// Never by `ON DUPLICATE KEY UPDATE`, which a second unique index would make overwrite another row.
async fn write(session: &mut Session, table: &LoadTable) -> Result<u64> {
    let (plan, target, raw) = (&table.plan, table.target(), raw(table));
    if plan.columns.is_empty() {
        return Ok(0);
    }
    if plan.action == Action::Truncate {
        session.run(&format!("DELETE FROM {target}")).await?;
    }
    let written = match plan.key.as_ref().filter(|_| !plan.creates()) {
        None => session.run(&format!("{} ORDER BY {ORDER_COLUMN}", insert(table))).await?.affected,
        Some(key) => {
            let matched = SQL.equal("d", "s", &key.columns);
            if let Some(misspelled) =
                SQL.misspelled_keys(&target, &raw, key, |column| format!("CAST({column} AS BINARY)"))
                && session.finds(&misspelled).await?
            {
                return Err(Error::refused(KEYS_COLLIDE));
            }
            // Setting a key to itself gives the statement something to set where all columns are keys.
            let assignments = join(plan.column_names(), ", ", |name| {
                let side = if plan.updated_columns().any(|updated| updated == name) { "s" } else { "d" };
                format!("d.{0} = {side}.{0}", SQL.name(name))
            });
            let not_older =
                key.newer_by.as_ref().map(|name| format!("WHERE d.{0} IS NULL OR s.{0} >= d.{0}", SQL.name(name)));
            let update = format!(
                "UPDATE {target} d JOIN {raw} s ON {matched} SET {assignments} {}",
                not_older.unwrap_or_default()
            );
            let updated = session.run(&update).await?.affected;
            updated
                + if plan.action == Action::Merge { insert_unmatched(session, table, key, &matched).await? } else { 0 }
        }
    };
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

async fn insert_unmatched(session: &mut Session, table: &LoadTable, key: &MergeKey, matched: &str) -> Result<u64> {
    let (target, raw) = (table.target(), raw(table));
    if is_indexed(&table.plan, key) {
        let unmatched = format!("LEFT JOIN {target} d ON {matched} WHERE d.{} IS NULL", SQL.name(&key.columns[0]));
        return Ok(session.run(&format!("{} {unmatched}", insert(table))).await?.affected);
    }
    // Only the staging has an index, and only an inner join can be turned round to use it.
    session.run(&format!("DELETE {raw} FROM {target} d JOIN {raw} ON {}", SQL.equal("d", &raw, &key.columns))).await?;
    Ok(session.run(&insert(table)).await?.affected)
}
