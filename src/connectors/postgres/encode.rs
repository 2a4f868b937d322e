//! Writes batches in the binary format of `COPY`, which spares the server all parsing.

use arrow_array::RecordBatch;

use crate::engine::destination::{LoadColumn, TablePlan};
use crate::engine::source::WireFormat;
use crate::engine::value::compact::DAYS_FROM_1970_TO_2000;
use crate::engine::value::decimal::Decimal;
use crate::engine::value::temporal::{self, MICROS_PER_DAY};
use crate::engine::value::{Cell, ColumnView, batch_bytes, write_float};
use crate::engine::{Error, Result};
use crate::model::types::LogicalType;

pub const JSONB_VERSION: u8 = 1;

/// Only the server can parse its own types, and a new table has no staging columns of text to take them.
pub fn format(plan: &TablePlan) -> WireFormat {
    let has_own_types = plan.creates() && plan.columns.iter().any(|column| column.target.logical == LogicalType::Other);
    plan.wire.unwrap_or(if has_own_types { WireFormat::Text } else { WireFormat::Binary })
}

pub fn encode_text(batch: &RecordBatch, columns: &[LoadColumn]) -> Result<Vec<u8>> {
    let views = ColumnView::all(batch, columns.iter().map(|column| column.carried))?;
    let (mut out, mut spelled) = (Vec::with_capacity(batch_bytes(batch) * 5 / 4), String::new());
    for row in 0..batch.num_rows() {
        for (view, column) in views.iter().zip(columns) {
            spelled.clear();
            match view.get(row) {
                Cell::Null => spelled.push_str("\\N"),
                Cell::Bool(value) => spelled.push(if value { 't' } else { 'f' }),
                Cell::Int(value) => spelled.push_str(itoa::Buffer::new().format(value)),
                Cell::Float(value) => write_float(&mut spelled, value, column.carried == LogicalType::Float32),
                Cell::Bytes(bytes) => spelled.extend(["\\\\x", &hex::encode(bytes)]),
                Cell::Text(text) => escape(text.as_bytes(), &mut out),
                Cell::RawText(bytes) => escape(bytes, &mut out),
            }
            out.extend_from_slice(spelled.as_bytes());
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
    Ok(out)
}

fn escape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(place) = text.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
        out.extend_from_slice(&text[..place]);
        out.extend_from_slice(match text[place] {
            b'\t' => b"\\t",
            b'\n' => b"\\n",
            b'\r' => b"\\r",
            _ => b"\\\\",
        });
        text = &text[place + 1..];
    }
    out.extend_from_slice(text);
}

/// Values of an engine's own type go as text, into a staging column of text.
pub fn encode(batch: &RecordBatch, columns: &[LoadColumn]) -> Result<Vec<u8>> {
    let views = ColumnView::all(batch, columns.iter().map(|column| column.carried))?;
    let mut out = Vec::with_capacity(batch_bytes(batch) + batch.num_rows() * (2 + 4 * columns.len()));
    for row in 0..batch.num_rows() {
        out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
        for (view, LoadColumn { target, .. }) in views.iter().zip(columns) {
            let unfit = || {
                Error::bad_value(&target.name, format!("a value is outside the range of {}", target.native.declared))
            };
            value(view.get(row), target.logical, &mut out).ok_or_else(unfit)?;
        }
    }
    Ok(out)
}

#[inline(always)]
fn field(out: &mut Vec<u8>, content: &[u8]) -> Option<()> {
    out.extend_from_slice(&i32::try_from(content.len()).ok()?.to_be_bytes());
    out.extend_from_slice(content);
    Some(())
}

