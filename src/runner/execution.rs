//! One worker's turn at a run.

use std::sync::Arc;

use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::control::{Control, Stop};
use super::recorder::Recorder;
use super::steps::Steps;
use super::tracker::Tracker;
use crate::jobs::Workshop;
use crate::model::log::LogLevel;
use crate::model::run::RunStatus;
use crate::store::{ClaimedRun, Ending, Store};

/// A run that keeps killing the service must not do so forever.
const MAX_INTERRUPTIONS: u32 = 3;

/// `saves` hears of each save.
pub async fn execute(
    store: &Store,
    workshop: &Arc<Workshop>,
    mut run: ClaimedRun,
    control: &Arc<Control>,
    saves: broadcast::Sender<Uuid>,
) {
    let tracker = Tracker::new(std::mem::take(&mut run.steps), run.log_lines, run.snapshot.log);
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
    let recorder = Arc::new(Recorder::new(store.clone(), run.lease, tracker, control.clone(), saves));

    let done = CancellationToken::new();
    let steps = async {
        Steps { run: &run, workshop, recorder: &recorder }.run_all().await;
        done.cancel();
    };
    tokio::join!(steps, recorder.keep_saving(&done));
    let ending = ending(&recorder.tracker, control.reason());
    tracing::info!(?ending, "the run stopped");
    recorder.save_surely(Some(&ending)).await;
}

fn ending(tracker: &Tracker, stop: Option<Stop>) -> Ending {
    let failed = |error: String| Ending::Finished(RunStatus::Failed, Some(error));
    let ending = match (tracker.first_error(), tracker.is_complete(), stop) {
        (_, false, Some(Stop::Shutdown | Stop::Lost)) => Ending::HandedBack,
        (Some(error), ..) => failed(error),
        (None, true, _) => Ending::Finished(RunStatus::Succeeded, None),
        (None, false, Some(Stop::TooManyInterruptions)) => {
            failed(format!("the service died during this run more than {MAX_INTERRUPTIONS} times"))
        }
        (None, false, Some(Stop::Cancel)) => Ending::Finished(RunStatus::Canceled, None),
        (None, false, None) => failed("a step was stopped before its end".into()),
    };
    match &ending {
        Ending::HandedBack => tracker.log(LogLevel::Warning, "the service is stopping; the run is queued again"),
        Ending::Finished(status, error) => {
            tracker.skip_remaining_steps();
            match error {
                Some(error) => tracker.log(LogLevel::Error, &format!("the run failed: {error}")),
                None => tracker.log(LogLevel::Info, &format!("the run ended: {status}")),
            }
        }
    }
    ending
}
