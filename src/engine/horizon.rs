//! Decides, before any snapshot is taken, how far each incremental stream's floor may rise.
//!
//! A row that is not visible yet, and whose cursor is below one that is, belongs to a transaction that is open now.
//! So the highest cursor is noted first. It can be the floor of any snapshot taken after those transactions have ended.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use super::Result;
use super::checkpoint::PendingFloor;
use super::copy::Copy;
use super::cursor::{CursorKind, CursorRange, Position, Timing, Transactions, Writers};
use super::diff::Side;
use super::plan::{Stream, Window};
use super::source::{ReadRequest, Source};
use super::value::packed::unpack;

/// Most transactions end within this. A longer one leaves the floor for a later run to raise.
const PATIENCE: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const SECOND: Position = 1_000_000;
/// How long a write that can't be listed is taken to wait for its lock.
const LONGEST_LOCK_WAIT: Position = 600 * SECOND;

#[derive(Debug, Clone, Default)]
pub struct Horizon {
    /// The floor once the window has been delivered.
    pub floor: Option<Position>,
    pub pending: Option<PendingFloor>,
    /// Where a read with a limit may stop.
    pub through: Option<Position>,
}

/// The floor that a stream would have if no transaction were open.
struct Reach {
    floor: Option<Position>,
    through: Option<Position>,
}

/// Sets the horizon of each window.
pub(super) async fn survey(copy: &Copy, streams: impl Iterator<Item = &mut Stream>) -> Result<()> {
    let mut windows: Vec<_> = streams.filter_map(|stream| Some((&stream.info.into, stream.window.as_mut()?))).collect();
    if windows.is_empty() {
        return Ok(());
    }
    let source = copy.source.as_ref();
    let timing = source.timing().await?;
    let reaching: Vec<_> = windows.iter().map(|(_, window)| reach(source, window, timing)).collect();
    let reaches: Vec<_> = stream::iter(reaching).buffered(copy.concurrency).collect().await;

    let mut rising = windows.iter().zip(&reaches);
    let may_rise = rising.any(|((_, window), reach)| reach.as_ref().is_ok_and(|reach| reach.floor > window.floor));
    let writers = await_writers(source, if may_rise { PATIENCE } else { Duration::ZERO }).await?;
    for ((into, window), reach) in windows.iter_mut().zip(reaches) {
        let horizon = async { settle(source, window, reach?, &writers, timing).await }.await;
        if horizon.as_ref().is_ok_and(|horizon| horizon.pending.is_some() && horizon.floor == window.floor) {
            let warning =
                "an open transaction in the source may still commit older rows, so the next run reads these again";
            copy.observer.warn(Some(into), warning);
        }
        window.horizon = horizon.map_err(|error| error.context(&window.identities.request.label));
    }
    Ok(())
}

/// Covers cursors that no transaction accounts for: those that an application sets, and those of cached sequences.
fn lookback(window: &Window, timing: Timing) -> Position {
    let unit = if window.cursor.kind == CursorKind::Integer { 1 } else { SECOND };
    let usual = if window.cursor.kind == CursorKind::Integer { 1000 } else { 60 };
    unit * window.lookback.map_or(if timing.has_blind_spots { 10 * usual } else { usual }, Position::from)
}

fn between(window: &Window, through: Option<Position>) -> ReadRequest {
    let range = CursorRange { cursor: window.cursor.clone(), from: window.floor, through, with_nulls: false };
    ReadRequest { range: Some(range), ..(*window.identities.request).clone() }
}

