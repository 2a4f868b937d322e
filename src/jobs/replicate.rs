//! The `replicate` job.

use super::session::{Session, open_destination, open_source};
use super::{Endpoints, Findings, StepContext};
use crate::connectors::{self, Connectors};
use crate::engine::plan::{History, Planner, Purpose};
use crate::engine::{Error, ErrorKind, Result, cursor};
use crate::model::fault::Fault;
use crate::model::pattern::is_pattern;
use crate::model::replicate::{Replicate, TableChoice};
use crate::model::table_name::TableName;

pub fn check(job: &Replicate, endpoints: &Endpoints, purpose: Purpose) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (pointer, name) in [("/source", &job.source), ("/destination", &job.destination)] {
        faults.extend(endpoints.get(name).err().map(|error| Fault::new(pointer, error.message)));
    }
    let starts = job
        .tables
        .iter()
        .enumerate()
        .map(|(index, table)| (format!("/tables/{index}/start"), table.options().options.start));
    for (pointer, start) in starts.chain([("/start".into(), job.options.start.clone())]) {
        faults.extend(
            start
                .and_then(|start| cursor::check_value(&start.to_string()).err())
                .map(|error| Fault::new(pointer, error.message)),
        );
    }
    let source = endpoints.get(&job.source).map(|source| connectors::capabilities(source.settings.kind()));
    if let Some(source) = source.ok().filter(|source| job.zero_dates.is_some() && !source.zero_dates) {
        faults.push(Fault::new("/zero_dates", format!("{} has no zero dates", source.engine)));
    }
    let Ok(destination) = endpoints.get(&job.destination) else { return faults };
    if destination.read_only && purpose != Purpose::Verify {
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
        if job.source == job.destination && lands_on_itself(job, &table.options().choice, capabilities.schemas) {
            faults
                .push(Fault::new(format!("/tables/{index}"), "it would be copied onto itself; set `into` or `schema`"));
        }
    }
    faults
}

/// The cases that show without a catalog. The planner catches the rest.
fn lands_on_itself(job: &Replicate, table: &TableChoice, has_schemas: bool) -> bool {
    let Some(name) = table.name.as_ref().filter(|_| job.schema.is_none()) else { return false };
    match &table.into {
        Some(into) => into == name,
        None => {
            !has_schemas || job.preserves_schemas() || (!is_pattern(name) && TableName::parse(name).schema.is_none())
        }
    }
}

/// With `fed_earlier`, an earlier step writes to the source, so a table that is missing now may be there by then.
pub async fn check_live(
    (job, purpose): (&Replicate, Purpose),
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
        tokio::join!(open_source(job, endpoints, connectors), open_destination(job, endpoints, connectors, purpose));
    let source = source.map_err(|error| report("/source", error));
    let destination = destination.map_err(|error| report("/destination", error));
    let (Ok(source), Ok(destination)) = (source, destination) else { return found };

    let planner = Planner {
        job,
        source: source.as_ref(),
        destination: destination.as_ref(),
        purpose,
        history: &History::default(),
    };
    let plan = planner.plan().await.map_err(|error| report("/tables", error)).unwrap_or_default();
    tokio::join!(source.close(), destination.source().close());
    for failure in plan.failures {
        report(&format!("/tables/{}", failure.entry), failure.error);
    }
    let about_streams = plan.groups.iter().flatten().flat_map(|stream| {
        let texts = stream.warnings.iter().cloned().chain(stream.alterations.iter().map(ToString::to_string));
        texts.map(|text| (stream.entry, format!("{}: {text}", stream.info.name)))
    });
    let warnings = plan.warnings.into_iter().chain(about_streams);
    found.warnings.extend(warnings.map(|(entry, text)| Fault::new(format!("/tables/{entry}"), text)));
    found
}

pub async fn run(job: &Replicate, context: StepContext) -> Result<()> {
    let mut session = Session::open(job, context, Purpose::Copy).await?;
    let result = session.copy(Purpose::Copy).await;
    session.close().await;
    result
}
