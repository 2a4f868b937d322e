//! Plans the comparison of a stream with its destination table, and the removal of the rows that only the table has.

use std::sync::Arc;

use super::columns::{Pair, find};
use super::stream::Draft;
use super::window::Window;
use super::{Candidate, Planner, Purpose};
use crate::engine::cursor::{CursorKind, CursorRange};
use crate::engine::destination::{Action, LoadColumn, MergeKey, Room, TablePlan};
use crate::engine::diff::Side;
use crate::engine::fingerprint::Fingerprint;
use crate::engine::source::{ReadColumn, ReadRequest};
use crate::engine::value::Cast;
use crate::engine::{Error, Result};
use crate::model::now;
use crate::model::stream_options::{Deletes, WriteMode};
use crate::model::table::{Column, Table};
use crate::model::types::{LogicalType, NativeType};

pub struct Comparison {
    pub(in crate::engine) ours: Side,
    /// Absent where the table is missing.
    pub(in crate::engine) theirs: Option<Side>,
    pub(in crate::engine) fetch: Fetch,
    /// The key of the rows that the stream reads.
    pub(in crate::engine) key: Fingerprint,
}

/// Which rows the comparison has the load read.
#[derive(Clone)]
pub(in crate::engine) enum Fetch {
    Nothing,
    /// All that are missing or different, and no others.
    Differing,
    /// Beside the window, the rows in this range that the destination lacks or has marked. Their cursors will not
    /// bring them, as when a deleted row is put back. Our side reports the cursor after the key.
    Returned {
        range: Box<CursorRange>,
        also_marked: bool,
    },
}

pub struct Removal {
    pub load: TablePlan,
    /// The columns of its batches: the key as the destination has it, and then the mark.
    pub keys: Arc<ReadRequest>,
    pub mark: Option<Mark>,
    /// Why no row may be removed. A repair that needs to remove none goes ahead.
    pub refusal: Option<Error>,
}

/// The values of a row that is deleted, and of one that is back.
pub struct Mark {
    pub set: Option<String>,
    pub clear: Option<String>,
}

