//! Keeps two steps from loading one table at the same moment, in any process.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::db::{Sql, sql};
use super::{Db, Result, Tx};

/// Keeps a statement well within both engines' limits on parameters.
const NAMES_PER_STATEMENT: usize = 256;

impl Db {
    /// Another step's run that holds one of the locks.
    pub async fn lock_holder(&mut self, (run, step): (Uuid, usize), names: &BTreeSet<String>) -> Result<Option<Uuid>> {
        // Only steps under way hold locks, so there are few.
        let others = sql!("SELECT name, run_id FROM load_locks WHERE run_id <> $1 OR step_place <> $2", run, step);
        let held = self.all(others, |row| Ok((row.get::<String>("name")?, row.get("run_id")?))).await?;
        Ok(held.into_iter().find(|(name, _)| names.contains(name)).map(|(_, run)| run))
    }
}

impl Tx {
    /// Takes those that are free, in order. Returns the run that has another, in which case the transaction must be dropped.
    pub async fn take_locks(&mut self, (run, step): (Uuid, usize), names: &BTreeSet<String>) -> Result<Option<Uuid>> {
        let mut taken = 0;
        for chunk in names.iter().collect::<Vec<_>>().chunks(NAMES_PER_STATEMENT) {
            let mut insert = Sql::empty();
            let holder = format!("{}, {}", insert.bind([run]), insert.bind([step]));
            let rows: Vec<_> =
                chunk.iter().map(|name| format!("({}, {holder})", insert.bind([name.as_str()]))).collect();
            insert.text = format!(
                "INSERT INTO load_locks (name, run_id, step_place) VALUES {} ON CONFLICT DO NOTHING",
                rows.join(", ")
            );
            taken += self.execute(insert).await?;
        }
        if taken == names.len() as u64 {
            return Ok(None);
        }
        let holder = self.lock_holder((run, step), names).await?;
        let own = self
            .all(sql!("SELECT name FROM load_locks WHERE run_id = $1 AND step_place = $2", run, step), |row| {
                row.get("name")
            })
            .await?;
        // A holder may have let go since the insert, and the lock is then still to be taken.
        Ok(holder.or((!names.is_subset(&own.into_iter().collect())).then_some(run)))
    }
}
