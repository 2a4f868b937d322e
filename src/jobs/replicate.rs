//! The `replicate` job.

use super::session::{Session, open_destination, open_source};
use super::{Endpoints, Findings, StepContext};
use crate::connectors::{Connectors, Lexicon, statements};
use crate::engine::plan::{EntrySql, History, Planner, Purpose};
use crate::engine::{Error, ErrorKind, Result, cursor};
use crate::model::fault::Fault;
use crate::model::pattern::is_pattern;
use crate::model::replicate::{Replicate, TableChoice, TableEntry, TableOptions};
use crate::model::scope::Scope;
use crate::model::table_name::TableName;
use crate::model::template::{self, Lookup};
use crate::model::value::Value;
use crate::model::variable;

/// With the field that an error is about.
fn entry_sql(choice: &TableChoice, lexicon: &Lexicon, lookup: Lookup<'_>) -> Result<EntrySql, (&'static str, Error)> {
    let in_query = |error| (if choice.bracketed { "" } else { "/query" }, error);
    let query = choice.query.clone().map(|query| if choice.bracketed { lexicon.requote(&query) } else { Ok(query) });
    let query = query.transpose().map_err(in_query)?;
    let fill = |sql: &Option<String>| sql.as_ref().map(|sql| lexicon.fill(sql, lookup)).transpose();
    Ok(EntrySql {
        varying: query.as_deref().and_then(|query| varying_columns(query, lexicon).ok()).unwrap_or_default(),
        query: fill(&query).map_err(in_query)?,
        filter: fill(&choice.filter).map_err(|error| ("/where", error))?,
        ..EntrySql::default()
    })
}

fn varying_columns(query: &str, lexicon: &Lexicon) -> Result<Vec<String>> {
    const MARK: &str = "\u{1}";
    if !template::mentions(query) {
        return Ok(Vec::new());
    }
    let marked = lexicon.fill(query.trim_start_matches('\u{feff}'), &|_| Ok(Value::Text(MARK.into())))?;
    let columns = statements::split(lexicon.lexer, &marked)?.first().and_then(|query| query.selections());
    let varying = columns.into_iter().flatten().filter(|column| marked[column.place.clone()].contains(MARK));
    Ok(varying.filter_map(|column| Some(column.name?.to_lowercase())).collect())
}

/// An entry whose variables are missing fails by itself.
pub(super) fn all_sql(job: &Replicate, endpoints: &Endpoints, scope: &Scope) -> Result<Vec<Result<EntrySql>>> {
    let (_, lexicon) = endpoints.database(&job.source)?;
    let fill = |TableOptions { choice, .. }| {
        let sql = entry_sql(&choice, lexicon, &|name| scope.get(name)).map_err(|(_, error)| error)?;
        let declared =
            choice.variables().into_iter().filter_map(|name| Some((variable::key(name), scope.declared(name)?)));
        Ok(EntrySql { declared: declared.collect(), ..sql })
    };
    Ok(job.tables.iter().map(TableEntry::options).map(fill).collect())
}

pub fn check(job: &Replicate, endpoints: &Endpoints, purpose: Purpose, lookup: Lookup<'_>) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (pointer, name) in [("/source", &job.source), ("/destination", &job.destination)] {
        faults.extend(endpoints.database(name).err().map(|error| Fault::new(pointer, error.message)));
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
    if let Ok((source, lexicon)) = endpoints.database(&job.source) {
        if job.zero_dates.is_some() && !source.zero_dates {
            faults.push(Fault::new("/zero_dates", format!("{} has no zero dates", source.engine)));
        }
        for (index, table) in job.tables.iter().enumerate() {
            let error = entry_sql(&table.options().choice, lexicon, lookup).err();
            faults.extend(error.map(|(field, error)| Fault::new(format!("/tables/{index}{field}"), error.message)));
        }
    }
    let Ok((capabilities, _)) = endpoints.database(&job.destination) else { return faults };
    if purpose != Purpose::Verify && endpoints.get(&job.destination).is_ok_and(|destination| destination.read_only) {
        faults.push(Fault::new("/destination", format!("the connection \"{}\" is read-only", job.destination)));
    }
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
    scope: &Scope,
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

    let sql = all_sql(job, endpoints, scope).map_err(|error| report("/source", error));
    let Ok(sql) = sql else { return found };
    let planner = Planner {
        job,
        sql: &sql,
        gate: None,
        source: source.as_ref(),
        destination: destination.as_ref(),
        purpose,
        history: &History::default(),
    };
    let plan = planner.plan().await.map_err(|error| report("/tables", error)).unwrap_or_default();
    tokio::join!(source.close(), destination.source().close());
    for failure in plan.failures.into_iter().filter(|failure| sql[failure.entry].is_ok()) {
        report(&format!("/tables/{}", failure.entry), failure.error);
    }
    let unchecked = sql.iter().enumerate().filter(|(_, sql)| sql.is_err());
    let unchecked = unchecked.map(|(entry, _)| (entry, "not checked, since only a run has its variables".to_owned()));
    let about_streams = plan.groups.iter().flatten().flat_map(|stream| {
        let texts = stream.warnings.iter().cloned().chain(stream.alterations.iter().map(ToString::to_string));
        texts.map(|text| (stream.entry, format!("{}: {text}", stream.info.name)))
    });
    let warnings = plan.warnings.into_iter().chain(about_streams).chain(unchecked);
    found.warnings.extend(warnings.map(|(entry, text)| Fault::new(format!("/tables/{entry}"), text)));
    found
}

pub async fn run(job: &Replicate, context: StepContext) -> Result<()> {
    let mut session = Session::open(job, context, Purpose::Copy).await?;
    let result = session.copy(Purpose::Copy).await;
    session.close().await;
    result
}
