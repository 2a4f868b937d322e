use crate::support::contract::{CONTRACT, operations};
use crate::support::*;

on_each_store!(bad_requests_get_problems, etags_guard_edits, lists_page_search_and_sort);

fn file(name: &str) -> Value {
    json!({"name": name, "type": "sqlite", "path": "a.db"})
}

#[tokio::test]
async fn the_committed_contract_is_the_served_one() {
    let service = Service::start(Engine::Sqlite, &[]).await;
    let served = service.api.anonymous().get("/openapi.json").await.is(200);
    assert!(served == *CONTRACT, "the contract has drifted; run: cargo run -- openapi > openapi/openapi.json");
    let ids: std::collections::HashSet<_> =
        operations().map(|(_, _, operation)| text(&operation["operationId"])).collect();
    assert_eq!(ids.len(), operations().count());
    assert!(!served.to_string().contains("allOf"));
}

#[tokio::test]
async fn the_reference_needs_no_outside_assets() {
    let service = Service::start(Engine::Sqlite, &[]).await;
    let api = service.api.anonymous();
    let page = api.get("/docs").await.is(200);
    let links = text(&page).split(['"', '\'']).filter(|part| part.ends_with(".js") || part.ends_with(".css"));
    let links: Vec<_> = links.collect();
    assert!(links.len() >= 3 && !text(&page).contains("http"), "{page}");
    for link in links {
        api.get(&format!("/docs/{}", link.trim_start_matches("./"))).await.is(200);
    }
    assert_mentions(
        text(&api.get("/docs/swagger-initializer.js").await.is(200)),
        &["../openapi.json", r#""validatorUrl": "none""#],
    );
}

#[tokio::test]
async fn browsers_are_let_in_only_from_the_configured_origins() {
    let mut service = Service::start(Engine::Sqlite, &[]).await;
    let preflight = async |api: &Client, origin: &str| {
        let asking =
            api.anonymous().with_header("origin", origin).with_header("access-control-request-method", "PATCH");
        asking.send(asking.request("options", "/v1/pipelines/p")).await.header("access-control-allow-origin")
    };
    assert_eq!(preflight(&service.api, "https://app.example.com").await, "");

    service.restart_with(&[("ACEQUIA_CORS_ORIGINS", "https://App.example.com/, http://localhost:5173")]).await;
    assert_eq!(preflight(&service.api, "https://app.example.com").await, "https://app.example.com");
    assert_eq!(preflight(&service.api, "https://other.example.com").await, "");
    let refused = service.api.anonymous().with_header("origin", "http://localhost:5173").get("/v1/me").await;
    assert_eq!((refused.status, refused.header("access-control-allow-origin")), (401, "http://localhost:5173".into()));
    assert_mentions(&refused.header("access-control-expose-headers"), &["etag", "x-request-id"]);
}

async fn bad_requests_get_problems(service: Service) {
    let api = &service.api;
    let missing = api.get("/v1/nothing").await;
    let id = missing.header("x-request-id");
    assert_eq!(missing.problem(404, "not_found")["request_id"], id);
    assert_mentions(&service.log(), &[&id]);
    let wrong_method = api.delete("/v1/pipelines").await;
    assert_eq!(wrong_method.header("allow"), "GET, POST");
    wrong_method.problem(405, "method_not_allowed");
    api.get("/v1/pipelines/a%00b").await.problem(400, "bad_request");
    api.get("/v1/runs/not-an-id").await.is(404);

    let raw = |body: Vec<u8>| api.send(api.request("post", "/v1/connections").body(body));
    raw(b"{\"name\": ".to_vec()).await.problem(400, "bad_request");
    raw("[".repeat(100_000).into()).await.is(400);
    raw(b"{\"name\": \"caf\xe9\"}".to_vec()).await.is(400);
    raw(vec![b' '; (4 << 20) + 1]).await.problem(413, "body_too_large");
    raw(format!("\u{feff}{}\r\n", file("saved in an editor")).into()).await.is(201);
    assert_eq!(raw(b"[]".to_vec()).await.faults(), [""]);

    let create = |body: Value| api.post("/v1/connections", body);
    let body = json!({"name": "a/b", "type": "postgres", "colour": 1, "read_only": "yes", "tls": {"mode": "maybe"}});
    assert_eq!(create(body).await.faults(), ["/colour", "/name", "/read_only", "/tls/mode", "/url"]);
    assert_eq!(create(json!({"name": "a", "type": "oracle"})).await.faults(), ["/type"]);
    assert_eq!(create(json!({"name": "a"})).await.faults(), ["/type"]);
    assert_eq!(create(merged(file("a"), json!({"description": "nul \0"}))).await.faults(), ["/description"]);
    assert_eq!(create(file(&uuid::Uuid::now_v7().to_string())).await.faults(), ["/name"]);
    let query = "/v1/pipelines?limit=0&sort=colour&status=draft,lost&total=maybe&page=2";
    assert_eq!(api.get(query).await.faults(), ["/limit", "/page", "/sort", "/status/1", "/total"]);
    assert_eq!(api.get("/v1/pipelines?cursor=abc").await.faults(), ["/cursor"]);
}

async fn etags_guard_edits(service: Service) {
    let api = &service.api;
    api.post("/v1/connections", file("a")).await.is(201);
    api.post("/v1/pipelines", json!({"name": "a", "definition": {"steps": []}})).await.is(201);
    for path in ["/v1/connections/a", "/v1/pipelines/a"] {
        let reader = api.with_header("if-match", &api.get(path).await.header("etag"));
        let edits =
            futures_util::future::join_all((0..4).map(|n| reader.patch(path, json!({"description": n.to_string()}))))
                .await;
        let mut statuses: Vec<_> = edits.iter().map(|reply| reply.status).collect();
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 412, 412, 412]);
        reader.delete(path).await.problem(412, "precondition_failed");
        api.with_header("if-match", &api.get(path).await.header("etag")).delete(path).await.is(204);
    }
}

async fn lists_page_search_and_sort(service: Service) {
    let api = &service.api;
    let names = ["delta", "Alpha", "charlie 100%", "Éclair", "bravo"];
    for name in names {
        api.post("/v1/connections", file(name)).await.is(201);
    }
    let (mut seen, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("/v1/connections?limit=2&sort=-created_at&total=true{cursor}")).await.is(200);
        assert_eq!(page["total"], 5);
        seen.extend(pluck(&page["items"], "name"));
        let Some(next) = page["next_cursor"].as_str() else { break };
        cursor = format!("&cursor={next}");
    }
    assert!(seen.iter().eq(names.iter().rev()), "{seen:?}");
    assert_eq!(api.get(&format!("/v1/connections?sort=name{cursor}")).await.faults(), ["/cursor"]);
    assert_eq!(api.names("/v1/connections?limit=3").await, ["Alpha", "bravo", "charlie 100%"]);
    assert_eq!(api.names("/v1/connections?search=%25").await, ["charlie 100%"]);
    assert_eq!(api.names("/v1/connections?search=éCL").await, ["Éclair"]);
    api.get("/v1/connections/charlie%20100%25").await.is(200);
}
