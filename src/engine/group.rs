//! Loads one group of streams: reads them in one snapshot, and publishes them with their checkpoints.

use std::sync::Arc;

use super::aside::{RejectBin, Tray};
use super::checkpoint::{Note, Receipt};
use super::copy::Running;
use super::destination::{Checkpoint, Load, Published, Staged, TablePlan};
use super::hash_list::HashList;
use super::lanes::{self, Feed};
use super::plan::{Fetch, Stream};
use super::reconcile::reconcile;
use super::sieve::{Sieve, WindowSieve};
use super::source::ReadRequest;
use super::{Error, ErrorKind, Result};
use crate::model::now;
use crate::model::sync_record::{Progress, Standing};

pub(super) struct Group<'a> {
    running: &'a Arc<Running>,
    load: Arc<dyn Load>,
    members: Vec<Member<'a>>,
    /// The rows in the staging of each plan of the load.
    staged: Vec<u64>,
}

struct Member<'a> {
    stream: &'a Stream,
    /// The places of its plans in the load.
    refill: Option<usize>,
    removal: Option<usize>,
    main: usize,
    bin: Option<Arc<RejectBin>>,
    note: Note,
    ledger: Option<Arc<HashList>>,
}

impl Member<'_> {
    fn mark_synced(&mut self, run: uuid::Uuid, (cursor, floor): (Option<String>, Option<String>)) {
        if let Some(record) = self.note.receipt.record.as_mut().filter(|record| record.basis.is_incremental()) {
            let (into, columns) = (self.stream.info.into.clone(), self.note.columns.clone());
            record.standing =
                Standing::Synced(Progress { into, cursor, floor, run, at: now(), columns, files: Vec::new() });
        }
    }
}

impl<'a> Group<'a> {
    pub async fn load(running: &'a Arc<Running>, streams: &'a [Stream]) -> Result<Vec<Receipt>> {
        let mut group = running.unless_stopped(Self::begin(running, streams)).await?;
        let filled = running.unless_stopped(group.fill()).await;
        let may_have_committed = filled.is_ok();
        let published = match filled {
            Ok(()) => running.unless_stopped(group.publish()).await,
            Err(error) => Err(error),
        };
        let Err(error) = published else { return published };
        group.load.abort().await;
        if let Err(error) = group.shelve_rejects().await {
            tracing::warn!(%error, "the rejected rows of a failed stream could not be kept");
        }
        match error.kind {
            ErrorKind::Canceled | ErrorKind::Network if may_have_committed => group.settle(error).await,
            _ => Err(error),
        }
    }

    async fn begin(running: &'a Arc<Running>, streams: &'a [Stream]) -> Result<Self> {
        let copy = &running.copy;
        let (mut plans, mut members) = (Vec::new(), Vec::new());
        for stream in streams {
            let mut add = |plan: &TablePlan| {
                plans.push(plan.clone());
                plans.len() - 1
            };
            let refill = stream.refill.as_ref().map(|refill| add(&refill.load));
            let (removal, main) = (stream.removal.as_ref().map(|removal| add(&removal.load)), add(&stream.load));
            let mut bin = None;
            if let Some(most) = stream.max_rejects {
                let tray = Tray::open(&copy.shelf, &stream.info.into).await?;
                bin = Some(Arc::new(RejectBin::new(tray, copy.observer.clone(), most)));
            }
            let ledger = stream.clears_ledger.then(Arc::default);
            members.push(Member { stream, refill, removal, main, bin, note: stream.note.clone(), ledger });
        }
        let staged = vec![0; plans.len()];
        Ok(Self { running, load: copy.destination.begin(&copy.claim, plans).await?, members, staged })
    }

