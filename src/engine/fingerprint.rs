use xxhash_rust::xxh3::xxh3_128;

use super::value::{Canon, Cell};

/// Hashes some of a row's values, so that equal values give equal hashes wherever they were read.
#[derive(Debug, Clone, Default)]
pub struct Fingerprint {
    /// With each column's place in the row.
    columns: Vec<(usize, Canon)>,
    spelled: Vec<u8>,
    scratch: String,
}

impl Fingerprint {
    pub fn new(columns: impl IntoIterator<Item = (usize, Canon)>) -> Self {
        Self { columns: columns.into_iter().collect(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn of(&mut self, cells: &[Cell<'_>]) -> u128 {
        self.spelled.clear();
        for (place, canon) in &self.columns {
            let start = self.spelled.len();
            canon.write(cells[*place], &mut self.scratch, &mut self.spelled);
            // The lengths tell ("1", "23") from ("12", "3").
            self.spelled.extend_from_slice(&((self.spelled.len() - start) as u32).to_le_bytes());
        }
        xxh3_128(&self.spelled)
    }
}
