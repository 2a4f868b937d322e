//! Opens sessions over our own checked socket.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use secrecy::ExposeSecret;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::session::Session;
use crate::connectors::Tap;
use crate::connectors::pool::Driver;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::connection::{POSTGRES_URL, Secrets, ServerSettings, TlsMode, parse_url};
use crate::model::fault::Fault;
use crate::net;

pub const APPLICATION_NAME: &str = "acequia";
const OLDEST_VERSION: u32 = 12;
/// The driver reads a few kilobytes at a time, which would cost a system call for every few rows.
const READ_BUFFER_BYTES: usize = 128 << 10;

/// Fixes how values are written as text, and lifts limits that would cut a copy short. The time zone and the
/// search path stay the login's own, since users' queries and triggers rely on them.
const SESSION_SETTINGS: &str = "SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3; \
    SET bytea_output = hex; SET lc_monetary = 'C'; SET xmloption = content; SET array_nulls = on; \
    SET standard_conforming_strings = on; SET row_security = off; SET statement_timeout = 0; SET lock_timeout = 0; \
    SET idle_in_transaction_session_timeout = 0; SET synchronize_seqscans = off; SET jit = off; \
    SET client_min_messages = error; SET default_transaction_isolation = 'read committed'";

/// Lets the server notice that we are gone, even in the middle of a long statement.
const WATCH_CLIENT: &str = "SET idle_session_timeout = 0; SET client_connection_check_interval = '500ms'";

type Socket = BufReader<TcpStream>;

pub struct Target {
    host: String,
    port: u16,
    config: Config,
    tls: MakeRustlsConnect,
    patience: Duration,
    read_only: bool,
    /// Cleared once the server's platform has refused it.
    can_watch_client: AtomicBool,
}

#[async_trait]
impl Driver for Target {
    type Session = Session;

    fn new(settings: &ServerSettings, secrets: &Secrets, read_only: bool) -> Result<Self, Fault> {
        let url = parse_url(&settings.url, &POSTGRES_URL)?;
        net::check_literal(&url.host).map_err(|error| Fault::new("/url", error.to_string()))?;
        let parameter = |name: &str| url.parameters.get(name).map(String::as_str);
        let invalid = |name: &str, expected: &str| Fault::new("/url", format!("{name} must be {expected}"));

        let mut config = Config::new();
        config.user(&url.user).dbname(url.database.as_ref().unwrap_or(&url.user));
        config.application_name(parameter("application_name").unwrap_or(APPLICATION_NAME));
        if let Some(password) = &secrets.password {
            config.password(password.expose_secret());
        }
        if let Some(options) = parameter("options") {
            config.options(options);
        }
        config.channel_binding(match parameter("channel_binding") {
            None | Some("prefer") => ChannelBinding::Prefer,
            Some("require") => ChannelBinding::Require,
            Some("disable") => ChannelBinding::Disable,
            Some(_) => return Err(invalid("channel_binding", "disable, prefer or require")),
        });
        config.ssl_mode(match settings.tls.mode {
            TlsMode::Disable => SslMode::Disable,
            TlsMode::Prefer => SslMode::Prefer,
            TlsMode::Require | TlsMode::VerifyCa | TlsMode::VerifyFull => SslMode::Require,
        });
        Ok(Self {
            patience: url.patience,
            tls: MakeRustlsConnect::new(net::tls::client_config(&settings.tls, secrets.client_key.as_ref())?),
            host: url.host,
            port: url.port,
            config,
            read_only,
            can_watch_client: AtomicBool::new(true),
        })
    }

    async fn open(&self) -> Result<Session> {
        let socket = self.dial().await?;
        let silent =
            |_| Error::new(ErrorKind::Network, format!("{}:{} did not answer as PostgreSQL", self.host, self.port));
        tokio::time::timeout(self.patience, self.sign_in(socket)).await.map_err(silent)?
    }

    fn is_closed(session: &mut Session) -> bool {
        session.is_closed()
    }

    fn set_tap(session: &mut Session, tap: Tap) {
        session.tap = tap;
    }

    async fn stop(&self, session: Session) -> Result<()> {
        Ok(session.cancel_token().cancel_query_raw(self.dial().await?, self.tls()).await?)
    }
}

impl Target {
    async fn sign_in(&self, socket: Socket) -> Result<Session> {
        let (client, driver) = self.config.connect_raw(socket, self.tls()).await?;
        let digits =
            driver.parameter("server_version").and_then(|text| text.split(|c: char| !c.is_ascii_digit()).next());
        let version = digits.and_then(|digits| digits.parse().ok()).unwrap_or(0);
        if version < OLDEST_VERSION {
            return Err(Error::new(ErrorKind::Database, format!("PostgreSQL {OLDEST_VERSION} or later is needed")));
        }
        let driver = AbortOnDropHandle::new(tokio::spawn(driver));

        let mut settings = SESSION_SETTINGS.to_owned();
        if self.read_only {
            settings.push_str("; SET default_transaction_read_only = on");
        }
        if version >= 17 {
            settings.push_str("; SET transaction_timeout = 0");
        }
        let watch = async {
            let is_tried = version >= 14 && self.can_watch_client.load(Ordering::Relaxed);
            let accepted = is_tried && client.batch_execute(WATCH_CLIENT).await.is_ok();
            self.can_watch_client.store(accepted, Ordering::Relaxed);
            accepted
        };
        let (set, is_watched) = tokio::join!(client.batch_execute(&settings), watch);
        set?;
        if is_watched {
            settings = format!("{settings}; {WATCH_CLIENT}");
        }
        Ok(Session { client, tap: Tap::default(), settings, _driver: driver })
    }

    async fn dial(&self) -> Result<Socket> {
        Ok(BufReader::with_capacity(READ_BUFFER_BYTES, net::dial(&self.host, self.port, self.patience).await?))
    }

    fn tls(&self) -> <MakeRustlsConnect as MakeTlsConnect<Socket>>::TlsConnect {
        let Ok(tls) = MakeTlsConnect::<Socket>::make_tls_connect(&mut self.tls.clone(), &self.host);
        tls
    }
}
