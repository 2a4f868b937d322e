//! A database file as the destination of one job.
//!
//! Rows are staged in temporary tables. Those take no lock on the file, and vanish with the process.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use async_trait::async_trait;
use rusqlite::Connection;

use super::catalog::{Schema, UTC_NOW, rows};
use super::file::{File, Handle};
use super::read::Database;
use super::types::Affinity;
use super::writer::{StagedTable, StagingWriter};
use super::{SQL, create, literal, publish, sift, state, types};
use crate::engine::aside::RejectBin;
use crate::engine::checkpoint::States;
use crate::engine::destination::{
    Alteration, Claim, Destination, Dialect, Load, Published, Room, Staged, TablePlan, Writer,
};
use crate::engine::source::Source;
use crate::engine::value::Cell;
use crate::engine::{Error, Result};
use crate::model::table::{Column, Table};
use crate::model::table_name::TableName;
use crate::model::types::{LogicalType, NativeType};

pub struct Target {
    file: File,
    reader: Database,
    handle: Handle,
    stages: AtomicU32,
}

impl Target {
    pub fn new(file: &File) -> Self {
        Self {
            file: file.clone(),
            reader: Database::new(file),
            handle: Handle::writing(file),
            stages: AtomicU32::new(0),
        }
    }

    /// A missing file is an empty database, and looking at it must not create it.
    async fn look<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.file.exists() { self.handle.call(work).await } else { Ok(T::default()) }
    }
}

#[async_trait]
impl Destination for Target {
    fn source(&self) -> &dyn Source {
        &self.reader
    }

    fn site(&self) -> String {
        self.file.location()
    }

    async fn describe(&self, names: &[TableName]) -> Result<HashMap<TableName, Result<Table>>> {
        let names = names.to_vec();
        self.look(move |conn| {
            let schema = Schema::read(conn)?;
            let mut dependents = schema.dependents(conn)?;
            let described = names.into_iter().filter_map(|name| {
                let dependents = dependents.remove(&name.name.to_ascii_lowercase()).unwrap_or_default();
                // It keeps the spelling that was asked for, by which its stream is known.
                let table =
                    schema.describe(conn, &name)?.map(|table| Table { dependents, name: name.clone(), ..table });
                Some((name, table))
            });
            Ok(described.collect())
        })
        .await
    }

    fn default_schema(&self) -> Option<&str> {
        None
    }

    async fn taken_names(&self, _schemas: &[String]) -> Result<Vec<TableName>> {
        let name = |row: &rusqlite::Row<'_>| Ok(TableName::new(None, &row.get::<_, String>(0)?));
        self.look(move |conn| rows(conn, "SELECT name FROM sqlite_schema", [], name)).await
    }

    fn check(&self, plan: &TablePlan, _state_schema: Option<&str>) -> Result<()> {
        let newer_by = plan.key.as_ref().and_then(|key| key.newer_by.as_ref());
        let compared_as_text = plan.columns.iter().find(|column| {
            Some(&column.target.name) == newer_by
                && Affinity::of_column(&column.target) == Affinity::Text
                && matches!(column.target.logical, LogicalType::Decimal(_))
        });
        match compared_as_text {
            Some(column) => Err(Error::in_column(
                &column.target.name,
                "SQLite keeps decimals as text, so `newer_by` can't order them",
            )),
            None => Ok(()),
        }
    }

    async fn states(&self, claim: &Claim) -> Result<States> {
        let claim = claim.clone();
        self.look(move |conn| state::read(conn, &claim)).await
    }

    async fn ledger_part(&self, claim: &Claim, stream: &str, part: u32) -> Result<Vec<u8>> {
        let (claim, stream) = (claim.clone(), stream.to_owned());
        self.handle.call(move |conn| state::ledger_part(conn, &claim, &stream, part)).await
    }

