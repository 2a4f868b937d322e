use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use super::audit::Subject;
use super::{Caller, Conflict, Error, Integrator, Precondition, Principal, Result, Service, Viewer, access};
use crate::datasets::{Revision, StoredTable};
use crate::engine;
use crate::formats::{Stop, Style};
use crate::model::account::ResourceKind;
use crate::model::dataset::{Dataset, DatasetRow, DatasetSummary, RowQuery, TableDownload, TableFormat};
use crate::model::fault::Fault;
use crate::model::file_options::FileFormat;
use crate::model::list::{ListQuery, NameSort, Page};

const DEFAULT_PAGE_ROWS: u32 = 100;

pub(super) fn subject(dataset: &DatasetSummary) -> Subject<'_> {
    Subject(ResourceKind::Dataset, dataset.id, &dataset.name)
}

/// A cursor is the table's version and the number of rows before the page.
fn rows_before(cursor: &str, table: &StoredTable) -> Result<u64> {
    let parsed = cursor
        .split_once('-')
        .and_then(|(version, rows)| Some((uuid::Uuid::try_parse(version).ok()?, rows.parse().ok()?)));
    match parsed.ok_or_else(|| Fault::new("/cursor", "this is not the `next_cursor` of a page of rows"))? {
        (version, rows) if version == table.version => Ok(rows),
        _ => {
            Err(Conflict::WrongStatus("the table has changed since the first page; start again, or download it".into())
                .into())
        }
    }
}

impl Service {
    pub async fn list_datasets(
        &self,
        caller: &Caller<Viewer>,
        query: &ListQuery<NameSort>,
    ) -> Result<Page<DatasetSummary>> {
        Ok(self.store.read().await?.list_datasets(caller.workspace, query).await?)
    }

    async fn open_dataset(&self, caller: &Principal, key: &str) -> Result<(Revision, DatasetSummary)> {
        let (workspace, wanted) = (caller.workspace, key.to_owned());
        let revision = self.reach(|workshop| async move { workshop.datasets.open(workspace, &wanted).await }).await?;
        let summary = revision.stored.as_ref().ok_or_else(|| Error::not_found("dataset", key))?.summary.clone();
        Ok((revision, summary))
    }

    async fn open_table(&self, caller: &Principal, key: &str, table: &str) -> Result<(Revision, StoredTable)> {
        let (revision, _) = self.open_dataset(caller, key).await?;
        let table = revision.manifest.find(table).cloned().ok_or_else(|| Error::not_found("table", table))?;
        Ok((revision, table))
    }

    pub async fn dataset(&self, caller: &Caller<Viewer>, key: &str) -> Result<Dataset> {
        let (revision, summary) = self.open_dataset(caller, key).await?;
        Ok(Dataset { summary, tables: revision.manifest.tables.iter().map(StoredTable::view).collect() })
    }

    pub async fn dataset_rows(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        table: &str,
        query: &RowQuery,
    ) -> Result<Page<DatasetRow>> {
        let (revision, table) = self.open_table(caller, key, table).await?;
        let skipped = query.cursor.as_ref().map_or(Ok(0), |cursor| rows_before(cursor, &table))?;
        let (rows, version, limit) = (table.rows(), table.version, query.limit.unwrap_or(DEFAULT_PAGE_ROWS));
        let lines = self.reach(|_| Stop::run(move |_| revision.page(&table, skipped, limit.into()))).await?;
        let items =
            serde_json::Deserializer::from_slice(&lines).into_iter::<Box<RawValue>>().map(|row| row.map(DatasetRow));
        let items: Vec<_> = items.collect::<Result<_, _>>().map_err(|error| Error::Internal(error.to_string()))?;
        let next = skipped + items.len() as u64;
        Ok(Page {
            items,
            next_cursor: (next < rows).then(|| format!("{}-{next}", version.simple())),
            total: query.total.then_some(rows),
        })
    }

    /// Gives the table's name and its file. A stream that ends in an error has not given all of it.
    pub async fn download_table(
        &self,
        caller: &Caller<Integrator>,
        (key, table): (&str, &str),
        TableDownload { format, spreadsheet }: TableDownload,
    ) -> Result<(String, impl Stream<Item = Result<Bytes>> + use<>)> {
        let style = match (format, spreadsheet) {
            (TableFormat::Csv, _) => {
                Style { for_spreadsheet: spreadsheet.unwrap_or(true), ..Style::plain(FileFormat::Csv) }
            }
            (_, Some(true)) => return Err(Fault::new("/spreadsheet", "only CSV is written for spreadsheets").into()),
            (TableFormat::Jsonl, _) => Style::plain(FileFormat::Jsonl),
            (TableFormat::Parquet, _) => Style::plain(FileFormat::Parquet),
        };
        let (revision, table) = self.open_table(caller, key, table).await?;
        let (name, (sender, mut chunks)) = (table.definition.name.name.clone(), mpsc::channel(2));
        let send = move |bytes: Vec<u8>| {
            if bytes.is_empty() {
                Ok(())
            } else {
                sender.blocking_send(Bytes::from(bytes)).map_err(|_| engine::Error::canceled())
            }
        };
        let export = self.workshop.runtime.spawn_blocking(move || revision.export(&table, style, send));
        let end = async { export.await.map_err(engine::Error::from).flatten().err().map(|error| Err(error.into())) };
        let chunks = stream::poll_fn(move |context| chunks.poll_recv(context).map(|chunk| chunk.map(Ok)));
        Ok((name, chunks.chain(stream::once(end).filter_map(std::future::ready))))
    }

    pub async fn delete_dataset(&self, caller: &Caller<Integrator>, key: &str, expected: Precondition) -> Result<()> {
        let mut tx = self.edit(caller).await?;
        let dataset = tx.dataset(caller.workspace, key).await?.ok_or_else(|| Error::not_found("dataset", key))?;
        expected.check(&dataset.summary)?;
        let users = tx.dataset_users(caller.workspace, &dataset.summary.name).await?;
        access::check_unused(&mut tx, caller, users).await?;
        self.workshop.datasets.delete(&mut tx, &dataset).await?;
        caller.commit(tx, subject(&dataset.summary), "deleted", None).await?;
        self.sweep_datasets().await;
        Ok(())
    }

    pub async fn sweep_datasets(&self) {
        let datasets = self.workshop.datasets.clone();
        drop(self.workshop.runtime.spawn(async move { datasets.sweep().await }).await);
    }
}
