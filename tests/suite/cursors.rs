//! An incremental stream loses no row and delivers none twice.

use crate::support::rig::{MANY, failed, succeeded};
use crate::support::*;

in_each_direction!(ties_nulls_and_microseconds_arrive_once);
on_each_engine!(
    every_kind_of_cursor_goes_on_from_its_floor,
    identical_rows_without_a_key_are_counted,
    a_row_dated_in_the_future_hides_nothing,
    a_limit_leaves_the_rest_for_the_next_run,
    a_large_tie_is_kept_in_the_ledger,
    a_table_that_has_gone_is_loaded_whole,
    append_keeps_each_version_of_a_row,
    a_kill_after_the_commit_leaves_no_gap_and_no_duplicate,
    what_cannot_be_followed_is_refused,
    the_highest_cursor_of_a_key_wins_across_runs,
    rows_may_trade_unique_values,
    append_doubles_no_row_that_came_another_way,
);
mod on_servers {
    use super::*;

    on_each_server!(
        a_late_commit_arrives_once_with_a_read_only_login,
        instants_are_followed_in_any_zone,
        a_lost_checkpoint_does_not_double_rows,
    );
}
between!(spellings: Sqlite => Sqlite; times_are_compared_by_value_however_they_are_spelled);
between!(zero_dates: Mariadb => Postgres; zero_dates_count_as_null_cursors);
between!(own_types: Postgres => Postgres; rows_of_local_types_are_known_again, a_small_change_is_merged_into_a_large_table);

const IDS: &str = "SELECT id FROM t ORDER BY id";

async fn with_times(rig: &Rig) {
    rig.source
        .run(&format!("CREATE TABLE t (id integer PRIMARY KEY, c {} NULL, v integer)", rig.source.micros()))
        .await;
}

async fn ties_nulls_and_microseconds_arrive_once(rig: Rig) {
    with_times(&rig).await;
    rig.source
        .run("INSERT INTO t (id, c) VALUES (5, '2026-01-01 10:00:00.000001'), (6, '2020-01-01 00:00:00'), (7, NULL)")
        .await;
    let (append, merge) =
        (rig.incremental("append", json!({})).await, rig.incremental("merge", json!({"into": "m"})).await);
    let sync = async || (rig.sync(&append).await, rig.sync(&merge).await);
    assert_eq!((sync().await, sync().await), ((3, 3), (0, 0)));
    for row in
        ["1, '2026-01-01 10:00:00.000001'", "2, NULL", "3, '2026-01-01 10:00:00.000002'", "4, '2026-01-01 10:00:00'"]
    {
        rig.source.run(&format!("INSERT INTO t (id, c) VALUES ({row})")).await;
        assert_eq!((sync().await, sync().await), ((1, 1), (0, 0)), "{row}");
    }
    rig.assert_same(IDS).await;

    // A change that the cursor is too coarse to show, and its undoing.
    for value in ["1", "NULL"] {
        rig.source.run(&format!("UPDATE t SET v = {value} WHERE id IN (2, 3)")).await;
        assert_eq!(rig.sync(&merge).await, 2);
        assert_eq!(
            rig.destination.text("SELECT id, v FROM m ORDER BY id").await,
            rig.source.text("SELECT id, v FROM t ORDER BY id").await
        );
    }
    assert_eq!(rig.sync_state(&merge).await["streams"][0]["cursor"], "2026-01-01 10:00:00.000002");
}

