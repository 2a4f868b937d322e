//! A server as the destination of one job.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use super::create::Builder;
use super::load::MysqlLoad;
use super::server::Server;
use super::state::State;
use super::types::{self, Declared};
use super::{SQL, alter, literal};
use crate::engine::checkpoint::States;
use crate::engine::destination::{Action, Alteration, Claim, Destination, Dialect, Load, Room, TablePlan};
use crate::engine::source::Source;
use crate::engine::value::Cell;
use crate::engine::{Error, Result};
use crate::model::table::{Column, Table};
use crate::model::table_name::TableName;
use crate::model::types::{LogicalType, NativeType};

pub struct Warehouse {
    server: Server,
    builder: Arc<Builder>,
    databases: HashSet<String>,
    state: OnceLock<Arc<State>>,
}

impl Warehouse {
    pub async fn open(server: Server) -> Result<Self> {
        let names =
            async |sql: &str| Ok::<_, Error>(server.lender.rows::<1>(sql).await?.into_iter().flatten().collect());
        let builder = Arc::new(Builder { facts: server.facts.clone(), collations: names("SHOW COLLATION").await? });
        Ok(Self { databases: names("SHOW DATABASES").await?, builder, server, state: OnceLock::new() })
    }

    fn state(&self, claim: &Claim) -> Result<&Arc<State>> {
        let schema = claim.state_schema.as_deref().or(self.default_schema());
        let schema =
            schema.ok_or_else(|| Error::refused("the destination's URL names no database; set `state_schema`"))?;
        Ok(self.state.get_or_init(|| Arc::new(State::new(self.server.lender.clone(), schema, claim))))
    }

    async fn ensure_database(&self, name: &str) -> Result<()> {
        match self.databases.contains(name) {
            true => Ok(()),
            false => self.server.lender.run(&format!("CREATE DATABASE IF NOT EXISTS {}", SQL.name(name))).await,
        }
    }
}

#[async_trait]
impl Destination for Warehouse {
    fn source(&self) -> &dyn Source {
        &self.server
    }

    async fn describe(&self, names: &[TableName]) -> Result<HashMap<TableName, Result<Table>>> {
        let mut described = self.server.describe_as_declared(names).await?;
        let mut tables: Vec<_> = described.values_mut().flatten().collect();
        if !tables.is_empty() {
            self.server.add_dependents(&mut tables).await?;
        }
        Ok(described)
    }

    fn default_schema(&self) -> Option<&str> {
        self.server.facts.database.as_deref()
    }

    async fn taken_names(&self, _schemas: &[String]) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    fn check(&self, plan: &TablePlan, _state_schema: Option<&str>) -> Result<()> {
        if let Some(column) = plan.columns.iter().find(|column| column.read_back) {
            let problem = format!("only the same type can be stored exactly as {}", column.target.native.declared);
            return Err(Error::in_column(&column.target.name, problem));
        }
        match plan.table.options.first().filter(|_| !plan.creates() && plan.action != Action::Keep) {
            Some(engine) if engine != "InnoDB" => {
                Err(Error::refused(format!("a {engine} table can't take a load as one commit; use InnoDB, or `drop`")))
            }
            _ => Ok(()),
        }
    }

    async fn states(&self, claim: &Claim) -> Result<States> {
        match self.state(claim) {
            Ok(state) if state.exists().await?.0 => state.read().await,
            _ => Ok(States::new()),
        }
    }

    async fn ledger_part(&self, claim: &Claim, stream: &str, part: u32) -> Result<Vec<u8>> {
        self.state(claim)?.ledger_part(stream, part).await
    }

    async fn claim(&self, claim: &Claim, streams: &[String]) -> Result<States> {
        let state = self.state(claim)?;
        match state.exists().await? {
            (false, _) if streams.is_empty() => return Ok(States::new()),
            (_, false) => {
                let create =
                    async { self.ensure_database(&state.schema).await.and(state.create(&self.server.facts).await) };
                create.await.map_err(|error| error.context("the table for receipts, which `state_schema` moves"))?;
            }
            (_, true) => {}
        }
        state.claim(streams).await
    }

    async fn alter(&self, plan: &TablePlan, alterations: &[Alteration]) -> Result<()> {
        alter::alter(&self.server.lender, &self.builder, &plan.table, alterations).await
    }

    async fn begin(&self, claim: &Claim, plans: Vec<TablePlan>) -> Result<Arc<dyn Load>> {
        for plan in plans.iter().filter(|plan| plan.creates()).collect::<Vec<_>>() {
            self.ensure_database(plan.table.name.schema.as_deref().unwrap_or_default()).await?;
        }
        let load = MysqlLoad::new(self.server.lender.fork(), self.state(claim)?.clone(), self.builder.clone(), plans)?;
        load.make_staging().await.map_err(|error| load.explain(error))?;
        Ok(Arc::new(load))
    }

    async fn close(&self, _claim: &Claim) {
        self.server.lender.stopped().await;
        if let Some(state) = self.state.get() {
            state.close().await;
        }
    }
}

impl Dialect for Warehouse {
    fn column_type(&self, source: &Column, room: Room) -> (LogicalType, NativeType) {
        types::closest(source.logical, room, self.server.facts.is_mariadb)
    }

    fn literal(&self, value: Cell<'_>, column: &Column) -> Option<String> {
        let is_ordinary = |text: &str| text.starts_with(|c: char| c.is_ascii_digit()) && !text.ends_with(" BC");
        let sql = match value {
            Cell::Bool(value) => u8::from(value).to_string(),
            Cell::Int(value) => value.to_string(),
            Cell::Float(value) if value.is_finite() => format!("{value:?}"),
            Cell::Text(text) if column.logical.has_date() => {
                literal(Some(text).filter(|text| is_ordinary(text))?.trim_end_matches("+00:00"))
            }
            Cell::Text(text) => literal(text),
            _ => return None,
        };
        Some(if Declared::of(column).is_large() { format!("({sql})") } else { sql })
    }

    fn holds(&self, wide: &Column, narrow: &Column) -> bool {
        types::holds(wide, narrow)
    }

    fn now(&self, column: &Column) -> Option<String> {
        match (column.logical, Declared::of(column).name) {
            (LogicalType::Instant { fraction }, "datetime") => Some(format!("(UTC_TIMESTAMP({fraction}))")),
            (LogicalType::Timestamp { fraction } | LogicalType::Instant { fraction }, _) => {
                Some(format!("CURRENT_TIMESTAMP({fraction})"))
            }
            (LogicalType::Date, _) => Some("(CURRENT_DATE)".into()),
            (LogicalType::Text { .. }, _) => Some("(UTC_TIMESTAMP())".into()),
            _ => None,
        }
    }
}
