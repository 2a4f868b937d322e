//! Compares cursors by value. SQLite keeps times as text, which has many spellings and does not sort by the instant.

use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, OptionalExtension};

use super::{SQL, literal, types};
use crate::connectors::sql::{CursorSyntax, join};
use crate::engine::cursor::{Cursor, CursorKind, CursorRange, Position};
use crate::engine::source::ReadRequest;
use crate::engine::value::temporal::MICROS_PER_DAY;
use crate::engine::{Error, Result};

const FUNCTION: &str = "_acequia_position";

/// The function takes whether a value is to be an integer, and the value. It gives its position, or NULL.
pub fn register(conn: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_DIRECTONLY;
    Ok(conn.create_scalar_function(FUNCTION, 2, flags, |call| {
        let kind = if call.get(0)? { CursorKind::Integer } else { CursorKind::Timestamp };
        Ok(kind.position(types::cell(call.get_raw(1))).and_then(|position| i64::try_from(position).ok()))
    })?)
}

pub struct Comparisons;

/// Without statistics, SQLite would rather scan the table than search its index several times.
fn rare(condition: String) -> String {
    format!("likelihood({condition}, 0.001)")
}

impl CursorSyntax for Comparisons {
    /// The first part can use an index. For a time it leaves room for any zone.
    fn compare(&self, column: &str, cursor: &Cursor, operator: &str, position: Position) -> String {
        let exact = format!("{} {operator} {position}", self.order(column, cursor));
        let lowest = match (operator, cursor.kind) {
            ("<=", _) => return exact,
            (_, CursorKind::Integer) => position.to_string(),
            _ => literal(&CursorKind::Date.text(position - Position::from(MICROS_PER_DAY))),
        };
        format!("{} AND {exact}", rare(format!("{column} >= {lowest}")))
    }

    /// Also the values that are not of the cursor's kind, as far as an index can tell them: numbers sort before all
    /// text, and the years that occur sort between two texts.
    fn missing(&self, column: &str, cursor: &Cursor) -> Option<String> {
        let outside: &[_] = if cursor.kind == CursorKind::Integer { &[">= ''"] } else { &["< '1900-'", ">= '21-'"] };
        let odd =
            |range: &&str| format!("{} AND {} IS NULL", rare(format!("{column} {range}")), self.order(column, cursor));
        let null = cursor.column.nullable.then(|| format!("{column} IS NULL"));
        Some(join(null.into_iter().chain(outside.iter().map(odd)), " OR ", |condition| condition))
    }

    fn order(&self, column: &str, cursor: &Cursor) -> String {
        format!("{FUNCTION}({}, {column})", u8::from(cursor.kind == CursorKind::Integer))
    }
}

pub fn highest(conn: &Connection, request: &ReadRequest) -> Result<Option<Position>> {
    let sql = SQL.select_highest(request, |highest| highest)?;
    Ok(conn.query_row(&sql, [], |row| row.get::<_, Option<i64>>(0))?.map(Position::from))
}

/// A column of text can be a cursor only if it holds times, which its first value must show.
pub fn check_kind(conn: &Connection, request: &ReadRequest, CursorRange { cursor, .. }: &CursorRange) -> Result<()> {
    let (name, all) = (SQL.name(&cursor.column.name), ReadRequest { limit: Some(1), ..request.looking_at(Vec::new()) });
    let sql = SQL.select(&Comparisons.order(&name, cursor), &all, Some(format!("{name} <> ''")))?;
    match conn.query_row(&sql, [], |row| row.get::<_, Option<i64>>(0)).optional()? {
        Some(None) => {
            Err(Error::in_column(&cursor.column.name, "a cursor holds integers, or times like 2026-01-31 23:59:59"))
        }
        _ => Ok(()),
    }
}
