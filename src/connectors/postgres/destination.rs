//! A database as the destination of one job.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::load::PgLoad;
use super::server::Server;
use super::session::text;
use super::state::{SETUP_LOCK, StateTable};
use super::sweep::StagingArea;
use super::user_types::TypeHomes;
use super::{SQL, alter, literal, types};
use crate::connectors::sql::join;
use crate::engine::checkpoint::States;
use crate::engine::destination::{Action, Alteration, Claim, Destination, Dialect, Load, Room, TablePlan};
use crate::engine::source::Source;
use crate::engine::value::{Cell, write_float};
use crate::engine::{Error, ErrorKind, Result};
use crate::model::table::Column;
use crate::model::table_name::TableName;
use crate::model::types::{LogicalType, NativeType};

pub struct Warehouse {
    server: Server,
    staging: OnceLock<Arc<StagingArea>>,
    /// The schemas that this job has made.
    made_schemas: Mutex<BTreeSet<String>>,
}

impl Warehouse {
    pub fn new(server: Server) -> Self {
        Self { server, staging: OnceLock::new(), made_schemas: Mutex::default() }
    }

    fn state_schema<'a>(&'a self, chosen: Option<&'a str>) -> Result<&'a str> {
        let missing = || Error::refused("the destination login has no default schema; set `state_schema`");
        chosen.or(self.default_schema()).ok_or_else(missing)
    }

    fn state(&self, claim: &Claim) -> Result<StateTable> {
        Ok(StateTable::new(self.state_schema(claim.state_schema.as_deref())?, claim))
    }

    fn staging(&self, claim: &Claim) -> &Arc<StagingArea> {
        self.staging.get_or_init(|| Arc::new(StagingArea::new(self.server.lender.clone(), claim)))
    }

    /// `CREATE SCHEMA IF NOT EXISTS` wants the privilege even where the schema is there, so only missing ones are tried.
    pub(super) async fn ensure_schema(&self, schema: &str) -> Result<()> {
        let mut made = self.made_schemas.lock().await;
        if !self.server.facts.schemas.contains_key(schema) && !made.contains(schema) {
            self.server
                .lender
                .execute(&format!("{SETUP_LOCK}; CREATE SCHEMA IF NOT EXISTS {}", SQL.name(schema)))
                .await?;
            made.insert(schema.to_owned());
        }
        Ok(())
    }

    pub(super) fn server(&self) -> &Server {
        &self.server
    }
}

#[async_trait]
impl Destination for Warehouse {
    fn source(&self) -> &dyn Source {
        &self.server
    }

    fn default_schema(&self) -> Option<&str> {
        self.server.facts.default_schema.as_deref()
    }

    async fn taken_names(&self, schemas: &[String]) -> Result<Vec<TableName>> {
        let sql = format!(
            "SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = ANY (ARRAY[{}]::text[])",
            join(schemas, ", ", |schema| literal(schema))
        );
        let rows = self.server.lender.rows(&sql).await?;
        Ok(rows.iter().map(|row| TableName::new(Some(text(row, 0)), text(row, 1))).collect())
    }

    fn check(&self, plan: &TablePlan, state_schema: Option<&str>) -> Result<()> {
        let (facts, table, access) = (&self.server.facts, &plan.table, plan.table.access);
        facts.check_writable()?;
        facts.check_can_create_in(
            self.state_schema(state_schema)?,
            "receipts and staging (`state_schema` moves them)",
        )?;
        if plan.creates() {
            facts.check_can_create_in(table.name.schema.as_deref().unwrap_or_default(), "creating the table")?;
        }
        let (allowed, needed) = match plan.action {
            Action::Create { replace: false } | Action::Keep => return Ok(()),
            Action::Create { replace: true } => (access.own, "ownership of"),
            Action::Append => (access.insert, "INSERT on"),
            Action::Truncate => (access.select && access.insert && access.delete, "SELECT, INSERT and DELETE on"),
            Action::Merge => (access.select && access.insert && access.update, "SELECT, INSERT and UPDATE on"),
            Action::Update => (access.select && access.update, "SELECT and UPDATE on"),
            Action::Delete => (access.select && access.delete, "SELECT and DELETE on"),
        };
        let refusal = || format!("the login \"{}\" needs {needed} \"{}\"", facts.user, table.name);
        allowed.then_some(()).ok_or_else(|| Error::new(ErrorKind::Privilege, refusal()))
    }

    async fn states(&self, claim: &Claim) -> Result<States> {
        match self.state(claim) {
            Ok(state) if state.exists(&self.server.lender).await?.0 => state.read(&self.server.lender).await,
            _ => Ok(States::new()),
        }
    }

    async fn ledger_part(&self, claim: &Claim, stream: &str, part: u32) -> Result<Vec<u8>> {
        self.state(claim)?.ledger_part(&self.server.lender, stream, part).await
    }

    async fn claim(&self, claim: &Claim, streams: &[String]) -> Result<States> {
        let (state, lender) = (self.state(claim)?, &self.server.lender);
        match state.exists(lender).await? {
            (false, _) if streams.is_empty() => return Ok(States::new()),
            (_, false) => {
                self.ensure_schema(&state.schema).await?;
                lender.execute(&format!("{SETUP_LOCK}; {}", state.create())).await?;
            }
            (_, true) => {}
        }
        let states = state.claim(lender, streams).await?;
        self.staging(claim).sweep(false).await;
        Ok(states)
    }

    async fn alter(&self, plan: &TablePlan, alterations: &[Alteration]) -> Result<()> {
        alter::alter(self, plan, alterations).await
    }

    async fn begin(&self, claim: &Claim, plans: Vec<TablePlan>) -> Result<Arc<dyn Load>> {
        let mut tables = Vec::new();
        for plan in plans {
            let mut homes = TypeHomes::default();
            if plan.creates() {
                self.ensure_schema(plan.table.name.schema.as_deref().unwrap_or_default()).await?;
                homes = TypeHomes::provide(self, &plan).await.map_err(|error| error.context(plan.stream()))?;
            }
            tables.push((plan, homes));
        }
        Ok(Arc::new(PgLoad::new(self.server.lender.fork(), self.state(claim)?, self.staging(claim).clone(), tables)))
    }

    async fn close(&self, claim: &Claim) {
        self.server.lender.stopped().await;
        self.staging(claim).close().await;
    }
}

impl Dialect for Warehouse {
    fn column_type(&self, source: &Column, _room: Room) -> (LogicalType, NativeType) {
        types::closest(source.logical)
    }

    fn literal(&self, value: Cell<'_>, _column: &Column) -> Option<String> {
        let mut text = String::new();
        match value {
            Cell::Bool(value) => text = value.to_string(),
            Cell::Int(value) => text = value.to_string(),
            Cell::Float(value) => write_float(&mut text, value, false),
            Cell::Text(value) if !value.contains('\0') => text.push_str(value),
            _ => return None,
        }
        Some(literal(&text))
    }

    /// Other engines' clocks are in UTC.
    fn now(&self, column: &Column) -> Option<String> {
        match column.logical {
            LogicalType::Instant { .. } => Some("now()".into()),
            LogicalType::Timestamp { .. } | LogicalType::Date | LogicalType::Time { .. } => {
                Some("(now() AT TIME ZONE 'UTC')".into())
            }
            LogicalType::Text { .. } => Some("to_char(now() AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS')".into()),
            _ => None,
        }
    }
}
