use std::marker::PhantomData;
use std::ops::Deref;

use uuid::Uuid;

use super::{Error, Result};
use crate::model::account::{Actor, ActorKind, Role};
use crate::model::sharing::{Need, ShareRole};
use crate::store::Sight;

/// Whoever a token or key stands for, with the role that they have at this moment.
#[derive(Debug, Clone)]
pub struct Principal {
    pub(super) actor: Actor,
    pub(super) workspace: Uuid,
    pub(super) role: Role,
    /// Absent for a key.
    pub(super) session: Option<Uuid>,
    pub(super) request_id: Option<String>,
    /// The share that they have of the pipeline that the request is about, where their role is low.
    pub(super) share: Option<ShareRole>,
    /// What the request needs. Each pipeline that it reaches is checked against this.
    pub(super) need: Need,
}

/// A need, as a type.
pub trait Rank {
    const NEED: Need;
}

macro_rules! ranks {
    ($($rank:ident: $role:ident, $share:expr;)*) => {$(
        pub struct $rank;

        impl Rank for $rank {
            const NEED: Need = Need(Role::$role, $share);
        }
    )*};
}
ranks! {
    Viewer: Viewer, Some(ShareRole::Viewer);
    Runner: Operator, Some(ShareRole::Runner);
    Pauser: Operator, Some(ShareRole::Editor);
    Editor: Integrator, Some(ShareRole::Editor);
    Integrator: Integrator, None;
    Admin: Admin, None;
}

/// Proof that a principal has the role or the share that `R` needs. Only `Principal::authorize` makes one.
pub struct Caller<R>(Principal, PhantomData<R>);

impl<R> Deref for Caller<R> {
    type Target = Principal;

    fn deref(&self) -> &Principal {
        &self.0
    }
}

impl Principal {
    pub(super) fn new(actor: Actor, workspace: Uuid, role: Role) -> Self {
        Self { actor, workspace, role, session: None, request_id: None, share: None, need: Viewer::NEED }
    }

    pub fn authorize<R: Rank>(&self) -> Result<Caller<R>> {
        let Need(role, share) = R::NEED;
        match self.role >= role || (share.is_some() && self.share >= share) {
            true => Ok(Caller(Self { need: R::NEED, ..self.clone() }, PhantomData)),
            false => Err(Error::Forbidden(format!("this needs the role {role}, and the caller is {}", self.role))),
        }
    }

    pub(super) fn sight(&self) -> Sight {
        Sight { workspace: self.workspace, limited_to: (self.role < Role::Admin).then_some(self.actor.id) }
    }

    /// The user's id, for what only a person can do.
    pub(super) fn user(&self) -> Result<Uuid> {
        match self.actor.kind {
            ActorKind::User => Ok(self.actor.id),
            _ => Err(Error::Forbidden("this needs a signed-in user, not an API key".into())),
        }
    }
}
