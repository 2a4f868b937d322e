//! SQL that the engines spell alike, but for their quoting.

use super::user_sql;
use crate::engine::checkpoint::REPAIR_OWNER;
use crate::engine::cursor::{Cursor, CursorRange, Position};
use crate::engine::destination::{Action, MergeKey, TablePlan};
use crate::engine::source::{Origin, ReadRequest};
use crate::engine::{Error, ErrorKind, Result};
use crate::model::table::{Column, Deferral, ForeignKey, Index, KeyAction, Table};
use crate::model::table_name::TableName;

/// The table in a destination that holds each stream's fence and its latest checkpoint.
pub const STATE_TABLE: &str = "_acequia_state";
/// Beside it, the hashes of the rows that each incremental stream may read again.
pub const LEDGER_TABLE: &str = "_acequia_ledger";
/// A staging column that numbers rows in the order of their arrival.
pub const ORDER_COLUMN: &str = "_acequia_order";

/// One engine's way to write names.
#[derive(Clone, Copy)]
pub struct Syntax {
    pub quote: char,
    pub lexer: &'static (dyn sqlparser::dialect::Dialect + Sync),
    pub cursor: &'static dyn CursorSyntax,
}

/// One engine's way to compare a cursor. `column` is already quoted.
pub trait CursorSyntax: Sync {
    /// `operator` is `>=` or `<=`.
    fn compare(&self, column: &str, cursor: &Cursor, operator: &str, position: Position) -> String;

    /// Finds the rows that have no position, where there can be any.
    fn missing(&self, column: &str, cursor: &Cursor) -> Option<String> {
        cursor.column.nullable.then(|| format!("{column} IS NULL"))
    }

    /// What orders the rows.
    fn order(&self, column: &str, _cursor: &Cursor) -> String {
        column.to_owned()
    }
}

