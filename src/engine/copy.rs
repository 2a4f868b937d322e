//! Carries out a plan: each group of tables is read in one snapshot and published as one.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::aside::Shelf;
use super::budget::Budget;
use super::catalog::Medium;
use super::checkpoint::States;
use super::destination::{Claim, Destination};
use super::group::Group;
use super::lanes::Lane;
use super::observer::{Observer, Outcome};
use super::plan::{Plan, Stream};
use super::source::Source;
use super::{Error, ErrorKind, Result, horizon};

#[derive(Clone)]
pub struct Copy {
    pub source: Arc<dyn Source>,
    pub destination: Arc<dyn Destination>,
    pub observer: Arc<dyn Observer>,
    pub shelf: Arc<dyn Shelf>,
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
    /// Changes the tables as the plan needs, and returns why some could not be, by stream. `None` where the plan stands.
    pub async fn alter(&self, plan: &Plan) -> Option<HashMap<String, Error>> {
        let altered: Vec<_> = plan.groups.iter().flatten().filter(|stream| !stream.alterations.is_empty()).collect();
        if altered.is_empty() || (plan.has_failures() && !self.continue_on_error) {
            return None;
        }
        let mut blocked = HashMap::new();
        for stream in altered {
            let (into, changes) = (&stream.info.into, stream.alterations.iter().map(ToString::to_string));
            let changes = changes.collect::<Vec<_>>().join(" and ");
            match self.destination.alter(&stream.load, &stream.alterations).await {
                Ok(()) => self.observer.warn(Some(into), &changes),
                Err(error) => {
                    let error = error.context(format!("\"{into}\" can't be changed so that {changes}"));
                    blocked.insert(into.clone(), error);
                }
            }
        }
        Some(blocked)
    }

    /// Every stream of the plan ends with an outcome, unless the claim itself fails. `states` are those that the plan
    /// was made from.
    pub async fn run(self, mut plan: Plan, states: &States) -> Result<()> {
        let one_at_a_time = self.source.identity() == self.destination.source().identity()
            && self.destination.capabilities().single_writer;
        let slots = Arc::new(Semaphore::new(if one_at_a_time { 1 } else { self.concurrency }));
        let running = Arc::new(Running { slots, stop: self.cancel.child_token(), copy: self });
        let Running { copy, stop, .. } = &*running;

        plan.announce(copy.observer.as_ref());
        if plan.has_failures() && !copy.continue_on_error {
            stop.cancel();
        }
        let streams: Vec<_> = plan.groups.iter().flatten().map(|stream| stream.info.into.clone()).collect();
        if !streams.is_empty() {
            let prepare = async {
                if copy.destination.claim(&copy.claim, &streams).await? != *states {
                    return Err(Error::refused("another worker published while this run was starting; run again"));
                }
                horizon::survey(copy, plan.groups.iter_mut().flatten()).await
            };
            stop.run_until_cancelled(prepare).await.transpose()?;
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
        match Group::load(&self, &group).await {
            Ok(receipts) => {
                for (stream, receipt) in group.iter().zip(receipts) {
                    observer.ended(&stream.info.into, Outcome::Published(receipt));
                }
            }
            Err(error) => {
                let outcome = match (error.kind, group.len()) {
                    (ErrorKind::Canceled, _) => Outcome::Canceled,
                    (_, 1) => Outcome::Failed(error),
                    (_, tied) => {
                        let tie = if self.copy.destination.capabilities().medium == Medium::Dataset {
                            "of one dataset"
                        } else {
                            "tied by foreign keys"
                        };
                        let message = format!("{error} ({tied} tables {tie} fail together)");
                        Outcome::Failed(Error::new(error.kind, message))
                    }
                };
                group.iter().for_each(|stream| observer.ended(&stream.info.into, outcome.clone()));
                if !self.copy.continue_on_error {
                    self.stop.cancel();
                }
            }
        }
    }

    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::canceled()))
    }
}
