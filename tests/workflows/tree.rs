use super::*;
use crate::support::rig::{failed, step, succeeded};

on_each_store!(
    branches_run_at_once_and_the_next_step_waits_for_all,
    a_failure_cancels_the_other_branches,
    without_stop_on_error_everything_goes_on,
    a_kill_resumes_each_branch_and_repeats_no_post,
);
on_each_server!(a_canceled_branch_has_stopped_on_its_server);

async fn branches_run_at_once_and_the_next_step_waits_for_all(service: Service) {
    let (rig, mock) = shop(service).await;
    mock.hold("/a");
    mock.hold("/c");
    let both = parallel("both", json!([[call("a"), call("b")], [parallel("inner", json!([[call("c")], []]))]]));
    let run = rig.api().start(&rig.api().define(json!({"steps": [both, call("last")]})).await).await;
    mock.until_called("/a").await;
    mock.until_called("/c").await;
    mock.release("/a");
    until_status(rig.api(), &run, "b", "succeeded").await;
    let waiting = rig.api().peek(&run).await;
    assert_eq!(statuses(&waiting), "both:running a:succeeded b:succeeded inner:running c:running last:queued");
    assert_eq!(pluck(&waiting["steps"], "parent"), ["null", "both", "both", "both", "inner", "null"]);
    assert_eq!(pluck(&waiting["steps"], "branch"), ["null", "0", "0", "1", "0", "null"]);
    mock.release("/c");
    succeeded(rig.api().finished(&run).await);
    assert_eq!(mock.heard().last().unwrap().line, "GET /last");
}

async fn a_failure_cancels_the_other_branches(service: Service) {
    let (rig, mock) = shop(service).await;
    mock.answer("/bad", &[("404", "")]);
    mock.hold("/slow");
    let both = parallel("both", json!([[call("bad"), call("a")], [call("slow"), call("b")]]));
    let run = rig.api().run_steps(json!([both, call("last")])).await;
    assert_mentions(&failed(&run), &["step \"bad\"", "404"]);
    assert_eq!(statuses(&run), "both:failed bad:failed a:skipped slow:canceled b:skipped last:skipped");

    // A `parallel` step that does not stop keeps a failure to its own branches.
    let stopping = merged(call("bad"), json!({"stop_on_error": true}));
    let both = merged(parallel("both", json!([[stopping], [call("slow")]])), json!({"stop_on_error": false}));
    assert_eq!(
        statuses(&rig.api().run_steps(json!([both, call("last")])).await),
        "both:failed bad:failed slow:canceled last:succeeded"
    );
}

async fn without_stop_on_error_everything_goes_on(service: Service) {
    let (rig, mock) = shop(service).await;
    mock.answer("/bad", &[("404", "")]);
    let lenient = json!({"stop_on_error": false});
    let both = |bad: Value| parallel("both", json!([[bad, call("a")], [call("b")]]));
    let definitions = [
        json!({"steps": [both(merged(call("bad"), lenient.clone())), call("last")]}),
        json!({"steps": [merged(both(call("bad")), lenient.clone()), call("last")]}),
        json!({"steps": [both(call("bad")), call("last")], "stop_on_error": false}),
    ];
    for definition in definitions {
        let run = rig.api().run(&rig.api().define(definition).await).await;
        assert_mentions(&failed(&run), &["step \"bad\""]);
        assert_eq!(statuses(&run), "both:failed bad:failed a:succeeded b:succeeded last:succeeded");
    }
}

