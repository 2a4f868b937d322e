//! The `http` job.

use std::time::Instant;

use reqwest::header::HeaderValue;
use serde_json::value::RawValue;

use super::{Endpoints, Failure, StepContext, Workshop};
use crate::engine::{Error, Result};
use crate::model::fault::{Fault, child_pointer};
use crate::model::http_call::{HttpCall, HttpMethod};
use crate::model::json_path::JsonPath;
use crate::model::log::LogLevel;
use crate::model::template::Lookup;
use crate::model::value::{Value, Values};

const DEFAULT_MAX_RESPONSE_BYTES: u32 = 10 << 20;

pub fn check(call: &HttpCall, endpoints: &Endpoints, workshop: &Workshop, lookup: Lookup<'_>) -> Vec<Fault> {
    let api = endpoints.get(&call.connection).and_then(|endpoint| workshop.connectors.api(endpoint));
    let request =
        api.map_err(|error| Fault::new("/connection", error.message)).and_then(|api| api.request(call, lookup));
    let path_fault = |(name, path): (&String, &String)| {
        Some(Fault::new(child_pointer("/outputs", name), JsonPath::parse(path).err()?))
    };
    let has_no_reply = call.method() == HttpMethod::Head && !call.outputs.is_empty();
    let no_reply = has_no_reply.then(|| Fault::new("/outputs", "the reply to HEAD has no body"));
    request.err().into_iter().chain(call.outputs.iter().filter_map(path_fault)).chain(no_reply).collect()
}

pub async fn run(call: &HttpCall, context: &StepContext) -> Result<Values, Failure> {
    let api = context.workshop.connectors.api(context.endpoints.get(&call.connection)?)?;
    let request = api.request(call, &|name| context.scope.get(name));
    let mut request =
        request.map_err(|fault| Error::refused(format!("`{}`: {}", &fault.pointer[1..], fault.detail)))?;
    if !call.method().is_idempotent() {
        // The same for each attempt, so that a server that knows the header acts once.
        let key = HeaderValue::from_str(&format!("{}-{}", context.run, context.state.step));
        key.into_iter().for_each(|key| _ = request.headers_mut().entry("idempotency-key").or_insert(key));
        if !context.may_repeat {
            context.journal.pass_undoing().await?;
        }
    }
    let started = Instant::now();
    let answer = context.unless_canceled(api.send(request)).await?;
    // The path is as written, so that no variable's value is logged.
    context.note(LogLevel::Info, format_args!("{} {} answered {}", call.method(), call.path, answer.status));
    answer.check().map_err(|error| Failure { error, retry_after: answer.retry_after })?;
    let most = call.max_response_bytes.unwrap_or(DEFAULT_MAX_RESPONSE_BYTES);
    let body = context.unless_canceled(answer.body(most as usize)).await?;
    context.note(LogLevel::Debug, format_args!("the reply of {} bytes took {:.1?}", body.len(), started.elapsed()));
    Ok(pick(call, &body)?)
}

fn pick(call: &HttpCall, body: &[u8]) -> Result<Values> {
    if call.outputs.is_empty() {
        return Ok(Values::new());
    }
    let (text, _, is_broken) = encoding_rs::UTF_8.decode(body);
    let reply = serde_json::from_str::<&RawValue>(&text).ok().filter(|_| !is_broken);
    let reply = reply.ok_or_else(|| Error::refused("the reply is not JSON in UTF-8, so it has no outputs"))?;
    let output = |(name, path): (&String, &String)| {
        let missing = || Error::refused(format!("the reply has nothing at {path}, for the output \"{name}\""));
        let found = JsonPath::parse(path).map_err(Error::refused)?.find(reply).ok_or_else(missing)?;
        Ok((name.clone(), Value::from_json(found)))
    };
    call.outputs.iter().map(output).collect()
}
