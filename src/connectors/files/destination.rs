//! A folder as a destination. Each load writes one file, and the service keeps its checkpoint.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::draft::Draft;
use super::source::Files;
use super::storage::Storage;
use crate::engine::aside::RejectBin;
use crate::engine::checkpoint::States;
use crate::engine::destination::{
    Action, Alteration, Claim, Destination, Dialect, Load, Published, Room, Staged, TablePlan, Writer,
};
use crate::engine::keeper::Keeper;
use crate::engine::source::Source;
use crate::engine::{Error, ErrorKind, Result};
use crate::formats::{Assembler, Chunk, Encoder, Style};
use crate::model::file_options::{FileFormat, FileName, numbered};
use crate::model::table::Column;
use crate::model::types::{LogicalType, NativeType};

#[derive(Clone)]
pub struct Folder {
    storage: Storage,
    files: Files,
    keeper: Arc<dyn Keeper>,
}

/// What tells a later worker whether a draft became its file.
#[derive(Serialize, Deserialize)]
struct Intent {
    key: String,
    draft: Option<String>,
    /// Present once the draft is whole.
    bytes: Option<u64>,
    /// The tag of the file that it replaces.
    replaces: Option<String>,
}

impl Folder {
    pub fn new(storage: Storage, keeper: Arc<dyn Keeper>) -> Self {
        Self { files: Files::in_folder(storage.clone()), storage, keeper }
    }

    /// The tag and the size. A key that may only write sees no file.
    async fn look(&self, key: &str) -> Result<Option<(String, u64)>> {
        match self.storage.head(key).await {
            Err(error) if error.kind == ErrorKind::Privilege => Ok(None),
            found => Ok(found?.map(|file| (file.etag, file.bytes))),
        }
    }

