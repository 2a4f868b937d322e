use uuid::Uuid;

use super::db::{params, sql};
use super::value::{Row, json};
use super::{Db, Error, Result, Tx};
use crate::model::sync_record::{StepSync, SyncRecord};
use crate::model::sync_state::Reset;

#[derive(Clone)]
pub struct StoredSync {
    pub step: Uuid,
    pub record: SyncRecord,
    pub last_reset: Option<Reset>,
}

pub struct PipelineSync {
    /// Of a stream that has no record.
    pub generation: i64,
    pub last_reset: Option<Reset>,
    pub streams: Vec<StoredSync>,
}

const KEY: &str = "pipeline_id, step_id, stream";

impl Db {
    async fn sync_row(&mut self, pipeline: Uuid) -> Result<Row> {
        let select = sql!("SELECT sync_generation, last_reset FROM pipelines WHERE id = $1", pipeline);
        self.rows(select).await?.pop().ok_or_else(|| Error::Unreadable("pipeline".into()))
    }

    pub async fn pipeline_sync(&mut self, pipeline: Uuid) -> Result<PipelineSync> {
        let stream = |row: &Row| {
            Ok(StoredSync {
                step: row.get("step_id")?,
                record: row.json("record")?,
                last_reset: row.optional_json("last_reset")?,
            })
        };
        let mut streams = self.all(sql!("SELECT * FROM sync_records WHERE pipeline_id = $1", pipeline), stream).await?;
        // Not in SQL, where the order would depend on the store's collation.
        streams.sort_by(|one, other| (&one.record.stream, one.step).cmp(&(&other.record.stream, other.step)));
        let row = self.sync_row(pipeline).await?;
        Ok(PipelineSync {
            generation: row.get("sync_generation")?,
            last_reset: row.optional_json("last_reset")?,
            streams,
        })
    }

    pub async fn step_sync(&mut self, pipeline: Uuid, step: Uuid) -> Result<StepSync> {
        let select = sql!("SELECT record FROM sync_records WHERE pipeline_id = $1 AND step_id = $2", pipeline, step);
        let records = self.all(select, |row| row.json("record")).await?;
        Ok(StepSync { generation: self.sync_row(pipeline).await?.get("sync_generation")?, records })
    }
}

impl Tx {
    /// What a run has published, by step.
    pub(super) async fn save_sync_records(&mut self, pipeline: Uuid, records: &[(Uuid, SyncRecord)]) -> Result<()> {
        for (step, SyncRecord { stream, respells, .. }) in records {
            let Some(earlier) = respells else { continue };
            let rename = "UPDATE sync_records SET stream = $4 WHERE pipeline_id = $1 AND step_id = $2 AND stream = $3";
            self.execute(sql!(rename, pipeline, step, earlier, stream)).await?;
        }
        let row = |(step, record): &(Uuid, SyncRecord)| Ok(params![pipeline, step, record.stream, json(record)?]);
        self.upsert("sync_records", KEY, "record", records.iter().map(row).collect::<Result<_>>()?).await
    }

    /// No run of the pipeline may be under way.
    pub async fn replace_sync(&mut self, pipeline: Uuid, sync: &PipelineSync) -> Result<()> {
        let last_reset = sync.last_reset.as_ref().map(json).transpose()?;
        let update = "UPDATE pipelines SET sync_generation = $2, last_reset = $3 WHERE id = $1";
        self.execute(sql!(update, pipeline, sync.generation, last_reset)).await?;
        self.execute(sql!("DELETE FROM sync_records WHERE pipeline_id = $1", pipeline)).await?;
        let row = |StoredSync { step, record, last_reset }: &StoredSync| {
            Ok(params![pipeline, step, record.stream, json(record)?, last_reset.as_ref().map(json).transpose()?])
        };
        self.upsert("sync_records", KEY, "record, last_reset", sync.streams.iter().map(row).collect::<Result<_>>()?)
            .await
    }
}
