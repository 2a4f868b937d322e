//! `detect_deletes` finds deleted rows by their keys.

use crate::support::rig::{MANY, failed, succeeded};
use crate::support::*;

in_each_direction!(deleted_keys_are_removed_or_marked);
on_each_engine!(
    tied_tables_lose_their_rows_together,
    a_freed_unique_value_can_be_taken_at_once,
    a_flag_can_be_the_mark,
    a_row_that_is_put_back_arrives_with_its_old_cursor,
    children_that_the_source_has_unlinked_are_unlinked,
    a_delete_is_not_taken_for_a_duplicate,
    removal_is_refused_where_it_would_do_harm,
);
between!(loose: Mariadb => Mariadb; a_respelled_key_is_not_lost);

async fn deleted_keys_are_removed_or_marked(rig: Rig) {
    rig.source
        .run("CREATE TABLE t (word varchar(9), day date, d decimal(6,2), c integer, PRIMARY KEY (word, day, d))")
        .await;
    let row = |word: &str, c: u32| format!("('{word}', '2026-01-31', 1.5, {c})");
    rig.source.run(&format!("INSERT INTO t VALUES {}, {}, {}", row("a", 1), row("b", 2), row("é", 900_000))).await;
    let removing = rig.incremental("merge", json!({"detect_deletes": "remove"})).await;
    let marking = rig.incremental("merge", json!({"detect_deletes": "mark", "into": "m"})).await;
    let deleted = async || {
        let (one, other) = (succeeded(rig.api().run(&removing).await), succeeded(rig.api().run(&marking).await));
        assert_eq!(one["rows_deleted"], other["rows_deleted"]);
        rig.assert_same("SELECT c FROM t ORDER BY c").await;
        let marked = rig.destination.text("SELECT word FROM m WHERE _deleted_at IS NOT NULL ORDER BY c").await;
        (one["rows_deleted"].as_u64().unwrap(), marked)
    };
    assert_eq!((deleted().await, deleted().await), ((0, String::new()), (0, String::new())));
    rig.source.run(&format!("DELETE FROM t WHERE word <> 'b'; INSERT INTO t VALUES {}", row("c", 900_001))).await;
    assert_eq!((deleted().await, deleted().await), ((2, "a; é".into()), (0, "a; é".into())));
    rig.source.run(&format!("INSERT INTO t VALUES {}", row("a", 900_002))).await;
    assert_eq!(deleted().await, (0, "é".into()));
}

async fn tied_tables_lose_their_rows_together(rig: Rig) {
    rig.source.run("CREATE TABLE parent (id integer PRIMARY KEY, body text)").await;
    rig.source
        .run("CREATE TABLE child (id integer PRIMARY KEY, body text, FOREIGN KEY (id) REFERENCES parent (id))")
        .await;
    rig.fill("parent", MANY).await;
    rig.fill("child", MANY).await;
    let options = json!({"write_mode": "append", "mode": "incremental", "cursor": "id", "detect_deletes": "remove"});
    let pipeline = rig.pipeline(options).await;
    rig.sync(&pipeline).await;
    rig.source.run("DELETE FROM child WHERE id % 3 = 0; DELETE FROM parent WHERE id % 6 = 0").await;
    assert_eq!(succeeded(rig.api().run(&pipeline).await)["rows_deleted"], MANY / 2);
    rig.assert_same("SELECT count(*), sum(id) FROM parent UNION ALL SELECT count(*), sum(id) FROM child").await;
    rig.assert_no_staging().await;
}

async fn a_freed_unique_value_can_be_taken_at_once(rig: Rig) {
    rig.source
        .run("CREATE TABLE t (id integer PRIMARY KEY, word varchar(9) UNIQUE); INSERT INTO t VALUES (1, 'a')")
        .await;
    let pipeline = rig.pipeline(json!({"write_mode": "merge", "detect_deletes": "remove"})).await;
    rig.sync(&pipeline).await;
    rig.source.run("UPDATE t SET id = 2").await;
    rig.sync(&pipeline).await;
    rig.assert_same("SELECT * FROM t").await;
}

async fn a_flag_can_be_the_mark(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1), (2)").await;
    rig.destination.run("CREATE TABLE t (id integer PRIMARY KEY, gone boolean NOT NULL DEFAULT false)").await;
    let pipeline =
        rig.pipeline(json!({"write_mode": "merge", "detect_deletes": "mark", "deleted_column": "gone"})).await;
    for (change, marked) in [("SELECT 1", ""), ("DELETE FROM t", "1; 2"), ("INSERT INTO t VALUES (2)", "1")] {
        rig.source.run(change).await;
        rig.sync(&pipeline).await;
        assert_eq!(rig.destination.text("SELECT id FROM t WHERE gone ORDER BY id").await, marked);
    }
    rig.copy(json!({"type": "verify", "deleted_column": "gone"})).await;
    assert_mentions(&failed(&rig.attempt(json!({"type": "verify"})).await), &["1 are extra"]);
}

