//! Plans one stream: what to read, and what to do with the destination table.

use std::sync::Arc;

use super::columns::{self, Pair};
use super::design::Designer;
use super::drift::{self, Drift, Follower};
use super::names::{self, Namer};
use super::past::Past;
use super::select::{Selected, Wanted};
use super::{Candidate, Planner, Purpose, Stream};
use crate::engine::catalog::Medium;
use crate::engine::checkpoint::Note;
use crate::engine::destination::{Action, Alteration, MergeKey, TablePlan};
use crate::engine::observer::StreamInfo;
use crate::engine::source::{Origin, ReadColumn, ReadRequest};
use crate::engine::{Error, Result};
use crate::model::name::quoted_list;
use crate::model::replicate::{Content, ZeroDates};
use crate::model::stream_options::WriteMode;
use crate::model::table::{Column, Table};
use crate::model::types::LogicalType;

/// A stream whose columns have been paired. Its further parts are planned from this.
pub(super) struct Draft<'a> {
    pub selected: &'a Selected,
    pub source: &'a Table,
    pub chosen: &'a [Column],
    /// The source columns that identify a row.
    pub key: &'a [String],
    pub pairs: Vec<Pair>,
    pub request: ReadRequest,
    pub load: TablePlan,
}

impl Draft<'_> {
    pub fn is_key(&self, pair: &Pair) -> bool {
        self.key.contains(&pair.read.source.name)
    }

    pub fn takes_each_key_once(&self) -> bool {
        let key: Vec<_> =
            self.pairs.iter().filter(|pair| self.is_key(pair)).map(|pair| pair.load.target.name.clone()).collect();
        self.load.table.is_unique(&key)
    }

    /// A request for the destination's own rows.
    pub fn reading_target(&self, columns: Vec<ReadColumn>) -> ReadRequest {
        let whole = ReadRequest::of(&self.load.table, format!("the destination \"{}\"", self.load.table.name));
        let (own_rows_only, zero_dates_as_null) = (self.load.own_rows_only, self.request.zero_dates_as_null);
        ReadRequest { columns, own_rows_only, zero_dates_as_null, ..whole }
    }
}

