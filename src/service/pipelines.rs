use uuid::Uuid;

use super::audit::{Subject, changed_fields};
use super::validation::overlap_fault;
use super::{
    Caller, Conflict, Editor, Error, Integrator, Pauser, Precondition, Principal, Result, Service, Viewer, access,
    schedules, sync_follow,
};
use crate::jobs::Setting;
use crate::model::account::ResourceKind;
use crate::model::definition::Definition;
use crate::model::list::{ListQuery, Page};
use crate::model::now;
use crate::model::pipeline::{
    DefinitionChange, NewPipeline, Pipeline, PipelineChange, PipelineFilter, PipelineSort, PipelineStatus,
    PipelineSummary,
};
use crate::model::schedule::Schedule;
use crate::model::snapshot::Resolved;
use crate::model::sync_state::SyncDecision;
use crate::store::{Db, Tx};

pub(super) fn subject(pipeline: &PipelineSummary) -> Subject<'_> {
    Subject(ResourceKind::Pipeline, pipeline.id, &pipeline.name)
}

async fn as_seen(db: &mut Db, caller: &Principal, found: Option<Pipeline>, key: &str) -> Result<Pipeline> {
    let missing = || Error::not_found("pipeline", key);
    let mut pipeline = found.ok_or_else(missing)?;
    pipeline.summary.allowed_actions =
        access::check(db, caller, pipeline.summary.id).await?.ok_or_else(missing)?.actions();
    access::drop_void_lock(db, caller.workspace, &mut pipeline.summary).await?;
    Ok(pipeline)
}

/// Also checks that the caller may do with it what the request needs.
pub(super) async fn find(db: &mut Db, caller: &Principal, key: &str) -> Result<Pipeline> {
    let found = db.pipeline(caller.workspace, key).await?;
    as_seen(db, caller, found, key).await
}

/// Like `find`, and makes edits and new runs of the pipeline take turns.
pub(super) async fn lock(tx: &mut Tx, caller: &Principal, key: &str) -> Result<Pipeline> {
    let found = tx.lock_pipeline(caller.workspace, key).await?;
    as_seen(tx, caller, found, key).await
}

pub(super) async fn resolve(db: &mut Db, caller: &Principal, pipeline: &Pipeline) -> Result<Resolved> {
    Ok(db.resolve(caller.workspace, pipeline.summary.id, &pipeline.definition).await?)
}

/// Neither it nor a saved job whose sync state it moves may have an unfinished run, but for those that a pause holds.
pub(super) async fn check_idle(db: &mut Db, resolved: &Resolved) -> Result<()> {
    for lane in resolved.lanes() {
        if let Some(run) = db.runs_in_the_way(lane, 1).await?.pop() {
            return Err(Conflict::RunInProgress(run).into());
        }
    }
    Ok(())
}

pub(super) fn under_definition(error: Error) -> Error {
    error.repointed(|fault| fault.under("/definition"))
}

/// Writes the changed summary, audits, and returns the pipeline as it now reads.
pub(super) async fn save(
    mut tx: Tx,
    caller: &Principal,
    changed: &PipelineSummary,
    happened: &str,
    detail: Option<String>,
) -> Result<Pipeline> {
    tx.update_pipeline(changed).await.map_err(Error::or_name_taken("pipeline", &changed.name))?;
    let saved = find(&mut tx, caller, &changed.id.to_string()).await?;
    caller.commit(tx, subject(changed), happened, detail).await?;
    Ok(saved)
}

impl Service {
    pub(super) async fn edit_pipeline(
        &self,
        caller: &Principal,
        key: &str,
        expected: Precondition,
    ) -> Result<(Tx, Pipeline)> {
        let mut tx = self.edit(caller).await?;
        let pipeline = lock(&mut tx, caller, key).await?;
        access::check_unlocked(caller, &pipeline.summary)?;
        expected.check(&pipeline)?;
        Ok((tx, pipeline))
    }

