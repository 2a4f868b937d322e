//! The `verify` job.

use crate::support::awkward::as_sql;
use crate::support::rig::{MANY, failed, outcomes, succeeded};
use crate::support::*;

in_each_direction!(differences_are_listed_and_repaired, each_value_that_arrives_is_equal_and_no_other_is);
on_each_engine!(
    tables_without_a_key_and_doubled_rows_are_repaired,
    tied_tables_are_repaired_together,
    a_read_only_destination_is_only_compared,
);

fn verify(repair: bool) -> Value {
    json!({"type": "verify", "repair": repair})
}

/// As `kind id`, sorted.
async fn differences(rig: &Rig, run: &Value) -> Vec<String> {
    let listed = rig.set_aside(run, "differences").await;
    let mut found: Vec<_> =
        listed.iter().map(|item| format!("{} {}", text(&item["kind"]), text(&item["key"]["id"]))).collect();
    found.sort();
    found
}

async fn differences_are_listed_and_repaired(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, body text)").await;
    rig.fill("t", MANY / 10).await;
    rig.source.run("UPDATE t SET body = '' WHERE id = 5").await;
    rig.copy(json!({"write_mode": "drop"})).await;
    let run = rig.copy(verify(false)).await;
    assert_eq!((&run["steps"][0]["outputs"]["rows_read"], &run["percent_loaded"]), (&json!(MANY / 10), &json!(100.0)));

    rig.destination
        .run("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (0, 'x'); UPDATE t SET body = NULL WHERE id = 5")
        .await;
    rig.destination.run("UPDATE t SET id = -id WHERE id IN (7, 8); UPDATE t SET id = 15 + id WHERE id < 0").await;
    let expected = ["different 5", "different 7", "different 8", "extra 0", "missing 2"];
    let run = rig.attempt(verify(false)).await;
    assert_mentions(&failed(&run), &["1 rows are missing, 1 are extra and 3 are different"]);
    assert_eq!(differences(&rig, &run).await, expected);
    let counts =
        json!({"source_rows": MANY / 10, "destination_rows": MANY / 10, "missing": 1, "extra": 1, "different": 3});
    assert_eq!(run["steps"][0]["streams"][0]["comparison"], counts);

    let run = rig.copy(verify(true)).await;
    assert_eq!((&run["rows_written"], &run["rows_deleted"]), (&json!(4), &json!(1)));
    assert_eq!(differences(&rig, &run).await, expected);
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
    rig.assert_no_staging().await;
}

/// One table for each type, with each of the awkward values that can be copied as a row.
async fn each_value_that_arrives_is_equal_and_no_other_is(rig: Rig) {
    let types = rig.source.engine.awkward_types();
    for (place, (kind, values)) in types.iter().enumerate() {
        let rows: Vec<_> = values.iter().zip(1..).map(|(value, id)| format!("({id}, {})", as_sql(value))).collect();
        rig.source
            .run(&format!(
                "CREATE TABLE t{place} (id integer PRIMARY KEY, v {kind}); INSERT INTO t{place} VALUES {}",
                rows.join(", ")
            ))
            .await;
    }
    let options = json!({"write_mode": "merge", "mode": "incremental", "cursor": "id", "on_row_error": "reject"});
    let pipeline = rig.pipeline(options).await;
    let copied = succeeded(rig.api().run(&pipeline).await);
    assert_eq!(succeeded(rig.api().run(&pipeline).await)["rows_read"], 0, "the ledger must know each row again");
    let place = |item: &Value, values: &str| format!("{} {}", text(&item["stream"]), text(&item[values]["id"]));
    let mut absent: Vec<_> = rig.set_aside(&copied, "rejects").await.iter().map(|item| place(item, "row")).collect();
    let compared = rig.attempt(verify(false)).await;
    let mut differing: Vec<_> =
        rig.set_aside(&compared, "differences").await.iter().map(|item| place(item, "key")).collect();
    absent.sort();
    differing.sort();
    assert_eq!(differing, absent);
    assert_eq!(compared["steps"][0]["outputs"]["rows_read"], copied["rows_read"], "{compared:#}");

    for place in 0..types.len() {
        rig.destination.run(&format!("UPDATE t{place} SET id = id + 100; UPDATE t{place} SET id = 103 - id")).await;
    }
    let swapped = rig.attempt(verify(false)).await;
    assert!(outcomes(&swapped).iter().all(|outcome| outcome.ends_with("failed")), "{swapped:#}");
}

async fn tables_without_a_key_and_doubled_rows_are_repaired(rig: Rig) {
    rig.both(
        "CREATE TABLE bag (id integer, word varchar(9)); INSERT INTO bag VALUES (1, '23'), (1, '23'), (NULL, NULL)",
    )
    .await;
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 1), (2, 2); CREATE TABLE fresh (id integer)").await;
    rig.destination.run("CREATE TABLE t (id integer, v integer); INSERT INTO t VALUES (1, 1), (1, 1), (2, 2)").await;
    rig.source.run("INSERT INTO bag VALUES (1, '23'), (1, '23')").await;
    rig.destination.run("INSERT INTO bag VALUES (12, '3')").await;

    let run = rig.attempt(verify(false)).await;
    assert_eq!(outcomes(&run), ["bag:failed", "fresh:failed", "t:failed"]);
    assert_mentions(&run["steps"], &["2 rows are missing, 1 are extra", "has no table"]);
    assert_eq!(differences(&rig, &run).await, ["extra 1"]);
    rig.copy(verify(true)).await;
    rig.copy(verify(false)).await;
    rig.assert_same("SELECT * FROM t UNION ALL SELECT id, length(word) FROM bag ORDER BY 1, 2").await;
}

async fn tied_tables_are_repaired_together(rig: Rig) {
    rig.both("CREATE TABLE parent (id integer PRIMARY KEY); INSERT INTO parent VALUES (1)").await;
    rig.both("CREATE TABLE child (id integer PRIMARY KEY, parent integer, FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE)").await;
    rig.source.run("INSERT INTO parent VALUES (2); INSERT INTO child VALUES (1, 2)").await;
    rig.destination.run("INSERT INTO parent VALUES (3); INSERT INTO child VALUES (1, 3), (2, 3)").await;
    assert_mentions(&rig.refusal(merged(verify(true), json!({"tables": ["parent"]}))).await, &["cascade", "child"]);
    rig.copy(verify(true)).await;
    rig.assert_same("SELECT id, id FROM parent UNION ALL SELECT * FROM child ORDER BY 1, 2").await;
}

async fn a_read_only_destination_is_only_compared(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, v integer, secret integer); INSERT INTO t VALUES (1, 1, 1), (2, 2, 2)").await;
    rig.destination
        .run("CREATE TABLE part (id integer, v integer, own integer); INSERT INTO part VALUES (2, 2, 9)")
        .await;
    rig.api().patch("/v1/connections/destination", json!({"read_only": true})).await.is(200);
    let tables = json!({"tables": [{"name": "t", "into": "part", "columns": ["id", "v"], "where": "id > 1"}]});
    rig.copy(merged(verify(false), tables.clone())).await;
    assert!(rig.destination.attempt("SELECT 1 FROM _acequia_state").await.is_err());
    let repairing = json!({"name": "p", "definition": {"steps": [rig::step(merged(verify(true), tables))]}});
    assert_eq!(rig.api().post("/v1/pipelines", repairing).await.faults(), ["/definition/steps/0/destination"]);
}