#[inline(always)]
fn value(cell: Cell<'_>, logical: LogicalType, out: &mut Vec<u8>) -> Option<()> {
    use LogicalType as T;
    match (cell, logical) {
        (Cell::Null, _) => {
            out.extend_from_slice(&(-1_i32).to_be_bytes());
            Some(())
        }
        (Cell::Bool(value), _) => field(out, &[value.into()]),
        (Cell::Int(value), T::INT16) => field(out, &i16::try_from(value).ok()?.to_be_bytes()),
        (Cell::Int(value), T::INT32) => field(out, &i32::try_from(value).ok()?.to_be_bytes()),
        (Cell::Int(value), _) => field(out, &value.to_be_bytes()),
        (Cell::Float(value), T::Float32) => field(out, &(value as f32).to_be_bytes()),
        (Cell::Float(value), _) => field(out, &value.to_be_bytes()),
        (Cell::Text(text), T::Decimal(_)) => numeric(text, out),
        (Cell::Text(text), T::Uuid) => field(out, uuid::Uuid::try_parse(text).ok()?.as_bytes()),
        (Cell::Text(text), T::Date) => field(out, &date(text)?.to_be_bytes()),
        (Cell::Text(text), T::Time { .. }) => field(out, &temporal::parse_time(text)?.to_be_bytes()),
        (Cell::Text(text), T::Timestamp { .. } | T::Instant { .. }) => field(out, &timestamp(text)?.to_be_bytes()),
        (Cell::Text(text), T::Json { normalized: true }) => {
            out.extend_from_slice(&i32::try_from(text.len() + 1).ok()?.to_be_bytes());
            out.push(JSONB_VERSION);
            out.extend_from_slice(text.as_bytes());
            Some(())
        }
        (Cell::Text(text), _) => field(out, text.as_bytes()),
        (Cell::Bytes(bytes) | Cell::RawText(bytes), _) => field(out, bytes),
    }
}

/// The ends of the range stand for infinity, so no date may land on them.
fn date(text: &str) -> Option<i32> {
    match text {
        "infinity" => Some(i32::MAX),
        "-infinity" => Some(i32::MIN),
        _ => i32::try_from(temporal::parse_moment(text)?.days - DAYS_FROM_1970_TO_2000)
            .ok()
            .filter(|days| days.unsigned_abs() < i32::MAX as u32),
    }
}

fn timestamp(text: &str) -> Option<i64> {
    match text {
        "infinity" => Some(i64::MAX),
        "-infinity" => Some(i64::MIN),
        _ => {
            let moment = temporal::parse_moment(text)?;
            let micros =
                (moment.days - DAYS_FROM_1970_TO_2000).checked_mul(MICROS_PER_DAY)?.checked_add(moment.micros)?;
            (micros.unsigned_abs() < i64::MAX as u64).then_some(micros)
        }
    }
}

/// The count of digit groups, the first group's power of 10,000, the sign, the scale, and then the groups.
fn numeric(text: &str, out: &mut Vec<u8>) -> Option<()> {
    const MAX_SCALE: usize = 0x3fff;
    let (sign, whole, fraction): (u16, _, _) = match text {
        "NaN" => (0xc000, "", ""),
        "Infinity" => (0xd000, "", ""),
        "-Infinity" => (0xf000, "", ""),
        _ => Decimal::parse(text)
            .map(|number| (if number.negative { 0x4000 } else { 0 }, number.whole, number.fraction))?,
    };
    let (before, after) = (i16::try_from(whole.len().div_ceil(4)).ok()?, fraction.len().div_ceil(4));
    let scale = Some(fraction.len()).filter(|&scale| scale <= MAX_SCALE)? as u16;
    let groups = before as u16 + after as u16;
    out.extend_from_slice(&(8 + 2 * i32::from(groups)).to_be_bytes());
    out.extend_from_slice([groups, (before - 1).cast_unsigned(), sign, scale].map(u16::to_be_bytes).as_flattened());
    let group = |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0'));
    for digits in whole.as_bytes().rchunks(4).rev() {
        out.extend_from_slice(&group(digits).to_be_bytes());
    }
    for digits in fraction.as_bytes().chunks(4) {
        out.extend_from_slice(&(group(digits) * 10_u16.pow(4 - digits.len() as u32)).to_be_bytes());
    }
    Some(())
}
