//! Lets through only those of the rows read that are to be delivered.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow_array::{BooleanArray, RecordBatch};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::checkpoint::{CursorNote, PendingFloor};
use super::copy::Copy;
use super::cursor::Position;
use super::fingerprint::Fingerprint;
use super::hash_list::{Checklist, HashList};
use super::horizon::Horizon;
use super::plan::{Delivered, Window};
use super::source::{ReadRequest, visit_alone};
use super::spool::Spool;
use super::value::{Cell, each_row};
use super::{Error, Result};
use crate::model::aside::AsideRow;

pub(super) trait Sieve: Send + Sync {
    /// Whether each row passes.
    fn judge(&self, batch: &RecordBatch, request: &ReadRequest) -> Result<Vec<bool>>;

    /// Whether a row that the reader rejected is news.
    fn judge_rejected(&self, _row: &AsideRow) -> Result<bool> {
        Ok(true)
    }

    fn pass(&self, batch: RecordBatch, request: &ReadRequest) -> Result<RecordBatch> {
        let passes = self.judge(&batch, request)?;
        if passes.iter().all(|passes| *passes) {
            return Ok(batch);
        }
        arrow_select::filter::filter_record_batch(&batch, &BooleanArray::from(passes))
            .map_err(|error| Error::refused(error.to_string()))
    }
}

/// Passes the rows that have certain keys.
pub(super) struct KeySieve(pub Mutex<(Fingerprint, Checklist)>);

impl Sieve for KeySieve {
    fn judge(&self, batch: &RecordBatch, request: &ReadRequest) -> Result<Vec<bool>> {
        let ((key, wanted), mut passes) = (&mut *self.0.lock(), Vec::new());
        each_row(batch, request, |cells| wanted.has(key.of(cells)).map(|found| passes.push(found)))?;
        Ok(passes)
    }
}

/// Passes the rows of a window that the ledger lacks, and draws up the next ledger.
pub(super) struct WindowSieve {
    window: Window,
    horizon: Horizon,
    /// The horizon's age at the first row, which the snapshot came before.
    age: OnceLock<Duration>,
    has_ledger: bool,
    seen: Mutex<Seen>,
}

struct Seen {
    delivered: Checklist,
    /// The rows that the next ledger may need, each with its position if it has one.
    rows: Spool,
    highest: Option<Position>,
    /// The highest cursor that counts for the horizon.
    reached: Option<Position>,
    /// How many more new rows may pass.
    room: u64,
    lowest_withheld: Option<Position>,
}

/// A row's hashes, where it can be in the old ledger and in the new one.
struct Sighting {
    position: Option<Position>,
    old: Option<u128>,
    new: Option<u128>,
}

impl WindowSieve {
    pub async fn open(copy: &Copy, stream: &str, window: &Window) -> Result<Self> {
        let horizon = window.horizon.clone()?;
        let mut ledger = HashList::default();
        match &window.delivered {
            Delivered::Nothing => {}
            Delivered::Ledger(digest) => {
                for part in 0..digest.parts() {
                    ledger.add_part(&copy.destination.ledger_part(&copy.claim, stream, part).await?)?;
                }
                if ledger.digest() != *digest {
                    let problem = "its ledger in the destination does not match its checkpoint; reset the sync state";
                    return Err(Error::refused(problem).context(stream));
                }
            }
            Delivered::InTable(request, fingerprint) => {
                let (mut rows, mut fingerprint) = (Spool::new(), fingerprint.clone());
                let read =
                    visit_alone(copy.destination.source(), request, |cells| rows.push(fingerprint.of(cells), &[]));
                read.await.map_err(|error| error.context(&request.label))?;
                ledger = HashList::sorted(&rows, |_| true).await?;
            }
        }
        let (delivered, room) = (Checklist::new(ledger), window.limit.unwrap_or(u64::MAX));
        let has_ledger = !delivered.is_empty();
        let seen = Seen { delivered, rows: Spool::new(), highest: None, reached: None, room, lowest_withheld: None };
        Ok(Self { window: window.clone(), horizon, age: OnceLock::new(), has_ledger, seen: Mutex::new(seen) })
    }

    /// The request, without the rows that a limit puts out of reach.
    pub fn bounded(&self, request: &ReadRequest) -> Arc<ReadRequest> {
        let mut request = request.clone();
        request.range.iter_mut().for_each(|range| range.through = self.horizon.through());
        Arc::new(request)
    }

    fn outcome(&self, reached: Option<Position>) -> (Option<Position>, Option<PendingFloor>) {
        self.horizon.outcome(reached, *self.age.get_or_init(|| self.horizon.age()))
    }