async fn every_kind_of_cursor_goes_on_from_its_floor(rig: Rig) {
    let mut cases = vec![
        ("date", ["'2025-12-01'", "'2026-01-01'", "'2026-02-01'", "'2026-02-02'"], json!("2026-01-01"), "2026-02-01"),
        (
            "timestamp",
            ["'2025-12-01 00:00:00'", "'2026-01-01 00:00:00'", "'2026-02-01 10:00:00'", "'2026-02-01 10:00:01'"],
            json!("2026-01-01T00:00:00Z"),
            "2026-02-01 10:00:00",
        ),
        ("bigint", ["-9", "-5", "9223372036854775806", "9223372036854775807"], json!(-5), "9223372036854775806"),
    ];
    if rig.source.engine.enforces_types() {
        let values = ["1", "50000", "18446744073709551613", "18446744073709551614"];
        cases.push((
            if rig.source.engine.is_mysql() { "bigint unsigned" } else { "decimal(20,0)" },
            values,
            json!("2"),
            "18446744073709551613",
        ));
    }
    for (kind, [early, first, second, third], start, reached) in cases {
        rig.both("DROP TABLE IF EXISTS t").await;
        rig.source.run(&format!(r#"CREATE TABLE t (id integer PRIMARY KEY, "a""b c" {kind}); INSERT INTO t VALUES (0, {early}), (1, {first}), (2, {second})"#)).await;
        let pipeline = rig.incremental("merge", json!({"cursor": "a\"b c", "start": start, "lookback": 0})).await;
        assert_eq!(rig.sync(&pipeline).await, 2, "{kind}");
        let state = &rig.sync_state(&pipeline).await["streams"][0];
        assert!(state["cursor"] == reached || kind.starts_with("decimal"), "{state}");
        // Another test's write may hold the floor of a MySQL server back for a moment.
        eventually("the floor rises", async || {
            assert_eq!(rig.sync(&pipeline).await, 0, "{kind}");
            rig.sync_state(&pipeline).await["streams"][0]["next_read_from"] == reached
        })
        .await;
        // The rows below the floor are not read, so a change that does not move the cursor goes unseen.
        rig.source
            .run(&format!("UPDATE t SET id = 9 WHERE id = 1; INSERT INTO t VALUES (3, {second}), (4, {third})"))
            .await;
        assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (2, 0), "{kind}");
        assert_eq!(rig.destination.text(IDS).await, "1; 2; 3; 4", "{kind}");
    }
}

async fn identical_rows_without_a_key_are_counted(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer, c integer)").await;
    let pipeline = rig.incremental("append", json!({})).await;
    assert_eq!(rig.sync(&pipeline).await, 0);
    for _ in 0..3 {
        rig.source.run("INSERT INTO t VALUES (1, 7), (1, 7), (1, NULL), (NULL, NULL)").await;
        assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (4, 0));
    }
    rig.assert_same("SELECT id, c, count(*) FROM t GROUP BY id, c ORDER BY id, c").await;
}

async fn a_row_dated_in_the_future_hides_nothing(rig: Rig) {
    with_times(&rig).await;
    rig.source.run("INSERT INTO t (id, c) VALUES (1, '2020-01-01 00:00:00'), (2, '2099-01-01 00:00:00')").await;
    let pipeline = rig.incremental("append", json!({})).await;
    assert_eq!(rig.sync(&pipeline).await, 2);
    rig.source.run("INSERT INTO t (id, c) VALUES (3, '2021-01-01 00:00:00')").await;
    assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (1, 0));
    rig.assert_same(IDS).await;
}

async fn a_limit_leaves_the_rest_for_the_next_run(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, c integer)").await;
    let cursor = "CASE WHEN n % 9 = 0 THEN NULL WHEN n < 30 THEN 5 ELSE 1000000 - n * 20000 END";
    rig.source.run(&format!("INSERT INTO t SELECT n, {cursor} FROM {}", rig.source.series(45))).await;
    let pipeline = rig.incremental("append", json!({"limit": 7, "lookback": 0})).await;
    let mut written = Vec::new();
    for _ in 0..8 {
        written.push(rig.sync(&pipeline).await);
    }
    assert_eq!(written, [7, 7, 7, 7, 7, 7, 3, 0]);
    rig.assert_same(IDS).await;

    let full = json!({"write_mode": "drop", "tables": [{"name": "t", "into": "some", "limit": 4}]});
    assert_eq!(rig.copy(full).await["rows_written"], 4);
}

async fn a_large_tie_is_kept_in_the_ledger(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, body text, c integer DEFAULT 1)").await;
    rig.fill("t", MANY).await;
    let pipeline = rig.incremental("append", json!({})).await;
    assert_eq!(rig.sync(&pipeline).await, u64::from(MANY));
    rig.source.run("INSERT INTO t (id) VALUES (0)").await;
    assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (1, 0));

    rig.destination.run("DELETE FROM _acequia_ledger WHERE part = 1").await;
    assert_mentions(&failed(&rig.api().run(&pipeline).await), &["ledger", "reset"]);
    rig.assert_same("SELECT count(*), sum(id) FROM t").await;
}

async fn a_table_that_has_gone_is_loaded_whole(rig: Rig) {
    rig.source
        .run("CREATE TABLE t (id integer PRIMARY KEY, c integer); INSERT INTO t VALUES (1, 1), (2, 900000)")
        .await;
    for mode in ["append", "merge"] {
        let pipeline = rig.incremental(mode, json!({})).await;
        for _ in 0..2 {
            assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (2, 0));
            rig.destination.run("DROP TABLE t").await;
        }
    }
}

