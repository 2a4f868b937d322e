//! Lists and describes tables.

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;

use super::server::Server;
use super::session::Session;
use super::{CAPABILITIES, FOLDING_NAMES, SQL, ddl, literal, types};
use crate::connectors::sql::join;
use crate::engine::catalog::{Capabilities, Catalog};
use crate::engine::{Error, ErrorKind, Result};
use crate::model::table::{CatalogEntry, Dependent, Table, TableKind};
use crate::model::table_name::TableName;

const SYSTEM_DATABASES: &str = "'information_schema', 'mysql', 'performance_schema', 'sys'";

fn kind(table_type: &str) -> TableKind {
    match table_type {
        "VIEW" => TableKind::View,
        "SEQUENCE" => TableKind::ForeignTable,
        _ => TableKind::Table,
    }
}

/// The table as it is declared now.
pub async fn declared(session: &mut Session, name: &TableName) -> Result<Table> {
    ddl::table(name, &definition(session, name).await?).ok_or_else(unreadable)
}

pub async fn definition(session: &mut Session, name: &TableName) -> Result<String> {
    let [_, create] = session.rows(&format!("SHOW CREATE TABLE {}", SQL.table(name))).await?.pop().unwrap_or_default();
    Ok(create)
}

pub fn unreadable() -> Error {
    Error::refused("the table's definition can't be read")
}

/// Only the columns, which is all that a view has, and all that a login with privileges on columns may see.
async fn columns_only(session: &mut Session, name: &TableName, kind: TableKind) -> Result<Table> {
    let shown = session.rows(&format!("SHOW FULL COLUMNS FROM {}", SQL.table(name))).await?;
    let column = |[name, declared, collation]: &[String; 3]| {
        let mut column = types::column(name, declared.split(" /*").next().unwrap_or_default());
        column.collation = Some(collation.clone()).filter(|collation| !collation.is_empty());
        column
    };
    Ok(Table::new(name.clone(), kind, shown.iter().map(column).collect()))
}

fn schemas_of<'a>(names: impl Iterator<Item = &'a TableName>) -> BTreeSet<&'a str> {
    names.filter_map(|name| name.schema.as_deref()).collect()
}

#[async_trait]
impl Catalog for Server {
    fn capabilities(&self) -> &'static Capabilities {
        if self.facts.folds_names { &FOLDING_NAMES } else { &CAPABILITIES }
    }

    fn identity(&self) -> &str {
        &self.facts.identity
    }

    fn dialect(&self) -> &str {
        if self.facts.is_mariadb { "mariadb" } else { "mysql" }
    }

    /// Counting rows opens each table, so only those of the connection's own database get an estimate.
    async fn tables(&self) -> Result<Vec<CatalogEntry>> {
        let select = "SELECT table_schema, table_name, table_type";
        let sql = format!(
            "{select}, table_rows FROM information_schema.tables WHERE table_schema = DATABASE() UNION ALL
             {select}, NULL FROM information_schema.tables WHERE table_schema NOT IN ({SYSTEM_DATABASES}, COALESCE(DATABASE(), ''))"
        );
        let entry = |[schema, name, table_type, rows]: [String; 4]| CatalogEntry {
            visible: Some(&schema) == self.facts.database.as_ref(),
            name: TableName::new(Some(&schema), &name),
            kind: kind(&table_type),
            system: false,
            estimated_rows: rows.parse().ok(),
        };
        let mut entries: Vec<_> = self.lender.rows(&sql).await?.into_iter().map(entry).collect();
        entries.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(entries)
    }

    async fn describe(&self, names: &[TableName]) -> Result<HashMap<TableName, Result<Table>>> {
        let mut described = self.describe_as_declared(names).await?;
        described.values_mut().flatten().for_each(replace_garbled_labels);
        Ok(described)
    }
}

/// Labels that may not be the real ones are not passed on. Their values are still copied, as text.
fn replace_garbled_labels(table: &mut Table) {
    for column in table.columns.iter_mut().filter(|column| ddl::may_be_garbled(&column.native.declared)) {
        let text = types::column(&column.name, &format!("varchar({})", column.native.declared.chars().count()));
        (column.logical, column.native) = (text.logical, text.native);
        table.uncopied.push(format!("the labels of \"{}\"", column.name));
    }
}

