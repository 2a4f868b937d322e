use super::*;
use crate::support::rig::{failed, step, succeeded};
use crate::workflows::{parallel, statuses};

on_each_store!(runs_overlap_as_far_as_the_pipeline_allows);
on_each_engine!(one_table_is_loaded_by_one_step_at_a_time);

async fn runs_overlap_as_far_as_the_pipeline_allows(service: Service) {
    let (rig, mock) = shop(service).await;
    let api = rig.api();
    rig.source.run("CREATE TABLE keyless AS SELECT * FROM t").await;
    let append = step(json!({"write_mode": "append", "tables": [{"name": "keyless"}]}));
    let fields = merged(of_steps(json!([call("a"), append])), json!({"max_concurrent_runs": 3}));
    let pipeline = published(api, fields).await;
    mock.hold("/a");
    let mut started = Vec::new();
    for _ in 0..5 {
        started.push(api.post(&format!("{pipeline}/runs"), json!({})).await.is(201));
    }
    eventually("three run", async || mock.calls("/a") == 3).await;
    assert_eq!(
        pluck(&runs(api, &pipeline).await.into(), "status"),
        ["running", "running", "running", "queued", "queued"]
    );
    api.patch(&pipeline, json!({"max_concurrent_runs": 1})).await.problem(409, "run_in_progress");
    mock.release("/a");
    for run in started {
        succeeded(api.finished(text(&run["id"])).await);
    }
    assert_eq!(rig.destination.text("SELECT count(*) FROM keyless").await, "10");

    let stateful = step(json!({"write_mode": "merge", "mode": "incremental", "cursor": "c"}));
    assert_eq!(api.put(&format!("{pipeline}/definition"), json!({"steps": [stateful]})).await.faults(), ["/steps"]);
    let incremental = format!("/v1/pipelines/{}", rig.incremental("merge", json!({})).await);
    assert_eq!(api.patch(&incremental, json!({"max_concurrent_runs": 2})).await.faults(), ["/max_concurrent_runs"]);
}

async fn one_table_is_loaded_by_one_step_at_a_time(rig: Rig) {
    rig.source.run("CREATE TABLE few (id integer, body text); INSERT INTO few VALUES (1, 'a')").await;
    let (api, into) =
        (rig.api(), |table: &str| json!({"write_mode": "append", "tables": [{"name": "few", "into": table}]}));
    let holder = rig.stalled_run("append").await;
    let waiter = json!({"id": api.start(&rig.pipeline(into("t")).await).await});
    eventually("it waits", async || api.log(&waiter).await.contains(&format!("waits for the run {holder}"))).await;
    rig.copy(into("other")).await;
    assert_eq!(api.peek(text(&waiter["id"])).await["status"], "running");
    api.cancel(&holder).await;
    succeeded(api.finished(text(&waiter["id"])).await);

    let branch = |name: &str| json!([step(merged(into("new"), json!({"name": name})))]);
    succeeded(api.run_steps(json!([parallel("p", json!([branch("a"), branch("b"), branch("c")]))])).await);
    assert_eq!(
        (rig.destination.text("SELECT count(*) FROM t").await, rig.destination.text("SELECT count(*) FROM new").await),
        ("1".into(), "3".into())
    );
    assert_eq!(rig.service.store().await.text("SELECT count(*) FROM load_locks").await, "0");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_run_that_outlasts_the_pipelines_timeout_fails() {
    let (rig, mock) = new_shop().await;
    mock.hold("/slow");
    let pipeline =
        published(rig.api(), merged(of_steps(json!([call("slow"), call("last")])), json!({"timeout": 3}))).await;
    let run = rig.api().post(&format!("{pipeline}/runs?wait=60"), json!({})).await.is(201);
    assert_mentions(&failed(&run), &["the run timed out after 3 seconds"]);
    assert_eq!(statuses(&run), "slow:canceled last:skipped");
    assert_eq!(rig.api().patch(&pipeline, json!({"timeout": null})).await.is(200)["timeout"], Value::Null);
}