async fn append_keeps_each_version_of_a_row(rig: Rig) {
    rig.source
        .run("CREATE TABLE t (id integer PRIMARY KEY, c integer, v integer UNIQUE); INSERT INTO t VALUES (1, 1, 1)")
        .await;
    let by_change = rig.incremental("append", json!({})).await;
    let by_id = rig.incremental("append", json!({"cursor": "id", "into": "firsts"})).await;
    rig.destination
        .run("CREATE TABLE known (id integer PRIMARY KEY, c integer, v integer); INSERT INTO known VALUES (1, 0, 0)")
        .await;
    let updating = rig.incremental("update", json!({"into": "known"})).await;
    for change in ["SELECT 1", "UPDATE t SET c = 2; INSERT INTO t VALUES (2, 2, 2)"] {
        rig.source.run(change).await;
        for pipeline in [&by_change, &by_id, &updating] {
            rig.sync(pipeline).await;
        }
    }
    assert_eq!(rig.destination.text("SELECT id, c FROM t ORDER BY id, c").await, "1|1; 1|2; 2|2");
    assert_eq!(rig.destination.text("SELECT id, c FROM firsts ORDER BY id").await, "1|1; 2|2");
    assert_eq!(rig.destination.text("SELECT id, c FROM known").await, "1|2");
    assert!(rig.destination.attempt("INSERT INTO firsts (id) VALUES (1)").await.is_err());
}

async fn a_kill_after_the_commit_leaves_no_gap_and_no_duplicate(mut rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer, c integer); INSERT INTO t VALUES (1, 1)").await;
    let pipeline = rig.incremental("append", json!({})).await;
    rig.sync(&pipeline).await;
    rig.source.run("INSERT INTO t VALUES (2, 2)").await;

    let blocker = rig.destination.block_writes("t").await;
    let run = rig.api().start(&pipeline).await;
    eventually("the stream is planned", async || rig.api().peek(&run).await["steps"][0]["streams"][0].is_object())
        .await;
    let cannot_record = rig.service.store().await.block_writes("runs").await;
    drop(blocker);
    eventually("the row is published", async || rig.destination.text(IDS).await == "1; 2").await;
    rig.service.kill();
    drop(cannot_record);
    rig.source.run("INSERT INTO t VALUES (3, 2)").await;
    rig.service.restart().await;

    assert_eq!(succeeded(rig.api().finished(&run).await)["rows_written"], 1);
    let state = &rig.sync_state(&pipeline).await["streams"][0];
    assert_eq!((&state["cursor"], &state["last_run_id"]), (&json!("2"), &json!(run)));
    assert_eq!(rig.sync(&pipeline).await, 1);
    rig.assert_same(IDS).await;
}

async fn what_cannot_be_followed_is_refused(rig: Rig) {
    rig.source
        .run("CREATE TABLE t (id integer PRIMARY KEY, c integer, word varchar(9)); INSERT INTO t VALUES (1, 1, 'a')")
        .await;
    let cases = [
        (json!({"cursor": "word"}), ["\"word\"", "cursor"]),
        (json!({"cursor": "nothing"}), ["\"nothing\"", "cursor"]),
        (json!({"start": "2026-01-01"}), ["`start`", "integer"]),
        (
            json!({"name": null, "query": "SELECT * FROM t ORDER BY c DESC LIMIT 5", "into": "t"}),
            ["query's own limit", "`limit`"],
        ),
    ];
    for (options, parts) in cases {
        assert_mentions(&failed(&rig.api().run(&rig.incremental("append", options).await).await), &parts);
    }
    let query =
        json!({"name": null, "query": "SELECT id, c + 1 AS c FROM t", "into": "t", "key": ["id"], "where": "id < 3"});
    let pipeline = rig.incremental("merge", query).await;
    assert_eq!(rig.sync(&pipeline).await, 1);
    rig.source.run("INSERT INTO t VALUES (2, 1, 'b'), (3, 1, 'c')").await;
    assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (1, 0));
}

