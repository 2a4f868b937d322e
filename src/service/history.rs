//! Past runs and their logs.

use chrono::TimeDelta;

use super::{Caller, Owner, Result, Service, Viewer, jobs, pipelines, runs};
use crate::model::history::{RunFilter, RunSort};
use crate::model::list::{ListQuery, Page};
use crate::model::log::{LogFilter, LogLine, LogSort};
use crate::model::now;
use crate::model::run::RunSummary;

impl Service {
    pub async fn list_runs(
        &self,
        caller: &Caller<Viewer>,
        query: &ListQuery<RunSort>,
        filter: &RunFilter,
    ) -> Result<Page<RunSummary>> {
        Ok(self.store.read().await?.list_runs(caller.sight(), query, filter).await?)
    }

    pub async fn list_own_runs(
        &self,
        caller: &Caller<Viewer>,
        owner: Owner<'_>,
        query: &ListQuery<RunSort>,
        mut filter: RunFilter,
    ) -> Result<Page<RunSummary>> {
        let mut db = self.store.read().await?;
        match owner {
            Owner::Pipeline(key) => {
                filter.pipeline.push(pipelines::find(&mut db, caller, key).await?.summary.id.to_string())
            }
            Owner::Job(key) => filter.job.push(jobs::find(&mut db, caller, key).await?.id.to_string()),
        }
        Ok(db.list_runs(caller.sight(), query, &filter).await?)
    }

    pub async fn list_logs(
        &self,
        caller: &Caller<Viewer>,
        key: &str,
        query: &ListQuery<LogSort>,
        filter: &LogFilter,
    ) -> Result<Page<LogLine>> {
        let mut db = self.store.read().await?;
        let run = runs::find(&mut db, caller, key).await?;
        Ok(db.list_logs(run.id, query, filter).await?)
    }

    pub async fn prune_runs(&self, retention_days: u32) -> Result<()> {
        let pruned = self.store.prune_runs(now() - TimeDelta::days(retention_days.into())).await?;
        if pruned > 0 {
            tracing::info!(pruned, "old runs were removed");
        }
        Ok(())
    }
}