async fn a_canceled_branch_has_stopped_on_its_server(rig: Rig) {
    let mock = Mock::beside(rig.api()).await;
    mock.answer("/bad", &[("404", "")]);
    mock.hold("/bad");
    rig.destination.run("CREATE TABLE t (id integer)").await;
    let sleep = if rig.destination.engine.is_mysql() { "SLEEP" } else { "pg_sleep" };
    let slow = sql("slow", &format!("INSERT INTO t VALUES (1); SELECT {sleep}(3600)"));
    let run = rig
        .api()
        .start(&rig.api().define(json!({"steps": [parallel("both", json!([[call("bad")], [slow]]))]})).await)
        .await;
    until_status(rig.api(), &run, "slow", "running").await;
    eventually("the statement runs", async || rig.destination.busy_sessions().await == 1).await;
    mock.release("/bad");
    assert_eq!(statuses(&rig.api().finished(&run).await), "both:failed bad:failed slow:canceled");
    eventually("the statement has gone", async || rig.destination.busy_sessions().await == 0).await;
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "0");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn conditions_skip_steps_and_fail_no_run() {
    let (rig, mock) = new_shop().await;
    let when = |step: Value, condition: &str| merged(step, json!({"when": condition}));
    let steps = json!([
        step(json!({"write_mode": "drop"})),
        when(call("some"), "{pipeline:copy.rows_written} > 1"),
        when(parallel("none", json!([[call("a")], [call("b")]])), "{pipeline:copy.rows_written} = 0"),
        when(call("unknown"), "NULL"),
    ]);
    let run = succeeded(rig.api().run_steps(steps).await);
    assert_eq!(statuses(&run), "copy:succeeded some:succeeded none:skipped a:skipped b:skipped unknown:skipped");
    assert_eq!(mock.heard().len(), 1);

    let run = rig.api().run_steps(json!([set("s", json!({"n": "1"})), when(call("a"), "{pipeline:n}")])).await;
    assert_mentions(&failed(&run), &["step \"a\"", "`when`", "true or false"]);
    assert_mentions(
        &rig.api().faults_of(json!({"steps": [when(call("a"), "n > 1")]})).await,
        &["/steps/0/when", "{pipeline:name}"],
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_timeout_fails_its_step() {
    let (rig, mock) = new_shop().await;
    mock.hold("/slow");
    let run = rig.api().run_steps(json!([merged(call("slow"), json!({"timeout": 1})), call("last")])).await;
    assert_mentions(&failed(&run), &["step \"slow\"", "timed out after 1 second"]);
    let both = merged(parallel("both", json!([[call("slow")]])), json!({"timeout": 1}));
    let run = rig.api().run_steps(json!([both, call("last")])).await;
    assert_mentions(&failed(&run), &["step \"both\"", "timed out"]);
    assert_eq!(statuses(&run), "both:failed slow:canceled last:skipped");

    let stalled = step(json!({"write_mode": "drop", "tables": [rig.source.stalling("t", 2)], "timeout": 1}));
    assert_mentions(&failed(&rig.api().run_steps(json!([stalled])).await), &["timed out"]);
    assert!(rig.destination.tables().await.is_empty());
}

async fn a_kill_resumes_each_branch_and_repeats_no_post(service: Service) {
    let (mut rig, mock) = shop(service).await;
    mock.hold("/get");
    mock.hold("/post");
    let (post, get) =
        (merged(call("post"), json!({"body": {}})), merged(call("get"), json!({"query": {"n": "{pipeline:n}"}})));
    let both = parallel("both", json!([[step(json!({"write_mode": "append"})), get], [post]]));
    let steps = json!([set("s", json!({"n": "random()"})), both]);
    let run = rig.api().start(&rig.api().define(json!({"steps": steps, "stop_on_error": false})).await).await;
    mock.until_called("/get").await;
    mock.until_called("/post").await;
    rig.service.kill();
    mock.release("/get");
    mock.release("/post");
    rig.service.restart().await;

    let run = rig.api().finished(&run).await;
    assert_mentions(&failed(&run), &["step \"post\"", "whether it took effect is unknown"]);
    assert_eq!(statuses(&run), "s:succeeded both:failed copy:succeeded get:succeeded post:failed");
    let gets: Vec<_> =
        mock.heard().into_iter().filter(|heard| heard.line.starts_with("GET")).map(|heard| heard.line).collect();
    assert_eq!((mock.calls("/post"), gets.len(), &gets[0]), (1, 2, &gets[1]));
    succeeded(rig.api().retry(&run).await.is(201));
    assert_eq!((mock.calls("/post"), rig.destination.text("SELECT count(*) FROM t").await), (2, "2".into()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cancel_stops_every_branch_and_a_stop_of_the_service_hands_them_back() {
    let (mut rig, mock) = shop(Service::start(Engine::Sqlite, &[("ACEQUIA_DRAIN_SECONDS", "0")]).await).await;
    mock.hold("/slow");
    let steps = json!([parallel("both", json!([[call("slow")], [call("quick")]])), call("last")]);
    let pipeline = rig.api().define(json!({"steps": steps})).await;
    let run = rig.api().start(&pipeline).await;
    until_status(rig.api(), &run, "quick", "succeeded").await;
    let canceled = rig.api().cancel(&run).await;
    assert_eq!(
        (text(&canceled["status"]), &*statuses(&canceled)),
        ("canceled", "both:canceled slow:canceled quick:succeeded last:skipped")
    );

    let run = rig.api().start(&pipeline).await;
    until_status(rig.api(), &run, "quick", "succeeded").await;
    rig.service.signal("TERM");
    rig.service.exited().await;
    mock.release("/slow");
    rig.service.restart().await;
    succeeded(rig.api().finished(&run).await);
    assert_eq!((mock.calls("/quick"), mock.calls("/last")), (2, 1));
}
