use actix_web::http::header::{CACHE_CONTROL, CONTENT_LENGTH, ContentDisposition};
use actix_web::{HttpMessage, HttpRequest, HttpResponse, web};
use futures_util::TryStreamExt;

use super::prelude::*;
use crate::api::extract::{Both, Keys, Params};
use crate::api::problem::ApiError;
use crate::model::dataset::{
    Dataset, DatasetRow, DatasetSummary, RowQuery, TableDownload, TableFormat, UploadQuery, Uploaded,
};
use crate::model::file_options::{FileFormat, FileReading};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_datasets).service(get_dataset).service(delete_dataset);
    routes.service(upload_table).service(list_rows).service(download_table);
}

/// The bytes of a file.
#[derive(utoipa::ToSchema)]
#[schema(value_type = String, format = Binary)]
struct FileContent(#[expect(dead_code, reason = "it only stands in the contract")] Vec<u8>);

/// List the datasets
#[utoipa::path(tag = "datasets", security(("bearer" = ["viewer"])), params(ListQuery<NameSort>), responses(
    (status = 200, description = "A page of datasets.", body = Page<DatasetSummary>),
))]
#[get("/v1/datasets")]
async fn list_datasets(api: Api, caller: Caller<Viewer>, list: List<NameSort, NoFilter>) -> ApiResult {
    reply::ok(api.list_datasets(&caller, &list.0).await?)
}

/// Describe a dataset
#[utoipa::path(tag = "datasets", security(("bearer" = ["viewer"])), params(("dataset", Path)), responses(
    (status = 200, description = "Its tables, with their keys and original types.", body = Dataset),
    (status = 424, description = "The datasets' storage can't be reached."),
))]
#[get("/v1/datasets/{dataset}")]
async fn get_dataset(api: Api, caller: Caller<Viewer>, key: Key) -> ApiResult {
    let dataset = api.dataset(&caller, &key).await?;
    reply::tagged_part(&dataset.summary, &dataset)
}

/// Delete a dataset
#[utoipa::path(tag = "datasets", security(("bearer" = ["integrator"])), params(("dataset", Path), Precondition), responses(
    (status = 204, description = "It is gone. Reads that are under way still finish."),
    (status = 409, description = "Pipelines or jobs name it, and `used_by` lists them."),
))]
#[delete("/v1/datasets/{dataset}")]
async fn delete_dataset(api: Api, caller: Caller<Integrator>, key: Key, expected: Precondition) -> ApiResult {
    reply::no_content(api.delete_dataset(&caller, &key, expected).await?)
}

/// What the `Content-Type` says, where the query is silent.
fn with_content_type(mut reading: FileReading, request: &HttpRequest) -> ApiResult<FileReading> {
    let Ok(Some(mime)) = request.mime_type() else { return Ok(reading) };
    let format = match mime.subtype().as_str() {
        "form-data" => return Err(ApiError::BadRequest("send the file itself as the body, not a form".into())),
        "csv" => Some(FileFormat::Csv),
        "tab-separated-values" => Some(FileFormat::Tsv),
        "json" | "jsonl" | "x-ndjson" => Some(FileFormat::Json),
        _ => None,
    };
    reading.format = reading.format.or(format);
    reading.encoding = reading.encoding.or(mime.get_param("charset").map(|charset| charset.to_string()));
    Ok(reading)
}

/// Upload a table
///
/// The body is a CSV, JSON, JSON Lines, Parquet or Excel file, plain or compressed with gzip or zstd. A missing
/// dataset is created.
#[utoipa::path(tag = "datasets", security(("bearer" = ["integrator"])),
    params(("dataset", Path), ("table", Path), UploadQuery, FileReading),
    request_body(content((FileContent = "application/octet-stream"), (FileContent = "text/csv"))),
    responses(
        (status = 200, description = "The table as it is now.", body = Uploaded),
        (status = 201, description = "The new table.", body = Uploaded),
        (status = 409, description = "A dump changed the table meanwhile."),
        (status = 422, description = "The file can't be read exactly, and `errors` says where and why."),
        (status = 424, description = "The datasets' storage can't be reached."),
    ),
)]
#[put("/v1/datasets/{dataset}/tables/{table}")]
async fn upload_table(
    api: Api,
    caller: Caller<Integrator>,
    keys: Keys,
    query: Both<UploadQuery, FileReading>,
    request: HttpRequest,
    body: web::Payload,
) -> ApiResult {
    let length = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    let (options, body) = (
        (query.0, with_content_type(query.1, &request)?),
        body.map_err(|error| ApiError::BadRequest(error.to_string())),
    );
    let uploaded = api.upload_table(&caller, (&keys.0, &keys.1), options, (length.unwrap_or(0), body)).await?;
    Ok(if uploaded.is_new { reply::created_at(request.path().to_owned()) } else { HttpResponse::Ok() }.json(uploaded))
}

/// Page through a table's rows
#[utoipa::path(tag = "datasets", security(("bearer" = ["integrator"])), params(("dataset", Path), ("table", Path), RowQuery), responses(
    (status = 200, description = "A page of rows, in the table's order.", body = Page<DatasetRow>),
    (status = 409, description = "The table has changed since the first page."),
    (status = 424, description = "The datasets' storage can't be reached."),
))]
#[get("/v1/datasets/{dataset}/tables/{table}")]
async fn list_rows(api: Api, caller: Caller<Integrator>, keys: Keys, query: Params<RowQuery>) -> ApiResult {
    reply::secret(HttpResponse::Ok(), api.dataset_rows(&caller, &keys.0, &keys.1, &query.0).await?)
}

/// Download a table
#[utoipa::path(tag = "datasets", security(("bearer" = ["integrator"])), params(("dataset", Path), ("table", Path), TableDownload), responses(
    (status = 200, description = "All its rows, from one revision.",
        content((String = "text/csv"), (String = "application/jsonl"), (FileContent = "application/vnd.apache.parquet"))),
    (status = 424, description = "The datasets' storage can't be reached."),
))]
#[get("/v1/datasets/{dataset}/tables/{table}/download")]
async fn download_table(
    api: Api,
    caller: Caller<Integrator>,
    keys: Keys,
    download: Params<TableDownload>,
) -> ApiResult {
    let format = download.0.format;
    let (name, file) = api.download_table(&caller, (&keys.0, &keys.1), download.0).await?;
    let content_type = match format {
        TableFormat::Csv => "text/csv; charset=utf-8",
        TableFormat::Jsonl => "application/jsonl",
        TableFormat::Parquet => "application/vnd.apache.parquet",
    };
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_ .".contains(c), "_");
    let mut response = HttpResponse::Ok();
    response.content_type(content_type).insert_header((CACHE_CONTROL, "no-store"));
    Ok(response
        .insert_header(ContentDisposition::attachment(format!("{name}.{format}")))
        .streaming(file.map_err(ApiError::from)))
}
