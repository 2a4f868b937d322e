use super::prelude::*;
use crate::model::definition::Definition;
use crate::model::pipeline::{
    DefinitionChange, NewPipeline, Pipeline, PipelineChange, PipelineFilter, PipelineSort, PipelineSummary, Validation,
    ValidationRequest,
};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_pipelines).service(create_pipeline).service(validate_pipeline).service(get_pipeline);
    routes.service(update_pipeline).service(delete_pipeline).service(get_definition).service(set_definition);
    routes.service(publish_pipeline).service(pause_pipeline);
}

/// List the pipelines
#[utoipa::path(tag = "pipelines", security(("bearer" = ["viewer"])), params(ListQuery<PipelineSort>, PipelineFilter), responses(
    (status = 200, description = "A page with all that an overview shows.", body = Page<PipelineSummary>),
))]
#[get("/v1/pipelines")]
async fn list_pipelines(api: Api, caller: Caller<Viewer>, list: List<PipelineSort, PipelineFilter>) -> ApiResult {
    reply::ok(api.list_pipelines(&caller, &list.0, &list.1).await?)
}

/// Create a pipeline
#[utoipa::path(tag = "pipelines", security(("bearer" = ["integrator"])), request_body = NewPipeline, responses(
    (status = 201, description = "A draft at version 1.", body = Pipeline),
    (status = 409, description = "The name is taken."),
))]
#[post("/v1/pipelines")]
async fn create_pipeline(api: Api, caller: Caller<Integrator>, body: Draft<NewPipeline>) -> ApiResult {
    let pipeline =
        api.create_pipeline(&caller, api.well_formed(&caller, body.0, Part::Definition("/definition")).await?).await?;
    reply::created(format!("/v1/pipelines/{}", pipeline.summary.id), pipeline)
}

/// Check a definition without saving it
#[utoipa::path(tag = "pipelines", security(("bearer" = ["integrator"])), request_body = ValidationRequest, responses(
    (status = 200, description = "It has no faults.", body = Validation),
    (status = 424, description = "The connections took too long to answer."),
))]
#[post("/v1/pipelines/validate")]
async fn validate_pipeline(api: Api, caller: Caller<Integrator>, body: Draft<ValidationRequest>) -> ApiResult {
    let request = api.well_formed(&caller, body.0, Part::Definition("/definition")).await?;
    reply::ok(api.validate(&caller, request).await?)
}

/// Read a pipeline
#[utoipa::path(tag = "pipelines", security(("bearer" = ["viewer"])), params(("pipeline", Path)), responses(
    (status = 200, description = "The pipeline, with its active definition.", body = Pipeline),
))]
#[get("/v1/pipelines/{pipeline}")]
async fn get_pipeline(api: Api, caller: Caller<Viewer>, key: Key) -> ApiResult {
    reply::tagged(api.pipeline(&caller, &key).await?)
}

/// Change a pipeline's name, description, visibility or run settings
#[utoipa::path(tag = "pipelines", security(("bearer" = ["integrator"])), params(("pipeline", Path), Precondition),
    request_body = PipelineChange,
    responses((status = 200, description = "The pipeline.", body = Pipeline), (status = 409, description = "The name is taken, or a run is in the way of `max_concurrent_runs`.")),
)]
#[patch("/v1/pipelines/{pipeline}")]
async fn update_pipeline(
    api: Api,
    caller: Caller<Editor>,
    key: Key,
    expected: Precondition,
    body: Body<PipelineChange>,
) -> ApiResult {
    reply::tagged(api.update_pipeline(&caller, &key, body.0, expected).await?)
}

/// Delete a pipeline with its versions, endpoints and runs
#[utoipa::path(tag = "pipelines", security(("bearer" = ["integrator"])), params(("pipeline", Path), Precondition), responses(
    (status = 204, description = "It is gone. The tables that it loaded stay."),
    (status = 409, description = "A run is queued or running."),
))]
#[delete("/v1/pipelines/{pipeline}")]
async fn delete_pipeline(api: Api, caller: Caller<Integrator>, key: Key, expected: Precondition) -> ApiResult {
    reply::no_content(api.delete_pipeline(&caller, &key, expected).await?)
}

/// Read the active definition
#[utoipa::path(tag = "pipelines", security(("bearer" = ["viewer"])), params(("pipeline", Path)), responses(
    (status = 200, description = "The definition, with the pipeline's ETag.", body = Definition),
))]
#[get("/v1/pipelines/{pipeline}/definition")]
async fn get_definition(api: Api, caller: Caller<Viewer>, key: Key) -> ApiResult {
    let pipeline = api.pipeline(&caller, &key).await?;
    reply::tagged_part(&pipeline, &pipeline.definition)
}

/// Change the active version in place
#[utoipa::path(tag = "pipelines", security(("bearer" = ["integrator"])), params(("pipeline", Path), Precondition),
    request_body = DefinitionChange,
    responses(
        (status = 200, description = "The definition as saved, with its steps' ids.", body = Definition),
        (status = 409, description = "A run is queued or running, or the edit changes streams that have sync state."),
    ),
)]
#[put("/v1/pipelines/{pipeline}/definition")]
async fn set_definition(
    api: Api,
    caller: Caller<Editor>,
    key: Key,
    expected: Precondition,
    body: Draft<DefinitionChange>,
) -> ApiResult {
    let pipeline = api
        .set_definition(&caller, &key, api.well_formed(&caller, body.0, Part::Definition("")).await?, expected)
        .await?;
    reply::tagged_part(&pipeline, &pipeline.definition)
}

/// Validate a pipeline, and let its schedule and endpoints start runs
#[utoipa::path(tag = "pipelines", security(("bearer" = ["integrator"])), params(("pipeline", Path), Precondition), responses(
    (status = 200, description = "The pipeline.", body = Pipeline),
    (status = 422, description = "Its definition has faults."),
))]
#[post("/v1/pipelines/{pipeline}/publish")]
async fn publish_pipeline(api: Api, caller: Caller<Editor>, key: Key, expected: Precondition) -> ApiResult {
    reply::tagged(api.publish_pipeline(&caller, &key, expected).await?)
}

/// Stop a pipeline's schedule and endpoints, and hold what they have queued
#[utoipa::path(tag = "pipelines", security(("bearer" = ["operator"])), params(("pipeline", Path), Precondition), responses(
    (status = 200, description = "The pipeline. It can still be run by hand.", body = Pipeline),
    (status = 409, description = "It is a draft."),
))]
#[post("/v1/pipelines/{pipeline}/pause")]
async fn pause_pipeline(api: Api, caller: Caller<Pauser>, key: Key, expected: Precondition) -> ApiResult {
    reply::tagged(api.pause_pipeline(&caller, &key, expected).await?)
}
