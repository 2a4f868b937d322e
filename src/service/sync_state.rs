//! Reading and resetting sync state. None of it reaches a destination: a higher generation here makes the next run
//! disregard the checkpoint there.

use super::audit::Subject;
use super::pipelines::{self, check_idle};
use super::{
    Caller, Conflict, Error, Integrator, Owner, Precondition, Principal, Result, Service, Viewer, access, jobs,
};
use crate::engine::cursor;
use crate::model::account::ResourceKind;
use crate::model::fault::Fault;
use crate::model::now;
use crate::model::snapshot::Resolved;
use crate::model::step::Step;
use crate::model::stream_options::WriteMode;
use crate::model::sync_record::{Basis, LoadedFile, Standing, SyncRecord};
use crate::model::sync_state::{
    CursorChange, ProcessedFile, Reset, ResetRequest, StreamChange, StreamState, SyncState,
};
use crate::model::table_name::TableName;
use crate::store::{Db, StepMark, StoredSync, SyncBook, Tx};

/// A pipeline or a job whose state is about to change.
struct Editing {
    tx: Tx,
    resolved: Resolved,
    kind: ResourceKind,
    name: String,
    /// The pipeline that shares a job's state.
    sharers: Vec<Resolved>,
}

impl Editing {
    async fn check_idle(&mut self) -> Result<()> {
        for resolved in self.sharers.iter().chain([&self.resolved]) {
            check_idle(&mut self.tx, resolved).await?;
        }
        Ok(())
    }

    async fn commit(mut self, caller: &Principal, sync: &SyncBook, happened: &str, detail: String) -> Result<()> {
        self.tx.replace_sync(sync).await?;
        caller.commit(self.tx, Subject(self.kind, self.resolved.owner, &self.name), happened, Some(detail)).await
    }
}

/// A stream of the active version, by its place among the pipeline's records.
struct Live<'a> {
    place: usize,
    step: &'a Step,
    basis: Basis,
}

/// Adds a record for each named stream that has not run yet.
async fn load<'a>(db: &mut Db, resolved: &'a Resolved) -> Result<(SyncBook, Vec<Live<'a>>)> {
    let steps = resolved.syncing_steps();
    let (mut sync, mut live) = (db.sync_book(steps.iter().map(|(_, key, _)| *key).collect()).await?, Vec::new());
    for (step, key, entries) in steps {
        let own = sync.streams.iter().filter(|stream| stream.step == key).map(|stream| &stream.record);
        let unrecorded = entries.unrecorded(own, sync.steps.get(&key).map_or(0, |mark| mark.generation));
        sync.streams.extend(unrecorded.into_iter().map(|record| StoredSync { step: key, record, last_reset: None }));
        for (place, stream) in sync.streams.iter().enumerate().filter(|(_, stream)| stream.step == key) {
            let basis = entries.current(&stream.record).filter(|basis| basis.is_incremental());
            live.extend(basis.map(|basis| Live { place, step, basis }));
        }
    }
    Ok((sync, live))
}

fn processed(LoadedFile { key, etag, bytes, at, .. }: &LoadedFile) -> ProcessedFile {
    ProcessedFile { key: key.clone(), etag: etag.trim_matches('"').to_owned(), bytes: *bytes, processed_at: *at }
}

fn view(sync: SyncBook, live: Vec<Live<'_>>) -> SyncState {
    let stream = |Live { place, step, basis }| {
        let StoredSync { record, last_reset, .. } = sync.streams[place].clone();
        let progress = record.standing.progress();
        let (cursor, next_read_from) = match &record.standing {
            Standing::Set { cursor } => (Some(cursor.clone()), Some(cursor.clone())),
            _ => progress.map(|progress| (progress.cursor.clone(), progress.floor.clone())).unwrap_or_default(),
        };
        StreamState {
            step_id: step.id.unwrap_or_default(),
            step: step.name.clone(),
            table: basis.table,
            into: progress.map(|progress| progress.into.clone()),
            write_mode: basis.write_mode,
            cursor_column: basis.cursor,
            files: progress.iter().flat_map(|progress| &progress.files).map(processed).collect(),
            cursor,
            next_read_from,
            last_run_id: progress.map(|progress| progress.run),
            synced_at: progress.map(|progress| progress.at),
            last_reset,
            stream: record.stream,
        }
    };
    let last_reset = sync.steps.values().filter_map(|mark| mark.last_reset.clone()).max_by_key(|reset| reset.at);
    SyncState { streams: live.into_iter().map(stream).collect(), last_reset }
}

