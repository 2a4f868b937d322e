//! Turns what the engine says of a step's streams into statuses, counts and log lines.

use std::fmt::Arguments;

use super::tracker::Tracker;
use crate::engine::checkpoint::Receipt;
use crate::engine::observer::{Observer, Outcome, StreamInfo};
use crate::model::log::{Grain, LogLevel};
use crate::model::run::{Counts, WorkStatus};
use crate::model::sync_record::StateKey;
use crate::model::verify::Comparison;

pub struct StepObserver {
    pub tracker: Tracker,
    pub step: usize,
    pub state: StateKey,
}

impl Observer for StepObserver {
    fn planned(&self, info: &StreamInfo) {
        let mut state = self.tracker.lock();
        let stream = state.stream(self.step, &info.into);
        (stream.name, stream.counts.rows_estimated) = (info.name.clone(), info.estimated_rows);
    }

    fn started(&self, into: &str) {
        let mut state = self.tracker.lock();
        let stream = state.stream(self.step, into);
        stream.progress.start();
        stream.counts = Counts { rows_estimated: stream.counts.rows_estimated, ..Counts::default() };
        state.log((LogLevel::Trace, Grain::Streams), Some(self.step), Some(into), format_args!("the stream started"));
    }

    fn moved(&self, into: &str, rows_read: u64, rows_staged: u64) {
        let mut state = self.tracker.lock();
        let counts = &mut state.stream(self.step, into).counts;
        counts.rows_read += rows_read;
        counts.rows_written += rows_staged;
        let batches = [("read", rows_read, counts.rows_read), ("staged", rows_staged, counts.rows_written)];
        for (done, rows, total) in batches.into_iter().filter(|(_, rows, _)| *rows > 0) {
            let message = format_args!("{done} a batch of {rows} rows, {total} so far");
            state.log((LogLevel::Info, Grain::Batches), Some(self.step), Some(into), message);
        }
    }

    fn rejected(&self, into: &str, rows: u64) {
        self.tracker.lock().stream(self.step, into).counts.rows_rejected += rows;
    }

    fn compared(&self, into: &str, comparison: Comparison) {
        let mut state = self.tracker.lock();
        let stream = state.stream(self.step, into);
        (stream.comparison, stream.counts.rows_estimated) = (Some(comparison), Some(comparison.source_rows));
    }

    fn ended(&self, into: &str, outcome: Outcome) {
        let mut state = self.tracker.lock();
        let stream = state.stream(self.step, into);
        stream.counts.rows_written = 0;
        let (status, level, message) = match &outcome {
            Outcome::Published(receipt) | Outcome::Recovered(receipt) => {
                let Receipt { rows_read, rows_written, rows_rejected, rows_deleted, .. } = *receipt;
                stream.counts =
                    Counts { rows_read, rows_written, rows_rejected, rows_deleted, rows_estimated: Some(rows_read) };
                let when = if matches!(outcome, Outcome::Recovered(_)) { " before the interruption" } else { "" };
                let others =
                    [(rows_rejected, "rejected"), (rows_deleted, "deleted")].into_iter().filter(|(rows, _)| *rows > 0);
                let others: String = others.map(|(rows, fate)| format!(", {rows} {fate}")).collect();
                let level = if rows_rejected > 0 { LogLevel::Warning } else { LogLevel::Info };
                (
                    WorkStatus::Succeeded,
                    level,
                    format!("published{when}: {rows_read} rows read, {rows_written} written{others}"),
                )
            }
            Outcome::Equal => {
                (WorkStatus::Succeeded, LogLevel::Info, format!("all {} rows are equal", stream.counts.rows_read))
            }
            Outcome::Failed(error) => (WorkStatus::Failed, LogLevel::Error, error.message.clone()),
            Outcome::Canceled => (WorkStatus::Canceled, LogLevel::Info, "stopped; the table is as it was".to_owned()),
        };
        if stream.progress.status != WorkStatus::Succeeded {
            stream.progress.finish(status, Some(message.clone()).filter(|_| status == WorkStatus::Failed));
        }
        state.log((level, Grain::Streams), Some(self.step), Some(into), format_args!("{message}"));
        match outcome {
            Outcome::Published(receipt) | Outcome::Recovered(receipt) => {
                receipt.record.into_iter().for_each(|record| state.add_record(self.state, record));
            }
            Outcome::Failed(error) => state.add_failure(self.step, into, error),
            Outcome::Equal | Outcome::Canceled => {}
        }
    }

    fn note(&self, level: LogLevel, grain: Grain, into: Option<&str>, message: Arguments<'_>) {
        self.tracker.lock().log((level, grain), Some(self.step), into, message);
    }
}
