use uuid::Uuid;

use super::audit::{Subject, changed_fields};
use super::{
    Caller, Conflict, Error, Integrator, Operator, Precondition, Principal, Result, Service, Viewer, sync_follow,
};
use crate::jobs::Setting;
use crate::model::account::ResourceKind;
use crate::model::definition::Definition;
use crate::model::list::{ListQuery, Page};
use crate::model::pipeline::{
    DefinitionChange, NewPipeline, Pipeline, PipelineAction, PipelineChange, PipelineFilter, PipelineSort,
    PipelineStatus, PipelineSummary,
};
use crate::model::snapshot::Resolved;
use crate::model::sync_state::SyncDecision;
use crate::store::{Db, Tx};

pub(super) fn subject(pipeline: &PipelineSummary) -> Subject<'_> {
    Subject(ResourceKind::Pipeline, pipeline.id, &pipeline.name)
}

fn seen_by(caller: &Principal, pipeline: PipelineSummary) -> PipelineSummary {
    PipelineSummary { allowed_actions: PipelineAction::allowed_to(caller.role), ..pipeline }
}

pub(super) async fn find(db: &mut Db, caller: &Principal, key: &str) -> Result<Pipeline> {
    let pipeline = db.pipeline(caller.workspace, key).await?.ok_or_else(|| Error::not_found("pipeline", key))?;
    Ok(Pipeline { summary: seen_by(caller, pipeline.summary), ..pipeline })
}

pub(super) async fn resolve(db: &mut Db, caller: &Principal, pipeline: &Pipeline) -> Result<Resolved> {
    Ok(db.resolve(caller.workspace, pipeline.summary.id, &pipeline.definition).await?)
}

/// Neither it nor a saved job whose sync state it moves may have an unfinished run.
pub(super) async fn check_idle(db: &mut Db, resolved: &Resolved) -> Result<()> {
    for lane in resolved.lanes() {
        if let Some((run, _)) = db.backlog(lane).await? {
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
        let pipeline =
            tx.lock_pipeline(caller.workspace, key).await?.ok_or_else(|| Error::not_found("pipeline", key))?;
        expected.check(&pipeline)?;
        Ok((tx, pipeline))
    }

    pub async fn list_pipelines(
        &self,
        caller: &Caller<Viewer>,
        query: &ListQuery<PipelineSort>,
        filter: &PipelineFilter,
    ) -> Result<Page<PipelineSummary>> {
        let page = self.store.read().await?.list_pipelines(caller.workspace, query, filter).await?;
        Ok(page.map(|pipeline| seen_by(caller, pipeline)))
    }

    pub async fn pipeline(&self, caller: &Caller<Viewer>, key: &str) -> Result<Pipeline> {
        find(&mut self.store.read().await?, caller, key).await
    }

    pub async fn create_pipeline(&self, caller: &Caller<Integrator>, new: NewPipeline) -> Result<Pipeline> {
        let mut tx = self.edit(caller).await?;
        let pipeline = self.add_pipeline(&mut tx, caller, new, "created").await?;
        tx.commit().await?;
        Ok(pipeline)
    }

    pub(super) async fn add_pipeline(
        &self,
        tx: &mut Tx,
        caller: &Principal,
        mut new: NewPipeline,
        happened: &str,
    ) -> Result<Pipeline> {
        let nothing = Resolved { owner: Uuid::now_v7(), ..Resolved::default() };
        let resolved = self
            .admit(tx, caller, (&nothing.definition, &nothing), &mut new.definition)
            .await
            .map_err(under_definition)?;
        tx.insert_pipeline(caller.workspace, resolved.owner, &new)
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
        caller: &Caller<Integrator>,
        key: &str,
        change: PipelineChange,
        expected: Precondition,
    ) -> Result<Pipeline> {
        let (tx, Pipeline { summary: old, .. }) = self.edit_pipeline(caller, key, expected).await?;
        let detail = changed_fields([
            ("name", change.name.is_some()),
            ("description", change.description.is_some()),
            ("log", change.log.is_some()),
        ]);
        let (name, description) = (change.name.unwrap_or(old.name), change.description.unwrap_or(old.description));
        save(
            tx,
            caller,
            &PipelineSummary { name, description, log: change.log.unwrap_or(old.log), ..old },
            "updated",
            detail,
        )
        .await
    }

    pub async fn set_definition(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        DefinitionChange { definition, decision }: DefinitionChange,
        expected: Precondition,
    ) -> Result<Pipeline> {
        let (mut tx, old) = self.edit_pipeline(caller, key, expected).await?;
        self.redefine(&mut tx, caller, &old, definition, &decision).await?;
        save(tx, caller, &old.summary, "definition_changed", Some(format!("version {}", old.summary.version))).await
    }

    pub async fn publish_pipeline(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        expected: Precondition,
    ) -> Result<Pipeline> {
        let (mut tx, old) = self.edit_pipeline(caller, key, expected).await?;
        let resolved = resolve(&mut tx, caller, &old).await?;
        Error::unless_empty(self.faults_of(&mut tx, caller, &resolved, Setting::Pipeline).await?)
            .map_err(under_definition)?;
        save(tx, caller, &PipelineSummary { status: PipelineStatus::Active, ..old.summary }, "published", None).await
    }

    pub async fn pause_pipeline(
        &self,
        caller: &Caller<Operator>,
        key: &str,
        expected: Precondition,
    ) -> Result<Pipeline> {
        let (tx, old) = self.edit_pipeline(caller, key, expected).await?;
        if old.summary.status == PipelineStatus::Draft {
            return Err(Conflict::WrongStatus("a draft has not been published, so it can't be paused".into()).into());
        }
        save(tx, caller, &PipelineSummary { status: PipelineStatus::Paused, ..old.summary }, "paused", None).await
    }

    /// Its versions and runs go with it, and its saved jobs stay.
    pub async fn delete_pipeline(&self, caller: &Caller<Integrator>, key: &str, expected: Precondition) -> Result<()> {
        let (mut tx, pipeline) = self.edit_pipeline(caller, key, expected).await?;
        let resolved = resolve(&mut tx, caller, &pipeline).await?;
        check_idle(&mut tx, &resolved).await?;
        tx.delete_pipeline(pipeline.summary.id).await?;
        caller.commit(tx, subject(&pipeline.summary), "deleted", None).await
    }
}
