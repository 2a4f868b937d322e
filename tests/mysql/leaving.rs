//! As a source.

use crate::support::*;

between!(mariadb: Mariadb => Postgres; an_application_goes_on_in_postgres, zero_dates_are_refused_or_counted, times_keep_their_meaning_in_any_zone, patterns_keep_to_the_connections_database);
between!(mysql: Mysql => Postgres; an_application_goes_on_in_postgres, zero_dates_are_refused_or_counted, times_keep_their_meaning_in_any_zone, patterns_keep_to_the_connections_database);

async fn an_application_goes_on_in_postgres(rig: Rig) {
    rig.source
        .run(
            "CREATE TABLE users (id bigint unsigned AUTO_INCREMENT PRIMARY KEY, email varchar(99) NOT NULL UNIQUE,
                 plan enum('free', 'paid') NOT NULL DEFAULT 'free', flag tinyint(1) DEFAULT 7, about text,
                 seen TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP, KEY by_about (about(9)), FULLTEXT KEY words (about));
             CREATE TABLE posts (id int unsigned AUTO_INCREMENT PRIMARY KEY, author bigint unsigned NOT NULL, KEY by_about (author),
                 FOREIGN KEY (author) REFERENCES users (id) ON DELETE CASCADE);
             CREATE TABLE huge (id bigint unsigned PRIMARY KEY, twin bigint unsigned, FOREIGN KEY (twin) REFERENCES huge (id));
             INSERT INTO users (email) VALUES ('a'), ('b'); INSERT INTO posts VALUES (4000000000, 2);
             INSERT INTO huge VALUES (18446744073709551614, 18446744073709551614)",
        )
        .await;
    let run = rig.copy(json!({"write_mode": "drop"})).await;
    assert_mentions(&rig.api().warnings(&run).await, &["ON UPDATE", "\"words\"", "collation"]);
    rig.assert_same("SELECT * FROM huge").await;
    assert_eq!(rig.destination.text("SELECT pg_typeof(id), pg_typeof(twin) FROM huge").await, "numeric|numeric");

    assert_eq!(
        rig.destination
            .text("INSERT INTO users (email) VALUES ('c') RETURNING id, plan, flag, seen = now()::timestamptz(0)")
            .await,
        "3|free|7|t"
    );
    assert_eq!(rig.destination.text("INSERT INTO posts (author) VALUES (3) RETURNING id").await, "4000000001");
    for broken in ["posts (author) VALUES (9)", "users (email) VALUES ('a')", "huge VALUES (1, 2)"] {
        assert!(rig.destination.attempt(&format!("INSERT INTO {broken}")).await.is_err(), "{broken}");
    }
}

async fn zero_dates_are_refused_or_counted(rig: Rig) {
    rig.source.run("SET sql_mode = 'ALLOW_INVALID_DATES'; CREATE TABLE t (id int, day date NOT NULL, at datetime, stamp TIMESTAMP NULL)").await;
    rig.source.run("INSERT INTO t VALUES (1, '0000-00-00', '2026-00-10', 0), (2, '2026-02-30', NULL, NULL), (3, '0005-06-07', NULL, NULL)").await;
    for column in ["day", "at", "stamp"] {
        let error = rig.refusal(json!({"write_mode": "drop", "tables": [{"name": "t", "columns": [column]}]})).await;
        assert_mentions(&error, &[&format!("column \"{column}\""), "zero_dates"]);
    }
    let run = rig.copy(json!({"write_mode": "drop", "zero_dates": "null"})).await;
    assert_eq!(
        rig.destination.text("SELECT * FROM t ORDER BY id").await,
        "1|NULL|NULL|NULL; 2|NULL|NULL|NULL; 3|0005-06-07|NULL|NULL"
    );
    assert_mentions(&rig.api().warnings(&run).await, &["\"day\": 2 zero dates", "\"at\": 1 zero", "\"stamp\": 1 zero"]);

    let backwards = rig::step(
        json!({"write_mode": "drop", "source": "destination", "destination": "source", "zero_dates": "null"}),
    );
    let reply = rig.api().post("/v1/pipelines/validate", json!({"definition": {"steps": [backwards]}})).await;
    assert_eq!(reply.faults(), ["/definition/steps/0/zero_dates"]);
}

/// The test servers are at +02:00.
async fn times_keep_their_meaning_in_any_zone(rig: Rig) {
    rig.source
        .run(
            "SET time_zone = DEFAULT; CREATE TABLE t (id int PRIMARY KEY, wall datetime(6), instant TIMESTAMP(6) NULL)",
        )
        .await;
    rig.source.run("INSERT INTO t VALUES (1, '2026-06-01 01:00:00.5', '2026-06-01 01:00:00.5')").await;
    let tables =
        json!(["t", {"query": "SELECT id, instant, DATE(instant) AS local FROM t", "into": "q", "key": ["id"]}]);
    for _ in 0..2 {
        rig.copy(json!({"write_mode": "merge", "tables": tables})).await;
        assert_eq!(
            rig.destination.text("SELECT wall, instant FROM t").await,
            "2026-06-01 01:00:00.5|2026-05-31 23:00:00.5+00"
        );
        assert_eq!(rig.destination.text("SELECT instant, local FROM q").await, "2026-05-31 23:00:00.5+00|2026-06-01");
    }
    rig.source.run("CREATE TABLE back LIKE t").await;
    rig.copy(json!({"write_mode": "append", "source": "destination", "destination": "source", "tables": [{"name": "t", "into": "back"}]})).await;
    assert_eq!(rig.source.text("SELECT * FROM back").await, rig.source.text("SELECT * FROM t").await);
}

async fn patterns_keep_to_the_connections_database(rig: Rig) {
    let other = Database::create(rig.source.engine, &rig.service.files()).await;
    other.run("CREATE TABLE theirs (id int)").await;
    rig.source.run("CREATE TABLE ours (id int)").await;
    rig.copy(json!({"write_mode": "drop"})).await;
    assert_eq!(rig.destination.tables().await, ["ours"]);
    rig.copy(json!({"write_mode": "drop", "tables": [format!("{}.*", other.name())], "preserve_schemas": true})).await;
    assert_eq!(rig.destination.text(&format!("SELECT count(*) FROM {}.theirs", other.name())).await, "0");
}
