//! The `replicate` job.

use super::places::Places;
use super::session::Session;
use super::{Endpoints, Findings, StepContext};
use crate::connectors::{Lexicon, statements};
use crate::engine::plan::{EntrySql, History, Planner, Purpose};
use crate::engine::{Error, ErrorKind, Result};
use crate::model::fault::Fault;
use crate::model::replicate::{Replicate, TableEntry, TableOptions};
use crate::model::scope::Scope;
use crate::model::template::{self, Lookup};
use crate::model::value::{Value, Values};
use crate::model::variable;

/// The output of a dump that has its dataset's name.
pub const DATASET_OUTPUT: &str = "dataset";
const NOT_CHECKED: &str = "not checked, since only a run has its variables";

/// A value is part of one name. It can't lead to another folder, or become a pattern.
fn fill_path(path: &str, lookup: Lookup<'_>) -> Result<String> {
    let plain = |name: &str| match lookup(name)? {
        value
            if value
                .text()
                .is_some_and(|text| matches!(&text[..], "." | "..") || text.contains(['/', '\\', '*', '"'])) =>
        {
            Err(format!(
                "the variable \"{name}\" stands in a path, so it can't be `.` or `..`, or hold a slash, `*` or `\"`"
            ))
        }
        value => Ok(value),
    };
    template::fill_plainly(path, &plain).map_err(Error::refused)
}

/// With the field that an error is about.
pub(super) fn entry_sql(
    job: &Replicate,
    entry: &TableOptions,
    lexicon: Option<&Lexicon>,
    lookup: Lookup<'_>,
) -> Result<EntrySql, (&'static str, Error)> {
    let (choice, folder) = (&entry.choice, job.settings_of(entry).files.folder);
    let path = |field, path: &Option<String>| {
        path.as_ref().map(|path| fill_path(path, lookup)).transpose().map_err(|error| (field, error))
    };
    let paths = EntrySql {
        name: path("", &choice.name)?,
        into: path("/into", &choice.into)?,
        folder: path("", &folder)?,
        ..EntrySql::default()
    };
    let Some(lexicon) = lexicon else { return Ok(paths) };
    let in_query = |error| (if choice.bracketed { "" } else { "/query" }, error);
    let query = choice.query.clone().map(|query| if choice.bracketed { lexicon.requote(&query) } else { Ok(query) });
    let query = query.transpose().map_err(in_query)?;
    let fill = |sql: &Option<String>| sql.as_ref().map(|sql| lexicon.fill(sql, lookup)).transpose();
    Ok(EntrySql {
        varying: query.as_deref().and_then(|query| varying_columns(query, lexicon).ok()).unwrap_or_default(),
        query: fill(&query).map_err(in_query)?,
        filter: fill(&choice.filter).map_err(|error| ("/where", error))?,
        ..paths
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
    let (_, lexicon) = endpoints.traits(&job.source)?;
    let fill = |entry: TableOptions| {
        let sql = entry_sql(job, &entry, lexicon, &|name| scope.get(name)).map_err(|(_, error)| error)?;
        let declared =
            entry.choice.variables().into_iter().filter_map(|name| Some((variable::key(name), scope.declared(name)?)));
        Ok(EntrySql { declared: declared.collect(), ..sql })
    };
    Ok(job.tables.iter().map(TableEntry::options).map(fill).collect())
}

/// With `fed_earlier`, an earlier step writes to the source, so a table that is missing now may be there by then.
pub async fn check_live(places: Places<'_>, purpose: Purpose, fed_earlier: bool) -> Findings {
    let (mut found, Places { job, endpoints, scope, .. }) = (Findings::default(), &places);
    if [&job.source, &job.destination]
        .iter()
        .filter_map(|place| place.dataset())
        .any(|place| places.name_of(place).is_err())
    {
        found.warnings.push(Fault::new("", NOT_CHECKED));
        return found;
    }
    let mut report = |pointer: &str, error: Error| {
        let may_appear = fed_earlier && matches!(error.kind, ErrorKind::Undefined | ErrorKind::Name);
        if may_appear { &mut found.warnings } else { &mut found.faults }.push(Fault::new(pointer, error.message));
    };
    let (source, destination) = tokio::join!(places.source(), places.destination(purpose));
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
    let unchecked = unchecked.map(|(entry, _)| (entry, NOT_CHECKED.to_owned()));
    let about_streams = plan.groups.iter().flatten().flat_map(|stream| {
        let texts = stream.warnings.iter().cloned().chain(stream.alterations.iter().map(ToString::to_string));
        texts.map(|text| (stream.entry, format!("{}: {text}", stream.info.name)))
    });
    let idle = plan.idle.iter().map(|idle| (idle.entry, format!("{}: {} now", idle.info.name, idle.reason)));
    let warnings = plan.warnings.into_iter().chain(about_streams).chain(idle).chain(unchecked);
    found.warnings.extend(warnings.map(|(entry, text)| Fault::new(format!("/tables/{entry}"), text)));
    found
}

pub async fn run(job: &Replicate, context: StepContext) -> Result<Values> {
    let dataset = job.destination.dataset().map(|place| Places::of_step(job, &context).name_of(place)).transpose()?;
    let mut session = Session::open(job, context, Purpose::Copy).await?;
    let result = session.copy(Purpose::Copy).await;
    session.close().await;
    result.map(|()| dataset.map(|name| (DATASET_OUTPUT.to_owned(), Value::Text(name))).into_iter().collect())
}
