use super::with_files;
use crate::support::rig::step;
use crate::support::*;

on_each_store!(
    a_pipeline_is_created_edited_and_deleted,
    validation_lists_every_fault_at_once,
    live_validation_asks_the_connections,
    the_list_draws_an_overview,
    versions_are_kept_apart,
);

fn definition(options: Value) -> Value {
    json!({"steps": [step(merged(json!({"write_mode": "drop"}), options))]})
}

async fn a_pipeline_is_created_edited_and_deleted(service: Service) {
    let rig = with_files(service).await;
    let api = rig.api();
    let layout = json!({"x": 1.5, "pins": [null, {"a": "b"}]});
    let body = json!({"name": "nightly", "description": "d", "definition": definition(json!({"layout": layout}))});
    let created = api.post("/v1/pipelines", body.clone()).await.is(201);
    assert_eq!(
        (&created["status"], &created["version"], &created["last_run"]),
        (&json!("draft"), &json!(1), &Value::Null)
    );
    let first = &created["definition"]["steps"][0];
    assert_eq!(*first, merged(body["definition"]["steps"][0].clone(), json!({"id": text(&first["id"])})));
    api.post("/v1/pipelines", body).await.problem(409, "name_taken");

    let steps = [step(json!({"name": "new", "write_mode": "merge"})), step(json!({"write_mode": "append"}))];
    let saved = api.put("/v1/pipelines/nightly/definition", json!({"steps": steps})).await.is(200);
    assert_eq!(saved["steps"][1]["id"], first["id"]);
    assert_ne!(saved["steps"][0]["id"], first["id"]);

    api.patch("/v1/pipelines/nightly", json!({"name": "daily"})).await.is(200);
    api.get("/v1/pipelines/nightly").await.is(404);
    let read = api.get(&format!("/v1/pipelines/{}", text(&created["id"]))).await.is(200);
    assert_eq!((&read["name"], &read["description"], &read["definition"]), (&json!("daily"), &json!("d"), &saved));
    assert_eq!(
        api.key("operator").await.get("/v1/pipelines/daily").await.is(200)["allowed_actions"],
        json!(["view", "run", "cancel", "pause"])
    );

    let run = api.run("daily").await;
    api.delete("/v1/pipelines/daily").await.is(204);
    api.get(&format!("/v1/runs/{}", text(&run["id"]))).await.is(404);
}

async fn validation_lists_every_fault_at_once(service: Service) {
    let rig = with_files(service).await;
    let tables = json!([{"query": "select 1"}, {"name": "t", "columns": ["a"], "key": ["b"], "colour": 1}, {"name": "s*", "into": "x"}, 5]);
    let steps = [
        step(json!({"source": "nowhere", "concurrency": 0, "tables": tables})),
        step(json!({"write_mode": "append", "destination": "source", "schema": 5, "newer_by": "at"})),
        step(
            json!({"name": "third", "write_mode": "upsert", "mode": "sometimes", "preserve_schemas": true, "tables": []}),
        ),
        json!({"name": "fourth", "type": "teleport"}),
    ];
    let expected = [
        "0/concurrency",
        "0/source",
        "0/tables/0/into",
        "0/tables/1/colour",
        "0/tables/1/key/0",
        "0/tables/2/into",
        "0/tables/3",
        "0/write_mode",
        "1/name",
        "1/newer_by",
        "1/schema",
        "1/tables/0",
        "2/mode",
        "2/preserve_schemas",
        "2/tables",
        "2/write_mode",
        "3/type",
    ];
    let expected = expected.map(|pointer| format!("/definition/steps/{pointer}"));
    for path in ["/v1/pipelines/validate", "/v1/pipelines"] {
        assert_eq!(rig.api().post(path, json!({"name": "p", "definition": {"steps": steps}})).await.faults(), expected);
    }
    assert!(rig.api().names("/v1/pipelines").await.is_empty());
}

async fn live_validation_asks_the_connections(service: Service) {
    let rig = with_files(service).await;
    rig.source.run("CREATE TABLE t (id integer, body text); CREATE TABLE keyless (x); CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT 1; END").await;
    let validate = |definition: Value, live: bool| {
        rig.api().post("/v1/pipelines/validate", json!({"definition": definition, "live": live}))
    };
    let tables = json!([
        "missing", {"name": "t", "columns": ["nope"]}, {"name": "keyless", "write_mode": "merge"},
        {"query": "select * from nothing", "into": "q"}, {"name": "t", "where": "((", "into": "w"}, {"name": "t", "into": "fine"},
    ]);
    assert_eq!(validate(definition(json!({"tables": tables})), false).await.is(200)["valid"], true);
    let expected: Vec<_> = (0..5).map(|index| format!("/definition/steps/0/tables/{index}")).collect();
    assert_eq!(validate(definition(json!({"tables": tables})), true).await.faults(), expected);

    let back = json!({"name": "back", "source": "destination", "destination": "source", "write_mode": "drop", "tables": [{"name": "t", "into": "t2"}]});
    let chained = json!({"steps": [step(json!({"write_mode": "drop"})), step(back)]});
    assert_mentions(&validate(chained, true).await.is(200)["warnings"], &["trigger", "no table or view"]);
    assert_eq!(rig.destination.text("SELECT count(*) FROM sqlite_schema").await, "0");
}

