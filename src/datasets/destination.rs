//! A dataset as a destination.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use parking_lot::Mutex;

use super::manifest::{Manifest, Part};
use super::merge::Keyed;
use super::parts::{PartWriter, Sender, default_of};
use super::{Revision, Tables};
use crate::engine::aside::RejectBin;
use crate::engine::catalog::Catalog;
use crate::engine::checkpoint::States;
use crate::engine::cursor::Cursor;
use crate::engine::destination::{
    Action, Alteration, Claim, Destination, Dialect, Load, Published, Room, Staged, TablePlan, Writer,
};
use crate::engine::keeper::Keeper;
use crate::engine::source::Source;
use crate::engine::value::holds;
use crate::engine::{Error, Result};
use crate::keeper::StoreKeeper;
use crate::model::dataset::DumpSource;
use crate::model::table::{Column, Provenance};
use crate::model::table_name::TableName;
use crate::model::types::{LogicalType, NativeType, UserType, UserTypeDefinition};

#[derive(Clone)]
pub struct Dump {
    pub(super) tables: Tables,
    /// Nothing of the dataset stays but its name.
    pub(super) overwrites: bool,
    pub(super) source: Option<DumpSource>,
    /// Absent for an upload, which is never resumed.
    pub(super) keeper: Option<StoreKeeper>,
}

impl Dump {
    pub fn new(revision: Revision, overwrites: bool, source: Option<DumpSource>, keeper: Option<StoreKeeper>) -> Self {
        let tables = Tables::of(revision);
        if overwrites {
            tables.held.lock().1 = Arc::default();
        }
        Self { tables, overwrites, source, keeper }
    }

    /// What it is to have or, after a publish, what it has.
    pub fn manifest(&self) -> Arc<Manifest> {
        self.tables.manifest()
    }
}

#[async_trait]
impl Destination for Dump {
    fn source(&self) -> &dyn Source {
        &self.tables
    }

    fn default_schema(&self) -> Option<&str> {
        None
    }

    async fn refresh(&self) -> Result<()> {
        if !self.overwrites {
            let latest = self.tables.revision().latest().await?;
            let manifest = latest.manifest.clone();
            *self.tables.held.lock() = (Arc::new(latest), manifest);
        }
        Ok(())
    }

    fn locate(&self, name: TableName) -> TableName {
        let manifest = self.manifest();
        let mut alike = manifest
            .tables
            .iter()
            .map(|table| &table.definition.name)
            .filter(|own| own.name == name.name && own.may_be(&name));
        match (alike.next(), alike.next()) {
            (Some(only), None) => only.clone(),
            _ => name,
        }
    }

    fn takes_compact_values(&self, plan: &TablePlan) -> bool {
        !is_keyed(plan)
    }

    fn check(&self, plan: &TablePlan, _state_schema: Option<&str>) -> Result<()> {
        if let Some(column) = plan.key.as_ref().and_then(|key| plan.table.column(key.newer_by.as_ref()?)) {
            Cursor::on(&plan.table, column, false).map_err(|_| {
                Error::in_column(&column.name, "in a dataset, `newer_by` is a timestamp, a date or an integer")
            })?;
        }
        let is_missed = |column: &&Column| {
            !column.nullable && default_of(column).is_none() && !plan.column_names().any(|name| *name == column.name)
        };
        match plan
            .table
            .columns
            .iter()
            .find(is_missed)
            .filter(|_| matches!(plan.action, Action::Append | Action::Truncate))
        {
            Some(column) => {
                Err(Error::in_column(&column.name, "it allows no NULL, and is not among the copied columns"))
            }
            None => Ok(()),
        }
    }

    async fn states(&self, claim: &Claim) -> Result<States> {
        let Some(keeper) = &self.keeper else { return Ok(States::new()) };
        keeper.states(self.tables.identity(), claim).await
    }

    async fn ledger_part(&self, claim: &Claim, stream: &str, part: u32) -> Result<Vec<u8>> {
        let Some(keeper) = &self.keeper else { return Ok(Vec::new()) };
        keeper.ledger_part(self.tables.identity(), claim, stream, part).await
    }

