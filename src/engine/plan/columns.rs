//! Pairs source columns with destination columns, and decides how each travels.

use super::Planner;
use crate::engine::catalog::Medium;
use crate::engine::destination::LoadColumn;
use crate::engine::source::ReadColumn;
use crate::engine::value::{Canon, Cast, Conversion, classify, compact};
use crate::engine::{Error, Result};
use crate::model::name::quoted_list;
use crate::model::table::{Column, Provenance, Table};
use crate::model::types::LogicalType;

#[derive(Clone)]
pub(super) struct Pair {
    pub read: ReadColumn,
    pub load: LoadColumn,
    /// Both sides store values in the same way, so they need no decoding.
    pub same_shape: bool,
}

impl Pair {
    /// Has its values travel in their compact form, if they have one and keep their type.
    pub fn make_compact(&mut self) {
        let Cast { from, to, checked, .. } = self.read.cast;
        if let Some(form) = compact::form(to).filter(|_| from == to && !checked) {
            (self.read.cast.from, self.read.cast.to, self.read.is_compact, self.load.carried) =
                (form, form, true, form);
        }
    }

    /// How to spell its values when they are read as `from`, so that the two sides can be compared.
    pub fn canon(&self, from: LogicalType) -> Canon {
        match (self.read.source.logical, self.load.carried) {
            (source @ LogicalType::Json { normalized: true }, LogicalType::Json { .. }) => Canon::new(from, source),
            (_, common) => Canon::new(from, common),
        }
    }
}

/// The column of this exact name or, failing that, the only one that has it in another case.
pub(super) fn find<'a>(columns: &'a [Column], name: &str) -> Option<&'a Column> {
    columns.iter().find(|column| column.name == name).or_else(|| {
        let mut alike = columns.iter().filter(|column| column.name.to_lowercase() == name.to_lowercase());
        alike.next().filter(|_| alike.next().is_none())
    })
}

/// `missing` words the error, given the names that were not found.
pub(super) fn find_all<'a, 'n>(
    columns: &'a [Column],
    names: impl IntoIterator<Item = &'n String>,
    missing: impl FnOnce(String) -> String,
) -> Result<Vec<&'a Column>> {
    let (mut found, mut unknown) = (Vec::new(), Vec::new());
    for name in names {
        match find(columns, name) {
            Some(column) => found.push(column),
            None => unknown.push(name),
        }
    }
    if unknown.is_empty() { Ok(found) } else { Err(Error::refused(missing(quoted_list(unknown)))) }
}

impl Planner<'_> {
    pub(super) fn medium(&self) -> Medium {
        self.destination.capabilities().medium
    }

    pub(super) fn provenance(&self, source: &Table) -> Provenance {
        let own =
            || Provenance { engine: self.source.capabilities().engine.into(), dialect: self.source.dialect().into() };
        source.provenance.clone().unwrap_or_else(own)
    }

    /// Whether the destination can have the table's own types.
    pub(super) fn same_engine(&self, source: &Table) -> bool {
        let engine = source.provenance.as_ref().map_or(self.source.capabilities().engine, |own| &own.engine);
        match self.medium() {
            Medium::Database => engine == self.destination.capabilities().engine,
            Medium::Files => false,
            Medium::Dataset => true,
        }
    }

    /// Whether the destination can have the table's expressions.
    pub(super) fn same_dialect(&self, source: &Table) -> bool {
        let dialect = source.provenance.as_ref().map_or(self.source.dialect(), |own| &own.dialect);
        self.same_engine(source) && (self.medium() == Medium::Dataset || dialect == self.destination.source().dialect())
    }

    /// The column as the source stores it.
    pub(super) fn ours(&self, column: &Column) -> ReadColumn {
        ReadColumn::as_stored(column, self.source.capabilities().dynamic_types)
    }

    /// The column as the destination stores it.
    pub(super) fn theirs(&self, column: &Column) -> ReadColumn {
        ReadColumn::as_stored(column, self.destination.capabilities().dynamic_types)
    }

    /// Like `Pair::canon`, without the work where both sides spell their values alike.
    pub(super) fn canon(&self, table: &Table, pair: &Pair, from: LogicalType) -> Canon {
        if pair.same_shape && table.provenance.is_none() && self.same_dialect(table) {
            Canon::VERBATIM
        } else {
            pair.canon(from)
        }
    }

    /// `None` for a column that both sides compute for themselves.
    pub(super) fn pair(
        &self,
        (table, source): (&Table, &Column),
        target: &Column,
        is_key: bool,
        every_column: bool,
    ) -> Result<Option<Pair>> {
        let is_database = self.medium() == Medium::Database;
        match (&source.generated, target.generated.as_ref().filter(|_| is_database)) {
            (Some(ours), Some(theirs)) if every_column && ours.same_formula(theirs) => return Ok(None),
            (_, Some(_)) => {
                let problem =
                    "the destination computes it and might not get the same values; leave it out with `columns`";
                return Err(Error::in_column(&source.name, problem));
            }
            _ => {}
        }
        let same_shape = is_database && self.same_engine(table) && source.native.shape == target.native.shape;
        let from = if self.source.capabilities().dynamic_types { LogicalType::Any } else { source.logical };
        // A destination with dynamic types takes each value as it is, and its writer guards the storing.
        let to = if self.destination.capabilities().dynamic_types { from } else { target.logical };
        let conversion = if same_shape { Conversion::Exact } else { classify(from, to) };
        if conversion == Conversion::Refused {
            let (from, to) = (&source.native.declared, &target.native.declared);
            let problem = format!("{from} can't be stored exactly as {to}; convert it in a query");
            return Err(Error::in_column(&source.name, problem));
        }
        let cast = Cast { from, to, checked: conversion == Conversion::Checked, nullable: target.nullable && !is_key };
        let read_back = target.logical == LogicalType::Other && !same_shape;
        Ok(Some(Pair {
            read: ReadColumn { source: source.clone(), cast, is_compact: false },
            load: LoadColumn { target: target.clone(), source: source.logical, carried: to, read_back },
            same_shape,
        }))
    }
}
