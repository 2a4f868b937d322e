use std::collections::BTreeMap;

use uuid::Uuid;

use super::db::{params, sql};
use super::value::{Row, json};
use super::{Db, Result, Tx};
use crate::model::sync_record::{StateKey, StepSync, SyncRecord};
use crate::model::sync_state::Reset;

#[derive(Clone)]
pub struct StoredSync {
    pub step: StateKey,
    pub record: SyncRecord,
    pub last_reset: Option<Reset>,
}

#[derive(Clone, Default)]
pub struct StepMark {
    /// Of a stream that has no record.
    pub generation: i64,
    pub last_reset: Option<Reset>,
}

/// The sync state of some steps.
#[derive(Default)]
pub struct SyncBook {
    pub steps: BTreeMap<StateKey, StepMark>,
    pub streams: Vec<StoredSync>,
}

const STEP: &str = "home_id = $1 AND step_id = $2";
const KEY: &str = "home_id, step_id, stream";

impl Db {
    pub async fn sync_book(&mut self, steps: Vec<StateKey>) -> Result<SyncBook> {
        let mut book = SyncBook::default();
        for step in steps {
            let mark = |row: &Row| {
                Ok(StepMark { generation: row.get("generation")?, last_reset: row.optional_json("last_reset")? })
            };
            let mark =
                self.one(sql!(format!("SELECT * FROM sync_steps WHERE {STEP}"), step.home, step.step), mark).await?;
            book.steps.insert(step, mark.unwrap_or_default());
            let stream = |row: &Row| {
                Ok(StoredSync { step, record: row.json("record")?, last_reset: row.optional_json("last_reset")? })
            };
            book.streams.extend(
                self.all(sql!(format!("SELECT * FROM sync_records WHERE {STEP}"), step.home, step.step), stream)
                    .await?,
            );
        }
        // Not in SQL, where the order would depend on the store's collation.
        book.streams.sort_by(|one, other| (&one.record.stream, one.step).cmp(&(&other.record.stream, other.step)));
        Ok(book)
    }

    /// The steps of this home that have state and have not become saved jobs, whether or not it still has them.
    pub async fn steps_with_state(&mut self, home: Uuid) -> Result<Vec<StateKey>> {
        let select = "SELECT DISTINCT step_id FROM sync_records WHERE home_id = $1
                      AND step_id NOT IN (SELECT state_step FROM jobs WHERE state_home = $1)";
        self.all(sql!(select, home), |row| Ok(StateKey { home, step: row.get("step_id")? })).await
    }

    pub async fn step_sync(&mut self, step: StateKey) -> Result<StepSync> {
        let SyncBook { steps, streams } = self.sync_book(vec![step]).await?;
        let generation = steps.get(&step).map_or(0, |mark| mark.generation);
        Ok(StepSync { generation, records: streams.into_iter().map(|stream| stream.record).collect() })
    }
}

impl Tx {
    /// What a run has published.
    pub(super) async fn save_sync_records(&mut self, records: &[(StateKey, SyncRecord)]) -> Result<()> {
        for (key, SyncRecord { stream, respells, .. }) in records {
            let Some(earlier) = respells else { continue };
            let rename = format!("UPDATE sync_records SET stream = $4 WHERE {STEP} AND stream = $3");
            self.execute(sql!(rename, key.home, key.step, earlier, stream)).await?;
        }
        let row =
            |(key, record): &(StateKey, SyncRecord)| Ok(params![key.home, key.step, record.stream, json(record)?]);
        self.upsert("sync_records", KEY, "record", records.iter().map(row).collect::<Result<_>>()?).await
    }

    /// No run of the book's steps may be under way.
    pub async fn replace_sync(&mut self, book: &SyncBook) -> Result<()> {
        let mut marks = Vec::new();
        for (key, StepMark { generation, last_reset }) in &book.steps {
            self.execute(sql!(format!("DELETE FROM sync_records WHERE {STEP}"), key.home, key.step)).await?;
            marks.push(params![key.home, key.step, generation, last_reset.as_ref().map(json).transpose()?]);
        }
        self.upsert("sync_steps", "home_id, step_id", "generation, last_reset", marks).await?;
        let row = |StoredSync { step, record, last_reset }: &StoredSync| {
            Ok(params![step.home, step.step, record.stream, json(record)?, last_reset.as_ref().map(json).transpose()?])
        };
        self.upsert("sync_records", KEY, "record, last_reset", book.streams.iter().map(row).collect::<Result<_>>()?)
            .await
    }

    /// Deletes the state of this home that neither a pipeline nor a job can reach any more.
    pub(super) async fn delete_homeless_sync(&mut self, home: Uuid) -> Result<()> {
        for table in ["sync_steps", "sync_records", "kept_states"] {
            let delete = format!(
                "DELETE FROM {table} WHERE home_id = $1 AND NOT EXISTS (SELECT 1 FROM pipelines WHERE id = $1)
                 AND step_id NOT IN (SELECT state_step FROM jobs WHERE state_home = $1)"
            );
            self.execute(sql!(delete, home)).await?;
        }
        Ok(())
    }
}
