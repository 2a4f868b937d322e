//! The bytes of one version of a file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::engine::{Error, Result};

pub trait Blob: Send + Sync {
    fn size(&self) -> u64;

    fn stream(&self, from: u64) -> Result<Box<dyn Read + Send>>;

    /// A file that has at least these bytes, each at its own offset.
    fn on_disk(&self, range: Range<u64>) -> Result<DiskFile>;

    /// Fails if it has been written to since it was found, so that what was read may be a mix.
    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }
}

/// An open file with a position of its own, so that many can read it at once.
#[derive(Clone)]
pub struct DiskFile {
    file: Arc<File>,
    size: u64,
    position: u64,
}

impl DiskFile {
    pub fn new(file: File, size: u64) -> Self {
        Self { file: Arc::new(file), size, position: 0 }
    }

    /// Copies the bytes into a nameless temporary file, from this offset on.
    pub fn spool(mut bytes: impl Read, offset: u64) -> Result<Self> {
        let mut copy = || {
            let mut file = io::BufWriter::with_capacity(256 << 10, tempfile::tempfile()?);
            file.seek(SeekFrom::Start(offset))?;
            let copied = io::copy(&mut bytes, &mut file)?;
            Ok(Self::new(file.into_inner()?, offset + copied))
        };
        copy().map_err(unreadable)
    }

    pub fn at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }

    pub fn file(&self) -> &File {
        &self.file
    }
}

impl Read for DiskFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.size.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        self.file.read_at(&mut buffer[..room], self.position).inspect(|read| self.position += *read as u64)
    }
}

impl Seek for DiskFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(by) => self.size.checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl Blob for DiskFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn stream(&self, from: u64) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(self.at(from)))
    }

    fn on_disk(&self, _range: Range<u64>) -> Result<DiskFile> {
        Ok(self.at(0))
    }
}

/// A stream passes on its store's errors inside its own.
pub fn unreadable(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| Error::refused(format!("it can't be read: {error}")))
}

/// Tells blocking work that nobody waits for it any more.
#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Runs the work on a thread that may block, and stops it if this future is dropped.
    pub async fn run<T: Send + 'static>(work: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Result<T> {
        struct Guard(Stop);
        impl Drop for Guard {
            fn drop(&mut self) {
                self.0.0.store(true, Ordering::Relaxed);
            }
        }
        let stop = Self::default();
        let _guard = Guard(stop.clone());
        tokio::task::spawn_blocking(move || work(&stop)).await?
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) { Err(Error::canceled()) } else { Ok(()) }
    }
}
