//! A file being written, which nobody sees until it is whole.
//!
//! On a disk it is a hidden file beside its place, and is renamed. For a bucket it is a temporary file, and then an
//! upload that is completed. Either has an id, by which a later worker can discard it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::multipart::{MultipartStore, PartId};
use uuid::Uuid;

use super::error::on_disk;
use super::storage::{Home, Storage};
use crate::engine::{Error, Result};
use crate::formats::DiskFile;

/// A smaller file stays in memory, so that a load of many tables needs few open files.
const HELD_BYTES: usize = 64 << 10;
const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 2;

pub struct Draft {
    storage: Storage,
    pub key: String,
    /// For a bucket, it is known only once the upload has begun.
    pub id: Option<String>,
    pub bytes: u64,
    held: Vec<u8>,
    file: Option<File>,
    parts: Vec<PartId>,
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(|error| on_disk(&error))
}

fn beside(real: &Path, id: &str) -> PathBuf {
    real.with_file_name(format!(".acequia-{id}.part"))
}

impl Draft {
    pub fn new(storage: &Storage, key: String) -> Self {
        let id = matches!(storage.home, Home::Disk { .. }).then(|| Uuid::now_v7().simple().to_string());
        Self { storage: storage.clone(), key, id, bytes: 0, held: Vec::new(), file: None, parts: Vec::new() }
    }

    /// Whether these bytes would make it leave something behind, should the process die.
    pub fn would_land(&self, bytes: &[u8]) -> bool {
        self.id.is_some() && self.file.is_none() && self.held.len() + bytes.len() > HELD_BYTES
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        if self.file.is_none() && self.held.len() + bytes.len() <= HELD_BYTES {
            self.held.extend_from_slice(bytes);
            return Ok(());
        }
        self.file()?.write_all(bytes).map_err(|error| on_disk(&error))
    }

    fn file(&mut self) -> Result<&File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let place = self.storage.real(&self.key)?.zip(self.id.as_ref()).map(|(real, id)| beside(&real, id));
                let create = || {
                    let mut file = match &place {
                        Some(place) => {
                            place.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create_new(place))?
                        }
                        None => tempfile::tempfile()?,
                    };
                    file.write_all(&self.held).map(|()| file)
                };
                create().map_err(|error| on_disk(&error))?
            }
        };
        self.held = Vec::new();
        Ok(self.file.insert(file))
    }

    /// Gives it its id, after its last bytes.
    pub async fn begin(&mut self) -> Result<()> {
        if let (Home::Bucket { client, .. }, None) = (&self.storage.home, &self.id) {
            self.id = Some(client.create_multipart(&self.storage.path(&self.key)?).await?);
        }
        Ok(())
    }

    /// Does all but the last step.
    pub async fn prepare(&mut self) -> Result<()> {
        self.file()?;
        let (file, id) = self.file.take().zip(self.id.as_ref()).ok_or_else(Error::canceled)?;
        let Home::Bucket { client, .. } = &self.storage.home else { return blocking(move || file.sync_all()).await };
        let (file, path, size) = (
            DiskFile::new(file, self.bytes),
            self.storage.path(&self.key)?,
            PART_BYTES.max(self.bytes.div_ceil(MAX_PARTS)),
        );
        let upload = async |number: u64| {
            let (part, mut bytes) = (file.at(number * size), Vec::with_capacity(size.min(self.bytes) as usize));
            let bytes = blocking(move || part.take(size).read_to_end(&mut bytes).map(|_| bytes)).await?;
            Ok::<_, Error>(client.put_part(&path, id, number as usize, bytes.into()).await?)
        };
        let uploads: Vec<_> = (0..self.bytes.div_ceil(size).max(1)).map(&upload).collect();
        self.parts = stream::iter(uploads).buffered(PARTS_AT_ONCE).try_collect().await?;
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<()> {
        let id = self.id.clone().ok_or_else(Error::canceled)?;
        match (&self.storage.home, self.storage.real(&self.key)?) {
            (Home::Bucket { client, .. }, _) => Ok(client
                .complete_multipart(&self.storage.path(&self.key)?, &id, std::mem::take(&mut self.parts))
                .await
                .map(drop)?),
            (Home::Disk { .. }, real) => {
                let real = real.ok_or_else(Error::canceled)?;
                blocking(move || {
                    // Whoever could read the old file can read the new one, and nobody else.
                    if let Ok(old) = fs::metadata(&real) {
                        fs::set_permissions(beside(&real, &id), old.permissions())?;
                    }
                    fs::rename(beside(&real, &id), &real)?;
                    real.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
                })
                .await
            }
        }
    }
}

impl Storage {
    /// After this, the draft can no longer become the file.
    pub(super) async fn discard(&self, key: &str, id: &String) -> Result<()> {
        let discarded = match (&self.home, self.real(key)?) {
            (Home::Bucket { client, .. }, _) => client.abort_multipart(&self.path(key)?, id).await.map_err(Error::from),
            (Home::Disk { .. }, real) => {
                real.map_or(Ok(()), |real| fs::remove_file(beside(&real, id))).map_err(|error| on_disk(&error))
            }
        };
        discarded.or_else(|error| if error.is_passing() { Err(error) } else { Ok(()) })
    }
}
