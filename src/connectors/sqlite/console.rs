use async_trait::async_trait;
use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;

use super::file::Handle;
use crate::connectors::console::{Access, Console, Leaving, Reply};
use crate::engine::Result;
use crate::model::value::{Value, Values};

/// These reach other folders, or every database of the process.
const GLOBAL_PRAGMAS: [&str; 4] =
    ["temp_store_directory", "data_store_directory", "soft_heap_limit", "hard_heap_limit"];

pub struct FileConsole(pub Handle);

pub fn configure(conn: &mut Connection) -> Result<()> {
    // `VACUUM` attaches a temporary database, which has no name.
    conn.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 1)?;
    conn.authorizer(Some(|context: AuthContext<'_>| match context.action {
        AuthAction::Attach { filename: "" } => Authorization::Allow,
        AuthAction::Attach { .. } | AuthAction::Unknown { .. } => Authorization::Deny,
        AuthAction::Pragma { pragma_name, .. }
            if GLOBAL_PRAGMAS.iter().any(|name| name.eq_ignore_ascii_case(pragma_name)) =>
        {
            Authorization::Deny
        }
        _ => Authorization::Allow,
    }))?;
    Ok(conn.execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")?)
}

fn value(cell: ValueRef<'_>) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::integer(number),
        ValueRef::Real(number) => {
            Value::number(&format!("{number:?}")).unwrap_or_else(|| Value::Text(number.to_string()))
        }
        ValueRef::Text(bytes) => {
            str::from_utf8(bytes).map_or_else(|_| Value::bytes(bytes), |text| Value::Text(text.into()))
        }
        ValueRef::Blob(bytes) => Value::bytes(bytes),
    }
}

fn run(conn: &Connection, statement: &str) -> Result<Reply> {
    let (changed_before, mut statement) = (conn.total_changes(), conn.prepare(statement)?);
    let names: Vec<_> = statement.column_names().map(str::to_owned).collect();
    let (mut rows, mut first, mut given) = (statement.query([])?, Values::new(), 0);
    while let Some(row) = rows.next()? {
        for (place, name) in names.iter().enumerate().filter(|_| given == 0) {
            first.insert(name.clone(), value(row.get_ref(place)?));
        }
        given += 1;
    }
    Ok(Reply {
        first_row: (!names.is_empty()).then_some(first),
        rows: given.max(conn.total_changes() - changed_before),
    })
}

#[async_trait]
impl Console for FileConsole {
    async fn begin(&mut self, access: Access) -> Result<()> {
        self.run(if access == Access::Writing { "BEGIN IMMEDIATE" } else { "BEGIN" }).await.map(drop)
    }

    async fn run(&mut self, statement: &str) -> Result<Reply> {
        let statement = statement.to_owned();
        self.0.call(move |conn| run(conn, &statement)).await
    }

    async fn is_in_transaction(&mut self) -> Result<bool> {
        self.0.call(|conn| Ok(!conn.is_autocommit())).await
    }

    async fn close(self: Box<Self>, _: Leaving) {
        self.0.close().await;
    }
}
