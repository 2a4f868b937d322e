use async_trait::async_trait;
use mysql_common::constants::{ColumnType as Type, StatusFlags};
use mysql_common::packets::Column;

use super::connect::LOGIN_SETTINGS;
use super::session::{Conn, Glimpse, Lender, malformed};
use crate::connectors::console::{Access, Console, Leaving, Reply};
use crate::engine::Result;
use crate::model::value::{Value, Values, WALL_TIME};

const BINARY_CHARSET: u16 = 63;

pub struct MyConsole(Conn);

impl MyConsole {
    pub async fn open(lender: Lender) -> Result<Self> {
        let mut conn = lender.get().await?;
        conn.run(&format!("SET {LOGIN_SETTINGS}, foreign_key_checks = 1")).await?;
        Ok(Self(conn))
    }
}

fn value(column: &Column, bytes: &[u8]) -> Value {
    let (text, kind) = (String::from_utf8_lossy(bytes), column.column_type());
    let typed = match kind {
        Type::MYSQL_TYPE_BIT => {
            Some(Value::integer(bytes.iter().fold(0_u64, |bits, byte| bits << 8 | u64::from(*byte))))
        }
        Type::MYSQL_TYPE_DATE => Value::date(&text),
        Type::MYSQL_TYPE_DATETIME | Type::MYSQL_TYPE_TIMESTAMP => Value::moment(&text),
        Type::MYSQL_TYPE_JSON => serde_json::from_str(&text).ok().map(Value::from_json),
        Type::MYSQL_TYPE_TIME => None,
        _ if kind.is_numeric_type() => Value::number(&text),
        _ => (column.character_set() == BINARY_CHARSET).then(|| Value::bytes(bytes)),
    };
    typed.unwrap_or_else(|| Value::Text(text.into_owned()))
}

#[async_trait]
impl Console for MyConsole {
    async fn begin(&mut self, access: Access) -> Result<()> {
        // DDL commits by itself. With autocommit off, what follows it is in a transaction again.
        let begin = if access == Access::ReadOnly { "START TRANSACTION READ ONLY" } else { "SET autocommit = 0" };
        self.0.run(begin).await.map(drop)
    }

    async fn run(&mut self, statement: &str) -> Result<Reply> {
        let Glimpse { result, rows } = self.0.glimpse(statement).await?;
        let Some((columns, first)) = result else { return Ok(Reply { first_row: None, rows }) };
        let mut outputs = Values::new();
        for (column, cell) in columns.iter().zip(first.unwrap_or_default()) {
            let found = match cell.map_or(Value::Null, |bytes| value(column, &bytes)) {
                // It is an instant, which the server has shown in the session's zone.
                Value::Timestamp(shown) if column.column_type() == Type::MYSQL_TYPE_TIMESTAMP => {
                    let convert = format!("SELECT CONVERT_TZ('{}', @@time_zone, '+00:00')", shown.format(WALL_TIME));
                    self.0
                        .rows(&convert)
                        .await?
                        .pop()
                        .and_then(|[utc]| Value::moment(&format!("{utc}Z")))
                        .ok_or_else(malformed)?
                }
                found => found,
            };
            outputs.insert(column.name_str().into_owned(), found);
        }
        Ok(Reply { first_row: Some(outputs), rows })
    }

    async fn is_in_transaction(&mut self) -> Result<bool> {
        Ok(self.0.run("DO 0").await?.status.contains(StatusFlags::SERVER_STATUS_IN_TRANS))
    }

    fn undoes_everything(&self) -> bool {
        false
    }

    async fn close(self: Box<Self>, state: Leaving) {
        self.0.close(state == Leaving::Busy).await;
    }
}
