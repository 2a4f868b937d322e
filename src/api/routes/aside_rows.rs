use super::prelude::*;
use crate::api::download::{self, Sheet};
use crate::api::extract::Params;
use crate::model::aside::{Difference, DifferenceFilter, Download, RejectFilter, RejectedRow};
use crate::model::log::LogSort;

/// Few enough that a page of very wide rows is still small.
const ROWS_PER_PAGE: u32 = 32;

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_rejects).service(download_rejects).service(list_differences).service(download_differences);
}

/// List the rows that a run rejected
#[utoipa::path(tag = "runs", security(("bearer" = ["integrator"])), params(("run", Path), ListQuery<LogSort>, RejectFilter), responses(
    (status = 200, description = "A page of rows. `search` looks at the reason.", body = Page<RejectedRow>),
))]
#[get("/v1/runs/{run}/rejects")]
async fn list_rejects(api: Api, caller: Caller<Integrator>, key: Key, list: List<LogSort, RejectFilter>) -> ApiResult {
    reply::ok(api.list_rejects(&caller, &key, &list.0, &list.1).await?)
}

/// Download the rows that a run rejected
#[utoipa::path(tag = "runs", security(("bearer" = ["integrator"])), params(("run", Path), Download), responses(
    (status = 200, description = "A line for each item of the list.", content((String = "application/jsonl"), (String = "text/csv"))),
))]
#[get("/v1/runs/{run}/rejects/download")]
async fn download_rejects(api: Api, caller: Caller<Integrator>, key: Key, download: Params<Download>) -> ApiResult {
    let page = async move |query| api.list_rejects(&caller, &key, &query, &RejectFilter::default()).await;
    download::file(
        Sheet {
            name: "rejects",
            columns: &["number", "step", "stream", "reason", "row"],
            items_per_page: ROWS_PER_PAGE,
        },
        download.0.format,
        page,
    )
    .await
}

/// List the keys that a run's `verify` steps found to differ
#[utoipa::path(tag = "runs", security(("bearer" = ["integrator"])), params(("run", Path), ListQuery<LogSort>, DifferenceFilter), responses(
    (status = 200, description = "A page of keys. `search` looks at the stream.", body = Page<Difference>),
))]
#[get("/v1/runs/{run}/differences")]
async fn list_differences(
    api: Api,
    caller: Caller<Integrator>,
    key: Key,
    list: List<LogSort, DifferenceFilter>,
) -> ApiResult {
    reply::ok(api.list_differences(&caller, &key, &list.0, &list.1).await?)
}

/// Download the keys that a run's `verify` steps found to differ
#[utoipa::path(tag = "runs", security(("bearer" = ["integrator"])), params(("run", Path), Download), responses(
    (status = 200, description = "A line for each item of the list.", content((String = "application/jsonl"), (String = "text/csv"))),
))]
#[get("/v1/runs/{run}/differences/download")]
async fn download_differences(api: Api, caller: Caller<Integrator>, key: Key, download: Params<Download>) -> ApiResult {
    let page = async move |query| api.list_differences(&caller, &key, &query, &DifferenceFilter::default()).await;
    download::file(
        Sheet {
            name: "differences",
            columns: &["number", "step", "stream", "kind", "key"],
            items_per_page: ROWS_PER_PAGE,
        },
        download.0.format,
        page,
    )
    .await
}