/// With no look-back, only the tracking of open transactions can save the row.
async fn a_late_commit_arrives_once_with_a_read_only_login(rig: Rig) {
    with_times(&rig).await;
    let (login, url) = rig.source.login().await;
    rig.source.run(&rig.source.engine.least_grants(false, rig.source.name(), &login)).await;
    rig.api().patch("/v1/connections/source", json!({"url": url})).await.is(200);
    let insert = |id: u32| format!("INSERT INTO t (id, c) VALUES ({id}, {})", rig.source.now());
    let options = [
        json!({"into": "a"}),
        json!({"into": "b", "lookback": 0}),
        json!({"into": "c", "lookback": 0, "cursor": "id"}),
    ];
    let mut pipelines = Vec::new();
    for options in options {
        pipelines.push(rig.incremental("append", options).await);
    }

    let late = rig.source.session().await;
    for round in [10, 20] {
        late.run(&format!("BEGIN; {}", insert(round))).await;
        for (change, written) in
            [(insert(round + 1), 1), (insert(round + 2), 1), (String::new(), 1), ("SELECT 1".into(), 0)]
        {
            if change.is_empty() {
                late.run("COMMIT").await
            } else {
                rig.source.run(&change).await
            }
            for pipeline in &pipelines {
                assert_eq!(rig.sync(pipeline).await, written, "{round} {change}");
            }
        }
    }
    for table in ["a", "b", "c"] {
        assert_eq!(
            rig.destination.text(&format!("SELECT id FROM {table} ORDER BY id")).await,
            rig.source.text(IDS).await
        );
    }
    eventually("the floor catches up", async || {
        rig.sync(&pipelines[2]).await;
        rig.sync_state(&pipelines[2]).await["streams"][0]["next_read_from"] == "22"
    })
    .await;
}

async fn instants_are_followed_in_any_zone(rig: Rig) {
    let is_mysql = rig.source.engine.is_mysql();
    let kind = if is_mysql { "TIMESTAMP(6) NULL" } else { "timestamptz" };
    if !is_mysql {
        rig.source.run(&format!("ALTER DATABASE {} SET TimeZone = 'Europe/Berlin'", rig.source.name())).await;
    }
    rig.source
        .run(&format!("CREATE TABLE t (id integer, c {kind}); INSERT INTO t VALUES (0, '2026-10-25 00:29:59')"))
        .await;
    let pipeline = rig.incremental("append", json!({"lookback": 0, "start": "2026-10-25T02:30:00+02:00"})).await;
    // In Berlin the last one is earlier on the wall clock.
    for (id, time) in (1..).zip(["00:30:00", "00:59:59.000001", "00:59:59.000002", "01:00:00"]) {
        rig.source.run(&format!("INSERT INTO t VALUES ({id}, '2026-10-25 {time}')")).await;
        assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (1, 0), "{time}");
    }
    assert_eq!(rig.destination.text(IDS).await, "1; 2; 3; 4");
    assert_eq!(rig.sync_state(&pipeline).await["streams"][0]["cursor"], "2026-10-25 01:00:00+00:00");
}

async fn a_lost_checkpoint_does_not_double_rows(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, c integer); INSERT INTO t VALUES (1, 1)").await;
    let (append, merge) =
        (rig.incremental("append", json!({})).await, rig.incremental("merge", json!({"into": "m"})).await);
    assert_eq!((rig.sync(&append).await, rig.sync(&merge).await), (1, 1));
    rig.destination.run("DROP TABLE _acequia_state").await;
    assert_mentions(&failed(&rig.api().run(&append).await), &["checkpoint is gone", "double"]);
    assert_eq!((rig.sync(&merge).await, rig.sync(&merge).await), (1, 0));
}

async fn times_are_compared_by_value_however_they_are_spelled(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer, c TEXT); INSERT INTO t VALUES (0, '2026-03-01T12:00:00Z')").await;
    let pipeline = rig.incremental("append", json!({"lookback": 0})).await;
    assert_eq!(rig.sync(&pipeline).await, 1);
    let later = [
        "2026-03-01 12:00:01",
        "2026-03-01T03:00:00-10:00",
        "2026-03-02",
        "",
        "n/a",
        "03/04/2026",
        "2026-03-01T23:00:00.5-02:00",
    ];
    for (id, time) in (1..).zip(later) {
        rig.source.run(&format!("INSERT INTO t VALUES ({id}, '{time}')")).await;
        assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (1, 0), "{time}");
    }
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
}

async fn zero_dates_count_as_null_cursors(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer, c datetime NOT NULL, z TIMESTAMP NULL); INSERT INTO t VALUES (1, '2026-01-01', '2026-01-01')").await;
    let tables = ["c", "z"].map(|cursor| json!({"name": "t", "into": cursor, "cursor": cursor}));
    let pipeline = rig
        .pipeline(json!({"write_mode": "append", "mode": "incremental", "zero_dates": "null", "tables": tables}))
        .await;
    assert_eq!(rig.sync(&pipeline).await, 2);
    rig.source.run("INSERT INTO t VALUES (2, '0000-00-00', '0000-00-00')").await;
    assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (2, 0));
}

