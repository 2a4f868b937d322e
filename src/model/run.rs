//! One execution of a pipeline.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::account::Actor;
use super::definition::{Definition, JobType};
use super::list::{Sort, SortKey};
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
    pub enum Trigger { Manual }
}

/// A run takes no options.
#[derive(Debug, Default, Deserialize, ToSchema)]
pub struct NewRun {}

#[derive(Debug, Clone, Copy, Default, Serialize, ToSchema)]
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
    pub pipeline_id: Uuid,
    pub pipeline_name: String,
    pub version: u32,
    pub status: RunStatus,
    pub trigger: Trigger,
    pub triggered_by: Actor,
    pub queued_at: DateTime<Utc>,
    #[schema(required)]
    pub started_at: Option<DateTime<Utc>>,
    #[schema(required)]
    pub finished_at: Option<DateTime<Utc>>,
    /// How often the service died during this run.
    pub interruptions: u32,
    #[serde(flatten)]
    pub counts: Counts,
    /// The share of the run's rows that were written, from 0 to 100.
    pub percent_loaded: f64,
    #[schema(required)]
    pub error: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Run {
    #[serde(flatten)]
    pub summary: RunSummary,
    pub steps: Vec<StepRun>,
    /// What it runs, as that was when it was queued.
    pub definition: Definition,
}

/// Where a step or a stream stands.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Progress {
    pub status: WorkStatus,
    #[schema(required)]
    pub started_at: Option<DateTime<Utc>>,
    #[schema(required)]
    pub finished_at: Option<DateTime<Utc>>,
    #[schema(required)]
    pub error: Option<String>,
}

impl Progress {
    pub const QUEUED: Self = Self { status: WorkStatus::Queued, started_at: None, finished_at: None, error: None };

    pub fn start(&mut self) {
        *self =
            Self { status: WorkStatus::Running, started_at: self.started_at.or(Some(super::now())), ..Self::QUEUED };
    }

    pub fn finish(&mut self, status: WorkStatus, error: Option<String>) {
        let finished_at = (status != WorkStatus::Skipped).then(super::now);
        *self = Self { status, started_at: self.started_at, finished_at, error };
    }
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct StepRun {
    pub id: Uuid,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: JobType,
    #[serde(flatten)]
    pub progress: Progress,
    /// The sum of the step's streams.
    pub outputs: Counts,
    pub streams: Vec<StreamRun>,
}

/// One table or query being moved.
#[derive(Debug, Clone, Serialize, ToSchema)]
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

word_enum! {
    pub enum LogLevel { Info, Warning, Error }
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct LogLine {
    /// Counts up from 1 within the run.
    pub number: u64,
    pub created_at: DateTime<Utc>,
    pub level: LogLevel,
    #[schema(required)]
    pub step: Option<String>,
    /// The stream's destination table.
    #[schema(required)]
    pub stream: Option<String>,
    pub message: String,
}

word_enum! {
    pub enum RunSort { QueuedAt }
}

impl SortKey for RunSort {
    const DEFAULT: Sort<Self> = Sort { key: Self::QueuedAt, descending: true };
}

word_enum! {
    pub enum LogSort { Number }
}

impl SortKey for LogSort {
    const DEFAULT: Sort<Self> = Sort { key: Self::Number, descending: false };
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RunFilter {
    #[serde(default)]
    pub status: Vec<RunStatus>,
    /// A pipeline's id or name.
    #[serde(default)]
    pub pipeline: Vec<String>,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct StatusFilter {
    #[serde(default)]
    pub status: Vec<RunStatus>,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogFilter {
    #[serde(default)]
    pub level: Vec<LogLevel>,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wait {
    /// Holds the answer until the run ends or this many seconds have passed.
    #[serde(default)]
    #[param(maximum = 3600)]
    pub wait: u32,
}
