//! What is particular to SQLite.

use crate::support::*;

between!(within: Sqlite => Sqlite; each_value_keeps_its_own_type, a_tables_own_clauses_are_carried, conflict_clauses_drop_no_row, triggers_neither_leak_nor_hide_rows);
between!(to_postgres: Sqlite => Postgres; declared_types_become_real_ones, what_postgres_cannot_hold_is_refused, orphans_in_the_source_are_copied_as_they_are, compound_views_and_defaults_keep_their_meaning);

async fn each_value_keeps_its_own_type(rig: Rig) {
    rig.source.run("CREATE TABLE t (i INTEGER, r REAL, x TEXT, d DATETIME, n DECIMAL(5,2), plain); CREATE TABLE s (a ANY) STRICT").await;
    for value in [
        "'n/a'",
        "1",
        "0.1",
        "9e999",
        "x'00ff'",
        "NULL",
        "''",
        "'007'",
        "'2026-01-01T10:00:00Z'",
        "CAST(x'ff' AS TEXT)",
        "'a' || char(0) || 'b'",
        "9223372036854775807",
    ] {
        rig.source
            .run(&format!("INSERT INTO t VALUES ({0}, {0}, {0}, {0}, {0}, {0}); INSERT INTO s VALUES ({0})", value))
            .await;
    }
    let exact = ["i", "r", "x", "d", "n", "plain"]
        .map(|column| format!("typeof({column}), {column}, hex({column})"))
        .join(", ");
    for mode in ["drop", "truncate"] {
        rig.copy(json!({"write_mode": mode, "tables": ["*", {"query": "SELECT a FROM s", "into": "q"}]})).await;
        rig.assert_same(&format!("SELECT {exact} FROM t")).await;
        rig.assert_same("SELECT typeof(a), a FROM s").await;
        assert_eq!(
            rig.destination.rows("SELECT typeof(a), a FROM q").await,
            rig.source.rows("SELECT typeof(a), a FROM s").await
        );
    }
}

async fn a_tables_own_clauses_are_carried(rig: Rig) {
    rig.source
        .run(
            "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT COLLATE NOCASE UNIQUE, n INT DEFAULT (1 + 2) CHECK (t.n IN (3, 4)),
                 twice AS (n * 2), boss REFERENCES t DEFERRABLE INITIALLY DEFERRED, odd \"DOUBLE, 'x'\" DEFAULT word);
             CREATE UNIQUE INDEX once ON t (abs(boss)) WHERE boss > 0; INSERT INTO t (id, name) VALUES (4, 'a'), (5, 'z'); DELETE FROM t WHERE id = 5;
             CREATE TABLE w (k TEXT PRIMARY KEY, v INT) WITHOUT ROWID, STRICT; CREATE VIRTUAL TABLE found USING fts5(body)",
        )
        .await;
    let run = rig.copy(json!({"write_mode": "drop"})).await;
    assert_eq!(rig.api().warnings(&run).await, "\"found\" is a virtual or foreign table, so it is copied only by name");
    rig.copy(json!({"write_mode": "drop", "tables": [{"name": "t", "into": "renamed"}]})).await;
    assert_eq!(rig.destination.tables().await, ["renamed", "t", "w"]);
    rig.destination.run("DELETE FROM t; BEGIN; INSERT INTO t (name, boss) VALUES ('b', 7); INSERT INTO t (name) VALUES ('c'); COMMIT").await;
    assert_eq!(rig.destination.text("SELECT * FROM t WHERE name = 'B'").await, "6|b|3|6|7|word");
    for broken in [
        "t (name) VALUES ('B')",
        "t (n) VALUES (9)",
        "t (boss) VALUES (7)",
        "w VALUES ('k', 'text')",
        "w VALUES (NULL, 1)",
    ] {
        assert!(rig.destination.attempt(&format!("INSERT INTO {broken}")).await.is_err(), "{broken}");
    }
}

async fn conflict_clauses_drop_no_row(rig: Rig) {
    rig.source.run("CREATE TABLE t (k TEXT, v); INSERT INTO t VALUES ('k', 1), ('K', 2)").await;
    for clause in ["IGNORE", "REPLACE"] {
        rig.destination
            .run(&format!(
                "DROP TABLE IF EXISTS t; CREATE TABLE t (k TEXT COLLATE NOCASE PRIMARY KEY ON CONFLICT {clause}, v)"
            ))
            .await;
        assert_mentions(&rig.refusal(json!({"write_mode": "append"})).await, &["UNIQUE"]);
        assert_mentions(&rig.refusal(json!({"write_mode": "merge"})).await, &["collation"]);
    }
}

