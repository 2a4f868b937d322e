use super::prelude::*;
use crate::api::extract::{Keys, Params};
use crate::model::connection::{Connection, ConnectionChange, ConnectionFilter, NewConnection};
use crate::model::connection_test::{TestRequest, TestResult};
use crate::model::file_options::FileReading;
use crate::model::table_view::{TableDescription, TableFilter, TableSort, TableSummary};

pub fn register(routes: &mut Registry<'_>) {
    routes.service(list_connections).service(create_connection).service(get_connection).service(update_connection);
    routes.service(delete_connection).service(test_connection).service(list_tables).service(describe_table);
}

/// List the connections
#[utoipa::path(tag = "connections", security(("bearer" = ["viewer"])), params(ListQuery<NameSort>, ConnectionFilter), responses(
    (status = 200, description = "A page of connections, without their secrets.", body = Page<Connection>),
))]
#[get("/v1/connections")]
async fn list_connections(api: Api, caller: Caller<Viewer>, list: List<NameSort, ConnectionFilter>) -> ApiResult {
    reply::ok(api.list_connections(&caller, &list.0, &list.1).await?)
}

/// Create a connection
///
/// The system is not reached. The test operation does that.
#[utoipa::path(tag = "connections", security(("bearer" = ["integrator"])), request_body = NewConnection, responses(
    (status = 201, description = "The connection, without its secrets.", body = Connection),
    (status = 409, description = "The name is taken."),
))]
#[post("/v1/connections")]
async fn create_connection(api: Api, caller: Caller<Integrator>, body: Body<NewConnection>) -> ApiResult {
    let connection = api.create_connection(&caller, body.0).await?;
    reply::created(format!("/v1/connections/{}", connection.id), connection)
}

/// Read a connection
#[utoipa::path(tag = "connections", security(("bearer" = ["viewer"])), params(("connection", Path)), responses(
    (status = 200, description = "The connection, without its secrets.", body = Connection),
))]
#[get("/v1/connections/{connection}")]
async fn get_connection(api: Api, caller: Caller<Viewer>, key: Key) -> ApiResult {
    reply::tagged(api.connection(&caller, &key).await?)
}

/// Edit a connection
#[utoipa::path(tag = "connections", security(("bearer" = ["integrator"])), params(("connection", Path), Precondition),
    request_body = ConnectionChange,
    responses(
        (status = 200, description = "The connection, without its secrets.", body = Connection),
        (status = 409, description = "The new name is taken, or a pipeline uses the old one."),
    ),
)]
#[patch("/v1/connections/{connection}")]
async fn update_connection(
    api: Api,
    caller: Caller<Integrator>,
    key: Key,
    expected: Precondition,
    body: Body<ConnectionChange>,
) -> ApiResult {
    reply::tagged(api.update_connection(&caller, &key, body.0, expected).await?)
}

/// Delete a connection
///
/// A read-only one needs an admin.
#[utoipa::path(tag = "connections", security(("bearer" = ["integrator"])), params(("connection", Path), Precondition), responses(
    (status = 204, description = "It is gone."),
    (status = 409, description = "Pipelines use it, and `used_by` lists them."),
))]
#[delete("/v1/connections/{connection}")]
async fn delete_connection(api: Api, caller: Caller<Integrator>, key: Key, expected: Precondition) -> ApiResult {
    reply::no_content(api.delete_connection(&caller, &key, expected).await?)
}

/// Test a connection
#[utoipa::path(tag = "connections", security(("bearer" = ["integrator"])), params(("connection", Path)),
    request_body = TestRequest,
    responses((status = 200, description = "Whether it works and, if not, what failed.", body = TestResult)),
)]
#[post("/v1/connections/{connection}/test")]
async fn test_connection(api: Api, caller: Caller<Integrator>, key: Key, body: Body<TestRequest>) -> ApiResult {
    reply::ok(api.test_connection(&caller, &key, body.0).await?)
}

/// List a connection's tables and views
#[utoipa::path(tag = "connections", security(("bearer" = ["integrator"])),
    params(("connection", Path), ListQuery<TableSort>, TableFilter),
    responses(
        (status = 200, description = "A page of tables and views.", body = Page<TableSummary>),
        (status = 424, description = "The database can't be reached, or refused."),
    ),
)]
#[get("/v1/connections/{connection}/tables")]
async fn list_tables(api: Api, caller: Caller<Integrator>, key: Key, list: List<TableSort, TableFilter>) -> ApiResult {
    reply::ok(api.list_tables(&caller, &key, &list.0, &list.1).await?)
}

/// Describe a table, a view or a file
///
/// A file is read through, to find its types. The slashes in its path are sent as `%2F`.
#[utoipa::path(tag = "connections", security(("bearer" = ["integrator"])), params(("connection", Path), ("table", Path), FileReading), responses(
    (status = 200, description = "Its columns, keys and indexes.", body = TableDescription),
    (status = 424, description = "The database can't be reached, or refused."),
))]
#[get("/v1/connections/{connection}/tables/{table}")]
async fn describe_table(api: Api, caller: Caller<Integrator>, keys: Keys, reading: Params<FileReading>) -> ApiResult {
    reply::ok(api.describe_table(&caller, &keys.0, &keys.1, reading.0).await?)
}
