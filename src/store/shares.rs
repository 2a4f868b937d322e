//! Shares, edit locks, and which pipelines a caller sees.

use std::collections::HashMap;

use uuid::Uuid;

use super::db::{params, sql};
use super::list::{Listing, Order};
use super::value::{Row, json};
use super::{Db, Result, Tx};
use crate::model::account::Role;
use crate::model::list::{ListQuery, NameSort, Page};
use crate::model::sharing::{EditLock, Footing, Share, ShareRole};

#[derive(Debug, Clone, Copy)]
pub struct Sight {
    pub workspace: Uuid,
    /// The user or key from whom others' private pipelines are hidden. Absent for an admin.
    pub limited_to: Option<Uuid>,
}

/// A query for the ids of the pipelines that are hidden. It takes the placeholders of the workspace and the caller.
pub(super) fn hidden(workspace: &str, caller: &str) -> String {
    format!(
        "SELECT id FROM pipelines WHERE workspace_id = {workspace} AND visibility = 'private' AND owner_id <> {caller}
         AND id NOT IN (SELECT pipeline_id FROM shares WHERE user_id = {caller})"
    )
}

impl Listing {
    /// Its first parameter must be the workspace.
    pub(super) fn within(self, sight: Sight, pipeline_id: &str) -> Self {
        self.matching(sight.limited_to.as_slice(), |caller| format!("{pipeline_id} NOT IN ({})", hidden("$1", caller)))
    }
}

impl Db {
    pub(super) async fn hides_any(&mut self, sight: Sight) -> Result<bool> {
        let Some(caller) = sight.limited_to else { return Ok(false) };
        Ok(!self.rows(sql!(format!("{} LIMIT 1", hidden("$1", "$2")), sight.workspace, caller)).await?.is_empty())
    }

    /// `None` where there is no such pipeline.
    pub async fn footing(&mut self, pipeline: Uuid, caller: Uuid, role: Role) -> Result<Option<Footing>> {
        let select = "SELECT p.owner_id, p.visibility, s.role FROM pipelines p
                      LEFT JOIN shares s ON s.pipeline_id = p.id AND s.user_id = $2 WHERE p.id = $1";
        self.one(sql!(select, pipeline, caller), |row| {
            Ok(Footing {
                role,
                is_owner: row.get::<Uuid>("owner_id")? == caller,
                visibility: row.get("visibility")?,
                share: row.optional("role")?,
            })
        })
        .await
    }

    /// By the pipeline.
    pub async fn shares_of(&mut self, user: Uuid) -> Result<HashMap<Uuid, ShareRole>> {
        let select = sql!("SELECT pipeline_id, role FROM shares WHERE user_id = $1", user);
        Ok(self.all(select, |row| Ok((row.get("pipeline_id")?, row.get("role")?))).await?.into_iter().collect())
    }

    pub async fn list_shares(&mut self, pipeline: Uuid, query: &ListQuery<NameSort>) -> Result<Page<Share>> {
        let first =
            if query.sort().key == NameSort::Name { Order::Text("u.email") } else { Order::Number("s.created_at") };
        let share = |row: &Row| {
            Ok(Share {
                member_id: row.get("id")?,
                email: row.get("email")?,
                role: row.get("role")?,
                created_at: row.get("created_at")?,
            })
        };
        let listing =
            Listing::new("u.id, u.email, s.role, s.created_at", "shares s JOIN users u ON u.id = s.user_id", "u.email");
        listing.equal("s.pipeline_id", pipeline).page(self, query, &[first, Order::Text("u.id")], share).await
    }
}

impl Tx {
    pub async fn save_share(&mut self, workspace: Uuid, pipeline: Uuid, share: &Share) -> Result<()> {
        let row = params![pipeline, share.member_id, workspace, share.role, share.created_at];
        self.upsert("shares", "pipeline_id, user_id", "workspace_id, role, created_at", vec![row]).await
    }

    /// Returns whether there was one.
    pub async fn delete_share(&mut self, pipeline: Uuid, user: Uuid) -> Result<bool> {
        Ok(self.execute(sql!("DELETE FROM shares WHERE pipeline_id = $1 AND user_id = $2", pipeline, user)).await? == 1)
    }

    pub async fn set_edit_lock(&mut self, pipeline: Uuid, lock: Option<&EditLock>) -> Result<()> {
        self.execute(sql!("UPDATE pipelines SET edit_lock = $2 WHERE id = $1", pipeline, lock.map(json).transpose()?))
            .await
            .map(drop)
    }
}
