//! Reads what can be read of a malformed definition, so that its other faults are reported with the first ones.

use serde_json::{Value, json};

use super::definition::{Definition, Step};

/// Each part that can't be read gets a stand-in. Faults found in a stand-in are for the caller to drop.
pub fn definition(raw: &Value) -> Definition {
    let steps = raw.get("steps").and_then(Value::as_array).into_iter().flatten();
    Definition { steps: steps.filter_map(step).collect() }
}

fn step(raw: &Value) -> Option<Step> {
    let stand_in = json!({
        "name": "", "type": "replicate", "source": "", "destination": "", "write_mode": "merge", "tables": ["*"],
    });
    let mut raw = raw.clone();
    for table in raw.get_mut("tables").and_then(Value::as_array_mut).into_iter().flatten() {
        if !table.is_string() {
            *table = overlay::<super::replicate::TableOptions>(json!({}), table);
        }
    }
    serde_json::from_value(overlay::<Step>(stand_in, &raw)).ok()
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

/// More than any step has; it keeps the work on a huge object small.
const MAX_FIELDS: usize = 32;
