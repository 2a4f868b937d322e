use super::prelude::*;
use crate::api::download::{self, Sheet};
use crate::api::extract::{Both, Params};
use crate::model::aside::{Download, DownloadFormat};
use crate::model::history::{HistoryExport, OwnRunFilter, RunFilter, RunSort};
use crate::model::log::{LogFilter, LogLine, LogSort};
use crate::model::run::RunSummary;

const HISTORY: Sheet = Sheet {
    name: "runs",
    columns: &[
        "id",
        "pipeline_name",
        "version",
        "job_name",
        "destinations",
        "status",
        "trigger",
        "triggered_by/name",
        "queued_at",
        "started_at",
        "finished_at",
        "duration_seconds",
        "rows_read",
        "rows_written",
        "rows_rejected",
        "rows_deleted",
        "error",
    ],
    items_per_page: 500,
};
const LOG: Sheet = Sheet {
    name: "log",
    columns: &["number", "created_at", "level", "step", "stream", "message"],
    items_per_page: 500,
};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_runs).service(export_runs).service(list_pipeline_runs).service(list_job_runs);
    routes.service(list_run_logs).service(download_run_logs);
}

/// List the workspace's runs
#[utoipa::path(tag = "runs", security(("bearer" = ["viewer"])), params(ListQuery<RunSort>, RunFilter), responses(
    (status = 200, description = "A page of runs. `search` and the order `pipeline` go by the pipeline's or job's name.", body = Page<RunSummary>),
))]
#[get("/v1/runs")]
async fn list_runs(api: Api, caller: Caller<Viewer>, list: List<RunSort, RunFilter>) -> ApiResult {
    reply::ok(api.list_runs(&caller, &list.0, &list.1).await?)
}

/// Download the workspace's runs as CSV
#[utoipa::path(tag = "runs", security(("bearer" = ["viewer"])), params(HistoryExport, RunFilter), responses(
    (status = 200, description = "A line for each run that the list would give. No cell is a formula.", content_type = "text/csv", body = String),
))]
#[get("/v1/runs/export")]
async fn export_runs(api: Api, caller: Caller<Viewer>, query: Both<HistoryExport, RunFilter>) -> ApiResult {
    let Both(export, filter) = query;
    let page = async move |query: ListQuery<_>| {
        api.list_runs(&caller, &query.matching(export.search.clone(), export.sort), &filter).await
    };
    download::file(HISTORY, DownloadFormat::Csv, page).await
}

/// List a pipeline's runs
#[utoipa::path(tag = "runs", security(("bearer" = ["viewer"])), params(("pipeline", Path), ListQuery<RunSort>, OwnRunFilter), responses(
    (status = 200, description = "A page of runs.", body = Page<RunSummary>),
))]
#[get("/v1/pipelines/{pipeline}/runs")]
async fn list_pipeline_runs(
    api: Api,
    caller: Caller<Viewer>,
    key: Key,
    list: List<RunSort, OwnRunFilter>,
) -> ApiResult {
    reply::ok(api.list_own_runs(&caller, Owner::Pipeline(&key), &list.0, list.1.into()).await?)
}

/// List the runs that a saved job had alone
#[utoipa::path(tag = "runs", security(("bearer" = ["viewer"])), params(("job", Path), ListQuery<RunSort>, OwnRunFilter), responses(
    (status = 200, description = "A page of runs.", body = Page<RunSummary>),
))]
#[get("/v1/jobs/{job}/runs")]
async fn list_job_runs(api: Api, caller: Caller<Viewer>, key: Key, list: List<RunSort, OwnRunFilter>) -> ApiResult {
    reply::ok(api.list_own_runs(&caller, Owner::Job(&key), &list.0, list.1.into()).await?)
}

/// List a run's log
#[utoipa::path(tag = "runs", security(("bearer" = ["viewer"])), params(("run", Path), ListQuery<LogSort>, LogFilter), responses(
    (status = 200, description = "A page of lines. `search` looks at the message.", body = Page<LogLine>),
))]
#[get("/v1/runs/{run}/logs")]
async fn list_run_logs(api: Api, caller: Caller<Viewer>, key: Key, list: List<LogSort, LogFilter>) -> ApiResult {
    reply::ok(api.list_logs(&caller, &key, &list.0, &list.1).await?)
}

/// Download a run's log
#[utoipa::path(tag = "runs", security(("bearer" = ["viewer"])), params(("run", Path), Download), responses(
    (status = 200, description = "A line for each item of the list.", content((String = "application/jsonl"), (String = "text/csv"))),
))]
#[get("/v1/runs/{run}/logs/download")]
async fn download_run_logs(api: Api, caller: Caller<Viewer>, key: Key, download: Params<Download>) -> ApiResult {
    let page = async move |query| api.list_logs(&caller, &key, &query, &LogFilter::default()).await;
    download::file(LOG, download.0.format, page).await
}
