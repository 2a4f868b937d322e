//! Names staging so that what a dead worker left can be told from what a live one is using, and removes it.
//!
//! A name is `_acequia_stage_<token>_<fence>_<number>`. The token stands for one step of one run, and is also the
//! key of an advisory lock that the step holds for as long as it has staging.

use std::sync::atomic::{AtomicU32, Ordering};

use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::pool::{Conn, Lender, text};
use super::{SQL, literal};
use crate::engine::destination::Claim;
use crate::engine::{Error, ErrorKind, Result};

const PREFIX: &str = "_acequia_stage_";

pub struct StagingArea {
    lender: Lender,
    token: u64,
    fence: i64,
    next: AtomicU32,
    /// The session that holds the advisory lock.
    keeper: Mutex<Option<Conn>>,
}

impl StagingArea {
    pub fn new(lender: Lender, claim: &Claim) -> Self {
        let digest = Sha256::digest(format!("{} {}", claim.owner, claim.run));
        let token = digest.iter().take(7).fold(0, |token, byte| token << 8 | u64::from(*byte));
        Self { lender, token, fence: claim.fence, next: AtomicU32::new(0), keeper: Mutex::default() }
    }

    /// No name is the start of another, so each can be replaced in a message.
    pub fn new_name(&self) -> String {
        format!("{PREFIX}{:x}_{:x}_{:06x}", self.token, self.fence, self.next.fetch_add(1, Ordering::Relaxed))
    }

    /// Must come before any staging is committed.
    pub async fn protect(&self) -> Result<()> {
        let mut keeper = self.keeper.lock().await;
        if keeper.is_none() {
            let conn = self.lender.get().await?;
            conn.batch_execute(&format!("SELECT pg_advisory_lock_shared({})", self.token)).await?;
            *keeper = Some(conn);
        }
        Ok(())
    }

    /// A restart empties unlogged staging without a word. It ends the keeper's session too, and that shows.
    pub async fn check_intact(&self) -> Result<()> {
        match &*self.keeper.lock().await {
            Some(keeper) if keeper.check_connection().await.is_err() => {
                Err(Error::new(ErrorKind::Network, "the connection to the destination was lost during the load"))
            }
            _ => Ok(()),
        }
    }

    pub async fn close(&self) {
        let Some(keeper) = self.keeper.lock().await.take() else { return };
        if keeper.batch_execute("SELECT pg_advisory_unlock_all()").await.is_ok() {
            keeper.release();
        }
        self.sweep(self.fence).await;
    }

    /// Drops the staging of dead runs, and this step's own up to a fence. What is left waits for a later sweep.
    pub async fn sweep(&self, through_fence: i64) {
        if let Err(error) = self.try_sweep(through_fence).await {
            tracing::warn!(%error, "leftover staging could not be removed");
        }
    }

    async fn try_sweep(&self, through_fence: i64) -> Result<()> {
        let sql = format!(
            "SELECT relname, relnamespace::regnamespace, relkind, oid FROM pg_class c
             WHERE relname LIKE {} AND pg_has_role(relowner, 'USAGE') AND (relkind = 'r' OR relkind = 'i' AND NOT EXISTS (
                 SELECT FROM pg_index JOIN pg_class t ON t.oid = indrelid WHERE indexrelid = c.oid AND t.relname LIKE {0}))",
            literal(&format!("{}%", PREFIX.replace('_', "\\_")))
        );
        for row in &self.lender.rows(&sql).await? {
            let mut parts =
                text(row, 0).trim_start_matches(PREFIX).split('_').map(|part| u64::from_str_radix(part, 16));
            let (Some(Ok(token)), Some(Ok(fence))) = (parts.next(), parts.next()) else { continue };
            let is_table = text(row, 2) == "r";
            let may_drop = match token == self.token {
                true if fence > through_fence.unsigned_abs() => continue,
                // An earlier worker of this run has been fenced off, but its statement may still hold the table.
                true => format!(
                    "SELECT count(pg_terminate_backend(pid)) >= 0 FROM pg_locks JOIN pg_stat_activity USING (pid)
                     WHERE relation = {} AND datname = current_database() AND usename = session_user
                       AND mode <> 'AccessShareLock' AND pid <> pg_backend_pid()",
                    text(row, 3)
                ),
                false => format!("SELECT pg_try_advisory_xact_lock({token})"),
            };
            let conn = self.lender.get().await?;
            if conn.texts(&format!("BEGIN; SET LOCAL lock_timeout = '2s'; {may_drop}")).await? == ["t"] {
                let kind = if is_table { "TABLE" } else { "INDEX" };
                conn.batch_execute(&format!(
                    "DROP {kind} IF EXISTS {}.{} CASCADE",
                    text(row, 1),
                    SQL.name(text(row, 0))
                ))
                .await?;
            }
            conn.batch_execute("COMMIT").await?;
            conn.release();
        }
        Ok(())
    }
}
