//! The variables that a pipeline declares, and the values that a caller gives them.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use utoipa::ToSchema;

use super::fault::{Fault, child_pointer};
use super::value::{Value, Values};
use super::word_enum;

pub const MAX_VARIABLES: usize = 256;
pub const BUILT_IN: [&str; 3] = ["id", "name", "runstartdate"];

word_enum! {
    /// A `timestamp` with an offset is an instant, and one without is a time on the wall.
    pub enum VariableType { Text, Number, Boolean, Date, Timestamp, Json }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Variable {
    /// Without one, the variable must be `overridable`, and each run must be given it.
    #[serde(default, deserialize_with = "super::present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value, example = "2026-01-01")]
    pub default: Option<Json>,
    /// Whether a caller may set it for a run.
    #[serde(default)]
    pub overridable: bool,
    /// By default, that of `default`. A caller's value must be of this type, or text that spells one.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<VariableType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_length = 4096)]
    pub description: Option<String>,
}

pub type Variables = IndexMap<String, Variable>;

/// Names are the same in any case, since databases change the case of the columns that become outputs.
pub fn key(name: &str) -> String {
    name.trim().to_lowercase()
}

pub fn is_built_in(name: &str) -> bool {
    BUILT_IN.contains(&key(name).as_str())
}

pub fn find<'a, T>(named: &'a IndexMap<String, T>, name: &str) -> Option<(&'a String, &'a T)> {
    named.iter().find(|(own, _)| key(own) == key(name))
}

/// The faults in the names of variables that are declared or set in the object at `pointer`.
pub fn name_faults<T>(named: &IndexMap<String, T>, pointer: &str) -> Vec<Fault> {
    if named.len() > MAX_VARIABLES {
        return vec![Fault::new(pointer, format!("there can be {MAX_VARIABLES} at most"))];
    }
    let problem = |name: &String| match find(named, name) {
        _ if is_built_in(name) => Some(format!("\"{name}\" is built in, and can't be set")),
        _ if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-')) => {
            Some("a variable's name has only letters, digits, `_` and `-`".to_owned())
        }
        Some((first, _)) if first != name => Some(format!("\"{first}\" is the same name in another case")),
        _ => None,
    };
    named.keys().filter_map(|name| Some(Fault::new(child_pointer(pointer, name), problem(name)?))).collect()
}

fn type_of(json: &Json) -> Option<VariableType> {
    match json {
        Json::Null => None,
        Json::Bool(_) => Some(VariableType::Boolean),
        Json::Number(_) => Some(VariableType::Number),
        Json::String(_) => Some(VariableType::Text),
        Json::Array(_) | Json::Object(_) => Some(VariableType::Json),
    }
}

impl Variable {
    fn accept(&self, given: &Json) -> Result<Value, String> {
        let kind = self.kind.or(self.default.as_ref().and_then(type_of)).or(type_of(given));
        let Some(kind) = kind.filter(|_| !given.is_null()) else { return Ok(Value::Null) };
        let text = given.as_str().map_or_else(|| given.to_string(), str::to_owned);
        let (value, wanted) = match kind {
            VariableType::Text => ((type_of(given) != Some(VariableType::Json)).then_some(Value::Text(text)), "text"),
            VariableType::Number => (Value::number(text.trim()), "a number such as 12.5"),
            VariableType::Boolean => (key(&text).parse().ok().map(Value::Boolean), "true or false"),
            VariableType::Date => (Value::date(text.trim()), "a date such as 2026-01-31"),
            VariableType::Timestamp => (Value::moment(text.trim()), "a time such as 2026-01-31T10:00:00Z"),
            VariableType::Json => (serde_json::from_str(&text).ok().map(Value::from_json), "JSON"),
        };
        value.ok_or_else(|| format!("the value must be {wanted}"))
    }

    pub fn default_value(&self) -> Option<Value> {
        self.accept(self.default.as_ref()?).ok()
    }
}

pub fn faults(variables: &Variables) -> Vec<Fault> {
    let mut faults = name_faults(variables, "/variables");
    for (name, variable) in variables {
        let problem = match &variable.default {
            Some(default) => variable.accept(default).err(),
            None => (!variable.overridable).then(|| "a variable that no caller may set needs a default".to_owned()),
        };
        faults.extend(problem.map(|problem| Fault::new(child_pointer("/variables", name) + "/default", problem)));
    }
    faults
}

/// The value of each declared variable for one run.
pub fn settle(variables: &Variables, given: &IndexMap<String, Json>) -> Result<Values, Vec<Fault>> {
    let mut faults = name_faults(given, "/variables");
    if !faults.is_empty() {
        return Err(faults);
    }
    let mut refuse = |name: &str, problem: String| faults.push(Fault::new(child_pointer("/variables", name), problem));
    for name in given.keys().filter(|name| find(variables, name).is_none()) {
        refuse(name, "the pipeline declares no such variable".into());
    }
    let mut values = Values::new();
    for (name, variable) in variables {
        let (spelled, value) = match find(given, name) {
            Some((spelled, json)) if variable.overridable => (spelled, variable.accept(json)),
            Some((spelled, _)) => (spelled, Err("this variable is not `overridable`".into())),
            None => (name, variable.default_value().ok_or("it has no default, so each run must be given it".into())),
        };
        match value {
            Ok(value) => _ = values.insert(name.clone(), value),
            Err(problem) => refuse(spelled, problem),
        }
    }
    if faults.is_empty() { Ok(values) } else { Err(faults) }
}
