//! Plans streams whose source is files: which files each has, and which of those it has yet to load.

use std::collections::{HashMap, HashSet};

use super::drift::known;
use super::select::{Selected, Wanted};
use super::{Idle, Planner};
use crate::engine::catalog::Medium;
use crate::engine::destination::Room;
use crate::engine::files::{ExistingColumn, FileSource, FoundFile, INFERRED, Wishes, spells_alike};
use crate::engine::observer::StreamInfo;
use crate::engine::value::holds;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::file_options::{FileName, FileOptions, OnEmpty, numbered};
use crate::model::name::quoted_list;
use crate::model::now;
use crate::model::pattern::{PathPattern, is_pattern};
use crate::model::replicate::{TableEntry, TableOptions};
use crate::model::stream_options::{OnSchemaChange, StreamSettings, WriteMode};
use crate::model::sync_record::{KnownColumn, LoadedFile};
use crate::model::table::{Column, Table};
use crate::model::table_name::TableName;

/// How many files are remembered after they have left the folder.
const MOST_GONE: usize = 10_000;

pub(super) fn idle(selected: &Selected, found: &[FoundFile]) -> Idle {
    let reason = match (found.len(), &selected.settings.incremental) {
        (0, None) => "no file matches".into(),
        (0, Some(_)) => "there are no unprocessed files: no file matches".into(),
        (count, _) => format!("there are no unprocessed files among the {count} that match"),
    };
    let info = StreamInfo { name: selected.name.clone(), into: selected.into.to_string(), estimated_rows: Some(0) };
    Idle { entry: selected.entry, info, reason, fails: selected.settings.files.on_empty != Some(OnEmpty::Succeed) }
}

/// The files that are to be loaded. `loaded` gets those and the `earlier` ones.
async fn fresh_files(
    source: &dyn FileSource,
    found: &[FoundFile],
    earlier: &[LoadedFile],
    is_incremental: bool,
    (loaded, warnings): (&mut Vec<LoadedFile>, &mut Vec<String>),
) -> Result<Vec<FoundFile>> {
    let mut by_key: HashMap<_, _> = earlier.iter().map(|file| (file.key.as_str(), file)).collect();
    let (mut fresh, at) = (Vec::new(), now());
    for file in found {
        let before = by_key.remove(file.key.as_str()).filter(|_| is_incremental);
        if let Some(same) = before.filter(|before| *before.stamp.as_ref().unwrap_or(&before.etag) == file.etag) {
            loaded.push(same.clone());
            continue;
        }
        let content = if is_incremental { source.content_tag(file).await? } else { None };
        let (stamp, etag) = (content.as_ref().map(|_| file.etag.clone()), content.unwrap_or(file.etag.clone()));
        let same = before.filter(|before| before.etag == etag);
        loaded.push(LoadedFile {
            key: file.key.clone(),
            etag,
            stamp,
            bytes: file.bytes,
            at: same.map_or(at, |same| same.at),
        });
        if same.is_none() {
            warnings.extend(
                before.map(|_| format!("\"{}\" has changed since it was loaded, so it is loaded again", file.key)),
            );
            fresh.push(file.clone());
        }
    }
    let mut gone: Vec<_> = by_key.into_values().collect();
    gone.sort_by_key(|file| std::cmp::Reverse(file.at));
    loaded.extend(gone.into_iter().take(MOST_GONE).cloned());
    loaded.sort_by(|one, other| one.key.cmp(&other.key));
    Ok(fresh)
}

