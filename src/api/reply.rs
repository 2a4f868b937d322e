use actix_web::http::header::{CACHE_CONTROL, ETag, EntityTag, LOCATION};
use actix_web::{HttpRequest, HttpResponse};
use serde::Serialize;

use super::problem::ApiResult;
use crate::service::Tagged;

pub fn ok(body: impl Serialize) -> ApiResult {
    Ok(HttpResponse::Ok().json(body))
}

/// For a body that holds a token or a key.
pub fn secret(mut response: actix_web::HttpResponseBuilder, body: impl Serialize) -> ApiResult {
    Ok(response.insert_header((CACHE_CONTROL, "no-store")).json(body))
}

/// The address of one of our own paths, as the caller or their proxy has named this service.
pub fn own_url(request: &HttpRequest, path: &str) -> String {
    let reached = request.connection_info();
    format!("{}://{}{path}", reached.scheme(), reached.host())
}

fn etag(resource: &impl Tagged) -> ETag {
    ETag(EntityTag::new_strong(resource.etag()))
}

pub fn tagged(resource: impl Serialize + Tagged) -> ApiResult {
    tagged_part(&resource, &resource)
}

/// A part of a resource carries the tag of the whole.
pub fn tagged_part(resource: &impl Tagged, part: &impl Serialize) -> ApiResult {
    Ok(HttpResponse::Ok().insert_header(etag(resource)).json(part))
}

pub fn created_at(location: String) -> actix_web::HttpResponseBuilder {
    let mut response = HttpResponse::Created();
    response.insert_header((LOCATION, location));
    response
}

pub fn created(location: String, resource: impl Serialize + Tagged) -> ApiResult {
    created_part(location, &resource, &resource)
}

pub fn created_part(location: String, resource: &impl Tagged, part: &impl Serialize) -> ApiResult {
    Ok(created_at(location).insert_header(etag(resource)).json(part))
}

pub fn no_content((): ()) -> ApiResult {
    Ok(HttpResponse::NoContent().finish())
}
