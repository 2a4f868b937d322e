//! Plans one stream: what to read, and what to do with the destination table.

use std::sync::Arc;

use super::columns::{self, Pair};
use super::design::Designer;
use super::names::{self, Namer};
use super::select::{Selected, Wanted};
use super::{Candidate, Planner, Stream};
use crate::engine::destination::{Action, MergeKey, TablePlan};
use crate::engine::observer::StreamInfo;
use crate::engine::source::{Origin, ReadRequest};
use crate::engine::{Error, ErrorKind, Result};
use crate::model::name::quoted_list;
use crate::model::replicate::{Content, WriteMode, ZeroDates};
use crate::model::table::{Column, Table};

impl Planner<'_> {
    pub(super) async fn plan_stream(
        &self,
        candidate: &Candidate,
        group: &[Candidate],
        namer: &mut Namer,
    ) -> Result<Stream> {
        let selected = &candidate.selected;
        let source = candidate.source.as_ref().map_err(Error::clone)?;
        let existing = candidate.existing.as_ref().map_err(Error::clone)?.as_ref();
        let mode = self.job.write_mode_of(&selected.options);
        let action = self.action(candidate);
        self.check_target(selected, source, existing)?;
        let (mut warnings, mut own_rows_only) = (Vec::new(), false);
        if let Some(existing) = existing {
            self.check_dependents(existing, action, group)?;
            own_rows_only = self.loads_descendants(existing, action, group)?;
            let lost = existing.attachments.iter().filter(|_| matches!(action, Action::Create { .. }));
            warnings.extend(lost.map(|attachment| format!("dropped with the old table: {attachment}")));
        }

        let chosen = self.chosen_columns(selected, source)?;
        let key = self.key(selected, source, &chosen, existing)?;
        let table = match (action, existing) {
            (Action::Create { .. }, _) | (_, None) => {
                let designer = Designer { planner: self, source, selected, warnings: &mut warnings };
                designer.table(&chosen, &key, existing, namer)?
            }
            (_, Some(existing)) => existing.clone(),
        };

        let nothing_to_update = mode == WriteMode::Update && existing.is_none();
        if nothing_to_update {
            warnings.push("the table is new and `update` only changes rows that are there, so it stays empty".into());
        }
        let preserve_schemas = self.job.preserves_schemas();
        let mut load =
            TablePlan { table, action, columns: Vec::new(), wire: None, key: None, own_rows_only, preserve_schemas };
        let (mut read, mut estimated_rows) = (None, Some(0));
        if self.job.content() != Content::SchemaOnly && !nothing_to_update {
            if mode.is_keyed() {
                load.key = Some(self.merge_key(selected, source, &chosen, &key, &load.table)?);
            }
            let own_rows_only = copies_children(source, group, &mut warnings);
            let request = ReadRequest { own_rows_only, ..self.request(selected, source, &chosen, &mut load)? };
            estimated_rows = source.estimated_rows;
            if request.filter.is_some() || estimated_rows.is_none() || !source.access.select {
                estimated_rows = self.source.check(&request).await?;
            }
            read = Some(Arc::new(request));
        }
        self.destination.check(&load, self.job.state_schema.as_deref().or(self.job.schema.as_deref()))?;
        let info = StreamInfo { name: selected.name.clone(), into: load.stream(), estimated_rows };
        Ok(Stream { entry: selected.entry, info, read, load, warnings })
    }

    pub(super) fn action(&self, candidate: &Candidate) -> Action {
        match self.job.write_mode_of(&candidate.selected.options) {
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
        let chosen: Vec<_> = match &selected.options.columns {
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
        if let Some(given) = &selected.options.key {
            return among_chosen(given);
        }
        let keyed_destination = existing.filter(|_| self.job.write_mode_of(&selected.options).is_keyed());
        let mut keys =
            [source].into_iter().chain(keyed_destination).flat_map(|table| among_chosen(&table.key_columns()));
        Ok(keys.find(|key| !key.is_empty()).unwrap_or_default())
    }

    fn merge_key(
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
            Some(column) if column.generated.is_none() => Ok(column.name.clone()),
            Some(_) => Err(Error::in_column(name, "the destination computes it, so rows can't be matched by it")),
            None => Err(Error::in_column(name, "`key` and `newer_by` must be copied, and be in the destination")),
        };
        let newer_by = selected.options.newer_by.as_ref().or(self.job.newer_by.as_ref());
        let sides =
            key.iter().filter_map(|name| Some((columns::find(chosen, name)?, columns::find(&target.columns, name)?)));
        let loose: Vec<_> = sides.filter(|(_, theirs)| theirs.compares_loosely()).collect();
        let alike = |(ours, theirs): &(&Column, &Column)| {
            ours.collation == theirs.collation && (ours.collation.is_some() || ours.native.shape == theirs.native.shape)
        };
        Ok(MergeKey {
            respells: self.same_engine() && loose.iter().all(alike),
            loose: loose.iter().map(|(_, theirs)| theirs.name.clone()).collect(),
            columns: key.iter().map(in_target).collect::<Result<_>>()?,
            newer_by: newer_by.map(in_target).transpose()?,
            repeats: !source.is_unique(key) || source.is_inherited(),
        })
    }

    /// Also fills in the plan's columns.
    fn request(
        &self,
        selected: &Selected,
        source: &Table,
        chosen: &[Column],
        load: &mut TablePlan,
    ) -> Result<ReadRequest> {
        let targets = columns::find_all(&load.table.columns, chosen.iter().map(|column| &column.name), |names| {
            format!("the destination \"{}\" has no column {names}; add it there, or set `columns`", load.table.name)
        })?;
        let mut pairs: Vec<Pair> = Vec::new();
        for (column, target) in chosen.iter().zip(targets) {
            if pairs.iter().any(|pair| pair.load.target.name == target.name) {
                return Err(Error::in_column(&target.name, "two source columns collide in it; set `columns`"));
            }
            pairs.extend(self.pair(column, target, load.is_key(&target.name), chosen.len() == source.columns.len())?);
        }
        if pairs.is_empty() {
            return Err(Error::refused("the destination computes every copied column"));
        }
        let undecoded = pairs.iter().all(|pair| pair.same_shape);
        let columns: Vec<_>;
        (columns, load.columns) = pairs.into_iter().map(|pair| (pair.read, pair.load)).unzip();
        load.wire = self.source.wire_format(&columns).filter(|_| undecoded);
        let origin = match &selected.wanted {
            Wanted::Table(name) => Origin::Table(name.clone(), source.kind),
            Wanted::Query(query) => Origin::Query(query.clone()),
            Wanted::Missing(error) => return Err(Error::new(ErrorKind::Undefined, &error.message)),
        };
        Ok(ReadRequest {
            label: selected.name.clone(),
            origin,
            own_rows_only: false,
            filter: selected.options.filter.clone(),
            columns,
            wire: load.wire,
            whole_table_access: source.access.select,
            zero_dates_as_null: self.job.zero_dates == Some(ZeroDates::Null),
            bytes: source.bytes,
            batch_rows: self.job.read_batch_size.map_or(usize::MAX, |rows| rows as usize),
        })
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
