use super::prelude::*;
use crate::api::extract::Keys;
use crate::model::pipeline::{NewVersion, Pipeline, Validation, Version, VersionSummary, VersionValidationRequest};
use crate::model::sync_state::SyncDecision;
use crate::model::version_diff::VersionComparison;

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_versions).service(create_version).service(get_version).service(delete_version);
    routes.service(compare_versions).service(validate_version).service(activate_version);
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
    caller: Caller<Editor>,
    key: Key,
    expected: Precondition,
    body: Draft<NewVersion>,
) -> ApiResult {
    let version = api
        .create_version(
            &caller,
            &key,
            api.well_formed(&caller, body.0, Part::Definition("/definition")).await?,
            expected,
        )
        .await?;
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

/// Delete a version
#[utoipa::path(tag = "versions", security(("bearer" = ["integrator"])), params(("pipeline", Path), ("version", Path), Precondition),
    responses(
        (status = 204, description = "It is gone. Its runs still show what they ran, and its number is not used again."),
        (status = 409, description = "It is the active one."),
    ),
)]
#[delete("/v1/pipelines/{pipeline}/versions/{version}")]
async fn delete_version(api: Api, caller: Caller<Editor>, keys: Keys, expected: Precondition) -> ApiResult {
    reply::no_content(api.delete_version(&caller, &keys.0, &keys.1, expected).await?)
}

/// Compare two versions
#[utoipa::path(tag = "versions", security(("bearer" = ["viewer"])), params(("pipeline", Path), ("version", Path), ("other", Path)),
    responses((status = 200, description = "What changes from this version to the other.", body = VersionComparison)),
)]
#[get("/v1/pipelines/{pipeline}/versions/{version}/compare/{other}")]
async fn compare_versions(
    api: Api,
    caller: Caller<Viewer>,
    keys: actix_web::web::Path<(String, String, String)>,
) -> ApiResult {
    reply::ok(api.compare_versions(&caller, &keys.0, &keys.1, &keys.2).await?)
}

/// Check a version
#[utoipa::path(tag = "versions", security(("bearer" = ["integrator"])), params(("pipeline", Path), ("version", Path)),
    request_body = VersionValidationRequest,
    responses(
        (status = 200, description = "It has no faults.", body = Validation),
        (status = 424, description = "The connections took too long to answer."),
    ),
)]
#[post("/v1/pipelines/{pipeline}/versions/{version}/validate")]
async fn validate_version(
    api: Api,
    caller: Caller<Editor>,
    keys: Keys,
    body: Body<VersionValidationRequest>,
) -> ApiResult {
    reply::ok(api.validate_version(&caller, &keys.0, &keys.1, body.0.live).await?)
}

/// Make a version the one that runs
#[utoipa::path(tag = "versions", security(("bearer" = ["integrator"])), params(("pipeline", Path), ("version", Path), Precondition),
    request_body = SyncDecision,
    responses(
        (status = 200, description = "The pipeline.", body = Pipeline),
        (status = 409, description = "A run is queued or running, or the version changes streams that have sync state."),
        (status = 422, description = "The version or the request has faults."),
    ),
)]
#[post("/v1/pipelines/{pipeline}/versions/{version}/activate")]
async fn activate_version(
    api: Api,
    caller: Caller<Editor>,
    keys: Keys,
    expected: Precondition,
    body: Body<SyncDecision>,
) -> ApiResult {
    reply::tagged(api.activate_version(&caller, &keys.0, &keys.1, body.0, expected).await?)
}
