//! Sends one signed webhook, as Standard Webhooks describes.

use reqwest::header::CONTENT_TYPE;
use url::Url;
use uuid::Uuid;

use crate::model::connection::{Tls, TlsMode};
use crate::model::notification::{Notice, Webhook};
use crate::model::{now, signature};

pub fn check_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty());
    let url = url
        .filter(|url| url.password().is_none())
        .ok_or("it must be an http or https URL without a user or password")?;
    super::check_literal(url.host_str().unwrap_or_default().trim_matches(['[', ']']))
        .map_err(|error| error.to_string())?;
    Ok(url)
}

/// `id` is the same for each attempt.
pub async fn send(webhook: &Webhook, id: Uuid, notice: &Notice) -> Result<(), String> {
    let (id, timestamp, body) = (id.to_string(), now().timestamp().to_string(), serde_json::json!(notice).to_string());
    let signed = webhook.secret.as_ref().and_then(|secret| signature::sign(secret, &id, &timestamp, body.as_bytes()));
    let tls = Tls { mode: TlsMode::VerifyFull, ca_certificate: None, client_certificate: None };
    let tls = super::tls::client_config(&tls, None).map_err(|fault| fault.detail)?;
    let request =
        super::http::client(tls, false).build().map_err(|error| error.to_string())?.post(check_url(&webhook.url)?);
    let request = request
        .header("webhook-id", id)
        .header("webhook-timestamp", timestamp)
        .header("webhook-signature", signed.unwrap_or_default());
    match request.header(CONTENT_TYPE, "application/json").body(body).send().await {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => Err(format!("the server answered {}", response.status())),
        Err(error) => Err(super::http::causes(&error).last().map_or("the call failed".into(), ToString::to_string)),
    }
}
