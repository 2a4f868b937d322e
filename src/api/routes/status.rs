use actix_web::HttpResponse;
use serde::Serialize;
use utoipa::ToSchema;

use super::prelude::*;
use crate::api::contract;

pub fn register(routes: &mut Registry<'_>) {
    routes.service(get_health).service(get_readiness).service(get_contract);
}

#[derive(Serialize, ToSchema)]
struct Health {
    #[schema(example = "ok")]
    status: &'static str,
    /// The service's version.
    version: &'static str,
}

const HEALTHY: Health = Health { status: "ok", version: env!("CARGO_PKG_VERSION") };

/// Tell whether the process is alive
#[utoipa::path(tag = "status", responses((status = 200, description = "It is.", body = Health)))]
#[get("/health")]
async fn get_health() -> ApiResult {
    reply::ok(HEALTHY)
}

/// Tell whether the process should be sent requests
#[utoipa::path(tag = "status", responses(
    (status = 200, description = "It should.", body = Health),
    (status = 503, description = "It is stopping, or its own database does not answer."),
))]
#[get("/ready")]
async fn get_readiness(api: Api) -> ApiResult {
    api.check_ready().await?;
    reply::ok(HEALTHY)
}

/// Read this contract
#[utoipa::path(tag = "status", responses((status = 200, description = "An OpenAPI 3.1 document.", body = Object)))]
#[get("/openapi.json")]
async fn get_contract() -> HttpResponse {
    HttpResponse::Ok().content_type("application/json").body(contract::text())
}
