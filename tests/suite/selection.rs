//! Which tables, columns and rows a job takes.

use crate::support::rig::{failed, outcomes, succeeded};
use crate::support::*;

on_each_engine!(
    patterns_are_matched_anew_on_each_run,
    views_queries_columns_and_filters,
    a_query_cannot_write,
    a_table_is_not_copied_onto_itself,
    a_failure_stops_only_what_it_must,
);

async fn patterns_are_matched_anew_on_each_run(rig: Rig) {
    for table in ["sales_a", "sales_b", "sales_tmp", "other", "_acequia_own"] {
        rig.source.run(&format!("CREATE TABLE {table} (id integer); INSERT INTO {table} VALUES (1), (2)")).await;
    }
    rig.source.run("CREATE VIEW sales_view AS SELECT * FROM other").await;
    let tables = json!(["sales_*", "_*", {"name": "sales_b", "where": "id = 2"}]);
    let pipeline = rig.pipeline(json!({"write_mode": "truncate", "tables": tables, "exclude": ["*_TMP"]})).await;
    let run = succeeded(rig.api().run(&pipeline).await);
    assert_eq!(rig.destination.tables().await, ["sales_a", "sales_b"]);
    assert_eq!(rig.destination.text("SELECT * FROM sales_b").await, "2");
    assert_mentions(&rig.api().warnings(&run).await, &["\"_*\" matches no table"]);

    rig.source.run("CREATE TABLE sales_c (id integer)").await;
    succeeded(rig.api().run(&pipeline).await);
    assert_eq!(rig.destination.tables().await, ["sales_a", "sales_b", "sales_c"]);
    assert_mentions(&rig.refusal(json!({"write_mode": "drop", "tables": ["nothing*"]})).await, &["matches no table"]);
}

async fn views_queries_columns_and_filters(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, a text, secret text); INSERT INTO t VALUES (1, 'x;', 's'), (2, 'y', 's'), (3, 'y', 's')").await;
    rig.source.run("CREATE VIEW doubled AS SELECT id * 2 AS twice FROM t").await;
    let tables = json!([
        {"name": "T", "columns": ["a", "id"], "where": "id = 1 OR id = 3 -- odd ones"},
        "doubled",
        {"query": "select a, count(*) as n\r\nfrom t where a <> ';' group by a; -- totals\r\n", "into": "totals", "where": "n > 1"},
    ]);
    rig.copy(json!({"write_mode": "drop", "tables": tables})).await;
    assert_eq!(rig.destination.text("SELECT * FROM t ORDER BY id").await, "x;|1; y|3");
    assert_eq!(rig.destination.text("SELECT * FROM doubled ORDER BY 1").await, "2; 4; 6");
    assert_eq!(rig.destination.text("SELECT * FROM totals").await, "y|2");

    assert_mentions(
        &rig.refusal(json!({"write_mode": "append", "on_schema_change": "fail", "tables": ["t"]})).await,
        &["the column \"secret\" is added", "on_schema_change"],
    );
    let twice = json!([{"query": "select id, id from t", "into": "q"}]);
    assert_mentions(&rig.refusal(json!({"write_mode": "drop", "tables": twice})).await, &["id"]);
}

async fn a_query_cannot_write(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer); INSERT INTO t VALUES (1)").await;
    let elsewhere = rig.service.data().join("elsewhere.db");
    let queries = [
        "DELETE FROM t RETURNING id",
        "WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone",
        "SELECT 1 AS one; DELETE FROM t",
        "SELECT 1 AS one) AS q; COMMIT; DELETE FROM t; SELECT * FROM (SELECT 1",
        &format!("ATTACH '{}' AS other", elsewhere.display()),
        &format!("VACUUM INTO '{}'", elsewhere.display()),
    ];
    for query in queries {
        rig.refusal(json!({"write_mode": "drop", "tables": [{"query": query, "into": "q"}]})).await;
    }
    for filter in ["1 = 1); DELETE FROM t; SELECT (1", "1 = 0) OR (1 = 1"] {
        rig.refusal(json!({"write_mode": "drop", "tables": [{"name": "t", "where": filter}]})).await;
    }
    assert_eq!(rig.source.text("SELECT * FROM t").await, "1");
    assert!(rig.destination.tables().await.is_empty() && !elsewhere.exists());
}

async fn a_table_is_not_copied_onto_itself(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer); INSERT INTO t VALUES (1)").await;
    let alias = rig
        .source
        .connection("alias")
        .to_string()
        .replace("127.0.0.1", "localhost")
        .replace("\"path\":\"", "\"path\":\"./");
    rig.api().post("/v1/connections", alias.parse().unwrap()).await.is(201);
    for mode in ["append", "truncate", "drop"] {
        assert_mentions(&rig.refusal(json!({"write_mode": mode, "destination": "alias"})).await, &["onto itself"]);
    }
    rig.copy(json!({"write_mode": "drop", "destination": "source", "tables": [{"name": "t", "into": "t2"}, {"name": "t", "into": "t3"}]})).await;
    assert_eq!(rig.source.text("SELECT * FROM t, t2, t3").await, "1|1|1");
}

async fn a_failure_stops_only_what_it_must(rig: Rig) {
    let tables = "CREATE TABLE parent (id integer PRIMARY KEY); CREATE TABLE zfree (id integer);
                  CREATE TABLE child (id integer, parent integer, FOREIGN KEY (parent) REFERENCES parent (id)";
    rig.source
        .run(&format!("{tables}); INSERT INTO parent VALUES (1); INSERT INTO child VALUES (-1, 1), (-2, 1)"))
        .await;
    rig.destination.run(&format!("{tables}, CHECK (id > 0))")).await;
    let run = rig.attempt(json!({"write_mode": "append", "continue_on_error": false, "concurrency": 1})).await;
    failed(&run);
    assert_eq!(outcomes(&run), ["child:failed", "parent:failed", "zfree:canceled"]);

    rig.source.run("INSERT INTO zfree VALUES (1)").await;
    let run = rig.attempt(json!({"write_mode": "append", "tables": ["*", "missing"]})).await;
    assert_mentions(&failed(&run), &["3 streams failed", "child"]);
    assert_eq!(outcomes(&run), ["child:failed", "missing:failed", "parent:failed", "zfree:succeeded"]);
    assert_eq!(run["rows_written"], 1);
    assert_eq!(rig.destination.text("SELECT (SELECT count(*) FROM parent), (SELECT count(*) FROM zfree)").await, "0|1");
}
