use super::prelude::*;
use crate::api::extract::Keys;
use crate::model::pipeline::{NewVersion, Pipeline, Version, VersionSummary};

pub fn register(config: &mut ServiceConfig<'_>) {
    config.service(list_versions).service(create_version).service(get_version).service(activate_version);
}

/// List a pipeline's versions
#[utoipa::path(tag = "versions", security(("bearer" = ["viewer"])), params(("pipeline", Path), ListQuery<NewestFirst>), responses(
    (status = 200, description = "A page of versions. `search` looks at the label.", body = Page<VersionSummary>),
))]
#[get("/v1/pipelines/{pipeline}/versions")]
async fn list_versions(api: Api, caller: Caller<Viewer>, key: Key, list: List<NewestFirst, NoFilter>) -> ApiResult {
    reply::ok(api.list_versions(&caller, &key, &list.0).await?)
}

/// Save a new version
#[utoipa::path(tag = "versions", security(("bearer" = ["integrator"])), params(("pipeline", Path), Precondition),
    request_body = NewVersion,
    responses((status = 201, description = "The version. The active one stays active.", body = Version)),
)]
#[post("/v1/pipelines/{pipeline}/versions")]
async fn create_version(
    api: Api,
    caller: Caller<Integrator>,
    key: Key,
    expected: Precondition,
    body: Draft<NewVersion>,
) -> ApiResult {
    let version =
        api.create_version(&caller, &key, api.well_formed(&caller, body.0, "/definition").await?, expected).await?;
    Ok(reply::created_at(format!("versions/{}", version.summary.version)).json(version))
}

/// Read a version
#[utoipa::path(tag = "versions", security(("bearer" = ["viewer"])), params(("pipeline", Path), ("version", Path)), responses(
    (status = 200, description = "The version, with its definition.", body = Version),
))]
#[get("/v1/pipelines/{pipeline}/versions/{version}")]
async fn get_version(api: Api, caller: Caller<Viewer>, keys: Keys) -> ApiResult {
    reply::ok(api.version(&caller, &keys.0, &keys.1).await?)
}

/// Make a version the one that runs
#[utoipa::path(tag = "versions", security(("bearer" = ["integrator"])), params(("pipeline", Path), ("version", Path), Precondition),
    responses(
        (status = 200, description = "The pipeline.", body = Pipeline),
        (status = 409, description = "A run is queued or running."),
        (status = 422, description = "The version has faults."),
    ),
)]
#[post("/v1/pipelines/{pipeline}/versions/{version}/activate")]
async fn activate_version(api: Api, caller: Caller<Integrator>, keys: Keys, expected: Precondition) -> ApiResult {
    reply::tagged(api.activate_version(&caller, &keys.0, &keys.1, expected).await?)
}
