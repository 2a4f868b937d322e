//! Sessions, their refresh tokens, and failed sign-ins.

use uuid::Uuid;

use super::db::{params, sql};
use super::{Db, Result, Tx};
use crate::model::account::Role;
use crate::model::{Time, now};

#[derive(Debug, Clone, Copy)]
pub struct Session {
    pub id: Uuid,
    pub user: Uuid,
    pub workspace: Uuid,
}

/// The member behind a live session.
pub struct Holder {
    pub email: String,
    pub role: Role,
}

impl Db {
    pub async fn holder(&mut self, session: Session) -> Result<Option<Holder>> {
        let select = "SELECT u.email, m.role FROM sessions s JOIN users u ON u.id = s.user_id
                      JOIN members m ON m.user_id = u.id AND m.workspace_id = $3 WHERE s.id = $1 AND s.user_id = $2";
        let read = |row: &super::value::Row| Ok(Holder { email: row.get("email")?, role: row.get("role")? });
        self.one(sql!(select, session.id, session.user, session.workspace), read).await
    }

    /// The session of a refresh token that has not expired, used or not.
    pub async fn session_of(&mut self, digest: &str) -> Result<Option<Session>> {
        let select = "SELECT s.* FROM refresh_tokens t JOIN sessions s ON s.id = t.session_id WHERE t.digest = $1 AND t.expires_at > $2";
        self.one(sql!(select, digest, now()), |row| {
            Ok(Session { id: row.get("id")?, user: row.get("user_id")?, workspace: row.get("workspace_id")? })
        })
        .await
    }

    /// The address and time of each failure since then, the latest first.
    pub async fn sign_in_failures(&mut self, email: &str, since: Time) -> Result<Vec<(String, Time)>> {
        let select = "SELECT address, failed_at FROM sign_in_failures WHERE email = $1 AND failed_at > $2 ORDER BY failed_at DESC";
        self.all(sql!(select, email, since), |row| Ok((row.get("address")?, row.get("failed_at")?))).await
    }
}

impl Tx {
    /// Starts or prolongs a session with a new refresh token.
    pub async fn save_session(&mut self, session: Session, digest: &str, expires_at: Time) -> Result<()> {
        let row = params![session.id, session.user, session.workspace, expires_at];
        self.upsert("sessions", "id", "user_id, workspace_id, expires_at", vec![row]).await?;
        let insert = "INSERT INTO refresh_tokens (digest, session_id, used, expires_at) VALUES ($1, $2, 0, $3)";
        self.execute(sql!(insert, digest, session.id, expires_at)).await.map(drop)
    }

    /// False if it has been used before.
    pub async fn use_refresh_token(&mut self, digest: &str) -> Result<bool> {
        Ok(self.execute(sql!("UPDATE refresh_tokens SET used = 1 WHERE digest = $1 AND used = 0", digest)).await? == 1)
    }

    pub async fn end_session(&mut self, id: Uuid) -> Result<()> {
        self.execute(sql!("DELETE FROM sessions WHERE id = $1", id)).await.map(drop)
    }

    pub async fn end_sessions_of(&mut self, user: Uuid) -> Result<()> {
        self.execute(sql!("DELETE FROM sessions WHERE user_id = $1", user)).await.map(drop)
    }

    pub async fn record_sign_in_failure(&mut self, email: &str, address: &str) -> Result<()> {
        let insert = "INSERT INTO sign_in_failures (email, address, failed_at) VALUES ($1, $2, $3)";
        self.execute(sql!(insert, email, address, now())).await.map(drop)
    }

    /// Without an address, from everywhere.
    pub async fn forget_sign_in_failures(&mut self, email: &str, address: Option<&str>) -> Result<()> {
        let delete = "DELETE FROM sign_in_failures WHERE email = $1 AND address = coalesce($2, address)";
        self.execute(sql!(delete, email, address)).await.map(drop)
    }

    pub async fn prune_sessions(&mut self, failures_before: Time) -> Result<()> {
        self.execute(sql!("DELETE FROM sessions WHERE expires_at < $1", now())).await?;
        self.execute(sql!("DELETE FROM refresh_tokens WHERE expires_at < $1", now())).await?;
        self.execute(sql!("DELETE FROM sign_in_failures WHERE failed_at < $1", failures_before)).await.map(drop)
    }
}
