//! Starting, retrying, awaiting and cancelling runs.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::audit::Subject;
use super::{
    Caller, Conflict, Error, Owner, Principal, Result, Runner, Service, Viewer, access, jobs, pipelines, sync_follow,
};
use crate::model::account::{Actor, ResourceKind};
use crate::model::fault::Fault;
use crate::model::name::quoted_list;
use crate::model::pipeline::{Pipeline, RunSettings};
use crate::model::run::{NewRun, Run, RunStatus, RunSummary, StepRun, Trigger, Wait};
use crate::model::snapshot::{PipelineFacts, Resolved, Snapshot};
use crate::model::variable;
use crate::store::{Db, RunOrder, Tx};

const MAX_WAITING_RUNS: u64 = 10_000;
/// A run that another process carries out sends no signal here.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) async fn find(db: &mut Db, caller: &Principal, key: &str) -> Result<RunSummary> {
    let missing = || Error::not_found("run", key);
    let run = db.run(caller.workspace, Uuid::try_parse(key).map_err(|_| missing())?).await?.ok_or_else(missing)?;
    if let Some(pipeline) = run.pipeline_id {
        access::check(db, caller, pipeline).await?.ok_or_else(missing)?;
    }
    Ok(run)
}

/// A pipeline or job that is locked, as a run of it would be now.
pub(super) struct Startable {
    workspace: Uuid,
    name: String,
    lane: Uuid,
    resolved: Resolved,
    /// Of a pipeline.
    version: Option<u32>,
    settings: RunSettings,
}

/// Why a run starts.
pub(super) struct Cause<'a> {
    pub trigger: Trigger,
    pub by: &'a Actor,
    /// Unique among all runs.
    pub idempotency_key: Option<String>,
}

impl Startable {
    pub async fn of_pipeline(
        db: &mut Db,
        workspace: Uuid,
        Pipeline { summary, definition }: &Pipeline,
    ) -> Result<Self> {
        let (resolved, name) = (db.resolve(workspace, summary.id, definition).await?, summary.name.clone());
        Ok(Self {
            workspace,
            name,
            lane: summary.id,
            resolved,
            version: Some(summary.version),
            settings: summary.run_settings(),
        })
    }

    async fn lock(tx: &mut Tx, caller: &Principal, owner: Owner<'_>) -> Result<Self> {
        match owner {
            Owner::Pipeline(key) => {
                let pipeline = pipelines::lock(tx, caller, key).await?;
                Self::of_pipeline(tx, caller.workspace, &pipeline).await
            }
            Owner::Job(key) => {
                let job = jobs::lock(tx, caller, key).await?;
                access::check_state_of(tx, caller, &job).await?;
                // It shares its sync state with its pipeline, so the two take turns.
                let pipeline = if job.has_sync_state { jobs::lock_users(tx, caller, &job).await?.pop() } else { None };
                let (lane, resolved) = (pipeline.map_or(job.id, |pipeline| pipeline.summary.id), Resolved::alone(&job));
                Ok(Self {
                    workspace: caller.workspace,
                    name: job.spec.name,
                    lane,
                    resolved,
                    version: None,
                    settings: RunSettings::default(),
                })
            }
        }
    }

    /// The run is on disk once `tx` has committed.
    pub async fn start(&self, tx: &mut Tx, new: &NewRun, cause: Cause<'_>) -> Result<Uuid> {
        let variables =
            variable::settle(&self.resolved.definition.variables, &new.variables).map_err(Error::Invalid)?;
        let facts = self.version.map(|version| PipelineFacts { name: self.name.clone(), version, variables });
        self.enqueue(
            tx,
            &Snapshot::new(self.resolved.clone(), facts, self.settings),
            StepRun::queued(&self.resolved),
            cause,
        )
        .await
    }

    async fn enqueue(&self, tx: &mut Tx, snapshot: &Snapshot, steps: Vec<StepRun>, cause: Cause<'_>) -> Result<Uuid> {
        let (Self { workspace, name, lane, .. }, Cause { trigger, by, idempotency_key }) = (self, cause);
        if tx.unfinished_runs(*lane).await? >= MAX_WAITING_RUNS {
            return Err(Error::Throttled { reason: "the queue is full", seconds: 60 });
        }
        Ok(tx
            .enqueue(RunOrder {
                workspace: *workspace,
                name,
                lane: *lane,
                snapshot,
                steps,
                trigger,
                by,
                idempotency_key,
            })
            .await?)
    }
}

impl Service {
    /// The run is on disk before this returns. A key that was used before gives the run that it started then.
    pub async fn start_run(
        &self,
        caller: &Caller<Runner>,
        owner: Owner<'_>,
        (new, idempotency_key): (NewRun, Option<&str>),
        wait: Wait,
    ) -> Result<Run> {
        let mut tx = self.store.write().await?;
        let locked = Startable::lock(&mut tx, caller, owner).await?;
        let idempotency_key = idempotency_key.map(|key| format!("{}/{key}", locked.resolved.owner));
        if let Some(id) = earlier_run(&mut tx, idempotency_key.as_deref()).await? {
            let first = tx.run_snapshot(id).await?;
            let again = variable::settle(&first.resolved.definition.variables, &new.variables).ok();
            if first.pipeline.is_some_and(|facts| Some(facts.variables) != again) {
                return Err(Fault::new("/variables", "this Idempotency-Key started a run with other variables").into());
            }
            drop(tx);
            return self.await_run(caller, id, wait).await;
        }
        let id =
            locked.start(&mut tx, &new, Cause { trigger: Trigger::Manual, by: &caller.actor, idempotency_key }).await?;
        caller.commit(tx, Subject(ResourceKind::Run, id, &locked.name), "started", None).await?;
        self.runner.wake();
        self.await_run(caller, id, wait).await
    }

