//! One job's view of a server.

use std::sync::Arc;

use async_trait::async_trait;

use super::console::MyConsole;
use super::destination::Warehouse;
use super::session::{Lender, Session, malformed};
use crate::connectors::pool::Driver;
use crate::connectors::sql::STATE_TABLE;
use crate::connectors::{Console, Database, Probe};
use crate::engine::destination::Destination;
use crate::engine::source::Source;
use crate::engine::{Error, ErrorKind, Result};

pub struct Server {
    pub lender: Lender,
    pub facts: Facts,
}

#[derive(Clone)]
pub struct Facts {
    pub identity: String,
    pub version: String,
    pub is_mariadb: bool,
    pub database: Option<String>,
    pub folds_names: bool,
    /// MySQL has `LOAD DATA LOCAL` off unless it is told otherwise.
    pub takes_local_files: bool,
}

impl Facts {
    async fn read(session: &mut Session) -> Result<Self> {
        let sql = "SELECT CONCAT_WS(' ', @@hostname, @@port, @@datadir, @@server_id), @@version, DATABASE(), \
                   @@lower_case_table_names, @@local_infile + 0";
        let [identity, version, database, folding, local_files] =
            session.rows(sql).await?.pop().ok_or_else(malformed)?;
        Ok(Self {
            identity,
            is_mariadb: version.contains("MariaDB"),
            version,
            database: Some(database).filter(|name| !name.is_empty()),
            folds_names: folding != "0",
            takes_local_files: local_files == "1",
        })
    }

    /// The usual collations take `k`, `K` and `k ` for one value. This one tells every two texts apart.
    pub fn exact_collation(&self) -> &'static str {
        if self.is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" }
    }
}

impl Server {
    async fn open(lender: &Lender) -> Result<Self> {
        let lender = lender.fork();
        let mut conn = lender.get().await?;
        let facts = Facts::read(&mut conn).await?;
        conn.release();
        Ok(Self { lender, facts })
    }
}

#[async_trait]
impl Database for Lender {
    async fn source(&self) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(Server::open(self).await?))
    }

    async fn destination(&self) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(Warehouse::open(Server::open(self).await?).await?))
    }

    async fn console(&self) -> Result<Box<dyn Console>> {
        Ok(Box::new(MyConsole::open(self.fork()).await?))
    }

    async fn probe(&self) -> Result<Probe> {
        let mut session = self.driver().open().await?;
        let facts = Facts::read(&mut session).await?;
        let readable =
            "SELECT MAX(privileges LIKE '%select%') FROM information_schema.columns WHERE table_schema = DATABASE()";
        let reading = match session.rows(readable).await?.pop() {
            Some([answer]) if answer == "0" => {
                Err(Error::new(ErrorKind::Privilege, "the login has the SELECT privilege on no table"))
            }
            _ => Ok(()),
        };
        let writing = session.describe(&format!("CREATE TABLE {STATE_TABLE} (probe int)")).await.map(drop);
        Ok(Probe { server_version: facts.version, encrypted: session.encrypted, reading, writing })
    }
}
