//! The OpenAPI document. utoipa generates it from the routes, and two passes finish it.

mod components;
mod operations;
mod schemas;

use std::sync::LazyLock;

use serde_json::{Value, json};
use utoipa::OpenApi;

pub(super) use self::components::components;
use super::problem::Problem;
use super::routes;
use crate::model::dataset::TableFormat;
use crate::model::job::JobType;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Acequia",
        description = "A headless data-pipeline service. Sign in with `POST /v1/auth/login`, then send the access token, \
            or an API key, as a bearer token. Each operation's security requirement names the least role that it needs. \
            A share of a pipeline can stand in for that role."
    ),
    components(schemas(Problem, JobType, TableFormat))
)]
struct Frame;

static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let mut generated = Frame::openapi();
    routes::register(&mut routes::Registry::Contract(&mut generated));
    let mut document = json!(generated);
    document["components"]["securitySchemes"] = json!({"bearer": {"type": "http", "scheme": "bearer"}});
    operations::finish(&mut document);
    schemas::finish(&mut document);
    document
});

pub fn document() -> &'static Value {
    &DOCUMENT
}

pub fn text() -> &'static str {
    static TEXT: LazyLock<String> = LazyLock::new(|| format!("{:#}\n", document()));
    &TEXT
}

/// The schema that a `$ref` leads to, or the schema itself.
pub(super) fn resolve<'a>(document: &'a Value, schema: &'a Value) -> &'a Value {
    schema["$ref"].as_str().and_then(|reference| document.pointer(reference.trim_start_matches('#'))).unwrap_or(schema)
}

fn entries(value: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    value.as_object_mut().into_iter().flatten()
}
