use super::prelude::*;
use crate::model::account::{AuditEntry, AuditFilter};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_audit_entries);
}

/// List who did what
#[utoipa::path(tag = "audit", security(("bearer" = ["admin"])), params(ListQuery<NewestFirst>, AuditFilter), responses(
    (status = 200, description = "A page of entries. `search` looks at the resource's name.", body = Page<AuditEntry>),
))]
#[get("/v1/audit")]
async fn list_audit_entries(api: Api, caller: Caller<Admin>, list: List<NewestFirst, AuditFilter>) -> ApiResult {
    reply::ok(api.list_audit(&caller, &list.0, &list.1).await?)
}
