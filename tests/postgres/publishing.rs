use crate::support::rig::{MANY, failed, succeeded};
use crate::support::service::launch;
use crate::support::*;

between!(within: Postgres => Postgres;
    grants_and_policies_outlive_both_replacing_modes,
    who_could_insert_can_still_draw_a_serial,
    an_older_snapshot_never_sees_an_empty_table,
    a_waiting_swap_lets_readers_by,
    a_connection_lost_in_the_commit_is_settled_by_the_receipt,
    two_services_truncating_one_table_double_nothing,
    staging_of_a_dead_run_is_swept_and_a_live_one_is_not,
    batch_sizes_and_concurrency_take_effect,
    progress_shows_against_an_estimate,
    keys_that_the_destination_equates_are_refused,
    triggers_neither_leak_nor_hide_rows,
    identities_go_on_from_the_source_and_survive_a_merge,
);

async fn tables(rig: &Rig, rows: u32) {
    rig.both("DROP TABLE IF EXISTS t; CREATE TABLE t (id int, body text)").await;
    rig.fill("t", rows).await;
    rig.destination.run("INSERT INTO t VALUES (0, 'old')").await;
}

async fn until_waiting(database: &Database, event: &str) {
    let waiting = format!(
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND '{event}' IN (wait_event, wait_event_type)"
    );
    eventually("a statement waits", async || !database.rows(&waiting).await.is_empty()).await;
}

async fn grants_and_policies_outlive_both_replacing_modes(rig: Rig) {
    let ((analyst, url), (stranger, _)) = (rig.destination.login().await, rig.destination.login().await);
    for (mode, rows) in [("truncate", 5), ("drop", 5), ("drop", MANY)] {
        tables(&rig, rows).await;
        rig.destination
            .run(&format!(
                "REVOKE ALL ON t FROM {stranger}; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {stranger};
                 GRANT SELECT ON t TO {analyst}; GRANT UPDATE (body) ON t TO {analyst};
                 ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t TO {analyst} USING (id < 3)"
            ))
            .await;
        rig.copy(json!({"write_mode": mode})).await;
        assert_eq!(
            Database::open(Engine::Postgres, &url).await.text("UPDATE t SET body = 'x' RETURNING id").await,
            "1; 2",
            "{mode}"
        );
        assert_eq!(
            rig.destination.text(&format!("SELECT has_table_privilege('{stranger}', 't', 'SELECT')")).await,
            "f"
        );
    }
}

async fn who_could_insert_can_still_draw_a_serial(rig: Rig) {
    let (clerk, url) = rig.destination.login().await;
    rig.both("CREATE TABLE t (id serial, body text); INSERT INTO t (body) VALUES ('first')").await;
    rig.destination.run(&format!("GRANT SELECT, INSERT (body) ON t TO {clerk}")).await;
    rig.copy(json!({"write_mode": "drop"})).await;
    assert_eq!(
        Database::open(Engine::Postgres, &url).await.text("INSERT INTO t (body) VALUES ('x') RETURNING id").await,
        "2"
    );
}

async fn an_older_snapshot_never_sees_an_empty_table(rig: Rig) {
    for (mode, rows, expected) in [("truncate", MANY, 1), ("drop", 5, 5), ("drop", MANY, MANY)] {
        tables(&rig, rows).await;
        let reader = rig.destination.session().await;
        reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
        rig.copy(json!({"write_mode": mode})).await;
        assert_eq!(reader.text("SELECT count(*) FROM t").await, expected.to_string(), "{mode} of {rows}");
        rig.assert_same("SELECT * FROM t ORDER BY id").await;
        rig.assert_no_staging().await;
    }
}

async fn a_waiting_swap_lets_readers_by(rig: Rig) {
    tables(&rig, 5).await;
    let long_reader = rig.destination.session().await;
    long_reader.run("BEGIN; SELECT * FROM t").await;
    let run = rig.api().start(&rig.pipeline(json!({"write_mode": "drop"})).await).await;
    until_waiting(&rig.destination, "Lock").await;
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "1");
    long_reader.run("COMMIT").await;
    succeeded(rig.api().finished(&run).await);
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
}

