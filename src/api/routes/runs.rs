use super::prelude::*;
use crate::api::extract::{IdempotencyKey, Params};
use crate::model::run::{LogFilter, LogLine, LogSort, NewRun, Run, RunFilter, RunSort, RunSummary, StatusFilter, Wait};

pub fn register(config: &mut ServiceConfig<'_>) {
    config.service(start_run).service(list_pipeline_runs).service(list_runs).service(get_run).service(cancel_run);
    config.service(list_run_logs);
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
    caller: Caller<Operator>,
    key: Key,
    once: IdempotencyKey,
    wait: Params<Wait>,
    _body: Body<NewRun>,
) -> ApiResult {
    let run = api.start_run(&caller, &key, once.0.as_deref(), wait.0).await?;
    Ok(reply::created_at(format!("/v1/runs/{}", run.summary.id)).json(run))
}

/// List a pipeline's runs
#[utoipa::path(tag = "runs", security(("bearer" = ["viewer"])), params(("pipeline", Path), ListQuery<RunSort>, StatusFilter), responses(
    (status = 200, description = "A page of runs.", body = Page<RunSummary>),
))]
#[get("/v1/pipelines/{pipeline}/runs")]
async fn list_pipeline_runs(
    api: Api,
    caller: Caller<Viewer>,
    key: Key,
    list: List<RunSort, StatusFilter>,
) -> ApiResult {
    let filter = RunFilter { status: list.1.status, pipeline: Vec::new() };
    reply::ok(api.list_runs(&caller, Some(&key), &list.0, &filter).await?)
}

/// List the workspace's runs
#[utoipa::path(tag = "runs", security(("bearer" = ["viewer"])), params(ListQuery<RunSort>, RunFilter), responses(
    (status = 200, description = "A page of runs. `search` looks at the pipeline's name.", body = Page<RunSummary>),
))]
#[get("/v1/runs")]
async fn list_runs(api: Api, caller: Caller<Viewer>, list: List<RunSort, RunFilter>) -> ApiResult {
    reply::ok(api.list_runs(&caller, None, &list.0, &list.1).await?)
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
async fn cancel_run(api: Api, caller: Caller<Operator>, key: Key, wait: Params<Wait>) -> ApiResult {
    reply::ok(api.cancel_run(&caller, &key, wait.0).await?)
}

/// List a run's log
#[utoipa::path(tag = "runs", security(("bearer" = ["viewer"])), params(("run", Path), ListQuery<LogSort>, LogFilter), responses(
    (status = 200, description = "A page of lines. `search` looks at the message.", body = Page<LogLine>),
))]
#[get("/v1/runs/{run}/logs")]
async fn list_run_logs(api: Api, caller: Caller<Viewer>, key: Key, list: List<LogSort, LogFilter>) -> ApiResult {
    reply::ok(api.list_logs(&caller, &key, &list.0, &list.1).await?)
}
