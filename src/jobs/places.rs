//! Opens the source and the destination of a copy.

use std::sync::Arc;

use chrono::DateTime;
use uuid::Uuid;

use super::{Endpoints, StepContext, Workshop};
use crate::datasets::{Dump, Tables};
use crate::engine::destination::Destination;
use crate::engine::plan::Purpose;
use crate::engine::source::Source;
use crate::engine::{Error, ErrorKind, Result};
use crate::keeper::StoreKeeper;
use crate::model::dataset::DumpSource;
use crate::model::name::{MAX_NAME_CHARS, is_name};
use crate::model::place::{DatasetPlace, DumpMode, Place};
use crate::model::replicate::Replicate;
use crate::model::scope::Scope;
use crate::model::sync_record::StateKey;
use crate::model::template::{self, Lookup};

pub struct Places<'a> {
    pub job: &'a Replicate,
    pub workshop: &'a Workshop,
    pub endpoints: &'a Endpoints,
    pub scope: &'a Scope,
    pub step: StateKey,
    pub run: Uuid,
    /// The run that first did the step, which retries go on from.
    pub first_run: Uuid,
}

/// `stamp` is what a new dataset's name gets at its end.
pub fn dataset_name(place: &DatasetPlace, lookup: Lookup<'_>, stamp: &str) -> Result<String> {
    let mut name = template::fill_plainly(&place.dataset, lookup).map_err(Error::refused)?;
    name.extend((place.mode == Some(DumpMode::New)).then_some(stamp));
    match is_name(&name) && (1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
        true => Ok(name),
        false => Err(Error::refused(format!(
            "a dataset's name has 1 to {MAX_NAME_CHARS} characters, no slash and no space at either end, and is no UUID"
        ))),
    }
}

impl<'a> Places<'a> {
    pub fn of_step(job: &'a Replicate, context: &'a StepContext) -> Self {
        let StepContext { workshop, endpoints, scope, state, run, begun_in, .. } = context;
        Self {
            job,
            workshop,
            endpoints,
            scope,
            step: *state,
            run: *run,
            first_run: begun_in.iter().fold(*run, |first, run| first.min(*run)),
        }
    }

    /// The same for every worker and retry of the step, and for nothing else.
    pub fn name_of(&self, place: &DatasetPlace) -> Result<String> {
        let started = self
            .first_run
            .get_timestamp()
            .and_then(|time| DateTime::from_timestamp(time.to_unix().0.cast_signed(), 0))
            .unwrap_or_default();
        let mark =
            xxhash_rust::xxh3::xxh3_64([*self.first_run.as_bytes(), *self.step.step.as_bytes()].as_flattened()) as u32;
        dataset_name(place, &|name| self.scope.get(name), &format!("-{}-{mark:08x}", started.format("%Y%m%d-%H%M%S")))
    }

    pub async fn source(&self) -> Result<Arc<dyn Source>> {
        let name = match &self.job.source {
            Place::Dataset(place) => self.name_of(place)?,
            Place::Connection(name) => {
                let source = self.workshop.connectors.source(self.endpoints.get(name)?).await;
                return source.map_err(|error| error.context(format!("the source \"{name}\"")));
            }
        };
        match self.workshop.datasets.open(self.endpoints.workspace, &name).await? {
            revision if revision.stored.is_some() => Ok(Arc::new(Tables::of(revision))),
            _ => Err(Error::new(ErrorKind::Undefined, format!("there is no dataset \"{name}\""))),
        }
    }

    pub async fn destination(&self, purpose: Purpose) -> Result<Arc<dyn Destination>> {
        let Workshop { connectors, datasets, store, .. } = self.workshop;
        let keeper = StoreKeeper { store: store.clone(), step: self.step };
        let name = match &self.job.destination {
            Place::Connection(name) => name,
            Place::Dataset(place) => {
                let revision = datasets.open(self.endpoints.workspace, &self.name_of(place)?).await?;
                let overwrites = matches!(place.mode, Some(DumpMode::New | DumpMode::Overwrite));
                return Ok(Arc::new(Dump::new(revision, overwrites, self.dump_source().await?, Some(keeper))));
            }
        };
        let (endpoint, keeper) = (self.endpoints.get(name)?, Arc::new(keeper));
        let destination = match purpose {
            Purpose::Verify => connectors.compared(endpoint, keeper).await,
            Purpose::Copy | Purpose::Repair => connectors.destination(endpoint, keeper).await,
        };
        destination.map_err(|error| error.context(format!("the destination \"{name}\"")))
    }

    async fn dump_source(&self) -> Result<Option<DumpSource>> {
        Ok(match &self.job.source {
            Place::Connection(name) => Some(DumpSource {
                connection: name.clone(),
                kind: self.endpoints.get(name)?.settings.kind(),
                run_id: self.run,
            }),
            Place::Dataset(place) => {
                let dataset =
                    self.workshop.store.read().await?.dataset(self.endpoints.workspace, &self.name_of(place)?).await?;
                dataset.and_then(|dataset| Some(DumpSource { run_id: self.run, ..dataset.summary.source? }))
            }
        })
    }
}
