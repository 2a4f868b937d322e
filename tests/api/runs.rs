use super::with_files;
use crate::support::rig::{failed, step, succeeded};
use crate::support::*;

on_each_store!(
    a_run_reports_its_steps_streams_and_log,
    a_failed_step_skips_the_rest,
    an_idempotency_key_starts_one_run,
    runs_take_turns_and_can_be_canceled,
    accepted_runs_survive_a_kill,
    a_signal_lets_the_run_in_hand_finish,
    a_run_that_outlasts_the_drain_goes_on_later,
);

async fn one_row(service: Service) -> (Rig, String) {
    let rig = with_files(service).await;
    rig.both("CREATE TABLE t (id integer)").await;
    rig.source.run("INSERT INTO t VALUES (1)").await;
    let pipeline = rig.pipeline(json!({"write_mode": "append"})).await;
    (rig, pipeline)
}

async fn until_running(api: &Client, run: &str) {
    eventually("the step runs", async || api.peek(run).await["steps"][0]["status"] == "running").await;
}

async fn a_run_reports_its_steps_streams_and_log(service: Service) {
    let rig = with_files(service).await;
    rig.source.run("CREATE TABLE a (id); INSERT INTO a VALUES (1), (2); CREATE TABLE b (id)").await;
    let run = rig.copy(json!({"write_mode": "drop"})).await;
    let counts = json!({"rows_read": 2, "rows_written": 2, "rows_rejected": 0, "rows_deleted": 0, "rows_estimated": 2});
    assert_eq!(
        merged(run.clone(), merged(counts.clone(), json!({"trigger": "manual", "error": null, "version": 1}))),
        run
    );
    let time = |field: &str| text(&run[field]).parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    assert!(time("queued_at") <= time("started_at") && time("started_at") <= time("finished_at"));
    assert_eq!((&run["steps"][0]["status"], &run["steps"][0]["outputs"]), (&json!("succeeded"), &counts));
    assert_eq!(pluck(&run["steps"][0]["streams"], "rows_written"), ["2", "0"]);

    let logs = rig.api().get(&format!("/v1/runs/{}/logs", text(&run["id"]))).await.is(200);
    assert_eq!(pluck(&logs["items"], "number"), ["1", "2", "3", "4", "5", "6"]);
    assert_mentions(&logs, &["2 rows read, 2 written", "the run ended: succeeded"]);
    for (query, found) in [
        ("status=succeeded", 1),
        ("status=failed", 0),
        ("pipeline=other", 0),
        (&format!("pipeline={}", text(&run["pipeline_name"])), 1),
    ] {
        assert_eq!(rig.api().get(&format!("/v1/runs?total=true&{query}")).await.is(200)["total"], found, "{query}");
    }
}

async fn a_failed_step_skips_the_rest(service: Service) {
    let (rig, pipeline) = one_row(service).await;
    let steps = [("one", "t"), ("two", "missing"), ("three", "t")]
        .map(|(name, table)| step(json!({"name": name, "write_mode": "append", "tables": [table]})));
    rig.api().put(&format!("/v1/pipelines/{pipeline}/definition"), json!({"steps": steps})).await.is(200);
    let run = rig.api().run(&pipeline).await;
    assert_mentions(&failed(&run), &["step \"two\"", "\"missing\""]);
    assert_eq!(pluck(&run["steps"], "status"), ["succeeded", "failed", "skipped"]);
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "1");
}

async fn an_idempotency_key_starts_one_run(service: Service) {
    let (rig, pipeline) = one_row(service).await;
    let api = rig.api().with_header("idempotency-key", "order-17");
    let runs = futures_util::future::join_all((0..8).map(|_| api.run(&pipeline))).await;
    assert!(runs.iter().all(|run| run["id"] == runs[0]["id"] && run["status"] == "succeeded"));
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "1");
    assert_ne!(api.with_header("idempotency-key", "order-18").run(&pipeline).await["id"], runs[0]["id"]);
}

async fn runs_take_turns_and_can_be_canceled(service: Service) {
    let (rig, pipeline) = one_row(service).await;
    let (api, path) = (rig.api(), format!("/v1/pipelines/{pipeline}"));
    let blocker = rig.destination.block_writes("t").await;
    let (first, second, third) = (api.start(&pipeline).await, api.start(&pipeline).await, api.start(&pipeline).await);
    until_running(api, &first).await;
    assert_eq!(api.get(&format!("/v1/runs/{second}?wait=1")).await.is(200)["status"], "queued");
    assert_eq!(api.delete(&path).await.problem(409, "run_in_progress")["run_id"], first);
    api.put(&format!("{path}/definition"), json!({"steps": []})).await.problem(409, "run_in_progress");

    let never_started = api.cancel(&second).await;
    assert_eq!((&never_started["status"], &never_started["started_at"]), (&json!("canceled"), &Value::Null));
    let stopped = api.cancel(&first).await;
    assert_eq!((&stopped["status"], &stopped["steps"][0]["status"]), (&json!("canceled"), &json!("canceled")));
    drop(blocker);
    succeeded(api.finished(&third).await);
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "1");
    api.post(&format!("/v1/runs/{third}/cancel"), json!({})).await.problem(409, "run_finished");
}

async fn accepted_runs_survive_a_kill(service: Service) {
    let (mut rig, pipeline) = one_row(service).await;
    let blocker = rig.destination.block_writes("t").await;
    let runs = [rig.api().start(&pipeline).await, rig.api().start(&pipeline).await, rig.api().start(&pipeline).await];
    until_running(rig.api(), &runs[0]).await;
    rig.service.kill();
    drop(blocker);
    rig.service.restart().await;
    for (run, interruptions) in runs.iter().zip([1, 0, 0]) {
        assert_eq!(succeeded(rig.api().finished(run).await)["interruptions"], interruptions);
    }
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "3");
}

async fn a_signal_lets_the_run_in_hand_finish(service: Service) {
    let (mut rig, pipeline) = one_row(service).await;
    let blocker = rig.destination.block_writes("t").await;
    let run = rig.api().start(&pipeline).await;
    until_running(rig.api(), &run).await;
    rig.service.signal("TERM");
    eventually("it is not ready", async || rig.api().get("/ready").await.status == 503).await;
    let late = rig.api().start(&pipeline).await;
    drop(blocker);
    assert!(rig.service.exited().await.success());
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "1");

    rig.service.restart().await;
    succeeded(rig.api().peek(&run).await);
    succeeded(rig.api().finished(&late).await);
}

async fn a_run_that_outlasts_the_drain_goes_on_later(mut service: Service) {
    service.restart_with(&[("ACEQUIA_DRAIN_SECONDS", "0")]).await;
    let (mut rig, pipeline) = one_row(service).await;
    let blocker = rig.destination.block_writes("t").await;
    let run = rig.api().start(&pipeline).await;
    until_running(rig.api(), &run).await;
    rig.service.signal("TERM");
    assert!(rig.service.exited().await.success());
    assert_eq!(rig.service.store().await.text("SELECT status FROM runs").await, "queued");

    drop(blocker);
    rig.service.restart().await;
    assert_eq!(succeeded(rig.api().finished(&run).await)["interruptions"], 0);
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "1");
}
