//! Fills a group's staging. A lane is one reader feeding one writer, so the slower side sets the pace.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::aside::RejectBin;
use super::catalog::Medium;
use super::copy::Running;
use super::destination::Load;
use super::relay::{Moved, Relay};
use super::sieve::Sieve;
use super::source::{Origin, Partition, ReadRequest, Reader};
use super::{Error, Result};

/// Below this, a second connection costs more than it gains.
const PARALLEL_BYTES: u64 = 8 << 20;

/// The right to move rows, within both the step's concurrency and the process's memory.
pub(super) struct Lane {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Lane {
    pub async fn acquire(running: &Running) -> Result<Self> {
        let slot = running.slots.clone().acquire_owned().await.map_err(|_| Error::canceled())?;
        Ok(Self { _permits: [slot, running.copy.budget.lane().await?] })
    }

    /// One that nothing else is waiting for.
    pub fn spare(running: &Running) -> Option<Self> {
        Some(Self { _permits: [running.slots.clone().try_acquire_owned().ok()?, running.copy.budget.spare_lane()?] })
    }
}

/// A read, and where its rows go.
pub(super) struct Feed {
    /// The place of its plan in the load.
    pub table: usize,
    pub into: String,
    pub request: Arc<ReadRequest>,
    pub in_order: bool,
    /// Whether its rows show in the stream's counts.
    pub counts: bool,
    pub sieve: Option<Arc<dyn Sieve>>,
    pub bin: Option<Arc<RejectBin>>,
}

struct Task {
    feed: Arc<Feed>,
    partition: Partition,
    /// The source could not split it, and the order of its rows does not matter.
    may_spread: bool,
}

struct Work {
    running: Arc<Running>,
    load: Arc<dyn Load>,
    requests: Vec<Arc<ReadRequest>>,
    queue: Mutex<VecDeque<Task>>,
    drained: CancellationToken,
    moved: Mutex<Vec<(usize, Moved)>>,
}

/// Returns what each partition moved, with its feed's table. `reader` has opened the `requests`. The caller's lane
/// does all the work if no other comes free.
pub(super) async fn fill(
    running: &Arc<Running>,
    load: &Arc<dyn Load>,
    feeds: Vec<Feed>,
    requests: Vec<Arc<ReadRequest>>,
    mut reader: Box<dyn Reader>,
) -> Result<Vec<(usize, Moved)>> {
    let copy = &running.copy;
    let mut tasks = Vec::new();
    for feed in feeds.into_iter().map(Arc::new) {
        let (source, destination) = (copy.source.capabilities(), copy.destination.capabilities());
        // The rows of a file have an order, which shows in any other file.
        let keeps_order = source.medium != Medium::Database && destination.medium != Medium::Database;
        let in_order = feed.in_order || feed.request.ordered || destination.single_writer || keeps_order;
        let partitions = copy.source.partitions(&feed.request, if in_order { 1 } else { copy.lanes_per_table });
        let may_spread = !in_order && partitions.len() == 1 && matches!(feed.request.origin, Origin::Table(..));
        tasks.extend(partitions.into_iter().map(|partition| Task { feed: feed.clone(), partition, may_spread }));
    }
    tasks.sort_by_key(|task| std::cmp::Reverse(task.feed.request.bytes));
    let helper_count = tasks.len().min(copy.concurrency).saturating_sub(1);
    let work = Arc::new(Work {
        running: running.clone(),
        load: load.clone(),
        requests,
        queue: Mutex::new(tasks.into()),
        drained: CancellationToken::new(),
        moved: Mutex::default(),
    });

    let mut helpers = JoinSet::new();
    if helper_count > 0
        && work.requests.iter().map(|request| request.bytes).sum::<u64>() >= PARALLEL_BYTES
        && let Some(snapshot) = reader.share().await?
    {
        for _ in 0..helper_count {
            helpers.spawn(work.clone().help(snapshot.clone()));
        }
    }
    let helped = async {
        while let Some(joined) = helpers.join_next().await {
            joined??;
        }
        Ok(())
    };
    tokio::try_join!(work.drain(reader), helped)?;
    Ok(std::mem::take(&mut *work.moved.lock()))
}

impl Work {
    async fn help(self: Arc<Self>, snapshot: String) -> Result<()> {
        let join = async {
            let lane = Lane::acquire(&self.running).await?;
            Ok::<_, Error>((lane, self.running.copy.source.open(&self.requests, Some(&snapshot)).await?))
        };
        let Some(joined) = self.drained.run_until_cancelled(join).await else { return Ok(()) };
        match joined {
            Ok((_lane, reader)) => self.drain(reader).await,
            // The server may have no connection to spare. The first reader then takes this one's share.
            Err(error) => {
                tracing::debug!(%error, "a reader could not join the snapshot");
                Ok(())
            }
        }
    }

    async fn drain(&self, mut reader: Box<dyn Reader>) -> Result<()> {
        while let Some(task) = self.next_task() {
            let moved = async {
                let mut relay = Relay::start(&self.running, &self.load, &task.feed, task.may_spread).await?;
                reader.read(&task.feed.request, task.partition, &mut relay).await?;
                let moved = relay.finish().await?;
                self.moved.lock().push((task.feed.table, moved));
                Ok::<_, Error>(())
            };
            moved.await.map_err(|error| error.context(&task.feed.request.label))?;
        }
        reader.finish().await;
        Ok(())
    }

    fn next_task(&self) -> Option<Task> {
        let mut queue = self.queue.lock();
        let task = queue.pop_front();
        if queue.is_empty() {
            self.drained.cancel();
        }
        task
    }
}
