//! Reading, setting and resetting sync state, and getting at the rows that a run set aside.

use super::with_files;
use crate::support::rig::{failed, step, succeeded};
use crate::support::service::EMAIL;
use crate::support::*;

on_each_store!(
    a_reset_makes_the_next_run_read_everything,
    a_cursor_is_set_for_a_backfill,
    a_restored_store_stops_the_stream,
    options_that_would_have_no_effect_are_faults,
    rejected_rows_are_downloaded_with_a_ticket,
);

const ROWS: &str = "(id integer PRIMARY KEY, c integer)";

/// A pipeline that merges `t` and `u`, and appends `t` to `log`.
async fn prepared(service: Service) -> (Rig, String) {
    let rig = with_files(service).await;
    for table in ["t", "u"] {
        rig.source
            .run(&format!("CREATE TABLE {table} {ROWS}; INSERT INTO {table} VALUES (1, 10), (2, 20000), (3, 900000)"))
            .await;
    }
    let tables = json!(["u*", "t", {"name": "t", "into": "log", "write_mode": "append"}]);
    let pipeline =
        rig.pipeline(json!({"write_mode": "merge", "mode": "incremental", "cursor": "c", "tables": tables})).await;
    (rig, pipeline)
}

/// For `u`, `t` and `log`.
async fn rows_read(rig: &Rig, pipeline: &str) -> Vec<String> {
    pluck(&succeeded(rig.api().run(pipeline).await)["steps"][0]["streams"], "rows_read")
}

async fn a_reset_makes_the_next_run_read_everything(service: Service) {
    let (rig, pipeline) = prepared(service).await;
    let reset = async |body: Value| rig.api().post(&format!("/v1/pipelines/{pipeline}/sync-state/reset"), body).await;
    assert_eq!(pluck(&rig.sync_state(&pipeline).await["streams"], "cursor"), ["null", "null"]);
    rig.sync(&pipeline).await;
    let state = rig.sync_state(&pipeline).await;
    assert_eq!(pluck(&state["streams"], "stream"), ["log", "t", "u"]);
    assert_eq!(
        (&state["streams"][1]["cursor"], &state["streams"][1]["next_read_from"]),
        (&json!("900000"), &json!("899000"))
    );

    assert_eq!(reset(json!({"streams": ["u", "nope"]})).await.faults(), ["/streams/1"]);
    assert_eq!(reset(json!({"step": "nope"})).await.faults(), ["/step"]);
    assert_eq!(reset(json!({"reason": "x".repeat(513)})).await.faults(), ["/reason"]);
    assert_eq!(pluck(&reset(json!({})).await.problem(409, "would_duplicate")["streams"], "stream"), ["log"]);

    rig.destination.run("INSERT INTO u VALUES (9, 9)").await;
    let state = reset(json!({"streams": ["u"], "reason": "bad rows"})).await.is(200);
    let last = &state["last_reset"];
    assert_eq!(
        (&last["by"]["name"], &last["role"], &last["reason"]),
        (&json!(EMAIL), &json!("admin"), &json!("bad rows"))
    );
    assert_eq!(pluck(&state["streams"], "cursor"), ["900000", "900000", "null"]);
    assert_eq!(rows_read(&rig, &pipeline).await, ["3", "0", "0"]);
    assert_eq!(&rig.sync_state(&pipeline).await["streams"][2]["last_reset"], last);
    assert_eq!(rig.destination.text("SELECT count(*) FROM u").await, "4");

    reset(json!({"allow_duplicates": true})).await.is(200);
    assert_eq!(rows_read(&rig, &pipeline).await, ["3", "3", "3"]);
    assert_eq!(rows_read(&rig, &pipeline).await, ["0", "0", "0"]);
    assert_eq!(rig.destination.text("SELECT count(*) FROM log").await, "6");
    assert_mentions(&rig.api().get("/v1/audit").await.is(200), &["pipeline.sync_state_reset"]);
}

async fn a_cursor_is_set_for_a_backfill(service: Service) {
    let (rig, pipeline) = prepared(service).await;
    let set = async |body: Value| rig.api().put(&format!("/v1/pipelines/{pipeline}/sync-state"), body).await;
    // A table that was loaded by other means starts from where it is.
    rig.destination.run(&format!("CREATE TABLE log {ROWS}")).await;
    set(json!({"stream": "log", "cursor": 20001})).await.is(200);
    assert_eq!(rows_read(&rig, &pipeline).await, ["3", "3", "1"]);

    for cursor in ["soon", "2026-01-01"] {
        assert_eq!(set(json!({"stream": "t", "cursor": cursor})).await.faults(), ["/cursor"]);
    }
    set(json!({"stream": "log", "cursor": 1})).await.problem(409, "would_duplicate");
    let state = set(json!({"stream": "t", "cursor": 20000, "reason": "backfill"})).await.is(200);
    assert_eq!((&state["streams"][1]["cursor"], &state["last_reset"]["cursor"]), (&json!("20000"), &json!("20000")));
    assert_eq!(rows_read(&rig, &pipeline).await, ["0", "2", "0"]);
    assert_eq!(rows_read(&rig, &pipeline).await, ["0", "0", "0"]);

    set(json!({"stream": "t", "cursor": 900000})).await.is(200);
    rig.destination.run("DROP TABLE t").await;
    assert_eq!(rows_read(&rig, &pipeline).await, ["0", "3", "0"]);
}

