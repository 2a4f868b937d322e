//! Keeps the states of streams whose destination has no transaction to keep them in.
//!
//! Such a destination first notes an *intent*, from which it can tell later whether the publish happened. So a
//! checkpoint neither leads its rows nor is lost behind them.

use async_trait::async_trait;

use super::Result;
use super::checkpoint::States;
use super::destination::{Checkpoint, Claim};

/// `site` tells destinations apart.
#[async_trait]
pub trait Keeper: Send + Sync {
    async fn states(&self, site: &str, claim: &Claim) -> Result<States>;

    async fn ledger_part(&self, site: &str, claim: &Claim, stream: &str, part: u32) -> Result<Vec<u8>>;

    /// Raises the fence on these streams and on all earlier ones of the owner.
    async fn claim(&self, site: &str, claim: &Claim, streams: &[String]) -> Result<()>;

    /// The owner's intents that have not been concluded, by stream.
    async fn intents(&self, site: &str, claim: &Claim) -> Result<Vec<(String, String)>>;

    /// Fails behind a later fence. `outcome` has the rows written, and is what holds if the publish happens.
    async fn intend(
        &self,
        site: &str,
        claim: &Claim,
        stream: &str,
        intent: &str,
        outcome: Option<(u64, &Checkpoint)>,
    ) -> Result<()>;

    async fn conclude(&self, site: &str, claim: &Claim, stream: &str, happened: bool) -> Result<()>;
}
