//! What an incremental stream asks of the server.

use super::server::Server;
use super::session::Session;
use super::types::Declared;
use super::{SQL, literal};
use crate::connectors::sql::CursorSyntax;
use crate::engine::cursor::{Cursor, CursorKind, Position, Timing, Transactions, Writers};
use crate::engine::source::ReadRequest;
use crate::engine::value::Cell;
use crate::engine::{ErrorKind, Result};

/// The years 1 and 9999, beyond which the server can't read a date.
const READABLE: (Position, Position) = (-62_135_596_800_000_000, 253_402_300_799_999_999);

/// A `TIMESTAMP` is compared in the session's zone, where an hour may come twice.
fn is_zoned(cursor: &Cursor) -> bool {
    Declared::of(&cursor.column).name == "timestamp"
}

pub fn micros_since_1970(timestamp: &str) -> String {
    format!("CAST(COALESCE(UNIX_TIMESTAMP({timestamp}), 0) * 1000000 AS SIGNED)")
}

pub struct Comparisons;

impl CursorSyntax for Comparisons {
    fn compare(&self, column: &str, cursor: &Cursor, operator: &str, position: Position) -> String {
        let time = |position: Position| literal(&CursorKind::Timestamp.text(position.clamp(READABLE.0, READABLE.1)));
        match cursor.kind {
            CursorKind::Integer => format!("{column} {operator} {position}"),
            // The first part can use an index, and leaves room for any zone.
            _ if is_zoned(cursor) => {
                let slack = 15 * 3_600_000_000 * if operator == ">=" { -1 } else { 1 };
                format!(
                    "{column} {operator} {} AND {} {operator} {position}",
                    time(position + slack),
                    micros_since_1970(column)
                )
            }
            _ => format!("{column} {operator} {}", time(position)),
        }
    }

    /// A zero date has no position either.
    fn missing(&self, column: &str, cursor: &Cursor) -> Option<String> {
        let null = cursor.column.nullable.then(|| format!("{column} IS NULL"));
        let zero = (cursor.kind != CursorKind::Integer).then(|| format!("{column} < '0001-01-01'"));
        null.into_iter().chain(zero).reduce(|null, zero| format!("{null} OR {zero}"))
    }
}

/// The session has the login's settings. A statement that waits for a table's definition has read the clock and
/// shows nowhere.
pub async fn timing(session: &mut Session) -> Result<Timing> {
    let sql = "SELECT UTC_TIMESTAMP(6), LEAST(NOW(6), FROM_UNIXTIME(UNIX_TIMESTAMP() + 3600) - INTERVAL 1 HOUR)";
    let [now, wall_clock] = session.rows(sql).await?.pop().unwrap_or_default();
    let parse = |text: &str| CursorKind::Timestamp.parse(text);
    Ok(Timing { now: parse(&now)?, wall_clock: parse(&wall_clock)?, has_blind_spots: true })
}

pub async fn highest(session: &mut Session, request: &ReadRequest) -> Result<Option<Position>> {
    let Some(cursor) = request.range.as_ref().map(|range| &range.cursor) else { return Ok(None) };
    let spell = |highest: String| match is_zoned(cursor) {
        true => format!("NULLIF({}, 0)", micros_since_1970(&highest)),
        false => highest,
    };
    let [value] = session.rows(&SQL.select_highest(request, spell)?).await?.pop().unwrap_or_default();
    Ok(if is_zoned(cursor) { CursorKind::Integer } else { cursor.kind }.position(Cell::Text(&value)))
}

/// The server lists transactions for a login with `PROCESS`, and only for all databases at once. So the list serves
/// just to spare a quiet server the search for uncommitted rows.
pub async fn writers(server: &Server) -> Result<Writers> {
    let mut conn = server.lender.get().await?;
    // The list is cached. It is fresh if it shows this very statement.
    let mark = uuid::Uuid::now_v7().simple();
    let sql = format!(
        "SELECT '{mark}', MAX(trx_query LIKE '%{mark}%'), MAX(trx_rows_modified + trx_lock_structs > 0) FROM information_schema.innodb_trx"
    );
    conn.run("START TRANSACTION WITH CONSISTENT SNAPSHOT").await?;
    let is_quiet = match conn.rows(&sql).await {
        Err(error) if error.kind == ErrorKind::Privilege => false,
        listed => listed?.pop().is_some_and(|[_, is_fresh, writes]| is_fresh == "1" && writes == "0"),
    };
    conn.run("ROLLBACK").await?;
    let [_, waits] =
        conn.rows("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'").await?.pop().unwrap_or_default();
    conn.release();
    Ok(if is_quiet { Writers::Listed(Transactions::default()) } else { Writers::Hidden { waiting: waits != "0" } })
}