async fn a_restored_store_stops_the_stream(service: Service) {
    let (rig, pipeline) = prepared(service).await;
    let (store, path) = (rig.service.store().await, format!("/v1/pipelines/{pipeline}/sync-state/reset"));
    rig.sync(&pipeline).await;
    store.run("CREATE TABLE backup AS SELECT * FROM sync_records").await;
    rig.api().post(&path, json!({"streams": ["t"]})).await.is(200);
    rig.sync(&pipeline).await;
    store.run("DELETE FROM sync_records; INSERT INTO sync_records SELECT * FROM backup").await;
    assert_mentions(&failed(&rig.api().run(&pipeline).await), &["t: ", "restored from a backup"]);
    rig.api().post(&path, json!({"streams": ["t"]})).await.is(200);
    assert_eq!(rows_read(&rig, &pipeline).await, ["0", "3", "0"]);
}

async fn options_that_would_have_no_effect_are_faults(service: Service) {
    let rig = with_files(service).await;
    let tables = json!([
        {"name": "a", "mode": "incremental"},
        {"name": "b", "mode": "incremental", "cursor": "c", "write_mode": "truncate", "start": "soon"},
        {"name": "c", "cursor": "c", "lookback": 1, "max_rejects": 1, "deleted_column": "x"},
        {"name": "d", "write_mode": "drop", "detect_deletes": "remove", "on_schema_change": "fail"},
        {"name": "e", "mode": "incremental", "cursor": "c", "columns": ["id"]},
    ]);
    let definition = json!({"steps": [step(json!({"write_mode": "merge", "max_rejects": 5, "tables": tables}))]});
    let faults = rig.api().post("/v1/pipelines/validate", json!({"definition": definition})).await.faults();
    let expected = "max_rejects tables/0/cursor tables/1/mode tables/1/start tables/2/cursor tables/2/deleted_column \
        tables/2/lookback tables/2/max_rejects tables/3/detect_deletes tables/3/on_schema_change tables/4/cursor";
    assert_eq!(faults.join(" ").replace("/definition/steps/0/", ""), expected);
}

async fn rejected_rows_are_downloaded_with_a_ticket(service: Service) {
    let rig = with_files(service).await;
    rig.source
        .run(&format!(
            r#"CREATE TABLE "=t" AS SELECT n AS id, NULL AS v, '=secret, "é"' AS word FROM {}"#,
            rig.source.series(70)
        ))
        .await;
    rig.destination.run(r#"CREATE TABLE "=t" (id integer, v integer NOT NULL, word text)"#).await;
    let run = rig.copy(json!({"write_mode": "append", "on_row_error": "reject"})).await;
    let (api, path) = (rig.api(), format!("/v1/runs/{}/rejects/download", text(&run["id"])));
    assert!(!rig.service.store().await.text("SELECT * FROM run_aside_rows").await.contains("secret"));

    let lines: Vec<Value> = text(&api.get(&path).await.is(200)).lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines, rig.set_aside(&run, "rejects").await);
    assert_eq!((lines.len(), &lines[69]["row"]), (70, &json!({"id": "70", "v": null, "word": "=secret, \"é\""})));

    let ticket =
        async |client: &Client| client.post("/v1/auth/tickets", json!({"path": path})).await.is(200)["ticket"].take();
    let link = |path: &str, ticket: &Value| format!("{path}?format=csv&ticket={}", text(ticket));
    let (anonymous, good) = (api.anonymous(), ticket(api).await);
    let csv = anonymous.get(&link(&path, &good)).await.is(200);
    let records: Vec<_> = csv::Reader::from_reader(text(&csv).as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!((records.len(), &records[0][2]), (70, "'=t"));
    assert_eq!(records[69][4].parse::<Value>().unwrap(), lines[69]["row"]);

    anonymous.get(&link(&path.replace("rejects", "differences"), &good)).await.problem(401, "invalid_token");
    anonymous.get(&link(&path, &ticket(&api.key("viewer").await).await)).await.problem(403, "forbidden");
    assert_eq!(api.post("/v1/auth/tickets", json!({"path": "/v1/members"})).await.faults(), ["/path"]);
    api.post("/v1/auth/logout", json!({})).await.is(204);
    anonymous.get(&link(&path, &good)).await.problem(401, "invalid_token");
}
