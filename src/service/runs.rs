use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::audit::Subject;
use super::{Caller, Conflict, Error, Operator, Principal, Result, Service, Viewer, pipelines};
use crate::model::account::ResourceKind;
use crate::model::list::{ListQuery, Page};
use crate::model::run::{LogFilter, LogLine, LogSort, Run, RunFilter, RunSort, RunSummary, Wait};
use crate::store::Db;

const MAX_WAITING_RUNS: u64 = 10_000;
/// A run that another process carries out sends no signal here.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) async fn find(db: &mut Db, caller: &Principal, key: &str) -> Result<RunSummary> {
    let missing = || Error::not_found("run", key);
    db.run(caller.workspace, Uuid::try_parse(key).map_err(|_| missing())?).await?.ok_or_else(missing)
}

impl Service {
    /// The run is on disk before this returns. A key that was used before gives the run that it started then.
    pub async fn start_run(
        &self,
        caller: &Caller<Operator>,
        key: &str,
        idempotency_key: Option<&str>,
        wait: Wait,
    ) -> Result<Run> {
        let mut tx = self.store.write().await?;
        let pipeline =
            tx.lock_pipeline(caller.workspace, key).await?.ok_or_else(|| Error::not_found("pipeline", key))?;
        let earlier = match idempotency_key {
            Some(idempotency_key) => tx.run_with_key(pipeline.summary.id, idempotency_key).await?,
            None => None,
        };
        if let Some(id) = earlier {
            drop(tx);
            return self.await_run(caller, &id.to_string(), wait).await;
        }
        if tx.backlog(pipeline.summary.id).await?.is_some_and(|(_, waiting)| waiting >= MAX_WAITING_RUNS) {
            return Err(Error::Throttled { reason: "the pipeline's queue is full", seconds: 60 });
        }
        let id = tx.enqueue(caller.workspace, &pipeline, &caller.actor, idempotency_key).await?;
        caller.commit(tx, Subject(ResourceKind::Run, id, &pipeline.summary.name), "started", None).await?;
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
        caller.commit(tx, Subject(ResourceKind::Run, run.id, &run.pipeline_name), "canceled", None).await?;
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
                let definition = db.run_definition(summary.id).await?;
                return Ok(Run { steps: db.run_steps(summary.id).await?, summary, definition });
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

    /// Of one pipeline, or of the whole workspace.
    pub async fn list_runs(
        &self,
        caller: &Caller<Viewer>,
        pipeline: Option<&str>,
        query: &ListQuery<RunSort>,
        filter: &RunFilter,
    ) -> Result<Page<RunSummary>> {
        let mut db = self.store.read().await?;
        let pipeline = match pipeline {
            Some(key) => Some(pipelines::find(&mut db, caller, key).await?.summary.id),
            None => None,
        };
        Ok(db.list_runs(caller.workspace, pipeline, query, filter).await?)
    }

    pub async fn list_logs(
        &self,
        caller: &Caller<Viewer>,
        key: &str,
        query: &ListQuery<LogSort>,
        filter: &LogFilter,
    ) -> Result<Page<LogLine>> {
        let mut db = self.store.read().await?;
        let run = find(&mut db, caller, key).await?;
        Ok(db.list_logs(run.id, query, filter).await?)
    }
}
