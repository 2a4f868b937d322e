use super::prelude::*;
use crate::model::account::{Member, MemberChange, NewMember, RoleFilter};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_members).service(add_member).service(get_member).service(update_member).service(remove_member);
}

/// List the members
#[utoipa::path(tag = "members", security(("bearer" = ["admin"])), params(ListQuery<NameSort>, RoleFilter), responses(
    (status = 200, description = "A page of members. Their name is their email address.", body = Page<Member>),
))]
#[get("/v1/members")]
async fn list_members(api: Api, caller: Caller<Admin>, list: List<NameSort, RoleFilter>) -> ApiResult {
    reply::ok(api.list_members(&caller, &list.0, &list.1).await?)
}

/// Add a member
#[utoipa::path(tag = "members", security(("bearer" = ["admin"])), request_body = NewMember, responses(
    (status = 201, description = "The member.", body = Member),
    (status = 409, description = "They are a member already."),
))]
#[post("/v1/members")]
async fn add_member(api: Api, caller: Caller<Admin>, body: Body<NewMember>) -> ApiResult {
    let member = api.add_member(&caller, body.0).await?;
    reply::created(format!("/v1/members/{}", member.id), member)
}

/// Read a member
#[utoipa::path(tag = "members", security(("bearer" = ["admin"])), params(("member", Path)), responses(
    (status = 200, description = "The member.", body = Member),
))]
#[get("/v1/members/{member}")]
async fn get_member(api: Api, caller: Caller<Admin>, key: Key) -> ApiResult {
    reply::tagged(api.member(&caller, &key).await?)
}

/// Change a member's role
#[utoipa::path(tag = "members", security(("bearer" = ["admin"])), params(("member", Path), Precondition),
    request_body = MemberChange,
    responses(
        (status = 200, description = "The member. The role holds from their next request on.", body = Member),
        (status = 409, description = "They are the last admin."),
    ),
)]
#[patch("/v1/members/{member}")]
async fn update_member(
    api: Api,
    caller: Caller<Admin>,
    key: Key,
    expected: Precondition,
    body: Body<MemberChange>,
) -> ApiResult {
    reply::tagged(api.change_role(&caller, &key, body.0.role, expected).await?)
}

/// Remove a member
#[utoipa::path(tag = "members", security(("bearer" = ["admin"])), params(("member", Path), Precondition), responses(
    (status = 204, description = "Their tokens for this workspace no longer work."),
    (status = 409, description = "They are the last admin."),
))]
#[delete("/v1/members/{member}")]
async fn remove_member(api: Api, caller: Caller<Admin>, key: Key, expected: Precondition) -> ApiResult {
    reply::no_content(api.remove_member(&caller, &key, expected).await?)
}
