//! Makes tables, their indexes and their foreign keys.

use std::collections::HashSet;

use super::error::{KEY_REPEATS, NAME_REFUSED};
use super::server::Facts;
use super::session::Session;
use super::types::{Declared, KEY_CHARS, UTC_COMMENT};
use super::{SQL, literal};
use crate::connectors::sql::{ORDER_COLUMN, join, numbering_left_out};
use crate::engine::destination::TablePlan;
use crate::engine::{ErrorKind, Result};
use crate::model::table::{Column, Deferral, ForeignKey, Index, KeyAction, Table};
use crate::model::types::LogicalType;

/// How much of a long text an index holds.
const PREFIX_CHARS: u32 = 191;
const NAME_ATTEMPTS: u32 = 100;

pub struct Builder {
    pub facts: Facts,
    /// Those that the server has.
    pub collations: HashSet<String>,
}

impl Builder {
    /// MySQL and MariaDB each have types and collations that the other lacks.
    fn column_type(&self, column: &Column) -> String {
        let declared = match column.native.declared.as_str() {
            "uuid" if !self.facts.is_mariadb => "char(36)",
            "inet4" | "inet6" if !self.facts.is_mariadb => "varchar(45)",
            declared => declared,
        };
        let collation =
            column.collation.as_ref().filter(|collation| self.collations.contains(*collation) && declared != "json");
        format!(
            "{} {declared}{}",
            SQL.name(&column.name),
            collation.map(|name| format!(" COLLATE {name}")).unwrap_or_default()
        )
    }

    fn options(&self) -> String {
        format!("ENGINE = InnoDB COLLATE {}", self.facts.exact_collation())
    }

    /// Rows in the order of their arrival, in the destination's own types.
    pub fn raw_table(&self, name: &str, plan: &TablePlan) -> String {
        let columns = join(&plan.columns, "", |column| format!(", {} NULL", self.column_type(&column.target)));
        format!("CREATE TABLE {name} ({ORDER_COLUMN} bigint PRIMARY KEY{columns}) {}", self.options())
    }

    /// InnoDB stores rows in their primary key, so only that comes before them.
    pub fn table(&self, name: &str, table: &Table, comment: &str, warnings: &mut Vec<String>) -> String {
        let can_count =
            |column: &&Column| column.auto_id.is_some() && !column.nullable && Declared::of(column).is_integer();
        let counting = table.columns.iter().find(can_count);
        let mut parts = Vec::new();
        for column in &table.columns {
            let counts = counting.is_some_and(|counting| counting.name == column.name);
            warnings.extend((column.auto_id.is_some() && !counts).then(|| numbering_left_out(column)));
            let unknown = column.collation.as_ref().filter(|collation| !self.collations.contains(*collation));
            warnings.extend(
                unknown.map(|collation| format!("not carried over: the collation {collation} of \"{}\"", column.name)),
            );
            parts.push(self.column(column, table.key_columns().contains(&column.name), counts));
        }
        parts.extend(table.primary_key.iter().map(|key| format!("PRIMARY KEY {}", keys(table, key))));
        let leads_key = |column: &&Column| table.key_columns().first() == Some(&column.name);
        parts.extend(
            counting
                .filter(|column| !leads_key(column))
                .map(|column| format!("KEY `_numbering` ({})", SQL.name(&column.name))),
        );
        for check in &table.constraints {
            // MySQL wants a check's name to be free in the whole database, where the old table still has it.
            let name = check.name.as_ref().map(|name| match self.facts.is_mariadb {
                true => name.clone(),
                false => format!(
                    "{}_{:06x}",
                    &name[..name.floor_char_boundary(50)],
                    uuid::Uuid::now_v7().as_u128() & 0xff_ffff
                ),
            });
            parts.push(format!(
                "{}{}",
                name.map(|name| format!("CONSTRAINT {} ", SQL.name(&name))).unwrap_or_default(),
                check.definition
            ));
        }
        let next_id = counting
            .and_then(|column| column.auto_id.as_ref())
            .map_or(1, |auto_id| auto_id.highest.max(0).unsigned_abs() + 1);
        format!(
            "CREATE TABLE {name} ({}) {} AUTO_INCREMENT = {next_id} COMMENT {}",
            parts.join(", "),
            self.options(),
            literal(comment)
        )
    }

