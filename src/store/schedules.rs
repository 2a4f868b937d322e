//! Which pipelines are due, and the times at which one started no run.

use uuid::Uuid;

use super::db::{params, sql};
use super::list::{Listing, Order};
use super::value::Row;
use super::{Db, Result, Tx};
use crate::model::Time;
use crate::model::list::{ListQuery, NewestFirst, Page};
use crate::model::schedule::SkippedSlot;

impl Db {
    /// Each with its workspace.
    pub async fn due_pipelines(&mut self, now: Time, most: usize) -> Result<Vec<(Uuid, Uuid)>> {
        let select = "SELECT id, workspace_id FROM pipelines WHERE next_run_at <= $1 ORDER BY next_run_at LIMIT $2";
        self.all(sql!(select, now, most), |row| Ok((row.get("id")?, row.get("workspace_id")?))).await
    }

    pub async fn list_skipped_slots(
        &mut self,
        pipeline: Uuid,
        query: &ListQuery<NewestFirst>,
    ) -> Result<Page<SkippedSlot>> {
        let slot = |row: &Row| {
            Ok(SkippedSlot {
                slot_at: row.get("slot_at")?,
                reason: row.get("reason")?,
                run_id: row.optional("run_id")?,
            })
        };
        let listing = Listing::new("*", "skipped_slots", "lower(reason)").equal("pipeline_id", pipeline);
        listing.page(self, query, &[Order::Number("slot_at")], slot).await
    }
}

impl Tx {
    pub async fn set_next_run(&mut self, pipeline: Uuid, time: Option<Time>) -> Result<()> {
        self.execute(sql!("UPDATE pipelines SET next_run_at = $2 WHERE id = $1", pipeline, time)).await.map(drop)
    }

    pub async fn record_skip(&mut self, pipeline: Uuid, slot: &SkippedSlot) -> Result<()> {
        let row = params![pipeline, slot.slot_at, slot.reason, slot.run_id];
        self.upsert("skipped_slots", "pipeline_id, slot_at", "reason, run_id", vec![row]).await
    }
}
