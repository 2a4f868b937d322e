//! Follows changes of the source's columns in a table that is there already.
//!
//! A type is widened only when the source's has changed since the last load. A narrower column that the destination
//! had all along is its owner's choice, and its values are checked one by one.

use std::mem::discriminant;

use super::columns::find;
use super::design::Designer;
use super::past::Past;
use crate::engine::destination::Alteration;
use crate::engine::files::{INFERRED, spells_alike};
use crate::engine::value::{Conversion, classify, holds};
use crate::engine::{Error, Result};
use crate::model::name::quoted_list;
use crate::model::stream_options::OnSchemaChange;
use crate::model::sync_record::KnownColumn;
use crate::model::table::{Column, PortableDefault, Table};
use crate::model::types::{LogicalType, UserTypeDefinition};

#[derive(Default)]
pub(super) struct Drift {
    pub alterations: Vec<Alteration>,
    /// The source columns whose values the existing rows lack, or may have in an older form.
    pub stale: Vec<Stale>,
}

pub(super) struct Stale {
    pub name: String,
    pub change: Change,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    New,
    /// Its type has only gained room, so the rows have their values unless the change converted them.
    Widened,
    Converted,
    /// Its name belongs to another column now, as after two renames.
    Replaced,
    /// It has another place in a table whose columns have no numbers, and so may have been replaced.
    Shifted,
}

pub(super) struct Follower<'a> {
    pub designer: Designer<'a>,
    pub past: &'a Past<'a>,
    pub key: &'a [String],
}

pub(super) fn known<'k>(columns: &'k [KnownColumn], name: &str) -> Option<&'k KnownColumn> {
    let alike = || columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase());
    columns.iter().find(|column| column.name == name).or_else(alike)
}

fn is_retyped(was: &KnownColumn, now: &Column) -> bool {
    was.logical != now.logical || was.shape != now.native.shape
}

/// Whether the change can't have touched a value.
fn only_grew(was: &KnownColumn, now: &Column) -> bool {
    let is_plain = |logical| matches!(logical, LogicalType::Integer { .. } | LogicalType::Text { padded: false, .. });
    is_plain(now.logical)
        && discriminant(&was.logical) == discriminant(&now.logical)
        && holds(now.logical, was.logical)
        && is_plain(was.logical)
}

fn retyping(was: &KnownColumn, now: &Column) -> Change {
    // With the same shape the type is an inferred one, and it is the rows that have changed. Padding changes with its type.
    let keeps_values =
        holds(now.logical, was.logical) && !matches!(was.logical, LogicalType::Text { padded: true, .. });
    if was.shape == now.native.shape || keeps_values { Change::Widened } else { Change::Converted }
}

fn number(table: &Table, column: &Column) -> usize {
    column.number.or_else(|| table.columns.iter().position(|own| own.name == column.name)).unwrap_or(0)
}

