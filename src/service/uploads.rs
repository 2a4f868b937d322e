//! Takes a file for a dataset's table. It goes to a temporary file first, since it is read twice.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::sync::Mutex;
use uuid::Uuid;

use super::datasets::subject;
use super::{Caller, Conflict, Error, Integrator, Result, Service};
use crate::engine::ErrorKind;
use crate::formats::DiskFile;
use crate::jobs::{self, Upload};
use crate::model::dataset::{UploadQuery, Uploaded};
use crate::model::fault::Fault;
use crate::model::file_options::{FileOptions, FileReading};
use crate::model::name::{MAX_NAME_CHARS, NAME_RULE, is_name};
use crate::model::replicate::{TableChoice, TableOptions};
use crate::model::stream_options::{StreamOptions, WriteMode};

/// The workspace, the dataset and the table.
type Target = (Uuid, String, String);

pub struct Uploads {
    max_bytes: u64,
    /// Uploads to one table take turns, so that none builds on rows that another is replacing.
    turns: parking_lot::Mutex<HashMap<Target, Weak<Mutex<()>>>>,
}

impl Uploads {
    pub fn new(max_bytes: u64) -> Self {
        Self { max_bytes, turns: Default::default() }
    }

    fn turn(&self, target: Target) -> Arc<Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&target).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(target, Arc::downgrade(&turn));
        turn
    }

    async fn receive<E: From<Error>>(
        &self,
        announced: u64,
        body: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<DiskFile, E> {
        let unusable = |error| Error::Internal(format!("the temporary folder can't take an upload: {error}"));
        let check =
            |bytes: u64| if bytes > self.max_bytes { Err(Error::UploadTooLarge(self.max_bytes >> 20)) } else { Ok(()) };
        check(announced)?;
        let file = tokio::fs::File::from_std(tempfile::tempfile().map_err(unusable)?);
        let (mut file, mut body, mut size) = (BufWriter::with_capacity(1 << 20, file), pin!(body), 0);
        while let Some(chunk) = body.try_next().await? {
            size += chunk.len() as u64;
            check(size)?;
            file.write_all(&chunk).await.map_err(unusable)?;
        }
        file.flush().await.map_err(unusable)?;
        Ok(DiskFile::new(file.into_inner().into_std().await, size))
    }
}

fn table_options(table: &str, query: UploadQuery, reading: FileReading) -> Result<TableOptions> {
    let typed = |text: &String| text.rsplit_once(':').map(|(name, logical)| (name.to_owned(), logical.to_owned()));
    let types = query
        .types
        .iter()
        .map(typed)
        .collect::<Option<_>>()
        .ok_or_else(|| Fault::new("/types", "each is a column and its type, as in `zip:text`"))?;
    let files = FileOptions { reading, types, ..FileOptions::default() };
    Error::unless_empty(files.faults())?;
    let [key, columns] = [query.key, query.columns].map(|names| Some(names).filter(|names| !names.is_empty()));
    let choice = TableChoice {
        name: Some("the file".into()),
        into: Some(table.to_owned()),
        key,
        columns,
        ..TableChoice::default()
    };
    Ok(TableOptions { choice, options: StreamOptions { files, ..StreamOptions::default() }, ..TableOptions::default() })
}

impl Service {
    /// `announced` is the length that the body is said to have, or 0.
    pub async fn upload_table<E: From<Error>>(
        &self,
        caller: &Caller<Integrator>,
        (key, table): (&str, &str),
        (query, reading): (UploadQuery, FileReading),
        (announced, body): (u64, impl Stream<Item = Result<Bytes, E>>),
    ) -> Result<Uploaded, E> {
        let (workspace, write_mode) = (caller.workspace, query.write_mode.unwrap_or(WriteMode::Drop));
        let (dataset, options) = (self.upload_target(caller, key, table).await?, table_options(table, query, reading)?);
        let file = self.uploads.receive(announced, body).await?;
        let turn = self.uploads.turn((workspace, dataset.clone(), table.to_owned()));
        let _turn = turn.lock().await;
        Ok(self.load_upload(caller, Upload { workspace, dataset, table: options, write_mode, file }).await?)
    }

    /// The dataset's name.
    async fn upload_target(&self, caller: &Caller<Integrator>, key: &str, table: &str) -> Result<String> {
        let name = match self.store.read().await?.dataset(caller.workspace, key).await? {
            Some(found) => found.summary.name,
            None if Uuid::try_parse(key).is_ok() => return Err(Error::not_found("dataset", key)),
            None => key.to_owned(),
        };
        let unfit = [("/dataset", &name[..]), ("/table", table)]
            .into_iter()
            .filter(|(_, name)| !is_name(name) || name.chars().count() > MAX_NAME_CHARS);
        Error::unless_empty(
            unfit
                .map(|(pointer, _)| {
                    Fault::new(pointer, format!("{NAME_RULE}; it has {MAX_NAME_CHARS} characters at most"))
                })
                .collect(),
        )?;
        Ok(name)
    }

    async fn load_upload(&self, caller: &Caller<Integrator>, upload: Upload) -> Result<Uploaded> {
        let (workshop, name) = (self.workshop.clone(), upload.dataset.clone());
        let uploaded = self.workshop.run(async move { jobs::upload(&workshop, upload).await }).await.map_err(
            |error| match error.kind {
                ErrorKind::Row | ErrorKind::Refused | ErrorKind::Undefined => Fault::new("", error.message).into(),
                ErrorKind::Contention => Conflict::WrongStatus(error.message).into(),
                _ => Error::from(error),
            },
        )?;
        let mut tx = self.store.write().await?;
        if let Some(dataset) = tx.dataset(caller.workspace, &name).await? {
            let detail = format!("{} rows to {}", uploaded.rows_written, uploaded.table.description.summary.full_name);
            caller.commit(tx, subject(&dataset.summary), "uploaded", Some(detail)).await?;
        }
        Ok(uploaded)
    }
}
