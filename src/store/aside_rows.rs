//! The rows that runs have set aside. Their values are sealed.

use uuid::Uuid;

use super::db::{params, sql};
use super::list::{Listing, Order};
use super::value::Row;
use super::{Db, Keys, Result, Tx};
use crate::model::aside::{
    AsidePlace, AsideRow, Difference, DifferenceFilter, Finding, RejectFilter, RejectedRow, RowText,
};
use crate::model::list::{ListQuery, Page};
use crate::model::log::LogSort;

const ORDER: [Order; 1] = [Order::Number("number")];

fn read(row: &Row, keys: &Keys, run: Uuid) -> Result<(AsidePlace, RowText)> {
    let place = AsidePlace { number: row.get("number")?, step: row.get("step")?, stream: row.get("stream")? };
    Ok((place, RowText(keys.open_json(run, &row.get::<Vec<u8>>("sealed_values")?)?)))
}

fn listing(run: Uuid, searched: &'static str, steps: &[String], streams: &[String]) -> Listing {
    Listing::new("*", "run_aside_rows", searched).equal("run_id", run).any_of("step", steps).any_of("stream", streams)
}

impl Db {
    pub async fn list_rejects(
        &mut self,
        run: Uuid,
        query: &ListQuery<LogSort>,
        filter: &RejectFilter,
    ) -> Result<Page<RejectedRow>> {
        let keys = self.keys.clone();
        let rejected = |row: &Row| {
            let (place, values) = read(row, &keys, run)?;
            Ok(RejectedRow { place, reason: row.get("reason")?, row: values })
        };
        let listing = listing(run, "lower(reason)", &filter.step, &filter.stream).having("reason IS NOT NULL");
        listing.page(self, query, &ORDER, rejected).await
    }

    pub async fn list_differences(
        &mut self,
        run: Uuid,
        query: &ListQuery<LogSort>,
        filter: &DifferenceFilter,
    ) -> Result<Page<Difference>> {
        let keys = self.keys.clone();
        let difference = |row: &Row| {
            let (place, key) = read(row, &keys, run)?;
            Ok(Difference { place, kind: row.get("difference")?, key })
        };
        let listing = listing(run, "lower(stream)", &filter.step, &filter.stream).having("difference IS NOT NULL");
        listing.any_of("difference", &filter.kind).page(self, query, &ORDER, difference).await
    }
}

impl Tx {
    /// The run must be locked.
    pub async fn insert_aside_rows(&mut self, run: Uuid, step: &str, stream: &str, rows: &[AsideRow]) -> Result<()> {
        let last = sql!("SELECT coalesce(max(number), 0) AS last FROM run_aside_rows WHERE run_id = $1", run);
        let last: u64 = self.one(last, |row| row.get("last")).await?.unwrap_or(0);
        let row = |(row, number): (&AsideRow, u64)| {
            let sealed = self.keys.seal_json(run, &row.values.0)?;
            let (reason, difference) = match &row.finding {
                Finding::Rejected(reason) => (Some(reason.as_str()), None),
                Finding::Differs(kind) => (None, Some(*kind)),
            };
            Ok(params![run, number, step, stream, reason, difference, sealed])
        };
        let rows = rows.iter().zip(last + 1..).map(row).collect::<Result<_>>()?;
        self.upsert("run_aside_rows", "run_id, number", "step, stream, reason, difference, sealed_values", rows).await
    }

    pub async fn delete_aside_rows(&mut self, run: Uuid, step: &str, stream: &str) -> Result<()> {
        let delete = "DELETE FROM run_aside_rows WHERE run_id = $1 AND step = $2 AND stream = $3";
        self.execute(sql!(delete, run, step, stream)).await.map(drop)
    }
}
