//! A run's statuses, counts and log in memory, from where they are saved in batches.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Arguments;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::engine::{self, Error, ErrorKind};
use crate::model::log::{Grain, LogLevel, LogLine, LogSettings};
use crate::model::name::quoted_list;
use crate::model::now;
use crate::model::run::{Counts, Progress, StepRun, StreamRun, WorkStatus};
use crate::model::step::StepType;
use crate::model::sync_record::{StateKey, SyncRecord};
use crate::model::value::Values;
use crate::store::Changes;

/// Past this, a run's log takes only errors.
const MAX_LOG_LINES: u64 = 200_000;
const MAX_MESSAGE_BYTES: usize = 8192;

#[derive(Clone)]
pub struct Tracker(Arc<Mutex<State>>);

/// How far a save reached.
pub struct Mark {
    clock: u64,
    log_lines: u64,
}

/// How an attempt at a step ended.
pub enum Verdict {
    Succeeded(Values),
    Failed(Error),
    Canceled,
}

pub(super) struct State {
    steps: Vec<StepRun>,
    /// The place of each stream, by its step's place and its destination.
    places: Vec<HashMap<String, usize>>,
    /// The errors of the streams that have failed in each step's current attempt, by their places.
    failures: Vec<BTreeMap<usize, Error>>,
    /// When each step (without a stream's place) or stream last changed, until that is saved.
    changed: HashMap<(usize, Option<usize>), u64>,
    clock: u64,
    /// With the clock at which each came.
    unsaved_records: Vec<(u64, StateKey, SyncRecord)>,
    unsaved_logs: Vec<LogLine>,
    log_lines: u64,
    log_settings: LogSettings,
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
    pub fn stream(&mut self, step: usize, into: &str) -> &mut StreamRun {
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

    pub fn add_failure(&mut self, step: usize, into: &str, error: Error) {
        self.failures[step].extend(self.places[step].get(into).map(|place| (*place, error)));
    }

    pub fn add_record(&mut self, key: StateKey, record: SyncRecord) {
        self.unsaved_records.push((self.clock, key, record));
    }

    fn streams_where(&self, step: usize, wanted: impl Fn(WorkStatus) -> bool) -> Vec<usize> {
        let streams = self.steps[step].streams.iter().enumerate();
        streams.filter(|(_, stream)| wanted(stream.progress.status)).map(|(place, _)| place).collect()
    }

    /// Puts back to the start all that has not been published.
    fn rewind(&mut self, step: usize) {
        self.failures[step].clear();
        for place in self.streams_where(step, |status| status != WorkStatus::Succeeded) {
            let stream = self.stream_at(step, place);
            (stream.progress, stream.comparison) = (Progress::QUEUED, None);
            stream.counts = Counts { rows_estimated: stream.counts.rows_estimated, ..Counts::default() };
        }
    }

    pub fn log(
        &mut self,
        (mut level, grain): (LogLevel, Grain),
        step: Option<usize>,
        stream: Option<&str>,
        message: Arguments<'_>,
    ) {
        if !self.log_settings.keeps(level, grain) || (self.log_lines > MAX_LOG_LINES && level < LogLevel::Error) {
            return;
        }
        let mut message = message.to_string();
        if self.log_lines == MAX_LOG_LINES && level < LogLevel::Error {
            (level, message) = (LogLevel::Warning, format!("the log has {MAX_LOG_LINES} lines; only errors are added"));
        } else if message.len() > MAX_MESSAGE_BYTES {
            message.replace_range(message.floor_char_boundary(MAX_MESSAGE_BYTES).., "…");
        }
        self.log_lines += 1;
        let (step, stream) = (step.map(|place| self.steps[place].name.clone()), stream.map(str::to_owned));
        self.unsaved_logs.push(LogLine { number: self.log_lines, created_at: now(), level, step, stream, message });
    }

    fn finish(&mut self, place: usize, status: WorkStatus, error: Option<String>) {
        for unfinished in self.streams_where(place, |status| !status.is_finished()) {
            let stream = self.stream_at(place, unfinished);
            stream.progress.finish(if status == WorkStatus::Canceled { status } else { WorkStatus::Skipped }, None);
            stream.counts.rows_written = 0;
        }
        match &error {
            Some(error) => {
                self.log((LogLevel::Error, Grain::Steps), Some(place), None, format_args!("the step failed: {error}"))
            }
            None => {
                self.log((LogLevel::Info, Grain::Steps), Some(place), None, format_args!("the step ended: {status}"))
            }
        }
        let step = self.step(place);
        step.progress.finish(status, error);
        step.sum_streams();
    }
}

impl Tracker {
    pub fn new(steps: Vec<StepRun>, log_lines: u64, log_settings: LogSettings) -> Self {
        let places =
            steps.iter().map(|step| step.streams.iter().map(|stream| stream.into.clone()).zip(0..).collect()).collect();
        Self(Arc::new(Mutex::new(State {
            failures: vec![BTreeMap::new(); steps.len()],
            steps,
            places,
            changed: HashMap::new(),
            clock: 0,
            unsaved_records: Vec::new(),
            unsaved_logs: Vec::new(),
            log_lines,
            log_settings,
        })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn log(&self, level: LogLevel, message: &str) {
        self.lock().log((level, Grain::Steps), None, None, format_args!("{message}"));
    }

    pub fn log_step(&self, level: LogLevel, place: usize, message: Arguments<'_>) {
        self.lock().log((level, Grain::Steps), Some(place), None, message);
    }

    pub fn place_of(&self, step: &str) -> usize {
        self.lock().steps.iter().position(|own| own.name == step).unwrap_or_default()
    }

    pub fn step(&self, place: usize) -> StepRun {
        self.lock().steps[place].clone()
    }

    pub fn start_step(&self, place: usize) {
        let mut state = self.lock();
        let step = state.step(place);
        step.progress.start();
        step.attempts += 1;
        state.rewind(place);
        state.log((LogLevel::Info, Grain::Steps), Some(place), None, format_args!("the step started"));
    }

    /// Returns what it was.
    pub fn set_past_undoing(&self, place: usize, is_past: bool) -> bool {
        std::mem::replace(&mut self.lock().step(place).past_undoing, is_past)
    }

    /// Puts the job's own result together with those of its streams.
    pub fn judge(&self, place: usize, result: engine::Result<Values>) -> Verdict {
        let state = self.lock();
        let cut_short = !state.streams_where(place, |status| status == WorkStatus::Canceled).is_empty();
        match (result, &state.failures[place].values().cloned().collect::<Vec<_>>()[..]) {
            (Err(error), _) if error.kind != ErrorKind::Canceled => Verdict::Failed(error),
            (_, [only]) => Verdict::Failed(only.clone()),
            (_, all @ [first, ..]) => {
                let kind = all.iter().find(|error| !error.is_passing()).unwrap_or(first).kind;
                Verdict::Failed(Error::new(kind, format!("{} streams failed; the first: {first}", all.len())))
            }
            (Ok(outputs), []) if !cut_short => Verdict::Succeeded(outputs),
            (_, []) => Verdict::Canceled,
        }
    }

    pub fn end_step(&self, place: usize, verdict: Verdict) {
        let mut state = self.lock();
        match verdict {
            Verdict::Succeeded(outputs) => {
                if !outputs.is_empty() {
                    let names = quoted_list(outputs.keys());
                    state.log((LogLevel::Debug, Grain::Steps), Some(place), None, format_args!("it set {names}"));
                }
                state.step(place).outputs = outputs;
                state.finish(place, WorkStatus::Succeeded, None);
            }
            Verdict::Failed(error) => state.finish(place, WorkStatus::Failed, Some(error.message)),
            Verdict::Canceled => state.finish(place, WorkStatus::Canceled, None),
        }
    }

    /// It has an error of its own only if it timed out.
    pub fn end_parallel(&self, place: usize, timed_out: Option<Error>, is_suspended: bool) {
        let mut state = self.lock();
        let members = state.steps.iter().filter(|step| step.parent.as_ref() == Some(&state.steps[place].name));
        let statuses: Vec<_> = members.map(|step| step.progress.status).collect();
        let is_cut_short = statuses.iter().any(|status| !status.is_finished() || *status == WorkStatus::Canceled);
        match timed_out.filter(|_| is_cut_short) {
            Some(error) => state.finish(place, WorkStatus::Failed, Some(error.message)),
            None if is_cut_short && is_suspended => state.step(place).progress.status = WorkStatus::Queued,
            None if statuses.contains(&WorkStatus::Failed) => state.finish(place, WorkStatus::Failed, None),
            None => state.finish(place, if is_cut_short { WorkStatus::Canceled } else { WorkStatus::Succeeded }, None),
        }
    }

    /// Leaves the step for the next worker.
    pub fn suspend(&self, place: usize) {
        let mut state = self.lock();
        state.rewind(place);
        state.step(place).progress.status = WorkStatus::Queued;
    }

    /// `count` covers the step and those in its branches. What a retry has carried over stays.
    pub fn skip(&self, place: usize, count: usize) {
        let mut state = self.lock();
        for place in place..place + count {
            if !state.steps[place].progress.status.is_finished() {
                state.step(place).progress.finish(WorkStatus::Skipped, None);
            }
        }
        state.log(
            (LogLevel::Info, Grain::Steps),
            Some(place),
            None,
            format_args!("the step is skipped, since `when` is not true"),
        );
    }

    pub fn skip_remaining_steps(&self) {
        let mut state = self.lock();
        for place in 0..state.steps.len() {
            match &state.steps[place] {
                step if step.progress.status.is_finished() => {}
                step if step.attempts > 0 => state.finish(place, WorkStatus::Canceled, None),
                _ => state.step(place).progress.finish(WorkStatus::Skipped, None),
            }
        }
    }

    /// Whether any job is still to run or to end.
    pub fn has_steps_left(&self) -> bool {
        self.lock().steps.iter().any(|step| !step.progress.status.is_finished() && step.kind != StepType::Parallel)
    }

    pub fn is_complete(&self) -> bool {
        self.lock()
            .steps
            .iter()
            .all(|step| step.progress.status.is_finished() && step.progress.status != WorkStatus::Canceled)
    }

    /// The step that failed first, or else the first job that was cut short.
    pub fn culprit(&self) -> Option<StepRun> {
        let state = self.lock();
        let failed = state
            .steps
            .iter()
            .filter(|step| step.progress.error.is_some())
            .min_by_key(|step| step.progress.finished_at);
        let is_cut_short = |step: &&StepRun| {
            step.attempts > 0 && step.kind != StepType::Parallel && step.progress.status != WorkStatus::Succeeded
        };
        failed.or_else(|| state.steps.iter().find(is_cut_short)).cloned()
    }

    pub fn has_changes(&self) -> bool {
        let state = self.lock();
        !state.changed.is_empty() || !state.unsaved_logs.is_empty()
    }

    pub fn changes(&self) -> (Changes, Mark) {
        let state = self.lock();
        let moved: Vec<_> =
            state.steps.iter().flat_map(|step| step.streams.iter().filter_map(|stream| moved(step, stream))).collect();
        let records = state.unsaved_records.iter().map(|(_, key, record)| (*key, record.clone())).collect();
        let mut changes =
            Changes { totals: Counts::sum(&moved), logs: state.unsaved_logs.clone(), records, ..Changes::default() };
        for &(place, stream) in state.changed.keys() {
            match stream {
                Some(stream) => changes.streams.push((place, stream, state.steps[place].streams[stream].clone())),
                None => changes.steps.push((place, StepRun { streams: Vec::new(), ..state.steps[place].clone() })),
            }
        }
        (changes, Mark { clock: state.clock, log_lines: state.log_lines })
    }

    pub fn saved(&self, mark: Mark) {
        let mut state = self.lock();
        state.changed.retain(|_, changed| *changed > mark.clock);
        state.unsaved_records.retain(|(came, ..)| *came > mark.clock);
        state.unsaved_logs.retain(|line| line.number > mark.log_lines);
    }
}

/// What a stream adds to its run's totals. Rows that are only compared would show as rows that were not loaded.
fn moved(step: &StepRun, StreamRun { counts, progress, .. }: &StreamRun) -> Option<Counts> {
    (!progress.carried_over).then_some(match step.kind {
        StepType::Verify => Counts { rows_read: counts.rows_written, rows_estimated: None, ..*counts },
        _ => *counts,
    })
}
