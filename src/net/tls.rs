use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use secrecy::{ExposeSecret, SecretString};

use crate::model::connection::{Tls, TlsMode};
use crate::model::fault::Fault;

/// Builds a client from the connection's own PEM text. Nothing comes from the machine's files or environment.
pub fn client_config(tls: &Tls, client_key: Option<&SecretString>) -> Result<ClientConfig, Fault> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier = Verifier {
        roots: roots(tls)?,
        check_name: tls.mode == TlsMode::VerifyFull,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Fault::new("/tls", error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let (Some(certificate), Some(key)) = (&tls.client_certificate, client_key) else {
        return Ok(builder.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_slice(key.expose_secret().as_bytes())
        .map_err(|_| Fault::new("/tls/client_key", "expected a private key as PEM text, without a passphrase"))?;
    builder
        .with_client_auth_cert(certificates(certificate, "/tls/client_certificate")?, key)
        .map_err(|error| Fault::new("/tls/client_key", format!("the key and the certificate can't be used: {error}")))
}

/// The authorities to check against. One that the user gave is always checked.
fn roots(tls: &Tls) -> Result<Option<RootCertStore>, Fault> {
    let pointer = "/tls/ca_certificate";
    let Some(pem) = &tls.ca_certificate else {
        let public = || RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
        return Ok((tls.mode >= TlsMode::VerifyCa).then(public));
    };
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem, pointer)? {
        roots.add(certificate).map_err(|error| Fault::new(pointer, error.to_string()))?;
    }
    Ok(Some(roots))
}

pub(super) fn certificates(pem: &str, pointer: &str) -> Result<Vec<CertificateDer<'static>>, Fault> {
    // These fields are shown to viewers, so a key pasted beside its certificate would leak.
    if pem.contains("PRIVATE KEY-----") {
        return Err(Fault::new(pointer, "this holds a private key too; keys go in `client_key` only"));
    }
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(Fault::new(pointer, "expected the PEM text of a certificate, not a path")),
    }
}

/// Checks as much as the mode asks for.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(end_entity)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, self.algorithms.all)?;
            if self.check_name {
                verify_server_name(&certificate, server_name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