impl Syntax {
    pub fn name(self, name: &str) -> String {
        let quote = self.quote;
        format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}")))
    }

    pub fn names<'a>(self, names: impl IntoIterator<Item = &'a String>) -> String {
        join(names, ", ", |name| self.name(name))
    }

    pub fn table(self, table: &TableName) -> String {
        join(table.schema.iter().chain([&table.name]), ".", |part| self.name(part))
    }

    /// `left.a = right.a AND …`
    pub fn equal(self, left: &str, right: &str, columns: &[String]) -> String {
        join(columns, " AND ", |column| format!("{left}.{0} = {right}.{0}", self.name(column)))
    }

    /// A query for staged keys that would match a row whose key is spelled differently, where that must be refused.
    /// `exact` makes a column compare by its spelling.
    pub fn misspelled_keys(
        self,
        table: &str,
        stage: &str,
        key: &MergeKey,
        exact: impl Fn(String) -> String,
    ) -> Option<String> {
        let side = |alias: &str, name: &String| exact(format!("{alias}.{}", self.name(name)));
        let differing = join(&key.loose, " OR ", |name| format!("{} <> {}", side("d", name), side("s", name)));
        let query = format!(
            "SELECT 1 FROM {table} d JOIN {stage} s ON {} WHERE {differing}",
            self.equal("d", "s", &key.columns)
        );
        (!key.respells && !key.loose.is_empty()).then_some(query)
    }

    /// What a row `d` must have beside its key to match a staged row `s`.
    pub fn same_version(self, key: &MergeKey) -> String {
        join(&key.version, "", |name| {
            format!(" AND (d.{0} = s.{0} OR d.{0} IS NULL AND s.{0} IS NULL)", self.name(name))
        })
    }

    /// A query for the staged keys whose rows in `table` hold a unique value that another staged row is to get.
    pub fn yielding_keys(self, plan: &TablePlan, table: &str, stage: &str) -> Option<String> {
        let (key, contested) = (&plan.key.as_ref()?.columns, plan.contested_keys());
        let list = join(key, ", ", |name| format!("d.{}", self.name(name)));
        let yielding = join(&contested, " UNION ", |unique| {
            let (takes, is_same, is_staged) =
                (self.equal("d", "o", unique), self.equal("d", "o", key), self.equal("d", "s", key));
            format!(
                "SELECT DISTINCT {list} FROM {stage} o JOIN {table} d ON {takes} AND NOT ({is_same}) JOIN {stage} s ON {is_staged}"
            )
        });
        (!contested.is_empty()).then_some(yielding)
    }

    /// For an engine that loads with its foreign keys off: the statements that carry out `ON DELETE SET NULL` for the
    /// keys in the `stage` of a `deletion`. `pinned` gives further assignments for a child.
    pub fn unlink_children<'p>(
        self,
        (deletion, stage): (&TablePlan, &str),
        plans: impl Iterator<Item = &'p TablePlan>,
        pinned: impl Fn(&Table) -> String,
    ) -> Vec<String> {
        let (parent, Some(key)) =
            (&deletion.table.name, deletion.key.as_ref().filter(|_| deletion.action == Action::Delete))
        else {
            return Vec::new();
        };
        let children = plans.filter(|plan| !plan.auxiliary && !plan.creates()).map(|plan| &plan.table);
        let links = children.flat_map(|child| child.foreign_keys.iter().map(move |link| (child, link)));
        let unlink = |(child, link): (&Table, &ForeignKey)| {
            let referred = join(&link.parent_columns, ", ", |name| format!("d.{}", self.name(name)));
            let gone = format!(
                "SELECT DISTINCT {referred} FROM {stage} s JOIN {} d ON {}",
                self.table(parent),
                self.equal("d", "s", &key.columns)
            );
            let cleared = join(&link.columns, ", ", |name| format!("{} = NULL", self.name(name))) + &pinned(child);
            format!(
                "UPDATE {} SET {cleared} WHERE ({}) IN (SELECT * FROM ({gone}) gone)",
                self.table(&child.name),
                self.names(&link.columns)
            )
        };
        links.filter(|(_, link)| link.parent == *parent && link.on_delete == KeyAction::SetNull).map(unlink).collect()
    }

    /// Like `equal` for the plan's key, with each text spelled the same too. `exact` makes a column compare so.
    pub fn equal_exactly(self, left: &str, right: &str, plan: &TablePlan, exact: impl Fn(String) -> String) -> String {
        let key = plan.key.as_ref().map_or(&[][..], |key| &key.columns);
        let loose = key.iter().filter(|name| plan.table.column(name).is_some_and(Column::compares_loosely));
        let side = |alias: &str, name: &String| exact(format!("{alias}.{}", self.name(name)));
        self.equal(left, right, key)
            + &join(loose, "", |name| format!(" AND {} = {}", side(left, name), side(right, name)))
    }

    /// What follows the select list of a query for those `rows`, under the alias `c`, that have no parent.
    pub fn orphans(self, rows: &str, key: &ForeignKey, parent: &str) -> String {
        let pairs =
            || key.columns.iter().zip(&key.parent_columns).map(|(ours, theirs)| (self.name(ours), self.name(theirs)));
        let matched = join(pairs(), " AND ", |(ours, theirs)| format!("p.{theirs} = c.{ours}"));
        let missing = join(pairs(), " AND ", |(ours, theirs)| format!("c.{ours} IS NOT NULL AND p.{theirs} IS NULL"));
        format!("FROM {rows} c LEFT JOIN {parent} p ON {matched} WHERE {missing}")
    }

    /// SQLite would take a bare quoted name for a string if its column had gone.
    fn column(self, request: &ReadRequest, column: &Column) -> String {
        let owner = if let Origin::Table(table, _) = &request.origin { self.table(table) } else { "q".into() };
        format!("{owner}.{}", self.name(&column.name))
    }

    fn within(self, request: &ReadRequest, range: &CursorRange) -> Option<String> {
        let (cursor, column) = (&range.cursor, self.column(request, &range.cursor.column));
        let bounds = [(">=", range.from), ("<=", range.through)].into_iter();
        let bounds =
            bounds.filter_map(|(operator, bound)| Some(self.cursor.compare(&column, cursor, operator, bound?)));
        match (bounds.reduce(|from, through| format!("{from} AND {through}")), range.with_nulls) {
            (Some(bounds), true) if let Some(missing) = self.cursor.missing(&column, cursor) => {
                Some(format!("{bounds} OR {missing}"))
            }
            (None, false) => Some(format!("{} IS NOT NULL", self.cursor.order(&column, cursor))),
            (bounds, _) => bounds,
        }
    }

    fn order(self, request: &ReadRequest) -> Option<String> {
        let cursor = &request.range.as_ref()?.cursor;
        Some(self.cursor.order(&self.column(request, &cursor.column), cursor))
    }

    /// The request's rows with the given select list, narrowed by a condition of our own.
    pub fn select(self, list: &str, request: &ReadRequest, partition: Option<String>) -> Result<String> {
        let from = match &request.origin {
            Origin::Table(table, _) if request.own_rows_only => format!("ONLY {}", self.table(table)),
            Origin::Table(table, _) => self.table(table),
            Origin::Query(query) if request.range.is_some() && user_sql::is_limited(self.lexer, query)? => {
                return Err(Error::refused("the cursor would pass rows that the query's own limit hides; use `limit`"));
            }
            Origin::Query(query) => format!("({}\n) AS q", user_sql::fragment(self.lexer, query)?),
        };
        let filter = request.filter.as_deref().map(|filter| user_sql::fragment(self.lexer, filter)).transpose()?;
        let own = [partition, request.range.as_ref().and_then(|range| self.within(request, range))];
        let conditions =
            join(own.iter().flatten().map(String::as_str).chain(filter), " AND ", |part| format!("({part}\n)"));
        let clauses = [
            (!conditions.is_empty()).then(|| format!(" WHERE {conditions}")),
            self.order(request).filter(|_| request.ordered).map(|order| format!(" ORDER BY {order}")),
            request.limit.map(|limit| format!(" LIMIT {limit}")),
        ];
        Ok(format!("SELECT {list} FROM {from}{}", clauses.into_iter().flatten().collect::<String>()))
    }

    pub fn select_columns(self, request: &ReadRequest, partition: Option<String>) -> Result<String> {
        self.select(&join(&request.columns, ", ", |column| self.column(request, &column.source)), request, partition)
    }

    /// A query for the highest cursor of the request's rows. `spell` wraps that value.
    pub fn select_highest(self, request: &ReadRequest, spell: impl Fn(String) -> String) -> Result<String> {
        let order = self.order(request).ok_or_else(|| Error::refused("the stream has no cursor"))?;
        match request.limit {
            None => self.select(&spell(format!("max({order})")), request, None),
            Some(_) => {
                let first = self.select(&format!("{order} AS place"), request, None)?;
                Ok(format!("SELECT {} FROM ({first}) AS first_rows", spell("max(place)".into())))
            }
        }
    }

    /// The key list of a plain index.
    pub fn index_keys(self, index: &Index) -> String {
        let keys = join(&index.columns, ", ", |part| {
            // A constraint's order can't be chosen, and does not change its meaning.
            let order = if part.descending && index.constraint.is_none() { " DESC" } else { "" };
            format!("{}{order}", self.name(&part.name))
        });
        format!("({keys})")
    }

    /// `parent` is already quoted.
    pub fn foreign_key(self, key: &ForeignKey, parent: &str) -> String {
        let on = |event: &str, action: KeyAction| match action {
            KeyAction::NoAction => String::new(),
            action => format!(" ON {event} {}", action.to_string().replace('_', " ").to_uppercase()),
        };
        format!(
            "CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {parent} ({}){}{}{}{}",
            self.name(&key.name),
            self.names(&key.columns),
            self.names(&key.parent_columns),
            if key.match_full { " MATCH FULL" } else { "" },
            on("DELETE", key.on_delete),
            on("UPDATE", key.on_update),
            match key.deferral {
                Deferral::Never => "",
                Deferral::OnRequest => " DEFERRABLE",
                Deferral::Initially => " DEFERRABLE INITIALLY DEFERRED",
            }
        )
    }
}

