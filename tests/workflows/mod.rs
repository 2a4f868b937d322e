//! Pipelines of several steps: the tree, variables, the job types beside `replicate`, saved jobs and the history.

mod editing;
mod events;
mod files;
mod history;
mod http;
mod jobs;
mod logs;
mod retries;
mod scripts;
mod sql;
mod tree;
mod variables;

use crate::support::*;

/// SQLite files as "source" and "destination", and a mock as "api". The source has `t`, with two rows.
pub async fn shop(service: Service) -> (Rig, Mock) {
    let rig = Rig::around(service, Engine::Sqlite, Engine::Sqlite).await;
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, c integer); INSERT INTO t VALUES (1, 1), (2, 2)").await;
    let mock = Mock::beside(rig.api()).await;
    (rig, mock)
}

pub async fn new_shop() -> (Rig, Mock) {
    shop(Service::start(Engine::Sqlite, &[]).await).await
}

/// A step that gets the path of its own name.
pub fn call(name: &str) -> Value {
    json!({"name": name, "type": "http", "connection": "api", "path": format!("/{name}")})
}

fn sql(name: &str, sql: &str) -> Value {
    json!({"name": name, "type": "sql", "connection": "destination", "sql": sql})
}

pub fn set(name: &str, expressions: Value) -> Value {
    json!({"name": name, "type": "variables", "set": expressions})
}

pub fn parallel(name: &str, branches: Value) -> Value {
    json!({"name": name, "type": "parallel", "branches": branches})
}

/// Each step as `name:status`.
pub fn statuses(run: &Value) -> String {
    let status = |step: &Value| format!("{}:{}", text(&step["name"]), text(&step["status"]));
    run["steps"].as_array().unwrap().iter().map(status).collect::<Vec<_>>().join(" ")
}

fn step_of<'a>(run: &'a Value, name: &str) -> &'a Value {
    run["steps"].as_array().unwrap().iter().find(|step| step["name"] == name).unwrap()
}

pub async fn until_status(api: &Client, run: &str, step: &str, status: &str) {
    eventually(&format!("{step} is {status}"), async || step_of(&api.peek(run).await, step)["status"] == status).await;
}
