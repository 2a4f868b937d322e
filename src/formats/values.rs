//! The second pass over a file: its fields become cells of the types that the first pass settled.

use super::blob::Blob;
use super::columns::{Mapping, Source};
use super::dates::{self, Date};
use super::field::{Field, Form, RowKind};
use super::input::Unpacked;
use super::numbers;
use super::output::Output;
use super::parquet::{ParquetFile, Pick};
use super::survey::{Layout, Piece, Survey};
use super::verdict::Spelling;
use crate::engine::aside::rejected;
use crate::engine::value::temporal::{self, Moment};
use crate::engine::value::{Cast, Cell, Misfit, holds};
use crate::engine::{Error, Result};
use crate::model::file_options::DecimalSeparator;
use crate::model::types::LogicalType;

/// The quickest way that is right for all the values of a column.
#[derive(Clone, Copy)]
enum Way {
    Absent,
    Verbatim,
    Integer,
    Boolean,
    /// Its text is the canonical one.
    Regular,
    Careful(Spelling),
}

struct ColumnReader {
    place: usize,
    way: Way,
    logical: LogicalType,
    /// The type that its values have in this file alone.
    own: Option<LogicalType>,
}

#[derive(Default)]
struct Scratch {
    spelled: String,
    converted: String,
    bytes: Vec<u8>,
}

impl ColumnReader {
    fn new(source: Option<&Source>, logical: LogicalType) -> Self {
        let Some(&Source { place, spelling: Some(spelling), own }) = source else {
            return Self { place: usize::MAX, way: Way::Absent, logical, own: None };
        };
        let is_same = own == Some(logical)
            || (matches!(logical, LogicalType::Decimal(_)) && own.is_some_and(|own| holds(logical, own)));
        let way = match logical {
            LogicalType::TEXT => Way::Verbatim,
            _ if !is_same || !spelling.is_regular => Way::Careful(spelling),
            LogicalType::Integer { .. } => Way::Integer,
            LogicalType::Bool => Way::Boolean,
            LogicalType::Json { .. } => Way::Careful(spelling),
            _ => Way::Regular,
        };
        Self { place, way, logical, own }
    }

    #[inline(never)]
    fn carefully<'a>(
        &self,
        field: Field<'a>,
        spelling: Spelling,
        scratch: &'a mut Scratch,
    ) -> Result<Cell<'a>, Misfit> {
        let Scratch { spelled, converted, bytes } = scratch;
        let trimmed = field.text.trim();
        spelled.clear();
        let text = match self.logical {
            LogicalType::Text { .. } | LogicalType::Json { .. } if field.form == Form::Escaped => {
                unescape(field.text, spelled)
            }
            LogicalType::Json { .. }
                if field.form == Form::String && matches!(self.own, Some(LogicalType::Json { .. })) =>
            {
                *spelled = serde_json::Value::from(field.text).to_string();
                spelled
            }
            LogicalType::Text { .. } => field.text,
            _ if trimmed.is_empty() => return Ok(Cell::Null),
            LogicalType::Json { .. } => field.text,
            LogicalType::Bytes => {
                *bytes = trimmed
                    .strip_prefix("\\x")
                    .and_then(|digits| hex::decode(digits).ok())
                    .ok_or(Misfit::Not("bytes like \\x00ff"))?;
                return Ok(Cell::Bytes(bytes));
            }
            logical if logical.is_number() && self.own == Some(LogicalType::Bool) => {
                return Cast::checked(logical).apply(Cell::Bool(trimmed.eq_ignore_ascii_case("true")), converted);
            }
            logical if logical.is_number() => {
                let separator = if field.form == Form::Exact { DecimalSeparator::Point } else { spelling.separator };
                match numbers::normalize(trimmed, separator, spelled) {
                    Some(_) => spelled,
                    None => numbers::special(trimmed)
                        .ok_or(Misfit::Not("a number, or has a `+` or zeros in front, which would be lost"))?,
                }
            }
            LogicalType::Time { .. } => {
                *spelled = dates::clock(trimmed).unwrap_or_default();
                spelled
            }
            logical
                if logical.has_date()
                    && temporal::parse_moment(trimmed).is_none()
                    && let Some(moment) = moment(trimmed, spelling) =>
            {
                temporal::write_moment(spelled, moment, true);
                spelled
            }
            _ => trimmed,
        };
        Cast::checked(self.logical).apply(Cell::Text(text), converted)
    }
}

fn with_way_out(error: Error) -> Error {
    Error::new(
        error.kind,
        format!("{error}; mend the file, set `null_text` or `on_row_error`, or give the column another type"),
    )
}

