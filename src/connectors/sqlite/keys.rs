//! Matches merge keys by value. SQLite keeps times, UUIDs and decimals as text, which has many spellings.

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::{Value, ValueRef};

use super::writer::StagedTable;
use super::{SQL, types};
use crate::connectors::sql::join;
use crate::engine::Result;
use crate::engine::destination::{MergeKey, TablePlan};
use crate::engine::value::decimal::Decimal;
use crate::engine::value::{Cast, Cell};
use crate::model::types::LogicalType;

const FUNCTION: &str = "_acequia_key";
const SPELLED: [LogicalType; 6] = [
    LogicalType::Decimal(None),
    LogicalType::Uuid,
    LogicalType::Date,
    LogicalType::Time { fraction: 6 },
    LogicalType::Timestamp { fraction: 6 },
    LogicalType::Instant { fraction: 6 },
];

/// The function takes a place in `SPELLED` and a value, and gives the one spelling of that value.
pub fn register(conn: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_DIRECTONLY;
    Ok(conn.create_scalar_function(FUNCTION, 2, flags, |call| {
        let to = SPELLED.get(usize::from(call.get::<u8>(0)?)).copied().unwrap_or(LogicalType::Any);
        canonical(call.get_raw(1), to).map_or_else(|| call.get(1), |text| Ok(Value::Text(text)))
    })?)
}

fn canonical(value: ValueRef<'_>, to: LogicalType) -> Option<String> {
    let (cast, mut scratch) = (Cast { from: LogicalType::Any, to, checked: true, nullable: true }, String::new());
    let Cell::Text(text) = cast.apply(types::cell(value), &mut scratch).ok()? else { return None };
    let has_fraction = Decimal::parse(text).is_some_and(|number| !number.fraction.is_empty());
    Some(if has_fraction { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned())
}

/// An expression that is equal for equal values of a key column.
pub fn by_value(plan: &TablePlan, alias: &str, name: &str) -> String {
    let carried = plan
        .columns
        .iter()
        .find(|column| column.target.name == name)
        .map(|column| std::mem::discriminant(&column.carried));
    match SPELLED.iter().position(|kind| Some(std::mem::discriminant(kind)) == carried) {
        Some(place) => format!("{FUNCTION}({place}, {alias}.{})", SQL.name(name)),
        None => format!("{alias}.{}", SQL.name(name)),
    }
}

/// Gives staged keys the spelling that their rows have in the table, after which plain equality finds them.
pub fn adopt_spellings(conn: &Connection, staged: &StagedTable, key: &MergeKey, table: &str) -> Result<()> {
    let plan = &staged.plan;
    if !key.columns.iter().any(|name| by_value(plan, "d", name).starts_with(FUNCTION)) {
        return Ok(());
    }
    let columns = || key.columns.iter().enumerate();
    let known = join(columns(), ", ", |(place, name)| {
        format!("d.{} AS own{place}, {} AS value{place}", SQL.name(name), by_value(plan, "d", name))
    });
    let assignments = join(columns(), ", ", |(place, name)| format!("{} = known.own{place}", SQL.name(name)));
    let matched =
        join(columns(), " AND ", |(place, name)| format!("known.value{place} = {}", by_value(plan, "s", name)));
    let sql = format!(
        "WITH known AS MATERIALIZED (SELECT {known} FROM {table} d) UPDATE {} AS s SET {assignments} FROM known WHERE {matched}",
        staged.stage
    );
    Ok(conn.execute(&sql, []).map(drop)?)
}
