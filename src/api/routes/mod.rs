//! One file for each resource. A route and its entry in the contract are registered in one step.

mod api_keys;
mod aside_rows;
mod audit;
mod auth;
mod bundles;
mod components;
mod connections;
mod datasets;
mod events;
mod history;
mod hook_calls;
mod hooks;
mod jobs;
mod members;
mod notifications;
mod pipelines;
mod registry;
mod runs;
mod schedules;
mod shares;
mod status;
mod steps;
mod sync_state;
mod versions;
mod workspaces;

use actix_web::dev::ResourceDef;
use actix_web::{HttpRequest, Responder, web};

pub use self::registry::Registry;
use super::contract;
use super::problem::{ApiError, ApiResult};

/// What every route file uses.
mod prelude {
    pub use actix_web::{delete, get, patch, post, put};

    pub use super::Registry;
    pub use crate::api::body::{Body, Draft};
    pub use crate::api::extract::{Api, Key, List};
    pub use crate::api::problem::ApiResult;
    pub(in crate::api) use crate::api::reply;
    pub use crate::model::list::{ListQuery, NameSort, NewestFirst, NoFilter, Page};
    pub use crate::service::{Admin, Caller, Editor, Integrator, Owner, Part, Pauser, Precondition, Runner, Viewer};
}

pub fn register(routes: &mut Registry<'_>) {
    let resources = [
        status::register,
        auth::register,
        workspaces::register,
        members::register,
        api_keys::register,
        audit::register,
        components::register,
        connections::register,
        datasets::register,
        jobs::register,
        bundles::register,
        pipelines::register,
        steps::register,
        versions::register,
        sync_state::register,
        schedules::register,
        hooks::register,
        hook_calls::register,
        shares::register,
        notifications::register,
        history::register,
        runs::register,
        events::register,
        aside_rows::register,
    ];
    resources.iter().for_each(|register| register(routes));
}

pub async fn docs_index() -> impl Responder {
    web::Redirect::to("docs/")
}

pub async fn unknown(request: HttpRequest) -> ApiResult {
    let paths = contract::document()["paths"].as_object().into_iter().flatten();
    let matching = paths.filter(|(pattern, _)| ResourceDef::new(pattern.as_str()).is_match(request.path()));
    let methods: Vec<_> =
        matching.filter_map(|(_, item)| item.as_object()).flatten().map(|(method, _)| method.to_uppercase()).collect();
    Err(if methods.is_empty() { ApiError::NoRoute } else { ApiError::WrongMethod(methods.join(", ")) })
}
