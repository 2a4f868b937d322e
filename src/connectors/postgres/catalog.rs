//! Lists and describes tables.

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;
use serde::Deserialize;

use super::server::{Server, read_catalog};
use super::session::text;
use super::types::{TypeRef, type_ref};
use super::{CAPABILITIES, literal};
use crate::connectors::sql::{join, leading_literal};
use crate::engine::Result;
use crate::engine::catalog::{Capabilities, Catalog};
use crate::engine::value::decimal::Decimal;
use crate::model::table::{
    Access, AutoId, CatalogEntry, Column, ColumnDefault, Constraint, Deferral, Dependent, ForeignKey, Generated, Index,
    IndexColumn, KeyAction, PortableDefault, Table, TableKind,
};
use crate::model::table_name::TableName;
use crate::model::types::LogicalType;

const KIND: &str = "CASE WHEN c.relispartition THEN 'partition' WHEN c.relkind = 'r' THEN 'table' \
    WHEN c.relkind = 'p' THEN 'partitioned_table' WHEN c.relkind = 'v' THEN 'view' \
    WHEN c.relkind = 'm' THEN 'materialized_view' ELSE 'foreign_table' END";

/// The live count follows inserts at once. The analyzed one survives a reset of the statistics.
const ESTIMATED_ROWS: &str = "CASE WHEN c.relkind IN ('r', 'm') AND NOT c.relhassubclass THEN \
    coalesce(nullif(pg_stat_get_live_tuples(c.oid), 0), CASE WHEN c.reltuples >= 0 THEN c.reltuples::int8 END) END";

#[async_trait]
impl Catalog for Server {
    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    fn identity(&self) -> &str {
        &self.facts.identity
    }

    async fn tables(&self) -> Result<Vec<CatalogEntry>> {
        let sql = format!(
            "SELECT n.nspname, c.relname, {KIND}, {ESTIMATED_ROWS}, pg_table_is_visible(c.oid),
                    EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_|^information_schema$'
             ORDER BY 1, 2"
        );
        let rows = self.lender.rows(&sql).await?;
        let entries = rows.iter().map(|row| CatalogEntry {
            name: TableName::new(Some(text(row, 0)), text(row, 1)),
            kind: text(row, 2).parse().unwrap_or(TableKind::Table),
            estimated_rows: text(row, 3).parse().ok(),
            visible: text(row, 4) == "t",
            system: text(row, 5) == "t",
        });
        Ok(entries.collect())
    }

    async fn describe(&self, names: &[TableName]) -> Result<HashMap<TableName, Result<Table>>> {
        if names.is_empty() {
            return Ok(HashMap::new());
        }
        let wanted = join(names.iter().collect::<BTreeSet<_>>(), ", ", |table| {
            format!("({}, {})", literal(table.schema.as_deref().unwrap_or_default()), literal(&table.name))
        });
        // The names go in last, so that none of them is taken for a placeholder.
        let sql = include_str!("describe.sql")
            .replace(":kind", KIND)
            .replace(":estimated_rows", ESTIMATED_ROWS)
            .replace(":column_type", &type_ref("a.atttypid", "a.atttypmod"))
            .replace(":names", &wanted);
        let found: Vec<RawTable> = read_catalog(&self.lender, &sql).await?;
        let oids: BTreeSet<_> = found.iter().flat_map(|table| &table.columns).map(|column| column.r#type.oid).collect();
        self.types.learn(&self.lender, oids.into_iter().collect()).await?;
        Ok(found.into_iter().map(|raw| (raw.name.clone(), Ok(self.table(raw)))).collect())
    }
}

#[derive(Deserialize)]
struct RawTable {
    name: TableName,
    kind: TableKind,
    estimated_rows: Option<u64>,
    descendants: Vec<TableName>,
    attachments: Vec<String>,
    bytes: u64,
    access: Access,
    columns: Vec<RawColumn>,
    indexes: Vec<RawIndex>,
    constraints: Vec<Constraint>,
    foreign_keys: Vec<RawForeignKey>,
    dependents: Vec<RawDependent>,
    uncopied: Vec<String>,
}

#[derive(Deserialize)]
struct RawColumn {
    name: String,
    r#type: TypeRef,
    number: Option<usize>,
    not_null: bool,
    collation: Option<String>,
    expression: Option<String>,
    calls_local_function: bool,
    generated: String,
    identity: String,
    sequence: Option<RawSequence>,
}

#[derive(Deserialize)]
struct RawSequence {
    sql: String,
    name: String,
    increment: i64,
    highest: i64,
    owned: bool,
}

#[derive(Deserialize)]
struct RawIndex {
    name: String,
    primary: bool,
    unique: bool,
    columns: Vec<IndexColumn>,
    plain: bool,
    native: Option<String>,
    constraint: Option<String>,
}

#[derive(Deserialize)]
struct RawForeignKey {
    name: String,
    parent: TableName,
    columns: Vec<String>,
    parent_columns: Vec<String>,
    on_delete: char,
    on_update: char,
    match_full: bool,
    deferrable: bool,
    deferred: bool,
    validated: bool,
}

#[derive(Deserialize)]
struct RawDependent {
    table: TableName,
    /// Absent for a view.
    on_delete: Option<char>,
}

impl Server {
    fn table(&self, raw: RawTable) -> Table {
        let mut table = Table {
            constraints: raw.constraints,
            foreign_keys: raw.foreign_keys.into_iter().map(foreign_key).collect(),
            dependents: raw.dependents.into_iter().map(dependent).collect(),
            uncopied: raw.uncopied,
            descendants: raw.descendants,
            attachments: raw.attachments,
            access: raw.access,
            estimated_rows: raw.estimated_rows,
            bytes: raw.bytes,
            ..Table::new(raw.name, raw.kind, Vec::new())
        };
        for column in raw.columns {
            self.add_column(&mut table, column);
        }
        for RawIndex { name, primary, unique, columns, plain, native, constraint } in raw.indexes {
            let index = Index { name, unique, columns, plain, native, constraint };
            if primary { table.primary_key = Some(index) } else { table.indexes.push(index) }
        }
        table
    }