    /// No column needs widening, since none enforces its type.
    async fn alter(&self, plan: &TablePlan, alterations: &[Alteration]) -> Result<()> {
        let clauses = alterations.iter().filter_map(|alteration| match alteration {
            Alteration::Add(column) => Some(format!("ADD COLUMN {}", create::column(column))),
            Alteration::AllowNull(name) => Some(format!("ALTER COLUMN {} DROP NOT NULL", SQL.name(name))),
            Alteration::Widen(_) | Alteration::Relabel(..) => None,
        });
        let table = SQL.table(&plan.table.name);
        let statements: String = clauses.map(|clause| format!("ALTER TABLE main.{table} {clause};")).collect();
        self.handle.call(move |conn| Ok(conn.execute_batch(&format!("BEGIN IMMEDIATE; {statements} COMMIT"))?)).await
    }

    async fn claim(&self, claim: &Claim, streams: &[String]) -> Result<States> {
        let (claim, streams) = (claim.clone(), streams.to_vec());
        let only_looking = streams.is_empty();
        let work = move |conn: &mut Connection| state::claim(conn, &claim, &streams);
        if only_looking { self.look(work).await } else { self.handle.call(work).await }
    }

    async fn begin(&self, claim: &Claim, plans: Vec<TablePlan>) -> Result<Arc<dyn Load>> {
        let stage = |plan| Arc::new(StagedTable::new(plan, self.stages.fetch_add(1, Ordering::Relaxed)));
        let tables: Vec<_> = plans.into_iter().map(stage).collect();
        let statements: Vec<_> = tables.iter().map(|table| table.create_statement()).collect();
        self.handle.call(move |conn| Ok(conn.execute_batch(&statements.join(";"))?)).await?;
        Ok(Arc::new(FileLoad { handle: self.handle.clone(), claim: claim.clone(), tables }))
    }

    async fn close(&self, _claim: &Claim) {
        self.reader.close().await;
        self.handle.close().await;
    }
}

impl Dialect for Target {
    fn column_type(&self, source: &Column, _room: Room) -> (LogicalType, NativeType) {
        types::closest(source.logical)
    }

    fn literal(&self, value: Cell<'_>, _column: &Column) -> Option<String> {
        match value {
            Cell::Bool(value) => Some(u8::from(value).to_string()),
            Cell::Int(value) => Some(value.to_string()),
            Cell::Float(value) if value.is_finite() => Some(format!("{value:?}")),
            Cell::Text(text) if !text.contains('\0') => Some(literal(text)),
            _ => None,
        }
    }

    fn now(&self, column: &Column) -> Option<String> {
        Some(String::from(match column.logical {
            LogicalType::Instant { .. } => UTC_NOW,
            LogicalType::Timestamp { .. } => "CURRENT_TIMESTAMP",
            LogicalType::Date => "CURRENT_DATE",
            LogicalType::Time { .. } => "CURRENT_TIME",
            _ => return None,
        }))
    }
}

struct FileLoad {
    handle: Handle,
    claim: Claim,
    tables: Vec<Arc<StagedTable>>,
}

impl FileLoad {
    async fn drop_staging(&self) {
        let statements: String =
            self.tables.iter().map(|table| format!("DROP TABLE IF EXISTS {};", table.stage)).collect();
        if let Err(error) = self.handle.call(move |conn| Ok(conn.execute_batch(&statements)?)).await {
            tracing::debug!(%error, "staging stays until the connection closes");
        }
    }
}

#[async_trait]
impl Load for FileLoad {
    async fn writer(self: Arc<Self>, table: usize) -> Result<Box<dyn Writer>> {
        Ok(Box::new(StagingWriter { handle: self.handle.clone(), table: self.tables[table].clone() }))
    }

    async fn publish(&self, staged: &[Staged]) -> Result<Vec<Published>> {
        let (tables, claim, staged) = (self.tables.clone(), self.claim.clone(), staged.to_vec());
        let written = self.handle.call(move |conn| publish::publish(conn, &claim, &tables, &staged)).await?;
        self.drop_staging().await;
        let published = |(rows_written, table): (u64, &Arc<StagedTable>)| Published {
            rows_written,
            warnings: create::left_out(&table.plan),
        };
        Ok(written.into_iter().zip(&self.tables).map(published).collect())
    }

    async fn sift(&self, bins: &[Option<Arc<RejectBin>>]) -> Result<Vec<u64>> {
        sift::sift(&self.handle, &self.tables, bins).await
    }

    async fn abort(&self) {
        self.drop_staging().await;
    }
}
