use uuid::Uuid;

use super::db::sql;
use super::list::{Listing, Order};
use super::value::{Row, json};
use super::{Db, Error, Result, Tx};
use crate::model::account::Actor;
use crate::model::connection_test::Usage;
use crate::model::definition::Definition;
use crate::model::list::{ListQuery, NewestFirst, Page};
use crate::model::now;
use crate::model::pipeline::{Version, VersionSummary};
use crate::model::snapshot::Resolved;

const COLUMNS: &str = "v.version, v.label, v.step_count, v.created_by, v.created_at, v.updated_at, p.active_version";
const JOINED: &str = "versions v JOIN pipelines p ON p.id = v.pipeline_id";

fn summary(row: &Row) -> Result<VersionSummary> {
    let version = row.get("version")?;
    Ok(VersionSummary {
        version,
        label: row.optional("label")?,
        active: version == row.get::<u32>("active_version")?,
        step_count: row.get("step_count")?,
        created_by: row.json("created_by")?,
        created_at: row.get("created_at")?,
        updated_at: row.get("updated_at")?,
    })
}

impl Db {
    pub async fn version(&mut self, pipeline: Uuid, version: u32) -> Result<Option<Version>> {
        let select =
            format!("SELECT {COLUMNS}, v.definition FROM {JOINED} WHERE v.pipeline_id = $1 AND v.version = $2");
        self.one(sql!(select, pipeline, version), |row| {
            Ok(Version { summary: summary(row)?, definition: row.json("definition")? })
        })
        .await
    }

    pub async fn list_versions(
        &mut self,
        pipeline: Uuid,
        query: &ListQuery<NewestFirst>,
    ) -> Result<Page<VersionSummary>> {
        let listing = Listing::new(COLUMNS, JOINED, "lower(v.label)").equal("v.pipeline_id", pipeline);
        listing.page(self, query, &[Order::Number("v.version")], summary).await
    }
}

impl Tx {
    /// Returns the new version's number. Numbers are never used twice.
    pub async fn insert_version(
        &mut self,
        label: Option<&str>,
        by: &Actor,
        definition: &Definition,
        resolved: &Resolved,
    ) -> Result<u32> {
        let pipeline = resolved.owner;
        let count =
            sql!("UPDATE pipelines SET last_version = last_version + 1 WHERE id = $1 RETURNING last_version", pipeline);
        let version: u32 = self
            .one(count, |row| row.get("last_version"))
            .await?
            .ok_or_else(|| Error::Unreadable("pipeline".into()))?;
        let insert = "INSERT INTO versions (pipeline_id, version, label, created_by, created_at, updated_at, step_count, sources,
                          destinations, destination_key, definition) VALUES ($1, $2, $3, $4, $5, $5, 0, '', '', '', '')";
        self.execute(sql!(insert, pipeline, version, label, json(by)?, now())).await?;
        self.set_definition(version, definition, resolved).await?;
        Ok(version)
    }

    pub async fn delete_version(&mut self, pipeline: Uuid, version: u32) -> Result<()> {
        self.execute(sql!("DELETE FROM versions WHERE pipeline_id = $1 AND version = $2", pipeline, version))
            .await
            .map(drop)
    }

    pub async fn set_definition(&mut self, version: u32, definition: &Definition, resolved: &Resolved) -> Result<()> {
        let update = "UPDATE versions SET updated_at = $3, definition = $4 WHERE pipeline_id = $1 AND version = $2";
        self.execute(sql!(update, resolved.owner, version, now(), json(definition)?)).await?;
        self.index_version(version, resolved).await
    }

    /// Notes what the version uses, which also changes with its saved jobs.
    pub async fn index_version(&mut self, version: u32, resolved: &Resolved) -> Result<()> {
        let Resolved { owner: pipeline, definition, saved } = resolved;
        let (sources, destinations) =
            (definition.connections(Usage::Source), definition.connections(Usage::Destination));
        let destination_key = destinations.iter().map(|name| name.to_lowercase()).min().unwrap_or_default();
        let update = "UPDATE versions SET step_count = $3, sources = $4, destinations = $5, destination_key = $6
                      WHERE pipeline_id = $1 AND version = $2";
        let step_count = definition.walk().len();
        self.execute(sql!(
            update,
            pipeline,
            version,
            step_count,
            json(&sources)?,
            json(&destinations)?,
            destination_key
        ))
        .await?;

        for table in ["connection_uses", "dataset_uses", "job_uses"] {
            self.execute(sql!(
                format!("DELETE FROM {table} WHERE pipeline_id = $1 AND version = $2"),
                pipeline,
                version
            ))
            .await?;
        }
        let insert = "INSERT INTO connection_uses (pipeline_id, version, connection_id, used_as)
                      SELECT p.id, $2, c.id, coalesce($3, 'other') FROM pipelines p JOIN connections c ON c.workspace_id = p.workspace_id
                      WHERE p.id = $1 AND c.name = $4";
        for (usage, name) in definition.connection_uses() {
            self.execute(sql!(insert, pipeline, version, usage, name)).await?;
        }
        for name in definition.dataset_names() {
            self.execute(sql!(
                "INSERT INTO dataset_uses (pipeline_id, version, name) VALUES ($1, $2, $3)",
                pipeline,
                version,
                name
            ))
            .await?;
        }
        let insert = "INSERT INTO job_uses (pipeline_id, version, job_id) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        for job in saved.values() {
            self.execute(sql!(insert, pipeline, version, job.id)).await?;
        }
        Ok(())
    }
}
