//! One folder for each kind of system. Connectors know nothing of users, runs or the store.

mod console;
mod files;
mod http;
mod mysql;
mod pool;
mod postgres;
mod retry;
mod sift;
mod splice;
mod sql;
mod sqlite;
mod staging;
pub mod statements;
mod tap;
mod user_sql;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

pub use self::console::{Access, Console, Leaving};
pub use self::files::{Files, Storage};
pub use self::http::HttpApi;
use self::pool::{Lender, Pools, digest};
pub use self::splice::{Lexicon, standard_literal};
pub use self::tap::Tap;
use crate::engine::catalog::Capabilities;
use crate::engine::destination::Destination;
use crate::engine::keeper::Keeper;
use crate::engine::source::Source;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::connection::{ConnectionType, Secrets, Settings};
use crate::model::connection_test::{TestFailure, TestResult, TestStage, Usage};
use crate::model::fault::Fault;
use crate::net::DialError;
use crate::net::files::FilesFolder;

/// All that a connector is told about a connection.
#[derive(Clone)]
pub struct Endpoint {
    pub settings: Settings,
    pub secrets: Secrets,
    pub read_only: bool,
    pub tap: Tap,
}

/// More than a workspace's steps use at once. An edited connection leaves its old client behind.
const MAX_CACHED_APIS: usize = 256;

enum Connector {
    Database(Box<dyn Database>),
    Folder(Storage),
    Http(Arc<HttpApi>),
}

#[async_trait]
trait Database: Send + Sync {
    async fn source(&self) -> Result<Arc<dyn Source>>;
    async fn destination(&self) -> Result<Arc<dyn Destination>>;
    async fn console(&self) -> Result<Box<dyn Console>>;
    /// Signs in afresh and looks at what the login may do, without writing.
    async fn probe(&self) -> Result<Probe>;
}

struct Probe {
    server_version: String,
    encrypted: bool,
    reading: Result<()>,
    writing: Result<()>,
}

/// `None` for a system that has no rows. Only a database has a lexicon.
pub fn traits(kind: ConnectionType) -> Option<(&'static Capabilities, Option<&'static Lexicon>)> {
    match kind {
        ConnectionType::Postgres => Some((&postgres::CAPABILITIES, Some(&postgres::LEXICON))),
        ConnectionType::Mysql => Some((&mysql::CAPABILITIES, Some(&mysql::LEXICON))),
        ConnectionType::Sqlite => Some((&sqlite::CAPABILITIES, Some(&sqlite::LEXICON))),
        ConnectionType::Files | ConnectionType::S3 => Some((&files::CAPABILITIES, None)),
        ConnectionType::Http => None,
    }
}

pub struct Connectors {
    files: FilesFolder,
    postgres: Pools<postgres::Target>,
    mysql: Pools<mysql::Target>,
    apis: Mutex<HashMap<Vec<u8>, Arc<HttpApi>>>,
}

impl Connectors {
    pub fn new(files: FilesFolder) -> Self {
        Self { files, postgres: Pools::new(), mysql: Pools::new(), apis: Mutex::default() }
    }

    fn connector(&self, endpoint: &Endpoint) -> Result<Connector, Fault> {
        let Endpoint { settings, secrets, read_only, tap } = endpoint;
        Ok(Connector::Database(match settings {
            Settings::Postgres(server) => {
                Box::new(Lender::new(self.postgres.get(server, secrets, *read_only)?, tap.clone()))
            }
            Settings::Mysql(server) => Box::new(Lender::new(self.mysql.get(server, secrets, *read_only)?, tap.clone())),
            Settings::Sqlite(file) => Box::new(sqlite::File::locate(&self.files, file, *read_only, tap.clone())?),
            Settings::Files(folder) => {
                let root = self.files.resolve_folder(&folder.path).map_err(|problem| Fault::new("/path", problem))?;
                return Ok(Connector::Folder(Storage::on_disk(root, Some(self.files.clone()))));
            }
            Settings::S3(bucket) => return Storage::in_bucket(bucket, secrets).map(Connector::Folder),
            Settings::Http(api) => {
                let (mut apis, key) = (self.apis.lock(), digest(api, secrets, *read_only));
                let api = apis.remove(&key).map_or_else(|| HttpApi::new(api, secrets, *read_only).map(Arc::new), Ok)?;
                if apis.len() >= MAX_CACHED_APIS {
                    apis.clear();
                }
                apis.insert(key, api.clone());
                return Ok(Connector::Http(api));
            }
        }))
    }

