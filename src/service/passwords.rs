//! Checking and setting passwords, including the first one and a lost one.

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use chrono::TimeDelta;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::credentials::random_text;
use super::workspaces::found_workspace;
use super::{Admin, Caller, Error, Origin, Principal, Result};
use crate::model::account::{Actor, ActorKind, MIN_PASSWORD_CHARS, Role};
use crate::model::name::{is_email, normal_email, quoted_list};
use crate::model::{Time, now};
use crate::store::{Store, User};

const THROTTLE_WINDOW: TimeDelta = TimeDelta::minutes(5);
const FAILURES_PER_ADDRESS: usize = 5;
const FAILURES_PER_ACCOUNT: usize = 50;
/// Each hash takes a core and 19 MB.
const HASHES_AT_ONCE: usize = 2;
const FIRST_WORKSPACE: &str = "default";

pub struct Accounts {
    store: Store,
    hashing: Semaphore,
}

fn internal(error: impl ToString) -> Error {
    Error::Internal(error.to_string())
}

async fn hash_now(password: &SecretString) -> Result<String> {
    let password = password.clone();
    let hash =
        move || Argon2::default().hash_password(password.expose_secret().as_bytes()).map(|hash| hash.to_string());
    tokio::task::spawn_blocking(hash).await.map_err(internal)?.map_err(internal)
}

async fn matches(password: &SecretString, hash: &str) -> Result<bool> {
    let (password, hash) = (password.clone(), PasswordHash::new(hash).map_err(internal)?);
    let verify = move || Argon2::default().verify_password(password.expose_secret().as_bytes(), &hash).is_ok();
    tokio::task::spawn_blocking(verify).await.map_err(internal)
}

/// The given password if it is long enough, or else a new random one.
fn given_or_random(given: Option<SecretString>) -> Result<SecretString> {
    match given {
        Some(password) if password.expose_secret().chars().count() < MIN_PASSWORD_CHARS => {
            Err(Error::Forbidden(format!("a password needs at least {MIN_PASSWORD_CHARS} characters")))
        }
        Some(password) => Ok(password),
        None => Ok(random_text::<18>()?.into()),
    }
}

/// Whoever can run the command line has the service's files, and so may do anything.
fn from_command_line(user: Uuid, email: &str, workspace: Uuid) -> Principal {
    let actor = Actor { kind: ActorKind::CommandLine, id: user, name: email.to_owned() };
    Principal::new(actor, workspace, Role::Admin)
}

impl Accounts {
    pub fn new(store: Store) -> Self {
        Self { store, hashing: Semaphore::new(HASHES_AT_ONCE) }
    }

    pub(super) async fn hash(&self, password: &SecretString) -> Result<String> {
        let _turn = self.hashing.acquire().await.map_err(internal)?;
        hash_now(password).await
    }

    /// An unknown address is throttled alike and takes as long, so the answer does not tell who has an account.
    pub(super) async fn verify(&self, email: &str, password: &SecretString, origin: &Origin) -> Result<User> {
        // The throttle is checked inside the turn, so guesses sent side by side don't all get past it.
        let _turn = self.hashing.acquire().await.map_err(internal)?;
        let mut db = self.store.read().await?;
        let failures = db.sign_in_failures(email, now() - THROTTLE_WINDOW).await?;
        if let Some(until) = throttled_until(&failures, &origin.address) {
            let seconds = (until - now()).num_seconds().max(0).unsigned_abs() + 1;
            return Err(Error::Throttled { reason: "too many failed sign-ins", seconds });
        }
        let user = db.user(email).await?;
        drop(db);
        let known = match user {
            Some(user) if matches(password, &user.password_hash).await? => return Ok(user),
            Some(user) => Some(user),
            None => hash_now(password).await.map(|_| None)?,
        };

        let mut tx = self.store.write().await?;
        tx.record_sign_in_failure(email, &origin.address).await?;
        if let Some(user) = known {
            for workspace in tx.workspaces_of(user.id).await? {
                let claimant = origin.principal(&user, &workspace, None);
                claimant
                    .audit(&mut tx, claimant.account(), "sign_in_failed", Some(format!("from {}", origin.address)))
                    .await?;
            }
        }
        tx.commit().await?;
        Err(Error::WrongCredentials)
    }

    /// On the first start, makes a workspace and its admin, and returns the admin's password.
    pub async fn set_up(&self, email: &str, password: Option<SecretString>) -> Result<Option<SecretString>> {
        let mut tx = self.store.write().await?;
        if !tx.set_once("first_started_at", &now().to_rfc3339()).await? {
            return Ok(None);
        }
        if !is_email(email) {
            return Err(Error::Forbidden(format!("\"{email}\" is not an email address")));
        }
        let password = given_or_random(password)?;
        let user = User { id: Uuid::now_v7(), email: normal_email(email), password_hash: self.hash(&password).await? };
        tx.insert_user(&user).await?;
        found_workspace(tx, &from_command_line(user.id, &user.email, Uuid::nil()), FIRST_WORKSPACE).await?;
        Ok(Some(password))
    }

    /// Sets a password, ends the user's sessions and lifts any throttle. Without an address, for the only admin.
    /// Returns the address and the password.
    pub async fn reset_password(
        &self,
        email: Option<&str>,
        password: Option<SecretString>,
    ) -> Result<(String, SecretString)> {
        let password = given_or_random(password)?;
        let hash = self.hash(&password).await?;
        let mut tx = self.store.write().await?;
        let admins: std::collections::BTreeSet<_> =
            tx.admins().await?.into_iter().map(|(_, admin)| admin.email).collect();
        let email = email.map(normal_email).or_else(|| admins.first().filter(|_| admins.len() == 1).cloned());
        let unknown =
            || Error::Forbidden(format!("name an account that exists; the admins are {}", quoted_list(&admins)));
        let user = tx.user(&email.ok_or_else(unknown)?).await?.ok_or_else(unknown)?;
        tx.set_password(user.id, &hash).await?;
        tx.end_sessions_of(user.id).await?;
        tx.forget_sign_in_failures(&user.email, None).await?;
        for workspace in tx.workspaces_of(user.id).await? {
            let operator = from_command_line(user.id, &user.email, workspace.id);
            operator.audit(&mut tx, operator.account(), "password_reset", None).await?;
        }
        tx.commit().await?;
        Ok((user.email, password))
    }

    /// The command line, acting in the oldest workspace.
    pub async fn command_line(&self) -> Result<Caller<Admin>> {
        let admins = self.store.read().await?.admins().await?;
        let (workspace, admin) = admins.first().ok_or_else(|| internal("there is no admin"))?;
        from_command_line(admin.id, &admin.email, *workspace).authorize()
    }

    /// Forgets expired sessions and old failures.
    pub async fn prune(&self) -> Result<()> {
        let mut tx = self.store.write().await?;
        tx.prune_sessions(now() - THROTTLE_WINDOW).await?;
        Ok(tx.commit().await?)
    }
}

/// `failures` has the latest first. The low limit is for each address, so that a stranger can't lock the owner out.
fn throttled_until(failures: &[(String, Time)], address: &str) -> Option<Time> {
    let from_here = failures.iter().filter(|(from, _)| from == address).nth(FAILURES_PER_ADDRESS - 1);
    from_here.into_iter().chain(failures.get(FAILURES_PER_ACCOUNT - 1)).map(|(_, at)| *at + THROTTLE_WINDOW).max()
}
