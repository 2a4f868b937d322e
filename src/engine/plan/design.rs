//! Designs a table that is to be created, and says what of the source it can't have.

use std::collections::HashSet;

use super::Planner;
use super::names::{self, Namer};
use super::select::Selected;
use crate::engine::Result;
use crate::engine::catalog::Medium;
use crate::engine::destination::Room;
use crate::engine::value::{Cast, Cell};
use crate::model::name::quoted_list;
use crate::model::replicate::Content;
use crate::model::stream_options::{Deletes, WriteMode};
use crate::model::table::{AutoId, Column, ColumnDefault, Index, PortableDefault, Table, TableKind};
use crate::model::types::LogicalType;

pub(super) struct Designer<'a> {
    pub planner: &'a Planner<'a>,
    pub source: &'a Table,
    pub selected: &'a Selected,
    pub warnings: &'a mut Vec<String>,
}

impl Designer<'_> {
    pub fn table(
        mut self,
        chosen: &[Column],
        key: &[String],
        replaced: Option<&Table>,
        namer: &mut Namer,
    ) -> Result<Table> {
        let (source, into) = (self.source, &self.selected.into);
        let rules = self.planner.destination.capabilities();
        names::check_lengths(chosen.iter().map(|column| &column.name), rules)?;
        let every_column = chosen.len() == source.columns.len();
        let columns = chosen.iter().map(|column| self.column(column, key, chosen.len())).collect();
        let mut table = Table::new(into.clone(), TableKind::Table, columns);
        table.access = replaced.map_or(table.access, |old| old.access);

        match self.planner.medium() {
            Medium::Files => return Ok(table),
            Medium::Dataset => table.provenance = Some(self.planner.provenance(source)),
            Medium::Database => {}
        }

        let own_key = source.primary_key.as_ref().filter(|index| index.column_names() == key);
        table.primary_key = match own_key.and_then(|index| self.index(index, &table, every_column)) {
            None if !key.is_empty() => Some(Index::key(format!("{}_pkey", into.name), key)),
            carried => carried,
        };
        if self.planner.same_engine(self.source) {
            table.user_types = source.user_types.clone();
            table.options = source.options.clone();
        }
        if self.is_complete() {
            // Where another key was chosen, the source's own lives on as a unique constraint.
            for index in source.primary_key.iter().filter(|_| own_key.is_none()).chain(&source.indexes) {
                match self.index(index, &table, every_column) {
                    Some(carried) => table.indexes.push(carried),
                    None => self.leave_out(format!("the index \"{}\"", index.name)),
                }
            }
            for constraint in &source.constraints {
                match (self.planner.same_dialect(self.source) && every_column, &constraint.name) {
                    (true, _) => table.constraints.push(constraint.clone()),
                    (false, Some(name)) => self.leave_out(format!("the constraint \"{name}\"")),
                    (false, None) => self.leave_out(format!("the constraint {}", constraint.definition)),
                }
            }
            let collated =
                chosen.iter().filter(|column| column.collation.is_some() && !self.planner.same_engine(self.source));
            let collated = quoted_list(collated.map(|column| &column.name));
            if !collated.is_empty() {
                self.leave_out(format!("the collation of {collated}"));
            }
            source.uncopied.iter().chain(&source.attachments).for_each(|feature| self.leave_out(feature.clone()));
        }
        if self.keeps_versions(key) {
            let key = table.primary_key.take().map(|key| Index { name: format!("{}_key", into.name), ..key });
            table.indexes.extend(key);
            self.allow_repeats(&mut table, "`append` adds each version of a changed row");
        } else if matches!(self.selected.settings.deletes, Some(Deletes::Mark(_))) {
            self.allow_repeats(&mut table, "a row that is marked as deleted keeps its values");
        }
        self.name_parts(&mut table, namer, namer.freed_by(replaced));
        Ok(table)
    }

    /// A changed row comes again with a higher cursor, unless the cursor is part of what makes it that row.
    fn keeps_versions(&self, key: &[String]) -> bool {
        let settings = &self.selected.settings;
        let is_key = |cursor: &str| key.iter().any(|name| name.to_lowercase() == cursor.to_lowercase());
        settings.write_mode == WriteMode::Append && settings.cursor().is_some_and(|own| !is_key(own))
    }

    fn allow_repeats(&mut self, table: &mut Table, reason: &str) {
        table.constraints.retain(|constraint| !constraint.indexed);
        let unique = quoted_list(table.indexes.iter().filter(|index| index.unique).map(|index| &index.name));
        if !unique.is_empty() {
            self.warnings.push(format!("{reason}, so the index {unique} is not unique"));
        }
        table.indexes.iter_mut().for_each(|index| (index.unique, index.constraint) = (false, None));
    }

    fn is_complete(&self) -> bool {
        self.planner.job.content() != Content::DataOnly && self.planner.medium() != Medium::Files
    }

    fn leave_out(&mut self, feature: String) {
        self.warnings.push(format!("not carried over: {feature}"));
    }

    pub fn room(&self, name: &String, key: &[String], columns_in_table: usize) -> Room {
        let varies = |name: &str| {
            let logical = self.source.column(name).map_or(LogicalType::Any, |column| column.logical);
            logical.is_string() || matches!(logical, LogicalType::Other | LogicalType::Any | LogicalType::Json { .. })
        };
        let unique = self.source.all_indexes().filter(|index| index.unique).map(Index::column_names);
        let foreign = self.source.foreign_keys.iter().map(|foreign| foreign.columns.clone());
        let widths = unique
            .chain(foreign)
            .chain([key.to_vec()])
            .filter(|columns| columns.contains(name))
            .map(|columns| columns.iter().filter(|name| varies(name)).count());
        Room { columns_in_table, columns_in_key: widths.max().unwrap_or(0) }
    }

    pub fn column(&mut self, source: &Column, key: &[String], column_count: usize) -> Column {
        let (same_engine, same_dialect, complete) =
            (self.planner.same_engine(self.source), self.planner.same_dialect(self.source), self.is_complete());
        let (name, destination) = (&source.name, self.planner.destination);
        let mut column = source.clone();
        let is_new_key = key.contains(name) && !self.source.is_unique(key);
        if !same_engine || (is_new_key && source.logical.is_string() && destination.capabilities().narrow_keys) {
            (column.logical, column.native) = destination.column_type(source, self.room(name, key, column_count));
            column.collation = None;
        }
        if !same_engine {
            column.auto_id = source.auto_id.as_ref().map(|own| AutoId { highest: own.highest, ..AutoId::default() });
        }
        if !same_engine || !complete {
            for clause in std::mem::take(&mut column.clauses).into_iter().filter(|_| complete) {
                self.leave_out(format!("{clause} on \"{name}\""));
            }
        }
        // A key that the source left nullable stays so only where the destination is as lax about it.
        let was_key = same_engine && self.source.key_columns().contains(name);
        column.nullable &= was_key || !key.contains(name);

        column.default = match source.default.as_ref().filter(|_| complete) {
            Some(default) if !same_dialect => {
                let sql = default.portable.as_ref().and_then(|portable| self.default_sql(portable, source, &column));
                if sql.is_none() {
                    self.leave_out(format!("the default of \"{name}\""));
                }
                sql.map(|sql| ColumnDefault { sql, portable: default.portable.clone() })
            }
            default => default.cloned(),
        };
        let merged_by = self.selected.settings.write_mode.is_keyed() && key.contains(name);
        let keeps_formula = same_dialect && complete && column_count == self.source.columns.len() && !merged_by;
        if column.generated.take_if(|generated| !keeps_formula || !generated.portable).is_some() && complete {
            self.leave_out(format!("the formula of \"{name}\", whose values are copied"));
        }
        column
    }

    fn default_sql(&self, default: &PortableDefault, source: &Column, target: &Column) -> Option<String> {
        let destination = self.planner.destination;
        match default {
            PortableDefault::Now => destination.now(target),
            PortableDefault::Literal(text) => {
                let cast = Cast::checked(source.logical);
                destination.literal(cast.apply(Cell::Text(text), &mut String::new()).ok()?, target)
            }
        }
    }

    fn index(&self, index: &Index, table: &Table, every_column: bool) -> Option<Index> {
        let has_columns = index.columns.iter().all(|part| table.column(&part.name).is_some());
        match self.planner.same_engine(self.source) {
            true if has_columns && (index.plain || (every_column && self.planner.same_dialect(self.source))) => {
                Some(index.clone())
            }
            false if has_columns && index.plain => Some(Index {
                native: None,
                constraint: index.constraint.as_ref().map(|_| String::new()),
                ..index.clone()
            }),
            _ => None,
        }
    }

    fn name_parts(&self, table: &mut Table, namer: &mut Namer, mut freed: HashSet<String>) {
        let into = &self.selected.into;
        let mut take = |wish: &str| {
            let own = wish.strip_prefix(&self.source.name.name).filter(|rest| rest.starts_with('_'));
            let renamed = own.filter(|_| !wish.starts_with(&format!("{}_", into.name)));
            namer.take(into, &renamed.map_or(wish.to_owned(), |rest| format!("{}{rest}", into.name)), &mut freed)
        };
        for index in table.primary_key.iter_mut().chain(&mut table.indexes) {
            index.name = take(&index.name);
        }
        for constraint in table.constraints.iter_mut().filter(|constraint| constraint.indexed) {
            constraint.name = constraint.name.as_deref().map(&mut take);
        }
        for column in &mut table.columns {
            if let Some(auto_id) = &mut column.auto_id {
                auto_id.sequence = Some(take(&format!("{}_{}_seq", into.name, column.name)));
            }
        }
    }
}
