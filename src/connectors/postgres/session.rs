//! A pooled session, and its answers as text.

use std::ops::Deref;

use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};
use tokio_util::task::AbortOnDropHandle;

use super::connect::Target;
use crate::connectors::pool;
use crate::engine::Result;

pub type Pool = pool::Pool<Target>;
pub type Lender = pool::Lender<Target>;
pub type Conn = pool::Conn<Target>;

pub struct Session {
    pub client: Client,
    pub _driver: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Session {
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
