//! A database of any engine, behind the few things that the shared suite needs.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use rusqlite::types::ValueRef;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::{Engine, Value, json, unique};

pub struct Database {
    pub engine: Engine,
    /// For SQLite, the file's path.
    pub url: String,
    link: Link,
}

enum Link {
    Postgres(tokio_postgres::Client),
    Mysql(tokio::sync::Mutex<mysql_async::Conn>),
    Sqlite(Mutex<rusqlite::Connection>),
}

pub type Rows = Vec<Vec<Option<String>>>;

impl Database {
    /// An empty database. `folder` is for an engine that keeps one in a file.
    pub async fn create(engine: Engine, folder: &Path) -> Self {
        let name = unique("db");
        let Some(server) = engine.server_url() else { return Self::file(folder.join(format!("{name}.db"))) };
        let server = Self::open(engine, &server).await;
        let charset = if engine.is_mysql() { "CHARACTER SET utf8mb4" } else { "" };
        server.run(&format!("CREATE DATABASE {name} {charset}")).await;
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
            Engine::Mariadb | Engine::Mysql => {
                let mut conn = mysql_async::Conn::from_url(format!("{url}?prefer_socket=false")).await.unwrap();
                let standard =
                    "ANSI_QUOTES,PIPES_AS_CONCAT,NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO";
                conn.query_drop(format!("SET sql_mode = '{standard}', time_zone = '+00:00'")).await.unwrap();
                Link::Mysql(conn.into())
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
            Engine::Mariadb | Engine::Mysql => json!({"name": name, "type": "mysql", "url": self.url}),
            Engine::Sqlite => json!({"name": name, "type": "sqlite", "path": self.name()}),
        }
    }

    /// A new login that may only connect, as its name and its URL.
    pub async fn login(&self) -> (String, String) {
        let (name, password) = (format!("u{}", &unique("")[9..]), unique("secret"));
        let (kind, identified) =
            if self.engine.is_mysql() { ("USER", "IDENTIFIED BY") } else { ("ROLE", "LOGIN PASSWORD") };
        self.run(&format!("CREATE {kind} {name} {identified} '{password}'")).await;
        let mut url = url::Url::parse(&self.url).unwrap();
        url.set_username(&name).and(url.set_password(Some(&password))).unwrap();
        (name, url.into())
    }

