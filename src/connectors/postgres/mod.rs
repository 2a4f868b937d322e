//! PostgreSQL 12 and later, read and written with `COPY`.

mod alter;
mod apply;
mod catalog;
mod connect;
mod console;
mod create;
mod cursor;
mod decode;
mod decode_binary;
mod destination;
mod encode;
mod error;
mod load;
mod old_snapshots;
mod publish;
mod read;
mod server;
mod session;
mod sift;
mod state;
mod sweep;
mod types;
mod user_types;
mod writer;

pub(super) use connect::Target;

use super::splice::Lexicon;
use super::sql::Syntax;
use crate::engine::catalog::{Capabilities, Medium};

pub(super) static CAPABILITIES: Capabilities = Capabilities {
    engine: "postgres",
    medium: Medium::Database,
    schemas: true,
    schemas_are_databases: false,
    shared_index_names: true,
    narrow_keys: false,
    zero_dates: false,
    dynamic_types: false,
    single_writer: false,
    max_name_bytes: 63,
    fold_table: str::to_owned,
    fold_column: str::to_owned,
};

const SQL: Syntax =
    Syntax { quote: '"', lexer: &sqlparser::dialect::PostgreSqlDialect {}, cursor: &cursor::Comparisons };

pub(super) static LEXICON: Lexicon = Lexicon {
    lexer: SQL.lexer,
    name: |name| SQL.name(name),
    text: literal,
    date: |text| format!("CAST({text} AS date)"),
    timestamp: |text| format!("CAST({text} AS timestamp)"),
    instant: |text| format!("CAST({text} AS timestamptz)"),
    utc: "+00:00",
    doubt: |_| None,
};

/// Means the same whatever `standard_conforming_strings` says.
fn literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
