use super::*;
use crate::support::rig::{failed, outcomes, step, succeeded};

on_each_store!(an_edit_reaches_the_pipelines_that_use_a_job, a_jobs_sync_state_is_one_and_goes_with_it);

fn uses(job: &str) -> Value {
    json!({"name": "use", "type": "job", "job": job})
}

async fn run_alone(api: &Client, job: &str) -> Value {
    api.post(&format!("/v1/jobs/{job}/runs?wait=150"), json!({})).await.is(201)
}

async fn an_edit_reaches_the_pipelines_that_use_a_job(service: Service) {
    let (rig, mock) = shop(service).await;
    let api = rig.api();
    api.post("/v1/jobs", call("push")).await.is(201);
    api.post("/v1/jobs", call("push")).await.problem(409, "name_taken");
    assert_eq!(api.delete("/v1/connections/api").await.problem(409, "in_use")["used_by"][0]["type"], "job");
    let (one, other) =
        (api.define(json!({"steps": [uses("push")]})).await, api.define(json!({"steps": [uses("push")]})).await);
    assert_eq!(api.names("/v1/jobs/push/pipelines").await, [one.clone(), other.clone()]);
    assert_eq!((api.names("/v1/jobs?type=http").await.len(), api.names("/v1/jobs?type=sql").await.len()), (1, 0));

    mock.hold("/push");
    let run = api.start(&one).await;
    let copy = step(json!({"name": "push", "write_mode": "drop"}));
    api.put("/v1/jobs/push", copy.clone()).await.problem(409, "run_in_progress");
    mock.release("/push");
    let run = succeeded(api.finished(&run).await);
    assert_eq!((text(&run["steps"][0]["job"]), text(&run["definition"]["steps"][0]["path"])), ("push", "/push"));

    let needy = merged(call("push"), json!({"path": "/{pipeline:typo}"}));
    assert_mentions(&api.put("/v1/jobs/push", needy).await.is(422), &[&one, &other, "typo"]);
    let stateful = merged(copy.clone(), json!({"write_mode": "merge", "mode": "incremental", "cursor": "c"}));
    assert_mentions(&api.put("/v1/jobs/push", stateful).await.is(422), &["has sync state"]);
    api.put("/v1/jobs/push", copy).await.is(200);
    assert_eq!(api.names("/v1/pipelines?destination=destination").await, [one.clone(), other.clone()]);
    assert_eq!(rig.sync(&other).await, 2);
    api.delete("/v1/connections/api").await.is(204);

    api.patch("/v1/jobs/push", json!({"name": "other"})).await.problem(409, "in_use");
    api.delete(&format!("/v1/pipelines/{one}/steps/use?delete_job=true")).await.problem(409, "in_use");
    api.delete(&format!("/v1/pipelines/{one}/steps/use")).await.is(204);
    api.get("/v1/jobs/push").await.is(200);
    api.delete(&format!("/v1/pipelines/{other}/steps/use?delete_job=true")).await.is(204);
    api.get("/v1/jobs/push").await.problem(404, "not_found");
}