    /// Discards the drafts that are left, and accepts the checkpoints of those that became files.
    async fn settle(&self, claim: &Claim) -> Result<()> {
        for (stream, intent) in self.keeper.intents(self.storage.identity(), claim).await? {
            let intent: Intent = serde_json::from_str(&intent)
                .map_err(|_| Error::refused("the record of a file being written is damaged"))?;
            if let Some(draft) = &intent.draft {
                self.storage.discard(&intent.key, draft).await?;
            }
            let is_it = |(etag, bytes)| Some(bytes) == intent.bytes && Some(etag) != intent.replaces;
            let happened = self.look(&intent.key).await?.is_some_and(is_it);
            self.keeper.conclude(self.storage.identity(), claim, &stream, happened).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Destination for Folder {
    fn source(&self) -> &dyn Source {
        &self.files
    }

    fn default_schema(&self) -> Option<&str> {
        None
    }

    fn takes_compact_values(&self, plan: &TablePlan) -> bool {
        FileName::of(&plan.table.name.name).format == Some(FileFormat::Parquet)
    }

    fn check(&self, plan: &TablePlan, _state_schema: Option<&str>) -> Result<()> {
        let key = &plan.table.name.name;
        match self.storage.real(key)? {
            Some(real) if real.is_dir() => Err(Error::refused(format!("\"{key}\" is a folder"))),
            _ => assembler(plan).map(drop),
        }
    }

    async fn states(&self, claim: &Claim) -> Result<States> {
        match self.keeper.intents(self.storage.identity(), claim).await?.is_empty() {
            true => self.keeper.states(self.storage.identity(), claim).await,
            false => self.claim(claim, &[]).await,
        }
    }

    async fn ledger_part(&self, claim: &Claim, stream: &str, part: u32) -> Result<Vec<u8>> {
        self.keeper.ledger_part(self.storage.identity(), claim, stream, part).await
    }

    async fn claim(&self, claim: &Claim, streams: &[String]) -> Result<States> {
        self.keeper.claim(self.storage.identity(), claim, streams).await?;
        self.settle(claim).await?;
        self.keeper.states(self.storage.identity(), claim).await
    }

    async fn alter(&self, _plan: &TablePlan, _alterations: &[Alteration]) -> Result<()> {
        Err(Error::refused("a file that has been written can't be changed"))
    }

    async fn begin(&self, claim: &Claim, plans: Vec<TablePlan>) -> Result<Arc<dyn Load>> {
        let file = |plan: &TablePlan| {
            let path = &plan.table.name.name;
            let key = if plan.action == Action::Append { numbered(path) } else { path.clone() };
            Ok((plan.stream(), Mutex::new((Some(assembler(plan)?), Draft::new(&self.storage, key)))))
        };
        Ok(Arc::new(FileLoad {
            folder: self.clone(),
            claim: claim.clone(),
            files: plans.iter().map(file).collect::<Result<_>>()?,
        }))
    }

    async fn close(&self, claim: &Claim) {
        if let Err(error) = self.settle(claim).await {
            tracing::warn!(%error, "a draft stays until the next run");
        }
    }
}

impl Dialect for Folder {
    fn column_type(&self, source: &Column, _room: Room) -> (LogicalType, NativeType) {
        let logical = if source.logical == LogicalType::Any { LogicalType::TEXT } else { source.logical };
        (logical, NativeType::neutral(logical))
    }
}

fn assembler(plan: &TablePlan) -> Result<Assembler> {
    let columns: Vec<_> = plan.table.columns.iter().map(|column| (column.name.clone(), column.logical)).collect();
    Assembler::new(&columns, Style::of(&plan.table.name.name, &plan.files), &[])
}

/// The assembler is gone once the file is whole.
type Unfinished = Mutex<(Option<Assembler>, Draft)>;

struct FileLoad {
    folder: Folder,
    claim: Claim,
    /// By stream.
    files: Vec<(String, Unfinished)>,
}

impl FileLoad {
    async fn intend(&self, stream: &str, draft: &Draft, staged: Option<&Staged>) -> Result<()> {
        let Folder { storage, keeper, .. } = &self.folder;
        let replaces = if staged.is_some() { self.folder.look(&draft.key).await?.map(|(etag, _)| etag) } else { None };
        let intent =
            Intent { key: draft.key.clone(), draft: draft.id.clone(), bytes: staged.map(|_| draft.bytes), replaces };
        let outcome = staged.and_then(|staged| Some((staged.rows, staged.checkpoint.as_ref()?)));
        keeper.intend(storage.identity(), &self.claim, stream, &serde_json::json!(intent).to_string(), outcome).await
    }

    async fn append(&self, stream: &str, draft: &mut Draft, bytes: &[u8]) -> Result<()> {
        if draft.would_land(bytes) {
            self.intend(stream, draft, None).await?;
        }
        draft.append(bytes)
    }
}

#[async_trait]
impl Load for FileLoad {
    async fn writer(self: Arc<Self>, table: usize) -> Result<Box<dyn Writer>> {
        let encoder = self.files[table].1.lock().await.0.as_ref().ok_or_else(Error::canceled)?.encoder();
        Ok(Box::new(FileWriter { load: self, table, encoder }))
    }

    /// The files of a group appear one right after the other.
    async fn publish(&self, staged: &[Staged]) -> Result<Vec<Published>> {
        let (Folder { storage, keeper, .. }, mut published) = (&self.folder, Vec::new());
        // An `append`, whose file has a name of its own, adds none without rows.
        let is_wanted = |stream: &String, draft: &Draft, staged: &Staged| staged.rows > 0 || draft.key == *stream;
        for ((stream, file), staged) in self.files.iter().zip(staged) {
            let (assembler, draft) = &mut *file.lock().await;
            if is_wanted(stream, draft, staged) {
                self.append(stream, draft, &assembler.take().ok_or_else(Error::canceled)?.finish()?).await?;
                draft.begin().await?;
            }
            self.intend(stream, draft, Some(staged)).await?;
            if is_wanted(stream, draft, staged) {
                draft.prepare().await?;
            }
        }
        for ((stream, file), staged) in self.files.iter().zip(staged) {
            let (_, draft) = &mut *file.lock().await;
            if is_wanted(stream, draft, staged) {
                draft.commit().await?;
            }
            keeper.conclude(storage.identity(), &self.claim, stream, true).await?;
            published.push(Published { rows_written: staged.rows, warnings: Vec::new() });
        }
        Ok(published)
    }

    async fn sift(&self, bins: &[Option<Arc<RejectBin>>]) -> Result<Vec<u64>> {
        Ok(vec![0; bins.len()])
    }

    async fn abort(&self) {
        for (_, file) in &self.files {
            let (_, draft) = &*file.lock().await;
            if let Some(id) = &draft.id
                && let Err(error) = self.folder.storage.discard(&draft.key, id).await
            {
                tracing::warn!(%error, "a draft could not be discarded");
            }
        }
    }
}

struct FileWriter {
    load: Arc<FileLoad>,
    table: usize,
    encoder: Encoder,
}

impl FileWriter {
    async fn add(&mut self, chunk: Option<Chunk>) -> Result<()> {
        let (Some(chunk), (stream, file)) = (chunk, &self.load.files[self.table]) else { return Ok(()) };
        let (assembler, draft) = &mut *file.lock().await;
        let bytes = assembler.as_mut().ok_or_else(Error::canceled)?.add(chunk)?;
        self.load.append(stream, draft, &bytes).await
    }
}

#[async_trait]
impl Writer for FileWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let chunk = self.encoder.write(&batch)?;
        self.add(chunk).await
    }

    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        let chunk = self.encoder.finish()?;
        self.add(chunk).await
    }

    fn survives_bad_rows(&self) -> bool {
        true
    }
}
