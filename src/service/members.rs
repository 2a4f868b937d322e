use uuid::Uuid;

use super::audit::Subject;
use super::{Admin, Caller, Conflict, Error, Precondition, Principal, Result, Service};
use crate::model::account::{Member, NewMember, ResourceKind, Role, RoleFilter};
use crate::model::fault::Fault;
use crate::model::list::{ListQuery, NameSort, Page};
use crate::model::name::normal_email;
use crate::model::now;
use crate::store::{Db, Tx, User};

fn subject(member: &Member) -> Subject<'_> {
    Subject(ResourceKind::Member, member.id, &member.email)
}

async fn find(db: &mut Db, caller: &Principal, key: &str) -> Result<Member> {
    db.member(caller.workspace, key).await?.ok_or_else(|| Error::not_found("member", key))
}

async fn keep_an_admin(tx: &mut Tx, caller: &Principal) -> Result<()> {
    if tx.has_admin(caller.workspace).await? { Ok(()) } else { Err(Conflict::LastAdmin.into()) }
}

impl Service {
    pub async fn list_members(
        &self,
        caller: &Caller<Admin>,
        query: &ListQuery<NameSort>,
        filter: &RoleFilter,
    ) -> Result<Page<Member>> {
        Ok(self.store.read().await?.list_members(caller.workspace, query, filter).await?)
    }

    pub async fn member(&self, caller: &Caller<Admin>, key: &str) -> Result<Member> {
        find(&mut self.store.read().await?, caller, key).await
    }

    /// An account spans workspaces, so one workspace's admin can never set the password of an existing one.
    pub async fn add_member(&self, caller: &Caller<Admin>, new: NewMember) -> Result<Member> {
        let email = normal_email(&new.email);
        let hash = match &new.password {
            Some(password) => Some(self.accounts.hash(password).await?),
            None => None,
        };
        let mut tx = self.edit(caller).await?;
        if tx.member(caller.workspace, &email).await?.is_some() {
            return Err(Conflict::NameTaken { kind: "member", name: email }.into());
        }
        let id = match (tx.user(&email).await?, hash) {
            (Some(user), None) => user.id,
            (None, Some(password_hash)) => {
                let user = User { id: Uuid::now_v7(), email: email.clone(), password_hash };
                tx.insert_user(&user).await.map_err(Error::or_name_taken("member", &email))?;
                user.id
            }
            (Some(_), Some(_)) => {
                return Err(Fault::new("/password", "this address has an account, which keeps its password").into());
            }
            (None, None) => {
                return Err(Fault::new("/password", "this address has no account yet, so it needs a password").into());
            }
        };
        let member = Member { id, email, role: new.role, created_at: now(), revision: 1 };
        tx.save_member(caller.workspace, &member).await?;
        caller.commit(tx, subject(&member), "added", Some(format!("as {}", member.role))).await?;
        Ok(member)
    }

    pub async fn change_role(
        &self,
        caller: &Caller<Admin>,
        key: &str,
        role: Role,
        expected: Precondition,
    ) -> Result<Member> {
        let mut tx = self.edit(caller).await?;
        let old = find(&mut tx, caller, key).await?;
        expected.check(&old)?;
        let member = Member { role, revision: old.revision + 1, ..old };
        tx.save_member(caller.workspace, &member).await?;
        keep_an_admin(&mut tx, caller).await?;
        caller.commit(tx, subject(&member), "role_changed", Some(format!("from {} to {role}", old.role))).await?;
        Ok(member)
    }

    pub async fn remove_member(&self, caller: &Caller<Admin>, key: &str, expected: Precondition) -> Result<()> {
        let mut tx = self.edit(caller).await?;
        let member = find(&mut tx, caller, key).await?;
        expected.check(&member)?;
        tx.delete_member(caller.workspace, member.id).await?;
        keep_an_admin(&mut tx, caller).await?;
        caller.commit(tx, subject(&member), "removed", None).await
    }
}