impl Follower<'_> {
    /// Makes `table` what it is to be, and takes out of `chosen` what is not to be copied.
    pub fn follow(mut self, table: &mut Table, chosen: &mut Vec<Column>) -> Result<Drift> {
        let policy = self.designer.selected.settings.on_schema_change;
        let new: Vec<_> =
            chosen.iter().filter(|column| find(&table.columns, &column.name).is_none()).cloned().collect();
        let mut alterations = Vec::new();
        if policy == OnSchemaChange::Ignore {
            chosen.retain(|column| find(&table.columns, &column.name).is_some());
            if !new.is_empty() {
                let names = quoted_list(new.iter().map(|column| &column.name));
                self.designer.warnings.push(format!("left out, as the destination has no such column: {names}"));
            }
        } else {
            self.check_losses(table, &new)?;
            alterations = self.alterations(table, chosen)?;
        }
        if policy == OnSchemaChange::Fail && !alterations.is_empty() {
            let needed: Vec<_> = alterations.iter().map(Alteration::to_string).collect();
            return Err(Error::refused(format!(
                "\"{}\" does not match the source until {}; change it there, or set `columns` or `on_schema_change`",
                table.name,
                needed.join(" and ")
            )));
        }
        alterations.iter().for_each(|alteration| apply(alteration, table));
        self.add_user_types(table, &new);

        let (source, known_columns) = (self.designer.source, self.past.columns());
        // Columns that only move up have had one before them dropped.
        let has_moved_down =
            |now: &Column| known(known_columns, &now.name).is_some_and(|was| was.number < number(source, now));
        let is_rearranged = chosen.iter().any(has_moved_down);
        let stale = |now: &Column| {
            let change = match known(known_columns, &now.name) {
                None => Change::New,
                Some(was) if now.number.is_some_and(|own| own != was.number) => Change::Replaced,
                Some(was) if is_retyped(was, now) && !only_grew(was, now) => retyping(was, now),
                Some(was) if is_rearranged && was.number != number(source, now) => Change::Shifted,
                Some(_) => return None,
            };
            Some(Stale { name: now.name.clone(), change })
        };
        let stale = chosen.iter().filter(|_| !self.past.columns().is_empty()).filter_map(stale).collect();
        Ok(Drift { alterations, stale })
    }

    /// A reset counts as having seen that a column is gone.
    fn check_losses(&mut self, table: &Table, new: &[Column]) -> Result<()> {
        let is_gone = |name: &&String| find(&self.designer.source.columns, name).is_none();
        let loaded = self.past.current().into_iter().flat_map(|note| &note.columns).map(|column| &column.name);
        let gone = quoted_list(loaded.filter(is_gone).filter(|name| find(&table.columns, name).is_some()));
        let new = quoted_list(new.iter().map(|column| &column.name));
        match (gone.is_empty(), new.is_empty(), self.designer.selected.settings.on_schema_change) {
            (true, _, _) => {}
            (false, false, _) => {
                return Err(Error::refused(format!(
                    "the source has lost the column {gone} and gained {new}, which may be a rename; \
                     rename it in \"{}\" too, or add {new} there, and run again",
                    table.name
                )));
            }
            (false, true, OnSchemaChange::Fail) => {
                return Err(Error::refused(format!(
                    "the source has lost the column {gone}; drop it from \"{}\", or reset the sync state to go on",
                    table.name
                )));
            }
            (false, true, _) => {
                self.designer.warnings.push(format!("the source has lost the column {gone}, which stays here"))
            }
        }
        Ok(())
    }

    fn alterations(&mut self, table: &Table, chosen: &[Column]) -> Result<Vec<Alteration>> {
        let may_relax = |target: &Column| !target.nullable && !table.key_columns().contains(&target.name);
        let mut alterations = Vec::new();
        for column in chosen {
            let Some(target) = find(&table.columns, &column.name) else {
                alterations.push(Alteration::Add(self.added(column, table.columns.len() + 1)));
                continue;
            };
            let Some(was) = known(self.past.columns(), &column.name) else { continue };
            if is_retyped(was, column) {
                alterations.extend(self.widened(was, column, target, table.columns.len())?.map(Alteration::Widen));
            }
            if column.nullable && !was.nullable && may_relax(target) {
                alterations.push(Alteration::AllowNull(target.name.clone()));
            }
        }
        // New rows have no value for a column that is no longer loaded.
        let unloaded = self.past.columns().iter().filter(|was| find(chosen, &was.name).is_none());
        let required = unloaded.filter_map(|was| find(&table.columns, &was.name)).filter(|target| {
            may_relax(target) && target.default.is_none() && target.auto_id.is_none() && target.generated.is_none()
        });
        alterations.extend(required.map(|target| Alteration::AllowNull(target.name.clone())));
        alterations.extend(self.new_labels(table));
        Ok(alterations)
    }

    /// The type that a new table would give the column.
    fn designed(&self, column: &Column, column_count: usize) -> Column {
        let Designer { planner, source, selected, .. } = self.designer;
        Designer { planner, source, selected, warnings: &mut Vec::new() }.column(column, self.key, column_count)
    }

    /// Only a constant can be the default, since it becomes the value of rows that the source no longer has.
    fn added(&self, column: &Column, column_count: usize) -> Column {
        let designed = self.designed(column, column_count);
        let default = designed.default.filter(|default| matches!(default.portable, Some(PortableDefault::Literal(_))));
        let nullable = designed.nullable || default.is_none();
        Column { nullable, default, auto_id: None, generated: None, clauses: Vec::new(), ..designed }
    }

    /// `None` where the destination's column can stay as it is.
    fn widened(&self, was: &KnownColumn, now: &Column, target: &Column, column_count: usize) -> Result<Option<Column>> {
        let (planner, wanted) = (self.designer.planner, self.designed(now, column_count));
        let destination = planner.destination;
        let formerly = self.designed(&Column { logical: was.logical, ..now.clone() }, column_count).logical;
        let is_owners_choice =
            discriminant(&formerly) != discriminant(&target.logical) && !holds(target.logical, formerly);
        if destination.capabilities().dynamic_types
            || (wanted.native.shape == target.native.shape && wanted.logical == target.logical)
            || destination.holds(target, &wanted)
            || is_owners_choice
        {
            return Ok(None);
        }
        let both = wanted.logical.digits().zip(target.logical.digits()).map(|(one, other)| {
            let source = Column { logical: LogicalType::Decimal(Some(one.with(other))), ..now.clone() };
            let (logical, native) =
                destination.column_type(&source, self.designer.room(&now.name, self.key, column_count));
            Column { logical, native, ..source }
        });
        let goes_back = was.shape == INFERRED && spells_alike(was.logical, now.logical);
        match [wanted].into_iter().chain(both).find(|wide| goes_back || destination.holds(wide, target)) {
            Some(Column { logical, native, .. }) => Ok(Some(Column { logical, native, ..target.clone() })),
            None if target.logical != LogicalType::Other
                && classify(now.logical, target.logical) == Conversion::Exact =>
            {
                Ok(None)
            }
            None if was.shape == now.native.shape => Err(Error::in_column(
                &now.name,
                format!(
                    "the source does not enforce its type, and its values now need {} where the destination has {}; \
                     change it there, or drop the table there to load it whole",
                    self.designed(now, column_count).native.declared,
                    target.native.declared
                ),
            )),
            None => Err(Error::in_column(
                &now.name,
                format!(
                    "its type has changed from {} to {}, and {} can't be widened to that exactly; \
                     change it in the destination, or drop the table there to load it whole",
                    was.declared, now.native.declared, target.native.declared
                ),
            )),
        }
    }

    fn new_labels(&self, table: &Table) -> Vec<Alteration> {
        let follows = self.designer.planner.same_engine(self.designer.source) && self.past.note.is_some();
        let ours = self.designer.source.user_types.iter().filter(|_| follows);
        let pairs = ours.flat_map(|ours| table.user_types.iter().map(move |theirs| (ours, theirs)));
        let lacking = pairs.filter(|(ours, theirs)| ours.name.name == theirs.name.name).filter_map(|(ours, theirs)| {
            let (UserTypeDefinition::Enum(labels), UserTypeDefinition::Enum(present)) =
                (&ours.definition, &theirs.definition)
            else {
                return None;
            };
            let is_behind = labels.iter().any(|label| !present.contains(label));
            is_behind.then(|| Alteration::Relabel(theirs.name.clone(), labels.clone()))
        });
        lacking.collect()
    }

    /// Leaves the table with the source's types if a new column needs one, and otherwise with none to provide.
    fn add_user_types(&self, table: &mut Table, new: &[Column]) {
        let ours = &self.designer.source.user_types;
        let is_needed = ours.iter().any(|own| new.iter().any(|column| column.native.declared.contains(&own.spelling)));
        table.user_types = if is_needed && self.designer.planner.same_engine(self.designer.source) {
            ours.clone()
        } else {
            Vec::new()
        };
    }
}

