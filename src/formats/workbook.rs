//! Reads Excel workbooks a cell at a time, since a sheet's rectangle may be vast and nearly empty.

use std::io::BufReader;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, Xlsx};

use super::blob::{Blob, DiskFile};
use super::field::{EachRow, Field, Form};
use super::input::Unpacked;
use crate::engine::value::temporal::{self, MICROS_PER_DAY, Moment};
use crate::engine::{Error, Result};
use crate::model::name::quoted_list;

/// Excel's own limit.
const MAX_COLUMNS: usize = 16_384;
/// The day after 9999-12-31, in Excel's count.
const END_OF_DATES: f64 = 2_958_466.0;

pub struct Workbook(Xlsx<BufReader<DiskFile>>);

fn damaged(error: calamine::XlsxError) -> Error {
    Error::refused(format!("it can't be read as an .xlsx workbook: {error}"))
}

/// The sheets that hold something, or the one that is asked for.
pub fn sheets(blob: &dyn Blob, wanted: Option<&str>) -> Result<Vec<String>> {
    Workbook::open(blob)?.sheets(wanted)
}

impl Workbook {
    pub fn open(blob: &dyn Blob) -> Result<Self> {
        let file = Unpacked::of(blob)?.spooled()?.map_or_else(|| blob.on_disk(0..blob.size()), Ok)?;
        Xlsx::new(BufReader::new(file)).map(Self).map_err(damaged)
    }

    pub fn sheets(&mut self, wanted: Option<&str>) -> Result<Vec<String>> {
        let all = self.0.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
        let all: Vec<_> = all.map(|sheet| sheet.name.clone()).collect();
        if let Some(wanted) = wanted {
            let found = all.iter().find(|name| name.trim().to_lowercase() == wanted.trim().to_lowercase());
            let missing = || Error::refused(format!("it has no sheet \"{wanted}\", only {}", quoted_list(&all)));
            return Ok(vec![found.ok_or_else(missing)?.clone()]);
        }
        let mut filled = Vec::new();
        for name in all {
            let mut has_rows = false;
            // A sheet that can't be read fails its own stream.
            let read = self.rows(&name, &mut |_, _: &[Field<'_>]| Ok(std::mem::replace(&mut has_rows, true)));
            filled.extend((has_rows || read.is_err()).then_some(name));
        }
        if filled.is_empty() { Err(Error::refused("all its sheets are empty")) } else { Ok(filled) }
    }

    /// A row ends with its last value. Rows without any are passed over.
    pub fn rows(&mut self, sheet: &str, each: &mut impl EachRow) -> Result<()> {
        let mut cells = self.0.worksheet_cells_reader(sheet).map_err(damaged)?;
        let (mut row, mut values) = (0, Vec::<(usize, String, Form)>::new());
        loop {
            let cell = cells.next_cell_with_formula_metadata().map_err(damaged)?;
            if cell.as_ref().is_none_or(|cell| cell.pos.0 != row) && !values.is_empty() {
                let mut fields = vec![Field::MISSING; values.iter().map(|(column, ..)| column + 1).fold(0, usize::max)];
                values.iter().for_each(|(column, text, form)| fields[*column] = Field { text, form: *form });
                if !each(u64::from(row) + 1, &fields)? {
                    return Ok(());
                }
                values.clear();
            }
            let Some(cell) = cell else { return Ok(()) };
            let column;
            (row, column) = cell.pos;
            if column as usize >= MAX_COLUMNS {
                return Err(Error::refused("it has a cell beyond a sheet's last column"));
            }
            if cell.formula.is_some() && cell.value == DataRef::Empty {
                let (row, column) = (u64::from(row) + 1, column + 1);
                return Err(Error::refused(format!(
                    "row {row} has a formula with no saved result in column {column}; open the workbook in a spreadsheet, and save it"
                )));
            }
            values.extend(spell(&cell.value).map(|(text, form)| (column as usize, text, form)));
        }
    }
}

fn spell(value: &DataRef<'_>) -> Option<(String, Form)> {
    let spelled = match value {
        DataRef::Empty => return None,
        DataRef::Int(number) => (number.to_string(), Form::Exact),
        DataRef::Float(number) => (number.to_string(), Form::Exact),
        DataRef::Bool(value) => (value.to_string(), Form::Exact),
        DataRef::DateTime(time) => (moment(time).unwrap_or_else(|| time.as_f64().to_string()), Form::Exact),
        DataRef::DateTimeIso(text) => (text.clone(), Form::Exact),
        DataRef::SharedString(text) => ((*text).to_owned(), Form::String),
        DataRef::String(text) | DataRef::DurationIso(text) => (text.clone(), Form::String),
        DataRef::Error(error) => (error.to_string(), Form::String),
    };
    // A sheet shows empty text, which formulas leave, as an empty cell.
    Some(spelled).filter(|(text, _)| !text.is_empty())
}

/// `None` for a number that is only formatted as a date.
fn moment(time: &ExcelDateTime) -> Option<String> {
    let (serial, mut text) =
        (Some(time.as_f64()).filter(|serial| (0.0..END_OF_DATES).contains(serial))?, String::new());
    // Excel keeps milliseconds, in a float of days.
    let micros = |days: f64| (days * (MICROS_PER_DAY / 1000) as f64).round() as i64 * 1000;
    if time.is_duration() || serial < 1.0 {
        temporal::write_time(&mut text, micros(serial));
        return Some(text);
    }
    let (year, month, day, hours, ..) = time.to_ymd_hms_milli();
    let (days, of_day) = (temporal::days_since_1970(year.into(), month.into(), day.into())?, micros(serial.fract()));
    let moment = match (of_day, hours) {
        // A time that rounds up to midnight may have been carried into the date already.
        (MICROS_PER_DAY, 0) => Moment::at(days * MICROS_PER_DAY, false),
        _ => Moment::at(days * MICROS_PER_DAY + of_day, false),
    };
    temporal::write_moment(&mut text, moment, moment.micros != 0);
    Some(text)
}
