//! Opens sessions over our own checked socket, with the TLS settings that every connection shares.

use std::sync::Arc;

use async_trait::async_trait;
use mysql_common::auth::plugins::{ChallengeResponsePlugin, Context};
use mysql_common::constants::{CapabilityFlags as Flag, UTF8MB4_GENERAL_CI};
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest};
use mysql_common::proto::MySerialize;
use rustls::pki_types::ServerName;
use secrecy::{ExposeSecret, SecretString};
use tokio_rustls::TlsConnector;

use super::session::{Session, checked, parse};
use super::wire::Wire;
use crate::connectors::Tap;
use crate::connectors::pool::Driver;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::connection::{MYSQL_URL, Secrets, ServerSettings, TlsMode, parse_url};
use crate::model::database_url::DatabaseUrl;
use crate::model::fault::Fault;
use crate::net;

const MAX_PACKET_BYTES: u32 = 1 << 30;
/// Multiple statements are left off, so that a user's SQL can never bring a second one.
const WANTED: Flag = Flag::CLIENT_PROTOCOL_41
    .union(Flag::CLIENT_LONG_PASSWORD)
    .union(Flag::CLIENT_SECURE_CONNECTION)
    .union(Flag::CLIENT_TRANSACTIONS)
    .union(Flag::CLIENT_FOUND_ROWS)
    .union(Flag::CLIENT_MULTI_RESULTS)
    .union(Flag::CLIENT_LOCAL_FILES)
    .union(Flag::CLIENT_PLUGIN_AUTH)
    .union(Flag::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);

/// Strict, with an id of 0 kept as it is, and in UTC, where no hour comes twice.
pub const OWN_SETTINGS: &str =
    "sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', time_zone = '+00:00'";
/// A user's SQL means what it would in the login's own session.
pub const LOGIN_SETTINGS: &str =
    "sql_mode = REPLACE(@acequia_mode, 'PAD_CHAR_TO_FULL_LENGTH', ''), time_zone = @acequia_zone";
pub const LONG_WAITS: &str = "lock_wait_timeout = 86400, wait_timeout = 604800";

/// Foreign keys are off, so that no delete cascades and tables load in any order. A publish checks them itself.
const SESSION_SETTINGS: &str = "NAMES utf8mb4, autocommit = 1, foreign_key_checks = 0, unique_checks = 1, sql_notes = 1, \
    sql_safe_updates = 0, sql_auto_is_null = 0, sql_quote_show_create = 1, sql_select_limit = 18446744073709551615, \
    net_write_timeout = 86400, innodb_lock_wait_timeout = 86400";

pub struct Target {
    url: DatabaseUrl,
    password: SecretString,
    mode: TlsMode,
    tls: TlsConnector,
    read_only: bool,
}

#[async_trait]
impl Driver for Target {
    type Session = Session;

    fn new(settings: &ServerSettings, secrets: &Secrets, read_only: bool) -> Result<Self, Fault> {
        let url = parse_url(&settings.url, &MYSQL_URL)?;
        net::check_literal(&url.host).map_err(|error| Fault::new("/url", error.to_string()))?;
        if url.parameters.get("charset").is_some_and(|charset| charset != "utf8mb4") {
            return Err(Fault::new("/url", "charset must be utf8mb4, to which the server converts every column"));
        }
        let tls = Arc::new(net::tls::client_config(&settings.tls, secrets.client_key.as_ref())?).into();
        Ok(Self {
            url,
            password: secrets.password.clone().unwrap_or_default(),
            mode: settings.tls.mode,
            tls,
            read_only,
        })
    }

    async fn open(&self) -> Result<Session> {
        let DatabaseUrl { host, port, patience, .. } = &self.url;
        let wire = Wire::new(Box::new(net::dial(host, *port, *patience).await?), 0);
        let silent = |_| Error::new(ErrorKind::Network, format!("{host}:{port} did not answer as MySQL"));
        tokio::time::timeout(*patience, self.sign_in(wire)).await.map_err(silent)?
    }

    fn is_closed(session: &mut Session) -> bool {
        session.wire.has_spoken()
    }

    fn set_tap(session: &mut Session, tap: Tap) {
        session.tap = tap;
    }

    async fn stop(&self, session: Session) -> Result<()> {
        self.open().await?.run(&format!("KILL {}", session.id)).await.map(drop)
    }
}

fn bytes_of(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}

