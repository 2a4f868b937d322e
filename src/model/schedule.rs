//! When a pipeline starts by itself.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::word_enum;

word_enum! {
    /// Minutes and hours are spans of time. The others go by the calendar, at one time on the wall.
    pub enum Unit { Minute, Hour, Day, Week, Month, Year }
}

word_enum! {
    pub enum Frequency { Daily, Weekly, Monthly }
}

word_enum! {
    /// `last` is the last day of a month.
    pub enum DayName { Mon, Tue, Wed, Thu, Fri, Sat, Sun, Last }
}

/// A day of the week, or of the month from 1 to 31. A shorter month takes its last day for one that it lacks.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Day {
    Number(u32),
    Name(DayName),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Timing {
    /// It runs only when it is asked to.
    #[default]
    Manual,
    /// At even steps from a first time.
    Every {
        #[schema(minimum = 1, maximum = 365, example = 15)]
        every: u32,
        unit: Unit,
        /// The first time, which may not be in the past. Without one, the steps count from when it is saved.
        #[serde(skip_serializing_if = "Option::is_none")]
        starts_at: Option<DateTime<Utc>>,
    },
    /// At set times of set days.
    At {
        frequency: Frequency,
        /// For `weekly` and `monthly`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schema(max_items = 32)]
        days: Vec<Day>,
        #[schema(min_items = 1, max_items = 288, example = json!(["06:30"]))]
        times: Vec<String>,
    },
    /// By the five fields of cron.
    Cron {
        #[schema(max_length = 512, example = "0 6 * * 1-5")]
        cron: String,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    #[serde(flatten)]
    pub timing: Timing,
    /// An IANA name.
    #[serde(default = "utc")]
    #[schema(default = "UTC", max_length = 64, example = "Europe/Berlin")]
    pub timezone: String,
    /// One that is off is kept, and starts nothing.
    #[serde(default = "super::yes")]
    #[schema(default = true)]
    pub enabled: bool,
}

fn utc() -> String {
    "UTC".into()
}

impl Default for Schedule {
    fn default() -> Self {
        Self { timing: Timing::Manual, timezone: utc(), enabled: true }
    }
}

impl Schedule {
    pub fn is_on(&self) -> bool {
        self.enabled && self.timing != Timing::Manual
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ScheduleState {
    #[serde(flatten)]
    pub schedule: Schedule,
    #[schema(example = "Every Monday at 06:30, Europe/Berlin")]
    pub summary: String,
    /// Its next five times, while it is on.
    pub next_times: Vec<DateTime<Utc>>,
    /// Null unless it is on and the pipeline is `active`.
    #[schema(required)]
    pub next_run_at: Option<DateTime<Utc>>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct ScheduleSwitch {
    pub enabled: bool,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct PreviewRequest {
    pub schedule: Schedule,
    /// By default, now.
    pub after: Option<DateTime<Utc>>,
    #[schema(minimum = 1, maximum = 1000, default = 5)]
    pub count: Option<u32>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct SchedulePreview {
    pub summary: String,
    pub times: Vec<DateTime<Utc>>,
}

/// A time of the schedule that started no run.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct SkippedSlot {
    pub slot_at: DateTime<Utc>,
    pub reason: String,
    /// The run that was in the way.
    #[schema(required)]
    pub run_id: Option<Uuid>,
}