impl Server {
    pub async fn describe_as_declared(&self, names: &[TableName]) -> Result<HashMap<TableName, Result<Table>>> {
        let (mut conn, mut described) = (self.lender.get().await?, HashMap::new());
        let fold = self.capabilities().fold_table;
        for schema in schemas_of(names.iter()) {
            let in_schema = format!("= {}", literal(schema));
            let sql = format!(
                "SELECT table_name, table_type, table_rows, data_length FROM information_schema.tables WHERE table_schema {in_schema}"
            );
            let found: HashMap<_, _> =
                conn.rows(&sql).await?.into_iter().map(|row: [String; 4]| (fold(&row[0]), row)).collect();
            let sql = format!(
                "SELECT event_object_table, trigger_name FROM information_schema.triggers WHERE event_object_schema {in_schema}"
            );
            let triggers: Vec<[String; 2]> = conn.rows(&sql).await?;

            for name in names.iter().filter(|name| name.schema.as_deref() == Some(schema)) {
                let Some([stored, table_type, rows, bytes]) = found.get(&fold(&name.name)) else { continue };
                let table = self.table(&mut conn, name, kind(table_type)).await.map(|table| Table {
                    attachments: triggers
                        .iter()
                        .filter(|[on, _]| on == stored)
                        .map(|[_, name]| format!("the trigger \"{name}\""))
                        .collect(),
                    estimated_rows: rows.parse().ok(),
                    bytes: bytes.parse().unwrap_or(0),
                    ..table
                });
                if let Some(error) = table.as_ref().err().filter(|error| error.kind == ErrorKind::Network) {
                    return Err(error.clone());
                }
                described.insert(name.clone(), table);
            }
        }
        conn.release();
        Ok(described)
    }

    async fn table(&self, session: &mut Session, name: &TableName, kind: TableKind) -> Result<Table> {
        if kind != TableKind::Table {
            return columns_only(session, name, kind).await;
        }
        match declared(session, name).await {
            Err(error) if error.kind == ErrorKind::Privilege => {
                let uncopied = vec!["the keys, indexes and defaults, which the login may not see".into()];
                Ok(Table { uncopied, ..columns_only(session, name, kind).await? })
            }
            described => described,
        }
    }

    /// Adds the views and child tables of each table, from every database that the login can see.
    pub async fn add_dependents(&self, tables: &mut [&mut Table]) -> Result<()> {
        let schemas = join(schemas_of(tables.iter().map(|table| &table.name)), ", ", literal);
        let sql = format!(
            "SELECT DISTINCT table_schema, table_name FROM information_schema.key_column_usage
             WHERE table_schema NOT IN ({SYSTEM_DATABASES}) AND referenced_table_schema IN ({schemas})"
        );
        let mut conn = self.lender.get().await?;
        let fold = |table: &TableName| (table.schema.clone(), (self.capabilities().fold_table)(&table.name));
        for [schema, name] in conn.rows(&sql).await? {
            let child = TableName::new(Some(&schema), &name);
            let keys = match tables.iter().find(|table| table.name == child) {
                _ if child.is_internal() => continue,
                Some(known) => known.foreign_keys.clone(),
                None => declared(&mut conn, &child).await?.foreign_keys,
            };
            for key in keys {
                if let Some(parent) = tables.iter_mut().find(|table| fold(&table.name) == fold(&key.parent)) {
                    parent.dependents.push(Dependent::Child { table: child.clone(), on_delete: key.on_delete });
                }
            }
        }
        let sql = format!(
            "SELECT table_schema, table_name, view_definition FROM information_schema.views WHERE table_schema IN ({schemas})"
        );
        for [schema, name, definition] in conn.rows(&sql).await? {
            for table in tables.iter_mut().filter(|table| definition.contains(&SQL.table(&table.name))) {
                table.dependents.push(Dependent::View(TableName::new(Some(&schema), &name)));
            }
        }
        conn.release();
        Ok(())
    }
}
