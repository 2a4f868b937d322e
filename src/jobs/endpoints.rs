//! The connections that jobs name, as far as they exist.

use std::collections::HashMap;

use uuid::Uuid;

use crate::connectors::{self, Endpoint, Lexicon, Tap};
use crate::datasets;
use crate::engine::catalog::Capabilities;
use crate::engine::{Error, Result};
use crate::model::place::Place;
use crate::store::{self, Db, StoredConnection};

#[derive(Default)]
pub struct Endpoints {
    pub(super) workspace: Uuid,
    by_name: HashMap<String, Endpoint>,
}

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
        Ok(Self { workspace, by_name: endpoints })
    }

    /// `tap` gets each connection's name.
    pub fn tap(&mut self, tap: impl Fn(&str) -> Tap) {
        self.by_name.iter_mut().for_each(|(name, endpoint)| endpoint.tap = tap(name));
    }

    pub(super) fn get(&self, name: &str) -> Result<&Endpoint> {
        self.by_name.get(name).ok_or_else(|| Error::refused(format!("there is no connection named \"{name}\"")))
    }

    pub(super) fn database(&self, name: &str) -> Result<(&'static Capabilities, &'static Lexicon)> {
        let kind = self.get(name)?.settings.kind();
        let problem =
            || Error::refused(format!("\"{name}\" is a connection of the type `{kind}`, and this needs a database"));
        connectors::traits(kind).and_then(|(capabilities, lexicon)| Some((capabilities, lexicon?))).ok_or_else(problem)
    }

    pub(super) fn traits(&self, place: &Place) -> Result<(&'static Capabilities, Option<&'static Lexicon>)> {
        let Place::Connection(name) = place else { return Ok((&datasets::CAPABILITIES, None)) };
        let kind = self.get(name)?.settings.kind();
        connectors::traits(kind).ok_or_else(|| {
            Error::refused(format!("\"{name}\" is an `{kind}` connection, and this needs a database or files"))
        })
    }
}
