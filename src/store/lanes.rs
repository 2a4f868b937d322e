//! Whose turn it is among the runs of a pipeline or job. Whatever changes a turn locks the lane's row first.

use uuid::Uuid;

use super::db::sql;
use super::{Db, Result, Tx};
use crate::model::run::Trigger;

impl Db {
    /// Of the lane's runs that are unfinished and not held, those whose turn it is.
    pub async fn runs_in_the_way(&mut self, lane: Uuid, most: u32) -> Result<Vec<Uuid>> {
        let select = "SELECT id FROM runs WHERE lane_id = $1 AND turn = 'now' ORDER BY number LIMIT $2";
        self.all(sql!(select, lane, most), |row| row.get("id")).await
    }

    pub async fn held_run(&mut self, lane: Uuid) -> Result<Option<Uuid>> {
        let select = "SELECT id FROM runs WHERE lane_id = $1 AND turn = 'held' ORDER BY number LIMIT 1";
        self.one(sql!(select, lane), |row| row.get("id")).await
    }

    /// Those that are held count too.
    pub async fn unfinished_runs(&mut self, lane: Uuid) -> Result<u64> {
        Ok(self
            .one(sql!("SELECT unfinished FROM lanes WHERE id = $1", lane), |row| row.get("unfinished"))
            .await?
            .unwrap_or(0))
    }
}

impl Tx {
    /// Returns the number of the lane's new run.
    pub(super) async fn join_lane(&mut self, lane: Uuid, width: u32) -> Result<Option<i64>> {
        let count = "INSERT INTO lanes (id, last_number, unfinished, width, failing, fence) VALUES ($1, 1, 1, $2, 0, 0)
                     ON CONFLICT (id) DO UPDATE SET last_number = lanes.last_number + 1, unfinished = lanes.unfinished + 1, width = $2
                     RETURNING last_number";
        self.one(sql!(count, lane, width), |row| row.get("last_number")).await
    }

    pub async fn lock_lane_of(&mut self, run: Uuid) -> Result<()> {
        self.execute(sql!("UPDATE lanes SET fence = fence WHERE id = (SELECT lane_id FROM runs WHERE id = $1)", run))
            .await
            .map(drop)
    }

    /// Gives the oldest waiting runs the turns that are free.
    pub(super) async fn pass_turns(&mut self, lane: Uuid) -> Result<()> {
        let pass = "UPDATE runs SET turn = 'now' WHERE id IN (
                        SELECT id FROM runs WHERE lane_id = $1 AND turn = 'later' ORDER BY number LIMIT coalesce((
                            SELECT width - taken FROM lanes, (SELECT count(*) AS taken FROM runs WHERE lane_id = $1 AND turn = 'now') turns
                            WHERE id = $1 AND width > taken), 0))";
        self.execute(sql!(pass, lane)).await.map(drop)
    }

    /// For a run that has just finished.
    pub(super) async fn leave_lane(&mut self, run: Uuid) -> Result<()> {
        let leave = "UPDATE lanes SET unfinished = unfinished - 1 WHERE id = (SELECT lane_id FROM runs WHERE id = $1) RETURNING id, unfinished";
        match self.one(sql!(leave, run), |row| Ok((row.get("id")?, row.get::<i64>("unfinished")?))).await? {
            Some((lane, 1..)) => self.pass_turns(lane).await,
            _ => Ok(()),
        }
    }

    /// Holds the runs that the schedule and the endpoints have queued, and that have not begun.
    pub async fn hold_runs(&mut self, lane: Uuid) -> Result<()> {
        self.execute(sql!("UPDATE lanes SET fence = fence WHERE id = $1", lane)).await?;
        let hold = "UPDATE runs SET turn = 'held' WHERE lane_id = $1 AND turn IS NOT NULL AND fence = 0 AND trigger_type IN ($2, $3)";
        self.execute(sql!(hold, lane, Trigger::Schedule, Trigger::Webhook)).await?;
        self.pass_turns(lane).await
    }

    pub async fn release_runs(&mut self, lane: Uuid, width: u32) -> Result<()> {
        self.execute(sql!("UPDATE lanes SET width = $2 WHERE id = $1", lane, width)).await?;
        self.execute(sql!("UPDATE runs SET turn = 'later' WHERE lane_id = $1 AND turn = 'held'", lane)).await?;
        self.pass_turns(lane).await
    }

    /// Notes how the pipeline's latest run or slot went. Returns whether that is a change.
    pub(super) async fn set_failing(&mut self, lane: Uuid, failing: bool) -> Result<bool> {
        Ok(self.execute(sql!("UPDATE lanes SET failing = $2 WHERE id = $1 AND failing <> $2", lane, failing)).await?
            == 1)
    }
}
