//! Plans what an incremental stream reads, and how it knows the rows that it has delivered.

use std::sync::Arc;

use super::Planner;
use super::columns::{Pair, find};
use super::drift::{Change, Drift};
use super::past::Past;
use super::stream::Draft;
use crate::engine::catalog::Medium;
use crate::engine::checkpoint::{CursorNote, PendingFloor};
use crate::engine::cursor::{Cursor, CursorRange, Position};
use crate::engine::diff::Side;
use crate::engine::fingerprint::Fingerprint;
use crate::engine::hash_list::Digest;
use crate::engine::horizon::Horizon;
use crate::engine::source::ReadRequest;
use crate::engine::value::Canon;
use crate::engine::{Error, Result};
use crate::model::stream_options::{Incremental, WriteMode};
use crate::model::sync_record::Standing;
use crate::model::types::LogicalType;

/// The rows whose cursor is at or above the floor, or NULL.
#[derive(Clone)]
pub struct Window {
    pub cursor: Cursor,
    pub cursor_place: usize,
    pub floor: Option<Position>,
    /// No delivered row has a higher cursor.
    pub highest: Option<Position>,
    /// The rows below this are left out on purpose.
    pub since: Option<Position>,
    pub pending: Option<PendingFloor>,
    pub lookback: Option<u32>,
    pub limit: Option<u64>,
    pub delivered: Delivered,
    /// Whether the destination has rows of earlier runs that this one does not read.
    pub resumes: bool,
    pub(in crate::engine) fingerprint: Fingerprint,
    /// Present where the delivered rows are known by other columns than those of the next ledger.
    pub(in crate::engine) earlier_fingerprint: Option<Fingerprint>,
    pub hashed: Vec<(String, String)>,
    /// Reads the cursor and the key.
    pub(in crate::engine) identities: Side,
    /// Set once the source has been surveyed.
    pub(in crate::engine) horizon: Result<Horizon>,
}

/// Where to learn which rows of the window have been delivered.
#[derive(Clone)]
pub enum Delivered {
    Nothing,
    Ledger(Digest),
    /// The ledger can't be used, so the destination's rows stand in for it.
    InTable(Arc<ReadRequest>, Fingerprint),
}

impl Delivered {
    /// As far as that is known without reading them.
    pub fn entries(&self) -> u64 {
        if let Self::Ledger(digest) = self { digest.entries } else { 0 }
    }
}

impl Window {
    pub fn range(&self) -> CursorRange {
        CursorRange { cursor: self.cursor.clone(), from: self.floor, through: None, with_nulls: true }
    }
}

/// Where a stream goes on from.
enum Start<'a> {
    Whole,
    At(Position),
    /// In a destination that has the rows, and no ledger.
    Moved(Option<Position>),
    Checkpoint(&'a CursorNote),
}

