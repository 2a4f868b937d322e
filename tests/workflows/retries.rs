use super::*;
use crate::support::rig::{failed, step, succeeded};

on_each_store!(a_retry_goes_on_from_what_failed);
between!(postgres: Postgres => Postgres; a_passing_fault_repeats_only_what_did_not_commit);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn only_passing_faults_are_tried_again() {
    let (rig, mock) = new_shop().await;
    let patient = |name: &str| merged(call(name), json!({"retries": 2, "retry_delay": 0, "body": {}}));
    mock.answer("/flaky", &[("503", ""), ("429\nRetry-After: 1", ""), ("200", "")]);
    let run = succeeded(rig.api().run_steps(json!([patient("flaky")])).await);
    assert_eq!((&run["steps"][0]["attempts"], mock.calls("/flaky")), (&json!(3), 3));
    assert_mentions(
        &rig.api().warnings(&run).await,
        &["attempt 1 failed", "503", "attempt 2 failed", "the next is in 1s"],
    );
    assert!(
        mock.heard().iter().all(|heard| heard.headers["idempotency-key"] == mock.heard()[0].headers["idempotency-key"])
    );

    for (path, status, calls) in [("down", "503", 3), ("wrong", "400", 1)] {
        mock.answer(&format!("/{path}"), &[(status, "")]);
        assert_mentions(&failed(&rig.api().run_steps(json!([patient(path)])).await), &[status]);
        assert_eq!(mock.calls(&format!("/{path}")), calls);
    }
    let broken = merged(sql("broken", "SELECT * FROM missing"), json!({"retries": 2}));
    assert_eq!(rig.api().run_steps(json!([broken])).await["steps"][0]["attempts"], 1);
}

async fn a_passing_fault_repeats_only_what_did_not_commit(rig: Rig) {
    // While the lock is held, a read of the view ends its own session.
    let flaky = "CREATE TABLE a (id int); INSERT INTO a VALUES (1);
                 CREATE VIEW b AS SELECT id FROM a WHERE CASE WHEN pg_try_advisory_xact_lock_shared(1) THEN true
                                                              ELSE pg_terminate_backend(pg_backend_pid()) AND pg_sleep(5) IS NULL END";
    rig.source.run(flaky).await;
    rig.source.run("SELECT pg_advisory_lock(1)").await;
    let copy = step(json!({"write_mode": "append", "tables": ["a", "b"], "retries": 10}));
    let run = rig.api().start(&rig.api().define(json!({"steps": [copy]})).await).await;
    eventually("an attempt has failed", async || {
        rig.api().warnings(&json!({"id": run})).await.contains("attempt 1 failed")
    })
    .await;
    rig.source.run("SELECT pg_advisory_unlock(1)").await;
    assert_eq!(succeeded(rig.api().finished(&run).await)["rows_written"], 2);
    assert_eq!(rig.destination.text("SELECT (SELECT count(*) FROM a) || ' ' || (SELECT count(*) FROM b)").await, "1 1");
}

async fn a_retry_goes_on_from_what_failed(service: Service) {
    let (rig, mock) = shop(service).await;
    let api = rig.api();
    let report = merged(
        call("report"),
        json!({"body": ["{pipeline:n}", "{pipeline:given}", "{pipeline:runstartdate}", "{pipeline:copy.rows_written}"]}),
    );
    let steps = json!([
        set("s", json!({"n": "random()"})),
        step(json!({"write_mode": "append", "tables": ["t", "late"]})),
        report
    ]);
    let pipeline =
        api.define(json!({"variables": {"given": {"default": "a", "overridable": true}}, "steps": steps})).await;
    let first = api.run_with(&pipeline, json!({"given": "b"})).await.is(201);
    assert_eq!(statuses(&first), "s:succeeded copy:failed report:skipped");

    // An edit does not change what the retry does.
    api.delete(&format!("/v1/pipelines/{pipeline}/steps/report")).await.is(204);
    let second = api.retry(&first).await.is(201);
    assert_eq!(
        (&second["status"], &second["trigger"], &second["retry_of"]),
        (&json!("failed"), &json!("retry"), &first["id"])
    );
    assert_eq!(api.retry(&first).await.problem(409, "already_retried")["run_id"], second["id"]);

    rig.source.run("CREATE TABLE late (id); INSERT INTO late VALUES (1)").await;
    let once = api.with_header("idempotency-key", "k");
    let third = succeeded(once.retry(&second).await.is(201));
    assert_eq!(once.retry(&second).await.is(201)["id"], third["id"]);
    assert_eq!(pluck(&third["steps"], "carried_over"), ["true", "false", "false"]);
    assert_eq!((&third["rows_written"], rig.destination.text("SELECT count(*) FROM t").await), (&json!(1), "2".into()));
    let sent: Value = serde_json::from_str(&mock.heard().last().unwrap().body).unwrap();
    assert_eq!(sent, json!([first["steps"][0]["outputs"]["n"], "b", first["started_at"], 3]));
    api.retry(&third).await.problem(409, "wrong_status");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_retry_is_refused_once_its_streams_have_other_settings() {
    let (rig, mock) = new_shop().await;
    mock.answer("/gate", &[("404", ""), ("200", "")]);
    let copy =
        |cursor: &str| step(json!({"write_mode": "merge", "mode": "incremental", "cursor": cursor, "tables": ["t"]}));
    let pipeline = rig.api().define(json!({"steps": [call("gate"), copy("c")]})).await;
    let first = rig.api().run(&pipeline).await;
    rig.api().put(&format!("/v1/pipelines/{pipeline}/steps/copy"), copy("id")).await.is(200);
    rig.sync(&pipeline).await;
    assert_mentions(&rig.api().retry(&first).await.problem(409, "wrong_status")["detail"], &["sync state", "t"]);
}
