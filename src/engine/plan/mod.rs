//! Turns a `replicate` job and two catalogs into groups of streams. Planning writes nothing.

mod columns;
mod comparison;
mod design;
mod drift;
mod files;
mod foreign_keys;
mod groups;
mod guards;
mod mixed;
mod names;
mod past;
mod refill;
mod select;
mod stream;
mod window;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub(super) use self::comparison::Fetch;
pub use self::comparison::{Comparison, Removal};
use self::names::Namer;
pub use self::past::History;
pub use self::refill::Refill;
use self::select::{Selected, Wanted};
pub use self::window::{Delivered, Window};
use super::catalog::Medium;
use super::checkpoint::{Note, Receipt};
use super::destination::{Alteration, Destination, TablePlan};
use super::observer::{Observer, Outcome, StreamInfo};
use super::source::{ReadRequest, Source};
use super::{Error, ErrorKind, Result};
use crate::model::log::{Grain, LogLevel};
use crate::model::replicate::Replicate;
use crate::model::stream_options::WriteMode;
use crate::model::sync_record::LoadedFile;
use crate::model::table::Table;
use crate::model::table_name::TableName;
use crate::model::value::Values;

#[derive(Default)]
pub struct Plan {
    /// The largest first.
    pub groups: Vec<Vec<Stream>>,
    pub failures: Vec<Failure>,
    /// The streams that have no file to load. Whether that fails them is their own choice.
    pub idle: Vec<Idle>,
    /// With the index of the entry in `tables`.
    pub warnings: Vec<(usize, String)>,
}

pub struct Stream {
    /// The index of its entry in `tables`.
    pub entry: usize,
    pub info: StreamInfo,
    /// Absent where no rows are loaded.
    pub read: Option<Arc<ReadRequest>>,
    pub load: TablePlan,
    /// What the table needs before it is as `load` has it. Plan again once they are made.
    pub alterations: Vec<Alteration>,
    /// Present for an incremental stream.
    pub window: Option<Window>,
    pub refill: Option<Refill>,
    pub comparison: Option<Comparison>,
    pub removal: Option<Removal>,
    pub max_rejects: Option<u32>,
    /// The checkpoint, as far as it is known before the rows are read.
    pub note: Note,
    /// It was incremental before.
    pub clears_ledger: bool,
    pub warnings: Vec<String>,
}

/// A stream that can't run.
pub struct Failure {
    pub entry: usize,
    pub info: StreamInfo,
    pub error: Error,
}

pub struct Idle {
    pub entry: usize,
    pub info: StreamInfo,
    pub reason: String,
    pub fails: bool,
}

impl Idle {
    fn error(&self) -> Error {
        Error::new(ErrorKind::Undefined, format!("{}; with `on_empty: succeed` that is no fault", self.reason))
    }
}

pub struct Planner<'a> {
    pub job: &'a Replicate,
    pub source: &'a dyn Source,
    pub destination: &'a dyn Destination,
    pub purpose: Purpose,
    pub history: &'a History,
    /// For each entry of `tables`.
    pub sql: &'a [Result<EntrySql>],
    /// Absent where nothing will be written.
    pub gate: Option<&'a dyn Gate>,
}

/// Lets one step at a time load a table.
#[async_trait::async_trait]
pub trait Gate: Send + Sync {
    /// Returns when the step has all the tables, which it keeps until its end.
    async fn enter(&self, tables: BTreeSet<String>) -> Result<()>;
    /// Whether it has had to wait since this was last asked.
    fn has_waited(&self) -> bool;
}

/// An entry's SQL and paths, with their variables filled in.
#[derive(Debug, Clone, Default)]
pub struct EntrySql {
    pub query: Option<String>,
    pub filter: Option<String>,
    pub name: Option<String>,
    pub into: Option<String>,
    pub folder: Option<String>,
    /// The columns of the query that hold a variable, in lower case. They may differ each time that a row is read.
    pub varying: Vec<String>,
    /// The values of the declared variables in it.
    pub declared: Values,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Copy,
    /// Compares the tables, and writes nothing.
    Verify,
    /// Copies only what differs.
    Repair,
}

/// A selected table with what both catalogs say about it.
struct Candidate {
    selected: Selected,
    source: Result<Table>,
    existing: Result<Option<Table>>,
    /// The files that its table will have had after this load.
    files: Vec<LoadedFile>,
    warnings: Vec<String>,
}

