//! The settings of an `http` connection.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::connection::{ConnectionChange, Secrets, Tls, TlsInput, TlsMode, kept_secret};
use super::fault::Fault;

/// An HTTP API, for `http` steps.
#[derive(Debug, Deserialize, ToSchema)]
pub struct HttpInput {
    /// Every call stays below it. It is shown to viewers, so it takes no password and no query.
    #[schema(value_type = String, max_length = 4096, example = "https://api.example.com/v2")]
    pub url: SecretString,
    pub auth: Option<AuthInput>,
    /// For `https`. The mode is `verify_full` by default.
    pub tls: Option<TlsInput>,
}

/// The password, token or value is sealed and never shown.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum AuthInput {
    None,
    Basic {
        #[schema(max_length = 4096)]
        username: String,
        #[schema(value_type = String, format = Password, max_length = 4096)]
        password: SecretString,
    },
    Bearer {
        #[schema(value_type = String, format = Password, min_length = 1, max_length = 16384)]
        token: SecretString,
    },
    Header {
        #[schema(min_length = 1, max_length = 255, example = "X-Api-Key")]
        name: String,
        #[schema(value_type = String, format = Password, min_length = 1, max_length = 16384)]
        value: SecretString,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Auth {
    None,
    Basic { username: String },
    Bearer,
    Header { name: String },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HttpSettings {
    #[schema(example = "https://api.example.com/v2")]
    pub url: String,
    pub auth: Auth,
    pub tls: Tls,
}

pub fn parse_url(text: &str) -> Result<Url, Fault> {
    let refuse = |problem: &str| Err(Fault::new("/url", problem));
    match Url::parse(text) {
        Ok(url) if !matches!(url.scheme(), "http" | "https") => refuse("the URL must start with https:// or http://"),
        Ok(url) if !url.username().is_empty() || url.password().is_some() => refuse("a user and password go in `auth`"),
        Ok(url) if url.query().is_some() || url.fragment().is_some() => {
            refuse("the URL takes no `?` or `#`; parameters go in a step's `query`, and secrets in `auth`")
        }
        Ok(url) => Ok(url),
        Err(error) => refuse(&format!("this is not a URL such as https://api.example.com: {error}")),
    }
}

impl AuthInput {
    fn split(self) -> (Auth, Option<SecretString>) {
        // A token that was pasted or read from a file often ends in a line break.
        let trimmed = |secret: SecretString| Some(secret.expose_secret().trim().into());
        match self {
            Self::None => (Auth::None, None),
            Self::Basic { username, password } => (Auth::Basic { username }, Some(password)),
            Self::Bearer { token } => (Auth::Bearer, trimmed(token)),
            Self::Header { name, value } => (Auth::Header { name }, trimmed(value)),
        }
    }
}

pub(super) fn tls_for(scheme: &str, tls: TlsInput) -> Result<(Tls, Option<SecretString>), Fault> {
    let is_secure = scheme == "https";
    let mode = tls.mode.unwrap_or(if is_secure { TlsMode::VerifyFull } else { TlsMode::Disable });
    if mode == TlsMode::Prefer || is_secure == (mode == TlsMode::Disable) {
        return Err(Fault::new("/tls/mode", format!("`{mode}` does not go with {scheme}://")));
    }
    tls.split(mode)
}

fn assemble(
    url: &Url,
    (auth, password): (Auth, Option<SecretString>),
    tls: TlsInput,
) -> Result<(HttpSettings, Secrets), Fault> {
    let (tls, client_key) = tls_for(url.scheme(), tls)?;
    Ok((HttpSettings { url: url.to_string(), auth, tls }, Secrets { password, client_key, token: None }))
}

impl HttpInput {
    pub(super) fn split(self) -> Result<(HttpSettings, Secrets), Fault> {
        let auth = self.auth.unwrap_or(AuthInput::None).split();
        assemble(&parse_url(self.url.expose_secret())?, auth, self.tls.unwrap_or_default())
    }
}

impl HttpSettings {
    pub(super) fn changed(&self, stored: &Secrets, change: ConnectionChange) -> Result<(Self, Secrets), Fault> {
        let old = parse_url(&self.url)?;
        let new = change.url.map_or(Ok(old.clone()), |url| parse_url(url.expose_secret()))?;
        let moved = old.origin() != new.origin();
        let auth = match change.auth {
            Some(auth) => auth.split(),
            None => (self.auth.clone(), kept_secret(&stored.password, moved, "/auth")?),
        };
        let mode = Some(self.tls.mode).filter(|_| old.scheme() == new.scheme());
        assemble(&new, auth, self.tls.changed(change.tls, mode, stored, moved)?)
    }
}
