use uuid::Uuid;

use super::{Admin, Caller, Principal, Result, Service};
use crate::model::account::{AuditEntry, AuditFilter, ResourceKind};
use crate::model::list::{ListQuery, NewestFirst, Page};
use crate::model::now;
use crate::store::Tx;

/// What an audit entry is about.
pub(super) struct Subject<'a>(pub ResourceKind, pub Uuid, pub &'a str);

impl Principal {
    pub(super) async fn audit(
        &self,
        tx: &mut Tx,
        subject: Subject<'_>,
        happened: &str,
        detail: Option<String>,
    ) -> Result<()> {
        let Subject(resource_type, resource_id, name) = subject;
        let entry = AuditEntry {
            id: Uuid::now_v7(),
            created_at: now(),
            actor: self.actor.clone(),
            action: format!("{resource_type}.{happened}"),
            resource_type,
            resource_id,
            resource_name: name.to_owned(),
            detail,
            request_id: self.request_id.clone(),
        };
        Ok(tx.insert_audit_entry(self.workspace, &entry).await?)
    }

    /// The principal's own account.
    pub(super) fn account(&self) -> Subject<'_> {
        Subject(ResourceKind::User, self.actor.id, &self.actor.name)
    }

    /// Commits a change together with its audit entry.
    pub(super) async fn commit(
        &self,
        mut tx: Tx,
        subject: Subject<'_>,
        happened: &str,
        detail: Option<String>,
    ) -> Result<()> {
        self.audit(&mut tx, subject, happened, detail).await?;
        Ok(tx.commit().await?)
    }
}

/// Lists the fields that an edit set.
pub(super) fn changed_fields<'a>(fields: impl IntoIterator<Item = (&'a str, bool)>) -> Option<String> {
    let names: Vec<_> = fields.into_iter().filter(|(_, set)| *set).map(|(name, _)| name).collect();
    (!names.is_empty()).then(|| format!("set {}", names.join(", ")))
}

impl Service {
    pub async fn list_audit(
        &self,
        caller: &Caller<Admin>,
        query: &ListQuery<NewestFirst>,
        filter: &AuditFilter,
    ) -> Result<Page<AuditEntry>> {
        Ok(self.store.read().await?.list_audit(caller.workspace, query, filter).await?)
    }
}
