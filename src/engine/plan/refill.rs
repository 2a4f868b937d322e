//! Gives the rows that an incremental stream has delivered the values of columns that are new or have changed.

use std::sync::Arc;

use super::Planner;
use super::columns::Pair;
use super::drift::{Change, Drift, Stale};
use super::past::Past;
use super::stream::Draft;
use super::window::Window;
use crate::engine::cursor::{CursorRange, Position};
use crate::engine::destination::{Action, Alteration, MergeKey, TablePlan};
use crate::engine::fingerprint::Fingerprint;
use crate::engine::source::{ReadRequest, visit_alone};
use crate::engine::value::{Canon, Cell};
use crate::engine::{Error, Result};
use crate::model::table::PortableDefault;
use crate::model::types::LogicalType;

pub struct Refill {
    pub read: Arc<ReadRequest>,
    pub load: TablePlan,
}

const NO_KEY: &str = "the rows delivered so far can't be brought up to date without a key; \
    set `key`, or drop the destination table to load it whole";

impl Planner<'_> {
    pub(super) async fn refill(
        &self,
        draft: &Draft<'_>,
        (past, drift): (&Past<'_>, &Drift),
        window: &Window,
    ) -> Result<Option<Refill>> {
        // A reset or a set cursor says that the rows so far are as their owner wants them.
        if past.current().is_some() {
            check_conversions(draft, drift)?;
        }
        let is_known = |highest: &Position| *highest < Position::MAX && window.cursor.kind.is_finite(*highest);
        let delivered = CursorRange { from: None, through: window.highest.filter(is_known), ..window.range() };
        let request = ReadRequest { range: Some(delivered), ..draft.request.looking_at(Vec::new()) };
        if draft.key.is_empty() {
            for stale in drift.stale.iter().filter(|stale| stale.change == Change::New) {
                self.check_is_uniform(draft, drift, stale, &request).await?;
            }
            return Ok(None);
        }
        // A row's earlier versions keep the values that they had. Its current one is known by its cursor.
        let has_versions = draft.load.key.is_none() && !draft.takes_each_key_once();
        let cursor = &draft.pairs[window.cursor_place];
        let is_stale = |pair: &Pair| {
            let is_refilled = |stale: &Stale| stale.change == Change::New || !has_versions;
            !draft.is_key(pair)
                && drift.stale.iter().any(|stale| stale.name == pair.read.source.name && is_refilled(stale))
        };
        if !draft.pairs.iter().any(is_stale) {
            return Ok(None);
        }
        let version = has_versions.then(|| cursor.load.target.name.clone());
        let is_needed =
            |pair: &&Pair| is_stale(pair) || draft.is_key(pair) || Some(&pair.load.target.name) == version.as_ref();
        let (columns, loaded) =
            draft.pairs.iter().filter(is_needed).cloned().map(|pair| (pair.read, pair.load)).unzip();
        let key = self.merge_key(draft.selected, draft.source, draft.chosen, draft.key, &draft.load.table)?;
        let key = MergeKey { newer_by: None, version, ..key };
        let rejects = draft.selected.settings.max_rejects.is_some();
        let read = Arc::new(ReadRequest { columns, rejects, ordered: key.repeats, ..request });
        Ok(Some(Refill { read, load: TablePlan { rejects, ..draft.load.auxiliary(Action::Update, loaded, key) } }))
    }

    /// Without a key, only a new column that is alike in all rows can be followed. That is checked before it is added,
    /// so one that is there already has passed, or is its owner's doing.
    async fn check_is_uniform(
        &self,
        draft: &Draft<'_>,
        drift: &Drift,
        stale: &Stale,
        request: &ReadRequest,
    ) -> Result<()> {
        let Some(pair) = draft.pairs.iter().find(|pair| pair.read.source.name == stale.name) else { return Ok(()) };
        let (source, target) = (&pair.read.source, &pair.load.target);
        if !drift
            .alterations
            .iter()
            .any(|alteration| matches!(alteration, Alteration::Add(new) if new.name == target.name))
        {
            return Ok(());
        }
        let default = match target.default.as_ref().and_then(|default| default.portable.as_ref()) {
            Some(PortableDefault::Literal(text)) => Cell::Text(text),
            _ => Cell::Null,
        };
        let mut fingerprint = Fingerprint::new([(0, Canon::new(LogicalType::Any, source.logical))]);
        let (expected, columns) = (fingerprint.of(&[default]), vec![self.ours(source)]);
        let differs =
            || Error::in_column(&source.name, format!("it is new and not all rows hold its default, and {NO_KEY}"));
        let each = |cells: &[Cell<'_>]| (fingerprint.of(cells) == expected).then_some(()).ok_or_else(differs);
        visit_alone(self.source, &Arc::new(ReadRequest { columns, ..request.clone() }), each).await
    }
}

/// Refuses a change that leaves nothing by which the delivered rows could be found.
fn check_conversions(draft: &Draft<'_>, drift: &Drift) -> Result<()> {
    for Stale { name, change } in &drift.stale {
        let problem = match change {
            Change::Converted if draft.key.contains(name) => {
                "the key's type has changed, so its rows may no longer match; drop the destination table to load it whole"
            }
            Change::Converted if draft.key.is_empty() => &format!("its type has changed, and {NO_KEY}"),
            Change::Replaced if draft.key.is_empty() => &format!("it is another column of the same name, and {NO_KEY}"),
            _ => continue,
        };
        return Err(Error::in_column(name, problem));
    }
    Ok(())
}