/// From the clock, so that it is above those in the destinations even if the store is restored from a backup.
pub(super) fn next_generation(sync: &SyncBook) -> i64 {
    let known = sync
        .streams
        .iter()
        .map(|stream| stream.record.generation)
        .chain(sync.steps.values().map(|mark| mark.generation))
        .fold(0, i64::max);
    now().timestamp_millis().max(known + 1)
}

pub(super) fn new_reset(caller: &Principal, reason: Option<String>, streams: Option<Vec<String>>) -> Reset {
    Reset { by: caller.actor.clone(), role: caller.role, at: now(), reason, streams, cursor: None }
}

fn in_step<'l, 'a>(live: &'l [Live<'a>], resolved: &Resolved, step: Option<&str>) -> Result<Vec<&'l Live<'a>>> {
    let is_meant = |own: &Step| step.is_none_or(|key| own.goes_by(key));
    if step.is_some() && !resolved.definition.all_steps().any(is_meant) {
        return Err(Fault::new("/step", "the active version has no such step").into());
    }
    Ok(live.iter().filter(|stream| is_meant(stream.step)).collect())
}

/// A stream's own name wins over that of its source or its destination.
fn named<'l, 'a>(sync: &SyncBook, among: &[&'l Live<'a>], name: &str, pointer: &str) -> Result<&'l Live<'a>, Fault> {
    let record = |stream: &Live<'_>| &sync.streams[stream.place].record;
    let is_alike = |stream: &&&Live<'_>| {
        let SyncRecord { stream: own, basis, standing, .. } = record(stream);
        let names = [Some(own), basis.table.as_ref(), standing.progress().map(|progress| &progress.into)];
        let qualified =
            |names: &[Option<&String>]| names.iter().flatten().any(|own| TableName::parse(own).schema.is_some());
        let wanted = TableName::parse(name);
        let needs_schema = wanted.schema.is_some() && qualified(&names);
        let mut names = names.iter().flatten().map(|own| TableName::parse(own));
        names.any(|own| own.may_be(&wanted) && (own.schema.is_some() || !needs_schema))
    };
    let exact: Vec<_> = among.iter().filter(|stream| record(stream).stream == name).collect();
    match (if exact.is_empty() { among.iter().filter(is_alike).collect() } else { exact }).as_slice() {
        [stream] => Ok(**stream),
        [] => Err(Fault::new(pointer, format!("the active version has no incremental stream \"{name}\""))),
        _ => {
            Err(Fault::new(pointer, format!("several streams go by \"{name}\"; give `step`, or the stream's own name")))
        }
    }
}

/// Has the streams start anew, as `standing` says.
fn restart(
    sync: &mut SyncBook,
    streams: &[&Live<'_>],
    standing: &Standing,
    reset: &Reset,
    allow_duplicates: bool,
) -> Result<()> {
    let doubles = |stream: &&&Live<'_>| {
        stream.basis.write_mode == WriteMode::Append && !sync.streams[stream.place].record.standing.is_fresh()
    };
    let change = |stream: &&Live<'_>| StreamChange {
        step: stream.step.name.clone(),
        stream: sync.streams[stream.place].record.stream.clone(),
        changed: Vec::new(),
    };
    let doubled: Vec<_> = streams.iter().filter(doubles).map(change).collect();
    if !doubled.is_empty() && !allow_duplicates {
        return Err(Conflict::WouldDuplicate(doubled).into());
    }
    let generation = next_generation(sync);
    for Live { place, basis, .. } in streams {
        let stream = &mut sync.streams[*place];
        (stream.record.generation, stream.record.standing) = (generation, standing.clone());
        (stream.record.basis, stream.last_reset) = (basis.clone(), Some(reset.clone()));
        sync.steps.entry(stream.step).or_default().last_reset = Some(reset.clone());
    }
    Ok(())
}

impl Service {
    pub async fn sync_state(&self, caller: &Caller<Viewer>, owner: Owner<'_>) -> Result<SyncState> {
        let mut db = self.store.read().await?;
        let resolved = match owner {
            Owner::Pipeline(key) => {
                let pipeline = pipelines::find(&mut db, caller, key).await?;
                pipelines::resolve(&mut db, caller, &pipeline).await?
            }
            Owner::Job(key) => {
                let job = jobs::find(&mut db, caller, key).await?;
                access::check_state_of(&mut db, caller, &job).await?;
                Resolved::alone(&job)
            }
        };
        let (sync, live) = load(&mut db, &resolved).await?;
        Ok(view(sync, live))
    }

