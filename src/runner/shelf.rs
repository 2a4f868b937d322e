//! Keeps the rows that a step sets aside.

use async_trait::async_trait;

use crate::engine::aside::Shelf;
use crate::engine::{Error, Result};
use crate::model::aside::AsideRow;
use crate::store::{self, Lease, Store, Tx};

pub struct StepShelf {
    pub store: Store,
    pub lease: Lease,
    pub step: String,
    /// Whether an earlier worker or attempt may have put rows here.
    pub resumed: bool,
}

impl StepShelf {
    async fn write(&self, change: impl AsyncFnOnce(&mut Tx) -> store::Result<()>) -> Result<()> {
        let write = async {
            let mut tx = self.store.write().await?;
            if !tx.holds_lease(self.lease).await? {
                return Ok(Err(Error::fenced()));
            }
            change(&mut tx).await?;
            tx.commit().await.map(Ok)
        };
        write.await.map_err(|error| Error::refused(format!("the rows that were set aside can't be kept: {error}")))?
    }
}

#[async_trait]
impl Shelf for StepShelf {
    async fn clear(&self, into: &str) -> Result<()> {
        match self.resumed {
            true => self.write(async |tx| tx.delete_aside_rows(self.lease.run, &self.step, into).await).await,
            false => Ok(()),
        }
    }

    async fn put(&self, into: &str, rows: Vec<AsideRow>) -> Result<()> {
        self.write(async |tx| tx.insert_aside_rows(self.lease.run, &self.step, into, &rows).await).await
    }
}