    fn add_column(&self, table: &mut Table, raw: RawColumn) {
        let (logical, native) = self.types.resolve(&raw.r#type, &mut table.user_types);
        let mut column = Column {
            nullable: !raw.not_null,
            collation: raw.collation,
            number: raw.number,
            ..Column::new(&raw.name, logical, native)
        };
        let numbers_rows = !raw.identity.is_empty()
            || raw
                .expression
                .as_deref()
                .and_then(|sql| sql.strip_prefix("nextval("))
                .and_then(leading_literal)
                .is_some_and(|(_, rest)| rest == "::regclass)");
        match (raw.sequence, raw.expression) {
            (Some(sequence), _) if numbers_rows => {
                if sequence.increment != 1 {
                    table.uncopied.push(format!("the step of the sequence of \"{}\"", raw.name));
                }
                if !sequence.owned {
                    table
                        .uncopied
                        .push(format!("the sequence {}, so \"{}\" gets one of its own", sequence.sql, raw.name));
                }
                column.auto_id = Some(AutoId {
                    always: raw.identity == "a",
                    by_default_value: raw.identity.is_empty(),
                    never_reused: true,
                    highest: sequence.highest,
                    counter: Some(sequence.sql).filter(|_| sequence.increment > 0),
                    sequence: Some(sequence.name).filter(|_| sequence.owned),
                });
            }
            (_, Some(sql)) if !raw.generated.is_empty() => {
                let clause = format!("GENERATED ALWAYS AS ({sql}) STORED");
                column.generated = Some(Generated { clause, portable: !raw.calls_local_function });
            }
            (_, Some(sql)) => column.default = Some(ColumnDefault { portable: portable_default(&sql, logical), sql }),
            (_, None) => {}
        }
        table.columns.push(column);
    }
}

fn portable_default(sql: &str, logical: LogicalType) -> Option<PortableDefault> {
    let is_cast = |rest: &str| rest.starts_with("::") && !rest.contains(['\'', '|', '+']);
    match leading_literal(sql) {
        Some((text, rest)) => {
            (is_cast(rest) && logical != LogicalType::Bytes).then_some(PortableDefault::Literal(text))
        }
        None if matches!(sql, "true" | "false") || Decimal::parse(sql).is_some() => {
            Some(PortableDefault::Literal(sql.into()))
        }
        None => {
            let clocks = ["now()", "CURRENT_TIMESTAMP", "CURRENT_DATE", "LOCALTIMESTAMP", "clock_timestamp()"];
            clocks.contains(&sql).then_some(PortableDefault::Now)
        }
    }
}

fn key_action(code: char) -> KeyAction {
    match code {
        'r' => KeyAction::Restrict,
        'c' => KeyAction::Cascade,
        'n' => KeyAction::SetNull,
        'd' => KeyAction::SetDefault,
        _ => KeyAction::NoAction,
    }
}

fn foreign_key(raw: RawForeignKey) -> ForeignKey {
    ForeignKey {
        name: raw.name,
        columns: raw.columns,
        parent: raw.parent,
        parent_columns: raw.parent_columns,
        on_delete: key_action(raw.on_delete),
        on_update: key_action(raw.on_update),
        deferral: match (raw.deferrable, raw.deferred) {
            (false, _) => Deferral::Never,
            (true, false) => Deferral::OnRequest,
            (true, true) => Deferral::Initially,
        },
        match_full: raw.match_full,
        validated: raw.validated,
    }
}

fn dependent(raw: RawDependent) -> Dependent {
    match raw.on_delete {
        Some(code) => Dependent::Child { table: raw.table, on_delete: key_action(code) },
        None => Dependent::View(raw.table),
    }
}
