//! Finds the row that names the columns, below whatever title a person has put above it.

use std::collections::HashSet;

use super::field::{Field, Form, Rules};
use super::profile::looks_typed;
use crate::engine::{Error, Result};
use crate::model::file_options::{EmptyRows, FileReading};

/// The whole error for a file that holds only blanks.
pub const EMPTY: &str = "it is empty";
pub const SAMPLE_ROWS: usize = 40;
/// No name is as long, so the rest of a value is not needed.
const SAMPLED_BYTES: usize = 1024;

pub struct SampleRow {
    line: u64,
    cells: Vec<String>,
    has_idle_quotes: bool,
    pub is_spaced: bool,
}

/// A year is a usual name for a column.
fn is_value(cell: &str) -> bool {
    looks_typed(cell) && !cell.parse().is_ok_and(|year: u32| (1900..=2100).contains(&year))
}

impl SampleRow {
    pub fn new(line: u64, fields: &[Field<'_>]) -> Self {
        let cell = |field: &Field<'_>| {
            let text = field.text[..field.text.floor_char_boundary(SAMPLED_BYTES)].trim();
            if field.form == Form::Escaped { text.replace("\"\"", "\"") } else { text.to_owned() }
        };
        Self {
            line,
            cells: fields.iter().map(cell).collect(),
            has_idle_quotes: fields
                .iter()
                .any(|field| field.form == Form::Needless && !needs_quotes_as_name(field.text)),
            is_spaced: fields.len() > 1
                && fields[1..].iter().all(|field| field.form == Form::Bare && field.text.starts_with(' ')),
        }
    }

    /// Makes a sheet's rows what they would be in its CSV: of one width, and with an empty one for each gap.
    pub fn as_grid(rows: Vec<Self>) -> Vec<Self> {
        let (width, mut grid) = (rows.iter().map(|row| row.cells.len()).fold(0, usize::max), Vec::<Self>::new());
        for mut row in rows {
            if grid.last().is_some_and(|last| last.line + 1 < row.line) {
                grid.push(Self::new(row.line - 1, &[]));
            }
            row.cells.resize(width, String::new());
            grid.push(row);
        }
        grid
    }

    fn filled(&self) -> impl Iterator<Item = &String> + Clone {
        self.cells.iter().filter(|cell| !cell.is_empty())
    }

    fn count(&self) -> usize {
        self.filled().count()
    }

    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    fn indent(&self) -> usize {
        self.cells.iter().take_while(|cell| cell.is_empty()).count()
    }

