//! The first pass over a file: how it is laid out, what its columns hold, and where it can be cut.

use std::io::{BufRead, BufReader};

use super::blob::{Blob, Stop, unreadable};
use super::csv::Dialect;
use super::field::{EachRow, Field, RowKind, Rules};
use super::header::{self, Header, SAMPLE_ROWS, SampleRow};
use super::input::{Input, PIECE_BYTES, Unpacked};
use super::json::Splitter;
use super::parquet::ParquetFile;
use super::profile::{Profile, Seen};
use super::workbook::Workbook;
use crate::engine::{Error, Result};
use crate::model::file_options::{FileFormat, FileReading};
use crate::model::name::quoted_list;
use crate::model::types::LogicalType;

/// Whole rows that can be read by themselves: a range of bytes or, in Parquet, of row groups.
#[derive(Debug, Clone, Copy)]
pub struct Piece {
    pub start: u64,
    pub end: u64,
    /// Of its first row.
    pub line: u64,
}

impl Piece {
    pub(super) const WHOLE: Self = Self { start: 0, end: u64::MAX, line: 1 };
}

pub(super) enum Layout {
    Csv(Dialect),
    Json(Splitter),
    Sheet(String),
    Parquet,
}

pub(super) enum Evidence {
    Values(Profile),
    /// `None` for a column that can hold only NULL.
    Declared(Result<Option<LogicalType>>),
}

pub struct Survey {
    pub rows: u64,
    pub pieces: Vec<Piece>,
    pub notes: Vec<String>,
    /// In the order of a row's fields. A name may be empty.
    pub(super) columns: Vec<(String, Evidence)>,
    pub(super) layout: Layout,
    pub(super) rules: Rules,
    pub(super) options: FileReading,
}

#[derive(Default)]
struct Tally {
    profiles: Vec<Profile>,
    rows: u64,
    first_empty_line: Option<u64>,
    last_line: u64,
}

/// What a survey is run with.
#[derive(Clone, Copy)]
struct Surveyor<'a> {
    blob: &'a dyn Blob,
    options: &'a FileReading,
    skips_ragged_rows: bool,
    stop: &'a Stop,
}

impl Survey {
    /// Without a `format`, the content decides.
    pub fn of(
        blob: &dyn Blob,
        format: Option<FileFormat>,
        options: &FileReading,
        skips_ragged_rows: bool,
        stop: &Stop,
    ) -> Result<Self> {
        let (surveyor, content) = (Surveyor { blob, options, skips_ragged_rows, stop }, Unpacked::of(blob)?);
        let format = match (&content.head[..], format) {
            ([0xd0, 0xcf, 0x11, 0xe0], _) => {
                return Err(Error::refused("it is an old or an encrypted Excel file; save it as .xlsx or CSV"));
            }
            (b"PK\x03\x04", _) => FileFormat::Xlsx,
            (_, Some(format)) => format,
            (b"PAR1", None) => FileFormat::Parquet,
            ([b'[' | b'{', ..] | [0xef, 0xbb, 0xbf, b'[' | b'{'], None) => FileFormat::Json,
            (_, None) => FileFormat::Csv,
        };
        let survey = match format {
            FileFormat::Csv | FileFormat::Tsv => surveyor.csv(Input::open(content, options.encoding())?, format),
            FileFormat::Json | FileFormat::Jsonl => surveyor.json(Input::open(content, options.encoding())?),
            FileFormat::Xlsx => surveyor.workbook(),
            FileFormat::Parquet => surveyor.parquet(content),
        };
        let mut survey = blob.check_unchanged().and(survey)?;
        survey.notes.extend(options.idle_in(format).map(|option| format!("`{option}` does not apply to {format}")));
        Ok(survey)
    }

    /// Goes through the rows of a piece of anything but Parquet.
    pub(super) fn scan(&self, blob: &dyn Blob, piece: Piece, each: &mut impl EachRow) -> Result<()> {
        let input = || match piece.start {
            0 => Input::open(Unpacked::of(blob)?, self.options.encoding()),
            start => Ok(Input::plain(blob.stream(start)?, start)),
        };
        match &self.layout {
            Layout::Csv(dialect) => input()?.pump(piece, |block, line| dialect.split(block, line, each)).map(drop),
            Layout::Json(splitter) => {
                let mut splitter = splitter.again(piece.start > 0);
                input()?.pump(piece, |block, line| splitter.split(block, line, each)).map(drop)
            }
            Layout::Sheet(sheet) => Workbook::open(blob)?.rows(sheet, each),
            Layout::Parquet => Ok(()),
        }
    }
}

