//! The source's columns change while a pipeline is live.

use crate::support::rig::{failed, succeeded};
use crate::support::*;

in_each_direction!(an_added_column_is_filled_for_old_rows, types_that_grow_are_widened);
on_each_engine!(
    a_rename_stops_the_stream_until_the_destination_follows,
    a_dropped_column_stays_and_doubles_nothing,
    a_table_without_a_key_follows_only_a_uniform_column,
    fail_and_ignore_leave_the_destination_alone,
    a_full_copy_follows_too,
    earlier_versions_keep_their_values,
    columns_that_trade_names_are_filled_again,
);
mod on_servers {
    use super::*;

    on_each_server!(
        a_column_is_never_narrowed,
        a_converted_key_stops_the_stream,
        a_change_that_no_type_holds_stops_the_stream
    );
}
between!(own_types: Postgres => Postgres; enums_get_their_new_labels);
between!(attributes: Mariadb => Mariadb; a_widened_column_keeps_its_attributes);
between!(attributes_in_mysql: Mysql => Mysql; a_widened_column_keeps_its_attributes);

/// One row is below the floor, and one in the window.
async fn synced(rig: &Rig, columns: &str, values: &str, options: Value) -> [String; 2] {
    rig.source.run(&format!("CREATE TABLE t (id integer PRIMARY KEY, c integer, {columns})")).await;
    rig.source.run(&format!("INSERT INTO t VALUES (1, 1, {values}), (2, 900000, {values})")).await;
    let pipelines = [
        rig.incremental("merge", options.clone()).await,
        rig.incremental("append", merged(options, json!({"into": "a"}))).await,
    ];
    assert_eq!(sync(rig, &pipelines).await, [2, 2]);
    pipelines
}

async fn sync(rig: &Rig, [merge, append]: &[String; 2]) -> [u64; 2] {
    [rig.sync(merge).await, rig.sync(append).await]
}

async fn assert_both(rig: &Rig, columns: &str, expected: &str) {
    for table in ["t", "a"] {
        assert_eq!(
            rig.destination.text(&format!("SELECT {columns} FROM {table} ORDER BY id")).await,
            expected,
            "{table}"
        );
    }
}

async fn an_added_column_is_filled_for_old_rows(rig: Rig) {
    let pipelines = synced(&rig, "v integer", "0", json!({})).await;
    rig.source.run("ALTER TABLE t ADD COLUMN n int NOT NULL DEFAULT 5; ALTER TABLE t ADD COLUMN word varchar(9)").await;
    rig.source.run("UPDATE t SET word = 'w' || id; INSERT INTO t VALUES (3, 900000, 0, 6, NULL)").await;
    assert_eq!((sync(&rig, &pipelines).await, sync(&rig, &pipelines).await), ([1, 1], [0, 0]));
    assert_both(&rig, "id, n, word", "1|5|w1; 2|5|w2; 3|6|NULL").await;
}

async fn types_that_grow_are_widened(rig: Rig) {
    let pipelines =
        synced(&rig, "word varchar(2), n int, d decimal(6,2), must integer NOT NULL", "'ab', 7, 1234.25, 1", json!({}))
            .await;
    for (column, wider) in [("word", "varchar(9)"), ("n", "decimal(12,1)"), ("d", "decimal(7,3)"), ("must", "bigint")] {
        rig.source.retype("t", column, wider).await;
    }
    if rig.source.engine == Engine::Postgres {
        rig.source.run("ALTER TABLE t ALTER must DROP NOT NULL").await;
    }
    rig.source.run("INSERT INTO t (id, c, word, n, d, must) VALUES (3, 900001, 'abcdefghi', 1.5, 0.125, NULL)").await;
    assert_eq!(sync(&rig, &pipelines).await[1], 1);
    assert_eq!(sync(&rig, &pipelines).await, [0, 0]);
    let values = "id, word, CAST(n * 10 AS decimal(9,0)) + 0 = CASE WHEN id = 3 THEN 15 ELSE 70 END AND d * 8 IN (1, 9874), must";
    let yes = if rig.destination.engine == Engine::Postgres { "t" } else { "1" };
    assert_both(&rig, values, &format!("1|ab|{yes}|1; 2|ab|{yes}|1; 3|abcdefghi|{yes}|NULL")).await;
}

async fn a_rename_stops_the_stream_until_the_destination_follows(rig: Rig) {
    let pipelines = synced(&rig, "old_name integer NOT NULL", "7", json!({})).await;
    rig.source.run("ALTER TABLE t RENAME COLUMN old_name TO new_name; INSERT INTO t VALUES (3, 900000, 8)").await;
    for pipeline in &pipelines {
        assert_mentions(&failed(&rig.api().run(pipeline).await), &["\"old_name\"", "\"new_name\"", "rename"]);
    }
    rig.destination
        .run("ALTER TABLE t RENAME COLUMN old_name TO new_name; ALTER TABLE a ADD COLUMN new_name integer")
        .await;
    assert_eq!(sync(&rig, &pipelines).await[1], 1);
    assert_both(&rig, "id, new_name", "1|7; 2|7; 3|8").await;
}

