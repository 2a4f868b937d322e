use super::prelude::*;
use crate::model::account::{ApiKey, CreatedApiKey, NewApiKey, RoleFilter};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_api_keys).service(create_api_key).service(get_api_key).service(revoke_api_key);
}

/// List the API keys
#[utoipa::path(tag = "api-keys", security(("bearer" = ["admin"])), params(ListQuery<NameSort>, RoleFilter), responses(
    (status = 200, description = "A page of keys, without their secrets.", body = Page<ApiKey>),
))]
#[get("/v1/api-keys")]
async fn list_api_keys(api: Api, caller: Caller<Admin>, list: List<NameSort, RoleFilter>) -> ApiResult {
    reply::ok(api.list_api_keys(&caller, &list.0, &list.1).await?)
}

/// Create an API key for a machine
#[utoipa::path(tag = "api-keys", security(("bearer" = ["admin"])), request_body = NewApiKey, responses(
    (status = 201, description = "The key, with its secret for this once.", body = CreatedApiKey),
    (status = 409, description = "The name is taken."),
))]
#[post("/v1/api-keys")]
async fn create_api_key(api: Api, caller: Caller<Admin>, body: Body<NewApiKey>) -> ApiResult {
    let created = api.create_api_key(&caller, body.0).await?;
    reply::secret(reply::created_at(format!("/v1/api-keys/{}", created.details.id)), created)
}

/// Read an API key
#[utoipa::path(tag = "api-keys", security(("bearer" = ["admin"])), params(("key", Path)), responses(
    (status = 200, description = "The key, without its secret.", body = ApiKey),
))]
#[get("/v1/api-keys/{key}")]
async fn get_api_key(api: Api, caller: Caller<Admin>, key: Key) -> ApiResult {
    reply::ok(api.api_key(&caller, &key).await?)
}

/// Revoke an API key
#[utoipa::path(tag = "api-keys", security(("bearer" = ["admin"])), params(("key", Path)), responses(
    (status = 204, description = "The key no longer works."),
))]
#[delete("/v1/api-keys/{key}")]
async fn revoke_api_key(api: Api, caller: Caller<Admin>, key: Key) -> ApiResult {
    reply::no_content(api.revoke_api_key(&caller, &key).await?)
}
