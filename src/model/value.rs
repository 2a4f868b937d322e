//! The value of a variable or of a step's output.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::Time;

/// The derived form keeps the type, and is for the store. `Plain` is what users see.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    Null,
    Boolean(bool),
    Number(Number),
    Text(String),
    Date(NaiveDate),
    /// A time on the wall, in no zone.
    Timestamp(NaiveDateTime),
    Instant(Time),
    /// The text of an array or an object.
    Json(String),
}

pub type Values = IndexMap<String, Value>;

/// Every digit of a number, spelled as JSON and SQL both read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Number(String);

impl Number {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

pub const WALL_TIME: &str = "%Y-%m-%d %H:%M:%S%.f";

impl Value {
    pub fn number(text: &str) -> Option<Self> {
        let (sign, digits) = text.strip_prefix('-').map_or(("", text.trim_start_matches('+')), |digits| ("-", digits));
        let significant = digits.trim_start_matches('0');
        let zero = if significant.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "0" };
        let spelled = format!("{sign}{zero}{significant}");
        let has_digit = digits.trim_start_matches('.').starts_with(|c: char| c.is_ascii_digit());
        let is_json = serde_json::from_str::<&RawValue>(&spelled).is_ok_and(|raw| raw.get() == spelled);
        (has_digit && is_json).then_some(Self::Number(Number(spelled)))
    }

    pub fn integer(number: impl Into<i128>) -> Self {
        Self::Number(Number(number.into().to_string()))
    }

    pub fn bytes(bytes: &[u8]) -> Self {
        Self::Text(format!("\\x{}", hex::encode(bytes)))
    }

    pub fn date(text: &str) -> Option<Self> {
        // chrono would take "26-01-31" for a day in the year 26.
        text.parse().ok().filter(|_| text.find('-') == Some(4)).map(Self::Date)
    }

    /// An instant if the text has an offset, and else a time on the wall.
    pub fn moment(text: &str) -> Option<Self> {
        let text = text.replacen('T', " ", 1);
        let Self::Date(day) = Self::date(text.split(' ').next()?)? else { return None };
        let instant = DateTime::parse_from_str(&text, "%Y-%m-%d %H:%M:%S%.f%#z").map(|time| time.to_utc());
        let wall =
            [WALL_TIME, "%Y-%m-%d %H:%M"].iter().find_map(|form| NaiveDateTime::parse_from_str(&text, form).ok());
        let wall = wall.or((!text.contains(' ')).then(|| day.and_time(NaiveTime::MIN)));
        instant.ok().map(Self::Instant).or(wall.map(Self::Timestamp))
    }

    pub fn from_json(json: &RawValue) -> Self {
        let text = json.get();
        match text {
            "null" => Self::Null,
            "true" | "false" => Self::Boolean(text == "true"),
            _ => (serde_json::from_str(text).ok().map(Self::Text))
                .or_else(|| Self::number(text))
                .unwrap_or_else(|| Self::Json(text.to_owned())),
        }
    }

    /// `None` for NULL, which has no text.
    pub fn text(&self) -> Option<String> {
        Some(match self {
            Self::Null => return None,
            Self::Boolean(value) => value.to_string(),
            Self::Number(Number(text)) | Self::Text(text) | Self::Json(text) => text.clone(),
            Self::Date(day) => day.to_string(),
            Self::Timestamp(time) => time.format("%Y-%m-%dT%H:%M:%S%.f").to_string(),
            Self::Instant(time) => time.to_rfc3339_opts(SecondsFormat::AutoSi, true),
        })
    }
}

/// A value as the JSON that it stands for.
pub struct Plain<'a>(pub &'a Value);

impl Serialize for Plain<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Boolean(value) => value.serialize(serializer),
            Value::Number(Number(json)) | Value::Json(json) => {
                serde_json::from_str::<&RawValue>(json).map_err(serde::ser::Error::custom)?.serialize(serializer)
            }
            value => value.text().serialize(serializer),
        }
    }
}

pub fn plain<S: Serializer>(values: &Values, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(values.iter().map(|(name, value)| (name, Plain(value))))
}

#[cfg(test)]
mod tests {
    use super::Value;

    #[test]
    fn numbers_and_moments_are_read_whole_or_not_at_all() {
        let numbers = [("007", "7"), ("-0.50", "-0.50"), ("+.5", "0.5"), ("0", "0"), ("1e400", "1e400")];
        for (text, expected) in numbers {
            assert_eq!(Value::number(text).and_then(|value| value.text()).as_deref(), Some(expected));
        }
        for text in ["", "-", ".", "1 or 1", "1,5", "NaN", "--1", "1 ", "e5", "0x10"] {
            assert_eq!(Value::number(text), None, "{text}");
        }
        let moments = [
            ("2026-01-31 10:00:00.5+02", Some("2026-01-31T08:00:00.500Z")),
            ("2026-01-31T10:00:00Z", Some("2026-01-31T10:00:00Z")),
            ("2026-01-31T10:00", Some("2026-01-31T10:00:00")),
            ("2026-01-31", Some("2026-01-31T00:00:00")),
            ("26-01-31", None),
            ("2026-01-31 10:00:00 BC", None),
        ];
        for (text, expected) in moments {
            assert_eq!(Value::moment(text).and_then(|value| value.text()).as_deref(), expected, "{text}");
        }
    }
}
