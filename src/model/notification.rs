//! Who is told of a pipeline's runs, and what they are told.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::secret::Secret;
use super::word_enum;

word_enum! {
    /// `starttls` insists on the upgrade, and `tls` encrypts from the start. Both check the certificate.
    #[derive(Default)]
    pub enum SmtpSecurity { #[default] Starttls, Tls, None }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Smtp {
    #[schema(min_length = 1, max_length = 255, example = "smtp.example.com")]
    pub host: String,
    /// By default 587 for `starttls`, 465 for `tls` and 25 for `none`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 65535)]
    pub port: Option<u16>,
    #[serde(default)]
    pub security: SmtpSecurity,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 4096)]
    pub username: Option<String>,
    /// Never shown. If it is left out, the stored one stays, unless the host, the port or the security changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Secret>,
    /// An authority to trust beside the public ones, as PEM text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_certificate: Option<String>,
    #[schema(max_length = 512, example = "Acequia <acequia@example.com>")]
    pub from: String,
}

impl Smtp {
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(match self.security {
            SmtpSecurity::Starttls => 587,
            SmtpSecurity::Tls => 465,
            SmtpSecurity::None => 25,
        })
    }
}

/// A workspace's mail settings, or those with which a pipeline overrides them.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct MailSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub smtp: Option<Smtp>,
    #[serde(default)]
    #[schema(max_items = 50, example = json!(["data-team@example.com"]))]
    pub to: Vec<String>,
}

impl MailSettings {
    pub fn or(self, workspace: Self) -> Self {
        Self { smtp: self.smtp.or(workspace.smtp), to: if self.to.is_empty() { workspace.to } else { self.to } }
    }

    pub fn without_secrets(mut self) -> Self {
        self.smtp.iter_mut().for_each(|smtp| smtp.password = None);
        self
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct EmailChannel {
    #[serde(default = "super::yes")]
    #[schema(default = true)]
    pub enabled: bool,
    /// What is left out is the workspace's.
    #[serde(flatten)]
    pub settings: MailSettings,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Webhook {
    #[schema(max_length = 4096, example = "https://ops.example.com/acequia")]
    pub url: String,
    /// For Standard Webhooks. If it is left out, the URL's stored one stays, or else one is made and shown once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

word_enum! {
    /// `recovery` is the first success after a failure.
    pub enum Occasion { Always, Failure, Recovery }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Notifications {
    #[serde(default = "on_failure")]
    #[schema(min_items = 1, max_items = 3, default = json!(["failure"]))]
    pub on: Vec<Occasion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<EmailChannel>,
    #[serde(default)]
    #[schema(max_items = 10)]
    pub webhooks: Vec<Webhook>,
}

fn on_failure() -> Vec<Occasion> {
    vec![Occasion::Failure]
}

impl Default for Notifications {
    fn default() -> Self {
        Self { on: on_failure(), email: None, webhooks: Vec::new() }
    }
}

impl Notifications {
    pub fn wants(&self, event: Event) -> bool {
        self.on.iter().any(|occasion| match occasion {
            Occasion::Always => true,
            Occasion::Failure => event.is_failure(),
            Occasion::Recovery => event == Event::Recovered,
        })
    }

    pub fn targets(&self) -> Vec<Target> {
        let email =
            self.email.iter().filter(|email| email.enabled).map(|_| Target { channel: Channel::Email, url: None });
        email
            .chain(self.webhooks.iter().map(|hook| Target { channel: Channel::Webhook, url: Some(hook.url.clone()) }))
            .collect()
    }
}

word_enum! {
    /// `skipped` is a time of the schedule that started no run.
    pub enum Event { Succeeded, Recovered, Failed, Canceled, Skipped, Test }
}

impl Event {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Skipped)
    }
}

/// The body of an outgoing webhook.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Notice {
    pub event: Event,
    pub timestamp: DateTime<Utc>,
    pub pipeline_id: Uuid,
    pub pipeline: String,
    /// For `skipped`, the run that was in the way.
    #[schema(required)]
    pub run_id: Option<Uuid>,
    /// The first that failed.
    #[schema(required)]
    pub step: Option<String>,
    /// The first of that step's that failed.
    #[schema(required)]
    pub stream: Option<String>,
    #[schema(required)]
    pub error: Option<String>,
}

impl Notice {
    pub fn new(event: Event, pipeline_id: Uuid, pipeline: &str) -> Self {
        let (timestamp, pipeline) = (super::now(), pipeline.to_owned());
        Self { event, timestamp, pipeline_id, pipeline, run_id: None, step: None, stream: None, error: None }
    }

    /// The subject and the body of a mail.
    pub fn in_words(&self) -> (String, String) {
        let happened = match self.event {
            Event::Succeeded => "succeeded",
            Event::Recovered => "succeeds again",
            Event::Failed => "failed",
            Event::Canceled => "was canceled",
            Event::Skipped => "skipped a scheduled run",
            Event::Test => "can send notifications",
        };
        let (headline, run) = (format!("{} {happened}", self.pipeline), self.run_id.map(|id| id.to_string()));
        let time = Some(self.timestamp.format("%Y-%m-%d %H:%M:%S UTC").to_string());
        let facts =
            [("Time", &time), ("Run", &run), ("Step", &self.step), ("Stream", &self.stream), ("Error", &self.error)];
        let facts: String =
            facts.iter().filter_map(|(label, fact)| Some(format!("{label}: {}\n", fact.as_ref()?))).collect();
        (format!("[Acequia] {headline}"), format!("{headline}.\n\n{facts}"))
    }
}

word_enum! {
    pub enum Channel { Email, Webhook }
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Target {
    pub channel: Channel,
    /// Of a webhook.
    #[schema(required)]
    pub url: Option<String>,
}

word_enum! {
    /// A `failed` one has had all its attempts.
    pub enum DeliveryStatus { Pending, Delivered, Failed }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DeliveryAttempt {
    pub at: DateTime<Utc>,
    /// Null where it got through.
    #[schema(required)]
    pub error: Option<String>,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Delivery {
    /// The same in each attempt, as `webhook-id` or in the mail's `Message-ID`.
    pub id: Uuid,
    #[serde(flatten)]
    pub target: Target,
    pub notice: Notice,
    pub status: DeliveryStatus,
    pub attempts: Vec<DeliveryAttempt>,
    #[schema(required)]
    pub next_attempt_at: Option<DateTime<Utc>>,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DeliveryFilter {
    #[serde(default)]
    pub status: Vec<DeliveryStatus>,
    #[serde(default)]
    pub channel: Vec<Channel>,
    /// A run's id.
    #[serde(default)]
    pub run: Vec<Uuid>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TestDelivery {
    #[serde(flatten)]
    pub target: Target,
    /// Null where it got through.
    #[schema(required)]
    pub error: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TestReport {
    /// Whether every one got through.
    pub ok: bool,
    pub deliveries: Vec<TestDelivery>,
}
