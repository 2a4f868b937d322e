//! The `variables` job, and steps' conditions.

use sqlparser::dialect::GenericDialect;

use crate::connectors::{Lexicon, standard_literal};
use crate::engine::{Error, Result, expression};
use crate::model::fault::{Fault, child_pointer};
use crate::model::job::Assignments;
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

pub(super) fn check_assignments(job: &Assignments, lookup: Lookup<'_>) -> Vec<Fault> {
    let fault = |(place, (name, written)): (usize, (&String, &String))| {
        let is_set =
            |wanted: &str| job.set.keys().take(place).any(|earlier| variable::key(earlier) == variable::key(wanted));
        let error =
            check(written, &|wanted| if is_set(wanted) { Ok(Value::integer(1)) } else { lookup(wanted) }).err()?;
        Some(Fault::new(child_pointer("/set", name), error.message))
    };
    job.set.iter().take(variable::MAX_VARIABLES).enumerate().filter_map(fault).collect()
}

pub(super) fn assign(job: &Assignments, scope: &Scope) -> Result<Values> {
    let mut outputs = Values::new();
    for (name, written) in &job.set {
        let lookup = |wanted: &str| {
            variable::find(&outputs, wanted).map_or_else(|| scope.get(wanted), |(_, own)| Ok(own.clone()))
        };
        let value = evaluate(written, &lookup).map_err(|error| error.context(format!("\"{name}\"")))?;
        outputs.insert(name.clone(), value);
        super::check_size(&outputs)?;
    }
    Ok(outputs)
}
