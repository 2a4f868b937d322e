//! Request bodies. They are checked against the contract before they are read.

use actix_web::dev::Payload;
use actix_web::{FromRequest, HttpRequest, web};
use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::extract::read;
use super::problem::{ApiError, ApiResult};
use super::shape::Shape;
use crate::model::fault::{Fault, child_pointer};
use crate::service::{Error, Malformed};

const MAX_BODY_BYTES: usize = 4 << 20;
/// A float keeps any number of this many digits.
const SAFE_DIGITS: usize = 15;

type Parser = fn(&str) -> Result<Value, String>;

fn parse_json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|error| format!("the body is not JSON: {error}"))
}

fn parse_file(text: &str) -> Result<Value, String> {
    if text.trim_start().starts_with('{') {
        return parse_json(text);
    }
    // Else `no` and `007` would not stay text.
    let options =
        serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| format!("the body is not YAML: {error}"))
}

fn significant(number: &str) -> String {
    let digits = number.split(['e', 'E']).next().unwrap_or_default().replace(['-', '+', '.'], "");
    digits.trim_matches('0').to_owned()
}

/// Finds what did not keep its meaning when `text` was read: long numbers, and variables that YAML took for objects.
fn misread(text: &str, body: &Value) -> Vec<Fault> {
    fn visit(value: &Value, pointer: &str, rounded: &[f64], faults: &mut Vec<Fault>) {
        match value {
            Value::Number(number) if number.is_f64() && rounded.iter().any(|own| Some(*own) == number.as_f64()) => {
                faults.push(Fault::new(pointer, "this number has more digits than a float keeps; send it as text"));
            }
            Value::Object(fields)
                if fields.iter().any(|(name, field)| name.starts_with("pipeline:") && field.is_null()) =>
            {
                faults.push(Fault::new(pointer, "put the variable in quotes, or YAML reads its braces as an object"));
            }
            Value::Array(items) => items
                .iter()
                .zip(0..)
                .for_each(|(item, place)| visit(item, &format!("{pointer}/{place}"), rounded, faults)),
            Value::Object(fields) => {
                let exact = fields.iter().filter(|(name, _)| *name != "layout");
                exact.for_each(|(name, field)| visit(field, &child_pointer(pointer, name), rounded, faults));
            }
            _ => {}
        }
    }
    let long =
        text.split(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c)).filter(|number| number.len() > SAFE_DIGITS);
    let loses = |number: &str| {
        number.parse().ok().filter(|float: &f64| significant(&format!("{float:e}")) != significant(number))
    };
    let (rounded, mut faults): (Vec<_>, _) = (long.filter_map(loses).take(100).collect(), Vec::new());
    visit(body, "", &rounded, &mut faults);
    faults
}

fn unread(error: actix_web::Error) -> ApiError {
    ApiError::BadRequest(error.to_string())
}

pub async fn bytes(payload: web::Payload, most: usize) -> ApiResult<web::Bytes> {
    payload.to_bytes_limited(most).await.map_err(|_| ApiError::TooLarge(most))?.map_err(unread)
}

/// No body reads as `{}`.
fn receive<T: ToSchema + DeserializeOwned + 'static>(
    request: &HttpRequest,
    payload: &mut Payload,
    parse: Parser,
) -> impl Future<Output = ApiResult<Result<T, Malformed>>> + use<T> {
    let payload = web::Payload::from_request(request, payload).into_inner();
    async move {
        let bytes = bytes(payload.map_err(unread)?, MAX_BODY_BYTES).await?;
        let (text, _, broken) = encoding_rs::UTF_8.decode(&bytes);
        let body = match text.trim() {
            _ if broken => return Err(ApiError::BadRequest("the body is not UTF-8".into())),
            "" => json!({}),
            _ => parse(&text).map_err(ApiError::BadRequest)?,
        };
        let faults = [Shape::of_body::<T>()?.faults(&body), misread(&text, &body)].concat();
        let typed = if faults.is_empty() { read(&body).map_err(|fault| vec![fault]) } else { Err(faults) };
        Ok(typed.map_err(|faults| Malformed { body, faults }))
    }
}

/// A JSON body, or what is wrong with it.
pub struct Draft<T>(pub Result<T, Malformed>);
/// A JSON body that fits the contract.
pub struct Body<T>(pub T);
/// A JSON or YAML body that fits the contract.
pub struct File<T>(pub T);

fn fitting<T>(body: Result<T, Malformed>) -> ApiResult<T> {
    Ok(body.map_err(|malformed| Error::Invalid(malformed.faults))?)
}

macro_rules! from_body {
    ($($name:ident: $parse:expr, $take:expr;)*) => {$(
        impl<T: ToSchema + DeserializeOwned + 'static> FromRequest for $name<T> {
            type Error = ApiError;
            type Future = LocalBoxFuture<'static, ApiResult<Self>>;

            fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
                let body = receive(request, payload, $parse);
                Box::pin(async move { $take(body.await?).map(Self) })
            }
        }
    )*};
}
from_body! {
    Draft: parse_json, Ok;
    Body: parse_json, fitting;
    File: parse_file, fitting;
}
