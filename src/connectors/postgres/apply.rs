//! Moves staged rows into tables that are already there.

use super::load::Draft;
use super::publish::Step;
use super::session::{Conn, number};
use super::{SQL, literal};
use crate::connectors::sql::{KEYS_COLLIDE, OLD_ROWS_STAY, ORDER_COLUMN, TYPE_CHANGED, join};
use crate::engine::destination::{Action, LoadColumn, MergeKey, TablePlan};
use crate::engine::{Error, Result};
use crate::model::table::{Column, Dependent, KeyAction};
use crate::model::types::LogicalType;

/// Scanning a table of this size again and again costs less than indexing it.
const SMALL_TABLE_BYTES: u64 = 128 << 10;

/// A load that is this many times smaller than its table finds its rows by the index.
const PROBE_RATIO: u64 = 8;

pub fn order_column(plan: &TablePlan) -> String {
    if plan.repeats_keys() { format!(", {ORDER_COLUMN} bigint GENERATED ALWAYS AS IDENTITY") } else { String::new() }
}

/// Its columns have the destination's own types, so that nothing is converted on the way from here to there.
pub fn staging_table(draft: &Draft<'_>) -> String {
    let plan = draft.plan();
    let columns = join(&plan.columns, ", ", |column| {
        let target = &column.target;
        let required = if target.nullable && !plan.is_key(&target.name) { "" } else { " NOT NULL" };
        let declared = if is_staged_as_text(plan, column) { "text".to_owned() } else { collated_type(target) };
        format!("{} {declared}{required}{}", SQL.name(&target.name), early_check(plan, column))
    });
    // An unlogged table costs a file sync to make, which a small one does not earn back.
    let unlogged = if draft.in_place { "" } else { "UNLOGGED " };
    format!("CREATE {unlogged}TABLE {} ({columns}{})", draft.sql(), order_column(plan))
}

/// Where bad rows are set aside, a value that the server can't parse must fail its own bulk write.
fn early_check(plan: &TablePlan, column: &LoadColumn) -> String {
    match plan.rejects && is_staged_as_text(plan, column) {
        true => format!(" CONSTRAINT {} CHECK (NOT ({}))", SQL.name(&column.target.name), reads_back_changed(column)),
        false => String::new(),
    }
}

fn reads_back_changed(LoadColumn { target, read_back, .. }: &LoadColumn) -> String {
    let (name, declared) = (SQL.name(&target.name), &target.native.declared);
    format!("{name} IS NOT NULL AND format('%s', {name}::{declared}) <> {name} COLLATE \"C\" AND {read_back}")
}

/// Only the server can parse a value of one of its own types.
fn is_staged_as_text(plan: &TablePlan, column: &LoadColumn) -> bool {
    plan.wire.is_none() && !plan.creates() && column.target.logical == LogicalType::Other
}

pub fn collated_type(column: &Column) -> String {
    let collation = column.collation.as_ref().map(|collation| format!(" COLLATE {collation}")).unwrap_or_default();
    format!("{}{collation}", column.native.declared)
}

/// Checks the staged rows and keeps the last one for each key. Returns how many were dropped.
pub async fn refine(conn: &Conn, draft: &Draft<'_>) -> Result<u64> {
    let (plan, table) = (draft.plan(), draft.sql());
    let unparsed: Vec<_> = plan.columns.iter().filter(|column| is_staged_as_text(plan, column)).collect();
    for column in unparsed {
        let (target, changed) = (&column.target, reads_back_changed(column));
        let (name, declared) = (SQL.name(&target.name), &target.native.declared);
        let check = format!(
            "SELECT FROM {table} WHERE {changed} LIMIT 1;
             ALTER TABLE {table} DROP CONSTRAINT IF EXISTS {name}, ALTER {name} TYPE {} USING {name}::{declared}",
            collated_type(target)
        );
        if !conn.rows(&check).await.map_err(|error| Error::in_column(&target.name, error))?.is_empty() {
            return Err(Error::in_column(&target.name, format!("a value does not read back the same as {declared}")));
        }
    }
    let Some(key) = &plan.key else { return Ok(0) };
    let dropped = if key.repeats { keep_last(conn, draft, key).await? } else { 0 };
    if !plan.creates() && !key.loose.is_empty() {
        let sql = format!("SELECT FROM {table} GROUP BY {} HAVING count(*) > 1 LIMIT 1", SQL.names(&key.columns));
        if !conn.rows(&sql).await?.is_empty() {
            return Err(Error::refused(KEYS_COLLIDE));
        }
    }
    if !plan.creates() && !probes(draft, key) {
        conn.batch_execute(&format!("ANALYZE {table} ({})", SQL.names(&key.columns))).await?;
    }
    Ok(dropped)
}

