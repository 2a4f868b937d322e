//! Runs that nobody starts by hand: schedules and endpoints, their turns, and the notifications after them.

mod endpoints;
mod notifications;
mod schedules;
mod turns;

use crate::support::*;
use crate::workflows::{call, new_shop, shop};

/// Returns the pipeline's path.
async fn published(api: &Client, fields: Value) -> String {
    let created = api.post("/v1/pipelines", merged(json!({"name": unique("pipeline")}), fields)).await.is(201);
    let path = format!("/v1/pipelines/{}", text(&created["name"]));
    api.post(&format!("{path}/publish"), json!({})).await.is(200);
    path
}

fn of_steps(steps: Value) -> Value {
    json!({"definition": {"steps": steps}})
}

/// The oldest first.
async fn runs(api: &Client, pipeline: &str) -> Vec<Value> {
    api.get(&format!("{pipeline}/runs?sort=queued_at&limit=1000")).await.is(200)["items"].as_array().unwrap().clone()
}

/// The URL's path.
async fn endpoint(api: &Client, pipeline: &str, options: Value) -> String {
    let created =
        api.post(&format!("{pipeline}/endpoints"), merged(json!({"name": unique("hook")}), options)).await.is(201);
    text(&created["url"]).strip_prefix(&api.url).unwrap().to_owned()
}

/// Makes each schedule that is on as late as if the service had slept for a day.
async fn make_due(service: &Service) {
    let now = chrono::Utc::now().timestamp_micros();
    service
        .store()
        .await
        .run(&format!("UPDATE pipelines SET next_run_at = {now} - 86400000000 WHERE next_run_at IS NOT NULL"))
        .await;
}

fn hmac(key: &[u8], message: &str) -> Vec<u8> {
    use hmac::{KeyInit, Mac};
    hmac::Hmac::<sha2::Sha256>::new_from_slice(key).unwrap().chain_update(message).finalize().into_bytes().to_vec()
}

/// The `webhook-signature` that Standard Webhooks asks for.
fn standard_signature(secret: &Value, id: &str, timestamp: &str, body: &str) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let key = BASE64_STANDARD.decode(text(secret).strip_prefix("whsec_").unwrap()).unwrap();
    format!("v1,{}", BASE64_STANDARD.encode(hmac(&key, &format!("{id}.{timestamp}.{body}"))))
}
