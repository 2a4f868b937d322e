use uuid::Uuid;

use super::db::sql;
use super::list::{Listing, name_order};
use super::value::{Row, id_or_name};
use super::{Db, Result, Tx};
use crate::model::account::{Role, Workspace};
use crate::model::list::{ListQuery, NameSort, Page};

const COLUMNS: &str = "t.id, t.name, t.revision, t.created_at, m.role";
const JOINED: &str = "workspaces t JOIN members m ON m.workspace_id = t.id";

fn workspace(row: &Row, role: Role) -> Result<Workspace> {
    Ok(Workspace {
        id: row.get("id")?,
        name: row.get("name")?,
        role,
        created_at: row.get("created_at")?,
        revision: row.get("revision")?,
    })
}

fn joined(row: &Row) -> Result<Workspace> {
    workspace(row, row.get("role")?)
}

impl Db {
    pub async fn workspace(&mut self, id: Uuid, role: Role) -> Result<Option<Workspace>> {
        self.one(sql!("SELECT * FROM workspaces WHERE id = $1", id), |row| workspace(row, role)).await
    }

    /// The first joined first.
    pub async fn workspaces_of(&mut self, user: Uuid) -> Result<Vec<Workspace>> {
        self.all(
            sql!(format!("SELECT {COLUMNS} FROM {JOINED} WHERE m.user_id = $1 ORDER BY m.created_at, t.id"), user),
            joined,
        )
        .await
    }

    pub async fn joined_workspace(&mut self, user: Uuid, key: &str) -> Result<Option<Workspace>> {
        let select = format!("SELECT {COLUMNS} FROM {JOINED} WHERE m.user_id = $1 AND (t.id = $2 OR t.name = $2)");
        self.one(sql!(select, user, id_or_name(key)), joined).await
    }

    pub async fn list_joined_workspaces(&mut self, user: Uuid, query: &ListQuery<NameSort>) -> Result<Page<Workspace>> {
        Listing::new(COLUMNS, JOINED, "t.name_key")
            .equal("m.user_id", user)
            .page(self, query, &name_order(query), joined)
            .await
    }

    pub async fn list_one_workspace(
        &mut self,
        id: Uuid,
        role: Role,
        query: &ListQuery<NameSort>,
    ) -> Result<Page<Workspace>> {
        let listing = Listing::new("t.*", "workspaces t", "t.name_key").equal("t.id", id);
        listing.page(self, query, &name_order(query), |row| workspace(row, role)).await
    }
}

impl Tx {
    /// Makes the edits of one workspace take turns, so that what one checks still holds when it commits.
    pub async fn lock_workspace(&mut self, id: Uuid) -> Result<()> {
        self.execute(sql!("UPDATE workspaces SET revision = revision WHERE id = $1", id)).await.map(drop)
    }

    pub async fn save_workspace(&mut self, workspace: &Workspace) -> Result<()> {
        let Workspace { id, name, revision, created_at, .. } = workspace;
        let row = super::db::params![id, name, name.to_lowercase(), revision, created_at];
        self.upsert("workspaces", "id", "name, name_key, revision, created_at", vec![row]).await
    }
}
