use uuid::Uuid;

use super::db::{params, sql};
use super::list::{Listing, name_order};
use super::value::{Row, id_or_name, json};
use super::{Db, Result, Tx};
use crate::model::account::ResourceLink;
use crate::model::connection::{Connection, ConnectionFilter, Secrets};
use crate::model::list::{ListQuery, NameSort, Page};

#[derive(Debug, Clone)]
pub struct StoredConnection {
    pub connection: Connection,
    pub secrets: Secrets,
}

fn connection(row: &Row) -> Result<Connection> {
    Ok(Connection {
        id: row.get("id")?,
        name: row.get("name")?,
        description: row.get("description")?,
        read_only: row.get("read_only")?,
        settings: row.json("settings")?,
        created_at: row.get("created_at")?,
        updated_at: row.get("updated_at")?,
        revision: row.get("revision")?,
    })
}

pub(super) fn link(row: &Row) -> Result<ResourceLink> {
    Ok(ResourceLink { kind: row.get("kind")?, id: row.get("id")?, name: row.get("name")? })
}

impl Db {
    pub async fn connection(&mut self, workspace: Uuid, key: &str) -> Result<Option<StoredConnection>> {
        let (select, keys) =
            ("SELECT * FROM connections WHERE workspace_id = $1 AND (id = $2 OR name = $2)", self.keys.clone());
        self.one(sql!(select, workspace, id_or_name(key)), |row| {
            let connection = connection(row)?;
            Ok(StoredConnection {
                secrets: keys.open_json(connection.id, &row.get::<Vec<u8>>("sealed_secrets")?)?,
                connection,
            })
        })
        .await
    }

    pub async fn list_connections(
        &mut self,
        workspace: Uuid,
        query: &ListQuery<NameSort>,
        filter: &ConnectionFilter,
    ) -> Result<Page<Connection>> {
        let listing = Listing::new("t.*", "connections t", "t.name_key").equal("t.workspace_id", workspace);
        listing.any_of("t.type", &filter.kind).page(self, query, &name_order(query), connection).await
    }

    /// The saved jobs that have this connection, and the pipelines that have it in a version.
    pub async fn connection_users(&mut self, id: Uuid) -> Result<Vec<ResourceLink>> {
        let select = "SELECT 'job' AS kind, id, name, name_key FROM jobs WHERE id IN (SELECT job_id FROM job_connections WHERE connection_id = $1)
                      UNION ALL SELECT 'pipeline', id, name, name_key FROM pipelines
                      WHERE id IN (SELECT pipeline_id FROM connection_uses WHERE connection_id = $1) ORDER BY name_key";
        self.all(sql!(select, id), link).await
    }
}

impl Tx {
    pub async fn save_connection(&mut self, workspace: Uuid, stored: &StoredConnection) -> Result<()> {
        let Connection { id, name, description, read_only, settings, created_at, updated_at, revision } =
            &stored.connection;
        let sealed = self.keys.seal_json(*id, &stored.secrets)?;
        let row = params![
            id,
            workspace,
            name,
            name.to_lowercase(),
            description,
            settings.kind(),
            read_only,
            json(settings)?,
            sealed,
            revision,
            created_at,
            updated_at,
        ];
        let columns = "workspace_id, name, name_key, description, type, read_only, settings, sealed_secrets, revision, created_at, updated_at";
        self.upsert("connections", "id", columns, vec![row]).await
    }

    pub async fn delete_connection(&mut self, id: Uuid) -> Result<()> {
        self.execute(sql!("DELETE FROM connections WHERE id = $1", id)).await.map(drop)
    }
}
