//! What a pipeline does: its variables and a tree of steps.

use std::collections::{BTreeSet, HashSet};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::connection_test::Usage;
use super::fault::Fault;
use super::job::Job;
use super::step::Step;
use super::variable::{self, Variable};

const MAX_STEPS: usize = 1000;
const MAX_DEPTH: usize = 8;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Definition {
    /// Steps refer to them as `{pipeline:name}`. `id`, `name` and `runstartdate` are built in.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub variables: IndexMap<String, Variable>,
    /// For the steps that do not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(default = true)]
    pub stop_on_error: Option<bool>,
    /// They run in order.
    #[schema(max_items = 1000)]
    pub steps: Vec<Step>,
}

/// A step, and where it stands in the tree.
pub struct Placed<'a> {
    pub step: &'a Step,
    pub pointer: String,
    /// The `parallel` step around it, and the index of its branch.
    pub parent: Option<(&'a Step, usize)>,
    pub position: usize,
    depth: usize,
}

/// Each step comes before those in its branches.
pub fn walk(steps: &[Step]) -> Vec<Placed<'_>> {
    fn visit<'a>(steps: &'a [Step], at: (&str, Option<(&'a Step, usize)>, usize), all: &mut Vec<Placed<'a>>) {
        let (list, parent, depth) = at;
        for (position, step) in steps.iter().enumerate() {
            let pointer = format!("{list}/{position}");
            all.push(Placed { step, pointer: pointer.clone(), parent, position, depth });
            for (index, branch) in step.branches().iter().enumerate() {
                visit(branch, (&format!("{pointer}/branches/{index}"), Some((step, index)), depth + 1), all);
            }
        }
    }
    let mut all = Vec::new();
    visit(steps, ("/steps", None, 0), &mut all);
    all
}

fn each_in(steps: &mut [Step], change: &mut dyn FnMut(&mut Step)) {
    for step in steps {
        change(step);
        step.branches_mut().into_iter().flatten().for_each(|branch| each_in(branch, change));
    }
}

impl Definition {
    pub fn walk(&self) -> Vec<Placed<'_>> {
        walk(&self.steps)
    }

    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.walk().into_iter().map(|placed| placed.step)
    }

    pub fn each_step(&mut self, mut change: impl FnMut(&mut Step)) {
        each_in(&mut self.steps, &mut change);
    }

    /// `key` is a name or an id.
    pub fn find(&self, key: &str) -> Option<Placed<'_>> {
        self.walk().into_iter().find(|placed| placed.step.goes_by(key))
    }

    /// Of the inline jobs, each with its use.
    pub fn connection_uses(&self) -> BTreeSet<(Option<Usage>, &str)> {
        self.all_steps().filter_map(Step::job).flat_map(Job::connections).collect()
    }

    /// The names of the connections that are used in one way.
    pub fn connections(&self, usage: Usage) -> BTreeSet<&str> {
        self.connection_uses()
            .into_iter()
            .filter(|(used_as, _)| *used_as == Some(usage))
            .map(|(_, name)| name)
            .collect()
    }

    pub fn dataset_names(&self) -> BTreeSet<&str> {
        self.all_steps().filter_map(Step::job).flat_map(Job::datasets).collect()
    }

    pub fn connection_names(&self) -> BTreeSet<&str> {
        self.connection_uses().into_iter().map(|(_, name)| name).collect()
    }

    pub fn saved_jobs(&self) -> BTreeSet<&str> {
        self.all_steps().filter_map(Step::saved_job).collect()
    }

    /// What is wrong with the definition on its own.
    pub fn faults(&self) -> Vec<Fault> {
        let (mut faults, steps) = (variable::faults(&self.variables), self.walk());
        if steps.len() > MAX_STEPS {
            faults.push(Fault::new("/steps", format!("a pipeline has {MAX_STEPS} steps at most, in all its branches")));
        }
        let (mut names, mut ids) = (HashSet::new(), HashSet::new());
        for Placed { step, pointer, depth, .. } in steps {
            let mut found = step.job().map(Job::faults).unwrap_or_default();
            found.extend(step.limits.faults());
            if !names.insert(variable::key(&step.name)) {
                found.push(Fault::new("/name", format!("an earlier step is named \"{}\" too", step.name)));
            }
            if step.id.is_some_and(|id| !ids.insert(id)) {
                found.push(Fault::new("/id", "an earlier step has this id too"));
            }
            if !step.branches().is_empty() && step.limits.retries.is_some() {
                found.push(Fault::new("/retries", "a `parallel` step is not retried; give its steps `retries`"));
            }
            if !step.branches().is_empty() && depth == MAX_DEPTH {
                found.push(Fault::new("/branches", format!("`parallel` steps nest {MAX_DEPTH} deep at most")));
            }
            faults.extend(found.into_iter().map(|fault| fault.under(&pointer)));
        }
        faults
    }

    /// Gives each step without an id the id that its name had in `previous`, or a new one. A step that was only
    /// renamed keeps its id too, since a new one would lose its sync state.
    pub fn assign_ids(&mut self, previous: &Self) {
        let same_name = |old: &Step, new: &Step| old.name == new.name;
        let same_action = |old: &Step, new: &Step| old.action == new.action;
        let same_ends = |old: &Step, new: &Step| {
            old.kind() == new.kind() && old.job().map(Job::connections) == new.job().map(Job::connections)
        };
        let earlier: Vec<_> = previous.all_steps().collect();
        let mut taken: HashSet<_> = self.all_steps().map(|step| step.id).collect();
        for is_alike in [same_name, same_action, same_ends] {
            self.each_step(|step| {
                if step.id.is_none() {
                    let heir_of = earlier.iter().find(|old| !taken.contains(&old.id) && is_alike(old, step));
                    step.id = heir_of.and_then(|old| old.id);
                    taken.insert(step.id);
                }
            });
        }
        self.each_step(|step| step.id = step.id.or_else(|| Some(Uuid::now_v7())));
    }
}
