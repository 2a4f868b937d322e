use super::*;
use crate::support::rig::{failed, succeeded};
use crate::support::service::{EMAIL, PASSWORD};

on_each_store!(the_example_runs_fails_both_ways_is_retried_and_moves_to_another_workspace);

const EXAMPLE: &str = include_str!("../../examples/workflow.yaml");

async fn import(api: &Client, query: &str, file: impl Into<reqwest::Body>) -> client::Reply {
    api.send(api.request("post", &format!("/v1/pipelines/import?{query}")).body(file)).await
}

async fn the_example_runs_fails_both_ways_is_retried_and_moves_to_another_workspace(service: Service) {
    let (rig, mock) = shop(service).await;
    let api = rig.api();
    rig.source.run("CREATE TABLE orders (id integer PRIMARY KEY, total integer, placed_at text); INSERT INTO orders VALUES (1, 5, '2001-01-01'), (2, 7, date())").await;
    import(api, "connection_map=shop=source&connection_map=warehouse=destination&connection_map=crm=api", EXAMPLE)
        .await
        .is(201);
    mock.answer("/syncs", &[("200", r#"{"id": "s1"}"#)]);
    succeeded(api.run("nightly").await);
    assert_eq!(mock.heard()[1].body, r#"{"sync":"s1","orders":1,"revenue":7}"#);

    mock.answer("/syncs", &[("400", "")]);
    let stopped = api.run("nightly").await;
    assert_mentions(&failed(&stopped), &["step \"push\""]);
    assert_eq!(step_of(&stopped, "report")["status"], "skipped");
    let mut push = api.get("/v1/pipelines/nightly/steps/push").await.is(200);
    push["stop_on_error"] = false.into();
    api.put("/v1/pipelines/nightly/steps/push", push).await.is(200);
    let gone_on = api.run("nightly").await;
    assert_eq!(
        statuses(&gone_on),
        "window:succeeded copy:succeeded after:failed totals:succeeded push:failed report:succeeded"
    );
    mock.answer("/syncs", &[("200", r#"{"id": "s2"}"#)]);
    succeeded(api.retry(&stopped).await.is(201));
    assert_eq!(mock.heard().last().unwrap().body, r#"{"sync":"s2","orders":1,"revenue":7}"#);

    api.patch("/v1/connections/api", json!({"auth": {"type": "bearer", "token": "s3cret"}})).await.is(200);
    let file = api.get("/v1/pipelines/nightly/export").await.is(200);
    let yaml = text(&api.get("/v1/pipelines/nightly/export?format=yaml").await.is(200)).to_owned();
    assert!(!yaml.contains("s3cret") && !yaml.contains(&mock.url), "{yaml}");
    api.post("/v1/workspaces", json!({"name": "other"})).await.is(201);
    let login = json!({"email": EMAIL, "password": PASSWORD, "workspace": "other"});
    let other = api.with_token(&api.post("/v1/auth/login", login).await.is(200)["access_token"]);
    assert_mentions(
        &import(&other, "", yaml.clone()).await.is(422),
        &[r#"\"source\""#, r#"\"destination\""#, r#"\"api\""#],
    );

    let copy = Database::create(Engine::Sqlite, &rig.service.files()).await;
    for connection in [
        rig.source.connection("source"),
        copy.connection("copy"),
        json!({"name": "api", "type": "http", "url": mock.url}),
    ] {
        other.post("/v1/connections", connection).await.is(201);
    }
    assert_eq!(import(&other, "connection_map=typo=copy", yaml.clone()).await.faults()[0], "/connection_map/typo");
    assert!(other.names("/v1/jobs").await.is_empty() && other.names("/v1/pipelines").await.is_empty());
    assert_eq!(import(&other, "connection_map=destination=copy", yaml).await.is(201)["status"], "draft");
    succeeded(other.run("nightly").await);
    assert_eq!(copy.text("SELECT id FROM orders").await, "2");

    // The same job is used again, and another of its name is in the way.
    let again = merged(file, json!({"name": "again", "connection_map": {"destination": "copy"}}));
    other.post("/v1/pipelines/import", again.clone()).await.is(201);
    other.post("/v1/pipelines/import", again.clone()).await.problem(409, "name_taken");
    let mut changed = merged(again, json!({"name": "changed"}));
    changed["jobs"][0]["path"] = "/other".into();
    assert_eq!(other.post("/v1/pipelines/import", changed.clone()).await.faults(), ["/jobs/0/name"]);
    other.post("/v1/pipelines/import?job_map=push-to-crm=push-2", changed).await.is(201);
    assert_eq!(other.names("/v1/jobs").await, ["push-2", "push-to-crm"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn awkward_text_survives_both_formats_however_the_file_is_saved() {
    let (rig, _mock) = new_shop().await;
    let texts = [
        "no",
        "007",
        "1.10",
        "1e3",
        "null",
        "~",
        "true",
        "2026-01-31",
        "12:30",
        "0x1F",
        "1_000",
        "",
        " a ",
        "a: b # c",
        "- x",
        "*x",
        "&x",
        "!x",
        "<<",
        "é🦀",
        "two\nlines\n",
        "a\r\nb",
        "\ta\n  b\n\n\n",
        " lead\nx",
        "\"'\\",
        "\u{85}\u{2028}\u{1b}\u{feff}",
        ".inf",
    ];
    let long = "word  ".repeat(60);
    let values = texts.iter().map(|text| json!(text)).chain([
        json!(long),
        json!(null),
        json!(1.5),
        json!(u64::MAX),
        json!(false),
        json!({"no": []}),
    ]);
    let variables: serde_json::Map<_, _> =
        values.enumerate().map(|(place, value)| (format!("{place}"), json!({"default": value}))).collect();
    let path = format!(
        "/v1/pipelines/{}/export",
        rig.api().define(json!({"variables": variables, "steps": [call("a")]})).await
    );
    let original = rig.api().get(&path).await.is(200);
    let yaml = text(&rig.api().get(&format!("{path}?format=yaml")).await.is(200)).to_owned();
    for file in [yaml, format!("{original:#}")] {
        let utf16 = format!("\u{feff}{file}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [file.clone().into_bytes(), format!("\u{feff}{}", file.replace('\n', "\r\n")).into_bytes(), utf16]
        {
            let name = unique("copy");
            import(rig.api(), &format!("name={name}"), saved).await.is(201);
            assert_eq!(
                rig.api().get(&format!("/v1/pipelines/{name}/export")).await.is(200)["definition"],
                original["definition"]
            );
        }
    }
    assert_mentions(
        &import(rig.api(), "", EXAMPLE.replace("\"{pipeline:revenue}\"", "{pipeline:revenue}")).await.is(422),
        &["in quotes"],
    );
    assert_mentions(
        &import(rig.api(), "", "name: a\nname: b").await.problem(400, "bad_request")["detail"],
        &["YAML", "line 2"],
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn components_have_the_schemas_that_validate_requests() {
    let service = Service::start(Engine::Sqlite, &[]).await;
    let steps = service.api.get("/v1/components?kind=step").await.is(200)["items"].take();
    assert_eq!(pluck(&steps, "name"), ["http", "job", "parallel", "replicate", "script", "sql", "variables", "verify"]);
    assert_eq!(
        service.api.names("/v1/components?kind=connector").await,
        ["files", "http", "mysql", "postgres", "s3", "sqlite"]
    );
    assert_eq!(service.api.names("/v1/components?search=PYTHON").await, ["script"]);
    assert!(
        pluck(&service.api.get("/v1/components").await.is(200)["items"], "description")
            .iter()
            .all(|words| words.len() > 10)
    );
    let schema = jsonschema::validator_for(&steps[2]["schema"]).unwrap();
    assert!(schema.is_valid(&parallel("p", json!([[call("a")]]))));
    assert!(!schema.is_valid(&parallel("p", json!([[merged(call("a"), json!({"unknown": 1}))]]))));
}
