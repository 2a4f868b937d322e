use super::prelude::*;
use crate::api::contract::components;
use crate::model::component::{Component, ComponentFilter};
use crate::model::table_view::TableSort;
use crate::service;

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_components);
}

/// List the connectors and steps, with their JSON Schemas
#[utoipa::path(tag = "components", security(("bearer" = ["viewer"])), params(ListQuery<TableSort>, ComponentFilter), responses(
    (status = 200, description = "A page of components. `search` looks at the name and the description.", body = Page<Component>),
))]
#[get("/v1/components")]
async fn list_components(_caller: Caller<Viewer>, list: List<TableSort, ComponentFilter>) -> ApiResult {
    let search = list.0.search.as_deref().unwrap_or_default().to_lowercase();
    let is_wanted = |Component { kind, name, description, .. }: &&Component| {
        (list.1.kind.is_empty() || list.1.kind.contains(kind))
            && format!("{name} {description}").to_lowercase().contains(&search)
    };
    let wanted = components().iter().filter(is_wanted).collect();
    reply::ok(service::page_of(wanted, &list.0, |component| format!("{} {}", component.name, component.kind))?)
}