impl Target {
    async fn sign_in(&self, mut wire: Wire) -> Result<Session> {
        let greeting = parse::<HandshakePacket<'_>>(checked(wire.receive().await?)?, ())?.into_owned();
        let is_mariadb = greeting.server_version_str().contains("MariaDB");
        if !is_mariadb && greeting.server_version_parsed() < Some((8, 0, 17)) {
            return Err(Error::new(ErrorKind::Database, "MySQL 8.0.17 or later, or MariaDB, is needed"));
        }
        let encrypted = self.mode != TlsMode::Disable && greeting.capabilities().contains(Flag::CLIENT_SSL);
        let mut flags = WANTED & (greeting.capabilities() | Flag::CLIENT_LONG_PASSWORD);
        flags.set(Flag::CLIENT_SSL, encrypted);
        flags.set(Flag::CLIENT_CONNECT_WITH_DB, self.url.database.is_some());
        if encrypted {
            wire.send(&bytes_of(&SslRequest::new(flags, MAX_PACKET_BYTES, UTF8MB4_GENERAL_CI as u8))[..]).await?;
            wire = self.encrypt(wire).await?;
        } else if self.mode >= TlsMode::Require {
            return Err(Error::new(ErrorKind::Tls, "the server does not offer TLS"));
        }
        self.authenticate(&mut wire, &greeting, flags).await?;

        let mut session = Session { wire, id: greeting.connection_id(), encrypted, tap: Tap::default() };
        let unlimited = if is_mariadb {
            "max_statement_time = 0"
        } else {
            "max_execution_time = 0, information_schema_stats_expiry = 0"
        };
        session.run("SELECT @@sql_mode, @@time_zone INTO @acequia_mode, @acequia_zone").await?;
        session.run(&format!("SET {SESSION_SETTINGS}, {OWN_SETTINGS}, {LONG_WAITS}, {unlimited}")).await?;
        // This lets a table be made whose widest possible row is too wide; a row that is then fails by itself.
        // Not every login may set it.
        session.run("SET innodb_strict_mode = 0").await.ok();
        let access = if self.read_only { ", READ ONLY" } else { "" };
        session.run(&format!("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED{access}")).await?;
        Ok(session)
    }

    async fn encrypt(&self, wire: Wire) -> Result<Wire> {
        let failed =
            |cause: &dyn std::fmt::Display| Error::new(ErrorKind::Tls, format!("the TLS handshake failed: {cause}"));
        let name = ServerName::try_from(self.url.host.clone()).map_err(|error| failed(&error))?;
        Ok(Wire::new(
            Box::new(self.tls.connect(name, wire.socket).await.map_err(|error| failed(&error))?),
            wire.sequence,
        ))
    }

    async fn authenticate(&self, wire: &mut Wire, greeting: &HandshakePacket<'_>, flags: Flag) -> Result<()> {
        let refused =
            |cause: &dyn std::fmt::Display| Error::new(ErrorKind::SignIn, format!("signing in failed: {cause}"));
        let plugin = greeting.auth_plugin().filter(|plugin| *plugin == AuthPlugin::CachingSha2Password);
        let plugin = plugin.unwrap_or(AuthPlugin::MysqlNativePassword);
        let password = self.password.expose_secret().as_bytes();
        let mut proof = Proof { password, encrypted: flags.contains(Flag::CLIENT_SSL), scramble: greeting.nonce() };
        let mut method = plugin.init().map_err(|error| refused(&error))?;
        let first = method.run(&proof, &proof.scramble).map_err(|error| refused(&error))?;
        let (user, database) = (self.url.user.as_bytes(), self.url.database.as_ref().map(String::as_bytes));
        let response = HandshakeResponse::new(
            first.data(),
            (8, 0, 0),
            Some(user),
            database,
            Some(plugin),
            flags,
            None,
            MAX_PACKET_BYTES,
        );
        wire.send(&bytes_of(&response)[..]).await?;
        loop {
            let step = match checked(wire.receive().await?)? {
                [0x00, ..] => return Ok(()),
                packet @ [0xfe, ..] => {
                    let switch: AuthSwitchRequest<'_> = parse(packet, ())?;
                    let is_weak =
                        matches!(switch.auth_plugin(), AuthPlugin::MysqlClearPassword | AuthPlugin::MysqlOldPassword);
                    if is_weak && self.mode < TlsMode::VerifyCa {
                        return Err(refused(&"the server wants the password in the clear, which needs verified TLS"));
                    }
                    method = switch.auth_plugin().init().map_err(|error| refused(&error))?;
                    proof.scramble = switch.plugin_data().to_vec();
                    method.run(&proof, &proof.scramble)
                }
                [0x01, challenge @ ..] | challenge => method.run(&proof, challenge),
            };
            if let Some(answer) = step.map_err(|error| refused(&error))?.data() {
                wire.send(answer).await?;
            }
        }
    }
}

struct Proof<'a> {
    password: &'a [u8],
    encrypted: bool,
    scramble: Vec<u8>,
}

impl Context for &Proof<'_> {
    fn pass(&self) -> &[u8] {
        self.password
    }

    fn is_ipc_transport(&self) -> bool {
        false
    }

    fn is_tls_transport(&self) -> bool {
        self.encrypted
    }

    fn scramble(&self) -> &[u8] {
        &self.scramble
    }

    fn server_key_pem(&self) -> Option<&[u8]> {
        None
    }
}
