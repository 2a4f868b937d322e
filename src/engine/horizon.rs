//! Decides, before any snapshot is taken, how far each incremental stream's floor may rise.
//!
//! A row that is not visible yet, and whose cursor is below one that is, belongs to a transaction that is open now.
//! So a cursor from before this survey can be the floor of any snapshot taken after those transactions have ended.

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
/// No zone's wall clock is further than this behind another's.
const ZONES_APART: Position = 26 * 3600 * SECOND;

#[derive(Debug, Clone)]
pub struct Horizon {
    kind: CursorKind,
    reach: Reach,
    lookback: Position,
    /// The floor so far.
    floor: Option<Position>,
    /// An earlier run's floor that has come to hold.
    ripe: Option<Position>,
    pending: Option<PendingFloor>,
    /// Present while writes may be under way unseen, with their transactions if those can be listed.
    in_the_way: Option<Option<Transactions>>,
    lowest_uncommitted: Option<Position>,
    surveyed: (Position, Instant),
}

/// Where the highest cursor from before the survey comes from.
#[derive(Debug, Clone, Copy)]
enum Reach {
    /// The source was asked. A read with a limit may stop at `through`.
    Asked { highest: Option<Position>, through: Option<Position> },
    /// The read will show it, which spares the source a query: it is the highest time up to the clock's. A row that
    /// is dated in the future says nothing about the rows before it.
    Clock(Position),
}

impl Horizon {
    pub fn through(&self) -> Option<Position> {
        if let Reach::Asked { through, .. } = self.reach { through } else { None }
    }

    /// Whether a row that is read can stand for the highest cursor.
    pub fn counts(&self, position: Position) -> bool {
        matches!(self.reach, Reach::Clock(now) if position <= now)
    }

    /// How long ago the survey began.
    pub fn age(&self) -> Duration {
        self.surveyed.1.elapsed()
    }

    /// The floor, and the pending one, once the window has been delivered. Both rise with `highest`, which is the
    /// highest cursor that counts in a snapshot taken at most `age` after the survey.
    pub fn outcome(&self, highest: Option<Position>, age: Duration) -> (Option<Position>, Option<PendingFloor>) {
        let highest = match self.reach {
            Reach::Asked { highest, .. } => highest,
            // A time in another zone may be from after the survey, and still be below the clock.
            Reach::Clock(_) if self.kind == CursorKind::Instant => highest,
            Reach::Clock(now) => highest.map(|own| (own - age.as_micros() as Position).max(own.min(now - ZONES_APART))),
        };
        let reached = highest.filter(|&highest| self.kind.is_finite(highest));
        let reached = reached.map(|highest| self.kind.round_down(highest - self.lookback));
        let (mut floor, mut pending) = (self.ripe.min(reached), self.pending.clone());
        match (self.in_the_way.clone(), reached.filter(|_| reached > self.floor.max(floor))) {
            (None, _) => (floor, pending) = (reached, None),
            (Some(open), Some(floor)) => {
                _ = pending.get_or_insert(PendingFloor { floor, open, seen_at: self.surveyed.0 })
            }
            (Some(_), None) => {}
        }
        (floor.min(self.lowest_uncommitted.or(floor)).max(self.floor), pending)
    }
}

/// Sets the horizon of each window.
pub(super) async fn survey(copy: &Copy, streams: impl Iterator<Item = &mut Stream>) -> Result<()> {
    let mut windows: Vec<_> = streams.filter_map(|stream| stream.window.as_mut()).collect();
    if windows.is_empty() {
        return Ok(());
    }
    let (source, began) = (copy.source.as_ref(), Instant::now());
    let timing = source.timing().await?;
    let reaching: Vec<_> = windows.iter().map(|window| reach(source, window, timing)).collect();
    let reaches: Vec<_> = stream::iter(reaching).buffered(copy.concurrency).collect().await;

    let writers = await_writers(source).await?;
    for (window, reach) in windows.iter_mut().zip(reaches) {
        let horizon = async { settle(source, window, reach?, &writers, (timing, began)).await }.await;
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
    let now = match window.cursor.kind {
        CursorKind::Integer => None,
        CursorKind::Instant => Some(timing.now),
        CursorKind::Date | CursorKind::Timestamp => Some(timing.wall_clock),
    };
    if let (Some(now), None) = (now, window.limit) {
        return Ok(Reach::Clock(now));
    }
    let highest = source.highest(&between(window, now)).await?;
    let Some(limit) = window.limit else { return Ok(Reach::Asked { highest, through: None }) };
    // The rows that have been delivered come again, so they don't count. All of them must be read, too.
    let limit = Some(limit + window.delivered.entries());
    let last = source.highest(&ReadRequest { ordered: true, limit, ..between(window, None) }).await?;
    let through = last.map(|last| window.highest.map_or(last, |delivered| delivered.max(last)));
    let through = through.filter(|&through| through < Position::MAX && window.cursor.kind.is_finite(through));
    Ok(Reach::Asked { highest: highest.min(last), through })
}

/// The writers that are open now, and those of them that were open at the start too.
struct Waited {
    now: Writers,
    lasting: Transactions,
}

async fn await_writers(source: &dyn Source) -> Result<Waited> {
    let (started, mut now) = (Instant::now(), source.writers().await?);
    let mut lasting = if let Writers::Listed(open) = &now { open.clone() } else { Transactions::default() };
    while started.elapsed() < PATIENCE && (!lasting.is_empty() || matches!(now, Writers::Hidden { waiting: true })) {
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
    (timing, began): (Timing, Instant),
) -> Result<Horizon> {
    let mut pending = window.pending.clone();
    let has_ended = |pending: &mut PendingFloor| match (&mut pending.open, &writers.now) {
        (Some(open), Writers::Listed(now)) => {
            open.narrow_to(now);
            open.is_empty()
        }
        _ => timing.now - pending.seen_at >= LONGEST_LOCK_WAIT,
    };
    let mut horizon = Horizon {
        kind: window.cursor.kind,
        reach,
        lookback: lookback(window, timing),
        floor: window.floor,
        ripe: pending.take_if(has_ended).map(|pending| pending.floor),
        pending,
        in_the_way: match writers.now {
            Writers::Listed(_) => (!writers.lasting.is_empty()).then(|| Some(writers.lasting.clone())),
            Writers::Hidden { waiting } => waiting.then_some(None),
        },
        lowest_uncommitted: None,
        surveyed: (timing.now, began),
    };
    let clock = if let Reach::Clock(now) = reach { Some(now) } else { None };
    let (at_most, _) = horizon.outcome(clock, Duration::ZERO);
    if matches!(writers.now, Writers::Hidden { .. }) && at_most > window.floor {
        horizon.lowest_uncommitted = lowest_uncommitted(source, window, at_most).await?;
    }
    Ok(horizon)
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
