//! The URL of a database server, split into what may be shown and its password.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use secrecy::SecretString;
use url::{Host, Url};

use super::name::quoted_list;

/// What one engine's URLs look like.
pub struct UrlRules {
    pub schemes: &'static [&'static str],
    pub default_port: u16,
    /// Parameters that name a file or a second host are left out on purpose.
    pub parameters: &'static [&'static str],
}

#[derive(Debug)]
pub struct DatabaseUrl {
    /// The URL without its password.
    pub public: String,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<SecretString>,
    pub database: Option<String>,
    pub parameters: BTreeMap<String, String>,
    /// How long reaching the server and signing in may each take.
    pub patience: Duration,
}

const DEFAULT_PATIENCE_SECONDS: u64 = 10;
const ESCAPE_HINT: &str = "percent-encode any `/`, `?`, `#` or `@` in the password, or send it as `password`";

impl DatabaseUrl {
    /// The error never repeats the text, which may hold a password.
    pub fn parse(text: &str, rules: &UrlRules) -> Result<Self, String> {
        let shape = format!("{}://user:password@host:{}/database", rules.schemes[0], rules.default_port);
        let malformed = || format!("expected a URL like {shape}; {ESCAPE_HINT}");
        let mut url = Url::parse(text.trim()).map_err(|_| malformed())?;
        if !rules.schemes.contains(&url.scheme()) {
            return Err(format!("expected a URL like {shape}"));
        }
        // An unescaped password ends the authority early, and its tail would be shown as the database.
        if url.path().contains('@') || url.query().is_some_and(|query| query.contains('@')) || url.fragment().is_some()
        {
            return Err(malformed());
        }
        let host = match url.host().ok_or_else(malformed)? {
            Host::Ipv6(address) => address.to_string(),
            host => decode(&host.to_string())?.to_lowercase(),
        };
        if host.contains(['/', ',']) {
            return Err("the host must be one name or address; socket files and host lists are not supported".into());
        }
        if url.username().is_empty() {
            return Err(format!("the URL names no user; expected {shape}"));
        }
        let parameters: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
        if let Some(unknown) = parameters.keys().find(|name| !rules.parameters.contains(&name.as_str())) {
            return Err(format!(
                "the URL parameter \"{unknown}\" is not supported, only {}; certificates go in `tls`",
                quoted_list(rules.parameters)
            ));
        }
        let seconds =
            parameters.get("connect_timeout").map_or(Some(DEFAULT_PATIENCE_SECONDS), |text| text.parse().ok());
        let seconds =
            seconds.filter(|seconds| (1..=300).contains(seconds)).ok_or("connect_timeout must be 1 to 300 seconds")?;
        let password = url.password().map(decode).transpose()?.map(SecretString::from);
        url.set_password(None).map_err(|()| malformed())?;
        Ok(Self {
            host,
            port: url.port().unwrap_or(rules.default_port),
            user: decode(url.username())?,
            password,
            database: Some(decode(url.path().trim_start_matches('/'))?).filter(|name| !name.is_empty()),
            parameters,
            patience: Duration::from_secs(seconds),
            public: url.into(),
        })
    }
}

fn decode(part: &str) -> Result<String, String> {
    match percent_decode_str(part).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err("a `%` in the URL does not start an escape for text; write a percent sign as %25".into()),
    }
}
