use chrono::TimeDelta;
use uuid::Uuid;

use super::audit::Subject;
use super::credentials::{digest, random_text};
use super::{Admin, Caller, Error, Principal, Result, Service};
use crate::model::account::{Actor, ActorKind, ApiKey, CreatedApiKey, NewApiKey, ResourceKind, RoleFilter};
use crate::model::fault::Fault;
use crate::model::list::{ListQuery, NameSort, Page};
use crate::model::now;
use crate::store::Db;

pub(super) const KEY_PREFIX: &str = "acq_";
const SHOWN_CHARS: usize = 10;
/// Noting every use would turn each read into a write.
const LAST_USE_PRECISION: TimeDelta = TimeDelta::minutes(1);

fn subject(key: &ApiKey) -> Subject<'_> {
    Subject(ResourceKind::ApiKey, key.id, &key.name)
}

async fn find(db: &mut Db, caller: &Principal, key: &str) -> Result<ApiKey> {
    db.api_key(caller.workspace, key).await?.ok_or_else(|| Error::not_found("API key", key))
}

impl Service {
    pub(super) async fn key_principal(&self, secret: &str) -> Result<Principal> {
        let (workspace, key) =
            self.store.read().await?.api_key_by_digest(&digest(secret)).await?.ok_or(Error::InvalidToken)?;
        if key.last_used_at.is_none_or(|used| now() - used > LAST_USE_PRECISION) {
            let mut tx = self.store.write().await?;
            tx.touch_api_key(key.id).await?;
            tx.commit().await?;
        }
        let actor = Actor { kind: ActorKind::ApiKey, id: key.id, name: key.name };
        Ok(Principal::new(actor, workspace, key.role))
    }

    pub async fn list_api_keys(
        &self,
        caller: &Caller<Admin>,
        query: &ListQuery<NameSort>,
        filter: &RoleFilter,
    ) -> Result<Page<ApiKey>> {
        Ok(self.store.read().await?.list_api_keys(caller.workspace, query, filter).await?)
    }

    pub async fn api_key(&self, caller: &Caller<Admin>, key: &str) -> Result<ApiKey> {
        find(&mut self.store.read().await?, caller, key).await
    }

    pub async fn create_api_key(&self, caller: &Caller<Admin>, new: NewApiKey) -> Result<CreatedApiKey> {
        let NewApiKey { name, role, expires_at } = new;
        if expires_at.is_some_and(|expiry| expiry <= now()) {
            return Err(Fault::new("/expires_at", "this time has passed").into());
        }
        let key = format!("{KEY_PREFIX}{}", random_text::<32>()?);
        let prefix = key[..SHOWN_CHARS].to_owned();
        let details =
            ApiKey { id: Uuid::now_v7(), name, role, prefix, created_at: now(), expires_at, last_used_at: None };
        let mut tx = self.edit(caller).await?;
        tx.insert_api_key(caller.workspace, &details, &digest(&key))
            .await
            .map_err(Error::or_name_taken("key", &details.name))?;
        caller.commit(tx, subject(&details), "created", Some(format!("as {role}"))).await?;
        Ok(CreatedApiKey { details, key })
    }

    pub async fn revoke_api_key(&self, caller: &Caller<Admin>, key: &str) -> Result<()> {
        let mut tx = self.edit(caller).await?;
        let key = find(&mut tx, caller, key).await?;
        tx.delete_api_key(key.id).await?;
        caller.commit(tx, subject(&key), "revoked", None).await
    }
}
