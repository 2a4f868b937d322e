use std::collections::BTreeSet;

use uuid::Uuid;

use super::db::{params, sql};
use super::list::{Listing, name_order};
use super::value::{Row, id_or_name, json};
use super::{Db, Result, Sight, Tx};
use crate::model::definition::Definition;
use crate::model::job::{JobFilter, JobUser, NewJob, SavedJob};
use crate::model::list::{ListQuery, NameSort, Page};
use crate::model::snapshot::Resolved;
use crate::model::sync_record::StateKey;

fn job(row: &Row) -> Result<SavedJob> {
    let spec: NewJob = row.json("spec")?;
    Ok(SavedJob {
        id: row.get("id")?,
        has_sync_state: spec.job.has_sync_state(),
        spec,
        created_at: row.get("created_at")?,
        updated_at: row.get("updated_at")?,
        state: StateKey { home: row.get("state_home")?, step: row.get("state_step")? },
        revision: row.get("revision")?,
    })
}

impl Db {
    pub async fn job(&mut self, workspace: Uuid, key: &str) -> Result<Option<SavedJob>> {
        let select = "SELECT * FROM jobs WHERE workspace_id = $1 AND (id = $2 OR name = $2)";
        self.one(sql!(select, workspace, id_or_name(key)), job).await
    }

    pub async fn job_with_state(&mut self, state: StateKey) -> Result<Option<SavedJob>> {
        self.one(sql!("SELECT * FROM jobs WHERE state_home = $1 AND state_step = $2", state.home, state.step), job)
            .await
    }

    /// The saved jobs that the definition names, as far as they exist.
    pub async fn jobs_of(&mut self, workspace: Uuid, definition: &Definition) -> Result<Vec<SavedJob>> {
        let mut jobs = Vec::new();
        for name in definition.saved_jobs() {
            jobs.extend(self.job(workspace, name).await?);
        }
        Ok(jobs)
    }

    pub async fn resolve(&mut self, workspace: Uuid, pipeline: Uuid, definition: &Definition) -> Result<Resolved> {
        Ok(Resolved::new(pipeline, definition.clone(), &self.jobs_of(workspace, definition).await?))
    }

    pub async fn list_jobs(
        &mut self,
        workspace: Uuid,
        query: &ListQuery<NameSort>,
        filter: &JobFilter,
    ) -> Result<Page<SavedJob>> {
        let listing = Listing::new("t.*", "jobs t", "t.name_key").equal("t.workspace_id", workspace);
        listing.any_of("t.type", &filter.kind).page(self, query, &name_order(query), job).await
    }

    pub async fn list_job_users(
        &mut self,
        sight: Sight,
        job: Uuid,
        query: &ListQuery<NameSort>,
    ) -> Result<Page<JobUser>> {
        // The listing numbers its parameters in order, so the job is the second.
        let columns = "t.id, t.name, (SELECT count(*) FROM job_uses u WHERE u.pipeline_id = t.id AND u.version = t.active_version \
            AND u.job_id = $2) AS active";
        let user = |row: &Row| Ok(JobUser { id: row.get("id")?, name: row.get("name")?, active: row.get("active")? });
        Listing::new(columns, "pipelines t", "t.name_key")
            .equal("t.workspace_id", sight.workspace)
            .matching(&[job], |job| format!("t.id IN (SELECT pipeline_id FROM job_uses WHERE job_id = {job})"))
            .within(sight, "t.id")
            .page(self, query, &name_order(query), user)
            .await
    }

    /// Each version that has the job, with its pipeline. `active` is about that version.
    pub async fn job_uses(&mut self, job: Uuid) -> Result<Vec<(JobUser, u32)>> {
        let select =
            "SELECT p.id, p.name, p.active_version, u.version FROM job_uses u JOIN pipelines p ON p.id = u.pipeline_id
                      WHERE u.job_id = $1 ORDER BY p.name_key, p.id";
        self.all(sql!(select, job), |row| {
            let version = row.get("version")?;
            let active = row.get::<u32>("active_version")? == version;
            Ok((JobUser { id: row.get("id")?, name: row.get("name")?, active }, version))
        })
        .await
    }
}

impl Tx {
    /// Makes edits and new runs of the job take turns.
    pub async fn lock_job(&mut self, workspace: Uuid, key: &str) -> Result<Option<SavedJob>> {
        let lock = "UPDATE jobs SET revision = revision WHERE workspace_id = $1 AND (id = $2 OR name = $2) RETURNING *";
        self.one(sql!(lock, workspace, id_or_name(key)), job).await
    }

    pub async fn save_job(&mut self, workspace: Uuid, saved: &SavedJob) -> Result<()> {
        let SavedJob { id, spec, created_at, updated_at, state, revision, .. } = saved;
        let (name, kind) = (&spec.name, spec.job.kind());
        let row = params![
            id,
            workspace,
            name,
            name.to_lowercase(),
            kind,
            json(spec)?,
            state.home,
            state.step,
            revision,
            created_at,
            updated_at
        ];
        let columns =
            "workspace_id, name, name_key, type, spec, state_home, state_step, revision, created_at, updated_at";
        self.upsert("jobs", "id", columns, vec![row]).await?;
        self.rename_in_history(*id, name).await?;

        self.execute(sql!("DELETE FROM job_connections WHERE job_id = $1", id)).await?;
        let link = "INSERT INTO job_connections (job_id, connection_id) SELECT $1, id FROM connections WHERE workspace_id = $2 AND name = $3";
        for connection in spec.job.connections().into_iter().map(|(_, name)| name).collect::<BTreeSet<_>>() {
            self.execute(sql!(link, id, workspace, connection)).await?;
        }
        self.execute(sql!("DELETE FROM job_datasets WHERE job_id = $1", id)).await?;
        for name in spec.job.datasets().collect::<BTreeSet<_>>() {
            self.execute(sql!("INSERT INTO job_datasets (job_id, name) VALUES ($1, $2)", id, name)).await?;
        }
        Ok(())
    }

    /// Its runs and its sync state go with it.
    pub async fn delete_job(&mut self, job: &SavedJob) -> Result<()> {
        self.execute(sql!("DELETE FROM jobs WHERE id = $1", job.id)).await?;
        self.delete_history(job.id).await?;
        self.delete_homeless_sync(job.state.home).await
    }
}
