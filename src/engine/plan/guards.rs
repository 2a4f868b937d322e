//! Refuses, before any row is read, a load that would harm something.

use super::select::Selected;
use super::{Candidate, Planner, names};
use crate::engine::catalog::Medium;
use crate::engine::destination::Action;
use crate::engine::{Error, Result};
use crate::model::name::quoted_list;
use crate::model::stream_options::Deletes;
use crate::model::table::{Dependent, Table, TableKind};
use crate::model::table_name::TableName;

impl Planner<'_> {
    fn same_target(&self, one: &TableName, other: &TableName) -> bool {
        let fold = self.destination.capabilities().fold_table;
        one.schema == other.schema && fold(&one.name) == fold(&other.name)
    }

    fn member<'g>(&self, group: &'g [Candidate], table: &TableName) -> Option<&'g Candidate> {
        group.iter().find(|member| self.same_target(&member.selected.into, table))
    }

    /// Refuses to remove rows where that would change a table that does not follow the source's deletes itself.
    pub(super) fn check_cascades(&self, selected: &Selected, existing: &Table, group: &[Candidate]) -> Result<()> {
        let is_filtered = |selected: &Selected| selected.options.choice.filter.is_some() || selected.table().is_none();
        // A row that only leaves a filter still has its children in the source.
        let follows = |Candidate { selected: child, .. }: &Candidate| {
            let removes = child.settings.deletes == Some(Deletes::Remove) || !child.settings.write_mode.keeps_rows();
            removes && (is_filtered(child) || !is_filtered(selected))
        };
        for dependent in &existing.dependents {
            if let Dependent::Child { table, on_delete } = dependent
                && on_delete.changes_rows()
                && !self.member(group, table).is_some_and(follows)
            {
                let name = &existing.name;
                return Err(Error::refused(format!(
                    "removing rows from \"{name}\" would cascade into \"{table}\"; filter and remove them in both, or mark them"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn check_target(&self, selected: &Selected, source: &Table, existing: Option<&Table>) -> Result<()> {
        let (into, rules) = (&selected.into, self.destination.capabilities());
        if rules.schemas && rules.medium == Medium::Database && into.schema.is_none() {
            return Err(Error::refused("the destination login has no default schema; set `schema`"));
        }
        if into.is_internal() {
            return Err(Error::refused("names that start with `_acequia_` are kept for receipts and staging"));
        }
        let shares_rows = |from: &TableName| {
            self.same_target(from, into)
                || source.descendants.contains(into)
                || existing.is_some_and(|table| table.descendants.contains(from))
        };
        if self.source.identity() == self.destination.source().identity() && selected.table().is_some_and(shares_rows) {
            return Err(Error::refused("the table would be copied onto itself; set `into` or `schema`"));
        }
        if let Some(kind @ (TableKind::View | TableKind::MaterializedView | TableKind::ForeignTable)) =
            existing.map(|table| table.kind)
        {
            return Err(Error::refused(format!("the destination \"{into}\" is a {kind}, not a table")));
        }
        names::check_lengths(into.schema.iter().chain([&into.name]), rules)
    }

    /// Refuses to break, or delete from, anything that the group does not replace too.
    pub(super) fn check_dependents(&self, existing: &Table, action: Action, group: &[Candidate]) -> Result<()> {
        let replace = Action::Create { replace: true };
        let action_on = |table: &TableName| self.member(group, table).map(|member| self.action(member));
        let name = &existing.name;
        if action == replace && matches!(existing.kind, TableKind::PartitionedTable | TableKind::Partition) {
            return Err(Error::refused(format!("`drop` would undo the partitioning of \"{name}\"; use `truncate`")));
        }
        for dependent in &existing.dependents {
            let problem = match dependent {
                Dependent::View(view) if action == replace => {
                    format!("the view \"{view}\" depends on \"{name}\", so it can't be dropped; use `truncate`")
                }
                Dependent::Child { table, .. } if action == replace && action_on(table) != Some(replace) => {
                    format!("\"{table}\" refers to \"{name}\", so it can't be dropped alone; use `truncate` or `merge`")
                }
                Dependent::Child { table, on_delete }
                    if action == Action::Truncate
                        && on_delete.changes_rows()
                        && !action_on(table).is_some_and(|other| other == replace || other == Action::Truncate) =>
                {
                    format!("emptying \"{name}\" would cascade into \"{table}\"; truncate both, or use `merge`")
                }
                _ => continue,
            };
            return Err(Error::refused(problem));
        }
        Ok(())
    }

    /// Whether the group loads the tables that inherit from `existing` too. It must load all of them or none.
    pub(super) fn loads_descendants(&self, existing: &Table, action: Action, group: &[Candidate]) -> Result<bool> {
        let is_loaded = |child: &&TableName| group.iter().any(|member| self.same_target(&member.selected.into, child));
        let (loaded, others): (Vec<_>, Vec<_>) = existing.descendants.iter().partition(is_loaded);
        let name = &existing.name;
        let problem = match (existing.is_inherited(), loaded.is_empty(), others.is_empty()) {
            (false, false, _) => format!("\"{name}\" and its partition {} can't both be loaded", quoted_list(loaded)),
            (true, _, false) if !loaded.is_empty() || matches!(action, Action::Truncate | Action::Create { .. }) => {
                format!(
                    "\"{name}\" also shows the rows of {}, which inherit from it; copy those too",
                    quoted_list(others)
                )
            }
            (inherited, _, all_loaded) => return Ok(inherited && all_loaded),
        };
        Err(Error::refused(problem))
    }
}
