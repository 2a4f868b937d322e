//! MySQL 8 and later, and MariaDB. Rows are read with the binary protocol and written with `LOAD DATA`.

mod alter;
mod apply;
mod catalog;
mod connect;
mod create;
mod cursor;
mod ddl;
mod decode;
mod destination;
mod encode;
mod error;
mod load;
mod read;
mod server;
mod session;
mod sift;
mod state;
mod swap;
mod types;
mod wire;
mod writer;

pub(super) use connect::Target;

use super::sql::Syntax;
use crate::engine::catalog::Capabilities;
use crate::model::connection::ConnectionType;

const CASE_SENSITIVE: Capabilities = Capabilities {
    engine: ConnectionType::Mysql,
    schemas: true,
    schemas_are_databases: true,
    shared_index_names: false,
    narrow_keys: true,
    zero_dates: true,
    dynamic_types: false,
    single_writer: false,
    max_name_bytes: 64,
    fold_table: str::to_owned,
    fold_column: str::to_lowercase,
};
pub(super) static CAPABILITIES: Capabilities = CASE_SENSITIVE;
/// For a server with `lower_case_table_names`.
static FOLDING_NAMES: Capabilities = Capabilities { fold_table: str::to_lowercase, ..CASE_SENSITIVE };

const SQL: Syntax = Syntax { quote: '`', lexer: &sqlparser::dialect::MySqlDialect {}, cursor: &cursor::Comparisons };

/// For sessions in our own `sql_mode`, in which a backslash escapes.
fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\\0"))
}