    /// Notes the positions of rows that have been read. Returns whether each can be in the old ledger, and in the new.
    fn concerns(&self, positions: &[Option<Position>]) -> Vec<(bool, bool)> {
        let mut seen = self.seen.lock();
        let counting = positions.iter().flatten().copied().filter(|&position| self.horizon.counts(position));
        seen.reached = seen.reached.max(counting.max());
        // A limit may hold the floor lower in the end.
        let floor = self.outcome(seen.reached).0.filter(|_| self.window.limit.is_none());
        let concerns = |&position: &Option<Position>| {
            (self.has_ledger && position <= self.window.highest, position.is_none() || position >= floor)
        };
        positions.iter().map(concerns).collect()
    }

    /// The note, and the ledger if it has changed.
    pub async fn finish(&self) -> Result<(CursorNote, Option<HashList>)> {
        let (rows, highest, withheld, (floor, pending)) = {
            let mut seen = self.seen.lock();
            (
                std::mem::replace(&mut seen.rows, Spool::new()),
                seen.highest,
                seen.lowest_withheld,
                self.outcome(seen.reached),
            )
        };
        let Window { cursor, .. } = &self.window;
        let floor = floor.min(withheld.or(floor));
        let is_in_window = |position: &[u8]| {
            position.try_into().ok().is_none_or(|bytes| Some(Position::from_le_bytes(bytes)) >= floor)
        };
        let ledger = HashList::sorted(&rows, is_in_window).await?;
        let note = CursorNote {
            column: cursor.column.name.clone(),
            kind: cursor.kind,
            floor,
            highest: highest.or(self.window.highest.filter(|&known| known < Position::MAX)),
            since: self.window.since,
            pending,
            ledger: ledger.digest(),
            hashed: self.window.hashed.clone(),
        };
        let is_stored = matches!(self.window.delivered, Delivered::Ledger(stored) if stored == note.ledger);
        Ok((note, (!is_stored).then_some(ledger)))
    }
}

impl Seen {
    fn passes(&mut self, Sighting { position, old, new }: Sighting) -> Result<bool> {
        let is_new = !old.map_or(Ok(false), |hash| self.delivered.cross_off(hash))?;
        if is_new && self.room == 0 {
            self.lowest_withheld = position.into_iter().chain(self.lowest_withheld).min();
            return Ok(false);
        }
        self.room -= u64::from(is_new);
        self.highest = self.highest.max(position);
        if let Some(hash) = new {
            self.rows.push(hash, position.map(Position::to_le_bytes).as_ref().map_or(&[], |bytes| bytes))?;
        }
        Ok(is_new)
    }
}

impl Sieve for WindowSieve {
    fn judge(&self, batch: &RecordBatch, request: &ReadRequest) -> Result<Vec<bool>> {
        let mut positions = Vec::with_capacity(batch.num_rows());
        each_row(batch, request, |cells| {
            positions.push(match cells[self.window.cursor_place] {
                Cell::Int(position) if request.wire.is_some() => Some(position.into()),
                cell => self.window.cursor.kind.position(cell),
            });
            Ok(())
        })?;
        let concerns = self.concerns(&positions);
        let mut sightings: Vec<_> =
            positions.into_iter().map(|position| Sighting { position, old: None, new: None }).collect();

        // In a first load, only the last few rows of a batch tend to need a hash.
        let first = concerns.iter().position(|&(old, new)| old || new).unwrap_or(concerns.len());
        let (mut as_now, mut as_before) = (self.window.fingerprint.clone(), self.window.earlier_fingerprint.clone());
        let mut rest = sightings.iter_mut().zip(concerns).skip(first);
        each_row(&batch.slice(first, batch.num_rows() - first), request, |cells| {
            let Some((sighting, (in_old, in_new))) = rest.next() else { return Ok(()) };
            sighting.new = in_new.then(|| as_now.of(cells));
            sighting.old = in_old.then(|| match &mut as_before {
                Some(as_before) => as_before.of(cells),
                None => sighting.new.unwrap_or_else(|| as_now.of(cells)),
            });
            Ok(())
        })?;
        let mut seen = self.seen.lock();
        sightings.into_iter().map(|sighting| seen.passes(sighting)).collect()
    }

    /// It goes into the ledger too, so that it is set aside once and not on every run.
    fn judge_rejected(&self, row: &AsideRow) -> Result<bool> {
        let cursor = row.values.0.get(self.window.cursor_place).and_then(|(_, value)| value.as_deref());
        let position = cursor.and_then(|text| self.window.cursor.kind.position(Cell::Text(text)));
        let hash = xxh3_128(serde_json::json!(row.values).to_string().as_bytes());
        let (in_old, in_new) = self.concerns(&[position])[0];
        self.seen.lock().passes(Sighting { position, old: in_old.then_some(hash), new: in_new.then_some(hash) })
    }
}