    /// A new run with the same snapshot and variables, in which what has succeeded is not done again.
    pub async fn retry_run(
        &self,
        caller: &Caller<Runner>,
        key: &str,
        idempotency_key: Option<&str>,
        wait: Wait,
    ) -> Result<Run> {
        let mut tx = self.store.write().await?;
        let run = find(&mut tx, caller, key).await?;
        let owner = run.pipeline_id.or(run.job_id).unwrap_or_default().to_string();
        let locked = Startable::lock(
            &mut tx,
            caller,
            if run.job_id.is_some() { Owner::Job(&owner) } else { Owner::Pipeline(&owner) },
        )
        .await?;
        let idempotency_key = idempotency_key.map(|key| format!("{}/{key}", run.id));
        if let Some(id) = earlier_run(&mut tx, idempotency_key.as_deref()).await? {
            drop(tx);
            return self.await_run(caller, id, wait).await;
        }
        if !matches!(run.status, RunStatus::Failed | RunStatus::Canceled) {
            return Err(Conflict::WrongStatus(format!(
                "only a failed or canceled run can be retried, and this one is {}",
                run.status
            ))
            .into());
        }
        if let Some(retry) = tx.retry_of(run.id).await? {
            return Err(Conflict::AlreadyRetried(retry).into());
        }
        let mut snapshot = tx.run_snapshot(run.id).await?;
        let outdated = sync_follow::outdated(&mut tx, &snapshot.resolved, &locked.resolved).await?;
        if !outdated.is_empty() {
            let streams = quoted_list(outdated);
            return Err(Conflict::WrongStatus(format!(
                "the sync state of {streams} now belongs to other settings; start a new run"
            ))
            .into());
        }
        snapshot.earlier_runs.push(run.id);
        (snapshot.first_started_at, snapshot.settings) =
            (snapshot.first_started_at.or(run.started_at), locked.settings);
        let steps = tx.run_steps(run.id).await?.into_iter().map(StepRun::carried_over).collect();
        let id = locked
            .enqueue(&mut tx, &snapshot, steps, Cause { trigger: Trigger::Retry, by: &caller.actor, idempotency_key })
            .await?;
        caller
            .commit(tx, Subject(ResourceKind::Run, id, &locked.name), "started", Some(format!("a retry of {}", run.id)))
            .await?;
        self.runner.wake();
        self.await_run(caller, id, wait).await
    }

    pub async fn run(&self, caller: &Caller<Viewer>, key: &str, wait: Wait) -> Result<Run> {
        let id = find(&mut self.store.read().await?, caller, key).await?.id;
        self.await_run(caller, id, wait).await
    }

    pub async fn cancel_run(&self, caller: &Caller<Runner>, key: &str, wait: Wait) -> Result<Run> {
        let mut tx = self.store.write().await?;
        let run = find(&mut tx, caller, key).await?;
        if !tx.request_cancel(run.id).await? {
            return Err(Conflict::RunFinished.into());
        }
        caller.commit(tx, Subject(ResourceKind::Run, run.id, run.name()), "canceled", None).await?;
        self.runner.cancel(run.id);
        self.await_run(caller, run.id, wait).await
    }

    /// The run once it has ended, or as it is when the time is up.
    pub(super) async fn await_end(&self, workspace: Uuid, id: Uuid, wait: Wait) -> Result<Option<RunSummary>> {
        let deadline = Instant::now() + Duration::from_secs(wait.wait.into());
        let (mut endings, mut last_look) = (self.runner.endings(), wait.wait == 0);
        loop {
            let summary = self.store.read().await?.run(workspace, id).await?;
            if last_look || summary.as_ref().is_none_or(|run| run.status.is_finished()) {
                return Ok(summary);
            }
            last_look = tokio::select! {
                () = async { while endings.recv().await.is_ok_and(|ended| ended != id) {} } => false,
                () = sleep(POLL_INTERVAL) => false,
                () = sleep_until(deadline) => true,
                () = self.runner.drained() => true,
            };
        }
    }

    async fn await_run(&self, caller: &Principal, id: Uuid, wait: Wait) -> Result<Run> {
        let summary = self
            .await_end(caller.workspace, id, wait)
            .await?
            .ok_or_else(|| Error::not_found("run", &id.to_string()))?;
        let mut db = self.store.read().await?;
        let Snapshot { resolved, pipeline, .. } = db.run_snapshot(id).await?;
        let variables = pipeline.map(|facts| facts.variables).unwrap_or_default();
        Ok(Run { steps: db.run_steps(id).await?, summary, variables, definition: resolved.definition })
    }
}

pub(super) async fn earlier_run(db: &mut Db, idempotency_key: Option<&str>) -> Result<Option<Uuid>> {
    match idempotency_key {
        Some(key) => Ok(db.run_with_key(key).await?),
        None => Ok(None),
    }
}
