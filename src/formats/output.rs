//! Hands the rows that blocking code reads to an async sink.

use std::sync::Arc;

use tokio::sync::mpsc;

use crate::engine::source::{ReadRequest, Sink};
use crate::engine::value::{BatchBuilder, Rows};
use crate::engine::{Error, Result};
use crate::model::aside::AsideRow;

pub struct Output<'a> {
    pub request: Arc<ReadRequest>,
    pub batch: BatchBuilder,
    /// What the reason for a rejected row starts with.
    pub origin: String,
    /// How many more rows are wanted.
    left: u64,
    emit: &'a mut dyn FnMut(Rows) -> Result<()>,
}

impl Output<'_> {
    /// Gives `emit` each batch of the rows that `read` puts out.
    pub fn collect(
        request: &Arc<ReadRequest>,
        mut emit: impl FnMut(Rows) -> Result<()>,
        read: impl FnOnce(&mut Output<'_>) -> Result<()>,
    ) -> Result<()> {
        let left = request.limit.unwrap_or(u64::MAX);
        let mut output = Output {
            request: request.clone(),
            batch: BatchBuilder::new(request),
            origin: String::new(),
            left,
            emit: &mut emit,
        };
        read(&mut output)?;
        (output.emit)(output.batch.take()?)
    }

    pub fn wants_more(&self) -> bool {
        self.left > 0
    }

    /// Returns whether more rows are wanted.
    #[inline]
    pub fn end_row(&mut self) -> Result<bool> {
        let full = self.batch.end_row()?;
        self.pass(full)
    }

    pub fn reject(&mut self, row: AsideRow) -> Result<bool> {
        let full = self.batch.reject(row)?;
        self.pass(full)
    }

    #[inline]
    fn pass(&mut self, full: Option<Rows>) -> Result<bool> {
        full.map_or(Ok(()), &mut self.emit)?;
        self.left = self.left.saturating_sub(1);
        Ok(self.wants_more())
    }
}

/// Runs `read` on a thread that may block. Dropping this future stops it at its next batch.
pub async fn read_blocking(
    request: &Arc<ReadRequest>,
    sink: &mut dyn Sink,
    read: impl FnOnce(&mut Output<'_>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let (request, (sender, mut batches)) = (request.clone(), mpsc::channel(2));
    let emit = move |rows| sender.blocking_send(rows).map_err(|_| Error::canceled());
    let reading = tokio::task::spawn_blocking(move || Output::collect(&request, emit, read));
    while let Some(rows) = batches.recv().await {
        sink.push(rows).await?;
    }
    reading.await?
}
