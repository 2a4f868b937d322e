//! Keeps a revision's files, and those that its holder writes, from being swept.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::Datasets;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::{Time, now};
use crate::store::{self, Tx};

/// How long the hold of a dead process lasts.
const LIFETIME: Duration = Duration::from_secs(600);
const RENEWAL: Duration = Duration::from_secs(60);

pub struct Hold {
    id: Uuid,
    pub folder: String,
    datasets: Datasets,
    has_written: AtomicBool,
    runtime: Handle,
    _renewing: AbortOnDropHandle<()>,
}

impl Hold {
    pub async fn take(datasets: &Datasets, tx: &mut Tx, folder: String, manifest: Option<&str>) -> Result<Self> {
        let (id, store) = (Uuid::now_v7(), datasets.store.clone());
        tx.insert_hold(id, &folder, manifest, now() + LIFETIME).await?;
        let renew = async move {
            loop {
                tokio::time::sleep(RENEWAL).await;
                let renewed = async {
                    let mut tx = store.write().await?;
                    tx.extend_hold(id, now() + LIFETIME).await?;
                    tx.commit().await
                };
                renewed
                    .await
                    .unwrap_or_else(|error| tracing::warn!(%error, "the hold on a dataset could not be renewed"));
            }
        };
        let _renewing = AbortOnDropHandle::new(tokio::spawn(renew));
        Ok(Self {
            id,
            folder,
            datasets: datasets.clone(),
            has_written: false.into(),
            runtime: Handle::current(),
            _renewing,
        })
    }

    /// The key, inside the folder, for a new file of the holder's.
    pub fn new_key(&self, extension: &str) -> String {
        self.has_written.store(true, Ordering::Relaxed);
        format!("{}/{}.{extension}", self.id, Uuid::now_v7().simple())
    }

    pub async fn check(&self, tx: &mut Tx) -> Result<()> {
        let lost =
            || Error::new(ErrorKind::Contention, "the work stood still for so long that its files may have been swept");
        tx.extend_hold(self.id, now() + LIFETIME).await?.then_some(()).ok_or_else(lost)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let (id, datasets, has_written) = (self.id, self.datasets.clone(), *self.has_written.get_mut());
        self.runtime.spawn(async move {
            let release = async {
                let mut tx = datasets.store.write().await?;
                let is_idle = !has_written && tx.delete_idle_hold(id).await?;
                tx.extend_hold(id, Time::default()).await?;
                tx.commit().await.map(|()| is_idle)
            };
            match release.await {
                Ok::<_, store::Error>(true) => {}
                Ok(false) => datasets.sweep().await,
                Err(error) => tracing::warn!(%error, "the hold on a dataset stays until it expires"),
            }
        });
    }
}
