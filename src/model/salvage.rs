//! Reads what can be read of a malformed definition, so that its other faults are reported with the first ones.

use serde_json::{Value, json};

use super::definition::Definition;
use super::step::Step;
use super::variable::Variable;

/// More than any step has; it keeps the work on a huge object small.
const MAX_FIELDS: usize = 64;

/// Each part that can't be read gets a stand-in. Faults found in a stand-in are for the caller to drop.
pub fn definition(raw: &Value) -> Definition {
    let stand_in = || Variable { overridable: true, ..Variable::default() };
    let declared = raw["variables"].as_object().into_iter().flatten();
    let variables =
        declared.map(|(name, raw)| (name.clone(), serde_json::from_value(raw.clone()).unwrap_or_else(|_| stand_in())));
    Definition { variables: variables.collect(), steps: steps(&raw["steps"]), stop_on_error: None }
}

fn steps(raw: &Value) -> Vec<Step> {
    raw.as_array().into_iter().flatten().filter_map(step).collect()
}

fn step(raw: &Value) -> Option<Step> {
    // A script may set any variable, so it stands in for a step of an unknown type.
    let stand_in = json!({
        "name": "", "type": "script", "code": "", "source": "", "destination": "", "tables": ["*"],
        "connection": "", "sql": "", "set": {}, "job": "", "branches": [],
    });
    let mut raw = raw.clone();
    let branches = raw.as_object_mut().and_then(|fields| fields.shift_remove("branches"));
    for table in raw.get_mut("tables").and_then(Value::as_array_mut).into_iter().flatten() {
        if !table.is_string() {
            *table = overlay::<super::replicate::TableOptions>(json!({}), table);
        }
    }
    let typed = overlay::<Step>(stand_in, &json!({"type": raw["type"]}));
    let mut step: Step = serde_json::from_value(overlay::<Step>(typed, &raw)).ok()?;
    if let Some((own, raw)) = step.branches_mut().zip(branches) {
        own.extend(raw.as_array().into_iter().flatten().map(steps));
    }
    Some(step)
}

/// Adds to `base` each field of `raw` with which it still reads as a `T`.
fn overlay<T: serde::de::DeserializeOwned>(mut base: Value, raw: &Value) -> Value {
    for (field, value) in raw.as_object().into_iter().flatten().take(MAX_FIELDS) {
        let mut trial = base.clone();
        trial[field] = value.clone();
        if T::deserialize(&trial).is_ok() {
            base = trial;
        }
    }
    base
}
