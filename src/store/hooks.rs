//! Shared endpoints. A token is kept only as its digest.

use chrono::TimeDelta;
use uuid::Uuid;

use super::db::{params, sql};
use super::list::{Listing, name_order};
use super::value::{Row, id_or_name};
use super::{Db, Keys, Result, Tx};
use crate::model::hook::SharedEndpoint;
use crate::model::list::{ListQuery, NameSort, Page};
use crate::model::pipeline::PipelineStatus;
use crate::model::{Time, now};

const RATE_WINDOW: TimeDelta = TimeDelta::minutes(1);

pub struct StoredEndpoint {
    /// With its signature's secret.
    pub endpoint: SharedEndpoint,
    pub workspace: Uuid,
    pub pipeline: Uuid,
    pub digest: String,
    /// When it takes calls again, if it has had its minute's share.
    pub limited_until: Option<Time>,
}

impl StoredEndpoint {
    pub fn shown(mut self) -> SharedEndpoint {
        self.endpoint.signature.secret_mut().map(Option::take);
        self.endpoint
    }
}

fn stored(row: &Row, keys: &Keys) -> Result<StoredEndpoint> {
    let id = row.get("id")?;
    let endpoint = SharedEndpoint {
        id,
        name: row.get("name")?,
        prefix: row.get("prefix")?,
        expires_at: row.optional("expires_at")?,
        rate_limit: row.get("rate_limit")?,
        signature: keys.open_json(id, &row.get::<Vec<u8>>("sealed_signature")?)?,
        use_count: row.get("use_count")?,
        last_used_at: row.optional("last_used_at")?,
        created_at: row.get("created_at")?,
    };
    let (window_end, calls) = (row.get::<Time>("window_start")? + RATE_WINDOW, row.get::<u32>("window_calls")?);
    let limited_until = Some(window_end).filter(|end| calls >= endpoint.rate_limit && *end > now());
    Ok(StoredEndpoint {
        endpoint,
        workspace: row.get("workspace_id")?,
        pipeline: row.get("pipeline_id")?,
        digest: row.get("digest")?,
        limited_until,
    })
}

impl Db {
    pub async fn endpoint(&mut self, pipeline: Uuid, key: &str) -> Result<Option<StoredEndpoint>> {
        let (select, keys) =
            ("SELECT * FROM endpoints WHERE pipeline_id = $1 AND (id = $2 OR name = $2)", self.keys.clone());
        self.one(sql!(select, pipeline, id_or_name(key)), |row| stored(row, &keys)).await
    }

    pub async fn endpoint_by_digest(&mut self, digest: &str) -> Result<Option<(StoredEndpoint, PipelineStatus)>> {
        let select =
            "SELECT e.*, p.status FROM endpoints e JOIN pipelines p ON p.id = e.pipeline_id WHERE e.digest = $1";
        let keys = self.keys.clone();
        self.one(sql!(select, digest), |row| Ok((stored(row, &keys)?, row.get("status")?))).await
    }

    pub async fn list_endpoints(
        &mut self,
        pipeline: Uuid,
        query: &ListQuery<NameSort>,
    ) -> Result<Page<SharedEndpoint>> {
        let (listing, keys) =
            (Listing::new("t.*", "endpoints t", "t.name_key").equal("t.pipeline_id", pipeline), self.keys.clone());
        listing.page(self, query, &name_order(query), |row| stored(row, &keys).map(StoredEndpoint::shown)).await
    }
}

impl Tx {
    pub async fn save_endpoint(&mut self, stored: &StoredEndpoint) -> Result<()> {
        let SharedEndpoint { id, name, prefix, expires_at, rate_limit, signature, created_at, .. } = &stored.endpoint;
        let (StoredEndpoint { workspace, pipeline, digest, .. }, sealed) =
            (stored, self.keys.seal_json(*id, signature)?);
        let row = params![
            id,
            workspace,
            pipeline,
            name,
            name.to_lowercase(),
            prefix,
            digest,
            expires_at,
            rate_limit,
            sealed,
            created_at
        ];
        let columns = "workspace_id, pipeline_id, name, name_key, prefix, digest, expires_at, rate_limit, sealed_signature, created_at";
        self.upsert("endpoints", "id", columns, vec![row]).await
    }

    pub async fn count_call(&mut self, endpoint: Uuid) -> Result<()> {
        let count = "UPDATE endpoints SET use_count = use_count + 1, last_used_at = $2,
                         window_calls = CASE WHEN window_start <= $3 THEN 1 ELSE window_calls + 1 END,
                         window_start = CASE WHEN window_start <= $3 THEN $2 ELSE window_start END WHERE id = $1";
        let now = now();
        self.execute(sql!(count, endpoint, now, now - RATE_WINDOW)).await.map(drop)
    }

    pub async fn delete_endpoint(&mut self, id: Uuid) -> Result<()> {
        self.execute(sql!("DELETE FROM endpoints WHERE id = $1", id)).await.map(drop)
    }
}
