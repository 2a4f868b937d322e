//! The write modes.

use crate::support::rig::{MANY, succeeded};
use crate::support::*;

in_each_direction!(
    each_write_mode_leaves_the_right_rows,
    large_loads_arrive_whole_in_each_mode,
    the_later_row_of_a_key_wins_at_any_batch_size,
    keys_that_look_alike_stay_apart,
    a_null_key_is_refused,
    an_older_row_never_replaces_a_newer_one,
    a_second_unique_index_never_costs_a_row,
    truncate_keeps_views_and_indexes_and_drop_refuses,
    values_that_do_not_fit_are_refused,
);

on_each_engine!(another_spelling_of_a_key_is_an_edit_only_where_the_source_agrees);

async fn each_write_mode_leaves_the_right_rows(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, v text); INSERT INTO t VALUES (2, 'new'), (3, NULL)").await;
    let cases = [
        ("append", 2, "1|old|mine; 2|old|mine; 2|new|NULL; 3|NULL|NULL"),
        ("merge", 2, "1|old|mine; 2|new|mine; 3|NULL|NULL"),
        ("update", 1, "1|old|mine; 2|new|mine"),
        ("truncate", 2, "2|new|NULL; 3|NULL|NULL"),
        ("drop", 2, "2|new; 3|NULL"),
    ];
    for (mode, written, expected) in cases {
        rig.destination.run("DROP TABLE IF EXISTS t; CREATE TABLE t (id integer, v text, own text)").await;
        rig.destination.run("INSERT INTO t VALUES (1, 'old', 'mine'), (2, 'old', 'mine')").await;
        let run = rig.copy(json!({"write_mode": mode})).await;
        assert_eq!((&run["rows_read"], &run["rows_written"]), (&json!(2), &json!(written)), "{mode}");
        assert_eq!(rig.destination.text("SELECT * FROM t ORDER BY id, v DESC").await, expected, "{mode}");

        rig.destination.run("DROP TABLE t").await;
        rig.copy(json!({"write_mode": mode})).await;
        let created = if mode == "update" { "" } else { "2|new; 3|NULL" };
        assert_eq!(rig.destination.text("SELECT * FROM t ORDER BY id").await, created, "{mode}");
    }
    rig.source.run("DELETE FROM t").await;
    rig.copy(json!({"write_mode": "truncate"})).await;
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "0");
    assert_eq!(rig.destination.tables().await, ["t"]);
}

async fn large_loads_arrive_whole_in_each_mode(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, body text NOT NULL)").await;
    rig.fill("t", MANY).await;
    for (round, mode) in ["append", "merge", "update", "truncate", "drop"].into_iter().enumerate() {
        rig.source.run(&format!("UPDATE t SET body = body || '{mode}' WHERE id % 7 = {round}")).await;
        let run = rig.copy(json!({"write_mode": mode, "write_batch_size": 7000})).await;
        assert_eq!(run["rows_written"], MANY, "{mode}");
        rig.assert_same("SELECT * FROM t ORDER BY id").await;
        assert_eq!(rig.destination.tables().await, ["t"]);
    }
    assert!(rig.destination.attempt("INSERT INTO t VALUES (1, 'again')").await.is_err());
}

async fn the_later_row_of_a_key_wins_at_any_batch_size(rig: Rig) {
    rig.source.run("CREATE TABLE log (id integer PRIMARY KEY, body text)").await;
    rig.fill("log", MANY).await;
    for (rows, read, write) in [(9, 1, 1), (9, 2, 3), (9, 1000, 1000), (MANY, 999, 5000)] {
        let query = format!("SELECT id % 3 AS k, id, body FROM log WHERE id <= {rows} ORDER BY id");
        let table = json!({"query": query, "into": "latest", "key": ["k"]});
        let pipeline = rig
            .pipeline(
                json!({"write_mode": "merge", "tables": [table], "read_batch_size": read, "write_batch_size": write}),
            )
            .await;
        rig.destination.run("DROP TABLE IF EXISTS latest").await;
        for _into_a_new_and_an_existing_table in 0..2 {
            let run = succeeded(rig.api().run(&pipeline).await);
            assert_eq!((&run["rows_read"], &run["rows_written"]), (&json!(rows), &json!(3)));
            let expected = format!("0|{rows}; 1|{}; 2|{}", rows - 2, rows - 1);
            assert_eq!(rig.destination.text("SELECT k, id FROM latest ORDER BY k").await, expected);
            assert_eq!(rig.destination.rows("SELECT * FROM latest").await[0].len(), 3);
            rig.destination.run("UPDATE latest SET id = 0").await;
        }
    }
}

