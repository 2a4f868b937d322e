//! Splits CSV into fields, and finds its delimiter.
//!
//! The usual readers won't do: they take `""` for NULL, and let a quote that is never closed swallow the file.

use wide::u8x16;

use super::field::{EachRow, Field, Form};
use super::header::{self, SAMPLE_ROWS, SampleRow};
use super::input::{After, Block, Input};
use crate::engine::{Error, Result};
use crate::model::file_options::FileReading;

const DELIMITERS: [u8; 4] = [b'\t', b',', b';', b'|'];

#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    /// It was typed with a space after each delimiter.
    pub is_spaced: bool,
}

/// The places of the bytes that can end a field, found 64 bytes at a time.
struct Marks<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    /// Where the bits of `found` start, plus 64.
    next: usize,
    found: u64,
}

impl Marks<'_> {
    /// At the end, the length.
    #[inline(always)]
    fn next(&mut self) -> usize {
        while self.found == 0 {
            let Some(rest) = self.bytes.get(self.next..).filter(|rest| !rest.is_empty()) else {
                return self.bytes.len();
            };
            self.found = match rest.first_chunk() {
                Some(chunk) => self.search(chunk),
                None => self.search(&std::array::from_fn(|place| rest.get(place).copied().unwrap_or(b'a'))),
            };
            self.next += 64;
        }
        let place = self.next - 64 + self.found.trailing_zeros() as usize;
        self.found &= self.found - 1;
        place
    }

    #[inline(always)]
    fn search(&self, chunk: &[u8; 64]) -> u64 {
        chunk.as_chunks::<16>().0.iter().enumerate().fold(0, |found, (place, bytes)| {
            let is = |mark: u8| u8x16::from_array(*bytes).simd_eq(u8x16::splat(mark));
            found | u64::from((is(self.delimiter) | is(b'"') | is(b'\n') | is(b'\r')).to_bitmask()) << (16 * place)
        })
    }
}

fn unclosed(line: u64) -> Error {
    Error::refused(format!(
        "line {line} opens a quote that is never closed, or has a quote inside quotes that is not doubled"
    ))
}

impl Dialect {
    /// Returns the bytes that the whole rows took, or `None` if `each` has had enough.
    #[inline]
    pub fn split(self, block: Block<'_>, line: &mut u64, each: &mut impl EachRow) -> Result<Option<usize>> {
        let (text, bytes, is_last) = (block.text, block.text.as_bytes(), block.after == After::End);
        let mut marks = Marks { bytes, delimiter: self.delimiter, next: 0, found: 0 };
        let (mut row_start, mut fields) = (0, Vec::new());
        while row_start < bytes.len().min(block.stop) {
            let (mut start, mut breaks) = (row_start, 0);
            fields.clear();
            let next_row = loop {
                let mut end = marks.next();
                start += usize::from(self.is_spaced && !fields.is_empty() && start < end && bytes[start] == b' ');
                if end == start && bytes.get(end) == Some(&b'"') {
                    let (mut form, opened) = (Form::Needless, *line + breaks);
                    let close = loop {
                        let mark = marks.next();
                        match (bytes.get(mark), bytes.get(mark + 1)) {
                            (None, _) if is_last => return Err(unclosed(opened)),
                            (None, _) => return Ok(Some(row_start)),
                            (Some(b'"'), Some(b'"')) => (_, form) = (marks.next(), Form::Escaped),
                            (Some(b'"'), _) => break mark,
                            (Some(&byte), after) => {
                                breaks += u64::from(byte == b'\n' || (byte == b'\r' && after != Some(&b'\n')));
                                form = if form == Form::Needless { Form::Quoted } else { form };
                            }
                        }
                    };
                    end = marks.next();
                    if end != close + 1
                        && (bytes.get(end) == Some(&b'"') || !text[close + 1..end].trim_ascii().is_empty())
                    {
                        return Err(unclosed(opened));
                    }
                    fields.push(Field { text: &text[start + 1..close], form });
                } else {
                    // Inside a value, as in `5" nails`, a quote is a character like any other.
                    while bytes.get(end) == Some(&b'"') {
                        end = marks.next();
                    }
                    fields.push(Field {
                        text: &text[start..end],
                        form: if start == end { Form::Missing } else { Form::Bare },
                    });
                }
                match bytes.get(end) {
                    Some(&byte) if byte == self.delimiter => start = end + 1,
                    Some(b'\r') if bytes.get(end + 1) == Some(&b'\n') => break marks.next() + 1,
                    Some(b'\r') if end + 1 == bytes.len() && !is_last => return Ok(Some(row_start)),
                    Some(_) => break end + 1,
                    None if is_last => break end,
                    None => return Ok(Some(row_start)),
                }
            };
            if !each(*line, &fields)? {
                return Ok(None);
            }
            (row_start, *line) = (next_row, *line + breaks + 1);
        }
        Ok(Some(row_start))
    }

