//! A connection to the store. Reads are methods of `Db`, and writes of `Tx`.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::any::AnyArguments;
use sqlx::pool::PoolConnection;
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AssertSqlSafe, Transaction};

use super::value::{Bind, Param, Row};
use super::{Keys, Result};

/// A statement whose text is all our own. Whatever comes from outside is a parameter.
pub struct Sql {
    pub text: String,
    pub params: Vec<Param>,
}

macro_rules! params {
    ($($param:expr),* $(,)?) => {{
        #[allow(unused_imports)]
        use $crate::store::value::Bind as _;
        vec![$($param.param()),*]
    }};
}

macro_rules! sql {
    ($text:expr $(, $param:expr)* $(,)?) => {
        $crate::store::db::Sql { text: String::from($text), params: $crate::store::db::params![$($param),*] }
    };
}
pub(super) use {params, sql};

impl Sql {
    pub fn empty() -> Self {
        Self { text: String::new(), params: Vec::new() }
    }

    /// Adds the values as parameters, and returns their placeholders as a list.
    pub fn bind<T: Bind>(&mut self, values: impl IntoIterator<Item = T>) -> String {
        let place = |value: T| {
            self.params.push(value.param());
            format!("${}", self.params.len())
        };
        values.into_iter().map(place).collect::<Vec<_>>().join(", ")
    }

    fn query(self) -> Query<'static, Any, AnyArguments> {
        self.params.into_iter().fold(sqlx::query(AssertSqlSafe(self.text)), |query, param| match param {
            Param::Text(text) => query.bind(text),
            Param::Number(number) => query.bind(number),
            Param::Bytes(bytes) => query.bind(bytes),
        })
    }
}

pub struct Db {
    link: Link,
    pub(super) keys: Arc<Keys>,
}

enum Link {
    Pooled(PoolConnection<Any>),
    Transaction(Transaction<'static, Any>),
}

impl Db {
    pub(super) fn pooled(conn: PoolConnection<Any>, keys: Arc<Keys>) -> Self {
        Self { link: Link::Pooled(conn), keys }
    }

    fn conn(&mut self) -> &mut AnyConnection {
        match &mut self.link {
            Link::Pooled(conn) => conn,
            Link::Transaction(tx) => tx,
        }
    }

    pub(super) async fn rows(&mut self, sql: Sql) -> Result<Vec<Row>> {
        Ok(sql.query().fetch_all(self.conn()).await?.into_iter().map(Row).collect())
    }

    pub(super) async fn all<T>(&mut self, sql: Sql, read: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
        self.rows(sql).await?.iter().map(read).collect()
    }

    pub(super) async fn one<T>(&mut self, sql: Sql, read: impl FnOnce(&Row) -> Result<T>) -> Result<Option<T>> {
        self.rows(sql).await?.first().map(read).transpose()
    }
}

pub struct Tx(Db);

/// Keeps a statement well within both engines' limits on parameters.
const ROWS_PER_INSERT: usize = 64;

impl Tx {
    pub(super) fn new(tx: Transaction<'static, Any>, keys: Arc<Keys>) -> Self {
        Self(Db { link: Link::Transaction(tx), keys })
    }

    /// Returns the number of rows changed.
    pub(super) async fn execute(&mut self, sql: Sql) -> Result<u64> {
        Ok(sql.query().execute(self.0.conn()).await?.rows_affected())
    }

    /// Inserts rows, replacing the other columns of those whose `key` is there already.
    pub(super) async fn upsert(&mut self, table: &str, key: &str, others: &str, rows: Vec<Vec<Param>>) -> Result<()> {
        let updates: Vec<_> = others.split(", ").map(|column| format!("{column} = excluded.{column}")).collect();
        for chunk in rows.chunks(ROWS_PER_INSERT) {
            let mut places = (1..).map(|place| format!("${place}"));
            let values: Vec<_> =
                chunk.iter().map(|row| places.by_ref().take(row.len()).collect::<Vec<_>>().join(", ")).collect();
            let text = format!(
                "INSERT INTO {table} ({key}, {others}) VALUES ({}) ON CONFLICT ({key}) DO UPDATE SET {}",
                values.join("), ("),
                updates.join(", ")
            );
            self.execute(Sql { text, params: chunk.concat() }).await?;
        }
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        match self.0.link {
            Link::Transaction(tx) => Ok(tx.commit().await?),
            Link::Pooled(_) => Ok(()),
        }
    }
}

impl Deref for Tx {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.0
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Db {
        &mut self.0
    }
}