/// A deferred trigger holds the commit. It lets the cancel request go by, so the commit happens after all.
async fn a_connection_lost_in_the_commit_is_settled_by_the_receipt(rig: Rig) {
    tables(&rig, 1).await;
    rig.destination
        .run(
            "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS
                 $$ BEGIN PERFORM pg_sleep(600); EXCEPTION WHEN query_canceled THEN RETURN NULL; END $$;
             CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION slow()",
        )
        .await;
    let pipeline = rig.pipeline(json!({"write_mode": "append"})).await;
    let run = rig.api().start(&pipeline).await;
    until_waiting(&rig.destination, "PgSleep").await;
    rig.destination.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'").await;
    failed(&rig.api().finished(&run).await);
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "1");

    let run = rig.api().start(&pipeline).await;
    until_waiting(&rig.destination, "PgSleep").await;
    assert_eq!(succeeded(rig.api().cancel(&run).await)["rows_written"], 1);
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "2");
}

/// With a database of its own, so that it knows nothing of the rig's runs. Its pipeline `p` has the one step.
async fn stranger(rig: &Rig, options: Value) -> Service {
    let other = Service::start(Engine::Sqlite, &[]).await;
    other.api.post("/v1/connections", rig.source.connection("source")).await.is(201);
    other.api.post("/v1/connections", rig.destination.connection("destination")).await.is(201);
    other.api.post("/v1/pipelines", json!({"name": "p", "definition": {"steps": [rig::step(options)]}})).await.is(201);
    other
}

async fn two_services_truncating_one_table_double_nothing(rig: Rig) {
    tables(&rig, MANY).await;
    let (blocker, truncate) = (rig.destination.block_writes("t").await, json!({"write_mode": "truncate"}));
    let other = stranger(&rig, truncate.clone()).await;
    let runs =
        [(rig.api(), rig.api().start(&rig.pipeline(truncate).await).await), (&other.api, other.api.start("p").await)];
    for (api, run) in &runs {
        eventually("rows are staged", async || api.peek(run).await["rows_written"] == MANY).await;
    }
    drop(blocker);
    for (api, run) in runs {
        succeeded(api.finished(&run).await);
    }
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
}

async fn staging_of_a_dead_run_is_swept_and_a_live_one_is_not(mut rig: Rig) {
    rig.stalled_run("drop").await;
    let other =
        stranger(&rig, json!({"write_mode": "drop", "tables": [{"query": "SELECT 1 AS one", "into": "small"}]})).await;
    succeeded(other.api.run("p").await);
    assert_eq!(rig.destination.tables().await.len(), 2);

    rig.service.kill();
    eventually("the staging is swept", async || {
        succeeded(other.api.run("p").await);
        rig.destination.tables().await == ["small"]
    })
    .await;
}

async fn batch_sizes_and_concurrency_take_effect(rig: Rig) {
    tables(&rig, 10).await;
    rig.copy(json!({"write_mode": "drop", "write_batch_size": 4, "read_batch_size": 3})).await;
    assert_eq!(rig.destination.text("SELECT count(*) FROM t GROUP BY cmin::text ORDER BY min(id)").await, "4; 4; 2");

    let stalled: Vec<_> =
        (0..5).map(|n| json!({"query": "SELECT 1 AS one FROM pg_sleep(600)", "into": format!("s{n}")})).collect();
    let run =
        rig.api().start(&rig.pipeline(json!({"write_mode": "drop", "tables": stalled, "concurrency": 3})).await).await;
    let statuses = async || pluck(&rig.api().peek(&run).await["steps"][0]["streams"], "status");
    eventually("three streams run", async || statuses().await == ["running", "running", "running", "queued", "queued"])
        .await;
    eventually("three queries run", async || rig.source.busy_sessions().await == 3).await;
    rig.api().cancel(&run).await;
    assert_eq!(statuses().await, ["canceled"; 5]);

    let trickle =
        "SELECT repeat('x', 9000) AS body FROM generate_series(1, 7) UNION ALL SELECT 'never' FROM pg_sleep(600)";
    let run = rig
        .api()
        .start(
            &rig.pipeline(
                json!({"write_mode": "drop", "tables": [{"query": trickle, "into": "s"}], "read_batch_size": 5}),
            )
            .await,
        )
        .await;
    rig.until_staged(&run, 1).await;
    assert_eq!(rig.api().peek(&run).await["rows_read"], 5);
}

async fn progress_shows_against_an_estimate(rig: Rig) {
    tables(&rig, MANY).await;
    rig.source.run("ANALYZE t").await;
    let halting = json!({"name": "t", "where": format!("CASE WHEN id = {} THEN pg_sleep(600)::text END IS NULL OR id > 0", MANY / 2)});
    let run = rig.api().start(&rig.pipeline(json!({"write_mode": "drop", "tables": [halting]})).await).await;
    rig.until_staged(&run, MANY / 4).await;
    let run = rig.api().peek(&run).await;
    assert!(run["rows_estimated"].as_u64().unwrap().abs_diff(MANY.into()) < 1000, "{run}");
    assert!((20.0..55.0).contains(&run["percent_loaded"].as_f64().unwrap()), "{run}");
}

