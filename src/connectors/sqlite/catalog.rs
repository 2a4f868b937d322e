//! Lists and describes tables.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{Connection, OptionalExtension, Params, Row};

use super::ddl::{self, TableText};
use super::{SQL, types};
use crate::connectors::sql::{join, leading_literal};
use crate::engine::Result;
use crate::engine::value::decimal::Decimal;
use crate::model::table::{
    AutoId, CatalogEntry, ColumnDefault, Deferral, Dependent, ForeignKey, Generated, Index, IndexColumn, KeyAction,
    PortableDefault, Table, TableKind,
};
use crate::model::table_name::TableName;
use crate::model::types::LogicalType;

pub const STRICT: &str = "STRICT";
pub const WITHOUT_ROWID: &str = "WITHOUT ROWID";

pub fn rows<T>(
    conn: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    Ok(conn.prepare_cached(sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
}

/// What is known of every table without looking at it.
pub struct Schema {
    /// By folded name.
    objects: HashMap<String, Object>,
}

struct Object {
    entry: CatalogEntry,
    options: Vec<String>,
    sql: String,
    triggers: Vec<String>,
    index_sql: HashMap<String, String>,
}

impl Schema {
    pub fn read(conn: &Connection) -> Result<Self> {
        let listed =
            rows(conn, "SELECT name, type, wr, strict FROM pragma_table_list WHERE schema = 'main'", [], |row| {
                let (name, kind): (String, String) = (row.get(0)?, row.get(1)?);
                let options = [(row.get(2)?, WITHOUT_ROWID), (row.get(3)?, STRICT)];
                let entry = CatalogEntry {
                    name: TableName::new(None, &name),
                    kind: match kind.as_str() {
                        "view" => TableKind::View,
                        "virtual" => TableKind::ForeignTable,
                        _ => TableKind::Table,
                    },
                    visible: true,
                    system: kind == "shadow" || name.starts_with("sqlite_"),
                    estimated_rows: None,
                };
                let options =
                    options.into_iter().filter(|(set, _)| *set).map(|(_, option)| option.to_owned()).collect();
                let object =
                    Object { entry, options, sql: String::new(), triggers: Vec::new(), index_sql: HashMap::new() };
                Ok((name.to_ascii_lowercase(), object))
            })?;
        let mut objects: HashMap<_, _> = listed.into_iter().collect();
        let sql = "SELECT lower(tbl_name), type, name, sql FROM sqlite_schema WHERE sql IS NOT NULL";
        for [table, kind, name, sql] in
            rows(conn, sql, [], |row| Ok([row.get::<_, String>(0)?, row.get(1)?, row.get(2)?, row.get(3)?]))?
        {
            let Some(object) = objects.get_mut(&table) else { continue };
            match kind.as_str() {
                "trigger" => object.triggers.push(name),
                "index" => drop(object.index_sql.insert(name, sql)),
                _ => object.sql = sql,
            }
        }
        Ok(Self { objects })
    }

    pub fn entries(self) -> Vec<CatalogEntry> {
        let mut entries: Vec<_> = self.objects.into_values().map(|object| object.entry).collect();
        entries.retain(|entry| !entry.name.name.starts_with("sqlite_"));
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        entries
    }

    fn object(&self, name: &str) -> Option<&Object> {
        self.objects.get(&name.to_ascii_lowercase())
    }

    /// `None` where there is no such table.
    pub fn describe(&self, conn: &Connection, name: &TableName) -> Option<Result<Table>> {
        self.object(&name.name).map(|object| self.table(conn, object))
    }

    fn table(&self, conn: &Connection, object: &Object) -> Result<Table> {
        let mut table = Table::new(object.entry.name.clone(), object.entry.kind, Vec::new());
        table.options = object.options.clone();
        table.attachments = object.triggers.iter().map(|name| format!("the trigger \"{name}\"")).collect();
        let is_table = table.kind == TableKind::Table;
        let text = if is_table {
            ddl::table(&ddl::unqualified(&object.sql, &table.name.name))
        } else {
            Some(TableText::default())
        };
        let text = text.unwrap_or_else(|| {
            table.uncopied.push("any CHECK constraints, as the table's SQL can't be read".into());
            TableText::default()
        });
        add_columns(conn, &mut table, &text)?;
        // SQLite gives a compound view's columns the types of its first part, which the other parts need not keep to.
        if table.kind == TableKind::View && ddl::is_compound(&object.sql) {
            table.columns.iter_mut().for_each(|column| *column = types::column(&column.name, "", false));
        }
        if is_table {
            add_indexes(conn, &mut table, object)?;
            table.foreign_keys = self.foreign_keys(conn, &table, &text)?;
            table.constraints = text.checks;
        }
        Ok(table)
    }

    /// In the order of their ids, by which `PRAGMA foreign_key_check` reports them.
    fn foreign_keys(&self, conn: &Connection, table: &Table, text: &TableText) -> Result<Vec<ForeignKey>> {
        let sql = r#"SELECT seq, "table", "from", "to", on_delete, on_update FROM pragma_foreign_key_list(?1, 'main') ORDER BY id, seq"#;
        let mut keys: Vec<ForeignKey> = Vec::new();
        rows(conn, sql, [&table.name.name], |row| {
            let parent: String = row.get(1)?;
            if row.get::<_, i64>(0)? == 0 {
                // Ids count back from the key written last.
                let deferred = text.deferred_keys.iter().rev().nth(keys.len()) == Some(&true);
                keys.push(ForeignKey {
                    name: String::new(),
                    columns: Vec::new(),
                    parent: self
                        .object(&parent)
                        .map_or(TableName::new(None, &parent), |found| found.entry.name.clone()),
                    parent_columns: Vec::new(),
                    on_delete: key_action(&row.get::<_, String>(4)?),
                    on_update: key_action(&row.get::<_, String>(5)?),
                    deferral: if deferred { Deferral::Initially } else { Deferral::Never },
                    match_full: false,
                    validated: true,
                });
            }
            if let Some(key) = keys.last_mut() {
                key.columns.push(row.get(2)?);
                key.parent_columns.extend(row.get::<_, Option<String>>(3)?);
            }
            Ok(())
        })?;
        for (id, key) in keys.iter_mut().enumerate() {
            key.name = format!("{}_fkey{}", table.name.name, id + 1);
            if key.parent_columns.is_empty() {
                key.parent_columns = key_columns(conn, &key.parent.name)?;
            }
        }
        Ok(keys)
    }

    /// The views and child tables of every table, by its folded name.
    pub fn dependents(&self, conn: &mut Connection) -> Result<HashMap<String, Vec<Dependent>>> {
        let mut dependents = HashMap::<_, Vec<_>>::new();
        let sql = r#"SELECT lower(k."table"), t.name, k.on_delete FROM sqlite_schema t, pragma_foreign_key_list(t.name, 'main') k
                     WHERE t.type = 'table' AND k.seq = 0"#;
        for [parent, child, action] in
            rows(conn, sql, [], |row| Ok([row.get::<_, String>(0)?, row.get(1)?, row.get(2)?]))?
        {
            let child = Dependent::Child { table: TableName::new(None, &child), on_delete: key_action(&action) };
            dependents.entry(parent).or_default().push(child);
        }
        for view in self.objects.values().map(|object| &object.entry).filter(|entry| entry.kind == TableKind::View) {
            for table in tables_read_by(conn, &view.name)? {
                dependents.entry(table).or_default().push(Dependent::View(view.name.clone()));
            }
        }
        Ok(dependents)
    }
}

/// SQLite keeps no record of these, but tells its authorizer while it compiles the view.
fn tables_read_by(conn: &mut Connection, view: &TableName) -> Result<Vec<String>> {
    let found = Arc::new(Mutex::new(Vec::new()));
    let record = found.clone();
    conn.authorizer(Some(move |context: AuthContext<'_>| {
        if let AuthAction::Read { table_name, .. } = context.action {
            record.lock().push(table_name.to_ascii_lowercase());
        }
        Authorization::Allow
    }))?;
    // A view that is broken already has nothing to lose.
    drop(conn.prepare(&format!("SELECT * FROM {}", SQL.table(view))));
    conn.authorizer(None::<fn(AuthContext<'_>) -> Authorization>)?;
    Ok(std::mem::take(&mut *found.lock()))
}

fn key_action(text: &str) -> KeyAction {
    text.to_ascii_lowercase().replace(' ', "_").parse().unwrap_or(KeyAction::NoAction)
}

fn key_columns(conn: &Connection, table: &str) -> Result<Vec<String>> {
    rows(conn, "SELECT name FROM pragma_table_info(?1, 'main') WHERE pk > 0 ORDER BY pk", [table], |row| row.get(0))
}

fn add_columns(conn: &Connection, table: &mut Table, text: &TableText) -> Result<()> {
    let (name, strict) = (table.name.name.as_str(), table.options.iter().any(|option| option == STRICT));
    let sql = r#"SELECT cid, name, type, "notnull", dflt_value, hidden FROM pragma_table_xinfo(?1, 'main') WHERE hidden <> 1"#;
    table.columns = rows(conn, sql, [name], |row| {
        let mut column = types::column(&row.get::<_, String>(1)?, &row.get::<_, String>(2)?, strict);
        column.nullable = !row.get(3)?;
        column.default = row
            .get::<_, Option<String>>(4)?
            .filter(|sql| !sql.eq_ignore_ascii_case("NULL"))
            .map(|sql| default(sql, column.logical));
        let (position, hidden): (u32, u8) = (row.get(0)?, row.get(5)?);
        if hidden > 1 {
            let formula = text.formulas.iter().find(|(place, _)| *place == position as usize);
            let storage = if hidden == 3 { "STORED" } else { "VIRTUAL" };
            let clause = formula.map(|(_, formula)| format!("{formula} {storage}"));
            column.generated = Some(Generated { portable: clause.is_some(), clause: clause.unwrap_or_default() });
        }
        if table.kind == TableKind::Table {
            let (_, collation, _, _, autoincrement) = conn.column_metadata(Some("main"), name, &column.name)?;
            column.collation =
                collation.map(|name| name.to_string_lossy().to_uppercase()).filter(|name| name != "BINARY");
            if autoincrement {
                let highest =
                    conn.query_row("SELECT max(seq) FROM sqlite_sequence WHERE name = ?1", [name], |row| {
                        row.get::<_, Option<i64>>(0)
                    })?;
                column.auto_id =
                    Some(AutoId { never_reused: true, highest: highest.unwrap_or(0), ..AutoId::default() });
            }
        }
        Ok(column)
    })?;
    Ok(())
}

fn default(sql: String, logical: LogicalType) -> ColumnDefault {
    let clocks = ["CURRENT_TIMESTAMP", "CURRENT_DATE", "CURRENT_TIME", "DATETIME('NOW')", "DATE('NOW')", UTC_NOW];
    let is = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(&sql));
    let portable = match leading_literal(&sql) {
        Some((text, "")) => Some(PortableDefault::Literal(text)),
        _ if is(&["TRUE", "FALSE"]) => Some(PortableDefault::Literal(u8::from(is(&["TRUE"])).to_string())),
        // In a text column SQLite respells a number, and only the full timestamp has a twin elsewhere.
        _ if logical == LogicalType::TEXT => {
            is(&["CURRENT_TIMESTAMP", "DATETIME('NOW')"]).then_some(PortableDefault::Now)
        }
        _ if Decimal::parse(&sql).is_some() => Some(PortableDefault::Literal(sql.clone())),
        _ => is(&clocks).then_some(PortableDefault::Now),
    };
    ColumnDefault { sql, portable }
}

/// The current instant, in the form in which loads write instants.
pub const UTC_NOW: &str = "strftime('%Y-%m-%d %H:%M:%f+00:00', 'now')";

fn add_indexes(conn: &Connection, table: &mut Table, object: &Object) -> Result<()> {
    let name = table.name.name.clone();
    let sql = r#"SELECT name, "unique", origin, partial FROM pragma_index_list(?1, 'main') ORDER BY name"#;
    let listed: Vec<(String, bool, String, bool)> = rows(conn, sql, [&name], |row| row.try_into())?;
    for (index_name, unique, origin, partial) in listed {
        let sql = r#"SELECT name, "desc", coll FROM pragma_index_xinfo(?1, 'main') WHERE key ORDER BY seqno"#;
        let keys: Vec<(Option<String>, bool, String)> = rows(conn, sql, [&index_name], |row| row.try_into())?;
        let column = |(name, descending, _): &(Option<String>, bool, _)| {
            Some(IndexColumn { name: name.clone()?, descending: *descending })
        };
        let columns: Vec<_> = keys.iter().filter_map(column).collect();
        let mut index =
            Index { plain: !partial && columns.len() == keys.len(), unique, columns, ..Index::key(index_name, &[]) };
        if let Some(sql) = object.index_sql.get(&index.name) {
            (index.native, index.constraint) = (ddl::index_keys(&ddl::unqualified(sql, &name)), None);
        } else {
            let keys = join(&keys, ", ", |(name, _, collation)| {
                format!("{} COLLATE {}", SQL.name(name.as_deref().unwrap_or_default()), SQL.name(collation))
            });
            index.native = Some(format!("({keys})"));
            index.name = format!("{name}_{}_key", index.column_names().join("_"));
        }
        match origin.as_str() {
            "pk" => table.primary_key = Some(Index { name: format!("{name}_pkey"), ..index }),
            _ if index.plain || index.native.is_some() => table.indexes.push(index),
            _ => table.uncopied.push(format!("the index \"{}\"", index.name)),
        }
    }
    // A primary key without an index is the rowid.
    let sql = "SELECT name FROM pragma_table_info(?1, 'main') WHERE pk = 1";
    if table.primary_key.is_none()
        && let Some(key) = conn.query_row(sql, [&name], |row| row.get::<_, String>(0)).optional()?
    {
        for column in table.columns.iter_mut().filter(|column| column.name == key) {
            column.nullable = false;
            column.auto_id.get_or_insert_default();
        }
        table.primary_key = Some(Index::key(format!("{name}_pkey"), &[key]));
    }
    Ok(())
}
