//! All or nothing, under failures, cancels and kills.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::rig::{MANY, failed, succeeded};
use crate::support::*;

on_each_engine!(
    a_polling_reader_sees_the_old_rows_or_the_new,
    a_cancel_stops_the_queries_and_leaves_the_old_rows,
    a_kill_while_staging_leaves_the_old_rows,
    a_kill_while_publishing_doubles_nothing,
    a_kill_after_the_commit_doubles_nothing,
    random_kills_keep_each_group_whole,
    wide_rows_stay_within_the_memory_budget,
);

const TABLE: &str = "CREATE TABLE t (id integer, body text)";
const DEFAULT_BUDGET_MB: u64 = 96;
const COUNT: &str = "SELECT count(*) FROM t";

async fn with_an_old_row(rig: &Rig) {
    rig.destination.run(&format!("{TABLE}; INSERT INTO t VALUES (0, 'old')")).await;
}

async fn a_polling_reader_sees_the_old_rows_or_the_new(rig: Rig) {
    rig.source.run(TABLE).await;
    rig.fill("t", MANY).await;
    rig.destination
        .run(&format!("CREATE TABLE t (id integer CHECK (id < {MANY}), body text); INSERT INTO t VALUES (0, 'old')"))
        .await;
    // The first load's last row breaks the constraint.
    for (mode, rows, counts) in [
        ("truncate", MANY, [1, 1]),
        ("truncate", MANY - 1, [1, MANY - 1]),
        ("drop", MANY, [MANY - 1, MANY]),
        ("drop", 5, [MANY, 5]),
    ] {
        let pipeline = rig
            .pipeline(json!({"write_mode": mode, "tables": [{"name": "t", "where": format!("id <= {rows}")}]}))
            .await;
        let mut seen = BTreeSet::from([rig.destination.text(COUNT).await]);
        let api = rig.api().clone();
        let running = tokio::spawn(async move { api.run(&pipeline).await });
        while !running.is_finished() {
            seen.insert(rig.destination.text(COUNT).await);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        seen.insert(rig.destination.text(COUNT).await);
        assert_eq!(seen, BTreeSet::from(counts.map(|count| count.to_string())), "{mode}: {}", running.await.unwrap());
    }
    rig.assert_no_staging().await;
}

async fn a_cancel_stops_the_queries_and_leaves_the_old_rows(rig: Rig) {
    with_an_old_row(&rig).await;
    let run = rig.stalled_run("truncate").await;
    rig.destination.run("UPDATE t SET body = 'still writable'").await;
    let run = rig.api().cancel(&run).await;
    assert_eq!((&run["status"], &run["rows_written"]), (&json!("canceled"), &json!(0)));
    assert_eq!(rig.destination.text("SELECT * FROM t").await, "0|still writable");
    rig.assert_no_staging().await;
    eventually("the queries stop", async || {
        rig.source.busy_sessions().await + rig.destination.busy_sessions().await == 0
    })
    .await;
}

/// The run stalls each time, so this also shows that a run which keeps dying is given up.
async fn a_kill_while_staging_leaves_the_old_rows(mut rig: Rig) {
    with_an_old_row(&rig).await;
    let run = rig.stalled_run("drop").await;
    for interruptions in 1..=4 {
        rig.service.kill();
        assert_eq!(rig.destination.text(COUNT).await, "1");
        rig.service.restart().await;
        eventually("the run is claimed again", async || rig.api().peek(&run).await["interruptions"] == interruptions)
            .await;
    }
    assert_mentions(&failed(&rig.api().finished(&run).await), &["more than 3 times"]);
    assert_eq!(rig.destination.text(COUNT).await, "1");
    rig.assert_no_staging().await;
}

/// Starts an append that can't publish until the returned session is dropped.
async fn held_append(rig: &Rig) -> (String, Database) {
    with_an_old_row(rig).await;
    rig.source.run(TABLE).await;
    rig.fill("t", MANY).await;
    let blocker = rig.destination.block_writes("t").await;
    let run = rig.api().start(&rig.pipeline(json!({"write_mode": "append"})).await).await;
    // A lock on the whole database already holds up the claim.
    rig.until_staged(&run, if rig.destination.engine.has_one_writer() { 0 } else { MANY }).await;
    eventually("the stream is planned", async || rig.api().peek(&run).await["steps"][0]["streams"][0].is_object())
        .await;
    (run, blocker)
}

async fn assert_appended_once(rig: &Rig, run: &str) -> Value {
    let run = succeeded(rig.api().finished(run).await);
    assert_eq!((&run["rows_written"], &run["interruptions"]), (&json!(MANY), &json!(1)));
    assert_eq!(rig.destination.text(COUNT).await, (MANY + 1).to_string());
    rig.assert_no_staging().await;
    rig.api().get(&format!("/v1/runs/{}/logs", text(&run["id"]))).await.is(200)
}

async fn a_kill_while_publishing_doubles_nothing(mut rig: Rig) {
    let (run, blocker) = held_append(&rig).await;
    rig.service.kill();
    drop(blocker);
    assert_eq!(rig.destination.text(COUNT).await, "1");
    rig.service.restart().await;
    assert_appended_once(&rig, &run).await;
}

async fn a_kill_after_the_commit_doubles_nothing(mut rig: Rig) {
    let (run, blocker) = held_append(&rig).await;
    let cannot_record = rig.service.store().await.block_writes("runs").await;
    drop(blocker);
    eventually("the rows are published", async || rig.destination.text(COUNT).await != "1").await;
    rig.service.kill();
    drop(cannot_record);
    rig.service.restart().await;
    assert_mentions(&assert_appended_once(&rig, &run).await, &["published before the interruption"]);
}

async fn random_kills_keep_each_group_whole(mut rig: Rig) {
    rig.source.run("CREATE TABLE parent (id integer PRIMARY KEY, body text, round integer DEFAULT 0)").await;
    rig.source.run("CREATE TABLE child (id integer PRIMARY KEY, body text, round integer DEFAULT 0, FOREIGN KEY (id) REFERENCES parent (id))").await;
    rig.source.run(TABLE).await;
    for table in ["parent", "child", "t"] {
        rig.fill(table, MANY / 2 + 5000).await;
    }
    let rows = MANY / 2 + 5000;
    let mut pipelines = Vec::new();
    for mode in ["drop", "truncate", "merge"] {
        pipelines.push(
            rig.pipeline(json!({"write_mode": mode, "tables": ["*", {"name": "t", "write_mode": "append"}]})).await,
        );
    }
    let started = Instant::now();
    succeeded(rig.api().run(&pipelines[0]).await);
    let (span, mut random) = (started.elapsed(), TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]));

    let state = "SELECT count(*), min(round), max(round) FROM (SELECT round FROM parent UNION ALL SELECT round FROM child) both_tables";
    let whole = |round: u32| format!("{}|{round}|{round}", rows * 2);
    for round in 1..=9 {
        rig.source.run(&format!("UPDATE parent SET round = {round}; UPDATE child SET round = {round}")).await;
        let run = rig.api().start(&pipelines[round as usize % 3]).await;
        tokio::time::sleep(span * (random.next_u32() % 130) / 100).await;
        rig.service.kill();
        let (group, appended) = (rig.destination.text(state).await, rig.destination.text(COUNT).await);
        assert!([whole(round - 1), whole(round)].contains(&group), "round {round}: {group}");
        assert!([rows * round, rows * (round + 1)].contains(&appended.parse().unwrap()), "round {round}: {appended}");

        rig.service.restart().await;
        assert_eq!(succeeded(rig.api().finished(&run).await)["rows_written"], rows * 3);
        assert_eq!(rig.destination.text(state).await, whole(round));
        assert_eq!(rig.destination.text(COUNT).await, (rows * (round + 1)).to_string());
        assert_eq!(rig.destination.tables().await, ["child", "parent", "t"]);
    }
}

async fn wide_rows_stay_within_the_memory_budget(rig: Rig) {
    rig.source.run(&format!("CREATE TABLE one AS SELECT '{}' AS body", "wide".repeat(500_000))).await;
    let query = format!("SELECT n, body FROM one, {}", rig.source.series(60));
    let tables: Vec<_> = (0..4).map(|copy| json!({"query": query, "into": format!("t{copy}")})).collect();
    let idle = rig.service.peak_megabytes();
    rig.copy(json!({"write_mode": "drop", "tables": tables})).await;
    assert_eq!(rig.destination.text("SELECT count(*), min(length(body)) FROM t3").await, "60|2000000");
    if let Some((idle, peak)) = idle.zip(rig.service.peak_megabytes()) {
        assert!(peak < 170 && peak < idle + DEFAULT_BUDGET_MB, "480 MB of rows took it from {idle} to {peak} MB");
    }
}
