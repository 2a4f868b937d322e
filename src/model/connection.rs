//! Named ways to reach a system.

use chrono::{DateTime, Utc};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::database_url::{DatabaseUrl, UrlRules};
use super::fault::Fault;
use super::http_connection::{AuthInput, HttpInput, HttpSettings};
use super::s3_connection::{S3Input, S3Settings};
use super::word_enum;

word_enum! {
    pub enum ConnectionType { Postgres, Mysql, Sqlite, Files, S3, Http }
}

pub const POSTGRES_URL: UrlRules = UrlRules {
    schemes: &["postgres", "postgresql"],
    default_port: 5432,
    parameters: &["sslmode", "channel_binding", "options", "application_name", "connect_timeout"],
};

pub const MYSQL_URL: UrlRules = UrlRules {
    schemes: &["mysql", "mariadb"],
    default_port: 3306,
    parameters: &["ssl-mode", "sslmode", "charset", "connect_timeout"],
};

word_enum! {
    /// `prefer` encrypts where the server can, `require` insists, `verify_ca` also checks who signed the
    /// server's certificate, and `verify_full` also checks that it names the host.
    pub enum TlsMode {
        Disable,
        Prefer,
        Require,
        VerifyCa,
        VerifyFull,
    }
}

#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
pub struct TlsInput {
    /// By default the mode in the URL; else `verify_full` with a `ca_certificate` and `prefer` without.
    pub mode: Option<TlsMode>,
    /// The authorities to trust, as PEM text. By default, the public ones.
    pub ca_certificate: Option<String>,
    /// A certificate to sign in with, as PEM text.
    pub client_certificate: Option<String>,
    /// The key of `client_certificate`, as PEM text. It is sealed and never shown.
    #[schema(value_type = Option<String>, format = Password)]
    pub client_key: Option<SecretString>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tls {
    pub mode: TlsMode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_certificate: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_certificate: Option<String>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct ServerInput {
    /// The user, password, host, port and database. The password is sealed and never shown.
    #[schema(value_type = String, max_length = 4096, example = "postgres://reader:secret@db.example.com:5432/shop")]
    pub url: SecretString,
    /// The password as it is, for one that would need escaping in the URL.
    #[schema(value_type = Option<String>, format = Password, max_length = 4096)]
    pub password: Option<SecretString>,
    pub tls: Option<TlsInput>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ServerSettings {
    /// The URL without its password.
    #[schema(example = "postgres://reader@db.example.com:5432/shop")]
    pub url: String,
    pub has_password: bool,
    pub tls: Tls,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileSettings {
    /// The database file, inside the service's files folder. The first load creates a missing one.
    #[schema(min_length = 1, max_length = 1024, example = "shop.db")]
    pub path: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FolderSettings {
    /// A folder inside the service's files folder, or `.` for all of it. The first load creates a missing one.
    #[schema(min_length = 1, max_length = 1024, example = "inbox")]
    pub path: String,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum SettingsInput {
    /// A PostgreSQL database, as a source, a destination and for `sql` steps.
    Postgres(ServerInput),
    /// A MySQL or MariaDB database, as a source, a destination and for `sql` steps.
    Mysql(ServerInput),
    /// A SQLite file, as a source, a destination and for `sql` steps.
    Sqlite(FileSettings),
    /// A folder of CSV, JSON, Parquet and Excel files, as a source and a destination.
    Files(FolderSettings),
    S3(S3Input),
    Http(HttpInput),
}

/// The part of a connection that may be shown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Settings {
    Postgres(ServerSettings),
    Mysql(ServerSettings),
    Sqlite(FileSettings),
    Files(FolderSettings),
    S3(S3Settings),
    Http(HttpSettings),
}

/// The part of a connection that is sealed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Secrets {
    /// Or the token or header value of an `http` connection, or the secret key of an `s3` one.
    #[serde(serialize_with = "expose")]
    pub password: Option<SecretString>,
    #[serde(serialize_with = "expose")]
    pub client_key: Option<SecretString>,
    #[serde(serialize_with = "expose")]
    pub token: Option<SecretString>,
}

fn expose<S: Serializer>(secret: &Option<SecretString>, serializer: S) -> Result<S::Ok, S::Error> {
    secret.as_ref().map(ExposeSecret::expose_secret).serialize(serializer)
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct NewConnection {
    #[schema(format = "name", min_length = 1, max_length = 255, example = "shop")]
    pub name: String,
    #[serde(default)]
    #[schema(max_length = 4096)]
    pub description: String,
    /// Nothing can write through a read-only connection, and only an admin can lift that.
    #[serde(default)]
    pub read_only: bool,
    #[serde(flatten)]
    pub settings: SettingsInput,
}

/// Fields that are left out stay as they are.
#[derive(Debug, Deserialize, ToSchema)]
pub struct ConnectionChange {
    #[schema(format = "name", min_length = 1, max_length = 255)]
    pub name: Option<String>,
    #[schema(max_length = 4096)]
    pub description: Option<String>,
    /// Only an admin can set it to false.
    pub read_only: Option<bool>,
    /// Must be the type that the connection has.
    #[serde(rename = "type")]
    pub kind: Option<ConnectionType>,
    /// A URL without a password keeps the stored one, unless it changes the host or the port.
    #[schema(value_type = Option<String>, max_length = 4096)]
    pub url: Option<SecretString>,
    /// An empty one removes the password.
    #[schema(value_type = Option<String>, format = Password, max_length = 4096)]
    pub password: Option<SecretString>,
    /// Replaces the TLS options. The stored `client_key` stays while `client_certificate` is the same.
    pub tls: Option<TlsInput>,
    #[schema(min_length = 1, max_length = 1024)]
    pub path: Option<String>,
    /// Replaces an `http` connection's sign-in. A URL with another scheme, host or port needs it again.
    pub auth: Option<AuthInput>,
    #[schema(min_length = 1, max_length = 255)]
    pub bucket: Option<String>,
    #[schema(max_length = 1024)]
    pub prefix: Option<String>,
    /// An empty one means Amazon S3. Another scheme, host or port needs `secret_access_key` again.
    #[schema(max_length = 4096)]
    pub endpoint: Option<String>,
    #[schema(min_length = 1, max_length = 64)]
    pub region: Option<String>,
    /// An empty one, with an empty `secret_access_key`, stops the signing.
    #[schema(max_length = 4096)]
    pub access_key_id: Option<String>,
    /// It also replaces the session token.
    #[schema(value_type = Option<String>, format = Password, max_length = 4096)]
    pub secret_access_key: Option<SecretString>,
    #[schema(value_type = Option<String>, format = Password, max_length = 16384)]
    pub session_token: Option<SecretString>,
}

impl ConnectionChange {
    /// Each setting, whether it is given, and the types that have it.
    pub fn settings(&self) -> [(&'static str, bool, &'static [ConnectionType]); 12] {
        use ConnectionType::{Files, Http, Mysql, Postgres, S3, Sqlite};
        [
            ("url", self.url.is_some(), &[Postgres, Mysql, Http]),
            ("password", self.password.is_some(), &[Postgres, Mysql]),
            ("tls", self.tls.is_some(), &[Postgres, Mysql, Http, S3]),
            ("auth", self.auth.is_some(), &[Http]),
            ("path", self.path.is_some(), &[Sqlite, Files]),
            ("bucket", self.bucket.is_some(), &[S3]),
            ("prefix", self.prefix.is_some(), &[S3]),
            ("endpoint", self.endpoint.is_some(), &[S3]),
            ("region", self.region.is_some(), &[S3]),
            ("access_key_id", self.access_key_id.is_some(), &[S3]),
            ("secret_access_key", self.secret_access_key.is_some(), &[S3]),
            ("session_token", self.session_token.is_some(), &[S3]),
        ]
    }
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Connection {
    pub id: Uuid,
    pub name: String,
    pub description: String,
    pub read_only: bool,
    #[serde(flatten)]
    pub settings: Settings,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
    #[serde(skip)]
    pub revision: i64,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ConnectionFilter {
    #[serde(default, rename = "type")]
    pub kind: Vec<ConnectionType>,
}

impl Settings {
    pub fn kind(&self) -> ConnectionType {
        match self {
            Self::Postgres(_) => ConnectionType::Postgres,
            Self::Mysql(_) => ConnectionType::Mysql,
            Self::Sqlite(_) => ConnectionType::Sqlite,
            Self::Files(_) => ConnectionType::Files,
            Self::S3(_) => ConnectionType::S3,
            Self::Http(_) => ConnectionType::Http,
        }
    }

    /// Applies an edit. A stored secret never follows the connection to another host.
    pub fn changed(&self, stored: &Secrets, change: ConnectionChange) -> Result<(Self, Secrets), Fault> {
        let kind = self.kind();
        if change.kind.is_some_and(|wanted| wanted != kind) {
            return Err(Fault::new("/type", "a connection's type can't change; create another connection"));
        }
        if let Some((field, ..)) = change.settings().iter().find(|(_, given, kinds)| *given && !kinds.contains(&kind)) {
            return Err(Fault::new(format!("/{field}"), format!("a {kind} connection has no `{field}`")));
        }
        let path = |own: &String| change.path.clone().unwrap_or_else(|| own.clone());
        match self {
            Self::Http(api) => api.changed(stored, change).map(|(api, secrets)| (Self::Http(api), secrets)),
            Self::S3(bucket) => bucket.changed(stored, change).map(|(bucket, secrets)| (Self::S3(bucket), secrets)),
            Self::Postgres(server) => SettingsInput::Postgres(server.changed(stored, change, &POSTGRES_URL)?).split(),
            Self::Mysql(server) => SettingsInput::Mysql(server.changed(stored, change, &MYSQL_URL)?).split(),
            Self::Sqlite(file) => SettingsInput::Sqlite(FileSettings { path: path(&file.path) }).split(),
            Self::Files(folder) => SettingsInput::Files(FolderSettings { path: path(&folder.path) }).split(),
        }
    }
}

impl SettingsInput {
    pub fn split(self) -> Result<(Settings, Secrets), Fault> {
        match self {
            Self::Postgres(input) => {
                input.split(&POSTGRES_URL).map(|(server, secrets)| (Settings::Postgres(server), secrets))
            }
            Self::Mysql(input) => input.split(&MYSQL_URL).map(|(server, secrets)| (Settings::Mysql(server), secrets)),
            Self::Sqlite(file) => Ok((Settings::Sqlite(file), Secrets::default())),
            Self::Files(folder) => Ok((Settings::Files(folder), Secrets::default())),
            Self::S3(input) => input.split().map(|(bucket, secrets)| (Settings::S3(bucket), secrets)),
            Self::Http(input) => input.split().map(|(api, secrets)| (Settings::Http(api), secrets)),
        }
    }
}

pub fn parse_url(text: &str, rules: &UrlRules) -> Result<DatabaseUrl, Fault> {
    DatabaseUrl::parse(text, rules).map_err(|detail| Fault::new("/url", detail))
}

fn tls_mode_in(url: &DatabaseUrl) -> Result<Option<TlsMode>, Fault> {
    let Some(mode) = url.parameters.get("sslmode").or(url.parameters.get("ssl-mode")) else { return Ok(None) };
    Ok(Some(match mode.to_lowercase().replace('-', "_").as_str() {
        "disable" | "disabled" => TlsMode::Disable,
        "prefer" | "preferred" => TlsMode::Prefer,
        "require" | "required" => TlsMode::Require,
        "verify_ca" => TlsMode::VerifyCa,
        "verify_full" | "verify_identity" => TlsMode::VerifyFull,
        _ => return Err(Fault::new("/url", "the TLS mode must be disable, prefer, require, verify-ca or verify-full")),
    }))
}

impl ServerInput {
    fn split(self, rules: &UrlRules) -> Result<(ServerSettings, Secrets), Fault> {
        let url = parse_url(self.url.expose_secret(), rules)?;
        let tls = self.tls.unwrap_or_default();
        let mode = match (tls.mode, tls_mode_in(&url)?) {
            (Some(given), Some(in_url)) if given != in_url => {
                return Err(Fault::new("/tls/mode", "the URL asks for another TLS mode; give only one"));
            }
            (Some(mode), _) | (_, Some(mode)) => mode,
            (None, None) if tls.ca_certificate.is_some() => TlsMode::VerifyFull,
            (None, None) if tls.client_certificate.is_some() => TlsMode::Require,
            (None, None) => TlsMode::Prefer,
        };
        let (tls, client_key) = tls.split(mode)?;
        if self.password.is_some() && url.password.is_some() {
            return Err(Fault::new("/password", "the URL holds a password too; give only one"));
        }
        let password = self.password.or(url.password).filter(|password| !password.expose_secret().is_empty());
        let settings = ServerSettings { url: url.public, has_password: password.is_some(), tls };
        Ok((settings, Secrets { password, client_key, token: None }))
    }
}

impl ServerSettings {
    fn changed(&self, stored: &Secrets, change: ConnectionChange, rules: &UrlRules) -> Result<ServerInput, Fault> {
        let url = change.url.unwrap_or_else(|| self.url.clone().into());
        let (old, new) = (parse_url(&self.url, rules)?, parse_url(url.expose_secret(), rules)?);
        let moved = (&old.host, old.port) != (&new.host, new.port);
        let password = match change.password {
            None if new.password.is_none() => kept_secret(&stored.password, moved, "/password")?,
            given => given,
        };
        let tls = self.tls.changed(change.tls, tls_mode_in(&new)?.or(Some(self.tls.mode)), stored, moved)?;
        Ok(ServerInput { url, password, tls: Some(tls) })
    }
}

pub(super) fn kept_secret(
    secret: &Option<SecretString>,
    moved: bool,
    pointer: &str,
) -> Result<Option<SecretString>, Fault> {
    match secret {
        Some(_) if moved => Err(Fault::new(pointer, "the host or port changes, so send this secret again")),
        _ => Ok(secret.clone()),
    }
}

impl TlsInput {
    pub(super) fn split(self, mode: TlsMode) -> Result<(Tls, Option<SecretString>), Fault> {
        let Self { ca_certificate, client_certificate, client_key, .. } = self;
        if client_certificate.is_some() != client_key.is_some() {
            return Err(Fault::new("/tls/client_key", "`client_certificate` and `client_key` go together"));
        }
        if mode < TlsMode::Require && (ca_certificate.is_some() || client_certificate.is_some()) {
            return Err(Fault::new("/tls/mode", format!("certificates need a mode that insists on TLS, not `{mode}`")));
        }
        Ok((Tls { mode, ca_certificate, client_certificate }, client_key))
    }
}

impl Tls {
    /// `mode` is for a change that leaves the TLS options out.
    pub(super) fn changed(
        &self,
        given: Option<TlsInput>,
        mode: Option<TlsMode>,
        stored: &Secrets,
        moved: bool,
    ) -> Result<TlsInput, Fault> {
        let Self { ca_certificate, client_certificate, .. } = self.clone();
        let mut tls = given.unwrap_or(TlsInput { mode, ca_certificate, client_certificate, client_key: None });
        if tls.client_key.is_none() && tls.client_certificate == self.client_certificate {
            tls.client_key = kept_secret(&stored.client_key, moved, "/tls/client_key")?;
        }
        Ok(tls)
    }
}