/// The planner takes each probe for a read from disk, and would scan a large table to change a twentieth of it.
fn probes(draft: &Draft<'_>, key: &MergeKey) -> bool {
    let (table, rows) = (&draft.plan().table, draft.rows());
    let is_plain = |name: &String| table.column(name).is_some_and(|column| column.logical != LogicalType::Other);
    let is_large = table.estimated_rows.is_some_and(|own| own > PROBE_RATIO * rows) && table.bytes > SMALL_TABLE_BYTES;
    is_large && table.is_unique(&key.columns) && key.columns.iter().all(is_plain)
}

/// No join but a loop over the index can serve `ANY`.
fn matching(draft: &Draft<'_>, key: &MergeKey) -> String {
    match probes(draft, key) {
        true => join(&key.columns, " AND ", |name| format!("d.{0} = ANY (ARRAY[s.{0}])", SQL.name(name))),
        false => SQL.equal("d", "s", &key.columns),
    }
}

fn as_spelled(column: String) -> String {
    format!("{column}::text COLLATE \"C\"")
}

async fn keep_last(conn: &Conn, draft: &Draft<'_>, key: &MergeKey) -> Result<u64> {
    let table = draft.sql();
    let exact =
        join(
            &key.columns,
            ", ",
            |name| if key.loose.contains(name) { as_spelled(SQL.name(name)) } else { SQL.name(name) },
        );
    let newest = key.newer_by.as_ref().map(|name| format!("{} DESC NULLS LAST, ", SQL.name(name))).unwrap_or_default();
    let delete = format!(
        "DELETE FROM {table} WHERE {ORDER_COLUMN} IN (SELECT {ORDER_COLUMN} FROM (
             SELECT {ORDER_COLUMN}, row_number() OVER (PARTITION BY {exact} ORDER BY {newest}{ORDER_COLUMN} DESC) AS place
             FROM {table}) ranked WHERE place > 1)"
    );
    let dropped = conn.execute(&delete, &[]).await?;
    conn.batch_execute(&format!("ALTER TABLE {table} DROP COLUMN {ORDER_COLUMN}")).await?;
    Ok(dropped)
}

/// Applies every table in one statement, so that foreign keys, cycles included, are checked only at its end.
/// Returns the rows written to each.
pub async fn apply(conn: &Conn, drafts: &[Draft<'_>]) -> Result<Vec<u64>> {
    for draft in drafts {
        lock(conn, draft).await?;
        check_matches(conn, draft).await?;
    }
    let emptied: Vec<_> = drafts.iter().map(Draft::plan).filter(|plan| plan.action == Action::Truncate).collect();
    let mut parts = Vec::new();
    for plan in &emptied {
        parts.extend([format!("SELECT FROM {}", rows_of(plan)), format!("DELETE FROM {} RETURNING 1", rows_of(plan))]);
    }
    let mut counts = Vec::new();
    // A key with an action fires at the end of the statement, and would hit the new rows too.
    if emptied.iter().copied().any(has_acting_child) {
        counts = together(conn, &std::mem::take(&mut parts)).await?;
    }
    let mut part_counts = Vec::new();
    for draft in drafts {
        let own = changes(draft, &draft.sql(), deletion_of(draft, drafts), parts.len());
        // A merge's third part from the end only makes way for the others.
        part_counts.push((own.len().saturating_sub(2), own.len().min(2)));
        parts.extend(own);
    }
    counts.extend(together(conn, &parts).await?);

    let mut counts = counts.into_iter();
    if emptied.iter().any(|_| counts.next() != counts.next()) {
        return Err(Error::refused(OLD_ROWS_STAY));
    }
    Ok(part_counts.into_iter().map(|(uncounted, parts)| counts.by_ref().skip(uncounted).take(parts).sum()).collect())
}

fn deletion_of<'a>(draft: &Draft<'_>, drafts: &'a [Draft<'a>]) -> Option<&'a Draft<'a>> {
    drafts
        .iter()
        .find(|other| other.plan().action == Action::Delete && other.plan().table.name == draft.plan().table.name)
}

