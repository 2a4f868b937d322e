use super::member;
use crate::support::service::{EMAIL, PASSWORD};
use crate::support::*;

on_each_store!(
    a_change_of_role_holds_at_once,
    the_last_admin_stays,
    an_admin_elsewhere_cannot_take_an_account_over,
    the_audit_log_tells_who_did_what,
);

async fn a_change_of_role_holds_at_once(service: Service) {
    let api = &service.api;
    let integrator = member(api, "dev@example.com", "integrator").await;
    let create =
        |name: &str| integrator.post("/v1/connections", json!({"name": name, "type": "sqlite", "path": "a.db"}));
    create("first").await.is(201);
    api.patch("/v1/members/dev@example.com", json!({"role": "viewer"})).await.is(200);
    create("second").await.is(403);
    assert_eq!(
        pluck(&api.get("/v1/members?role=viewer,operator").await.is(200)["items"], "email"),
        ["dev@example.com"]
    );

    api.delete("/v1/members/dev@example.com").await.is(204);
    integrator.get("/v1/me").await.is(401);
    api.login("dev@example.com", "their password").await.is(401);
}

async fn the_last_admin_stays(service: Service) {
    let (api, me) = (&service.api, format!("/v1/members/{EMAIL}"));
    api.patch(&me, json!({"role": "viewer"})).await.problem(409, "last_admin");
    api.delete(&me).await.problem(409, "last_admin");

    let other = member(api, "other@example.com", "admin").await;
    let (one, two) = tokio::join!(api.delete("/v1/members/other@example.com"), other.delete(&me));
    assert_eq!([one.status, two.status].iter().filter(|status| **status == 204).count(), 1);
}

async fn an_admin_elsewhere_cannot_take_an_account_over(service: Service) {
    let api = &service.api;
    let founder = member(api, "founder@example.com", "admin").await;
    let workspace = founder.post("/v1/workspaces", json!({"name": "second"})).await.is(201);
    assert_eq!(founder.names("/v1/workspaces").await, ["default", "second"]);
    let login = |email: &str, password: &str| {
        api.post("/v1/auth/login", json!({"email": email, "password": password, "workspace": "second"}))
    };
    login(EMAIL, PASSWORD).await.is(403);

    let there = api.with_token(&login("founder@example.com", "their password").await.is(200)["access_token"]);
    assert_eq!(
        there
            .post("/v1/members", json!({"email": EMAIL, "role": "viewer", "password": "stolen account"}))
            .await
            .faults(),
        ["/password"]
    );
    there.post("/v1/members", json!({"email": EMAIL, "role": "viewer"})).await.is(201);
    there.post("/v1/members", json!({"email": EMAIL, "role": "admin"})).await.problem(409, "name_taken");

    let tokens = api.login(EMAIL, PASSWORD).await.is(200);
    let switched = api
        .post("/v1/auth/refresh", json!({"refresh_token": tokens["refresh_token"], "workspace": workspace["id"]}))
        .await
        .is(200);
    let me = api.with_token(&switched["access_token"]).get("/v1/me").await.is(200);
    assert_eq!((&me["role"], &me["workspace"]["name"]), (&json!("viewer"), &json!("second")));

    there.delete(&format!("/v1/members/{EMAIL}")).await.is(204);
    api.get("/v1/me").await.is(200);
    assert_eq!(there.patch("/v1/workspaces/second", json!({"name": "renamed"})).await.is(200)["name"], "renamed");
}

async fn the_audit_log_tells_who_did_what(service: Service) {
    let api = &service.api.with_header("x-request-id", "trace-17");
    api.post(
        "/v1/connections",
        json!({"name": "shop", "type": "postgres", "url": "postgres://u:hunter22@localhost/shop"}),
    )
    .await
    .is(201);
    api.patch("/v1/connections/shop", json!({"password": "hunter33", "read_only": true})).await.is(200);
    api.delete("/v1/connections/shop").await.is(204);
    api.login(EMAIL, "a wrong guess").await.is(401);

    let all = api.get("/v1/audit").await.is(200);
    let expected = [
        "user.sign_in_failed",
        "connection.deleted",
        "connection.updated",
        "connection.created",
        "user.signed_in",
        "workspace.created",
    ];
    assert_eq!(pluck(&all["items"], "action"), expected);
    let update = &all["items"][2];
    assert_eq!((&update["actor"]["name"], &update["request_id"]), (&json!(EMAIL), &json!("trace-17")));
    assert_eq!(update["detail"], "set read_only to true, password");
    assert!(!format!("{all}{}", service.log()).contains("hunter"));
    assert_eq!(api.get("/v1/audit?resource_type=connection&search=SHO&total=true").await.is(200)["total"], 3);
}
