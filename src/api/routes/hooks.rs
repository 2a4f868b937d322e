use actix_web::{HttpRequest, HttpResponse};

use super::prelude::*;
use crate::api::extract::Keys;
use crate::model::hook::{EndpointChange, NewEndpoint, RevealedEndpoint, SharedEndpoint};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_endpoints).service(create_endpoint).service(get_endpoint).service(update_endpoint);
    routes.service(rotate_endpoint).service(revoke_endpoint);
}

fn with_url(request: &HttpRequest, revealed: RevealedEndpoint) -> RevealedEndpoint {
    RevealedEndpoint {
        url: revealed.token.as_ref().map(|token| reply::own_url(request, &format!("/hooks/{token}"))),
        ..revealed
    }
}

/// List a pipeline's shared endpoints
#[utoipa::path(tag = "endpoints", security(("bearer" = ["viewer"])), params(("pipeline", Path), ListQuery<NameSort>), responses(
    (status = 200, description = "A page of endpoints, without their tokens.", body = Page<SharedEndpoint>),
))]
#[get("/v1/pipelines/{pipeline}/endpoints")]
async fn list_endpoints(api: Api, caller: Caller<Viewer>, key: Key, list: List<NameSort, NoFilter>) -> ApiResult {
    reply::ok(api.list_endpoints(&caller, &key, &list.0).await?)
}

/// Make an endpoint through which anyone with its URL starts the pipeline
#[utoipa::path(tag = "endpoints", security(("bearer" = ["integrator"])), params(("pipeline", Path)), request_body = NewEndpoint, responses(
    (status = 201, description = "The endpoint, with its URL, which is shown only now.", body = RevealedEndpoint),
    (status = 409, description = "The name is taken."),
))]
#[post("/v1/pipelines/{pipeline}/endpoints")]
async fn create_endpoint(
    api: Api,
    caller: Caller<Integrator>,
    key: Key,
    request: HttpRequest,
    body: Body<NewEndpoint>,
) -> ApiResult {
    let created = with_url(&request, api.create_endpoint(&caller, &key, body.0).await?);
    reply::secret(reply::created_at(format!("{}/{}", request.path(), created.endpoint.id)), created)
}

/// Read a shared endpoint
#[utoipa::path(tag = "endpoints", security(("bearer" = ["viewer"])), params(("pipeline", Path), ("endpoint", Path)), responses(
    (status = 200, description = "The endpoint, without its token.", body = SharedEndpoint),
))]
#[get("/v1/pipelines/{pipeline}/endpoints/{endpoint}")]
async fn get_endpoint(api: Api, caller: Caller<Viewer>, keys: Keys) -> ApiResult {
    reply::ok(api.shared_endpoint(&caller, &keys.0, &keys.1).await?)
}

/// Change a shared endpoint, and keep its token
#[utoipa::path(tag = "endpoints", security(("bearer" = ["integrator"])), params(("pipeline", Path), ("endpoint", Path)), request_body = EndpointChange, responses(
    (status = 200, description = "The endpoint.", body = RevealedEndpoint),
    (status = 409, description = "The name is taken."),
))]
#[patch("/v1/pipelines/{pipeline}/endpoints/{endpoint}")]
async fn update_endpoint(api: Api, caller: Caller<Integrator>, keys: Keys, body: Body<EndpointChange>) -> ApiResult {
    reply::secret(HttpResponse::Ok(), api.update_endpoint(&caller, &keys.0, &keys.1, body.0).await?)
}

/// Give a shared endpoint a new token
#[utoipa::path(tag = "endpoints", security(("bearer" = ["integrator"])), params(("pipeline", Path), ("endpoint", Path)), responses(
    (status = 200, description = "The endpoint, with its new URL. The old one has stopped working.", body = RevealedEndpoint),
))]
#[post("/v1/pipelines/{pipeline}/endpoints/{endpoint}/rotate")]
async fn rotate_endpoint(api: Api, caller: Caller<Integrator>, keys: Keys, request: HttpRequest) -> ApiResult {
    reply::secret(HttpResponse::Ok(), with_url(&request, api.rotate_endpoint(&caller, &keys.0, &keys.1).await?))
}

/// Revoke a shared endpoint
#[utoipa::path(tag = "endpoints", security(("bearer" = ["integrator"])), params(("pipeline", Path), ("endpoint", Path)), responses(
    (status = 204, description = "It is gone. The calls that it has accepted still run."),
))]
#[delete("/v1/pipelines/{pipeline}/endpoints/{endpoint}")]
async fn revoke_endpoint(api: Api, caller: Caller<Integrator>, keys: Keys) -> ApiResult {
    reply::no_content(api.revoke_endpoint(&caller, &keys.0, &keys.1).await?)
}
