//! Every error is rendered here, as an RFC 9457 problem.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::middleware::CURRENT_REQUEST_ID;
use crate::model::account::ResourceLink;
use crate::model::fault::Fault;
use crate::model::sharing::EditLock;
use crate::model::sync_state::StreamChange;
use crate::service::{Conflict, Error};

const PAUSED_RETRY_SECONDS: u32 = 60;

pub type ApiResult<T = HttpResponse> = Result<T, ApiError>;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error(transparent)]
    Service(#[from] Error),
    #[error("{0}")]
    BadRequest(String),
    #[error("the body is larger than {0} bytes")]
    TooLarge(usize),
    #[error("there is nothing at this path; /docs lists what there is")]
    NoRoute,
    /// With the methods that the path has.
    #[error("this path takes only {0}")]
    WrongMethod(String),
}

/// What kind of problem it is. Codes are stable, unlike the wording.
#[derive(Debug, Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ProblemCode {
    BadRequest,
    Unauthenticated,
    InvalidToken,
    InvalidCredentials,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    NameTaken,
    InUse,
    RunInProgress,
    ActiveVersion,
    SyncStateRequired,
    WouldDuplicate,
    RunFinished,
    AlreadyRetried,
    LastAdmin,
    WrongStatus,
    Locked,
    Expired,
    InvalidSignature,
    Paused,
    PreconditionFailed,
    BodyTooLarge,
    ValidationFailed,
    ConnectionFailed,
    TooManyRequests,
    InternalError,
    Unavailable,
}

#[derive(Serialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    #[schema(example = "about:blank")]
    kind: &'static str,
    #[schema(example = "Unprocessable Entity")]
    title: &'static str,
    #[schema(example = 422)]
    status: u16,
    code: ProblemCode,
    detail: String,
    /// The same as the `X-Request-Id` header and the id in the service's log.
    request_id: String,
    /// With `validation_failed`, every fault.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    errors: Vec<Fault>,
    /// With `in_use`, what uses it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    used_by: Vec<ResourceLink>,
    /// With `run_in_progress`, the run in the way, and with `already_retried`, the retry.
    #[serde(skip_serializing_if = "Option::is_none")]
    run_id: Option<Uuid>,
    /// That run's path.
    #[serde(skip_serializing_if = "Option::is_none")]
    run_url: Option<String>,
    /// With `sync_state_required` and `would_duplicate`, the streams concerned.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    streams: Vec<StreamChange>,
    /// With `locked`, who holds the lock.
    #[serde(skip_serializing_if = "Option::is_none")]
    lock: Option<EditLock>,
}

