//! Writes batches as CSV and as JSON.

use arrow_array::RecordBatch;

use super::field::NULL_ROW;
use super::header::needs_quotes_as_name;
use super::profile::looks_typed;
use crate::engine::Result;
use crate::engine::value::decimal::Decimal;
use crate::engine::value::{Cell, ColumnView, batch_bytes, write_float};
use crate::model::types::LogicalType;

/// A spreadsheet may also cut a line at semicolons and tabs, so a formula is disarmed after those too.
pub fn disarm(text: &str) -> String {
    let disarmed = |part: &str| match part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']) {
        true => format!("'{part}"),
        false => part.to_owned(),
    };
    text.split_inclusive([';', '\t', '\r', '\n']).map(disarmed).collect()
}

/// The text of a cell that is not NULL, and whether it is one that needs no quotes in any format.
#[inline(always)]
fn spell<'a>(cell: Cell<'a>, logical: LogicalType, scratch: &'a mut String) -> (&'a str, bool) {
    scratch.clear();
    match cell {
        Cell::Null => return ("", true),
        Cell::Bool(value) => return (if value { "true" } else { "false" }, true),
        Cell::Text(text) => {
            return (text, matches!(logical, LogicalType::Decimal(_)) && Decimal::parse(text).is_some());
        }
        Cell::RawText(bytes) if let Ok(text) = str::from_utf8(bytes) => return (text, false),
        Cell::Int(value) => scratch.push_str(itoa::Buffer::new().format(value)),
        Cell::Float(value) => write_float(scratch, value, logical == LogicalType::Float32),
        Cell::RawText(bytes) | Cell::Bytes(bytes) => scratch.extend(["\\x", &hex::encode(bytes)]),
    }
    (scratch, matches!(cell, Cell::Int(_)) || matches!(cell, Cell::Float(value) if value.is_finite()))
}

#[derive(Clone)]
pub struct CsvRows {
    pub types: Vec<LogicalType>,
    pub delimiter: u8,
    pub for_spreadsheet: bool,
}

impl CsvRows {
    pub fn header<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<u8> {
        // Spreadsheets take a file for UTF-8 only if it has the mark.
        let mut out = Vec::from(if self.for_spreadsheet { "\u{feff}" } else { "" });
        for (place, name) in names.enumerate() {
            out.extend((place > 0).then_some(self.delimiter));
            self.field(name, needs_quotes_as_name(name), &mut out);
        }
        out.push(b'\n');
        out
    }

    #[inline]
    fn field(&self, text: &str, wants_quotes: bool, out: &mut Vec<u8>) {
        let disarmed = (self.for_spreadsheet && text.contains(['=', '+', '-', '@'])).then(|| disarm(text));
        let bytes = disarmed.as_deref().unwrap_or(text).as_bytes();
        let is_special = |byte: u8| (byte == self.delimiter) | (byte == b'"') | (byte == b'\n') | (byte == b'\r');
        if !wants_quotes && !bytes.iter().fold(false, |found, &byte| found | is_special(byte)) {
            return out.extend_from_slice(bytes);
        }
        out.push(b'"');
        for part in bytes.split_inclusive(|&byte| byte == b'"') {
            out.extend_from_slice(part);
            out.extend(part.ends_with(b"\"").then_some(b'"'));
        }
        out.push(b'"');
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let views = ColumnView::all(batch, self.types.iter().copied())?;
        let (mut out, mut scratch) = (Vec::with_capacity(batch_bytes(batch) * 5 / 4), String::new());
        for row in 0..batch.num_rows() {
            let start = out.len();
            for (view, &logical) in views.iter().zip(&self.types) {
                let is_text =
                    matches!(logical, LogicalType::Text { .. } | LogicalType::Other | LogicalType::Json { .. });
                match spell(view.get(row), logical, &mut scratch) {
                    (text, true) if !matches!(self.delimiter, b'.' | b'-' | b'+') || text.is_empty() => {
                        out.extend_from_slice(text.as_bytes())
                    }
                    (text, _) => self.field(text, is_text && could_be_misread(text, self.types.len()), &mut out),
                }
                out.push(self.delimiter);
            }
            out.pop();
            if out.len() - start < self.types.len() && !self.for_spreadsheet {
                out.splice(start..start, NULL_ROW.bytes());
            }
            out.push(b'\n');
        }
        Ok(out)
    }
}

/// Quotes tell a reader that it is text, and just this text.
#[inline]
fn could_be_misread(text: &str, columns: usize) -> bool {
    text.trim().is_empty() || text == NULL_ROW || looks_typed(text) || (columns == 1 && needs_quotes_as_name(text))
}

#[derive(Clone)]
pub struct JsonRows {
    /// Each with its key as JSON.
    columns: Vec<(String, LogicalType)>,
    decimals_as_text: bool,
}

impl JsonRows {
    pub fn new(columns: &[(String, LogicalType)], decimals_as_text: bool) -> Self {
        let keyed = |(name, logical): &(String, _)| (format!("{}:", serde_json::Value::from(name.as_str())), *logical);
        Self { columns: columns.iter().map(keyed).collect(), decimals_as_text }
    }

    /// Each row's object is on one line, between the two `marks`.
    pub fn encode(&self, batch: &RecordBatch, marks: [&str; 2]) -> Result<Vec<u8>> {
        let views = ColumnView::all(batch, self.columns.iter().map(|(_, logical)| *logical))?;
        let (mut out, mut scratch) = (Vec::with_capacity(batch_bytes(batch) * 2), String::new());
        for row in 0..batch.num_rows() {
            out.extend_from_slice(marks[0].as_bytes());
            for (place, (view, (key, logical))) in views.iter().zip(&self.columns).enumerate() {
                out.push(if place == 0 { b'{' } else { b',' });
                out.extend_from_slice(key.as_bytes());
                match (spell(view.get(row), *logical, &mut scratch), logical) {
                    (("", true), _) => out.extend_from_slice(b"null"),
                    // Valid JSON has line breaks only between its tokens.
                    ((text, _), LogicalType::Json { .. }) => {
                        out.extend(text.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }))
                    }
                    ((text, true), _) if !self.decimals_as_text || !matches!(logical, LogicalType::Decimal(_)) => {
                        out.extend_from_slice(text.as_bytes())
                    }
                    ((text, _), _) => drop(serde_json::to_writer(&mut out, text)),
                }
            }
            out.push(b'}');
            out.extend_from_slice(marks[1].as_bytes());
        }
        Ok(out)
    }
}
