//! Signatures of webhooks, both those that come in and those that go out.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use utoipa::ToSchema;

use super::secret::Secret;
use super::{Time, word_enum};

const PREFIX: &str = "whsec_";
const MIN_KEY_BYTES: usize = 16;
const TOLERANCE_SECONDS: u64 = 300;
/// Where GitHub and Shopify put a delivery's id.
const DELIVERY_HEADERS: [&str; 2] = ["x-github-delivery", "x-shopify-webhook-id"];
pub const STANDARD_SECRET_RULE: &str = "a Standard Webhooks secret is `whsec_` and at least 16 bytes in base64";

word_enum! {
    #[derive(Default)]
    pub enum Encoding { #[default] Hex, Base64 }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Signature {
    /// Whoever has the URL may call.
    None,
    /// The headers `webhook-id`, `webhook-timestamp` and `webhook-signature`.
    StandardWebhooks {
        /// By default, one is made and shown once.
        #[serde(skip_serializing_if = "Option::is_none")]
        secret: Option<Secret>,
    },
    /// The HMAC-SHA256 of the body in one header, with or without `sha256=` before it.
    HmacSha256 {
        #[schema(min_length = 1, max_length = 255, pattern = "^[A-Za-z0-9_-]+$", example = "X-Hub-Signature-256")]
        header: String,
        #[serde(default)]
        encoding: Encoding,
        /// The header with the delivery's id. By default, GitHub's or Shopify's.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(min_length = 1, max_length = 255, pattern = "^[A-Za-z0-9_-]+$")]
        delivery_header: Option<String>,
        /// By default, one is made and shown once.
        #[serde(skip_serializing_if = "Option::is_none")]
        secret: Option<Secret>,
    },
}

fn mac(key: &[u8], parts: &[&[u8]]) -> Option<Hmac<Sha256>> {
    Some(parts.iter().fold(Hmac::new_from_slice(key).ok()?, Mac::chain_update))
}

pub fn standard_secret(random: [u8; 32]) -> Secret {
    Secret(format!("{PREFIX}{}", BASE64_STANDARD.encode(random)))
}

pub fn standard_key(secret: &Secret) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret.0.trim().trim_start_matches(PREFIX)).ok().filter(|key| key.len() >= MIN_KEY_BYTES)
}

fn standard_mac(secret: &Secret, id: &str, timestamp: &str, body: &[u8]) -> Option<Hmac<Sha256>> {
    mac(&standard_key(secret)?, &[id.as_bytes(), b".", timestamp.as_bytes(), b".", body])
}

/// The value of `webhook-signature`.
pub fn sign(secret: &Secret, id: &str, timestamp: &str, body: &[u8]) -> Option<String> {
    Some(format!("v1,{}", BASE64_STANDARD.encode(standard_mac(secret, id, timestamp, body)?.finalize().into_bytes())))
}

impl Signature {
    pub fn secret_mut(&mut self) -> Option<&mut Option<Secret>> {
        match self {
            Self::None => None,
            Self::StandardWebhooks { secret } | Self::HmacSha256 { secret, .. } => Some(secret),
        }
    }

    /// `header` takes a name in any case.
    pub fn verify<'a>(&self, header: impl Fn(&str) -> Option<&'a str>, body: &[u8], now: Time) -> Result<(), String> {
        let needed = |name: &str| header(name).map(str::trim).ok_or_else(|| format!("the header `{name}` is missing"));
        let (expected, given) = match self {
            Self::None => return Ok(()),
            Self::StandardWebhooks { secret } => {
                let (id, timestamp) = (needed("webhook-id")?, needed("webhook-timestamp")?);
                if !timestamp.parse().is_ok_and(|sent: i64| sent.abs_diff(now.timestamp()) <= TOLERANCE_SECONDS) {
                    return Err(format!("`webhook-timestamp` must be within {TOLERANCE_SECONDS} seconds of now"));
                }
                let given = needed("webhook-signature")?
                    .split(' ')
                    .filter_map(|one| BASE64_STANDARD.decode(one.strip_prefix("v1,")?).ok());
                (
                    secret.as_ref().and_then(|secret| standard_mac(secret, id, timestamp, body)),
                    given.collect::<Vec<_>>(),
                )
            }
            Self::HmacSha256 { header, encoding, secret, .. } => {
                let text = needed(header)?.trim_start_matches("sha256=");
                let given =
                    if *encoding == Encoding::Hex { hex::decode(text).ok() } else { BASE64_STANDARD.decode(text).ok() };
                (secret.as_ref().and_then(|secret| mac(secret.0.as_bytes(), &[body])), given.into_iter().collect())
            }
        };
        let matches = expected.is_some_and(|mac| given.iter().any(|one| mac.clone().verify_slice(one).is_ok()));
        matches.then_some(()).ok_or_else(|| "the signature does not match the body".into())
    }

    /// What makes two calls the same delivery.
    pub fn delivery_id<'a>(&self, header: impl Fn(&str) -> Option<&'a str>) -> Option<&'a str> {
        let own = match self {
            Self::HmacSha256 { delivery_header: Some(name), .. } => header(name),
            Self::StandardWebhooks { .. } => header("webhook-id"),
            _ => header("webhook-id").or_else(|| DELIVERY_HEADERS.into_iter().find_map(&header)),
        };
        own.or_else(|| header("idempotency-key")).filter(|id| !id.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::{Secret, sign};

    /// The example that the Standard Webhooks libraries test themselves with.
    #[test]
    fn a_standard_signature_is_the_published_one() {
        let secret = Secret("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw".into());
        let signed = sign(&secret, "msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", br#"{"test": 2432232314}"#);
        assert_eq!(signed.as_deref(), Some("v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="));
    }
}