impl Planner<'_> {
    /// An error means that no stream can run. Faults of single streams are in the plan.
    pub async fn plan(&self) -> Result<Plan> {
        let mut plan = Plan::default();
        let mut selection = self.select(&mut plan.warnings).await?;
        selection.retain(|selected| !self.history.done.contains(&selected.into.to_string()));

        if let Some(gate) = self.gate {
            let (site, fold) = (self.destination.site(), self.destination.capabilities().fold_table);
            gate.enter(
                selection.iter().map(|selected| format!("{site} {}", fold(&selected.into.to_string()))).collect(),
            )
            .await?;
        }

        let schemas: HashSet<_> = selection.iter().filter_map(|selected| selected.into.schema.clone()).collect();
        let schemas: Vec<_> = schemas.into_iter().collect();
        let (candidates, taken) =
            tokio::try_join!(self.describe(selection, &mut plan.idle), self.destination.taken_names(&schemas))?;
        let targets = candidates.iter().map(|candidate| candidate.selected.into.clone());
        let mut namer = Namer::new(self.destination.capabilities(), taken.into_iter().chain(targets));

        for members in groups::tie(candidates, self.destination.capabilities()) {
            let mut results = Vec::new();
            for candidate in &members {
                results.push(self.plan_stream(candidate, &members, &mut namer).await);
            }
            plan.add_group(&members, results, self);
        }
        let bytes = |group: &Vec<Stream>| -> u64 { group.iter().flat_map(|s| &s.read).map(|read| read.bytes).sum() };
        plan.groups.sort_by_key(|group| std::cmp::Reverse(bytes(group)));
        Ok(plan)
    }

    async fn describe(&self, selection: Vec<Selected>, idle: &mut Vec<Idle>) -> Result<Vec<Candidate>> {
        let sources: Vec<_> = selection.iter().filter_map(|selected| selected.table().cloned()).collect();
        let targets: Vec<_> = selection.iter().map(|selected| selected.into.clone()).collect();
        let (sources, mut targets): (_, HashMap<TableName, _>) =
            tokio::try_join!(self.source.describe(&sources), self.destination.describe(&targets))?;

        let mut candidates = Vec::new();
        for selected in selection {
            let vanished = |name| Err(Error::new(ErrorKind::Undefined, format!("\"{name}\" has just been dropped")));
            let existing = targets.remove(&selected.into).transpose();
            let goes_on = selected.settings.incremental.is_some() && matches!(existing, Ok(Some(_)));
            let (mut files, mut warnings) = (Vec::new(), Vec::new());
            let source = match &selected.wanted {
                Wanted::Files(found) => {
                    let table = existing.as_ref().ok().and_then(Option::as_ref);
                    match self.describe_files(&selected, found, table, (&mut files, &mut warnings)).await.transpose() {
                        Some(described) => described,
                        None => match files::idle(&selected, found) {
                            // The dataset's other tables must fail with it.
                            own if own.fails && self.medium() == Medium::Dataset => Err(own.error()),
                            own => {
                                idle.push(own);
                                continue;
                            }
                        },
                    }
                }
                Wanted::Table(name) => match sources.get(name).cloned().unwrap_or_else(|| vanished(name)) {
                    Ok(table) if !goes_on => {
                        async { self.with_mixed_columns(self.source.survey(table).await?).await }.await
                    }
                    described => described,
                },
                Wanted::Query(query) => self.source.describe_query(query, selected.into.clone()).await,
                Wanted::Missing(error) => Err(error.clone()),
            };
            let mut candidate = Candidate { existing, source, selected, files, warnings };
            if self.purpose != Purpose::Copy && self.has_no_key(&candidate) {
                let settings = &mut candidate.selected.settings;
                (settings.write_mode, settings.deletes) = (WriteMode::Truncate, None);
            }
            candidates.push(candidate);
        }
        Ok(candidates)
    }
}

impl Plan {
    pub fn has_failures(&self) -> bool {
        !self.failures.is_empty() || self.idle.iter().any(|idle| idle.fails)
    }

    /// Tables tied by foreign keys run together or not at all.
    fn add_group(&mut self, members: &[Candidate], results: Vec<Result<Stream>>, planner: &Planner<'_>) {
        let Some(culprit) = results.iter().position(Result::is_err) else {
            let mut group: Vec<_> = results.into_iter().flatten().collect();
            foreign_keys::carry(&mut group, members, planner);
            return self.groups.push(group);
        };
        let (cause, culprit) = (results[culprit].as_ref().err(), &members[culprit].selected.name);
        let tied = match cause.filter(|_| planner.medium() == Medium::Dataset) {
            Some(cause) => cause.clone().context(format!("its dataset also takes {culprit}")),
            None => Error::refused(format!("foreign keys tie it to {culprit}, which can't be copied")),
        };
        for (member, result) in members.iter().zip(results) {
            let Selected { entry, name, into, .. } = &member.selected;
            self.failures.push(Failure {
                entry: *entry,
                info: StreamInfo {
                    name: name.clone(),
                    into: into.to_string(),
                    estimated_rows: member.source.as_ref().ok().and_then(|table| table.estimated_rows),
                },
                error: result.err().unwrap_or_else(|| tied.clone()).context(name),
            });
        }
    }

    pub(super) fn announce(&self, observer: &dyn Observer) {
        self.warnings.iter().for_each(|(_, warning)| observer.warn(None, warning));
        let streams = self.groups.iter().flatten();
        let mut infos: Vec<_> = streams.clone().map(|stream| (stream.entry, &stream.info)).collect();
        infos.extend(self.failures.iter().map(|failure| (failure.entry, &failure.info)));
        infos.extend(self.idle.iter().map(|idle| (idle.entry, &idle.info)));
        infos.sort_by_key(|(entry, info)| (*entry, &info.name));
        infos.into_iter().for_each(|(_, info)| observer.planned(info));
        for stream in streams {
            let rows =
                if stream.window.as_ref().is_some_and(|window| window.resumes) { "new rows" } else { "all rows" };
            let (name, action, columns) = (&stream.info.name, stream.load.action, stream.load.columns.len());
            let plan = format_args!("planned: {rows} of {name}, {columns} columns, as {action:?}");
            observer.note(LogLevel::Debug, Grain::Streams, Some(&stream.info.into), plan);
            stream.warnings.iter().for_each(|warning| observer.warn(Some(&stream.info.into), warning));
        }
        for idle @ Idle { info, reason, fails, .. } in &self.idle {
            if *fails {
                observer.ended(&info.into, Outcome::Failed(idle.error().context(&info.name)));
            } else {
                observer.note(LogLevel::Info, Grain::Streams, Some(&info.into), format_args!("{reason}"));
                observer.ended(&info.into, Outcome::Published(Receipt::default()));
            }
        }
        for failure in &self.failures {
            observer.ended(&failure.info.into, Outcome::Failed(failure.error.clone()));
        }
    }
}
