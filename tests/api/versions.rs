//! Versions, and the guard on edits that affect sync state.

use super::with_files;
use crate::support::rig::{step, succeeded};
use crate::support::*;

on_each_store!(
    versions_are_compared_validated_and_deleted,
    an_edit_must_say_what_becomes_of_the_state,
    state_follows_its_stream_through_edits,
    nothing_changes_under_a_run,
);

fn definition(write_mode: &str, tables: Value) -> Value {
    json!({"steps": [step(json!({"write_mode": write_mode, "mode": "incremental", "cursor": "c", "tables": tables}))]})
}

/// A pipeline "p" that has synced `t` and `u`, each with one row below its floor.
async fn synced(service: Service, write_mode: &str, tables: Value) -> Rig {
    let rig = with_files(service).await;
    for table in ["t", "u", "other"] {
        rig.source.run(&format!("CREATE TABLE {table} (id integer PRIMARY KEY, c integer); INSERT INTO {table} VALUES (1, 1), (2, 900000)")).await;
    }
    rig.api().post("/v1/pipelines", json!({"name": "p", "definition": definition(write_mode, tables)})).await.is(201);
    assert_eq!(rig.sync("p").await, 4);
    rig
}

async fn versions_are_compared_validated_and_deleted(service: Service) {
    let rig = synced(service, "merge", json!(["t", {"name": "u", "where": "id > 0"}])).await;
    let (api, versions) = (rig.api(), "/v1/pipelines/p/versions");
    let first = succeeded(api.run("p").await);
    let mut second = definition("merge", json!(["missing", {"name": "u", "where": "id > 1"}]));
    second["steps"][0]["name"] = "renamed".into();
    second["steps"].as_array_mut().unwrap().insert(0, step(json!({"name": "check", "type": "verify"})));
    assert_eq!(api.post(versions, json!({"label": "x".repeat(256), "definition": second})).await.faults(), ["/label"]);
    api.post(versions, json!({"label": "next", "definition": second})).await.is(201);

    let changes = api.get(&format!("{versions}/1/compare/2")).await.is(200)["changes"].take();
    let found: Vec<_> = pluck(&changes, "kind")
        .into_iter()
        .zip(pluck(&changes, "pointer"))
        .map(|(kind, at)| format!("{kind} {at}"))
        .collect();
    let expected = [
        "added /steps/0",
        "changed /steps/1/name",
        "removed /steps/0/tables/0",
        "changed /steps/1/tables/1/where",
        "added /steps/1/tables/0",
    ];
    assert_eq!(found, expected);
    assert_eq!((&changes[3]["from"], &changes[3]["to"]), (&json!("id > 0"), &json!("id > 1")));
    assert_eq!(api.get(&format!("{versions}/2/compare/2")).await.is(200)["changes"], json!([]));

    api.post(&format!("{versions}/2/validate"), json!({})).await.is(200);
    assert_eq!(
        api.post(&format!("{versions}/2/validate"), json!({"live": true})).await.faults(),
        ["/definition/steps/1/tables/0"]
    );
    api.delete(&format!("{versions}/1")).await.problem(409, "active_version");
    api.post(&format!("{versions}/2/activate"), json!({})).await.problem(409, "sync_state_required");
    api.post(&format!("{versions}/2/activate"), json!({"sync_state": "keep"})).await.is(200);
    api.post(versions, json!({"definition": second})).await.is(201);
    for number in [1, 3] {
        api.delete(&format!("{versions}/{number}")).await.is(204);
        api.get(&format!("{versions}/{number}")).await.problem(404, "not_found");
    }
    assert_eq!(api.post(versions, json!({"definition": second})).await.is(201)["version"], 4);

    let old = api.peek(text(&first["id"])).await;
    assert_eq!((&old["version"], &old["definition"]["steps"][0]["tables"][1]["where"]), (&json!(1), &json!("id > 0")));
}

