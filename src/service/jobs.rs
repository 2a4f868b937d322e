//! Saved jobs. An edit reaches the pipelines that use the job, so it is under their guards too.

use uuid::Uuid;

use super::audit::Subject;
use super::pipelines::{self, check_idle};
use super::validation::{endpoints, guard_scripts};
use super::{Caller, Error, Integrator, Precondition, Principal, Result, Service, Viewer, access, sync_follow};
use crate::jobs::{Setting, undeclared};
use crate::model::account::{ResourceKind, ResourceLink};
use crate::model::definition::Definition;
use crate::model::fault::Fault;
use crate::model::job::{JobChange, JobFilter, JobUser, Naming, NewJob, SavedJob};
use crate::model::list::{ListQuery, NameSort, Page};
use crate::model::now;
use crate::model::pipeline::{NewPipeline, Pipeline};
use crate::model::snapshot::Resolved;
use crate::model::step::{Action, Step};
use crate::model::sync_record::StateKey;
use crate::model::sync_state::SyncDecision;
use crate::model::variable::Variable;
use crate::store::{Db, Tx};

pub(super) fn subject(job: &SavedJob) -> Subject<'_> {
    Subject(ResourceKind::Job, job.id, &job.spec.name)
}

pub(super) async fn find(db: &mut Db, caller: &Principal, key: &str) -> Result<SavedJob> {
    db.job(caller.workspace, key).await?.ok_or_else(|| Error::not_found("job", key))
}

pub(super) async fn lock(tx: &mut Tx, caller: &Principal, key: &str) -> Result<SavedJob> {
    tx.lock_job(caller.workspace, key).await?.ok_or_else(|| Error::not_found("job", key))
}

/// The pipelines whose active versions have the job, locked so that they start no run.
pub(super) async fn lock_users(tx: &mut Tx, caller: &Principal, job: &SavedJob) -> Result<Vec<Pipeline>> {
    let mut pipelines = Vec::new();
    for (user, _) in tx.job_uses(job.id).await?.into_iter().filter(|(user, _)| user.active) {
        pipelines.extend(tx.lock_pipeline(caller.workspace, &user.id.to_string()).await?);
    }
    Ok(pipelines)
}

/// Those pipelines, for a change that the caller must be free to make to each.
pub(super) async fn edit_users(tx: &mut Tx, caller: &Principal, job: &SavedJob) -> Result<Vec<Resolved>> {
    let mut users = Vec::new();
    for mut pipeline in lock_users(tx, caller, job).await? {
        access::check_editable(tx, caller, &mut pipeline.summary).await?;
        users.push(pipelines::resolve(tx, caller, &pipeline).await?);
    }
    Ok(users)
}

async fn check_unused(db: &mut Db, caller: &Principal, job: &SavedJob) -> Result<()> {
    let link = |(JobUser { id, name, .. }, _)| ResourceLink { kind: ResourceKind::Pipeline, id, name };
    let mut users: Vec<_> = db.job_uses(job.id).await?.into_iter().map(link).collect();
    users.dedup();
    access::check_unused(db, caller, users).await
}

pub(super) async fn remove(tx: &mut Tx, caller: &Principal, job: &SavedJob) -> Result<()> {
    check_unused(tx, caller, job).await?;
    check_idle(tx, &Resolved::alone(job)).await?;
    tx.delete_job(job).await?;
    caller.audit(tx, subject(job), "deleted", None).await
}

/// A job that no transaction has saved yet.
pub(super) fn unsaved(spec: NewJob, state: Option<StateKey>) -> SavedJob {
    let (id, now) = (Uuid::now_v7(), now());
    let state = state.unwrap_or(StateKey { home: id, step: id });
    SavedJob {
        id,
        has_sync_state: spec.job.has_sync_state(),
        spec,
        created_at: now,
        updated_at: now,
        state,
        revision: 1,
    }
}

