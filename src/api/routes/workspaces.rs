use super::prelude::*;
use crate::model::account::{Workspace, WorkspaceName};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_workspaces).service(create_workspace).service(get_workspace).service(rename_workspace);
}

/// List the caller's workspaces
///
/// A token acts in one of them. Signing in or refreshing with `workspace` switches to another.
#[utoipa::path(tag = "workspaces", security(("bearer" = ["viewer"])), params(ListQuery<NameSort>), responses(
    (status = 200, description = "A page of workspaces.", body = Page<Workspace>),
))]
#[get("/v1/workspaces")]
async fn list_workspaces(api: Api, caller: Caller<Viewer>, list: List<NameSort, NoFilter>) -> ApiResult {
    reply::ok(api.list_workspaces(&caller, &list.0).await?)
}

/// Create a workspace
#[utoipa::path(tag = "workspaces", security(("bearer" = ["admin"])), request_body = WorkspaceName, responses(
    (status = 201, description = "The workspace, with the caller as its admin.", body = Workspace),
    (status = 409, description = "The name is taken."),
))]
#[post("/v1/workspaces")]
async fn create_workspace(api: Api, caller: Caller<Admin>, body: Body<WorkspaceName>) -> ApiResult {
    let workspace = api.create_workspace(&caller, &body.0.name).await?;
    reply::created(format!("/v1/workspaces/{}", workspace.id), workspace)
}

/// Read the workspace that the token acts in
#[utoipa::path(tag = "workspaces", security(("bearer" = ["viewer"])), params(("workspace", Path)), responses(
    (status = 200, description = "The workspace.", body = Workspace),
))]
#[get("/v1/workspaces/{workspace}")]
async fn get_workspace(api: Api, caller: Caller<Viewer>, key: Key) -> ApiResult {
    reply::tagged(api.workspace(&caller, &key).await?)
}

/// Rename the workspace that the token acts in
#[utoipa::path(tag = "workspaces", security(("bearer" = ["admin"])), params(("workspace", Path), Precondition),
    request_body = WorkspaceName,
    responses((status = 200, description = "The workspace.", body = Workspace), (status = 409, description = "The name is taken.")),
)]
#[patch("/v1/workspaces/{workspace}")]
async fn rename_workspace(
    api: Api,
    caller: Caller<Admin>,
    key: Key,
    expected: Precondition,
    body: Body<WorkspaceName>,
) -> ApiResult {
    reply::tagged(api.rename_workspace(&caller, &key, body.0.name, expected).await?)
}
