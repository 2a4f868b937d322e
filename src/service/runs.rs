//! Starting, retrying, awaiting and cancelling runs.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::audit::Subject;
use super::{
    Caller, Conflict, Error, Operator, Owner, Principal, Result, Service, Viewer, jobs, pipelines, sync_follow,
};
use crate::model::account::ResourceKind;
use crate::model::fault::Fault;
use crate::model::log::LogSettings;
use crate::model::name::quoted_list;
use crate::model::run::{NewRun, Run, RunStatus, RunSummary, StepRun, Wait};
use crate::model::snapshot::{PipelineFacts, Resolved, Snapshot};
use crate::model::variable;
use crate::store::{Db, RunOrder, Tx};

const MAX_WAITING_RUNS: u64 = 10_000;
/// A run that another process carries out sends no signal here.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) async fn find(db: &mut Db, caller: &Principal, key: &str) -> Result<RunSummary> {
    let missing = || Error::not_found("run", key);
    db.run(caller.workspace, Uuid::try_parse(key).map_err(|_| missing())?).await?.ok_or_else(missing)
}

/// A pipeline or job that is locked, as a run of it would be now.
struct Locked {
    name: String,
    lane: Uuid,
    resolved: Resolved,
    /// Of a pipeline.
    version: Option<u32>,
    log: LogSettings,
}

async fn lock(tx: &mut Tx, caller: &Principal, owner: Owner<'_>) -> Result<Locked> {
    Ok(match owner {
        Owner::Pipeline(key) => {
            let pipeline =
                tx.lock_pipeline(caller.workspace, key).await?.ok_or_else(|| Error::not_found("pipeline", key))?;
            let (resolved, summary) = (pipelines::resolve(tx, caller, &pipeline).await?, pipeline.summary);
            Locked { name: summary.name, lane: summary.id, resolved, version: Some(summary.version), log: summary.log }
        }
        Owner::Job(key) => {
            let job = jobs::lock(tx, caller, key).await?;
            // It shares its sync state with its pipeline, so the two take turns.
            let pipeline = if job.has_sync_state { jobs::lock_users(tx, caller, &job).await?.pop() } else { None };
            let (lane, resolved) = (pipeline.map_or(job.id, |pipeline| pipeline.summary.id), Resolved::alone(&job));
            Locked { name: job.spec.name, lane, resolved, version: None, log: LogSettings::default() }
        }
    })
}

impl Service {
    /// The run is on disk before this returns. A key that was used before gives the run that it started then.
    pub async fn start_run(
        &self,
        caller: &Caller<Operator>,
        owner: Owner<'_>,
        (new, idempotency_key): (NewRun, Option<&str>),
        wait: Wait,
    ) -> Result<Run> {
        let mut tx = self.store.write().await?;
        let Locked { name, lane, resolved, version, log } = lock(&mut tx, caller, owner).await?;
        let variables = variable::settle(&resolved.definition.variables, &new.variables);
        let idempotency_key = idempotency_key.map(|key| format!("{}/{key}", resolved.owner));
        if let Some(id) = earlier_run(&mut tx, idempotency_key.as_deref()).await? {
            let first = tx.run_snapshot(id).await?;
            let again = variable::settle(&first.resolved.definition.variables, &new.variables).ok();
            if first.pipeline.is_some_and(|facts| Some(facts.variables) != again) {
                return Err(Fault::new("/variables", "this Idempotency-Key started a run with other variables").into());
            }
            drop(tx);
            return self.await_run(caller, &id.to_string(), wait).await;
        }
        let (variables, steps) = (variables.map_err(Error::Invalid)?, StepRun::queued(&resolved));
        let facts = version.map(|version| PipelineFacts { name: name.clone(), version, variables });
        let (workspace, snapshot) = (caller.workspace, &Snapshot::new(resolved, facts, log));
        let order = RunOrder { workspace, name: &name, lane, snapshot, steps, by: &caller.actor, idempotency_key };
        self.enqueue(tx, caller, order, wait).await
    }

