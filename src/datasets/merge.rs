//! Matches staged rows with a table's by key, in bounded memory. Only the files that have a match are written anew,
//! and rows keep their order.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use tokio::runtime::Handle;

use super::Revision;
use super::manifest::{Part, StoredTable};
use super::parts::{PartWriter, Sender, default_of, request_for};
use crate::engine::cursor::{Cursor, CursorKind, Position};
use crate::engine::destination::{Action, TablePlan};
use crate::engine::fingerprint::Fingerprint;
use crate::engine::source::ReadRequest;
use crate::engine::spool::{Scratch, Spool, unusable};
use crate::engine::value::packed::{pack, unpack};
use crate::engine::value::{Canon, Cast, Cell, Rows, each_row};
use crate::engine::{Error, Result};
use crate::formats::{Output, Stop};
use crate::model::table::{Column, Table};

/// A row's number on its side, its age, and for a staged one where it is kept.
#[derive(Clone, Copy)]
struct Entry {
    number: u64,
    /// NULL is the oldest.
    position: Position,
    offset: u64,
    length: u64,
}

impl Entry {
    const BYTES: usize = 40;

    fn to_bytes(self) -> [u8; Self::BYTES] {
        let words = [self.number, self.position as u64, (self.position >> 64) as u64, self.offset, self.length];
        std::array::from_fn(|place| words[place / 8].to_le_bytes()[place % 8])
    }

    fn read(bytes: &[u8]) -> Self {
        let word = |place: usize| bytes.as_chunks().0.get(place).map_or(0, |word| u64::from_le_bytes(*word));
        Self {
            number: word(0),
            position: i128::from(word(1)) | i128::from(word(2).cast_signed()) << 64,
            offset: word(3),
            length: word(4),
        }
    }
}

/// Finds the key and the age in rows of some columns.
struct Identifier {
    key: Fingerprint,
    newer_by: Option<(usize, CursorKind)>,
}

impl Identifier {
    fn new(plan: &TablePlan, columns: &[&Column]) -> Self {
        let place_of = |name: &String| columns.iter().position(|column| column.name == *name);
        let names = plan.key.iter().flat_map(|key| key.columns.iter().chain(&key.version));
        let newer_by = plan.key.as_ref().and_then(|key| place_of(key.newer_by.as_ref()?));
        Self {
            key: fingerprint(columns, names.filter_map(place_of)),
            newer_by: newer_by
                .and_then(|place| Some((place, Cursor::on(&plan.table, columns[place], false).ok()?.kind))),
        }
    }

