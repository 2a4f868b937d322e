//! Finds every fault of a definition at once, and decides who may save it.

use std::collections::HashSet;

use serde_json::{Value, json};
use uuid::Uuid;

use super::{Admin, Caller, Error, Integrator, Principal, Result, Service, access, sync_follow};
use crate::jobs::{self, Endpoints, Findings, Setting};
use crate::model::account::Role;
use crate::model::definition::{Definition, Placed};
use crate::model::fault::Fault;
use crate::model::job::Job;
use crate::model::pipeline::{Validation, ValidationRequest};
use crate::model::salvage;
use crate::model::snapshot::Resolved;
use crate::store::Db;

/// A request body that does not fit the contract.
pub struct Malformed {
    pub body: Value,
    pub faults: Vec<Fault>,
}

/// What a request's body holds.
#[derive(Clone, Copy)]
pub enum Part {
    /// With its pointer.
    Definition(&'static str),
    /// The body is one step or one job.
    Step,
}

/// Scripts run as the service's user. So only an admin brings one in, or changes what it is or when it runs.
pub(super) fn guard_scripts(caller: &Principal, old: &Resolved, new: &Resolved) -> Result<()> {
    fn scripts(resolved: &Resolved) -> Vec<Value> {
        let steps = resolved.definition.walk();
        let scripts = steps.iter().filter(|placed| matches!(placed.step.job(), Some(Job::Script(_))));
        let conditions = |script: &Placed<'_>| {
            let around =
                steps.iter().filter(|other| format!("{}/", script.pointer).starts_with(&format!("{}/", other.pointer)));
            around.filter_map(|other| other.step.when.clone()).collect::<Vec<_>>()
        };
        scripts.map(|script| json!((&script.step.action, script.step.limits, conditions(script)))).collect()
    }
    let mut approved = scripts(old);
    for script in scripts(new) {
        match approved.iter().position(|other| *other == script) {
            Some(place) => _ = approved.swap_remove(place),
            None if caller.authorize::<Admin>().is_ok() => {}
            None => return Err(Error::Forbidden("only an admin can add or change a script".into())),
        }
    }
    Ok(())
}

pub(super) async fn endpoints(db: &mut Db, caller: &Principal, resolved: &Resolved) -> Result<Endpoints> {
    Ok(Endpoints::resolve(db, caller.workspace, resolved.definition.connection_names().into_iter().collect()).await?)
}

/// A job has one sync state, so only one step of one pipeline can move it.
async fn ownership_faults(db: &mut Db, caller: &Principal, resolved: &Resolved) -> Result<Vec<Fault>> {
    let (mut faults, mut seen) = (Vec::new(), Vec::new());
    for placed in resolved.definition.walk() {
        let (state, job) = (resolved.state_of(placed.step), resolved.saved.get(&placed.step.name));
        if let Some(job) = job.filter(|job| job.state.is_some()) {
            let mut users = db.job_uses(job.id).await?.into_iter();
            let other = users.find(|(user, _)| user.active && user.id != resolved.owner);
            let owner = match other {
                Some((user, _)) => {
                    Some(format!("the pipeline \"{}\"", access::shown_name(db, caller, user.id, user.name).await?))
                }
                None => seen.contains(&state).then(|| "an earlier step".into()),
            };
            let problem =
                |owner| format!("the job \"{}\" has sync state, so it runs in one place, and {owner} has it", job.name);
            faults.extend(owner.map(|owner| Fault::new(format!("{}/job", placed.pointer), problem(owner))));
        }
        seen.push(state);
    }
    let overlaps = db
        .pipeline(caller.workspace, &resolved.owner.to_string())
        .await?
        .map(|found| found.summary.max_concurrent_runs);
    faults.extend(overlap_fault(resolved, overlaps, "/steps"));
    Ok(faults)
}

pub(super) fn overlap_fault(resolved: &Resolved, max_concurrent_runs: Option<u32>, pointer: &str) -> Option<Fault> {
    let problem = "runs that share sync state take turns, so a pipeline with an incremental stream needs `max_concurrent_runs` of 1";
    (max_concurrent_runs > Some(1) && resolved.has_sync_state()).then(|| Fault::new(pointer, problem))
}

/// A share lets a member edit one pipeline, not reach further systems through it.
fn guard_reach(caller: &Principal, old: &Resolved, new: &Resolved) -> Result<()> {
    let jobs = |resolved: &Resolved| resolved.saved.values().map(|job| job.id).collect::<HashSet<_>>();
    let stays_within = new.definition.connection_names().is_subset(&old.definition.connection_names())
        && new.definition.dataset_names().is_subset(&old.definition.dataset_names())
        && jobs(new).is_subset(&jobs(old));
    let refusal = || {
        Error::Forbidden(
            "with a share alone, the caller can use only the connections, datasets and jobs that the pipeline has"
                .into(),
        )
    };
    (stays_within || caller.role >= Role::Integrator).then_some(()).ok_or_else(refusal)
}

