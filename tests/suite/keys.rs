//! Tables that foreign keys tie together.

use crate::support::rig::{MANY, PADDING};
use crate::support::*;

in_each_direction!(a_cycle_loads_in_every_mode, orphans_fail_the_whole_group);
on_each_engine!(
    tables_outside_the_group_are_never_harmed,
    cascades_inside_the_group_spare_the_new_rows,
    a_group_is_read_in_one_snapshot
);

const FAMILY: &str = "CREATE TABLE parent (id integer PRIMARY KEY, body text);
    CREATE TABLE child (id integer PRIMARY KEY, body text, parent integer, FOREIGN KEY (parent) REFERENCES parent (id)";

async fn a_cycle_loads_in_every_mode(rig: Rig) {
    rig.source.run("CREATE TABLE a (id integer PRIMARY KEY, body text, b integer, boss integer, FOREIGN KEY (boss) REFERENCES a (id))").await;
    rig.source
        .run("CREATE TABLE b (id integer PRIMARY KEY, body text, a integer, FOREIGN KEY (a) REFERENCES a (id))")
        .await;
    rig.source
        .run(match rig.source.engine {
            Engine::Sqlite => "ALTER TABLE a DROP COLUMN b; ALTER TABLE a ADD COLUMN b integer REFERENCES b (id)",
            _ => "ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b (id)",
        })
        .await;
    let mut count = 0;
    for (mode, added) in
        [("truncate", 2), ("truncate", 1), ("merge", 1), ("drop", 1), ("merge", MANY / 2), ("truncate", 1), ("drop", 1)]
    {
        for table in ["a", "b"] {
            rig.source
                .run(&format!(
                    "INSERT INTO {table} (id, body) SELECT n + {count}, '{PADDING}' FROM {}",
                    rig.source.series(added)
                ))
                .await;
        }
        count += added;
        rig.source
            .run(&format!("UPDATE a SET b = {count} + 1 - id, boss = {count}; UPDATE b SET a = {count} + 1 - id"))
            .await;
        rig.copy(json!({"write_mode": mode})).await;
        rig.assert_same("SELECT a.id, a.b, a.boss, b.a FROM a JOIN b ON b.id = a.id ORDER BY a.id").await;
        for orphan in [
            "UPDATE a SET b = -1 WHERE id = 1",
            "UPDATE a SET boss = -1 WHERE id = 1",
            "UPDATE b SET a = -1 WHERE id = 1",
        ] {
            assert!(rig.destination.attempt(orphan).await.is_err(), "{mode}: {orphan}");
        }
    }
}

async fn orphans_fail_the_whole_group(rig: Rig) {
    rig.source
        .run(&format!("{FAMILY}); INSERT INTO parent VALUES (1, 'a'), (2, 'b'); INSERT INTO child VALUES (1, 'c', 2)"))
        .await;
    let partial = |mode: &str| json!({"write_mode": mode, "tables": [{"name": "parent", "where": "id = 1"}, "child"]});
    assert_mentions(&rig.refusal(partial("drop")).await, &["child", "foreign key"]);
    assert!(rig.destination.tables().await.is_empty());

    rig.copy(json!({"write_mode": "drop"})).await;
    for mode in ["truncate", "drop"] {
        assert_mentions(&rig.refusal(partial(mode)).await, &["foreign key"]);
        rig.assert_same("SELECT * FROM parent, child ORDER BY 1").await;
    }

    rig.destination.run("DROP TABLE child").await;
    rig.copy(json!({"write_mode": "truncate"})).await;
    assert!(rig.destination.attempt("INSERT INTO child VALUES (9, 'x', 9)").await.is_err());
}

async fn tables_outside_the_group_are_never_harmed(rig: Rig) {
    rig.source
        .run("CREATE TABLE parent (id integer PRIMARY KEY, body text); INSERT INTO parent VALUES (1, 'new')")
        .await;
    for action in ["CASCADE", "SET NULL", "NO ACTION"] {
        rig.destination.run("DROP TABLE IF EXISTS child; DROP TABLE IF EXISTS parent").await;
        rig.destination.run(&format!("{FAMILY} ON DELETE {action}); INSERT INTO parent VALUES (1, 'old'); INSERT INTO child VALUES (1, 'c', 1)")).await;
        assert_mentions(&rig.refusal(json!({"write_mode": "drop"})).await, &["child"]);
        if action != "NO ACTION" {
            assert_mentions(&rig.refusal(json!({"write_mode": "truncate"})).await, &["cascade", "child"]);
        }
        assert_eq!(rig.destination.text("SELECT * FROM child").await, "1|c|1");
    }
    rig.copy(json!({"write_mode": "truncate"})).await;
    rig.source.run("UPDATE parent SET id = 2").await;
    assert_mentions(&rig.refusal(json!({"write_mode": "truncate"})).await, &["foreign key"]);
    assert_eq!(rig.destination.text("SELECT * FROM parent").await, "1|new");
}

/// The child's key has no index, which must not make emptying the parent take a scan for each row.
async fn cascades_inside_the_group_spare_the_new_rows(rig: Rig) {
    rig.source.run(&format!("{FAMILY} ON DELETE CASCADE)")).await;
    rig.fill("parent", MANY).await;
    rig.source.run("INSERT INTO child SELECT id, body, id FROM parent").await;
    for _ in 0..2 {
        rig.copy(json!({"write_mode": "truncate"})).await;
        rig.assert_same("SELECT count(*), sum(parent) FROM child").await;
    }
    if rig.destination.engine == Engine::Postgres {
        assert_eq!(rig.destination.text("SELECT count(*) FROM pg_indexes WHERE tablename = 'child'").await, "1");
    }
}

async fn a_group_is_read_in_one_snapshot(rig: Rig) {
    if rig.source.engine == Engine::Sqlite {
        rig.source.run("PRAGMA journal_mode = WAL").await;
    }
    rig.source.run(&format!("{FAMILY})")).await;
    rig.fill("parent", MANY * 4).await;
    rig.source.run("INSERT INTO child SELECT id, body, id FROM parent").await;
    let writer = rig.source.session().await;
    let writing = tokio::spawn(async move {
        for id in MANY * 4 + 1.. {
            writer
                .run(&format!(
                    "BEGIN; INSERT INTO parent VALUES ({id}, 'p'); INSERT INTO child VALUES ({id}, 'c', {id}); COMMIT"
                ))
                .await;
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    });
    rig.copy(json!({"write_mode": "drop"})).await;
    writing.abort();
    let counts = "SELECT count(*), max(id) FROM";
    assert_eq!(
        rig.destination.text(&format!("{counts} parent")).await,
        rig.destination.text(&format!("{counts} child")).await
    );
    assert_ne!(
        rig.destination.text(&format!("{counts} parent")).await,
        rig.source.text(&format!("{counts} parent")).await
    );
}
