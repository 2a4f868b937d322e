//! One unit of work, written in a step or saved under a name.

use std::time::Duration;

use chrono::{DateTime, Utc};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::connection_test::Usage;
use super::fault::Fault;
use super::http_call::HttpCall;
use super::place::{DatasetPlace, DumpMode, Place};
use super::replicate::Replicate;
use super::sync_record::StateKey;
use super::sync_state::SyncDecision;
use super::verify::Verify;
use super::{variable, word_enum};

const HTTP_TIMEOUT_SECONDS: u32 = 60;
const SCRIPT_TIMEOUT_SECONDS: u32 = 600;
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Job {
    Replicate(Replicate),
    Verify(Verify),
    Sql(Sql),
    Http(HttpCall),
    Script(Script),
    Variables(Assignments),
}

word_enum! {
    pub enum JobType { Replicate, Verify, Sql, Http, Script, Variables }
}

/// Runs statements in a database. The first row of the last result becomes the step's outputs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Sql {
    /// A connection's name. A read-only one takes only queries.
    #[schema(min_length = 1, example = "warehouse")]
    pub connection: String,
    /// In the database's own SQL, with semicolons between the statements.
    #[schema(min_length = 1, example = "select count(*) as orders from orders where day > {pipeline:cutoff}")]
    pub sql: String,
    /// With false, each statement commits by itself unless the SQL opens a transaction.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(default = true)]
    pub transaction: Option<bool>,
}

/// Runs Python in a process of its own. Only an admin can add or change one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Script {
    /// It reads the dictionary `variables` and fills the dictionary `outputs`. `payload` has the bytes that an endpoint was
    /// called with. What it prints goes to the run's log.
    #[schema(min_length = 1, example = "outputs[\"label\"] = variables[\"name\"].upper()")]
    pub code: String,
    /// The most memory that each of its processes may take.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 16, maximum = 1000000, default = 512)]
    pub memory_mb: Option<u32>,
}

/// Sets variables from DataFusion SQL expressions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Assignments {
    /// An expression for each name. They may use each other, in any order.
    #[schema(example = json!({"cutoff": "now() - interval '30 days'"}))]
    pub set: IndexMap<String, String>,
}

/// How long work may take, and how often it is tried.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Limits {
    /// The seconds that one attempt may take. By default 60 for `http`, 600 for `script`, and else no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 2592000)]
    pub timeout: Option<u32>,
    /// How many more attempts follow a passing fault, such as a lost connection. What has committed is not repeated.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 100, default = 0)]
    pub retries: Option<u32>,
    /// The seconds before the first retry. Each further one waits twice as long, up to an hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 3600, default = 1)]
    pub retry_delay: Option<u32>,
}

impl Limits {
    pub fn or(self, other: Self) -> Self {
        Self {
            timeout: self.timeout.or(other.timeout),
            retries: self.retries.or(other.retries),
            retry_delay: self.retry_delay.or(other.retry_delay),
        }
    }

    /// `asked` is the least that the other side wants.
    pub fn delay_after(self, attempts: u32, asked: Option<Duration>) -> Duration {
        let seconds = self.retry_delay.unwrap_or(1).saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1)));
        Duration::from_secs(seconds.into()).max(asked.unwrap_or_default()).min(LONGEST_RETRY_DELAY)
    }

    pub fn faults(self) -> Option<Fault> {
        (self.retry_delay.is_some() && self.retries.is_none())
            .then(|| Fault::new("/retry_delay", "`retry_delay` needs `retries`"))
    }
}

impl Job {
    pub fn kind(&self) -> JobType {
        match self {
            Self::Replicate(_) => JobType::Replicate,
            Self::Verify(_) => JobType::Verify,
            Self::Sql(_) => JobType::Sql,
            Self::Http(_) => JobType::Http,
            Self::Script(_) => JobType::Script,
            Self::Variables(_) => JobType::Variables,
        }
    }

    fn places(&self) -> Vec<(Usage, &Place)> {
        match self {
            Self::Replicate(Replicate { source, destination, .. })
            | Self::Verify(Verify { source, destination, .. }) => {
                vec![(Usage::Source, source), (Usage::Destination, destination)]
            }
            Self::Sql(_) | Self::Http(_) | Self::Script(_) | Self::Variables(_) => Vec::new(),
        }
    }