impl Service {
    /// With pointers from the definition.
    pub(super) async fn faults_of(
        &self,
        db: &mut Db,
        caller: &Principal,
        resolved: &Resolved,
        setting: Setting,
    ) -> Result<Vec<Fault>> {
        let mut faults = jobs::check(resolved, setting, &endpoints(db, caller, resolved).await?, &self.workshop);
        if setting == Setting::Pipeline {
            faults.extend(ownership_faults(db, caller, resolved).await?);
        }
        Ok(faults)
    }

    /// Checks a definition that is to follow `old`, and gives its steps their ids. Pointers are from the definition.
    pub(super) async fn admit(
        &self,
        db: &mut Db,
        caller: &Principal,
        old: (&Definition, &Resolved),
        new: &mut Definition,
    ) -> Result<Resolved> {
        let known: HashSet<_> = old.0.all_steps().chain(new.all_steps()).map(|step| step.id).collect();
        new.assign_ids(old.0);
        sync_follow::welcome_back(db, old.1.owner, new, |step| !known.contains(&step.id)).await?;
        let resolved = db.resolve(caller.workspace, old.1.owner, new).await?;
        guard_scripts(caller, old.1, &resolved)?;
        guard_reach(caller, old.1, &resolved)?;
        Error::unless_empty(self.faults_of(db, caller, &resolved, Setting::Pipeline).await?)?;
        Ok(resolved)
    }

    pub async fn validate(&self, caller: &Caller<Integrator>, request: ValidationRequest) -> Result<Validation> {
        self.validate_for(caller, request.name.as_deref(), request.definition, request.live).await
    }

    pub(super) async fn validate_for(
        &self,
        caller: &Principal,
        pipeline: Option<&str>,
        definition: Definition,
        live: bool,
    ) -> Result<Validation> {
        let mut db = self.store.read().await?;
        let owner = db.pipeline(caller.workspace, pipeline.unwrap_or_default()).await?.map(|found| found.summary.id);
        let resolved = db.resolve(caller.workspace, owner.unwrap_or_default(), &definition).await?;
        let faults = self.faults_of(&mut db, caller, &resolved, Setting::Pipeline).await?;
        let mut found = Findings::default();
        if live {
            let (endpoints, known) = (endpoints(&mut db, caller, &resolved).await?, faults.clone());
            drop(db);
            found = self
                .reach(|workshop| async move { Ok(jobs::check_live(&resolved, &known, &endpoints, &workshop).await) })
                .await?;
        }
        let placed = |faults: Vec<Fault>| faults.into_iter().map(|fault| fault.under("/definition")).collect();
        Error::unless_empty(placed([faults, found.faults].concat()))?;
        Ok(Validation { valid: true, warnings: placed(found.warnings) })
    }

    /// Passes a well-formed body on. For another, adds the faults in its readable parts.
    pub async fn well_formed<T>(&self, caller: &Principal, body: Result<T, Malformed>, part: Part) -> Result<T> {
        let Malformed { body, mut faults } = match body {
            Ok(body) => return Ok(body),
            Err(malformed) => malformed,
        };
        let (raw, setting) = match part {
            Part::Definition(pointer) => (body.pointer(pointer).cloned().unwrap_or_default(), Setting::Pipeline),
            Part::Step => (json!({"steps": [body]}), Setting::Alone),
        };
        let mut db = self.store.read().await?;
        let resolved = db.resolve(caller.workspace, Uuid::nil(), &salvage::definition(&raw)).await?;
        let further = jobs::check(&resolved, setting, &endpoints(&mut db, caller, &resolved).await?, &self.workshop);
        let further = further.into_iter().map(|fault| match part {
            Part::Definition(pointer) => fault.under(pointer),
            Part::Step => fault.inside("/steps/0", ""),
        });
        // What was unreadable has a stand-in, and a step of an unknown type is one as a whole.
        let is_news = |new: &Fault| {
            !faults.iter().any(|known| {
                new.is_within(known.pointer.strip_suffix("/type").unwrap_or(&known.pointer))
                    || known.is_within(&new.pointer)
            })
        };
        let further: Vec<_> = further.filter(is_news).collect();
        faults.extend(further);
        Err(Error::Invalid(faults))
    }
}
