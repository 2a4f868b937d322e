use super::prelude::*;
use crate::model::job::{JobChange, JobFilter, JobUser, Naming, NewJob, SavedJob};
use crate::model::pipeline::Pipeline;

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_jobs).service(create_job).service(get_job).service(replace_job).service(rename_job);
    routes.service(delete_job).service(list_job_pipelines).service(make_job_pipeline);
}

/// List the saved jobs
#[utoipa::path(tag = "jobs", security(("bearer" = ["viewer"])), params(ListQuery<NameSort>, JobFilter), responses(
    (status = 200, description = "A page of jobs.", body = Page<SavedJob>),
))]
#[get("/v1/jobs")]
async fn list_jobs(api: Api, caller: Caller<Viewer>, list: List<NameSort, JobFilter>) -> ApiResult {
    reply::ok(api.list_jobs(&caller, &list.0, &list.1).await?)
}

/// Save a job under a name
#[utoipa::path(tag = "jobs", security(("bearer" = ["integrator"])), request_body = NewJob, responses(
    (status = 201, description = "The job.", body = SavedJob),
    (status = 409, description = "The name is taken."),
))]
#[post("/v1/jobs")]
async fn create_job(api: Api, caller: Caller<Integrator>, body: Draft<NewJob>) -> ApiResult {
    let job = api.create_job(&caller, api.well_formed(&caller, body.0, Part::Step).await?).await?;
    reply::created(format!("/v1/jobs/{}", job.id), job)
}

/// Read a saved job
#[utoipa::path(tag = "jobs", security(("bearer" = ["viewer"])), params(("job", Path)), responses(
    (status = 200, description = "The job.", body = SavedJob),
))]
#[get("/v1/jobs/{job}")]
async fn get_job(api: Api, caller: Caller<Viewer>, key: Key) -> ApiResult {
    reply::tagged(api.job(&caller, &key).await?)
}

/// Replace a saved job
///
/// The change reaches every pipeline that uses it, and each of those must stay valid.
#[utoipa::path(tag = "jobs", security(("bearer" = ["integrator"])), params(("job", Path), Precondition), request_body = JobChange, responses(
    (status = 200, description = "The job.", body = SavedJob),
    (status = 409, description = "It or one of its pipelines has an unfinished run, the edit changes streams that have sync state, or it can't have the new name."),
))]
#[put("/v1/jobs/{job}")]
async fn replace_job(
    api: Api,
    caller: Caller<Integrator>,
    key: Key,
    expected: Precondition,
    body: Draft<JobChange>,
) -> ApiResult {
    reply::tagged(api.replace_job(&caller, &key, api.well_formed(&caller, body.0, Part::Step).await?, expected).await?)
}

/// Rename or describe a saved job
#[utoipa::path(tag = "jobs", security(("bearer" = ["integrator"])), params(("job", Path), Precondition), request_body = Naming, responses(
    (status = 200, description = "The job.", body = SavedJob),
    (status = 409, description = "The name is taken, or a pipeline uses the job under its old one."),
))]
#[patch("/v1/jobs/{job}")]
async fn rename_job(
    api: Api,
    caller: Caller<Integrator>,
    key: Key,
    expected: Precondition,
    body: Body<Naming>,
) -> ApiResult {
    reply::tagged(api.rename_job(&caller, &key, body.0, expected).await?)
}

/// Delete a saved job with its sync state and runs
#[utoipa::path(tag = "jobs", security(("bearer" = ["integrator"])), params(("job", Path), Precondition), responses(
    (status = 204, description = "It is gone."),
    (status = 409, description = "A pipeline uses it, or it has an unfinished run."),
))]
#[delete("/v1/jobs/{job}")]
async fn delete_job(api: Api, caller: Caller<Integrator>, key: Key, expected: Precondition) -> ApiResult {
    reply::no_content(api.delete_job(&caller, &key, expected).await?)
}

/// List the pipelines that use a saved job
#[utoipa::path(tag = "jobs", security(("bearer" = ["viewer"])), params(("job", Path), ListQuery<NameSort>), responses(
    (status = 200, description = "A page of pipelines.", body = Page<JobUser>),
))]
#[get("/v1/jobs/{job}/pipelines")]
async fn list_job_pipelines(api: Api, caller: Caller<Viewer>, key: Key, list: List<NameSort, NoFilter>) -> ApiResult {
    reply::ok(api.list_job_users(&caller, &key, &list.0).await?)
}

/// Turn a saved job into a pipeline
#[utoipa::path(tag = "jobs", security(("bearer" = ["integrator"])), params(("job", Path)), request_body = Naming, responses(
    (status = 201, description = "A draft whose one step runs the job. It declares the variables that the job needs.", body = Pipeline),
    (status = 409, description = "The name is taken."),
))]
#[post("/v1/jobs/{job}/pipelines")]
async fn make_job_pipeline(api: Api, caller: Caller<Integrator>, key: Key, body: Body<Naming>) -> ApiResult {
    let pipeline = api.job_to_pipeline(&caller, &key, body.0).await?;
    reply::created(format!("/v1/pipelines/{}", pipeline.summary.id), pipeline)
}
