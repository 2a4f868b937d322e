//! Changes a table ahead of its load.

use super::apply::collated_type;
use super::destination::Warehouse;
use super::publish::LOCK_WAIT;
use super::state::SETUP_LOCK;
use super::user_types::{TypeHomes, add_labels};
use super::{SQL, create};
use crate::connectors::retry::Contention;
use crate::engine::Result;
use crate::engine::destination::{Alteration, TablePlan};

pub async fn alter(warehouse: &Warehouse, plan: &TablePlan, alterations: &[Alteration]) -> Result<()> {
    let homes = TypeHomes::provide(warehouse, plan).await?;
    let conn = warehouse.server().lender.get().await?;
    let mut clauses = Vec::new();
    for alteration in alterations {
        match alteration {
            Alteration::Add(column) => {
                clauses.push(format!("ADD IF NOT EXISTS {}", create::column_definition(&homes, column, true)));
            }
            Alteration::Widen(column) => {
                let (name, declared) = (SQL.name(&column.name), &column.native.declared);
                clauses.push(format!("ALTER {name} TYPE {} USING {name}::{declared}", collated_type(column)));
            }
            Alteration::AllowNull(name) => clauses.push(format!("ALTER {} DROP NOT NULL", SQL.name(name))),
            Alteration::Relabel(name, labels) => {
                conn.batch_execute(&format!("BEGIN; {SETUP_LOCK}")).await?;
                add_labels(&conn, &SQL.table(name), labels).await?;
                conn.batch_execute("COMMIT").await?;
            }
        }
    }
    let sql = format!("{LOCK_WAIT}; ALTER TABLE {} {}", SQL.table(&plan.table.name), clauses.join(", "));
    let mut contention = Contention::new();
    while !clauses.is_empty()
        && let Err(error) = conn.batch_execute(&sql).await
    {
        contention.wait_or_give_up(error.into()).await?;
    }
    conn.release();
    Ok(())
}
