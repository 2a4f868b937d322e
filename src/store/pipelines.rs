use uuid::Uuid;

use super::db::{Sql, params, sql};
use super::list::{Listing, Order};
use super::runs::{RUN_COLUMNS, run_summary};
use super::value::{Row, id_or_name, json};
use super::{Db, Result, Sight, Tx};
use crate::model::account::Actor;
use crate::model::connection_test::Usage;
use crate::model::list::{ListQuery, Page};
use crate::model::now;
use crate::model::pipeline::{
    NewPipeline, Pipeline, PipelineFilter, PipelineSort, PipelineStatus, PipelineSummary, RunSettings,
};
use crate::model::schedule::Schedule;
use crate::model::sharing::EditLock;

const COLUMNS: &str = "p.id, p.name, p.description, p.status, p.active_version, p.run_settings, p.visibility, p.owner, p.edit_lock, \
    p.schedule, p.next_run_at, p.revision, p.created_at, p.updated_at, v.step_count, v.sources, v.destinations";
const JOINED: &str = "pipelines p JOIN versions v ON v.pipeline_id = p.id AND v.version = p.active_version \
    LEFT JOIN runs r ON r.id = p.last_run_id LEFT JOIN run_routes o ON o.id = r.route_id";

fn summary(row: &Row) -> Result<PipelineSummary> {
    let (settings, schedule): (RunSettings, Schedule) = (row.json("run_settings")?, row.json("schedule")?);
    Ok(PipelineSummary {
        id: row.get("id")?,
        name: row.get("name")?,
        description: row.get("description")?,
        status: row.get("status")?,
        version: row.get("active_version")?,
        log: settings.log,
        timeout: settings.timeout,
        max_concurrent_runs: settings.max_concurrent_runs.unwrap_or(1),
        visibility: row.get("visibility")?,
        owner: row.json("owner")?,
        lock: row.optional_json("edit_lock")?.filter(|lock: &EditLock| lock.expires_at > now()),
        scheduled: schedule.is_on(),
        schedule_summary: schedule.summary(),
        schedule,
        step_count: row.get("step_count")?,
        sources: row.json("sources")?,
        destinations: row.json("destinations")?,
        last_run: row.optional::<Uuid>("run_id")?.map(|_| run_summary(row)).transpose()?,
        next_run_at: row.optional("next_run_at")?,
        allowed_actions: Vec::new(),
        created_at: row.get("created_at")?,
        updated_at: row.get("updated_at")?,
        revision: row.get("revision")?,
    })
}

fn ids_or_names(keys: &[String]) -> Vec<String> {
    keys.iter().map(|key| id_or_name(key)).collect()
}

fn uses(usage: Usage) -> impl FnOnce(&str) -> String {
    move |list| {
        format!(
            "EXISTS (SELECT 1 FROM connection_uses u JOIN connections c ON c.id = u.connection_id
                     WHERE u.pipeline_id = p.id AND u.version = p.active_version AND u.used_as = '{usage}'
                       AND (c.id IN ({list}) OR c.name IN ({list})))"
        )
    }
}

impl Db {
    pub async fn pipeline(&mut self, workspace: Uuid, key: &str) -> Result<Option<Pipeline>> {
        let column = if Uuid::try_parse(key).is_ok() { "p.id" } else { "p.name" };
        let select = format!(
            "SELECT {COLUMNS}, {RUN_COLUMNS}, v.definition FROM {JOINED} WHERE p.workspace_id = $1 AND {column} = $2"
        );
        let read = |row: &Row| Ok(Pipeline { summary: summary(row)?, definition: row.json("definition")? });
        self.one(sql!(select, workspace, id_or_name(key)), read).await
    }

    pub async fn list_pipelines(
        &mut self,
        sight: Sight,
        query: &ListQuery<PipelineSort>,
        filter: &PipelineFilter,
    ) -> Result<Page<PipelineSummary>> {
        let first = match query.sort().key {
            PipelineSort::Name => None,
            PipelineSort::Destination => Some(Order::Text("v.destination_key")),
            PipelineSort::LastRun => Some(Order::Number("coalesce(r.queued_at, 0)")),
            PipelineSort::NextRun => Some(Order::Number("coalesce(p.next_run_at, 9223372036854775807)")),
            PipelineSort::CreatedAt => Some(Order::Number("p.created_at")),
        };
        let order: Vec<_> = first.into_iter().chain([Order::Text("p.name_key"), Order::Text("p.id")]).collect();
        Listing::new(format!("{COLUMNS}, {RUN_COLUMNS}"), JOINED, "p.name_key")
            .equal("p.workspace_id", sight.workspace)
            .within(sight, "p.id")
            .any_of("p.scheduled", filter.scheduled.as_slice())
            .any_of("p.status", &filter.status)
            .matching(&ids_or_names(&filter.destination), uses(Usage::Destination))
            .matching(&ids_or_names(&filter.source), uses(Usage::Source))
            .page(self, query, &order, summary)
            .await
    }
}

impl Tx {
    /// Makes edits and new runs of the pipeline take turns.
    pub async fn lock_pipeline(&mut self, workspace: Uuid, key: &str) -> Result<Option<Pipeline>> {
        let column = if Uuid::try_parse(key).is_ok() { "id" } else { "name" };
        let lock = format!("UPDATE pipelines SET revision = revision WHERE workspace_id = $1 AND {column} = $2");
        self.execute(sql!(lock, workspace, id_or_name(key))).await?;
        self.pipeline(workspace, key).await
    }

    /// Its first version must follow in the same transaction.
    pub async fn insert_pipeline(
        &mut self,
        workspace: Uuid,
        id: Uuid,
        new: &NewPipeline,
        owner: &Actor,
        schedule: &Schedule,
    ) -> Result<()> {
        let NewPipeline { name, description, settings, visibility, .. } = new;
        let insert = "INSERT INTO pipelines (id, workspace_id, name, name_key, description, status, run_settings, visibility, owner_id,
                          owner, schedule, scheduled, created_at, updated_at, active_version, last_version, revision)
                      VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $13, 1, 0, 1)";
        let mut params =
            params![id, workspace, name, name.to_lowercase(), description, PipelineStatus::Draft, json(settings)?];
        params.extend(params![visibility, owner.id, json(owner)?, json(schedule)?, schedule.is_on(), now()]);
        self.execute(Sql { text: insert.into(), params }).await.map(drop)
    }

    pub async fn update_pipeline(&mut self, pipeline: &PipelineSummary) -> Result<()> {
        let PipelineSummary { id, name, description, status, version, visibility, schedule, next_run_at, .. } =
            pipeline;
        let update = "UPDATE pipelines SET name = $2, name_key = $3, description = $4, status = $5, active_version = $6,
                          run_settings = $7, visibility = $8, schedule = $9, scheduled = $10, next_run_at = $11, updated_at = $12,
                          revision = revision + 1 WHERE id = $1";
        let mut params =
            params![id, name, name.to_lowercase(), description, status, version, json(&pipeline.run_settings())?];
        params.extend(params![visibility, json(schedule)?, schedule.is_on(), next_run_at, now()]);
        self.execute(Sql { text: update.into(), params }).await?;
        self.rename_in_history(*id, name).await
    }

    pub async fn delete_pipeline(&mut self, id: Uuid) -> Result<()> {
        self.execute(sql!("DELETE FROM pipelines WHERE id = $1", id)).await?;
        self.delete_history(id).await?;
        self.delete_homeless_sync(id).await
    }
}