pub fn rows_of(plan: &TablePlan) -> String {
    format!("{}{}", if plan.own_rows_only { "ONLY " } else { "" }, SQL.table(&plan.table.name))
}

fn has_acting_child(plan: &TablePlan) -> bool {
    let acts = |dependent: &Dependent| matches!(dependent, Dependent::Child { on_delete, .. } if *on_delete != KeyAction::NoAction);
    plan.table.dependents.iter().any(acts)
}

/// Counts the rows of each part. They run in order, since each is counted before the next is looked at.
pub async fn together(conn: &Conn, parts: &[String]) -> Result<Vec<u64>> {
    let named = join(parts.iter().enumerate(), ", ", |(place, part)| format!("_acequia_{place} AS ({part})"));
    let counts = join(0..parts.len(), ", ", |place| format!("(SELECT count(*) FROM _acequia_{place})"));
    let rows = conn.rows(&format!("WITH {named} SELECT unnest(ARRAY[{counts}])")).await?;
    Ok(rows.iter().map(|row| number(row, 0)).collect())
}

/// Keeps other writers out where their rows would be missed. Readers are not held up.
async fn lock(conn: &Conn, draft: &Draft<'_>) -> Result<()> {
    let table = SQL.table(&draft.plan().table.name);
    let mode = if draft.plan().action == Action::Append { "ROW EXCLUSIVE" } else { "SHARE ROW EXCLUSIVE" };
    let sql = format!(
        "LOCK TABLE {table} IN {mode} MODE;
         SELECT t.attname FROM pg_attribute s JOIN pg_attribute t USING (attname)
         WHERE s.attrelid = {}::regclass AND t.attrelid = {}::regclass AND s.attnum > 0 AND NOT s.attisdropped
           AND (s.atttypid, s.atttypmod) <> (t.atttypid, t.atttypmod)",
        literal(&draft.sql()),
        literal(&table)
    );
    match conn.texts(&sql).await?.first() {
        Some(column) => Err(Error::in_column(column, TYPE_CHANGED)),
        None => Ok(()),
    }
}

/// An identity that is `GENERATED ALWAYS` can be given on insert, but never updated.
fn is_fixed(plan: &TablePlan, column: &str) -> bool {
    plan.table.column(column).and_then(|column| column.auto_id.as_ref()).is_some_and(|auto_id| auto_id.always)
}

/// Refuses a match that an update could not make equal to its source.
async fn check_matches(conn: &Conn, draft: &Draft<'_>) -> Result<()> {
    let (plan, stage) = (draft.plan(), draft.sql());
    let Some(key) = &plan.key else { return Ok(()) };
    if let Some(misspelled) = SQL.misspelled_keys(&rows_of(plan), &stage, key, as_spelled)
        && !conn.rows(&format!("{misspelled} LIMIT 1")).await?.is_empty()
    {
        return Err(Error::refused(KEYS_COLLIDE));
    }
    let fixed: Vec<_> = plan.column_names().filter(|name| !plan.is_key(name) && is_fixed(plan, name)).collect();
    for name in fixed {
        let (table, matched, column) = (rows_of(plan), SQL.equal("d", "s", &key.columns), SQL.name(name));
        let differing =
            format!("SELECT FROM {table} d JOIN {stage} s ON {matched} WHERE d.{column} <> s.{column} LIMIT 1");
        if !conn.rows(&differing).await?.is_empty() {
            return Err(Error::in_column(name, "it would change, and is GENERATED ALWAYS in the destination"));
        }
    }
    Ok(())
}

