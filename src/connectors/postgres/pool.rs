//! Keeps sessions open between tables and between runs that follow each other closely.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};
use tokio_util::task::TaskTracker;

use super::connect::{Session, Target};
use crate::engine::{ErrorKind, Result};
use crate::model::connection::{Secrets, ServerSettings};
use crate::model::fault::Fault;

/// Short enough that `DROP DATABASE`, which waits five seconds for sessions to leave, is not in our way.
const IDLE_LIMIT: Duration = Duration::from_secs(3);
/// How long to wait for a server that has no connection to spare.
const FULL_SERVER_PATIENCE: Duration = Duration::from_secs(30);

/// Pools by a digest of their settings, so that an edited connection never gets an old session.
#[derive(Default)]
pub struct Pools(Mutex<HashMap<Vec<u8>, Weak<Pool>>>);

impl Pools {
    pub fn connector(&self, settings: &ServerSettings, secrets: &Secrets, read_only: bool) -> Result<Arc<Pool>, Fault> {
        let key = Sha256::digest(serde_json::json!([settings, secrets, read_only]).to_string()).to_vec();
        let mut pools = self.0.lock();
        if let Some(pool) = pools.get(&key).and_then(Weak::upgrade) {
            return Ok(pool);
        }
        let pool = Arc::new(Pool { target: Target::new(settings, secrets, read_only)?, idle: Mutex::default() });
        pools.retain(|_, pool| pool.strong_count() > 0);
        pools.insert(key, Arc::downgrade(&pool));
        Ok(pool)
    }
}

pub struct Pool {
    pub target: Target,
    /// The longest idle first.
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    sessions: Vec<(Instant, Arc<Session>)>,
    reaping: bool,
}

impl Pool {
    fn put(self: &Arc<Self>, session: Arc<Session>) {
        let mut idle = self.idle.lock();
        idle.sessions.push((Instant::now(), session));
        if !std::mem::replace(&mut idle.reaping, true) {
            tokio::spawn(self.clone().reap());
        }
    }

    async fn reap(self: Arc<Self>) {
        loop {
            tokio::time::sleep(IDLE_LIMIT / 6).await;
            let mut idle = self.idle.lock();
            idle.sessions.retain(|(since, _)| since.elapsed() < IDLE_LIMIT);
            idle.reaping = !idle.sessions.is_empty();
            if !idle.reaping {
                return;
            }
        }
    }

    fn take_idle(&self) -> Option<Arc<Session>> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.sessions.pop())
            .map(|(_, session)| session)
            .find(|session| !session.client.is_closed())
    }
}

/// One user of a pool, which can wait for the sessions that it abandoned to be stopped.
#[derive(Clone)]
pub struct Lender {
    pool: Arc<Pool>,
    stopping: TaskTracker,
}

impl Lender {
    pub fn new(pool: Arc<Pool>) -> Self {
        let stopping = TaskTracker::new();
        stopping.close();
        Self { pool, stopping }
    }

    pub fn fork(&self) -> Self {
        Self::new(self.pool.clone())
    }

    pub async fn get(&self) -> Result<Conn> {
        let deadline = Instant::now() + FULL_SERVER_PATIENCE;
        let session = loop {
            if let Some(session) = self.pool.take_idle() {
                break session;
            }
            match self.pool.target.open().await {
                Err(error) if error.kind == ErrorKind::Contention && Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
                opened => break Arc::new(opened?),
            }
        };
        Ok(Conn { session, lender: self.clone(), clean: false })
    }

    pub async fn execute(&self, sql: &str) -> Result<()> {
        self.rows(sql).await.map(drop)
    }

    pub async fn rows(&self, sql: &str) -> Result<Vec<SimpleQueryRow>> {
        let conn = self.get().await?;
        let rows = conn.rows(sql).await?;
        conn.release();
        Ok(rows)
    }

    pub async fn stopped(&self) {
        self.stopping.wait().await;
    }
}

/// A borrowed session. Unless it is released, dropping it cancels its statement and closes it.
pub struct Conn {
    session: Arc<Session>,
    lender: Lender,
    clean: bool,
}

impl Conn {
    /// For a session that is idle and outside any transaction.
    pub fn release(mut self) {
        self.clean = true;
    }

    /// The rows of all the statements, as text.
    pub async fn rows(&self, sql: &str) -> Result<Vec<SimpleQueryRow>> {
        let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        Ok(self.simple_query(sql).await?.into_iter().filter_map(row).collect())
    }

    /// The first column of all the statements' rows.
    pub async fn texts(&self, sql: &str) -> Result<Vec<String>> {
        Ok(self.rows(sql).await?.iter().map(|row| text(row, 0).to_owned()).collect())
    }
}

/// Empty for NULL.
pub fn text(row: &SimpleQueryRow, column: usize) -> &str {
    row.try_get(column).ok().flatten().unwrap_or_default()
}

pub fn number(row: &SimpleQueryRow, column: usize) -> u64 {
    text(row, column).parse().unwrap_or_default()
}

impl Deref for Conn {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.session.client
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        let (session, pool) = (self.session.clone(), self.lender.pool.clone());
        // Without a runtime the process is ending, and the socket closes with it.
        if session.client.is_closed() || tokio::runtime::Handle::try_current().is_err() {
        } else if self.clean {
            pool.put(session);
        } else {
            self.lender.stopping.spawn(async move { pool.target.cancel(session.client.cancel_token()).await });
        }
    }
}
