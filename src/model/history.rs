//! Looking through runs, and following one.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::list::{Sort, SortKey};
use super::log::LogLine;
use super::run::{Counts, RunStatus, RunSummary, StepRun, Trigger};
use super::word_enum;

word_enum! {
    pub enum RunSort { QueuedAt, Pipeline }
}

impl SortKey for RunSort {
    const DEFAULT: Sort<Self> = Sort { key: Self::QueuedAt, descending: true };
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RunFilter {
    #[serde(default)]
    pub status: Vec<RunStatus>,
    #[serde(default)]
    pub trigger: Vec<Trigger>,
    /// A pipeline's id or name.
    #[serde(default)]
    pub pipeline: Vec<String>,
    /// The id or name of a saved job that ran alone.
    #[serde(default)]
    pub job: Vec<String>,
    /// The id or name of a connection that the run loads.
    #[serde(default)]
    pub destination: Vec<String>,
    /// Keeps the runs that were queued at this time or later.
    pub since: Option<DateTime<Utc>>,
    /// Keeps the runs that were queued before this time.
    pub until: Option<DateTime<Utc>>,
}

/// The filter of a list that has the runs of one pipeline or job.
#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OwnRunFilter {
    #[serde(default)]
    pub status: Vec<RunStatus>,
    #[serde(default)]
    pub trigger: Vec<Trigger>,
    /// Keeps the runs that were queued at this time or later.
    pub since: Option<DateTime<Utc>>,
    /// Keeps the runs that were queued before this time.
    pub until: Option<DateTime<Utc>>,
}

impl From<OwnRunFilter> for RunFilter {
    fn from(OwnRunFilter { status, trigger, since, until }: OwnRunFilter) -> Self {
        Self { status, trigger, since, until, ..Self::default() }
    }
}

/// The order and the search of a list that is downloaded whole.
#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct HistoryExport {
    /// Keeps the runs whose pipeline's or job's name holds this text, in any case.
    pub search: Option<String>,
    /// As in the list.
    #[param(value_type = Option<String>, pattern = "^-?(queued_at|pipeline)$")]
    pub sort: Option<Sort<RunSort>>,
    /// From `POST /v1/auth/tickets`, in place of the bearer header.
    #[expect(dead_code, reason = "it is read when the request is authenticated")]
    pub ticket: Option<String>,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EventQuery {
    /// In place of the `Last-Event-ID` header, which a new `EventSource` can't send.
    pub last_event_id: Option<u64>,
    /// From `POST /v1/auth/tickets`, in place of the bearer header.
    #[expect(dead_code, reason = "it is read when the request is authenticated")]
    pub ticket: Option<String>,
}

/// The data of an event: a run for `status`, its progress for `progress`, and a line for `log`.
#[derive(Debug, Serialize, ToSchema, strum::IntoStaticStr)]
#[serde(untagged)]
#[strum(serialize_all = "snake_case")]
pub enum RunEvent {
    Status(Box<RunSummary>),
    Progress(RunProgress),
    Log(LogLine),
}

#[derive(Debug, Serialize, ToSchema)]
pub struct RunProgress {
    #[serde(flatten)]
    pub counts: Counts,
    pub percent_loaded: f64,
    /// Those that have changed since the last such event of this connection.
    pub steps: Vec<StepRun>,
}