impl Planner<'_> {
    pub(super) fn window(
        &self,
        draft: &Draft<'_>,
        incremental: &Incremental,
        (past, drift): (&Past<'_>, &Drift),
        warnings: &mut Vec<String>,
    ) -> Result<Window> {
        let name = incremental.cursor.as_deref().unwrap_or_default();
        let missing = || Error::refused(format!("the cursor \"{name}\" is not a copied column"));
        let column = find(draft.chosen, name).ok_or_else(missing)?;
        let cursor_place =
            draft.pairs.iter().position(|pair| pair.read.source.name == column.name).ok_or_else(missing)?;
        let cursor = Cursor::on(draft.source, column, self.source.capabilities().dynamic_types)?;
        let first = incremental.start.as_ref().map(|start| cursor.kind.parse(&start.to_string()));
        let first = first.transpose().map_err(|error| error.context("`start`"))?;

        let hashed = hashed_pairs(draft, cursor_place);
        let keys = draft.pairs.iter().filter(|pair| draft.is_key(pair)).map(|pair| &pair.read.source);
        let identity: Vec<_> =
            [column].into_iter().chain(keys.filter(|key| key.name != column.name)).map(|c| self.ours(c)).collect();
        let mut window = Window {
            cursor_place,
            floor: first,
            highest: None,
            since: first,
            pending: None,
            lookback: incremental.lookback,
            limit: draft.selected.options.limit.map(u64::from),
            delivered: Delivered::Nothing,
            resumes: true,
            fingerprint: fingerprint(draft, &hashed),
            earlier_fingerprint: None,
            hashed: hashed.iter().map(|&place| hashed_form(draft, &draft.pairs[place])).collect(),
            identities: Side {
                key: Fingerprint::new((0..identity.len()).map(|place| (place, Canon::VERBATIM))),
                request: Arc::new(ReadRequest { zero_dates_as_null: true, ..draft.request.looking_at(identity) }),
                values: Fingerprint::default(),
                reported: 1,
                mark: None,
            },
            horizon: Err(Error::canceled()),
            cursor,
        };
        match start(draft, past, &window.cursor, warnings)? {
            Start::Whole => window.resumes = false,
            Start::At(position) => {
                let before = past.note.as_ref().and_then(|note| note.cursor.as_ref());
                let reaching =
                    before.filter(|before| before.kind == window.cursor.kind && before.highest >= Some(position));
                (window.floor, window.since) =
                    (Some(position), reaching.map_or(Some(position), |before| before.since.min(Some(position))));
            }
            Start::Moved(floor) => {
                (window.floor, window.since, window.highest) = (floor.or(first), floor.or(first), Some(Position::MAX));
                self.do_without_ledger(draft, drift, &hashed, (&mut window, warnings))?;
            }
            Start::Checkpoint(note) => {
                let is_same_column = note.column == column.name && note.kind == window.cursor.kind;
                window.floor = note.floor.map(|floor| window.cursor.kind.round_down(floor)).or(first);
                (window.since, window.pending) = (note.since, note.pending.clone().filter(|_| is_same_column));
                window.highest = if is_same_column { note.highest } else { Some(Position::MAX) };
                if let Some(floor) = window.floor.filter(|_| note.column != column.name) {
                    let (old, new, floor) = (&note.column, &column.name, window.cursor.kind.text(floor));
                    warnings.push(format!(
                        "the cursor \"{new}\" goes on from {floor}, where \"{old}\" was; lower rows are not read"
                    ));
                }
                let is_repaired = past.current().is_some_and(|note| note.repairs != past.repairs);
                let place_of =
                    |hashed: &(String, String)| draft.pairs.iter().position(|pair| hashed_form(draft, pair) == *hashed);
                match note.hashed.iter().map(place_of).collect::<Option<Vec<usize>>>().filter(|_| !is_repaired) {
                    Some(earlier) => {
                        window.delivered = Delivered::Ledger(note.ledger);
                        window.earlier_fingerprint = (earlier != hashed).then(|| fingerprint(draft, &earlier));
                    }
                    None => self.do_without_ledger(draft, drift, &hashed, (&mut window, warnings))?,
                }
            }
        }
        Ok(window)
    }

    fn do_without_ledger(
        &self,
        draft: &Draft<'_>,
        drift: &Drift,
        hashed: &[usize],
        (window, warnings): (&mut Window, &mut Vec<String>),
    ) -> Result<()> {
        if self.medium() == Medium::Files {
            warnings.push(
                "written files are not read back, so rows from the cursor's floor on may be written again".into(),
            );
            return Ok(());
        }
        let is_reliable = |place: &usize| {
            let source = &draft.pairs[*place].read.source;
            drift
                .stale
                .iter()
                .all(|stale| stale.name != source.name || matches!(stale.change, Change::Widened | Change::Shifted))
        };
        let places: Vec<_> = hashed.iter().copied().filter(is_reliable).collect();
        let pairs = || places.iter().map(|&place| &draft.pairs[place]);
        let cursor = Cursor::on(
            &draft.load.table,
            &draft.pairs[window.cursor_place].load.target,
            self.destination.capabilities().dynamic_types,
        );
        let cursor = match cursor {
            // A row that is merged again changes nothing. One that is appended again would be there twice.
            Err(_) if draft.selected.settings.write_mode.is_keyed() => return Ok(()),
            cursor => cursor.map_err(|error| error.context("finding the rows that the destination has"))?,
        };
        let request = ReadRequest {
            range: Some(CursorRange { cursor, ..window.range() }),
            wire: draft.request.wire,
            ..draft.reading_target(pairs().map(|pair| self.theirs(&pair.load.target)).collect())
        };
        let canons = pairs().zip(&request.columns).map(|(pair, read)| match request.wire {
            Some(_) => Canon::VERBATIM,
            None => pair.canon(read.cast.to),
        });

        window.delivered = Delivered::InTable(Arc::new(request.clone()), Fingerprint::new(canons.enumerate()));
        window.earlier_fingerprint = Some(fingerprint(draft, &places));
        Ok(())
    }
}