    pub async fn list_pipelines(
        &self,
        caller: &Caller<Viewer>,
        query: &ListQuery<PipelineSort>,
        filter: &PipelineFilter,
    ) -> Result<Page<PipelineSummary>> {
        let mut db = self.store.read().await?;
        let mut page = db.list_pipelines(caller.sight(), query, filter).await?;
        let shares =
            if caller.sight().limited_to.is_some() { db.shares_of(caller.actor.id).await? } else { Default::default() };
        for pipeline in &mut page.items {
            pipeline.allowed_actions = access::footing(caller, pipeline, shares.get(&pipeline.id).copied()).actions();
            access::drop_void_lock(&mut db, caller.workspace, pipeline).await?;
        }
        Ok(page)
    }

    pub async fn pipeline(&self, caller: &Caller<Viewer>, key: &str) -> Result<Pipeline> {
        find(&mut self.store.read().await?, caller, key).await
    }

    pub async fn create_pipeline(&self, caller: &Caller<Integrator>, new: NewPipeline) -> Result<Pipeline> {
        let mut tx = self.edit(caller).await?;
        let pipeline = self.add_pipeline(&mut tx, caller, new, &Schedule::default(), "created").await?;
        tx.commit().await?;
        Ok(pipeline)
    }

    pub(super) async fn add_pipeline(
        &self,
        tx: &mut Tx,
        caller: &Principal,
        mut new: NewPipeline,
        schedule: &Schedule,
        happened: &str,
    ) -> Result<Pipeline> {
        let nothing = Resolved { owner: Uuid::now_v7(), ..Resolved::default() };
        let resolved = self
            .admit(tx, caller, (&nothing.definition, &nothing), &mut new.definition)
            .await
            .map_err(under_definition)?;
        overlap_fault(&resolved, new.settings.max_concurrent_runs, "/max_concurrent_runs").map_or(Ok(()), Err)?;
        tx.insert_pipeline(caller.workspace, resolved.owner, &new, &caller.actor, schedule)
            .await
            .map_err(Error::or_name_taken("pipeline", &new.name))?;
        tx.insert_version(None, &caller.actor, &new.definition, &resolved).await?;
        let pipeline = find(tx, caller, &resolved.owner.to_string()).await?;
        caller.audit(tx, subject(&pipeline.summary), happened, None).await?;
        Ok(pipeline)
    }

    /// Checks `definition` as the pipeline's next active one, and carries the sync state over to it.
    pub(super) async fn switch_to(
        &self,
        tx: &mut Tx,
        caller: &Principal,
        pipeline: &Pipeline,
        (definition, decision): (&mut Definition, &SyncDecision),
    ) -> Result<Resolved> {
        let old = resolve(tx, caller, pipeline).await?;
        let new = self.admit(tx, caller, (&pipeline.definition, &old), definition).await?;
        schedules::check_unattended(&pipeline.summary.schedule, definition)?;
        check_idle(tx, &old).await?;
        check_idle(tx, &new).await?;
        sync_follow::follow(tx, caller, subject(&pipeline.summary), (&old, &new), decision).await?;
        Ok(new)
    }

    /// Changes the active version in place. Pointers are from the definition.
    pub(super) async fn redefine(
        &self,
        tx: &mut Tx,
        caller: &Principal,
        pipeline: &Pipeline,
        mut definition: Definition,
        decision: &SyncDecision,
    ) -> Result<()> {
        let resolved = self.switch_to(tx, caller, pipeline, (&mut definition, decision)).await?;
        Ok(tx.set_definition(pipeline.summary.version, &definition, &resolved).await?)
    }

