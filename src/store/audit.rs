use uuid::Uuid;

use super::db::sql;
use super::list::{Listing, Order};
use super::value::{Row, json};
use super::{Db, Result, Tx};
use crate::model::account::{AuditEntry, AuditFilter};
use crate::model::list::{ListQuery, NewestFirst, Page};

fn entry(row: &Row) -> Result<AuditEntry> {
    Ok(AuditEntry {
        id: row.get("id")?,
        created_at: row.get("created_at")?,
        actor: row.json("actor")?,
        action: row.get("action")?,
        resource_type: row.get("resource_type")?,
        resource_id: row.get("resource_id")?,
        resource_name: row.get("resource_name")?,
        detail: row.optional("detail")?,
        request_id: row.optional("request_id")?,
    })
}

impl Db {
    pub async fn list_audit(
        &mut self,
        workspace: Uuid,
        query: &ListQuery<NewestFirst>,
        filter: &AuditFilter,
    ) -> Result<Page<AuditEntry>> {
        Listing::new("*", "audit_entries", "name_key")
            .equal("workspace_id", workspace)
            .any_of("action", &filter.action)
            .any_of("resource_type", &filter.resource_type)
            .any_of("resource_id", &filter.resource_id)
            .any_of("actor_id", &filter.actor_id)
            .page(self, query, &[Order::Number("created_at"), Order::Text("id")], entry)
            .await
    }
}

impl Tx {
    pub async fn insert_audit_entry(&mut self, workspace: Uuid, entry: &AuditEntry) -> Result<()> {
        let insert = sql!(
            "INSERT INTO audit_entries (id, workspace_id, created_at, actor_id, actor, action, resource_type, resource_id,
                 resource_name, name_key, detail, request_id) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
            entry.id,
            workspace,
            entry.created_at,
            entry.actor.id,
            json(&entry.actor)?,
            entry.action,
            entry.resource_type,
            entry.resource_id,
            entry.resource_name,
            entry.resource_name.to_lowercase(),
            entry.detail,
            entry.request_id,
        );
        self.execute(insert).await.map(drop)
    }
}
