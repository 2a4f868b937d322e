//! Maps SQLite's declared types to and from logical ones. SQLite enforces none of them.

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension};

use super::SQL;
use crate::connectors::sql::join;
use crate::engine::Result;
use crate::engine::value::{Cast, Cell};
use crate::model::table::Column;
use crate::model::types::{Digits, LogicalType, NativeType};

/// What SQLite converts a value to when it stores it in a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Affinity {
    Text,
    Numeric,
    Real,
    /// Converts nothing.
    Blob,
}

impl Affinity {
    /// SQLite's own rules, in its order. Integer affinity stores values just as numeric does.
    fn of(declared: &str, strict: bool) -> Self {
        let declared = declared.to_ascii_uppercase();
        let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
        match () {
            () if has(&["INT"]) => Self::Numeric,
            () if has(&["CHAR", "CLOB", "TEXT"]) => Self::Text,
            () if has(&["BLOB"]) || declared.is_empty() || (strict && declared == "ANY") => Self::Blob,
            () if has(&["REAL", "FLOA", "DOUB"]) => Self::Real,
            () => Self::Numeric,
        }
    }

    pub fn of_column(column: &Column) -> Self {
        column.native.shape.parse().unwrap_or(Self::Blob)
    }
}

fn native(declared: &str, strict: bool) -> NativeType {
    NativeType {
        declared: declared.to_owned(),
        shape: Affinity::of(declared, strict).to_string(),
        portable_binary: false,
    }
}

const TIMESTAMP: LogicalType = LogicalType::Timestamp { fraction: 6 };
const INSTANT: LogicalType = LogicalType::Instant { fraction: 6 };

/// Lengths and digits in a declaration limit nothing, so they are not taken over.
pub fn column(name: &str, declared: &str, strict: bool) -> Column {
    let upper = declared.to_ascii_uppercase();
    let first_word = upper.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
    let native = native(declared, strict);
    let logical = match (first_word, Affinity::of(declared, strict)) {
        ("BOOL" | "BOOLEAN", _) => LogicalType::Bool,
        ("TIMESTAMPTZ", _) => INSTANT,
        ("DATETIME" | "TIMESTAMP", _) => TIMESTAMP,
        ("DATE", _) => LogicalType::Date,
        ("TIME", _) => LogicalType::Time { fraction: 6 },
        ("UUID", _) => LogicalType::Uuid,
        ("JSON" | "JSONB", _) => LogicalType::Json { normalized: false },
        ("DECIMAL" | "NUMERIC" | "NUMBER" | "MONEY", _) => LogicalType::Decimal(None),
        (_, Affinity::Numeric) if upper.contains("INT") && !upper.contains("POINT") && first_word != "INTERVAL" => {
            LogicalType::INT64
        }
        (_, Affinity::Text) => LogicalType::TEXT,
        (_, Affinity::Real) => LogicalType::Float64,
        ("BLOB", _) => LogicalType::Bytes,
        _ => LogicalType::Any,
    };
    Column::new(name, logical, native)
}

pub fn cell(value: ValueRef<'_>) -> Cell<'_> {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(value) => Cell::Int(value),
        ValueRef::Real(value) => Cell::Float(value),
        ValueRef::Text(bytes) => Cell::RawText(bytes),
        ValueRef::Blob(bytes) => Cell::Bytes(bytes),
    }
}

/// Settles, from the rows of `from`, the types that a declaration leaves open.
pub fn infer(conn: &Connection, from: &str, columns: &mut [Column]) -> Result<()> {
    for column in columns.iter_mut() {
        column.logical = by_convention(conn, from, column)?;
    }
    let open: Vec<_> = columns.iter_mut().filter(|column| column.logical == LogicalType::Any).collect();
    if open.is_empty() {
        return Ok(());
    }
    let classes = join(&open, ", ", |column| {
        format!("group_concat(DISTINCT nullif(typeof({}), 'null'))", SQL.name(&column.name))
    });
    conn.query_row(&format!("SELECT {classes} FROM {from}"), [], |row| {
        for (index, column) in open.into_iter().enumerate() {
            column.logical = match row.get::<_, Option<String>>(index)?.as_deref() {
                Some("integer") => LogicalType::INT64,
                Some("real") => LogicalType::Float64,
                Some("integer,real" | "real,integer") => LogicalType::Decimal(None),
                Some("blob") => LogicalType::Bytes,
                _ => LogicalType::TEXT,
            };
        }
        Ok(())
    })?;
    Ok(())
}

/// Programs keep a `DATETIME` as text with or without a zone, or as a number. The first value shows which.
fn by_convention(conn: &Connection, from: &str, column: &Column) -> Result<LogicalType> {
    use LogicalType as T;
    let candidates = match column.logical {
        T::Date | T::Timestamp { .. } | T::Instant { .. } => vec![column.logical, TIMESTAMP, INSTANT],
        T::Bool | T::Time { .. } | T::Uuid | T::Json { .. } => vec![column.logical],
        settled => return Ok(settled),
    };
    let sql = format!("SELECT {0} FROM {from} WHERE {0} IS NOT NULL LIMIT 1", SQL.name(&column.name));
    let fitting = conn.query_row(&sql, [], |row| {
        let value = cell(row.get_ref(0)?);
        let fits = |to: &T| {
            Cast { from: T::Any, to: *to, checked: true, nullable: true }.apply(value, &mut String::new()).is_ok()
        };
        Ok(candidates.into_iter().find(fits).unwrap_or(T::Any))
    });
    Ok(fitting.optional()?.unwrap_or(column.logical))
}

/// The closest type for a column of another engine. A name with `TEXT` in it keeps SQLite from turning the
/// values into floats.
pub fn closest(logical: LogicalType) -> (LogicalType, NativeType) {
    use LogicalType as T;
    let declared = match logical {
        T::Bool => "BOOLEAN",
        T::Integer { .. } => "INTEGER",
        T::Float32 | T::Float64 => "REAL",
        T::Decimal(Some(Digits { precision, scale })) => &format!("DECIMAL_TEXT({precision},{scale})"),
        T::Decimal(None) => "DECIMAL_TEXT",
        T::Text { .. } | T::Other => "TEXT",
        T::Bytes | T::Any => "BLOB",
        T::Uuid => "UUID_TEXT",
        T::Date => "DATE",
        T::Time { .. } => "TIME",
        T::Timestamp { .. } => "TIMESTAMP",
        T::Instant { .. } => "TIMESTAMPTZ",
        T::Json { .. } => "JSON_TEXT",
    };
    (logical, native(declared, false))
}