    fn usable(&self, endpoint: &Endpoint) -> Result<Connector> {
        self.connector(endpoint).map_err(|fault| Error::new(ErrorKind::Name, fault.detail))
    }

    pub fn api(&self, endpoint: &Endpoint) -> Result<Arc<HttpApi>> {
        match self.usable(endpoint)? {
            Connector::Http(api) => Ok(api),
            Connector::Database(_) => Err(Error::refused("it is a database, and this needs an `http` connection")),
            Connector::Folder(_) => Err(Error::refused("it holds files, and this needs an `http` connection")),
        }
    }

    pub async fn console(&self, endpoint: &Endpoint) -> Result<Box<dyn Console>> {
        match self.usable(endpoint)? {
            Connector::Database(database) => database.console().await,
            Connector::Folder(_) | Connector::Http(_) => Err(Error::refused("it is not a database")),
        }
    }

    async fn probe(&self, endpoint: &Endpoint) -> Result<Probe> {
        match self.usable(endpoint)? {
            Connector::Database(database) => database.probe().await,
            Connector::Folder(storage) => storage.probe(!endpoint.read_only).await,
            Connector::Http(api) => api.probe().await,
        }
    }

    /// Finds what is wrong with the settings without reaching the system.
    pub fn check(&self, endpoint: &Endpoint) -> Result<(), Fault> {
        self.connector(endpoint).map(drop)
    }

    pub async fn source(&self, endpoint: &Endpoint) -> Result<Arc<dyn Source>> {
        match self.usable(endpoint)? {
            Connector::Database(database) => database.source().await,
            Connector::Folder(storage) => Ok(Arc::new(Files::in_folder(storage))),
            Connector::Http(_) => Err(no_tables()),
        }
    }

    /// `keeper` is for a destination that can't keep its own checkpoints.
    pub async fn destination(&self, endpoint: &Endpoint, keeper: Arc<dyn Keeper>) -> Result<Arc<dyn Destination>> {
        check_writable(endpoint)?;
        self.compared(endpoint, keeper).await
    }

    /// A destination that is only looked at, and so may be read-only.
    pub async fn compared(&self, endpoint: &Endpoint, keeper: Arc<dyn Keeper>) -> Result<Arc<dyn Destination>> {
        match self.usable(endpoint)? {
            Connector::Database(database) => database.destination().await,
            Connector::Folder(storage) => Ok(Arc::new(files::Folder::new(storage, keeper))),
            Connector::Http(_) => Err(no_tables()),
        }
    }

    pub async fn test(&self, endpoint: &Endpoint, usage: Option<Usage>) -> TestResult {
        let probe = match self.probe(endpoint).await {
            Ok(probe) => probe,
            Err(error) => return TestResult { failure: Some(failure(&error)), ..TestResult::default() },
        };
        let (reading, writing) = (probe.reading.err(), check_writable(endpoint).and(probe.writing).err());
        let fatal = match usage {
            Some(Usage::Source) => reading.as_ref(),
            Some(Usage::Destination) => writing.as_ref(),
            None => writing.as_ref().and(reading.as_ref()),
        };
        let others = [&reading, &writing].into_iter().flatten().filter(|_| fatal.is_none());
        TestResult {
            ok: fatal.is_none(),
            failure: fatal.map(failure),
            server_version: Some(probe.server_version),
            encrypted: probe.encrypted,
            can_read: reading.is_none(),
            can_write: writing.is_none(),
            warnings: others.map(Error::to_string).collect(),
        }
    }
}

fn no_tables() -> Error {
    Error::refused("an `http` connection has no tables")
}

fn check_writable(endpoint: &Endpoint) -> Result<()> {
    match endpoint.read_only {
        true => Err(Error::new(ErrorKind::Privilege, "the connection is read-only")),
        false => Ok(()),
    }
}

fn failure(error: &Error) -> TestFailure {
    let stage = match error.kind {
        ErrorKind::Name => TestStage::Name,
        ErrorKind::Network | ErrorKind::Canceled => TestStage::Network,
        ErrorKind::Tls => TestStage::Tls,
        ErrorKind::SignIn => TestStage::SignIn,
        ErrorKind::Privilege => TestStage::Privilege,
        ErrorKind::Database | ErrorKind::Undefined | ErrorKind::Contention | ErrorKind::Row | ErrorKind::Refused => {
            TestStage::Database
        }
    };
    TestFailure { stage, detail: error.to_string() }
}

impl From<DialError> for Error {
    fn from(error: DialError) -> Self {
        let kind = if matches!(error, DialError::Name(_)) { ErrorKind::Name } else { ErrorKind::Network };
        Self::new(kind, error.to_string())
    }
}
