use super::*;
use crate::support::rig::step;

on_each_store!(steps_are_inserted_edited_moved_and_removed);

fn shape(steps: &Value) -> String {
    let step = |step: &Value| {
        let branches =
            step["branches"].as_array().map(|branches| branches.iter().map(shape).collect::<Vec<_>>().join("|"));
        format!("{}{}", text(&step["name"]), branches.map_or(String::new(), |branches| format!("({branches})")))
    };
    steps.as_array().unwrap().iter().map(step).collect::<Vec<_>>().join(" ")
}

async fn steps_are_inserted_edited_moved_and_removed(service: Service) {
    let (rig, mock) = shop(service).await;
    let (api, pipeline) = (rig.api(), rig.incremental("append", json!({})).await);
    let path = format!("/v1/pipelines/{pipeline}/steps");
    let now = async || shape(&api.get(&path).await.is(200)["items"]);
    let moved = async |step: &str, placement: Value| api.post(&format!("{path}/{step}/move"), placement).await;
    assert_eq!(rig.sync(&pipeline).await, 2);

    api.post(&path, parallel("p", json!([[call("a")]]))).await.is(201);
    api.post(&path, merged(call("b"), json!({"parent": "p"}))).await.is(201);
    let added = api.post(&path, merged(call("c"), json!({"before": "a"}))).await.is(201);
    api.post(&path, merged(call("d"), json!({"position": 0}))).await.is(201);
    assert_eq!(now().await, "d copy p(c a|b)");
    api.post(
        &format!("/v1/pipelines/{pipeline}/versions"),
        json!({"definition": api.get(&format!("/v1/pipelines/{pipeline}/definition")).await.is(200)}),
    )
    .await
    .is(201);
    moved("copy", json!({"parent": "p", "branch": 1, "position": 0})).await.is(200);
    let changes = api.get(&format!("/v1/pipelines/{pipeline}/versions/2/compare/1")).await.is(200)["changes"].take();
    assert_eq!(
        (pluck(&changes, "from"), pluck(&changes, "to")),
        (vec!["/steps/1".to_owned()], vec!["/steps/1/branches/1/0".to_owned()])
    );
    moved(text(&added["id"]), json!({"after": "a"})).await.is(200);
    assert_eq!(api.put(&format!("{path}/c"), call("e")).await.is(200)["id"], added["id"]);
    api.delete(&format!("{path}/d")).await.is(204);
    assert_eq!(now().await, "p(a e|copy b)");
    assert_eq!(rig.sync(&pipeline).await, 0);

    assert_eq!(moved("p", json!({"after": "a"})).await.faults(), ["/after"]);
    assert_eq!(moved("a", json!({"parent": "p", "branch": 3})).await.faults(), ["/branch"]);
    assert_eq!(
        api.post(&path, merged(call("x"), json!({"connection": "none", "timeout": 0}))).await.faults(),
        ["/connection", "/timeout"]
    );
    assert_eq!(api.post(&path, merged(call("x"), json!({"when": "{pipeline:typo}"}))).await.faults(), ["/when"]);
    api.post(&path, call("a")).await.problem(409, "name_taken");
    api.put(&format!("{path}/copy"), step(json!({"write_mode": "append", "tables": ["t"]})))
        .await
        .problem(409, "sync_state_required");
    api.with_header("if-match", "\"old\"").delete(&format!("{path}/a")).await.problem(412, "precondition_failed");

    mock.hold("/a");
    let run = api.start(&pipeline).await;
    until_status(api, &run, "a", "running").await;
    for refused in [
        api.post(&path, call("x")).await,
        api.put(&format!("{path}/a"), call("a")).await,
        moved("a", json!({})).await,
        api.delete(&format!("{path}/a")).await,
    ] {
        refused.problem(409, "run_in_progress");
    }
    assert_eq!(now().await, "p(a e|copy b)");
}