impl Planner<'_> {
    pub(super) async fn select_files(
        &self,
        source: &dyn FileSource,
        warnings: &mut Vec<(usize, String)>,
    ) -> Result<Vec<Selected>> {
        let mut entries: Vec<_> = self.job.tables.iter().map(TableEntry::options).enumerate().collect();
        // A file with an entry of its own gets that entry's options, wherever the pattern stands.
        entries.sort_by_key(|(_, options)| options.choice.is_pattern());
        let (mut selection, mut taken) = (Vec::new(), HashSet::new());
        for (entry, options) in entries {
            let filled = self.sql[entry].as_ref().ok().and_then(|sql| sql.name.as_deref());
            let path = filled.or(options.choice.name.as_deref()).unwrap_or_default();
            let mut warn = |warning| warnings.push((entry, warning));
            match self.matching(source, path, &options, &mut warn).await {
                Ok(files) if options.choice.into.is_none() && !files.is_empty() => {
                    for file in files {
                        if taken.insert(file.key.clone()) || !is_pattern(path) {
                            selection.extend(self.streams_of(source, entry, &options, file).await);
                        }
                    }
                }
                found => {
                    taken.extend(found.iter().flatten().map(|file| file.key.clone()));
                    let wanted = found.map_or_else(Wanted::Missing, Wanted::Files);
                    let table = TableName::new(None, if is_pattern(path) { path } else { FileName::of(path).table() });
                    selection
                        .push(Selected { name: path.to_owned(), ..self.selected(entry, &options, &table, wanted) });
                }
            }
        }
        selection.iter_mut().for_each(|selected| self.refuse_own_output(selected));
        Ok(selection)
    }

    async fn matching(
        &self,
        source: &dyn FileSource,
        path: &str,
        options: &TableOptions,
        warn: &mut (impl FnMut(String) + Send),
    ) -> Result<Vec<FoundFile>> {
        let (mut files, format) = (source.find(path).await?, self.job.settings_of(options).files.reading.format);
        if is_pattern(path) {
            let excluded: Vec<_> = self.job.exclude.iter().map(|text| PathPattern::anywhere(text)).collect();
            files.retain(|file| file.bytes > 0 && !excluded.iter().any(|pattern| pattern.matches(&file.key)));
            let is_unknown = |file: &mut FoundFile| FileName::of(&file.key).format.or(format).is_none();
            let unknown: Vec<_> = files.extract_if(.., is_unknown).map(|file| file.key).collect();
            if !unknown.is_empty() {
                let (count, first) = (unknown.len(), quoted_list(unknown.iter().take(3)));
                warn(format!(
                    "{count} files, such as {first}, are left out, as their names show no format; see `format`"
                ));
            }
        }
        Ok(files)
    }

    /// One stream or, for a workbook, one for each sheet.
    async fn streams_of(
        &self,
        source: &dyn FileSource,
        entry: usize,
        options: &TableOptions,
        file: FoundFile,
    ) -> Vec<Selected> {
        let stream = |table: &str, wanted| Selected {
            name: file.key.clone(),
            ..self.selected(entry, options, &TableName::new(None, table), wanted)
        };
        let (reading, own_name) = (self.job.settings_of(options).files.reading, FileName::of(&file.key).table());
        let of_sheet = |sheet: &String| {
            let mut selected = stream(sheet, Wanted::Files(vec![file.clone()]));
            (selected.name, selected.settings.files.reading.sheet) =
                (format!("{} ({sheet})", file.key), Some(sheet.clone()));
            selected
        };
        match source.sheets(&file, &reading).await {
            Ok(sheets) if sheets.is_empty() => vec![stream(own_name, Wanted::Files(vec![file.clone()]))],
            Ok(sheets) => sheets.iter().map(of_sheet).collect(),
            Err(error) => vec![stream(own_name, Wanted::Missing(error))],
        }
    }

    /// Between two files, the `delimiter` is that of the source.
    pub(super) fn written_as(&self, settings: &StreamSettings) -> FileOptions {
        let mut options = settings.files.clone();
        options.reading.delimiter.take_if(|_| self.source.files().is_some());
        options
    }

    fn existing_column(&self, table: &Table, column: &Column, past: &[KnownColumn]) -> ExistingColumn {
        let inferred = known(past, &column.name).filter(|was| was.shape == INFERRED).map(|was| was.logical);
        let room = Room {
            columns_in_table: table.columns.len(),
            columns_in_key: usize::from(table.key_columns().contains(&column.name)),
        };
        // The destination may have no type of that very kind, and then has the closest.
        let is_as_made = |logical| {
            self.destination.column_type(&Column { logical, ..column.clone() }, room).1.shape == column.native.shape
        };
        let (logical, was_inferred) = match inferred {
            Some(was) if is_as_made(was) => (was, true),
            Some(was) if holds(column.logical, was) || spells_alike(was, column.logical) => (column.logical, true),
            Some(was) if self.destination.capabilities().dynamic_types && holds(was, column.logical) => (was, true),
            _ => (column.logical, false),
        };
        ExistingColumn { name: column.name.clone(), logical, was_inferred }
    }

    fn refuse_own_output(&self, selected: &mut Selected) {
        let (into, path) = (&selected.into.name, selected.sql.name.as_deref().unwrap_or_default());
        let written = if selected.settings.write_mode == WriteMode::Append { numbered(into) } else { into.clone() };
        if self.source.identity() == self.destination.source().identity() && PathPattern::new(path).matches(&written) {
            let problem = format!("it would read the file \"{into}\" that it writes; set `into` or `folder`");
            selected.wanted = Wanted::Missing(Error::refused(problem));
        }
    }

    /// `None` where there is nothing to load. `loaded` gets the files that the table will then have had.
    pub(super) async fn describe_files(
        &self,
        selected: &Selected,
        found: &[FoundFile],
        existing: Option<&Table>,
        (loaded, warnings): (&mut Vec<LoadedFile>, &mut Vec<String>),
    ) -> Result<Option<Table>> {
        let source = self.source.files().ok_or_else(|| Error::new(ErrorKind::Undefined, "the source has no files"))?;
        let (settings, past) = (&selected.settings, self.past(selected, existing.is_some())?);
        let is_there = existing.is_some() || self.medium() == Medium::Files;
        let earlier = match (past.current(), past.standing().progress()) {
            _ if !settings.write_mode.keeps_rows() => &[][..],
            (Some(note), _) => &note.files,
            (None, Some(progress)) if is_there => &progress.files,
            (None, Some(_)) => {
                warnings.push(format!("\"{}\" is missing, so every file is loaded", selected.into));
                &[]
            }
            (None, None) => &[],
        };
        let fresh = fresh_files(source, found, earlier, settings.incremental.is_some(), (loaded, warnings)).await?;
        if fresh.is_empty() {
            return Ok(None);
        }

        let kept = existing.filter(|_| settings.write_mode != WriteMode::Drop).into_iter();
        let kept = kept.flat_map(|table| table.columns.iter().map(move |column| (table, column)));
        let existing = kept.map(|(table, column)| self.existing_column(table, column, past.columns()));
        // Between two files, the `format` is the destination's unless the source's names show none.
        let mut options = settings.files.clone();
        options.reading.format.take_if(|_| {
            self.medium() == Medium::Files && fresh.iter().all(|file| FileName::of(&file.key).format.is_some())
        });
        let wishes = Wishes {
            stream: selected.name.clone(),
            options,
            columns: selected.options.choice.columns.clone(),
            existing: existing.collect(),
            may_widen: settings.on_schema_change != OnSchemaChange::Ignore && settings.max_rejects.is_none(),
            rejects: settings.max_rejects.is_some(),
        };
        let (table, notes) = source.describe_files(selected.into.clone(), &fresh, wishes).await?;
        warnings.extend(notes);
        Ok(Some(table))
    }
}
