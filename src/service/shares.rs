//! Sharing a pipeline with members, and its edit lock.

use chrono::TimeDelta;

use super::pipelines::{find, lock, subject};
use super::{Admin, Caller, Editor, Error, Integrator, Result, Service, Viewer, access};
use crate::model::fault::Fault;
use crate::model::list::{ListQuery, NameSort, Page};
use crate::model::now;
use crate::model::sharing::{EditLock, LockRequest, LockState, NewShare, Share};

const LOCK_SECONDS: u32 = 300;

impl Service {
    pub async fn list_shares(
        &self,
        caller: &Caller<Viewer>,
        key: &str,
        query: &ListQuery<NameSort>,
    ) -> Result<Page<Share>> {
        let mut db = self.store.read().await?;
        let pipeline = find(&mut db, caller, key).await?;
        Ok(db.list_shares(pipeline.summary.id, query).await?)
    }

    /// Replaces any share that the member has.
    pub async fn share_pipeline(&self, caller: &Caller<Integrator>, key: &str, new: NewShare) -> Result<Share> {
        let mut tx = self.edit(caller).await?;
        let pipeline = lock(&mut tx, caller, key).await?.summary;
        access::check_governs(&pipeline)?;
        let member = tx
            .member(caller.workspace, &new.member)
            .await?
            .ok_or_else(|| Fault::new("/member", "the workspace has no such member"))?;
        let share = Share { member_id: member.id, email: member.email, role: new.role, created_at: now() };
        tx.save_share(caller.workspace, pipeline.id, &share).await?;
        caller
            .commit(tx, subject(&pipeline), "shared", Some(format!("with {} as {}", share.email, share.role)))
            .await?;
        Ok(share)
    }

    pub async fn unshare_pipeline(&self, caller: &Caller<Integrator>, key: &str, member: &str) -> Result<()> {
        let (mut tx, missing) = (self.edit(caller).await?, || Error::not_found("share with", member));
        let pipeline = lock(&mut tx, caller, key).await?.summary;
        access::check_governs(&pipeline)?;
        let member = tx.member(caller.workspace, member).await?.ok_or_else(missing)?;
        tx.delete_share(pipeline.id, member.id).await?.then_some(()).ok_or_else(missing)?;
        caller.commit(tx, subject(&pipeline), "unshared", Some(format!("with {}", member.email))).await
    }

    pub async fn edit_lock(&self, caller: &Caller<Viewer>, key: &str) -> Result<LockState> {
        Ok(LockState { lock: find(&mut self.store.read().await?, caller, key).await?.summary.lock })
    }

    /// Its holder renews it with the same call.
    pub async fn take_edit_lock(&self, caller: &Caller<Editor>, key: &str, request: LockRequest) -> Result<LockState> {
        let (mut tx, now) = (self.store.write().await?, now());
        let pipeline = lock(&mut tx, caller, key).await?.summary;
        access::check_unlocked(caller, &pipeline)?;
        let expires_at = now + TimeDelta::seconds(request.seconds.unwrap_or(LOCK_SECONDS).into());
        let held = EditLock {
            holder: caller.actor.clone(),
            taken_at: pipeline.lock.map_or(now, |held| held.taken_at),
            expires_at,
        };
        tx.set_edit_lock(pipeline.id, Some(&held)).await?;
        tx.commit().await?;
        Ok(LockState { lock: Some(held) })
    }

    /// An admin may break another's.
    pub async fn release_edit_lock(&self, caller: &Caller<Editor>, key: &str) -> Result<()> {
        let mut tx = self.store.write().await?;
        let pipeline = lock(&mut tx, caller, key).await?.summary;
        if let Err(locked) = access::check_unlocked(caller, &pipeline) {
            caller.authorize::<Admin>().map_err(|_| locked)?;
            let detail = pipeline.lock.as_ref().map(|held| format!("held by {}", held.holder.name));
            caller.audit(&mut tx, subject(&pipeline), "lock_broken", detail).await?;
        }
        tx.set_edit_lock(pipeline.id, None).await?;
        Ok(tx.commit().await?)
    }
}
