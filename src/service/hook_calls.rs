//! A call of a shared endpoint. Once it is answered with a run, that run is on disk.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use uuid::Uuid;

use super::credentials::digest;
use super::runs::{Cause, Startable, earlier_run};
use super::{Conflict, Error, Result, Service};
use crate::model::account::{Actor, ActorKind};
use crate::model::hook::HookRun;
use crate::model::now;
use crate::model::pipeline::PipelineStatus;
use crate::model::run::{NewRun, Trigger, Wait};
use crate::store::{Db, Payload, StoredEndpoint};

/// No sealed record has this owner, and no ticket.
const RECEIPT_OWNER: Uuid = Uuid::max();

pub struct HookCall {
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    pub variables: NewRun,
    pub body: Vec<u8>,
}

async fn open_endpoint(db: &mut Db, token: &str) -> Result<StoredEndpoint> {
    match db.endpoint_by_digest(&digest(token)).await?.ok_or(Error::NoHook)? {
        (stored, _) if stored.endpoint.expires_at.is_some_and(|expiry| expiry <= now()) => Err(Error::Expired),
        (_, PipelineStatus::Draft) => {
            Err(Conflict::WrongStatus("the pipeline is a draft; its endpoints work once it is published".into()).into())
        }
        (_, PipelineStatus::Paused) => Err(Error::Paused),
        (StoredEndpoint { limited_until: Some(time), .. }, _) => {
            let seconds = (time - now()).num_milliseconds().max(1).unsigned_abs().div_ceil(1000);
            Err(Error::Throttled { reason: "the endpoint has had its calls for this minute", seconds })
        }
        (stored, PipelineStatus::Active) => Ok(stored),
    }
}

impl Service {
    /// `read` takes in the body, and is not awaited for a call that is refused anyway. `status_url` is only a path.
    pub async fn call_hook<E: From<Error>>(
        &self,
        token: &str,
        read: impl Future<Output = Result<HookCall, E>>,
        wait: Wait,
    ) -> Result<HookRun, E> {
        let stored = open_endpoint(&mut self.store.read().await.map_err(Error::from)?, token).await?;
        let (workspace, run) = (stored.workspace, self.accept(token, stored, read.await?).await?);
        let receipt = self.store.keys().seal(RECEIPT_OWNER, [workspace, run].map(Uuid::into_bytes).as_flattened());
        Ok(self.hook_run(&BASE64_URL_SAFE_NO_PAD.encode(receipt.unwrap_or_default()), wait).await?)
    }

    async fn accept(&self, token: &str, stored: StoredEndpoint, call: HookCall) -> Result<Uuid> {
        let (StoredEndpoint { endpoint, workspace, pipeline, .. }, HookCall { headers, variables, body }) =
            (stored, call);
        let header = |name: &str| headers.get(&name.to_lowercase()).map(String::as_str);
        endpoint.signature.verify(header, &body, now()).map_err(Error::BadSignature)?;
        let idempotency_key =
            endpoint.signature.delivery_id(header).map(|id| format!("{}/{}", endpoint.id, digest(id)));

        let mut tx = self.store.write().await?;
        let pipeline = tx.lock_pipeline(workspace, &pipeline.to_string()).await?.ok_or(Error::NoHook)?;
        if let Some(run) = earlier_run(&mut tx, idempotency_key.as_deref()).await? {
            return Ok(run);
        }
        // It may have been paused, revoked or used up while the body came in.
        open_endpoint(&mut tx, token).await?;
        let by = &Actor { kind: ActorKind::Endpoint, id: endpoint.id, name: endpoint.name };
        let startable = Startable::of_pipeline(&mut tx, workspace, &pipeline).await?;
        let started =
            startable.start(&mut tx, &variables, Cause { trigger: Trigger::Webhook, by, idempotency_key }).await;
        let run = started.map_err(|error| error.repointed(|fault| fault.inside("/variables", "")))?;
        if !body.is_empty() {
            tx.save_payload(run, &Payload { content_type: header("content-type").map(str::to_owned), body }).await?;
        }
        tx.count_call(endpoint.id).await?;
        tx.commit().await?;
        self.runner.wake();
        Ok(run)
    }

    /// A receipt names one run, and outlives the token that started it.
    pub async fn hook_run(&self, receipt: &str, wait: Wait) -> Result<HookRun> {
        let ids = BASE64_URL_SAFE_NO_PAD
            .decode(receipt)
            .ok()
            .and_then(|sealed| self.store.keys().open(RECEIPT_OWNER, &sealed));
        let (&[workspace, run], []) = ids.as_deref().unwrap_or_default().as_chunks() else { return Err(Error::NoHook) };
        let run =
            self.await_end(Uuid::from_bytes(workspace), Uuid::from_bytes(run), wait).await?.ok_or(Error::NoHook)?;
        let (status_url, status, counts) = (format!("/hooks/runs/{receipt}"), run.status, run.counts);
        Ok(HookRun {
            run_id: run.id,
            status_url,
            status,
            queued_at: run.queued_at,
            finished_at: run.finished_at,
            counts,
        })
    }
}