impl Planner<'_> {
    pub(super) async fn plan_stream(
        &self,
        candidate: &Candidate,
        group: &[Candidate],
        namer: &mut Namer,
    ) -> Result<Stream> {
        let (selected, settings) = (&candidate.selected, &candidate.selected.settings);
        let source = candidate.source.as_ref().map_err(Error::clone)?;
        let existing = candidate.existing.as_ref().map_err(Error::clone)?.as_ref();
        let action = self.action(candidate);
        self.check_target(selected, source, existing)?;
        let past = self.past(selected, existing.is_some())?;
        let (mut warnings, mut own_rows_only) = (candidate.warnings.clone(), false);
        if let Some(existing) = existing {
            if self.purpose != Purpose::Verify {
                self.check_dependents(existing, action, group)?;
            }
            own_rows_only = self.loads_descendants(existing, action, group)?;
            let lost = existing.attachments.iter().filter(|_| matches!(action, Action::Create { .. }));
            warnings.extend(lost.map(|attachment| format!("dropped with the old table: {attachment}")));
        }

        let mut chosen = self.chosen_columns(selected, source)?;
        let (key, every_column) =
            (self.key(selected, source, &chosen, existing)?, chosen.len() == source.columns.len());
        let designer = Designer { planner: self, source, selected, warnings: &mut warnings };
        let (mut table, mut drift) = match (action, existing.cloned()) {
            (Action::Create { .. }, _) | (_, None) => {
                (designer.table(&chosen, &key, existing, namer)?, Drift::default())
            }
            (Action::Keep, Some(table)) => (table, Drift::default()),
            (_, Some(mut table)) => {
                let drift = Follower { designer, past: &past, key: &key }.follow(&mut table, &mut chosen)?;
                // What a dataset's table gains is in the source's SQL.
                table.provenance = table.provenance.map(|_| self.provenance(source));
                (table, drift)
            }
        };
        if let Some(mark) = self.missing_mark(settings.deletes.as_ref(), &chosen, &table)?
            && self.purpose != Purpose::Verify
        {
            drift.alterations.extend(existing.map(|_| Alteration::Add(mark.clone())));
            table.columns.push(mark);
        }

        let nothing_to_update = settings.write_mode == WriteMode::Update && existing.is_none();
        if nothing_to_update {
            warnings.push("the table is new and `update` only changes rows that are there, so it stays empty".into());
        }
        let load = TablePlan {
            table,
            action,
            columns: Vec::new(),
            wire: None,
            key: None,
            own_rows_only,
            preserve_schemas: self.job.preserves_schemas(),
            auxiliary: false,
            rejects: false,
            key_is_unproven: !source.is_unique(&key) || source.is_inherited(),
            files: self.written_as(settings),
        };
        let remembered = drift::to_remember(source, &chosen, &past, settings.on_schema_change);
        let mut stream = Stream {
            entry: selected.entry,
            info: StreamInfo { name: selected.name.clone(), into: load.stream(), estimated_rows: Some(0) },
            read: None,
            load,
            alterations: drift.alterations.clone(),
            window: None,
            refill: None,
            comparison: None,
            removal: None,
            max_rejects: settings.max_rejects,
            note: Note { files: candidate.files.clone(), ..past.next_note(self, selected, remembered) },
            clears_ledger: past.note.as_ref().is_some_and(|note| note.cursor.is_some()),
            warnings,
        };
        if self.job.content() != Content::SchemaOnly && !nothing_to_update {
            let mut draft = self.draft(candidate, (source, &chosen, every_column), &key, stream.load.clone())?;
            draft.request.own_rows_only = copies_children(source, group, &mut stream.warnings);
            self.add_reads(&mut stream, draft, (&past, &drift), group).await?;
        }
        let auxiliary =
            stream.refill.iter().map(|refill| &refill.load).chain(stream.removal.iter().map(|removal| &removal.load));
        for plan in [&stream.load].into_iter().chain(auxiliary).filter(|_| self.purpose != Purpose::Verify) {
            self.destination.check(plan, self.job.state_schema.as_deref().or(self.job.schema.as_deref()))?;
        }
        Ok(stream)
    }

    async fn add_reads(
        &self,
        stream: &mut Stream,
        mut draft: Draft<'_>,
        (past, drift): (&Past<'_>, &Drift),
        group: &[Candidate],
    ) -> Result<()> {
        let (settings, limit) = (&draft.selected.settings, draft.selected.options.limit);
        if settings.deletes.is_some() && draft.key.is_empty() {
            return Err(Error::refused("`detect_deletes` needs a key, and no primary key is copied; set `key`"));
        }
        let removes = settings.deletes.is_some() && !draft.load.creates() && self.purpose != Purpose::Verify;
        stream.removal = removes.then(|| self.removal(&draft, group)).transpose()?;

        if let Some(incremental) = settings.incremental.as_ref().filter(|own| own.cursor.is_some()) {
            let window = self.window(&draft, incremental, (past, drift), &mut stream.warnings)?;
            if window.resumes {
                stream.refill = self.refill(&draft, (past, drift), &window).await?;
            }
            (draft.request.range, draft.request.ordered) =
                (Some(window.range()), limit.is_some() || draft.load.repeats_keys());
            stream.window = Some(window);
        } else {
            draft.request.limit = limit.map(u64::from);
        }

        if removes || self.purpose == Purpose::Verify {
            stream.comparison = Some(self.comparison(&draft, stream.window.as_ref()));
        }

        let (source, request) = (draft.source, draft.request);
        let needs_check = request.is_selective() || request.range.is_some() || !source.access.select;
        let mut estimate = source.estimated_rows;
        if needs_check || estimate.is_none() {
            estimate = self.source.check(&request).await?.or(estimate.filter(|_| !request.is_selective()));
        }
        stream.info.estimated_rows = estimate.map(|rows| rows.min(limit.map_or(rows, u64::from)));
        (stream.read, stream.load) = (Some(Arc::new(request)), draft.load);
        Ok(())
    }

    pub(super) fn has_no_key(&self, Candidate { selected, source, existing, .. }: &Candidate) -> bool {
        let (Ok(source), Ok(existing)) = (source, existing) else { return false };
        let key = self
            .chosen_columns(selected, source)
            .and_then(|chosen| self.key(selected, source, &chosen, existing.as_ref()));
        key.is_ok_and(|key| key.is_empty())
    }

    pub(super) fn action(&self, candidate: &Candidate) -> Action {
        match candidate.selected.settings.write_mode {
            WriteMode::Append if self.medium() == Medium::Files => Action::Append,
            _ if matches!(candidate.existing, Ok(None)) => Action::Create { replace: false },
            WriteMode::Drop => Action::Create { replace: true },
            _ if self.job.content() == Content::SchemaOnly => Action::Keep,
            WriteMode::Append => Action::Append,
            WriteMode::Truncate => Action::Truncate,
            WriteMode::Merge => Action::Merge,
            WriteMode::Update => Action::Update,
        }
    }

    fn chosen_columns(&self, selected: &Selected, source: &Table) -> Result<Vec<Column>> {
        let chosen: Vec<_> = match &selected.options.choice.columns {
            Some(names) => columns::find_all(&source.columns, names, |names| format!("there is no column {names}"))?,
            None => source.columns.iter().collect(),
        };
        if chosen.is_empty() {
            return Err(Error::refused("there are no columns to copy"));
        }
        let fold = self.destination.capabilities().fold_column;
        names::check_column_collisions(chosen.iter().map(|column| &column.name), fold)?;
        let may_become_null =
            |column: &Column| self.job.zero_dates == Some(ZeroDates::Null) && column.logical.has_date();
        Ok(chosen
            .into_iter()
            .map(|column| Column { nullable: column.nullable || may_become_null(column), ..column.clone() })
            .collect())
    }

    /// The source columns that identify a row. Empty where nothing does.
    fn key(
        &self,
        selected: &Selected,
        source: &Table,
        chosen: &[Column],
        existing: Option<&Table>,
    ) -> Result<Vec<String>> {
        let among_chosen = |names: &[String]| -> Result<Vec<String>> {
            let found = columns::find_all(chosen, names, |names| format!("the key {names} is not a copied column"))?;
            Ok(found.into_iter().map(|column| column.name.clone()).collect())
        };
        if let Some(given) = &selected.options.choice.key {
            return among_chosen(given);
        }
        let keyed_destination = existing.filter(|_| selected.settings.write_mode.is_keyed());
        let mut keys =
            [source].into_iter().chain(keyed_destination).flat_map(|table| among_chosen(&table.key_columns()));
        Ok(keys.find(|key| !key.is_empty()).unwrap_or_default())
    }

    pub(super) fn merge_key(
        &self,
        selected: &Selected,
        source: &Table,
        chosen: &[Column],
        key: &[String],
        target: &Table,
    ) -> Result<MergeKey> {
        if key.is_empty() {
            return Err(Error::refused("`merge` and `update` need a key, and no primary key is copied; set `key`"));
        }
        let in_target = |name: &String| match columns::find(chosen, name).and(columns::find(&target.columns, name)) {
            Some(column) if column.generated.is_none() || self.medium() == Medium::Dataset => Ok(column.name.clone()),
            Some(_) => Err(Error::in_column(name, "the destination computes it, so rows can't be matched by it")),
            None => Err(Error::in_column(name, "`key` and `newer_by` must be copied, and be in the destination")),
        };
        let repeats = !source.is_unique(key) || source.is_inherited();
        // Of two rows with one key, the one with the lower cursor may come in a later run.
        let cursor = selected.settings.cursor().filter(|_| repeats);
        let newer_by = selected.settings.newer_by.as_ref().or(cursor);
        let sides =
            key.iter().filter_map(|name| Some((columns::find(chosen, name)?, columns::find(&target.columns, name)?)));
        let loose: Vec<_> = sides.filter(|(_, theirs)| theirs.compares_loosely()).collect();
        let alike = |(ours, theirs): &(&Column, &Column)| {
            ours.collation == theirs.collation && (ours.collation.is_some() || ours.native.shape == theirs.native.shape)
        };
        Ok(MergeKey {
            respells: self.same_engine(source) && loose.iter().all(alike),
            loose: loose.iter().map(|(_, theirs)| theirs.name.clone()).collect(),
            columns: key.iter().map(in_target).collect::<Result<_>>()?,
            newer_by: newer_by.map(in_target).transpose()?,
            version: None,
            repeats,
        })
    }

    fn draft<'d>(
        &self,
        Candidate { selected, .. }: &'d Candidate,
        (source, chosen, every_column): (&'d Table, &'d [Column], bool),
        key: &'d [String],
        mut load: TablePlan,
    ) -> Result<Draft<'d>> {
        if selected.settings.write_mode.is_keyed() {
            load.key = Some(self.merge_key(selected, source, chosen, key, &load.table)?);
        }
        let targets = columns::find_all(&load.table.columns, chosen.iter().map(|column| &column.name), |names| {
            format!("the destination \"{}\" has no column {names}", load.table.name)
        })?;
        let mut pairs: Vec<Pair> = Vec::new();
        for (column, target) in chosen.iter().zip(targets) {
            if pairs.iter().any(|pair| pair.load.target.name == target.name) {
                return Err(Error::in_column(&target.name, "two source columns collide in it; set `columns`"));
            }
            pairs.extend(self.pair((source, column), target, load.is_key(&target.name), every_column)?);
        }
        if pairs.is_empty() {
            return Err(Error::refused("the destination computes every copied column"));
        }
        let read_columns = |pairs: &[Pair]| pairs.iter().map(|pair| pair.read.clone()).collect::<Vec<_>>();
        let settings = &selected.settings;
        let only_moves_rows =
            settings.incremental.is_none() && settings.deletes.is_none() && settings.max_rejects.is_none();
        if only_moves_rows
            && self.destination.takes_compact_values(&load)
            && self.source.has_compact_values(&read_columns(&pairs))
        {
            pairs.iter_mut().for_each(Pair::make_compact);
        }
        let columns = read_columns(&pairs);
        // A new table can take its engine's own types only undecoded. It can't refuse a row of them either.
        let has_own_types = load.creates() && columns.iter().any(|column| column.source.logical == LogicalType::Other);
        let picks_keys = selected.settings.deletes.is_some()
            && (self.purpose == Purpose::Repair || selected.settings.incremental.is_some());
        let looks_at_rows = selected.settings.max_rejects.is_some() || (picks_keys && !load.creates());
        let undecoded = pairs.iter().all(|pair| pair.same_shape) && (has_own_types || !looks_at_rows);
        let wire = self.source.wire(&columns).filter(|_| undecoded);
        load.columns = pairs.iter().map(|pair| pair.load.clone()).collect();
        (load.wire, load.rejects) =
            (wire.map(|wire| wire.format), selected.settings.max_rejects.is_some() && wire.is_none());

        let mut request = ReadRequest {
            filter: selected.sql.filter.clone(),
            columns,
            rejects: load.rejects,
            wire,
            zero_dates_as_null: self.job.zero_dates == Some(ZeroDates::Null),
            batch_rows: self.job.read_batch_size.map_or(usize::MAX, |rows| rows as usize),
            ..ReadRequest::of(source, selected.name.clone())
        };
        match &selected.wanted {
            Wanted::Table(name) => request.origin = Origin::Table(name.clone(), source.kind),
            Wanted::Query(query) => request.origin = Origin::Query(query.clone()),
            Wanted::Files(_) => {}
            Wanted::Missing(error) => return Err(error.clone()),
        }
        Ok(Draft { selected, source, chosen, key, pairs, request, load })
    }
}

/// Whether tables that inherit from `source` are copied by themselves, so that it must not give their rows again.
fn copies_children(source: &Table, group: &[Candidate], warnings: &mut Vec<String>) -> bool {
    let is_copied = |child: &&_| group.iter().any(|member| member.selected.table() == Some(*child));
    let (copied, left): (Vec<_>, Vec<_>) =
        source.descendants.iter().filter(|_| source.is_inherited()).partition(is_copied);
    if !copied.is_empty() && !left.is_empty() {
        warnings.push(format!("the rows that it inherits from {} are not copied", quoted_list(left)));
    }
    !copied.is_empty()
}
