//! A run's log, and how much of it is kept.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::list::{Sort, SortKey};
use super::word_enum;

word_enum! {
    pub enum LogLevel { Trace, Debug, Info, Warning, Error }
}

word_enum! {
    /// The least severity that is kept: `info` for `normal`.
    #[derive(Default)]
    pub enum LogType { #[default] Normal, Debug, Trace }
}

/// What a line is about.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "LogGrain", into = "LogGrain")]
pub enum Grain {
    Steps,
    #[default]
    Streams,
    Batches,
    Statements,
}

word_enum! {
    pub enum FinestGrain { Max }
}

/// 1 logs steps, 2 streams too, 3 batches too, and `max` each statement too, without its values.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
enum LogGrain {
    Number(#[schema(inline)] GrainNumber),
    Word(#[schema(inline)] FinestGrain),
}

#[derive(Serialize, Deserialize)]
struct GrainNumber(u8);

impl utoipa::PartialSchema for GrainNumber {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        let integer = utoipa::openapi::ObjectBuilder::new().schema_type(utoipa::openapi::Type::Integer);
        integer.minimum(Some(1)).maximum(Some(3)).into()
    }
}

impl ToSchema for GrainNumber {}

impl From<LogGrain> for Grain {
    fn from(grain: LogGrain) -> Self {
        match grain {
            LogGrain::Number(GrainNumber(..=1)) => Self::Steps,
            LogGrain::Number(GrainNumber(2)) => Self::Streams,
            LogGrain::Number(_) => Self::Batches,
            LogGrain::Word(_) => Self::Statements,
        }
    }
}

impl From<Grain> for LogGrain {
    fn from(grain: Grain) -> Self {
        match grain {
            Grain::Statements => Self::Word(FinestGrain::Max),
            grain => Self::Number(GrainNumber(grain as u8 + 1)),
        }
    }
}

/// Warnings and errors are kept whatever these say. No line holds a row's values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LogSettings {
    #[serde(default, rename = "type")]
    pub kind: LogType,
    /// By default, 2.
    #[serde(default)]
    #[schema(value_type = LogGrain)]
    pub level: Grain,
}

impl LogSettings {
    pub fn keeps(self, level: LogLevel, grain: Grain) -> bool {
        let least = match self.kind {
            LogType::Normal => LogLevel::Info,
            LogType::Debug => LogLevel::Debug,
            LogType::Trace => LogLevel::Trace,
        };
        level >= LogLevel::Warning || (level >= least && grain <= self.level)
    }
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct LogLine {
    /// Counts up from 1 within the run.
    pub number: u64,
    pub created_at: DateTime<Utc>,
    pub level: LogLevel,
    #[schema(required)]
    pub step: Option<String>,
    /// The stream's destination table.
    #[schema(required)]
    pub stream: Option<String>,
    pub message: String,
}

word_enum! {
    pub enum LogSort { Number }
}

impl SortKey for LogSort {
    const DEFAULT: Sort<Self> = Sort { key: Self::Number, descending: false };
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogFilter {
    #[serde(default)]
    pub level: Vec<LogLevel>,
    /// A step's name.
    #[serde(default)]
    pub step: Vec<String>,
}
