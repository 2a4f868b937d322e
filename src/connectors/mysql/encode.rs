//! Writes rows for `LOAD DATA`, or for `INSERT` where the server has that off.
//!
//! The server warns of most values that it changes, and any warning fails the load. The changes that it makes
//! without one are refused here.

use arrow_array::RecordBatch;

use super::SQL;
use super::server::Facts;
use super::types::Declared;
use crate::connectors::sql::{ORDER_COLUMN, join};
use crate::engine::destination::LoadColumn;
use crate::engine::value::decimal::{self, Decimal};
use crate::engine::value::{Cell, ColumnView, Misfit, json, write_float};
use crate::engine::{Error, Result};
use crate::model::types::{Digits, LogicalType};

enum Guard {
    None,
    Decimal,
    /// A float that is declared with digits is rounded to them.
    FloatDigits(Digits, LogicalType),
    Date,
    Year,
    /// Labels match in any case, and a number picks one by its place.
    Enum(Vec<String>),
    Set(Vec<String>),
    /// `CHAR` drops trailing spaces.
    Unpadded,
    /// `BINARY` adds trailing zeros.
    Length(usize),
    /// MySQL's own JSON keeps one of two equal keys, and numbers as doubles.
    Json,
}

struct Field {
    name: String,
    carried: LogicalType,
    guard: Guard,
    /// False where the values are only digits, signs and the like.
    escapes: bool,
    /// The SQL around the value, for a column that would misread plain bytes.
    wrap: Option<(&'static str, &'static str)>,
}

pub struct Encoder {
    fields: Vec<Field>,
    as_file: bool,
    numbered: bool,
    /// The `LOAD DATA` statement, or the start of the `INSERT`.
    pub statement: String,
}

impl Encoder {
    /// A `numbered` table has a first column for the order of its rows.
    pub fn new(table: &str, columns: &[LoadColumn], numbered: bool, facts: &Facts) -> Self {
        let fields: Vec<_> = columns.iter().map(|column| Field::new(column, facts)).collect();
        let as_file = facts.takes_local_files;
        let targets = fields.iter().enumerate().map(|(place, field)| match field.wrap {
            Some(_) if as_file => format!("@v{place}"),
            _ => SQL.name(&field.name),
        });
        let targets = join(numbered.then(|| ORDER_COLUMN.to_owned()).into_iter().chain(targets), ", ", |target| target);
        let wrapped = fields.iter().enumerate().filter_map(|(place, field)| Some((place, &field.name, field.wrap?)));
        let assignments =
            join(wrapped, ", ", |(place, name, (open, close))| format!("{} = {open}@v{place}{close}", SQL.name(name)));
        let set = if assignments.is_empty() { "" } else { "SET" };
        let statement = match as_file {
            true => format!(
                "LOAD DATA LOCAL INFILE 'rows' INTO TABLE {table} CHARACTER SET binary ({targets}) {set} {assignments}"
            ),
            false => format!("INSERT INTO {table} ({targets}) VALUES "),
        };
        Self { fields, as_file, numbered, statement }
    }

    pub fn writes_file(&self) -> bool {
        self.as_file
    }

    /// Adds the rows to `out`, numbering them from `first`. For an `INSERT`, each row ends in a comma.
    pub fn encode(&self, batch: &RecordBatch, first: u64, out: &mut Vec<u8>) -> Result<()> {
        let views = ColumnView::all(batch, self.fields.iter().map(|field| field.carried))?;
        let (separator, mut scratch) = (if self.as_file { b'\t' } else { b',' }, String::new());
        for (row, number) in (0..batch.num_rows()).zip(first..) {
            out.extend((!self.as_file).then_some(b'('));
            if self.numbered {
                out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
                out.push(separator);
            }
            for (view, field) in views.iter().zip(&self.fields) {
                let cell = view.get(row);
                let bytes =
                    field.guard.bytes(cell, &mut scratch).map_err(|misfit| Error::bad_value(&field.name, misfit))?;
                match bytes {
                    None => out.extend_from_slice(if self.as_file { b"\\N" } else { b"NULL" }),
                    Some(bytes) if self.as_file => field.write(bytes, *b"\t\n", out),
                    Some(bytes) => field.literal(bytes, out),
                }
                out.push(separator);
            }
            out.pop();
            out.extend_from_slice(if self.as_file { b"\n" } else { b")," });
        }
        Ok(())
    }
}

/// Puts a backslash before each backslash, and before the two bytes that would end the value.
#[inline]
fn escape(mut bytes: &[u8], [one, other]: [u8; 2], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr3(b'\\', one, other, bytes) {
        out.extend_from_slice(&bytes[..at]);
        out.extend_from_slice(&[b'\\', bytes[at]]);
        bytes = &bytes[at + 1..];
    }
    out.extend_from_slice(bytes);
}