    fn identify(&mut self, cells: &[Cell<'_>]) -> (u128, Position) {
        let position = self.newer_by.and_then(|(place, kind)| match cells[place] {
            Cell::Int(number) => Some(number.into()),
            cell => kind.position(cell),
        });
        (self.key.of(cells), position.unwrap_or(Position::MIN))
    }
}

fn fingerprint(columns: &[&Column], places: impl Iterator<Item = usize>) -> Fingerprint {
    Fingerprint::new(places.map(|place| (place, Canon::new(columns[place].logical, columns[place].logical))))
}

fn visit(
    revision: &Revision,
    parts: &[Part],
    request: ReadRequest,
    stop: &Stop,
    mut each: impl FnMut(&[Cell<'_>]) -> Result<()>,
) -> Result<()> {
    let request = Arc::new(request);
    let emit = |rows: Rows| {
        stop.check().and_then(|()| rows.batch.map_or(Ok(()), |batch| each_row(&batch, &request, &mut each)))
    };
    Output::collect(&request, emit, |output| revision.read_parts(parts, 0, output))
}

pub fn check_unique(
    StoredTable { definition, parts, .. }: &StoredTable,
    revision: &Revision,
    stop: &Stop,
) -> Result<()> {
    let names = definition.key_columns();
    let columns: Vec<_> = names.iter().filter_map(|name| definition.column(name)).collect();
    if columns.is_empty() {
        return Ok(());
    }
    let (mut key, mut spool) = (fingerprint(&columns, 0..columns.len()), Spool::new());
    visit(revision, parts, request_for(definition, columns), stop, |cells| spool.push(key.of(cells), &[]))?;
    for slice in Spool::slices(&[&spool]) {
        let (mut seen, mut repeats) = (HashSet::new(), false);
        spool.read(slice, |hash, _| repeats |= !seen.insert(hash))?;
        if repeats {
            return Err(Error::refused(format!(
                "two rows would have the same key ({}); `merge` by that key keeps the later one, and `drop` can give the table another",
                names.join(", ")
            )));
        }
    }
    Ok(())
}

/// The staged rows of one plan.
pub struct Keyed {
    plan: TablePlan,
    request: ReadRequest,
    identifier: Identifier,
    entries: Spool,
    /// Each row, packed, after its length.
    rows: Scratch,
    count: u64,
}

/// What matching has found.
struct Matches {
    /// The entry of the staged row that each of the table's gets, at that one's number. The rest is holes.
    replacements: File,
    /// For each part, whether it has a row that gets one.
    touched: Vec<bool>,
    /// A bit for each staged row whose key is new.
    new: Vec<u64>,
    replaced: u64,
}

impl Keyed {
    pub fn new(plan: &TablePlan) -> Self {
        let columns: Vec<_> = plan.columns.iter().map(|column| &column.target).collect();
        let (identifier, request) = (Identifier::new(plan, &columns), request_for(&plan.table, columns));
        Self { plan: plan.clone(), request, identifier, entries: Spool::new(), rows: Scratch::default(), count: 0 }
    }

    pub fn stage(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut packed = Vec::new();
        each_row(batch, &self.request, |cells| {
            packed.clear();
            cells.iter().for_each(|cell| pack(*cell, &mut packed));
            let ((hash, position), length) = (self.identifier.identify(cells), packed.len() as u64);
            self.rows.append(&length.to_le_bytes())?;
            let entry = Entry { number: self.count, position, offset: self.rows.len(), length };
            self.count += 1;
            self.rows.append(&packed).and_then(|()| self.entries.push(hash, &entry.to_bytes()))
        })
    }

    /// It blocks, and returns the rows written.
    pub fn apply(&self, table: &mut StoredTable, sender: &Arc<Sender>, stop: &Stop) -> Result<u64> {
        if self.count == 0 {
            return Ok(0);
        }
        let (matches, definition) = (self.find_matches(table, &sender.revision, stop)?, &table.definition);
        let places: Vec<_> = definition
            .columns
            .iter()
            .map(|column| self.plan.column_names().position(|name| *name == column.name))
            .collect();
        let (mut parts, mut first, mut packed) = (Vec::new(), 0, Vec::new());
        for (part, is_touched) in table.parts.iter().zip(&matches.touched) {
            let rewrite = |output: &mut Output<'_>| {
                let mut entries = vec![0; part.rows as usize * Entry::BYTES];
                matches.replacements.read_exact_at(&mut entries, first * Entry::BYTES as u64).map_err(unusable)?;
                let mut entries = entries.chunks(Entry::BYTES).map(Entry::read);
                visit(
                    &sender.revision,
                    std::slice::from_ref(part),
                    request_for(definition, &definition.columns),
                    stop,
                    |old| {
                        packed.clear();
                        match entries.next().filter(|entry| entry.length > 0) {
                            Some(_) if self.plan.action == Action::Delete => return Ok(()),
                            Some(entry) => self.rows.read(entry.offset, entry.length as usize, &mut packed)?,
                            None => {}
                        }
                        put_row(output, &places, &packed, |index| old[index])
                    },
                )
            };
            parts.extend(if *is_touched { write(definition, sender, rewrite)? } else { vec![part.clone()] });
            first += part.rows;
        }

        let inserts = !matches!(self.plan.action, Action::Update | Action::Delete);
        let inserted = write(definition, sender, |output| {
            let mut offset = 0;
            for number in (0..self.count).filter(|_| inserts) {
                self.rows.read(offset, size_of::<u64>(), &mut packed)?;
                let length = packed.first_chunk().map_or(0, |length| u64::from_le_bytes(*length));
                if matches.new[number as usize / 64] >> (number % 64) & 1 == 1 {
                    self.rows.read(offset + size_of::<u64>() as u64, length as usize, &mut packed)?;
                    put_row(output, &places, &packed, |index| {
                        default_of(&definition.columns[index]).map_or(Cell::Null, Cell::Text)
                    })?;
                }
                offset += size_of::<u64>() as u64 + length;
                stop.check()?;
            }
            Ok(())
        })?;
        let written = matches.replaced + inserted.iter().map(|part| part.rows).sum::<u64>();
        table.parts = [parts, inserted].concat();
        Ok(written)
    }

    fn find_matches(&self, table: &StoredTable, revision: &Revision, stop: &Stop) -> Result<Matches> {
        let is_needed = |name: &String| {
            self.plan
                .key
                .iter()
                .any(|key| key.columns.iter().chain(&key.version).chain(&key.newer_by).any(|own| own == name))
        };
        let columns: Vec<_> = table.definition.columns.iter().filter(|column| is_needed(&column.name)).collect();
        let (mut identifier, mut theirs, mut count) = (Identifier::new(&self.plan, &columns), Spool::new(), 0);
        visit(revision, &table.parts, request_for(&table.definition, columns), stop, |cells| {
            let (hash, position) = identifier.identify(cells);
            count += 1;
            theirs.push(hash, &Entry { number: count - 1, position, offset: 0, length: 0 }.to_bytes()[..24])
        })?;

        let ends: Vec<_> = table
            .parts
            .iter()
            .scan(0, |end, part| {
                *end += part.rows;
                Some(*end)
            })
            .collect();
        let replacements = tempfile::tempfile()
            .and_then(|file| file.set_len(count * Entry::BYTES as u64).map(|()| file))
            .map_err(unusable)?;
        let mut matches = Matches {
            replacements,
            touched: vec![false; ends.len()],
            new: vec![0; self.count.div_ceil(64) as usize],
            replaced: 0,
        };
        for slice in Spool::slices(&[&self.entries, &theirs]) {
            // Of the staged rows of one key the newest wins, and of those the last. With it goes whether it has a match.
            let (mut winners, mut replaced) = (HashMap::<u128, (Entry, bool)>::new(), Vec::new());
            self.entries.read(slice, |hash, bytes| {
                let entry = Entry::read(bytes);
                let (winner, _) = winners.entry(hash).or_insert((entry, false));
                *winner = std::cmp::max_by_key(*winner, entry, |own| (own.position, own.number));
            })?;
            theirs.read(slice, |hash, bytes| {
                if let Some((winner, is_matched)) = winners.get_mut(&hash) {
                    let old = Entry::read(bytes);
                    *is_matched = true;
                    replaced.extend((winner.position >= old.position).then_some((old.number, *winner)));
                }
            })?;
            for (number, winner) in replaced {
                matches
                    .replacements
                    .write_all_at(&winner.to_bytes(), number * Entry::BYTES as u64)
                    .map_err(unusable)?;
                matches.touched[ends.partition_point(|&end| end <= number)] = true;
                matches.replaced += 1;
            }
            for (Entry { number, .. }, _) in winners.values().filter(|(_, is_matched)| !is_matched) {
                matches.new[*number as usize / 64] |= 1 << (number % 64);
            }
            stop.check()?;
        }
        Ok(matches)
    }
}

/// `places` has each column's place in a staged row. `otherwise` gives the values that the row does not.
fn put_row<'a>(
    output: &mut Output<'_>,
    places: &[Option<usize>],
    packed: &'a [u8],
    otherwise: impl Fn(usize) -> Cell<'a>,
) -> Result<()> {
    let staged: Vec<_> = unpack(packed).collect();
    for (index, place) in places.iter().enumerate() {
        match (place.and_then(|place| staged.get(place)), output.request.columns[index].source.logical) {
            (Some(cell), _) => output.batch.push(index, *cell)?,
            // A default is text, whatever its column.
            (None, logical)
                if !packed.is_empty()
                    && let cell @ Cell::Text(_) = otherwise(index) =>
            {
                output.batch.push(index, Cast::checked(logical).apply(cell, &mut String::new()).unwrap_or(cell))?;
            }
            (None, _) => output.batch.push(index, otherwise(index))?,
        }
    }
    output.end_row().map(drop)
}

/// Makes parts of the rows that `fill` puts out.
fn write(table: &Table, sender: &Arc<Sender>, fill: impl FnOnce(&mut Output<'_>) -> Result<()>) -> Result<Vec<Part>> {
    let (mut request, mut writer, runtime) =
        (request_for(table, &table.columns), PartWriter::new(sender, &table.columns), Handle::current());
    request.columns.iter_mut().for_each(|column| column.cast.nullable = column.source.nullable);
    let emit = |rows: Rows| rows.batch.map_or(Ok(()), |batch| runtime.block_on(writer.write(&batch)));
    Output::collect(&Arc::new(request), emit, fill)?;
    runtime.block_on(writer.finish())
}