    /// Without the empty cells at its end.
    fn reach(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn could_be_names(&self) -> bool {
        let mut seen = HashSet::new();
        self.filled().all(|cell| !is_value(cell) && seen.insert(cell))
    }

    fn agrees_with(&self, header: &Self) -> bool {
        self.cells.len() == header.cells.len()
            || (self.reach() <= header.cells.len() && header.reach() <= self.cells.len())
    }
}

/// Whether a name holds what another dialect takes for a delimiter.
pub fn needs_quotes_as_name(name: &str) -> bool {
    name.contains([',', ';', '\t', '|']) || name.trim() != name
}

fn below(rows: &[SampleRow], place: usize) -> impl Iterator<Item = &SampleRow> + Clone {
    rows[place + 1..].iter().filter(|row| !row.is_empty())
}

/// Whether some column has only numbers or dates below this row.
fn heads_values(rows: &[SampleRow], place: usize) -> bool {
    (0..rows[place].cells.len()).any(|column| {
        let mut cells =
            below(rows, place).filter_map(|row| row.cells.get(column)).filter(|cell| !cell.is_empty()).peekable();
        cells.peek().is_some() && cells.all(|cell| looks_typed(cell))
    })
}

/// Whether what stands above the row is surely no part of the table.
fn is_set_apart(rows: &[SampleRow], place: usize) -> bool {
    rows[place - 1].is_empty() || heads_values(rows, place)
}

/// How many signs there are that a first row as wide as the table is a title, above the names at `place`.
fn rivalry(rows: &[SampleRow], first: usize, place: usize) -> usize {
    let is_plausible =
        rows[place].could_be_names() && rows[place].count() == rows[first].count() && heads_values(rows, place);
    let signs = [rows[place - 1].is_empty(), rows[first].is_spaced && !rows[place].is_spaced];
    signs.into_iter().filter(|sign| is_plausible && *sign).count()
}

/// The place of the likeliest header. `None` for a file without rows, or where the given one is missing.
pub fn guess(rows: &[SampleRow], given: Option<u32>) -> Option<usize> {
    if let Some(line @ 1..) = given {
        return rows.iter().position(|row| row.line == u64::from(line) && !row.is_empty());
    }
    let first = rows.iter().position(|row| !row.is_empty())?;
    let is_below_title = |&place: &usize| {
        let header = &rows[place];
        let is_title = |row: &SampleRow| match row.count() {
            0 => true,
            1 => row.indent() <= header.indent() || is_set_apart(rows, place),
            count if count < header.count() => is_set_apart(rows, place),
            count if count == header.count() => rivalry(rows, first, place) == 2,
            _ => rows[place - 1].is_empty(),
        };
        header.count() > 1
            && header.could_be_names()
            && below(rows, place).next().is_some_and(|row| row.reach() <= header.cells.len() || row.agrees_with(header))
            && rows[..place].iter().all(is_title)
    };
    (first + 1..rows.len()).find(is_below_title).filter(|_| given.is_none()).or(Some(first))
}

/// How well the rows make a table of several columns. The higher, the better.
pub fn fit(rows: &[SampleRow], given: Option<u32>) -> Option<impl Ord + Copy + use<>> {
    let place = guess(rows, given).filter(|&place| rows[place].cells.len() > 1)?;
    let (header, data) = (&rows[place], below(rows, place));
    let agrees = |row: &SampleRow| row.agrees_with(header);
    let share = (100 * data.clone().filter(|row| agrees(row)).count()).checked_div(data.clone().count()).unwrap_or(100);
    Some((share > 50 && data.take(1).all(agrees), std::cmp::Reverse(place), share, header.cells.len()))
}

pub struct Header {
    /// Empty for a column that has none.
    pub names: Vec<String>,
    pub rules: Rules,
    pub note: Option<String>,
}

/// `unit` is what the format calls a line.
pub fn find(rows: &[SampleRow], options: &FileReading, unit: &str) -> Result<Header> {
    let place = guess(rows, options.header_row).ok_or_else(|| match options.header_row {
        Some(line @ 1..) => Error::refused(format!("{unit} {line}, the `header_row`, holds no names")),
        _ => Error::refused(EMPTY),
    })?;
    let (header, line) = (&rows[place], rows[place].line);
    let titles: Vec<_> = rows[..place].iter().filter(|row| !row.is_empty()).collect();
    let mut note = None;
    if options.header_row.is_none() {
        // A header may leave one column unnamed, but hardly all except its first.
        let is_table = header.count() > 2 && below(rows, place).all(|row| row.count() > 1);
        let is_marked = |row: &SampleRow| row.filled().any(|cell| cell.starts_with('#') || cell.starts_with("sep="));
        let is_plain_title = |row: &&SampleRow| is_marked(row) || (is_table && row.cells.len() == header.cells.len());
        let doubt = match (titles.first(), (place + 1..rows.len()).find(|&next| !rows[next].is_empty())) {
            (Some(title), _) => {
                (!is_set_apart(rows, place) && !titles.iter().all(is_plain_title)).then_some((title.line, line))
            }
            (None, next) => next
                .filter(|&next| header.count() > 1 && rivalry(rows, place, next) > 0)
                .map(|next| (line, rows[next].line)),
        };
        if let Some((upper, lower)) = doubt {
            return Err(Error::refused(format!(
                "its header may be {unit} {upper} or, below a title, {unit} {lower}; set `header_row`"
            )));
        }
        if is_data(header, below(rows, place).next()) {
            let problem = format!(
                "{unit} {line} looks like values rather than names; set `header_row` to {line}, or to 0 for no header"
            );
            return Err(Error::refused(problem));
        }
        note =
            (!titles.is_empty()).then(|| format!("its header is {unit} {line}, and the title above that is left out"));
    }

    // Some programs end every row but the header in a delimiter, or only the header.
    let mut widths = below(rows, place).map(|row| row.agrees_with(header).then_some(row.cells.len()));
    let width =
        widths.next().flatten().filter(|first| widths.all(|other| other == Some(*first))).unwrap_or(header.cells.len());
    let has_names = options.header_row != Some(0);
    let mut names = if has_names { header.cells.clone() } else { Vec::new() };
    names.resize(width, String::new());
    let rules = Rules {
        first_line: line + u64::from(has_names),
        width: Some(width),
        quotes_idly: header.has_idle_quotes,
        keeps_empty_rows: options.empty_rows == Some(EmptyRows::Keep),
        null_text: options.null_text.clone(),
    };
    Ok(Header { names, rules, note })
}

/// It has numbers or dates, and has them wherever the next row does.
fn is_data(row: &SampleRow, next: Option<&SampleRow>) -> bool {
    let is_alike =
        |(own, next): (&String, &String)| own.is_empty() || next.is_empty() || looks_typed(own) == looks_typed(next);
    row.filled().any(|cell| is_value(cell)) && next.is_some_and(|next| row.cells.iter().zip(&next.cells).all(is_alike))
}
