use uuid::Uuid;

use super::audit::{Subject, changed_fields};
use super::{Admin, Caller, Error, Integrator, Precondition, Principal, Result, Service, Viewer, access};
use crate::jobs;
use crate::model::account::ResourceKind;
use crate::model::connection::{Connection, ConnectionChange, ConnectionFilter, NewConnection};
use crate::model::list::{ListQuery, NameSort, Page};
use crate::model::now;
use crate::store::{Db, StoredConnection, Tx};

fn subject(connection: &Connection) -> Subject<'_> {
    Subject(ResourceKind::Connection, connection.id, &connection.name)
}

pub(super) async fn find(db: &mut Db, caller: &Principal, key: &str) -> Result<StoredConnection> {
    db.connection(caller.workspace, key).await?.ok_or_else(|| Error::not_found("connection", key))
}

async fn check_unused(db: &mut Db, caller: &Principal, connection: &Connection) -> Result<()> {
    let users = db.connection_users(connection.id).await?;
    access::check_unused(db, caller, users).await
}

impl Service {
    pub async fn list_connections(
        &self,
        caller: &Caller<Viewer>,
        query: &ListQuery<NameSort>,
        filter: &ConnectionFilter,
    ) -> Result<Page<Connection>> {
        Ok(self.store.read().await?.list_connections(caller.workspace, query, filter).await?)
    }

    pub async fn connection(&self, caller: &Caller<Viewer>, key: &str) -> Result<Connection> {
        Ok(find(&mut self.store.read().await?, caller, key).await?.connection)
    }

    pub async fn create_connection(&self, caller: &Caller<Integrator>, new: NewConnection) -> Result<Connection> {
        let NewConnection { name, description, read_only, settings } = new;
        let ((settings, secrets), now) = (settings.split()?, now());
        let connection = Connection {
            id: Uuid::now_v7(),
            name,
            description,
            read_only,
            settings,
            created_at: now,
            updated_at: now,
            revision: 1,
        };
        self.save_connection(
            self.edit(caller).await?,
            caller,
            StoredConnection { connection, secrets },
            "created",
            None,
        )
        .await
    }

    pub async fn update_connection(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        mut change: ConnectionChange,
        expected: Precondition,
    ) -> Result<Connection> {
        let mut tx = self.edit(caller).await?;
        let StoredConnection { connection: old, secrets } = find(&mut tx, caller, key).await?;
        expected.check(&old)?;
        if old.read_only && change.read_only == Some(false) {
            caller.authorize::<Admin>().map_err(|_| Error::Forbidden("only an admin can lift `read_only`".into()))?;
        }
        if change.name.as_ref().is_some_and(|name| *name != old.name) {
            check_unused(&mut tx, caller, &old).await?;
        }
        let own = [
            ("name", change.name.is_some()),
            ("description", change.description.is_some()),
            ("read_only to true", change.read_only == Some(true)),
            ("read_only to false", change.read_only == Some(false)),
        ];
        let detail = changed_fields(own.into_iter().chain(change.settings().map(|(field, given, _)| (field, given))));
        let (name, description) =
            (change.name.take().unwrap_or(old.name), change.description.take().unwrap_or(old.description));
        let read_only = change.read_only.unwrap_or(old.read_only);
        let (settings, secrets) = old.settings.changed(&secrets, change)?;
        let connection =
            Connection { name, description, read_only, settings, updated_at: now(), revision: old.revision + 1, ..old };
        self.save_connection(tx, caller, StoredConnection { connection, secrets }, "updated", detail).await
    }

    async fn save_connection(
        &self,
        mut tx: Tx,
        caller: &Principal,
        stored: StoredConnection,
        happened: &str,
        detail: Option<String>,
    ) -> Result<Connection> {
        self.workshop.connectors.check(&jobs::endpoint(stored.clone()))?;
        tx.save_connection(caller.workspace, &stored)
            .await
            .map_err(Error::or_name_taken("connection", &stored.connection.name))?;
        caller.commit(tx, subject(&stored.connection), happened, detail).await?;
        Ok(stored.connection)
    }

    pub async fn delete_connection(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        expected: Precondition,
    ) -> Result<()> {
        let mut tx = self.edit(caller).await?;
        let connection = find(&mut tx, caller, key).await?.connection;
        expected.check(&connection)?;
        // Deleting it and making it again would lift `read_only`.
        if connection.read_only {
            caller
                .authorize::<Admin>()
                .map_err(|_| Error::Forbidden("only an admin can delete a read-only connection".into()))?;
        }
        check_unused(&mut tx, caller, &connection).await?;
        tx.delete_connection(connection.id).await?;
        caller.commit(tx, subject(&connection), "deleted", None).await
    }
}
