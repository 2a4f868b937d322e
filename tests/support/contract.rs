//! Holds every answer that any test gets against the committed contract.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use jsonschema::Validator;

use super::{Value, json};

pub static CONTRACT: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../openapi/openapi.json")).unwrap());

/// The method, the path and the operation.
pub fn operations() -> impl Iterator<Item = (&'static str, &'static str, &'static Value)> {
    CONTRACT["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        item.as_object().unwrap().iter().map(move |(method, operation)| (method.as_str(), path.as_str(), operation))
    })
}

fn fits(pattern: &str, path: &str) -> bool {
    let (pattern, path): (Vec<_>, Vec<_>) = (pattern.split('/').collect(), path.split('/').collect());
    pattern.len() == path.len()
        && pattern.iter().zip(&path).all(|(wanted, part)| wanted == part || wanted.starts_with('{'))
}

pub fn check(method: &str, path: &str, status: u16, body: &Value) {
    static VALIDATORS: LazyLock<Mutex<HashMap<String, Arc<Validator>>>> = LazyLock::new(Mutex::default);
    let found = operations().find(|(verb, pattern, _)| verb.eq_ignore_ascii_case(method) && fits(pattern, path));
    let Some((_, _, operation)) = found else { return };
    let response = &operation["responses"][status.to_string()];
    assert!(response.is_object() && status != 500, "{method} {path} answered {status}, outside the contract: {body}");
    let content = &response["content"];
    if content.get("application/yaml").is_some() && body.is_string() {
        return;
    }
    let Some(schema) = content.get("application/json").or(content.get("application/problem+json")) else { return };
    let validator = (VALIDATORS.lock().unwrap().entry(schema.to_string()))
        .or_insert_with(|| {
            let whole = json!({"allOf": [schema["schema"]], "components": CONTRACT["components"]});
            Arc::new(jsonschema::validator_for(&whole).unwrap())
        })
        .clone();
    if let Err(error) = validator.validate(body) {
        panic!("the answer of {method} {path} breaks the contract at {}: {error}", error.instance_path());
    }
}
