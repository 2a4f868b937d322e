//! Changing a definition one step at a time.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::definition::{Definition, Placed};
use super::fault::Fault;
use super::step::Step;
use super::sync_state::SyncDecision;

/// Where a step goes: beside another, or at a position in a branch. By default, at the end of the pipeline.
#[derive(Debug, Default, Deserialize, ToSchema)]
pub struct Placement {
    /// A step's name or id.
    pub before: Option<String>,
    /// A step's name or id.
    pub after: Option<String>,
    /// The name or id of a `parallel` step.
    pub parent: Option<String>,
    /// With `parent`, a branch's index from 0. By default, or one past the last, a new branch.
    pub branch: Option<u32>,
    /// The index from 0 that the step is to have in its branch or in the pipeline. By default, the last.
    pub position: Option<u32>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct NewStep {
    #[serde(flatten)]
    pub step: Step,
    #[serde(flatten)]
    pub placement: Placement,
    #[serde(flatten)]
    pub decision: SyncDecision,
}

/// The whole step, and what is to become of the sync state that the change affects.
#[derive(Debug, Deserialize, ToSchema)]
pub struct StepChange {
    #[serde(flatten)]
    pub step: Step,
    #[serde(flatten)]
    pub decision: SyncDecision,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct StepRemoval {
    /// Also deletes the saved jobs that the step runs, with their sync state and runs.
    #[serde(default)]
    pub delete_job: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct StepList {
    /// The top of the tree. A `parallel` step holds its branches.
    pub items: Vec<Step>,
    /// Always null, since all steps come at once.
    #[schema(required)]
    pub next_cursor: Option<String>,
}

/// The `parallel` step's name and the branch's index, or the top of the tree.
type List = Option<(String, usize)>;

fn list_of(placed: &Placed<'_>) -> List {
    placed.parent.map(|(parent, branch)| (parent.name.clone(), branch))
}

impl Definition {
    /// A branch that is one past the last is added.
    fn edit_list(&mut self, list: &List, edit: impl FnOnce(&mut Vec<Step>)) {
        let Some((parent, branch)) = list else { return edit(&mut self.steps) };
        let mut edit = Some(edit);
        self.each_step(|step| {
            if step.name == *parent
                && let Some(branches) = step.branches_mut()
                && let Some(edit) = edit.take()
            {
                branches.resize(branches.len().max(branch + 1), Vec::new());
                edit(&mut branches[*branch]);
            }
        });
    }

    /// Returns the step, and the placement that would put it back.
    pub fn take(&mut self, key: &str) -> Option<(Step, Placement)> {
        let (list, position) = self.find(key).map(|placed| (list_of(&placed), placed.position))?;
        let mut taken = None;
        self.edit_list(&list, |steps| taken = Some(steps.remove(position)));
        let (parent, branch) = list.map(|(parent, branch)| (parent, branch as u32)).unzip();
        Some((taken?, Placement { parent, branch, position: Some(position as u32), ..Placement::default() }))
    }

    /// Returns the step's pointer.
    pub fn insert(&mut self, step: Step, placement: &Placement) -> Result<String, Fault> {
        let (list, position) = self.locate(placement)?;
        let parent = list.as_ref().and_then(|(parent, branch)| Some((self.find(parent)?.pointer, branch)));
        let within = parent.map_or("/steps".into(), |(parent, branch)| format!("{parent}/branches/{branch}"));
        self.edit_list(&list, |steps| steps.insert(position, step));
        Ok(format!("{within}/{position}"))
    }

    fn locate(&self, placement: &Placement) -> Result<(List, usize), Fault> {
        let Placement { before, after, parent, branch, position } = placement;
        let find = |key: &str, pointer| {
            self.find(key).ok_or_else(|| Fault::new(pointer, format!("there is no other step \"{key}\"")))
        };
        let is_indexed = parent.is_some() || branch.is_some() || position.is_some();
        let (list, length) = match (before, after, parent) {
            (Some(key), None, _) if !is_indexed => return find(key, "/before").map(|at| (list_of(&at), at.position)),
            (None, Some(key), _) if !is_indexed => {
                return find(key, "/after").map(|at| (list_of(&at), at.position + 1));
            }
            (None, None, None) if branch.is_some() => return Err(Fault::new("/branch", "`branch` needs `parent`")),
            (None, None, None) => (None, self.steps.len()),
            (None, None, Some(key)) => {
                let parent = find(key, "/parent")?.step;
                let (branches, count) = (parent.branches(), parent.branches().len());
                let branch = branch.map_or(count, |branch| branch as usize);
                if branches.is_empty() {
                    return Err(Fault::new("/parent", format!("\"{key}\" is not a `parallel` step")));
                } else if branch > count {
                    return Err(Fault::new("/branch", format!("it must be {count} at most, which adds a branch")));
                }
                (Some((parent.name.clone(), branch)), branches.get(branch).map_or(0, Vec::len))
            }
            _ => return Err(Fault::new("", "give `before`, or `after`, or `parent`, `branch` and `position`")),
        };
        match position.map_or(length, |position| position as usize) {
            position if position <= length => Ok((list, position)),
            _ => Err(Fault::new("/position", format!("it must be {length} at most, which is the end"))),
        }
    }
}
