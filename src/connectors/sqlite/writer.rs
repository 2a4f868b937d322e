//! Writes batches to staging, refusing each value that a column's affinity would change.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use rusqlite::Connection;
use rusqlite::types::{ToSqlOutput, ValueRef};

use super::file::Handle;
use super::types::Affinity;
use super::{SQL, create};
use crate::connectors::sql::{ORDER_COLUMN, join};
use crate::engine::destination::{LoadColumn, TablePlan, Writer};
use crate::engine::value::decimal::{self, Decimal};
use crate::engine::value::{Cell, ColumnView, Misfit, write_float};
use crate::engine::{Error, Result};
use crate::model::types::LogicalType;

pub struct StagedTable {
    pub plan: TablePlan,
    /// The temporary table, as SQL.
    pub stage: String,
    storage: Vec<Storage>,
    insert: String,
}

/// How one column keeps its values.
struct Storage {
    affinity: Affinity,
    /// SQLite would put a number of its own in place of a NULL.
    rowid: bool,
    /// Trailing zeros of its text are no part of its value.
    decimal: bool,
}

impl StagedTable {
    pub fn new(plan: TablePlan, number: u32) -> Self {
        let stage = format!("temp._acequia_stage_{number}");
        let storage = |column: &LoadColumn| Storage {
            affinity: Affinity::of_column(&column.target),
            rowid: create::is_rowid(&plan, &column.target),
            decimal: matches!(column.carried, LogicalType::Decimal(_)),
        };
        let places = vec!["?"; plan.columns.len()].join(", ");
        let insert = format!("INSERT INTO {stage} ({}) VALUES ({places})", SQL.names(plan.column_names()));
        Self { storage: plan.columns.iter().map(storage).collect(), stage, insert, plan }
    }

    pub fn create_statement(&self) -> String {
        let columns = join(self.plan.column_names().zip(&self.storage), "", |(name, storage)| {
            format!(", {} {}", SQL.name(name), storage.affinity)
        });
        format!("CREATE TABLE {} ({ORDER_COLUMN} INTEGER PRIMARY KEY{columns})", self.stage)
    }

    fn write(&self, conn: &Connection, batch: &RecordBatch) -> Result<()> {
        let views = ColumnView::all(batch, self.plan.columns.iter().map(|column| column.carried))?;
        let (mut insert, mut scratch) = (conn.prepare_cached(&self.insert)?, String::new());
        conn.execute_batch("BEGIN")?;
        for row in 0..batch.num_rows() {
            for (index, (view, storage)) in views.iter().zip(&self.storage).enumerate() {
                let value = storage.store(view.get(row), &mut scratch);
                let value = value.map_err(|misfit| Error::bad_value(&self.plan.columns[index].target.name, misfit))?;
                insert.raw_bind_parameter(index + 1, ToSqlOutput::Borrowed(value))?;
            }
            insert.raw_execute()?;
        }
        Ok(conn.execute_batch("COMMIT")?)
    }
}

impl Storage {
    #[inline]
    fn store<'a>(&self, cell: Cell<'a>, scratch: &'a mut String) -> Result<ValueRef<'a>, Misfit> {
        let value = match (cell, self.affinity) {
            (Cell::Null, _) => ValueRef::Null,
            (Cell::Bool(value), _) => ValueRef::Integer(value.into()),
            (Cell::Int(value), _) => ValueRef::Integer(value),
            // SQLite turns NaN into NULL, and writes floats as text with too few digits.
            (Cell::Float(value), affinity) if value.is_nan() || affinity == Affinity::Text => {
                scratch.clear();
                write_float(scratch, value, false);
                ValueRef::Text(scratch.as_bytes())
            }
            (Cell::Float(value), _) => ValueRef::Real(value),
            (Cell::Text(text), Affinity::Numeric | Affinity::Real) if looks_numeric(text) => self.number(text)?,
            (Cell::RawText(bytes), Affinity::Numeric | Affinity::Real) if let Ok(text) = str::from_utf8(bytes) => {
                return self.store(Cell::Text(text), scratch);
            }
            (Cell::Text(text), _) => ValueRef::Text(text.as_bytes()),
            (Cell::RawText(bytes), _) => ValueRef::Text(bytes),
            (Cell::Bytes(bytes), _) => ValueRef::Blob(bytes),
        };
        match value {
            ValueRef::Integer(value) if self.affinity == Affinity::Real && value as f64 as i128 != value.into() => {
                Err(Misfit::DIGITS)
            }
            ValueRef::Integer(_) => Ok(value),
            ValueRef::Real(real) if real.fract() == 0.0 => Ok(value),
            ValueRef::Null if self.rowid => Err(Misfit::NULL),
            _ if self.rowid => Err(Misfit::Not("an integer")),
            _ => Ok(value),
        }
    }

    fn number(&self, text: &str) -> Result<ValueRef<'static>, Misfit> {
        let respelled = Misfit::Because(
            "SQLite would turn text into a number that is written differently; declare the column as TEXT",
        );
        let number =
            Decimal::parse(text).filter(|number| self.decimal || !(number.fraction.ends_with('0') || text == "-0"));
        match number.ok_or(respelled)?.to_i64() {
            Some(integer) => Ok(ValueRef::Integer(integer)),
            None => decimal::to_float(text).map(ValueRef::Real).ok_or(Misfit::DIGITS),
        }
    }
}

fn looks_numeric(text: &str) -> bool {
    let text = text.trim_matches([' ', '\t', '\n', '\u{b}', '\u{c}', '\r']);
    text.parse::<f64>().is_ok() && text.bytes().any(|byte| byte.is_ascii_digit())
}

pub struct StagingWriter {
    pub handle: Handle,
    pub table: Arc<StagedTable>,
}

#[async_trait]
impl Writer for StagingWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let table = self.table.clone();
        self.handle.call(move |conn| table.write(conn, &batch)).await
    }

    /// Each batch is a transaction of its own already.
    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
