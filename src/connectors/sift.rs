//! Finds the staged rows that a table's constraints refuse, by applying ranges of them in a transaction that is
//! rolled back afterwards.

use std::collections::BTreeMap;

use super::sql::{ORDER_COLUMN, join};
use crate::engine::{Error, ErrorKind, Result};

/// Keeps a statement short, and the rows that it returns few.
const ROWS_PER_FETCH: usize = 64;

/// Staged rows by their numbers, with both ends included.
#[derive(Debug, Clone, Copy)]
pub struct Span(u64, u64);

impl Span {
    pub fn condition(self) -> String {
        format!("{ORDER_COLUMN} BETWEEN {} AND {}", self.0, self.1)
    }
}

/// The reasons, by the rows' numbers.
#[derive(Default)]
pub struct BadRows(pub BTreeMap<u64, String>);

impl BadRows {
    /// Conditions that find the rows, a few at a time.
    pub fn conditions(&self) -> Vec<String> {
        let numbers: Vec<_> = self.0.keys().collect();
        let condition =
            |numbers: &[&u64]| format!("{ORDER_COLUMN} IN ({})", join(numbers, ", ", |number| number.to_string()));
        numbers.chunks(ROWS_PER_FETCH).map(condition).collect()
    }

    pub fn reason(&self, number: u64) -> &str {
        self.0.get(&number).map_or("", String::as_str)
    }

    pub fn add_orphans(&mut self, numbers: impl IntoIterator<Item = u64>, foreign_key: &str) {
        for number in numbers {
            self.0
                .entry(number)
                .or_insert_with(|| format!("it has no parent row for the foreign key \"{foreign_key}\""));
        }
    }
}

/// Says which rows to try next. Earlier rows come first, so of two that conflict the later one is the bad one.
pub struct Bisection {
    waiting: Vec<Span>,
    bad: BadRows,
    room: u64,
    /// Where rows depend on each other: how many were bad when they were last tried again.
    last_retry: Option<usize>,
}

impl Bisection {
    /// It stops at the row that is one more than `room`.
    pub fn new(last_row: u64, room: u64) -> Self {
        Self { waiting: vec![Span(0, last_row)], bad: BadRows::default(), room, last_retry: None }
    }

    /// Tries the bad rows again for as long as that helps, since each may have needed a later one.
    pub fn retrying(self, retries: bool) -> Self {
        Self { last_retry: retries.then_some(usize::MAX), ..self }
    }

    pub fn next(&mut self) -> Option<Span> {
        if self.bad.0.len() as u64 > self.room {
            return None;
        }
        if self.waiting.is_empty() && self.last_retry.is_some_and(|before| self.bad.0.len() < before) {
            self.last_retry = Some(self.bad.0.len());
            self.waiting = std::mem::take(&mut self.bad.0).into_keys().map(|number| Span(number, number)).collect();
        }
        self.waiting.pop()
    }

    /// Gives back an error that is not a row's fault.
    pub fn failed(&mut self, Span(first, last): Span, error: Error) -> Result<()> {
        let middle = first.midpoint(last);
        match error.kind {
            ErrorKind::Row if first == last => drop(self.bad.0.insert(first, error.message)),
            ErrorKind::Row => self.waiting.extend([Span(middle + 1, last), Span(first, middle)]),
            _ => return Err(error),
        }
        Ok(())
    }

    pub fn finish(self) -> BadRows {
        self.bad
    }
}

/// For a table that sets no rows aside. If its rows are at fault, the next publish says so.
pub fn ignore_bad_rows<T>(result: Result<T>) -> Result<()> {
    result.map(drop).or_else(|error| if error.kind == ErrorKind::Row { Ok(()) } else { Err(error) })
}
