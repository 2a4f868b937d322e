use std::time::{Duration, Instant};

use actix_web::http::header::CACHE_CONTROL;
use actix_web::web::Bytes;
use actix_web::{HttpRequest, HttpResponse};
use futures_util::stream;

use super::prelude::*;
use crate::api::extract::{LastEventId, Params};
use crate::api::middleware;
use crate::api::problem::ApiError;
use crate::model::history::{EventQuery, RunEvent};
use crate::service::{Error, Follower, Origin};

/// Proxies close a connection that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub fn register(routes: &mut Registry<'_>) {
    routes.service(follow_run);
}

/// `None` ends the stream. The token is checked for each batch, so a member who is removed hears no more.
async fn next_chunk(api: &Api, follower: &mut Follower, token: &str, origin: &Origin) -> ApiResult<Option<Bytes>> {
    let (began, mut text) = (Instant::now(), String::new());
    while text.is_empty() && !follower.has_ended {
        let events = api.next_events(follower).await?;
        for (id, event) in &events {
            let data = serde_json::to_string(event).map_err(|error| Error::Internal(error.to_string()))?;
            text += &format!("event: {}\nid: {id}\ndata: {data}\n\n", <&str>::from(event));
        }
        if events.is_empty() && began.elapsed() > KEEP_ALIVE {
            text += ":\n\n";
        }
    }
    let Ok(caller) = api.authenticate(token, origin).await else { return Ok(None) };
    follower.caller = caller;
    Ok((!text.is_empty()).then(|| text.into()))
}

/// Follow a run's status, progress and log
///
/// Server-sent events named `status`, `progress` and `log`. The last is the `status` with which the run ended.
#[utoipa::path(tag = "runs", security(("bearer" = ["viewer"])), params(("run", Path), EventQuery, LastEventId), responses(
    (status = 200, description = "The events. The schema is that of each one's data.", content_type = "text/event-stream", body = RunEvent),
    (status = 204, description = "The run has ended and every event has been sent, so an `EventSource` stops."),
))]
#[get("/v1/runs/{run}/events")]
async fn follow_run(
    api: Api,
    caller: Caller<Viewer>,
    key: Key,
    (request, origin): (HttpRequest, Origin),
    (header, query): (LastEventId, Params<EventQuery>),
) -> ApiResult {
    let last_id = header.0.or(query.0.last_event_id).unwrap_or(0);
    let Some(follower) = api.follow_run(&caller, &key, last_id).await? else { return reply::no_content(()) };
    let token = middleware::token(&api, &request)?;
    let chunks = stream::try_unfold((api, follower, token, origin), |(api, mut follower, token, origin)| async move {
        let chunk = next_chunk(&api, &mut follower, &token, &origin).await?;
        Ok::<_, ApiError>(chunk.map(|chunk| (chunk, (api, follower, token, origin))))
    });
    let mut response = HttpResponse::Ok();
    response.content_type("text/event-stream").insert_header((CACHE_CONTROL, "no-store"));
    Ok(response.insert_header(("x-accel-buffering", "no")).streaming(chunks))
}
