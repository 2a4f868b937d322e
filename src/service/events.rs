//! Follows a run through the store, so that it does not matter which process carries it out.

use tokio::sync::broadcast;
use tokio::time::sleep;
use uuid::Uuid;

use super::runs::{POLL_INTERVAL, find};
use super::{Caller, Principal, Result, Service, Viewer};
use crate::model::history::{RunEvent, RunProgress};
use crate::model::run::{RunStatus, StepRun};

const LINES_PER_LOOK: usize = 500;

/// What one listener has been told.
pub struct Follower {
    run: Uuid,
    /// As they were when their token was last checked.
    pub caller: Principal,
    saves: broadcast::Receiver<Uuid>,
    status: Option<RunStatus>,
    steps: Vec<StepRun>,
    /// The number of the last log line. The last event's id is one above the last line's.
    pub last_id: u64,
    pub has_ended: bool,
    is_behind: bool,
}

impl Service {
    /// `None` where the listener has had every event, the last one included.
    pub async fn follow_run(&self, caller: &Caller<Viewer>, key: &str, last_id: u64) -> Result<Option<Follower>> {
        let (saves, mut db) = (self.runner.saves(), self.store.read().await?);
        let run = find(&mut db, caller, key).await?;
        let (lines, caller) = (db.log_length(run.id).await?, (**caller).clone());
        let follower = Follower {
            run: run.id,
            caller,
            saves,
            status: None,
            steps: Vec::new(),
            last_id: last_id.min(lines),
            has_ended: false,
            is_behind: true,
        };
        Ok(Some(follower).filter(|_| !run.status.is_finished() || last_id <= lines))
    }

    /// Waits a moment at most, and may give nothing. Each event comes with its id.
    pub async fn next_events(&self, follower: &mut Follower) -> Result<Vec<(u64, RunEvent)>> {
        let Follower { run, saves, .. } = follower;
        if !follower.is_behind {
            follower.has_ended = tokio::select! {
                () = async { while saves.recv().await.is_ok_and(|saved| saved != *run) {} } => false,
                () = sleep(POLL_INTERVAL) => false,
                () = self.runner.drained() => true,
            };
        }
        // The status is read first: once it is final, the steps and the log are complete.
        let mut db = self.store.read().await?;
        let summary = find(&mut db, &follower.caller, &follower.run.to_string()).await?;
        let lines = db.logs_after(summary.id, follower.last_id, LINES_PER_LOOK).await?;
        follower.is_behind = lines.len() == LINES_PER_LOOK;
        let (mut events, is_over) = (Vec::new(), summary.status.is_finished() && !follower.is_behind);
        if !summary.status.is_finished() && follower.status.replace(summary.status) != Some(summary.status) {
            events.push((follower.last_id, RunEvent::Status(summary.clone().into())));
        }
        follower.last_id = lines.last().map_or(follower.last_id, |line| line.number);
        events.extend(lines.into_iter().map(|line| (line.number, RunEvent::Log(line))));

        let steps = db.run_steps(summary.id).await?;
        let changed = steps.iter().enumerate().filter(|(place, step)| follower.steps.get(*place) != Some(step));
        let changed: Vec<_> = changed.map(|(_, step)| step.clone()).collect();
        if !changed.is_empty() {
            let progress =
                RunProgress { counts: summary.counts, percent_loaded: summary.percent_loaded, steps: changed };
            events.push((follower.last_id, RunEvent::Progress(progress)));
        }
        follower.steps = steps;
        if is_over {
            events.push((follower.last_id + 1, RunEvent::Status(summary.into())));
            follower.has_ended = true;
        }
        Ok(events)
    }
}
