//! Reading and resetting sync state, and carrying it over to a new definition. None of it reaches a destination: a
//! higher generation here makes the next run disregard the checkpoint there.

use std::collections::HashSet;

use super::pipelines::{check_idle, find, subject};
use super::{Caller, Conflict, Integrator, Precondition, Principal, Result, Service, Viewer};
use crate::engine::cursor;
use crate::model::definition::{Definition, Step};
use crate::model::fault::Fault;
use crate::model::now;
use crate::model::pipeline::Pipeline;
use crate::model::stream_options::WriteMode;
use crate::model::sync_guard::Entries;
use crate::model::sync_record::{Basis, Standing, SyncRecord};
use crate::model::sync_state::{
    CursorChange, Reset, ResetRequest, StreamChange, StreamState, SyncChoice, SyncDecision, SyncState,
};
use crate::model::table_name::TableName;
use crate::store::{Db, PipelineSync, StoredSync, Tx};

/// A stream of the active version, by its place among the pipeline's records.
struct Live<'a> {
    place: usize,
    step: &'a Step,
    basis: Basis,
}

/// Adds a record for each named stream that has not run yet.
async fn load<'a>(db: &mut Db, pipeline: &'a Pipeline) -> Result<(PipelineSync, Vec<Live<'a>>)> {
    let (mut sync, mut live) = (db.pipeline_sync(pipeline.summary.id).await?, Vec::new());
    for step in &pipeline.definition.steps {
        let Some((id, entries)) = step.id.zip(Entries::of(step)) else { continue };
        let own = sync.streams.iter().filter(|stream| stream.step == id).map(|stream| &stream.record);
        let unrecorded = entries.unrecorded(own, sync.generation);
        sync.streams.extend(unrecorded.into_iter().map(|record| StoredSync { step: id, record, last_reset: None }));
        for (place, stream) in sync.streams.iter().enumerate().filter(|(_, stream)| stream.step == id) {
            let basis = entries.current(&stream.record).filter(|basis| basis.cursor.is_some());
            live.extend(basis.map(|basis| Live { place, step, basis }));
        }
    }
    Ok((sync, live))
}

fn view(sync: PipelineSync, live: Vec<Live<'_>>) -> SyncState {
    let stream = |Live { place, step, basis }| {
        let StoredSync { step: step_id, record, last_reset } = sync.streams[place].clone();
        let progress = record.standing.progress();
        let (cursor, next_read_from) = match &record.standing {
            Standing::Set { cursor } => (Some(cursor.clone()), Some(cursor.clone())),
            _ => progress.map(|progress| (progress.cursor.clone(), progress.floor.clone())).unwrap_or_default(),
        };
        StreamState {
            step_id,
            step: step.name.clone(),
            table: basis.table,
            into: progress.map(|progress| progress.into.clone()),
            write_mode: basis.write_mode,
            cursor_column: basis.cursor.unwrap_or_default(),
            cursor,
            next_read_from,
            last_run_id: progress.map(|progress| progress.run),
            synced_at: progress.map(|progress| progress.at),
            last_reset,
            stream: record.stream,
        }
    };
    SyncState { streams: live.into_iter().map(stream).collect(), last_reset: sync.last_reset.clone() }
}

/// From the clock, so that it is above those in the destinations even if the store is restored from a backup.
fn next_generation(sync: &PipelineSync) -> i64 {
    let known = sync.streams.iter().map(|stream| stream.record.generation).fold(sync.generation, i64::max);
    now().timestamp_millis().max(known + 1)
}

fn new_reset(caller: &Principal, reason: Option<String>, streams: Option<Vec<String>>) -> Reset {
    Reset { by: caller.actor.clone(), role: caller.role, at: now(), reason, streams, cursor: None }
}