    /// Runs standard SQL, and gives the rows of its statements as text. Bytes are `\x` and hex.
    /// MySQL's `timestamp` is not the standard one, so it is meant only where it is in capitals.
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
            Link::Mysql(conn) => mysql_rows(&mut *conn.lock().await, &sql.replace(" timestamp", " datetime"))
                .await
                .map_err(|error| error.to_string()),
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
            Engine::Mariadb | Engine::Mysql => {
                "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE'"
            }
            Engine::Sqlite => "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'",
        };
        let mut names: Vec<_> = self.rows(sql).await.into_iter().flatten().flatten().collect();
        names.retain(|name| name != "_acequia_state" && name != "_acequia_ledger");
        names.sort();
        names
    }

    /// A table expression with a column `n` that counts from 1.
    pub fn series(&self, count: u32) -> String {
        match self.engine {
            Engine::Postgres => format!("generate_series(1, {count}) AS s (n)"),
            Engine::Mariadb => format!("(SELECT CAST(seq AS SIGNED) AS n FROM seq_1_to_{count}) s"),
            Engine::Mysql => {
                format!("JSON_TABLE(CONCAT('[0', REPEAT(',0', {count} - 1), ']'), '$[*]' COLUMNS (n FOR ORDINALITY)) s")
            }
            Engine::Sqlite => format!(
                "(WITH RECURSIVE c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < {count}) SELECT n FROM c)"
            ),
        }
    }

    /// The definition of a key column that numbers new rows.
    pub fn auto_key(&self) -> &'static str {
        match self.engine {
            Engine::Postgres => "serial PRIMARY KEY",
            Engine::Mariadb | Engine::Mysql => "integer AUTO_INCREMENT PRIMARY KEY",
            Engine::Sqlite => "INTEGER PRIMARY KEY",
        }
    }

    /// The type of a time with microseconds and without a zone.
    pub fn micros(&self) -> &'static str {
        if self.engine == Engine::Sqlite { "timestamp" } else { "timestamp(6)" }
    }

    /// The time, to at least the millisecond.
    pub fn now(&self) -> &'static str {
        match self.engine {
            Engine::Postgres => "now()",
            Engine::Mariadb | Engine::Mysql => "NOW(6)",
            Engine::Sqlite => "strftime('%Y-%m-%d %H:%M:%f')",
        }
    }

    pub async fn retype(&self, table: &str, column: &str, new_type: &str) {
        self.run(&match self.engine {
            Engine::Postgres => {
                format!("ALTER TABLE {table} ALTER {column} TYPE {new_type} USING {column}::text::{new_type}")
            }
            Engine::Mariadb | Engine::Mysql => format!("ALTER TABLE {table} MODIFY {column} {new_type}"),
            Engine::Sqlite => format!(
                "ALTER TABLE {table} RENAME {column} TO old; ALTER TABLE {table} ADD {column} {new_type};
                 UPDATE {table} SET {column} = old; ALTER TABLE {table} DROP old"
            ),
        })
        .await;
    }

    /// A table entry that gives most of the `(id, body)` of `table`, and then keeps the server busy for good.
    pub fn stalling(&self, table: &str, last_id: u32) -> Value {
        let forever = match self.engine {
            Engine::Postgres => "pg_sleep(3600) IS NULL",
            Engine::Mariadb | Engine::Mysql => "SLEEP(3600)",
            Engine::Sqlite => {
                "(WITH RECURSIVE c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT n FROM c WHERE n < 0)"
            }
        };
        json!({"name": table, "where": format!("CASE WHEN id = {last_id} THEN {forever} ELSE true END")})
    }

    /// A session that keeps others from writing to the table, but not from reading it, until it is dropped.
    pub async fn block_writes(&self, table: &str) -> Self {
        let session = self.session().await;
        match self.engine {
            Engine::Postgres => session.run(&format!("BEGIN; LOCK TABLE {table} IN EXCLUSIVE MODE")).await,
            Engine::Mariadb | Engine::Mysql => session.run(&format!("BEGIN; SELECT * FROM {table} FOR UPDATE")).await,
            Engine::Sqlite => session.run("BEGIN IMMEDIATE").await,
        }
        session
    }

    /// The service's statements that are running in this database. SQLite's end with the calls that run them.
    pub async fn busy_sessions(&self) -> usize {
        let sql = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'acequia' AND state <> 'idle'";
        match self.engine {
            Engine::Postgres => self.rows(sql).await.len(),
            Engine::Mariadb | Engine::Mysql => {
                let sql = "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND command <> 'Sleep' AND id <> CONNECTION_ID()";
                self.rows(sql).await.len()
            }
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

async fn mysql_rows(conn: &mut mysql_async::Conn, sql: &str) -> mysql_async::Result<Rows> {
    const BINARY: u16 = 63;
    let (mut result, mut all) = (conn.query_iter(sql).await?, Vec::new());
    while !result.is_empty() {
        for row in result.collect::<mysql_async::Row>().await? {
            let cell = |(index, column): (usize, &mysql_async::Column)| {
                let kind = column.column_type();
                let is_bytes = column.character_set() == BINARY
                    && (kind.is_character_type() || kind.is_geometry_type() || kind == ColumnType::MYSQL_TYPE_BIT);
                let bytes: Vec<u8> = row.get::<Option<_>, _>(index).unwrap()?;
                Some(if is_bytes { format!("\\x{}", hex::encode(bytes)) } else { String::from_utf8(bytes).unwrap() })
            };
            all.push(row.columns_ref().iter().enumerate().map(cell).collect());
        }
    }
    result.drop_result().await.map(|()| all)
}