async fn a_jobs_sync_state_is_one_and_goes_with_it(service: Service) {
    let (rig, _mock) = shop(service).await;
    let (api, pipeline) = (rig.api(), rig.incremental("append", json!({})).await);
    let add_row = async || rig.source.run("INSERT INTO t SELECT max(id) + 1, max(c) + 1 FROM t").await;
    assert_eq!(rig.sync(&pipeline).await, 2);
    let job =
        api.post(&format!("/v1/pipelines/{pipeline}/steps/copy/save-as-job"), json!({"name": "sync"})).await.is(201);
    assert_eq!((&job["has_sync_state"], rig.sync(&pipeline).await), (&json!(true), 0));

    add_row().await;
    let alone = succeeded(run_alone(api, "sync").await);
    assert_eq!(
        (&alone["rows_written"], &alone["pipeline_id"], &alone["job_id"]),
        (&json!(1), &Value::Null, &job["id"])
    );
    assert_eq!((rig.sync(&pipeline).await, text(&rig.sync_state(&pipeline).await["streams"][0]["cursor"])), (0, "3"));
    assert_eq!(pluck(&api.get("/v1/jobs/sync/runs").await.is(200)["items"], "id"), [text(&alone["id"])]);

    assert_mentions(&api.faults_of(json!({"steps": [uses("sync")]})).await, &["/steps/0/job", &pipeline]);
    assert_mentions(&api.post("/v1/jobs/sync/pipelines", json!({})).await.is(422), &[&pipeline]);
    let other_cursor =
        step(json!({"name": "sync", "write_mode": "append", "mode": "incremental", "cursor": "id", "tables": ["t"]}));
    api.put("/v1/jobs/sync", other_cursor).await.problem(409, "sync_state_required");

    api.delete(&format!("/v1/pipelines/{pipeline}")).await.is(204);
    add_row().await;
    assert_eq!(api.post("/v1/jobs/sync/pipelines", json!({})).await.is(201)["status"], "draft");
    assert_eq!(rig.sync("sync").await, 1);
    rig.assert_same("SELECT * FROM t ORDER BY id").await;

    api.post("/v1/jobs/sync/sync-state/reset", json!({})).await.problem(409, "would_duplicate");
    api.post("/v1/jobs/sync/sync-state/reset", json!({"allow_duplicates": true})).await.is(200);
    assert_eq!(rig.sync_state("sync").await["streams"][0]["cursor"], Value::Null);
    api.delete("/v1/pipelines/sync").await.is(204);
    api.delete("/v1/jobs/sync").await.is(204);
    assert_eq!(
        rig.service
            .store()
            .await
            .text("SELECT (SELECT count(*) FROM sync_records) + (SELECT count(*) FROM runs)")
            .await,
        "0"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_job_that_turns_incremental_appends_nothing_twice() {
    let (rig, _mock) = new_shop().await;
    let full = step(json!({"write_mode": "append", "tables": ["t"]}));
    rig.api().post("/v1/jobs", full.clone()).await.is(201);
    let pipeline = rig.api().define(json!({"steps": [uses("copy")]})).await;
    assert_eq!(rig.sync(&pipeline).await, 2);
    rig.api().put("/v1/jobs/copy", merged(full, json!({"mode": "incremental", "cursor": "c"}))).await.is(200);
    assert_eq!(rig.sync(&pipeline).await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn alone_only_the_streams_that_need_variables_fail() {
    let (rig, _mock) = new_shop().await;
    let tables = json!(["t", "REPLICATE [u] SELECT * FROM [t] WHERE id BETWEEN {pipeline:low} AND {pipeline:high}"]);
    rig.api().post("/v1/jobs", step(json!({"write_mode": "drop", "tables": tables}))).await.is(201);
    let run = run_alone(rig.api(), "copy").await;
    assert_mentions(&failed(&run), &["pipeline variable \"low\"", "outside a pipeline"]);
    assert_eq!(outcomes(&run), ["t:succeeded", "u:failed"]);

    rig.api().post("/v1/jobs/copy/pipelines", json!({"name": "p"})).await.is(201);
    assert_eq!(rig.api().run_with("p", json!({})).await.faults(), ["/variables/high", "/variables/low"]);
    assert_eq!(succeeded(rig.api().run_with("p", json!({"low": 2, "high": 2})).await.is(201))["rows_written"], 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_edit_of_steps_or_jobs_loses_or_doubles_rows() {
    let (rig, _mock) = new_shop().await;
    let api = rig.api();
    let copy = |filter: &str| {
        step(
            json!({"write_mode": "append", "mode": "incremental", "cursor": "c", "tables": [{"name": "t", "where": filter}]}),
        )
    };
    let (filtered, variables) = (copy("id > {pipeline:least}"), |least: u32| json!({"least": {"default": least}}));
    let pipeline = api.define(json!({"variables": variables(1), "steps": [filtered]})).await;
    let path = format!("/v1/pipelines/{pipeline}");
    assert_eq!(rig.sync(&pipeline).await, 1);
    api.delete(&format!("{path}/steps/copy")).await.is(204);
    api.post(&format!("{path}/steps"), filtered.clone()).await.is(201);
    assert_eq!(rig.sync(&pipeline).await, 0);
    api.post("/v1/jobs", merged(filtered.clone(), json!({"name": "twin"}))).await.is(201);
    api.put(&format!("{path}/steps/copy"), uses("twin")).await.problem(409, "would_duplicate");

    // The job and the version from before it share one state.
    api.post(&format!("{path}/versions"), json!({"definition": {"variables": variables(1), "steps": [filtered]}}))
        .await
        .is(201);
    api.post(&format!("{path}/steps/copy/save-as-job"), json!({})).await.is(201);
    api.post(&format!("{path}/versions/2/activate"), json!({})).await.is(200);
    let other = api.define(json!({"variables": variables(0), "steps": [uses("copy")]})).await;
    assert_mentions(&failed(&api.run(&other).await), &["another value of \"least\""]);
    api.put("/v1/jobs/copy", merged(copy("id > 5"), json!({"sync_state": "keep"}))).await.is(200);
    assert_mentions(&failed(&api.run(&pipeline).await), &["another `where`"]);
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "1");
}
