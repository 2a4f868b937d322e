//! One folder for each kind of system. Connectors know nothing of users, runs or the store.

mod mysql;
mod pool;
mod postgres;
mod retry;
mod sift;
mod sql;
mod sqlite;
mod staging;
mod user_sql;

use std::sync::Arc;

use async_trait::async_trait;

use self::pool::Pools;
use crate::engine::catalog::Capabilities;
use crate::engine::destination::Destination;
use crate::engine::source::Source;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::connection::{ConnectionType, Secrets, Settings};
use crate::model::connection_test::{TestFailure, TestResult, TestStage, Usage};
use crate::model::fault::Fault;
use crate::net::DialError;
use crate::net::files::FilesFolder;

/// All that a connector is told about a connection.
#[derive(Debug, Clone)]
pub struct Endpoint {
    pub settings: Settings,
    pub secrets: Secrets,
    pub read_only: bool,
}

#[async_trait]
trait Connector: Send + Sync {
    async fn source(&self) -> Result<Arc<dyn Source>>;
    async fn destination(&self) -> Result<Arc<dyn Destination>>;
    /// Signs in afresh and looks at what the login may do, without writing.
    async fn probe(&self) -> Result<Probe>;
}

struct Probe {
    server_version: String,
    encrypted: bool,
    reading: Result<()>,
    writing: Result<()>,
}

pub fn capabilities(kind: ConnectionType) -> &'static Capabilities {
    match kind {
        ConnectionType::Postgres => &postgres::CAPABILITIES,
        ConnectionType::Mysql => &mysql::CAPABILITIES,
        ConnectionType::Sqlite => &sqlite::CAPABILITIES,
    }
}

pub struct Connectors {
    files: FilesFolder,
    postgres: Pools<postgres::Target>,
    mysql: Pools<mysql::Target>,
}

impl Connectors {
    pub fn new(files: FilesFolder) -> Self {
        Self { files, postgres: Pools::new(), mysql: Pools::new() }
    }

    fn connector(&self, endpoint: &Endpoint) -> Result<Box<dyn Connector>, Fault> {
        let Endpoint { settings, secrets, read_only } = endpoint;
        Ok(match settings {
            Settings::Postgres(server) => Box::new(self.postgres.get(server, secrets, *read_only)?),
            Settings::Mysql(server) => Box::new(self.mysql.get(server, secrets, *read_only)?),
            Settings::Sqlite(file) => Box::new(sqlite::File::locate(&self.files, file, *read_only)?),
        })
    }

    fn usable(&self, endpoint: &Endpoint) -> Result<Box<dyn Connector>> {
        self.connector(endpoint).map_err(|fault| Error::new(ErrorKind::Name, fault.detail))
    }

    /// Finds what is wrong with the settings without reaching the system.
    pub fn check(&self, endpoint: &Endpoint) -> Result<(), Fault> {
        self.connector(endpoint).map(drop)
    }

    pub async fn source(&self, endpoint: &Endpoint) -> Result<Arc<dyn Source>> {
        self.usable(endpoint)?.source().await
    }

    pub async fn destination(&self, endpoint: &Endpoint) -> Result<Arc<dyn Destination>> {
        check_writable(endpoint)?;
        self.compared(endpoint).await
    }

    /// A destination that is only looked at, and so may be read-only.
    pub async fn compared(&self, endpoint: &Endpoint) -> Result<Arc<dyn Destination>> {
        self.usable(endpoint)?.destination().await
    }

    pub async fn test(&self, endpoint: &Endpoint, usage: Option<Usage>) -> TestResult {
        let probe = match async { self.usable(endpoint)?.probe().await }.await {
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