fn in_step<'l, 'a>(live: &'l [Live<'a>], pipeline: &Pipeline, step: Option<&str>) -> Result<Vec<&'l Live<'a>>> {
    let is_meant = |own: &Step| step.is_none_or(|key| own.name == key || own.id == key.parse().ok());
    if step.is_some() && !pipeline.definition.steps.iter().any(is_meant) {
        return Err(Fault::new("/step", "the active version has no such step").into());
    }
    Ok(live.iter().filter(|stream| is_meant(stream.step)).collect())
}

/// A stream's own name wins over that of its source or its destination.
fn named<'l, 'a>(
    sync: &PipelineSync,
    among: &[&'l Live<'a>],
    name: &str,
    pointer: &str,
) -> Result<&'l Live<'a>, Fault> {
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
    sync: &mut PipelineSync,
    streams: &[&Live<'_>],
    standing: &Standing,
    reset: Reset,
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
    }
    sync.last_reset = Some(reset);
    Ok(())
}

impl Service {
    pub async fn sync_state(&self, caller: &Caller<Viewer>, key: &str) -> Result<SyncState> {
        let mut db = self.store.read().await?;
        let pipeline = find(&mut db, caller, key).await?;
        let (sync, live) = load(&mut db, &pipeline).await?;
        Ok(view(sync, live))
    }

    pub async fn reset_sync_state(
        &self,
        caller: &Caller<Integrator>,
        key: &str,
        request: ResetRequest,
    ) -> Result<SyncState> {
        let (mut tx, pipeline) = self.edit_pipeline(caller, key, Precondition::None).await?;
        let (mut sync, live) = load(&mut tx, &pipeline).await?;
        let mut chosen = in_step(&live, &pipeline, request.step.as_deref())?;
        if let Some(names) = &request.streams {
            let found =
                names.iter().zip(0..).map(|(name, index)| named(&sync, &chosen, name, &format!("/streams/{index}")));
            let (found, faults): (Vec<_>, Vec<_>) = found.partition(Result::is_ok);
            if !faults.is_empty() {
                return Err(super::Error::Invalid(faults.into_iter().filter_map(Result::err).collect()));
            }
            chosen = found.into_iter().flatten().collect();
        }
        check_idle(&mut tx, &pipeline).await?;
        let is_whole = request.streams.is_none() && request.step.is_none();
        let names: Vec<_> = chosen.iter().map(|stream| sync.streams[stream.place].record.stream.clone()).collect();
        let detail = if is_whole { "all streams".to_owned() } else { names.join(", ") };
        let reset = new_reset(caller, request.reason, (!is_whole).then_some(names));
        restart(&mut sync, &chosen, &Standing::Fresh, reset, request.allow_duplicates)?;
        if is_whole {
            // That covers full streams, whose checkpoints hold their columns, and any that the store has not heard of.
            sync.generation = next_generation(&sync);
            let is_full =
                |stream: &&mut StoredSync| stream.record.basis.cursor.is_none() && stream.record.standing.is_fresh();
            sync.streams.iter_mut().filter(is_full).for_each(|stream| stream.record.generation = sync.generation);
        }
        tx.replace_sync(pipeline.summary.id, &sync).await?;
        caller.commit(tx, subject(&pipeline.summary), "sync_state_reset", Some(detail)).await?;
        Ok(view(sync, live))
    }

