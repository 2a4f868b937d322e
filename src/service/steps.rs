//! Editing the active version one step at a time, under the guards of editing it whole.

use super::pipelines::{find, save, under_definition};
use super::{Caller, Conflict, Editor, Error, Integrator, Precondition, Principal, Result, Service, Viewer, jobs};
use crate::model::definition::{self, Definition};
use crate::model::fault::Fault;
use crate::model::job::{Limits, Naming, NewJob, SavedJob};
use crate::model::pipeline::Pipeline;
use crate::model::step::{Action, Step};
use crate::model::step_edit::{NewStep, Placement, StepChange, StepRemoval};
use crate::model::sync_record::StateKey;
use crate::model::sync_state::SyncDecision;
use crate::store::Tx;

/// The pipeline's definition without the step, the step, and where it was.
fn take(pipeline: &Pipeline, key: &str) -> Result<(Definition, Step, Placement)> {
    let mut definition = pipeline.definition.clone();
    let (step, placement) = definition.take(key).ok_or_else(|| Error::not_found("step", key))?;
    Ok((definition, step, placement))
}

fn with_step(pipeline: Pipeline, key: &str) -> Result<(Pipeline, Step)> {
    let step = pipeline.definition.find(key).ok_or_else(|| Error::not_found("step", key))?.step.clone();
    Ok((pipeline, step))
}

impl Service {
    pub async fn step(&self, caller: &Caller<Viewer>, key: &str, step: &str) -> Result<(Pipeline, Step)> {
        with_step(find(&mut self.store.read().await?, caller, key).await?, step)
    }

    /// Saves `definition` with the step that the request sent. Faults in other steps point into the definition.
    async fn put_step(
        &self,
        (mut tx, caller, pipeline): (Tx, &Principal, Pipeline),
        (mut definition, step, placement): (Definition, Step, Placement),
        decision: &SyncDecision,
        happened: &str,
    ) -> Result<(Pipeline, Step)> {
        let name = step.name.clone();
        if definition.find(&name).is_some() {
            return Err(Conflict::NameTaken { kind: "step", name }.into());
        }
        let pointer = definition.insert(step, &placement)?;
        let redefined = self.redefine(&mut tx, caller, &pipeline, definition, decision).await;
        redefined.map_err(|error| error.repointed(|fault| fault.inside(&pointer, "/definition")))?;
        with_step(save(tx, caller, &pipeline.summary, happened, Some(name.clone())).await?, &name)
    }

    pub async fn add_step(
        &self,
        caller: &Caller<Editor>,
        key: &str,
        new: NewStep,
        expected: Precondition,
    ) -> Result<(Pipeline, Step)> {
        let (tx, pipeline) = self.edit_pipeline(caller, key, expected).await?;
        let parts = (pipeline.definition.clone(), new.step, new.placement);
        self.put_step((tx, caller, pipeline), parts, &new.decision, "step_added").await
    }

    pub async fn replace_step(
        &self,
        caller: &Caller<Editor>,
        (key, step): (&str, &str),
        StepChange { step: new, decision }: StepChange,
        expected: Precondition,
    ) -> Result<(Pipeline, Step)> {
        let (tx, pipeline) = self.edit_pipeline(caller, key, expected).await?;
        let (definition, old, placement) = take(&pipeline, step)?;
        if new.id.is_some() && new.id != old.id {
            return Err(Fault::new("/id", "a step's id can't change").into());
        }
        self.put_step(
            (tx, caller, pipeline),
            (definition, Step { id: old.id, ..new }, placement),
            &decision,
            "step_changed",
        )
        .await
    }

    pub async fn move_step(
        &self,
        caller: &Caller<Editor>,
        (key, step): (&str, &str),
        placement: Placement,
        expected: Precondition,
    ) -> Result<Pipeline> {
        let (mut tx, pipeline) = self.edit_pipeline(caller, key, expected).await?;
        let (mut definition, step, _) = take(&pipeline, step)?;
        let name = step.name.clone();
        definition.insert(step, &placement)?;
        self.redefine(&mut tx, caller, &pipeline, definition, &SyncDecision::default())
            .await
            .map_err(under_definition)?;
        save(tx, caller, &pipeline.summary, "step_moved", Some(name)).await
    }

    /// A `parallel` step goes with its branches.
    pub async fn remove_step(
        &self,
        caller: &Caller<Editor>,
        (key, step): (&str, &str),
        removal: StepRemoval,
        expected: Precondition,
    ) -> Result<()> {
        let (mut tx, pipeline) = self.edit_pipeline(caller, key, expected).await?;
        let (definition, step, _) = take(&pipeline, step)?;
        self.redefine(&mut tx, caller, &pipeline, definition, &SyncDecision::default())
            .await
            .map_err(under_definition)?;
        let within = definition::walk(std::slice::from_ref(&step));
        let used: std::collections::BTreeSet<_> = within.iter().filter_map(|placed| placed.step.saved_job()).collect();
        for name in used.into_iter().filter(|_| removal.delete_job) {
            caller.authorize::<Integrator>()?;
            let job = jobs::lock(&mut tx, caller, name).await?;
            jobs::remove(&mut tx, caller, &job).await?;
        }
        save(tx, caller, &pipeline.summary, "step_removed", Some(step.name.clone())).await.map(drop)
    }

    /// The step then runs the new job, which has its sync state.
    pub async fn save_step_as_job(
        &self,
        caller: &Caller<Integrator>,
        (key, step): (&str, &str),
        naming: Naming,
        expected: Precondition,
    ) -> Result<SavedJob> {
        let (mut tx, pipeline) = self.edit_pipeline(caller, key, expected).await?;
        let (mut definition, step, placement) = take(&pipeline, step)?;
        let not_inline = || Conflict::WrongStatus(format!("a `{}` step has no job of its own to save", step.kind()));
        let job = step.job().ok_or_else(not_inline)?.clone();
        let state = StateKey { home: pipeline.summary.id, step: step.id.unwrap_or_default() };
        if let Some(heir) = tx.job_with_state(state).await? {
            return Err(Conflict::WrongStatus(format!(
                "this step was saved before, as the job \"{}\"",
                heir.spec.name
            ))
            .into());
        }
        let (name, description) =
            (naming.name.unwrap_or(step.name.clone()), naming.description.or(step.description.clone()));
        let spec = NewJob { name, description: description.unwrap_or_default(), job, limits: step.limits };
        let job = self.add_job(&mut tx, caller, spec, Some(state)).await?;

        definition
            .insert(Step { action: Action::saved(&job.spec.name), limits: Limits::default(), ..step }, &placement)?;
        self.redefine(&mut tx, caller, &pipeline, definition, &SyncDecision::default())
            .await
            .map_err(under_definition)?;
        save(tx, caller, &pipeline.summary, "step_saved_as_job", Some(job.spec.name.clone())).await?;
        Ok(job)
    }
}
