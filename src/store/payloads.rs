//! The bodies that endpoints were called with. Each is sealed, and kept while its run can be retried.

use uuid::Uuid;

use super::db::sql;
use super::{Db, Error, Result, Tx};

pub struct Payload {
    pub content_type: Option<String>,
    pub body: Vec<u8>,
}

impl Db {
    pub async fn payload(&mut self, run: Uuid) -> Result<Option<Payload>> {
        let keys = self.keys.clone();
        self.one(sql!("SELECT * FROM run_payloads WHERE run_id = $1", run), |row| {
            let body = keys
                .open(run, &row.get::<Vec<u8>>("sealed_body")?)
                .ok_or_else(|| Error::Unreadable("payload".into()))?;
            Ok(Payload { content_type: row.optional("content_type")?, body })
        })
        .await
    }
}

impl Tx {
    pub async fn save_payload(&mut self, run: Uuid, payload: &Payload) -> Result<()> {
        let sealed = self.keys.seal(run, &payload.body).ok_or_else(|| Error::Unreadable("payload".into()))?;
        let insert = "INSERT INTO run_payloads (run_id, content_type, sealed_body) VALUES ($1, $2, $3)";
        self.execute(sql!(insert, run, payload.content_type, sealed)).await.map(drop)
    }

    /// A run is retried only once, so its payload goes with the retry.
    pub(super) async fn pass_payload(&mut self, run: Uuid, retry: Uuid) -> Result<()> {
        let Some(payload) = self.payload(run).await? else { return Ok(()) };
        self.save_payload(retry, &payload).await?;
        self.execute(sql!("DELETE FROM run_payloads WHERE run_id = $1", run)).await.map(drop)
    }
}
