//! What differs between two definitions.

use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use uuid::Uuid;

use super::definition::{Definition, Placed};
use super::fault::child_pointer;
use super::step::Step;
use super::word_enum;

word_enum! {
    pub enum ChangeKind { Added, Removed, Changed, Moved }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct VersionComparison {
    pub from: u32,
    pub to: u32,
    /// Empty where the two are the same.
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Change {
    pub kind: ChangeKind,
    #[schema(required)]
    pub step_id: Option<Uuid>,
    /// Null for a change outside the steps, such as to a variable.
    #[schema(required)]
    pub step: Option<String>,
    /// Into the later definition or, for what was removed, the earlier one.
    #[schema(example = "/steps/0/tables/1/cursor")]
    pub pointer: String,
    /// The earlier value. For a move, the step's earlier pointer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Value>,
    /// The later value. For a move, the step's later pointer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Value>,
}

/// Steps are matched by their ids, so a rename or a move is one change.
pub fn changes(from: &Definition, to: &Definition) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut note = |step: Option<&Step>, found: Vec<Found>| {
        let (step_id, step) = (step.and_then(|step| step.id), step.map(|step| &step.name));
        changes.extend(found.into_iter().map(|(kind, pointer, from, to)| Change {
            kind,
            step_id,
            step: step.cloned(),
            pointer,
            from,
            to,
        }));
    };
    let head = |own: &Definition| json!({"variables": own.variables, "stop_on_error": own.stop_on_error});
    note(None, differences(("", &head(from)), ("", &head(to))));

    let (old_steps, new_steps) = (from.walk(), to.walk());
    for Placed { step, pointer, .. } in old_steps.iter().filter(|old| counterpart(old, &new_steps).is_none()) {
        note(Some(step), vec![(ChangeKind::Removed, pointer.clone(), Some(without_branches(step)), None)]);
    }
    for new @ Placed { step, pointer, .. } in &new_steps {
        let Some(old) = counterpart(new, &old_steps) else {
            note(Some(step), vec![(ChangeKind::Added, pointer.clone(), None, Some(without_branches(step)))]);
            continue;
        };
        if rank(old, &old_steps, &new_steps) != rank(new, &new_steps, &old_steps) {
            note(
                Some(step),
                vec![(ChangeKind::Moved, pointer.clone(), Some(json!(old.pointer)), Some(json!(pointer)))],
            );
        }
        note(Some(step), differences((&old.pointer, &without_branches(old.step)), (pointer, &without_branches(step))));
    }
    changes
}

fn counterpart<'s, 'a>(placed: &Placed<'_>, others: &'s [Placed<'a>]) -> Option<&'s Placed<'a>> {
    others.iter().find(|other| other.step.id == placed.step.id)
}

/// The step's branch, and how many of the steps before it there are in that branch in both definitions.
fn rank(placed: &Placed<'_>, own: &[Placed<'_>], others: &[Placed<'_>]) -> (Option<(Option<Uuid>, usize)>, usize) {
    let branch = |placed: &Placed<'_>| placed.parent.map(|(parent, branch)| (parent.id, branch));
    let earlier = own.iter().filter(|sibling| branch(sibling) == branch(placed) && sibling.position < placed.position);
    let stays =
        |sibling: &&Placed<'_>| counterpart(sibling, others).is_some_and(|other| branch(other) == branch(sibling));
    (branch(placed), earlier.filter(stays).count())
}

/// The steps in its branches have changes of their own.
fn without_branches(step: &Step) -> Value {
    let mut step = step.clone();
    step.branches_mut().into_iter().flatten().for_each(Vec::clear);
    json!(step)
}

fn differences(old: (&str, &Value), new: (&str, &Value)) -> Vec<Found> {
    let mut found = Vec::new();
    compare(old, new, &mut found);
    found
}

type Found = (ChangeKind, String, Option<Value>, Option<Value>);

fn compare((old_at, old): (&str, &Value), (new_at, new): (&str, &Value), found: &mut Vec<Found>) {
    let (old_parts, new_parts) = match (old, new) {
        _ if old == new => return,
        (Value::Object(_), Value::Object(_)) => (parts(old), parts(new)),
        (Value::Array(_), Value::Array(_)) if new_at.ends_with("/tables") => (parts(old), parts(new)),
        _ => return found.push((ChangeKind::Changed, new_at.to_owned(), Some(old.clone()), Some(new.clone()))),
    };
    for (identity, (place, value)) in &old_parts {
        match new_parts.get(identity) {
            Some((new_place, new)) => {
                compare((&child_pointer(old_at, place), value), (&child_pointer(new_at, new_place), new), found);
            }
            None => found.push((ChangeKind::Removed, child_pointer(old_at, place), Some((*value).clone()), None)),
        }
    }
    for (_, (place, value)) in new_parts.iter().filter(|(identity, _)| !old_parts.contains_key(*identity)) {
        found.push((ChangeKind::Added, child_pointer(new_at, place), None, Some((*value).clone())));
    }
}

/// An object's fields by their names, or the entries of `tables` by the table that each loads.
fn parts(value: &Value) -> std::collections::BTreeMap<String, (String, &Value)> {
    let fields = value.as_object().into_iter().flatten().map(|(name, field)| (name.clone(), (name.clone(), field)));
    let entries = value.as_array().into_iter().flatten().enumerate().map(|(place, entry)| {
        (entry.get("into").or(entry.get("name")).unwrap_or(entry).to_string(), (place.to_string(), entry))
    });
    fields.chain(entries).collect()
}
