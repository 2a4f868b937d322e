//! What is derived from the service's secret key.

use chacha20poly1305::aead::{Aead, Generate, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use hkdf::Hkdf;
use secrecy::{ExposeSecret, SecretBox, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::Sha256;
use uuid::Uuid;

use super::value::json;
use super::{Error, Result};

const NONCE_BYTES: usize = 24;

pub struct Keys {
    cipher: XChaCha20Poly1305,
    /// Signs access tokens.
    pub signing: SecretBox<[u8; 32]>,
    /// Recognizes the key without revealing it.
    pub(super) fingerprint: String,
}

impl Keys {
    pub fn derive(secret: &SecretString) -> Self {
        let master = Hkdf::<Sha256>::new(Some(b"acequia"), secret.expose_secret().as_bytes());
        let derive = |purpose: &str| {
            let mut key = [0; 32];
            master.expand(purpose.as_bytes(), &mut key).expect("one block is always a valid length");
            key
        };
        Self {
            cipher: XChaCha20Poly1305::new(&derive("seal").into()),
            signing: SecretBox::new(Box::new(derive("sign"))),
            fingerprint: hex::encode(derive("fingerprint")),
        }
    }

    /// The result opens only for the same owner, so it can't be moved to another row.
    pub fn seal(&self, owner: Uuid, plain: &[u8]) -> Option<Vec<u8>> {
        let nonce = XNonce::generate();
        let sealed = self.cipher.encrypt(&nonce, Payload { msg: plain, aad: owner.as_bytes() }).ok()?;
        Some([nonce.as_slice(), &sealed].concat())
    }

    pub(super) fn seal_json(&self, owner: Uuid, record: &impl Serialize) -> Result<Vec<u8>> {
        self.seal(owner, json(record)?.as_bytes()).ok_or_else(|| Error::Unreadable("secret".into()))
    }

    pub(super) fn open_json<T: DeserializeOwned>(&self, owner: Uuid, sealed: &[u8]) -> Result<T> {
        let record = self.open(owner, sealed).and_then(|plain| serde_json::from_slice(&plain).ok());
        record.ok_or_else(|| Error::Unreadable("secret".into()))
    }

    pub fn open(&self, owner: Uuid, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        self.cipher.decrypt(&(*nonce).into(), Payload { msg: sealed, aad: owner.as_bytes() }).ok()
    }
}
