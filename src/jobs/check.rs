//! Finds the faults of a whole definition.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::known::{Known, Sets};
use super::places::Places;
use super::{Endpoints, Workshop, expressions, http, replicate, replicate_faults, script, sql, verify};
use crate::engine::plan::Purpose;
use crate::model::definition::Definition;
use crate::model::fault::Fault;
use crate::model::job::Job;
use crate::model::now;
use crate::model::run::Counts;
use crate::model::scope::Scope;
use crate::model::snapshot::Resolved;
use crate::model::step::Step;
use crate::model::value::Value;
use crate::model::variable::key;

/// Where a definition is to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    Pipeline,
    /// It is a saved job, whose variables its pipelines will bring.
    Alone,
}

struct Checker<'a> {
    endpoints: &'a Endpoints,
    workshop: &'a Workshop,
    faults: Vec<Fault>,
    unknown: Mutex<BTreeSet<String>>,
}

impl<'a> Checker<'a> {
    fn run(definition: &Definition, mut known: Known, endpoints: &'a Endpoints, workshop: &'a Workshop) -> Self {
        let mut checker = Self { endpoints, workshop, faults: definition.faults(), unknown: Mutex::default() };
        checker.sequence(&definition.steps, "/steps", &mut known);
        checker
    }

    fn sequence(&mut self, steps: &[Step], list: &str, known: &mut Known) {
        for (position, step) in steps.iter().enumerate() {
            let (pointer, (faults, sets)) = (format!("{list}/{position}"), self.step(step, known));
            self.faults.extend(faults.into_iter().map(|fault| fault.under(&pointer)));
            known.add(&step.name, sets, !step.kind().has_streams());

            let mut branches = vec![known.clone(); step.branches().len()];
            for (index, (steps, known)) in step.branches().iter().zip(&mut branches).enumerate() {
                self.sequence(steps, &format!("{pointer}/branches/{index}"), known);
            }
            for (name, one, other) in known.join(branches) {
                let problem = format!("\"{one}\" and \"{other}\" are in two branches, and both set \"{name}\"");
                self.faults.push(Fault::new(format!("{pointer}/branches"), problem));
            }
        }
    }

    fn step(&self, step: &Step, known: &Known) -> (Vec<Fault>, Sets) {
        let lookup = |name: &str| match known.has(name) {
            true => Ok(Value::integer(1)),
            false => {
                self.unknown.lock().insert(key(name));
                Err(format!("there is no variable \"{name}\": it is not declared, and no step before this one sets it"))
            }
        };
        let counts = || Sets::of(Counts::default().as_outputs().keys());
        let endpoints = self.endpoints;
        let (mut faults, sets) = match (step.job(), step.saved_job()) {
            (Some(Job::Replicate(job)), _) => {
                let mut sets = counts();
                sets.names.extend(job.destination.dataset().map(|_| replicate::DATASET_OUTPUT.to_owned()));
                (replicate_faults::check(job, endpoints, Purpose::Copy, &lookup), sets)
            }
            (Some(Job::Verify(job)), _) => (verify::check(job, endpoints, &lookup), counts()),
            (Some(Job::Sql(job)), _) => sql::check(job, endpoints, &lookup),
            (Some(Job::Http(call)), _) => {
                (http::check(call, endpoints, self.workshop, &lookup), Sets::of(call.outputs.keys()))
            }
            (Some(Job::Script(_)), _) => (script::check(self.workshop), Sets::anything()),
            (Some(Job::Variables(job)), _) => (expressions::check_assignments(job, &lookup), Sets::of(job.set.keys())),
            (None, Some(job)) => {
                (vec![Fault::new("/job", format!("there is no job named \"{job}\""))], Sets::anything())
            }
            (None, None) => Default::default(),
        };
        let when = step.when.as_ref().and_then(|when| expressions::check_condition(when, &lookup).err());
        faults.extend(when.map(|error| Fault::new("/when", error.message)));
        (faults, sets)
    }
}

/// Every fault that shows without reaching a connection.
pub fn check(resolved: &Resolved, setting: Setting, endpoints: &Endpoints, workshop: &Workshop) -> Vec<Fault> {
    let definition = &resolved.definition;
    let known = if setting == Setting::Alone { Known::anything() } else { Known::of_pipeline(&definition.variables) };
    resolved.as_written(Checker::run(definition, known, endpoints, workshop).faults)
}

/// Some of the variables that the definition uses and lacks. A field's first one hides its others.
pub fn undeclared(definition: &Definition, endpoints: &Endpoints, workshop: &Workshop) -> BTreeSet<String> {
    Checker::run(definition, Known::of_pipeline(&definition.variables), endpoints, workshop).unknown.into_inner()
}

#[derive(Default)]
pub struct Findings {
    pub faults: Vec<Fault>,
    pub warnings: Vec<Fault>,
}

/// What the connections themselves have against the copies of a definition, where `known` faults leave that open.
/// Nothing is written to them.
pub async fn check_live(resolved: &Resolved, known: &[Fault], endpoints: &Endpoints, workshop: &Workshop) -> Findings {
    let (definition, mut all, mut written) = (&resolved.definition, Findings::default(), Vec::new());
    let defaults = definition.variables.iter().filter_map(|(name, own)| Some((name.clone(), own.default_value()?)));
    let scope = Scope::of_pipeline(resolved.owner, "", now(), &defaults.collect());
    for placed in definition.walk() {
        let (job, purpose) = match placed.step.job() {
            Some(Job::Replicate(job)) => (job.clone(), Purpose::Copy),
            Some(Job::Verify(job)) => (job.as_copy(), verify::purpose(job)),
            Some(Job::Sql(job)) => {
                written.push(job.connection.clone());
                continue;
            }
            _ => continue,
        };
        if known.iter().any(|fault| fault.is_within(&placed.pointer)) {
            continue;
        }
        let fed_earlier = written.contains(&job.source.to_string());
        let (step, run) = Default::default();
        let places = Places { job: &job, workshop, endpoints, scope: &scope, step, run, first_run: run };
        let found = replicate::check_live(places, purpose, fed_earlier).await;
        written.extend((purpose != Purpose::Verify).then(|| job.destination.to_string()));
        all.faults.extend(found.faults.into_iter().map(|fault| fault.under(&placed.pointer)));
        all.warnings.extend(found.warnings.into_iter().map(|fault| fault.under(&placed.pointer)));
    }
    Findings { faults: resolved.as_written(all.faults), warnings: resolved.as_written(all.warnings) }
}
