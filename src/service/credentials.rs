//! Access tokens, and the random secrets that are stored only as digests.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Error, Result};
use crate::model::now;
use crate::store::{Keys, Session};

pub(super) fn random_bytes<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(|error| Error::Internal(error.to_string()))
}

pub(super) fn random_text<const BYTES: usize>() -> Result<String> {
    random_bytes::<BYTES>().map(|bytes| BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// A fast hash is enough for a secret that is random.
pub(super) fn digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

/// The role is not in the token. It is looked up on each request, so that a change takes effect at once.
#[derive(Serialize, Deserialize)]
struct Claims {
    sub: Uuid,
    sid: Uuid,
    workspace: Uuid,
    jti: Uuid,
    iat: i64,
    exp: i64,
}

pub(super) struct AccessTokens {
    encoding: EncodingKey,
    decoding: DecodingKey,
    validation: Validation,
    pub lifetime_seconds: u32,
}

impl AccessTokens {
    pub fn new(keys: &Keys, lifetime_seconds: u32) -> jsonwebtoken::errors::Result<Self> {
        let (secret, mut validation) = (keys.signing.expose_secret(), Validation::new(Algorithm::HS256));
        validation.leeway = 0;
        Ok(Self {
            encoding: EncodingKey::from_secret(secret)?,
            decoding: DecodingKey::from_secret(secret)?,
            validation,
            lifetime_seconds,
        })
    }

    pub fn issue(&self, Session { id, user, workspace }: Session) -> Result<String> {
        let iat = now().timestamp();
        let claims = Claims {
            sub: user,
            sid: id,
            workspace,
            jti: Uuid::now_v7(),
            iat,
            exp: iat + i64::from(self.lifetime_seconds),
        };
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.encoding)
            .map_err(|error| Error::Internal(error.to_string()))
    }

    pub fn read(&self, token: &str) -> Result<Session> {
        let claims: Claims =
            jsonwebtoken::decode(token, &self.decoding, &self.validation).map_err(|_| Error::InvalidToken)?.claims;
        Ok(Session { id: claims.sid, user: claims.sub, workspace: claims.workspace })
    }
}
