use std::error::Error as _;

use tokio_postgres::error::DbError;

use crate::connectors::sql::{ORPHAN_HINT, RAISED, without_value};
use crate::engine::{Error, ErrorKind};

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(refusal) = error.as_db_error() {
            return Self::new(kind(refusal), message(refusal));
        }
        let text = error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}"));
        // The driver tells its kinds of error apart only in their wording.
        let kind = match error.to_string().as_str() {
            "error performing TLS handshake" => ErrorKind::Tls,
            "authentication error" | "invalid configuration" => ErrorKind::SignIn,
            _ if text.contains("received fatal alert") => ErrorKind::Tls,
            _ => ErrorKind::Network,
        };
        Self::new(kind, text)
    }
}

fn kind(error: &DbError) -> ErrorKind {
    match error.code().code() {
        "28000" if error.message().contains("no encryption") || error.message().contains("certificate") => {
            ErrorKind::Tls
        }
        "28000" | "28P01" => ErrorKind::SignIn,
        "3D000" => ErrorKind::Database,
        "42501" | "25006" => ErrorKind::Privilege,
        "42883" | "42704" | "42703" | "42P01" | "3F000" | "42804" | "42830" | "54000" => ErrorKind::Undefined,
        "55P03" | "40P01" | "40001" | "53300" => ErrorKind::Contention,
        // Two sessions chose the same name for something that the server makes by itself.
        "23505" if error.schema() == Some("pg_catalog") => ErrorKind::Contention,
        "57P01" | "57P02" | "57P03" | "25P03" => ErrorKind::Network,
        code if code.starts_with("08") => ErrorKind::Network,
        code if code.starts_with("22") || code.starts_with("23") || is_raised(error) => ErrorKind::Row,
        _ => ErrorKind::Refused,
    }
}

fn is_raised(error: &DbError) -> bool {
    error.routine().is_some_and(|routine| routine.starts_with("exec_stmt_"))
}

/// The server's detail and context quote rows, so only a column's name is taken from them.
fn message(error: &DbError) -> String {
    let code = error.code().code();
    let in_function = error.where_().is_some_and(|context| context.contains(" function "));
    let text = match code {
        _ if is_raised(error) => {
            format!("{RAISED} (SQLSTATE {code})")
        }
        "22021" => "text holds U+0000 or bytes that are not UTF-8, which PostgreSQL can't store".to_owned(),
        "22P05" => "text holds a character that the database can't store".to_owned(),
        "2BP01" => format!("{}: {}", error.message(), error.detail().unwrap_or_default()),
        "23503" => format!("{}; {ORPHAN_HINT}", error.message()),
        "23505" if error.message().starts_with("could not create") => format!("{}: a key repeats", error.message()),
        "42501" if error.message().contains("row-level security") => {
            format!("{}; the login needs BYPASSRLS, or some rows would go unseen", error.message())
        }
        _ if code.starts_with("22") || (in_function && !code.starts_with("23")) => without_value(error.message(), '"'),
        _ => error.message().to_owned(),
    };
    match error.where_().and_then(copy_column) {
        Some(column) => format!("column \"{column}\": {text}"),
        None => text,
    }
}

/// For a query that was running: whatever its error quotes may have come from a row.
pub fn while_reading(error: tokio_postgres::Error) -> Error {
    match error.as_db_error().map(|refusal| refusal.code().code().starts_with("22")) {
        Some(false) => {
            let error = Error::from(error);
            Error { message: without_value(&error.message, '"'), ..error }
        }
        _ => error.into(),
    }
}

/// What a `DO` block raises itself, its author wrote for people to read.
pub fn in_own_statement(error: tokio_postgres::Error) -> Error {
    let is_own = |context: &str| context.starts_with("PL/pgSQL function inline_code_block") && !context.contains('\n');
    match error.as_db_error() {
        Some(raised) if is_raised(raised) && raised.where_().is_some_and(is_own) => {
            Error::new(kind(raised), raised.message())
        }
        Some(refusal) if refusal.code().code() == "23503" => Error::new(ErrorKind::Row, refusal.message()),
        _ => error.into(),
    }
}

/// From a context such as `COPY t, line 1, column c: "value"`.
fn copy_column(context: &str) -> Option<&str> {
    let (_, line) = context.split_once("COPY ")?.1.split_once(", line ")?;
    let rest = line.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(", column ")?;
    rest.split([':', '\n']).next()
}
