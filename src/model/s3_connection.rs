//! The settings of an `s3` connection.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::connection::{ConnectionChange, Secrets, Tls, TlsInput, kept_secret};
use super::fault::Fault;
use super::http_connection::{parse_url, tls_for};

const DEFAULT_REGION: &str = "us-east-1";

/// A bucket in Amazon S3 or a compatible store, as a source and a destination of files.
#[derive(Debug, Default, Deserialize, ToSchema)]
pub struct S3Input {
    #[schema(min_length = 1, max_length = 255, example = "exports")]
    pub bucket: String,
    /// The folder in the bucket that paths start from.
    #[schema(max_length = 1024)]
    pub prefix: Option<String>,
    /// The address of a store other than Amazon's.
    #[schema(max_length = 4096, example = "https://s3.example.com")]
    pub endpoint: Option<String>,
    #[schema(min_length = 1, max_length = 64, default = "us-east-1")]
    pub region: Option<String>,
    /// Without it, requests are not signed, which serves for a public bucket.
    #[schema(max_length = 4096)]
    pub access_key_id: Option<String>,
    /// It is sealed and never shown.
    #[schema(value_type = Option<String>, format = Password, max_length = 4096)]
    pub secret_access_key: Option<SecretString>,
    /// For temporary keys. It is sealed and never shown.
    #[schema(value_type = Option<String>, format = Password, max_length = 16384)]
    pub session_token: Option<SecretString>,
    /// For `https`. The mode is `verify_full` by default.
    pub tls: Option<TlsInput>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct S3Settings {
    pub bucket: String,
    pub prefix: String,
    /// Null for Amazon S3.
    #[schema(required)]
    pub endpoint: Option<String>,
    pub region: String,
    #[schema(required)]
    pub access_key_id: Option<String>,
    pub tls: Tls,
}

/// What was pasted or read from a file often ends in a line break.
fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn endpoint_of(text: Option<&str>) -> Result<Option<url::Url>, Fault> {
    let parse = |text: String| {
        parse_url(&text).map_err(|fault| Fault::new("/endpoint", fault.detail.replace("`auth`", "the keys")))
    };
    text.and_then(trimmed).map(parse).transpose()
}

impl S3Input {
    pub fn split(self) -> Result<(S3Settings, Secrets), Fault> {
        let is_plain = |text: &str, marks: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
        let region = self.region.unwrap_or(DEFAULT_REGION.into());
        if !is_plain(&self.bucket, "-._") || !self.bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(Fault::new("/bucket", "this is the bucket's name alone; a folder in it goes in `prefix`"));
        }
        if !is_plain(&region, "-_") {
            return Err(Fault::new("/region", "this is not a region such as eu-west-1"));
        }
        let secret = |secret: Option<SecretString>| trimmed(secret?.expose_secret()).map(SecretString::from);
        let (access_key_id, password, token) = (
            self.access_key_id.as_deref().and_then(trimmed),
            secret(self.secret_access_key),
            secret(self.session_token),
        );
        if access_key_id.is_some() != password.is_some() || (token.is_some() && password.is_none()) {
            return Err(Fault::new("/secret_access_key", "`access_key_id` and `secret_access_key` go together"));
        }
        let in_headers = [
            ("/access_key_id", access_key_id.as_deref()),
            ("/session_token", token.as_ref().map(ExposeSecret::expose_secret)),
        ];
        if let Some((pointer, _)) = in_headers
            .iter()
            .find(|(_, text)| text.is_some_and(|text| !text.bytes().all(|byte| byte.is_ascii_graphic())))
        {
            return Err(Fault::new(*pointer, "it can hold only ASCII letters, digits and marks"));
        }
        let endpoint = endpoint_of(self.endpoint.as_deref())?;
        let (tls, client_key) =
            tls_for(endpoint.as_ref().map_or("https", |url| url.scheme()), self.tls.unwrap_or_default())?;
        let settings = S3Settings {
            bucket: self.bucket,
            prefix: self.prefix.unwrap_or_default().trim_matches('/').to_owned(),
            endpoint: endpoint.map(|url| url.as_str().trim_end_matches('/').to_owned()),
            region,
            access_key_id,
            tls,
        };
        Ok((settings, Secrets { password, client_key, token }))
    }
}

impl S3Settings {
    pub(super) fn changed(&self, stored: &Secrets, change: ConnectionChange) -> Result<(Self, Secrets), Fault> {
        let (own, endpoint) = (self.clone(), change.endpoint.or(self.endpoint.clone()));
        let (old, new) = (endpoint_of(own.endpoint.as_deref())?, endpoint_of(endpoint.as_deref())?);
        let moved = old.as_ref().map(url::Url::origin) != new.as_ref().map(url::Url::origin);
        let keeps_scheme =
            old.is_none_or(|url| url.scheme() == "https") == new.is_none_or(|url| url.scheme() == "https");
        let (secret_access_key, session_token) = match change.secret_access_key {
            None => (
                kept_secret(&stored.password, moved, "/secret_access_key")?,
                change.session_token.or(stored.token.clone()),
            ),
            given => (given, change.session_token),
        };
        let input = S3Input {
            bucket: change.bucket.unwrap_or(own.bucket),
            prefix: change.prefix.or(Some(own.prefix)),
            endpoint,
            region: change.region.or(Some(own.region)),
            access_key_id: change.access_key_id.or(own.access_key_id),
            secret_access_key,
            session_token,
            tls: Some(own.tls.changed(change.tls, keeps_scheme.then_some(own.tls.mode), stored, moved)?),
        };
        input.split()
    }
}