impl ApiError {
    fn class(&self) -> (StatusCode, ProblemCode) {
        use {ProblemCode as Code, StatusCode as Status};
        let error = match self {
            Self::BadRequest(_) => return (Status::BAD_REQUEST, Code::BadRequest),
            Self::TooLarge(_) => return (Status::PAYLOAD_TOO_LARGE, Code::BodyTooLarge),
            Self::NoRoute => return (Status::NOT_FOUND, Code::NotFound),
            Self::WrongMethod(_) => return (Status::METHOD_NOT_ALLOWED, Code::MethodNotAllowed),
            Self::Service(error) => error,
        };
        match error {
            Error::NoToken => (Status::UNAUTHORIZED, Code::Unauthenticated),
            Error::InvalidToken => (Status::UNAUTHORIZED, Code::InvalidToken),
            Error::WrongCredentials => (Status::UNAUTHORIZED, Code::InvalidCredentials),
            Error::Forbidden(_) => (Status::FORBIDDEN, Code::Forbidden),
            Error::NotFound { .. } => (Status::NOT_FOUND, Code::NotFound),
            Error::Conflict(Conflict::NameTaken { .. }) => (Status::CONFLICT, Code::NameTaken),
            Error::Conflict(Conflict::InUse(_)) => (Status::CONFLICT, Code::InUse),
            Error::Conflict(Conflict::RunInProgress(_)) => (Status::CONFLICT, Code::RunInProgress),
            Error::Conflict(Conflict::ActiveVersion) => (Status::CONFLICT, Code::ActiveVersion),
            Error::Conflict(Conflict::SyncStateNeeded(_)) => (Status::CONFLICT, Code::SyncStateRequired),
            Error::Conflict(Conflict::WouldDuplicate(_)) => (Status::CONFLICT, Code::WouldDuplicate),
            Error::Conflict(Conflict::RunFinished) => (Status::CONFLICT, Code::RunFinished),
            Error::Conflict(Conflict::AlreadyRetried(_)) => (Status::CONFLICT, Code::AlreadyRetried),
            Error::Conflict(Conflict::LastAdmin) => (Status::CONFLICT, Code::LastAdmin),
            Error::Conflict(Conflict::WrongStatus(_)) => (Status::CONFLICT, Code::WrongStatus),
            Error::Locked(_) => (Status::LOCKED, Code::Locked),
            Error::NoHook => (Status::NOT_FOUND, Code::NotFound),
            Error::Expired => (Status::GONE, Code::Expired),
            Error::BadSignature(_) => (Status::UNAUTHORIZED, Code::InvalidSignature),
            Error::UploadTooLarge(_) => (Status::PAYLOAD_TOO_LARGE, Code::BodyTooLarge),
            Error::Paused => (Status::SERVICE_UNAVAILABLE, Code::Paused),
            Error::PreconditionFailed => (Status::PRECONDITION_FAILED, Code::PreconditionFailed),
            Error::Invalid(_) => (Status::UNPROCESSABLE_ENTITY, Code::ValidationFailed),
            Error::Connection(_) => (Status::FAILED_DEPENDENCY, Code::ConnectionFailed),
            Error::Throttled { .. } => (Status::TOO_MANY_REQUESTS, Code::TooManyRequests),
            Error::Internal(_) => (Status::INTERNAL_SERVER_ERROR, Code::InternalError),
            Error::Unavailable(_) => (Status::SERVICE_UNAVAILABLE, Code::Unavailable),
        }
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        self.class().0
    }

    fn error_response(&self) -> HttpResponse {
        let (status, code) = self.class();
        let mut response = HttpResponse::build(status);
        let mut problem = Problem {
            kind: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            code,
            detail: self.to_string(),
            request_id: CURRENT_REQUEST_ID.try_get().unwrap_or_default(),
            errors: Vec::new(),
            used_by: Vec::new(),
            run_id: None,
            run_url: None,
            streams: Vec::new(),
            lock: None,
        };
        match self {
            Self::Service(Error::Invalid(faults)) => problem.errors = faults.clone(),
            Self::Service(Error::Conflict(Conflict::RunInProgress(run) | Conflict::AlreadyRetried(run))) => {
                (problem.run_id, problem.run_url) = (Some(*run), Some(format!("/v1/runs/{run}")));
            }
            Self::Service(Error::Conflict(Conflict::SyncStateNeeded(streams) | Conflict::WouldDuplicate(streams))) => {
                problem.streams = streams.clone();
            }
            Self::Service(Error::Conflict(Conflict::InUse(users))) => problem.used_by = users.clone(),
            Self::Service(Error::Internal(cause)) => {
                tracing::error!(cause, "the request failed");
                problem.detail =
                    "something went wrong on our side; the service's log has it under the request id".into();
            }
            Self::Service(Error::Throttled { seconds, .. }) => {
                _ = response.insert_header((header::RETRY_AFTER, *seconds))
            }
            Self::Service(Error::Locked(lock)) => problem.lock = Some((**lock).clone()),
            Self::Service(Error::Paused) => _ = response.insert_header((header::RETRY_AFTER, PAUSED_RETRY_SECONDS)),
            Self::WrongMethod(allowed) => _ = response.insert_header((header::ALLOW, allowed.as_str())),
            _ if status == StatusCode::UNAUTHORIZED => _ = response.insert_header((header::WWW_AUTHENTICATE, "Bearer")),
            _ => {}
        }
        response.content_type("application/problem+json").json(problem)
    }
}
