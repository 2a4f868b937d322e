//! Keeps sessions on a server open between tables, and between runs that follow each other closely.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio_util::task::TaskTracker;

use super::Tap;
use crate::engine::{ErrorKind, Result};
use crate::model::connection::{Secrets, ServerSettings};
use crate::model::fault::Fault;

/// Short enough that PostgreSQL's `DROP DATABASE`, which waits five seconds for sessions to leave, gets through.
const IDLE_LIMIT: Duration = Duration::from_secs(3);
/// How long to wait for a server that has no connection to spare.
const FULL_SERVER_PATIENCE: Duration = Duration::from_secs(30);

/// Opens and ends the sessions of one connection.
#[async_trait]
pub trait Driver: Send + Sync + Sized + 'static {
    type Session: Send + Sync;

    /// Checks the settings without reaching the server.
    fn new(settings: &ServerSettings, secrets: &Secrets, read_only: bool) -> Result<Self, Fault>;
    async fn open(&self) -> Result<Self::Session>;
    fn is_closed(session: &mut Self::Session) -> bool;
    fn set_tap(session: &mut Self::Session, tap: Tap);
    /// Stops the session's statement on the server, and closes it.
    async fn stop(&self, session: Self::Session) -> Result<()>;
}

pub fn digest(settings: &impl serde::Serialize, secrets: &Secrets, read_only: bool) -> Vec<u8> {
    Sha256::digest(serde_json::json!([settings, secrets, read_only]).to_string()).to_vec()
}

/// Pools by a digest of their settings, so that an edited connection never gets an old session.
pub struct Pools<D: Driver>(Mutex<HashMap<Vec<u8>, Weak<Pool<D>>>>);

impl<D: Driver> Pools<D> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn get(&self, settings: &ServerSettings, secrets: &Secrets, read_only: bool) -> Result<Arc<Pool<D>>, Fault> {
        let key = digest(settings, secrets, read_only);
        let mut pools = self.0.lock();
        if let Some(pool) = pools.get(&key).and_then(Weak::upgrade) {
            return Ok(pool);
        }
        let idle = Mutex::new(Idle { sessions: Vec::new(), reaping: false });
        let pool = Arc::new(Pool { driver: D::new(settings, secrets, read_only)?, idle });
        pools.retain(|_, pool| pool.strong_count() > 0);
        pools.insert(key, Arc::downgrade(&pool));
        Ok(pool)
    }
}

pub struct Pool<D: Driver> {
    driver: D,
    idle: Mutex<Idle<D::Session>>,
}

struct Idle<S> {
    /// The longest idle first.
    sessions: Vec<(Instant, S)>,
    reaping: bool,
}

impl<D: Driver> Pool<D> {
    fn put(self: &Arc<Self>, session: D::Session) {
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

    fn take_idle(&self) -> Option<D::Session> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.sessions.pop())
            .find_map(|(_, mut session)| (!D::is_closed(&mut session)).then_some(session))
    }
}

/// One user of a pool, which can wait for the sessions that it abandoned to be stopped.
pub struct Lender<D: Driver> {
    pool: Arc<Pool<D>>,
    tap: Tap,
    stopping: TaskTracker,
}

impl<D: Driver> Clone for Lender<D> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), tap: self.tap.clone(), stopping: self.stopping.clone() }
    }
}

impl<D: Driver> Lender<D> {
    pub fn new(pool: Arc<Pool<D>>, tap: Tap) -> Self {
        let stopping = TaskTracker::new();
        stopping.close();
        Self { pool, tap, stopping }
    }

    pub fn fork(&self) -> Self {
        Self::new(self.pool.clone(), self.tap.clone())
    }

    pub fn driver(&self) -> &D {
        &self.pool.driver
    }

    pub async fn get(&self) -> Result<Conn<D>> {
        let deadline = Instant::now() + FULL_SERVER_PATIENCE;
        let mut session = loop {
            if let Some(session) = self.pool.take_idle() {
                break session;
            }
            match self.pool.driver.open().await {
                Err(error) if error.kind == ErrorKind::Contention && Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
                opened => break opened?,
            }
        };
        D::set_tap(&mut session, self.tap.clone());
        Ok(Conn { session: Some(session), lender: self.clone() })
    }

    pub async fn stopped(&self) {
        self.stopping.wait().await;
    }
}

/// A borrowed session. Unless it is released, dropping it stops its statement and closes it.
pub struct Conn<D: Driver> {
    session: Option<D::Session>,
    lender: Lender<D>,
}

const HELD: &str = "a connection has its session until it is released or dropped";

impl<D: Driver> Conn<D> {
    /// For a session that is idle and outside any transaction.
    pub fn release(mut self) {
        self.lender.pool.put(self.session.take().expect(HELD));
    }

    /// For a session that nobody else may get. One that is `busy` has its statement stopped first.
    pub async fn close(mut self, busy: bool) {
        let lender = self.lender.clone();
        self.session.take_if(|_| !busy);
        drop(self);
        lender.stopped().await;
    }
}

impl<D: Driver> Deref for Conn<D> {
    type Target = D::Session;

    fn deref(&self) -> &D::Session {
        self.session.as_ref().expect(HELD)
    }
}

impl<D: Driver> DerefMut for Conn<D> {
    fn deref_mut(&mut self) -> &mut D::Session {
        self.session.as_mut().expect(HELD)
    }
}

impl<D: Driver> Drop for Conn<D> {
    fn drop(&mut self) {
        // Without a runtime the process is ending, and the socket closes with it.
        let (Some(session), Ok(_)) = (self.session.take(), tokio::runtime::Handle::try_current()) else { return };
        let pool = self.lender.pool.clone();
        self.lender.stopping.spawn(async move {
            // The socket closes either way, which the server notices sooner or later.
            if let Ok(Err(error)) = tokio::time::timeout(FULL_SERVER_PATIENCE, pool.driver.stop(session)).await {
                tracing::debug!(%error, "a statement could not be stopped");
            }
        });
    }
}
