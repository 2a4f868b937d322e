//! MySQL 8 and later, and MariaDB. Rows are read with the binary protocol and written with `LOAD DATA`.

mod alter;
mod apply;
mod catalog;
mod connect;
mod console;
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

use super::splice::{Lexicon, standard_literal};
use super::sql::Syntax;
use crate::engine::catalog::{Capabilities, Medium};

const CASE_SENSITIVE: Capabilities = Capabilities {
    engine: "mysql",
    medium: Medium::Database,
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

/// Users' SQL runs in the login's own `sql_mode`, in which a backslash may or may not escape.
pub(super) static LEXICON: Lexicon = Lexicon {
    lexer: SQL.lexer,
    name: |name| SQL.name(name),
    text: |text| match text.contains('\\') {
        true => format!("(_utf8mb4 X'{}')", hex::encode(text)),
        false => standard_literal(text),
    },
    date: |text| format!("DATE {text}"),
    timestamp: |text| format!("TIMESTAMP {text}"),
    instant: |text| format!("CONVERT_TZ(TIMESTAMP {text}, '+00:00', @@time_zone)"),
    utc: "",
    doubt: |sql| {
        let escapes_quote = |(at, _)| sql[..at].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
        match sql.match_indices(['\'', '"']).any(escapes_quote) {
            true => Some("in SQL with variables, write a quote inside a string twice, not after a backslash"),
            false => {
                (sql.contains("/*!") || sql.contains("/*M!")).then_some("SQL with variables can't have `/*!` comments")
            }
        }
    },
};

/// For sessions in our own `sql_mode`, in which a backslash escapes.
fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\\0"))
}
