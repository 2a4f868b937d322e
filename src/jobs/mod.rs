//! One module for each job type. A job resolves its names, checks capabilities and assembles the engine's parts.

mod check;
mod endpoints;
pub mod expressions;
mod http;
mod known;
mod places;
mod replicate;
mod replicate_faults;
mod script;
mod session;
mod sql;
mod upload;
mod verify;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use self::check::{Findings, Setting, check, check_live, undeclared};
pub use self::endpoints::{Endpoints, endpoint};
pub use self::upload::{Upload, upload};
use crate::connectors::Connectors;
use crate::datasets::Datasets;
use crate::engine::aside::Shelf;
use crate::engine::budget::Budget;
use crate::engine::observer::Observer;
use crate::engine::plan::Gate;
use crate::engine::{self, Error};
use crate::model::job::Job;
use crate::model::log::{Grain, LogLevel};
use crate::model::scope::Scope;
use crate::model::sync_record::{StateKey, StepSync};
use crate::model::value::Values;
use crate::store::{Payload, Store};

const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// What all jobs of the process share.
pub struct Workshop {
    pub connectors: Connectors,
    pub datasets: Datasets,
    pub store: Store,
    pub budget: Budget,
    /// Data work has threads of its own, so that the API stays quick while it fills the cores.
    pub runtime: tokio::runtime::Handle,
    /// Present where the operator allows scripts.
    pub python: Option<PathBuf>,
}

impl Workshop {
    /// Runs data work, and stops it if the caller goes away.
    pub async fn run<T: Send + 'static, E: From<Error> + Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> Result<T, E> {
        tokio_util::task::AbortOnDropHandle::new(self.runtime.spawn(work)).await.map_err(Error::from)?
    }
}

#[async_trait]
pub trait Journal: Send + Sync {
    /// Puts on disk that the step is about to do what can be neither undone nor looked up. If the service then
    /// stops, the step fails rather than does it twice.
    async fn pass_undoing(&self) -> engine::Result<()>;
}

/// One attempt at one step of one run, as its job sees it.
pub struct StepContext {
    pub workshop: Arc<Workshop>,
    pub endpoints: Endpoints,
    pub scope: Scope,
    pub state: StateKey,
    pub run: Uuid,
    /// Above that of any earlier load of the step.
    pub fence: i64,
    /// The runs that may have done part of this step already. An earlier worker or attempt makes this run one.
    pub begun_in: Vec<Uuid>,
    /// The streams that are known to have succeeded.
    pub done: HashSet<String>,
    /// Whether the step has `retries`.
    pub may_repeat: bool,
    pub sync: StepSync,
    /// What an endpoint was called with, for the jobs that read it.
    pub payload: Option<Payload>,
    pub observer: Arc<dyn Observer>,
    pub journal: Arc<dyn Journal>,
    pub shelf: Arc<dyn Shelf>,
    pub gate: Arc<dyn Gate>,
    pub cancel: CancellationToken,
}

impl StepContext {
    fn note(&self, level: LogLevel, message: std::fmt::Arguments<'_>) {
        self.observer.note(level, Grain::Steps, None, message);
    }

    async fn unless_canceled<T>(&self, work: impl Future<Output = engine::Result<T>>) -> engine::Result<T> {
        self.cancel.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::canceled()))
    }
}

pub struct Failure {
    pub error: Error,
    /// How long the other side asks to be left alone.
    pub retry_after: Option<Duration>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, retry_after: None }
    }
}

fn check_size(outputs: &Values) -> engine::Result<()> {
    let bytes: usize = outputs.iter().map(|(name, value)| name.len() + value.text().map_or(0, |text| text.len())).sum();
    let problem =
        || Error::refused(format!("the outputs take {bytes} bytes, and a step's may take {MAX_OUTPUT_BYTES}"));
    (bytes <= MAX_OUTPUT_BYTES).then_some(()).ok_or_else(problem)
}

/// Faults of single streams go to the observer. An error means that the step failed as a whole.
pub async fn run(job: Job, context: StepContext) -> Result<Values, Failure> {
    let outputs = match &job {
        Job::Replicate(job) => replicate::run(job, context).await?,
        Job::Verify(job) => verify::run(job, context).await.map(|()| Values::new())?,
        Job::Sql(job) => sql::run(job, &context).await?,
        Job::Http(call) => http::run(call, &context).await?,
        Job::Script(script) => script::run(script, &context).await?,
        Job::Variables(job) => expressions::assign(job, &context.scope)?,
    };
    check_size(&outputs)?;
    Ok(outputs)
}
