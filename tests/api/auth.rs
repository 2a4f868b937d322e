use std::io::Write;
use std::process::Stdio;

use crate::support::service::{EMAIL, PASSWORD};
use crate::support::*;

on_each_store!(
    refresh_tokens_rotate_and_a_replay_ends_the_session,
    logout_ends_both_tokens,
    a_new_password_ends_other_sessions,
    failures_are_throttled_until_the_password_is_reset,
    access_tokens_expire,
    keys_work_until_they_are_revoked_or_expire,
);

async fn refresh(api: &Client, tokens: &Value) -> client::Reply {
    api.anonymous().post("/v1/auth/refresh", json!({"refresh_token": tokens["refresh_token"]})).await
}

async fn works(api: &Client, token: &Value) -> bool {
    api.with_token(token).get("/v1/me").await.status == 200
}

async fn refresh_tokens_rotate_and_a_replay_ends_the_session(service: Service) {
    let api = &service.api;
    let first = api.login(" Admin@Example.com", PASSWORD).await.is(200);
    assert_eq!(first["expires_in"], 900);
    let second = refresh(api, &first).await.is(200);
    assert_ne!(second["refresh_token"], first["refresh_token"]);
    assert!(works(api, &second["access_token"]).await);
    assert!(!works(api, &second["refresh_token"]).await);

    refresh(api, &first).await.problem(401, "invalid_token");
    refresh(api, &second).await.problem(401, "invalid_token");
    assert!(!works(api, &second["access_token"]).await);
    assert_eq!(api.get("/v1/me").await.is(200)["email"], EMAIL);
}

async fn logout_ends_both_tokens(service: Service) {
    let api = &service.api;
    let tokens = api.login(EMAIL, PASSWORD).await.is(200);
    api.with_token(&tokens["access_token"]).post("/v1/auth/logout", json!({})).await.is(204);
    assert!(!works(api, &tokens["access_token"]).await);
    refresh(api, &tokens).await.is(401);

    let other = api.login(EMAIL, PASSWORD).await.is(200);
    api.post("/v1/auth/logout", json!({"everywhere": true})).await.is(204);
    assert!(!works(api, &other["access_token"]).await);
}

async fn a_new_password_ends_other_sessions(service: Service) {
    let api = &service.api;
    let change = |current: &str, new: &str| {
        api.post("/v1/me/password", json!({"current_password": current, "new_password": new}))
    };
    assert_eq!(change("not the password", "a new password").await.faults(), ["/current_password"]);
    let short = change(PASSWORD, "tiny").await;
    assert!(!short.body.to_string().contains("tiny"));
    assert_eq!(short.faults(), ["/new_password"]);

    let other = api.login(EMAIL, PASSWORD).await.is(200);
    let tokens = change(PASSWORD, "a new password").await.is(200);
    assert!(works(api, &tokens["access_token"]).await);
    assert!(!works(api, &other["access_token"]).await);
    api.login(EMAIL, PASSWORD).await.problem(401, "invalid_credentials");
    api.login(EMAIL, "a new password").await.is(200);
    assert!(service.store().await.text("SELECT password_hash FROM users").await.starts_with("$argon2id$"));
}

async fn failures_are_throttled_until_the_password_is_reset(service: Service) {
    let api = &service.api;
    for email in [EMAIL, "nobody@example.com"] {
        let guesses = futures_util::future::join_all((0..20).map(|_| api.login(email, "a wrong guess"))).await;
        let checked = guesses.iter().filter(|reply| reply.status == 401).count();
        assert!((5..=6).contains(&checked), "{checked} guesses were checked");
    }
    let throttled = api.login(EMAIL, PASSWORD).await;
    assert!(throttled.header("retry-after").parse::<u32>().unwrap() > 0);
    throttled.problem(429, "too_many_requests");

    let output = service.command(&["reset-password"]).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    api.get("/v1/me").await.is(401);
    api.login(EMAIL, printed.split_whitespace().last().unwrap()).await.is(200);

    let mut typed = service
        .command(&["reset-password", EMAIL, "--password-stdin"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    typed.stdin.take().unwrap().write_all(b"typed on windows\r\n").unwrap();
    assert!(typed.wait().unwrap().success());
    let admin = api.with_token(&api.login(EMAIL, "typed on windows").await.is(200)["access_token"]);
    assert_eq!(admin.get("/v1/audit?action=user.password_reset&total=true").await.is(200)["total"], 2);

    let unknown = service.command(&["reset-password", "nobody@example.com"]).output().unwrap();
    assert!(!unknown.status.success());
    assert_mentions(&String::from_utf8_lossy(&unknown.stderr), &[EMAIL]);
}

async fn access_tokens_expire(mut service: Service) {
    service.restart_with(&[("ACEQUIA_ACCESS_TOKEN_SECONDS", "1")]).await;
    let api = &service.api;
    let tokens = api.login(EMAIL, PASSWORD).await.is(200);
    eventually("the token expires", async || !works(api, &tokens["access_token"]).await).await;
    refresh(api, &tokens).await.is(200);
}

async fn keys_work_until_they_are_revoked_or_expire(service: Service) {
    let api = &service.api;
    let key = api.post("/v1/api-keys", json!({"name": "ci", "role": "admin"})).await.is(201)["key"].take();
    let me = api.with_token(&key).get("/v1/me").await.is(200);
    assert_eq!((&me["type"], &me["name"], &me["role"]), (&json!("api_key"), &json!("ci"), &json!("admin")));
    assert!(api.get("/v1/api-keys/ci").await.is(200)["last_used_at"].is_string());
    assert!(!api.get("/v1/api-keys").await.is(200).to_string().contains(text(&key)));
    assert!(!service.store().await.text("SELECT * FROM api_keys").await.contains(text(&key)));
    api.with_token(&key).post("/v1/workspaces", json!({"name": "mine"})).await.problem(403, "forbidden");
    api.post("/v1/api-keys", json!({"name": "ci", "role": "viewer"})).await.problem(409, "name_taken");
    api.delete("/v1/api-keys/ci").await.is(204);
    assert!(!works(api, &key).await);

    let expiring = |seconds| json!({"name": "brief", "role": "viewer", "expires_at": chrono::Utc::now() + chrono::TimeDelta::seconds(seconds)});
    assert_eq!(api.post("/v1/api-keys", expiring(-1)).await.faults(), ["/expires_at"]);
    let brief = api.post("/v1/api-keys", expiring(3)).await.is(201);
    eventually("the key expires", async || !works(api, &brief["key"]).await).await;
}
