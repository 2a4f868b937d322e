//! Every type of each engine, with its awkward values.

use crate::support::awkward::as_sql;
use crate::support::*;

on_each_engine!(every_type_survives_within_its_engine);
in_each_direction!(each_awkward_value_comes_back_or_is_refused_by_name);

async fn every_type_survives_within_its_engine(rig: Rig) {
    rig.source.awkward_table().await;
    let types = async |side: &str| {
        pluck(&rig.api().get(&format!("/v1/connections/{side}/tables/t")).await.is(200)["columns"], "type")
    };
    for mode in ["drop", "merge", "truncate"] {
        rig.copy(json!({"write_mode": mode})).await;
        rig.assert_same("SELECT * FROM t ORDER BY id").await;
    }
    assert_eq!(types("destination").await, types("source").await);

    // With one column of another type, the rows are decoded rather than passed on.
    match rig.destination.engine {
        Engine::Postgres => rig.destination.run("ALTER TABLE t ALTER id TYPE bigint").await,
        _ => return,
    }
    rig.copy(json!({"write_mode": "truncate"})).await;
    rig.assert_same("SELECT * FROM t ORDER BY id").await;
}

fn is_span(kind: &str, value: &str) -> bool {
    kind == "time(6)" && !value.starts_with("23")
}

/// The values that the destination's closest type can't hold. Every other must arrive.
fn cannot_hold(source: Engine, destination: Engine, kind: &str, value: &str) -> bool {
    let beyond_mysql = ["NaN", "nfinity", "=9e999", " BC", "5874897", "294276", "1e60", "1e-40"]
        .iter()
        .any(|part| value.contains(part));
    match destination {
        Engine::Sqlite => false,
        _ if source == Engine::Sqlite && ["n/a", "=1.5"].contains(&value) => true,
        Engine::Postgres => value.to_lowercase().contains("char(0)") || is_span(kind, value),
        _ => beyond_mysql || (destination == Engine::Mysql && value.contains("1e999")),
    }
}

async fn each_awkward_value_comes_back_or_is_refused_by_name(rig: Rig) {
    let (source, destination) = (rig.source.engine, rig.destination.engine);
    let cases: Vec<_> = source
        .awkward_types()
        .iter()
        .flat_map(|(kind, values)| values.iter().map(move |value| (*kind, *value)))
        .collect();
    for (index, (kind, value)) in cases.iter().enumerate() {
        let tables = format!("CREATE TABLE t{index} (tight {kind}); CREATE TABLE back{index} (tight {kind})");
        rig.source.run(&format!("{tables}; INSERT INTO t{index} VALUES ({}), (NULL)", as_sql(value))).await;
    }
    let names: Vec<_> = (0..cases.len()).map(|index| format!("t{index}")).collect();
    let there = rig.attempt(json!({"write_mode": "drop", "tables": names})).await;
    let mut arrived = Vec::new();
    for (index, ((kind, value), stream)) in
        cases.iter().zip(there["steps"][0]["streams"].as_array().unwrap()).enumerate()
    {
        assert_eq!(
            stream["status"] == "failed",
            cannot_hold(source, destination, kind, value),
            "{kind} {value}: {}",
            stream["error"]
        );
        match stream["error"].as_str() {
            Some(error) => assert_mentions(error, &[&format!("t{index}: column \"tight\"")]),
            // SQLite keeps a span beyond a day as text, which is then no time of day.
            None if destination == Engine::Sqlite && is_span(kind, value) => {
                assert_mentions(&rig.destination.text(&format!("SELECT * FROM t{index}")).await, &[value]);
            }
            None => arrived.push(index),
        }
    }

    let tables: Vec<_> =
        arrived.iter().map(|index| json!({"name": format!("t{index}"), "into": format!("back{index}")})).collect();
    rig.copy(json!({"write_mode": "append", "source": "destination", "destination": "source", "tables": tables})).await;
    for index in arrived {
        let read =
            async |table: &str| rig.source.text(&format!("SELECT * FROM {table}{index} ORDER BY tight IS NULL")).await;
        let (sent, back) = (read("t").await, read("back").await);
        assert_eq!(by_value(cases[index].0, &back), by_value(cases[index].0, &sent), "{:?}", cases[index]);
    }
}

/// MySQL pads a decimal that had no scale, and respells a JSON number's trailing zeros.
fn by_value(kind: &str, rows: &str) -> String {
    let value = rows.trim_end_matches("; NULL");
    match kind {
        "numeric" | "json" if value.contains('.') && value.parse::<f64>().is_ok() => {
            value.trim_end_matches('0').to_owned()
        }
        _ => rows.to_owned(),
    }
}
