use super::{Caller, Integrator, Result, Service, runs};
use crate::model::aside::{Difference, DifferenceFilter, RejectFilter, RejectedRow};
use crate::model::list::{ListQuery, Page};
use crate::model::log::LogSort;

impl Service {
    pub async fn list_rejects(
        &self,
        caller: &Caller<Integrator>,
        run: &str,
        query: &ListQuery<LogSort>,
        filter: &RejectFilter,
    ) -> Result<Page<RejectedRow>> {
        let mut db = self.store.read().await?;
        let run = runs::find(&mut db, caller, run).await?;
        Ok(db.list_rejects(run.id, query, filter).await?)
    }

    pub async fn list_differences(
        &self,
        caller: &Caller<Integrator>,
        run: &str,
        query: &ListQuery<LogSort>,
        filter: &DifferenceFilter,
    ) -> Result<Page<Difference>> {
        let mut db = self.store.read().await?;
        let run = runs::find(&mut db, caller, run).await?;
        Ok(db.list_differences(run.id, query, filter).await?)
    }
}
