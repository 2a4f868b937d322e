//! Walks every operation of the contract.

use super::{member, with_files};
use crate::support::rig::step;
use crate::support::service::{EMAIL, PASSWORD};
use crate::support::*;

on_each_store!(every_operation_refuses_a_missing_token_a_low_role_and_foreign_ids);

const ROLES: [&str; 4] = ["viewer", "operator", "integrator", "admin"];
const OPEN: [&str; 7] = [
    "/hooks/{token}",
    "/hooks/runs/{receipt}",
    "/health",
    "/ready",
    "/openapi.json",
    "/v1/auth/login",
    "/v1/auth/refresh",
];

/// The least role of each operation, stated apart from the code so that a slip there can't pass.
fn least_role(method: &str, path: &str) -> &'static str {
    match (method, path.split('/').nth(2).unwrap()) {
        (_, "members" | "api-keys" | "audit" | "settings") => "admin",
        ("get", _)
            if ["/tables", "/rejects", "/differences", "/notifications"].iter().any(|part| path.contains(part)) =>
        {
            "integrator"
        }
        ("get", _) | (_, "auth" | "me" | "schedules") => "viewer",
        (_, "workspaces") => "admin",
        _ if ["/runs", "/cancel", "/retry", "/pause"].iter().any(|ending| path.ends_with(ending)) => "operator",
        _ => "integrator",
    }
}

/// A body that passes validation, so that only the id can be the reason for a refusal.
fn valid_body(operation: &str) -> Value {
    match operation {
        "rename_workspace" => json!({"name": "taken over"}),
        "update_member" => json!({"role": "viewer"}),
        "set_schedule" => json!({"type": "manual"}),
        "switch_schedule" => json!({"enabled": false}),
        "share_pipeline" => json!({"member": EMAIL, "role": "viewer"}),
        "create_endpoint" => json!({"name": "n"}),
        "set_definition" => json!({"steps": []}),
        "add_step" | "replace_step" | "replace_job" => json!({"name": "n", "type": "variables", "set": {"a": "1"}}),
        "set_cursor" | "set_job_cursor" => json!({"stream": "t", "cursor": 1}),
        "create_version" => json!({"definition": {"steps": []}}),
        _ => json!({}),
    }
}

async fn every_operation_refuses_a_missing_token_a_low_role_and_foreign_ids(service: Service) {
    let rig = with_files(service).await;
    let api = rig.api();
    rig.source.run("CREATE TABLE t (id integer)").await;
    let pipeline = json!({"name": "secret-pipeline", "definition": {"steps": [step(json!({"write_mode": "drop"}))]}});
    let pipeline = api.post("/v1/pipelines", pipeline).await.is(201);
    api.upload("secret-dataset/tables/t", "a\n1\n").await.is(201);
    let resources = [
        ("{workspace}", api.get("/v1/me").await.is(200)["workspace"].take(), "name"),
        (
            "{member}",
            api.post("/v1/members", json!({"email": "m@example.com", "role": "admin", "password": PASSWORD}))
                .await
                .is(201),
            "email",
        ),
        ("{key}", api.post("/v1/api-keys", json!({"name": "secret-key", "role": "viewer"})).await.is(201), "name"),
        ("{connection}", api.get("/v1/connections/source").await.is(200), "name"),
        ("{run}", api.run("secret-pipeline").await, "id"),
        (
            "{endpoint}",
            api.post("/v1/pipelines/secret-pipeline/endpoints", json!({"name": "secret-hook"})).await.is(201),
            "name",
        ),
        ("{step}", pipeline["definition"]["steps"][0].clone(), "name"),
        ("{pipeline}", pipeline, "name"),
        ("{dataset}", api.get("/v1/datasets/secret-dataset").await.is(200), "name"),
        (
            "{job}",
            api.post("/v1/jobs", step(json!({"name": "secret-job", "write_mode": "drop"}))).await.is(201),
            "name",
        ),
    ];
    let fill = |path: &str, by_name: bool| {
        let path = path.replace("{table}", "t").replace("{version}", "1").replace("{other}", "1");
        resources.iter().fold(path, |path, (place, resource, name)| {
            path.replace(place, text(&resource[if by_name { name } else { "id" }]))
        })
    };

    // The same person is the admin of both workspaces, so only the token's workspace stands between them.
    api.post("/v1/workspaces", json!({"name": "other"})).await.is(201);
    let login = json!({"email": EMAIL, "password": PASSWORD, "workspace": "other"});
    let outsider = api.with_token(&api.post("/v1/auth/login", login).await.is(200)["access_token"]);
    let mut callers = Vec::new();
    for role in &ROLES[..3] {
        callers.push([member(api, &format!("{role}@example.com"), role).await, api.key(role).await]);
    }

    let mut walked = 0;
    for (method, pattern, operation) in contract::operations() {
        assert_eq!(operation["security"].is_null(), OPEN.contains(&pattern), "{method} {pattern}");
        let Some(role) = operation["security"][0]["bearer"][0].as_str() else { continue };
        assert_eq!(role, least_role(method, pattern), "{method} {pattern}");
        let call = async |client: &Client, path: &str, body: Value| {
            client.send(client.request(method, path).json(&body)).await
        };
        let (path, nonsense) = (fill(pattern, false), json!({"unknown": 1}));

        call(&api.anonymous(), &path, nonsense.clone()).await.problem(401, "unauthenticated");
        for forged in ["acq_nothing", "a.b.c"] {
            call(&api.with_token(&json!(forged)), &path, nonsense.clone()).await.problem(401, "invalid_token");
        }
        let rank = ROLES.iter().position(|other| *other == role).unwrap();
        for caller in callers[..rank].iter().flatten() {
            call(caller, &path, nonsense.clone()).await.problem(403, "forbidden");
        }
        let enough = callers.get(rank).map_or(api, |callers| &callers[0]);
        let status = call(enough, &pattern.replace(['{', '}'], "-"), nonsense).await.status;
        assert!([200, 201, 404, 422].contains(&status), "{method} {pattern} gave {status} to a {role}");

        if pattern.contains('{') {
            // An upload by name makes the outsider a dataset of their own.
            let by_name = (operation["operationId"] != "upload_table").then(|| fill(pattern, true));
            for path in [path.clone()].into_iter().chain(by_name) {
                call(&outsider, &path, valid_body(text(&operation["operationId"]))).await.problem(404, "not_found");
            }
            if method == "get" {
                api.get(&path).await.is(200);
            }
        } else if method == "get" && !["/v1/workspaces", "/v1/me"].contains(&pattern) {
            let seen = outsider.get(pattern).await.is(200).to_string();
            assert!(
                resources.iter().all(|(_, resource, _)| !seen.contains(text(&resource["id"]))),
                "{pattern} shows {seen}"
            );
        }
        walked += 1;
    }
    assert!(walked > 40);

    let borrowed = json!({"name": "p", "definition": {"steps": [step(json!({"write_mode": "drop", "source": resources[3].1["id"]}))]}});
    assert_eq!(
        outsider.post("/v1/pipelines", borrowed).await.faults(),
        ["/definition/steps/0/destination", "/definition/steps/0/source"]
    );
}
