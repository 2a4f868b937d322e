use uuid::Uuid;

use super::audit::{Subject, changed_fields};
use super::{
    Caller, Conflict, Error, Integrator, Operator, Precondition, Principal, Result, Service, Viewer, sync_state,
    validation,
};
use crate::model::account::ResourceKind;
use crate::model::definition::Definition;
use crate::model::list::{ListQuery, Page};
use crate::model::pipeline::{
    DefinitionChange, NewPipeline, Pipeline, PipelineAction, PipelineChange, PipelineFilter, PipelineSort,
    PipelineStatus, PipelineSummary,
};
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

pub(super) async fn check_idle(db: &mut Db, pipeline: &Pipeline) -> Result<()> {
    match db.backlog(pipeline.summary.id).await? {
        Some((run, _)) => Err(Conflict::RunInProgress(run).into()),
        None => Ok(()),
    }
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

    pub async fn create_pipeline(&self, caller: &Caller<Integrator>, mut new: NewPipeline) -> Result<Pipeline> {
        let (mut tx, id) = (self.edit(caller).await?, Uuid::now_v7());
        validation::check(&mut tx, caller, &new.definition, "/definition").await?;
        new.definition.assign_ids(&Definition::default());
        tx.insert_pipeline(caller.workspace, id, &new.name, &new.description)
            .await
            .map_err(Error::or_name_taken("pipeline", &new.name))?;
        tx.insert_version(id, None, &caller.actor, &new.definition).await?;
        let pipeline = find(&mut tx, caller, &id.to_string()).await?;
        caller.commit(tx, subject(&pipeline.summary), "created", None).await?;
        Ok(pipeline)
    }

    pub async fn update_pipeline(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        change: PipelineChange,
        expected: Precondition,
    ) -> Result<Pipeline> {
        let (tx, Pipeline { summary: old, .. }) = self.edit_pipeline(caller, key, expected).await?;
        let detail = changed_fields([("name", change.name.is_some()), ("description", change.description.is_some())]);
        let (name, description) = (change.name.unwrap_or(old.name), change.description.unwrap_or(old.description));
        save(tx, caller, &PipelineSummary { name, description, ..old }, "updated", detail).await
    }

    /// Changes the active version in place.
    pub async fn set_definition(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        DefinitionChange { mut definition, decision }: DefinitionChange,
        expected: Precondition,
    ) -> Result<Pipeline> {
        let (mut tx, old) = self.edit_pipeline(caller, key, expected).await?;
        validation::check(&mut tx, caller, &definition, "").await?;
        check_idle(&mut tx, &old).await?;
        definition.assign_ids(&old.definition);
        sync_state::follow(&mut tx, caller, &old, &definition, &decision).await?;
        tx.set_definition(old.summary.id, old.summary.version, &definition).await?;
        save(tx, caller, &old.summary, "definition_changed", Some(format!("version {}", old.summary.version))).await
    }

    pub async fn publish_pipeline(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        expected: Precondition,
    ) -> Result<Pipeline> {
        let (mut tx, old) = self.edit_pipeline(caller, key, expected).await?;
        validation::check(&mut tx, caller, &old.definition, "/definition").await?;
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
            return Err(Conflict::WrongStatus("a draft has not been published, so it can't be paused").into());
        }
        save(tx, caller, &PipelineSummary { status: PipelineStatus::Paused, ..old.summary }, "paused", None).await
    }

    /// Its versions and runs go with it.
    pub async fn delete_pipeline(&self, caller: &Caller<Integrator>, key: &str, expected: Precondition) -> Result<()> {
        let (mut tx, pipeline) = self.edit_pipeline(caller, key, expected).await?;
        check_idle(&mut tx, &pipeline).await?;
        tx.delete_pipeline(pipeline.summary.id).await?;
        caller.commit(tx, subject(&pipeline.summary), "deleted", None).await
    }
}
