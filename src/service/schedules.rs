//! Setting schedules, and starting the runs that are due. The store holds the truth, so any process may do that.

use uuid::Uuid;

use super::pipelines::{find, save};
use super::runs::{Cause, Startable};
use super::{Caller, Editor, Error, Precondition, Principal, Result, Service, Viewer};
use crate::model::account::{Actor, ActorKind};
use crate::model::definition::Definition;
use crate::model::fault::{Fault, child_pointer};
use crate::model::list::{ListQuery, NewestFirst, Page};
use crate::model::notification::{Event, Notice};
use crate::model::pipeline::{Pipeline, PipelineStatus, PipelineSummary};
use crate::model::run::{NewRun, Trigger};
use crate::model::schedule::{PreviewRequest, Schedule, SchedulePreview, ScheduleState, SkippedSlot};
use crate::model::{Time, now};
use crate::store::Tx;

const SHOWN_TIMES: u32 = 5;
/// Enough to share the cost of a commit, and few enough that other writers hardly wait.
const FIRED_PER_TRANSACTION: usize = 32;

/// Nobody is there to give a scheduled run its variables.
pub(super) fn check_unattended(schedule: &Schedule, definition: &Definition) -> Result<()> {
    let unset = definition.variables.iter().filter(|(_, variable)| schedule.is_on() && variable.default.is_none());
    let fault =
        |name: &str| Fault::new(child_pointer("/variables", name), "a scheduled run needs a default for each variable");
    Error::unless_empty(unset.map(|(name, _)| fault(name)).collect())
}

fn with_state(pipeline: Pipeline) -> (Pipeline, ScheduleState) {
    let (PipelineSummary { schedule, schedule_summary, next_run_at, .. }, now) = (pipeline.summary.clone(), now());
    let next_times = schedule
        .calendar(now)
        .ok()
        .filter(|_| schedule.enabled)
        .map(|calendar| calendar.times(now, SHOWN_TIMES as usize));
    (
        pipeline,
        ScheduleState { schedule, summary: schedule_summary, next_times: next_times.unwrap_or_default(), next_run_at },
    )
}

/// However many slots have passed, it starts one run or records one skip, and the next slot is after now.
async fn fire(tx: &mut Tx, workspace: Uuid, id: Uuid, now: Time) -> Result<()> {
    let Some(pipeline) = tx.lock_pipeline(workspace, &id.to_string()).await? else { return Ok(()) };
    let summary = &pipeline.summary;
    let Some(slot_at) = summary.next_run_at.filter(|slot| *slot <= now) else { return Ok(()) };
    tx.set_next_run(id, summary.schedule.next(now)).await?;

    let in_the_way = tx.runs_in_the_way(id, summary.max_concurrent_runs).await?;
    let (reason, run_id) = if in_the_way.len() == summary.max_concurrent_runs as usize {
        ("the run before it had not ended".to_owned(), in_the_way.first().copied())
    } else {
        let by = &Actor { kind: ActorKind::Schedule, id, name: "schedule".into() };
        let (startable, cause) = (
            Startable::of_pipeline(tx, workspace, &pipeline).await?,
            Cause { trigger: Trigger::Schedule, by, idempotency_key: None },
        );
        match startable.start(tx, &NewRun::default(), cause).await {
            Err(Error::Invalid(_)) => ("a variable has no default".to_owned(), None),
            Err(Error::Throttled { reason, .. }) => (reason.to_owned(), None),
            started => return started.map(drop),
        }
    };
    tx.record_skip(id, &SkippedSlot { slot_at, reason: reason.clone(), run_id }).await?;
    Ok(tx.notify(Notice { run_id, error: Some(reason), ..Notice::new(Event::Skipped, id, &summary.name) }).await?)
}

impl Service {
    pub async fn schedule(&self, caller: &Caller<Viewer>, key: &str) -> Result<(Pipeline, ScheduleState)> {
        Ok(with_state(find(&mut self.store.read().await?, caller, key).await?))
    }

    pub async fn set_schedule(
        &self,
        caller: &Caller<Editor>,
        key: &str,
        new: Schedule,
        expected: Precondition,
    ) -> Result<(Pipeline, ScheduleState)> {
        self.change_schedule(caller, key, expected, |_| new).await
    }

    pub async fn switch_schedule(
        &self,
        caller: &Caller<Editor>,
        key: &str,
        enabled: bool,
        expected: Precondition,
    ) -> Result<(Pipeline, ScheduleState)> {
        self.change_schedule(caller, key, expected, |old| Schedule { enabled, ..old.clone() }).await
    }

    async fn change_schedule(
        &self,
        caller: &Principal,
        key: &str,
        expected: Precondition,
        change: impl FnOnce(&Schedule) -> Schedule,
    ) -> Result<(Pipeline, ScheduleState)> {
        let ((tx, Pipeline { summary: old, definition }), now) =
            (self.edit_pipeline(caller, key, expected).await?, now());
        let schedule = change(&old.schedule).following(&old.schedule, now)?;
        check_unattended(&schedule, &definition).map_err(super::pipelines::under_definition)?;
        // A slot that has just come due is not lost to an edit that changes nothing.
        let next_run_at = if schedule == old.schedule {
            old.next_run_at
        } else {
            schedule.next(now).filter(|_| old.status == PipelineStatus::Active)
        };
        let detail = Some(schedule.summary());
        save(tx, caller, &PipelineSummary { schedule, next_run_at, ..old }, "schedule_changed", detail)
            .await
            .map(with_state)
    }

    pub fn preview_schedule(&self, _caller: &Caller<Viewer>, request: PreviewRequest) -> Result<SchedulePreview> {
        let after = request.after.unwrap_or_else(now);
        let calendar = request.schedule.calendar(after).map_err(|fault| fault.under("/schedule"))?;
        Ok(SchedulePreview {
            summary: calendar.summary(),
            times: calendar.times(after, request.count.unwrap_or(SHOWN_TIMES) as usize),
        })
    }

    pub async fn list_skipped_slots(
        &self,
        caller: &Caller<Viewer>,
        key: &str,
        query: &ListQuery<NewestFirst>,
    ) -> Result<Page<SkippedSlot>> {
        let mut db = self.store.read().await?;
        let pipeline = find(&mut db, caller, key).await?;
        Ok(db.list_skipped_slots(pipeline.summary.id, query).await?)
    }

    pub async fn fire_schedules(&self) -> Result<()> {
        let Ok(_alone) = self.firing.try_lock() else { return Ok(()) };
        while !self.runner.is_draining() {
            let mut due = self.store.read().await?.due_pipelines(now(), FIRED_PER_TRANSACTION).await?;
            if due.is_empty() {
                break;
            }
            // Processes that lock in one order can't wait for each other.
            due.sort();
            let mut tx = self.store.write().await?;
            for (id, workspace) in due {
                fire(&mut tx, workspace, id, now()).await?;
            }
            tx.commit().await?;
            self.runner.tick();
        }
        Ok(())
    }
}
