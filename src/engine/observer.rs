use super::Error;
use super::checkpoint::Receipt;
use crate::model::log::{Grain, LogLevel};
use crate::model::verify::Comparison;

/// Hears how the streams fare. Each is known by its destination table.
pub trait Observer: Send + Sync {
    fn planned(&self, stream: &StreamInfo);
    fn started(&self, into: &str);
    /// Adds to the stream's live counts.
    fn moved(&self, into: &str, rows_read: u64, rows_staged: u64);
    fn rejected(&self, into: &str, rows: u64);
    fn compared(&self, into: &str, comparison: Comparison);
    fn ended(&self, into: &str, outcome: Outcome);
    /// Adds a line to the log, if such lines are kept.
    fn note(&self, level: LogLevel, grain: Grain, into: Option<&str>, message: std::fmt::Arguments<'_>);

    fn warn(&self, into: Option<&str>, message: &str) {
        self.note(LogLevel::Warning, Grain::Streams, into, format_args!("{message}"));
    }
}

#[derive(Debug, Clone)]
pub struct StreamInfo {
    pub name: String,
    pub into: String,
    pub estimated_rows: Option<u64>,
}

#[derive(Debug, Clone)]
pub enum Outcome {
    Published(Receipt),
    /// An earlier worker of the same run published it.
    Recovered(Receipt),
    /// It was compared, and nothing differs.
    Equal,
    Failed(Error),
    Canceled,
}
