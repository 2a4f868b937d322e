use super::*;
use crate::support::rig::{failed, succeeded};

on_each_engine!(
    statements_commit_together_and_the_last_result_is_kept,
    a_read_only_connection_takes_only_queries,
    bodies_hold_semicolons
);
between!(own_postgres: Postgres => Postgres; postgres_runs_blocks_and_keeps_no_setting);
between!(own_sqlite: Sqlite => Sqlite; a_statement_reaches_no_other_file);
between!(own_mysql: Mysql => Mysql; ddl_that_has_committed_is_reported, comments_that_run_and_zones_keep_their_meaning);

async fn statements_commit_together_and_the_last_result_is_kept(rig: Rig) {
    rig.destination
        .run("CREATE TABLE p (id integer PRIMARY KEY); CREATE TABLE t (id integer, FOREIGN KEY (id) REFERENCES p (id))")
        .await;
    let attempt =
        async |text: &str, options: Value| rig.api().run_steps(json!([merged(sql("s", text), options)])).await;
    let count = async || rig.destination.text("SELECT count(*) FROM p").await;

    let orphan = "INSERT INTO p VALUES (1);\n\nINSERT INTO t VALUES (2)";
    assert_mentions(&failed(&attempt(orphan, json!({})).await), &["statement 2, at line 3"]);
    assert_eq!(count().await, "0");
    assert_mentions(&failed(&attempt(orphan, json!({"transaction": false})).await), &["statement 2", "stays"]);
    assert_eq!(count().await, "1");

    let typed = "\u{feff}BEGIN;\r\nSELECT 0 AS earlier; INSERT INTO p VALUES (2), (3); -- it's; a comment\r\n\
                 SELECT id AS top, 'a;b' AS label FROM p ORDER BY id DESC; DELETE FROM t;;\r\nCOMMIT;\r\n";
    assert_eq!(succeeded(attempt(typed, json!({})).await)["steps"][0]["outputs"], json!({"top": 3, "label": "a;b"}));
    assert_eq!(count().await, "3");
    assert_eq!(
        succeeded(attempt("SELECT 1 AS a; SELECT id FROM t", json!({})).await)["steps"][0]["outputs"],
        json!({})
    );
    for faulty in ["DELETE FROM p; COMMIT; DELETE FROM t", "-- nothing", "SELECT 'open", "DELETE FROM p; VACUUM"] {
        assert_mentions(&rig.api().faults_of(json!({"steps": [sql("s", faulty)]})).await, &["/steps/0/sql"]);
    }
    let open = attempt("BEGIN; DELETE FROM p", json!({"transaction": false})).await;
    assert_mentions(&failed(&open), &["leaves a transaction open"]);
    assert_eq!(count().await, "3");
}

async fn a_read_only_connection_takes_only_queries(rig: Rig) {
    rig.destination.run("CREATE TABLE t (id integer); INSERT INTO t VALUES (1)").await;
    let saved = rig.api().define(json!({"steps": [sql("s", "DELETE FROM t")]})).await;
    rig.api().patch("/v1/connections/destination", json!({"read_only": true})).await.is(200);
    assert_mentions(&failed(&rig.api().run(&saved).await), &["read-only"]);
    for write in
        ["DROP TABLE t", "SET SESSION TRANSACTION READ WRITE", "SELECT 1; COMMIT; SELECT 2", "SELECT * INTO u FROM t"]
    {
        assert_mentions(&rig.api().faults_of(json!({"steps": [sql("s", write)]})).await, &["read-only"]);
    }
    let disguised = match rig.destination.engine {
        Engine::Postgres => "WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone",
        _ => "WITH one AS (SELECT 1) DELETE FROM t",
    };
    failed(&rig.api().run_steps(json!([sql("s", disguised)])).await);
    let run = succeeded(rig.api().run_steps(json!([sql("s", "SELECT count(*) AS n FROM t")])).await);
    assert_eq!(run["steps"][0]["outputs"]["n"], 1);
}

async fn bodies_hold_semicolons(rig: Rig) {
    let routine = match rig.destination.engine {
        Engine::Postgres => {
            "CREATE PROCEDURE p() LANGUAGE sql BEGIN ATOMIC INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); END; CALL p(); SELECT count(*) AS n FROM t"
        }
        Engine::Sqlite => {
            "CREATE TRIGGER p AFTER INSERT ON t BEGIN SELECT CASE 1 WHEN 1 THEN 1 END; INSERT INTO t VALUES (2); END; INSERT INTO t VALUES (1); SELECT count(*) AS n FROM t"
        }
        _ => {
            "CREATE PROCEDURE p() BEGIN IF true THEN INSERT INTO t VALUES (1), (2); END IF; SELECT 1; SELECT count(*) AS n FROM t; END; CALL p()"
        }
    };
    let run =
        succeeded(rig.api().run_steps(json!([sql("s", &format!("CREATE TABLE t (id integer); {routine}"))])).await);
    assert_eq!(run["steps"][0]["outputs"], json!({"n": 2}));
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "2");
}

