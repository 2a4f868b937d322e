//! The fences and checkpoints of streams whose destination can't keep them.

use uuid::Uuid;

use super::db::sql;
use super::{Db, Result, Tx};
use crate::model::sync_record::StateKey;

const STREAM: &str = "site = $1 AND owner = $2 AND stream = $3";

/// A stream, as one worker claims it.
#[derive(Clone, Copy)]
pub struct KeptStream<'a> {
    pub site: &'a str,
    pub owner: &'a str,
    pub stream: &'a str,
    pub fence: i64,
}

pub struct KeptOutcome<'a> {
    pub run: Uuid,
    pub rows_written: u64,
    pub note: &'a str,
    /// Absent where the ledger stays.
    pub ledger: Option<Uuid>,
}

impl Db {
    /// The owner, stream, run, count and note of what this owner has published, and those whose names start with `also`.
    pub async fn kept_states(&mut self, site: &str, owner: &str, also: &str) -> Result<Vec<[String; 5]>> {
        let select = "SELECT * FROM kept_states WHERE site = $1 AND (owner = $2 OR owner LIKE $3) AND run IS NOT NULL";
        self.all(sql!(select, site, owner, format!("{also}%")), |row| {
            Ok([
                row.get("owner")?,
                row.get("stream")?,
                row.get("run")?,
                row.get::<u64>("rows_written")?.to_string(),
                row.get("note")?,
            ])
        })
        .await
    }

    pub async fn kept_ledger_part(
        &mut self,
        KeptStream { site, owner, stream, .. }: KeptStream<'_>,
        part: u32,
    ) -> Result<Vec<u8>> {
        let select = format!(
            "SELECT hashes FROM kept_ledgers WHERE {STREAM} AND part = $4 AND ledger_id = (SELECT ledger_id FROM kept_states WHERE {STREAM})"
        );
        Ok(self.one(sql!(select, site, owner, stream, part), |row| row.get("hashes")).await?.unwrap_or_default())
    }

    /// By stream. Those of a later worker are its own business.
    pub async fn kept_intents(&mut self, site: &str, owner: &str, fence: i64) -> Result<Vec<(String, String)>> {
        let select = "SELECT stream, intent FROM kept_states WHERE site = $1 AND owner = $2 AND fence <= $3 AND intent IS NOT NULL";
        self.all(sql!(select, site, owner, fence), |row| Ok((row.get("stream")?, row.get("intent")?))).await
    }
}

impl Tx {
    pub async fn claim_kept(
        &mut self,
        (site, owner, fence): (&str, &str, i64),
        key: StateKey,
        streams: &[String],
    ) -> Result<()> {
        self.execute(sql!(
            "UPDATE kept_states SET fence = $3 WHERE site = $1 AND owner = $2 AND fence < $3",
            site,
            owner,
            fence
        ))
        .await?;
        let insert = "INSERT INTO kept_states (site, owner, stream, fence, home_id, step_id) VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING";
        for stream in streams {
            self.execute(sql!(insert, site, owner, stream, fence, key.home, key.step)).await?;
        }
        Ok(())
    }

    /// Returns whether the fence is still the worker's.
    pub async fn intend(
        &mut self,
        KeptStream { site, owner, stream, fence }: KeptStream<'_>,
        intent: &str,
        outcome: Option<KeptOutcome<'_>>,
    ) -> Result<bool> {
        let update = format!(
            "UPDATE kept_states SET intent = $5, next_run = $6, next_rows_written = $7, next_note = $8, next_ledger_id = $9 WHERE {STREAM} AND fence = $4"
        );
        let outcome = outcome.as_ref();
        let (run, rows) = (outcome.map(|own| own.run), outcome.map(|own| own.rows_written));
        let (note, ledger) = (outcome.map(|own| own.note), outcome.and_then(|own| own.ledger));
        Ok(self.execute(sql!(update, site, owner, stream, fence, intent, run, rows, note, ledger)).await? > 0)
    }

    pub async fn keep_ledger_part(
        &mut self,
        KeptStream { site, owner, stream, .. }: KeptStream<'_>,
        ledger: Uuid,
        part: u32,
        hashes: Vec<u8>,
    ) -> Result<()> {
        let insert =
            "INSERT INTO kept_ledgers (site, owner, stream, ledger_id, part, hashes) VALUES ($1, $2, $3, $4, $5, $6)";
        self.execute(sql!(insert, site, owner, stream, ledger, part, hashes)).await.map(drop)
    }

    pub async fn conclude(
        &mut self,
        KeptStream { site, owner, stream, fence }: KeptStream<'_>,
        happened: bool,
    ) -> Result<()> {
        let accept = "run = next_run, rows_written = next_rows_written, note = next_note, ledger_id = coalesce(next_ledger_id, ledger_id),";
        let update = format!(
            "UPDATE kept_states SET {} intent = NULL, next_run = NULL, next_rows_written = NULL, next_note = NULL, next_ledger_id = NULL
             WHERE {STREAM} AND fence = $4 AND intent IS NOT NULL",
            if happened { accept } else { "" }
        );
        if self.execute(sql!(update, site, owner, stream, fence)).await? > 0 {
            let delete = format!(
                "DELETE FROM kept_ledgers WHERE {STREAM} AND ledger_id <> (SELECT coalesce(ledger_id, '') FROM kept_states WHERE {STREAM})"
            );
            self.execute(sql!(delete, site, owner, stream)).await?;
        }
        Ok(())
    }

    pub async fn forget_site(&mut self, site: &str) -> Result<()> {
        self.execute(sql!("DELETE FROM kept_states WHERE site = $1", site)).await.map(drop)
    }
}