async fn keys_that_the_destination_equates_are_refused(rig: Rig) {
    rig.source.run("CREATE TABLE t (k text PRIMARY KEY, n int); INSERT INTO t VALUES ('k', 1), ('K', 2)").await;
    rig.destination
        .run("CREATE EXTENSION citext; CREATE TABLE t (k citext PRIMARY KEY, n int); INSERT INTO t VALUES ('k', 0)")
        .await;
    assert_mentions(&rig.refusal(json!({"write_mode": "merge"})).await, &["collation"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/run"]
async fn a_frozen_worker_cannot_publish_after_another_took_over() {
    let mut rig = Rig::around(Service::start(Engine::Postgres, &[]).await, Engine::Postgres, Engine::Postgres).await;
    tables(&rig, 5).await;
    let source_lock = rig.source.session().await;
    source_lock.run("BEGIN; LOCK TABLE t").await;
    let run = rig.api().start(&rig.pipeline(json!({"write_mode": "append"})).await).await;
    until_waiting(&rig.source, "Lock").await;
    rig.service.signal("STOP");
    drop(source_lock);

    let (mut successor, url, _) = launch(rig.service.command(&["serve"]), "/docs").await;
    let frozen_url = std::mem::replace(&mut rig.service.api.url, url);
    let taken_over = rig.api().finished(&run).await;
    successor.kill().and(successor.wait()).unwrap();
    succeeded(taken_over);

    rig.service.signal("CONT");
    rig.service.api.url = frozen_url;
    eventually("the frozen worker gives up", async || rig.service.log().matches("the run stopped").count() == 2).await;
    assert_eq!(succeeded(rig.api().peek(&run).await)["rows_written"], 5);
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "6");
}

async fn triggers_neither_leak_nor_hide_rows(rig: Rig) {
    tables(&rig, 1).await;
    let trigger = async |event: &str, body: &str| {
        let function =
            format!("CREATE OR REPLACE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$");
        rig.destination
            .run(&format!(
                "{function}; CREATE OR REPLACE TRIGGER g BEFORE {event} ON t FOR EACH ROW EXECUTE FUNCTION f()"
            ))
            .await;
    };
    let mut errors = Vec::new();
    for body in [
        "RAISE 'bad %', new.body",
        "RAISE check_violation USING message = new.body",
        "PERFORM current_setting(new.body)",
    ] {
        trigger("INSERT", body).await;
        errors.push(rig.refusal(json!({"write_mode": "append"})).await);
    }
    errors.push(
        rig.refusal(
            json!({"write_mode": "drop", "tables": [{"query": "SELECT current_setting(body) FROM t", "into": "q"}]}),
        )
        .await,
    );
    assert!(!format!("{errors:?}{}", rig.service.log()).contains("wide enough"), "{errors:?}");

    trigger("DELETE", "RETURN NULL").await;
    assert_mentions(&rig.refusal(json!({"write_mode": "truncate"})).await, &["kept old rows"]);
    trigger("INSERT", "RETURN NULL").await;
    assert_mentions(&rig.api().warnings(&rig.copy(json!({"write_mode": "append"})).await).await, &["diverted 1 rows"]);
    rig.destination.run("CREATE PUBLICATION downstream FOR TABLE t").await;
    assert_mentions(
        &rig.api().warnings(&rig.copy(json!({"write_mode": "drop"})).await).await,
        &["trigger \"g\"", "downstream"],
    );
}

async fn identities_go_on_from_the_source_and_survive_a_merge(rig: Rig) {
    rig.source
        .run("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY (START 5000), code text PRIMARY KEY, v int)")
        .await;
    rig.source.run("INSERT INTO t (code) VALUES ('a'), ('gone'); DELETE FROM t WHERE code = 'gone'").await;
    for _ in 0..2 {
        rig.copy(json!({"write_mode": "merge"})).await;
    }
    assert_eq!(rig.destination.text("INSERT INTO t (code) VALUES ('b') RETURNING id").await, "5002");
    rig.source.run("UPDATE t SET id = DEFAULT").await;
    assert_mentions(&rig.refusal(json!({"write_mode": "merge"})).await, &["column \"id\""]);
}
