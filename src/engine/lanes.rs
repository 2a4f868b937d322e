//! Fills a group's staging. A lane is one reader feeding one writer, so the slower side sets the pace.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::RecordBatch;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::copy::Running;
use super::destination::{Load, Writer};
use super::plan::Stream;
use super::source::{Partition, ReadRequest, Reader, Sink};
use super::value::batch_bytes;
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
}

struct Task {
    table: usize,
    into: String,
    request: Arc<ReadRequest>,
    partition: Partition,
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
        let ways = if stream.load.repeats_keys() || copy.destination.capabilities().single_writer {
            1
        } else {
            copy.concurrency
        };
        let task = |partition| Task { table, into: stream.info.into.clone(), request: request.clone(), partition };
        tasks.extend(copy.source.partitions(request, ways).into_iter().map(task));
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
            let writer = self.load.clone().writer(task.table).await?;
            let mut relay = Relay { work: self, task: &task, writer, unflushed_rows: 0 };
            let moved = async {
                reader.read(&task.request, task.partition, &mut relay).await?;
                relay.writer.flush().await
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

struct Relay<'a> {
    work: &'a Work,
    task: &'a Task,
    writer: Box<dyn Writer>,
    unflushed_rows: usize,
}

#[async_trait]
impl Sink for Relay<'_> {
    async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let copy = &self.work.running.copy;
        let rows = batch.num_rows();
        self.work.rows_read[self.task.table].fetch_add(rows as u64, Ordering::Relaxed);
        copy.observer.moved(&self.task.into, rows as u64, 0);

        let _memory = copy.budget.hold(batch_bytes(&batch)).await?;
        let mut sent = 0;
        while sent < rows {
            let count = (rows - sent).min(copy.write_batch_rows - self.unflushed_rows);
            self.writer.write(batch.slice(sent, count)).await?;
            sent += count;
            self.unflushed_rows += count;
            if self.unflushed_rows == copy.write_batch_rows {
                self.writer.flush().await?;
                self.unflushed_rows = 0;
            }
        }
        copy.observer.moved(&self.task.into, 0, rows as u64);
        Ok(())
    }

    fn warn(&mut self, message: &str) {
        self.work.running.copy.observer.warn(Some(&self.task.into), message);
    }
}
