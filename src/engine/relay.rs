//! Passes one reader's batches to its writers, which work while the next batches are read.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use super::budget::WideShare;
use super::copy::Running;
use super::destination::{Load, Writer};
use super::lanes::Lane;
use super::source::Sink;
use super::value::{BATCH_BYTES, batch_bytes};
use super::{Error, Result};

/// A writer gets this many batches in a row, so that neighbouring keys are written together.
const BATCHES_PER_TURN: usize = 8;

/// The most that waits for a reader's writers.
const QUEUED_BYTES: usize = 2 * BATCHES_PER_TURN * BATCH_BYTES;

/// A batch, with its room in the queues.
type Parcel = (RecordBatch, OwnedSemaphorePermit);

pub(super) struct Relay<'a> {
    running: &'a Arc<Running>,
    load: &'a Arc<dyn Load>,
    table: usize,
    into: &'a str,
    /// Whether lanes that are idle may add writers.
    may_spread: bool,
    queues: Vec<mpsc::Sender<Parcel>>,
    room: Arc<Semaphore>,
    wide_share: WideShare,
    writers: JoinSet<Result<()>>,
    batches: usize,
    rows: u64,
}

impl<'a> Relay<'a> {
    pub async fn start(
        running: &'a Arc<Running>,
        load: &'a Arc<dyn Load>,
        table: usize,
        into: &'a str,
        may_spread: bool,
    ) -> Result<Self> {
        let mut relay = Self {
            running,
            load,
            table,
            into,
            may_spread,
            queues: Vec::new(),
            room: Arc::new(Semaphore::new(QUEUED_BYTES)),
            wide_share: running.copy.budget.wide_share(),
            writers: JoinSet::new(),
            batches: 0,
            rows: 0,
        };
        relay.add_writer(None).await?;
        Ok(relay)
    }

    async fn add_writer(&mut self, lane: Option<Lane>) -> Result<()> {
        let writer = self.load.clone().writer(self.table).await?;
        let (queue, parcels) = mpsc::channel(if self.may_spread { BATCHES_PER_TURN } else { 1 });
        self.queues.push(queue);
        self.writers.spawn(write(self.running.clone(), self.into.to_owned(), writer, parcels, lane));
        Ok(())
    }

    /// Waits until all is written, and returns the number of rows.
    pub async fn finish(&mut self) -> Result<u64> {
        self.queues.clear();
        while let Some(written) = self.writers.join_next().await {
            written??;
        }
        Ok(self.rows)
    }
}

#[async_trait]
impl Sink for Relay<'_> {
    async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let (copy, turn) = (&self.running.copy, self.batches / BATCHES_PER_TURN);
        if self.may_spread
            && self.queues.len() < copy.lanes_per_table.min(turn + 1)
            && let Some(lane) = Lane::spare(self.running)
        {
            self.add_writer(Some(lane)).await?;
        }
        self.batches += 1;
        self.rows += batch.num_rows() as u64;
        copy.observer.moved(self.into, batch.num_rows() as u64, 0);

        let bytes = batch_bytes(&batch);
        self.wide_share.fit(bytes).await?;
        let room = self.room.clone().acquire_many_owned(bytes.min(QUEUED_BYTES) as u32).await;
        let room = room.map_err(|_| Error::canceled())?;
        match self.queues[turn % self.queues.len()].send((batch, room)).await {
            Ok(()) => Ok(()),
            // A writer leaves early only with an error.
            Err(_) => self.finish().await.and(Err(Error::canceled())),
        }
    }

    fn warn(&mut self, message: &str) {
        self.running.copy.observer.warn(Some(self.into), message);
    }
}

async fn write(
    running: Arc<Running>,
    into: String,
    mut writer: Box<dyn Writer>,
    mut parcels: mpsc::Receiver<Parcel>,
    _lane: Option<Lane>,
) -> Result<()> {
    let (most_rows, mut unflushed_rows) = (running.copy.write_batch_rows, 0);
    while let Some((batch, _room)) = parcels.recv().await {
        let (rows, mut sent) = (batch.num_rows(), 0);
        while sent < rows {
            let count = (rows - sent).min(most_rows - unflushed_rows);
            writer.write(batch.slice(sent, count)).await?;
            sent += count;
            unflushed_rows += count;
            if unflushed_rows == most_rows {
                writer.flush().await?;
                unflushed_rows = 0;
            }
        }
        running.copy.observer.moved(&into, 0, rows as u64);
    }
    writer.flush().await
}