    async fn fill(&mut self) -> Result<()> {
        let copy = &self.running.copy;
        let requests: Vec<_> = self.members.iter().filter_map(|member| member.stream.read.clone()).collect();
        if requests.is_empty() {
            return Ok(());
        }
        let mut windows = Vec::new();
        for Member { stream, .. } in &self.members {
            windows.push(match &stream.window {
                Some(window) => Some(Arc::new(WindowSieve::open(copy, &stream.info.into, window).await?)),
                None => None,
            });
        }
        let reads_twice =
            self.members.iter().flat_map(|member| member.refill.or(member.removal).and(member.stream.read.clone()));
        let requests: Vec<_> = requests.iter().cloned().chain(reads_twice).collect();
        let mut reader = copy.source.open(&requests, None).await?;

        let mut feeds = Vec::new();
        for (member, window) in self.members.iter_mut().zip(&windows) {
            let (stream, Some(request)) = (member.stream, &member.stream.read) else { continue };
            let feed = |table, plan: &TablePlan, request, sieve| Feed {
                table,
                into: stream.info.into.clone(),
                request,
                in_order: plan.repeats_keys(),
                counts: !plan.auxiliary,
                sieve,
                bin: member.bin.clone().filter(|_| plan.rejects),
            };
            let mut sieve = window.clone().map(|window| window as Arc<dyn Sieve>);
            if let (Some(table), Some(plans)) =
                (member.removal, stream.comparison.as_ref().zip(stream.removal.as_ref()))
            {
                let reconciled = reconcile(copy, plans, reader.as_mut(), (&self.load, table)).await?;
                (self.staged[table], member.note.receipt.rows_deleted) = (reconciled.staged, reconciled.deleted);
                match (&plans.0.fetch, reconciled.wanted.map(|wanted| Arc::new(wanted) as Arc<dyn Sieve>)) {
                    (Fetch::Differing, None) => continue,
                    (Fetch::Differing, wanted) => sieve = wanted,
                    (Fetch::Returned { range, .. }, wanted @ Some(_)) => {
                        let below_floor = ReadRequest { range: Some((**range).clone()), ..(**request).clone() };
                        feeds.push(feed(member.main, &stream.load, Arc::new(below_floor), wanted));
                    }
                    _ => {}
                }
            }
            let refill = member.refill.zip(stream.refill.as_ref());
            feeds.extend(refill.map(|(table, refill)| feed(table, &refill.load, refill.read.clone(), None)));
            let request = window.as_ref().map_or_else(|| request.clone(), |window| window.bounded(request));
            feeds.push(feed(member.main, &stream.load, request, sieve));
        }

        for (table, moved) in lanes::fill(self.running, &self.load, feeds, requests, reader).await? {
            self.staged[table] += moved.staged;
            let owner = self.members.iter_mut().find(|member| member.main == table);
            owner.into_iter().for_each(|member| member.note.receipt.rows_read += moved.read);
        }
        for (member, window) in self.members.iter_mut().zip(windows) {
            let Some(window) = window else {
                member.mark_synced(copy.claim.run, (None, None));
                continue;
            };
            let (cursor, ledger) = window.finish().await?;
            if cursor.pending.is_some()
                && member.stream.window.as_ref().is_some_and(|window| window.floor == cursor.floor)
            {
                let warning =
                    "an open transaction in the source may still commit older rows, so the next run reads these again";
                copy.observer.warn(Some(&member.stream.info.into), warning);
            }
            let text = |position: Option<_>| position.map(|position| cursor.kind.text(position));
            member.mark_synced(copy.claim.run, (text(cursor.highest), text(cursor.floor)));
            (member.note.cursor, member.ledger) = (Some(cursor), ledger.map(Arc::new));
        }
        Ok(())
    }

    async fn shelve_rejects(&self) -> Result<()> {
        for bin in self.members.iter().flat_map(|member| &member.bin) {
            bin.flush().await?;
        }
        Ok(())
    }

    async fn publish(&mut self) -> Result<Vec<Receipt>> {
        let mut bins = vec![None; self.staged.len()];
        for member in &self.members {
            member.refill.into_iter().chain([member.main]).for_each(|table| bins[table].clone_from(&member.bin));
        }
        loop {
            // A rejected row is not read again, so it must be safe before the checkpoint passes it.
            self.shelve_rejects().await?;
            let mut staged: Vec<_> = self.staged.iter().map(|&rows| Staged { rows, checkpoint: None }).collect();
            for member in &mut self.members {
                member.note.receipt.rows_rejected = member.bin.as_ref().map_or(0, |bin| bin.count());
                let (note, ledger) = (member.note.clone().into_text()?, member.ledger.clone());
                staged[member.main].checkpoint = Some(Checkpoint { note, ledger });
            }
            let error = match self.load.publish(&staged).await {
                Ok(published) => {
                    return Ok(self.members.iter().map(|member| self.receipt(member, &published)).collect());
                }
                Err(error) if error.kind == ErrorKind::Row && bins.iter().any(Option::is_some) => error,
                Err(error) => return Err(error),
            };
            let removed = self.load.sift(&bins).await?;
            if removed.iter().all(|&rows| rows == 0) {
                return Err(error);
            }
            self.staged.iter_mut().zip(removed).for_each(|(rows, removed)| *rows -= removed);
        }
    }

    fn receipt(&self, member: &Member<'_>, published: &[Published]) -> Receipt {
        let (Published { rows_written, warnings }, staged) = (&published[member.main], self.staged[member.main]);
        let warn = |message: &str| self.running.copy.observer.warn(Some(&member.stream.info.into), message);
        warnings.iter().for_each(|warning| warn(warning));
        if member.stream.load.key.is_none() && *rows_written < staged {
            warn(&format!("a trigger skipped or diverted {} rows", staged - rows_written));
        }
        member.note.receipt(*rows_written)
    }

    /// A publish that was cut off may still have committed. The destination's states decide.
    async fn settle(&self, error: Error) -> Result<Vec<Receipt>> {
        let copy = &self.running.copy;
        let streams: Vec<_> = self.members.iter().map(|member| member.stream.info.into.clone()).collect();
        let states = copy.destination.claim(&copy.claim, &streams).await.map_err(|cause| {
            Error::new(ErrorKind::Network, format!("{error}; whether the rows were published is unknown: {cause}"))
        })?;
        let receipt = |stream: &String| match states.get(stream).filter(|state| state.run == copy.claim.run.to_string())
        {
            Some(state) => Ok(state.read()?.receipt),
            None => Err(error.clone()),
        };
        streams.iter().map(receipt).collect()
    }
}
