//! Passes one reader's batches to its writers, which work while the next batches are read.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use super::aside::{RejectBin, rejected};
use super::budget::WideShare;
use super::copy::Running;
use super::destination::{Load, Writer};
use super::lanes::{Feed, Lane};
use super::source::Sink;
use super::value::{BATCH_BYTES, Rows, batch_bytes, each_row};
use super::{Error, ErrorKind, Result};

/// A writer gets this many batches in a row, so that neighbouring keys are written together.
const BATCHES_PER_TURN: usize = 8;

/// The most that waits for a reader's writers.
const QUEUED_BYTES: usize = 2 * BATCHES_PER_TURN * BATCH_BYTES;

/// A batch, with its room in the queues.
type Parcel = (RecordBatch, OwnedSemaphorePermit);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Moved {
    /// The rows that passed the sieve, rejected ones included.
    pub read: u64,
    pub staged: u64,
}

pub(super) struct Relay<'a> {
    running: &'a Arc<Running>,
    load: &'a Arc<dyn Load>,
    feed: &'a Arc<Feed>,
    /// Whether lanes that are idle may add writers.
    may_spread: bool,
    queues: Vec<mpsc::Sender<Parcel>>,
    room: Arc<Semaphore>,
    wide_share: WideShare,
    /// Each gives the rows that it staged.
    writers: JoinSet<Result<u64>>,
    batches: usize,
    moved: Moved,
}

impl<'a> Relay<'a> {
    pub async fn start(
        running: &'a Arc<Running>,
        load: &'a Arc<dyn Load>,
        feed: &'a Arc<Feed>,
        may_spread: bool,
    ) -> Result<Self> {
        let mut relay = Self {
            running,
            load,
            feed,
            may_spread,
            queues: Vec::new(),
            room: Arc::new(Semaphore::new(QUEUED_BYTES)),
            wide_share: running.copy.budget.wide_share(),
            writers: JoinSet::new(),
            batches: 0,
            moved: Moved::default(),
        };
        relay.add_writer(None).await?;
        Ok(relay)
    }

    async fn add_writer(&mut self, lane: Option<Lane>) -> Result<()> {
        let outlet = Outlet {
            writer: self.load.clone().writer(self.feed.table).await?,
            running: self.running.clone(),
            load: self.load.clone(),
            feed: self.feed.clone(),
            unflushed_rows: 0,
            _lane: lane,
        };
        // A file can be parsed ahead while its destination waits for the disk.
        let is_file = self.running.copy.source.files().is_some();
        let (queue, parcels) = mpsc::channel(if self.may_spread || is_file { BATCHES_PER_TURN } else { 1 });
        self.queues.push(queue);
        self.writers.spawn(outlet.drain(parcels));
        Ok(())
    }

    /// Waits until all is written.
    pub async fn finish(&mut self) -> Result<Moved> {
        self.queues.clear();
        while let Some(staged) = self.writers.join_next().await {
            self.moved.staged += staged??;
        }
        Ok(self.moved)
    }

    fn count_read(&mut self, rows: u64) {
        self.moved.read += rows;
        if self.feed.counts {
            self.running.copy.observer.moved(&self.feed.into, rows, 0);
        }
    }

    async fn send(&mut self, batch: RecordBatch) -> Result<()> {
        let turn = self.batches / BATCHES_PER_TURN;
        if self.may_spread
            && self.queues.len() < self.running.copy.lanes_per_table.min(turn + 1)
            && let Some(lane) = Lane::spare(self.running)
        {
            self.add_writer(Some(lane)).await?;
        }
        self.batches += 1;
        self.count_read(batch.num_rows() as u64);
        let room = self.room.clone().acquire_many_owned(batch_bytes(&batch).min(QUEUED_BYTES) as u32).await;
        match self.queues[turn % self.queues.len()].send((batch, room.map_err(|_| Error::canceled())?)).await {
            Ok(()) => Ok(()),
            // A writer leaves early only with an error.
            Err(_) => self.finish().await.and(Err(Error::canceled())),
        }
    }
}

#[async_trait]
impl Sink for Relay<'_> {
    async fn push(&mut self, rows: Rows) -> Result<()> {
        let Feed { sieve, bin, request, .. } = &**self.feed;
        for row in rows.rejected {
            if let Some(bin) = bin
                && sieve.as_ref().map_or(Ok(true), |sieve| sieve.judge_rejected(&row))?
            {
                self.count_read(1);
                bin.add(row).await?;
            }
        }
        let Some(mut batch) = rows.batch else { return Ok(()) };
        self.wide_share.fit(batch_bytes(&batch)).await?;
        if let Some(sieve) = sieve {
            batch = sieve.pass(batch, request)?;
        }
        if batch.num_rows() == 0 { Ok(()) } else { self.send(batch).await }
    }

    fn warn(&mut self, message: &str) {
        self.running.copy.observer.warn(Some(&self.feed.into), message);
    }
}

/// One writer at work.
struct Outlet {
    writer: Box<dyn Writer>,
    running: Arc<Running>,
    load: Arc<dyn Load>,
    feed: Arc<Feed>,
    unflushed_rows: usize,
    _lane: Option<Lane>,
}

impl Outlet {
    async fn drain(mut self, mut parcels: mpsc::Receiver<Parcel>) -> Result<u64> {
        let mut staged = 0;
        while let Some((batch, _room)) = parcels.recv().await {
            let rows = match self.feed.bin.clone() {
                Some(bin) => self.write_good_rows(batch, &bin).await?,
                None => self.write(batch).await?,
            };
            staged += rows;
            if self.feed.counts {
                self.running.copy.observer.moved(&self.feed.into, 0, rows);
            }
        }
        self.writer.finish().await.map(|()| staged)
    }

    async fn write(&mut self, batch: RecordBatch) -> Result<u64> {
        let (most_rows, rows, mut sent) = (self.running.copy.write_batch_rows, batch.num_rows(), 0);
        while sent < rows {
            let count = (rows - sent).min(most_rows - self.unflushed_rows);
            self.writer.write(batch.slice(sent, count)).await?;
            sent += count;
            self.unflushed_rows += count;
            if self.unflushed_rows == most_rows {
                self.writer.flush().await?;
                self.unflushed_rows = 0;
            }
        }
        Ok(rows as u64)
    }

    /// Halves a bulk write that fails, until the rows at fault stand alone.
    async fn write_good_rows(&mut self, batch: RecordBatch, bin: &RejectBin) -> Result<u64> {
        let (mut waiting, mut written) = (vec![batch], 0);
        while let Some(part) = waiting.pop() {
            let rows = part.num_rows();
            if rows <= self.running.copy.write_batch_rows {
                let tried = match self.writer.write(part.clone()).await {
                    Ok(()) => self.writer.flush().await,
                    failed => failed,
                };
                let Err(error) = tried else {
                    written += rows as u64;
                    continue;
                };
                if error.kind != ErrorKind::Row {
                    return Err(error);
                }
                if !self.writer.survives_bad_rows() {
                    self.writer = self.load.clone().writer(self.feed.table).await?;
                }
                if rows == 1 {
                    let (request, mut found) = (&self.feed.request, None);
                    each_row(&part, request, |cells| {
                        found = Some(rejected(request.column_names(), cells.iter().copied(), &error.message));
                        Ok(())
                    })?;
                    bin.add(found.ok_or(error)?).await?;
                    continue;
                }
            }
            waiting.extend([part.slice(rows / 2, rows - rows / 2), part.slice(0, rows / 2)]);
        }
        Ok(written)
    }
}
