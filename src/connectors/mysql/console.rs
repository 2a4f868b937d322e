use async_trait::async_trait;
use mysql_common::constants::ColumnType as Type;
use mysql_common::packets::Column;

use super::connect::LOGIN_SETTINGS;
use super::session::{Conn, Glimpse, Lender};
use crate::connectors::console::{Access, Console, Leaving, Reply};
use crate::engine::Result;
use crate::model::value::Value;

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
        let output = |(column, cell): (&Column, Option<Vec<u8>>)| {
            (column.name_str().into_owned(), cell.map_or(Value::Null, |bytes| value(column, &bytes)))
        };
        let first_row =
            result.map(|(columns, first)| columns.iter().zip(first.unwrap_or_default()).map(output).collect());
        Ok(Reply { first_row, rows })
    }

    fn undoes_everything(&self) -> bool {
        false
    }

    async fn close(self: Box<Self>, state: Leaving) {
        self.0.close(state == Leaving::Busy).await;
    }
}
