//! A pooled session, and its answers as text.

use std::ops::Deref;

use bytes::Bytes;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, CopyInSink, CopyOutStream, Row, SimpleQueryMessage, SimpleQueryRow, SimpleQueryStream};
use tokio_util::task::AbortOnDropHandle;

use super::SQL;
use super::connect::Target;
use crate::connectors::{Tap, pool};
use crate::engine::Result;

pub type Lender = pool::Lender<Target>;
pub type Conn = pool::Conn<Target>;

pub struct Session {
    pub client: Client,
    pub tap: Tap,
    /// The statements that gave it our settings.
    pub settings: String,
    pub _driver: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// Stands in for the client's methods that send a statement, so that the tap hears it.
macro_rules! tapped {
    ($($method:ident($($parameter:ident: $type:ty),*) -> $answer:ty;)*) => {$(
        pub async fn $method(&self, sql: &str, $($parameter: $type),*) -> Result<$answer, tokio_postgres::Error> {
            self.tap.hear(SQL.lexer, sql.as_bytes());
            self.client.$method(sql, $($parameter),*).await
        }
    )*};
}

impl Session {
    tapped! {
        batch_execute() -> ();
        simple_query() -> Vec<SimpleQueryMessage>;
        simple_query_raw() -> SimpleQueryStream;
        copy_in() -> CopyInSink<Bytes>;
        copy_out() -> CopyOutStream;
        execute(parameters: &[&(dyn ToSql + Sync)]) -> u64;
        query_one(parameters: &[&(dyn ToSql + Sync)]) -> Row;
    }

    /// The rows of all the statements.
    pub async fn rows(&self, sql: &str) -> Result<Vec<SimpleQueryRow>> {
        let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        Ok(self.simple_query(sql).await?.into_iter().filter_map(row).collect())
    }

    /// The first column of all the statements' rows.
    pub async fn texts(&self, sql: &str) -> Result<Vec<String>> {
        Ok(self.rows(sql).await?.iter().map(|row| text(row, 0).to_owned()).collect())
    }
}

impl Lender {
    pub async fn execute(&self, sql: &str) -> Result<()> {
        self.rows(sql).await.map(drop)
    }

    pub async fn rows(&self, sql: &str) -> Result<Vec<SimpleQueryRow>> {
        let conn = self.get().await?;
        let rows = conn.rows(sql).await?;
        conn.release();
        Ok(rows)
    }
}

/// Empty for NULL.
pub fn text(row: &SimpleQueryRow, column: usize) -> &str {
    row.try_get(column).ok().flatten().unwrap_or_default()
}

pub fn number(row: &SimpleQueryRow, column: usize) -> u64 {
    text(row, column).parse().unwrap_or_default()
}
