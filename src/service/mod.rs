//! Use cases. Each takes a caller of the role that it needs, checks, writes and audits in one transaction.

mod access;
mod api_keys;
mod aside_rows;
mod audit;
mod bundles;
mod caller;
mod connections;
mod credentials;
mod datasets;
mod error;
mod etag;
mod events;
mod history;
mod hook_calls;
mod hooks;
mod inspection;
mod jobs;
mod members;
mod notifications;
mod passwords;
mod pipelines;
mod runs;
mod schedules;
mod sessions;
mod shares;
mod steps;
mod sync_follow;
mod sync_state;
mod tickets;
mod uploads;
mod validation;
mod versions;
mod workspaces;

use std::sync::Arc;

pub use self::caller::{Admin, Caller, Editor, Integrator, Pauser, Principal, Rank, Runner, Viewer};
use self::credentials::AccessTokens;
pub use self::error::{Conflict, Error, Result};
pub use self::etag::{Precondition, Tagged};
pub use self::events::Follower;
pub use self::hook_calls::HookCall;
pub use self::inspection::page_of;
pub use self::passwords::Accounts;
pub use self::sessions::Origin;
pub use self::validation::{Malformed, Part};
use crate::jobs::Workshop;
use crate::runner;
use crate::store::{Store, Tx};

/// What has runs and sync state, by its id or name.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Pipeline(&'a str),
    Job(&'a str),
}

pub struct Service {
    store: Store,
    workshop: Arc<Workshop>,
    runner: Arc<runner::Runner>,
    accounts: Accounts,
    access_tokens: AccessTokens,
    /// Held while schedules are being fired, which may take longer than a tick.
    firing: tokio::sync::Mutex<()>,
    uploads: uploads::Uploads,
}

impl Service {
    pub fn new(
        store: Store,
        workshop: Arc<Workshop>,
        runner: Arc<runner::Runner>,
        access_token_seconds: u32,
        max_upload_bytes: u64,
    ) -> anyhow::Result<Self> {
        let access_tokens = AccessTokens::new(store.keys(), access_token_seconds)?;
        Ok(Self {
            accounts: Accounts::new(store.clone()),
            store,
            workshop,
            runner,
            access_tokens,
            firing: Default::default(),
            uploads: uploads::Uploads::new(max_upload_bytes),
        })
    }

    pub fn accounts(&self) -> &Accounts {
        &self.accounts
    }

    /// Whether this process should be sent requests.
    pub async fn check_ready(&self) -> Result<()> {
        if self.runner.is_draining() {
            return Err(Error::Unavailable("the service is stopping"));
        }
        self.store.ping().await.map_err(|_| Error::Unavailable("the service's database does not answer"))
    }

    /// A transaction in which no other edit of the caller's workspace runs.
    async fn edit(&self, caller: &Principal) -> Result<Tx> {
        let mut tx = self.store.write().await?;
        tx.lock_workspace(caller.workspace).await?;
        Ok(tx)
    }
}