async fn reach(source: &dyn Source, window: &Window, timing: Timing) -> Result<Reach> {
    let kind = window.cursor.kind;
    // A row that is dated in the future says nothing about the rows before it.
    let now = match kind {
        CursorKind::Integer => None,
        CursorKind::Instant => Some(timing.now),
        CursorKind::Date | CursorKind::Timestamp => Some(timing.wall_clock),
    };
    let (mut highest, mut through) = (source.highest(&between(window, now)).await?, None);
    if let Some(limit) = window.limit {
        // The rows that have been delivered come again, so they don't count. All of them must be read, too.
        let limit = Some(limit + window.delivered.entries());
        let last = source.highest(&ReadRequest { ordered: true, limit, ..between(window, None) }).await?;
        highest = highest.min(last);
        through = last.map(|last| window.highest.map_or(last, |delivered| delivered.max(last)));
    }
    let floor = highest.filter(|&highest| kind.is_finite(highest)).map(|highest| highest - lookback(window, timing));
    let through = through.filter(|&through| through < Position::MAX && kind.is_finite(through));
    Ok(Reach { floor: floor.map(|floor| kind.round_down(floor)), through })
}

/// The writers that are open now, and those of them that were open at the start too.
struct Waited {
    now: Writers,
    lasting: Transactions,
}

async fn await_writers(source: &dyn Source, patience: Duration) -> Result<Waited> {
    let (started, mut now) = (Instant::now(), source.writers().await?);
    let mut lasting = if let Writers::Listed(open) = &now { open.clone() } else { Transactions::default() };
    while started.elapsed() < patience && (!lasting.is_empty() || matches!(now, Writers::Hidden { waiting: true })) {
        tokio::time::sleep(POLL_INTERVAL).await;
        match (source.writers().await?, &now) {
            (Writers::Listed(open), Writers::Listed(_)) => {
                lasting.narrow_to(&open);
                now = Writers::Listed(open);
            }
            (hidden @ Writers::Hidden { .. }, Writers::Hidden { .. }) => now = hidden,
            _ => {}
        }
    }
    Ok(Waited { now, lasting })
}

async fn settle(
    source: &dyn Source,
    window: &Window,
    reach: Reach,
    writers: &Waited,
    timing: Timing,
) -> Result<Horizon> {
    let mut pending = window.pending.clone();
    let has_ended = |pending: &mut PendingFloor| match (&mut pending.open, &writers.now) {
        (Some(open), Writers::Listed(now)) => {
            open.narrow_to(now);
            open.is_empty()
        }
        _ => timing.now - pending.seen_at >= LONGEST_LOCK_WAIT,
    };
    let mut floor = pending.take_if(has_ended).map(|pending| pending.floor).min(reach.floor);
    let in_the_way = match writers.now {
        Writers::Listed(_) => (!writers.lasting.is_empty()).then(|| Some(writers.lasting.clone())),
        Writers::Hidden { waiting } => waiting.then_some(None),
    };
    match (in_the_way, reach.floor.filter(|&reached| Some(reached) > window.floor.max(floor))) {
        (None, _) => (floor, pending) = (reach.floor, None),
        (Some(open), Some(floor)) => _ = pending.get_or_insert(PendingFloor { floor, open, seen_at: timing.now }),
        (Some(_), None) => {}
    }
    if matches!(writers.now, Writers::Hidden { .. }) && floor > window.floor {
        floor = lowest_uncommitted(source, window, floor).await?.or(floor);
    }
    Ok(Horizon { floor: floor.max(window.floor), pending, through: reach.through })
}

/// Rows that a read of uncommitted data shows, and an earlier snapshot does not, are still being written.
async fn lowest_uncommitted(
    source: &dyn Source,
    window: &Window,
    through: Option<Position>,
) -> Result<Option<Position>> {
    let Some(mut reader) = source.open_uncommitted().await? else { return Ok(None) };
    let side = Side { request: between(window, through).into(), ..window.identities.clone() };
    let committed = side.gather_alone(source, drop).await?;
    let written = side.gather(reader.as_mut(), drop).await?;
    reader.finish().await;

    let mut lowest = None;
    for mismatches in committed.against(&written) {
        let mismatches = mismatches?;
        let unseen = mismatches.iter().filter(|mismatch| mismatch.theirs.rows > mismatch.ours.rows);
        let cursors = unseen.filter_map(|mismatch| window.cursor.kind.position(unpack(&mismatch.cells).next()?));
        lowest = cursors.chain(lowest).min();
    }
    Ok(lowest)
}
