//! Gives blocking readers the bytes of exactly the version of a file that was found.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{GetOptions, GetResult, GetResultPayload, ObjectStore};
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::error::{changed, on_disk};
use super::storage::{Home, Storage};
use crate::engine::files::FoundFile;
use crate::engine::{Error, Result};
use crate::formats::{Blob, DiskFile};

struct Object {
    store: Arc<dyn ObjectStore>,
    path: Path,
    file: FoundFile,
    runtime: Handle,
}

impl Storage {
    /// It blocks. An empty tag stands for a file that never changes.
    pub fn blob(&self, file: &FoundFile) -> Result<Box<dyn Blob>> {
        let object = Object {
            store: self.store.clone(),
            path: self.path(&file.key)?,
            file: file.clone(),
            runtime: Handle::current(),
        };
        if let Home::Disk { .. } = self.home
            && let GetResultPayload::File(opened, _) = object.get(None)?.payload
        {
            let file = DiskFile::new(opened, file.bytes);
            return Ok(Box::new(Watched { modified: stamp(&file)?.1, file }));
        }
        Ok(Box::new(object))
    }
}

impl Object {
    fn get(&self, range: Option<Range<u64>>) -> Result<GetResult> {
        let if_match = Some(self.file.etag.clone()).filter(|etag| !etag.is_empty());
        let options = GetOptions { if_match, range: range.map(Into::into), ..GetOptions::default() };
        Ok(self.runtime.block_on(self.store.get_opts(&self.path, options))?)
    }

    fn bytes(&self, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        if range.is_empty() {
            return Ok(Box::new(io::empty()));
        }
        let chunks = self.get(Some(range))?.into_stream().map_err(|error| io::Error::other(Error::from(error)));
        Ok(Box::new(SyncIoBridge::new_with_handle(StreamReader::new(chunks), self.runtime.clone())))
    }
}

impl Blob for Object {
    fn size(&self) -> u64 {
        self.file.bytes
    }

    fn stream(&self, from: u64) -> Result<Box<dyn Read + Send>> {
        self.bytes(from..self.size())
    }

    fn on_disk(&self, range: Range<u64>) -> Result<DiskFile> {
        DiskFile::spool(self.bytes(range.clone())?, range.start)
    }
}

/// A file on a disk, which its writer may still be at.
struct Watched {
    file: DiskFile,
    modified: SystemTime,
}

fn stamp(file: &DiskFile) -> Result<(u64, SystemTime)> {
    file.file().metadata().and_then(|facts| Ok((facts.len(), facts.modified()?))).map_err(|error| on_disk(&error))
}

impl Blob for Watched {
    fn size(&self) -> u64 {
        self.file.size()
    }

    fn stream(&self, from: u64) -> Result<Box<dyn Read + Send>> {
        self.file.stream(from)
    }

    fn on_disk(&self, range: Range<u64>) -> Result<DiskFile> {
        self.file.on_disk(range)
    }

    fn check_unchanged(&self) -> Result<()> {
        (stamp(&self.file)? == (self.size(), self.modified)).then_some(()).ok_or_else(changed)
    }
}
