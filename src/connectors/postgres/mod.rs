//! PostgreSQL 12 and later, read and written with `COPY`.

mod apply;
mod catalog;
mod codec;
mod connect;
mod create;
mod destination;
mod error;
mod load;
mod old_snapshots;
mod pool;
mod publish;
mod read;
mod server;
mod state;
mod sweep;
mod types;
mod user_types;
mod writer;

pub(super) use pool::Pools;

use super::sql::Syntax;
use crate::engine::catalog::Capabilities;
use crate::model::connection::ConnectionType;

pub(super) static CAPABILITIES: Capabilities = Capabilities {
    engine: ConnectionType::Postgres,
    schemas: true,
    dynamic_types: false,
    single_writer: false,
    max_name_bytes: 63,
    fold_table: str::to_owned,
    fold_column: str::to_owned,
};

const SQL: Syntax = Syntax { quote: '"', lexer: &sqlparser::dialect::PostgreSqlDialect {} };

/// Means the same whatever `standard_conforming_strings` says.
fn literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
