use super::prelude::*;
use crate::api::extract::{IdempotencyKey, Params};
use crate::model::run::{NewRun, NoOptions, Run, Wait};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(start_run).service(start_job_run).service(get_run).service(cancel_run).service(retry_run);
}

fn started(run: Run) -> ApiResult {
    Ok(reply::created_at(format!("/v1/runs/{}", run.summary.id)).json(run))
}

/// Run a pipeline's active version
#[utoipa::path(tag = "runs", security(("bearer" = ["operator"])), params(("pipeline", Path), Wait, IdempotencyKey),
    request_body = NewRun,
    responses(
        (status = 201, description = "The run, which is on disk and will be carried out.", body = Run),
        (status = 429, description = "The pipeline's queue is full."),
    ),
)]
#[post("/v1/pipelines/{pipeline}/runs")]
async fn start_run(
    api: Api,
    caller: Caller<Runner>,
    key: Key,
    once: IdempotencyKey,
    wait: Params<Wait>,
    body: Body<NewRun>,
) -> ApiResult {
    started(api.start_run(&caller, Owner::Pipeline(&key), (body.0, once.0.as_deref()), wait.0).await?)
}

/// Run a saved job alone
///
/// It has no pipeline variables. The streams that need one fail, and the others run.
#[utoipa::path(tag = "runs", security(("bearer" = ["operator"])), params(("job", Path), Wait, IdempotencyKey),
    request_body = NoOptions,
    responses(
        (status = 201, description = "A run of one step.", body = Run),
        (status = 429, description = "The job's queue is full."),
    ),
)]
#[post("/v1/jobs/{job}/runs")]
async fn start_job_run(
    api: Api,
    caller: Caller<Runner>,
    key: Key,
    once: IdempotencyKey,
    wait: Params<Wait>,
    _body: Body<NoOptions>,
) -> ApiResult {
    started(api.start_run(&caller, Owner::Job(&key), (NewRun::default(), once.0.as_deref()), wait.0).await?)
}

/// Read a run
#[utoipa::path(tag = "runs", security(("bearer" = ["viewer"])), params(("run", Path), Wait), responses(
    (status = 200, description = "The run, with its steps and streams.", body = Run),
))]
#[get("/v1/runs/{run}")]
async fn get_run(api: Api, caller: Caller<Viewer>, key: Key, wait: Params<Wait>) -> ApiResult {
    reply::ok(api.run(&caller, &key, wait.0).await?)
}

/// Cancel a run
///
/// It is `canceling` until its queries have stopped on the servers. Tables that it has published stay.
#[utoipa::path(tag = "runs", security(("bearer" = ["operator"])), params(("run", Path), Wait), responses(
    (status = 200, description = "The run.", body = Run),
    (status = 409, description = "It has finished already."),
))]
#[post("/v1/runs/{run}/cancel")]
async fn cancel_run(api: Api, caller: Caller<Runner>, key: Key, wait: Params<Wait>) -> ApiResult {
    reply::ok(api.cancel_run(&caller, &key, wait.0).await?)
}

/// Go on from what failed in a run
///
/// The new run has the same snapshot and variables. Steps and streams that succeeded are not repeated.
#[utoipa::path(tag = "runs", security(("bearer" = ["operator"])), params(("run", Path), Wait, IdempotencyKey),
    request_body = NoOptions,
    responses(
        (status = 201, description = "The new run.", body = Run),
        (status = 409, description = "It has not failed or been canceled, has been retried, or its streams' settings have changed."),
        (status = 429, description = "The queue is full."),
    ),
)]
#[post("/v1/runs/{run}/retry")]
async fn retry_run(
    api: Api,
    caller: Caller<Runner>,
    key: Key,
    once: IdempotencyKey,
    wait: Params<Wait>,
    _body: Body<NoOptions>,
) -> ApiResult {
    started(api.retry_run(&caller, &key, once.0.as_deref(), wait.0).await?)
}
