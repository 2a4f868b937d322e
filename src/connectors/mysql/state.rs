//! Fences, checkpoints, ledgers, and the sweeping of staging.
//!
//! `RENAME` commits by itself, so a swap can't lock the fence or carry a checkpoint in a transaction. It writes the
//! checkpoint beforehand with a mark, which is also the new table's comment: the checkpoint holds once the table has
//! that comment. A successor fences a swap off by dropping its staging.

use tokio::sync::Mutex;

use super::server::Facts;
use super::session::{Conn, Lender, Session};
use super::{SQL, literal};
use crate::connectors::sql::{LEDGER_TABLE, STATE_TABLE, join, published_states};
use crate::connectors::staging::{Mark, PREFIX, StagingNames};
use crate::engine::checkpoint::{States, states_of};
use crate::engine::destination::{Claim, Staged};
use crate::engine::{Error, ErrorKind, Result};
use crate::model::table_name::TableName;

pub struct State {
    lender: Lender,
    claim: Claim,
    pub schema: String,
    /// The token stands for the owner, so that a later run fences off an earlier one's swap too.
    pub names: StagingNames,
    /// The session that holds a lock named after the mark, which shows others that the staging is in use.
    keeper: Mutex<Option<Conn>>,
}

impl State {
    pub fn new(lender: Lender, schema: &str, claim: &Claim) -> Self {
        let names = StagingNames::new(&claim.owner, claim.fence);
        Self { lender, claim: claim.clone(), schema: schema.to_owned(), names, keeper: Mutex::default() }
    }

    fn table(&self) -> String {
        SQL.table(&TableName::new(Some(&self.schema), STATE_TABLE))
    }

    fn ledger(&self) -> String {
        SQL.table(&TableName::new(Some(&self.schema), LEDGER_TABLE))
    }

    fn ours(&self) -> String {
        format!("owner = {}", literal(&self.claim.owner))
    }

    pub fn swap_mark(&self) -> String {
        format!("Loaded by Acequia, run {} ({:x})", self.claim.run, self.names.mark.token ^ self.names.mark.fence)
    }

    /// Whether the states are there, and whether the ledgers are too.
    pub async fn exists(&self) -> Result<(bool, bool)> {
        let sql = format!(
            "SELECT table_name FROM information_schema.tables WHERE table_schema = {} AND table_name IN ('{STATE_TABLE}', '{LEDGER_TABLE}')",
            literal(&self.schema)
        );
        let found = self.lender.rows(&sql).await?;
        Ok((found.iter().any(|[name]| name == STATE_TABLE), found.len() == 2))
    }

    pub async fn create(&self, facts: &Facts) -> Result<()> {
        let states =
            "fence bigint NOT NULL, run char(36), rows_written bigint, checkpoint longtext, published_at datetime,
                      mark varchar(100), PRIMARY KEY (owner, stream)";
        let ledgers = "part bigint, hashes mediumblob NOT NULL, PRIMARY KEY (owner, stream, part)";
        for (table, columns) in [(self.table(), states), (self.ledger(), ledgers)] {
            let options = format!("ENGINE = InnoDB COLLATE {}", facts.exact_collation());
            let sql = format!(
                "CREATE TABLE IF NOT EXISTS {table} (owner varchar(100), stream varchar(300), {columns}) {options}"
            );
            self.lender.run(&sql).await?;
        }
        Ok(())
    }

    pub async fn claim(&self, streams: &[String]) -> Result<States> {
        let (table, ours, Claim { owner, fence, .. }) = (self.table(), self.ours(), &self.claim);
        let mut conn = self.lender.get().await?;
        // Each of these locks its rows, which waits out a publish in flight.
        conn.run(&format!("UPDATE {table} SET fence = {fence} WHERE {ours} AND fence < {fence}")).await?;
        for streams in streams.chunks(500) {
            let rows = join(streams, ", ", |stream| format!("({}, {}, {fence})", literal(owner), literal(stream)));
            conn.run(&format!(
                "INSERT INTO {table} (owner, stream, fence) VALUES {rows} ON DUPLICATE KEY UPDATE fence = fence"
            ))
            .await?;
        }
        self.sweep(&mut conn, false).await?;
        conn.release();
        self.read().await
    }

    pub async fn read(&self) -> Result<States> {
        let (mut conn, mut rows) = (self.lender.get().await?, Vec::new());
        let (table, wanted) = (self.table(), published_states(&literal(&self.claim.owner)));
        let sql = format!("SELECT mark, owner, stream, run, rows_written, checkpoint FROM {table} WHERE {wanted}");
        for [mark, row @ ..] in conn.rows::<6>(&sql).await? {
            if mark.is_empty() || has_comment(&mut conn, &TableName::parse(&row[1]), &mark).await? {
                rows.push(row);
            }
        }
        conn.release();
        Ok(states_of(&self.claim.owner, rows))
    }

