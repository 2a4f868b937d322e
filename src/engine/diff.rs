//! Finds the keys in which two sets of rows differ, in bounded memory.
//!
//! Keys are hashed, so no engine's order matters. A range of key hashes in which both sides have the same count and
//! the same sum of row hashes is not looked into.

use std::collections::HashMap;
use std::sync::Arc;

use super::Result;
use super::fingerprint::Fingerprint;
use super::hash_list::Digest;
use super::source::{ReadRequest, Reader, Source, visit};
use super::spool::{RANGES, Slice, Spool, range_of};
use super::value::Cell;
use super::value::packed::pack;

/// How one side is read.
#[derive(Debug, Clone)]
pub struct Side {
    pub request: Arc<ReadRequest>,
    pub key: Fingerprint,
    /// Empty where only keys are compared.
    pub values: Fingerprint,
    /// How many of the first columns a difference reports.
    pub reported: usize,
    /// The place of a column that marks rows as deleted.
    pub mark: Option<usize>,
}

pub struct Gathered {
    spool: Spool,
    digests: Vec<Digest>,
    /// Without the marked ones.
    pub rows: u64,
}

impl Side {
    pub async fn gather(&self, reader: &mut dyn Reader, mut progress: impl FnMut(u64) + Send) -> Result<Gathered> {
        const REPORT_EVERY: u64 = 4096;
        let (mut key, mut values) = (self.key.clone(), self.values.clone());
        let (mut all, mut payload) = (Gathered::nothing(), Vec::new());
        let each = |cells: &[Cell<'_>]| {
            let is_marked =
                self.mark.is_some_and(|place| !matches!(cells[place], Cell::Null | Cell::Bool(false) | Cell::Int(0)));
            let (key, values) = (key.of(cells), if values.is_empty() { 0 } else { values.of(cells) as u64 });
            payload.clear();
            payload.push(is_marked.into());
            payload.extend_from_slice(&values.to_le_bytes());
            cells[..self.reported].iter().for_each(|cell| pack(*cell, &mut payload));
            if !is_marked {
                // A sum of plain hashes would not notice two keys swapping their values.
                all.digests[range_of(key)].add(xxhash_rust::xxh3::xxh3_128_with_seed(&key.to_le_bytes(), values));
                all.rows += 1;
                if all.rows.is_multiple_of(REPORT_EVERY) {
                    progress(REPORT_EVERY);
                }
            }
            all.spool.push(key, &payload)
        };
        visit(reader, &self.request, each).await?;
        progress(all.rows % REPORT_EVERY);
        Ok(all)
    }

    /// Like `gather`, in a snapshot of its own.
    pub async fn gather_alone(&self, source: &dyn Source, progress: impl FnMut(u64) + Send) -> Result<Gathered> {
        let mut reader = source.open(std::slice::from_ref(&self.request), None).await?;
        let gathered = self.gather(reader.as_mut(), progress).await?;
        reader.finish().await;
        Ok(gathered)
    }
}

/// The rows of one key on one side.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub rows: u64,
    /// The sum of their values' hashes.
    pub values: u64,
}

/// A key for which the two sides do not have the same rows.
#[derive(Default)]
pub struct Mismatch {
    pub key: u128,
    pub ours: Tally,
    pub theirs: Tally,
    /// Their side has it in a row that is marked as deleted.
    pub marked: bool,
    /// The reported cells, packed. They are those of their side, if it has the key.
    pub cells: Vec<u8>,
}

impl Gathered {
    pub fn nothing() -> Self {
        Self { spool: Spool::new(), digests: vec![Digest::default(); RANGES], rows: 0 }
    }

    /// The mismatches with another side, a slice of the keys at a time.
    pub fn against<'a>(&'a self, theirs: &'a Self) -> impl Iterator<Item = Result<Vec<Mismatch>>> + 'a {
        let slices = Spool::slices(&[&self.spool, &theirs.spool]).into_iter();
        let unequal = slices.filter(|slice| self.digests[slice.range] != theirs.digests[slice.range]);
        unequal.map(|slice| self.mismatches(theirs, slice))
    }

    fn mismatches(&self, theirs: &Self, slice: Slice) -> Result<Vec<Mismatch>> {
        let parts = |payload: &[u8]| match payload.split_first_chunk::<9>() {
            Some(([marked, values @ ..], _)) => (*marked == 1, u64::from_le_bytes(*values)),
            None => (false, 0),
        };
        let mut tallies = HashMap::<u128, [Tally; 2]>::new();
        for (place, side) in [self, theirs].into_iter().enumerate() {
            side.spool.read(slice, |key, payload| {
                if let (false, values) = parts(payload) {
                    let tally = &mut tallies.entry(key).or_default()[place];
                    *tally = Tally { rows: tally.rows + 1, values: tally.values.wrapping_add(values) };
                }
            })?;
        }
        let unequal = tallies.into_iter().filter(|(_, [ours, theirs])| ours != theirs);
        let mut found: HashMap<_, _> =
            unequal.map(|(key, [ours, theirs])| (key, Mismatch { key, ours, theirs, ..Mismatch::default() })).collect();
        for side in [self, theirs] {
            side.spool.read(slice, |key, payload| {
                if let Some(mismatch) = found.get_mut(&key) {
                    mismatch.marked |= parts(payload).0;
                    payload.get(9..).unwrap_or_default().clone_into(&mut mismatch.cells);
                }
            })?;
        }
        Ok(found.into_values().collect())
    }
}