async fn declared_types_become_real_ones(rig: Rig) {
    let columns = [
        ("INTEGER", "9223372036854775807", "bigint", "9223372036854775807"),
        ("VARCHAR(2)", "'longer than declared'", "text", "longer than declared"),
        ("DECIMAL(5,2)", "19.999", "numeric", "19.999"),
        ("FLOAT", "0.1 + 0.2", "double precision", "0.30000000000000004"),
        ("BOOLEAN", "1", "boolean", "t"),
        ("BLOB", "x'00ff'", "bytea", "\\x00ff"),
        ("DATE", "'0005-06-07'", "date", "0005-06-07"),
        ("DATETIME", "'2026-01-31T10:00'", "timestamp without time zone", "2026-01-31 10:00:00"),
        ("DATETIME", "'2026-01-31T10:00:00.120+02:00'", "timestamp with time zone", "2026-01-31 08:00:00.12+00"),
        ("DATETIME", "1769853600", "bigint", "1769853600"),
        ("JSON", "'{\"n\":9007199254740995}'", "json", "{\"n\":9007199254740995}"),
        ("", "1.5", "double precision", "1.5"),
        ("", "NULL", "text", "NULL"),
    ];
    let mut tables = Vec::new();
    for (index, (declared, value, _, _)) in columns.iter().enumerate() {
        rig.source.run(&format!("CREATE TABLE t{index} (c {declared}); INSERT INTO t{index} VALUES ({value})")).await;
        tables.push(format!("t{index}"));
    }
    rig.copy(json!({"write_mode": "drop"})).await;
    for (table, (declared, _, kind, value)) in tables.iter().zip(columns) {
        assert_eq!(
            rig.destination.text(&format!("SELECT pg_typeof(c), c FROM {table}")).await,
            format!("{kind}|{value}"),
            "{declared}"
        );
    }
}

async fn what_postgres_cannot_hold_is_refused(rig: Rig) {
    let cases = [
        ("INTEGER", "(1), ('n/a')"),
        ("INTEGER", "(1), (1.5)"),
        ("TEXT", "('a' || char(0) || 'b')"),
        ("TEXT", "(CAST(x'ff' AS TEXT))"),
        ("BOOLEAN", "(1), (7)"),
        ("DATE", "('2026-01-01'), ('0000-00-00')"),
        ("DATETIME", "('2026-01-01 10:00'), ('2026-01-01 10:00:00.1234567')"),
        ("DATETIME", "('2026-01-01 10:00'), ('2026-01-01 10:00Z')"),
    ];
    for (declared, values) in cases {
        rig.source
            .run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (mixed {declared}); INSERT INTO t VALUES {values}"))
            .await;
        assert_mentions(&rig.refusal(json!({"write_mode": "drop"})).await, &["t: column \"mixed\""]);
        assert!(rig.destination.tables().await.is_empty());
    }
    rig.destination.run("CREATE TABLE t (mixed text)").await;
    rig.copy(json!({"write_mode": "append"})).await;
    rig.assert_same("SELECT * FROM t ORDER BY 1").await;

    let long = "n".repeat(64);
    rig.source.run(&format!("DROP TABLE t; CREATE TABLE {long} (a); CREATE TABLE t ({long})")).await;
    for table in [&long, "t"] {
        assert_mentions(&rig.refusal(json!({"write_mode": "drop", "tables": [table]})).await, &["63 bytes", &long]);
    }
}

async fn orphans_in_the_source_are_copied_as_they_are(rig: Rig) {
    rig.source.run("PRAGMA foreign_keys = OFF; CREATE TABLE p (id INTEGER PRIMARY KEY); CREATE TABLE c (p INTEGER REFERENCES P); INSERT INTO c VALUES (9)").await;
    let run = rig.copy(json!({"write_mode": "drop"})).await;
    assert_mentions(&rig.api().warnings(&run).await, &["not held to the foreign key"]);
    rig.assert_same("SELECT * FROM c").await;
    assert!(rig.destination.attempt("INSERT INTO c VALUES (10)").await.is_err());
}

async fn triggers_neither_leak_nor_hide_rows(rig: Rig) {
    rig.both("CREATE TABLE t (v TEXT); INSERT INTO t VALUES ('private')").await;
    rig.destination
        .run(
            "CREATE TABLE seen (v UNIQUE); INSERT INTO seen VALUES ('private');
             CREATE TRIGGER note AFTER INSERT ON t BEGIN INSERT OR IGNORE INTO seen VALUES (new.v); END;
             CREATE TRIGGER keep BEFORE DELETE ON t BEGIN SELECT raise(IGNORE); END",
        )
        .await;
    rig.copy(json!({"write_mode": "append"})).await;
    assert_mentions(&rig.refusal(json!({"write_mode": "truncate"})).await, &["kept old rows"]);

    rig.destination
        .run("CREATE TRIGGER refuse BEFORE INSERT ON t BEGIN SELECT raise(ABORT, 'bad ' || new.v); END")
        .await;
    let query = json!({"query": "SELECT json_extract('{}', v) AS v FROM t", "into": "q"});
    for tables in [json!(["t"]), json!([query])] {
        assert!(!rig.refusal(json!({"write_mode": "append", "tables": tables})).await.contains("private"));
    }
}

async fn compound_views_and_defaults_keep_their_meaning(rig: Rig) {
    rig.source
        .run(
            "CREATE TABLE t (a TEXT, i INTEGER, flag TEXT DEFAULT TRUE, at TEXT DEFAULT CURRENT_TIMESTAMP); INSERT INTO t (a, i) VALUES ('x', 1);
             CREATE VIEW mixed AS SELECT a, i FROM t UNION ALL SELECT 5, 2.5",
        )
        .await;
    rig.copy(json!({"write_mode": "drop", "tables": ["t", "mixed"]})).await;
    assert_eq!(rig.destination.text("SELECT * FROM mixed ORDER BY i").await, "x|1; 5|2.5");
    assert_eq!(rig.destination.text("INSERT INTO t DEFAULT VALUES RETURNING flag, length(at)").await, "1|19");
}
