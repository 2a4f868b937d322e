//! Sets rows aside for people to look at.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::observer::Observer;
use super::value::Cell;
use super::value::packed::show;
use super::{Error, Result};
use crate::model::aside::{AsideRow, Finding, RowText};

const HELD_BYTES: usize = 256 << 10;

/// Keeps rows durably, by stream.
#[async_trait]
pub trait Shelf: Send + Sync {
    /// Removes what an earlier worker of the run put there.
    async fn clear(&self, into: &str) -> Result<()>;
    async fn put(&self, into: &str, rows: Vec<AsideRow>) -> Result<()>;
}

pub fn row_text<'a, 'c>(names: impl Iterator<Item = &'a String>, cells: impl Iterator<Item = Cell<'c>>) -> RowText {
    RowText(names.cloned().zip(cells.map(show)).collect())
}

pub fn rejected<'a, 'c>(
    names: impl Iterator<Item = &'a String>,
    cells: impl Iterator<Item = Cell<'c>>,
    reason: &str,
) -> AsideRow {
    AsideRow { finding: Finding::Rejected(reason.to_owned()), values: row_text(names, cells) }
}

/// Gathers one stream's rows, and shelves many at a time.
pub(super) struct Tray {
    shelf: Arc<dyn Shelf>,
    into: String,
    rows: Vec<AsideRow>,
    bytes: usize,
}

impl Tray {
    pub async fn open(shelf: &Arc<dyn Shelf>, into: &str) -> Result<Self> {
        shelf.clear(into).await?;
        Ok(Self { shelf: shelf.clone(), into: into.to_owned(), rows: Vec::new(), bytes: 0 })
    }

    pub async fn add(&mut self, row: AsideRow) -> Result<()> {
        self.bytes += size_of::<AsideRow>() + row.bytes();
        self.rows.push(row);
        if self.bytes < HELD_BYTES { Ok(()) } else { self.flush().await }
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        if self.rows.is_empty() { Ok(()) } else { self.shelf.put(&self.into, std::mem::take(&mut self.rows)).await }
    }
}

/// Takes one stream's bad rows, up to its limit.
pub struct RejectBin {
    tray: Mutex<Tray>,
    observer: Arc<dyn Observer>,
    most: u64,
    count: AtomicU64,
}

impl RejectBin {
    pub(super) fn new(tray: Tray, observer: Arc<dyn Observer>, most: u32) -> Self {
        Self { tray: Mutex::new(tray), observer, most: most.into(), count: AtomicU64::new(0) }
    }

    /// The row that is one too many is kept too, since it shows why the stream fails.
    pub async fn add(&self, row: AsideRow) -> Result<()> {
        let mut tray = self.tray.lock().await;
        let too_many = match &row.finding {
            Finding::Rejected(reason) if self.room() == 0 => Some(Error::refused(format!(
                "more rows are bad than the {} that `max_rejects` allows; the last: {reason}",
                self.most
            ))),
            _ => None,
        };
        self.count.fetch_add(1, Ordering::Relaxed);
        self.observer.rejected(&tray.into, 1);
        tray.add(row).await?;
        too_many.map_or(Ok(()), Err)
    }

    /// How many more rows it takes.
    pub fn room(&self) -> u64 {
        self.most.saturating_sub(self.count())
    }

    pub(super) fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }

    pub(super) async fn flush(&self) -> Result<()> {
        self.tray.lock().await.flush().await
    }
}