/// A job that gains sync state goes on from the receipts of the one step that has run it in full so far.
async fn inherited_state(db: &mut Db, job: &SavedJob, users: &[Resolved]) -> Result<StateKey> {
    let runs_job = |user: &Resolved, step: &Step| user.saved.get(&step.name).is_some_and(|link| link.id == job.id);
    let mut keys = Vec::new();
    for user in users {
        keys.extend(user.definition.all_steps().filter(|step| runs_job(user, step)).map(|step| user.state_of(step)));
    }
    Ok(match keys[..] {
        [key] if db.step_sync(job.state).await?.records.is_empty() && db.job_with_state(key).await?.is_none() => key,
        _ => job.state,
    })
}

impl Service {
    pub async fn list_jobs(
        &self,
        caller: &Caller<Viewer>,
        query: &ListQuery<NameSort>,
        filter: &JobFilter,
    ) -> Result<Page<SavedJob>> {
        Ok(self.store.read().await?.list_jobs(caller.workspace, query, filter).await?)
    }

    pub async fn job(&self, caller: &Caller<Viewer>, key: &str) -> Result<SavedJob> {
        find(&mut self.store.read().await?, caller, key).await
    }

    pub async fn list_job_users(
        &self,
        caller: &Caller<Viewer>,
        key: &str,
        query: &ListQuery<NameSort>,
    ) -> Result<Page<JobUser>> {
        let mut db = self.store.read().await?;
        let job = find(&mut db, caller, key).await?;
        Ok(db.list_job_users(caller.sight(), job.id, query).await?)
    }

    /// With pointers from the job.
    pub(super) async fn job_faults(&self, db: &mut Db, caller: &Principal, job: &SavedJob) -> Result<Vec<Fault>> {
        let inline = Resolved { saved: Default::default(), ..Resolved::alone(job) };
        let faults = self.faults_of(db, caller, &inline, Setting::Alone).await?;
        Ok(faults.into_iter().map(|fault| fault.inside("/steps/0", "")).collect())
    }

    async fn write_job(&self, tx: &mut Tx, caller: &Principal, old: &Resolved, job: &SavedJob) -> Result<()> {
        guard_scripts(caller, old, &Resolved::alone(job))?;
        Error::unless_empty(self.job_faults(tx, caller, job).await?)?;
        tx.save_job(caller.workspace, job).await.map_err(Error::or_name_taken("job", &job.spec.name))
    }

    pub(super) async fn add_job(
        &self,
        tx: &mut Tx,
        caller: &Principal,
        spec: NewJob,
        state: Option<StateKey>,
    ) -> Result<SavedJob> {
        let job = unsaved(spec, state);
        self.write_job(tx, caller, &Resolved::default(), &job).await?;
        caller.audit(tx, subject(&job), "created", None).await?;
        Ok(job)
    }

    pub async fn create_job(&self, caller: &Caller<Integrator>, spec: NewJob) -> Result<SavedJob> {
        let mut tx = self.edit(caller).await?;
        let job = self.add_job(&mut tx, caller, spec, None).await?;
        tx.commit().await?;
        Ok(job)
    }

    pub async fn replace_job(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        change: JobChange,
        expected: Precondition,
    ) -> Result<SavedJob> {
        self.update_job(caller, key, expected, &change.decision, |_| change.spec).await
    }

    pub async fn rename_job(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        naming: Naming,
        expected: Precondition,
    ) -> Result<SavedJob> {
        let Naming { name, description } = naming;
        let rename = |old: NewJob| NewJob {
            name: name.unwrap_or(old.name),
            description: description.unwrap_or(old.description),
            ..old
        };
        self.update_job(caller, key, expected, &SyncDecision::default(), rename).await
    }

