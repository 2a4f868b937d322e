//! Notification settings, which are sealed whole, and the outbox.

use chrono::TimeDelta;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::db::sql;
use super::list::{Listing, Order};
use super::value::{Row, json};
use super::{Db, Keys, Result, Tx};
use crate::model::list::{ListQuery, NewestFirst, Page};
use crate::model::notification::{
    Delivery, DeliveryFilter, DeliveryStatus, Event, MailSettings, Notice, Notifications, Target,
};
use crate::model::now;

/// How long a delivery is left to the sender that took it.
pub const DELIVERY_LEASE: TimeDelta = TimeDelta::seconds(30);

fn delivery(row: &Row, keys: &Keys) -> Result<Delivery> {
    let id = row.get("id")?;
    Ok(Delivery {
        id,
        target: Target { channel: row.get("channel")?, url: keys.open_json(id, &row.get::<Vec<u8>>("sealed_url")?)? },
        notice: row.json("notice")?,
        status: row.get("status")?,
        attempts: row.json("attempts")?,
        next_attempt_at: row.optional("due_at")?,
    })
}

impl Db {
    /// `select` gives an `id` and what is `sealed` for it.
    async fn sealed<T: DeserializeOwned + Default>(&mut self, select: &str, key: Uuid) -> Result<T> {
        let keys = self.keys.clone();
        let open = |row: &Row| {
            row.optional::<Vec<u8>>("sealed")?.map(|sealed| keys.open_json(row.get("id")?, &sealed)).transpose()
        };
        Ok(self.one(sql!(select, key), open).await?.flatten().unwrap_or_default())
    }

    pub async fn mail_settings(&mut self, workspace: Uuid) -> Result<MailSettings> {
        self.sealed("SELECT id, sealed_mail AS sealed FROM workspaces WHERE id = $1", workspace).await
    }

    /// Those of the pipeline's workspace.
    pub async fn mail_settings_for(&mut self, pipeline: Uuid) -> Result<MailSettings> {
        self.sealed("SELECT w.id, w.sealed_mail AS sealed FROM workspaces w JOIN pipelines p ON p.workspace_id = w.id WHERE p.id = $1", pipeline).await
    }

    pub async fn notifications(&mut self, pipeline: Uuid) -> Result<Notifications> {
        self.sealed("SELECT id, sealed_notifications AS sealed FROM pipelines WHERE id = $1", pipeline).await
    }

    pub async fn list_deliveries(
        &mut self,
        pipeline: Uuid,
        query: &ListQuery<NewestFirst>,
        filter: &DeliveryFilter,
    ) -> Result<Page<Delivery>> {
        let keys = self.keys.clone();
        Listing::new("*", "deliveries", "lower(notice)")
            .equal("pipeline_id", pipeline)
            .any_of("status", &filter.status)
            .any_of("channel", &filter.channel)
            .any_of("run_id", &filter.run)
            .page(self, query, &[Order::Number("created_at"), Order::Text("id")], |row| delivery(row, &keys))
            .await
    }

    pub async fn due_delivery(&mut self) -> Result<Option<Uuid>> {
        self.one(sql!("SELECT id FROM deliveries WHERE due_at <= $1 ORDER BY due_at LIMIT 1", now()), |row| {
            row.get("id")
        })
        .await
    }
}

impl Tx {
    pub async fn save_mail_settings(&mut self, workspace: Uuid, settings: &MailSettings) -> Result<()> {
        let sealed = self.keys.seal_json(workspace, settings)?;
        self.execute(sql!("UPDATE workspaces SET sealed_mail = $2 WHERE id = $1", workspace, sealed)).await.map(drop)
    }

    pub async fn save_notifications(&mut self, pipeline: Uuid, settings: &Notifications) -> Result<()> {
        let sealed = self.keys.seal_json(pipeline, settings)?;
        self.execute(sql!("UPDATE pipelines SET sealed_notifications = $2 WHERE id = $1", pipeline, sealed))
            .await
            .map(drop)
    }

    /// Puts the notice in the outbox for all who want it. A success that follows a failure becomes a recovery.
    pub async fn notify(&mut self, mut notice: Notice) -> Result<()> {
        let (pipeline, event) = (notice.pipeline_id, notice.event);
        if event != Event::Canceled
            && self.set_failing(pipeline, event.is_failure()).await?
            && event == Event::Succeeded
        {
            notice.event = Event::Recovered;
        }
        let settings = self.notifications(pipeline).await?;
        let insert = "INSERT INTO deliveries (id, pipeline_id, run_id, channel, sealed_url, notice, status, attempts, due_at, created_at)
                      VALUES ($1, $2, $3, $4, $5, $6, $7, '[]', $8, $8)";
        for Target { channel, url } in settings.targets().into_iter().filter(|_| settings.wants(notice.event)) {
            // Many services put their credential in the URL.
            let id = Uuid::now_v7();
            let url = self.keys.seal_json(id, &url)?;
            self.execute(sql!(
                insert,
                id,
                pipeline,
                notice.run_id,
                channel,
                url,
                json(&notice)?,
                DeliveryStatus::Pending,
                now()
            ))
            .await?;
        }
        Ok(())
    }

    /// `None` if another sender was quicker.
    pub async fn take_delivery(&mut self, id: Uuid) -> Result<Option<Delivery>> {
        let take = "UPDATE deliveries SET due_at = $3 WHERE id = $1 AND due_at <= $2 RETURNING *";
        let keys = self.keys.clone();
        self.one(sql!(take, id, now(), now() + DELIVERY_LEASE), |row| delivery(row, &keys)).await
    }

    pub async fn save_delivery(
        &mut self,
        Delivery { id, status, attempts, next_attempt_at, .. }: &Delivery,
    ) -> Result<()> {
        let update = "UPDATE deliveries SET status = $2, attempts = $3, due_at = $4 WHERE id = $1";
        self.execute(sql!(update, id, status, json(attempts)?, next_attempt_at)).await.map(drop)
    }
}