pub fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, render: impl FnMut(T) -> String) -> String {
    items.into_iter().map(render).collect::<Vec<_>>().join(separator)
}

/// The text of a standard string literal at the start of `sql`, and what follows it.
pub fn leading_literal(sql: &str) -> Option<(String, &str)> {
    let (mut text, mut rest) = (String::new(), sql.strip_prefix('\'')?);
    loop {
        let (inside, after) = rest.split_once('\'')?;
        text.push_str(inside);
        let Some(more) = after.strip_prefix('\'') else { return Some((text, after)) };
        text.push('\'');
        rest = more;
    }
}

pub const KEYS_COLLIDE: &str =
    "two different keys are equal under the destination's collation, so one row would replace the other";
/// Finds the published rows of an owner, given as a literal, and those of all repairs.
pub fn published_states(owner: &str) -> String {
    format!("(owner = {owner} OR owner LIKE '{REPAIR_OWNER}%') AND run IS NOT NULL")
}

pub fn orphaned(problem: String) -> Error {
    Error::new(ErrorKind::Row, format!("{problem}; {ORPHAN_HINT}"))
}

pub const ORPHAN_HINT: &str =
    "if parent rows are missing, copy them too, or have no keys with `drop` and `content: data_only`";
pub const TYPE_CHANGED: &str = "its type in the destination changed during the load; run again";
pub const OLD_ROWS_STAY: &str = "a trigger kept old rows from being deleted, so `truncate` can't replace them";
pub const RAISED: &str = "a trigger or function refused a row; its message may quote the row, so it is withheld";

/// Takes out what a server's message has in quotes, for a message that may quote a row.
pub fn without_value(message: &str, quote: char) -> String {
    match (message.find(quote), message.rfind(quote)) {
        (Some(first), Some(last)) => format!("{}(a value){}", &message[..first], &message[last + 1..]),
        _ => message.to_owned(),
    }
}

pub fn numbering_left_out(column: &Column) -> String {
    format!("not carried over: the numbering of new rows in \"{}\"", column.name)
}

pub const SOURCE_CHANGED: &str = "its type changed while the run was starting; run again";
