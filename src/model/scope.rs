//! The variables that a step sees.

use indexmap::IndexMap;
use uuid::Uuid;

use super::Time;
use super::value::{Value, Values};
use super::variable::{is_built_in, key};

#[derive(Debug, Clone, Default)]
pub struct Scope {
    slots: IndexMap<String, Slot>,
    in_pipeline: bool,
}

#[derive(Debug, Clone)]
struct Slot {
    name: String,
    /// Absent where two branches have set it.
    value: Option<Value>,
    origin: Origin,
}

#[derive(Debug, Clone, PartialEq)]
enum Origin {
    BuiltIn,
    Declared,
    /// With its name.
    Step(String),
}

impl Scope {
    /// `values` are those of the declared variables. The default scope is that of a job that runs alone.
    pub fn of_pipeline(id: Uuid, name: &str, started: Time, values: &Values) -> Self {
        let mut scope = Self { in_pipeline: true, ..Self::default() };
        scope.put("id", Value::Text(id.to_string()), Origin::BuiltIn);
        scope.put("name", Value::Text(name.to_owned()), Origin::BuiltIn);
        scope.put("runstartdate", Value::Instant(started), Origin::BuiltIn);
        values.iter().for_each(|(name, value)| scope.put(name, value.clone(), Origin::Declared));
        scope
    }

    fn put(&mut self, name: &str, value: Value, origin: Origin) {
        self.slots.insert(key(name), Slot { name: name.to_owned(), value: Some(value), origin });
    }

    pub fn get(&self, name: &str) -> Result<Value, String> {
        match self.slots.get(&key(name)) {
            Some(Slot { value: Some(value), .. }) => Ok(value.clone()),
            Some(_) => Err(format!("two branches set the variable \"{name}\"; name the step, as in `step.{name}`")),
            None if self.in_pipeline => Err(format!("there is no variable \"{name}\": no step before this one set it")),
            None => {
                Err(format!("it needs the pipeline variable \"{name}\", and the job is running outside a pipeline"))
            }
        }
    }

    /// Its default or the caller's value, unless a step has set it since.
    pub fn declared(&self, name: &str) -> Option<Value> {
        self.slots.get(&key(name)).filter(|slot| slot.origin == Origin::Declared)?.value.clone()
    }

    pub fn values(&self) -> Values {
        self.slots.values().filter_map(|slot| Some((slot.name.clone(), slot.value.clone()?))).collect()
    }

    /// Each output can be had as `step.name`, and with `bare` by its name alone.
    pub fn add_outputs(&mut self, step: &str, outputs: &Values, bare: bool) {
        for (name, value) in outputs {
            self.put(&format!("{step}.{name}"), value.clone(), Origin::Step(step.to_owned()));
            if bare && !is_built_in(name) {
                self.put(name, value.clone(), Origin::Step(step.to_owned()));
            }
        }
    }

    /// Takes in what was set in `branches`, which began as copies of this scope.
    pub fn join(&mut self, branches: Vec<Self>) {
        let mut set = IndexMap::<String, Slot>::new();
        for (key, slot) in branches.into_iter().flat_map(|branch| branch.slots) {
            if self.slots.get(&key).is_none_or(|before| before.origin != slot.origin || before.value != slot.value) {
                set.entry(key).and_modify(|contested| contested.value = None).or_insert(slot);
            }
        }
        self.slots.extend(set);
    }
}
