use crate::support::*;

between!(within: Postgres => Postgres;
    user_types_are_made_in_an_empty_database,
    other_types_are_converted_only_where_exact,
    settings_of_the_login_bend_nothing,
);
between!(to_sqlite: Postgres => Sqlite; every_value_is_kept_and_comes_back);

const ALL: &str = "SELECT * FROM t ORDER BY id";

async fn every_value_is_kept_and_comes_back(rig: Rig) {
    rig.source.awkward_table().await;
    rig.copy(json!({"write_mode": "drop"})).await;
    let column = async |name: &str| {
        let index = Engine::Postgres.awkward_types().iter().position(|(other, _)| *other == name).unwrap();
        rig.destination.text(&format!("SELECT quote(c{index}) FROM t WHERE id < 4 ORDER BY id")).await
    };
    assert_eq!(
        column("decimal(38,18)").await,
        "'1.000000000000000001'; '-99999999999999999999.999999999999999999'; 'NaN'; NULL"
    );
    assert!(column("numeric").await.starts_with(&format!("'1{}'; 'NaN'; '1.10'", "0".repeat(60))));
    assert_eq!(column("jsonb").await, r#"'{"n": 9007199254740995}'; 'null'; '"\\ \n"'; NULL"#);
    assert_eq!(column("text[]").await, r#"'{{a,b},{c,d}}'; '{"x,y",NULL,"NULL",""}'; '{}'; '[0:1]={a,b}'"#);
    assert!(column("timestamptz").await.ends_with("'2026-10-25 00:30:00.5+00:00'"));

    rig.source.run("CREATE TABLE back (LIKE t)").await;
    rig.copy(json!({"write_mode": "append", "source": "destination", "destination": "source", "tables": [{"name": "t", "into": "back"}]})).await;
    assert_eq!(rig.source.rows("SELECT * FROM back ORDER BY id").await, rig.source.rows(ALL).await);
}

async fn user_types_are_made_in_an_empty_database(rig: Rig) {
    rig.source
        .run(
            r#"CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION seg; CREATE SCHEMA kinds;
               CREATE TYPE kinds."Mood" AS ENUM ('sad', 'it''s ok');
               CREATE DOMAIN price AS numeric(6,2) NOT NULL DEFAULT 1 CHECK (VALUE > 0);
               CREATE TYPE pair AS (mood kinds."Mood", "the price" price); CREATE TYPE span AS RANGE (subtype = float8);
               CREATE FUNCTION own(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT n + 1';
               CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, mood kinds."Mood" DEFAULT 'sad',
                   moods kinds."Mood"[], cost price, twice numeric GENERATED ALWAYS AS (cost * 2) STORED, pairs pair[], span span,
                   email citext UNIQUE, tags hstore, reach seg, kind regtype, next int GENERATED ALWAYS AS (own(id)) STORED,
                   lucky int DEFAULT own(6), name text COLLATE "POSIX", EXCLUDE USING gist (span WITH &&));
               CREATE INDEX by_name ON t (lower(name)) WHERE mood <> 'sad'; CREATE INDEX by_own ON t (own(id));
               INSERT INTO t (mood, moods, cost, pairs, span, email, tags, reach, kind, name)
               VALUES ('it''s ok', '{sad}', 2.5, '{"(sad,3)"}', '[0.1,2)', 'A@b', 'a=>1', '1..2', 'int4', 'x')"#,
        )
        .await;
    rig.copy(json!({"write_mode": "drop"})).await;
    rig.source.run(r#"ALTER TYPE kinds."Mood" ADD VALUE 'glad' BEFORE 'sad'"#).await;
    rig.source.run("INSERT INTO t (mood) VALUES ('glad')").await;
    let run = rig.copy(json!({"write_mode": "drop"})).await;
    rig.assert_same("SELECT * FROM t ORDER BY mood").await;
    let warnings = rig.api().warnings(&run).await;
    assert_mentions(&warnings, &["formula of \"next\"", "default of \"lucky\"", "index \"by_own\""]);
    assert_eq!(warnings.lines().count(), 3, "{warnings}");

    assert_eq!(rig.destination.text("INSERT INTO t (cost) VALUES (4) RETURNING id, mood, twice").await, "3|sad|8.00");
    for broken in ["(cost) VALUES (-1)", "(email) VALUES ('a@B')", "(span) VALUES ('[1,3)')", "(id) VALUES (99)"] {
        assert!(rig.destination.attempt(&format!("INSERT INTO t {broken}")).await.is_err(), "{broken}");
    }
    for mode in ["truncate", "merge"] {
        rig.copy(json!({"write_mode": mode})).await;
        rig.assert_same(ALL).await;
    }

    rig.destination.run("CREATE SCHEMA other; CREATE DOMAIN other.price AS numeric(6,0)").await;
    assert_mentions(&rig.refusal(json!({"write_mode": "drop", "schema": "other"})).await, &["different type", "price"]);
}

async fn other_types_are_converted_only_where_exact(rig: Rig) {
    rig.destination.run("CREATE DOMAIN whole AS numeric(9,0); CREATE TYPE mood AS ENUM ('ok')").await;
    let cases = [
        ("'1.5'::numeric", "whole", None),
        ("'2.0'::numeric", "whole", Some("2")),
        ("'{1.255}'::numeric[]", "numeric(5,2)[]", None),
        ("'{1}'::int[]", "bigint[]", Some("{1}")),
        ("'0.5 sec'::interval", "interval(0)", None),
        ("'ok'::text", "mood", Some("ok")),
        ("'hidden'::text", "mood", None),
        ("repeat('n', 64)", "name", None),
        ("0.1::float8", "real", Some("0.1")),
        ("0.123456789::float8", "real", None),
        ("now()", "timestamp", None),
        ("'2026-01-01'::date", "timestamp", Some("2026-01-01 00:00:00")),
        (r#"'{"a":1,"a":2}'::json"#, "jsonb", None),
        (r#"'"\u0000"'::json"#, "jsonb", None),
        ("'\\xff'::bytea", "text", None),
        ("1", "int GENERATED ALWAYS AS (2) STORED", None),
    ];
    for (value, to, expected) in cases {
        rig.destination.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (tight {to})")).await;
        let options =
            json!({"write_mode": "append", "tables": [{"query": format!("SELECT {value} AS tight"), "into": "t"}]});
        if expected.is_some() {
            rig.copy(options).await;
        } else {
            let error = rig.refusal(options).await;
            assert!(error.contains("column \"tight\"") && !error.contains("hidden"), "{error}");
        }
        assert_eq!(rig.destination.text("SELECT * FROM t").await, expected.unwrap_or(""), "{value} as {to}");
    }
}

async fn settings_of_the_login_bend_nothing(rig: Rig) {
    rig.source.awkward_table().await;
    let settings = [
        (&rig.source, "TimeZone = 'Asia/Kathmandu'"),
        (&rig.source, "DateStyle = 'SQL, DMY'"),
        (&rig.source, "extra_float_digits = -5"),
        (&rig.source, "IntervalStyle = sql_standard"),
        (&rig.source, "bytea_output = escape"),
        (&rig.destination, "TimeZone = 'America/St_Johns'"),
        (&rig.destination, "standard_conforming_strings = off"),
        (&rig.destination, "default_transaction_isolation = serializable"),
    ];
    for (database, setting) in settings {
        database.run(&format!("ALTER DATABASE {} SET {setting}", database.name())).await;
    }
    rig.copy(json!({"write_mode": "drop"})).await;
    rig.destination.run("ALTER TABLE t ALTER id TYPE bigint").await;
    rig.copy(json!({"write_mode": "truncate"})).await;
    rig.assert_same(ALL).await;

    // A query means what it would in the login's own session.
    let query = "SELECT '2026-01-01 20:00+00'::timestamptz::date AS local, '03/04/2026'::date AS typed";
    rig.copy(json!({"write_mode": "drop", "tables": [{"query": query, "into": "q"}]})).await;
    assert_eq!(rig.destination.text("SELECT * FROM q").await, "2026-01-02|2026-04-03");
}
