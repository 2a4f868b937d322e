//! Loads an uploaded file into a dataset's table. It is a copy like any other, without a run around it.

use std::fmt::Arguments;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Workshop;
use crate::connectors::Files;
use crate::datasets::Dump;
use crate::engine::aside::Shelf;
use crate::engine::copy::Copy;
use crate::engine::destination::Claim;
use crate::engine::observer::{Observer, Outcome, StreamInfo};
use crate::engine::plan::{EntrySql, History, Planner, Purpose};
use crate::engine::{Error, Result};
use crate::formats::DiskFile;
use crate::model::aside::AsideRow;
use crate::model::dataset::Uploaded;
use crate::model::log::{Grain, LogLevel};
use crate::model::place::{DatasetPlace, Place};
use crate::model::replicate::{Replicate, TableEntry, TableOptions};
use crate::model::stream_options::WriteMode;
use crate::model::verify::Comparison;

pub struct Upload {
    pub workspace: Uuid,
    pub dataset: String,
    /// Its `name` is what errors call the file.
    pub table: TableOptions,
    pub write_mode: WriteMode,
    pub file: DiskFile,
}

#[derive(Default)]
struct Witness {
    outcome: Mutex<Option<Outcome>>,
    warnings: Mutex<Vec<String>>,
}

impl Observer for Witness {
    fn planned(&self, _stream: &StreamInfo) {}
    fn started(&self, _into: &str) {}
    fn moved(&self, _into: &str, _rows_read: u64, _rows_staged: u64) {}
    fn rejected(&self, _into: &str, _rows: u64) {}
    fn compared(&self, _into: &str, _comparison: Comparison) {}

    fn ended(&self, _into: &str, outcome: Outcome) {
        *self.outcome.lock() = Some(outcome);
    }

    fn note(&self, level: LogLevel, _grain: Grain, _into: Option<&str>, message: Arguments<'_>) {
        self.warnings.lock().extend((level == LogLevel::Warning).then(|| message.to_string()));
    }
}

#[async_trait]
impl Shelf for Witness {
    async fn clear(&self, _into: &str) -> Result<()> {
        Ok(())
    }

    async fn put(&self, _into: &str, _rows: Vec<AsideRow>) -> Result<()> {
        Err(Error::refused("an upload sets no rows aside"))
    }
}

pub async fn upload(
    workshop: &Workshop,
    Upload { workspace, dataset, table, write_mode, file }: Upload,
) -> Result<Uploaded> {
    let dump = Dump::new(workshop.datasets.open(workspace, &dataset).await?, false, None, None);
    let (tables, destination) =
        (vec![TableEntry::Options(Box::new(table))], Place::Dataset(DatasetPlace { dataset, mode: None }));
    let (job, witness) = (
        Replicate::new(Place::Connection(String::new()), destination, tables, write_mode),
        Arc::new(Witness::default()),
    );
    let copy = Copy {
        source: Arc::new(Files::uploaded(file)),
        destination: Arc::new(dump.clone()),
        observer: witness.clone(),
        shelf: witness.clone(),
        claim: Claim { owner: String::new(), run: Uuid::now_v7(), fence: 0, state_schema: None },
        budget: workshop.budget.clone(),
        concurrency: 1,
        lanes_per_table: 1,
        write_batch_rows: usize::MAX,
        continue_on_error: true,
        cancel: CancellationToken::new(),
    };
    let (history, sql) = (History::default(), [Ok(EntrySql::default())]);
    let (source, destination) = (copy.source.as_ref(), copy.destination.as_ref());
    let planner =
        Planner { job: &job, source, destination, purpose: Purpose::Copy, history: &history, sql: &sql, gate: None };
    let mut plan = planner.plan().await?;
    if let Some(blocked) = copy.alter(&plan).await {
        plan = Planner { history: &History { blocked, ..History::default() }, ..planner }.plan().await?;
    }
    let name = plan.groups.iter().flatten().next().map(|stream| stream.load.table.name.clone());
    let is_new = name.as_ref().is_some_and(|name| dump.manifest().table(name).is_none());
    copy.run(plan, &history.states).await?;

    let (outcome, manifest) = (witness.outcome.lock().take(), dump.manifest());
    match (outcome, name.and_then(|name| manifest.table(&name))) {
        (Some(Outcome::Published(receipt)), Some(table)) => Ok(Uploaded {
            table: table.view(),
            rows_written: receipt.rows_written,
            warnings: witness.warnings.lock().clone(),
            is_new,
        }),
        (Some(Outcome::Failed(error)), _) => Err(error),
        _ => Err(Error::canceled()),
    }
}
