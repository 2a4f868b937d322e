//! Maps MySQL's types to and from logical ones.

use mysql_common::constants::{ColumnFlags, ColumnType as Wire};
use mysql_common::packets::Column as WireColumn;

use crate::engine::destination::Room;
use crate::engine::value;
use crate::model::table::Column;
use crate::model::types::{Digits, LogicalType, NativeType};

/// `TIMESTAMP` ends in 2038, so an instant goes into a `DATETIME` that has this comment.
pub const UTC_COMMENT: &str = "UTC";
/// A key has at most 3,072 bytes, and a character counts as four.
pub const KEY_CHARS: u32 = 750;
const BINARY_CHARSET: u16 = 63;
const MAX_DIGITS: Digits = Digits { precision: 65, scale: 30 };
const UNSIGNED_64: LogicalType = LogicalType::Decimal(Some(Digits { precision: 20, scale: 0 }));
const INTEGERS: [(&str, u32); 5] = [("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64)];

/// A declared type in its parts, as in `decimal(12,2) unsigned`.
pub struct Declared<'a> {
    pub name: &'a str,
    /// What stands in its brackets.
    pub inside: &'a str,
    unsigned: bool,
}

impl<'a> Declared<'a> {
    pub fn of(column: &'a Column) -> Self {
        Self::parse(&column.native.declared)
    }

    fn parse(declared: &'a str) -> Self {
        let (name, rest) = declared.split_at(declared.find(['(', ' ']).unwrap_or(declared.len()));
        let (inside, after) = rest.strip_prefix('(').and_then(|rest| rest.rsplit_once(')')).unwrap_or(("", rest));
        Self { name, inside, unsigned: after.contains("unsigned") }
    }

    pub fn size(&self) -> Option<u32> {
        self.inside.parse().ok()
    }

    pub fn digits(&self) -> Option<Digits> {
        let (precision, scale) = self.inside.split_once(',')?;
        Some(Digits { precision: precision.parse().ok()?, scale: scale.parse().ok()? })
    }

    pub fn labels(&self) -> Vec<String> {
        super::ddl::words(self.inside).into_iter().filter_map(super::ddl::unquoted).collect()
    }

    pub fn is_integer(&self) -> bool {
        INTEGERS.iter().any(|(name, _)| *name == self.name)
    }

    /// Such a column takes only a prefix in an index, and only an expression as its default.
    pub fn is_large(&self) -> bool {
        self.name.ends_with("text") || self.name.ends_with("blob") || self.name == "json"
    }

    /// The most bytes that a value can take, for a string.
    fn capacity(&self) -> Option<u64> {
        let kind = self.name.strip_suffix("text").or(self.name.strip_suffix("blob"));
        match (kind, self.name) {
            (Some(kind), _) => [("tiny", 8), ("", 16), ("medium", 24), ("long", 32)]
                .iter()
                .find_map(|(name, bits)| (*name == kind).then_some((1 << bits) - 1)),
            (_, "varbinary" | "binary") => self.size().map(u64::from),
            (_, "varchar" | "char") => self.size().map(|chars| 4 * u64::from(chars)),
            _ => None,
        }
    }

    fn logical(&self) -> LogicalType {
        use LogicalType as T;
        let fraction = self.size().unwrap_or(0) as u8;
        if let Some((_, bits)) = INTEGERS.iter().find(|(name, _)| *name == self.name) {
            return integer(*bits, self.unsigned);
        }
        match self.name {
            "bit" => integer(self.size().unwrap_or(1), true),
            "year" => T::Integer { min: 0, max: 2155 },
            "float" => T::Float32,
            "double" => T::Float64,
            "decimal" => T::Decimal(self.digits()),
            "char" => T::Text { max_chars: self.size(), padded: true },
            "varchar" => T::Text { max_chars: self.size(), padded: false },
            "enum" => T::Text {
                max_chars: self.labels().iter().map(|label| label.chars().count() as u32).max(),
                padded: false,
            },
            "set" | "tinytext" | "text" | "mediumtext" | "longtext" => T::TEXT,
            "date" => T::Date,
            "time" => T::Time { fraction },
            "datetime" => T::Timestamp { fraction },
            "timestamp" => T::Instant { fraction },
            "json" => T::Json { normalized: true },
            "uuid" => T::Uuid,
            "inet4" | "inet6" => T::Other,
            // Binary strings, geometry and vectors.
            _ => T::Bytes,
        }
    }
}

fn integer(bits: u32, unsigned: bool) -> LogicalType {
    match unsigned {
        true if bits >= 64 => UNSIGNED_64,
        true => LogicalType::Integer { min: 0, max: i64::MAX >> (63 - bits) },
        false => LogicalType::Integer { min: i64::MIN >> (64 - bits), max: i64::MAX >> (64 - bits) },
    }
}

pub fn column(name: &str, declared: &str) -> Column {
    let native = NativeType { declared: declared.to_owned(), shape: declared.to_owned(), portable_binary: false };
    Column::new(name, Declared::parse(declared).logical(), native)
}

/// Labels, the sizes of large columns and the range of a `TIMESTAMP` are no part of a logical type.
pub fn holds(wide: &Column, narrow: &Column) -> bool {
    let (room, own) = (Declared::of(wide), Declared::of(narrow));
    let fits = room.capacity().zip(own.capacity()).is_none_or(|(room, own)| own <= room);
    match room.name {
        "enum" | "set" => own.name == room.name && own.labels().iter().all(|label| room.labels().contains(label)),
        "binary" => own.name == room.name && own.size() == room.size(),
        "timestamp" | "year" | "bit" if own.name != room.name => false,
        _ => fits && value::holds(wide.logical, narrow.logical),
    }
}

/// Gives a column a meaning that its declared type alone does not have.
pub fn retype(column: &mut Column, logical: LogicalType) {
    column.logical = logical;
    column.native.shape = format!("{} as {logical:?}", column.native.declared);
}

/// A result's column. The server's lengths for expressions are guesses, so those get the widest type of their kind.
pub fn result_column(wire: &WireColumn) -> Column {
    let (length, fraction) = (wire.column_length(), wire.decimals().min(6));
    let sign = if wire.flags().contains(ColumnFlags::UNSIGNED_FLAG) { " unsigned" } else { "" };
    let is_stored = !wire.org_table_ref().is_empty();
    let declared = match wire.column_type() {
        Wire::MYSQL_TYPE_TINY => format!("tinyint{sign}"),
        Wire::MYSQL_TYPE_SHORT => format!("smallint{sign}"),
        Wire::MYSQL_TYPE_LONG | Wire::MYSQL_TYPE_INT24 => format!("int{sign}"),
        Wire::MYSQL_TYPE_LONGLONG => format!("bigint{sign}"),
        Wire::MYSQL_TYPE_YEAR => "year".into(),
        Wire::MYSQL_TYPE_BIT => format!("bit({})", length.clamp(1, 64)),
        Wire::MYSQL_TYPE_FLOAT => "float".into(),
        Wire::MYSQL_TYPE_DOUBLE => "double".into(),
        Wire::MYSQL_TYPE_NEWDECIMAL | Wire::MYSQL_TYPE_DECIMAL => {
            let scale = u32::from(wire.decimals()).min(38);
            let stored = length.saturating_sub(u32::from(scale > 0) + u32::from(sign.is_empty()));
            format!("decimal({},{scale})", if is_stored { stored.clamp(scale.max(1), 65) } else { 65 })
        }
        Wire::MYSQL_TYPE_DATE | Wire::MYSQL_TYPE_NEWDATE => "date".into(),
        Wire::MYSQL_TYPE_TIME => format!("time({fraction})"),
        Wire::MYSQL_TYPE_DATETIME => format!("datetime({fraction})"),
        Wire::MYSQL_TYPE_TIMESTAMP => format!("timestamp({fraction})"),
        Wire::MYSQL_TYPE_JSON => "json".into(),
        Wire::MYSQL_TYPE_GEOMETRY => "geometry".into(),
        Wire::MYSQL_TYPE_NULL => "longtext".into(),
        _ if wire.character_set() == BINARY_CHARSET => "longblob".into(),
        Wire::MYSQL_TYPE_VAR_STRING | Wire::MYSQL_TYPE_STRING if is_stored && (4..=1020).contains(&length) => {
            format!("varchar({})", length / 4)
        }
        _ => "longtext".into(),
    };
    column(&wire.name_str(), &declared)
}

/// The closest type for a column of another engine.
pub fn closest(source: LogicalType, room: Room, is_mariadb: bool) -> (LogicalType, NativeType) {
    use LogicalType as T;
    // A row has at most 65,535 bytes outside its large columns.
    let key_chars = KEY_CHARS.checked_div(room.columns_in_key as u32);
    let row_chars = (15_000 / room.columns_in_table.max(1)) as u32;
    let declared = match (source, key_chars) {
        (T::Bool, _) => "tinyint(1)".into(),
        (T::Integer { min, max }, _) => {
            let holds = |bits| matches!(integer(bits, false), T::Integer { min: least, max: most } if least <= min && max <= most);
            String::from(if holds(16) {
                "smallint"
            } else if holds(32) {
                "int"
            } else {
                "bigint"
            })
        }
        (T::Float32, _) => "float".into(),
        (T::Float64, _) => "double".into(),
        (T::Decimal(digits), _) => {
            let Digits { precision, scale } = digits.map_or(MAX_DIGITS, nearest_digits);
            format!("decimal({precision},{scale})")
        }
        (T::Text { max_chars: Some(max), .. }, _) if max <= key_chars.unwrap_or(row_chars) => format!("varchar({max})"),
        (T::Bytes, Some(chars)) => format!("varbinary({})", chars * 4),
        (T::Text { .. } | T::Other | T::Any | T::Json { .. }, Some(chars)) => format!("varchar({chars})"),
        (T::Text { .. } | T::Other | T::Any, None) => "longtext".into(),
        (T::Bytes, None) => "longblob".into(),
        (T::Uuid, _) => "char(36)".into(),
        (T::Date, _) => "date".into(),
        (T::Time { fraction }, _) => format!("time({fraction})"),
        (T::Timestamp { fraction } | T::Instant { fraction }, _) => format!("datetime({fraction})"),
        (T::Json { .. }, None) => "json".into(),
    };
    let mut closest = column("", &declared);
    match (source, closest.logical) {
        (T::Instant { .. }, _) => retype(&mut closest, source),
        (_, T::Json { .. }) => retype(&mut closest, T::Json { normalized: !is_mariadb }),
        _ => {}
    }
    (closest.logical, closest.native)
}

/// The scale must lie between 0 and the precision. What is beyond the limits is then checked value by value.
fn nearest_digits(Digits { precision, scale }: Digits) -> Digits {
    let (before, after) = ((precision - scale).max(0), scale.clamp(0, MAX_DIGITS.scale));
    Digits { precision: (before + after).clamp(1, MAX_DIGITS.precision), scale: after }
}