impl Field {
    fn new(LoadColumn { target, source, carried, .. }: &LoadColumn, facts: &Facts) -> Self {
        let declared = Declared::of(target);
        let guard = match (declared.name, target.logical) {
            ("enum", _) => Guard::Enum(declared.labels()),
            ("set", _) => Guard::Set(declared.labels()),
            ("year", _) => Guard::Year,
            ("json", _) if !facts.is_mariadb => Guard::Json,
            ("binary", _) => Guard::Length(declared.size().unwrap_or(1) as usize),
            ("char", _) if !matches!(source, LogicalType::Text { padded: true, .. }) => Guard::Unpadded,
            ("float" | "double", logical) => {
                declared.digits().map_or(Guard::None, |digits| Guard::FloatDigits(digits, logical))
            }
            (_, LogicalType::Decimal(_)) => Guard::Decimal,
            (_, logical) if logical.has_date() => Guard::Date,
            _ => Guard::None,
        };
        let escapes = carried.is_string() || matches!(carried, LogicalType::Json { .. } | LogicalType::Other);
        let is_utf8 = target.collation.as_ref().is_none_or(|collation| collation.starts_with("utf8mb4"));
        let wrap = match (declared.name, target.logical) {
            ("bit", _) => Some(("CAST(", " AS UNSIGNED)")),
            (_, LogicalType::Text { .. }) if is_utf8 && !matches!(declared.name, "enum" | "set") => None,
            (_, LogicalType::Text { .. } | LogicalType::Json { .. } | LogicalType::Uuid | LogicalType::Other) => {
                Some(("CONVERT(", " USING utf8mb4)"))
            }
            _ => None,
        };
        Self { name: target.name.clone(), carried: *carried, guard, escapes, wrap }
    }

    #[inline(always)]
    fn write(&self, bytes: &[u8], endings: [u8; 2], out: &mut Vec<u8>) {
        if self.escapes { escape(bytes, endings, out) } else { out.extend_from_slice(bytes) }
    }

    fn literal(&self, bytes: &[u8], out: &mut Vec<u8>) {
        let (open, close) = self.wrap.unwrap_or_default();
        out.extend_from_slice(open.as_bytes());
        out.extend_from_slice(if self.carried == LogicalType::Bytes { b"_binary'" } else { b"'" });
        self.write(bytes, *b"''", out);
        out.push(b'\'');
        out.extend_from_slice(close.as_bytes());
    }
}

impl Guard {
    /// The value as the server is to read it. `None` for NULL.
    #[inline(always)]
    fn bytes<'a>(&self, cell: Cell<'a>, scratch: &'a mut String) -> Result<Option<&'a [u8]>, Misfit> {
        scratch.clear();
        match (cell, self) {
            (Cell::Null, _) => return Ok(None),
            (Cell::Text(text), _) => return self.text(text).map(|text| Some(text.as_bytes())),
            (Cell::Bytes(bytes), Self::Length(length)) if bytes.len() < *length => {
                return Err(Misfit::Because("a value is shorter than the BINARY column, which would pad it"));
            }
            (Cell::Bytes(bytes) | Cell::RawText(bytes), _) => return Ok(Some(bytes)),
            (Cell::Bool(value), _) => scratch.push(if value { '1' } else { '0' }),
            // Any other year below 100 is taken for one of this century or the last.
            (Cell::Int(0), Self::Year) => scratch.push_str("0000"),
            (Cell::Int(..1901), Self::Year) => return Err(Misfit::Not("a year from 1901 to 2155")),
            (Cell::Int(value), _) => scratch.push_str(itoa::Buffer::new().format(value)),
            (Cell::Float(value), _) if !value.is_finite() => return Err(NOT_FINITE),
            (Cell::Float(value), Self::FloatDigits(digits, logical)) => {
                scratch.push_str(&if *logical == LogicalType::Float32 {
                    (value as f32).to_string()
                } else {
                    value.to_string()
                });
                Decimal::parse(scratch).filter(|number| number.fits(*digits)).ok_or(Misfit::DIGITS)?;
            }
            (Cell::Float(value), _) => write_float(scratch, value, false),
        }
        Ok(Some(scratch.as_bytes()))
    }

    #[inline(always)]
    fn text<'a>(&self, text: &'a str) -> Result<&'a str, Misfit> {
        let unless = |bad: bool, misfit: Misfit| if bad { Err(misfit) } else { Ok(text) };
        match self {
            Self::Decimal => unless(decimal::is_special(text), NOT_FINITE),
            Self::Date => {
                let in_range = text.as_bytes().get(4) == Some(&b'-') && !text.ends_with(" BC");
                unless(!in_range, Misfit::Not("a date in the years 1 to 9999"))
                    .map(|text| text.strip_suffix("+00:00").unwrap_or(text))
            }
            Self::Enum(labels) => {
                unless(!labels.iter().any(|label| label == text), Misfit::Not("one of the column's labels"))
            }
            Self::Set(labels) => {
                let mut labels = labels.iter();
                let in_order = text.is_empty() || text.split(',').all(|member| labels.any(|label| label == member));
                unless(!in_order, Misfit::Not("a list of the column's labels, in their order"))
            }
            Self::Unpadded => unless(text.ends_with(' '), Misfit::PADDING),
            Self::Json => json::check(text, true).and_then(|()| json::check_numbers_fit_doubles(text)).map(|()| text),
            _ => Ok(text),
        }
    }
}

const NOT_FINITE: Misfit = Misfit::Because("a number is NaN or infinite, which MySQL can't store");