/// The parts of a statement, from its part at `place` on, that apply the rows of `stage`. They would still see the rows
/// that a `deletion` before them removes.
pub fn changes(draft: &Draft<'_>, stage: &str, deletion: Option<&Draft<'_>>, place: usize) -> Vec<String> {
    let plan = draft.plan();
    let (table, columns) = (SQL.table(&plan.table.name), SQL.names(plan.column_names()));
    let insert = format!("INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {stage} s");
    let Some(key) = &plan.key else { return vec![format!("{insert} RETURNING 1")] };

    let table = rows_of(plan);
    if plan.action == Action::Delete {
        let matched = SQL.equal_exactly("d", "s", plan, as_spelled);
        return vec![format!("DELETE FROM {table} d USING {stage} s WHERE {matched} RETURNING 1")];
    }
    let stays = deletion.map(|gone| {
        format!(
            " AND NOT EXISTS (SELECT FROM {} g WHERE {})",
            gone.sql(),
            SQL.equal_exactly("d", "g", gone.plan(), as_spelled)
        )
    });
    let mut matched = matching(draft, key) + &stays.unwrap_or_default() + &SQL.same_version(key);
    let mut parts = Vec::new();
    if let Some(yielding) = SQL.yielding_keys(plan, &table, stage).filter(|_| !has_acting_child(plan)) {
        let (keys, own) = (SQL.names(&key.columns), join(&key.columns, ", ", |name| format!("d.{}", SQL.name(name))));
        parts.push(format!("DELETE FROM {table} WHERE ({keys}) IN ({yielding}) RETURNING {keys}"));
        matched += &format!(" AND ({own}) NOT IN (SELECT * FROM _acequia_{place})");
    }
    let place = place + parts.len();
    let others = plan.updated_columns().filter(|name| !is_fixed(plan, name));
    let assignments = join(others, ", ", |name| format!("{0} = s.{0}", SQL.name(name)));
    let not_older = key.newer_by.as_ref().map(|name| format!(" AND (d.{0} IS NULL OR s.{0} >= d.{0})", SQL.name(name)));
    parts.push(match assignments.is_empty() {
        true => format!("SELECT FROM {table} d JOIN {stage} s ON {matched}"),
        false => format!(
            "UPDATE {table} d SET {assignments} FROM {stage} s WHERE {matched}{} RETURNING 1",
            not_older.unwrap_or_default()
        ),
    });
    if plan.action == Action::Merge {
        // Where every row has had its one match, none needs looking for again.
        let some_are_new = match plan.table.is_unique(&key.columns) && !plan.table.is_inherited() {
            true => format!("(SELECT count(*) FROM _acequia_{place}) < (SELECT count(*) FROM {stage} s) AND"),
            false => String::new(),
        };
        parts.push(format!(
            "{insert} WHERE {some_are_new} NOT EXISTS (SELECT FROM {table} d WHERE {matched}) RETURNING 1"
        ));
    }
    parts
}

/// Moves the table's sequences past the loaded ids, and never back.
pub fn advance_sequences(draft: &Draft<'_>) -> Vec<Step> {
    let step = |target: &Column| {
        let (sequence, name) = (target.auto_id.as_ref()?.counter.as_ref()?, SQL.name(&target.name));
        let statement = format!(
            "SELECT setval({0}, id::bigint) FROM (SELECT max({name})::numeric AS id FROM {1}) loaded, {sequence}, pg_sequence
             WHERE seqrelid = {0}::regclass AND id >= last_value AND id <= seqmax",
            literal(sequence),
            draft.sql()
        );
        Some(Step::optional(statement, format!("the position of the sequence {sequence}")))
    };
    draft.plan().columns.iter().filter_map(|column| step(&column.target)).collect()
}

fn deletes_many(draft: &Draft<'_>) -> bool {
    /// An index takes about as long to build as this many scans.
    const FEW_ROWS: u64 = 10;
    draft.plan().action == Action::Truncate || (draft.plan().action == Action::Delete && draft.rows() > FEW_ROWS)
}

/// The foreign keys of a draft for which deleting from the parent would scan the whole child once for each row.
pub fn unindexed_keys<'a>(draft: &'a Draft<'_>, drafts: &'a [Draft<'_>]) -> impl Iterator<Item = &'a [String]> {
    let table = &draft.plan().table;
    let emptied = |key: &&crate::model::table::ForeignKey| {
        drafts.iter().any(|other| deletes_many(other) && other.plan().table.name == key.parent)
    };
    let indexed = |columns: &[String]| {
        table
            .all_indexes()
            .any(|index| index.plain && index.columns.first().is_some_and(|first| columns.contains(&first.name)))
    };
    let keys = table.foreign_keys.iter().filter(emptied).map(|key| key.columns.as_slice());
    keys.filter(move |columns| table.access.own && table.bytes > SMALL_TABLE_BYTES && !indexed(columns))
}
