//! A run's statuses, counts and log in memory, from where they are saved in batches.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::checkpoint::Receipt;
use crate::engine::observer::{Observer, Outcome, StreamInfo};
use crate::engine::{self, ErrorKind};
use crate::model::definition::JobType;
use crate::model::now;
use crate::model::run::{Counts, LogLevel, LogLine, Progress, StepRun, StreamRun, WorkStatus};
use crate::model::sync_record::SyncRecord;
use crate::model::verify::Comparison;
use crate::store::Changes;

#[derive(Clone)]
pub struct Tracker(Arc<Mutex<State>>);

/// How far a save reached.
pub struct Mark {
    clock: u64,
    log_lines: u64,
}

struct State {
    steps: Vec<StepRun>,
    /// The place of each stream, by its step's place and its destination.
    places: Vec<HashMap<String, usize>>,
    /// When each step (without a stream's place) or stream last changed, until that is saved.
    changed: HashMap<(usize, Option<usize>), u64>,
    clock: u64,
    /// With the place of the step, and the clock at which each came.
    unsaved_records: Vec<(usize, u64, SyncRecord)>,
    unsaved_logs: Vec<LogLine>,
    log_lines: u64,
}

impl State {
    fn touch(&mut self, step: usize, stream: Option<usize>) {
        self.clock += 1;
        self.changed.insert((step, stream), self.clock);
    }

    fn step(&mut self, place: usize) -> &mut StepRun {
        self.touch(place, None);
        &mut self.steps[place]
    }

    fn stream_at(&mut self, step: usize, place: usize) -> &mut StreamRun {
        self.touch(step, Some(place));
        &mut self.steps[step].streams[place]
    }

    /// Adds the stream if it is new.
    fn stream(&mut self, step: usize, into: &str) -> &mut StreamRun {
        let place = self.places[step].get(into).copied().unwrap_or_else(|| {
            let streams = &mut self.steps[step].streams;
            self.places[step].insert(into.to_owned(), streams.len());
            streams.push(StreamRun {
                name: into.to_owned(),
                into: into.to_owned(),
                progress: Progress::QUEUED,
                counts: Counts::default(),
                comparison: None,
            });
            streams.len() - 1
        });
        self.stream_at(step, place)
    }

    fn streams_where(&self, step: usize, wanted: impl Fn(WorkStatus) -> bool) -> Vec<usize> {
        let streams = self.steps[step].streams.iter().enumerate();
        streams.filter(|(_, stream)| wanted(stream.progress.status)).map(|(place, _)| place).collect()
    }

    /// Puts back to the start all that has not been published.
    fn rewind(&mut self, step: usize) {
        for place in self.streams_where(step, |status| status != WorkStatus::Succeeded) {
            let stream = self.stream_at(step, place);
            (stream.progress, stream.comparison) = (Progress::QUEUED, None);
            stream.counts = Counts { rows_estimated: stream.counts.rows_estimated, ..Counts::default() };
        }
    }

    fn log(&mut self, level: LogLevel, step: Option<usize>, stream: Option<&str>, message: String) {
        self.log_lines += 1;
        let (step, stream) = (step.map(|place| self.steps[place].name.clone()), stream.map(str::to_owned));
        self.unsaved_logs.push(LogLine { number: self.log_lines, created_at: now(), level, step, stream, message });
    }
}

impl Tracker {
    pub fn new(steps: Vec<StepRun>, log_lines: u64) -> Self {
        let places =
            steps.iter().map(|step| step.streams.iter().map(|stream| stream.into.clone()).zip(0..).collect()).collect();
        Self(Arc::new(Mutex::new(State {
            steps,
            places,
            changed: HashMap::new(),
            clock: 0,
            unsaved_records: Vec::new(),
            unsaved_logs: Vec::new(),
            log_lines,
        })))
    }

    pub fn log(&self, level: LogLevel, message: &str) {
        self.0.lock().log(level, None, None, message.to_owned());
    }

    pub fn step_status(&self, place: usize) -> WorkStatus {
        self.0.lock().steps[place].progress.status
    }

    pub fn start_step(&self, place: usize) -> StepObserver {
        let mut state = self.0.lock();
        state.step(place).progress.start();
        state.rewind(place);
        StepObserver { tracker: self.clone(), step: place }
    }

    /// A `suspended` step that has not succeeded is left for the next worker.
    pub fn end_step(&self, place: usize, result: engine::Result<()>, suspended: bool) -> WorkStatus {
        let mut state = self.0.lock();
        let failed = state.streams_where(place, |status| status == WorkStatus::Failed);
        let first_error = failed.first().and_then(|&first| state.steps[place].streams[first].progress.error.clone());
        let cut_short = !state.streams_where(place, |status| status == WorkStatus::Canceled).is_empty();
        let (status, error) = match (result, first_error) {
            (Err(error), _) if error.kind != ErrorKind::Canceled => (WorkStatus::Failed, Some(error.message)),
            (_, Some(first)) if failed.len() == 1 => (WorkStatus::Failed, Some(first)),
            (_, Some(first)) => {
                (WorkStatus::Failed, Some(format!("{} streams failed; the first: {first}", failed.len())))
            }
            (Ok(()), None) if !cut_short => (WorkStatus::Succeeded, None),
            (_, None) => (WorkStatus::Canceled, None),
        };
        if suspended && status != WorkStatus::Succeeded {
            state.rewind(place);
            state.step(place).progress.status = WorkStatus::Queued;
            return WorkStatus::Queued;
        }
        for unfinished in state.streams_where(place, |status| !status.is_finished()) {
            let stream = state.stream_at(place, unfinished);
            stream.progress.finish(if status == WorkStatus::Canceled { status } else { WorkStatus::Skipped }, None);
            stream.counts.rows_written = 0;
        }
        state.step(place).progress.finish(status, error);
        status
    }