async fn keys_that_look_alike_stay_apart(rig: Rig) {
    rig.source.run("CREATE TABLE t (a varchar(9), b varchar(9), n integer)").await;
    rig.source.run("INSERT INTO t VALUES ('1', '23', 1), ('12', '3', 2), ('k', 'x', 3), ('K', 'x', 4), ('k ', 'x', 5), ('é', 'x', 6), ('e', 'x', 7)").await;
    let pipeline = rig.pipeline(json!({"write_mode": "merge", "tables": [{"name": "t", "key": ["a", "b"]}]})).await;
    for _ in 0..2 {
        succeeded(rig.api().run(&pipeline).await);
        rig.assert_same("SELECT * FROM t ORDER BY n").await;
        rig.source.run("UPDATE t SET n = n + 10").await;
    }
}

async fn a_null_key_is_refused(rig: Rig) {
    rig.source.run("CREATE TABLE t (code integer, v text); INSERT INTO t VALUES (1, 'a'), (NULL, 'b')").await;
    let merge = json!({"write_mode": "merge", "tables": [{"name": "t", "key": ["code"]}]});
    assert_mentions(&rig.refusal(merge.clone()).await, &["\"code\""]);
    assert!(rig.destination.tables().await.is_empty());
    rig.destination.run("CREATE TABLE t (code integer, v text)").await;
    assert_mentions(&rig.refusal(merge).await, &["\"code\""]);
    assert_mentions(&rig.refusal(json!({"write_mode": "merge"})).await, &["set `key`"]);

    rig.destination.run(&format!("DROP TABLE t; CREATE TABLE t (code {}, v text)", rig.destination.auto_key())).await;
    assert_mentions(&rig.refusal(json!({"write_mode": "append"})).await, &["\"code\""]);
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "0");
}

async fn an_older_row_never_replaces_a_newer_one(rig: Rig) {
    rig.both("CREATE TABLE t (id integer, v text, changed timestamp(6))").await;
    let at = |micros: u32| format!("'2026-01-01 10:00:00.00000{micros}'");
    rig.destination
        .run(&format!(
            "INSERT INTO t VALUES (1, 'kept', {0}), (2, 'old', {0}), (3, 'old', NULL), (4, 'kept', {0})",
            at(2)
        ))
        .await;
    let rows = format!(
        "(1, 'stale', {0}), (2, 'new', {1}), (2, 'stale', {0}), (3, 'new', {0}), (4, 'stale', NULL), (5, 'new', {0})",
        at(1),
        at(3)
    );
    rig.source.run(&format!("INSERT INTO t VALUES {rows}")).await;
    let run =
        rig.copy(json!({"write_mode": "merge", "newer_by": "changed", "tables": [{"name": "t", "key": ["id"]}]})).await;
    assert_eq!(rig.destination.text("SELECT id, v FROM t ORDER BY id").await, "1|kept; 2|new; 3|new; 4|kept; 5|new");
    assert_eq!(run["rows_written"], 3);
}

async fn a_second_unique_index_never_costs_a_row(rig: Rig) {
    rig.both("CREATE TABLE t (id integer PRIMARY KEY, email varchar(40) UNIQUE)").await;
    rig.destination.run("INSERT INTO t VALUES (1, 'private@example.com')").await;
    rig.source.run("INSERT INTO t VALUES (2, 'private@example.com')").await;
    let error = rig.refusal(json!({"write_mode": "merge"})).await;
    assert!(!error.contains("private"), "{error}");
    assert_eq!(rig.destination.text("SELECT id FROM t").await, "1");

    rig.source.run("INSERT INTO t VALUES (1, 'moved@example.com')").await;
    rig.copy(json!({"write_mode": "merge"})).await;
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
}

