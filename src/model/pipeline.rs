//! Pipelines and their versions.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::account::Actor;
use super::definition::Definition;
use super::list::{Sort, SortKey};
use super::log::LogSettings;
use super::run::RunSummary;
use super::schedule::Schedule;
use super::sharing::{EditLock, PipelineAction, Visibility};
use super::sync_state::SyncDecision;
use super::word_enum;

word_enum! {
    /// Its schedule and endpoints start runs only while it is `active`. It can be run by hand in every status.
    pub enum PipelineStatus { Draft, Active, Paused }
}

/// What an overview screen shows of a pipeline.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct PipelineSummary {
    pub id: Uuid,
    pub name: String,
    pub description: String,
    pub status: PipelineStatus,
    /// The number of the active version.
    pub version: u32,
    pub log: LogSettings,
    /// The seconds that a run may take from its start.
    #[schema(required)]
    pub timeout: Option<u32>,
    pub max_concurrent_runs: u32,
    pub visibility: Visibility,
    /// Who made it.
    pub owner: Actor,
    /// Null while nobody holds it.
    #[schema(required)]
    pub lock: Option<EditLock>,
    /// Whether it has a schedule that is on.
    pub scheduled: bool,
    pub schedule_summary: String,
    #[serde(skip)]
    pub schedule: Schedule,
    /// In all branches.
    pub step_count: u32,
    /// The connections that the active version reads.
    pub sources: Vec<String>,
    /// The connections that the active version writes.
    pub destinations: Vec<String>,
    /// Null before the first run.
    #[schema(required)]
    pub last_run: Option<RunSummary>,
    /// When it next starts by itself. Null unless it is `active` and `scheduled`.
    #[schema(required)]
    pub next_run_at: Option<DateTime<Utc>>,
    /// What the caller's role and share permit.
    pub allowed_actions: Vec<PipelineAction>,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
    #[serde(skip)]
    pub revision: i64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Pipeline {
    #[serde(flatten)]
    pub summary: PipelineSummary,
    /// The active version.
    pub definition: Definition,
}

/// What holds for a pipeline's runs, whichever version is active.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
pub struct RunSettings {
    #[serde(default)]
    pub log: LogSettings,
    /// The seconds that a run may take from its start.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 2592000)]
    pub timeout: Option<u32>,
    /// Above 1 only for a pipeline without sync state.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 1000, default = 1)]
    pub max_concurrent_runs: Option<u32>,
}

impl PipelineSummary {
    pub fn run_settings(&self) -> RunSettings {
        RunSettings { log: self.log, timeout: self.timeout, max_concurrent_runs: Some(self.max_concurrent_runs) }
    }
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct NewPipeline {
    #[schema(format = "name", min_length = 1, max_length = 255, example = "nightly")]
    pub name: String,
    #[serde(default)]
    #[schema(max_length = 4096)]
    pub description: String,
    #[serde(flatten)]
    pub settings: RunSettings,
    #[serde(default)]
    pub visibility: Visibility,
    pub definition: Definition,
}

/// Fields that are left out stay as they are.
#[derive(Debug, Default, Deserialize, ToSchema)]
pub struct PipelineChange {
    #[schema(format = "name", min_length = 1, max_length = 255)]
    pub name: Option<String>,
    #[schema(max_length = 4096)]
    pub description: Option<String>,
    /// Replaces both settings, for the runs that are queued from now on.
    pub log: Option<LogSettings>,
    /// With null, runs have no limit.
    #[serde(default, deserialize_with = "super::present")]
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 2592000)]
    pub timeout: Option<Option<u32>>,
    /// It can't change while a run is unfinished, unless a pause holds that run.
    #[schema(minimum = 1, maximum = 1000)]
    pub max_concurrent_runs: Option<u32>,
    /// Only its owner and admins can change it.
    pub visibility: Option<Visibility>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[expect(dead_code, reason = "the contract checks the other fields of a new pipeline before the body is read")]
pub struct ValidationRequest {
    /// The same body serves for creation. A pipeline that has this name already is the one that the definition is for.
    #[schema(format = "name", min_length = 1, max_length = 255)]
    pub name: Option<String>,
    #[schema(max_length = 4096)]
    pub description: Option<String>,
    #[serde(flatten)]
    pub settings: RunSettings,
    pub visibility: Option<Visibility>,
    pub definition: Definition,
    /// Also plans the copies against the connections, without writing to them.
    #[serde(default)]
    pub live: bool,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct VersionValidationRequest {
    /// Also plans the copies against the connections, without writing to them.
    #[serde(default)]
    pub live: bool,
}

/// A definition, and what is to become of the sync state that it affects.
#[derive(Debug, Deserialize, ToSchema)]
pub struct DefinitionChange {
    #[serde(flatten)]
    pub definition: Definition,
    #[serde(flatten)]
    pub decision: SyncDecision,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Validation {
    /// Always true: a definition with faults gets a 422 that lists them.
    pub valid: bool,
    /// What a run would log, such as an index that can't be carried across engines.
    pub warnings: Vec<super::fault::Fault>,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct VersionSummary {
    pub version: u32,
    #[schema(required)]
    pub label: Option<String>,
    pub active: bool,
    pub step_count: u32,
    pub created_by: Actor,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Version {
    #[serde(flatten)]
    pub summary: VersionSummary,
    pub definition: Definition,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct NewVersion {
    #[schema(max_length = 255, example = "adds refunds")]
    pub label: Option<String>,
    pub definition: Definition,
}

word_enum! {
    pub enum PipelineSort { Name, Destination, LastRun, NextRun, CreatedAt }
}

impl SortKey for PipelineSort {
    const DEFAULT: Sort<Self> = Sort { key: Self::Name, descending: false };
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PipelineFilter {
    #[serde(default)]
    pub status: Vec<PipelineStatus>,
    /// The id or name of a connection that the active version writes.
    #[serde(default)]
    pub destination: Vec<String>,
    /// The id or name of a connection that the active version reads.
    #[serde(default)]
    pub source: Vec<String>,
    /// Whether it has a schedule that is on.
    pub scheduled: Option<bool>,
}
