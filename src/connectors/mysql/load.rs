//! The load of one group of tables.
//!
//! DDL commits by itself, so a group is published in one of two ways: by one `RENAME` if all its tables are created,
//! and otherwise by one transaction on tables that are there.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::create::Builder;
use super::encode::Encoder;
use super::session::Lender;
use super::state::State;
use super::writer::MysqlWriter;
use super::{SQL, apply, sift, swap};
use crate::connectors::sql::join;
use crate::engine::aside::RejectBin;
use crate::engine::destination::{Action, Load, Published, Staged, TablePlan, Writer};
use crate::engine::{Error, Result};
use crate::model::table::ForeignKey;
use crate::model::table_name::TableName;

pub struct MysqlLoad {
    pub lender: Lender,
    pub state: Arc<State>,
    pub builder: Arc<Builder>,
    pub tables: Vec<LoadTable>,
    swaps: bool,
    /// Set once the tables are ready for the transaction: the foreign keys that the rows of each must keep.
    pub prepared: OnceCell<Vec<Vec<ForeignKey>>>,
    /// New tables that are in place and empty, waiting for the group's transaction.
    pub awaiting_commit: Mutex<Vec<TableName>>,
}

pub struct LoadTable {
    pub plan: TablePlan,
    /// Holds the rows as they arrive, unless they go straight into the draft.
    pub raw: Option<TableName>,
    /// Becomes the table in a swap.
    pub draft: Option<TableName>,
    pub encoder: Encoder,
    pub rows_numbered: AtomicU64,
    pub warnings: Mutex<Vec<String>>,
}

impl LoadTable {
    /// Where the rows end up before the group is published.
    pub fn target(&self) -> String {
        SQL.table(self.draft.as_ref().unwrap_or(&self.plan.table.name))
    }

    fn staging(&self) -> impl Iterator<Item = &TableName> {
        self.raw.iter().chain(&self.draft)
    }
}

impl MysqlLoad {
    pub fn new(lender: Lender, state: Arc<State>, builder: Arc<Builder>, plans: Vec<TablePlan>) -> Result<Self> {
        let swaps = plans.iter().all(|plan| plan.creates() || plan.action == Action::Keep);
        if let Some(plan) = plans.iter().find(|plan| plan.replaces() && !swaps) {
            let problem =
                "MySQL can't drop one table and change another in one commit; give tied tables one kind of write mode";
            return Err(Error::refused(problem).context(plan.stream()));
        }
        let table = |plan: TablePlan| {
            let name_in = |schema: Option<&str>| TableName::new(schema, &state.names.next());
            let draft = (swaps && plan.creates()).then(|| name_in(plan.table.name.schema.as_deref()));
            let raw = (!plan.columns.is_empty() && (draft.is_none() || plan.repeats_keys()))
                .then(|| name_in(Some(&state.schema)));
            let first = raw.as_ref().or(draft.as_ref()).map(|name| SQL.table(name)).unwrap_or_default();
            let encoder = Encoder::new(&first, &plan.columns, raw.is_some(), &builder.facts);
            LoadTable { plan, raw, draft, encoder, rows_numbered: AtomicU64::new(0), warnings: Mutex::default() }
        };
        let tables = plans.into_iter().map(table).collect();
        Ok(Self { lender, state, builder, tables, swaps, prepared: OnceCell::new(), awaiting_commit: Mutex::default() })
    }

    pub async fn make_staging(&self) -> Result<()> {
        self.state.protect().await?;
        for table in &self.tables {
            let raw = table.raw.as_ref().map(|raw| self.builder.raw_table(&SQL.table(raw), &table.plan));
            let draft = table.draft.as_ref().map(|_| self.create_statement(table, &self.state.swap_mark()));
            for sql in raw.into_iter().chain(draft) {
                self.lender.run(&sql).await.map_err(|error| error.context(table.plan.stream()))?;
            }
        }
        Ok(())
    }

    pub fn create_statement(&self, table: &LoadTable, comment: &str) -> String {
        self.builder.table(&table.target(), &table.plan.table, comment, &mut table.warnings.lock())
    }

    /// Users know their tables, not the staging names that the server reports.
    pub fn explain(&self, mut error: Error) -> Error {
        for table in &self.tables {
            table
                .staging()
                .for_each(|staged| error.message = error.message.replace(&staged.name, &table.plan.table.name.name));
        }
        error
    }

    /// What this leaves is swept at the end of the step.
    async fn discard(&self, others: Vec<TableName>) {
        let tables = join(self.tables.iter().flat_map(LoadTable::staging).chain(&others), ", ", |name| SQL.table(name));
        if !tables.is_empty()
            && let Err(error) = self.lender.run(&format!("DROP TABLE IF EXISTS {tables}")).await
        {
            tracing::warn!(%error, "staging could not be dropped");
        }
    }
}

#[async_trait]
impl Load for MysqlLoad {
    async fn writer(self: Arc<Self>, table: usize) -> Result<Box<dyn Writer>> {
        Ok(Box::new(MysqlWriter::new(self, table)))
    }

    async fn publish(&self, staged: &[Staged]) -> Result<Vec<Published>> {
        let written = if self.swaps { swap::publish(self, staged).await } else { apply::publish(self, staged).await };
        let written = written.map_err(|error| self.explain(error))?;
        if self.tables.iter().any(|table| table.raw.is_some()) {
            self.discard(Vec::new()).await;
        }
        let published = |(table, rows_written): (&LoadTable, u64)| Published {
            rows_written,
            warnings: table.warnings.lock().clone(),
        };
        Ok(self.tables.iter().zip(written).map(published).collect())
    }

    async fn sift(&self, bins: &[Option<Arc<RejectBin>>]) -> Result<Vec<u64>> {
        sift::sift(self, bins).await.map_err(|error| self.explain(error))
    }

    async fn abort(&self) {
        self.lender.stopped().await;
        let empty = std::mem::take(&mut *self.awaiting_commit.lock());
        self.discard(empty).await;
    }
}
