//! As a destination. MariaDB takes `LOAD DATA LOCAL` and MySQL, by default, does not, so both ways are covered.

use crate::support::rig::{MANY, succeeded};
use crate::support::*;

macro_rules! into_both {
    ($($test:ident),* $(,)?) => {
        between!(mariadb: Postgres => Mariadb; $($test),*);
        between!(mysql: Postgres => Mysql; $($test),*);
    };
}

into_both!(
    what_the_server_would_bend_is_refused,
    names_and_keys_that_the_server_would_merge_are_refused,
    groups_that_no_commit_can_cover_are_refused,
    a_kill_around_the_swap_is_settled_by_its_mark,
    an_older_snapshot_never_sees_an_empty_table,
    a_value_of_several_packets_arrives,
    keys_indexes_and_wide_tables_are_made_to_fit,
);
between!(within_mariadb: Mariadb => Mariadb; a_tables_own_clauses_are_carried, what_a_definition_does_not_show_exactly_is_not_trusted);
between!(within_mysql: Mysql => Mysql; a_tables_own_clauses_are_carried, what_a_definition_does_not_show_exactly_is_not_trusted);

async fn what_the_server_would_bend_is_refused(rig: Rig) {
    let mut cases = vec![
        ("-1", "int unsigned"),
        ("-1::numeric", "bigint unsigned"),
        ("8", "bit(3)"),
        ("26", "year"),
        ("1.005::float8", "double(7,2)"),
        ("'hidden😀'::text", "varchar(9) CHARACTER SET latin1"),
        ("repeat('é', 200)", "tinytext"),
        ("repeat('a', 255) || ' '", "tinytext"),
        ("'hidden '::text", "char(9)"),
        ("'\\x01'::bytea", "binary(2)"),
        ("'\\x010203'::bytea", "varbinary(2)"),
        ("'A'::text", "enum('a')"),
        ("'1'::text", "enum('a')"),
        ("'b,a'::text", "set('a', 'b')"),
        ("'2040-01-01Z'::timestamptz", "TIMESTAMP NULL"),
        ("now()", "datetime(6)"),
        ("NULL::int", "int NOT NULL DEFAULT 5"),
        ("'{hidden'::text", "json"),
    ];
    if rig.destination.engine == Engine::Mysql {
        cases.extend([("'[1.000000000000000001]'::jsonb", "json"), (r#"'{"a":1,"a":2}'::json"#, "json")]);
    }
    for (value, to) in cases {
        rig.destination.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (tight {to})")).await;
        let error = rig
            .refusal(
                json!({"write_mode": "append", "tables": [{"query": format!("SELECT {value} AS tight"), "into": "t"}]}),
            )
            .await;
        assert!(error.contains("column \"tight\"") && !error.contains("hidden"), "{value} as {to}: {error}");
        assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "0");
    }

    rig.destination.run("CREATE TABLE z (id int AUTO_INCREMENT PRIMARY KEY, at datetime(6) COMMENT 'UTC')").await;
    let query = "SELECT 0 AS id, '2099-01-01 01:00+01'::timestamptz AS at";
    rig.copy(json!({"write_mode": "append", "tables": [{"query": query, "into": "z"}]})).await;
    assert_eq!(rig.destination.text("SELECT * FROM z").await, "0|2099-01-01 00:00:00.000000");
}

async fn names_and_keys_that_the_server_would_merge_are_refused(rig: Rig) {
    rig.source.run(r#"CREATE TABLE c ("Id" int, id int); CREATE TABLE t (k text PRIMARY KEY); INSERT INTO t VALUES ('hidden'), ('HIDDEN')"#).await;
    assert_mentions(&rig.refusal(json!({"write_mode": "drop", "tables": ["c"]})).await, &["\"Id\", \"id\" collide"]);
    rig.destination.run("CREATE TABLE t (k varchar(9) PRIMARY KEY)").await;
    assert_mentions(&rig.refusal(json!({"write_mode": "merge", "tables": ["t"]})).await, &["collation"]);
    let error = rig.refusal(json!({"write_mode": "append", "tables": ["t"]})).await;
    assert!(error.contains("a key repeats") && !error.to_lowercase().contains("hidden"), "{error}");

    let repeated = json!([{"query": "SELECT 1 AS id UNION ALL SELECT 1", "into": "twice", "key": ["id"]}]);
    assert_mentions(&rig.refusal(json!({"write_mode": "drop", "tables": repeated})).await, &["a key repeats"]);
    rig.source
        .run("CREATE TABLE l (k text); INSERT INTO l VALUES (repeat('a', 2000) || '1'), (repeat('a', 2000) || '2')")
        .await;
    rig.destination.run("CREATE TABLE l (k text COLLATE utf8mb4_bin)").await;
    rig.copy(json!({"write_mode": "merge", "tables": [{"name": "l", "key": ["k"]}]})).await;
    rig.assert_same("SELECT count(*) FROM l").await;
}

async fn groups_that_no_commit_can_cover_are_refused(rig: Rig) {
    rig.both("CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE c (p int, FOREIGN KEY (p) REFERENCES p (id))").await;
    let mixed = json!({"write_mode": "merge", "tables": ["p", {"name": "c", "write_mode": "drop"}]});
    assert_mentions(&rig.refusal(mixed).await, &["one commit"]);

    rig.destination.run("DROP TABLE c; CREATE TABLE plain (id int) ENGINE = MyISAM").await;
    assert_mentions(
        &rig.refusal(json!({"write_mode": "append", "tables": [{"name": "p", "into": "plain"}]})).await,
        &["MyISAM"],
    );
    rig.source.run("INSERT INTO p VALUES (1); INSERT INTO c VALUES (1)").await;
    rig.refusal(json!({"write_mode": "truncate", "tables": [{"name": "p", "where": "false"}, "c"]})).await;
    assert_eq!(rig.destination.tables().await, ["p", "plain"]);
}

async fn tables(rig: &Rig) {
    rig.both("CREATE TABLE t (id int, body text)").await;
    rig.fill("t", MANY).await;
    rig.destination.run("INSERT INTO t VALUES (0, 'old')").await;
}

async fn a_kill_around_the_swap_is_settled_by_its_mark(mut rig: Rig) {
    tables(&rig).await;
    let pipeline = rig.pipeline(json!({"write_mode": "drop"})).await;
    for swap_happens in [false, true] {
        let reader = rig.destination.session().await;
        reader.run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN; SELECT count(*) FROM t").await;
        let run = rig.api().start(&pipeline).await;
        let marked = format!("SELECT 1 FROM _acequia_state WHERE run = '{run}' AND mark IS NOT NULL");
        eventually("the swap waits", async || {
            rig.destination.attempt(&marked).await.is_ok_and(|rows| !rows.is_empty())
        })
        .await;
        let old_rows = rig.destination.text("SELECT count(*) FROM t").await;

        // With the state locked, the mark is all that there is to show for a swap.
        let state_lock = rig.destination.block_writes("_acequia_state").await;
        if swap_happens {
            rig.source.run("DELETE FROM t").await;
            reader.run("COMMIT").await;
            eventually("the swap is done", async || rig.destination.text("SELECT count(*) FROM t").await != old_rows)
                .await;
        }
        rig.service.kill();
        let others = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND command = 'Query' AND id <> CONNECTION_ID()";
        for id in rig.destination.rows(others).await.into_iter().flatten().flatten() {
            rig.destination.attempt(&format!("KILL {id}")).await.ok();
        }
        drop((reader, state_lock));
        rig.service.restart().await;
        let rows = succeeded(rig.api().finished(&run).await)["rows_written"].to_string();
        assert_eq!(rows, (MANY + u32::from(swap_happens)).to_string());
        assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, rows);
        assert_eq!(rig.destination.tables().await, ["t"]);
        rig.fill("t", 1).await;
    }
}

async fn an_older_snapshot_never_sees_an_empty_table(rig: Rig) {
    tables(&rig).await;
    rig.destination.run("CREATE TABLE other (id int)").await;
    let source_lock = rig.source.session().await;
    source_lock.run("SELECT pg_advisory_lock(1)").await;
    let held = json!({"name": "t", "where": "CASE WHEN id = 1 THEN pg_advisory_xact_lock(1)::text END IS DISTINCT FROM 'never'"});
    let run = rig.api().start(&rig.pipeline(json!({"write_mode": "drop", "tables": [held]})).await).await;
    eventually("the staging is made", async || rig.destination.tables().await.len() == 3).await;
    let reader = rig.destination.session().await;
    reader.run("BEGIN; SELECT * FROM other").await;
    drop(source_lock);
    succeeded(rig.api().finished(&run).await);
    assert_mentions(&reader.attempt("SELECT count(*) FROM t").await.unwrap_err(), &["retry transaction"]);
}

async fn a_value_of_several_packets_arrives(rig: Rig) {
    // MariaDB takes 16 MB at most unless it is told otherwise, so the long value is made as it is read.
    rig.source.run("CREATE TABLE t AS SELECT repeat('0123456789', 900000) AS body").await;
    rig.copy(json!({"write_mode": "drop"})).await;
    let doubled = json!([{"query": "SELECT body AS one, body AS two FROM t", "into": "back"}]);
    rig.copy(json!({"write_mode": "drop", "source": "destination", "destination": "source", "tables": doubled})).await;
    assert_eq!(rig.source.text("SELECT one = body AND two = body FROM back, t").await, "t");
}

async fn a_tables_own_clauses_are_carried(rig: Rig) {
    rig.source
        .run(
            "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, name varchar(9) CHARACTER SET latin1 DEFAULT 'a\\b''', n int DEFAULT (1 + 2),
                 about text, seen TIMESTAMP(3) NULL ON UPDATE CURRENT_TIMESTAMP(3), hidden int INVISIBLE, bits bit(3) DEFAULT b'101',
                 KEY short (about(5), n DESC), FULLTEXT KEY words (about), UNIQUE KEY one (name)) AUTO_INCREMENT = 70;
             CREATE TABLE c (t int, CONSTRAINT tied FOREIGN KEY (t) REFERENCES t (id) ON DELETE SET NULL);
             INSERT INTO t (id, hidden) VALUES (1, 9)",
        )
        .await;
    for _ in 0..3 {
        let run = rig.copy(json!({"write_mode": "drop"})).await;
        assert_eq!(rig.api().warnings(&run).await, "");
    }
    rig.assert_same("SELECT hidden FROM t").await;
    let definition = async |database: &Database, table: &str| {
        let create = database.rows(&format!("SHOW CREATE TABLE {table}")).await[0][1].clone().unwrap();
        let words = create.split(") ENGINE").next().unwrap().split_whitespace().map(|word| word.trim_end_matches(','));
        let mut words: Vec<_> =
            words.filter(|word| !word.contains("utf8mb4") && !["CHARACTER", "SET", "COLLATE"].contains(word)).collect();
        words.sort_unstable();
        words.join(" ")
    };
    for table in ["t", "c"] {
        assert_eq!(definition(&rig.destination, table).await, definition(&rig.source, table).await);
    }
    assert_eq!(
        rig.destination.text("INSERT INTO t (name) VALUES ('x'); SELECT id FROM t WHERE name = 'X'").await,
        "70"
    );
}

async fn keys_indexes_and_wide_tables_are_made_to_fit(rig: Rig) {
    let many: Vec<_> = (0..200).map(|number| format!("c{number} varchar(50)")).collect();
    rig.source
        .run(&format!(
            "CREATE TABLE p (id bigint PRIMARY KEY, a varchar(255), b varchar(255), c int, d date, UNIQUE (a, b, c, d));
             CREATE TABLE c (p int REFERENCES p, v text, w text, x text, y text, z text); CREATE INDEX ON c (v, w, x, y, z);
             CREATE TABLE wide ({}); INSERT INTO wide (c199) VALUES ('x'); INSERT INTO p (id, a) VALUES (1, repeat('a', 255))",
            many.join(", ")
        ))
        .await;
    let run = rig.copy(json!({"write_mode": "drop"})).await;
    assert_eq!(rig.api().warnings(&run).await, "");
    rig.assert_same("SELECT * FROM p, wide").await;
    assert!(rig.destination.attempt("INSERT INTO c (p) VALUES (2)").await.is_err());
}

async fn what_a_definition_does_not_show_exactly_is_not_trusted(rig: Rig) {
    rig.source
        .run(
            "SET time_zone = '+05:00';
             CREATE TABLE t (day date AS (DATE(at)) STORED, at TIMESTAMP NULL, a varchar(9) DEFAULT '😀',
                 g varchar(20) AS (CONCAT(a, '😀')) STORED, vote enum('👍', '👎') COLLATE utf8mb4_bin, CHECK (a IN ('😀', 'x')));
             INSERT INTO t (at, vote) VALUES ('2020-01-01 01:00', '👎')",
        )
        .await;
    let run = rig.copy(json!({"write_mode": "drop"})).await;
    rig.assert_same("SELECT day, UNIX_TIMESTAMP(at), a, g, vote FROM t").await;
    assert_mentions(&rig.api().warnings(&run).await, &["formula of \"day\"", "labels of \"vote\""]);
    assert_ne!(rig.destination.text("INSERT INTO t (vote) VALUES ('👍'); SELECT a FROM t WHERE at IS NULL").await, "?");
}
