//! Accounts, and their roles in workspaces.

use uuid::Uuid;

use super::db::{params, sql};
use super::list::{Listing, Order};
use super::value::{Row, id_or_name};
use super::{Db, Result, Tx};
use crate::model::account::{Member, RoleFilter};
use crate::model::list::{ListQuery, NameSort, Page};
use crate::model::name::normal_email;
use crate::model::now;

pub struct User {
    pub id: Uuid,
    pub email: String,
    pub password_hash: String,
}

const COLUMNS: &str = "u.id, u.email, m.role, m.revision, m.created_at";
const JOINED: &str = "members m JOIN users u ON u.id = m.user_id";

fn member(row: &Row) -> Result<Member> {
    Ok(Member {
        id: row.get("id")?,
        email: row.get("email")?,
        role: row.get("role")?,
        created_at: row.get("created_at")?,
        revision: row.get("revision")?,
    })
}

impl Db {
    pub async fn user(&mut self, email: &str) -> Result<Option<User>> {
        let read = |row: &Row| {
            Ok(User { id: row.get("id")?, email: row.get("email")?, password_hash: row.get("password_hash")? })
        };
        self.one(sql!("SELECT * FROM users WHERE email = $1", email), read).await
    }

    pub async fn member(&mut self, workspace: Uuid, key: &str) -> Result<Option<Member>> {
        let select =
            format!("SELECT {COLUMNS} FROM {JOINED} WHERE m.workspace_id = $1 AND (u.id = $2 OR u.email = $2)");
        self.one(sql!(select, workspace, normal_email(&id_or_name(key))), member).await
    }

    /// The admins of every workspace, the oldest first.
    pub async fn admins(&mut self) -> Result<Vec<(Uuid, Member)>> {
        let select =
            format!("SELECT m.workspace_id, {COLUMNS} FROM {JOINED} WHERE m.role = 'admin' ORDER BY m.created_at");
        self.all(sql!(select), |row| Ok((row.get("workspace_id")?, member(row)?))).await
    }

    pub async fn has_admin(&mut self, workspace: Uuid) -> Result<bool> {
        let select = sql!("SELECT user_id FROM members WHERE workspace_id = $1 AND role = 'admin' LIMIT 1", workspace);
        Ok(!self.rows(select).await?.is_empty())
    }

    pub async fn list_members(
        &mut self,
        workspace: Uuid,
        query: &ListQuery<NameSort>,
        filter: &RoleFilter,
    ) -> Result<Page<Member>> {
        let first = match query.sort().key {
            NameSort::Name => Order::Text("u.email"),
            NameSort::CreatedAt => Order::Number("m.created_at"),
        };
        let listing =
            Listing::new(COLUMNS, JOINED, "u.email").equal("m.workspace_id", workspace).any_of("m.role", &filter.role);
        listing.page(self, query, &[first, Order::Text("u.id")], member).await
    }
}

impl Tx {
    pub async fn insert_user(&mut self, user: &User) -> Result<()> {
        let insert = "INSERT INTO users (id, email, password_hash, created_at) VALUES ($1, $2, $3, $4)";
        self.execute(sql!(insert, user.id, user.email, user.password_hash, now())).await.map(drop)
    }

    pub async fn set_password(&mut self, user: Uuid, hash: &str) -> Result<()> {
        self.execute(sql!("UPDATE users SET password_hash = $2 WHERE id = $1", user, hash)).await.map(drop)
    }

    pub async fn save_member(&mut self, workspace: Uuid, member: &Member) -> Result<()> {
        let row = params![workspace, member.id, member.role, member.revision, member.created_at];
        self.upsert("members", "workspace_id, user_id", "role, revision, created_at", vec![row]).await
    }

    /// An account goes with its last membership.
    pub async fn delete_member(&mut self, workspace: Uuid, user: Uuid) -> Result<()> {
        self.execute(sql!("DELETE FROM members WHERE workspace_id = $1 AND user_id = $2", workspace, user)).await?;
        self.execute(sql!("DELETE FROM sessions WHERE workspace_id = $1 AND user_id = $2", workspace, user)).await?;
        let orphan = "DELETE FROM users WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM members WHERE user_id = $1)";
        self.execute(sql!(orphan, user)).await.map(drop)
    }
}
