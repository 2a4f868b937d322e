//! Gives the rows that an incremental stream has delivered the values of columns that are new or have changed.

use std::sync::Arc;

use super::Planner;
use super::columns::Pair;
use super::drift::{Drift, Stale};
use super::stream::Draft;
use crate::engine::cursor::CursorRange;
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
    /// `delivered` covers the rows that the destination has.
    pub(super) async fn refill(
        &self,
        draft: &Draft<'_>,
        drift: &Drift,
        delivered: CursorRange,
    ) -> Result<Option<Refill>> {
        let is_stale = |pair: &Pair| drift.stale.iter().any(|stale| stale.name == pair.read.source.name);
        if !draft.pairs.iter().any(|pair| is_stale(pair) && !draft.is_key(pair)) {
            return Ok(None);
        }
        let request = ReadRequest { range: Some(delivered), ..draft.request.looking_at(Vec::new()) };
        if draft.key.is_empty() {
            for stale in &drift.stale {
                self.check_needs_no_refill(draft, drift, stale, &request).await?;
            }
            return Ok(None);
        }
        let pairs = draft.pairs.iter().filter(|pair| is_stale(pair) || draft.is_key(pair)).cloned();
        let (columns, loaded) = pairs.map(|pair| (pair.read, pair.load)).unzip();
        let key = MergeKey {
            newer_by: None,
            ..self.merge_key(draft.selected, draft.source, draft.chosen, draft.key, &draft.load.table)?
        };
        let rejects = draft.selected.settings.max_rejects.is_some();
        let read = Arc::new(ReadRequest { columns, rejects, ordered: key.repeats, ..request });
        Ok(Some(Refill { read, load: TablePlan { rejects, ..draft.load.auxiliary(Action::Update, loaded, key) } }))
    }

    /// Without a key, only a change that leaves all rows alike can be followed. That is checked before the column is
    /// added, so one that is there already has passed, or is its owner's doing.
    async fn check_needs_no_refill(
        &self,
        draft: &Draft<'_>,
        drift: &Drift,
        stale: &Stale,
        request: &ReadRequest,
    ) -> Result<()> {
        let Some(pair) = draft.pairs.iter().find(|pair| pair.read.source.name == stale.name) else { return Ok(()) };
        let (source, target) = (&pair.read.source, &pair.load.target);
        if stale.was.is_some() {
            let changed = || Error::in_column(&source.name, format!("its type has changed, and {NO_KEY}"));
            return stale.is_widening(source).then_some(()).ok_or_else(changed);
        }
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
