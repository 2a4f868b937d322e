//! Column types, apart from any engine. Connectors map only to and from these.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogicalType {
    Bool,
    Integer {
        min: i64,
        max: i64,
    },
    Float32,
    Float64,
    /// Without digits, any size.
    Decimal(Option<Digits>),
    Text {
        max_chars: Option<u32>,
        padded: bool,
    },
    Bytes,
    Uuid,
    Date,
    /// `fraction` is the number of digits kept after the seconds.
    Time {
        fraction: u8,
    },
    Timestamp {
        fraction: u8,
    },
    /// A point in time, whatever the zone.
    Instant {
        fraction: u8,
    },
    /// `normalized` storage keeps only one of two equal keys.
    Json {
        normalized: bool,
    },
    /// A type of one engine, which travels as that engine's text.
    Other,
    /// A column in which each value has a type of its own.
    Any,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digits {
    pub precision: i32,
    pub scale: i32,
}

impl Digits {
    /// The fewest digits that hold the numbers of both.
    pub fn with(self, other: Self) -> Self {
        let scale = self.scale.max(other.scale);
        Self { precision: (self.precision - self.scale).max(other.precision - other.scale) + scale, scale }
    }

    pub fn holds(self, other: Self) -> bool {
        self.with(other) == self
    }
}

impl LogicalType {
    pub const INT16: Self = Self::Integer { min: i16::MIN as i64, max: i16::MAX as i64 };
    pub const INT32: Self = Self::Integer { min: i32::MIN as i64, max: i32::MAX as i64 };
    pub const INT64: Self = Self::Integer { min: i64::MIN, max: i64::MAX };
    pub const TEXT: Self = Self::Text { max_chars: None, padded: false };

    pub fn has_date(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp { .. } | Self::Instant { .. })
    }

    /// Of an exact number that has a limit.
    pub fn digits(self) -> Option<Digits> {
        match self {
            Self::Integer { max, .. } => Some(Digits { precision: max.max(1).ilog10() as i32 + 1, scale: 0 }),
            Self::Decimal(digits) => digits,
            _ => None,
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Float32 | Self::Float64 | Self::Decimal(_))
    }

    /// As users write it in a definition.
    pub fn declared(self) -> String {
        match self {
            Self::INT16 => "smallint".into(),
            Self::INT64 => "bigint".into(),
            Self::Float32 => "real".into(),
            Self::Decimal(Some(Digits { precision, scale })) => format!("decimal({precision},{scale})"),
            Self::Text { max_chars: Some(max), .. } => format!("varchar({max})"),
            other => other.to_string(),
        }
    }

    pub fn is_string(self) -> bool {
        matches!(self, Self::Text { .. } | Self::Bytes)
    }
}

impl fmt::Display for LogicalType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "boolean",
            Self::Integer { .. } => "integer",
            Self::Float32 => "float",
            Self::Float64 => "double",
            Self::Decimal(_) => "decimal",
            Self::Text { .. } => "text",
            Self::Bytes => "bytes",
            Self::Uuid => "uuid",
            Self::Date => "date",
            Self::Time { .. } => "time",
            Self::Timestamp { .. } => "timestamp",
            Self::Instant { .. } => "timestamptz",
            Self::Json { .. } => "json",
            Self::Other => "other",
            Self::Any => "any",
        })
    }
}

impl FromStr for LogicalType {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const KNOWN: &str = "the type must be text, varchar(n), boolean, smallint, integer, bigint, real, double, decimal, \
            decimal(precision,scale), date, time, timestamp, timestamptz, uuid, json or bytes";
        let text = text.to_lowercase().replace(' ', "");
        let (name, sizes) = text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((&text, ""));
        let sizes: Result<Vec<u16>, _> = sizes.split_terminator(',').map(str::parse).collect();
        let decimal = |precision: u16, scale: u16| {
            Self::Decimal(Some(Digits { precision: precision.into(), scale: scale.into() }))
        };
        Ok(match (name, &sizes.map_err(|_| KNOWN)?[..]) {
            ("text" | "string" | "varchar", []) => Self::TEXT,
            ("varchar", &[max @ 1..=u16::MAX]) => Self::Text { max_chars: Some(max.into()), padded: false },
            ("boolean" | "bool", []) => Self::Bool,
            ("smallint", []) => Self::INT16,
            ("integer" | "int", []) => Self::INT32,
            ("bigint", []) => Self::INT64,
            ("real", []) => Self::Float32,
            ("double" | "doubleprecision" | "float", []) => Self::Float64,
            ("decimal" | "numeric", []) => Self::Decimal(None),
            ("decimal" | "numeric", &[precision @ 1..=1000]) => decimal(precision, 0),
            ("decimal" | "numeric", &[precision @ 1..=1000, scale]) if scale <= precision => decimal(precision, scale),
            ("date", []) => Self::Date,
            ("time", []) => Self::Time { fraction: 6 },
            ("timestamp" | "datetime", []) => Self::Timestamp { fraction: 6 },
            ("timestamptz", []) => Self::Instant { fraction: 6 },
            ("uuid", []) => Self::Uuid,
            ("json", []) => Self::Json { normalized: false },
            ("bytes", []) => Self::Bytes,
            _ => return Err(KNOWN),
        })
    }
}

/// A type as one engine knows it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NativeType {
    /// As it is written in `CREATE TABLE`.
    pub declared: String,
    /// Two columns of one engine with the same shape store the same values in the same way.
    pub shape: String,
    /// Whether the engine's binary form of a value means the same on another server.
    pub portable_binary: bool,
}

impl NativeType {
    /// For a column of no engine.
    pub fn neutral(logical: LogicalType) -> Self {
        Self { declared: logical.declared(), shape: logical.declared(), portable_binary: false }
    }
}

/// A type that a database defines for itself, which a copy on the same engine needs too.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UserType {
    pub name: super::table_name::TableName,
    /// The name as it stands in the source's type names and expressions.
    pub spelling: String,
    pub shape: String,
    pub definition: UserTypeDefinition,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UserTypeDefinition {
    Enum(Vec<String>),
    /// `rules` are clauses that can be added afterwards.
    Domain {
        base: String,
        rules: Vec<String>,
    },
    /// What follows the name in `CREATE TYPE`.
    Structure(String),
    Extension(String),
    /// Comes into being with another type.
    Implied,
}
