//! A ticket is the caller's own bearer token, sealed for one path and a short time. So it ends with that token.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use uuid::Uuid;

use super::{Caller, Error, Result, Service, Viewer};
use crate::model::account::{NewTicket, Ticket};
use crate::model::now;

const LIFETIME_SECONDS: u32 = 60;
/// No sealed record has this owner.
const OWNER: Uuid = Uuid::nil();

impl Service {
    pub fn issue_ticket(&self, _caller: &Caller<Viewer>, bearer: &str, new: NewTicket) -> Result<Ticket> {
        let content = serde_json::json!((bearer, new.path, now().timestamp() + i64::from(LIFETIME_SECONDS)));
        let sealed = self.store.keys().seal(OWNER, content.to_string().as_bytes());
        let sealed = sealed.ok_or_else(|| Error::Internal("a ticket can't be sealed".into()))?;
        Ok(Ticket { ticket: BASE64_URL_SAFE_NO_PAD.encode(sealed), expires_in: LIFETIME_SECONDS })
    }

    /// Returns the bearer token.
    pub fn redeem_ticket(&self, ticket: &str, path: &str) -> Result<String> {
        let opened =
            BASE64_URL_SAFE_NO_PAD.decode(ticket).ok().and_then(|sealed| self.store.keys().open(OWNER, &sealed));
        let content = opened.and_then(|plain| serde_json::from_slice::<(String, String, i64)>(&plain).ok());
        let (bearer, ..) = content
            .filter(|(_, own, expiry)| own == path && now().timestamp() <= *expiry)
            .ok_or(Error::InvalidToken)?;
        Ok(bearer)
    }
}
