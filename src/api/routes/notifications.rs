use actix_web::HttpResponse;

use super::prelude::*;
use crate::model::notification::{Delivery, DeliveryFilter, MailSettings, Notifications, TestReport};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(get_mail_settings).service(set_mail_settings).service(test_mail_settings);
    routes.service(get_notifications).service(set_notifications).service(test_notifications).service(list_deliveries);
}

/// Read the workspace's mail settings
#[utoipa::path(tag = "notifications", security(("bearer" = ["admin"])), responses(
    (status = 200, description = "The settings, without the password.", body = MailSettings),
))]
#[get("/v1/settings/notifications")]
async fn get_mail_settings(api: Api, caller: Caller<Admin>) -> ApiResult {
    reply::ok(api.mail_settings(&caller).await?)
}

/// Set the mail server and the recipients that the workspace's pipelines can switch on
#[utoipa::path(tag = "notifications", security(("bearer" = ["admin"])), request_body = MailSettings, responses(
    (status = 200, description = "The settings, without the password.", body = MailSettings),
))]
#[put("/v1/settings/notifications")]
async fn set_mail_settings(api: Api, caller: Caller<Admin>, body: Body<MailSettings>) -> ApiResult {
    reply::ok(api.set_mail_settings(&caller, body.0).await?)
}

/// Send a test mail with the workspace's settings
#[utoipa::path(tag = "notifications", security(("bearer" = ["admin"])), responses(
    (status = 200, description = "Whether the server took it.", body = TestReport),
))]
#[post("/v1/settings/notifications/test")]
async fn test_mail_settings(api: Api, caller: Caller<Admin>) -> ApiResult {
    reply::ok(api.test_mail_settings(&caller).await?)
}

/// Read who is told of a pipeline's runs
#[utoipa::path(tag = "notifications", security(("bearer" = ["integrator"])), params(("pipeline", Path)), responses(
    (status = 200, description = "The settings, without their secrets.", body = Notifications),
))]
#[get("/v1/pipelines/{pipeline}/notifications")]
async fn get_notifications(api: Api, caller: Caller<Integrator>, key: Key) -> ApiResult {
    reply::ok(api.notifications(&caller, &key).await?)
}

/// Set who is told of a pipeline's runs
#[utoipa::path(tag = "notifications", security(("bearer" = ["integrator"])), params(("pipeline", Path)), request_body = Notifications, responses(
    (status = 200, description = "The settings. A webhook has its `secret` only if that was made just now.", body = Notifications),
))]
#[put("/v1/pipelines/{pipeline}/notifications")]
async fn set_notifications(api: Api, caller: Caller<Integrator>, key: Key, body: Body<Notifications>) -> ApiResult {
    reply::secret(HttpResponse::Ok(), api.set_notifications(&caller, &key, body.0).await?)
}

/// Send a test to a pipeline's email and webhooks
#[utoipa::path(tag = "notifications", security(("bearer" = ["integrator"])), params(("pipeline", Path)), responses(
    (status = 200, description = "Whether each got through.", body = TestReport),
    (status = 409, description = "It has none."),
))]
#[post("/v1/pipelines/{pipeline}/notifications/test")]
async fn test_notifications(api: Api, caller: Caller<Integrator>, key: Key) -> ApiResult {
    reply::ok(api.test_notifications(&caller, &key).await?)
}

/// List a pipeline's notifications, with their attempts
#[utoipa::path(tag = "notifications", security(("bearer" = ["integrator"])), params(("pipeline", Path), ListQuery<NewestFirst>, DeliveryFilter), responses(
    (status = 200, description = "A page of deliveries. `search` looks at the notice.", body = Page<Delivery>),
))]
#[get("/v1/pipelines/{pipeline}/notifications/deliveries")]
async fn list_deliveries(
    api: Api,
    caller: Caller<Integrator>,
    key: Key,
    list: List<NewestFirst, DeliveryFilter>,
) -> ApiResult {
    reply::ok(api.list_deliveries(&caller, &key, &list.0, &list.1).await?)
}