    pub fn column(&self, column: &Column, is_key: bool, counts: bool) -> String {
        let mut parts = vec![self.column_type(column)];
        match &column.generated {
            Some(generated) => parts.push(generated.clause.clone()),
            None if column.nullable && !is_key => parts.push("NULL".into()),
            None => parts.push("NOT NULL".into()),
        }
        parts.extend(column.default.iter().map(|default| format!("DEFAULT {}", default.sql)));
        parts.extend(counts.then(|| "AUTO_INCREMENT".to_owned()));
        parts.extend(column.clauses.iter().cloned());
        if matches!(column.logical, LogicalType::Instant { .. }) && Declared::of(column).name == "datetime" {
            parts.push(format!("COMMENT '{UTC_COMMENT}'"));
        }
        parts.join(" ")
    }
}

fn keys(table: &Table, index: &Index) -> String {
    index.native.clone().unwrap_or_else(|| {
        let keys = join(&index.columns, ", ", |part| {
            let order = if part.descending { " DESC" } else { "" };
            format!(
                "{}{order}",
                if index.unique { SQL.name(&part.name) } else { prefixed(table, &part.name, index.columns.len()) }
            )
        });
        format!("({keys})")
    })
}

/// A column as the key of an index that need not be unique.
pub fn prefixed(table: &Table, name: &str, columns_in_key: usize) -> String {
    let chars = PREFIX_CHARS.min(KEY_CHARS / columns_in_key.max(1) as u32);
    let is_long = |column: &Column| {
        let declared = Declared::of(column);
        column.logical.is_string() && (declared.is_large() || declared.size().is_some_and(|size| size > chars))
    };
    let prefix = table.column(name).filter(|column| is_long(column)).map(|_| format!("({chars})"));
    format!("{}{}", SQL.name(name), prefix.unwrap_or_default())
}

/// Gives a warning where the server can't make something. A fault in the rows is still an error.
async fn attempt(session: &mut Session, sql: &str, makes: &str) -> Result<Option<String>> {
    match session.run(sql).await {
        Err(error)
            if matches!(error.kind, ErrorKind::Refused | ErrorKind::Undefined | ErrorKind::Row)
                && !error.message.starts_with(KEY_REPEATS) =>
        {
            Ok(Some(format!("not carried over: {makes} ({error})")))
        }
        done => done.map(|_| None),
    }
}

pub async fn add_indexes(session: &mut Session, name: &str, table: &Table, warnings: &mut Vec<String>) -> Result<()> {
    for index in &table.indexes {
        let keys = keys(table, index);
        let (kind, keys) = keys.split_at(keys.find('(').unwrap_or(0));
        let sql = format!(
            "ALTER TABLE {name} ADD {} KEY {} {keys}",
            if index.unique { "UNIQUE" } else { kind },
            SQL.name(&index.name)
        );
        warnings.extend(attempt(session, &sql, &format!("the index \"{}\"", index.name)).await?);
    }
    Ok(())
}

/// The key's name must be free in the database, where the table that is being replaced may still have it.
/// The rows are not checked.
pub async fn add_foreign_key(
    session: &mut Session,
    child: &str,
    key: &ForeignKey,
    parent: &str,
) -> Result<Option<String>> {
    let makes = format!("the foreign key \"{}\"", key.name);
    if [key.on_delete, key.on_update].contains(&KeyAction::SetDefault) {
        return Ok(Some(format!("not carried over: {makes} (InnoDB has no SET DEFAULT)")));
    }
    let mut warning = None;
    for number in 0..NAME_ATTEMPTS {
        let name = if number == 0 {
            key.name.clone()
        } else {
            format!("{}_{number}", &key.name[..key.name.floor_char_boundary(60)])
        };
        let named = ForeignKey { name, deferral: Deferral::Never, match_full: false, ..key.clone() };
        warning =
            attempt(session, &format!("ALTER TABLE {child} ADD {}", SQL.foreign_key(&named, parent)), &makes).await?;
        if !warning.as_ref().is_some_and(|warning| warning.contains(NAME_REFUSED)) {
            break;
        }
    }
    Ok(warning)
}
