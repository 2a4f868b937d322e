use crate::support::rig::MANY;
use crate::support::*;

between!(within: Postgres => Postgres; tables_go_to_the_chosen_schemas, partitions_and_ranges_give_each_row_once);
between!(to_sqlite: Postgres => Sqlite; names_that_differ_only_in_case_collide);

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
        "a.t; b.t; else.where; raw._acequia_state; raw.t; state._acequia_state"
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
