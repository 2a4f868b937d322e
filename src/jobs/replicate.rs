//! The `replicate` job.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Endpoints, Findings, StepContext};
use crate::connectors::{self, Connectors};
use crate::engine::copy::Copy;
use crate::engine::destination::{Claim, Destination};
use crate::engine::observer::Outcome;
use crate::engine::plan::Planner;
use crate::engine::source::Source;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::fault::Fault;
use crate::model::replicate::{Replicate, TableOptions, is_pattern};
use crate::model::table_name::TableName;

const DEFAULT_CONCURRENCY: u32 = 4;
/// Reading receipts is not given up on a cancel, so it needs a limit of its own.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(120);

pub fn check(job: &Replicate, endpoints: &Endpoints) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (pointer, name) in [("/source", &job.source), ("/destination", &job.destination)] {
        faults.extend(endpoints.get(name).err().map(|error| Fault::new(pointer, error.message)));
    }
    let source = endpoints.get(&job.source).map(|source| connectors::capabilities(source.settings.kind()));
    if let Some(source) = source.ok().filter(|source| job.zero_dates.is_some() && !source.zero_dates) {
        faults.push(Fault::new("/zero_dates", format!("{} has no zero dates", source.engine)));
    }
    let Ok(destination) = endpoints.get(&job.destination) else { return faults };
    if destination.read_only {
        faults.push(Fault::new("/destination", format!("the connection \"{}\" is read-only", job.destination)));
    }
    let capabilities = connectors::capabilities(destination.settings.kind());
    let schema_options = [
        ("/schema", job.schema.is_some()),
        ("/preserve_schemas", job.preserves_schemas()),
        ("/state_schema", job.state_schema.is_some()),
    ];
    for (pointer, _) in schema_options.into_iter().filter(|(_, given)| *given && !capabilities.schemas) {
        faults.push(Fault::new(pointer, format!("{} has no schemas", capabilities.engine)));
    }
    for (index, table) in job.tables.iter().enumerate() {
        if job.source == job.destination && lands_on_itself(job, &table.options(), capabilities.schemas) {
            faults
                .push(Fault::new(format!("/tables/{index}"), "it would be copied onto itself; set `into` or `schema`"));
        }
    }
    faults
}

/// The cases that show without a catalog. The planner catches the rest.
fn lands_on_itself(job: &Replicate, table: &TableOptions, has_schemas: bool) -> bool {
    let Some(name) = table.name.as_ref().filter(|_| job.schema.is_none()) else { return false };
    match &table.into {
        Some(into) => into == name,
        None => {
            !has_schemas || job.preserves_schemas() || (!is_pattern(name) && TableName::parse(name).schema.is_none())
        }
    }
}

async fn open_source(job: &Replicate, endpoints: &Endpoints, connectors: &Connectors) -> Result<Arc<dyn Source>> {
    let source = connectors.source(endpoints.get(&job.source)?).await;
    source.map_err(|error| error.context(format!("the source \"{}\"", job.source)))
}

async fn open_destination(
    job: &Replicate,
    endpoints: &Endpoints,
    connectors: &Connectors,
) -> Result<Arc<dyn Destination>> {
    let destination = connectors.destination(endpoints.get(&job.destination)?).await;
    destination.map_err(|error| error.context(format!("the destination \"{}\"", job.destination)))
}