    /// The first rows, as far as they can be read, and whether more text could give more of them.
    fn sample(self, block: Block<'_>, wanted: usize) -> (Vec<SampleRow>, Result<bool>) {
        let mut rows = Vec::new();
        let mut each = |line, fields: &[Field<'_>]| {
            rows.push(SampleRow::new(line, fields));
            Ok(rows.len() < wanted)
        };
        let ended = self.split(block, &mut 1, &mut each);
        (rows, ended.map(|used| used.is_some() && block.after == After::More))
    }

    /// Finds the dialect, and gives the first rows in it. `usual` is the delimiter that the file's name suggests.
    pub fn find(input: &mut Input, options: &FileReading, usual: u8) -> Result<(Self, Vec<SampleRow>)> {
        let above = options.header_row.unwrap_or_default() as usize;
        let candidates = options.delimiter().map_or(DELIMITERS.to_vec(), |given| vec![given]);
        let samples = loop {
            let has_grown = input.extend()?;
            let sample = |&delimiter: &u8| {
                let dialect = Self { delimiter, is_spaced: false };
                (dialect, dialect.sample(input.block(), above + SAMPLE_ROWS))
            };
            let samples: Vec<_> = candidates.iter().map(sample).collect();
            let is_short = |(rows, more): &(Vec<_>, Result<bool>)| rows.len() < above + 2 && matches!(more, Ok(true));
            if !has_grown || !samples.iter().any(|(_, sample)| is_short(sample)) {
                break samples;
            }
        };
        let block = input.block();
        if block.text.bytes().take(4).any(|byte| byte == 0) {
            return Err(Error::refused("it has zero bytes, as UTF-16 without a byte-order mark does; set `encoding`"));
        }
        let mut ranked: Vec<_> = samples
            .into_iter()
            .map(|(dialect, (rows, ended))| (header::fit(&rows, options.header_row), dialect, rows, ended))
            .collect();
        // A file of one column fits none, and is then split in the usual way.
        ranked.sort_by_key(|(fit, dialect, ..)| {
            std::cmp::Reverse((*fit, dialect.delimiter == if fit.is_some() { b'\t' } else { usual }))
        });
        if let [(fit @ Some(_), one, ..), (rival, other, ..), ..] = &ranked[..]
            && fit == rival
            && one.delimiter != b'\t'
        {
            let (one, other) = (char::from(one.delimiter), char::from(other.delimiter));
            return Err(Error::refused(format!(
                "its fields may be separated by `{one}` or by `{other}`; set `delimiter`"
            )));
        }
        let (_, dialect, rows, ended) = ranked.swap_remove(0);
        if rows.iter().all(SampleRow::is_empty) {
            ended?;
            if block.after == After::Garbage {
                return Err(input.garbage(rows.len() as u64 + 1));
            }
        }
        let header = header::guess(&rows, options.header_row).map(|place| &rows[place]);
        let spaced = Self { is_spaced: true, ..dialect };
        match header.is_some_and(|header| header.is_spaced) {
            true => Ok((spaced, spaced.sample(block, above + SAMPLE_ROWS).0)),
            false => Ok((dialect, rows)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Each row with its line, when the text comes in two blocks.
    fn rows(text: &str, cut: usize) -> Option<Vec<(u64, Vec<String>)>> {
        let (dialect, mut rows, mut line) = (Dialect { delimiter: b',', is_spaced: false }, Vec::new(), 1);
        let mut each = |line, fields: &[Field<'_>]| {
            let text = |field: &Field<'_>| {
                if field.form == Form::Escaped { field.text.replace("\"\"", "\"") } else { field.text.into() }
            };
            rows.push((line, fields.iter().map(text).collect()));
            Ok(true)
        };
        let mut split =
            |text, after| dialect.split(Block { text, after, stop: usize::MAX }, &mut line, &mut each).ok()?;
        let used = split(&text[..text.floor_char_boundary(cut)], After::More)?;
        split(&text[used..], After::End)?;
        Some(rows)
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 2000, ..Config::default() })]

        #[test]
        fn where_a_block_ends_changes_nothing(text in "[aé, \"\r\n]{0,150}", cut in 0..150_usize) {
            prop_assert_eq!(rows(&text, cut), rows(&text, 0));
        }

        #[test]
        fn it_reads_what_another_writer_wrote(table in prop::collection::vec(["[aé, \"\r\n]{0,30}"; 3], 0..6), cut in 0..300_usize) {
            let mut writer = csv::Writer::from_writer(Vec::new());
            table.iter().for_each(|row| writer.write_record(row).unwrap());
            let read = rows(&String::from_utf8(writer.into_inner().unwrap()).unwrap(), cut).unwrap();
            prop_assert_eq!(read.into_iter().map(|(_, row)| row).collect::<Vec<_>>(), table);
        }
    }
}
