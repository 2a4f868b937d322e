//! Gives a table's rows as a page or as a file.

use std::sync::Arc;

use super::Revision;
use super::manifest::StoredTable;
use super::parts::request_for;
use crate::engine::source::ReadRequest;
use crate::engine::value::{Cast, Rows};
use crate::engine::{Error, ErrorKind, Result};
use crate::formats::{Assembler, JsonRows, Output, Style};
use crate::model::file_options::FileFormat;
use crate::model::types::LogicalType;

/// A page ends with the batch that takes it past this.
const PAGE_BYTES: usize = 4 << 20;

fn typed_names(request: &ReadRequest) -> Vec<(String, LogicalType)> {
    request.columns.iter().map(|column| (column.source.name.clone(), column.cast.to)).collect()
}

impl Revision {
    /// It blocks. Each row is a line of JSON.
    pub fn page(&self, table: &StoredTable, skipped: u64, limit: u64) -> Result<Vec<u8>> {
        let request =
            Arc::new(ReadRequest { limit: Some(limit), ..request_for(&table.definition, &table.definition.columns) });
        let (encoder, mut lines) = (JsonRows::new(&typed_names(&request), true), Vec::new());
        let emit = |rows: Rows| {
            lines.extend(rows.batch.map_or(Ok(Vec::new()), |batch| encoder.encode(&batch, ["", "\n"]))?);
            if lines.len() < PAGE_BYTES { Ok(()) } else { Err(Error::canceled()) }
        };
        match Output::collect(&request, emit, |output| self.read_parts(&table.parts, skipped, output)) {
            Err(error) if error.kind != ErrorKind::Canceled => Err(error),
            _ => Ok(lines),
        }
    }

    /// It blocks, and gives `send` the file bit by bit.
    pub fn export(&self, table: &StoredTable, style: Style, mut send: impl FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let mut request = request_for(&table.definition, &table.definition.columns);
        let mixed = request
            .columns
            .iter_mut()
            .filter(|column| column.cast.to == LogicalType::Any && style.format == FileFormat::Parquet);
        mixed.for_each(|column| column.cast = Cast::checked(LogicalType::TEXT));
        let is_text = |name: &String| table.parts.iter().any(|part| part.as_text.contains(name));
        let as_text: Vec<_> =
            request.column_names().enumerate().filter(|(_, name)| is_text(name)).map(|(place, _)| place).collect();

        let mut file = Assembler::new(&typed_names(&request), style, &as_text)?;
        let mut encoder = file.encoder();
        let emit = |rows: Rows| match rows.batch.map(|batch| encoder.write(&batch)).transpose()?.flatten() {
            Some(chunk) => send(file.add(chunk)?),
            None => Ok(()),
        };
        Output::collect(&Arc::new(request), emit, |output| self.read_parts(&table.parts, 0, output))?;
        encoder.finish()?.map_or(Ok(()), |chunk| send(file.add(chunk)?))?;
        send(file.finish()?)
    }
}
