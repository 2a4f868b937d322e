//! Looking at the system behind a connection.

use std::sync::Arc;
use std::time::Duration;

use super::{Caller, Error, Integrator, Principal, Result, Service, connections};
use crate::connectors::Endpoint;
use crate::engine::catalog::Directory;
use crate::engine::files::Wishes;
use crate::engine::{self, ErrorKind};
use crate::jobs::{self, Workshop};
use crate::model::connection::ConnectionType;
use crate::model::connection_test::{TestFailure, TestRequest, TestResult, TestStage};
use crate::model::fault::Fault;
use crate::model::file_options::{FileOptions, FileReading};
use crate::model::list::{ListQuery, Page};
use crate::model::table_name::TableName;
use crate::model::table_view::{TableDescription, TableFilter, TableSort, TableSummary};
use crate::store::{self, Cursor};

const PATIENCE: Duration = Duration::from_secs(60);

impl Service {
    /// Runs work that reaches a user's system while a request waits for it.
    pub(super) async fn reach<T: Send + 'static, F>(&self, work: impl FnOnce(Arc<Workshop>) -> F) -> engine::Result<T>
    where
        F: Future<Output = engine::Result<T>> + Send + 'static,
    {
        let silent = |_| engine::Error::new(ErrorKind::Network, format!("no answer in {} seconds", PATIENCE.as_secs()));
        tokio::time::timeout(PATIENCE, self.workshop.run(work(self.workshop.clone()))).await.map_err(silent)?
    }

    async fn endpoint(&self, caller: &Principal, key: &str) -> Result<Endpoint> {
        Ok(jobs::endpoint(connections::find(&mut self.store.read().await?, caller, key).await?))
    }

    pub async fn test_connection(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        request: TestRequest,
    ) -> Result<TestResult> {
        let endpoint = self.endpoint(caller, key).await?;
        let tested =
            self.reach(|workshop| async move { Ok(workshop.connectors.test(&endpoint, request.use_as).await) }).await;
        Ok(tested.unwrap_or_else(|error| TestResult {
            failure: Some(TestFailure { stage: TestStage::Network, detail: error.message }),
            ..TestResult::default()
        }))
    }

    pub async fn list_tables(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        query: &ListQuery<TableSort>,
        filter: &TableFilter,
    ) -> Result<Page<TableSummary>> {
        let endpoint = self.endpoint(caller, key).await?;
        let entries =
            self.reach(|workshop| async move { workshop.connectors.source(&endpoint).await?.tables().await }).await?;
        let search = query.search.as_deref().unwrap_or_default().to_lowercase();
        let mut tables: Vec<TableSummary> =
            entries.into_iter().filter(|entry| !entry.name.is_internal()).map(Into::into).collect();
        tables.retain(|table| {
            table.full_name.to_lowercase().contains(&search)
                && (filter.kind.is_empty() || filter.kind.contains(&table.kind))
                && (filter.schema.is_empty()
                    || table.schema.as_ref().is_some_and(|schema| filter.schema.contains(schema)))
        });
        page_of(tables, query, |table| table.full_name.clone())
    }

    pub async fn describe_table(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        table: &str,
        reading: FileReading,
    ) -> Result<TableDescription> {
        let (endpoint, wanted) = (self.endpoint(caller, key).await?, table.to_owned());
        let options = FileOptions { reading, ..FileOptions::default() };
        let has_files = matches!(endpoint.settings.kind(), ConnectionType::Files | ConnectionType::S3);
        let idle = options
            .given()
            .into_iter()
            .filter(|_| !has_files)
            .map(|(field, _)| Fault::new(format!("/{field}"), "it is only for files"));
        Error::unless_empty(idle.chain(options.faults()).collect())?;
        let described = self.reach(|workshop| async move {
            let source = workshop.connectors.source(&endpoint).await?;
            if let Some(source) = source.files() {
                let files = match source.find(&wanted).await {
                    Err(error) if matches!(error.kind, ErrorKind::Undefined | ErrorKind::Refused) => Vec::new(),
                    found => found?,
                };
                if files.is_empty() {
                    return Ok(None);
                }
                let (name, wishes) =
                    (TableName::path(&wanted), Wishes { stream: wanted, options, ..Wishes::default() });
                return source.describe_files(name, &files, wishes).await.map(|(table, _)| Some(table));
            }
            let directory = Directory::new(source.tables().await?);
            let Ok(name) = directory.find(&wanted).map(|entry| &entry.name) else { return Ok(None) };
            let Some(table) = source.describe(std::slice::from_ref(name)).await?.remove(name) else { return Ok(None) };
            source.survey(table?).await.map(Some)
        });
        Ok(described.await?.ok_or_else(|| Error::not_found("table or view", table))?.into())
    }
}

/// A page of a list that is in memory whole. `name` tells its items apart.
pub fn page_of<T>(mut items: Vec<T>, query: &ListQuery<TableSort>, name: impl Fn(&T) -> String) -> Result<Page<T>> {
    let total = query.total.then_some(items.len() as u64);
    items.sort_by_cached_key(&name);
    if query.sort().descending {
        items.reverse();
    }
    if let Some(cursor) = Cursor::of(query)? {
        let last = cursor.1.first().and_then(|value| value.as_str()).ok_or(store::Error::Cursor)?;
        items.retain(|item| if query.sort().descending { *name(item) < *last } else { *name(item) > *last });
    }
    let has_more = items.len() > query.limit();
    items.truncate(query.limit());
    let next_cursor = items.last().filter(|_| has_more).map(|last| Cursor::after(query, vec![name(last).into()]));
    Ok(Page { items, next_cursor, total })
}
