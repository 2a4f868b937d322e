use std::marker::PhantomData;
use std::ops::Deref;

use uuid::Uuid;

use super::{Error, Result};
use crate::model::account::{Actor, ActorKind, Role};

/// Whoever a token or key stands for, with the role that they have at this moment.
#[derive(Debug, Clone)]
pub struct Principal {
    pub(super) actor: Actor,
    pub(super) workspace: Uuid,
    pub(super) role: Role,
    /// Absent for a key.
    pub(super) session: Option<Uuid>,
    pub(super) request_id: Option<String>,
}

/// A role, as a type.
pub trait Rank {
    const ROLE: Role;
}

macro_rules! ranks {
    ($($role:ident),*) => {$(
        pub struct $role;

        impl Rank for $role {
            const ROLE: Role = Role::$role;
        }
    )*};
}
ranks!(Viewer, Operator, Integrator, Admin);

/// Proof that a principal has at least the role `R`. Only `Principal::authorize` makes one.
pub struct Caller<R>(Principal, PhantomData<R>);

impl<R> Deref for Caller<R> {
    type Target = Principal;

    fn deref(&self) -> &Principal {
        &self.0
    }
}

impl Principal {
    pub fn authorize<R: Rank>(&self) -> Result<Caller<R>> {
        match self.role >= R::ROLE {
            true => Ok(Caller(self.clone(), PhantomData)),
            false => Err(Error::Forbidden(format!("this needs the role {}, and the caller is {}", R::ROLE, self.role))),
        }
    }

    /// The user's id, for what only a person can do.
    pub(super) fn user(&self) -> Result<Uuid> {
        match self.actor.kind {
            ActorKind::User => Ok(self.actor.id),
            _ => Err(Error::Forbidden("this needs a signed-in user, not an API key".into())),
        }
    }
}