async fn a_dropped_column_stays_and_doubles_nothing(rig: Rig) {
    let pipelines = synced(&rig, "gone integer NOT NULL, kept decimal(5,2)", "7, 1.5", json!({})).await;
    rig.source.run("ALTER TABLE t DROP COLUMN gone; INSERT INTO t VALUES (3, 900000, 1.5)").await;
    let run = succeeded(rig.api().run(&pipelines[1]).await);
    assert_mentions(&rig.api().warnings(&run).await, &["has lost the column \"gone\""]);
    assert_eq!(sync(&rig, &pipelines).await[1], 0);
    assert_both(&rig, "id, gone", "1|7; 2|7; 3|NULL").await;
}

async fn a_table_without_a_key_follows_only_a_uniform_column(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer, c integer); INSERT INTO t VALUES (1, 1), (2, 900000)").await;
    let pipeline = rig.incremental("append", json!({})).await;
    rig.sync(&pipeline).await;
    rig.source
        .run("ALTER TABLE t ADD COLUMN n int NOT NULL DEFAULT 5; ALTER TABLE t ADD COLUMN blank varchar(3)")
        .await;
    rig.source.run("INSERT INTO t VALUES (3, 900001, 6, 'x')").await;
    assert_eq!(rig.sync(&pipeline).await, 1);
    rig.assert_same("SELECT * FROM t ORDER BY id").await;

    rig.source.run("ALTER TABLE t ADD COLUMN varied integer; UPDATE t SET varied = id").await;
    for _ in 0..2 {
        assert_mentions(&failed(&rig.api().run(&pipeline).await), &["\"varied\"", "without a key"]);
    }
}

async fn fail_and_ignore_leave_the_destination_alone(rig: Rig) {
    let ignoring = synced(&rig, "v integer", "0", json!({"on_schema_change": "ignore"})).await;
    let failing = rig.incremental("merge", json!({"on_schema_change": "fail", "into": "f"})).await;
    rig.sync(&failing).await;
    rig.source.run("ALTER TABLE t ADD COLUMN n integer DEFAULT 5; INSERT INTO t VALUES (3, 900000, 0, 6)").await;
    assert_eq!(sync(&rig, &ignoring).await, [1, 1]);
    assert_both(&rig, "*", "1|1|0; 2|900000|0; 3|900000|0").await;

    assert_mentions(&failed(&rig.api().run(&failing).await), &["\"n\"", "on_schema_change"]);
    assert_eq!(rig.destination.text("SELECT * FROM f ORDER BY id").await, "1|1|0; 2|900000|0");
    rig.destination.run("ALTER TABLE f ADD COLUMN n integer").await;
    rig.sync(&failing).await;
    assert_eq!(rig.destination.text("SELECT id, n FROM f ORDER BY id").await, "1|5; 2|5; 3|6");

    rig.source.run("ALTER TABLE t DROP COLUMN v").await;
    assert_mentions(&failed(&rig.api().run(&failing).await), &["has lost the column \"v\""]);
    rig.api().post(&format!("/v1/pipelines/{failing}/sync-state/reset"), json!({})).await.is(200);
    assert_eq!(rig.sync(&failing).await, 3);
}

async fn a_full_copy_follows_too(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, word varchar(2)); INSERT INTO t VALUES (1, 'ab')").await;
    let options = json!({"write_mode": "truncate", "tables": ["t", {"name": "t", "into": "a", "write_mode": "merge"}]});
    let pipeline = rig.pipeline(options.clone()).await;
    rig.sync(&pipeline).await;
    rig.source.retype("t", "word", "varchar(9)").await;
    rig.source.run("ALTER TABLE t ADD COLUMN n integer; UPDATE t SET word = 'abcdefghi', n = 5").await;

    let request = json!({"definition": {"steps": [rig::step(options)]}, "live": true});
    assert_mentions(&rig.api().post("/v1/pipelines/validate", request).await.is(200), &["\\\"n\\\" is added"]);
    assert_eq!(rig.destination.text("SELECT * FROM t").await, "1|ab");
    rig.sync(&pipeline).await;
    assert_both(&rig, "id, word, n", "1|abcdefghi|5").await;
}

async fn a_column_is_never_narrowed(rig: Rig) {
    let pipelines = synced(&rig, "word varchar(9), d decimal(6,3)", "'ab', 1.125", json!({})).await;
    rig.source.retype("t", "word", "varchar(2)").await;
    rig.source.retype("t", "d", "decimal(9,1)").await;
    rig.source.run("INSERT INTO t VALUES (3, 900001, 'c', 12345678.5)").await;
    sync(&rig, &pipelines).await;
    rig.destination.run("INSERT INTO t VALUES (4, 0, 'abcdefghi', 0.001)").await;
    // The source has rounded its old rows, and they follow.
    assert_eq!(rig.destination.text("SELECT d FROM t ORDER BY id").await, "1.100; 1.100; 12345678.500; 0.001");
}

