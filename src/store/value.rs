//! How the model's values go into the three column types, and come back.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Row as _;
use sqlx::any::AnyRow;
use uuid::Uuid;

use super::{Error, Result};
use crate::model::{Time, Word};

/// PostgreSQL needs to know the type even of a NULL.
#[derive(Debug, Clone)]
pub enum Param {
    Text(Option<String>),
    Number(Option<i64>),
    Bytes(Vec<u8>),
}

pub trait Bind {
    const NULL: Param = Param::Text(None);
    fn param(&self) -> Param;
}

pub trait Stored: Sized {
    /// `None` for NULL.
    fn read(row: &AnyRow, column: &str) -> Result<Option<Self>>;
}

pub struct Row(pub(super) AnyRow);

impl Row {
    pub fn get<T: Stored>(&self, column: &str) -> Result<T> {
        self.optional(column)?.ok_or_else(|| unreadable(column))
    }

    pub fn optional<T: Stored>(&self, column: &str) -> Result<Option<T>> {
        T::read(&self.0, column)
    }

    pub fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        serde_json::from_str(&self.get::<String>(column)?).map_err(|_| unreadable(column))
    }

    pub fn optional_json<T: DeserializeOwned>(&self, column: &str) -> Result<Option<T>> {
        self.optional::<String>(column)?.map(|_| self.json(column)).transpose()
    }
}

pub fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|_| unreadable("record"))
}

fn unreadable(column: &str) -> Error {
    Error::Unreadable(column.to_owned())
}

fn converted<Raw: Stored, T>(row: &AnyRow, column: &str, convert: impl FnOnce(Raw) -> Option<T>) -> Result<Option<T>> {
    Raw::read(row, column)?.map(|raw| convert(raw).ok_or_else(|| unreadable(column))).transpose()
}

/// For types that the driver reads as they are.
macro_rules! native {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            fn read(row: &AnyRow, column: &str) -> Result<Option<Self>> {
                Ok(row.try_get(column)?)
            }
        }
    )*};
}
native!(String, i64, Vec<u8>);

macro_rules! number {
    ($($type:ty: $to:expr, $from:expr;)*) => {$(
        impl Bind for $type {
            const NULL: Param = Param::Number(None);
            fn param(&self) -> Param {
                Param::Number(Some($to(*self)))
            }
        }

        impl Stored for $type {
            fn read(row: &AnyRow, column: &str) -> Result<Option<Self>> {
                converted::<i64, _>(row, column, $from)
            }
        }
    )*};
}
number! {
    bool: i64::from, |number| Some(number != 0);
    u32: i64::from, |number| number.try_into().ok();
    u64: |number: u64| number.try_into().unwrap_or(i64::MAX), |number| number.try_into().ok();
    usize: |number: usize| number.try_into().unwrap_or(i64::MAX), |number| number.try_into().ok();
    Time: |time: Time| time.timestamp_micros(), Time::from_timestamp_micros;
}

impl Bind for i64 {
    const NULL: Param = Param::Number(None);
    fn param(&self) -> Param {
        Param::Number(Some(*self))
    }
}

impl Bind for &str {
    /// Requests are checked for U+0000, which PostgreSQL can't store. A database's error message is not.
    fn param(&self) -> Param {
        Param::Text(Some(self.replace('\0', "\u{fffd}")))
    }
}

impl Bind for String {
    fn param(&self) -> Param {
        self.as_str().param()
    }
}

impl Bind for Vec<u8> {
    fn param(&self) -> Param {
        Param::Bytes(self.clone())
    }
}

impl Bind for Uuid {
    fn param(&self) -> Param {
        Param::Text(Some(self.to_string()))
    }
}

impl Stored for Uuid {
    fn read(row: &AnyRow, column: &str) -> Result<Option<Self>> {
        converted(row, column, |text: String| text.parse().ok())
    }
}

impl<W: Word> Bind for W {
    fn param(&self) -> Param {
        Param::Text(Some(self.to_string()))
    }
}

impl<W: Word> Stored for W {
    fn read(row: &AnyRow, column: &str) -> Result<Option<Self>> {
        converted(row, column, |text: String| text.parse().ok())
    }
}

impl<T: Bind> Bind for Option<T> {
    fn param(&self) -> Param {
        self.as_ref().map_or(T::NULL, T::param)
    }
}

/// A path's id or name, spelled as ids are stored if it is one. No name looks like an id.
pub fn id_or_name(key: &str) -> String {
    Uuid::try_parse(key).map_or_else(|_| key.to_owned(), |id| id.to_string())
}
