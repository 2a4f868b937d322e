use std::pin::pin;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::Type;

use super::error::{in_own_statement, while_reading};
use super::session::{Conn, Lender};
use crate::connectors::console::{Access, Console, Leaving, Reply};
use crate::engine::Result;
use crate::model::value::{Value, Values};

/// What a copy turns off, a user's statements have as their login has it.
const LOGIN_SETTINGS: &str =
    "RESET row_security; RESET statement_timeout; RESET lock_timeout; RESET jit; RESET default_transaction_isolation";

/// Undoes what a function in a query can do to its session. `DISCARD ALL` would drop the driver's own statements too.
const FORGET: &str = "SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; CLOSE ALL; UNLISTEN *; DISCARD TEMP; \
    DISCARD SEQUENCES; SELECT pg_catalog.pg_advisory_unlock_all()";

pub struct PgConsole(Conn);

impl PgConsole {
    pub async fn open(lender: Lender) -> Result<Self> {
        let conn = lender.get().await?;
        conn.batch_execute(LOGIN_SETTINGS).await?;
        Ok(Self(conn))
    }
}

fn value(kind: &Type, text: &str) -> Value {
    let typed = match *kind {
        Type::BOOL => Some(Value::Boolean(text == "t")),
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID | Type::NUMERIC | Type::FLOAT4 | Type::FLOAT8 => {
            Value::number(text)
        }
        Type::DATE => Value::date(text),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => Value::moment(text),
        Type::JSON | Type::JSONB => serde_json::from_str(text).ok().map(Value::from_json),
        _ => None,
    };
    typed.unwrap_or_else(|| Value::Text(text.to_owned()))
}

#[async_trait]
impl Console for PgConsole {
    async fn begin(&mut self, access: Access) -> Result<()> {
        // After its first query, a transaction can't be made writable.
        let begin = if access == Access::ReadOnly { "BEGIN READ ONLY; SELECT" } else { "BEGIN" };
        Ok(self.0.batch_execute(begin).await?)
    }

    async fn run(&mut self, statement: &str) -> Result<Reply> {
        // Preparing gives the types, and the simple protocol then gives any type as text.
        let prepared = self.0.prepare(statement).await.map_err(in_own_statement)?;
        let columns = prepared.columns();
        let mut reply = Reply { first_row: (!columns.is_empty()).then(Values::new), rows: 0 };
        // Its names have been checked, so a name that is missing now came from a row.
        let explain = |error: tokio_postgres::Error| match error.code().map(|state| &state.code()[..2]) {
            Some("3F" | "42") if !columns.is_empty() => while_reading(error),
            _ => in_own_statement(error),
        };
        let mut messages = pin!(self.0.simple_query_raw(statement).await?);
        while let Some(message) = messages.try_next().await.map_err(explain)? {
            match (message, &mut reply.first_row) {
                (SimpleQueryMessage::Row(row), Some(first)) if first.is_empty() => {
                    for (place, column) in columns.iter().enumerate() {
                        let found = row.try_get(place)?.map_or(Value::Null, |text| value(column.type_(), text));
                        first.insert(column.name().to_owned(), found);
                    }
                }
                (SimpleQueryMessage::CommandComplete(rows), _) => reply.rows = rows,
                _ => {}
            }
        }
        Ok(reply)
    }

    /// Outside one, this statement begins its own.
    async fn is_in_transaction(&mut self) -> Result<bool> {
        Ok(self.0.texts("SELECT pg_catalog.now() <> pg_catalog.statement_timestamp()").await? == ["t"])
    }

    async fn close(self: Box<Self>, state: Leaving) {
        // Signing in takes several times as long as a small statement.
        match state == Leaving::Plain
            && self.0.client.batch_execute(&format!("{FORGET}; {}", self.0.settings)).await.is_ok()
        {
            true => self.0.release(),
            false => self.0.close(state == Leaving::Busy).await,
        }
    }
}
