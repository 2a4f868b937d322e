//! The load of one group of tables.
//!
//! A small load stays in memory and is written by the transaction that publishes it. A larger one goes to staging
//! tables, which become the tables themselves where those are being created.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::session::Lender;
use super::state::StateTable;
use super::sweep::StagingArea;
use super::user_types::TypeHomes;
use super::writer::PgWriter;
use super::{SQL, apply, create};
use crate::connectors::sql::join;
use crate::engine::aside::RejectBin;
use crate::engine::destination::{Load, Published, Staged, TablePlan, Writer};
use crate::engine::{Error, Result};
use crate::model::table_name::TableName;

/// The most that a load holds in memory.
const SMALL_LOAD_BYTES: usize = 1 << 20;

pub struct PgLoad {
    pub lender: Lender,
    pub state: StateTable,
    pub staging: Arc<StagingArea>,
    pub tables: Vec<LoadTable>,
    /// Set once the staging tables are ready to be applied.
    pub prepared: OnceCell<Vec<Published>>,
    offered_bytes: AtomicUsize,
}

pub struct LoadTable {
    pub plan: TablePlan,
    pub homes: TypeHomes,
    pub stage: TableName,
    /// Set once the staging table is committed.
    pub staged: OnceCell<()>,
    /// Encoded rows that have not been sent, as the chunks of each bulk write.
    pub held: Mutex<Vec<Vec<Bytes>>>,
    pub rows_copied: AtomicU64,
    /// A staging name for each index and sequence, with the name that it is to have.
    pub part_names: Vec<(String, String)>,
}

/// A table of the load under the names that it has before it is published.
#[derive(Clone, Copy)]
pub struct Draft<'a> {
    pub table: &'a LoadTable,
    /// Made inside the publishing transaction, where a created table can have its own names from the start.
    pub in_place: bool,
}

impl Draft<'_> {
    pub fn plan(&self) -> &TablePlan {
        &self.table.plan
    }

    pub fn sql(&self) -> String {
        SQL.table(if self.in_place && self.plan().creates() { &self.plan().table.name } else { &self.table.stage })
    }

    /// How many rows it has been sent.
    pub fn rows(&self) -> u64 {
        self.table.rows_copied.load(Ordering::Relaxed)
    }

    pub fn part_name<'a>(&'a self, name: &'a str) -> &'a str {
        let staged = self.table.part_names.iter().find(|(_, wanted)| wanted == name).filter(|_| !self.in_place);
        staged.map_or(name, |(staged, _)| staged)
    }

    pub fn create_statement(&self) -> String {
        if self.plan().creates() { create::table(self) } else { apply::staging_table(self) }
    }
}

impl PgLoad {
    pub fn new(
        lender: Lender,
        state: StateTable,
        staging: Arc<StagingArea>,
        plans: Vec<(TablePlan, TypeHomes)>,
    ) -> Self {
        let table = |(plan, homes): (TablePlan, TypeHomes)| {
            let schema = if plan.creates() { plan.table.name.schema.as_deref() } else { Some(state.schema.as_str()) };
            let parts = create::part_names(&plan.table).filter(|_| plan.creates());
            LoadTable {
                stage: TableName::new(schema, &staging.names.next()),
                part_names: parts.map(|name| (staging.names.next(), name.clone())).collect(),
                plan,
                homes,
                staged: OnceCell::new(),
                held: Mutex::default(),
                rows_copied: AtomicU64::new(0),
            }
        };
        // Only a row that is sent can be seen to be bad.
        let offered_bytes = if plans.iter().any(|(plan, _)| plan.rejects) { SMALL_LOAD_BYTES + 1 } else { 0 };
        let tables = plans.into_iter().map(table).collect();
        Self { lender, state, staging, tables, prepared: OnceCell::new(), offered_bytes: offered_bytes.into() }
    }

    /// Whether these bytes may stay in memory too.
    pub fn can_hold(&self, bytes: usize) -> bool {
        self.offered_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes <= SMALL_LOAD_BYTES
    }

    pub fn is_small(&self) -> bool {
        self.offered_bytes.load(Ordering::Relaxed) <= SMALL_LOAD_BYTES
    }

    pub async fn ensure_staged(&self, table: &LoadTable) -> Result<()> {
        let create = || async {
            self.staging.protect().await?;
            self.lender.execute(&Draft { table, in_place: false }.create_statement()).await
        };
        table.staged.get_or_try_init(create).await.copied()
    }

    /// Users know their tables and indexes, not the staging names that the server reports.
    pub fn explain(&self, mut error: Error) -> Error {
        for table in &self.tables {
            for (staged, name) in
                table.part_names.iter().map(|(a, b)| (a, b)).chain([(&table.stage.name, &table.plan.table.name.name)])
            {
                error.message = error.message.replace(staged, name);
            }
        }
        error
    }

    pub fn drop_staging(&self) -> String {
        format!("DROP TABLE IF EXISTS {} CASCADE", join(&self.tables, ", ", |table| SQL.table(&table.stage)))
    }
}

#[async_trait]
impl Load for PgLoad {
    async fn writer(self: Arc<Self>, table: usize) -> Result<Box<dyn Writer>> {
        Ok(Box::new(PgWriter::new(self, table)))
    }

    async fn publish(&self, staged: &[Staged]) -> Result<Vec<Published>> {
        super::publish::publish(self, staged).await.map_err(|error| self.explain(error))
    }

    async fn sift(&self, bins: &[Option<Arc<RejectBin>>]) -> Result<Vec<u64>> {
        super::sift::sift(self, bins).await.map_err(|error| self.explain(error))
    }

    async fn abort(&self) {
        self.lender.stopped().await;
        if !self.is_small()
            && let Err(error) =
                self.lender.execute(&format!("SET LOCAL lock_timeout = '10s'; {}", self.drop_staging())).await
        {
            tracing::warn!(%error, "staging is left for a later sweep");
        }
    }
}
