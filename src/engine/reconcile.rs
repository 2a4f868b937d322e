//! Compares a stream with its destination table inside a load, to delete what is gone and find what is to be mended.

use std::sync::Arc;

use parking_lot::Mutex;

use super::copy::Copy;
use super::destination::Load;
use super::diff::{Gathered, Mismatch};
use super::hash_list::{Checklist, HashList};
use super::plan::{Comparison, Removal};
use super::sieve::KeySieve;
use super::source::Reader;
use super::spool::Spool;
use super::value::packed::unpack;
use super::value::{BatchBuilder, Cell};
use super::{Error, Result};

pub(super) struct Reconciled {
    /// The rows staged for the removal's plan.
    pub staged: u64,
    pub deleted: u64,
    /// For a repair: passes the rows that are missing or different. Absent where there are none.
    pub wanted: Option<KeySieve>,
}

pub(super) const KEY_REPEATS: &str = "a key comes twice in the source, so its rows can't be matched; set `key`";

impl Comparison {
    /// Reads the destination while `ours` reads the source.
    pub(super) async fn gather(
        &self,
        copy: &Copy,
        ours: impl Future<Output = Result<Gathered>>,
    ) -> Result<(Gathered, Gathered)> {
        let ours = async { ours.await.map_err(|error| error.context(&self.ours.request.label)) };
        let theirs = async {
            let Some(side) = &self.theirs else { return Ok(Gathered::nothing()) };
            side.gather_alone(copy.destination.source(), drop).await.map_err(|error| error.context(&side.request.label))
        };
        tokio::try_join!(ours, theirs)
    }
}

/// Stages the removal as the load's plan at `table`.
pub(super) async fn reconcile(
    copy: &Copy,
    (comparison, removal): (&Comparison, &Removal),
    reader: &mut dyn Reader,
    (load, table): (&Arc<dyn Load>, usize),
) -> Result<Reconciled> {
    let (ours, theirs) = comparison.gather(copy, comparison.ours.gather(reader, drop)).await?;
    let stage = async {
        let (mut writer, mut keys) = (load.clone().writer(table).await?, BatchBuilder::new(&removal.keys));
        let (mut staged, mut deleted, mut wanted) = (0, 0, Spool::new());
        for mismatches in ours.against(&theirs) {
            for mismatch in mismatches? {
                if comparison.repairs.is_some() && mismatch.ours.rows > 0 {
                    (mismatch.ours.rows == 1).then_some(()).ok_or_else(|| Error::refused(KEY_REPEATS))?;
                    wanted.push(mismatch.key, &[])?;
                }
                let Some(is_gone) = fate(&mismatch, comparison, removal)? else { continue };
                let mark = removal.mark.as_ref().map(|mark| if is_gone { &mark.set } else { &mark.clear });
                let mark = mark.map(|text| text.as_deref().map_or(Cell::Null, Cell::Text));
                unpack(&mismatch.cells).chain(mark).enumerate().try_for_each(|(place, cell)| keys.push(place, cell))?;
                (staged, deleted) = (staged + 1, deleted + u64::from(is_gone));
                if let Some(batch) = keys.end_row()?.and_then(|rows| rows.batch) {
                    writer.write(batch).await?;
                }
            }
            tokio::task::consume_budget().await;
        }
        if let Some(batch) = keys.take()?.batch {
            writer.write(batch).await?;
        }
        writer.flush().await?;
        let wanted = Checklist::new(HashList::sorted(&wanted, |_| true).await?);
        let key = comparison.repairs.clone().filter(|_| !wanted.is_empty());
        Ok(Reconciled { staged, deleted, wanted: key.map(|key| KeySieve(Mutex::new((key, wanted)))) })
    };
    stage.await.map_err(|error: Error| error.context(&removal.keys.label))
}

/// Whether the destination's rows of the key are to go, or to lose their mark. `None` where they stay as they are.
fn fate(mismatch: &Mismatch, comparison: &Comparison, removal: &Removal) -> Result<Option<bool>> {
    let is_doubled = comparison.repairs.is_some() && mismatch.theirs.rows > 1;
    match (mismatch.ours.rows, &removal.refusal) {
        (1.., _) if mismatch.marked => Ok(Some(false)),
        (1.., _) if !is_doubled => Ok(None),
        (1.., _) if removal.mark.is_some() => Err(Error::refused("a key comes twice, which no mark can mend")),
        (_, Some(refusal)) => Err(refusal.clone()),
        (_, None) => Ok(Some(true)),
    }
}
