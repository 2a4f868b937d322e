//! Making, changing, rotating and revoking shared endpoints.

use uuid::Uuid;

use super::credentials::{digest, random_bytes, random_text};
use super::pipelines::{find, lock, subject};
use super::{Caller, Error, Integrator, Principal, Result, Service, Viewer};
use crate::model::fault::Fault;
use crate::model::hook::{DEFAULT_RATE_LIMIT, EndpointChange, NewEndpoint, RevealedEndpoint, SharedEndpoint};
use crate::model::list::{ListQuery, NameSort, Page};
use crate::model::pipeline::PipelineSummary;
use crate::model::secret::Secret;
use crate::model::signature::{self, STANDARD_SECRET_RULE, Signature};
use crate::model::{Time, now};
use crate::store::{Db, StoredEndpoint, Tx};

const TOKEN_PREFIX: &str = "hook_";
const SHOWN_CHARS: usize = 11;

async fn find_endpoint(db: &mut Db, pipeline: &PipelineSummary, key: &str) -> Result<StoredEndpoint> {
    db.endpoint(pipeline.id, key).await?.ok_or_else(|| Error::not_found("endpoint", key))
}

fn check_expiry(expires_at: Option<Time>) -> Result<(), Fault> {
    if expires_at.is_some_and(|expiry| expiry <= now()) {
        Err(Fault::new("/expires_at", "this time has passed"))
    } else {
        Ok(())
    }
}

/// Gives the signature a secret if it needs one, and returns that.
fn complete(signature: &mut Signature) -> Result<Option<Secret>> {
    if let Signature::StandardWebhooks { secret: Some(secret) } = signature {
        signature::standard_key(secret).ok_or_else(|| Fault::new("/signature/secret", STANDARD_SECRET_RULE))?;
    }
    match signature.secret_mut().filter(|secret| secret.is_none()) {
        Some(missing) => Ok(Some(missing.insert(signature::standard_secret(random_bytes()?)).clone())),
        None => Ok(None),
    }
}

/// Returns the token.
fn new_token(stored: &mut StoredEndpoint) -> Result<String> {
    let token = format!("{TOKEN_PREFIX}{}", random_text::<32>()?);
    (stored.digest, stored.endpoint.prefix) = (digest(&token), token[..SHOWN_CHARS].to_owned());
    Ok(token)
}

async fn save(
    mut tx: Tx,
    caller: &Principal,
    pipeline: &PipelineSummary,
    stored: StoredEndpoint,
    happened: &str,
) -> Result<RevealedEndpoint> {
    let name = &stored.endpoint.name;
    tx.save_endpoint(&stored).await.map_err(Error::or_name_taken("endpoint", name))?;
    caller.commit(tx, subject(pipeline), happened, Some(name.clone())).await?;
    Ok(RevealedEndpoint { endpoint: stored.shown(), url: None, token: None, signing_secret: None })
}

impl Service {
    pub async fn list_endpoints(
        &self,
        caller: &Caller<Viewer>,
        key: &str,
        query: &ListQuery<NameSort>,
    ) -> Result<Page<SharedEndpoint>> {
        let mut db = self.store.read().await?;
        let pipeline = find(&mut db, caller, key).await?;
        Ok(db.list_endpoints(pipeline.summary.id, query).await?)
    }

    pub async fn shared_endpoint(&self, caller: &Caller<Viewer>, key: &str, endpoint: &str) -> Result<SharedEndpoint> {
        let mut db = self.store.read().await?;
        let pipeline = find(&mut db, caller, key).await?;
        Ok(find_endpoint(&mut db, &pipeline.summary, endpoint).await?.shown())
    }

    /// The edit lock does not guard endpoints, since a token that has leaked must be revoked at once.
    async fn edit_endpoints(&self, caller: &Principal, key: &str) -> Result<(Tx, PipelineSummary)> {
        let mut tx = self.edit(caller).await?;
        let pipeline = lock(&mut tx, caller, key).await?;
        Ok((tx, pipeline.summary))
    }

    pub async fn create_endpoint(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        new: NewEndpoint,
    ) -> Result<RevealedEndpoint> {
        let (tx, pipeline) = self.edit_endpoints(caller, key).await?;
        check_expiry(new.expires_at)?;
        let endpoint = SharedEndpoint {
            id: Uuid::now_v7(),
            name: new.name,
            prefix: String::new(),
            expires_at: new.expires_at,
            rate_limit: new.rate_limit.unwrap_or(DEFAULT_RATE_LIMIT),
            signature: new.signature.unwrap_or(Signature::None),
            use_count: 0,
            last_used_at: None,
            created_at: now(),
        };
        let mut stored = StoredEndpoint {
            endpoint,
            workspace: caller.workspace,
            pipeline: pipeline.id,
            digest: String::new(),
            limited_until: None,
        };
        let (signing_secret, token) = (complete(&mut stored.endpoint.signature)?, Some(new_token(&mut stored)?));
        Ok(RevealedEndpoint { token, signing_secret, ..save(tx, caller, &pipeline, stored, "endpoint_created").await? })
    }

    pub async fn update_endpoint(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        endpoint: &str,
        change: EndpointChange,
    ) -> Result<RevealedEndpoint> {
        let (mut tx, pipeline) = self.edit_endpoints(caller, key).await?;
        let stored = find_endpoint(&mut tx, &pipeline, endpoint).await?;
        check_expiry(change.expires_at.flatten())?;
        let old = stored.endpoint;
        let mut endpoint = SharedEndpoint {
            name: change.name.unwrap_or(old.name),
            expires_at: change.expires_at.unwrap_or(old.expires_at),
            rate_limit: change.rate_limit.unwrap_or(old.rate_limit),
            signature: change.signature.unwrap_or(old.signature),
            ..old
        };
        let signing_secret = complete(&mut endpoint.signature)?;
        Ok(RevealedEndpoint {
            signing_secret,
            ..save(tx, caller, &pipeline, StoredEndpoint { endpoint, ..stored }, "endpoint_updated").await?
        })
    }

    /// The old token stops working at once.
    pub async fn rotate_endpoint(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        endpoint: &str,
    ) -> Result<RevealedEndpoint> {
        let (mut tx, pipeline) = self.edit_endpoints(caller, key).await?;
        let mut stored = find_endpoint(&mut tx, &pipeline, endpoint).await?;
        let token = Some(new_token(&mut stored)?);
        Ok(RevealedEndpoint { token, ..save(tx, caller, &pipeline, stored, "endpoint_rotated").await? })
    }

    /// The calls that it has accepted still run.
    pub async fn revoke_endpoint(&self, caller: &Caller<Integrator>, key: &str, endpoint: &str) -> Result<()> {
        let (mut tx, pipeline) = self.edit_endpoints(caller, key).await?;
        let SharedEndpoint { id, name, .. } = find_endpoint(&mut tx, &pipeline, endpoint).await?.endpoint;
        tx.delete_endpoint(id).await?;
        caller.commit(tx, subject(&pipeline), "endpoint_revoked", Some(name)).await
    }
}
