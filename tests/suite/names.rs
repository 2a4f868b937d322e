use crate::support::rig::{MANY, succeeded};
use crate::support::*;

in_each_direction!(awkward_names_survive_every_mode, long_names_stay_apart, awkward_text_stays_text);

async fn awkward_names_survive_every_mode(rig: Rig) {
    let columns = r#""select" integer PRIMARY KEY, "two words" text, "a""b" text, "x.y" integer, "back`tick\" text, "it's ünï" text"#;
    let tables = [r#""Order""#, r#""a.b""#, r#""x""; DROP TABLE y; --""#, r#""100% 'o\k'""#];
    for table in tables {
        rig.source.run(&format!(r#"CREATE TABLE {table} ({columns}, UNIQUE ("x.y")); INSERT INTO {table} VALUES (1, 'a', 'b', 2, 'c', 'd')"#)).await;
    }
    for mode in ["merge", "merge", "update", "truncate", "drop"] {
        for table in tables {
            rig.source.run(&format!(r#"UPDATE {table} SET "x.y" = "x.y" + 1"#)).await;
        }
        rig.copy(json!({"write_mode": mode})).await;
        for table in tables {
            rig.assert_same(&format!(
                r#"SELECT "select", "two words", "a""b", "x.y", "back`tick\", "it's ünï" FROM {table}"#
            ))
            .await;
        }
    }
    let picked = json!([{"name": "Order", "columns": ["select", "a\"b"], "into": "\"c.d\""}, {"name": "a.b", "into": "New Name"}]);
    rig.copy(json!({"write_mode": "drop", "tables": picked})).await;
    assert_eq!(rig.destination.text(r#"SELECT * FROM "c.d""#).await, "1|b");
    assert_eq!(rig.destination.text(r#"SELECT count(*) FROM "New Name""#).await, "1");
}

async fn long_names_stay_apart(rig: Rig) {
    let names = ["1", "2", "3", "4"].map(|last| format!("{}{last}", "n".repeat(62)));
    for (name, rows) in names.iter().zip([1, 2, MANY, MANY + 1]) {
        rig.source.run(&format!("CREATE TABLE {name} (id {}, body varchar(99) UNIQUE)", rig.source.auto_key())).await;
        rig.fill(name, rows).await;
    }
    let pipeline = rig.pipeline(json!({"write_mode": "drop"})).await;
    for _ in 0..2 {
        succeeded(rig.api().run(&pipeline).await);
        assert_eq!(rig.destination.tables().await, names);
        for name in &names {
            rig.assert_same(&format!("SELECT count(*), max(id) FROM {name}")).await;
        }
    }
}

async fn awkward_text_stays_text(rig: Rig) {
    let values = [
        "",
        "NULL",
        "\\N",
        "\\.",
        "tab\there",
        "line\r\nbreak",
        "back\\slash\\",
        "it''s \"q\"",
        "  padded  ",
        "😀 é \u{1}\u{8}\u{b}\u{c}\u{1a}",
        "007",
        "1e5",
    ];
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, v text); INSERT INTO t VALUES (100, NULL)").await;
    for (id, value) in values.iter().enumerate() {
        rig.source.run(&format!("INSERT INTO t VALUES ({id}, '{value}')")).await;
    }
    rig.copy(json!({"write_mode": "drop"})).await;
    rig.assert_same("SELECT * FROM t ORDER BY id").await;

    // Another type of key makes two servers of one engine decode the rows too.
    rig.destination.run("DROP TABLE t; CREATE TABLE t (id bigint, v text)").await;
    rig.copy(json!({"write_mode": "append"})).await;
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
}
