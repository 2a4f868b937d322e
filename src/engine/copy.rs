//! Carries out a plan: each group of tables is read in one snapshot and published as one.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::destination::{Claim, Destination, Published, Receipt};
use super::lanes::{self, Lane};
use super::observer::{Observer, Outcome};
use super::plan::{Plan, Stream};
use super::source::Source;
use super::{Error, ErrorKind, Result};

pub struct Copy {
    pub source: Arc<dyn Source>,
    pub destination: Arc<dyn Destination>,
    pub observer: Arc<dyn Observer>,
    pub claim: Claim,
    pub budget: Budget,
    pub concurrency: usize,
    /// How many of the lanes may work on one table.
    pub lanes_per_table: usize,
    pub write_batch_rows: usize,
    pub continue_on_error: bool,
    pub cancel: CancellationToken,
}

/// A copy under way.
pub(super) struct Running {
    pub copy: Copy,
    pub slots: Arc<Semaphore>,
    /// Set by a cancel, or by the first failure where the rest must not go on.
    stop: CancellationToken,
}

impl Copy {
    /// Every stream of the plan ends with an outcome, unless the claim itself fails.
    pub async fn run(self, plan: Plan) -> Result<()> {
        let one_at_a_time =
            self.source.identity() == self.destination.identity() && self.destination.capabilities().single_writer;
        let slots = Arc::new(Semaphore::new(if one_at_a_time { 1 } else { self.concurrency }));
        let running = Arc::new(Running { slots, stop: self.cancel.child_token(), copy: self });
        let Running { copy, stop, .. } = &*running;

        plan.announce(copy.observer.as_ref());
        if !plan.failures.is_empty() && !copy.continue_on_error {
            stop.cancel();
        }
        let streams: Vec<_> = plan.groups.iter().flatten().map(|stream| stream.info.into.clone()).collect();
        if !streams.is_empty() {
            stop.run_until_cancelled(copy.destination.claim(&copy.claim, &streams)).await.transpose()?;
        }

        let mut groups = JoinSet::new();
        for group in plan.groups {
            match stop.run_until_cancelled(Lane::acquire(&running)).await {
                Some(Ok(lane)) => drop(groups.spawn(running.clone().copy_group(group, lane))),
                _ => group.iter().for_each(|stream| copy.observer.ended(&stream.info.into, Outcome::Canceled)),
            }
        }
        let mut result = Ok(());
        while let Some(joined) = groups.join_next().await {
            result = result.and(joined.map_err(Error::from));
        }
        result
    }
}

impl Running {
    async fn copy_group(self: Arc<Self>, group: Vec<Stream>, _lane: Lane) {
        let observer = &self.copy.observer;
        group.iter().for_each(|stream| observer.started(&stream.info.into));
        match self.load(&group).await {
            Ok(results) => {
                for (stream, (rows_read, published)) in group.iter().zip(results) {
                    let into = &stream.info.into;
                    published.warnings.iter().for_each(|warning| observer.warn(Some(into), warning));
                    if stream.load.key.is_none() && published.rows_written < rows_read {
                        observer.warn(
                            Some(into),
                            &format!("a trigger skipped or diverted {} rows", rows_read - published.rows_written),
                        );
                    }
                    observer
                        .ended(into, Outcome::Published(Receipt { rows_read, rows_written: published.rows_written }));
                }
            }
            Err(error) => {
                let outcome = match (error.kind, group.len()) {
                    (ErrorKind::Canceled, _) => Outcome::Canceled,
                    (_, 1) => Outcome::Failed(error.message),
                    (_, tied) => Outcome::Failed(format!("{error} ({tied} tables tied by foreign keys fail together)")),
                };
                group.iter().for_each(|stream| observer.ended(&stream.info.into, outcome.clone()));
                if !self.copy.continue_on_error {
                    self.stop.cancel();
                }
            }
        }
    }

    /// The rows read and the result for each stream of the group.
    async fn load(self: &Arc<Self>, group: &[Stream]) -> Result<Vec<(u64, Published)>> {
        let Copy { destination, claim, .. } = &self.copy;
        let plans = group.iter().map(|stream| stream.load.clone()).collect();
        let load = self.unless_stopped(destination.begin(claim, plans)).await?;
        let rows_read = match self.unless_stopped(lanes::fill(self, group, &load)).await {
            Ok(rows_read) => rows_read,
            Err(error) => {
                load.abort().await;
                return Err(error);
            }
        };
        match self.unless_stopped(load.publish(&rows_read)).await {
            Ok(published) => Ok(rows_read.into_iter().zip(published).collect()),
            Err(error) => {
                load.abort().await;
                self.settle(group, error).await
            }
        }
    }

    /// A publish that was cut off may still have committed. The receipts decide.
    async fn settle(&self, group: &[Stream], error: Error) -> Result<Vec<(u64, Published)>> {
        if !matches!(error.kind, ErrorKind::Canceled | ErrorKind::Network) {
            return Err(error);
        }
        let streams: Vec<_> = group.iter().map(|stream| stream.info.into.clone()).collect();
        let receipts = self.copy.destination.claim(&self.copy.claim, &streams).await.map_err(|cause| {
            Error::new(ErrorKind::Network, format!("{error}; whether the rows were published is unknown: {cause}"))
        })?;
        let published = |stream: &Stream| {
            let receipt = receipts.get(&stream.info.into)?;
            Some((receipt.rows_read, Published { rows_written: receipt.rows_written, warnings: Vec::new() }))
        };
        group.iter().map(published).collect::<Option<_>>().ok_or(error)
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::canceled()))
    }
}