    /// With their use, if rows are moved from or to them.
    pub fn connections(&self) -> Vec<(Option<Usage>, &str)> {
        match self {
            Self::Sql(Sql { connection, .. }) | Self::Http(HttpCall { connection, .. }) => vec![(None, connection)],
            _ => self
                .places()
                .into_iter()
                .filter_map(|(usage, place)| Some((Some(usage), place.connection()?)))
                .collect(),
        }
    }

    pub fn connections_mut(&mut self) -> Vec<&mut String> {
        match self {
            Self::Replicate(Replicate { source, destination, .. })
            | Self::Verify(Verify { source, destination, .. }) => {
                [source, destination].into_iter().filter_map(Place::connection_mut).collect()
            }
            Self::Sql(Sql { connection, .. }) | Self::Http(HttpCall { connection, .. }) => vec![connection],
            Self::Script(_) | Self::Variables(_) => Vec::new(),
        }
    }

    /// Their names as written. What `mode: new` is given is only the start of a name.
    pub fn datasets(&self) -> impl Iterator<Item = &str> {
        let datasets = self.places().into_iter().filter_map(|(_, place)| place.dataset());
        datasets.filter(|place| place.mode != Some(DumpMode::New)).map(|DatasetPlace { dataset, .. }| dataset.as_str())
    }

    pub fn has_sync_state(&self) -> bool {
        let Self::Replicate(job) = self else { return false };
        job.tables.iter().any(|table| job.settings_of(&table.options()).incremental.is_some())
    }

    pub fn default_timeout(&self) -> Option<u32> {
        match self {
            Self::Http(_) => Some(HTTP_TIMEOUT_SECONDS),
            Self::Script(_) => Some(SCRIPT_TIMEOUT_SECONDS),
            _ => None,
        }
    }

    /// What is wrong with the job on its own, with pointers from the job.
    pub fn faults(&self) -> Vec<Fault> {
        match self {
            Self::Replicate(job) => job.faults(),
            Self::Verify(job) => job.as_copy().faults(),
            Self::Http(call) => variable::name_faults(&call.outputs, "/outputs"),
            Self::Variables(job) => variable::name_faults(&job.set, "/set"),
            Self::Sql(_) | Self::Script(_) => Vec::new(),
        }
    }
}

/// A job under a name. A step that uses it may override its limits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NewJob {
    #[schema(format = "name", min_length = 1, max_length = 255, example = "push-to-crm")]
    pub name: String,
    #[serde(default)]
    #[schema(max_length = 4096)]
    pub description: String,
    #[serde(flatten)]
    pub job: Job,
    #[serde(flatten)]
    pub limits: Limits,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct SavedJob {
    pub id: Uuid,
    #[serde(flatten)]
    pub spec: NewJob,
    /// A job with sync state belongs to one pipeline at most.
    pub has_sync_state: bool,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
    #[serde(skip)]
    pub state: StateKey,
    #[serde(skip)]
    pub revision: i64,
}

/// The whole job, and what is to become of the sync state that the change affects.
#[derive(Debug, Deserialize, ToSchema)]
pub struct JobChange {
    #[serde(flatten)]
    pub spec: NewJob,
    #[serde(flatten)]
    pub decision: SyncDecision,
}

/// The name of what is made from a job or a step, or the new one of a job. By default, it stays the same.
#[derive(Debug, Deserialize, ToSchema)]
pub struct Naming {
    #[schema(format = "name", min_length = 1, max_length = 255)]
    pub name: Option<String>,
    #[schema(max_length = 4096)]
    pub description: Option<String>,
}

/// A pipeline that has a saved job in one of its versions.
#[derive(Debug, Serialize, ToSchema)]
pub struct JobUser {
    pub id: Uuid,
    pub name: String,
    /// Whether its active version is one of them.
    pub active: bool,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct JobFilter {
    #[serde(default, rename = "type")]
    pub kind: Vec<JobType>,
}
