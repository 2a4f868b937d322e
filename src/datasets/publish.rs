//! Makes a dump's tables, and commits them as the dataset's next revision.

use std::sync::Arc;

use uuid::Uuid;

use super::Revision;
use super::destination::{DumpLoad, Staging};
use super::manifest::{Manifest, StoredTable};
use super::merge::check_unique;
use super::parts::Sender;
use crate::engine::catalog::Catalog;
use crate::engine::destination::{Action, Published, Staged};
use crate::engine::{Error, ErrorKind, Result};
use crate::formats::Stop;
use crate::keeper;
use crate::model::dataset::DatasetSummary;
use crate::model::now;
use crate::store::StoredDataset;

/// Returns the rows written.
fn apply(
    Staging { plan, parts, keyed }: &Staging,
    manifest: &mut Manifest,
    sender: &Arc<Sender>,
    stop: &Stop,
) -> Result<u64> {
    let mut table = match manifest.table(&plan.table.name).filter(|_| !plan.creates()) {
        Some(old) => old.clone(),
        None => StoredTable { definition: plan.table.clone(), version: Uuid::nil(), parts: Vec::new() },
    };
    let written = match keyed {
        Some(keyed) => keyed.lock().apply(&mut table, sender, stop)?,
        None => {
            let parts = parts.lock().clone();
            table.parts.retain(|_| plan.action != Action::Truncate);
            table.parts.extend_from_slice(&parts);
            parts.iter().map(|part| part.rows).sum()
        }
    };
    // The check, and the next plan, may read what this one wrote.
    tokio::runtime::Handle::current().block_on(sender.settle())?;
    let keeps_key_unique = match &plan.key {
        Some(key) => plan.auxiliary || key.columns.iter().all(|name| table.definition.key_columns().contains(name)),
        None => plan.creates() && !plan.key_is_unproven,
    };
    if written > 0 && !keeps_key_unique {
        check_unique(&table, &sender.revision, stop)?;
    }
    if written > 0 || plan.creates() || plan.action == Action::Truncate {
        table.version = Uuid::now_v7();
    }
    manifest.put(table);
    Ok(written)
}

impl DumpLoad {
    pub(super) async fn apply_and_commit(&self, staged: &[Staged]) -> Result<Vec<Published>> {
        self.sender.settle().await?;
        let (tables, sender, mut manifest) =
            (self.tables.clone(), self.sender.clone(), (*self.dump.manifest()).clone());
        let (manifest, written) = Stop::run(move |stop| {
            let each = |staging: &Staging| {
                apply(staging, &mut manifest, &sender, stop).map_err(|error| error.context(staging.plan.stream()))
            };
            tables.iter().map(each).collect::<Result<Vec<_>>>().map(|written| (manifest, written))
        })
        .await?;

        let (base, mut later) = (&*self.sender.revision, None);
        loop {
            let current = later.as_ref().unwrap_or(base);
            let next = self.on_top_of(current, &manifest)?;
            if self.commit(current, &next, staged.iter().zip(&written)).await? {
                self.dump.tables.held.lock().1 = Arc::new(next);
                return Ok(written
                    .into_iter()
                    .map(|rows_written| Published { rows_written, warnings: Vec::new() })
                    .collect());
            }
            later = Some(base.latest().await?);
        }
    }

    /// Others may have committed meanwhile. Their tables stay, unless this load has built on an older form of them.
    fn on_top_of(&self, current: &Revision, ours: &Manifest) -> Result<Manifest> {
        let mut next = if self.dump.overwrites { Manifest::default() } else { (*current.manifest).clone() };
        next.source = self.dump.source.clone().or(next.source);
        for Staging { plan, .. } in self.tables.iter() {
            let version = |revision: &Revision| revision.manifest.table(&plan.table.name).map(|table| table.version);
            if !self.dump.overwrites && !plan.replaces() && version(current) != version(&self.sender.revision) {
                let problem =
                    format!("\"{}\" was changed by another upload or dump meanwhile; try again", plan.table.name);
                return Err(Error::new(ErrorKind::Contention, problem));
            }
            ours.table(&plan.table.name).cloned().into_iter().for_each(|table| next.put(table));
        }
        Ok(next)
    }

    /// Returns whether `current` was still the current revision.
    async fn commit<'a>(
        &self,
        current: &Revision,
        next: &Manifest,
        outcomes: impl Iterator<Item = (&'a Staged, &'a u64)>,
    ) -> Result<bool> {
        let Revision { datasets, workspace, name, hold, .. } = &*self.sender.revision;
        let manifest = self.sender.send("json", next.to_bytes()?).await?;
        self.sender.settle().await?;

        let mut tx = datasets.store.write().await?;
        tx.lock_workspace(*workspace).await?;
        hold.check(&mut tx).await?;
        let old = tx.dataset(*workspace, name).await?;
        if old.as_ref().map(|old| &old.manifest) != current.stored.as_ref().map(|stored| &stored.manifest) {
            return Ok(false);
        }
        for (Staging { plan, .. }, (staged, &written)) in self.tables.iter().zip(outcomes) {
            if let Some(checkpoint) = staged.checkpoint.as_ref().filter(|_| self.dump.keeper.is_some()) {
                keeper::record(
                    &mut tx,
                    self.dump.tables.identity(),
                    &self.claim,
                    &plan.stream(),
                    (written, checkpoint),
                )
                .await?;
            }
        }
        let (old, now) = (old.map(|old| old.summary), now());
        let summary = DatasetSummary {
            id: old.as_ref().map_or_else(Uuid::now_v7, |old| old.id),
            name: name.clone(),
            revision: old.as_ref().map_or(1, |old| old.revision + 1),
            table_count: next.tables.len() as u64,
            rows: next.tables.iter().map(StoredTable::rows).sum(),
            bytes: next.tables.iter().map(StoredTable::bytes).sum(),
            source: next.source.clone(),
            created_at: old.map_or(now, |old| old.created_at),
            updated_at: now,
        };
        tx.save_dataset(*workspace, &StoredDataset { summary, folder: hold.folder.clone(), manifest }).await?;
        Ok(tx.commit().await.map(|()| true)?)
    }
}
