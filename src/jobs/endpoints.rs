//! The connections that jobs name, as far as they exist.

use std::collections::HashMap;

use uuid::Uuid;

use crate::connectors::{self, Endpoint, Lexicon, Tap};
use crate::engine::catalog::Capabilities;
use crate::engine::{Error, Result};
use crate::store::{self, Db, StoredConnection};

#[derive(Default)]
pub struct Endpoints(HashMap<String, Endpoint>);

pub fn endpoint(StoredConnection { connection, secrets }: StoredConnection) -> Endpoint {
    Endpoint { settings: connection.settings, secrets, read_only: connection.read_only, tap: Tap::default() }
}

impl Endpoints {
    pub async fn resolve(db: &mut Db, workspace: Uuid, names: Vec<&str>) -> store::Result<Self> {
        let mut endpoints = HashMap::new();
        for name in names {
            let found = db.connection(workspace, name).await?.filter(|stored| stored.connection.name == name);
            endpoints.extend(found.map(|stored| (name.to_owned(), endpoint(stored))));
        }
        Ok(Self(endpoints))
    }

    /// `tap` gets each connection's name.
    pub fn tap(&mut self, tap: impl Fn(&str) -> Tap) {
        self.0.iter_mut().for_each(|(name, endpoint)| endpoint.tap = tap(name));
    }

    pub(super) fn get(&self, name: &str) -> Result<&Endpoint> {
        self.0.get(name).ok_or_else(|| Error::refused(format!("there is no connection named \"{name}\"")))
    }

    pub(super) fn database(&self, name: &str) -> Result<(&'static Capabilities, &'static Lexicon)> {
        let kind = self.get(name)?.settings.kind();
        let problem = || Error::refused(format!("\"{name}\" is an `{kind}` connection, and this needs a database"));
        connectors::database_traits(kind).ok_or_else(problem)
    }
}
