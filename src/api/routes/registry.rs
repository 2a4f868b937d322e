//! Lets one list of routes make both the server and the contract.

use actix_web::dev::HttpServiceFactory;
use actix_web::web::ServiceConfig;
use utoipa::openapi::OpenApi;
use utoipa_actix_web::OpenApiFactory;

/// utoipa's own registry does both at once, which would cost each of the server's threads many megabytes of schemas.
pub enum Registry<'a> {
    Server(&'a mut ServiceConfig),
    Contract(&'a mut OpenApi),
}

impl Registry<'_> {
    pub fn service(&mut self, route: impl HttpServiceFactory + OpenApiFactory + 'static) -> &mut Self {
        match self {
            Self::Server(config) => {
                config.service(route);
            }
            Self::Contract(contract) => {
                let mut schemas = Vec::new();
                route.schemas(&mut schemas);
                contract.components.get_or_insert_default().schemas.extend(schemas);
                contract.paths.merge(route.paths());
            }
        }
        self
    }
}
