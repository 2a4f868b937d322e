use super::*;
use crate::support::rig::{failed, step, succeeded};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_kind_of_auth_is_sent_and_never_shown() {
    let (rig, mock) = new_shop().await;
    let api = rig.api();
    let kinds = [
        (json!({"type": "basic", "username": "u", "password": "s3cret"}), "authorization", "Basic dTpzM2NyZXQ="),
        (json!({"type": "bearer", "token": "s3cret\n"}), "authorization", "Bearer s3cret"),
        (json!({"type": "header", "name": "X-Api-Key", "value": "s3cret"}), "x-api-key", "s3cret"),
    ];
    for (auth, header, value) in kinds {
        let shown =
            api.patch("/v1/connections/api", json!({"url": format!("{}/v2/", mock.url), "auth": auth})).await.is(200);
        let run = succeeded(api.run_steps(json!([call("a")])).await);
        let heard = mock.heard().pop().unwrap();
        assert_eq!((&*heard.line, &*heard.headers[header]), ("GET /v2/a", value));
        assert!(!format!("{shown}{run}{}{}", api.log(&run).await, rig.service.log()).contains("s3cret"));
    }
    assert_eq!(api.patch("/v1/connections/api", json!({"url": "http://localhost:1"})).await.faults(), ["/auth"]);
    for url in ["ftp://example.com", "http://u:p@example.com", "http://example.com?key=1", "example.com"] {
        assert_eq!(
            api.post("/v1/connections", json!({"name": "x", "type": "http", "url": url})).await.faults(),
            ["/url"]
        );
    }
    assert_eq!(api.post("/v1/connections/api/test", json!({})).await.is(200)["ok"], true);
    mock.answer("/v2/", &[("401", "")]);
    assert_eq!(api.post("/v1/connections/api/test", json!({})).await.is(200)["failure"]["stage"], "sign_in");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_variable_is_escaped_for_its_place() {
    let (rig, mock) = new_shop().await;
    let api = rig.api();
    let variables = json!({"v": {"overridable": true}, "n": {"default": 7}});
    let with_body = |name: &str, kind: &str, body: &str| {
        merged(call(name), json!({"headers": {"Content-Type": kind}, "body": body}))
    };
    let everywhere = json!({
        "method": "PUT", "path": "users/{pipeline:v}?a={pipeline:v}", "query": {"b": "{pipeline:v}", "c": 1}, "headers": {"X-V": "{pipeline:v}"},
        "body": {"v": "<{pipeline:v}>", "n": "{pipeline:n}"},
    });
    let steps = json!([
        merged(call("all"), everywhere),
        with_body("form", "application/x-www-form-urlencoded", "v={pipeline:v}"),
        with_body("xml", "text/xml", "<v>{pipeline:v}</v>"),
        with_body("json", "application/json", r#"{"v": "{pipeline:v}"}"#),
    ]);
    let pipeline = api.define(json!({"variables": variables, "steps": steps})).await;
    let (value, encoded) = ("../\"<&?#", "..%2F%22%3C%26%3F%23");
    succeeded(api.run_with(&pipeline, json!({"v": value})).await.is(201));
    let heard = mock.heard();
    assert_eq!(
        (&heard[0].line, &*heard[0].headers["x-v"]),
        (&format!("PUT /users/{encoded}?a={encoded}&b={encoded}&c=1"), value)
    );
    let bodies = [
        json!({"v": format!("<{value}>"), "n": 7}).to_string(),
        format!("v={encoded}"),
        "<v>../&quot;&lt;&amp;?#</v>".into(),
        json!({"v": value}).to_string(),
    ];
    assert_eq!(heard.iter().map(|heard| heard.body.clone()).collect::<Vec<_>>(), bodies);

    for (value, problem) in [("..", "`..`"), ("", "empty"), ("a\r\nX-Other: 1", "line break")] {
        assert_mentions(&failed(&api.run_with(&pipeline, json!({"v": value})).await.is(201)), &[problem]);
    }
    assert_eq!(mock.heard().len(), 4);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn outputs_are_picked_exactly_and_replies_are_bounded() {
    let (rig, mock) = new_shop().await;
    let picking = |outputs: Value| merged(call("a"), json!({"outputs": outputs}));
    mock.answer(
        "/a",
        &[("200", "\u{feff}{\"items\": [{\"id\": 1}, {\"id\": 123456789012345678901.10}], \"two words\": null}")],
    );
    let steps = json!([
        picking(json!({"last": "$.items[-1].id", "first": "items[0]", "none": "$['two words']"})),
        merged(call("b"), json!({"body": ["{pipeline:last}", "{pipeline:first}"]}))
    ]);
    assert_eq!(succeeded(rig.api().run_steps(steps).await)["steps"][0]["outputs"]["none"], Value::Null);
    assert_eq!(mock.heard()[1].body, "[123456789012345678901.10,{\"id\": 1}]");

    assert_mentions(
        &failed(&rig.api().run_steps(json!([picking(json!({"x": "$.items[2]"}))])).await),
        &["nothing at $.items[2]"],
    );
    assert_mentions(
        &failed(&rig.api().run_steps(json!([merged(call("a"), json!({"max_response_bytes": 20}))])).await),
        &["larger than 20"],
    );
    mock.answer("/a", &[("200", "<html>")]);
    assert_mentions(&failed(&rig.api().run_steps(json!([picking(json!({"x": "$"}))])).await), &["not JSON"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_call_stays_with_its_connection() {
    let (rig, mock) = new_shop().await;
    let (api, elsewhere) = (rig.api(), Mock::start(None).await);
    mock.answer("/near", &[("302\nLocation: /there", "")]);
    mock.answer("/far", &[(&format!("307\nLocation: {}/there", elsewhere.url), "")]);
    succeeded(api.run_steps(json!([call("near")])).await);
    for redirected in [call("far"), merged(call("near"), json!({"body": {}}))] {
        assert_mentions(&failed(&api.run_steps(json!([redirected])).await), &["redirect"]);
    }
    assert_eq!((mock.calls("/there"), elsewhere.heard().len()), (1, 0));

    api.patch("/v1/connections/api", json!({"read_only": true})).await.is(200);
    let faulty = [
        (json!({"path": elsewhere.url}), "/path"),
        (json!({"path": "/a/%2e%2E/b"}), "/path"),
        (json!({"method": "DELETE"}), "/method"),
        (json!({"headers": {"Host": "other"}}), "/headers/Host"),
        (json!({"headers": {"Authorization": "Bearer x"}}), "/headers/Authorization"),
        (json!({"outputs": {"a": "$.items[*]"}}), "/outputs/a"),
        (json!({"connection": "source"}), "/connection"),
    ];
    for (options, pointer) in faulty {
        assert_mentions(
            &api.faults_of(json!({"steps": [merged(call("a"), options)]})).await,
            &[&format!("/steps/0{pointer}:")],
        );
    }
    assert_mentions(
        &api.faults_of(json!({"steps": [step(json!({"write_mode": "drop", "source": "api"}))]})).await,
        &["needs a database"],
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tests/run"]
async fn certificates_are_checked_by_default() {
    let service = Service::start(Engine::Sqlite, &[]).await;
    let (api, mock) = (&service.api, Mock::with_tls().await);
    api.post("/v1/connections", json!({"name": "api", "type": "http", "url": mock.url})).await.is(201);
    assert_eq!(api.post("/v1/connections/api/test", json!({})).await.is(200)["failure"]["stage"], "tls");
    let authority = std::fs::read_to_string(format!("{}/ca.pem", variable("ACEQUIA_TEST_TLS_DIR"))).unwrap();
    api.patch("/v1/connections/api", json!({"tls": {"ca_certificate": authority}})).await.is(200);
    succeeded(api.run_steps(json!([call("a")])).await);
    assert_eq!(mock.heard().len(), 1);
}
