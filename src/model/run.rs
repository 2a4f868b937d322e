//! One execution of a pipeline or a saved job.

use chrono::{DateTime, Utc};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::account::Actor;
use super::definition::Definition;
use super::snapshot::Resolved;
use super::step::StepType;
use super::value::{self, Value, Values};
use super::verify::Comparison;
use super::word_enum;

word_enum! {
    pub enum RunStatus { Queued, Running, Canceling, Succeeded, Failed, Canceled }
}

impl RunStatus {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Canceled)
    }
}

word_enum! {
    /// The status of a step or a stream.
    pub enum WorkStatus { Queued, Running, Succeeded, Failed, Canceled, Skipped }
}

impl WorkStatus {
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

word_enum! {
    /// `webhook` is a call of a shared endpoint.
    pub enum Trigger { Manual, Retry, Schedule, Webhook }
}

#[derive(Debug, Default, Deserialize, ToSchema)]
pub struct NewRun {
    /// Values for the variables that are `overridable`.
    #[serde(default)]
    #[schema(value_type = Object, example = json!({"cutoff": "2026-06-01"}))]
    pub variables: IndexMap<String, serde_json::Value>,
}

/// There are no options.
#[derive(Debug, Deserialize, ToSchema)]
pub struct NoOptions {}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, ToSchema)]
pub struct Counts {
    pub rows_read: u64,
    /// While a stream runs, the rows staged; afterwards, the rows published.
    pub rows_written: u64,
    /// Rows that were read and set aside.
    pub rows_rejected: u64,
    /// Keys that were removed from the destination, or marked as deleted there.
    pub rows_deleted: u64,
    /// How many rows there are to read: an estimate until they have been read. Null where there is none.
    #[schema(required)]
    pub rows_estimated: Option<u64>,
}

impl Counts {
    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        parts.into_iter().fold(Self::default(), |sum, part| Self {
            rows_read: sum.rows_read + part.rows_read,
            rows_written: sum.rows_written + part.rows_written,
            rows_rejected: sum.rows_rejected + part.rows_rejected,
            rows_deleted: sum.rows_deleted + part.rows_deleted,
            rows_estimated: Some(sum.rows_estimated.unwrap_or(0).saturating_add(part.expected_rows())),
        })
    }

    pub fn as_outputs(&self) -> Values {
        let Self { rows_read, rows_written, rows_rejected, rows_deleted, rows_estimated } = *self;
        let counts =
            [rows_read, rows_written, rows_rejected, rows_deleted].map(Some).into_iter().chain([rows_estimated]);
        let names = ["read", "written", "rejected", "deleted", "estimated"].map(|fate| format!("rows_{fate}"));
        names.into_iter().zip(counts.map(|rows| rows.map_or(Value::Null, Value::integer))).collect()
    }

    fn expected_rows(&self) -> u64 {
        self.rows_estimated.unwrap_or(0).max(self.rows_read)
    }

    /// Rounded down, so that 100 means every row.
    pub fn percent_loaded(&self, status: RunStatus) -> f64 {
        match self.expected_rows() {
            0 if status == RunStatus::Succeeded => 100.0,
            0 => 0.0,
            total => ((self.rows_written as f64 / total as f64).min(1.0) * 1000.0).floor() / 10.0,
        }
    }
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct RunSummary {
    pub id: Uuid,
    /// Null for a job that ran alone, as are `pipeline_name` and `version`.
    #[schema(required)]
    pub pipeline_id: Option<Uuid>,
    #[schema(required)]
    pub pipeline_name: Option<String>,
    #[schema(required)]
    pub version: Option<u32>,
    /// Of a job that ran alone.
    #[schema(required)]
    pub job_id: Option<Uuid>,
    #[schema(required)]
    pub job_name: Option<String>,
    /// The connections that it loads.
    pub destinations: Vec<String>,
    pub status: RunStatus,
    pub trigger: Trigger,
    pub triggered_by: Actor,
    /// The run that it goes on from.
    #[schema(required)]
    pub retry_of: Option<Uuid>,
    pub queued_at: DateTime<Utc>,
    #[schema(required)]
    pub started_at: Option<DateTime<Utc>>,
    #[schema(required)]
    pub finished_at: Option<DateTime<Utc>>,
    /// From its start to its end. Null until it has had both.
    #[schema(required)]
    pub duration_seconds: Option<f64>,
    /// How often the service died during this run.
    pub interruptions: u32,
    #[serde(flatten)]
    pub counts: Counts,
    /// The share of the run's rows that were written, from 0 to 100.
    pub percent_loaded: f64,
    #[schema(required)]
    pub error: Option<String>,
}

