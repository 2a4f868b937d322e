use super::*;
use crate::support::rig::{step, succeeded};

on_each_engine!(each_level_adds_its_lines_and_none_holds_a_value);

async fn each_level_adds_its_lines_and_none_holds_a_value(rig: Rig) {
    rig.source.run("CREATE TABLE t (id integer PRIMARY KEY, c integer, body text); INSERT INTO t VALUES (424242, 737373, 'private')").await;
    let copy = step(json!({"write_mode": "merge", "mode": "incremental", "cursor": "c"}));
    let steps = json!([
        copy,
        sql("read", "SELECT body, c FROM t"),
        sql("use", "UPDATE t SET body = {pipeline:body} WHERE c = {pipeline:c}")
    ]);
    let (api, pipeline) = (rig.api(), rig.api().define(json!({"steps": steps})).await);
    let signs = [
        "the step ended",
        "published",
        "a batch of",
        "UPDATE t SET body = ? WHERE c = ?",
        "planned",
        "it set \"body\"",
        "the stream started",
    ];
    let settings = [
        (json!({"level": 1}), "1000000"),
        (json!({}), "1100000"),
        (json!({"level": 3}), "1110000"),
        (json!({"type": "debug", "level": 1}), "1000010"),
        (json!({"type": "debug"}), "1100110"),
        (json!({"type": "trace", "level": "max"}), "1111111"),
    ];
    let mut run = Value::Null;
    for (log, expected) in settings {
        rig.source.run("UPDATE t SET c = c + 1000000").await;
        api.patch(&format!("/v1/pipelines/{pipeline}"), json!({"log": log})).await.is(200);
        run = succeeded(api.run(&pipeline).await);
        let lines = api.log(&run).await;
        assert_eq!(signs.map(|sign| u8::from(lines.contains(sign)).to_string()).concat(), expected, "{log}\n{lines}");
        assert!(["private", "424242", "737373"].iter().all(|value| !lines.contains(value)), "{lines}");
    }
    let lines = api.log(&run).await;
    assert_mentions(&lines, &["on source: ", "_acequia_state"]);
    let file = api.get(&format!("/v1/runs/{}/logs/download", text(&run["id"]))).await.is(200);
    assert_eq!(
        pluck(&text(&file).lines().map(|line| line.parse::<Value>().unwrap()).collect(), "message").join("\n"),
        lines
    );
    assert_eq!(
        api.patch(&format!("/v1/pipelines/{pipeline}"), json!({"log": {"level": 4}})).await.faults(),
        ["/log/level"]
    );
}