async fn truncate_keeps_views_and_indexes_and_drop_refuses(rig: Rig) {
    rig.both("CREATE TABLE t (id integer)").await;
    rig.source.run("INSERT INTO t VALUES (7)").await;
    rig.destination
        .run("INSERT INTO t VALUES (1); CREATE UNIQUE INDEX once ON t (id); CREATE VIEW report AS SELECT id FROM t")
        .await;
    assert_mentions(&rig.refusal(json!({"write_mode": "drop"})).await, &["report", "truncate"]);
    rig.copy(json!({"write_mode": "truncate"})).await;
    assert_eq!(rig.destination.text("SELECT * FROM report").await, "7");
    assert!(rig.destination.attempt("INSERT INTO t VALUES (7)").await.is_err());
    assert_mentions(
        &rig.refusal(json!({"write_mode": "append", "tables": [{"name": "t", "into": "report"}]})).await,
        &["is a view"],
    );
}

async fn values_that_do_not_fit_are_refused(rig: Rig) {
    // The source's type and value, the destination's type, and whether an engine that enforces no type refuses too.
    let cases = [
        ("varchar(30)", "'007'", "integer", true),
        ("varchar(30)", "'1.000000000000000001'", "double precision", true),
        ("bigint", "9007199254740993", "double precision", true),
        ("bigint", "70000", "smallint", false),
        ("double precision", "1.5", "integer", false),
        ("decimal(8,3)", "1.125", "decimal(8,2)", false),
        ("varchar(30)", "'ab   '", "varchar(2)", false),
        ("timestamp(6)", "'2026-01-01 10:00:00.123456'", "timestamp(3)", false),
        ("timestamp(6)", "'2026-01-01 10:00:00'", "date", false),
        ("varchar(30)", "'yesterday'", "date", false),
    ];
    for (from, value, to, always) in cases {
        rig.both("DROP TABLE IF EXISTS t").await;
        rig.source.run(&format!("CREATE TABLE t (tight {from}); INSERT INTO t VALUES ({value})")).await;
        rig.destination.run(&format!("CREATE TABLE t (tight {to})")).await;
        if always || rig.destination.engine.enforces_types() {
            let error = rig.refusal(json!({"write_mode": "append"})).await;
            assert_mentions(&error, &["t: column \"tight\""]);
            assert!(!error.contains(value.trim_matches('\'')), "{error}");
            assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "0");
        } else {
            rig.copy(json!({"write_mode": "append"})).await;
            assert_eq!(rig.destination.text("SELECT * FROM t").await, value.trim_matches('\''));
        }
    }
}

async fn another_spelling_of_a_key_is_an_edit_only_where_the_source_agrees(rig: Rig) {
    let (loose, exact) = match rig.source.engine {
        Engine::Postgres => ("citext", "text"),
        Engine::Mariadb | Engine::Mysql => ("varchar(9)", "varchar(9) COLLATE utf8mb4_bin"),
        Engine::Sqlite => ("text COLLATE NOCASE", "text"),
    };
    if rig.source.engine == Engine::Postgres {
        rig.both("CREATE EXTENSION citext").await;
    }
    let table = |key: &str, row: &str| {
        format!("DROP TABLE IF EXISTS t; CREATE TABLE t (k {key} PRIMARY KEY, n integer); INSERT INTO t VALUES {row}")
    };
    rig.destination.run(&table(loose, "('k', 1)")).await;
    rig.source.run(&table(exact, "('K', 2)")).await;
    assert_mentions(&rig.refusal(json!({"write_mode": "merge"})).await, &["collation"]);
    rig.source.run(&table(loose, "('K', 2)")).await;
    rig.copy(json!({"write_mode": "merge"})).await;
    assert_eq!(rig.destination.text("SELECT * FROM t").await, "K|2");
}