async fn removal_is_refused_where_it_would_do_harm(rig: Rig) {
    rig.both("CREATE TABLE t (id integer PRIMARY KEY); CREATE TABLE loose (id integer); INSERT INTO t VALUES (1)")
        .await;
    rig.destination.run("CREATE TABLE notes (id integer, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)").await;
    let removing = |table: &str| json!({"write_mode": "append", "detect_deletes": "remove", "tables": [table]});
    assert_mentions(&rig.refusal(removing("t")).await, &["cascade", "notes"]);
    assert_mentions(&rig.refusal(removing("loose")).await, &["needs a key"]);

    rig.destination.run("DROP TABLE notes; CREATE TABLE notes (id integer, FOREIGN KEY (id) REFERENCES t (id)); INSERT INTO notes VALUES (1)").await;
    rig.source.run("DELETE FROM t").await;
    assert_mentions(&rig.refusal(removing("t")).await, &["foreign key"]);
    assert_eq!(rig.destination.text("SELECT id FROM t").await, "1");
}

async fn a_respelled_key_is_not_lost(rig: Rig) {
    rig.source.run("CREATE TABLE t (word varchar(9) PRIMARY KEY, c integer); INSERT INTO t VALUES ('k', 1)").await;
    let merge = rig.incremental("merge", json!({"detect_deletes": "remove"})).await;
    let append = rig.incremental("append", json!({"detect_deletes": "remove", "into": "a"})).await;
    for change in ["SELECT 1", "UPDATE t SET word = 'K', c = 2", "SELECT 1"] {
        rig.source.run(change).await;
        rig.sync(&merge).await;
        rig.sync(&append).await;
    }
    assert_eq!(rig.destination.text("SELECT * FROM t UNION ALL SELECT * FROM a").await, "K|2; K|2");
}

async fn a_row_that_is_put_back_arrives_with_its_old_cursor(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, c integer, word varchar(9) UNIQUE)").await;
    rig.source.run("INSERT INTO t VALUES (0, 0, 'early'), (1, 10, 'a'), (2, 900000, 'b')").await;
    let mut pipelines = Vec::new();
    for (into, mode, deletes) in [("m", "merge", "remove"), ("a", "append", "remove"), ("k", "merge", "mark")] {
        pipelines.push(rig.incremental(mode, json!({"into": into, "detect_deletes": deletes, "start": 5})).await);
    }
    for change in [
        "SELECT 1",
        "DELETE FROM t WHERE id > 0",
        "INSERT INTO t VALUES (3, 900001, 'a')",
        "INSERT INTO t VALUES (1, 10, 'back')",
        "SELECT 1",
    ] {
        rig.source.run(change).await;
        for pipeline in &pipelines {
            rig.sync(pipeline).await;
        }
    }
    for rows in ["m", "a", "k WHERE _deleted_at IS NULL"] {
        assert_eq!(
            rig.destination.text(&format!("SELECT id, word FROM {rows} ORDER BY id")).await,
            "1|back; 3|a",
            "{rows}"
        );
    }
}

async fn children_that_the_source_has_unlinked_are_unlinked(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, c integer, boss integer, FOREIGN KEY (boss) REFERENCES t (id) ON DELETE SET NULL)").await;
    rig.source.run("INSERT INTO t VALUES (1, 1, NULL), (2, 2, 1), (3, 900000, 2)").await;
    let pipeline = rig.incremental("merge", json!({"detect_deletes": "remove"})).await;
    rig.sync(&pipeline).await;
    rig.source.run("DELETE FROM t WHERE id = 1").await;
    rig.sync(&pipeline).await;
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
}

async fn a_delete_is_not_taken_for_a_duplicate(rig: Rig) {
    let tables = |check: &str| {
        format!(
            "CREATE TABLE parent (id integer PRIMARY KEY, word varchar(9) UNIQUE {check}); INSERT INTO parent VALUES (1, 'x');
             CREATE TABLE child (id integer PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id)); INSERT INTO child VALUES (1)"
        )
    };
    rig.source.run(&tables("")).await;
    rig.destination.run(&tables(", CHECK (id < 9)")).await;
    rig.source.run("DELETE FROM child; DELETE FROM parent; INSERT INTO parent VALUES (2, 'x'), (9, 'y')").await;
    let run = rig.copy(json!({"write_mode": "merge", "detect_deletes": "remove", "on_row_error": "reject"})).await;
    assert_eq!(
        (&run["rows_rejected"], rig.destination.text("SELECT * FROM parent").await.as_str()),
        (&json!(1), "2|x")
    );
}
