//! Keeps streams' states in the service's own database, for destinations that can't.

use async_trait::async_trait;
use uuid::Uuid;

use crate::engine::checkpoint::{REPAIR_OWNER, States, states_of};
use crate::engine::destination::{Checkpoint, Claim};
use crate::engine::keeper::Keeper;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::sync_record::StateKey;
use crate::store::{self, KeptOutcome, KeptStream, Store, Tx};

#[derive(Clone)]
pub struct StoreKeeper {
    pub store: Store,
    /// The states go when the step's pipeline or job does.
    pub step: StateKey,
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        Self::new(ErrorKind::Network, format!("the service's own database failed: {error}"))
    }
}

fn kept<'a>(site: &'a str, claim: &'a Claim, stream: &'a str) -> KeptStream<'a> {
    KeptStream { site, owner: &claim.owner, stream, fence: claim.fence }
}

async fn intend(
    tx: &mut Tx,
    stream: KeptStream<'_>,
    (run, intent): (Uuid, &str),
    outcome: Option<(u64, &Checkpoint)>,
) -> Result<()> {
    let ledger = outcome.and_then(|(_, checkpoint)| Some((Uuid::now_v7(), checkpoint.ledger.as_ref()?)));
    let outcome = outcome.map(|(rows_written, own)| KeptOutcome {
        run,
        rows_written,
        note: &own.note,
        ledger: ledger.map(|(id, _)| id),
    });
    if !tx.intend(stream, intent, outcome).await? {
        return Err(Error::fenced());
    }
    let Some((id, ledger)) = ledger else { return Ok(()) };
    for (part, hashes) in ledger.parts() {
        tx.keep_ledger_part(stream, id, part, hashes?).await?;
    }
    Ok(())
}

/// For a publish that commits in this same transaction.
pub async fn record(tx: &mut Tx, site: &str, claim: &Claim, stream: &str, outcome: (u64, &Checkpoint)) -> Result<()> {
    intend(tx, kept(site, claim, stream), (claim.run, ""), Some(outcome)).await?;
    Ok(tx.conclude(kept(site, claim, stream), true).await?)
}

#[async_trait]
impl Keeper for StoreKeeper {
    async fn states(&self, site: &str, claim: &Claim) -> Result<States> {
        Ok(states_of(&claim.owner, self.store.read().await?.kept_states(site, &claim.owner, REPAIR_OWNER).await?))
    }

    async fn ledger_part(&self, site: &str, claim: &Claim, stream: &str, part: u32) -> Result<Vec<u8>> {
        Ok(self.store.read().await?.kept_ledger_part(kept(site, claim, stream), part).await?)
    }

    async fn claim(&self, site: &str, claim: &Claim, streams: &[String]) -> Result<()> {
        let mut tx = self.store.write().await?;
        tx.claim_kept((site, &claim.owner, claim.fence), self.step, streams).await?;
        Ok(tx.commit().await?)
    }

    async fn intents(&self, site: &str, claim: &Claim) -> Result<Vec<(String, String)>> {
        Ok(self.store.read().await?.kept_intents(site, &claim.owner, claim.fence).await?)
    }

    async fn intend(
        &self,
        site: &str,
        claim: &Claim,
        stream: &str,
        intent: &str,
        outcome: Option<(u64, &Checkpoint)>,
    ) -> Result<()> {
        let mut tx = self.store.write().await?;
        intend(&mut tx, kept(site, claim, stream), (claim.run, intent), outcome).await?;
        Ok(tx.commit().await?)
    }

    async fn conclude(&self, site: &str, claim: &Claim, stream: &str, happened: bool) -> Result<()> {
        let mut tx = self.store.write().await?;
        tx.conclude(kept(site, claim, stream), happened).await?;
        Ok(tx.commit().await?)
    }
}
