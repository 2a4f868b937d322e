//! Compares each stream of a plan with its destination table, and lists the keys that differ.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};

use super::aside::{Tray, row_text};
use super::copy::Copy;
use super::observer::Outcome;
use super::plan::{Plan, Stream};
use super::reconcile::KEY_REPEATS;
use super::value::packed::unpack;
use super::{Error, ErrorKind, Result};
use crate::model::aside::{AsideRow, DifferenceKind, Finding};
use crate::model::verify::Comparison;

/// The counts go on beyond this.
const MOST_LISTED: u64 = 100_000;

impl Copy {
    /// Returns the streams that have ended. With `will_repair`, a group in which a table differs is left unfinished,
    /// since its tables must be mended together.
    pub async fn verify(&self, plan: Plan, will_repair: bool) -> HashSet<String> {
        plan.announce(self.observer.as_ref());
        let comparing: Vec<_> = plan.groups.iter().flatten().map(|stream| self.compare_in_turn(stream)).collect();
        let results: Vec<_> = stream::iter(comparing).buffered(self.concurrency).collect().await;

        let (mut results, mut ended) = (results.into_iter(), HashSet::new());
        ended.extend(plan.failures.iter().map(|failure| failure.info.into.clone()));
        for group in &plan.groups {
            let found: Vec<_> = results.by_ref().take(group.len()).collect();
            let differs = group.iter().any(|stream| stream.load.creates())
                || found.iter().flatten().any(|found| !found.is_equal());
            if will_repair && differs && found.iter().all(Result::is_ok) {
                continue;
            }
            for (stream, found) in group.iter().zip(found) {
                self.observer.ended(&stream.info.into, outcome(stream, found));
                ended.insert(stream.info.into.clone());
            }
        }
        ended
    }

    async fn compare_in_turn(&self, stream: &Stream) -> Result<Comparison> {
        let compare = async {
            let _lane = self.budget.lane().await?;
            self.observer.started(&stream.info.into);
            self.compare(stream).await
        };
        self.cancel.run_until_cancelled(compare).await.unwrap_or_else(|| Err(Error::canceled()))
    }

    async fn compare(&self, stream: &Stream) -> Result<Comparison> {
        let (into, plan) = (&stream.info.into, stream.comparison.as_ref().ok_or_else(Error::canceled)?);
        let mut tray = Tray::open(&self.shelf, into).await?;
        let progress = |rows| self.observer.moved(into, rows, 0);
        let (ours, theirs) = plan.gather(self, plan.ours.gather_alone(self.source.as_ref(), progress)).await?;

        let mut found = Comparison { source_rows: ours.rows, destination_rows: theirs.rows, ..Comparison::default() };
        let (has_key, mut listed) = (plan.ours.reported > 0, 0);
        for mismatches in ours.against(&theirs) {
            for mismatch in mismatches? {
                let (kind, count, rows) = match (mismatch.ours.rows, mismatch.theirs.rows) {
                    (2.., _) if has_key => return Err(Error::refused(KEY_REPEATS).context(&stream.info.name)),
                    (ours, theirs) if ours > theirs => (DifferenceKind::Missing, &mut found.missing, ours - theirs),
                    (ours, theirs) if ours < theirs => (DifferenceKind::Extra, &mut found.extra, theirs - ours),
                    _ => (DifferenceKind::Different, &mut found.different, 1),
                };
                *count += rows;
                if has_key && listed < MOST_LISTED {
                    let values = row_text(plan.ours.request.column_names(), unpack(&mismatch.cells));
                    tray.add(AsideRow { finding: Finding::Differs(kind), values }).await?;
                    listed += 1;
                }
            }
            tokio::task::consume_budget().await;
        }
        tray.flush().await?;
        if listed == MOST_LISTED {
            self.observer.warn(Some(into), &format!("only {MOST_LISTED} of the keys that differ are listed"));
        }
        self.observer.compared(into, found);
        Ok(found)
    }
}

fn outcome(stream: &Stream, found: Result<Comparison>) -> Outcome {
    let (name, into) = (&stream.info.name, &stream.info.into);
    match found {
        Ok(_) if stream.load.creates() => {
            Outcome::Failed(Error::refused(format!("{name}: the destination has no table \"{into}\"")))
        }
        Ok(found) if found.is_equal() => Outcome::Equal,
        Ok(Comparison { missing, extra, different, .. }) => Outcome::Failed(Error::refused(format!(
            "{name}: \"{into}\" differs from it: {missing} rows are missing, {extra} are extra and {different} are different"
        ))),
        Err(error) if error.kind == ErrorKind::Canceled => Outcome::Canceled,
        Err(error) => Outcome::Failed(error),
    }
}
