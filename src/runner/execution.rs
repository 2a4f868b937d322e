//! One worker's turn at a run.

use std::sync::Arc;

use chrono::TimeDelta;
use tokio_util::sync::CancellationToken;

use super::Signals;
use super::control::{Control, Stop};
use super::recorder::Recorder;
use super::steps::Steps;
use super::tracker::Tracker;
use crate::jobs::Workshop;
use crate::model::log::LogLevel;
use crate::model::notification::{Event, Notice};
use crate::model::now;
use crate::model::run::{RunStatus, WorkStatus};
use crate::store::{ClaimedRun, Ending, Store};

/// A run that keeps killing the service must not do so forever.
const MAX_INTERRUPTIONS: u32 = 3;

pub(super) async fn execute(
    store: &Store,
    workshop: &Arc<Workshop>,
    mut run: ClaimedRun,
    control: &Arc<Control>,
    signals: Arc<Signals>,
) {
    let tracker = Tracker::new(std::mem::take(&mut run.steps), run.log_lines, run.snapshot.settings.log);
    if run.canceling {
        control.stop(Stop::Cancel);
    } else if run.interruptions > MAX_INTERRUPTIONS {
        control.stop(Stop::TooManyInterruptions);
    }
    tracker.log(
        LogLevel::Info,
        &match (run.resumed, run.snapshot.earlier_runs.last()) {
            (true, _) => "the run goes on after an interruption".to_owned(),
            (false, Some(earlier)) => format!("the run started, and goes on from what failed in the run {earlier}"),
            (false, None) => "the run started".to_owned(),
        },
    );
    let recorder = Arc::new(Recorder::new(store.clone(), run.lease, tracker, control.clone(), signals));

    let done = CancellationToken::new();
    let steps = async {
        Steps { run: &run, workshop, recorder: &recorder }.run_all().await;
        done.cancel();
    };
    let deadline = async {
        let Some(seconds) = run.snapshot.settings.timeout else { return };
        let left = (run.started_at + TimeDelta::seconds(seconds.into()) - now()).to_std().unwrap_or_default();
        // One whose time ran out while the service was down begins nothing more.
        if left.is_zero() || done.run_until_cancelled(tokio::time::sleep(left)).await.is_some() {
            control.stop(Stop::Timeout);
        }
    };
    tokio::join!(biased; deadline, steps, recorder.keep_saving(&done));
    let ending = ending(&run, &recorder.tracker, control.reason());
    tracing::info!(?ending, "the run stopped");
    recorder.save_surely(Some(&ending)).await;
}

fn ending(run: &ClaimedRun, tracker: &Tracker, stop: Option<Stop>) -> Ending {
    let (culprit, seconds) = (tracker.culprit(), run.snapshot.settings.timeout.unwrap_or_default());
    let step_error =
        culprit.as_ref().and_then(|step| Some(format!("step \"{}\": {}", step.name, step.progress.error.as_ref()?)));
    let failed = |error: String| (RunStatus::Failed, Event::Failed, Some(error));
    let (status, event, error) = match (step_error, tracker.is_complete(), stop) {
        (_, false, Some(Stop::Shutdown | Stop::Lost)) => {
            tracker.log(LogLevel::Warning, "the service is stopping; the run is queued again");
            return Ending::HandedBack;
        }
        (Some(error), ..) => failed(error),
        (None, true, _) => (RunStatus::Succeeded, Event::Succeeded, None),
        (None, false, Some(Stop::TooManyInterruptions)) => {
            failed(format!("the service died during this run more than {MAX_INTERRUPTIONS} times"))
        }
        (None, false, Some(Stop::Timeout)) => {
            failed(format!("the run timed out after {seconds} seconds; see the pipeline's `timeout`"))
        }
        (None, false, Some(Stop::Cancel)) => (RunStatus::Canceled, Event::Canceled, None),
        (None, false, None) => failed("a step was stopped before its end".into()),
    };
    tracker.skip_remaining_steps();
    match &error {
        Some(error) => tracker.log(LogLevel::Error, &format!("the run failed: {error}")),
        None => tracker.log(LogLevel::Info, &format!("the run ended: {status}")),
    }
    let notice = run.snapshot.pipeline.as_ref().map(|pipeline| {
        let streams = || culprit.iter().flat_map(|step| &step.streams);
        let stream = [WorkStatus::Failed, WorkStatus::Canceled]
            .iter()
            .find_map(|status| streams().find(|stream| stream.progress.status == *status));
        let (step, stream) = (culprit.as_ref().map(|step| step.name.clone()), stream.map(|stream| stream.into.clone()));
        let notice = Notice::new(event, run.snapshot.resolved.owner, &pipeline.name);
        Box::new(Notice { run_id: Some(run.lease.run), step, stream, error: error.clone(), ..notice })
    });
    Ending::Finished(status, error, notice)
}
