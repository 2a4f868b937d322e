//! Finds the columns of a source with dynamic types whose values are not all of the declared type.

use std::sync::Arc;

use super::Planner;
use crate::engine::Result;
use crate::engine::catalog::Medium;
use crate::engine::source::{ReadRequest, visit_alone};
use crate::engine::value::{Cast, Cell};
use crate::model::table::Table;
use crate::model::types::LogicalType;

/// Whether the value would come back from a column of the type as it is.
fn is_kept(cell: Cell<'_>, logical: LogicalType, scratch: &mut String) -> bool {
    match (cell, Cast::checked(logical).apply(cell, scratch)) {
        (Cell::RawText(bytes), Ok(Cell::Text(text))) => bytes == text.as_bytes(),
        (Cell::Int(_), Ok(Cell::Bool(_))) => true,
        (Cell::Int(_) | Cell::Float(_), Ok(Cell::Text(_))) => matches!(logical, LogicalType::Decimal(_)),
        (cell, converted) => converted == Ok(cell),
    }
}

impl Planner<'_> {
    /// A file or a dataset has no types of its own to hold values to, so it takes such a column as it is.
    pub(super) async fn with_mixed_columns(&self, mut table: Table) -> Result<Table> {
        if !self.source.capabilities().dynamic_types || self.medium() == Medium::Database {
            return Ok(table);
        }
        let columns = table.columns.iter().map(|column| self.ours(column)).collect();
        let (request, mut scratch) =
            (ReadRequest { columns, ..ReadRequest::of(&table, table.name.to_string()) }, String::new());
        visit_alone(self.source, &Arc::new(request), |cells| {
            let misfits = table
                .columns
                .iter_mut()
                .zip(cells)
                .filter(|(column, cell)| !is_kept(**cell, column.logical, &mut scratch));
            misfits.for_each(|(column, _)| column.logical = LogicalType::Any);
            Ok(())
        })
        .await?;
        Ok(table)
    }
}
