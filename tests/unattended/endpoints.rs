use std::collections::BTreeSet;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::*;
use crate::support::client::Reply;
use crate::support::rig::succeeded;

on_each_store!(
    a_caller_starts_one_pipeline_and_sees_only_its_outcome,
    a_pause_holds_what_was_accepted,
    accepted_calls_survive_a_kill
);

async fn knock(api: &Client, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let caller = headers.iter().fold(api.anonymous(), |caller, (name, value)| caller.with_header(name, value));
    caller.send(caller.request("post", path).body(body.to_owned())).await
}

async fn a_caller_starts_one_pipeline_and_sees_only_its_outcome(service: Service) {
    let (rig, mock) = shop(service).await;
    let api = rig.api();
    let variables = json!({"n": {"default": 1, "overridable": true}, "fixed": {"default": "a"}});
    let pipeline = format!(
        "/v1/pipelines/{}",
        api.define(json!({"variables": variables, "steps": [merged(call("a"), json!({"body": ["{pipeline:n}"]}))]}))
            .await
    );
    let hook = endpoint(api, &pipeline, json!({"name": "shop", "rate_limit": 2})).await;
    knock(api, &hook, &[], "").await.problem(409, "wrong_status");
    api.post(&format!("{pipeline}/publish"), json!({})).await.is(200);
    assert_eq!(knock(api, &format!("{hook}?fixed=b&n=x"), &[], "").await.faults(), ["/fixed", "/n"]);

    let accepted = knock(api, &format!("{hook}?n=7"), &[], "").await.is(202);
    let status_path = text(&accepted["status_url"]).strip_prefix(&api.url).unwrap();
    assert_eq!(api.anonymous().get(&format!("{status_path}?wait=60")).await.is(200)["status"], "succeeded");
    assert_eq!(
        (mock.heard()[0].body.as_str(), text(&api.peek(text(&accepted["run_id"])).await["trigger"])),
        ("[7]", "webhook")
    );
    api.anonymous().get(&format!("/hooks/runs/{}", text(&accepted["run_id"]))).await.problem(404, "not_found");
    mock.answer("/a", &[("404", "")]);
    let waited = knock(api, &format!("{hook}?wait=60"), &[], "").await.is(200);
    assert!(waited["status"] == "failed" && waited.get("error").is_none() && waited.get("steps").is_none());

    let limited = knock(api, &hook, &[], "").await;
    assert!((1..=60).contains(&limited.header("retry-after").parse::<u32>().unwrap()));
    limited.problem(429, "too_many_requests");
    let own = format!("{pipeline}/endpoints/shop");
    assert_eq!(api.patch(&own, json!({"rate_limit": 100})).await.is(200)["use_count"], 2);
    let rotated = format!("/hooks/{}", text(&api.post(&format!("{own}/rotate"), json!({})).await.is(200)["token"]));
    knock(api, &hook, &[], "").await.problem(404, "not_found");
    knock(api, &format!("{rotated}?wait=60"), &[], "").await.is(200);
    let stored = format!(
        "{:?}{}{}",
        rig.service.store().await.rows("SELECT digest, prefix FROM endpoints").await,
        api.get(&own).await.is(200),
        rig.service.log()
    );
    assert!([&hook, &rotated].iter().all(|path| !stored.contains(&path[7..])), "{stored}");

    rig.service.store().await.run("UPDATE endpoints SET expires_at = 1").await;
    knock(api, &rotated, &[], "").await.problem(410, "expired");
    api.patch(&own, json!({"expires_at": null})).await.is(200);
    rig.service.store().await.run("UPDATE lanes SET unfinished = 10000").await;
    assert_mentions(&knock(api, &rotated, &[], "").await.problem(429, "too_many_requests")["detail"], &["queue"]);
    let last = endpoint(api, &pipeline, json!({})).await;
    api.delete(&own).await.is(204);
    knock(api, &rotated, &[], "").await.problem(404, "not_found");
    api.delete(&pipeline).await.is(204);
    knock(api, &last, &[], "").await.problem(404, "not_found");
}

