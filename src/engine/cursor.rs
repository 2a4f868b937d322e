//! Cursors, and what a source can tell about rows that are still to come.

use serde::{Deserialize, Serialize};

use super::value::Cell;
use super::value::temporal::{self, MICROS_PER_DAY, Moment};
use super::{Error, Result};
use crate::model::table::{Column, Table, TableKind};
use crate::model::types::{Digits, LogicalType};

/// A cursor's value as a number: the integer itself, or microseconds since 1970.
pub type Position = i128;

const INFINITY: Position = i64::MAX as Position;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CursorKind {
    Integer,
    Date,
    Timestamp,
    Instant,
}

#[derive(Debug, Clone)]
pub struct Cursor {
    pub column: Column,
    pub kind: CursorKind,
    /// False where finding a range of it is sure to take a scan of the table.
    pub may_use_index: bool,
}

impl Cursor {
    /// Where types are dynamic, times are text with or without a zone, and those without count as UTC.
    pub fn on(table: &Table, column: &Column, dynamic_types: bool) -> Result<Self> {
        let kind = match column.logical {
            LogicalType::Integer { .. } | LogicalType::Decimal(Some(Digits { scale: 0, precision: ..=38 })) => {
                CursorKind::Integer
            }
            LogicalType::Date => CursorKind::Date,
            LogicalType::Instant { .. } | LogicalType::Text { .. } if dynamic_types => CursorKind::Timestamp,
            LogicalType::Timestamp { .. } => CursorKind::Timestamp,
            LogicalType::Instant { .. } => CursorKind::Instant,
            _ => {
                let problem = format!("a cursor is a timestamp, a date or an integer, not {}", column.native.declared);
                return Err(Error::in_column(&column.name, problem));
            }
        };
        let is_indexed = table.all_indexes().any(|index| index.columns.iter().any(|part| part.name == column.name));
        Ok(Self { column: column.clone(), kind, may_use_index: is_indexed || table.kind != TableKind::Table })
    }
}

impl CursorKind {
    /// `None` for NULL, and for a value that is not of this kind.
    pub fn position(self, cell: Cell<'_>) -> Option<Position> {
        match (self, cell) {
            (_, Cell::RawText(bytes)) => self.position(Cell::Text(str::from_utf8(bytes).ok()?)),
            (Self::Integer, Cell::Int(number)) => Some(number.into()),
            (Self::Integer, Cell::Float(number)) => (number.fract() == 0.0).then_some(number as Position),
            (Self::Integer, Cell::Text(text)) => {
                text.parse().ok().filter(|number: &Position| number.unsigned_abs() < 1 << 126)
            }
            (_, Cell::Text("infinity")) => Some(INFINITY),
            (_, Cell::Text("-infinity")) => Some(-INFINITY),
            (_, Cell::Text(text)) => temporal::parse_moment(text).map(|moment| moment.since_1970().into()),
            _ => None,
        }
    }

    /// Reads a value that a user gave. A time without a zone is in UTC where the column has zones.
    pub fn parse(self, text: &str) -> Result<Position> {
        let wanted = if self == Self::Integer { "an integer" } else { "a date or time like 2026-01-31 23:59:59" };
        let position = self.position(Cell::Text(text)).filter(|_| !temporal::is_infinite(text));
        let position =
            position.ok_or_else(|| Error::refused(format!("\"{text}\" is not {wanted}, as the cursor is")))?;
        let is_off_utc = text.get(10..).is_some_and(|time| {
            time.rsplit_once(['+', '-'])
                .is_some_and(|(_, zone)| zone.bytes().any(|digit| (b'1'..=b'9').contains(&digit)))
        });
        if is_off_utc && self != Self::Instant {
            return Err(Error::refused(format!("the cursor has no time zone, so give \"{text}\" without one")));
        }
        Ok(self.round_down(position))
    }

    pub fn round_down(self, position: Position) -> Position {
        if self == Self::Date { position - position.rem_euclid(MICROS_PER_DAY.into()) } else { position }
    }

    pub fn is_finite(self, position: Position) -> bool {
        self == Self::Integer || position.abs() < INFINITY
    }

    /// Whether a position of the other kind means the same in this one.
    pub fn continues(self, other: Self) -> bool {
        self == other || matches!((self, other), (Self::Date, Self::Timestamp) | (Self::Timestamp, Self::Date))
    }

    /// The canonical text of the value.
    pub fn text(self, position: Position) -> String {
        if self == Self::Integer {
            return position.to_string();
        }
        if !self.is_finite(position) {
            return String::from(if position > 0 { "infinity" } else { "-infinity" });
        }
        let mut text = String::new();
        temporal::write_moment(&mut text, Moment::at(position as i64, self == Self::Instant), self != Self::Date);
        text
    }
}

/// Whether a user's value is an integer. Refuses one that fits no cursor.
pub fn check_value(text: &str) -> Result<bool> {
    match (CursorKind::Integer.parse(text), CursorKind::Instant.parse(text)) {
        (Err(_), Err(_)) => {
            Err(Error::refused("a cursor's value is an integer, or a date or time like 2026-01-31 23:59:59"))
        }
        (integer, _) => Ok(integer.is_ok()),
    }
}

/// The rows whose cursor lies in a range that includes both its ends.
#[derive(Debug, Clone)]
pub struct CursorRange {
    pub cursor: Cursor,
    pub from: Option<Position>,
    pub through: Option<Position>,
    /// Also those whose cursor has no position.
    pub with_nulls: bool,
}

/// What a source says of its clock.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub now: Position,
    /// The earliest time that its wall clock will still show, which is before now if it is about to go back.
    pub wall_clock: Position,
    /// Whether a write can be under way without the source showing it.
    pub has_blind_spots: bool,
}

/// The transactions that could still commit rows with cursors below those that are visible now.
#[derive(Debug, Clone)]
pub enum Writers {
    Listed(Transactions),
    /// The login can't list them. `waiting` says that some write is held up by a lock, with its rows still unseen.
    Hidden {
        waiting: bool,
    },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Transactions {
    pub running: Vec<String>,
    /// Those that wait for the second phase of a commit, under new names.
    pub prepared: Vec<String>,
}

impl Transactions {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.prepared.is_empty()
    }

    /// Keeps those that are still open. One that has stopped running may be any of the prepared ones.
    pub fn narrow_to(&mut self, open: &Self) {
        let before = self.running.len();
        self.running.retain(|name| open.running.contains(name));
        self.prepared.retain(|name| open.prepared.contains(name));
        if self.running.len() < before {
            self.prepared.clone_from(&open.prepared);
        }
    }
}
