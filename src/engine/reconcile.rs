//! Compares a stream with its destination table inside a load, to delete what is gone and find what is to be mended.

use std::sync::Arc;

use parking_lot::Mutex;

use super::copy::Copy;
use super::destination::Load;
use super::diff::{Gathered, Mismatch};
use super::hash_list::{Checklist, HashList};
use super::plan::{Comparison, Fetch, Removal};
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
    /// Passes the rows that are to be fetched. Absent where there are none.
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
                if is_wanted(&mismatch, &comparison.fetch)? {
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
        let wanted = (!wanted.is_empty()).then(|| KeySieve(Mutex::new((comparison.key.clone(), wanted))));
        Ok(Reconciled { staged, deleted, wanted })
    };
    stage.await.map_err(|error: Error| error.context(&removal.keys.label))
}

fn is_wanted(mismatch: &Mismatch, fetch: &Fetch) -> Result<bool> {
    Ok(match (fetch, mismatch.ours.rows) {
        (Fetch::Nothing, _) | (_, 0) => false,
        (Fetch::Differing, 1) => true,
        (Fetch::Differing, _) => return Err(Error::refused(KEY_REPEATS)),
        (Fetch::Returned { also_marked, .. }, _) if mismatch.marked => *also_marked,
        (Fetch::Returned { range, .. }, _) => {
            let position = unpack(&mismatch.cells).last().and_then(|cell| range.cursor.kind.position(cell));
            mismatch.theirs.rows == 0 && position.is_some() && range.from <= position && position <= range.through
        }
    })
}

/// Whether the destination's rows of the key are to go, or to lose their mark. `None` where they stay as they are.
fn fate(mismatch: &Mismatch, comparison: &Comparison, removal: &Removal) -> Result<Option<bool>> {
    let is_doubled = matches!(comparison.fetch, Fetch::Differing) && mismatch.theirs.rows > 1;
    match (mismatch.ours.rows, &removal.refusal) {
        (1.., _) if mismatch.marked => Ok(Some(false)),
        (1.., _) if !is_doubled => Ok(None),
        (1.., _) if removal.mark.is_some() => Err(Error::refused("a key comes twice, which no mark can mend")),
        (_, Some(refusal)) => Err(refusal.clone()),
        (_, None) => Ok(Some(true)),
    }
}
