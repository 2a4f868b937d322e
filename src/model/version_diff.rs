//! What differs between two definitions.

use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use uuid::Uuid;

use super::definition::{Definition, Step};
use super::fault::child_pointer;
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
    pub step: String,
    /// Into the later definition or, for what was removed, the earlier one.
    #[schema(example = "/steps/0/tables/1/cursor")]
    pub pointer: String,
    /// The earlier value. For a move, the step's earlier index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Value>,
    /// The later value. For a move, the step's later index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Value>,
}

/// Steps are matched by their ids, so a rename or a move is one change.
pub fn changes(from: &Definition, to: &Definition) -> Vec<Change> {
    let place_in = |definition: &Definition, step: &Step| definition.steps.iter().position(|other| other.id == step.id);
    let mut changes = Vec::new();
    let mut note = |step: &Step, (kind, pointer, from, to)| {
        changes.push(Change { kind, step_id: step.id, step: step.name.clone(), pointer, from, to });
    };
    for (place, step) in from.steps.iter().enumerate().filter(|(_, step)| place_in(to, step).is_none()) {
        note(step, (ChangeKind::Removed, format!("/steps/{place}"), Some(json!(step)), None));
    }
    let mut old_order = from.steps.iter().filter(|step| place_in(to, step).is_some());
    for (place, step) in to.steps.iter().enumerate() {
        let pointer = format!("/steps/{place}");
        let Some(old_place) = place_in(from, step) else {
            note(step, (ChangeKind::Added, pointer, None, Some(json!(step))));
            continue;
        };
        if old_order.next().is_some_and(|old| old.id != step.id) {
            note(step, (ChangeKind::Moved, pointer.clone(), Some(old_place.into()), Some(place.into())));
        }
        let mut found = Vec::new();
        compare((&format!("/steps/{old_place}"), &json!(from.steps[old_place])), (&pointer, &json!(step)), &mut found);
        found.into_iter().for_each(|difference| note(step, difference));
    }
    changes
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
