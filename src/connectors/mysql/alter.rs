//! Changes a table ahead of its load.

use std::collections::BTreeSet;

use super::catalog::{definition, unreadable};
use super::create::Builder;
use super::session::Lender;
use super::{SQL, ddl};
use crate::engine::destination::Alteration;
use crate::engine::{Error, Result};
use crate::model::table::{Column, Table};

/// `table` is as it is to be.
pub async fn alter(lender: &Lender, builder: &Builder, table: &Table, alterations: &[Alteration]) -> Result<()> {
    let mut conn = lender.get().await?;
    let create = definition(&mut conn, &table.name).await?;
    let (mut clauses, mut changed) = (Vec::new(), BTreeSet::new());
    for alteration in alterations {
        match alteration {
            Alteration::Add(column) => clauses.push(format!("ADD {}", builder.column(column, false, false))),
            Alteration::Widen(Column { name, .. }) | Alteration::AllowNull(name) => drop(changed.insert(name)),
            Alteration::Relabel(..) => {}
        }
    }
    for column in table.columns.iter().filter(|column| changed.contains(&column.name)) {
        clauses.push(redefinition(&create, column)?);
    }
    conn.run_exclusive(&format!("ALTER TABLE {} {}", SQL.table(&table.name), clauses.join(", "))).await?;
    conn.release();
    Ok(())
}

/// `MODIFY` drops whatever it does not repeat, so it repeats the server's own words.
fn redefinition(create: &str, column: &Column) -> Result<String> {
    let mut attributes = ddl::column_attributes(create, &column.name).ok_or_else(unreadable)?;
    if let Some(place) = attributes.windows(2).position(|pair| pair == ["NOT", "NULL"]).filter(|_| column.nullable) {
        attributes.remove(place);
    }
    let clause = format!("MODIFY {} {} {}", SQL.name(&column.name), column.native.declared, attributes.join(" "));
    let is_garbled = |pair: &[&str]| pair[0] == "DEFAULT" && ddl::may_be_garbled(pair[1]);
    match attributes.windows(2).any(is_garbled) {
        true => Err(Error::in_column(&column.name, "the server does not show its default exactly; change it by hand")),
        false => Ok(clause),
    }
}
