//! Removes old runs, with their logs and the rows that they set aside.

use uuid::Uuid;

use super::db::{Sql, sql};
use super::{Result, Store};
use crate::model::Time;

/// Few enough that other writers hardly wait.
const RUNS_PER_TRANSACTION: usize = 200;

impl Store {
    /// A pipeline's latest run stays, since its overview shows it. Returns how many runs went.
    pub async fn prune_runs(&self, finished_before: Time) -> Result<u64> {
        let workspaces: Vec<Uuid> =
            self.read().await?.all(sql!("SELECT id FROM workspaces"), |row| row.get("id")).await?;
        let select = "SELECT r.id FROM runs r WHERE r.workspace_id = $1 AND r.queued_at < $2 AND r.finished_at < $2
                      AND NOT EXISTS (SELECT 1 FROM run_routes o JOIN pipelines p ON p.id = o.owner_id
                                      WHERE o.id = r.route_id AND p.last_run_id = r.id)
                      ORDER BY r.queued_at LIMIT $3";
        let mut pruned = 0;
        for workspace in workspaces {
            loop {
                let select = sql!(select, workspace, finished_before, RUNS_PER_TRANSACTION);
                let old: Vec<Uuid> = self.read().await?.all(select, |row| row.get("id")).await?;
                if old.is_empty() {
                    break;
                }
                let (mut tx, mut delete) = (self.write().await?, Sql::empty());
                delete.text = format!("DELETE FROM runs WHERE id IN ({})", delete.bind(old));
                pruned += tx.execute(delete).await?;
                tx.commit().await?;
            }
        }
        let mut tx = self.write().await?;
        tx.execute(sql!("DELETE FROM deliveries WHERE created_at < $1 AND due_at IS NULL", finished_before)).await?;
        tx.execute(sql!("DELETE FROM skipped_slots WHERE slot_at < $1", finished_before)).await?;
        tx.commit().await.map(|()| pruned)
    }
}
