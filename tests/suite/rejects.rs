//! Bad rows fail their stream, or are set aside.

use crate::support::rig::{MANY, failed, succeeded};
use crate::support::*;

in_each_direction!(rows_that_break_a_constraint_are_set_aside);
on_each_engine!(
    too_many_bad_rows_fail_the_stream,
    a_bad_row_is_set_aside_once_and_comes_when_it_is_mended,
    children_of_a_rejected_row_are_rejected_too,
    a_kill_keeps_each_rejected_row_once,
);
between!(into_postgres: Sqlite => Postgres; values_that_do_not_fit_are_set_aside);
between!(into_mariadb: Sqlite => Mariadb; values_that_do_not_fit_are_set_aside);
between!(into_mysql: Sqlite => Mysql; values_that_do_not_fit_are_set_aside);
between!(zero_dates: Mariadb => Postgres; a_zero_date_is_shown_as_it_is);

fn rejecting(write_mode: &str) -> Value {
    json!({"write_mode": write_mode, "on_row_error": "reject"})
}

/// One column of the run's rejected rows, sorted.
async fn rejected(rig: &Rig, run: &Value, column: &str) -> Vec<String> {
    let rows: Value = rig.set_aside(run, "rejects").await.iter().map(|item| item["row"].clone()).collect();
    let mut values = pluck(&rows, column);
    values.sort();
    assert_eq!(run["rows_rejected"], values.len());
    values
}

async fn rows_that_break_a_constraint_are_set_aside(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, n integer, word varchar(20))").await;
    rig.source.run(&format!("INSERT INTO t SELECT n, n, 'w' || n FROM {}", rig.source.series(300))).await;
    rig.source.run("UPDATE t SET n = NULL WHERE id = 100; UPDATE t SET n = -1 WHERE id = 200; UPDATE t SET word = 'w1' WHERE id = 300").await;
    rig.destination
        .run("CREATE TABLE t (id integer PRIMARY KEY, n integer NOT NULL CHECK (n > 0), word varchar(20) UNIQUE)")
        .await;
    rig.refusal(json!({"write_mode": "append"})).await;
    for mode in ["append", "merge", "truncate"] {
        let run = rig.copy(rejecting(mode)).await;
        assert_eq!((&run["rows_read"], &run["rows_written"]), (&json!(300), &json!(297)), "{mode}");
        let found = rejected(&rig, &run, "word").await;
        assert_eq!(found, ["w1", "w100", "w200"], "{mode}");
        assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "297");
        let logs = rig.api().get(&format!("/v1/runs/{}/logs", text(&run["id"]))).await.is(200).to_string();
        let reasons = pluck(&rig.set_aside(&run, "rejects").await.into(), "reason").join("\n");
        assert!(reasons.contains("column \"n\"") && !(logs + &reasons).contains("w1"), "{reasons}");
    }
    rig.assert_no_staging().await;
}

async fn values_that_do_not_fit_are_set_aside(rig: Rig) {
    rig.source.run("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, word TEXT, mood TEXT)").await;
    rig.source.run("INSERT INTO t VALUES (1, 1, 'a', 'sad'), (2, 'n/a', 'a', 'sad'), (3, 70000, 'a', 'sad'), (4, 1, 'toolong', 'sad')").await;
    rig.source
        .run("INSERT INTO t VALUES (5, 1, CAST(x'ff' AS TEXT), 'sad'), (6, 1, 'a', 'odd'), (8, NULL, NULL, NULL)")
        .await;
    // Only the server can tell that these don't fit.
    if rig.destination.engine.is_mysql() {
        rig.source.run("INSERT INTO t VALUES (7, 1, '😀', 'sad')").await;
        rig.destination
            .run("CREATE TABLE t (id integer, n smallint, word varchar(3) CHARACTER SET latin1, mood enum('sad'))")
            .await;
    } else {
        rig.source.run("INSERT INTO t VALUES (7, 1, 'a' || char(0), 'sad')").await;
        rig.destination
            .run(
                "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id integer, n smallint, word varchar(3), mood mood)",
            )
            .await;
    }
    let run = rig.copy(rejecting("append")).await;
    assert_eq!(rejected(&rig, &run, "id").await, ["2", "3", "4", "5", "6", "7"]);
    assert_eq!(rig.destination.text("SELECT * FROM t ORDER BY id").await, "1|1|a|sad; 8|NULL|NULL|NULL");
    let rows = rig.set_aside(&run, "rejects").await;
    assert_eq!(rows[0]["row"], json!({"id": "2", "n": "n/a", "word": "a", "mood": "sad"}));
    assert_eq!(
        (&rows[0]["reason"], &rows[3]["row"]["word"]),
        (&json!("column \"n\": a value is not an integer"), &json!("\\xff"))
    );
}

