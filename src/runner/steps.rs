//! Goes through a run's tree of steps. Those that have ended are passed over, so the same walk starts, resumes and
//! retries a run.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::gate::StepGate;
use super::recorder::{Recorder, StepJournal};
use super::shelf::StepShelf;
use super::step_observer::StepObserver;
use super::tracker::Verdict;
use crate::connectors::Tap;
use crate::engine::observer::Observer;
use crate::engine::{Error, ErrorKind};
use crate::jobs::{self, Endpoints, Failure, StepContext, Workshop, expressions};
use crate::model::job::Job;
use crate::model::log::{Grain, LogLevel};
use crate::model::name::quoted_list;
use crate::model::run::WorkStatus;
use crate::model::scope::Scope;
use crate::model::step::Step;
use crate::model::sync_record::StepSync;
use crate::model::value::Values;
use crate::store::{self, ClaimedRun};

const UNSURE: &str =
    "the service stopped during this step, and whether it took effect is unknown; retry the run to repeat it";

pub struct Steps<'a> {
    pub run: &'a ClaimedRun,
    pub workshop: &'a Arc<Workshop>,
    pub recorder: &'a Arc<Recorder>,
}

/// What a sequence of steps has from the steps around and before it.
#[derive(Clone)]
struct Branch {
    scope: Scope,
    cancel: CancellationToken,
    /// Cancelling this stops all that a failure here is to stop.
    halt: CancellationToken,
    stops_on_error: bool,
    /// Each step's end is saved before the next begins, so only the first unfinished one can have been begun.
    may_have_begun: bool,
}

/// Cancels `token` when the time is up, and still waits for the work to stop. Returns whether the time was up.
async fn within<T>(
    seconds: Option<u32>,
    token: &CancellationToken,
    work: impl Future<Output = T>,
) -> (T, Option<Error>) {
    let Some(seconds) = seconds else { return (work.await, None) };
    let mut work = std::pin::pin!(work);
    if let Ok(done) = tokio::time::timeout(Duration::from_secs(seconds.into()), &mut work).await {
        return (done, None);
    }
    let timed_out = Error::new(ErrorKind::Contention, format!("it timed out after {seconds} seconds; see `timeout`"));
    let timed_out = Some(timed_out).filter(|_| !token.is_cancelled());
    token.cancel();
    (work.await, timed_out)
}

