//! The `http` job's definition.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum HttpMethod {
    #[default]
    Get,
    Head,
    Post,
    Put,
    Patch,
    Delete,
}

impl HttpMethod {
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Get | Self::Head)
    }

    pub fn is_idempotent(self) -> bool {
        !matches!(self, Self::Post | Self::Patch)
    }
}

/// The value of a query parameter or a header.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Parameter {
    Text(String),
    Boolean(bool),
    #[schema(value_type = f64)]
    Number(serde_json::Number),
}

impl std::fmt::Display for Parameter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Boolean(value) => value.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

/// Calls an HTTP API. An answer other than 2xx fails the step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HttpCall {
    /// The name of an `http` connection. A read-only one takes only GET and HEAD.
    #[schema(min_length = 1, example = "crm")]
    pub connection: String,
    /// By default, POST with a `body` and GET without.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<HttpMethod>,
    /// Added to the connection's URL.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schema(max_length = 8192, example = "/reports/{pipeline:day}")]
    pub path: String,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub query: IndexMap<String, Parameter>,
    /// Anyone who can read the pipeline sees these, so a secret belongs in the connection's `auth`.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub headers: IndexMap<String, Parameter>,
    /// A string is sent as text, and anything else as JSON. In JSON, a string that is only a variable takes its type.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value, required = false)]
    pub body: Option<serde_json::Value>,
    /// A path into the JSON reply for each output.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    #[schema(example = json!({"report_id": "$.data.items[0].id"}))]
    pub outputs: IndexMap<String, String>,
    /// A longer reply fails the step.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 67108864, default = 10485760)]
    pub max_response_bytes: Option<u32>,
}

impl HttpCall {
    pub fn method(&self) -> HttpMethod {
        self.method.unwrap_or(if self.body.is_some() { HttpMethod::Post } else { HttpMethod::Get })
    }
}