async fn a_zero_date_is_shown_as_it_is(rig: Rig) {
    rig.source
        .run("CREATE TABLE t (day date); INSERT INTO t VALUES ('2026-02-00'), ('0000-00-00'), ('2026-02-01')")
        .await;
    let run = rig.copy(rejecting("drop")).await;
    assert_eq!(rejected(&rig, &run, "day").await, ["0000-00-00", "2026-02-00"]);
    assert_eq!(rig.destination.text("SELECT * FROM t").await, "2026-02-01");
}

async fn too_many_bad_rows_fail_the_stream(rig: Rig) {
    rig.source
        .run("CREATE TABLE t (id integer, n integer); INSERT INTO t VALUES (1, 1), (2, NULL), (3, -1), (4, -1)")
        .await;
    rig.destination.run("CREATE TABLE t (id integer, n integer NOT NULL CHECK (n > 0))").await;
    for most in [0, 2] {
        let run = rig.attempt(merged(rejecting("append"), json!({"max_rejects": most}))).await;
        assert_mentions(&failed(&run), &[&format!("than the {most} that `max_rejects`")]);
        assert_eq!(rejected(&rig, &run, "id").await.len(), most + 1);
        assert_eq!(rig.destination.text("SELECT * FROM t").await, "");
    }
    assert_eq!(rig.copy(merged(rejecting("append"), json!({"max_rejects": 3}))).await["rows_written"], 1);
    rig.assert_no_staging().await;
}

async fn a_bad_row_is_set_aside_once_and_comes_when_it_is_mended(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, c integer, n integer); INSERT INTO t VALUES (1, 1, 1), (2, 1, NULL), (3, 1, -1)").await;
    rig.destination.run("CREATE TABLE t (id integer PRIMARY KEY, c integer, n integer NOT NULL CHECK (n > 0))").await;
    let pipeline = rig.incremental("merge", json!({"on_row_error": "reject"})).await;
    for expected in [vec!["2", "3"], vec![]] {
        assert_eq!(rejected(&rig, &succeeded(rig.api().run(&pipeline).await), "id").await, expected);
    }
    rig.source.run("UPDATE t SET n = -2 WHERE id = 3").await;
    assert_eq!(rig.sync(&pipeline).await, 0);
    rig.source.run("UPDATE t SET n = 1").await;
    assert_eq!(rig.sync(&pipeline).await, 2);
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
}

async fn children_of_a_rejected_row_are_rejected_too(rig: Rig) {
    let tables = |check: &str| {
        format!(
            "CREATE TABLE parent (id integer PRIMARY KEY, boss integer {check}, FOREIGN KEY (boss) REFERENCES parent (id));
             CREATE TABLE child (id integer PRIMARY KEY, parent integer, FOREIGN KEY (parent) REFERENCES parent (id))"
        )
    };
    rig.source.run(&tables("")).await;
    rig.destination.run(&tables(", CHECK (id <> 3)")).await;
    rig.source.run("INSERT INTO parent VALUES (1, NULL), (2, NULL), (3, NULL), (4, 3), (5, NULL); UPDATE parent SET boss = 5 WHERE id < 3").await;
    rig.source.run("INSERT INTO child VALUES (11, 1), (13, 3), (14, 4)").await;
    assert_eq!(rejected(&rig, &rig.copy(rejecting("merge")).await, "id").await, ["13", "14", "3", "4"]);
    assert_eq!(
        rig.destination.text("SELECT id FROM parent UNION ALL SELECT id FROM child ORDER BY id").await,
        "1; 2; 5; 11"
    );
}

async fn a_kill_keeps_each_rejected_row_once(mut rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer, body text)").await;
    rig.fill("t", MANY).await;
    rig.source.run("UPDATE t SET body = NULL WHERE id % 10 = 0").await;
    rig.destination.run("CREATE TABLE t (id integer, body text NOT NULL)").await;
    let pipeline = rig.pipeline(merged(rejecting("append"), json!({"max_rejects": MANY}))).await;
    let run = rig.api().start(&pipeline).await;
    let total =
        async |rig: &Rig| rig.api().get(&format!("/v1/runs/{run}/rejects?total=true")).await.is(200)["total"].take();
    eventually("rows are set aside", async || total(&rig).await != 0).await;
    rig.service.restart().await;
    let ended = succeeded(rig.api().finished(&run).await);
    assert_eq!((&ended["rows_rejected"], total(&rig).await), (&json!(MANY / 10), json!(MANY / 10)));
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, (MANY - MANY / 10).to_string());
}
