use crate::support::rig::MANY;
use crate::support::*;

between!(within: Postgres => Postgres; tables_go_to_the_chosen_schemas, partitions_and_ranges_give_each_row_once, inheriting_tables_give_and_get_each_row_once, partitions_are_guarded_like_their_parent);
between!(to_sqlite: Postgres => Sqlite; names_that_differ_only_in_case_collide, keys_match_by_value_whatever_their_spelling);

const PLACES: &str =
    "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname !~ '^pg_|^information_schema$' ORDER BY 1";

async fn tables_go_to_the_chosen_schemas(rig: Rig) {
    rig.source.run("CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE a.t (id int PRIMARY KEY); CREATE TABLE b.t (id int REFERENCES a.t)").await;
    rig.source.run("INSERT INTO a.t VALUES (1), (2); INSERT INTO b.t VALUES (2)").await;
    assert_mentions(&rig.refusal(json!({"write_mode": "drop"})).await, &["\"a.t\", \"b.t\" collide"]);
    assert_mentions(
        &rig.refusal(json!({"write_mode": "drop", "tables": ["t"]})).await,
        &["did you mean \"a.t\", \"b.t\""],
    );
    assert_eq!(rig.destination.text(PLACES).await, "");

    rig.copy(json!({"write_mode": "drop", "preserve_schemas": true, "state_schema": "state"})).await;
    rig.copy(json!({"write_mode": "drop", "schema": "raw", "tables": ["a.*", {"name": "b.t", "into": "else.where"}]}))
        .await;
    assert_eq!(
        rig.destination.text(PLACES).await,
        "a.t; b.t; else.where; raw._acequia_ledger; raw._acequia_state; raw.t; state._acequia_ledger; state._acequia_state"
    );
    rig.assert_same("SELECT * FROM a.t LEFT JOIN b.t USING (id) ORDER BY 1").await;
    assert!(rig.destination.attempt(r#"INSERT INTO "else"."where" VALUES (9)"#).await.is_err());
    assert_eq!(rig.api().names("/v1/connections/destination/tables?schema=raw&schema=else").await, ["where", "t"]);
}

async fn partitions_and_ranges_give_each_row_once(rig: Rig) {
    rig.source
        .run(
            "CREATE TABLE t (id int PRIMARY KEY, body text) PARTITION BY HASH (id);
             CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
             CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
             CREATE TABLE plain (id int PRIMARY KEY, body text) WITH (autovacuum_enabled = false, fillfactor = 10);
             ALTER TABLE t0 SET (fillfactor = 10); CREATE MATERIALIZED VIEW frozen AS SELECT 1 AS one",
        )
        .await;
    rig.fill("t", MANY * 2).await;
    rig.fill("plain", MANY).await;
    // The statistics now say less than there is.
    rig.source.run("ANALYZE; INSERT INTO plain SELECT -id, body FROM plain").await;
    let run = rig.copy(json!({"write_mode": "drop", "tables": ["*", "frozen"], "concurrency": 8})).await;
    assert_eq!(rig.destination.tables().await, ["frozen", "plain", "t"]);
    assert_mentions(&rig.api().warnings(&run).await, &["partitioning"]);
    for table in ["t", "plain"] {
        rig.assert_same(&format!("SELECT count(*), md5(string_agg(t::text, '' ORDER BY id)) FROM {table} t")).await;
        let writers = rig.destination.text(&format!("SELECT count(DISTINCT xmin::text) FROM {table}")).await;
        assert!(writers.parse::<u32>().unwrap() > 1, "{table} was not split");
    }

    let back =
        |mode: &str| json!({"write_mode": mode, "source": "destination", "destination": "source", "tables": ["t"]});
    assert_mentions(&rig.refusal(back("drop")).await, &["partitioning"]);
    rig.copy(back("truncate")).await;
    rig.assert_same("SELECT count(*) FROM t").await;
}

async fn names_that_differ_only_in_case_collide(rig: Rig) {
    rig.source.run(r#"CREATE TABLE t ("Id" int, id int); CREATE TABLE "T" (id int)"#).await;
    assert_mentions(&rig.refusal(json!({"write_mode": "drop"})).await, &["\"public.T\", \"public.t\" collide"]);
    assert_mentions(&rig.refusal(json!({"write_mode": "drop", "tables": ["t"]})).await, &["\"Id\", \"id\" collide"]);
    rig.copy(json!({"write_mode": "drop", "tables": [{"name": "t", "columns": ["Id"]}]})).await;
}

async fn inheriting_tables_give_and_get_each_row_once(rig: Rig) {
    rig.both("CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE kid (x int) INHERITS (parent)").await;
    rig.source.run("INSERT INTO parent VALUES (1); INSERT INTO kid VALUES (2, 5)").await;
    for mode in ["append", "truncate", "merge"] {
        rig.copy(json!({"write_mode": mode, "tables": [{"name": "*", "key": ["id"]}]})).await;
        rig.assert_same("SELECT tableoid::regclass, id FROM parent ORDER BY id").await;
    }
    assert_mentions(
        &rig.refusal(json!({"write_mode": "truncate", "tables": ["parent"]})).await,
        &["public.kid", "inherit"],
    );
    rig.copy(json!({"write_mode": "drop", "tables": [{"name": "parent", "into": "flat"}]})).await;
    assert_eq!(rig.destination.text("SELECT * FROM flat ORDER BY id").await, "1; 2");
}

async fn partitions_are_guarded_like_their_parent(rig: Rig) {
    rig.both("CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1)").await;
    for (referenced, emptied) in [("p1", "p"), ("p", "p1")] {
        rig.destination.run(&format!("DROP TABLE IF EXISTS c; CREATE TABLE c (p int REFERENCES {referenced} ON DELETE CASCADE); INSERT INTO c VALUES (1)")).await;
        assert_mentions(
            &rig.refusal(json!({"write_mode": "truncate", "tables": [emptied]})).await,
            &["cascade", "public.c"],
        );
        let own = json!({"write_mode": "truncate", "destination": "source", "tables": [{"name": referenced, "into": emptied}]});
        assert_mentions(&rig.refusal(own).await, &["onto itself"]);
    }
    assert_mentions(
        &rig.refusal(json!({"write_mode": "merge", "tables": ["p", "p1"]})).await,
        &["can't both be loaded"],
    );
}

async fn keys_match_by_value_whatever_their_spelling(rig: Rig) {
    let uuid = "abcdef00-0000-0000-0000-000000000000";
    rig.source.run("CREATE TABLE t (at timestamp, id uuid, n numeric, v int)").await;
    rig.source
        .run(&format!(
            "INSERT INTO t VALUES ('2024-01-01 10:00', '{uuid}', 10.0, 1), ('2024-01-01 10:00', '{uuid}', 10.00, 2)"
        ))
        .await;
    rig.destination.run("CREATE TABLE t (at DATETIME, id TEXT, n TEXT, v INT)").await;
    rig.destination.run(&format!("INSERT INTO t VALUES ('2024-01-01T10:00:00.000000', upper('{uuid}'), '10', 0), ('2024-01-01 10:00:00', '{uuid}', '1', 0)")).await;
    rig.copy(json!({"write_mode": "merge", "tables": [{"name": "t", "key": ["at", "id", "n"]}]})).await;
    assert_eq!(rig.destination.text("SELECT n, v FROM t ORDER BY v").await, "1|0; 10|2");

    rig.source.run("CREATE TABLE p (id numeric PRIMARY KEY); CREATE TABLE c (p numeric(8,2) REFERENCES p); INSERT INTO p VALUES (1); INSERT INTO c VALUES (1)").await;
    assert_mentions(
        &rig.api().warnings(&rig.copy(json!({"write_mode": "drop", "tables": ["p", "c"]})).await).await,
        &["not held to the foreign key"],
    );
}
