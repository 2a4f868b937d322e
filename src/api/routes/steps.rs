use super::prelude::*;
use crate::api::extract::{Keys, Params};
use crate::model::definition::Definition;
use crate::model::job::{Naming, SavedJob};
use crate::model::step::Step;
use crate::model::step_edit::{NewStep, Placement, StepChange, StepList, StepRemoval};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_steps).service(add_step).service(get_step).service(replace_step).service(remove_step);
    routes.service(move_step).service(save_step_as_job);
}

/// List the active version's steps
#[utoipa::path(tag = "steps", security(("bearer" = ["viewer"])), params(("pipeline", Path)), responses(
    (status = 200, description = "The steps, with the pipeline's ETag.", body = StepList),
))]
#[get("/v1/pipelines/{pipeline}/steps")]
async fn list_steps(api: Api, caller: Caller<Viewer>, key: Key) -> ApiResult {
    let pipeline = api.pipeline(&caller, &key).await?;
    reply::tagged_part(&pipeline, &StepList { items: pipeline.definition.steps.clone(), next_cursor: None })
}

/// Insert a step
#[utoipa::path(tag = "steps", security(("bearer" = ["integrator"])), params(("pipeline", Path), Precondition), request_body = NewStep, responses(
    (status = 201, description = "The step, with the pipeline's ETag.", body = Step),
    (status = 409, description = "A run is unfinished, the name is taken, or the step changes streams that have sync state."),
))]
#[post("/v1/pipelines/{pipeline}/steps")]
async fn add_step(
    api: Api,
    caller: Caller<Editor>,
    key: Key,
    expected: Precondition,
    body: Draft<NewStep>,
) -> ApiResult {
    let (pipeline, step) =
        api.add_step(&caller, &key, api.well_formed(&caller, body.0, Part::Step).await?, expected).await?;
    let location = format!("/v1/pipelines/{}/steps/{}", pipeline.summary.id, step.id.unwrap_or_default());
    reply::created_part(location, &pipeline, &step)
}

/// Read a step
#[utoipa::path(tag = "steps", security(("bearer" = ["viewer"])), params(("pipeline", Path), ("step", Path)), responses(
    (status = 200, description = "The step, with the pipeline's ETag.", body = Step),
))]
#[get("/v1/pipelines/{pipeline}/steps/{step}")]
async fn get_step(api: Api, caller: Caller<Viewer>, keys: Keys) -> ApiResult {
    let (pipeline, step) = api.step(&caller, &keys.0, &keys.1).await?;
    reply::tagged_part(&pipeline, &step)
}

/// Replace a step
#[utoipa::path(tag = "steps", security(("bearer" = ["integrator"])), params(("pipeline", Path), ("step", Path), Precondition),
    request_body = StepChange,
    responses(
        (status = 200, description = "The step, with the pipeline's ETag.", body = Step),
        (status = 409, description = "A run is unfinished, the name is taken, or the edit changes streams that have sync state."),
    ),
)]
#[put("/v1/pipelines/{pipeline}/steps/{step}")]
async fn replace_step(
    api: Api,
    caller: Caller<Editor>,
    keys: Keys,
    expected: Precondition,
    body: Draft<StepChange>,
) -> ApiResult {
    let change = api.well_formed(&caller, body.0, Part::Step).await?;
    let (pipeline, step) = api.replace_step(&caller, (&keys.0, &keys.1), change, expected).await?;
    reply::tagged_part(&pipeline, &step)
}

/// Remove a step
#[utoipa::path(tag = "steps", security(("bearer" = ["integrator"])), params(("pipeline", Path), ("step", Path), StepRemoval, Precondition), responses(
    (status = 204, description = "It is gone, with any steps in its branches."),
    (status = 409, description = "A run is unfinished, or a job that was to be deleted has another use."),
))]
#[delete("/v1/pipelines/{pipeline}/steps/{step}")]
async fn remove_step(
    api: Api,
    caller: Caller<Editor>,
    keys: Keys,
    expected: Precondition,
    removal: Params<StepRemoval>,
) -> ApiResult {
    reply::no_content(api.remove_step(&caller, (&keys.0, &keys.1), removal.0, expected).await?)
}

/// Move a step within its branch, or to another
#[utoipa::path(tag = "steps", security(("bearer" = ["integrator"])), params(("pipeline", Path), ("step", Path), Precondition),
    request_body = Placement,
    responses(
        (status = 200, description = "The definition, with the pipeline's ETag.", body = Definition),
        (status = 409, description = "A run is unfinished."),
    ),
)]
#[post("/v1/pipelines/{pipeline}/steps/{step}/move")]
async fn move_step(
    api: Api,
    caller: Caller<Editor>,
    keys: Keys,
    expected: Precondition,
    body: Body<Placement>,
) -> ApiResult {
    let pipeline = api.move_step(&caller, (&keys.0, &keys.1), body.0, expected).await?;
    reply::tagged_part(&pipeline, &pipeline.definition)
}

/// Turn an inline step into a saved job
#[utoipa::path(tag = "steps", security(("bearer" = ["integrator"])), params(("pipeline", Path), ("step", Path), Precondition),
    request_body = Naming,
    responses(
        (status = 201, description = "The job, which the step now runs and which has its sync state.", body = SavedJob),
        (status = 409, description = "A run is unfinished, the name is taken, or the step has no job of its own."),
    ),
)]
#[post("/v1/pipelines/{pipeline}/steps/{step}/save-as-job")]
async fn save_step_as_job(
    api: Api,
    caller: Caller<Integrator>,
    keys: Keys,
    expected: Precondition,
    body: Body<Naming>,
) -> ApiResult {
    let job = api.save_step_as_job(&caller, (&keys.0, &keys.1), body.0, expected).await?;
    reply::created(format!("/v1/jobs/{}", job.id), job)
}
