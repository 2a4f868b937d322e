use uuid::Uuid;

use super::audit::Subject;
use super::{Admin, Caller, Error, Precondition, Principal, Result, Service, Viewer};
use crate::model::account::{Member, ResourceKind, Role, Workspace};
use crate::model::list::{ListQuery, NameSort, Page};
use crate::model::now;
use crate::store::{Db, Tx};

fn subject(workspace: &Workspace) -> Subject<'_> {
    Subject(ResourceKind::Workspace, workspace.id, &workspace.name)
}

/// Makes a workspace with the founder as its admin, and commits.
pub(super) async fn found_workspace(mut tx: Tx, founder: &Principal, name: &str) -> Result<Workspace> {
    let workspace =
        Workspace { id: Uuid::now_v7(), name: name.to_owned(), role: Role::Admin, created_at: now(), revision: 1 };
    tx.save_workspace(&workspace).await.map_err(Error::or_name_taken("workspace", name))?;
    let admin = Member {
        id: founder.actor.id,
        email: founder.actor.name.clone(),
        role: Role::Admin,
        created_at: now(),
        revision: 1,
    };
    tx.save_member(workspace.id, &admin).await?;
    Principal { workspace: workspace.id, ..founder.clone() }.commit(tx, subject(&workspace), "created", None).await?;
    Ok(workspace)
}

/// A token acts in one workspace, so no other is found, even if its user is a member there too.
async fn own_workspace(db: &mut Db, caller: &Principal, key: &str) -> Result<Workspace> {
    let workspace = db.workspace(caller.workspace, caller.role).await?;
    workspace
        .filter(|own| own.name == key || Uuid::try_parse(key) == Ok(own.id))
        .ok_or_else(|| Error::not_found("workspace", key))
}

impl Service {
    /// A user sees all that they could switch to, and a key only its own.
    pub async fn list_workspaces(
        &self,
        caller: &Caller<Viewer>,
        query: &ListQuery<NameSort>,
    ) -> Result<Page<Workspace>> {
        let mut db = self.store.read().await?;
        Ok(match caller.user() {
            Ok(user) => db.list_joined_workspaces(user, query).await?,
            Err(_) => db.list_one_workspace(caller.workspace, caller.role, query).await?,
        })
    }

    pub async fn create_workspace(&self, caller: &Caller<Admin>, name: &str) -> Result<Workspace> {
        caller.user()?;
        found_workspace(self.store.write().await?, caller, name).await
    }

    pub async fn workspace(&self, caller: &Caller<Viewer>, key: &str) -> Result<Workspace> {
        own_workspace(&mut self.store.read().await?, caller, key).await
    }

    pub async fn rename_workspace(
        &self,
        caller: &Caller<Admin>,
        key: &str,
        name: String,
        expected: Precondition,
    ) -> Result<Workspace> {
        let mut tx = self.edit(caller).await?;
        let old = own_workspace(&mut tx, caller, key).await?;
        expected.check(&old)?;
        let renamed = Workspace { name, revision: old.revision + 1, ..old };
        tx.save_workspace(&renamed).await.map_err(Error::or_name_taken("workspace", &renamed.name))?;
        caller.commit(tx, subject(&renamed), "renamed", Some(format!("was \"{}\"", old.name))).await?;
        Ok(renamed)
    }
}