impl Steps<'_> {
    pub async fn run_all(&self) {
        let (snapshot, cancel) = (&self.run.snapshot, self.recorder.control.token());
        let definition = &snapshot.resolved.definition;
        let branch = Branch {
            scope: snapshot.scope(self.run.started_at),
            halt: cancel.clone(),
            cancel,
            stops_on_error: definition.stop_on_error.unwrap_or(true),
            may_have_begun: self.run.resumed,
        };
        self.sequence(&definition.steps, branch).await;
    }

    fn sequence<'s>(&'s self, steps: &'s [Step], mut branch: Branch) -> BoxFuture<'s, Branch> {
        Box::pin(async move {
            let tracker = &self.recorder.tracker;
            for step in steps {
                let (place, stops) =
                    (tracker.place_of(&step.name), step.stop_on_error.unwrap_or(branch.stops_on_error));
                let (status, is_parallel) = (tracker.step(place).progress.status, !step.branches().is_empty());
                if !status.is_finished() && branch.cancel.is_cancelled() && !branch.may_have_begun {
                    break;
                }
                let is_due = !status.is_finished() && self.admits(step, place, &branch.scope);
                if is_parallel && (is_due || tracker.step(place).progress.started_at.is_some()) {
                    self.parallel(step, place, &mut branch, stops).await;
                } else if is_due {
                    self.attempts(step, place, &branch).await;
                }
                let ended = tracker.step(place);
                match ended.progress.status {
                    WorkStatus::Succeeded => {
                        branch.scope.add_outputs(&step.name, &ended.outputs, !ended.kind.has_streams())
                    }
                    // A `parallel` step that fails through a step of its own leaves the choice to that step.
                    WorkStatus::Failed if stops && ended.progress.error.is_some() => branch.halt.cancel(),
                    _ => {}
                }
                if !status.is_finished() {
                    branch.may_have_begun = false;
                    if tracker.has_steps_left() {
                        self.recorder.save_surely(None).await;
                    }
                }
            }
            branch
        })
    }

    /// Ends the step unless its condition holds. One that has begun is past its condition.
    fn admits(&self, step: &Step, place: usize, scope: &Scope) -> bool {
        let tracker = &self.recorder.tracker;
        let Some(condition) = step.when.as_ref().filter(|_| tracker.step(place).attempts == 0) else { return true };
        match expressions::holds(condition, scope) {
            Ok(true) => return true,
            Ok(false) => tracker.skip(place, crate::model::definition::walk(std::slice::from_ref(step)).len()),
            Err(error) => tracker.end_step(place, Verdict::Failed(error)),
        }
        false
    }

    async fn parallel(&self, step: &Step, place: usize, outer: &mut Branch, stops_on_error: bool) {
        let tracker = &self.recorder.tracker;
        let has_ended = tracker.step(place).progress.status.is_finished();
        let cancel = outer.cancel.child_token();
        let halt = if stops_on_error { outer.halt.clone() } else { cancel.clone() };
        let inner = Branch { cancel: cancel.clone(), halt, stops_on_error, ..outer.clone() };
        if has_ended {
            // It is only gone through for its outputs.
            cancel.cancel();
        } else {
            tracker.start_step(place);
        }
        let begin = |steps| {
            self.sequence(steps, Branch { may_have_begun: inner.may_have_begun && !has_ended, ..inner.clone() })
        };
        let branches = join_all(step.branches().iter().map(|steps| begin(steps.as_slice())));
        let (branches, timed_out) = within(step.limits.timeout, &cancel, branches).await;
        outer.scope.join(branches.into_iter().map(|branch| branch.scope).collect());
        if !has_ended {
            tracker.end_parallel(place, timed_out, self.recorder.control.is_suspended());
        }
    }

    async fn attempts(&self, step: &Step, place: usize, branch: &Branch) {
        let Recorder { tracker, control, .. } = &**self.recorder;
        let job = match step.job() {
            Some(job) if !tracker.step(place).past_undoing => job,
            Some(_) => return tracker.end_step(place, Verdict::Failed(Error::refused(UNSURE))),
            None => return tracker.end_step(place, Verdict::Failed(Error::refused("its saved job is missing"))),
        };
        // Only receipts make it worth starting a step that is already stopped.
        if branch.cancel.is_cancelled() && !step.kind().has_streams() {
            return;
        }
        let mut faults = 0;
        let verdict = loop {
            tracker.start_step(place);
            let cancel = branch.cancel.child_token();
            let attempt =
                self.attempt((step, job, place), &branch.scope, branch.may_have_begun || faults > 0, cancel.clone());
            let (result, timed_out) = within(step.limits.timeout.or(job.default_timeout()), &cancel, attempt).await;
            let retry_after = result.as_ref().err().and_then(|failure| failure.retry_after);
            let error = match (tracker.judge(place, result.map_err(|failure| failure.error)), timed_out) {
                (Verdict::Canceled, Some(timed_out)) if tracker.step(place).past_undoing => {
                    Error::refused(timed_out.message)
                }
                (Verdict::Canceled, Some(error)) | (Verdict::Failed(error), _) => error,
                (Verdict::Canceled, None) if !branch.cancel.is_cancelled() => {
                    Error::refused("a database stopped one of its statements")
                }
                (verdict, _) => break verdict,
            };
            faults += 1;
            if !error.is_passing() || faults > step.limits.retries.unwrap_or(0) || branch.cancel.is_cancelled() {
                break Verdict::Failed(error);
            }
            let delay = step.limits.delay_after(faults, retry_after);
            tracker.set_past_undoing(place, false);
            tracker.log_step(
                LogLevel::Warning,
                place,
                format_args!("attempt {faults} failed: {error}; the next is in {delay:.0?}"),
            );
            if branch.cancel.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
                break Verdict::Canceled;
            }
        };
        match verdict {
            Verdict::Canceled if control.is_suspended() => tracker.suspend(place),
            Verdict::Failed(error) if control.is_suspended() && (error.is_passing() || step.kind().has_streams()) => {
                tracker.suspend(place)
            }
            verdict => tracker.end_step(place, verdict),
        }
    }

    async fn attempt(
        &self,
        (step, job, place): (&Step, &Job, usize),
        scope: &Scope,
        may_have_begun: bool,
        cancel: CancellationToken,
    ) -> Result<Values, Failure> {
        let (ClaimedRun { lease, workspace, snapshot, .. }, Recorder { store, tracker, .. }) =
            (self.run, &**self.recorder);
        let (state, connections) = (snapshot.resolved.state_of(step), job.connections());
        let gate = Arc::new(StepGate::new(self.recorder.clone(), place));
        let fence = match self.run.has_company && step.kind().has_streams() {
            true => cancel.run_until_cancelled(gate.take_turn(state)).await.ok_or_else(Error::canceled)??,
            false => lease.fence,
        };
        let payload = async {
            if matches!(job, Job::Script(_)) { store.read().await?.payload(lease.run).await } else { Ok(None) }
        };
        let resolve = async {
            if connections.is_empty() && !step.kind().has_streams() {
                return Ok::<_, store::Error>(Default::default());
            }
            let mut db = store.read().await?;
            let endpoints =
                Endpoints::resolve(&mut db, *workspace, connections.iter().map(|(_, name)| *name).collect()).await?;
            Ok((endpoints, if step.kind().has_streams() { db.step_sync(state).await? } else { StepSync::default() }))
        };
        let unread = |error| Error::new(ErrorKind::Network, format!("what the step needs can't be read: {error}"));
        let (mut endpoints, sync): (Endpoints, _) = resolve.await.map_err(unread)?;

        let observer = Arc::new(StepObserver { tracker: tracker.clone(), step: place, state });
        if snapshot.settings.log.keeps(LogLevel::Info, Grain::Statements) {
            endpoints.tap(|connection| {
                let (observer, connection) = (observer.clone(), connection.to_owned());
                Tap::new(move |sql| {
                    observer.note(LogLevel::Info, Grain::Statements, None, format_args!("on {connection}: {sql}"))
                })
            });
        }
        if snapshot.settings.log.keeps(LogLevel::Trace, Grain::Steps) {
            tracker.log_step(
                LogLevel::Trace,
                place,
                format_args!("it can use the variables {}", quoted_list(scope.values().keys())),
            );
        }
        let succeeded =
            tracker.step(place).streams.into_iter().filter(|stream| stream.progress.status == WorkStatus::Succeeded);
        let context = StepContext {
            workshop: self.workshop.clone(),
            endpoints,
            scope: scope.clone(),
            state,
            run: lease.run,
            fence,
            payload: payload.await.map_err(unread)?,
            gate,
            begun_in: snapshot.earlier_runs.iter().copied().chain(may_have_begun.then_some(lease.run)).collect(),
            done: succeeded.map(|stream| stream.into).collect(),
            may_repeat: step.limits.retries.is_some_and(|retries| retries > 0),
            sync,
            observer,
            journal: Arc::new(StepJournal { recorder: self.recorder.clone(), place }),
            shelf: Arc::new(StepShelf {
                store: store.clone(),
                lease: *lease,
                step: step.name.clone(),
                resumed: may_have_begun,
            }),
            cancel,
        };
        self.workshop.run(jobs::run(job.clone(), context).in_current_span()).await
    }
}