fn start<'p>(draft: &Draft<'_>, past: &'p Past<'_>, cursor: &Cursor, warnings: &mut Vec<String>) -> Result<Start<'p>> {
    let parse = |text: &str| cursor.kind.parse(text).map_err(|error| error.context("the sync state"));
    let (appends, table) = (draft.selected.settings.write_mode == WriteMode::Append, &draft.load.table.name);
    Ok(match (past.current().and_then(|note| note.cursor.as_ref()), past.standing()) {
        (_, standing) if draft.load.creates() => {
            warnings.extend((!standing.is_fresh()).then(|| format!("\"{table}\" is missing, so it is loaded whole")));
            Start::Whole
        }
        (Some(note), _) if note.floor.is_none() || cursor.kind.continues(note.kind) => Start::Checkpoint(note),
        (Some(_), _) => {
            let problem = "the cursor is of another type than its checkpoint; set the cursor or reset the sync state";
            return Err(Error::in_column(&cursor.column.name, problem));
        }
        // It was a full stream, whose rows are there.
        (None, Standing::Fresh) if appends && past.current().is_some() => Start::Moved(None),
        (None, Standing::Fresh) => Start::Whole,
        (None, Standing::Set { cursor }) => Start::At(parse(cursor)?),
        (None, Standing::Moved(progress)) => Start::Moved(progress.floor.as_deref().map(parse).transpose()?),
        (None, Standing::Synced(_)) if appends => {
            return Err(Error::refused(format!(
                "its checkpoint is gone from the destination, and reading everything could double the rows of \"{table}\"; \
                 set the cursor, reset the sync state, or drop the table"
            )));
        }
        (None, Standing::Synced(_)) => {
            warnings.push("its checkpoint is gone from the destination, so every row is read".into());
            Start::Whole
        }
    })
}

/// The places of the columns by which a row is known again.
fn hashed_pairs(draft: &Draft<'_>, cursor_place: usize) -> Vec<usize> {
    // A table that takes each key once can't take a version that differs only in other columns.
    let by_key = draft.selected.settings.write_mode == WriteMode::Append && draft.takes_each_key_once();
    let varies =
        |place: &usize| draft.selected.sql.varying.contains(&draft.pairs[*place].read.source.name.to_lowercase());
    let counts =
        |place: &usize| !(by_key || varies(place)) || *place == cursor_place || draft.is_key(&draft.pairs[*place]);
    (0..draft.pairs.len()).filter(counts).collect()
}

/// The column's name, and what its hashed bytes depend on.
fn hashed_form(draft: &Draft<'_>, Pair { read, load, .. }: &Pair) -> (String, String) {
    let (wire, source) = (draft.request.wire.map(|wire| wire.format), &read.source);
    let kind = |logical: LogicalType| match logical {
        LogicalType::Integer { .. } | LogicalType::Text { padded: false, .. } => logical.to_string(),
        _ => format!("{logical:?}"),
    };
    let shape = if source.logical == LogicalType::Other { source.native.shape.as_str() } else { "" };
    (source.name.clone(), format!("{wire:?} {} {} {shape}", kind(read.cast.from), kind(load.carried)))
}

fn fingerprint(draft: &Draft<'_>, places: &[usize]) -> Fingerprint {
    let canon = |pair: &Pair| draft.request.wire.map_or(pair.canon(pair.load.carried), |_| Canon::VERBATIM);
    Fingerprint::new(places.iter().map(|&place| (place, canon(&draft.pairs[place]))))
}