    pub async fn update_pipeline(
        &self,
        caller: &Caller<Editor>,
        key: &str,
        change: PipelineChange,
        expected: Precondition,
    ) -> Result<Pipeline> {
        let (mut tx, pipeline) = self.edit_pipeline(caller, key, expected).await?;
        if change.visibility.is_some_and(|visibility| visibility != pipeline.summary.visibility) {
            access::check_governs(&pipeline.summary)?;
        }
        if change.max_concurrent_runs.is_some_and(|most| most != pipeline.summary.max_concurrent_runs) {
            let resolved = resolve(&mut tx, caller, &pipeline).await?;
            overlap_fault(&resolved, change.max_concurrent_runs, "/max_concurrent_runs").map_or(Ok(()), Err)?;
            check_idle(&mut tx, &resolved).await?;
        }
        let detail = changed_fields([
            ("name", change.name.is_some()),
            ("description", change.description.is_some()),
            ("log", change.log.is_some()),
            ("timeout", change.timeout.is_some()),
            ("max_concurrent_runs", change.max_concurrent_runs.is_some()),
            ("visibility", change.visibility.is_some()),
        ]);
        let old = pipeline.summary;
        let changed = PipelineSummary {
            name: change.name.unwrap_or(old.name),
            description: change.description.unwrap_or(old.description),
            log: change.log.unwrap_or(old.log),
            timeout: change.timeout.unwrap_or(old.timeout),
            max_concurrent_runs: change.max_concurrent_runs.unwrap_or(old.max_concurrent_runs),
            visibility: change.visibility.unwrap_or(old.visibility),
            ..old
        };
        save(tx, caller, &changed, "updated", detail).await
    }

    pub async fn set_definition(
        &self,
        caller: &Caller<Editor>,
        key: &str,
        DefinitionChange { definition, decision }: DefinitionChange,
        expected: Precondition,
    ) -> Result<Pipeline> {
        let (mut tx, old) = self.edit_pipeline(caller, key, expected).await?;
        self.redefine(&mut tx, caller, &old, definition, &decision).await?;
        save(tx, caller, &old.summary, "definition_changed", Some(format!("version {}", old.summary.version))).await
    }

    /// Its schedule goes on from now, and what a pause has held is let go.
    pub async fn publish_pipeline(
        &self,
        caller: &Caller<Editor>,
        key: &str,
        expected: Precondition,
    ) -> Result<Pipeline> {
        let (mut tx, old) = self.edit_pipeline(caller, key, expected).await?;
        let resolved = resolve(&mut tx, caller, &old).await?;
        Error::unless_empty(self.faults_of(&mut tx, caller, &resolved, Setting::Pipeline).await?)
            .map_err(under_definition)?;
        schedules::check_unattended(&old.summary.schedule, &old.definition).map_err(under_definition)?;
        let old = old.summary;
        tx.release_runs(old.id, old.max_concurrent_runs).await?;
        let next_run_at = old.next_run_at.or_else(|| old.schedule.next(now()));
        let published = save(
            tx,
            caller,
            &PipelineSummary { status: PipelineStatus::Active, next_run_at, ..old },
            "published",
            None,
        )
        .await;
        self.runner.wake();
        published
    }

    /// It is no edit, so an edit lock does not stand in its way.
    pub async fn pause_pipeline(&self, caller: &Caller<Pauser>, key: &str, expected: Precondition) -> Result<Pipeline> {
        let mut tx = self.edit(caller).await?;
        let old = lock(&mut tx, caller, key).await?;
        expected.check(&old)?;
        if old.summary.status == PipelineStatus::Draft {
            return Err(Conflict::WrongStatus("a draft has not been published, so it can't be paused".into()).into());
        }
        tx.hold_runs(old.summary.id).await?;
        let paused = save(
            tx,
            caller,
            &PipelineSummary { status: PipelineStatus::Paused, next_run_at: None, ..old.summary },
            "paused",
            None,
        )
        .await;
        self.runner.wake();
        paused
    }

    /// Its versions, endpoints and runs go with it, and its saved jobs stay.
    pub async fn delete_pipeline(&self, caller: &Caller<Integrator>, key: &str, expected: Precondition) -> Result<()> {
        let (mut tx, pipeline) = self.edit_pipeline(caller, key, expected).await?;
        access::check_governs(&pipeline.summary)?;
        let resolved = resolve(&mut tx, caller, &pipeline).await?;
        check_idle(&mut tx, &resolved).await?;
        // Its caller was told that it would run.
        if let Some(run) = tx.held_run(pipeline.summary.id).await? {
            return Err(Conflict::RunInProgress(run).into());
        }
        tx.delete_pipeline(pipeline.summary.id).await?;
        caller.commit(tx, subject(&pipeline.summary), "deleted", None).await
    }
}
