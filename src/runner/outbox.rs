//! Delivers notifications, each at least once.

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use tokio::sync::{Notify, Semaphore};
use uuid::Uuid;

use crate::model::notification::{Delivery, DeliveryAttempt, DeliveryStatus, Notice, Target};
use crate::model::now;
use crate::net::{mail, webhook};
use crate::store::{self, Store};

const SENDERS: usize = 32;
/// Less than a delivery's lease.
const PATIENCE: Duration = Duration::from_secs(20);
/// Between the attempts, which span about a day.
const PAUSES_SECONDS: [i64; 10] = [2, 10, 30, 120, 600, 1800, 3600, 10_800, 21_600, 43_200];

pub async fn in_time(sending: impl Future<Output = Result<(), String>>) -> Result<(), String> {
    tokio::time::timeout(PATIENCE, sending).await.map_err(|_| format!("no answer in {} seconds", PATIENCE.as_secs()))?
}

/// The settings are read for each attempt, so that mending them also mends what is pending.
pub async fn send(store: &Store, id: Uuid, target: &Target, notice: &Notice) -> store::Result<Result<(), String>> {
    let mut db = store.read().await?;
    let (settings, shared) =
        (db.notifications(notice.pipeline_id).await?, db.mail_settings_for(notice.pipeline_id).await?);
    drop(db);
    let sending = async {
        let gone = "the pipeline no longer sends there";
        match &target.url {
            Some(url) => {
                webhook::send(settings.webhooks.iter().find(|hook| hook.url == *url).ok_or(gone)?, id, notice).await
            }
            None => {
                mail::send(
                    &settings.email.filter(|email| email.enabled).ok_or(gone)?.settings.or(shared),
                    id,
                    notice.in_words(),
                )
                .await
            }
        }
    };
    Ok(in_time(sending).await)
}

async fn attempt(store: &Store, mut delivery: Delivery) -> store::Result<()> {
    let error = send(store, delivery.id, &delivery.target, &delivery.notice).await?.err();
    let pause = PAUSES_SECONDS.get(delivery.attempts.len()).filter(|_| error.is_some());
    delivery.next_attempt_at = pause.map(|seconds| now() + TimeDelta::seconds(*seconds));
    delivery.status = match (&error, pause) {
        (None, _) => DeliveryStatus::Delivered,
        (Some(_), Some(_)) => DeliveryStatus::Pending,
        (Some(_), None) => DeliveryStatus::Failed,
    };
    delivery.attempts.push(DeliveryAttempt { at: now(), error });
    let mut tx = store.write().await?;
    tx.save_delivery(&delivery).await?;
    tx.commit().await
}

async fn take(store: &Store) -> store::Result<Option<Delivery>> {
    loop {
        let Some(id) = store.read().await?.due_delivery().await? else { return Ok(None) };
        let mut tx = store.write().await?;
        if let Some(delivery) = tx.take_delivery(id).await? {
            return tx.commit().await.map(|()| Some(delivery));
        }
    }
}

/// Never returns. What a stop cuts short is sent again when its lease has run out.
pub async fn deliver(store: Store, wake: &Notify) {
    let senders = Arc::new(Semaphore::new(SENDERS));
    while let Ok(sender) = senders.clone().acquire_owned().await {
        let taken = take(&store).await.inspect_err(|error| tracing::error!(%error, "the outbox can't be read"));
        let (Ok(Some(delivery)), store) = (taken, store.clone()) else {
            wake.notified().await;
            continue;
        };
        tokio::spawn(async move {
            if let Err(error) = attempt(&store, delivery).await {
                tracing::warn!(%error, "an attempt at a notification could not be recorded");
            }
            drop(sender);
        });
    }
}
