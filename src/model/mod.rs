//! Definition types, table schemas and their validation. Nothing here does I/O.

pub mod account;
pub mod aside;
pub mod bundle;
pub mod calendar;
pub mod component;
pub mod connection;
pub mod connection_test;
pub mod database_url;
pub mod dataset;
pub mod definition;
pub mod fault;
pub mod file_options;
pub mod history;
pub mod hook;
pub mod http_call;
pub mod http_connection;
pub mod job;
pub mod json_path;
pub mod list;
pub mod log;
pub mod name;
pub mod notification;
pub mod pattern;
pub mod pipeline;
pub mod place;
pub mod replicate;
pub mod run;
pub mod s3_connection;
pub mod salvage;
pub mod schedule;
pub mod scope;
pub mod secret;
pub mod sharing;
pub mod signature;
pub mod snapshot;
pub mod statement_entry;
pub mod step;
pub mod step_edit;
pub mod stream_options;
pub mod sync_guard;
pub mod sync_record;
pub mod sync_state;
pub mod table;
pub mod table_name;
pub mod table_view;
pub mod template;
pub mod types;
pub mod value;
pub mod variable;
pub mod verify;
pub mod version_diff;

use chrono::SubsecRound;

pub type Time = chrono::DateTime<chrono::Utc>;

/// The time at the precision that the store keeps, so that a record reads back as it was written.
pub fn now() -> Time {
    chrono::Utc::now().trunc_subsecs(6)
}

/// Tells a field that is null from one that is missing.
fn present<'de, D: serde::Deserializer<'de>, T: serde::Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

fn yes() -> bool {
    true
}

/// Declares an enum whose variants have one snake_case spelling in JSON, the store and messages.
macro_rules! word_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $($body:tt)* }) => {
        #[derive(
            Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash,
            serde::Serialize, serde::Deserialize, utoipa::ToSchema,
            strum::Display, strum::EnumString, strum::VariantArray,
        )]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        $(#[$meta])*
        pub enum $name { $($body)* }

        impl $crate::model::Word for $name {}
    };
}
pub(crate) use word_enum;

/// An enum declared with `word_enum!`.
pub trait Word: Copy + std::fmt::Display + std::str::FromStr + strum::VariantArray {}
