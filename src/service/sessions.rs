//! Signing in and out, and telling who a request is from.

use chrono::TimeDelta;
use secrecy::ExposeSecret;
use uuid::Uuid;

use super::api_keys::KEY_PREFIX;
use super::credentials::{digest, random_text};
use super::{Caller, Error, Principal, Result, Service, Viewer};
use crate::model::account::{Actor, ActorKind, Login, Logout, Me, PasswordChange, Refresh, Tokens, Workspace};
use crate::model::fault::Fault;
use crate::model::name::normal_email;
use crate::model::now;
use crate::store::{Session, Tx, User};

/// A session ends when it has not been refreshed for this long.
const SESSION_LIFETIME: TimeDelta = TimeDelta::days(30);

/// Where a request comes from.
#[derive(Debug, Clone)]
pub struct Origin {
    pub address: String,
    pub request_id: String,
}

impl Origin {
    pub(super) fn principal(&self, user: &User, workspace: &Workspace, session: Option<Uuid>) -> Principal {
        let actor = Actor { kind: ActorKind::User, id: user.id, name: user.email.clone() };
        Principal {
            session,
            request_id: Some(self.request_id.clone()),
            ..Principal::new(actor, workspace.id, workspace.role)
        }
    }
}

async fn chosen_workspace(tx: &mut Tx, user: Uuid, key: Option<&str>) -> Result<Workspace> {
    let workspace = match key {
        Some(key) => tx.joined_workspace(user, key).await?,
        None => tx.workspaces_of(user).await?.into_iter().next(),
    };
    workspace.ok_or_else(|| Error::Forbidden("the user is not a member of that workspace".into()))
}

impl Service {
    pub async fn authenticate(&self, bearer: &str, origin: &Origin) -> Result<Principal> {
        let request_id = Some(origin.request_id.clone());
        if bearer.starts_with(KEY_PREFIX) {
            return Ok(Principal { request_id, ..self.key_principal(bearer).await? });
        }
        let session = self.access_tokens.read(bearer)?;
        let holder = self.store.read().await?.holder(session).await?.ok_or(Error::InvalidToken)?;
        let actor = Actor { kind: ActorKind::User, id: session.user, name: holder.email };
        Ok(Principal { session: Some(session.id), request_id, ..Principal::new(actor, session.workspace, holder.role) })
    }

    pub async fn login(&self, login: Login, origin: &Origin) -> Result<Tokens> {
        let user = self.accounts.verify(&normal_email(&login.email), &login.password, origin).await?;
        let mut tx = self.store.write().await?;
        let workspace = chosen_workspace(&mut tx, user.id, login.workspace.as_deref()).await?;
        tx.forget_sign_in_failures(&user.email, Some(&origin.address)).await?;
        let session = Session { id: Uuid::now_v7(), user: user.id, workspace: workspace.id };
        let tokens = self.issue(&mut tx, session).await?;
        let principal = origin.principal(&user, &workspace, Some(session.id));
        principal.commit(tx, principal.account(), "signed_in", Some(format!("from {}", origin.address))).await?;
        Ok(tokens)
    }

    pub async fn refresh(&self, refresh: Refresh) -> Result<Tokens> {
        let digest = digest(refresh.refresh_token.expose_secret());
        let mut tx = self.store.write().await?;
        let mut session = tx.session_of(&digest).await?.ok_or(Error::InvalidToken)?;
        // A second use means that two parties hold the token, and there is no telling which is the thief.
        if !tx.use_refresh_token(&digest).await? {
            tx.end_session(session.id).await?;
            tx.commit().await?;
            return Err(Error::InvalidToken);
        }
        if let Some(key) = &refresh.workspace {
            session.workspace = chosen_workspace(&mut tx, session.user, Some(key)).await?.id;
        }
        let tokens = self.issue(&mut tx, session).await?;
        tx.commit().await?;
        Ok(tokens)
    }

    async fn issue(&self, tx: &mut Tx, session: Session) -> Result<Tokens> {
        let refresh_token = random_text::<32>()?;
        tx.save_session(session, &digest(&refresh_token), now() + SESSION_LIFETIME).await?;
        Ok(Tokens {
            access_token: self.access_tokens.issue(session)?,
            refresh_token,
            token_type: "Bearer",
            expires_in: self.access_tokens.lifetime_seconds,
            workspace_id: session.workspace,
        })
    }

    pub async fn logout(&self, caller: &Caller<Viewer>, logout: Logout) -> Result<()> {
        let user = caller.user()?;
        let mut tx = self.store.write().await?;
        let other = match &logout.refresh_token {
            Some(token) => tx.session_of(&digest(token.expose_secret())).await?.filter(|session| session.user == user),
            None => None,
        };
        for session in caller.session.into_iter().chain(other.map(|session| session.id)) {
            tx.end_session(session).await?;
        }
        if logout.everywhere {
            tx.end_sessions_of(user).await?;
        }
        caller.commit(tx, caller.account(), "signed_out", None).await
    }

    /// Ends every session of the user, and starts a new one.
    pub async fn change_password(
        &self,
        caller: &Caller<Viewer>,
        change: PasswordChange,
        origin: &Origin,
    ) -> Result<Tokens> {
        let user = caller.user()?;
        self.accounts.verify(&caller.actor.name, &change.current_password, origin).await.map_err(
            |error| match error {
                Error::WrongCredentials => Fault::new("/current_password", "this is not the current password").into(),
                other => other,
            },
        )?;
        let hash = self.accounts.hash(&change.new_password).await?;
        let mut tx = self.store.write().await?;
        tx.set_password(user, &hash).await?;
        tx.end_sessions_of(user).await?;
        let tokens = self.issue(&mut tx, Session { id: Uuid::now_v7(), user, workspace: caller.workspace }).await?;
        caller.commit(tx, caller.account(), "password_changed", None).await?;
        Ok(tokens)
    }

    pub async fn me(&self, caller: &Caller<Viewer>) -> Result<Me> {
        let workspace =
            self.store.read().await?.workspace(caller.workspace, caller.role).await?.ok_or(Error::InvalidToken)?;
        let Actor { kind, id, name } = caller.actor.clone();
        Ok(Me { kind, id, email: caller.user().ok().map(|_| name.clone()), name, role: caller.role, workspace })
    }
}
