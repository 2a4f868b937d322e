use uuid::Uuid;

use super::db::sql;
use super::list::{Listing, name_order};
use super::value::{Row, id_or_name};
use super::{Db, Result, Tx};
use crate::model::account::{ApiKey, RoleFilter};
use crate::model::list::{ListQuery, NameSort, Page};
use crate::model::now;

fn api_key(row: &Row) -> Result<ApiKey> {
    Ok(ApiKey {
        id: row.get("id")?,
        name: row.get("name")?,
        role: row.get("role")?,
        prefix: row.get("prefix")?,
        created_at: row.get("created_at")?,
        expires_at: row.optional("expires_at")?,
        last_used_at: row.optional("last_used_at")?,
    })
}

impl Db {
    pub async fn api_key(&mut self, workspace: Uuid, key: &str) -> Result<Option<ApiKey>> {
        let select = "SELECT * FROM api_keys WHERE workspace_id = $1 AND (id = $2 OR name = $2)";
        self.one(sql!(select, workspace, id_or_name(key)), api_key).await
    }

    /// The key that has not expired, with its workspace.
    pub async fn api_key_by_digest(&mut self, digest: &str) -> Result<Option<(Uuid, ApiKey)>> {
        let select = "SELECT * FROM api_keys WHERE digest = $1 AND (expires_at IS NULL OR expires_at > $2)";
        self.one(sql!(select, digest, now()), |row| Ok((row.get("workspace_id")?, api_key(row)?))).await
    }

    pub async fn list_api_keys(
        &mut self,
        workspace: Uuid,
        query: &ListQuery<NameSort>,
        filter: &RoleFilter,
    ) -> Result<Page<ApiKey>> {
        let listing = Listing::new("t.*", "api_keys t", "t.name_key").equal("t.workspace_id", workspace);
        listing.any_of("t.role", &filter.role).page(self, query, &name_order(query), api_key).await
    }
}

impl Tx {
    pub async fn insert_api_key(&mut self, workspace: Uuid, key: &ApiKey, digest: &str) -> Result<()> {
        let ApiKey { id, name, role, prefix, created_at, expires_at, .. } = key;
        let insert =
            "INSERT INTO api_keys (id, workspace_id, name, name_key, role, prefix, digest, created_at, expires_at)
                      VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let insert =
            sql!(insert, id, workspace, name, name.to_lowercase(), role, prefix, digest, created_at, expires_at);
        self.execute(insert).await.map(drop)
    }

    pub async fn touch_api_key(&mut self, id: Uuid) -> Result<()> {
        self.execute(sql!("UPDATE api_keys SET last_used_at = $2 WHERE id = $1", id, now())).await.map(drop)
    }

    pub async fn delete_api_key(&mut self, id: Uuid) -> Result<()> {
        self.execute(sql!("DELETE FROM api_keys WHERE id = $1", id)).await.map(drop)
    }
}