    pub async fn ledger_part(&self, stream: &str, part: u32) -> Result<Vec<u8>> {
        let mut conn = self.lender.get().await?;
        let sql = format!(
            "SELECT hashes FROM {} WHERE {} AND stream = {} AND part = {part}",
            self.ledger(),
            self.ours(),
            literal(stream)
        );
        let found = conn.run(&sql).await?.rows.pop().and_then(|mut row| row.pop());
        conn.release();
        Ok(found.unwrap_or_default())
    }

    /// Fails where a stream is no longer ours.
    async fn update(&self, session: &mut Session, streams: &[String], assignments: &str) -> Result<()> {
        let (listed, fence) = (join(streams, ", ", |stream| literal(stream)), self.claim.fence);
        let sql = format!(
            "UPDATE {} SET {assignments} WHERE {} AND stream IN ({listed}) AND fence = {fence}",
            self.table(),
            self.ours()
        );
        if session.run(&sql).await?.affected == streams.len() as u64 { Ok(()) } else { Err(Error::fenced()) }
    }

    /// Belongs in a transaction. With a mark, the checkpoint waits for its swap.
    pub async fn record(
        &self,
        session: &mut Session,
        stream: &str,
        staged: &Staged,
        rows_written: u64,
        mark: Option<&str>,
    ) -> Result<()> {
        let Some(checkpoint) = &staged.checkpoint else { return Ok(()) };
        let assignments = format!(
            "run = '{}', rows_written = {rows_written}, checkpoint = {}, published_at = NOW(), mark = {}",
            self.claim.run,
            literal(&checkpoint.note),
            mark.map_or("NULL".into(), literal),
        );
        self.update(session, &[stream.to_owned()], &assignments).await?;
        let Some(ledger) = &checkpoint.ledger else { return Ok(()) };
        let (table, owner, stream) = (self.ledger(), literal(&self.claim.owner), literal(stream));
        session.run(&format!("DELETE FROM {table} WHERE owner = {owner} AND stream = {stream}")).await?;
        for (part, hashes) in ledger.parts() {
            session
                .run(&format!("INSERT INTO {table} VALUES ({owner}, {stream}, {part}, x'{}')", hex::encode(hashes?)))
                .await?;
        }
        Ok(())
    }

    /// Follows a swap.
    pub async fn confirm(&self, session: &mut Session, streams: Vec<String>) -> Result<()> {
        self.update(session, &streams, "mark = NULL").await
    }

    /// For a table that is about to be made anew, and that a crash could leave empty under its old checkpoint.
    pub async fn forget(&self, session: &mut Session, stream: String) -> Result<()> {
        self.update(session, &[stream], "run = NULL, checkpoint = NULL").await
    }

    /// Must come before any staging is made.
    pub async fn protect(&self) -> Result<()> {
        let mut keeper = self.keeper.lock().await;
        if keeper.is_none() {
            let mut conn = self.lender.get().await?;
            conn.run(&format!("DO GET_LOCK('{}', 0)", self.names.mark)).await?;
            *keeper = Some(conn);
        }
        Ok(())
    }

    pub async fn close(&self) {
        let Some(mut keeper) = self.keeper.lock().await.take() else { return };
        let close = async {
            self.sweep(&mut keeper, true).await?;
            keeper.run(&format!("DO RELEASE_LOCK('{}')", self.names.mark)).await
        };
        match close.await {
            Ok(_) => keeper.release(),
            Err(error) => tracing::warn!(%error, "staging is left for a later sweep"),
        }
    }

    /// Drops the staging of dead workers, of this owner's earlier ones and, if `finished`, our own.
    async fn sweep(&self, session: &mut Session, finished: bool) -> Result<()> {
        let pattern = literal(&format!("{}%", PREFIX.replace('_', "\\_")));
        let sql =
            format!("SELECT table_schema, table_name FROM information_schema.tables WHERE table_name LIKE {pattern}");
        for [schema, name] in session.rows(&sql).await? {
            let (Some(mark), own) = (Mark::of(&name), self.names.mark) else { continue };
            let drop = format!("DROP TABLE IF EXISTS {}", SQL.table(&TableName::new(Some(&schema), &name)));
            if mark.token == own.token && mark.fence < own.fence + u64::from(finished) {
                session.run(&drop).await?;
            } else if session.finds(&format!("SELECT 1 FROM DUAL WHERE IS_FREE_LOCK('{mark}')")).await? {
                // Another login's leftovers are not ours to insist on.
                session
                    .run(&drop)
                    .await
                    .map(|_| ())
                    .or_else(|error| if error.kind == ErrorKind::Network { Err(error) } else { Ok(()) })?;
            }
        }
        Ok(())
    }
}

async fn has_comment(session: &mut Session, table: &TableName, comment: &str) -> Result<bool> {
    let (schema, name) = (literal(table.schema.as_deref().unwrap_or_default()), literal(&table.name));
    let sql = format!(
        "SELECT table_comment FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {name}"
    );
    Ok(session.rows(&sql).await?.iter().any(|[found]| found == comment))
}
