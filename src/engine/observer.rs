use super::checkpoint::Receipt;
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
    fn warn(&self, into: Option<&str>, message: &str);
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
    Failed(String),
    Canceled,
}
