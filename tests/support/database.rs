//! A database of any engine, behind the few things that the shared suite needs.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use rusqlite::types::ValueRef;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::{Value, json, unique, variable};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    Sqlite,
}

pub struct Database {
    pub engine: Engine,
    /// For SQLite, the file's path.
    pub url: String,
    link: Link,
}

enum Link {
    Postgres(tokio_postgres::Client),
    Sqlite(Mutex<rusqlite::Connection>),
}

pub type Rows = Vec<Vec<Option<String>>>;

impl Database {
    /// An empty database. `folder` is for an engine that keeps one in a file.
    pub async fn create(engine: Engine, folder: &Path) -> Self {
        let name = unique("db");
        let server = match engine {
            Engine::Sqlite => return Self::file(folder.join(format!("{name}.db"))),
            Engine::Postgres => Self::open(engine, &variable("ACEQUIA_TEST_POSTGRES_URL")).await,
        };
        server.run(&format!("CREATE DATABASE {name}")).await;
        let mut url = url::Url::parse(&server.url).unwrap();
        url.set_path(&name);
        Self::open(engine, url.as_str()).await
    }

    pub fn file(path: PathBuf) -> Self {
        let conn = rusqlite::Connection::open(&path).unwrap();
        conn.busy_timeout(Duration::from_secs(60)).unwrap();
        conn.execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = OFF").unwrap();
        Self { engine: Engine::Sqlite, url: path.to_str().unwrap().to_owned(), link: Link::Sqlite(Mutex::new(conn)) }
    }

    pub async fn open(engine: Engine, url: &str) -> Self {
        let link = match engine {
            Engine::Sqlite => return Self::file(url.into()),
            Engine::Postgres => {
                let (client, driver) = tokio_postgres::connect(url, NoTls).await.unwrap();
                tokio::spawn(driver);
                client.batch_execute("SET TimeZone = UTC").await.unwrap();
                Link::Postgres(client)
            }
        };
        Self { engine, url: url.to_owned(), link }
    }

    /// Another session on the same database.
    pub async fn session(&self) -> Self {
        Self::open(self.engine, &self.url).await
    }

    pub fn name(&self) -> &str {
        self.url.rsplit('/').next().unwrap()
    }

    /// The body that creates a connection to it.
    pub fn connection(&self, name: &str) -> Value {
        match self.engine {
            Engine::Postgres => json!({"name": name, "type": "postgres", "url": self.url}),
            Engine::Sqlite => json!({"name": name, "type": "sqlite", "path": self.name()}),
        }
    }

    /// A new login that may only connect, as its name and its URL.
    pub async fn login(&self) -> (String, String) {
        let (name, password) = (unique("u")[..32].to_owned(), unique("secret"));
        self.run(&format!("CREATE ROLE {name} LOGIN PASSWORD '{password}'")).await;
        let mut url = url::Url::parse(&self.url).unwrap();
        url.set_username(&name).and(url.set_password(Some(&password))).unwrap();
        (name, url.into())
    }

    /// Runs standard SQL, and gives the rows of its statements as text. Bytes are `\x` and hex.
    pub async fn attempt(&self, sql: &str) -> Result<Rows, String> {
        match &self.link {
            Link::Postgres(client) => {
                let messages = client.simple_query(sql).await.map_err(|error| format!("{error:?}"))?;
                let row = |message: &SimpleQueryMessage| match message {
                    SimpleQueryMessage::Row(row) => {
                        Some((0..row.len()).map(|index| row.get(index).map(str::to_owned)).collect())
                    }
                    _ => None,
                };
                Ok(messages.iter().filter_map(row).collect())
            }
            Link::Sqlite(conn) => tokio::task::block_in_place(|| sqlite_rows(&conn.lock().unwrap(), sql))
                .map_err(|error| error.to_string()),
        }
    }

    pub async fn rows(&self, sql: &str) -> Rows {
        self.attempt(sql).await.unwrap_or_else(|error| panic!("{error}\nin: {sql}"))
    }

    pub async fn run(&self, sql: &str) {
        self.rows(sql).await;
    }

    /// The rows as `a|b; c|NULL`.
    pub async fn text(&self, sql: &str) -> String {
        let line = |row: Vec<Option<String>>| {
            row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
        };
        self.rows(sql).await.into_iter().map(line).collect::<Vec<_>>().join("; ")
    }

    pub async fn tables(&self) -> Vec<String> {
        let sql = match self.engine {
            Engine::Postgres => "SELECT tablename FROM pg_tables WHERE schemaname !~ '^pg_|^information_schema$'",
            Engine::Sqlite => "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'",
        };
        let mut names: Vec<_> = self.rows(sql).await.into_iter().flatten().flatten().collect();
        names.retain(|name| name != "_acequia_state");
        names.sort();
        names
    }

    /// A table expression with a column `n` that counts from 1.
    pub fn series(&self, count: u32) -> String {
        match self.engine {
            Engine::Postgres => format!("generate_series(1, {count}) AS s (n)"),
            Engine::Sqlite => format!(
                "(WITH RECURSIVE c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < {count}) SELECT n FROM c)"
            ),
        }
    }

    /// The definition of a key column that numbers new rows.
    pub fn auto_key(&self) -> &'static str {
        match self.engine {
            Engine::Postgres => "serial PRIMARY KEY",
            Engine::Sqlite => "INTEGER PRIMARY KEY",
        }
    }

    /// A query that gives the `(id, body)` of `table`, and then keeps the server busy for good.
    pub fn stalling(&self, table: &str) -> String {
        let stall = match self.engine {
            Engine::Postgres => "SELECT 0, 'never' FROM pg_sleep(3600)",
            Engine::Sqlite => {
                "SELECT * FROM (WITH RECURSIVE c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT n, 'never' FROM c WHERE n < 0)"
            }
        };
        format!("SELECT id, body FROM {table} UNION ALL {stall}")
    }

    /// A session that keeps others from writing to the table, but not from reading it, until it is dropped.
    pub async fn block_writes(&self, table: &str) -> Self {
        let session = self.session().await;
        match self.engine {
            Engine::Postgres => session.run(&format!("BEGIN; LOCK TABLE {table} IN EXCLUSIVE MODE")).await,
            Engine::Sqlite => session.run("BEGIN IMMEDIATE").await,
        }
        session
    }

    /// The service's statements that are running in this database. SQLite's end with the calls that run them.
    pub async fn busy_sessions(&self) -> usize {
        let sql = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'acequia' AND state <> 'idle'";
        match self.engine {
            Engine::Postgres => self.rows(sql).await.len(),
            Engine::Sqlite => 0,
        }
    }
}

fn sqlite_rows(conn: &rusqlite::Connection, sql: &str) -> rusqlite::Result<Rows> {
    use rusqlite::fallible_iterator::FallibleIterator;
    let (mut statements, mut all) = (rusqlite::Batch::new(conn, sql), Vec::new());
    while let Some(mut statement) = statements.next()? {
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let cell = |index| match row.get_ref_unwrap(index) {
                ValueRef::Null => None,
                ValueRef::Integer(value) => Some(value.to_string()),
                ValueRef::Real(value) => Some(format!("{value:?}")),
                ValueRef::Text(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
                ValueRef::Blob(bytes) => Some(format!("\\x{}", hex::encode(bytes))),
            };
            all.push((0..row.as_ref().column_count()).map(cell).collect());
        }
    }
    Ok(all)
}