    /// A new run with the same snapshot and variables, in which what has succeeded is not done again.
    pub async fn retry_run(
        &self,
        caller: &Caller<Operator>,
        key: &str,
        idempotency_key: Option<&str>,
        wait: Wait,
    ) -> Result<Run> {
        let mut tx = self.store.write().await?;
        let run = find(&mut tx, caller, key).await?;
        let owner = run.pipeline_id.or(run.job_id).unwrap_or_default().to_string();
        let locked =
            lock(&mut tx, caller, if run.job_id.is_some() { Owner::Job(&owner) } else { Owner::Pipeline(&owner) })
                .await?;
        let idempotency_key = idempotency_key.map(|key| format!("{}/{key}", run.id));
        if let Some(id) = earlier_run(&mut tx, idempotency_key.as_deref()).await? {
            drop(tx);
            return self.await_run(caller, &id.to_string(), wait).await;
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
        (snapshot.first_started_at, snapshot.log) = (snapshot.first_started_at.or(run.started_at), locked.log);
        let steps = tx.run_steps(run.id).await?.into_iter().map(StepRun::carried_over).collect();
        let (workspace, Locked { name, lane, .. }) = (caller.workspace, locked);
        let order =
            RunOrder { workspace, name: &name, lane, snapshot: &snapshot, steps, by: &caller.actor, idempotency_key };
        self.enqueue(tx, caller, order, wait).await
    }

    async fn enqueue(&self, mut tx: Tx, caller: &Principal, order: RunOrder<'_>, wait: Wait) -> Result<Run> {
        if tx.backlog(order.lane).await?.is_some_and(|(_, waiting)| waiting >= MAX_WAITING_RUNS) {
            return Err(Error::Throttled { reason: "the queue is full", seconds: 60 });
        }
        let (name, detail) =
            (order.name, order.snapshot.earlier_runs.last().map(|earlier| format!("a retry of {earlier}")));
        let id = tx.enqueue(order).await?;
        caller.commit(tx, Subject(ResourceKind::Run, id, name), "started", detail).await?;
        self.runner.wake();
        self.await_run(caller, &id.to_string(), wait).await
    }

    pub async fn run(&self, caller: &Caller<Viewer>, key: &str, wait: Wait) -> Result<Run> {
        self.await_run(caller, key, wait).await
    }

    pub async fn cancel_run(&self, caller: &Caller<Operator>, key: &str, wait: Wait) -> Result<Run> {
        let mut tx = self.store.write().await?;
        let run = find(&mut tx, caller, key).await?;
        if !tx.request_cancel(run.id).await? {
            return Err(Conflict::RunFinished.into());
        }
        caller.commit(tx, Subject(ResourceKind::Run, run.id, run.name()), "canceled", None).await?;
        self.runner.cancel(run.id);
        self.await_run(caller, key, wait).await
    }

    async fn await_run(&self, caller: &Principal, key: &str, wait: Wait) -> Result<Run> {
        let deadline = Instant::now() + Duration::from_secs(wait.wait.into());
        let (mut endings, mut last_look) = (self.runner.endings(), wait.wait == 0);
        loop {
            let mut db = self.store.read().await?;
            let summary = find(&mut db, caller, key).await?;
            if last_look || summary.status.is_finished() {
                let Snapshot { resolved, pipeline, .. } = db.run_snapshot(summary.id).await?;
                let variables = pipeline.map(|facts| facts.variables).unwrap_or_default();
                return Ok(Run {
                    steps: db.run_steps(summary.id).await?,
                    summary,
                    variables,
                    definition: resolved.definition,
                });
            }
            drop(db);
            let ended = async { while endings.recv().await.is_ok_and(|ended| ended != summary.id) {} };
            last_look = tokio::select! {
                () = ended => false,
                () = sleep(POLL_INTERVAL) => false,
                () = sleep_until(deadline) => true,
                () = self.runner.drained() => true,
            };
        }
    }
}

async fn earlier_run(db: &mut Db, idempotency_key: Option<&str>) -> Result<Option<Uuid>> {
    match idempotency_key {
        Some(key) => Ok(db.run_with_key(key).await?),
        None => Ok(None),
    }
}
