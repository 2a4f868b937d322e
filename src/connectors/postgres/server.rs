//! One job's view of a database.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::console::PgConsole;
use super::destination::Warehouse;
use super::session::{Lender, text};
use super::types::TypeCatalog;
use crate::connectors::pool::Driver;
use crate::connectors::{Console, Database, Probe};
use crate::engine::destination::Destination;
use crate::engine::source::Source;
use crate::engine::{Error, ErrorKind, Result};

pub struct Server {
    pub lender: Lender,
    pub facts: Facts,
    pub types: Arc<TypeCatalog>,
}

#[derive(Deserialize)]
pub struct Facts {
    /// Clones of a cluster share its system identifier, but not the moment at which it started.
    pub identity: String,
    /// The major version.
    pub version: u32,
    pub user: String,
    pub default_schema: Option<String>,
    pub can_create_schemas: bool,
    pub read_only: bool,
    /// Whether the login may create tables in each schema.
    pub schemas: HashMap<String, bool>,
}

const FACTS: &str = "
    SELECT json_build_object(
        'identity', extract(epoch FROM pg_postmaster_start_time()) || '/' || current_database(),
        'version', current_setting('server_version_num')::int / 10000,
        'user', current_user,
        'default_schema', current_schema(),
        'can_create_schemas', has_database_privilege(current_database(), 'CREATE'),
        'read_only', current_setting('transaction_read_only')::bool,
        'schemas', (SELECT json_object_agg(nspname, has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE'))
                    FROM pg_namespace))";

const PROBE: &str = "
    SELECT current_setting('server_version'),
           (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()),
           (SELECT bool_or(has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT'))
            FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_|^information_schema$')";

pub fn from_json<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Error::refused(format!("the catalog is not as expected: {error}")))
}

/// Reads one JSON value from each row. Under an empty search path the server writes every name in full.
pub async fn read_catalog<T: DeserializeOwned>(lender: &Lender, sql: &str) -> Result<Vec<T>> {
    let rows = lender.rows(&format!("SET LOCAL search_path = pg_catalog; {sql}")).await?;
    rows.iter().map(|row| from_json(text(row, 0))).collect()
}

impl Server {
    async fn open(lender: &Lender) -> Result<Self> {
        let lender = lender.fork();
        let facts = from_json(lender.rows(FACTS).await?.first().map_or("", |row| text(row, 0)))?;
        Ok(Self { lender, facts, types: Arc::default() })
    }
}

impl Facts {
    pub fn check_writable(&self) -> Result<()> {
        match self.read_only {
            true => Err(Error::new(ErrorKind::Privilege, "the server is a standby, or the login is read-only")),
            false => Ok(()),
        }
    }

    /// `purpose` ends the sentence "… which it needs for".
    pub fn check_can_create_in(&self, schema: &str, purpose: &str) -> Result<()> {
        let missing = match self.schemas.get(schema) {
            Some(false) => format!("USAGE and CREATE on the schema \"{schema}\""),
            None if !self.can_create_schemas => format!("CREATE on the database, to make the schema \"{schema}\""),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Privilege, format!("the login \"{}\" needs {missing}, for {purpose}", self.user)))
    }
}

#[async_trait]
impl Database for Lender {
    async fn source(&self) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(Server::open(self).await?))
    }

    async fn destination(&self) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(Warehouse::new(Server::open(self).await?)))
    }

    async fn console(&self) -> Result<Box<dyn Console>> {
        Ok(Box::new(PgConsole::open(self.fork()).await?))
    }

    async fn probe(&self) -> Result<Probe> {
        let session = self.driver().open().await?;
        let facts: tokio_postgres::types::Json<Facts> = session.client.query_one(FACTS, &[]).await?.try_get(0)?;
        let (facts, found) = (facts.0, session.client.query_one(PROBE, &[]).await?);
        let lacks = |what: &str| Error::new(ErrorKind::Privilege, format!("the login \"{}\" has {what}", facts.user));
        let can_create =
            facts.can_create_schemas || facts.schemas.iter().any(|(name, can)| *can && !name.starts_with("pg_"));
        Ok(Probe {
            server_version: found.try_get(0)?,
            encrypted: found.try_get::<_, Option<bool>>(1)?.unwrap_or(false),
            reading: match found.try_get(2)? {
                Some(false) => Err(lacks("the SELECT privilege on no table")),
                _ => Ok(()),
            },
            writing: facts
                .check_writable()
                .and(can_create.then_some(()).ok_or_else(|| lacks("the CREATE privilege on no schema"))),
        })
    }
}
