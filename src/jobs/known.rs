//! The variables that a step can count on, as far as a definition shows them.

use std::collections::{BTreeSet, HashMap};

use crate::model::variable::{BUILT_IN, Variables, is_built_in, key};

/// The names that a step sets.
#[derive(Debug, Clone, Default)]
pub struct Sets {
    pub names: BTreeSet<String>,
    /// It may set others too, which only a run can tell.
    pub open: bool,
}

impl Sets {
    pub fn of<'a>(names: impl IntoIterator<Item = &'a String>) -> Self {
        Self { names: names.into_iter().map(|name| key(name)).collect(), open: false }
    }

    pub fn anything() -> Self {
        Self { open: true, ..Self::default() }
    }

    fn may_have(&self, name: &str) -> bool {
        self.open || self.names.contains(name)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Known {
    bare: Sets,
    by_step: HashMap<String, Sets>,
    /// The step that last set each bare name.
    setters: HashMap<String, String>,
    /// A saved job does not know its pipelines.
    takes_any: bool,
}

impl Known {
    pub fn of_pipeline(declared: &Variables) -> Self {
        let mut bare = Sets::of(declared.keys());
        bare.names.extend(BUILT_IN.map(str::to_owned));
        Self { bare, ..Self::default() }
    }

    pub fn anything() -> Self {
        Self { takes_any: true, ..Self::default() }
    }

    pub fn has(&self, name: &str) -> bool {
        let name = key(name);
        let of_step = |(step, output): (&str, &str)| self.by_step.get(step).is_some_and(|sets| sets.may_have(output));
        self.takes_any || name.rsplit_once('.').map_or_else(|| self.bare.may_have(&name), of_step)
    }

    pub fn add(&mut self, step: &str, sets: Sets, bare: bool) {
        if bare {
            self.bare.open |= sets.open;
            self.bare.names.extend(sets.names.iter().cloned());
            self.setters.extend(
                sets.names.iter().filter(|name| !is_built_in(name)).map(|name| (name.clone(), step.to_owned())),
            );
        }
        self.by_step.insert(key(step), sets);
    }

    /// Takes in `branches`, which began as copies of this. Returns each name that two have set, with the two steps.
    pub fn join(&mut self, branches: Vec<Self>) -> BTreeSet<(String, String, String)> {
        let (mut set, mut contested) = (HashMap::<String, String>::new(), BTreeSet::new());
        for branch in branches {
            for (name, step) in branch.setters.into_iter().filter(|(name, step)| self.setters.get(name) != Some(step)) {
                contested.extend(set.insert(name.clone(), step.clone()).map(|earlier| (name, earlier, step)));
            }
            self.bare.open |= branch.bare.open;
            self.bare.names.extend(branch.bare.names);
            self.by_step.extend(branch.by_step);
        }
        self.setters.extend(set);
        contested
    }
}