fn moment(text: &str, Spelling { order, century_start, .. }: Spelling) -> Option<Moment> {
    let date = Date::parse(text)?;
    let time = date.time()?;
    Some(Moment { days: time.days + date.days(order, century_start)?, ..time })
}

#[inline]
fn unescape<'a>(text: &str, out: &'a mut String) -> &'a str {
    out.clear();
    let (bytes, mut start, mut place) = (text.as_bytes(), 0, 0);
    while place < bytes.len() {
        if bytes[place] == b'"' {
            out.push_str(&text[start..=place]);
            (start, place) = ((place + 2).min(bytes.len()), place + 1);
        }
        place += 1;
    }
    out.push_str(&text[start..]);
    out
}

impl Survey {
    pub fn read(&self, blob: &dyn Blob, mapping: &Mapping, pieces: &[Piece], output: &mut Output<'_>) -> Result<()> {
        let (Some(first), Some(last)) = (pieces.first(), pieces.last()) else { return Ok(()) };
        let piece = Piece { end: last.end, ..*first };
        let read = match self.layout {
            Layout::Parquet => {
                let spooled = if piece.end == Piece::WHOLE.end { Unpacked::of(blob)?.spooled()? } else { None };
                let blob = spooled.as_ref().map_or(blob, |file| file);
                let pick =
                    |name| mapping.sources.get(name).map_or(Pick::Constant(None), |source| Pick::Column(source.place));
                let picks: Vec<_> = output.request.column_names().map(pick).collect();
                ParquetFile::open(blob)?.read(blob, piece, &picks, output)
            }
            _ => self.read_fields(blob, mapping, piece, output),
        };
        blob.check_unchanged().and(read)
    }

    fn read_fields(&self, blob: &dyn Blob, mapping: &Mapping, piece: Piece, output: &mut Output<'_>) -> Result<()> {
        let (request, rules, mut scratch) = (output.request.clone(), &self.rules, Scratch::default());
        let readers = request
            .columns
            .iter()
            .map(|column| ColumnReader::new(mapping.sources.get(&column.source.name), column.source.logical));
        let readers: Vec<_> = readers.collect();
        let place =
            |line: u64| format!("{} {line}", if matches!(self.layout, Layout::Sheet(_)) { "row" } else { "line" });
        self.scan(blob, piece, &mut |line, fields: &[Field<'_>]| {
            let fields = match rules.judge(line, fields) {
                RowKind::Data => fields,
                RowKind::Nulls => &[],
                RowKind::Heading | RowKind::Empty => return Ok(true),
                RowKind::Ragged if !request.rejects => return Err(Error::refused(rules.ragged(line, fields.len()))),
                RowKind::Ragged => {
                    let name = |place: usize| {
                        self.columns
                            .get(place)
                            .map_or_else(|| format!("column_{}", place + 1), |(name, _)| name.clone())
                    };
                    let names: Vec<_> = (0..fields.len()).map(name).collect();
                    let reason = format!("{}{}", output.origin, rules.ragged(line, fields.len()));
                    return output.reject(rejected(
                        names.iter(),
                        fields.iter().map(|field| Cell::Text(field.text)),
                        &reason,
                    ));
                }
            };
            let batch = &mut output.batch;
            for (index, reader) in readers.iter().enumerate() {
                let pushed = match (fields.get(reader.place).filter(|field| !rules.is_null(field)), reader.way) {
                    (None, _) | (_, Way::Absent) => batch.push(index, Cell::Null),
                    (Some(field), _) if mapping.is_all_quoted && field.text.is_empty() => batch.push(index, Cell::Null),
                    (Some(field), Way::Verbatim) if field.form == Form::Escaped => {
                        batch.push(index, Cell::Text(unescape(field.text, &mut scratch.spelled)))
                    }
                    (Some(field), Way::Verbatim | Way::Regular) => batch.push(index, Cell::Text(field.text)),
                    (Some(field), Way::Integer) => {
                        batch.push(index, field.text.parse().map_or(Cell::Text(field.text), Cell::Int))
                    }
                    (Some(field), Way::Boolean) => batch.push(index, Cell::Bool(field.text == "true")),
                    (Some(field), Way::Careful(spelling)) => match reader.carefully(*field, spelling, &mut scratch) {
                        Ok(cell) => batch.push(index, cell),
                        Err(misfit) => batch.refuse(index, Cell::Text(field.text), misfit).map_err(with_way_out),
                    },
                };
                pushed.map_err(|error| error.context(place(line)))?;
            }
            batch.locate(|| format!("{}{}", output.origin, place(line)));
            output.end_row()
        })
    }
}
