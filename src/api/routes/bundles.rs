use actix_web::HttpResponse;
use actix_web::http::header::ContentDisposition;

use super::prelude::*;
use crate::api::body::File;
use crate::api::extract::Params;
use crate::model::bundle::{ExportQuery, FileFormat, ImportQuery, PipelineFile};
use crate::model::pipeline::Pipeline;
use crate::service::Error;

pub fn register(routes: &mut Registry<'_>) {
    routes.service(import_pipeline).service(export_pipeline);
}

/// Export a pipeline with its saved jobs
#[utoipa::path(tag = "pipelines", security(("bearer" = ["viewer"])), params(("pipeline", Path), ExportQuery), responses(
    (status = 200, description = "One file, without secrets.", content((PipelineFile = "application/json"), (PipelineFile = "application/yaml"))),
))]
#[get("/v1/pipelines/{pipeline}/export")]
async fn export_pipeline(api: Api, caller: Caller<Viewer>, key: Key, query: Params<ExportQuery>) -> ApiResult {
    let (file, format) = (api.export_pipeline(&caller, &key, query.0.version).await?, query.0.format);
    let content = serde_json::json!(file);
    let text = match format {
        FileFormat::Json => format!("{content:#}\n"),
        FileFormat::Yaml => serde_saphyr::to_string(&content).map_err(|error| Error::Internal(error.to_string()))?,
    };
    let name = file.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    let disposition = ContentDisposition::attachment(format!("{name}.{format}"));
    Ok(HttpResponse::Ok().content_type(format!("application/{format}")).insert_header(disposition).body(text))
}

/// Make a draft from an exported file
///
/// A 422 lists every connection and job that is missing. Nothing changes unless all of it can be made.
#[utoipa::path(tag = "pipelines", security(("bearer" = ["integrator"])), params(ImportQuery),
    request_body(content((PipelineFile = "application/json"), (PipelineFile = "application/yaml"))),
    responses((status = 201, description = "A draft at version 1.", body = Pipeline), (status = 409, description = "The name is taken.")),
)]
#[post("/v1/pipelines/import")]
async fn import_pipeline(
    api: Api,
    caller: Caller<Integrator>,
    query: Params<ImportQuery>,
    body: File<PipelineFile>,
) -> ApiResult {
    let pipeline = api.import_pipeline(&caller, body.0, query.0).await?;
    reply::created(format!("/v1/pipelines/{}", pipeline.summary.id), pipeline)
}
