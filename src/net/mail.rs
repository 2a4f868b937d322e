//! Sends one plain-text mail over SMTP.

use std::time::Duration;

use lettre::message::header::ContentType;
use lettre::message::{Mailbox, Message};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Tokio1Executor};
use uuid::Uuid;

use crate::model::fault::Fault;
use crate::model::notification::{MailSettings, Smtp, SmtpSecurity};

const PATIENCE: Duration = Duration::from_secs(10);

fn mailbox(text: &str, pointer: &str) -> Result<Mailbox, Fault> {
    text.trim()
        .parse()
        .map_err(|_| Fault::new(pointer, "it must be one address, as `a@example.com` or `Name <a@example.com>`"))
}

fn tls(smtp: &Smtp) -> Result<Tls, Fault> {
    let mut parameters = TlsParameters::builder(smtp.host.clone());
    let pointer = "/smtp/ca_certificate";
    let trusted = smtp.ca_certificate.as_ref().map(|pem| super::tls::certificates(pem, pointer)).transpose()?;
    for certificate in trusted.unwrap_or_default() {
        let certificate =
            Certificate::from_der(certificate.to_vec()).map_err(|error| Fault::new(pointer, error.to_string()))?;
        parameters = parameters.add_root_certificate(certificate);
    }
    let parameters = || parameters.build_rustls().map_err(|error| Fault::new("/smtp", error.to_string()));
    Ok(match smtp.security {
        SmtpSecurity::Starttls => Tls::Required(parameters()?),
        SmtpSecurity::Tls => Tls::Wrapper(parameters()?),
        SmtpSecurity::None if smtp.ca_certificate.is_some() => {
            return Err(Fault::new(pointer, "it needs `starttls` or `tls`"));
        }
        SmtpSecurity::None => Tls::None,
    })
}

/// Finds what is wrong with the settings without reaching the server.
pub fn faults(settings: &MailSettings) -> Vec<Fault> {
    let mut faults: Vec<_> =
        settings.to.iter().zip(0..).filter_map(|(to, index)| mailbox(to, &format!("/to/{index}")).err()).collect();
    if let Some(smtp) = &settings.smtp {
        let is_host = url::Host::parse(&smtp.host).is_ok() || smtp.host.parse::<std::net::IpAddr>().is_ok();
        let host = super::check_literal(&smtp.host).err().map(|error| error.to_string());
        let host = host.or((!is_host).then(|| "it must be a host alone, without a scheme or a port".into()));
        faults.extend(host.map(|problem| Fault::new("/smtp/host", problem)));
        faults.extend([mailbox(&smtp.from, "/smtp/from").err(), tls(smtp).err()].into_iter().flatten());
    }
    faults
}

/// `id` makes each attempt the same message.
pub async fn send(settings: &MailSettings, id: Uuid, (subject, body): (String, String)) -> Result<(), String> {
    let smtp = settings.smtp.as_ref().ok_or("no SMTP server is set")?;
    settings.to.first().ok_or("there is no recipient")?;
    let from = mailbox(&smtp.from, "").map_err(|fault| fault.detail)?;
    let mut message =
        Message::builder().message_id(Some(format!("<{id}@{}>", from.email.domain()))).from(from).subject(subject);
    for to in &settings.to {
        message = message.to(mailbox(to, "").map_err(|fault| fault.detail)?);
    }
    let message = message.header(ContentType::TEXT_PLAIN).body(body).map_err(|error| error.to_string())?;

    let (tls, mut failure) = (tls(smtp).map_err(|fault| fault.detail)?, String::new());
    // The mailer gets an address that has been checked, and only TLS sees the name.
    for address in super::resolve(&smtp.host, smtp.port(), PATIENCE).await.map_err(|error| error.to_string())? {
        let mut transport = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(address.ip().to_string());
        transport = transport.port(smtp.port()).tls(tls.clone()).timeout(Some(PATIENCE));
        if let Some((username, password)) = smtp.username.clone().zip(smtp.password.clone()) {
            transport = transport.credentials(Credentials::new(username, password.0));
        }
        match transport.build::<Tokio1Executor>().send(message.clone()).await {
            Ok(_) => return Ok(()),
            Err(error) if error.status().is_some() => return Err(error.to_string()),
            Err(error) => failure = format!("{failure}{address}: {error}; "),
        }
    }
    Err(failure.trim_end_matches("; ").to_owned())
}
