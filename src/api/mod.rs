//! HTTP only: routes, extractors and problem documents.

mod body;
pub mod contract;
mod download;
mod extract;
mod middleware;
mod problem;
mod reply;
mod routes;
mod shape;

use std::net::TcpListener;
use std::sync::Arc;

use actix_cors::Cors;
use actix_web::dev::Server;
use actix_web::http::header;
use actix_web::middleware::{Condition, from_fn};
use actix_web::{App, HttpServer, web};
use utoipa_swagger_ui::{Config, SwaggerUi};

use crate::service::Service;

/// Requests that are still open when the runs have drained get this long.
const SHUTDOWN_SECONDS: u64 = 2;

/// The caller handles signals, since runs must drain before the server stops.
pub fn server(service: Arc<Service>, listener: TcpListener, cors_origins: Vec<String>) -> std::io::Result<Server> {
    let service = web::Data::from(service);
    let app = move || {
        // The validator is a site on the internet, which would be sent the contract's address.
        let docs = SwaggerUi::new("/docs/{_:.*}").config(Config::new(["../openapi.json"]).validator_url("none"));
        App::new()
            .app_data(service.clone())
            .configure(|config| routes::register(&mut routes::Registry::Server(config)))
            .route("/docs", web::get().to(routes::docs_index))
            .service(docs)
            .default_service(web::to(routes::unknown))
            .wrap(from_fn(middleware::trace_and_authenticate))
            .wrap(Condition::new(!cors_origins.is_empty(), cors(&cors_origins)))
    };
    Ok(HttpServer::new(app)
        .disable_signals()
        .shutdown_timeout(SHUTDOWN_SECONDS)
        .tcp_nodelay(true)
        .listen(listener)?
        .run())
}

fn cors(origins: &[String]) -> Cors {
    let exposed =
        [header::ETAG, header::LOCATION, header::RETRY_AFTER, header::CONTENT_DISPOSITION, middleware::REQUEST_ID];
    let cors = Cors::default().allow_any_method().allow_any_header().expose_headers(exposed).max_age(3600);
    match origins.iter().any(|origin| origin == "*") {
        true => cors.allow_any_origin().send_wildcard(),
        false => origins.iter().fold(cors, |cors, origin| cors.allowed_origin(origin)),
    }
}