    async fn update_job(
        &self,
        caller: &Principal,
        key: &str,
        expected: Precondition,
        decision: &SyncDecision,
        change: impl FnOnce(NewJob) -> NewJob,
    ) -> Result<SavedJob> {
        let mut tx = self.edit(caller).await?;
        let old = lock(&mut tx, caller, key).await?;
        expected.check(&old)?;
        let spec = change(old.spec.clone());
        let has_sync_state = spec.job.has_sync_state();
        let mut job = SavedJob { spec, has_sync_state, updated_at: now(), revision: old.revision + 1, ..old };
        if job.spec.name != old.spec.name {
            check_unused(&mut tx, caller, &old).await?;
        }
        let (before, mut users) = (Resolved::alone(&old), Vec::new());
        let changes_work = (&job.spec.job, job.spec.limits) != (&old.spec.job, old.spec.limits);
        if changes_work {
            users = edit_users(&mut tx, caller, &old).await?;
        }
        if job.has_sync_state && !old.has_sync_state {
            job.state = inherited_state(&mut tx, &old, &users).await?;
        }
        self.write_job(&mut tx, caller, &before, &job).await?;
        if changes_work {
            for resolved in users.iter().chain([&before]) {
                check_idle(&mut tx, resolved).await?;
            }
            self.reach_users(&mut tx, caller, &job).await?;
            sync_follow::follow(&mut tx, caller, subject(&job), (&before, &Resolved::alone(&job)), decision).await?;
        }
        caller.commit(tx, subject(&job), "updated", None).await?;
        Ok(job)
    }

    /// Checks the active versions that have the job as it now is, and notes what every version now uses.
    async fn reach_users(&self, tx: &mut Tx, caller: &Principal, job: &SavedJob) -> Result<()> {
        let mut faults = Vec::new();
        for (user, number) in tx.job_uses(job.id).await? {
            let Some(version) = tx.version(user.id, number).await? else { continue };
            let resolved = tx.resolve(caller.workspace, user.id, &version.definition).await?;
            tx.index_version(number, &resolved).await?;
            if user.active {
                let in_user = |fault: Fault| {
                    Fault::new(
                        "",
                        format!("the pipeline \"{}\" would break at {}: {}", user.name, fault.pointer, fault.detail),
                    )
                };
                faults.extend(self.faults_of(tx, caller, &resolved, Setting::Pipeline).await?.into_iter().map(in_user));
            }
        }
        Error::unless_empty(faults)
    }

    pub async fn delete_job(&self, caller: &Caller<Integrator>, key: &str, expected: Precondition) -> Result<()> {
        let mut tx = self.edit(caller).await?;
        let job = lock(&mut tx, caller, key).await?;
        expected.check(&job)?;
        remove(&mut tx, caller, &job).await?;
        Ok(tx.commit().await?)
    }

    /// A draft whose one step runs the job. Each variable that the job needs is declared, for callers to give.
    pub async fn job_to_pipeline(&self, caller: &Caller<Integrator>, key: &str, naming: Naming) -> Result<Pipeline> {
        let mut tx = self.edit(caller).await?;
        let job = lock(&mut tx, caller, key).await?;
        let mut alone = Resolved::alone(&job);
        let endpoints = endpoints(&mut tx, caller, &alone).await?;
        loop {
            let (declared, needed) =
                (alone.definition.variables.len(), undeclared(&alone.definition, &endpoints, &self.workshop));
            alone
                .definition
                .variables
                .extend(needed.into_iter().map(|name| (name, Variable { overridable: true, ..Variable::default() })));
            if alone.definition.variables.len() == declared {
                break;
            }
        }
        let NewJob { name, description, .. } = job.spec;
        let definition = Definition { steps: vec![Step::new(&name, Action::saved(&name))], ..alone.definition };
        let (name, description) = (naming.name.unwrap_or(name), naming.description.unwrap_or(description));
        let new =
            NewPipeline { name, description, settings: Default::default(), visibility: Default::default(), definition };
        let pipeline = self.add_pipeline(&mut tx, caller, new, &Default::default(), "created").await?;
        tx.commit().await?;
        Ok(pipeline)
    }
}
