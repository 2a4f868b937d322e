//! Finds every fault of a definition at once.

use serde_json::Value;

use super::{Caller, Error, Integrator, Principal, Result, Service};
use crate::jobs::{self, Endpoints, Findings};
use crate::model::definition::Definition;
use crate::model::fault::Fault;
use crate::model::pipeline::Validation;
use crate::model::salvage;
use crate::store::Db;

/// A request body that does not fit the contract.
pub struct Malformed {
    pub body: Value,
    pub faults: Vec<Fault>,
}

async fn faults_of(
    db: &mut Db,
    caller: &Principal,
    definition: &Definition,
    pointer: &str,
) -> Result<(Vec<Fault>, Endpoints)> {
    let endpoints = Endpoints::resolve(db, caller.workspace, definition).await?;
    Ok((jobs::check(definition, &endpoints).into_iter().map(|fault| fault.under(pointer)).collect(), endpoints))
}

/// `pointer` is where the definition stands in the request.
pub(super) async fn check(db: &mut Db, caller: &Principal, definition: &Definition, pointer: &str) -> Result<()> {
    let (faults, _) = faults_of(db, caller, definition, pointer).await?;
    if faults.is_empty() { Ok(()) } else { Err(Error::Invalid(faults)) }
}

impl Service {
    pub async fn validate(
        &self,
        caller: &Caller<Integrator>,
        definition: Definition,
        live: bool,
    ) -> Result<Validation> {
        let pointer = "/definition";
        let (mut faults, endpoints) = faults_of(&mut self.store.read().await?, caller, &definition, pointer).await?;
        let mut found = Findings::default();
        if live {
            found = self
                .reach(
                    |workshop| async move { Ok(jobs::check_live(&definition, &endpoints, &workshop.connectors).await) },
                )
                .await?;
        }
        faults.extend(found.faults.into_iter().map(|fault| fault.under(pointer)));
        let warnings = found.warnings.into_iter().map(|warning| warning.under(pointer)).collect();
        if faults.is_empty() { Ok(Validation { valid: true, warnings }) } else { Err(Error::Invalid(faults)) }
    }

    /// Passes a well-formed body on. For another, adds the faults in the readable parts of its definition.
    pub async fn well_formed<T>(
        &self,
        caller: &Caller<Integrator>,
        body: Result<T, Malformed>,
        pointer: &str,
    ) -> Result<T> {
        let Malformed { body, mut faults } = match body {
            Ok(body) => return Ok(body),
            Err(malformed) => malformed,
        };
        let definition = salvage::definition(body.pointer(pointer).unwrap_or(&Value::Null));
        let (mut further, _) = faults_of(&mut self.store.read().await?, caller, &definition, pointer).await?;
        // What was unreadable has a stand-in, and a step of an unknown type is one as a whole.
        further.retain(|new| {
            !faults.iter().any(|known| {
                new.is_within(known.pointer.strip_suffix("/type").unwrap_or(&known.pointer))
                    || known.is_within(&new.pointer)
            })
        });
        faults.extend(further);
        Err(Error::Invalid(faults))
    }
}