async fn rows_of_local_types_are_known_again(rig: Rig) {
    rig.source.run("CREATE TYPE pair AS (a text, b integer); CREATE TABLE t (id integer, c timestamptz, p pair)").await;
    let pipeline = rig.incremental("append", json!({})).await;
    for (id, time) in
        (1..).zip(["'2026-01-01 10:00+00'", "'2026-01-01 10:00+00'", "NULL", "'infinity'", "'2026-02-01'"])
    {
        rig.source.run(&format!("INSERT INTO t VALUES ({id}, {time}, (E'a\\tb', 1))")).await;
        assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (1, 0), "{time}");
    }
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
}

/// A few rows against many are matched by the index, whatever the key.
async fn a_small_change_is_merged_into_a_large_table(rig: Rig) {
    rig.source.run("CREATE DOMAIN code AS varchar(9)").await;
    rig.source
        .run("CREATE TABLE t (id integer, word code, pad char(3), body text, c integer, PRIMARY KEY (word, id, pad))")
        .await;
    rig.source
        .run(&format!("INSERT INTO t SELECT n, 'w' || n % 7, 'a', 'old', n FROM {}", rig.source.series(MANY)))
        .await;
    let pipeline = rig.incremental("merge", json!({})).await;
    rig.sync(&pipeline).await;
    rig.destination.run("ANALYZE t").await;
    rig.source.run("UPDATE t SET body = 'new', c = 50000 WHERE id % 100 = 0").await;
    assert_eq!(rig.sync(&pipeline).await, u64::from(MANY / 100));
    rig.source.run("UPDATE t SET c = 50001 WHERE id = 1; INSERT INTO t VALUES (1, 'w2', 'a', 'new', 50001)").await;
    assert_eq!(rig.sync(&pipeline).await, 2);
    rig.assert_same("SELECT * FROM t ORDER BY id, word").await;
}

async fn the_highest_cursor_of_a_key_wins_across_runs(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer, c integer); INSERT INTO t VALUES (1, 10), (1, NULL)").await;
    let pipeline = rig.incremental("merge", json!({"key": ["id"]})).await;
    for (change, highest) in
        [("SELECT 1", "10"), ("INSERT INTO t VALUES (1, 9)", "10"), ("INSERT INTO t VALUES (1, 11)", "11")]
    {
        rig.source.run(change).await;
        rig.sync(&pipeline).await;
        assert_eq!(rig.destination.text("SELECT c FROM t").await, highest);
    }
}

async fn rows_may_trade_unique_values(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, c integer, place integer NOT NULL UNIQUE); INSERT INTO t VALUES (1, 1, 1), (2, 1, 2), (3, 1, 3)").await;
    rig.source.run("CREATE TABLE child (id integer PRIMARY KEY, c integer, FOREIGN KEY (id) REFERENCES t (id)); INSERT INTO child VALUES (1, 1)").await;
    let pipeline = rig.pipeline(json!({"write_mode": "merge", "mode": "incremental", "cursor": "c"})).await;
    rig.sync(&pipeline).await;
    rig.source.run("UPDATE t SET place = -place; UPDATE t SET c = 2, place = 1 + (-place) % 3").await;
    assert_eq!(rig.sync(&pipeline).await, 3);
    rig.assert_same("SELECT * FROM t UNION ALL SELECT id, c, 0 FROM child ORDER BY 1, 2").await;
}

/// A repair, a full load and another kind of cursor each bring rows that the ledger does not know.
async fn append_doubles_no_row_that_came_another_way(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, c timestamp NULL, day date)").await;
    let insert = |id: u32| format!("INSERT INTO t VALUES ({id}, '2026-01-01 10:00:00', '2026-01-01')");
    rig.source.run(&insert(1)).await;
    let pipeline = rig.incremental("append", json!({})).await;
    let change = async |options: Value| {
        let definition = json!({"steps": [rig::step(options)], "sync_state": "keep"});
        rig.api().put(&format!("/v1/pipelines/{pipeline}/definition"), definition).await.is(200);
    };
    rig.sync(&pipeline).await;
    rig.source.run(&insert(2)).await;
    rig.copy(json!({"type": "verify", "repair": true})).await;
    rig.source.run(&insert(3)).await;
    assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (1, 0));

    change(json!({"write_mode": "truncate"})).await;
    rig.sync(&pipeline).await;
    for (id, cursor) in [(4, "c"), (5, "day")] {
        rig.source.run(&insert(id)).await;
        change(json!({"write_mode": "append", "mode": "incremental", "cursor": cursor})).await;
        assert_eq!((rig.sync(&pipeline).await, rig.sync(&pipeline).await), (1, 0), "{cursor}");
    }
    rig.assert_same(IDS).await;
}