impl Planner<'_> {
    /// The column that marks deleted rows, if the table lacks it.
    pub(super) fn missing_mark(
        &self,
        deletes: Option<&Deletes>,
        chosen: &[Column],
        table: &Table,
    ) -> Result<Option<Column>> {
        let Some(Deletes::Mark(name)) = deletes else { return Ok(None) };
        if find(chosen, name).is_some() {
            return Err(Error::in_column(name, "it is copied from the source, so it can't be the `deleted_column`"));
        }
        let wanted = Column::new(name, LogicalType::Instant { fraction: 6 }, NativeType::default());
        let room = Room { columns_in_table: table.columns.len() + 1, columns_in_key: 0 };
        let (logical, native) = self.destination.column_type(&wanted, room);
        Ok(find(&table.columns, name).is_none().then_some(Column { logical, native, ..wanted }))
    }

    fn mark_column<'d>(&self, draft: &'d Draft<'_>) -> Option<&'d Column> {
        let Some(Deletes::Mark(name)) = &draft.selected.settings.deletes else { return None };
        find(&draft.load.table.columns, name)
    }

    pub(super) fn comparison(&self, draft: &Draft<'_>, window: Option<&Window>) -> Comparison {
        let (keys, others): (Vec<_>, Vec<_>) = draft.pairs.iter().partition(|pair| draft.is_key(pair));
        let reported = keys.len();
        let pairs: Vec<_> =
            keys.into_iter().chain(others.into_iter().filter(|_| self.purpose != Purpose::Copy)).collect();
        // Without a key, a row is known by all its values.
        let key_width = if reported == 0 { pairs.len() } else { reported };
        let side = |request: ReadRequest, mark| {
            let canons = pairs
                .iter()
                .zip(&request.columns)
                .map(|(pair, read)| self.canon(draft.source, pair, read.cast.to))
                .enumerate();
            let (key, values) =
                (Fingerprint::new(canons.clone().take(key_width)), Fingerprint::new(canons.skip(key_width)));
            Side { request: Arc::new(request), key, values, reported, mark }
        };
        let fetch = match self.purpose {
            Purpose::Repair => Fetch::Differing,
            _ => window.and_then(|window| returned(draft, window)).unwrap_or(Fetch::Nothing),
        };
        let cursor = if let Fetch::Returned { range, .. } = &fetch { Some(&range.cursor.column) } else { None };
        let ours = pairs.iter().map(|pair| &pair.read.source).chain(cursor).map(|column| self.ours(column));
        let ours = ReadRequest {
            zero_dates_as_null: draft.request.zero_dates_as_null || cursor.is_some(),
            ..draft.request.looking_at(ours.collect())
        };
        let mark = self.mark_column(draft);
        let theirs = pairs.iter().map(|pair| &pair.load.target).chain(mark).map(|column| self.theirs(column));
        let read_keys = draft.pairs.iter().enumerate().filter(|(_, pair)| draft.is_key(pair));
        let read_keys =
            Fingerprint::new(read_keys.map(|(place, pair)| (place, self.canon(draft.source, pair, pair.load.carried))));
        Comparison {
            ours: Side { reported: reported + cursor.iter().len(), ..side(ours, None) },
            theirs: (!draft.load.creates())
                .then(|| side(draft.reading_target(theirs.collect()), mark.map(|_| pairs.len()))),
            key: read_keys,
            fetch,
        }
    }

    pub(super) fn removal(&self, draft: &Draft<'_>, group: &[Candidate]) -> Result<Removal> {
        let is_key = |pair: &&Pair| draft.is_key(pair);
        let keys: Vec<_> = draft.pairs.iter().filter(is_key).map(|pair| self.theirs(&pair.load.target)).collect();
        let names = keys.iter().map(|key| key.source.name.clone()).collect();
        let key = MergeKey {
            columns: names,
            newer_by: None,
            version: None,
            repeats: false,
            loose: Vec::new(),
            respells: false,
        };
        let required = |key: ReadColumn| ReadColumn { cast: Cast { nullable: false, ..key.cast }, ..key };
        let mut columns: Vec<_> = keys.into_iter().map(required).collect();

        let mark_column = self.mark_column(draft);
        let mark = mark_column.map(mark_values).transpose()?;
        columns.extend(mark_column.map(|column| {
            let to = if column.logical == LogicalType::Any { LogicalType::TEXT } else { column.logical };
            let cast = Cast { from: LogicalType::Any, to, checked: true, nullable: column.nullable };
            ReadColumn { source: column.clone(), cast, is_compact: false }
        }));
        let refusal = self.check_cascades(draft.selected, &draft.load.table, group).err().filter(|_| mark.is_none());
        if let Some(refusal) = refusal.clone().filter(|_| self.purpose == Purpose::Copy) {
            return Err(refusal);
        }
        let loaded = |ReadColumn { source, cast, .. }: &ReadColumn| LoadColumn {
            target: source.clone(),
            source: source.logical,
            carried: cast.to,
            read_back: false,
        };
        let action = if mark.is_some() { Action::Update } else { Action::Delete };
        let load = draft.load.auxiliary(action, columns.iter().map(loaded).collect(), key);
        Ok(Removal { load, keys: Arc::new(draft.reading_target(columns)), mark, refusal })
    }
}

/// Not where rows may be missing for a reason: they were rejected, are beyond a limit, or have no row to update.
fn returned(draft: &Draft<'_>, window: &Window) -> Option<Fetch> {
    let settings = &draft.selected.settings;
    let delivers_all =
        settings.write_mode != WriteMode::Update && settings.max_rejects.is_none() && window.limit.is_none();
    let through = window.floor.filter(|_| delivers_all && window.floor > window.since)? - 1;
    let range = CursorRange { from: window.since, through: Some(through), with_nulls: false, ..window.range() };
    Some(Fetch::Returned { range: Box::new(range), also_marked: settings.write_mode == WriteMode::Merge })
}

fn mark_values(column: &Column) -> Result<Mark> {
    let time = |kind: CursorKind| Some(kind.text(i128::from(now().timestamp()) * 1_000_000));
    Ok(match column.logical {
        LogicalType::Bool | LogicalType::Integer { .. } => Mark { set: Some("1".into()), clear: Some("0".into()) },
        _ if !column.nullable => {
            return Err(Error::in_column(&column.name, "a `deleted_column` of times must allow NULL"));
        }
        LogicalType::Date => Mark { set: time(CursorKind::Date), clear: None },
        LogicalType::Timestamp { .. } => Mark { set: time(CursorKind::Timestamp), clear: None },
        LogicalType::Instant { .. } | LogicalType::Text { .. } | LogicalType::Any => {
            Mark { set: time(CursorKind::Instant), clear: None }
        }
        _ => return Err(Error::in_column(&column.name, "a `deleted_column` is a time, a boolean or an integer")),
    })
}
