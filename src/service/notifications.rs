//! Setting up notifications, trying them out, and seeing what became of them.

use futures_util::future::join_all;
use uuid::Uuid;

use super::audit::Subject;
use super::credentials::random_bytes;
use super::pipelines::{find, subject};
use super::{Admin, Caller, Conflict, Error, Integrator, Precondition, Result, Service};
use crate::model::account::ResourceKind;
use crate::model::fault::Fault;
use crate::model::list::{ListQuery, NewestFirst, Page};
use crate::model::notification::{
    Channel, Delivery, DeliveryFilter, Event, MailSettings, Notice, Notifications, Target, TestDelivery, TestReport,
};
use crate::model::signature::{self, STANDARD_SECRET_RULE};
use crate::net::{mail, webhook};
use crate::runner::outbox;

/// Keeps the stored password, which never follows the settings to another server. Returns what is wrong with them.
fn complete_mail(new: &mut MailSettings, stored: Option<MailSettings>) -> Vec<Fault> {
    let mut faults = mail::faults(new);
    if let Some(smtp) = &mut new.smtp {
        let same = stored
            .and_then(|old| old.smtp)
            .filter(|old| (&old.host, old.port(), old.security) == (&smtp.host, smtp.port(), smtp.security));
        smtp.password = smtp.password.take().or(same.filter(|_| smtp.username.is_some()).and_then(|old| old.password));
        let problem = "a username and a password go together, and another server needs the password again";
        faults.extend(
            (smtp.username.is_some() != smtp.password.is_some()).then(|| Fault::new("/smtp/password", problem)),
        );
    }
    faults
}

fn without_secrets(mut settings: Notifications) -> Notifications {
    settings.webhooks.iter_mut().for_each(|hook| hook.secret = None);
    settings.email.iter_mut().for_each(|email| email.settings = email.settings.clone().without_secrets());
    settings
}

fn report(deliveries: Vec<TestDelivery>) -> TestReport {
    TestReport { ok: deliveries.iter().all(|delivery| delivery.error.is_none()), deliveries }
}

impl Service {
    pub async fn mail_settings(&self, caller: &Caller<Admin>) -> Result<MailSettings> {
        Ok(self.store.read().await?.mail_settings(caller.workspace).await?.without_secrets())
    }

    pub async fn set_mail_settings(&self, caller: &Caller<Admin>, mut new: MailSettings) -> Result<MailSettings> {
        let mut tx = self.edit(caller).await?;
        Error::unless_empty(complete_mail(&mut new, Some(tx.mail_settings(caller.workspace).await?)))?;
        tx.save_mail_settings(caller.workspace, &new).await?;
        let name =
            tx.workspace(caller.workspace, caller.role).await?.map(|workspace| workspace.name).unwrap_or_default();
        caller
            .commit(tx, Subject(ResourceKind::Workspace, caller.workspace, &name), "mail_settings_changed", None)
            .await?;
        Ok(new.without_secrets())
    }

    pub async fn test_mail_settings(&self, caller: &Caller<Admin>) -> Result<TestReport> {
        let settings = self.store.read().await?.mail_settings(caller.workspace).await?;
        let words = Notice::new(Event::Test, Uuid::nil(), "This workspace").in_words();
        let error = outbox::in_time(mail::send(&settings, Uuid::now_v7(), words)).await.err();
        Ok(report(vec![TestDelivery { target: Target { channel: Channel::Email, url: None }, error }]))
    }

    pub async fn notifications(&self, caller: &Caller<Integrator>, key: &str) -> Result<Notifications> {
        let mut db = self.store.read().await?;
        let pipeline = find(&mut db, caller, key).await?;
        Ok(without_secrets(db.notifications(pipeline.summary.id).await?))
    }

    /// The answer has the secrets that were made just now, and no others.
    pub async fn set_notifications(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        mut new: Notifications,
    ) -> Result<Notifications> {
        let (mut tx, pipeline) = self.edit_pipeline(caller, key, Precondition::None).await?;
        let (old, mut shown, mut faults) =
            (tx.notifications(pipeline.summary.id).await?, without_secrets(new.clone()), Vec::new());
        if let Some(email) = &mut new.email {
            faults.extend(
                complete_mail(&mut email.settings, old.email.map(|old| old.settings))
                    .into_iter()
                    .map(|fault| fault.under("/email")),
            );
            let whole = email.settings.clone().or(tx.mail_settings(caller.workspace).await?);
            let lacking = [("smtp", whole.smtp.is_none()), ("to", whole.to.is_empty())]
                .into_iter()
                .filter(|(_, lacks)| *lacks && email.enabled);
            faults.extend(lacking.map(|(field, _)| {
                Fault::new(format!("/email/{field}"), "give it here, or in the workspace's settings")
            }));
        }
        for (index, hook) in new.webhooks.iter_mut().enumerate() {
            let mut refuse =
                |field: &str, problem: String| faults.push(Fault::new(format!("/webhooks/{index}/{field}"), problem));
            let is_repeat = shown.webhooks[..index].iter().any(|earlier| earlier.url == hook.url);
            let problem =
                webhook::check_url(&hook.url).err().or(is_repeat.then(|| "an earlier webhook has this URL too".into()));
            problem.into_iter().for_each(|problem| refuse("url", problem));
            match hook.secret.take().or_else(|| old.webhooks.iter().find(|old| old.url == hook.url)?.secret.clone()) {
                Some(secret) if signature::standard_key(&secret).is_none() => {
                    refuse("secret", STANDARD_SECRET_RULE.into())
                }
                secret @ Some(_) => hook.secret = secret,
                None => {
                    hook.secret =
                        Some(shown.webhooks[index].secret.insert(signature::standard_secret(random_bytes()?)).clone())
                }
            }
        }
        Error::unless_empty(faults)?;
        tx.save_notifications(pipeline.summary.id, &new).await?;
        caller.commit(tx, subject(&pipeline.summary), "notifications_changed", None).await?;
        Ok(shown)
    }

    /// Sends to each target once, at once, whatever `on` says.
    pub async fn test_notifications(&self, caller: &Caller<Integrator>, key: &str) -> Result<TestReport> {
        let mut db = self.store.read().await?;
        let pipeline = find(&mut db, caller, key).await?.summary;
        let (targets, notice) =
            (db.notifications(pipeline.id).await?.targets(), Notice::new(Event::Test, pipeline.id, &pipeline.name));
        drop(db);
        if targets.is_empty() {
            return Err(Conflict::WrongStatus("the pipeline has no email or webhook to send to".into()).into());
        }
        let send = async |target: Target| {
            Ok(TestDelivery { error: outbox::send(&self.store, Uuid::now_v7(), &target, &notice).await?.err(), target })
        };
        join_all(targets.into_iter().map(send)).await.into_iter().collect::<Result<_>>().map(report)
    }

    pub async fn list_deliveries(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        query: &ListQuery<NewestFirst>,
        filter: &DeliveryFilter,
    ) -> Result<Page<Delivery>> {
        let mut db = self.store.read().await?;
        let pipeline = find(&mut db, caller, key).await?;
        Ok(db.list_deliveries(pipeline.summary.id, query, filter).await?)
    }
}
