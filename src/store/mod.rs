//! All SQL on Acequia's own database, which is SQLite or PostgreSQL. Secrets are sealed here.

mod api_keys;
mod aside_rows;
mod audit;
mod connections;
mod datasets;
mod db;
mod history;
mod hooks;
mod jobs;
mod kept_states;
mod keys;
mod lanes;
mod list;
mod load_locks;
mod members;
mod notifications;
mod payloads;
mod pipelines;
mod queue;
mod retention;
mod run_progress;
mod runs;
mod schedules;
mod sessions;
mod shares;
mod sync_records;
mod value;
mod versions;
mod workspaces;

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use sqlx::AnyPool;
use sqlx::any::AnyPoolOptions;

pub use self::connections::StoredConnection;
pub use self::datasets::StoredDataset;
use self::db::sql;
pub use self::db::{Db, Tx};
pub use self::hooks::StoredEndpoint;
pub use self::kept_states::{KeptOutcome, KeptStream};
pub use self::keys::Keys;
pub use self::list::Cursor;
pub use self::members::User;
pub use self::payloads::Payload;
pub use self::queue::{ClaimedRun, LEASE, Lease, Order as RunOrder};
pub use self::run_progress::{Changes, Ending};
pub use self::sessions::Session;
pub use self::shares::Sight;
pub use self::sync_records::{StepMark, StoredSync, SyncBook};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the service's database: {0}")]
    Database(#[from] sqlx::Error),
    #[error("a stored {0} can't be read")]
    Unreadable(String),
    #[error("the cursor is not from this list in this order")]
    Cursor,
}

impl Error {
    pub fn is_duplicate(&self) -> bool {
        matches!(self, Self::Database(sqlx::Error::Database(error)) if error.is_unique_violation())
    }
}

#[derive(Debug, Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(SecretString),
}

#[derive(Clone)]
pub struct Store {
    readers: AnyPool,
    /// On SQLite this is one connection, so that writers queue here rather than poll the file's lock.
    writers: AnyPool,
    begin: &'static str,
    keys: Arc<Keys>,
}

const POSTGRES_CONNECTIONS: u32 = 16;
const SQLITE_READERS: u32 = 4;
const SQLITE_SETTINGS: &str =
    "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON";

impl Store {
    /// Creates or migrates the database, and checks that the secret key is the one that it was made with.
    pub async fn open(location: &Location, keys: Keys) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        let options = AnyPoolOptions::new().acquire_timeout(Duration::from_secs(15));
        let (readers, writers, begin) = match location {
            Location::Postgres(url) => {
                let pool = options.max_connections(POSTGRES_CONNECTIONS).connect(url.expose_secret()).await;
                let pool = pool.context("the database of ACEQUIA_DATABASE_URL can't be opened")?;
                (pool.clone(), pool, "BEGIN")
            }
            Location::Sqlite(path) => {
                let unopened = || format!("{} can't be opened", path.display());
                // It holds password hashes, so it is private from the start.
                OpenOptions::new().append(true).create(true).mode(0o600).open(path).with_context(unopened)?;
                let url = format!("sqlite:{}", utf8_percent_encode(&path.to_string_lossy(), NON_ALPHANUMERIC));
                let options = options.test_before_acquire(false).after_connect(|conn, _| {
                    Box::pin(async move { sqlx::raw_sql(SQLITE_SETTINGS).execute(conn).await.map(drop) })
                });
                let writers = options.clone().max_connections(1).connect(&url).await.with_context(unopened)?;
                (options.max_connections(SQLITE_READERS).connect_lazy(&url)?, writers, "BEGIN IMMEDIATE")
            }
        };
        sqlx::migrate!().run(&writers).await.context("the service's database can't be brought up to date")?;
        let store = Self { readers, writers, begin, keys: Arc::new(keys) };
        store.check_key().await?;
        Ok(store)
    }

    async fn check_key(&self) -> anyhow::Result<()> {
        let mut tx = self.write().await?;
        tx.set_once("key_fingerprint", &self.keys.fingerprint).await?;
        let stored =
            tx.one(sql!("SELECT value FROM settings WHERE name = 'key_fingerprint'"), |row| row.get("value")).await?;
        anyhow::ensure!(
            stored.as_ref() == Some(&self.keys.fingerprint),
            "the secret key is not the one that this database was made with; set ACEQUIA_SECRET_KEY to that one"
        );
        Ok(tx.commit().await?)
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    pub async fn read(&self) -> Result<Db> {
        Ok(Db::pooled(self.readers.acquire().await?, self.keys.clone()))
    }

    /// Dropping the transaction rolls it back.
    pub async fn write(&self) -> Result<Tx> {
        // A `begin` that is dropped halfway returns its connection to the pool inside a transaction.
        let (writers, begin) = (self.writers.clone(), self.begin);
        let begun = tokio::spawn(async move { writers.begin_with(begin).await }).await;
        Ok(Tx::new(begun.map_err(|_| sqlx::Error::WorkerCrashed)??, self.keys.clone()))
    }

    pub async fn ping(&self) -> Result<()> {
        self.read().await?.one(sql!("SELECT name FROM settings"), |_| Ok(())).await.map(drop)
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writers.close().await;
    }
}

impl Tx {
    /// Returns whether this was the first time.
    pub async fn set_once(&mut self, name: &str, value: &str) -> Result<bool> {
        let insert = sql!("INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT DO NOTHING", name, value);
        Ok(self.execute(insert).await? == 1)
    }
}