async fn an_edit_must_say_what_becomes_of_the_state(service: Service) {
    let rig = synced(service, "merge", json!(["t", "u"])).await;
    let api = rig.api();
    api.post("/v1/connections", rig.source.connection("twin")).await.is(201);
    let edit = async |definition: Value, decision: Value| {
        api.put("/v1/pipelines/p/definition", merged(definition, decision)).await
    };
    let cases = [
        (json!({"name": "t", "where": "id > 0"}), "where"),
        (json!({"name": "t", "columns": ["id", "c"]}), "columns"),
        (json!({"name": "t", "key": ["c"]}), "key"),
        (json!({"name": "t", "cursor": "id"}), "cursor"),
        (json!({"name": "t", "mode": "full"}), "mode, cursor"),
        (json!({"name": "t", "write_mode": "append"}), "write_mode"),
        (json!({"name": "t", "into": "elsewhere"}), "into"),
        (json!({"name": "other", "into": "t"}), "table, into"),
        (json!("other"), "table"),
        (json!({"query": "SELECT * FROM t", "into": "t"}), "table, query, into"),
    ];
    for (table, changed) in cases {
        let problem =
            edit(definition("merge", json!([table, "u"])), json!({})).await.problem(409, "sync_state_required");
        assert_eq!(problem["streams"].as_array().unwrap().len(), 1);
        assert_eq!(problem["streams"][0]["changed"], json!(changed.split(", ").collect::<Vec<_>>()), "{problem}");
    }
    let mut from_twin = definition("merge", json!(["t", "u"]));
    from_twin["steps"][0]["source"] = "twin".into();
    assert_eq!(pluck(&edit(from_twin.clone(), json!({})).await.is(409)["streams"], "stream"), ["t", "u"]);
    edit(from_twin, json!({"sync_state": "keep"})).await.is(200);
    edit(definition("merge", json!(["t", "u"])), json!({"sync_state": "keep"})).await.is(200);
    assert_eq!(rig.sync("p").await, 0);

    let filtered = |write_mode| {
        definition(write_mode, json!([{"name": "t", "where": "id > 0"}, {"name": "u", "write_mode": "merge"}]))
    };
    edit(filtered("append"), json!({"sync_state": "reset"})).await.problem(409, "would_duplicate");
    edit(filtered("merge"), json!({"sync_state": "reset"})).await.is(200);
    assert_eq!(rig.sync_state("p").await["last_reset"]["streams"], json!(["t"]));
    assert_eq!(pluck(&succeeded(api.run("p").await)["steps"][0]["streams"], "rows_read"), ["2", "0"]);
}

async fn state_follows_its_stream_through_edits(service: Service) {
    let rig = synced(service, "append", json!(["t", "u"])).await;
    let api = rig.api();
    let edit = async |tables: Value, decision: Value| {
        let mut definition = definition("append", tables);
        definition["steps"][0]["name"] = unique("step").into();
        api.put("/v1/pipelines/p/definition", merged(definition, decision)).await
    };
    // None of these changes what a stream reads or where it goes.
    for tables in [json!(["u", "T"]), json!(["t*", {"name": "u", "lookback": 5}]), json!(["u"]), json!(["t", "u"])] {
        edit(tables, json!({})).await.is(200);
        assert_eq!(rig.sync("p").await, 0);
    }
    edit(json!(["u"]), json!({})).await.is(200);
    edit(json!(["u", {"name": "t", "where": "id > 0"}]), json!({})).await.problem(409, "sync_state_required");
    edit(json!(["u", "t"]), json!({})).await.is(200);

    rig.destination.run("ALTER TABLE t RENAME TO renamed").await;
    rig.source.run("INSERT INTO t VALUES (3, 900000); ALTER TABLE t ADD n integer; UPDATE t SET n = id").await;
    edit(json!(["u", {"name": "t", "into": "renamed"}]), json!({"sync_state": "keep"})).await.is(200);
    assert_eq!((rig.sync("p").await, rig.sync("p").await), (1, 0));
    assert_eq!(rig.destination.text("SELECT n FROM renamed ORDER BY id").await, "1; 2; 3");
    assert_eq!(pluck(&rig.sync_state("p").await["streams"], "stream"), ["renamed", "u"]);
}

async fn nothing_changes_under_a_run(service: Service) {
    let rig = synced(service, "merge", json!(["t", "u"])).await;
    let (api, same) = (rig.api(), definition("merge", json!(["t", "u"])));
    let blocker = rig.destination.block_writes("t").await;
    let run = api.start("p").await;
    api.post("/v1/pipelines/p/versions", json!({"definition": same})).await.is(201);
    let refusals = [
        api.put("/v1/pipelines/p/definition", same).await,
        api.post("/v1/pipelines/p/versions/2/activate", json!({})).await,
        api.post("/v1/pipelines/p/sync-state/reset", json!({})).await,
        api.put("/v1/pipelines/p/sync-state", json!({"stream": "t", "cursor": 1})).await,
    ];
    for refusal in refusals {
        assert_eq!(refusal.problem(409, "run_in_progress")["run_url"], format!("/v1/runs/{run}"));
    }
    drop(blocker);
    succeeded(api.finished(&run).await);
}
