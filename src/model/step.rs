//! One step of a pipeline: a job, a saved job, or branches that run at once.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::job::{Job, JobType, Limits};
use super::word_enum;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Step {
    /// Given by the server. A step sent without one keeps the id of the step with its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Uuid>,
    /// No two steps of a pipeline share one, in any branch.
    #[schema(format = "name", min_length = 1, max_length = 255, example = "copy")]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_length = 4096)]
    pub description: Option<String>,
    #[serde(flatten)]
    pub action: Action,
    /// A DataFusion SQL condition. Unless it is true, the step is skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, example = "{pipeline:copy.rows_written} > 0")]
    pub when: Option<String>,
    /// Whether a failure cancels the other branches and skips what follows. The run fails either way. By default, as
    /// the `parallel` step around it has it, or else the definition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_on_error: Option<bool>,
    #[serde(flatten)]
    pub limits: Limits,
    /// Stored untouched, for a front end's canvas.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub layout: Option<serde_json::Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Action {
    Inline(Box<Job>),
    Control(Control),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Control {
    Job(JobUse),
    Parallel(Parallel),
}

/// Runs a saved job, as it is when the run is queued.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobUse {
    /// The job's name.
    #[schema(min_length = 1, example = "push-to-crm")]
    pub job: String,
}

/// Runs its branches at once, and ends when all have.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Parallel {
    /// The steps of each branch run in order.
    #[schema(no_recursion, min_items = 1, max_items = 64)]
    pub branches: Vec<Vec<Step>>,
}

word_enum! {
    pub enum StepType { Replicate, Verify, Sql, Http, Script, Variables, Job, Parallel }
}

impl StepType {
    /// Such a step's outputs are its counts, which later steps reach only by the step's name.
    pub fn has_streams(self) -> bool {
        matches!(self, Self::Replicate | Self::Verify)
    }
}

impl Step {
    pub fn new(name: &str, action: Action) -> Self {
        let (name, limits) = (name.to_owned(), Limits::default());
        Self { id: None, name, description: None, action, when: None, stop_on_error: None, limits, layout: None }
    }

    pub fn kind(&self) -> StepType {
        match &self.action {
            Action::Inline(job) => match job.kind() {
                JobType::Replicate => StepType::Replicate,
                JobType::Verify => StepType::Verify,
                JobType::Sql => StepType::Sql,
                JobType::Http => StepType::Http,
                JobType::Script => StepType::Script,
                JobType::Variables => StepType::Variables,
            },
            Action::Control(Control::Job(_)) => StepType::Job,
            Action::Control(Control::Parallel(_)) => StepType::Parallel,
        }
    }

    pub fn job(&self) -> Option<&Job> {
        if let Action::Inline(job) = &self.action { Some(job) } else { None }
    }

    /// The name of the saved job that it runs.
    pub fn saved_job(&self) -> Option<&str> {
        if let Action::Control(Control::Job(JobUse { job })) = &self.action { Some(job) } else { None }
    }

    pub fn branches(&self) -> &[Vec<Self>] {
        if let Action::Control(Control::Parallel(parallel)) = &self.action { &parallel.branches } else { &[] }
    }

    pub fn branches_mut(&mut self) -> Option<&mut Vec<Vec<Self>>> {
        if let Action::Control(Control::Parallel(parallel)) = &mut self.action {
            Some(&mut parallel.branches)
        } else {
            None
        }
    }

    /// `key` is a name or an id.
    pub fn goes_by(&self, key: &str) -> bool {
        self.name == key || (self.id.is_some() && self.id == key.parse().ok())
    }
}

impl Action {
    pub fn saved(job: &str) -> Self {
        Self::Control(Control::Job(JobUse { job: job.to_owned() }))
    }
}
