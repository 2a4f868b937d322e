//! Holds a caller against one pipeline: its visibility, their share of it, and its edit lock.

use uuid::Uuid;

use super::{Editor, Error, Principal, Rank, Result, Service};
use crate::model::account::{ResourceKind, ResourceLink, Role};
use crate::model::job::SavedJob;
use crate::model::pipeline::PipelineSummary;
use crate::model::sharing::{Footing, PipelineAction, ShareRole};
use crate::store::Db;

const HIDDEN_NAME: &str = "(private)";

pub(super) fn footing(caller: &Principal, pipeline: &PipelineSummary, share: Option<ShareRole>) -> Footing {
    Footing {
        role: caller.role,
        is_owner: pipeline.owner.id == caller.actor.id,
        visibility: pipeline.visibility,
        share,
    }
}

async fn footing_on(db: &mut Db, caller: &Principal, pipeline: Uuid) -> Result<Option<Footing>> {
    if caller.role == Role::Admin {
        return Ok(Some(Footing { role: caller.role, is_owner: false, visibility: Default::default(), share: None }));
    }
    let footing = db.footing(pipeline, caller.actor.id, caller.role).await?;
    Ok(footing.filter(|footing| footing.allows(PipelineAction::View)))
}

/// `None` for a pipeline that the caller does not see.
pub(super) async fn check(db: &mut Db, caller: &Principal, pipeline: Uuid) -> Result<Option<Footing>> {
    match footing_on(db, caller, pipeline).await? {
        Some(footing) if !footing.meets(caller.need) => {
            Err(Error::Forbidden("the caller's share of this pipeline does not allow it".into()))
        }
        footing => Ok(footing),
    }
}

pub(super) fn check_governs(pipeline: &PipelineSummary) -> Result<()> {
    let refusal = || Error::Forbidden("only the pipeline's owner and admins can delete or share it".into());
    pipeline.allowed_actions.contains(&PipelineAction::Share).then_some(()).ok_or_else(refusal)
}

pub(super) fn check_unlocked(caller: &Principal, pipeline: &PipelineSummary) -> Result<()> {
    match &pipeline.lock {
        Some(lock) if lock.holder.id != caller.actor.id => Err(Error::Locked(Box::new(lock.clone()))),
        _ => Ok(()),
    }
}

/// A lock lasts only while its holder may edit.
pub(super) async fn drop_void_lock(db: &mut Db, workspace: Uuid, pipeline: &mut PipelineSummary) -> Result<()> {
    let Some(holder) = pipeline.lock.as_ref().map(|lock| lock.holder.id) else { return Ok(()) };
    let role = match db.member(workspace, &holder.to_string()).await? {
        Some(member) => Some(member.role),
        None => db.api_key(workspace, &holder.to_string()).await?.map(|key| key.role),
    };
    let footing = if let Some(role) = role { db.footing(pipeline.id, holder, role).await? } else { None };
    pipeline.lock.take_if(|_| !footing.is_some_and(|footing| footing.allows(PipelineAction::Edit)));
    Ok(())
}

/// A job's sync state is also that of the pipeline that has the job.
pub(super) async fn check_state_of(db: &mut Db, caller: &Principal, job: &SavedJob) -> Result<()> {
    for (user, _) in db.job_uses(job.id).await?.into_iter().filter(|(user, _)| user.active && job.has_sync_state) {
        let refusal = || Error::Forbidden("the job's sync state belongs to a private pipeline".into());
        check(db, caller, user.id).await?.ok_or_else(refusal)?;
    }
    Ok(())
}

/// For a change that reaches the pipeline through a saved job.
pub(super) async fn check_editable(db: &mut Db, caller: &Principal, pipeline: &mut PipelineSummary) -> Result<()> {
    drop_void_lock(db, caller.workspace, pipeline).await?;
    match footing_on(db, caller, pipeline.id).await?.is_some_and(|footing| footing.meets(Editor::NEED)) {
        true => check_unlocked(caller, pipeline),
        false => Err(Error::Forbidden("a private pipeline that the caller can't edit uses this job".into())),
    }
}

pub(super) async fn shown_name(db: &mut Db, caller: &Principal, pipeline: Uuid, name: String) -> Result<String> {
    Ok(footing_on(db, caller, pipeline).await?.map_or_else(|| HIDDEN_NAME.into(), |_| name))
}

/// Fails unless there are no `users`, and names only those that the caller sees.
pub(super) async fn check_unused(db: &mut Db, caller: &Principal, mut users: Vec<ResourceLink>) -> Result<()> {
    for user in users.iter_mut().filter(|user| user.kind == ResourceKind::Pipeline) {
        if footing_on(db, caller, user.id).await?.is_none() {
            (user.id, user.name) = (Uuid::nil(), HIDDEN_NAME.into());
        }
    }
    if users.is_empty() { Ok(()) } else { Err(super::Conflict::InUse(users).into()) }
}

impl Service {
    /// Lets a share stand in for a role, on the pipeline or run that a request names. The use case checks it again.
    pub async fn with_share(&self, caller: Principal, kind: ResourceKind, key: &str) -> Result<Principal> {
        if caller.role >= Role::Integrator {
            return Ok(caller);
        }
        let mut db = self.store.read().await?;
        let pipeline = match (kind, key.parse()) {
            (ResourceKind::Run, Ok(run)) => db.run(caller.workspace, run).await?.and_then(|run| run.pipeline_id),
            (ResourceKind::Pipeline, _) => db.pipeline(caller.workspace, key).await?.map(|found| found.summary.id),
            _ => None,
        };
        let Some(pipeline) = pipeline else { return Ok(caller) };
        Ok(Principal {
            share: footing_on(&mut db, &caller, pipeline).await?.and_then(|footing| footing.share),
            ..caller
        })
    }
}
