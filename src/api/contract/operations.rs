//! Adds to each operation what follows from its shape, so that no route has to list it.

use serde_json::{Value, json};

use super::entries;

pub fn finish(document: &mut Value) {
    for (path, item) in entries(&mut document["paths"]) {
        for (method, operation) in entries(item) {
            add_problems(method, path, operation);
            for parameter in operation.get_mut("parameters").and_then(Value::as_array_mut).into_iter().flatten() {
                describe(parameter);
            }
        }
    }
}

fn add_problems(method: &str, path: &str, operation: &mut Value) {
    let has_parameter = |field: &str, value: &str| {
        operation["parameters"]
            .as_array()
            .is_some_and(|parameters| parameters.iter().any(|parameter| parameter[field] == value))
    };
    let (secured, has_body) = (operation.get("security").is_some(), operation.get("requestBody").is_some());
    let is_ours = path.starts_with("/v1") || path.starts_with("/hooks");
    let is_edit = ["definition", "steps", "versions", "schedule", "sync-state", "publish", "lock"]
        .iter()
        .any(|part| path.contains(part))
        || ["{pipeline}", "{job}", "{pipeline}/notifications"].iter().any(|ending| path.ends_with(ending));
    let is_lockable = method != "get" && is_edit && has_parameter("in", "path") && !path.ends_with("/validate");
    let implied = [
        ("400", is_ours, "The URL, a header or the JSON can't be read."),
        ("401", secured, "The token is missing, expired or revoked."),
        ("403", secured, "The caller's role and share are too low, or this needs a user rather than a key."),
        ("404", has_parameter("in", "path"), "The caller's workspace has nothing by that id or name."),
        ("412", has_parameter("name", "If-Match"), "The resource has changed since its ETag was read."),
        ("413", has_body, "The body is too large."),
        ("422", has_body || has_parameter("in", "query"), "The request has faults, and `errors` lists them all."),
        ("423", is_lockable, "Someone else holds the pipeline's edit lock."),
        ("500", is_ours, "A fault in the service or its own database."),
    ];
    let responses = &mut operation["responses"];
    for (status, _, description) in implied.into_iter().filter(|(_, applies, _)| *applies) {
        if responses.get(status).is_none() {
            responses[status] = json!({"description": description});
        }
    }
    for (_, response) in entries(responses).filter(|(status, _)| status.as_str() >= "400") {
        response["content"] = json!({"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}});
    }
    responses.sort_all_objects();
}

fn describe(parameter: &mut Value) {
    if parameter["in"] != "path" {
        return;
    }
    parameter["schema"] = json!({"type": "string"});
    parameter["description"] = match parameter["name"].as_str().unwrap_or_default() {
        "run" => "The run's id.".into(),
        "version" | "other" => "The version's number.".into(),
        "token" => "The endpoint's token.".into(),
        "receipt" => "The end of a `status_url`.".into(),
        "member" => "The member's id or email address.".into(),
        "table" => "The table's name, with its schema where it needs one.".into(),
        resource => format!("The {resource}'s id or name.").into(),
    };
}