async fn the_list_draws_an_overview(service: Service) {
    let rig = with_files(service).await;
    let api = rig.api();
    rig.source.run("CREATE TABLE good (id); INSERT INTO good VALUES (1), (2), (3); CREATE TABLE bad (id); INSERT INTO bad VALUES (NULL)").await;
    rig.destination.run("CREATE TABLE bad (id NOT NULL)").await;
    api.post("/v1/connections", json!({"name": "archive", "type": "sqlite", "path": "archive.db"})).await.is(201);
    for (name, options) in [
        ("partly", json!({"write_mode": "append"})),
        ("wholly", json!({"destination": "archive"})),
        ("never", json!({})),
    ] {
        api.post("/v1/pipelines", json!({"name": name, "definition": definition(options)})).await.is(201);
    }
    api.run("wholly").await;
    api.run("partly").await;
    api.post("/v1/pipelines/wholly/pause", json!({})).await.problem(409, "wrong_status");
    for path in ["wholly/publish", "partly/publish", "partly/pause"] {
        api.post(&format!("/v1/pipelines/{path}"), json!({})).await.is(200);
    }

    let items = api.get("/v1/pipelines").await.is(200)["items"].take();
    let row = |item: &Value| {
        let last = &item["last_run"];
        json!([
            item["name"],
            item["status"],
            item["step_count"],
            item["sources"],
            item["destinations"],
            last["status"],
            last["percent_loaded"]
        ])
    };
    let expected = json!([
        ["never", "draft", 1, ["source"], ["destination"], null, null],
        ["partly", "paused", 1, ["source"], ["destination"], "failed", 75.0],
        ["wholly", "active", 1, ["source"], ["archive"], "succeeded", 100.0],
    ]);
    assert_eq!(items.as_array().unwrap().iter().map(row).collect::<Value>(), expected);

    let cases = [
        ("search=LY", "partly wholly"),
        ("status=draft&status=paused", "never partly"),
        ("destination=archive", "wholly"),
        ("destination=source", ""),
        ("destination=archive&destination=destination&status=active,draft", "never wholly"),
        ("sort=-name", "wholly partly never"),
        ("sort=destination", "wholly never partly"),
        ("sort=-last_run", "partly wholly never"),
        ("sort=next_run", "never partly wholly"),
        ("sort=created_at", "partly wholly never"),
    ];
    for (query, expected) in cases {
        assert_eq!(api.names(&format!("/v1/pipelines?{query}")).await.join(" "), expected, "{query}");
        let first = api.get(&format!("/v1/pipelines?{query}&limit=1")).await.is(200);
        if let Some(cursor) = first["next_cursor"].as_str() {
            assert_eq!(
                api.names(&format!("/v1/pipelines?{query}&cursor={cursor}")).await.join(" "),
                expected.split_once(' ').unwrap().1
            );
        }
    }
}

async fn versions_are_kept_apart(service: Service) {
    let rig = with_files(service).await;
    rig.source.run("CREATE TABLE t (id integer)").await;
    let (api, pipeline) = (rig.api(), rig.pipeline(json!({"write_mode": "drop"})).await);
    let versions = format!("/v1/pipelines/{pipeline}/versions");
    let second =
        json!({"label": "renames", "definition": definition(json!({"tables": [{"name": "t", "into": "renamed"}]}))});
    let second = api.post(&versions, second).await.is(201);
    assert_eq!((&second["version"], &second["active"]), (&json!(2), &json!(false)));
    assert_eq!(api.run(&pipeline).await["version"], 1);
    assert_eq!(rig.destination.tables().await, ["t"]);

    api.post(&format!("{versions}/2/activate"), json!({})).await.is(200);
    assert_eq!(api.run(&pipeline).await["version"], 2);
    assert_eq!(rig.destination.tables().await, ["renamed", "t"]);
    assert_eq!(pluck(&api.get(&versions).await.is(200)["items"], "active"), ["true", "false"]);
    assert_eq!(
        api.get(&format!("{versions}/1")).await.is(200)["definition"]["steps"][0]["id"],
        second["definition"]["steps"][0]["id"]
    );
    api.get(&format!("{versions}/3")).await.is(404);
}