impl RunSummary {
    /// Of its pipeline or job.
    pub fn name(&self) -> &str {
        self.pipeline_name.as_deref().or(self.job_name.as_deref()).unwrap_or_default()
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Run {
    #[serde(flatten)]
    pub summary: RunSummary,
    /// The value of each declared variable when it began.
    #[serde(serialize_with = "value::plain")]
    #[schema(value_type = Object)]
    pub variables: Values,
    /// All of them, with a `parallel` step before the steps of its branches.
    pub steps: Vec<StepRun>,
    /// What it runs, as that was when it was queued, with saved jobs written out.
    pub definition: Definition,
}

/// Where a step or a stream stands.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct Progress {
    pub status: WorkStatus,
    #[schema(required)]
    pub started_at: Option<DateTime<Utc>>,
    #[schema(required)]
    pub finished_at: Option<DateTime<Utc>>,
    #[schema(required)]
    pub error: Option<String>,
    /// It succeeded in a run that this one retries. Its rows are not in this run's totals.
    pub carried_over: bool,
}

impl Progress {
    pub const QUEUED: Self =
        Self { status: WorkStatus::Queued, started_at: None, finished_at: None, error: None, carried_over: false };

    pub fn start(&mut self) {
        *self =
            Self { status: WorkStatus::Running, started_at: self.started_at.or(Some(super::now())), ..Self::QUEUED };
    }

    pub fn finish(&mut self, status: WorkStatus, error: Option<String>) {
        let finished_at = (status != WorkStatus::Skipped).then(super::now);
        *self = Self { status, started_at: self.started_at, finished_at, error, carried_over: false };
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct StepRun {
    pub id: Uuid,
    pub name: String,
    /// For a step that runs a saved job, the job's type.
    #[serde(rename = "type")]
    pub kind: StepType,
    /// The saved job's name.
    #[schema(required)]
    pub job: Option<String>,
    /// The name of the `parallel` step around it.
    #[schema(required)]
    pub parent: Option<String>,
    /// The index of its branch there.
    #[schema(required)]
    pub branch: Option<u32>,
    #[serde(flatten)]
    pub progress: Progress,
    /// How often it has been started.
    pub attempts: u32,
    /// The values that it set. For a step with streams, the sums of their counts.
    #[serde(serialize_with = "value::plain")]
    #[schema(value_type = Object)]
    pub outputs: Values,
    pub streams: Vec<StreamRun>,
    /// It has begun something that can't be undone or looked up, so only a person may have it done again.
    #[serde(skip)]
    pub past_undoing: bool,
}

impl StepRun {
    pub fn queued(resolved: &Resolved) -> Vec<Self> {
        let queued = |placed: super::definition::Placed<'_>| Self {
            id: placed.step.id.unwrap_or_default(),
            name: placed.step.name.clone(),
            kind: placed.step.kind(),
            job: resolved.saved.get(&placed.step.name).map(|link| link.name.clone()),
            parent: placed.parent.map(|(parent, _)| parent.name.clone()),
            branch: placed.parent.map(|(_, branch)| branch as u32),
            progress: Progress::QUEUED,
            attempts: 0,
            outputs: Values::new(),
            streams: Vec::new(),
            past_undoing: false,
        };
        resolved.definition.walk().into_iter().map(queued).collect()
    }

    /// The step as a retry begins with it: only what succeeded is kept.
    pub fn carried_over(mut self) -> Self {
        self.streams.retain(|stream| stream.progress.status == WorkStatus::Succeeded);
        self.streams.iter_mut().for_each(|stream| stream.progress.carried_over = true);
        // A `parallel` step is gone through again, for the steps in it that were skipped.
        match self.progress.status == WorkStatus::Succeeded && self.kind != StepType::Parallel {
            true => Self { progress: Progress { carried_over: true, ..self.progress }, ..self },
            false => Self { progress: Progress::QUEUED, attempts: 0, past_undoing: false, ..self },
        }
    }

    pub fn sum_streams(&mut self) {
        if self.kind.has_streams() {
            self.outputs.extend(Counts::sum(self.streams.iter().map(|stream| &stream.counts)).as_outputs());
        }
    }
}

/// One table or query being moved.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct StreamRun {
    /// The source table, or for a query its `into`.
    #[schema(example = "public.orders")]
    pub name: String,
    /// The destination table. No two streams of a step share one.
    pub into: String,
    #[serde(flatten)]
    pub progress: Progress,
    #[serde(flatten)]
    pub counts: Counts,
    /// What a `verify` step found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wait {
    /// Holds the answer until the run ends or this many seconds have passed.
    #[serde(default)]
    #[param(maximum = 3600)]
    pub wait: u32,
}
