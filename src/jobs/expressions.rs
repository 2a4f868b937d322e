//! The `variables` job, and steps' conditions.

use std::collections::HashSet;

use sqlparser::dialect::GenericDialect;

use crate::connectors::{Lexicon, standard_literal};
use crate::engine::{Error, Result, expression};
use crate::model::fault::{Fault, child_pointer};
use crate::model::job::Assignments;
use crate::model::name::quoted_list;
use crate::model::scope::Scope;
use crate::model::template::{self, Lookup};
use crate::model::value::{Value, Values};
use crate::model::variable;

/// A plain `TIMESTAMP` counts nanoseconds, and so would end in the year 2262.
static LEXICON: Lexicon = Lexicon {
    lexer: &GenericDialect,
    name: str::to_owned,
    text: standard_literal,
    date: |text| format!("CAST({text} AS DATE)"),
    timestamp: |text| format!("arrow_cast({text}, 'Timestamp(Microsecond, None)')"),
    instant: |text| format!("arrow_cast({text}, 'Timestamp(Microsecond, Some(\"+00:00\"))')"),
    utc: "+00:00",
    doubt: |_| None,
};

fn evaluate(written: &str, lookup: Lookup<'_>) -> Result<Value> {
    expression::evaluate(&LEXICON.fill(written, lookup)?)
}

/// Only an expression without variables can be tried out.
fn check(written: &str, lookup: Lookup<'_>) -> Result<Option<Value>> {
    match template::mentions(written) {
        true => expression::check_syntax(&LEXICON.fill(written, lookup)?).map(|()| None),
        false => evaluate(written, lookup).map(Some),
    }
}

fn truth(value: Value) -> Result<bool> {
    match value {
        Value::Boolean(holds) => Ok(holds),
        Value::Null => Ok(false),
        _ => Err(Error::refused("a condition must give true or false, as `{pipeline:n} > 0` does")),
    }
}

pub(super) fn check_condition(written: &str, lookup: Lookup<'_>) -> Result<()> {
    check(written, lookup)?.map(truth).transpose().map(drop)
}

pub fn holds(condition: &str, scope: &Scope) -> Result<bool> {
    evaluate(condition, &|name| scope.get(name)).and_then(truth).map_err(|error| error.context("`when`"))
}

/// Each after those that it refers to, since clients do not keep the order of an object's fields.
fn in_order(job: &Assignments) -> Result<Vec<(&String, &String)>> {
    let (mut left, mut ordered): (Vec<_>, _) = (job.set.iter().take(variable::MAX_VARIABLES).collect(), Vec::new());
    while !left.is_empty() {
        let names: HashSet<_> = left.iter().map(|(name, _)| variable::key(name)).collect();
        let is_ready = |(name, written): &mut (&String, &String)| {
            let mut used =
                template::references(written).unwrap_or_default().into_iter().map(|used| variable::key(used.name));
            used.all(|used| used == variable::key(name) || !names.contains(&used))
        };
        let before = ordered.len();
        ordered.extend(left.extract_if(.., is_ready));
        if ordered.len() == before {
            return Err(Error::refused(format!(
                "{} wait for each other",
                quoted_list(left.iter().map(|(name, _)| name))
            )));
        }
    }
    Ok(ordered)
}

pub(super) fn check_assignments(job: &Assignments, lookup: Lookup<'_>) -> Vec<Fault> {
    let fault = |(name, written): (&String, &String)| {
        let is_set = |wanted: &str| variable::find(&job.set, wanted).is_some_and(|(other, _)| other != name);
        let error =
            check(written, &|wanted| if is_set(wanted) { Ok(Value::integer(1)) } else { lookup(wanted) }).err()?;
        Some(Fault::new(child_pointer("/set", name), error.message))
    };
    in_order(job)
        .map_or_else(|error| vec![Fault::new("/set", error.message)], |all| all.into_iter().filter_map(fault).collect())
}

pub(super) fn assign(job: &Assignments, scope: &Scope) -> Result<Values> {
    let mut outputs = Values::new();
    for (name, written) in in_order(job)? {
        let lookup = |wanted: &str| {
            variable::find(&outputs, wanted).map_or_else(|| scope.get(wanted), |(_, own)| Ok(own.clone()))
        };
        let value = evaluate(written, &lookup).map_err(|error| error.context(format!("\"{name}\"")))?;
        outputs.insert(name.clone(), value);
        super::check_size(&outputs)?;
    }
    Ok(outputs)
}
