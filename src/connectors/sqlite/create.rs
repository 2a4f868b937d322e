//! The statements that make a table.

use super::catalog::{STRICT, WITHOUT_ROWID};
use super::{SQL, ddl, literal};
use crate::connectors::sql::numbering_left_out;
use crate::engine::destination::TablePlan;
use crate::model::table::{Column, Index, Table};

/// Whether the column is, or will be, another name for its table's rowid.
pub fn is_rowid(plan: &TablePlan, column: &Column) -> bool {
    let table = &plan.table;
    match plan.creates() {
        true => {
            table.key_columns() == [column.name.as_str()]
                && column.native.declared.eq_ignore_ascii_case("INTEGER")
                && !table.options.iter().any(|option| option == WITHOUT_ROWID)
        }
        false => column.auto_id.is_some(),
    }
}

fn counting_column(plan: &TablePlan) -> Option<&Column> {
    plan.table
        .columns
        .iter()
        .find(|column| is_rowid(plan, column) && column.auto_id.as_ref().is_some_and(|id| id.never_reused))
}

/// Keeps ids that the source has given out, to rows since deleted, from being given out again.
pub fn numbering(plan: &TablePlan) -> Option<String> {
    let (highest, table) = (counting_column(plan)?.auto_id.as_ref()?.highest, literal(&plan.table.name.name));
    Some(format!("UPDATE main.sqlite_sequence SET seq = max(seq, {highest}) WHERE name = {table}"))
}

/// Only a rowid can number new rows.
pub fn left_out(plan: &TablePlan) -> Vec<String> {
    let unnumbered = plan.table.columns.iter().filter(|column| column.auto_id.is_some() && !is_rowid(plan, column));
    unnumbered.map(numbering_left_out).collect()
}

pub fn table(plan: &TablePlan) -> String {
    let table = &plan.table;
    let mut parts: Vec<_> = table.columns.iter().map(column).collect();
    if let Some(key) = &table.primary_key {
        parts.push(match counting_column(plan) {
            Some(column) => format!("PRIMARY KEY ({} AUTOINCREMENT)", SQL.name(&column.name)),
            None => format!("PRIMARY KEY {}", keys(key)),
        });
    }
    parts.extend(table.foreign_keys.iter().map(|key| SQL.foreign_key(key, &SQL.table(&key.parent))));
    parts.extend(table.constraints.iter().map(|check| check.definition.clone()));
    let options: Vec<_> = table
        .options
        .iter()
        .map(String::as_str)
        .filter(|&option| option == STRICT || table.primary_key.is_some())
        .collect();
    format!("CREATE TABLE main.{} (\n  {}\n) {}", SQL.table(&table.name), parts.join(",\n  "), options.join(", "))
}

pub fn column(column: &Column) -> String {
    let mut sql = format!("{} {}", SQL.name(&column.name), declared_type(&column.native.declared));
    if !column.nullable {
        sql.push_str(" NOT NULL");
    }
    if let Some(collation) = &column.collation {
        sql.push_str(&format!(" COLLATE {}", SQL.name(collation)));
    }
    if let Some(default) = &column.default {
        sql.push_str(&format!(" DEFAULT {}", ddl::default_clause(&default.sql)));
    }
    if let Some(clause) = column.generated.as_ref().map(|generated| &generated.clause) {
        sql.push_str(&format!(" {clause}"));
    }
    sql
}

/// Any text can be a declared type, so all but the usual form is quoted.
fn declared_type(declared: &str) -> String {
    let (word, size) = declared.split_once('(').unwrap_or((declared, ")"));
    let is_size =
        size.strip_suffix(')').is_some_and(|size| size.chars().all(|c| c.is_ascii_digit() || ", -".contains(c)));
    let is_word = word.trim_end().chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word && is_size { declared.to_owned() } else { SQL.name(declared) }
}

fn keys(index: &Index) -> String {
    index.native.clone().unwrap_or_else(|| SQL.index_keys(index))
}

pub fn indexes(table: &Table) -> impl Iterator<Item = String> {
    table.indexes.iter().map(|index| {
        let unique = if index.unique { "UNIQUE " } else { "" };
        format!("CREATE {unique}INDEX main.{} ON {} {}", SQL.name(&index.name), SQL.table(&table.name), keys(index))
    })
}
