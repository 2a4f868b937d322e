//! A definition with its saved jobs written out, and all that a run is frozen with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Time;
use super::definition::Definition;
use super::fault::Fault;
use super::job::{Job, SavedJob};
use super::pipeline::RunSettings;
use super::scope::Scope;
use super::step::{Action, Step};
use super::sync_guard::Entries;
use super::sync_record::StateKey;
use super::value::Values;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Resolved {
    /// The pipeline, or the job that runs alone.
    pub owner: Uuid,
    /// A step keeps the type `job` only if that job is missing.
    pub definition: Definition,
    /// By the name of the step that runs it.
    pub saved: BTreeMap<String, JobLink>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobLink {
    pub id: Uuid,
    pub name: String,
    /// A job without sync state may run in many places at once, so each step keeps its own receipts.
    pub state: Option<StateKey>,
}

impl Resolved {
    pub fn new(owner: Uuid, mut definition: Definition, jobs: &[SavedJob]) -> Self {
        let mut saved = BTreeMap::new();
        definition.each_step(|step| {
            let Some(job) = jobs.iter().find(|job| step.saved_job() == Some(&job.spec.name)) else { return };
            (step.action, step.limits) =
                (Action::Inline(Box::new(job.spec.job.clone())), step.limits.or(job.spec.limits));
            let state = job.has_sync_state.then_some(job.state);
            saved.insert(step.name.clone(), JobLink { id: job.id, name: job.spec.name.clone(), state });
        });
        Self { owner, definition, saved }
    }

    /// The job as a run of one step.
    pub fn alone(job: &SavedJob) -> Self {
        let step = Step { id: Some(job.id), ..Step::new(&job.spec.name, Action::saved(&job.spec.name)) };
        let definition = Definition { steps: vec![step], ..Definition::default() };
        let mut resolved = Self::new(job.id, definition, std::slice::from_ref(job));
        resolved.saved.values_mut().for_each(|link| link.state = Some(job.state));
        resolved
    }

    pub fn state_of(&self, step: &Step) -> StateKey {
        let own = StateKey { home: self.owner, step: step.id.unwrap_or_default() };
        self.saved.get(&step.name).and_then(|link| link.state).unwrap_or(own)
    }

    pub fn has_sync_state(&self) -> bool {
        self.definition.all_steps().filter_map(Step::job).any(Job::has_sync_state)
    }

    /// Where the runs that move its sync state may be queued.
    pub fn lanes(&self) -> Vec<Uuid> {
        let jobs = self.saved.values().filter(|link| link.state.is_some() && link.id != self.owner);
        [self.owner].into_iter().chain(jobs.map(|link| link.id)).collect()
    }

    /// The `replicate` steps, which are those that can have sync state.
    pub fn syncing_steps(&self) -> Vec<(&Step, StateKey, Entries<'_>)> {
        let entries = |step| Some((step, self.state_of(step), Entries::of(step, &self.definition.variables)?));
        self.definition.all_steps().filter_map(entries).collect()
    }

    /// Moves the faults inside saved jobs to the `job` field, which is all that the definition as written has of them.
    pub fn as_written(&self, mut faults: Vec<Fault>) -> Vec<Fault> {
        const OWN_FIELDS: [&str; 5] = ["/name", "/id", "/when", "/retry_delay", "/job"];
        for placed in self.definition.walk() {
            let Some(link) = self.saved.get(&placed.step.name) else { continue };
            for fault in faults.iter_mut().filter(|fault| fault.is_within(&placed.pointer)) {
                let inner = &fault.pointer[placed.pointer.len()..];
                if !inner.is_empty() && !OWN_FIELDS.contains(&inner) {
                    let detail = format!("in the job \"{}\", at {inner}: {}", link.name, fault.detail);
                    *fault = Fault::new(format!("{}/job", placed.pointer), detail);
                }
            }
        }
        faults
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub resolved: Resolved,
    /// Absent for a job that runs alone.
    pub pipeline: Option<PipelineFacts>,
    pub settings: RunSettings,
    /// The runs that this one goes on from, the first one first.
    pub earlier_runs: Vec<Uuid>,
    /// When the first of those started.
    pub first_started_at: Option<Time>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PipelineFacts {
    pub name: String,
    pub version: u32,
    /// The value of each declared variable.
    pub variables: Values,
}

impl Snapshot {
    pub fn new(resolved: Resolved, pipeline: Option<PipelineFacts>, settings: RunSettings) -> Self {
        Self { resolved, pipeline, settings, earlier_runs: Vec::new(), first_started_at: None }
    }

    /// What the first step sees.
    pub fn scope(&self, started_at: Time) -> Scope {
        let started = self.first_started_at.unwrap_or(started_at);
        let scope =
            |facts: &PipelineFacts| Scope::of_pipeline(self.resolved.owner, &facts.name, started, &facts.variables);
        self.pipeline.as_ref().map(scope).unwrap_or_default()
    }
}
