//! A sorted list of hashes of any length. It is a stream's ledger, and the set of keys that a repair wants.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::Result;
use super::spool::{Scratch, Spool};

const HASH_BYTES: usize = size_of::<u128>();
const PER_BLOCK: u64 = 64;
/// Well within any server's limit on a statement, even as hex.
const PER_PART: u64 = 16_384;

/// Tells one list from another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub entries: u64,
    sum: u64,
}

impl Digest {
    pub fn add(&mut self, hash: u128) {
        self.entries += 1;
        self.sum = self.sum.wrapping_add(hash as u64);
    }

    /// How many parts the list is stored in.
    pub fn parts(self) -> u32 {
        self.entries.div_ceil(PER_PART) as u32
    }
}

#[derive(Default)]
pub struct HashList {
    scratch: Scratch,
    /// The first hash of each block.
    index: Vec<u128>,
    digest: Digest,
}

impl HashList {
    /// The hashes of the records whose payload passes.
    pub async fn sorted(spool: &Spool, passes: impl Fn(&[u8]) -> bool) -> Result<Self> {
        let (mut list, mut hashes) = (Self::default(), Vec::new());
        for slice in Spool::slices(&[spool]) {
            spool.read(slice, |hash, payload| hashes.extend(passes(payload).then_some(hash)))?;
            hashes.sort_unstable();
            hashes.drain(..).try_for_each(|hash| list.push(hash))?;
            tokio::task::consume_budget().await;
        }
        Ok(list)
    }

    /// It must not be below the last one.
    fn push(&mut self, hash: u128) -> Result<()> {
        self.index.extend(self.digest.entries.is_multiple_of(PER_BLOCK).then_some(hash));
        self.digest.add(hash);
        self.scratch.append(&hash.to_le_bytes())
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn parts(&self) -> impl Iterator<Item = (u32, Result<Vec<u8>>)> {
        (0..self.digest.parts()).map(|part| {
            let mut bytes = Vec::new();
            (part, self.read(u64::from(part) * PER_PART, PER_PART, &mut bytes).map(|()| bytes))
        })
    }

    pub fn add_part(&mut self, bytes: &[u8]) -> Result<()> {
        bytes.as_chunks().0.iter().try_for_each(|hash| self.push(u128::from_le_bytes(*hash)))
    }

    fn read(&self, first: u64, most: u64, out: &mut Vec<u8>) -> Result<()> {
        self.scratch.read(first * HASH_BYTES as u64, most.min(self.digest.entries - first) as usize * HASH_BYTES, out)
    }
}

/// Finds hashes in a list, and crosses them off.
pub struct Checklist {
    list: HashList,
    crossed: Vec<u64>,
    /// Where to go on in a long run of one hash, by the run's start.
    resume: HashMap<u64, u64>,
    block: Vec<u8>,
    block_number: Option<u64>,
}

impl Checklist {
    pub fn new(list: HashList) -> Self {
        let crossed = vec![0; list.digest.entries.div_ceil(64) as usize];
        Self { list, crossed, resume: HashMap::new(), block: Vec::new(), block_number: None }
    }

    pub fn is_empty(&self) -> bool {
        self.list.digest.entries == 0
    }

    fn block(&mut self, number: u64) -> Result<&[[u8; HASH_BYTES]]> {
        if self.block_number != Some(number) {
            self.list.read(number * PER_BLOCK, PER_BLOCK, &mut self.block)?;
            self.block_number = Some(number);
        }
        Ok(self.block.as_chunks().0)
    }

    fn has_at(&mut self, place: u64, hash: u128) -> Result<bool> {
        Ok(place < self.list.digest.entries
            && self.block(place / PER_BLOCK)?[(place % PER_BLOCK) as usize] == hash.to_le_bytes())
    }

    /// The place of the first hash that is not below this one.
    fn start_of(&mut self, hash: u128) -> Result<u64> {
        let Some(number) = (self.list.index.partition_point(|&first| first < hash) as u64).checked_sub(1) else {
            return Ok(0);
        };
        Ok(number * PER_BLOCK + self.block(number)?.partition_point(|entry| u128::from_le_bytes(*entry) < hash) as u64)
    }

    pub fn has(&mut self, hash: u128) -> Result<bool> {
        let start = self.start_of(hash)?;
        self.has_at(start, hash)
    }

    /// Whether the list had the hash. It has it as often as it was put there.
    pub fn cross_off(&mut self, hash: u128) -> Result<bool> {
        let start = self.start_of(hash)?;
        let mut place = self.resume.get(&start).copied().unwrap_or(start);
        while self.has_at(place, hash)? {
            let (word, bit) = (&mut self.crossed[(place / 64) as usize], 1 << (place % 64));
            place += 1;
            if *word & bit == 0 {
                *word |= bit;
                self.resume.extend((place - start > PER_BLOCK).then_some((start, place)));
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stored_list_has_each_hash_as_often_as_it_was_put_there() {
        let hash = |number: u32| xxhash_rust::xxh3::xxh3_128(&number.to_le_bytes());
        let times = |number: u32| if number == 7 { 1000 } else { number % 3 };
        let mut spool = Spool::new();
        (0..150_000).for_each(|n| (0..times(n)).for_each(|_| spool.push(hash(n), &[]).unwrap()));
        let (list, mut stored) = (HashList::sorted(&spool, |_| true).await.unwrap(), HashList::default());
        list.parts().for_each(|(_, part)| stored.add_part(&part.unwrap()).unwrap());
        assert_eq!(stored.digest(), list.digest());

        let mut checklist = Checklist::new(stored);
        for number in 0..150_000 {
            let found =
                std::iter::repeat_with(|| checklist.cross_off(hash(number)).unwrap()).take_while(|found| *found);
            assert_eq!(found.count() as u32, times(number), "{number}");
        }
    }
}
