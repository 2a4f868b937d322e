//! What handlers take from a request's head. Queries are checked against the contract before they are read.

use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::http::header::IF_MATCH;
use actix_web::{FromRequest, HttpMessage, HttpRequest, web};
use serde::de::DeserializeOwned;
use serde_json::Value;
use utoipa::IntoParams;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{ObjectBuilder, Required, Type};

use super::problem::{ApiError, ApiResult};
use super::shape::Shape;
use crate::model::fault::Fault;
use crate::model::list::ListQuery;
use crate::service::{self, Caller, Error, Origin, Precondition, Principal, Rank, Service};

pub type Api = web::Data<Service>;
/// An id or a name in the path.
pub type Key = web::Path<String>;
/// A resource in the path, and one inside it.
pub type Keys = web::Path<(String, String)>;

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

/// Implements `FromRequest` for what needs only the request's head.
macro_rules! from_head {
    ([$($generics:tt)*] $type:ty, $request:ident => $body:expr) => {
        impl<$($generics)*> FromRequest for $type {
            type Error = ApiError;
            type Future = Ready<ApiResult<Self>>;

            fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
                let extract = |$request: &HttpRequest| -> ApiResult<Self> { $body };
                ready(extract(request))
            }
        }
    };
}

from_head!([R: Rank] Caller<R>, request => {
    let principal = request.extensions().get::<service::Result<Principal>>().cloned();
    Ok(principal.unwrap_or(Err(Error::NoToken))?.authorize()?)
});

from_head!([] Origin, request => {
    Ok(request.extensions().get::<Origin>().cloned().ok_or_else(|| Error::Internal("the request has no origin".into()))?)
});

// Proxies that compress weaken tags, and people leave the quotes out. Neither changes which revision is meant.
from_head!([] Precondition, request => {
    let lists: Vec<_> = request.headers().get_all(IF_MATCH).map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
    let bare = |tag: &str| tag.trim().trim_start_matches("W/").trim_matches('"').to_owned();
    let tags: Vec<_> = lists.iter().flat_map(|list| list.split(',')).map(bare).collect();
    Ok(if tags.is_empty() || tags == ["*"] { Precondition::None } else { Precondition::OneOf(tags) })
});

pub struct IdempotencyKey(pub Option<String>);

from_head!([] IdempotencyKey, request => {
    let Some(header) = request.headers().get("idempotency-key") else { return Ok(Self(None)) };
    let key = header.to_str().ok().filter(|key| (1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()));
    let rule = || ApiError::BadRequest(format!("Idempotency-Key must be 1 to {MAX_IDEMPOTENCY_KEY_BYTES} ASCII characters"));
    Ok(Self(Some(key.ok_or_else(rule)?.to_owned())))
});

fn header_parameter(name: &str, description: &str) -> Vec<Parameter> {
    let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Header).required(Required::False);
    vec![parameter.description(Some(description)).schema(Some(ObjectBuilder::new().schema_type(Type::String))).build()]
}

impl IntoParams for Precondition {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        header_parameter("If-Match", "The `ETag` that was read. The edit is refused if the resource has changed since.")
    }
}

impl IntoParams for IdempotencyKey {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        header_parameter(
            "Idempotency-Key",
            "A repeat with the same key starts nothing, and answers with the first run.",
        )
    }
}

pub fn read<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    T::deserialize(value).map_err(|error| Fault::new("", error.to_string()))
}

pub struct Params<T>(pub T);

from_head!([T: IntoParams + DeserializeOwned + 'static] Params<T>, request => {
    let values = Shape::of_query::<T>(|| T::into_params(|| None))?.read_query(request.query_string())?;
    Ok(Self(read(&values).map_err(Error::from)?))
});

/// Two sets of parameters from one query.
pub struct Both<A, B>(pub A, pub B);
/// A list's paging and its filter.
pub type List<K, F> = Both<ListQuery<K>, F>;

from_head!([A: IntoParams + DeserializeOwned + 'static, B: IntoParams + DeserializeOwned + 'static] Both<A, B>, request => {
    let parameters = || [A::into_params(|| None), B::into_params(|| None)].concat();
    let values = Shape::of_query::<Self>(parameters)?.read_query(request.query_string())?;
    Ok(Self(read(&values).map_err(Error::from)?, read(&values).map_err(Error::from)?))
});

pub struct LastEventId(pub Option<u64>);

from_head!([] LastEventId, request => {
    let id = request.headers().get("last-event-id").filter(|id| !id.is_empty());
    let unknown = || ApiError::BadRequest("Last-Event-ID must be the id of an event, which is a number".into());
    Ok(Self(id.map(|id| id.to_str().ok().and_then(|id| id.parse().ok()).ok_or_else(unknown)).transpose()?))
});

impl IntoParams for LastEventId {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        header_parameter("Last-Event-ID", "The log goes on after the event with this id.")
    }
}
