//! A pipeline as one portable file.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::connection::ConnectionType;
use super::definition::Definition;
use super::job::NewJob;
use super::pipeline::RunSettings;
use super::schedule::Schedule;
use super::sharing::Visibility;
use super::word_enum;

pub const FORMAT_VERSION: u32 = 1;

/// A pipeline with its schedule and the saved jobs that it needs. It holds no secret, id or sync state.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PipelineFile {
    /// The version of this format.
    #[schema(minimum = 1, maximum = 1)]
    pub acequia: Option<u32>,
    #[schema(format = "name", min_length = 1, max_length = 255, example = "nightly")]
    pub name: String,
    #[serde(default)]
    #[schema(max_length = 4096)]
    pub description: String,
    #[serde(flatten)]
    pub settings: RunSettings,
    #[serde(default)]
    pub visibility: Visibility,
    /// Its first time may have passed, since the file may be old.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
    /// What the workspace must have, under these names or others.
    #[serde(default)]
    #[schema(max_items = 2000)]
    pub connections: Vec<NeededConnection>,
    #[serde(default)]
    #[schema(max_items = 1000)]
    pub jobs: Vec<NewJob>,
    pub definition: Definition,
    /// On import: for a connection's name in the file, the workspace's connection to use.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub connection_map: IndexMap<String, String>,
    /// On import: for a job's name in the file, the name that it is to have.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub job_map: IndexMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NeededConnection {
    pub name: String,
    /// What it was where the file was made.
    #[serde(rename = "type")]
    pub kind: ConnectionType,
}

word_enum! {
    #[derive(Default)]
    pub enum FileFormat { #[default] Json, Yaml }
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ExportQuery {
    #[serde(default)]
    #[param(inline)]
    pub format: FileFormat,
    /// By default, the active one.
    pub version: Option<u32>,
    /// From `POST /v1/auth/tickets`, in place of the bearer header.
    #[expect(dead_code, reason = "it is read when the request is authenticated")]
    pub ticket: Option<String>,
}

/// For sending a file as it is. These win over what it says.
#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ImportQuery {
    /// The pipeline's name.
    #[param(format = "name", min_length = 1, max_length = 255)]
    pub name: Option<String>,
    /// `old=new`, for a connection's name.
    #[serde(default)]
    pub connection_map: Vec<String>,
    /// `old=new`, for a job's name.
    #[serde(default)]
    pub job_map: Vec<String>,
}
