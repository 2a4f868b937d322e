//! Carries foreign keys into created tables.

use super::{Candidate, Planner, Stream, columns};
use crate::engine::catalog::Medium;
use crate::engine::value::{Conversion, classify};
use crate::model::replicate::Content;
use crate::model::table::{Column, ForeignKey, Table};
use crate::model::types::LogicalType;

/// Gives each created table of a group the foreign keys whose parents are copied too.
pub(super) fn carry(group: &mut [Stream], members: &[Candidate], planner: &Planner<'_>) {
    if planner.job.content() == Content::DataOnly || planner.medium() == Medium::Files {
        return;
    }
    for (index, member) in members.iter().enumerate() {
        let Some(source) = member.source.as_ref().ok().filter(|_| group[index].load.creates()) else { continue };
        for key in &source.foreign_keys {
            // A table that refers to itself, and is copied twice, refers to its own copy.
            let is_parent = |candidate: &Candidate| candidate.selected.table() == Some(&key.parent);
            let parent = if is_parent(member) { Some(index) } else { members.iter().position(is_parent) };
            let carried =
                parent.and_then(|parent| foreign_key(key, &group[index].load.table, &group[parent].load.table));
            match carried {
                Some(mut carried) => {
                    let parent = parent.and_then(|parent| members[parent].source.as_ref().ok());
                    carried.validated &=
                        planner.same_engine(source) || parent.is_some_and(|parent| compares_alike(key, source, parent));
                    if !carried.validated {
                        let warning = format!(
                            "the copied rows are not held to the foreign key \"{}\", which they may break",
                            key.name
                        );
                        group[index].warnings.push(warning);
                    }
                    if planner.destination.capabilities().narrow_keys {
                        match_parent_types(group, index, &carried);
                    }
                    group[index].load.table.foreign_keys.push(carried);
                }
                None => group[index].warnings.push(format!(
                    "not carried over: the foreign key \"{}\", as its columns or the key of \"{}\" are not copied",
                    key.name, key.parent
                )),
            }
        }
    }
}

fn foreign_key(key: &ForeignKey, child: &Table, parent: &Table) -> Option<ForeignKey> {
    let names_in = |table: &Table, names: &[String]| -> Option<Vec<String>> {
        names.iter().map(|name| Some(columns::find(&table.columns, name)?.name.clone())).collect()
    };
    Some(ForeignKey {
        columns: names_in(child, &key.columns)?,
        parent: parent.name.clone(),
        parent_columns: names_in(parent, &key.parent_columns).filter(|names| parent.is_unique(names))?,
        ..key.clone()
    })
}

/// Whether values that match in the source are sure to match in another engine.
fn compares_alike(key: &ForeignKey, child: &Table, parent: &Table) -> bool {
    key.columns.iter().zip(&key.parent_columns).all(|(ours, theirs)| {
        let (Some(ours), Some(theirs)) = (child.column(ours), parent.column(theirs)) else { return false };
        match (ours.logical, theirs.logical) {
            (LogicalType::Integer { .. }, LogicalType::Integer { .. }) => true,
            (LogicalType::Text { padded: false, .. }, LogicalType::Text { padded: false, .. }) => {
                theirs.collation.is_none()
            }
            (LogicalType::Other | LogicalType::Decimal(None), _) => false,
            (one, other) => one == other && theirs.collation.is_none(),
        }
    })
}

/// Gives a child's integers their parent's wider type, for an engine that ties only columns of one type.
fn match_parent_types(group: &mut [Stream], child: usize, key: &ForeignKey) {
    for (ours, theirs) in key.columns.iter().zip(&key.parent_columns) {
        let parent = group.iter().map(|stream| &stream.load.table).find(|table| table.name == key.parent);
        let Some(wide) = parent.and_then(|parent| parent.column(theirs)).cloned() else { continue };
        let is_narrower = |column: &&mut Column| {
            column.name == *ours
                && matches!(wide.logical, LogicalType::Integer { .. })
                && classify(column.logical, wide.logical) == Conversion::Exact
        };
        if let Some(column) = group[child].load.table.columns.iter_mut().find(is_narrower) {
            (column.logical, column.native) = (wide.logical, wide.native.clone());
        }
    }
}
