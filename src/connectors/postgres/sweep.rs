//! Keeps a step's staging from being swept while the step lives, and sweeps what dead ones left.
//!
//! The token in a staging name stands for one step of one run. It is also the key of an advisory lock that the step
//! holds for as long as it has staging.

use tokio::sync::Mutex;

use super::session::{Conn, Lender, text};
use super::{SQL, literal};
use crate::connectors::staging::{Mark, PREFIX, StagingNames};
use crate::engine::destination::Claim;
use crate::engine::{Error, ErrorKind, Result};

pub struct StagingArea {
    lender: Lender,
    pub names: StagingNames,
    /// The session that holds the advisory lock.
    keeper: Mutex<Option<Conn>>,
}

impl StagingArea {
    pub fn new(lender: Lender, claim: &Claim) -> Self {
        let names = StagingNames::new(&format!("{} {}", claim.owner, claim.run), claim.fence);
        Self { lender, names, keeper: Mutex::default() }
    }

    /// Must come before any staging is committed.
    pub async fn protect(&self) -> Result<()> {
        let mut keeper = self.keeper.lock().await;
        if keeper.is_none() {
            let conn = self.lender.get().await?;
            conn.batch_execute(&format!("SELECT pg_advisory_lock_shared({})", self.names.mark.token)).await?;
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
        self.sweep(true).await;
    }

    /// Drops the staging of dead runs, of this step's earlier workers and, if `finished`, its own.
    /// What is left waits for a later sweep.
    pub async fn sweep(&self, finished: bool) {
        if let Err(error) = self.try_sweep(finished).await {
            tracing::warn!(%error, "leftover staging could not be removed");
        }
    }

    async fn try_sweep(&self, finished: bool) -> Result<()> {
        let sql = format!(
            "SELECT relname, relnamespace::regnamespace, relkind, oid FROM pg_class c
             WHERE relname LIKE {} AND pg_has_role(relowner, 'USAGE') AND (relkind = 'r' OR relkind = 'i' AND NOT EXISTS (
                 SELECT FROM pg_index JOIN pg_class t ON t.oid = indrelid WHERE indexrelid = c.oid AND t.relname LIKE {0}))",
            literal(&format!("{}%", PREFIX.replace('_', "\\_")))
        );
        for row in &self.lender.rows(&sql).await? {
            let (Some(Mark { token, fence }), own) = (Mark::of(text(row, 0)), self.names.mark) else { continue };
            let is_table = text(row, 2) == "r";
            let may_drop = match token == own.token {
                true if fence >= own.fence + u64::from(finished) => continue,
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
