use actix_web::http::header::LOCATION;
use actix_web::{HttpRequest, HttpResponse, web};
use utoipa::IntoParams;

use super::prelude::*;
use crate::api::body;
use crate::api::extract::{self, Params};
use crate::api::problem::ApiError;
use crate::api::shape::Shape;
use crate::model::fault::{Fault, child_pointer};
use crate::model::hook::HookRun;
use crate::model::run::{NewRun, Wait};
use crate::service::{Error, HookCall};

/// The most that GitHub sends.
const MAX_PAYLOAD_BYTES: usize = 25 << 20;

pub fn register(routes: &mut Registry<'_>) {
    routes.service(call_hook).service(get_hook_run);
}

/// Every parameter but `wait` is a variable.
fn read_query(query: &str) -> Result<(Wait, NewRun), Error> {
    let (own, variables): (Vec<_>, Vec<_>) = query.split('&').partition(|pair| pair.starts_with("wait="));
    let wait = extract::read(&Shape::of_query::<Wait>(|| Wait::into_params(|| None))?.read_query(&own.join("&"))?)?;
    let mut new = NewRun::default();
    for (name, value) in url::form_urlencoded::parse(variables.join("&").as_bytes()) {
        let is_broken = value.contains('\u{fffd}');
        if new.variables.insert(name.to_string(), value.into()).is_some() || is_broken {
            return Err(Fault::new(child_pointer("", &name), "a variable is given once, in UTF-8").into());
        }
    }
    Ok((wait, new))
}

/// Start a pipeline through its shared endpoint
///
/// Query parameters set variables that are `overridable`. The body, of any type, becomes the run's payload.
#[utoipa::path(tag = "endpoints", params(("token", Path), Wait), request_body(content = Option<String>, content_type = "*/*"), responses(
    (status = 200, description = "With `wait`, the run, which has ended in some way.", body = HookRun),
    (status = 202, description = "The run, which is on disk and will be carried out. A repeated delivery gets its first one.", body = HookRun),
    (status = 401, description = "The signature is missing or wrong."),
    (status = 404, description = "No endpoint has this token."),
    (status = 409, description = "The pipeline is a draft."),
    (status = 410, description = "The endpoint has expired."),
    (status = 429, description = "The endpoint's rate limit is reached, or the queue is full. See `Retry-After`."),
    (status = 503, description = "The pipeline is paused. See `Retry-After`."),
))]
#[post("/hooks/{token}")]
async fn call_hook(api: Api, token: Key, request: HttpRequest, payload: web::Payload) -> ApiResult {
    let (wait, variables) = read_query(request.query_string())?;
    let read = async {
        let headers = request
            .headers()
            .iter()
            .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
        Ok::<_, ApiError>(HookCall {
            headers: headers.collect(),
            variables,
            body: body::bytes(payload, MAX_PAYLOAD_BYTES).await?.into(),
        })
    };
    let (waits, run) = (wait.wait > 0, with_url(&request, api.call_hook(&token, read, wait).await?));
    let mut response = if waits && run.status.is_finished() { HttpResponse::Ok() } else { HttpResponse::Accepted() };
    response.insert_header((LOCATION, run.status_url.clone()));
    reply::secret(response, run)
}

fn with_url(request: &HttpRequest, run: HookRun) -> HookRun {
    HookRun { status_url: reply::own_url(request, &run.status_url), ..run }
}

/// Read the outcome of an endpoint's run
#[utoipa::path(tag = "endpoints", params(("receipt", Path), Wait), responses(
    (status = 200, description = "Its status and counts, and nothing else.", body = HookRun),
    (status = 404, description = "No run has this address."),
))]
#[get("/hooks/runs/{receipt}")]
async fn get_hook_run(api: Api, receipt: Key, request: HttpRequest, wait: Params<Wait>) -> ApiResult {
    reply::secret(HttpResponse::Ok(), with_url(&request, api.hook_run(&receipt, wait.0).await?))
}
