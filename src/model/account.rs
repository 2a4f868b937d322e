//! People, keys, workspaces and the audit log.

use chrono::{DateTime, Utc};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::word_enum;

pub const MIN_PASSWORD_CHARS: usize = 8;

word_enum! {
    /// Each role includes the one before it. `viewer` reads definitions and runs; `operator` runs, cancels and
    /// pauses; `integrator` writes connections and pipelines; `admin` manages members and keys.
    pub enum Role { Viewer, Operator, Integrator, Admin }
}

word_enum! {
    pub enum ActorKind { User, ApiKey, CommandLine, Schedule, Endpoint }
}

/// Who did something.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Actor {
    #[serde(rename = "type")]
    pub kind: ActorKind,
    /// The user, the key or the endpoint. For a schedule, its pipeline. On the command line, the user who was acted on.
    pub id: Uuid,
    /// The user's email address, or the other's name.
    pub name: String,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct Login {
    #[schema(max_length = 254, example = "admin@example.com")]
    pub email: String,
    #[schema(value_type = String, format = Password, max_length = 1024)]
    pub password: SecretString,
    /// The id or name of the workspace to act in. By default, the first that the user joined.
    pub workspace: Option<String>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct Refresh {
    /// Works once. Sending a used one again ends the session.
    #[schema(value_type = String, format = Password)]
    pub refresh_token: SecretString,
    /// The id or name of another workspace of the user, to switch to it.
    pub workspace: Option<String>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
pub struct Logout {
    /// A refresh token of the same user, whose session ends too.
    #[schema(value_type = Option<String>, format = Password)]
    pub refresh_token: Option<SecretString>,
    /// Ends every session of the user.
    #[serde(default)]
    pub everywhere: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Tokens {
    pub access_token: String,
    pub refresh_token: String,
    #[schema(example = "Bearer")]
    pub token_type: &'static str,
    /// Seconds until the access token expires.
    #[schema(example = 900)]
    pub expires_in: u32,
    pub workspace_id: Uuid,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct PasswordChange {
    #[schema(value_type = String, format = Password, max_length = 1024)]
    pub current_password: SecretString,
    #[schema(value_type = String, format = Password, min_length = 8, max_length = 1024)]
    pub new_password: SecretString,
}

/// The caller.
#[derive(Debug, Serialize, ToSchema)]
pub struct Me {
    #[serde(rename = "type")]
    pub kind: ActorKind,
    pub id: Uuid,
    /// The user's email address or the key's name.
    pub name: String,
    /// Null for a key.
    #[schema(required)]
    pub email: Option<String>,
    pub role: Role,
    pub workspace: Workspace,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Workspace {
    pub id: Uuid,
    pub name: String,
    /// The caller's role there.
    pub role: Role,
    pub created_at: DateTime<Utc>,
    #[serde(skip)]
    pub revision: i64,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct WorkspaceName {
    #[schema(format = "name", min_length = 1, max_length = 255, example = "analytics")]
    pub name: String,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Member {
    /// The user's id, the same in each of their workspaces.
    pub id: Uuid,
    pub email: String,
    pub role: Role,
    pub created_at: DateTime<Utc>,
    #[serde(skip)]
    pub revision: i64,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct NewMember {
    #[schema(format = "email", max_length = 254, example = "operator@example.com")]
    pub email: String,
    pub role: Role,
    /// The first password of a new account. Leave it out to add someone who has an account already.
    #[schema(value_type = Option<String>, format = Password, min_length = 8, max_length = 1024)]
    pub password: Option<SecretString>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct MemberChange {
    pub role: Role,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RoleFilter {
    #[serde(default)]
    pub role: Vec<Role>,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct ApiKey {
    pub id: Uuid,
    pub name: String,
    pub role: Role,
    /// The first characters of the key, to tell keys apart.
    pub prefix: String,
    pub created_at: DateTime<Utc>,
    #[schema(required)]
    pub expires_at: Option<DateTime<Utc>>,
    /// Accurate to a minute.
    #[schema(required)]
    pub last_used_at: Option<DateTime<Utc>>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct NewApiKey {
    #[schema(format = "name", min_length = 1, max_length = 255, example = "ci")]
    pub name: String,
    pub role: Role,
    /// By default the key works until it is revoked.
    pub expires_at: Option<DateTime<Utc>>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CreatedApiKey {
    #[serde(flatten)]
    pub details: ApiKey,
    /// Send it as a bearer token. It is shown only here.
    pub key: String,
}

word_enum! {
    pub enum ResourceKind { User, Workspace, Member, ApiKey, Connection, Dataset, Job, Pipeline, Run }
}

#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct ResourceLink {
    #[serde(rename = "type")]
    pub kind: ResourceKind,
    pub id: Uuid,
    pub name: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct AuditEntry {
    pub id: Uuid,
    pub created_at: DateTime<Utc>,
    pub actor: Actor,
    /// The resource type, a dot and what happened.
    #[schema(example = "connection.created")]
    pub action: String,
    pub resource_type: ResourceKind,
    pub resource_id: Uuid,
    pub resource_name: String,
    /// What changed. Never a secret.
    #[schema(required)]
    pub detail: Option<String>,
    #[schema(required)]
    pub request_id: Option<String>,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditFilter {
    #[serde(default)]
    pub action: Vec<String>,
    #[serde(default)]
    pub resource_type: Vec<ResourceKind>,
    #[serde(default)]
    pub resource_id: Vec<Uuid>,
    #[serde(default)]
    pub actor_id: Vec<Uuid>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct NewTicket {
    /// The one path that it opens, without a query.
    #[schema(
        max_length = 2048,
        pattern = "^/v1/[^?]+/(download|export|events)$",
        example = "/v1/runs/0190…/rejects/download"
    )]
    pub path: String,
}

/// Lets a browser follow a link as the caller, since a link carries no bearer header.
#[derive(Debug, Serialize, ToSchema)]
pub struct Ticket {
    /// Send it as the query parameter `ticket`.
    pub ticket: String,
    /// In seconds.
    pub expires_in: u32,
}
