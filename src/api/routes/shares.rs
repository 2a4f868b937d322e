use actix_web::HttpResponse;

use super::prelude::*;
use crate::api::extract::Keys;
use crate::model::sharing::{LockRequest, LockState, NewShare, Share};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_shares).service(share_pipeline).service(unshare_pipeline);
    routes.service(get_lock).service(take_lock).service(release_lock);
}

/// List who a pipeline is shared with
#[utoipa::path(tag = "sharing", security(("bearer" = ["viewer"])), params(("pipeline", Path), ListQuery<NameSort>), responses(
    (status = 200, description = "A page of shares.", body = Page<Share>),
))]
#[get("/v1/pipelines/{pipeline}/shares")]
async fn list_shares(api: Api, caller: Caller<Viewer>, key: Key, list: List<NameSort, NoFilter>) -> ApiResult {
    reply::ok(api.list_shares(&caller, &key, &list.0).await?)
}

/// Share a pipeline with a member, as its owner or an admin
#[utoipa::path(tag = "sharing", security(("bearer" = ["integrator"])), params(("pipeline", Path)), request_body = NewShare, responses(
    (status = 201, description = "The share, in place of any that the member had.", body = Share),
))]
#[post("/v1/pipelines/{pipeline}/shares")]
async fn share_pipeline(api: Api, caller: Caller<Integrator>, key: Key, body: Body<NewShare>) -> ApiResult {
    Ok(HttpResponse::Created().json(api.share_pipeline(&caller, &key, body.0).await?))
}

/// End a member's share
#[utoipa::path(tag = "sharing", security(("bearer" = ["integrator"])), params(("pipeline", Path), ("member", Path)), responses(
    (status = 204, description = "It has ended."),
))]
#[delete("/v1/pipelines/{pipeline}/shares/{member}")]
async fn unshare_pipeline(api: Api, caller: Caller<Integrator>, keys: Keys) -> ApiResult {
    reply::no_content(api.unshare_pipeline(&caller, &keys.0, &keys.1).await?)
}

/// See who holds a pipeline's edit lock
#[utoipa::path(tag = "sharing", security(("bearer" = ["viewer"])), params(("pipeline", Path)), responses(
    (status = 200, description = "The lock, if it is held.", body = LockState),
))]
#[get("/v1/pipelines/{pipeline}/lock")]
async fn get_lock(api: Api, caller: Caller<Viewer>, key: Key) -> ApiResult {
    reply::ok(api.edit_lock(&caller, &key).await?)
}

/// Take or renew a pipeline's edit lock
#[utoipa::path(tag = "sharing", security(("bearer" = ["integrator"])), params(("pipeline", Path)), request_body = LockRequest, responses(
    (status = 200, description = "The lock. Until it expires, others' edits get 423.", body = LockState),
))]
#[post("/v1/pipelines/{pipeline}/lock")]
async fn take_lock(api: Api, caller: Caller<Editor>, key: Key, body: Body<LockRequest>) -> ApiResult {
    reply::ok(api.take_edit_lock(&caller, &key, body.0).await?)
}

/// Release a pipeline's edit lock or, as an admin, break it
#[utoipa::path(tag = "sharing", security(("bearer" = ["integrator"])), params(("pipeline", Path)), responses(
    (status = 204, description = "Nobody holds it."),
))]
#[delete("/v1/pipelines/{pipeline}/lock")]
async fn release_lock(api: Api, caller: Caller<Editor>, key: Key) -> ApiResult {
    reply::no_content(api.release_edit_lock(&caller, &key).await?)
}
