//! Shared endpoints, through which a caller with no account starts one pipeline.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::run::{Counts, RunStatus};
use super::secret::Secret;
use super::signature::Signature;

pub const DEFAULT_RATE_LIMIT: u32 = 6000;

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct SharedEndpoint {
    pub id: Uuid,
    pub name: String,
    /// The start of its token.
    pub prefix: String,
    #[schema(required)]
    pub expires_at: Option<DateTime<Utc>>,
    /// The calls that it accepts in a minute.
    pub rate_limit: u32,
    /// Without its secret.
    pub signature: Signature,
    /// How many runs it has started.
    pub use_count: u64,
    #[schema(required)]
    pub last_used_at: Option<DateTime<Utc>>,
    pub created_at: DateTime<Utc>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct NewEndpoint {
    #[schema(format = "name", min_length = 1, max_length = 255, example = "shop-hook")]
    pub name: String,
    pub expires_at: Option<DateTime<Utc>>,
    /// The calls that it accepts in a minute.
    #[schema(minimum = 1, maximum = 10000000, default = 6000)]
    pub rate_limit: Option<u32>,
    pub signature: Option<Signature>,
}

/// Fields that are left out stay as they are.
#[derive(Debug, Deserialize, ToSchema)]
pub struct EndpointChange {
    #[schema(format = "name", min_length = 1, max_length = 255)]
    pub name: Option<String>,
    /// With null, it does not expire.
    #[serde(default, deserialize_with = "super::present")]
    #[schema(value_type = Option<DateTime<Utc>>)]
    pub expires_at: Option<Option<DateTime<Utc>>>,
    #[schema(minimum = 1, maximum = 10000000)]
    pub rate_limit: Option<u32>,
    /// Replaces it, secret and all.
    pub signature: Option<Signature>,
}

/// An endpoint with what is shown only now.
#[derive(Debug, Serialize, ToSchema)]
pub struct RevealedEndpoint {
    #[serde(flatten)]
    pub endpoint: SharedEndpoint,
    /// Present when it is made or rotated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The last part of `url`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// Present where the service has just made the signature's secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signing_secret: Option<Secret>,
}

/// All that an endpoint's caller learns of its run.
#[derive(Debug, Serialize, ToSchema)]
pub struct HookRun {
    pub run_id: Uuid,
    /// It needs no other token.
    pub status_url: String,
    pub status: RunStatus,
    pub queued_at: DateTime<Utc>,
    #[schema(required)]
    pub finished_at: Option<DateTime<Utc>>,
    #[serde(flatten)]
    pub counts: Counts,
}
