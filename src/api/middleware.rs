use std::time::Instant;

use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::Method;
use actix_web::http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use actix_web::middleware::Next;
use actix_web::{HttpMessage, HttpRequest, web};
use percent_encoding::percent_decode_str;
use tracing::Instrument;
use uuid::Uuid;

use super::problem::ApiError;
use crate::model::account::ResourceKind;
use crate::service::{self, Origin, Principal, Service};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_REQUEST_ID_BYTES: usize = 128;

tokio::task_local! {
    /// Errors are rendered without their request, and still need its id.
    pub static CURRENT_REQUEST_ID: String;
}

/// Authenticates before any extractor runs, so that a 401 or 403 always comes before a complaint about the body.
pub async fn trace_and_authenticate(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> actix_web::Result<ServiceResponse<BoxBody>> {
    let is_safe =
        |id: &&str| (1..=MAX_REQUEST_ID_BYTES).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic());
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()).filter(is_safe);
    let request_id = given.map_or_else(|| Uuid::now_v7().to_string(), str::to_owned);
    let span = tracing::info_span!("request", id = request_id, method = %request.method(), path = without_token(request.path()));
    let address = request.peer_addr().map(|peer| peer.ip().to_string()).unwrap_or_default();
    let origin = Origin { address, request_id: request_id.clone() };

    let answer = async {
        let started = Instant::now();
        let mut response = if request.uri().to_string().contains("%00") {
            request.error_response(ApiError::BadRequest("the URL holds U+0000".into()))
        } else {
            let principal = authenticate(&request, &origin).await;
            request.extensions_mut().insert(principal);
            request.extensions_mut().insert(origin.clone());
            next.call(request).await?.map_into_boxed_body()
        };
        response.headers_mut().insert(REQUEST_ID, HeaderValue::from_str(&origin.request_id)?);
        tracing::info!(status = response.status().as_u16(), elapsed = ?started.elapsed(), "answered");
        Ok(response)
    };
    CURRENT_REQUEST_ID.scope(request_id, answer).instrument(span).await
}

/// A mistyped path may hold a good token too.
fn without_token(path: &str) -> &str {
    if path.contains("hook_") || path.contains("hooks/") { "/hooks/…" } else { path }
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// From the bearer header, or from a ticket.
pub fn token(service: &Service, request: &HttpRequest) -> service::Result<String> {
    if let Some(token) = bearer(request.headers()) {
        return Ok(token.to_owned());
    }
    match url::form_urlencoded::parse(request.query_string().as_bytes()).find(|(name, _)| name == "ticket") {
        Some((_, ticket)) if request.method() == Method::GET => service.redeem_ticket(&ticket, request.path()),
        _ => Err(service::Error::NoToken),
    }
}

async fn authenticate(request: &ServiceRequest, origin: &Origin) -> service::Result<Principal> {
    let service = request.app_data::<web::Data<Service>>().ok_or(service::Error::NoToken)?;
    let caller = service.authenticate(&token(service, request.request())?, origin).await?;
    let (kind, key) = match request.path().split('/').collect::<Vec<_>>()[..] {
        _ if request.method() == Method::GET => return Ok(caller),
        ["", "v1", "pipelines", key, ..] => (ResourceKind::Pipeline, key),
        ["", "v1", "runs", key, ..] => (ResourceKind::Run, key),
        _ => return Ok(caller),
    };
    service.with_share(caller, kind, &percent_decode_str(key).decode_utf8_lossy()).await
}