    async fn claim(&self, claim: &Claim, streams: &[String]) -> Result<States> {
        if let Some(keeper) = &self.keeper {
            keeper.claim(self.tables.identity(), claim, streams).await?;
        }
        self.states(claim).await
    }

    /// No file changes, so it waits to be committed with the rows.
    async fn alter(&self, plan: &TablePlan, alterations: &[Alteration]) -> Result<()> {
        let (_, manifest) = &mut *self.tables.held.lock();
        let mut table = manifest.table(&plan.table.name).cloned().ok_or_else(Error::canceled)?;
        let definition = &mut table.definition;
        definition.columns.clone_from(&plan.table.columns);
        let is_new = |new: &&UserType| definition.user_types.iter().all(|own| own.name != new.name);
        let new_types: Vec<_> = plan.table.user_types.iter().filter(is_new).cloned().collect();
        definition.user_types.extend(new_types);
        for alteration in alterations {
            if let Alteration::Relabel(name, labels) = alteration {
                let own = definition.user_types.iter_mut().filter(|own| own.name == *name);
                own.for_each(|own| own.definition = UserTypeDefinition::Enum(labels.clone()));
            }
        }
        // Types of two engines make a definition that is neither's.
        if definition.provenance != plan.table.provenance {
            definition.provenance = Some(Provenance { engine: String::new(), dialect: String::new() });
        }
        Arc::make_mut(manifest).put(table);
        Ok(())
    }

    async fn begin(&self, claim: &Claim, plans: Vec<TablePlan>) -> Result<Arc<dyn Load>> {
        let staging = |plan: TablePlan| Staging {
            keyed: is_keyed(&plan).then(|| Mutex::new(Keyed::new(&plan))),
            parts: Mutex::default(),
            plan,
        };
        let (sender, tables) = (Sender::new(self.tables.revision()), plans.into_iter().map(staging).collect());
        Ok(Arc::new(DumpLoad { dump: self.clone(), claim: claim.clone(), sender, tables }))
    }
}

impl Dialect for Dump {
    fn column_type(&self, source: &Column, _room: Room) -> (LogicalType, NativeType) {
        (source.logical, NativeType::neutral(source.logical))
    }

    fn holds(&self, wide: &Column, narrow: &Column) -> bool {
        wide.logical == LogicalType::Any || holds(wide.logical, narrow.logical)
    }
}

fn is_keyed(plan: &TablePlan) -> bool {
    plan.key.as_ref().is_some_and(|key| key.repeats || !plan.creates())
}

pub(super) struct Staging {
    pub plan: TablePlan,
    pub parts: Mutex<Vec<Part>>,
    /// Takes the rows in the place of `parts`, where they are matched by key.
    pub keyed: Option<Mutex<Keyed>>,
}

pub(super) struct DumpLoad {
    pub dump: Dump,
    pub claim: Claim,
    pub sender: Arc<Sender>,
    pub tables: Arc<[Staging]>,
}

#[async_trait]
impl Load for DumpLoad {
    async fn writer(self: Arc<Self>, table: usize) -> Result<Box<dyn Writer>> {
        let parts = PartWriter::new(&self.sender, self.tables[table].plan.columns.iter().map(|column| &column.target));
        Ok(Box::new(DumpWriter { load: self, table, parts }))
    }

    async fn publish(&self, staged: &[Staged]) -> Result<Vec<Published>> {
        self.apply_and_commit(staged).await
    }

    async fn sift(&self, bins: &[Option<Arc<RejectBin>>]) -> Result<Vec<u64>> {
        Ok(vec![0; bins.len()])
    }

    /// Its files go when its hold does.
    async fn abort(&self) {}
}

struct DumpWriter {
    load: Arc<DumpLoad>,
    table: usize,
    parts: PartWriter,
}

#[async_trait]
impl Writer for DumpWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        match &self.load.tables[self.table].keyed {
            Some(keyed) => keyed.lock().stage(&batch),
            None => self.parts.write(&batch).await,
        }
    }

    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        let parts = self.parts.finish().await?;
        self.load.tables[self.table].parts.lock().extend(parts);
        Ok(())
    }
}
