//! What an incremental stream asks of the server.

use super::connect::APPLICATION_NAME;
use super::error::while_reading;
use super::server::Server;
use super::session::text;
use super::{SQL, literal};
use crate::connectors::sql::CursorSyntax;
use crate::engine::Result;
use crate::engine::cursor::{Cursor, CursorKind, Position, Timing, Transactions, Writers};
use crate::engine::source::ReadRequest;
use crate::engine::value::Cell;

pub struct Comparisons;

impl CursorSyntax for Comparisons {
    fn compare(&self, column: &str, cursor: &Cursor, operator: &str, position: Position) -> String {
        let value = cursor.kind.text(position);
        format!("{column} {operator} {}", if cursor.kind == CursorKind::Integer { value } else { literal(&value) })
    }
}

/// A standby does not show the transactions of its primary.
pub async fn timing(server: &Server) -> Result<Timing> {
    let sql =
        "SELECT now(), least(localtimestamp, (now() + '1 hour')::timestamp - interval '1 hour'), pg_is_in_recovery()";
    let rows = server.lender.rows(sql).await?;
    let field = |column| rows.first().map_or("", |row| text(row, column));
    let (now, wall_clock) = (CursorKind::Instant.parse(field(0))?, CursorKind::Timestamp.parse(field(1))?);
    Ok(Timing { now, wall_clock, has_blind_spots: field(2) == "t" })
}

pub async fn highest(server: &Server, request: &ReadRequest) -> Result<Option<Position>> {
    let sql = SQL.select_highest(request, |highest| format!("{highest}::text"))?;
    let conn = server.lender.get().await?;
    conn.batch_execute("BEGIN READ ONLY").await?;
    let value: Option<String> = conn.query_one(&sql, &[]).await.map_err(while_reading)?.try_get(0)?;
    conn.batch_execute("ROLLBACK").await?;
    conn.release();
    Ok(request.range.as_ref().zip(value).and_then(|(range, value)| range.cursor.kind.position(Cell::Text(&value))))
}

/// Any login can see these. A transaction that has written nothing counts too, since `now()` is its start. Our own
/// readers do not.
pub async fn writers(server: &Server) -> Result<Writers> {
    let sql = format!(
        "SELECT virtualxid, false FROM pg_locks JOIN pg_stat_activity USING (pid)
         WHERE locktype = 'virtualxid' AND mode = 'ExclusiveLock' AND datname = current_database() AND usesysid IS NOT NULL
           AND pid <> pg_backend_pid() AND NOT pg_is_in_recovery()
           AND NOT (application_name = '{APPLICATION_NAME}' AND backend_xid IS NULL);
         SELECT transaction, true FROM pg_prepared_xacts WHERE database = current_database()"
    );
    let mut open = Transactions::default();
    for row in &server.lender.rows(&sql).await? {
        if text(row, 1) == "t" { &mut open.prepared } else { &mut open.running }.push(text(row, 0).to_owned());
    }
    Ok(Writers::Listed(open))
}