async fn postgres_runs_blocks_and_keeps_no_setting(rig: Rig) {
    let block = "CREATE TABLE IF NOT EXISTS t (a text); DELETE FROM t; DO $$ BEGIN INSERT INTO t VALUES ('<{pipeline:v}>'); END $$; SET search_path = nowhere";
    let read = "SELECT a, 1.000000000000000001 AS exact, '{\"n\": [1]}'::jsonb AS doc, timestamptz '2026-01-31 12:00+02' AS at, true AS yes FROM t";
    let steps = json!([
        sql("write", block),
        sql("tidy", "VACUUM t"),
        sql("read", read),
        set("s", json!({"digits": "'{pipeline:exact}'"}))
    ]);
    let pipeline = rig.api().define(json!({"variables": {"v": {"overridable": true}}, "steps": steps})).await;
    let run = succeeded(rig.api().run_with(&pipeline, json!({"v": "'); DROP TABLE t; --"})).await.is(201));
    let expected = json!({"a": "<'); DROP TABLE t; -->", "exact": 1.0, "doc": {"n": [1]}, "at": "2026-01-31T10:00:00Z", "yes": true});
    assert_eq!(
        (&run["steps"][2]["outputs"], text(&run["steps"][3]["outputs"]["digits"])),
        (&expected, "1.000000000000000001")
    );
    assert_mentions(
        &failed(&rig.api().run_with(&pipeline, json!({"v": "$$; DROP TABLE t; --"})).await.is(201)),
        &["would end the block"],
    );

    let sets =
        sql("sets", "SELECT set_config('search_path', 'nowhere', false), set_config('DateStyle', 'German', false)");
    let run =
        succeeded(rig.api().run_steps(json!([sets, sql("read", "SELECT date '2026-01-31' AS day FROM t")])).await);
    assert_eq!(run["steps"][1]["outputs"]["day"], "2026-01-31");

    let assertion = sql("s", "DO $$ BEGIN RAISE 'no orders today'; END $$");
    assert_mentions(&failed(&rig.api().run_steps(json!([assertion])).await), &["no orders today"]);
    assert_mentions(
        &rig.api().faults_of(json!({"steps": [sql("s", "COPY t FROM STDIN")]})).await,
        &["exchange a file"],
    );
}

async fn a_statement_reaches_no_other_file(rig: Rig) {
    let outside = rig.service.data().join("outside.db");
    let path = outside.display();
    for reaching in [
        format!("ATTACH '{path}' AS o"),
        format!("ATTACH '{path}' || '' AS o"),
        format!("VACUUM INTO '{path}'"),
        "PRAGMA hard_heap_limit = 1".into(),
    ] {
        let run = rig.api().run_steps(json!([merged(sql("s", &reaching), json!({"transaction": false}))])).await;
        assert_mentions(&failed(&run), &["outside the connection's own file"]);
    }
    assert!(!outside.exists());
    succeeded(rig.api().run_steps(json!([sql("s", "VACUUM")])).await);
}

async fn ddl_that_has_committed_is_reported(rig: Rig) {
    let run = rig
        .api()
        .run_steps(json!([sql("s", "CREATE TABLE t (id integer); INSERT INTO t VALUES (1); SELECT nothing")]))
        .await;
    assert_mentions(&failed(&run), &["statement 3", "stays"]);
    assert_eq!(rig.destination.text("SELECT count(*) FROM t").await, "0");
}

async fn comments_that_run_and_zones_keep_their_meaning(rig: Rig) {
    let dump = "/*!40101 SET NAMES utf8mb4 */; CREATE TABLE t (id integer, at timestamp) /*!50100 PARTITION BY HASH (id) PARTITIONS 2 */;
                INSERT INTO t VALUES (1, '2026-06-01 10:00:00'), (2, '2026-06-01 10:00:00'); DELETE FROM t /*!50100 WHERE id = 1 */;
                SELECT count(*) AS n, max(at) AS mark FROM t";
    let run = succeeded(rig.api().run_steps(json!([sql("s", dump)])).await);
    assert_eq!(run["steps"][0]["outputs"], json!({"n": 1, "mark": "2026-06-01T08:00:00Z"}));
    assert!(
        !failed(&rig.api().run_steps(json!([sql("s", "SET @x = 1; DELETE FROM t; SELECT nothing")])).await)
            .contains("stays")
    );
}