async fn a_change_that_no_type_holds_stops_the_stream(rig: Rig) {
    let [pipeline, _] = synced(&rig, "day integer", "20260131", json!({})).await;
    rig.source.retype("t", "day", "date").await;
    assert_mentions(&failed(&rig.api().run(&pipeline).await), &["\"day\"", "has changed from int", "date"]);
    rig.destination.retype("t", "day", "date").await;
    rig.sync(&pipeline).await;
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
}

async fn enums_get_their_new_labels(rig: Rig) {
    rig.source.run("CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE size AS ENUM ('s', 'm')").await;
    let pipelines = synced(&rig, "mood mood", "'sad'", json!({})).await;
    rig.source.run("ALTER TYPE mood ADD VALUE 'glad'").await;
    rig.source.run("INSERT INTO t VALUES (3, 900000, 'glad')").await;
    assert_eq!(sync(&rig, &pipelines).await, [1, 1]);
    rig.source.run("ALTER TABLE t ADD sizes size[] DEFAULT '{m}', ADD size size NOT NULL DEFAULT 's'").await;
    assert_eq!(sync(&rig, &pipelines).await[1], 0);
    assert_both(&rig, "mood, sizes, size", "sad|{m}|s; sad|{m}|s; glad|{m}|s").await;
}

async fn a_widened_column_keeps_its_attributes(rig: Rig) {
    let columns = "word varchar(2) NOT NULL DEFAULT 'x', mood enum('sad'), body tinytext, seen datetime ON UPDATE CURRENT_TIMESTAMP";
    let pipelines = synced(&rig, columns, "'ab', 'sad', '', '2020-01-01'", json!({})).await;
    rig.destination.run("ALTER TABLE t MODIFY word varchar(2) NOT NULL DEFAULT 'x' COMMENT 'ours, NOT NULL'").await;
    rig.source.run("ALTER TABLE t MODIFY word varchar(9) NOT NULL, MODIFY mood enum('mad', 'sad'), MODIFY body text, ADD n int").await;
    rig.source.run("UPDATE t SET n = id, seen = seen; INSERT INTO t VALUES (3, 900000, 'abc', 'mad', REPEAT('a', 300), NULL, 3)").await;
    sync(&rig, &pipelines).await;
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
    assert_mentions(
        &rig.destination.text("SHOW CREATE TABLE t").await,
        &["NOT NULL DEFAULT 'x' COMMENT 'ours, NOT NULL'"],
    );
}

async fn earlier_versions_keep_their_values(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, c integer, d decimal(6,1)); INSERT INTO t VALUES (1, 1, 1.5), (2, NULL, 1.5)").await;
    let pipeline = rig.incremental("append", json!({})).await;
    rig.sync(&pipeline).await;
    rig.source.run("UPDATE t SET c = 900000, d = 2.5 WHERE id = 1").await;
    rig.sync(&pipeline).await;
    rig.source.retype("t", "d", "decimal(9,1)").await;
    rig.source.run("ALTER TABLE t ADD COLUMN n integer; UPDATE t SET n = id").await;
    assert_eq!(rig.sync(&pipeline).await, 0);
    assert_eq!(rig.destination.text("SELECT id, d, n FROM t ORDER BY id, d").await, "1|1.5|NULL; 1|2.5|1; 2|1.5|2");
}

async fn columns_that_trade_names_are_filled_again(rig: Rig) {
    let [pipeline, _] = synced(&rig, "a integer, b integer", "7, 8", json!({})).await;
    rig.source.run("ALTER TABLE t RENAME COLUMN a TO x; ALTER TABLE t RENAME COLUMN b TO a; ALTER TABLE t RENAME COLUMN x TO b").await;
    rig.sync(&pipeline).await;
    rig.assert_same("SELECT id, a, b FROM t ORDER BY id").await;
    rig.source.run("ALTER TABLE t RENAME COLUMN a TO old_a; ALTER TABLE t ADD COLUMN a integer DEFAULT 9").await;
    rig.sync(&pipeline).await;
    rig.assert_same("SELECT id, a, b, old_a FROM t ORDER BY id").await;
}

async fn a_converted_key_stops_the_stream(rig: Rig) {
    rig.source
        .run("CREATE TABLE t (id varchar(9) PRIMARY KEY, c integer); INSERT INTO t VALUES ('007', 1), ('9', 900000)")
        .await;
    let pipeline = rig.incremental("merge", json!({"detect_deletes": "remove"})).await;
    rig.sync(&pipeline).await;
    rig.source.retype("t", "id", "integer").await;
    assert_mentions(&failed(&rig.api().run(&pipeline).await), &["\"id\"", "type has changed", "drop the"]);
    assert_eq!(rig.destination.text("SELECT id FROM t ORDER BY id").await, "007; 9");
}
