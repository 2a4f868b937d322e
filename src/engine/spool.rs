//! Holds any number of hashed records in bounded memory, and gives them back one range of hashes at a time.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use super::{Error, Result};

pub const RANGES: usize = 256;
const CHUNK_BYTES: usize = 16 << 10;
const IN_MEMORY_BYTES: usize = 2 << 20;
/// The most records, by their size, that a reader is given at once.
const SLICE_BYTES: u64 = 4 << 20;

/// Bytes that move to a nameless temporary file once they are many.
#[derive(Default)]
pub struct Scratch {
    file: Option<File>,
    written: u64,
    /// What follows the file's content.
    tail: Vec<u8>,
}

pub fn unusable(error: std::io::Error) -> Error {
    Error::refused(format!("the temporary folder (TMPDIR) can't be used: {error}"))
}

impl Scratch {
    pub fn len(&self) -> u64 {
        self.written + self.tail.len() as u64
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.tail.extend_from_slice(bytes);
        if self.tail.len() >= IN_MEMORY_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile().map_err(unusable)?),
            };
            file.write_all(&self.tail).map_err(unusable)?;
            self.written += self.tail.len() as u64;
            self.tail.clear();
        }
        Ok(())
    }

    pub fn read(&self, offset: u64, length: usize, out: &mut Vec<u8>) -> Result<()> {
        let from_file = self.written.saturating_sub(offset).min(length as u64) as usize;
        out.resize(from_file, 0);
        self.file.iter().try_for_each(|file| file.read_exact_at(out, offset)).map_err(unusable)?;
        let start = offset.saturating_sub(self.written) as usize;
        out.extend_from_slice(&self.tail[start..start + length - from_file]);
        Ok(())
    }
}

#[derive(Default, Clone)]
struct Range {
    /// The offset and length of each chunk in the scratch. A chunk has whole records.
    chunks: Vec<(u64, usize)>,
    open: Vec<u8>,
    bytes: u64,
}

pub struct Spool {
    ranges: Vec<Range>,
    scratch: Scratch,
}

/// One of `parts` equal parts of a range of hashes.
#[derive(Debug, Clone, Copy)]
pub struct Slice {
    pub range: usize,
    part: u64,
    parts: u64,
}

pub fn range_of(hash: u128) -> usize {
    (hash >> 120) as usize
}

impl Spool {
    pub fn new() -> Self {
        Self { ranges: vec![Range::default(); RANGES], scratch: Scratch::default() }
    }

    pub fn push(&mut self, hash: u128, payload: &[u8]) -> Result<()> {
        let range = &mut self.ranges[range_of(hash)];
        let before = range.open.len();
        range.open.extend_from_slice(&hash.to_le_bytes());
        range.open.extend_from_slice(&(payload.len() as u32).to_le_bytes());
        range.open.extend_from_slice(payload);
        range.bytes += (range.open.len() - before) as u64;
        // Short of the full size, so that the buffer seldom has to double.
        if range.open.len() >= CHUNK_BYTES * 15 / 16 {
            range.chunks.push((self.scratch.len(), range.open.len()));
            self.scratch.append(&range.open)?;
            range.open.clear();
            range.open.shrink_to(CHUNK_BYTES);
        }
        Ok(())
    }

    /// Slices, in the order of their hashes, that are small in all these spools together.
    pub fn slices(spools: &[&Self]) -> Vec<Slice> {
        let of_range = |range: usize| {
            let parts = spools.iter().map(|spool| spool.ranges[range].bytes).sum::<u64>().div_ceil(SLICE_BYTES);
            (0..parts).map(move |part| Slice { range, part, parts })
        };
        (0..RANGES).flat_map(of_range).collect()
    }

    pub fn read(&self, slice: Slice, mut each: impl FnMut(u128, &[u8])) -> Result<()> {
        let mut records = |mut rest: &[u8]| {
            while let Some((hash, after)) = rest.split_first_chunk()
                && let Some((length, after)) = after.split_first_chunk()
                && let Some((payload, after)) = after.split_at_checked(u32::from_le_bytes(*length) as usize)
            {
                let hash = u128::from_le_bytes(*hash);
                if (u64::from((hash >> 88) as u32) * slice.parts) >> 32 == slice.part {
                    each(hash, payload);
                }
                rest = after;
            }
        };
        let (range, mut chunk) = (&self.ranges[slice.range], Vec::new());
        for &(offset, length) in &range.chunks {
            self.scratch.read(offset, length, &mut chunk)?;
            records(&chunk);
        }
        records(&range.open);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_give_every_record_once_and_in_order() {
        // All in one range, and enough for a file and several slices.
        let hash = |number: u32| xxhash_rust::xxh3::xxh3_128(&number.to_le_bytes()) >> 8;
        let mut spool = Spool::new();
        (0..100_000).for_each(|number| spool.push(hash(number), &number.to_le_bytes().repeat(25)).unwrap());
        let (slices, mut all) = (Spool::slices(&[&spool]), Vec::new());
        assert_eq!(slices.len(), 3);
        for slice in slices {
            let mut found = Vec::new();
            spool.read(slice, |hash, payload| found.push((hash, payload.to_vec()))).unwrap();
            found.sort();
            all.extend(found);
        }
        let mut expected: Vec<_> = (0..100_000_u32).map(|n| (hash(n), n.to_le_bytes().repeat(25))).collect();
        expected.sort();
        assert!(all == expected);
    }
}
