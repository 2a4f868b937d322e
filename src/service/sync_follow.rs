//! Carries sync state over from one definition to the next.

use std::collections::HashSet;

use uuid::Uuid;

use super::audit::Subject;
use super::sync_state::{new_reset, next_generation};
use super::{Conflict, Principal, Result};
use crate::model::definition::Definition;
use crate::model::snapshot::Resolved;
use crate::model::step::Step;
use crate::model::sync_guard::{Entries, Successor};
use crate::model::sync_record::Standing;
use crate::model::sync_state::{StreamChange, SyncChoice, SyncDecision};
use crate::store::{Db, StoredSync, SyncBook, Tx};

/// The state of `next`'s steps, and the streams in it that `next` has with other settings, by their places.
async fn changes(db: &mut Db, active: &Resolved, next: &Resolved) -> Result<(SyncBook, Vec<(usize, Successor)>)> {
    let (before, after) = (active.syncing_steps(), next.syncing_steps());
    let (sync, mut changed) = (db.sync_book(after.iter().map(|(_, key, _)| *key).collect()).await?, Vec::new());
    for (_, key, entries) in &after {
        let active = before.iter().find(|(_, own, _)| own == key).map(|(.., entries)| entries);
        for (place, stream) in sync.streams.iter().enumerate().filter(|(_, stream)| stream.step == *key) {
            let successor = entries.successor(&stream.record, active).filter(|successor| !successor.changed.is_empty());
            changed.extend(successor.map(|successor| (place, successor)));
        }
    }
    Ok((sync, changed))
}

/// The streams whose state a run of an earlier snapshot would misread, or overwrite with its own settings.
pub(super) async fn outdated(db: &mut Db, snapshot: &Resolved, active: &Resolved) -> Result<Vec<String>> {
    Ok(changes(db, active, snapshot).await?.1.into_iter().map(|(_, successor)| successor.stream).collect())
}

/// Gives a new step the id of one that was taken out, if it has a stream of that one unchanged.
pub(super) async fn welcome_back(
    db: &mut Db,
    pipeline: Uuid,
    definition: &mut Definition,
    is_new: impl Fn(&Step) -> bool,
) -> Result<()> {
    let mut gone = db.steps_with_state(pipeline).await?;
    gone.retain(|key| definition.all_steps().all(|step| step.id != Some(key.step)));
    let (mut waiting, variables) = (db.sync_book(gone).await?.streams, definition.variables.clone());
    definition.each_step(|step| {
        let Some(entries) = Entries::of(step, &variables).filter(|_| is_new(step)) else { return };
        let fits =
            |stream: &&StoredSync| entries.successor(&stream.record, None).is_some_and(|next| next.changed.is_empty());
        let latest = waiting
            .iter()
            .filter(fits)
            .max_by_key(|stream| stream.record.standing.progress().map(|progress| progress.at));
        let Some(key) = latest.map(|stream| stream.step) else { return };
        waiting.retain(|stream| stream.step != key);
        step.id = Some(key.step);
    });
    Ok(())
}

/// The streams that a step without state would append again, because their state stays with one that `next` lacks.
async fn doubled_by_new_steps(
    db: &mut Db,
    active: &Resolved,
    next: &Resolved,
    own: &SyncBook,
) -> Result<Vec<StreamChange>> {
    let (before, after) = (active.syncing_steps(), next.syncing_steps());
    let mut left = db.steps_with_state(next.owner).await?;
    left.extend(before.iter().map(|(_, key, _)| *key));
    left.retain(|key| after.iter().all(|(_, own, _)| own != key));
    let (left, mut doubled) = (db.sync_book(left).await?.streams, Vec::new());
    for (_, key, entries) in after.iter().filter(|(_, key, _)| before.iter().all(|(_, old, _)| old != key)) {
        let has_state = |name: &str| {
            own.streams
                .iter()
                .any(|own| own.step == *key && own.record.stream == name && !own.record.standing.is_fresh())
        };
        let heirs = left
            .iter()
            .filter(|stream| !stream.record.standing.is_fresh())
            .filter_map(|stream| entries.successor(&stream.record, None));
        let is_same_read =
            |heir: &Successor| heir.basis.is_incremental() && !heir.changed.iter().any(|field| field == "source");
        doubled.extend(
            heirs
                .filter(|heir| heir.would_double() && is_same_read(heir) && !has_state(&heir.stream))
                .map(|heir| StreamChange::from(&heir)),
        );
    }
    doubled.dedup_by(|one, other| (&one.step, &one.stream) == (&other.step, &other.stream));
    Ok(doubled)
}

/// `next` is about to take the place of `active`.
pub(super) async fn follow(
    tx: &mut Tx,
    caller: &Principal,
    subject: Subject<'_>,
    (active, next): (&Resolved, &Resolved),
    decision: &SyncDecision,
) -> Result<()> {
    let (mut sync, changed) = changes(tx, active, next).await?;
    let doubled = doubled_by_new_steps(tx, active, next, &sync).await?;
    if !doubled.is_empty() && !decision.allow_duplicates {
        return Err(Conflict::WouldDuplicate(doubled).into());
    }
    if changed.is_empty() {
        return Ok(());
    }
    let at_stake =
        || changed.iter().filter(|(place, _)| !sync.streams[*place].record.standing.is_fresh()).map(|(_, next)| next);
    let resets = decision.sync_state == Some(SyncChoice::Reset);
    let doubled: Vec<_> = at_stake().filter(|next| resets && next.would_double()).map(StreamChange::from).collect();
    let names: Vec<_> = at_stake().map(|next| next.stream.clone()).collect();
    if decision.sync_state.is_none() && !names.is_empty() {
        return Err(Conflict::SyncStateNeeded(at_stake().map(StreamChange::from).collect()).into());
    }
    if !doubled.is_empty() && !decision.allow_duplicates {
        return Err(Conflict::WouldDuplicate(doubled).into());
    }

    let (generation, places) =
        (next_generation(&sync), changed.iter().map(|(place, _)| *place).collect::<HashSet<_>>());
    let reset = new_reset(caller, Some("the definition changed".into()), Some(names.clone()));
    let mut followed = Vec::new();
    for (place, successor) in changed {
        let StoredSync { step, record, last_reset } = sync.streams[place].clone();
        followed.push(match resets && !record.standing.is_fresh() {
            true => {
                sync.steps.entry(step).or_default().last_reset = Some(reset.clone());
                StoredSync {
                    step,
                    record: successor.record(generation, Standing::Fresh),
                    last_reset: Some(reset.clone()),
                }
            }
            false => StoredSync { step, record: successor.keeping(&record, generation), last_reset },
        });
    }
    // A stream that takes the name of one that had been taken out replaces it.
    let unchanged =
        sync.streams.drain(..).enumerate().filter(|(place, _)| !places.contains(place)).map(|(_, stream)| stream);
    let mut taken = HashSet::new();
    followed.extend(unchanged);
    followed.retain(|stream| taken.insert((stream.step, stream.record.stream.clone())));
    sync.streams = followed;
    if resets && !names.is_empty() {
        caller.audit(tx, subject, "sync_state_reset", Some(names.join(", "))).await?;
    }
    Ok(tx.replace_sync(&sync).await?)
}