    pub fn skip_remaining_steps(&self) {
        let mut state = self.0.lock();
        for place in 0..state.steps.len() {
            if !state.steps[place].progress.status.is_finished() {
                state.step(place).progress.finish(WorkStatus::Skipped, None);
            }
        }
    }

    /// Success, the first step's error, or `None` where the steps were stopped.
    pub fn verdict(&self) -> Option<Result<(), String>> {
        let state = self.0.lock();
        match state.steps.iter().find(|step| step.progress.status != WorkStatus::Succeeded) {
            None => Some(Ok(())),
            Some(step) => step.progress.error.as_ref().map(|error| Err(format!("step \"{}\": {error}", step.name))),
        }
    }

    pub fn has_changes(&self) -> bool {
        let state = self.0.lock();
        !state.changed.is_empty() || !state.unsaved_logs.is_empty()
    }

    pub fn changes(&self) -> (Changes, Mark) {
        let state = self.0.lock();
        let moved: Vec<_> =
            state.steps.iter().flat_map(|step| step.streams.iter().map(|stream| moved(step, stream))).collect();
        let totals = Counts::sum(&moved);
        let mut changes = Changes { totals, logs: state.unsaved_logs.clone(), ..Changes::default() };
        changes
            .records
            .extend(state.unsaved_records.iter().map(|(step, _, record)| (state.steps[*step].id, record.clone())));
        for &(place, stream) in state.changed.keys() {
            let step = &state.steps[place];
            match stream {
                Some(stream) => changes.streams.push((place, stream, step.streams[stream].clone())),
                None => {
                    let (name, progress) = (step.name.clone(), step.progress.clone());
                    changes.steps.push((place, StepRun { name, progress, streams: Vec::new(), ..*step }));
                }
            }
        }
        (changes, Mark { clock: state.clock, log_lines: state.log_lines })
    }

    pub fn saved(&self, mark: Mark) {
        let mut state = self.0.lock();
        state.changed.retain(|_, changed| *changed > mark.clock);
        state.unsaved_records.retain(|(_, came, _)| *came > mark.clock);
        state.unsaved_logs.retain(|line| line.number > mark.log_lines);
    }
}

/// What a stream adds to its run's totals. Rows that are only compared would show as rows that were not loaded.
fn moved(step: &StepRun, StreamRun { counts, .. }: &StreamRun) -> Counts {
    match step.kind {
        JobType::Replicate => *counts,
        JobType::Verify => Counts { rows_read: counts.rows_written, rows_estimated: None, ..*counts },
    }
}

pub struct StepObserver {
    tracker: Tracker,
    step: usize,
}

impl Observer for StepObserver {
    fn planned(&self, info: &StreamInfo) {
        let mut state = self.tracker.0.lock();
        let stream = state.stream(self.step, &info.into);
        (stream.name, stream.counts.rows_estimated) = (info.name.clone(), info.estimated_rows);
    }

    fn started(&self, into: &str) {
        let mut state = self.tracker.0.lock();
        let stream = state.stream(self.step, into);
        stream.progress.start();
        stream.counts = Counts { rows_estimated: stream.counts.rows_estimated, ..Counts::default() };
    }

    fn moved(&self, into: &str, rows_read: u64, rows_staged: u64) {
        let mut state = self.tracker.0.lock();
        let counts = &mut state.stream(self.step, into).counts;
        counts.rows_read += rows_read;
        counts.rows_written += rows_staged;
    }

    fn rejected(&self, into: &str, rows: u64) {
        self.tracker.0.lock().stream(self.step, into).counts.rows_rejected += rows;
    }

    fn compared(&self, into: &str, comparison: Comparison) {
        let mut state = self.tracker.0.lock();
        let stream = state.stream(self.step, into);
        (stream.comparison, stream.counts.rows_estimated) = (Some(comparison), Some(comparison.source_rows));
    }

    fn ended(&self, into: &str, outcome: Outcome) {
        let mut state = self.tracker.0.lock();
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
            Outcome::Failed(error) => (WorkStatus::Failed, LogLevel::Error, error.clone()),
            Outcome::Canceled => (WorkStatus::Canceled, LogLevel::Info, "stopped; the table is as it was".to_owned()),
        };
        if stream.progress.status != WorkStatus::Succeeded {
            stream.progress.finish(status, Some(message.clone()).filter(|_| status == WorkStatus::Failed));
        }
        state.log(level, Some(self.step), Some(into), message);
        if let Outcome::Published(receipt) | Outcome::Recovered(receipt) = outcome {
            let came = state.clock;
            state.unsaved_records.extend(receipt.record.map(|record| (self.step, came, record)));
        }
    }

    fn warn(&self, into: Option<&str>, message: &str) {
        self.tracker.0.lock().log(LogLevel::Warning, Some(self.step), into, message.to_owned());
    }
}
