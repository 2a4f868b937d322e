//! One module for each job type. A job resolves its names, checks capabilities and assembles the engine's parts.

mod replicate;
mod session;
mod verify;

use std::collections::HashMap;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::connectors::{Connectors, Endpoint};
use crate::engine::aside::Shelf;
use crate::engine::budget::Budget;
use crate::engine::observer::Observer;
use crate::engine::plan::Purpose;
use crate::engine::{self, Error};
use crate::model::connection_test::Usage;
use crate::model::definition::{Definition, Job};
use crate::model::fault::Fault;
use crate::model::sync_record::StepSync;
use crate::store::{self, Db, Lease, StoredConnection};

/// What all jobs of the process share.
pub struct Workshop {
    pub connectors: Connectors,
    pub budget: Budget,
    /// Data work has threads of its own, so that the API stays quick while it fills the cores.
    pub runtime: tokio::runtime::Handle,
}

impl Workshop {
    /// Runs data work, and stops it if the caller goes away.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = engine::Result<T>> + Send + 'static,
    ) -> engine::Result<T> {
        tokio_util::task::AbortOnDropHandle::new(self.runtime.spawn(work)).await?
    }
}

/// One step of one run, as its job sees it.
pub struct StepContext {
    pub workshop: Arc<Workshop>,
    pub endpoints: Arc<Endpoints>,
    pub pipeline: Uuid,
    pub step: Uuid,
    pub lease: Lease,
    /// An earlier worker may have done part of this step.
    pub resumed: bool,
    pub sync: StepSync,
    pub observer: Arc<dyn Observer>,
    pub shelf: Arc<dyn Shelf>,
    pub cancel: CancellationToken,
}

/// The connections that a definition names, as far as they exist.
pub struct Endpoints(HashMap<String, Endpoint>);

impl Endpoints {
    pub async fn resolve(db: &mut Db, workspace: Uuid, definition: &Definition) -> store::Result<Self> {
        let mut endpoints = HashMap::new();
        for name in &definition.connections(Usage::Source) | &definition.connections(Usage::Destination) {
            let found = db.connection(workspace, name).await?.filter(|stored| stored.connection.name == name);
            endpoints.extend(found.map(|stored| (name.to_owned(), endpoint(stored))));
        }
        Ok(Self(endpoints))
    }

    fn get(&self, name: &str) -> engine::Result<&Endpoint> {
        self.0.get(name).ok_or_else(|| Error::refused(format!("there is no connection named \"{name}\"")))
    }
}

pub fn endpoint(StoredConnection { connection, secrets }: StoredConnection) -> Endpoint {
    Endpoint { settings: connection.settings, secrets, read_only: connection.read_only }
}

/// Every fault that shows without reaching a connection.
pub fn check(definition: &Definition, endpoints: &Endpoints) -> Vec<Fault> {
    let mut faults = definition.faults();
    for (index, step) in definition.steps.iter().enumerate() {
        let found = check_job(&step.job, endpoints);
        faults.extend(found.into_iter().map(|fault| fault.under(&format!("/steps/{index}"))));
    }
    faults
}

fn check_job(job: &Job, endpoints: &Endpoints) -> Vec<Fault> {
    match job {
        Job::Replicate(job) => replicate::check(job, endpoints, Purpose::Copy),
        Job::Verify(job) => verify::check(job, endpoints),
    }
}

#[derive(Default)]
pub struct Findings {
    pub faults: Vec<Fault>,
    pub warnings: Vec<Fault>,
}

/// What the connections themselves have against a definition. Nothing is written to them.
pub async fn check_live(definition: &Definition, endpoints: &Endpoints, connectors: &Connectors) -> Findings {
    let mut all = Findings::default();
    let mut written = Vec::new();
    for (index, step) in definition.steps.iter().enumerate() {
        let (job, purpose) = match &step.job {
            Job::Replicate(job) => (job.clone(), Purpose::Copy),
            Job::Verify(job) => (job.as_copy(), verify::purpose(job)),
        };
        if !job.faults().is_empty() || !check_job(&step.job, endpoints).is_empty() {
            continue;
        }
        let found = replicate::check_live((&job, purpose), endpoints, connectors, written.contains(&job.source)).await;
        written.extend((purpose != Purpose::Verify).then_some(job.destination));
        let placed = |fault: Fault| fault.under(&format!("/steps/{index}"));
        all.faults.extend(found.faults.into_iter().map(placed));
        all.warnings.extend(found.warnings.into_iter().map(placed));
    }
    all
}

/// Faults of single streams go to the observer. An error means that the step failed as a whole.
pub async fn run(job: Job, context: StepContext) -> engine::Result<()> {
    match job {
        Job::Replicate(job) => replicate::run(&job, context).await,
        Job::Verify(job) => verify::run(&job, context).await,
    }
}
