//! Reads and writes the Parquet files of a table. Each is one row group, which is written in one call.

use std::sync::Arc;

use arrow_array::RecordBatch;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::Revision;
use super::manifest::Part;
use crate::engine::files::FoundFile;
use crate::engine::source::{ReadColumn, ReadRequest};
use crate::engine::{Error, Result};
use crate::formats::Output;
use crate::formats::parquet::{GroupEncoder, ParquetAssembler, ParquetFile, Pick, RowGroup};
use crate::model::file_options::Compression;
use crate::model::table::{Column, PortableDefault, Table};
use crate::model::types::LogicalType;

/// The most that is on its way to the storage at once.
const SENDING_BYTES: usize = 16 << 20;
/// What a file counts as at least, which bounds the number of small ones.
const LEAST_FILE_BYTES: usize = 1 << 20;

/// For these columns of every row, as they are stored.
pub fn request_for<'a>(table: &Table, columns: impl IntoIterator<Item = &'a Column>) -> ReadRequest {
    let columns = columns.into_iter().map(|column| ReadColumn::as_stored(column, false)).collect();
    ReadRequest { columns, ..ReadRequest::of(table, table.name.to_string()) }
}

/// What the rows have that were written without the column.
pub fn default_of(column: &Column) -> Option<&str> {
    if let Some(PortableDefault::Literal(text)) = &column.default.as_ref()?.portable { Some(text) } else { None }
}

impl Revision {
    /// It blocks. The first `skipped` rows are passed over.
    pub(super) fn read_parts(&self, parts: &[Part], mut skipped: u64, output: &mut Output<'_>) -> Result<()> {
        for part in parts {
            if skipped < part.rows && output.wants_more() {
                let key = format!("{}/{}", self.hold.folder, part.key);
                let blob = self.datasets.storage.blob(&FoundFile { key, etag: String::new(), bytes: part.bytes })?;
                let file = ParquetFile::open(blob.as_ref())?;
                let pick = |ReadColumn { source, .. }: &ReadColumn| match file.place_of(&source.name) {
                    Some(place) => Pick::Column(place),
                    None => Pick::Constant(default_of(source).map(str::to_owned)),
                };
                let picks: Vec<_> = output.request.columns.iter().map(pick).collect();
                file.read(blob.as_ref(), ParquetFile::from_row(skipped + 1), &picks, output)?;
            }
            skipped = skipped.saturating_sub(part.rows);
        }
        Ok(())
    }
}

/// Stores a load's files while it goes on.
pub struct Sender {
    pub revision: Arc<Revision>,
    room: Arc<Semaphore>,
    sending: Mutex<JoinSet<Result<()>>>,
}

impl Sender {
    pub fn new(revision: Arc<Revision>) -> Arc<Self> {
        Arc::new(Self { revision, room: Arc::new(Semaphore::new(SENDING_BYTES)), sending: Mutex::default() })
    }

    /// Returns the file's key.
    pub async fn send(&self, extension: &str, bytes: Vec<u8>) -> Result<String> {
        let room =
            self.room.clone().acquire_many_owned(bytes.len().clamp(LEAST_FILE_BYTES, SENDING_BYTES) as u32).await;
        let (revision, mut sending) = (self.revision.clone(), self.sending.lock());
        while let Some(sent) = sending.try_join_next() {
            sent??;
        }
        let key = revision.hold.new_key(extension);
        let whole = format!("{}/{key}", revision.hold.folder);
        sending.spawn(async move {
            let _room = room;
            revision
                .datasets
                .storage
                .put(&whole, bytes)
                .await
                .map_err(|error| error.context("the dataset can't be written"))
        });
        Ok(key)
    }

    /// Returns once all that was sent is stored.
    pub async fn settle(&self) -> Result<()> {
        let mut sending = std::mem::take(&mut *self.sending.lock());
        while let Some(sent) = sending.join_next().await {
            sent??;
        }
        Ok(())
    }
}

pub struct PartWriter {
    sender: Arc<Sender>,
    columns: Vec<(String, LogicalType)>,
    as_text: Vec<usize>,
    open: Option<(ParquetAssembler, GroupEncoder)>,
    parts: Vec<Part>,
}

impl PartWriter {
    pub fn new<'a>(sender: &Arc<Sender>, columns: impl IntoIterator<Item = &'a Column>) -> Self {
        let columns = columns.into_iter().map(|column| (column.name.clone(), column.logical)).collect();
        Self { sender: sender.clone(), columns, as_text: Vec::new(), open: None, parts: Vec::new() }
    }

    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        loop {
            let (_, encoder) = match &mut self.open {
                Some(open) => open,
                none => {
                    let file = ParquetAssembler::new(&self.columns, &self.as_text, Compression::Zstd)?;
                    let encoder = file.encoder();
                    none.insert((file, encoder))
                }
            };
            match encoder.convert(batch) {
                Ok(arrays) => {
                    let full = encoder.write_converted(batch, &arrays)?;
                    return if full.is_some() { self.close(full).await } else { Ok(()) };
                }
                Err(place) if self.as_text.contains(&place) => {
                    return Err(Error::in_column(&self.columns[place].0, "a value is not of its type"));
                }
                Err(place) => {
                    let held = encoder.finish()?;
                    self.close(held).await?;
                    self.as_text.push(place);
                }
            }
        }
    }

    async fn close(&mut self, group: Option<RowGroup>) -> Result<()> {
        let Some(((mut file, _), group)) = self.open.take().zip(group) else { return Ok(()) };
        let (rows, mut bytes) = (group.rows, file.add(group)?);
        bytes.extend(file.finish()?);
        let as_text = self.as_text.iter().map(|&place| self.columns[place].0.clone()).collect();
        self.parts.push(Part {
            rows,
            bytes: bytes.len() as u64,
            as_text,
            key: self.sender.send("parquet", bytes).await?,
        });
        Ok(())
    }

    /// The parts since the last call.
    pub async fn finish(&mut self) -> Result<Vec<Part>> {
        let held = self.open.as_mut().map(|(_, encoder)| encoder.finish()).transpose()?;
        self.close(held.flatten()).await?;
        Ok(std::mem::take(&mut self.parts))
    }
}