/// With `fed_earlier`, an earlier step writes to the source, so a table that is missing now may be there by then.
pub async fn check_live(
    job: &Replicate,
    endpoints: &Endpoints,
    connectors: &Connectors,
    fed_earlier: bool,
) -> Findings {
    let mut found = Findings::default();
    let mut report = |pointer: &str, error: Error| {
        let may_appear = fed_earlier && matches!(error.kind, ErrorKind::Undefined | ErrorKind::Name);
        if may_appear { &mut found.warnings } else { &mut found.faults }.push(Fault::new(pointer, error.message));
    };
    let (source, destination) =
        tokio::join!(open_source(job, endpoints, connectors), open_destination(job, endpoints, connectors));
    let source = source.map_err(|error| report("/source", error));
    let destination = destination.map_err(|error| report("/destination", error));
    let (Ok(source), Ok(destination)) = (source, destination) else { return found };

    let planner = Planner { job, source: source.as_ref(), destination: destination.as_ref(), done: &HashSet::new() };
    let plan = planner.plan().await.map_err(|error| report("/tables", error)).unwrap_or_default();
    source.close().await;
    for failure in plan.failures {
        report(&format!("/tables/{}", failure.entry), failure.error);
    }
    let streams = plan.groups.iter().flatten();
    let about_streams = streams
        .flat_map(|stream| stream.warnings.iter().map(|text| (stream.entry, format!("{}: {text}", stream.info.name))));
    let warnings = plan.warnings.into_iter().chain(about_streams);
    found.warnings.extend(warnings.map(|(entry, text)| Fault::new(format!("/tables/{entry}"), text)));
    found
}

pub async fn run(job: &Replicate, context: &StepContext) -> Result<()> {
    let StepContext { workshop, endpoints, cancel, .. } = context;
    let claim = Claim {
        owner: format!("{}/{}", context.pipeline, context.step),
        run: context.lease.run,
        fence: context.lease.fence,
        state_schema: job.state_schema.clone().or_else(|| job.schema.clone()),
    };
    let done = if context.resumed { recover(job, context, &claim).await? } else { HashSet::new() };

    let connectors = &workshop.connectors;
    let opening = async {
        tokio::try_join!(open_source(job, endpoints, connectors), open_destination(job, endpoints, connectors))
    };
    let (source, destination) = cancel.run_until_cancelled(opening).await.ok_or_else(Error::canceled)??;
    let copy = async {
        let planner = Planner { job, source: source.as_ref(), destination: destination.as_ref(), done: &done };
        let plan = cancel.run_until_cancelled(planner.plan()).await.ok_or_else(Error::canceled)??;
        let copy = Copy {
            source: source.clone(),
            destination: destination.clone(),
            observer: context.observer.clone(),
            claim: claim.clone(),
            budget: workshop.budget.clone(),
            concurrency: job.concurrency.unwrap_or(DEFAULT_CONCURRENCY) as usize,
            lanes_per_table: job.concurrency.map_or_else(default_lanes_per_table, |lanes| lanes as usize),
            write_batch_rows: job.write_batch_size.map_or(usize::MAX, |rows| rows as usize),
            continue_on_error: job.continue_on_error.unwrap_or(true),
            cancel: cancel.clone(),
        };
        copy.run(plan).await
    };
    let result = copy.await;
    tokio::join!(source.close(), destination.close(&claim));
    result
}

/// Small tables mostly wait, so more of them run at once than there are cores. A large one keeps a core busy.
fn default_lanes_per_table() -> usize {
    std::thread::available_parallelism().map_or(0, usize::from).clamp(2, DEFAULT_CONCURRENCY as usize)
}

/// Fences off the earlier worker, and returns the streams that it published.
async fn recover(job: &Replicate, context: &StepContext, claim: &Claim) -> Result<HashSet<String>> {
    let read = async {
        let destination = open_destination(job, &context.endpoints, &context.workshop.connectors).await?;
        let receipts = destination.claim(claim, &[]).await;
        destination.close(claim).await;
        receipts
    };
    let silent = |_| Error::new(ErrorKind::Network, "the destination did not answer");
    let receipts = tokio::time::timeout(RECOVERY_PATIENCE, read).await.map_err(silent).flatten();
    let receipts = receipts.map_err(|error| error.context("what the interrupted run had published is unknown"))?;
    receipts.iter().for_each(|(into, receipt)| context.observer.ended(into, Outcome::Recovered(*receipt)));
    Ok(receipts.into_keys().collect())
}
