//! Which revision of each dataset is the current one, and who holds on to others.

use uuid::Uuid;

use super::connections::link;
use super::db::{params, sql};
use super::list::{Listing, name_order};
use super::value::{Row, id_or_name, json};
use super::{Db, Result, Tx};
use crate::model::account::ResourceLink;
use crate::model::dataset::DatasetSummary;
use crate::model::list::{ListQuery, NameSort, Page};
use crate::model::{Time, now};

#[derive(Debug, Clone)]
pub struct StoredDataset {
    pub summary: DatasetSummary,
    pub folder: String,
    pub manifest: String,
}

fn summary(row: &Row) -> Result<DatasetSummary> {
    Ok(DatasetSummary {
        id: row.get("id")?,
        name: row.get("name")?,
        revision: row.get("revision")?,
        table_count: row.get("table_count")?,
        rows: row.get("row_count")?,
        bytes: row.get("bytes")?,
        source: row.optional_json("source")?,
        created_at: row.get("created_at")?,
        updated_at: row.get("updated_at")?,
    })
}

impl Db {
    pub async fn dataset(&mut self, workspace: Uuid, key: &str) -> Result<Option<StoredDataset>> {
        let select = "SELECT * FROM datasets WHERE workspace_id = $1 AND (id = $2 OR name = $2)";
        self.one(sql!(select, workspace, id_or_name(key)), |row| {
            Ok(StoredDataset { summary: summary(row)?, folder: row.get("folder")?, manifest: row.get("manifest")? })
        })
        .await
    }

    pub async fn list_datasets(
        &mut self,
        workspace: Uuid,
        query: &ListQuery<NameSort>,
    ) -> Result<Page<DatasetSummary>> {
        let listing = Listing::new("t.*", "datasets t", "t.name_key").equal("t.workspace_id", workspace);
        listing.page(self, query, &name_order(query), summary).await
    }

    /// The saved jobs that name this dataset, and the pipelines that name it in a version.
    pub async fn dataset_users(&mut self, workspace: Uuid, name: &str) -> Result<Vec<ResourceLink>> {
        let select = "SELECT 'job' AS kind, id, name, name_key FROM jobs WHERE workspace_id = $1 AND id IN (SELECT job_id FROM job_datasets WHERE name = $2)
                      UNION ALL SELECT 'pipeline', id, name, name_key FROM pipelines
                      WHERE workspace_id = $1 AND id IN (SELECT pipeline_id FROM dataset_uses WHERE name = $2) ORDER BY name_key";
        self.all(sql!(select, workspace, name), link).await
    }

    /// The folder's current manifest, and its live holds with theirs. It is one statement, so that a commit can't slip
    /// between the two.
    pub async fn held_in(&mut self, folder: &str) -> Result<Vec<(Option<Uuid>, Option<String>)>> {
        let select = "SELECT id, manifest FROM dataset_holds WHERE folder = $1 AND expires_at > $2 UNION ALL SELECT NULL, manifest FROM datasets WHERE folder = $1";
        self.all(sql!(select, folder, now()), |row| Ok((row.optional("id")?, row.optional("manifest")?))).await
    }

    /// With their folders.
    pub async fn expired_holds(&mut self) -> Result<Vec<(String, Uuid)>> {
        let select = "SELECT folder, id FROM dataset_holds WHERE expires_at <= $1 ORDER BY folder";
        self.all(sql!(select, now()), |row| Ok((row.get("folder")?, row.get("id")?))).await
    }
}

impl Tx {
    pub async fn save_dataset(
        &mut self,
        workspace: Uuid,
        StoredDataset { summary, folder, manifest }: &StoredDataset,
    ) -> Result<()> {
        let DatasetSummary { id, name, revision, table_count, rows, bytes, source, created_at, updated_at } = summary;
        let source = source.as_ref().map(json).transpose()?;
        let row = params![
            id,
            workspace,
            name,
            name.to_lowercase(),
            folder,
            manifest,
            revision,
            table_count,
            rows,
            bytes,
            source,
            created_at,
            updated_at
        ];
        let columns = "workspace_id, name, name_key, folder, manifest, revision, table_count, row_count, bytes, source, created_at, updated_at";
        self.upsert("datasets", "id", columns, vec![row]).await
    }

    pub async fn delete_dataset(&mut self, id: Uuid) -> Result<()> {
        self.execute(sql!("DELETE FROM datasets WHERE id = $1", id)).await.map(drop)
    }

    pub async fn insert_hold(&mut self, id: Uuid, folder: &str, manifest: Option<&str>, until: Time) -> Result<()> {
        let insert = "INSERT INTO dataset_holds (id, folder, manifest, expires_at) VALUES ($1, $2, $3, $4)";
        self.execute(sql!(insert, id, folder, manifest, until)).await.map(drop)
    }

    /// Returns whether it was still alive. One that has expired stays so.
    pub async fn extend_hold(&mut self, id: Uuid, until: Time) -> Result<bool> {
        let update = "UPDATE dataset_holds SET expires_at = $2 WHERE id = $1 AND expires_at > $3";
        Ok(self.execute(sql!(update, id, until, now())).await? > 0)
    }

    /// For a process that knows that it is the only one.
    pub async fn expire_holds(&mut self) -> Result<()> {
        self.execute(sql!("UPDATE dataset_holds SET expires_at = 0")).await.map(drop)
    }

    pub async fn delete_hold(&mut self, id: Uuid) -> Result<()> {
        self.execute(sql!("DELETE FROM dataset_holds WHERE id = $1", id)).await.map(drop)
    }

    /// Deletes it if what it kept is still current, and returns whether it did.
    pub async fn delete_idle_hold(&mut self, id: Uuid) -> Result<bool> {
        let delete = "DELETE FROM dataset_holds WHERE id = $1 AND (manifest IS NULL OR manifest IN (SELECT d.manifest FROM datasets d WHERE d.folder = dataset_holds.folder))";
        Ok(self.execute(sql!(delete, id)).await? > 0)
    }
}