    pub async fn set_cursor(&self, caller: &Caller<Integrator>, key: &str, change: CursorChange) -> Result<SyncState> {
        let (mut tx, pipeline) = self.edit_pipeline(caller, key, Precondition::None).await?;
        let (mut sync, live) = load(&mut tx, &pipeline).await?;
        let stream = named(&sync, &in_step(&live, &pipeline, change.step.as_deref())?, &change.stream, "/stream")?;
        let (value, record) = (change.cursor.to_string(), &sync.streams[stream.place].record);
        let is_integer = cursor::check_value(&value).map_err(|error| Fault::new("/cursor", error.message))?;
        let reached = record.standing.progress().and_then(|progress| progress.cursor.as_deref());
        if let Some(reached) = reached.filter(|reached| cursor::check_value(reached).is_ok_and(|own| own != is_integer))
        {
            return Err(Fault::new("/cursor", format!("the stream's cursor has values like {reached}")).into());
        }
        check_idle(&mut tx, &pipeline).await?;
        let detail = format!("{} to {value}", record.stream);
        let reset = Reset {
            cursor: Some(value.clone()),
            ..new_reset(caller, change.reason, Some(vec![record.stream.clone()]))
        };
        restart(&mut sync, &[stream], &Standing::Set { cursor: value }, reset, change.allow_duplicates)?;
        tx.replace_sync(pipeline.summary.id, &sync).await?;
        caller.commit(tx, subject(&pipeline.summary), "cursor_set", Some(detail)).await?;
        Ok(view(sync, live))
    }
}

/// Carries the pipeline's sync state over to the definition that is about to be its active one.
pub(super) async fn follow(
    tx: &mut Tx,
    caller: &Principal,
    pipeline: &Pipeline,
    next: &Definition,
    decision: &SyncDecision,
) -> Result<()> {
    let mut sync = tx.pipeline_sync(pipeline.summary.id).await?;
    let mut changed = Vec::new();
    for step in &next.steps {
        let Some(entries) = Entries::of(step) else { continue };
        let active = pipeline.definition.steps.iter().find(|old| old.id == step.id).and_then(Entries::of);
        for (place, stream) in sync.streams.iter().enumerate().filter(|(_, stream)| Some(stream.step) == step.id) {
            let successor = entries.successor(&stream.record, active.as_ref());
            changed.extend(
                successor.filter(|successor| !successor.changed.is_empty()).map(|successor| (place, successor)),
            );
        }
    }
    if changed.is_empty() {
        return Ok(());
    }
    let at_stake =
        || changed.iter().filter(|(place, _)| !sync.streams[*place].record.standing.is_fresh()).map(|(_, next)| next);
    let resets = decision.sync_state == Some(SyncChoice::Reset);
    let doubled: Vec<_> = at_stake().filter(|next| resets && next.would_double()).map(StreamChange::from).collect();
    let names: Vec<_> = at_stake().map(|next| next.stream.clone()).collect();
    if decision.sync_state.is_none() && !names.is_empty() {
        return Err(Conflict::SyncStateNeeded(at_stake().map(StreamChange::from).collect()).into());
    }
    if !doubled.is_empty() && !decision.allow_duplicates {
        return Err(Conflict::WouldDuplicate(doubled).into());
    }

    let (generation, places) =
        (next_generation(&sync), changed.iter().map(|(place, _)| *place).collect::<HashSet<_>>());
    let reset = new_reset(caller, Some("the definition changed".into()), Some(names.clone()));
    let mut followed = Vec::new();
    for (place, successor) in changed {
        let StoredSync { step, record, last_reset } = sync.streams[place].clone();
        followed.push(match resets && !record.standing.is_fresh() {
            true => StoredSync {
                step,
                record: successor.record(generation, Standing::Fresh),
                last_reset: Some(reset.clone()),
            },
            false => StoredSync { step, record: successor.keeping(&record, generation), last_reset },
        });
    }
    // A stream that takes the name of one that had been taken out replaces it.
    let unchanged =
        sync.streams.drain(..).enumerate().filter(|(place, _)| !places.contains(place)).map(|(_, stream)| stream);
    let mut taken = HashSet::new();
    followed.extend(unchanged);
    followed.retain(|stream| taken.insert((stream.step, stream.record.stream.clone())));
    sync.streams = followed;
    if resets && !names.is_empty() {
        sync.last_reset = Some(reset);
        caller.audit(tx, subject(&pipeline.summary), "sync_state_reset", Some(names.join(", "))).await?;
    }
    Ok(tx.replace_sync(pipeline.summary.id, &sync).await?)
}
