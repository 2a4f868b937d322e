//! Named tables that the service keeps, as Parquet files and a manifest.
//!
//! No file ever changes. A revision is a manifest, and the store says which one is current. So a commit is one
//! transaction, and a reader keeps its whole revision for as long as it holds it.

mod destination;
mod export;
mod hold;
mod manifest;
mod merge;
mod parts;
mod publish;
mod source;
mod sweep;

use std::sync::Arc;

use sha2::{Digest, Sha256};
use uuid::Uuid;

pub use self::destination::Dump;
use self::hold::Hold;
use self::manifest::Manifest;
pub use self::manifest::StoredTable;
pub use self::source::Tables;
use crate::connectors::Storage;
use crate::engine::Result;
use crate::engine::catalog::{Capabilities, Medium};
use crate::store::{Store, StoredDataset, Tx};

pub static CAPABILITIES: Capabilities = Capabilities::plain("a dataset", Medium::Dataset);

#[derive(Clone)]
pub struct Datasets {
    store: Store,
    storage: Storage,
}

/// One revision of a dataset, or the place for one that is not there.
pub struct Revision {
    datasets: Datasets,
    workspace: Uuid,
    name: String,
    hold: Hold,
    pub stored: Option<StoredDataset>,
    pub manifest: Arc<Manifest>,
}

/// It follows from the name, so that two who make a dataset at once write to one place.
fn folder_of(workspace: Uuid, name: &str) -> String {
    hex::encode(&Sha256::digest(format!("{workspace}/{name}"))[..16])
}

fn site_of(folder: &str) -> String {
    format!("dataset {folder}")
}

impl Datasets {
    pub fn new(store: Store, storage: Storage) -> Self {
        Self { store, storage }
    }

    /// `key` is a name, or the id of a dataset that is there.
    pub async fn open(&self, workspace: Uuid, key: &str) -> Result<Revision> {
        let mut tx = self.store.write().await?;
        // A commit takes this lock too, so its sweep sees every hold on the revision that it replaced.
        tx.lock_workspace(workspace).await?;
        let stored = tx.dataset(workspace, key).await?;
        let name = stored.as_ref().map_or(key, |stored| &stored.summary.name).to_owned();
        let held = stored.as_ref().map(|stored| stored.manifest.as_str());
        let hold = Hold::take(self, &mut tx, folder_of(workspace, &name), held).await?;
        tx.commit().await?;
        let manifest = match held {
            Some(key) => self.manifest(&hold.folder, key).await?,
            None => Manifest::default(),
        };
        Ok(Revision { datasets: self.clone(), workspace, name, hold, stored, manifest: Arc::new(manifest) })
    }

    async fn manifest(&self, folder: &str, key: &str) -> Result<Manifest> {
        let bytes = self.storage.get(&format!("{folder}/{key}")).await;
        Manifest::read(&bytes.map_err(|error| error.context("the dataset's manifest can't be read"))?)
    }

    /// Its files go with the next `sweep`, or when their last reader is done.
    pub async fn delete(&self, tx: &mut Tx, dataset: &StoredDataset) -> Result<()> {
        tx.delete_dataset(dataset.summary.id).await?;
        tx.forget_site(&site_of(&dataset.folder)).await?;
        Ok(tx.insert_hold(Uuid::now_v7(), &dataset.folder, None, Default::default()).await?)
    }
}

impl Revision {
    async fn latest(&self) -> Result<Self> {
        self.datasets.open(self.workspace, &self.name).await
    }
}