impl Surveyor<'_> {
    fn count<'t>(&'t self, tally: &'t mut Tally, rules: &'t Rules) -> impl EachRow + 't {
        move |line, fields: &[Field<'_>]| {
            self.stop.check()?;
            match rules.judge(line, fields) {
                RowKind::Data => {
                    if tally.profiles.len() < fields.len() {
                        tally.profiles.resize_with(fields.len(), Profile::default);
                    }
                    for (profile, field) in tally.profiles.iter_mut().zip(fields) {
                        match rules.is_null(field) {
                            true => profile.seen |= Seen::UNQUOTED,
                            false => profile.add(line, field, rules.quotes_idly),
                        }
                    }
                }
                RowKind::Ragged if !self.skips_ragged_rows => {
                    return Err(Error::refused(rules.ragged(line, fields.len())));
                }
                RowKind::Nulls | RowKind::Ragged => {}
                RowKind::Heading => return Ok(true),
                RowKind::Empty => {
                    tally.first_empty_line.get_or_insert(line);
                    return Ok(true);
                }
            }
            (tally.rows, tally.last_line) = (tally.rows + 1, line);
            Ok(true)
        }
    }

    fn finish(
        &self,
        layout: Layout,
        Header { mut names, rules, note }: Header,
        mut tally: Tally,
        pieces: Vec<Piece>,
    ) -> Survey {
        names.resize(names.len().max(tally.profiles.len()), String::new());
        tally.profiles.resize_with(names.len(), Profile::default);
        let columns = names.into_iter().zip(tally.profiles.into_iter().map(Evidence::Values)).collect();
        Survey {
            rows: tally.rows,
            pieces,
            notes: note.into_iter().collect(),
            columns,
            layout,
            rules,
            options: self.options.clone(),
        }
    }

    fn csv(&self, mut input: Input, format: FileFormat) -> Result<Survey> {
        let (dialect, sample) =
            Dialect::find(&mut input, self.options, if format == FileFormat::Tsv { b'\t' } else { b',' })?;
        let mut header = header::find(&sample, self.options, "line")?;
        let (tally, pieces) = match input.is_plain.then(|| self.csv_in_parallel(dialect, &header.rules)).flatten() {
            Some(surveyed) => surveyed,
            None => {
                self.csv_piece(input, dialect, &header.rules, Piece::WHOLE).map(|(tally, pieces, _)| (tally, pieces))?
            }
        };
        if let (Some(line), Some(1), None) = (tally.first_empty_line, header.rules.width, self.options.empty_rows) {
            // A writer that puts quotes around empty text leaves a line empty only for NULL.
            if tally.profiles.iter().any(|only| only.seen.contains(Seen::QUOTED_EMPTY)) {
                header.rules.keeps_empty_rows = true;
                let (tally, pieces, _) = self.csv_piece(
                    Input::open(Unpacked::of(self.blob)?, self.options.encoding())?,
                    dialect,
                    &header.rules,
                    Piece::WHOLE,
                )?;
                return Ok(self.finish(Layout::Csv(dialect), header, tally, pieces));
            }
            if line < tally.last_line {
                return Err(Error::refused(format!(
                    "line {line} is empty, which in a file of one column may be a NULL or nothing; set `empty_rows`"
                )));
            }
        }
        Ok(self.finish(Layout::Csv(dialect), header, tally, pieces))
    }

    fn csv_piece(
        &self,
        input: Input,
        dialect: Dialect,
        rules: &Rules,
        piece: Piece,
    ) -> Result<(Tally, Vec<Piece>, u64)> {
        let mut tally = Tally::default();
        let mut each = self.count(&mut tally, rules);
        let (pieces, line) = input.pump(piece, |block, line| dialect.split(block, line, &mut each))?;
        drop(each);
        Ok((tally, pieces, line))
    }

    /// Guesses that rows start after some line breaks, and counts on that only if each part ends where the next began.
    /// `None` also after an error, whose line only a pass from the start can tell.
    fn csv_in_parallel(&self, dialect: Dialect, rules: &Rules) -> Option<(Tally, Vec<Piece>)> {
        let size = self.blob.size();
        let ways = (std::thread::available_parallelism().ok()?.get().min(8) as u64).min(size / PIECE_BYTES);
        let start_of = |part: u64| {
            let from = size / ways * part;
            let skipped = BufReader::new(self.blob.stream(from)?).skip_until(b'\n').map_err(unreadable)?;
            Ok::<_, Error>(from + skipped as u64)
        };
        let starts: Vec<_> =
            (1..ways).map(start_of).collect::<Result<_>>().ok().filter(|starts: &Vec<_>| !starts.is_empty())?;
        let bounds = [0].into_iter().chain(starts.iter().copied()).zip(starts.iter().copied().chain([size]));
        let parts: Vec<_> = std::thread::scope(|scope| {
            let survey = |(start, end)| {
                scope.spawn(move || {
                    let input = if start == 0 {
                        Input::open(Unpacked::of(self.blob)?, None)?
                    } else {
                        Input::plain(self.blob.stream(start)?, start)
                    };
                    // The later parts count their lines from the data's first, so that none is taken for a heading.
                    let piece = Piece { start, end, line: if start == 0 { 1 } else { rules.first_line } };
                    self.csv_piece(input, dialect, rules, piece).map(|surveyed| (piece, surveyed))
                })
            };
            bounds.map(survey).collect::<Vec<_>>().into_iter().map(|thread| thread.join().ok()?.ok()).collect()
        });
        let (mut all, mut all_pieces, mut line) = (Tally::default(), Vec::new(), 1_u64);
        for part in parts {
            let (piece, (tally, pieces, next_line)) =
                part.filter(|(piece, (_, pieces, _))| pieces.last().is_some_and(|last| last.end == piece.end))?;
            let shift = line.checked_sub(piece.line)?;
            all.profiles.resize_with(all.profiles.len().max(tally.profiles.len()), Profile::default);
            all.profiles.iter_mut().zip(&tally.profiles).for_each(|(own, other)| own.join(other, shift));
            all.first_empty_line = all.first_empty_line.or(tally.first_empty_line.map(|line| line + shift));
            all.last_line = if tally.rows > 0 { tally.last_line + shift } else { all.last_line };
            all_pieces.extend(pieces.into_iter().map(|piece| Piece { line: piece.line + shift, ..piece }));
            (all.rows, line) = (all.rows + tally.rows, next_line + shift);
        }
        Some((all, all_pieces))
    }

    fn json(&self, input: Input) -> Result<Survey> {
        let rules = Rules { keeps_empty_rows: true, null_text: self.options.null_text.clone(), ..Rules::default() };
        let (mut tally, mut splitter) = (Tally::default(), Splitter::new());
        let mut each = self.count(&mut tally, &rules);
        let (pieces, _) = input.pump(Piece::WHOLE, |block, line| splitter.split(block, line, &mut each))?;
        drop(each);
        let header = Header { names: splitter.names.iter().cloned().collect(), rules, note: None };
        Ok(self.finish(Layout::Json(splitter), header, tally, pieces))
    }

    fn workbook(&self) -> Result<Survey> {
        let mut book = Workbook::open(self.blob)?;
        let sheet = match <[_; 1]>::try_from(book.sheets(self.options.sheet.as_deref())?) {
            Ok([only]) => only,
            Err(sheets) => {
                return Err(Error::refused(format!("it has the sheets {}; set `sheet`", quoted_list(sheets))));
            }
        };
        let (mut sample, wanted) = (Vec::new(), self.options.header_row.unwrap_or_default() as usize + SAMPLE_ROWS);
        book.rows(&sheet, &mut |line, fields: &[Field<'_>]| {
            sample.push(SampleRow::new(line, fields));
            Ok(sample.len() < wanted)
        })?;
        let mut header = header::find(&SampleRow::as_grid(sample), self.options, "row")?;
        (header.rules.width, header.rules.keeps_empty_rows) = (None, false);
        let mut tally = Tally::default();
        book.rows(&sheet, &mut self.count(&mut tally, &header.rules))?;
        Ok(self.finish(Layout::Sheet(sheet), header, tally, vec![Piece::WHOLE]))
    }

    fn parquet(&self, content: Unpacked) -> Result<Survey> {
        let spooled = content.spooled()?;
        let file = ParquetFile::open(spooled.as_ref().map_or(self.blob, |file| file))?;
        let pieces = if spooled.is_some() { vec![Piece::WHOLE] } else { file.pieces() };
        let columns = file.columns().map(|(name, logical)| (name.to_owned(), Evidence::Declared(logical))).collect();
        Ok(Survey {
            rows: file.rows(),
            pieces,
            notes: Vec::new(),
            columns,
            layout: Layout::Parquet,
            rules: Rules::default(),
            options: self.options.clone(),
        })
    }
}