    async fn edit_state(&self, caller: &Principal, owner: Owner<'_>) -> Result<Editing> {
        match owner {
            Owner::Pipeline(key) => {
                let (mut tx, pipeline) = self.edit_pipeline(caller, key, Precondition::None).await?;
                let resolved = pipelines::resolve(&mut tx, caller, &pipeline).await?;
                Ok(Editing {
                    tx,
                    resolved,
                    kind: ResourceKind::Pipeline,
                    name: pipeline.summary.name,
                    sharers: Vec::new(),
                })
            }
            Owner::Job(key) => {
                let mut tx = self.edit(caller).await?;
                let job = jobs::lock(&mut tx, caller, key).await?;
                let sharers = jobs::edit_users(&mut tx, caller, &job).await?;
                Ok(Editing {
                    tx,
                    resolved: Resolved::alone(&job),
                    kind: ResourceKind::Job,
                    name: job.spec.name,
                    sharers,
                })
            }
        }
    }

    pub async fn reset_sync_state(
        &self,
        caller: &Caller<Integrator>,
        owner: Owner<'_>,
        request: ResetRequest,
    ) -> Result<SyncState> {
        let mut editing = self.edit_state(caller, owner).await?;
        let resolved = editing.resolved.clone();
        let (mut sync, live) = load(&mut editing.tx, &resolved).await?;
        let mut chosen = in_step(&live, &resolved, request.step.as_deref())?;
        if let Some(names) = &request.streams {
            let found =
                names.iter().zip(0..).map(|(name, index)| named(&sync, &chosen, name, &format!("/streams/{index}")));
            let (found, faults): (Vec<_>, Vec<_>) = found.partition(Result::is_ok);
            Error::unless_empty(faults.into_iter().filter_map(Result::err).collect())?;
            chosen = found.into_iter().flatten().collect();
        }
        editing.check_idle().await?;
        let is_whole = request.streams.is_none() && request.step.is_none();
        let names: Vec<_> = chosen.iter().map(|stream| sync.streams[stream.place].record.stream.clone()).collect();
        let detail = if is_whole { "all streams".to_owned() } else { names.join(", ") };
        let reset = new_reset(caller, request.reason, (!is_whole).then_some(names));
        restart(&mut sync, &chosen, &Standing::Fresh, &reset, request.allow_duplicates)?;
        if is_whole {
            // That covers full streams, whose checkpoints hold their columns, and any that the store has not heard of.
            let generation = next_generation(&sync);
            sync.steps.values_mut().for_each(|mark| *mark = StepMark { generation, last_reset: Some(reset.clone()) });
            let is_full =
                |stream: &&mut StoredSync| !stream.record.basis.is_incremental() && stream.record.standing.is_fresh();
            sync.streams.iter_mut().filter(is_full).for_each(|stream| stream.record.generation = generation);
        }
        editing.commit(caller, &sync, "sync_state_reset", detail).await?;
        Ok(view(sync, live))
    }

    pub async fn set_cursor(
        &self,
        caller: &Caller<Integrator>,
        owner: Owner<'_>,
        change: CursorChange,
    ) -> Result<SyncState> {
        let mut editing = self.edit_state(caller, owner).await?;
        let resolved = editing.resolved.clone();
        let (mut sync, live) = load(&mut editing.tx, &resolved).await?;
        let stream = named(&sync, &in_step(&live, &resolved, change.step.as_deref())?, &change.stream, "/stream")?;
        if stream.basis.cursor.is_none() {
            return Err(
                Fault::new("/stream", "a stream of files has no cursor; a reset has it load them all again").into()
            );
        }
        let (value, record) = (change.cursor.to_string(), &sync.streams[stream.place].record);
        let is_integer = cursor::check_value(&value).map_err(|error| Fault::new("/cursor", error.message))?;
        let reached = record.standing.progress().and_then(|progress| progress.cursor.as_deref());
        if let Some(reached) = reached.filter(|reached| cursor::check_value(reached).is_ok_and(|own| own != is_integer))
        {
            return Err(Fault::new("/cursor", format!("the stream's cursor has values like {reached}")).into());
        }
        editing.check_idle().await?;
        let detail = format!("{} to {value}", record.stream);
        let reset = Reset {
            cursor: Some(value.clone()),
            ..new_reset(caller, change.reason, Some(vec![record.stream.clone()]))
        };
        restart(&mut sync, &[stream], &Standing::Set { cursor: value }, &reset, change.allow_duplicates)?;
        editing.commit(caller, &sync, "cursor_set", detail).await?;
        Ok(view(sync, live))
    }
}
