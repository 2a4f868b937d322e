use actix_web::{HttpRequest, HttpResponse};

use super::prelude::*;
use crate::api::middleware::bearer;
use crate::model::account::{Login, Logout, Me, NewTicket, PasswordChange, Refresh, Ticket, Tokens};
use crate::service::Origin;

pub fn register(routes: &mut Registry<'_>) {
    routes.service(login).service(refresh).service(logout).service(get_me).service(change_password);
    routes.service(issue_ticket);
}

/// Sign in
#[utoipa::path(tag = "auth", request_body = Login, responses(
    (status = 200, description = "A new session.", body = Tokens),
    (status = 401, description = "The email address or the password is wrong."),
    (status = 403, description = "The user is not a member of that workspace."),
    (status = 429, description = "Too many sign-ins have failed. `Retry-After` says how long to wait."),
))]
#[post("/v1/auth/login")]
async fn login(api: Api, origin: Origin, body: Body<Login>) -> ApiResult {
    reply::secret(HttpResponse::Ok(), api.login(body.0, &origin).await?)
}

/// Trade a refresh token for new tokens
#[utoipa::path(tag = "auth", request_body = Refresh, responses(
    (status = 200, description = "The next tokens of the same session.", body = Tokens),
    (status = 401, description = "The token is unknown, has expired or was used before."),
    (status = 403, description = "The user is not a member of that workspace."),
))]
#[post("/v1/auth/refresh")]
async fn refresh(api: Api, body: Body<Refresh>) -> ApiResult {
    reply::secret(HttpResponse::Ok(), api.refresh(body.0).await?)
}

/// Sign out
#[utoipa::path(tag = "auth", security(("bearer" = ["viewer"])), request_body = Logout, responses(
    (status = 204, description = "The session's access and refresh tokens no longer work."),
))]
#[post("/v1/auth/logout")]
async fn logout(api: Api, caller: Caller<Viewer>, body: Body<Logout>) -> ApiResult {
    reply::no_content(api.logout(&caller, body.0).await?)
}

/// Read the caller's identity, role and workspace
#[utoipa::path(tag = "auth", security(("bearer" = ["viewer"])), responses((status = 200, description = "The caller.", body = Me)))]
#[get("/v1/me")]
async fn get_me(api: Api, caller: Caller<Viewer>) -> ApiResult {
    reply::ok(api.me(&caller).await?)
}

/// Change the caller's password
#[utoipa::path(tag = "auth", security(("bearer" = ["viewer"])), request_body = PasswordChange, responses(
    (status = 200, description = "Every session of the user has ended, and this is a new one.", body = Tokens),
    (status = 429, description = "The current password was wrong too often."),
))]
#[post("/v1/me/password")]
async fn change_password(api: Api, caller: Caller<Viewer>, origin: Origin, body: Body<PasswordChange>) -> ApiResult {
    reply::secret(HttpResponse::Ok(), api.change_password(&caller, body.0, &origin).await?)
}

/// Get a ticket for a download link
#[utoipa::path(tag = "auth", security(("bearer" = ["viewer"])), request_body = NewTicket, responses(
    (status = 200, description = "It opens that one path, as the caller.", body = Ticket),
))]
#[post("/v1/auth/tickets")]
async fn issue_ticket(api: Api, caller: Caller<Viewer>, request: HttpRequest, body: Body<NewTicket>) -> ApiResult {
    reply::secret(HttpResponse::Ok(), api.issue_ticket(&caller, bearer(request.headers()).unwrap_or_default(), body.0)?)
}
