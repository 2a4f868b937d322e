//! SQLite files inside the files folder.

mod catalog;
mod console;
mod create;
mod cursor;
mod ddl;
mod destination;
mod file;
mod keys;
mod publish;
mod read;
mod sift;
mod state;
mod types;
mod writer;

pub(super) use file::File;

use super::splice::{Lexicon, standard_literal as literal};
use super::sql::Syntax;
use crate::engine::catalog::{Capabilities, Medium};

pub(super) static CAPABILITIES: Capabilities = Capabilities {
    engine: "sqlite",
    medium: Medium::Database,
    schemas: false,
    schemas_are_databases: false,
    shared_index_names: true,
    narrow_keys: false,
    zero_dates: false,
    dynamic_types: true,
    single_writer: true,
    max_name_bytes: usize::MAX,
    fold_table: str::to_ascii_lowercase,
    fold_column: str::to_ascii_lowercase,
};

const SQL: Syntax = Syntax { quote: '"', lexer: &sqlparser::dialect::SQLiteDialect {}, cursor: &cursor::Comparisons };

pub(super) static LEXICON: Lexicon = Lexicon {
    lexer: SQL.lexer,
    name: |name| SQL.name(name),
    text: literal,
    date: |text| text,
    timestamp: |text| text,
    instant: |text| text,
    utc: "+00:00",
    doubt: |_| None,
};
