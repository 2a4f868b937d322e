use super::pipelines::{find, resolve, save, subject, under_definition};
use super::{Caller, Conflict, Editor, Error, Precondition, Result, Service, Viewer};
use crate::model::list::{ListQuery, NewestFirst, Page};
use crate::model::pipeline::{NewVersion, Pipeline, PipelineSummary, Validation, Version, VersionSummary};
use crate::model::sync_state::SyncDecision;
use crate::model::version_diff::{self, VersionComparison};
use crate::store::Db;

pub(super) async fn find_version(db: &mut Db, pipeline: &Pipeline, number: &str) -> Result<Version> {
    let missing = || Error::not_found("version", number);
    db.version(pipeline.summary.id, number.parse().map_err(|_| missing())?).await?.ok_or_else(missing)
}

impl Service {
    pub async fn list_versions(
        &self,
        caller: &Caller<Viewer>,
        key: &str,
        query: &ListQuery<NewestFirst>,
    ) -> Result<Page<VersionSummary>> {
        let mut db = self.store.read().await?;
        let pipeline = find(&mut db, caller, key).await?;
        Ok(db.list_versions(pipeline.summary.id, query).await?)
    }

    pub async fn version(&self, caller: &Caller<Viewer>, key: &str, number: &str) -> Result<Version> {
        let mut db = self.store.read().await?;
        let pipeline = find(&mut db, caller, key).await?;
        find_version(&mut db, &pipeline, number).await
    }

    pub async fn compare_versions(
        &self,
        caller: &Caller<Viewer>,
        key: &str,
        from: &str,
        to: &str,
    ) -> Result<VersionComparison> {
        let (from, to) = (self.version(caller, key, from).await?, self.version(caller, key, to).await?);
        let changes = version_diff::changes(&from.definition, &to.definition);
        Ok(VersionComparison { from: from.summary.version, to: to.summary.version, changes })
    }

    pub async fn validate_version(
        &self,
        caller: &Caller<Editor>,
        key: &str,
        number: &str,
        live: bool,
    ) -> Result<Validation> {
        let mut db = self.store.read().await?;
        let pipeline = find(&mut db, caller, key).await?;
        let version = find_version(&mut db, &pipeline, number).await?;
        drop(db);
        self.validate_for(caller, Some(key), version.definition, live).await
    }

    /// Its runs keep what they ran, and its number is not used again.
    pub async fn delete_version(
        &self,
        caller: &Caller<Editor>,
        key: &str,
        number: &str,
        expected: Precondition,
    ) -> Result<()> {
        let (mut tx, pipeline) = self.edit_pipeline(caller, key, expected).await?;
        let VersionSummary { version, active, .. } = find_version(&mut tx, &pipeline, number).await?.summary;
        if active {
            return Err(Conflict::ActiveVersion.into());
        }
        tx.delete_version(pipeline.summary.id, version).await?;
        caller.commit(tx, subject(&pipeline.summary), "version_deleted", Some(format!("version {version}"))).await
    }

    /// The active version stays as it is.
    pub async fn create_version(
        &self,
        caller: &Caller<Editor>,
        key: &str,
        mut new: NewVersion,
        expected: Precondition,
    ) -> Result<Version> {
        let (mut tx, pipeline) = self.edit_pipeline(caller, key, expected).await?;
        let active = resolve(&mut tx, caller, &pipeline).await?;
        let resolved = self
            .admit(&mut tx, caller, (&pipeline.definition, &active), &mut new.definition)
            .await
            .map_err(under_definition)?;
        let number = tx.insert_version(new.label.as_deref(), &caller.actor, &new.definition, &resolved).await?;
        let version = find_version(&mut tx, &pipeline, &number.to_string()).await?;
        caller.commit(tx, subject(&pipeline.summary), "version_created", Some(format!("version {number}"))).await?;
        Ok(version)
    }

    pub async fn activate_version(
        &self,
        caller: &Caller<Editor>,
        key: &str,
        number: &str,
        decision: SyncDecision,
        expected: Precondition,
    ) -> Result<Pipeline> {
        let (mut tx, old) = self.edit_pipeline(caller, key, expected).await?;
        let Version { summary: VersionSummary { version, .. }, mut definition } =
            find_version(&mut tx, &old, number).await?;
        self.switch_to(&mut tx, caller, &old, (&mut definition, &decision)).await.map_err(under_definition)?;
        save(
            tx,
            caller,
            &PipelineSummary { version, ..old.summary },
            "version_activated",
            Some(format!("version {version}")),
        )
        .await
    }
}
