use super::prelude::*;
use crate::model::sync_state::{CursorChange, ResetRequest, SyncState};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(get_sync_state).service(set_cursor).service(reset_sync_state);
    routes.service(get_job_sync_state).service(set_job_cursor).service(reset_job_sync_state);
}

/// Read how far each incremental stream has got
#[utoipa::path(tag = "sync state", security(("bearer" = ["viewer"])), params(("pipeline", Path)), responses(
    (status = 200, description = "The state.", body = SyncState),
))]
#[get("/v1/pipelines/{pipeline}/sync-state")]
async fn get_sync_state(api: Api, caller: Caller<Viewer>, key: Key) -> ApiResult {
    reply::ok(api.sync_state(&caller, Owner::Pipeline(&key)).await?)
}

/// Set a stream's cursor, for a backfill or to skip ahead
#[utoipa::path(tag = "sync state", security(("bearer" = ["integrator"])), params(("pipeline", Path)), request_body = CursorChange, responses(
    (status = 200, description = "The state.", body = SyncState),
    (status = 409, description = "A run is queued or running, or rows would be appended twice."),
))]
#[put("/v1/pipelines/{pipeline}/sync-state")]
async fn set_cursor(api: Api, caller: Caller<Integrator>, key: Key, body: Body<CursorChange>) -> ApiResult {
    reply::ok(api.set_cursor(&caller, Owner::Pipeline(&key), body.0).await?)
}

/// Make the next run read everything
///
/// No row in the destination is deleted.
#[utoipa::path(tag = "sync state", security(("bearer" = ["integrator"])), params(("pipeline", Path)), request_body = ResetRequest, responses(
    (status = 200, description = "The state.", body = SyncState),
    (status = 409, description = "A run is queued or running, or rows would be appended twice."),
))]
#[post("/v1/pipelines/{pipeline}/sync-state/reset")]
async fn reset_sync_state(api: Api, caller: Caller<Integrator>, key: Key, body: Body<ResetRequest>) -> ApiResult {
    reply::ok(api.reset_sync_state(&caller, Owner::Pipeline(&key), body.0).await?)
}

/// Read how far each incremental stream of a saved job has got
#[utoipa::path(tag = "sync state", security(("bearer" = ["viewer"])), params(("job", Path)), responses(
    (status = 200, description = "The state.", body = SyncState),
))]
#[get("/v1/jobs/{job}/sync-state")]
async fn get_job_sync_state(api: Api, caller: Caller<Viewer>, key: Key) -> ApiResult {
    reply::ok(api.sync_state(&caller, Owner::Job(&key)).await?)
}

/// Set the cursor of a saved job's stream, for a backfill or to skip ahead
#[utoipa::path(tag = "sync state", security(("bearer" = ["integrator"])), params(("job", Path)), request_body = CursorChange, responses(
    (status = 200, description = "The state.", body = SyncState),
    (status = 409, description = "A run is queued or running, or rows would be appended twice."),
))]
#[put("/v1/jobs/{job}/sync-state")]
async fn set_job_cursor(api: Api, caller: Caller<Integrator>, key: Key, body: Body<CursorChange>) -> ApiResult {
    reply::ok(api.set_cursor(&caller, Owner::Job(&key), body.0).await?)
}

/// Make a saved job's next run read everything
///
/// No row in the destination is deleted.
#[utoipa::path(tag = "sync state", security(("bearer" = ["integrator"])), params(("job", Path)), request_body = ResetRequest, responses(
    (status = 200, description = "The state.", body = SyncState),
    (status = 409, description = "A run is queued or running, or rows would be appended twice."),
))]
#[post("/v1/jobs/{job}/sync-state/reset")]
async fn reset_job_sync_state(api: Api, caller: Caller<Integrator>, key: Key, body: Body<ResetRequest>) -> ApiResult {
    reply::ok(api.reset_sync_state(&caller, Owner::Job(&key), body.0).await?)
}
