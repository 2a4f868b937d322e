//! HTTP APIs, for `http` steps.

mod request;

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER, SERVER};
use reqwest::{Client, Method, Request, Response, StatusCode};
use secrecy::ExposeSecret;
use url::Url;

use super::Probe;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::connection::Secrets;
use crate::model::fault::Fault;
use crate::model::http_connection::{Auth, HttpSettings, parse_url};
use crate::model::now;
use crate::net::{self, DialError};

pub struct HttpApi {
    base: Url,
    auth: Option<(HeaderName, HeaderValue)>,
    read_only: bool,
    /// They differ in the redirects that they follow.
    reader: Client,
    writer: Client,
}

pub struct Answer {
    pub status: StatusCode,
    /// How long the server asks to be left alone.
    pub retry_after: Option<Duration>,
    response: Response,
}

fn auth_header(auth: &Auth, secrets: &Secrets) -> Result<Option<(HeaderName, HeaderValue)>, Fault> {
    let secret = secrets.password.as_ref().map_or("", ExposeSecret::expose_secret);
    let (name, value) = match auth {
        Auth::None => return Ok(None),
        Auth::Basic { username } if username.contains(':') => {
            return Err(Fault::new("/auth/username", "it can't hold `:`"));
        }
        Auth::Basic { username } => {
            (AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{secret}"))))
        }
        Auth::Bearer => (AUTHORIZATION, format!("Bearer {}", secret.strip_prefix("Bearer ").unwrap_or(secret))),
        Auth::Header { name } => {
            (request::header_name(name).map_err(|detail| Fault::new("/auth/name", detail))?, secret.to_owned())
        }
    };
    let mut value =
        HeaderValue::from_str(&value).map_err(|_| Fault::new("/auth", "a header can't hold a line break"))?;
    value.set_sensitive(true);
    Ok(Some((name, value)))
}

impl HttpApi {
    pub(super) fn new(settings: &HttpSettings, secrets: &Secrets, read_only: bool) -> Result<Self, Fault> {
        let base = parse_url(&settings.url)?;
        let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        net::check_literal(host).map_err(|error| Fault::new("/url", error.to_string()))?;
        let tls = net::tls::client_config(&settings.tls, secrets.client_key.as_ref())?;
        let client = |only_reads| {
            net::http::client(tls.clone(), only_reads).build().map_err(|error| Fault::new("/tls", error.to_string()))
        };
        Ok(Self {
            auth: auth_header(&settings.auth, secrets)?,
            base,
            read_only,
            reader: client(true)?,
            writer: client(false)?,
        })
    }

    /// Any status is an answer.
    pub async fn send(&self, mut request: Request) -> Result<Answer> {
        request.headers_mut().extend(self.auth.clone().map(|(name, value)| (Some(name), value)));
        let client = if request.method().is_safe() { &self.reader } else { &self.writer };
        let response = client.execute(request).await?;
        Ok(Answer { status: response.status(), retry_after: retry_after(response.headers()), response })
    }

    pub(super) async fn probe(&self) -> Result<Probe> {
        let answer = self.send(Request::new(Method::GET, self.base.clone())).await?;
        // Many APIs have nothing at their root, so only these say that the connection is wrong.
        match answer.check() {
            Err(error) if matches!(error.kind, ErrorKind::SignIn | ErrorKind::Privilege | ErrorKind::Network) => {
                Err(error)
            }
            _ => Ok(Probe {
                server_version: answer
                    .response
                    .headers()
                    .get(SERVER)
                    .and_then(|name| name.to_str().ok())
                    .unwrap_or("HTTP")
                    .into(),
                encrypted: self.base.scheme() == "https",
                reading: Ok(()),
                writing: Ok(()),
            }),
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || (chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - now()).to_std().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

impl Answer {
    /// The body is left out of the error, since it may quote data.
    pub fn check(&self) -> Result<()> {
        let (kind, hint) = match self.status.as_u16() {
            200..=299 => return Ok(()),
            300..=399 => (
                ErrorKind::Refused,
                "; a redirect is followed only on the same host, five times, and with the same method",
            ),
            401 => (ErrorKind::SignIn, ""),
            403 => (ErrorKind::Privilege, ""),
            408 | 425 | 429 => (ErrorKind::Contention, ""),
            500 | 502..=504 => (ErrorKind::Network, ""),
            _ => (ErrorKind::Refused, ""),
        };
        Err(Error::new(kind, format!("the server answered {}{hint}", self.status)))
    }

    pub async fn body(mut self, most: usize) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = self.response.chunk().await? {
            if body.len() + chunk.len() > most {
                return Err(Error::refused(format!("the reply is larger than {most} bytes; see `max_response_bytes`")));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self::from(&error)
    }
}

impl From<&reqwest::Error> for Error {
    fn from(error: &reqwest::Error) -> Self {
        let causes = || net::http::causes(error);
        if let Some(dial) = causes().find_map(|cause| cause.downcast_ref::<DialError>()) {
            return dial.clone().into();
        }
        let kind = if causes().any(|cause| cause.is::<rustls::Error>()) { ErrorKind::Tls } else { ErrorKind::Network };
        Self::new(kind, causes().last().map_or("the call failed".into(), |cause| format!("the call failed: {cause}")))
    }
}
