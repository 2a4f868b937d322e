//! Deletes the files that no revision and no holder needs.

use std::collections::{BTreeSet, HashSet};

use uuid::Uuid;

use super::Datasets;
use crate::engine::Result;

impl Datasets {
    /// Sweeps each folder in which a hold has ended. After a failure, the next sweep tries again.
    pub async fn sweep(&self) {
        let expired = async { self.store.read().await?.expired_holds().await }.await.unwrap_or_default();
        for holds in expired.chunk_by(|one, other| one.0 == other.0) {
            let ids: Vec<_> = holds.iter().map(|(_, id)| *id).collect();
            if let Err(error) = self.sweep_folder(&holds[0].0, &ids).await {
                tracing::warn!(%error, "a dataset's old files could not be deleted yet");
            }
        }
    }

    async fn sweep_folder(&self, folder: &str, expired: &[Uuid]) -> Result<()> {
        // The listing comes first. The writer of a file in it is then either among the holders, or done.
        let files = self.storage.below(folder).await?;
        let held = self.store.read().await?.held_in(folder).await?;
        let writers: HashSet<_> = held.iter().filter_map(|(id, _)| id.map(|id| id.to_string())).collect();
        let mut needed = HashSet::new();
        for key in held.iter().filter_map(|(_, manifest)| manifest.as_ref()).collect::<BTreeSet<_>>() {
            needed.extend(self.manifest(folder, key).await?.file_keys().chain([key]).cloned());
        }
        let inside = |key: &str| key[folder.len() + 1..].to_owned();
        let writer_of = |key: &str| key.split('/').next().unwrap_or_default().to_owned();
        let is_needed = |key: &String| needed.contains(key) || writers.contains(&writer_of(key));
        let unneeded: Vec<_> = files.into_iter().map(|file| file.key).filter(|key| !is_needed(&inside(key))).collect();
        self.storage.delete(&unneeded).await?;

        let in_use: HashSet<_> = needed.iter().map(|key| writer_of(key)).chain(writers.iter().cloned()).collect();
        let gone: HashSet<_> =
            unneeded.iter().map(|key| writer_of(&inside(key))).chain(expired.iter().map(Uuid::to_string)).collect();
        for writer in gone.difference(&in_use) {
            self.storage.remove_folder(&format!("{folder}/{writer}"), true).await;
        }
        if held.is_empty() {
            self.storage.remove_folder(folder, false).await;
        }
        let mut tx = self.store.write().await?;
        for id in expired {
            tx.delete_hold(*id).await?;
        }
        Ok(tx.commit().await?)
    }
}
