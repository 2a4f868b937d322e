use super::prelude::*;
use crate::model::schedule::{PreviewRequest, Schedule, SchedulePreview, ScheduleState, ScheduleSwitch, SkippedSlot};

pub fn register(routes: &mut Registry<'_>) {
    routes
        .service(get_schedule)
        .service(set_schedule)
        .service(switch_schedule)
        .service(list_skipped_slots)
        .service(preview_schedule);
}

/// Read a pipeline's schedule
#[utoipa::path(tag = "schedules", security(("bearer" = ["viewer"])), params(("pipeline", Path)), responses(
    (status = 200, description = "The schedule, with the pipeline's ETag.", body = ScheduleState),
))]
#[get("/v1/pipelines/{pipeline}/schedule")]
async fn get_schedule(api: Api, caller: Caller<Viewer>, key: Key) -> ApiResult {
    let (pipeline, state) = api.schedule(&caller, &key).await?;
    reply::tagged_part(&pipeline, &state)
}

/// Set a pipeline's schedule
#[utoipa::path(tag = "schedules", security(("bearer" = ["integrator"])), params(("pipeline", Path), Precondition), request_body = Schedule, responses(
    (status = 200, description = "The schedule. It starts runs while the pipeline is `active`.", body = ScheduleState),
))]
#[put("/v1/pipelines/{pipeline}/schedule")]
async fn set_schedule(
    api: Api,
    caller: Caller<Editor>,
    key: Key,
    expected: Precondition,
    body: Body<Schedule>,
) -> ApiResult {
    let (pipeline, state) = api.set_schedule(&caller, &key, body.0, expected).await?;
    reply::tagged_part(&pipeline, &state)
}

/// Switch a pipeline's schedule off or on
#[utoipa::path(tag = "schedules", security(("bearer" = ["integrator"])), params(("pipeline", Path), Precondition), request_body = ScheduleSwitch, responses(
    (status = 200, description = "The schedule.", body = ScheduleState),
))]
#[patch("/v1/pipelines/{pipeline}/schedule")]
async fn switch_schedule(
    api: Api,
    caller: Caller<Editor>,
    key: Key,
    expected: Precondition,
    body: Body<ScheduleSwitch>,
) -> ApiResult {
    let (pipeline, state) = api.switch_schedule(&caller, &key, body.0.enabled, expected).await?;
    reply::tagged_part(&pipeline, &state)
}

/// List the times at which the schedule started no run
#[utoipa::path(tag = "schedules", security(("bearer" = ["viewer"])), params(("pipeline", Path), ListQuery<NewestFirst>), responses(
    (status = 200, description = "A page of slots. `search` looks at the reason.", body = Page<SkippedSlot>),
))]
#[get("/v1/pipelines/{pipeline}/schedule/skips")]
async fn list_skipped_slots(
    api: Api,
    caller: Caller<Viewer>,
    key: Key,
    list: List<NewestFirst, NoFilter>,
) -> ApiResult {
    reply::ok(api.list_skipped_slots(&caller, &key, &list.0).await?)
}

/// See a schedule's times without saving it
#[utoipa::path(tag = "schedules", security(("bearer" = ["viewer"])), request_body = PreviewRequest, responses(
    (status = 200, description = "Its summary and its times, as if it were on.", body = SchedulePreview),
))]
#[post("/v1/schedules/preview")]
async fn preview_schedule(api: Api, caller: Caller<Viewer>, body: Body<PreviewRequest>) -> ApiResult {
    reply::ok(api.preview_schedule(&caller, body.0)?)
}