fn apply(alteration: &Alteration, table: &mut Table) {
    match alteration {
        Alteration::Add(column) => table.columns.push(column.clone()),
        Alteration::Widen(wide) => {
            table
                .columns
                .iter_mut()
                .filter(|column| column.name == wide.name)
                .for_each(|column| *column = wide.clone());
        }
        Alteration::AllowNull(name) => {
            table.columns.iter_mut().filter(|column| column.name == *name).for_each(|column| column.nullable = true);
        }
        Alteration::Relabel(..) => {}
    }
}

/// What the next run compares the source with. A change that is ignored stays one, in case it is followed later.
pub(super) fn to_remember(
    source: &Table,
    chosen: &[Column],
    past: &Past<'_>,
    policy: OnSchemaChange,
) -> Vec<KnownColumn> {
    let remembered = |column: &Column| match known(past.columns(), &column.name) {
        Some(was) if policy == OnSchemaChange::Ignore && only_grew(was, column) => {
            KnownColumn { number: number(source, column), ..was.clone() }
        }
        _ => KnownColumn {
            name: column.name.clone(),
            logical: column.logical,
            declared: column.native.declared.clone(),
            shape: column.native.shape.clone(),
            nullable: column.nullable,
            number: number(source, column),
        },
    };
    chosen.iter().map(remembered).collect()
}