#[tokio::test]
async fn signatures_are_checked_on_the_raw_bytes_and_a_delivery_runs_once() {
    let service = Service::start(Engine::Sqlite, &[]).await;
    let (api, body) = (&service.api, "{ \"é\":1.0 }\n");
    let pipeline = published(api, of_steps(json!([]))).await;
    let created = api
        .post(&format!("{pipeline}/endpoints"), json!({"name": "s", "signature": {"type": "standard_webhooks"}}))
        .await
        .is(201);
    let (hook, now) = (format!("/hooks/{}", text(&created["token"])), chrono::Utc::now().timestamp());
    let standard = async |id: &str, time: i64, sent: &str| {
        let signature =
            format!("v1,b3RoZXI= {}", standard_signature(&created["signing_secret"], id, &time.to_string(), body));
        knock(
            api,
            &hook,
            &[("webhook-id", id), ("webhook-timestamp", &time.to_string()), ("webhook-signature", &signature)],
            sent,
        )
        .await
    };
    assert_eq!(standard("a", now, body).await.is(202)["run_id"], standard("a", now + 1, body).await.is(202)["run_id"]);
    for refused in [
        standard("b", now, body.trim()).await,
        standard("b", now - 600, body).await,
        knock(api, &hook, &[], body).await,
    ] {
        refused.problem(401, "invalid_signature");
    }

    let digest = hmac(b"s3cret", body);
    let senders = [
        ("X-Hub-Signature-256", "hex", format!("sha256={}", hex::encode(&digest)), "X-GitHub-Delivery"),
        ("X-Shopify-Hmac-Sha256", "base64", BASE64_STANDARD.encode(&digest), "X-Shopify-Webhook-Id"),
    ];
    for (header, encoding, signature, delivery) in senders {
        let options =
            json!({"signature": {"type": "hmac_sha256", "header": header, "encoding": encoding, "secret": "s3cret"}});
        let (hook, headers) =
            (endpoint(api, &pipeline, options).await, [(header, signature.as_str()), (delivery, "a")]);
        knock(api, &hook, &headers, "other").await.problem(401, "invalid_signature");
        assert_eq!(
            knock(api, &hook, &headers, body).await.is(202)["run_id"],
            knock(api, &hook, &headers, body).await.is(202)["run_id"]
        );
    }
    assert_eq!(runs(api, &pipeline).await.len(), 3);
    assert!(!api.get(&format!("{pipeline}/endpoints")).await.is(200).to_string().contains("secret"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_body_is_sealed_and_kept_while_the_run_can_be_retried() {
    let (rig, mock) = shop(Service::start(Engine::Sqlite, &[("ACEQUIA_ALLOW_SCRIPTS", "1")]).await).await;
    let (api, store) = (rig.api(), rig.service.store().await);
    mock.answer("/a", &[("404", ""), ("200", "")]);
    let steps = json!([call("a"), {"name": "read", "type": "script", "code": "outputs['body'] = payload.decode()"}]);
    let hook = endpoint(api, &published(api, of_steps(steps)).await, json!({})).await;
    let run = knock(api, &format!("{hook}?wait=60"), &[], "private é").await.is(200);
    assert_eq!(
        store.text("SELECT count(*) || ' ' || instr(sealed_body, CAST('private' AS blob)) FROM run_payloads").await,
        "1 0"
    );
    let retried = succeeded(api.retry(&json!({"id": run["run_id"]})).await.is(201));
    assert_eq!(
        (text(&retried["steps"][1]["outputs"]["body"]), store.text("SELECT count(*) FROM run_payloads").await.as_str()),
        ("private é", "0")
    );
}

async fn a_pause_holds_what_was_accepted(service: Service) {
    let (rig, mock) = shop(service).await;
    let api = rig.api();
    let pipeline = published(api, of_steps(json!([call("old")]))).await;
    let hook = endpoint(api, &pipeline, json!({})).await;
    mock.hold("/old");
    let mut accepted = Vec::new();
    for _ in 0..4 {
        accepted.push(text(&knock(api, &hook, &[], "").await.is(202)["run_id"]).to_owned());
    }
    mock.until_called("/old").await;
    api.delete(&pipeline).await.problem(409, "run_in_progress");
    api.post(&format!("{pipeline}/pause"), json!({})).await.is(200);
    let refused = knock(api, &hook, &[], "").await;
    assert_eq!(refused.header("retry-after"), "60");
    refused.problem(503, "paused");
    mock.release("/old");
    succeeded(api.finished(&accepted[0]).await);

    assert_eq!(api.delete(&pipeline).await.problem(409, "run_in_progress")["run_id"], accepted[1]);
    // Held runs block nothing else, and keep their snapshot.
    api.put(&format!("{pipeline}/definition"), json!({"steps": [call("new")]})).await.is(200);
    succeeded(api.post(&format!("{pipeline}/runs?wait=60"), json!({})).await.is(201));
    api.cancel(&accepted[2]).await;
    assert_eq!(
        pluck(&runs(api, &pipeline).await.into(), "status"),
        ["succeeded", "queued", "canceled", "queued", "succeeded"]
    );
    api.post(&format!("{pipeline}/publish"), json!({})).await.is(200);
    succeeded(api.finished(&accepted[3]).await);
    assert_eq!(mock.heard().iter().map(|heard| &heard.line[4..]).collect::<Vec<_>>(), ["/old", "/new", "/old", "/old"]);
}

async fn accepted_calls_survive_a_kill(mut service: Service) {
    let pipeline = published(&service.api, of_steps(json!([]))).await;
    let (hook, accepted) = (endpoint(&service.api, &pipeline, json!({})).await, Mutex::new(BTreeSet::new()));
    // A sender that gets no answer sends the delivery again.
    let send_all = async |api: Client| {
        let sender = async |first: usize| {
            for delivery in (first..160).step_by(32) {
                let Ok(reply) = api.anonymous().request("post", &hook).header("idempotency-key", delivery).send().await
                else {
                    return;
                };
                let Ok(answer) = reply.error_for_status().unwrap().json::<Value>().await else { return };
                accepted.lock().unwrap().insert((delivery, text(&answer["run_id"]).to_owned()));
            }
        };
        futures_util::future::join_all((0..32).map(sender)).await;
    };
    let first_round = send_all(service.api.clone());
    let kill = async {
        eventually("many are accepted", async || accepted.lock().unwrap().len() >= 80).await;
        service.kill();
    };
    tokio::join!(first_round, kill);
    service.restart().await;
    send_all(service.api.clone()).await;

    let unfinished = format!("{pipeline}/runs?status=queued,running&limit=1");
    eventually("all have run", async || service.api.get(&unfinished).await.is(200)["items"] == json!([])).await;
    let (accepted, runs) = (accepted.into_inner().unwrap(), runs(&service.api, &pipeline).await);
    assert_eq!((accepted.len(), runs.len()), (160, 160));
    assert!(runs.iter().all(|run| run["status"] == "succeeded" && accepted.iter().any(|(_, id)| *id == run["id"])));
}
