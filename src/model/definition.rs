//! What a pipeline does.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::connection_test::Usage;
use super::fault::Fault;
use super::replicate::Replicate;
use super::verify::Verify;
use super::word_enum;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Definition {
    /// They run in order. A failure skips the steps after it.
    #[schema(max_items = 1000)]
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Step {
    /// Given by the server. A step sent without one keeps the id of the step with its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Uuid>,
    #[schema(format = "name", min_length = 1, max_length = 255, example = "copy")]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_length = 4096)]
    pub description: Option<String>,
    /// Stored untouched, for a front end's canvas.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub layout: Option<serde_json::Value>,
    #[serde(flatten)]
    pub job: Job,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Job {
    Replicate(Replicate),
    Verify(Verify),
}

word_enum! {
    pub enum JobType { Replicate, Verify }
}

impl Job {
    pub fn kind(&self) -> JobType {
        match self {
            Self::Replicate(_) => JobType::Replicate,
            Self::Verify(_) => JobType::Verify,
        }
    }

    pub fn connections(&self) -> Vec<(Usage, &str)> {
        match self {
            Self::Replicate(Replicate { source, destination, .. })
            | Self::Verify(Verify { source, destination, .. }) => {
                vec![(Usage::Source, source), (Usage::Destination, destination)]
            }
        }
    }
}

impl Definition {
    /// The names of the connections that are used in one way.
    pub fn connections(&self, usage: Usage) -> BTreeSet<&str> {
        let uses = self.steps.iter().flat_map(|step| step.job.connections());
        uses.filter(|(used_as, _)| *used_as == usage).map(|(_, name)| name).collect()
    }

    /// What is wrong with the definition on its own.
    pub fn faults(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        let (mut names, mut ids) = (HashSet::new(), HashSet::new());
        for (index, step) in self.steps.iter().enumerate() {
            let mut found = match &step.job {
                Job::Replicate(job) => job.faults(),
                Job::Verify(job) => job.as_copy().faults(),
            };
            if !names.insert(&step.name) {
                found.push(Fault::new("/name", format!("an earlier step is named \"{}\" too", step.name)));
            }
            if step.id.is_some_and(|id| !ids.insert(id)) {
                found.push(Fault::new("/id", "an earlier step has this id too"));
            }
            faults.extend(found.into_iter().map(|fault| fault.under(&format!("/steps/{index}"))));
        }
        faults
    }

    /// Gives each step without an id the id that its name had in `previous`, or a new one. A step that was only
    /// renamed keeps its id too, since a new one would lose its sync state.
    pub fn assign_ids(&mut self, previous: &Self) {
        let same_name = |old: &Step, new: &Step| old.name == new.name;
        let same_job = |old: &Step, new: &Step| old.job == new.job;
        let same_ends =
            |old: &Step, new: &Step| old.job.kind() == new.job.kind() && old.job.connections() == new.job.connections();
        let mut taken: HashSet<_> = self.steps.iter().map(|step| step.id).collect();
        for is_alike in [same_name, same_job, same_ends] {
            for step in self.steps.iter_mut().filter(|step| step.id.is_none()) {
                let heir_of = previous.steps.iter().find(|old| !taken.contains(&old.id) && is_alike(old, step));
                step.id = heir_of.and_then(|old| old.id);
                taken.insert(step.id);
            }
        }
        self.steps.iter_mut().for_each(|step| step.id = step.id.or_else(|| Some(Uuid::now_v7())));
    }
}
