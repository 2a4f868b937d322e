//! Fills a group's staging. A lane is one reader feeding one writer, so the slower side sets the pace.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::copy::Running;
use super::destination::Load;
use super::plan::Stream;
use super::relay::Relay;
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

struct Task {
    table: usize,
    into: String,
    request: Arc<ReadRequest>,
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
    rows_read: Vec<AtomicU64>,
}

/// Returns the rows read for each stream. The caller's lane does all the work if no other comes free.
pub(super) async fn fill(running: &Arc<Running>, group: &[Stream], load: &Arc<dyn Load>) -> Result<Vec<u64>> {
    let copy = &running.copy;
    let mut tasks = Vec::new();
    for (table, stream) in group.iter().enumerate() {
        let Some(request) = &stream.read else { continue };
        let in_order = stream.load.repeats_keys() || copy.destination.capabilities().single_writer;
        let partitions = copy.source.partitions(request, if in_order { 1 } else { copy.lanes_per_table });
        let may_spread = !in_order && partitions.len() == 1 && matches!(request.origin, Origin::Table(..));
        let task =
            |partition| Task { table, into: stream.info.into.clone(), request: request.clone(), partition, may_spread };
        tasks.extend(partitions.into_iter().map(task));
    }
    if tasks.is_empty() {
        return Ok(vec![0; group.len()]);
    }
    tasks.sort_by_key(|task| std::cmp::Reverse(task.request.bytes));
    let helper_count = tasks.len().min(copy.concurrency) - 1;
    let work = Arc::new(Work {
        running: running.clone(),
        load: load.clone(),
        requests: group.iter().filter_map(|stream| stream.read.clone()).collect(),
        queue: Mutex::new(tasks.into()),
        drained: CancellationToken::new(),
        rows_read: group.iter().map(|_| AtomicU64::new(0)).collect(),
    });

    let mut reader = copy.source.open(&work.requests, None).await?;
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
    Ok(work.rows_read.iter().map(|rows| rows.load(Ordering::Relaxed)).collect())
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
                let mut relay =
                    Relay::start(&self.running, &self.load, task.table, &task.into, task.may_spread).await?;
                reader.read(&task.request, task.partition, &mut relay).await?;
                self.rows_read[task.table].fetch_add(relay.finish().await?, Ordering::Relaxed);
                Ok::<_, Error>(())
            };
            moved.await.map_err(|error| error.context(&task.request.label))?;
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
