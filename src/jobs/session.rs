//! One step's work between a source and a destination.

use std::sync::Arc;
use std::time::Duration;

use super::places::Places;
use super::{StepContext, replicate};
use crate::engine::checkpoint::{REPAIR_OWNER, States};
use crate::engine::copy::Copy;
use crate::engine::destination::Claim;
use crate::engine::observer::Outcome;
use crate::engine::plan::{EntrySql, Gate, History, Plan, Planner, Purpose};
use crate::engine::{Error, ErrorKind, Result};
use crate::model::replicate::Replicate;

const DEFAULT_CONCURRENCY: u32 = 4;
/// Reading receipts is not given up on a cancel, so it needs a limit of its own.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(120);

pub struct Session<'a> {
    job: &'a Replicate,
    sql: Vec<Result<EntrySql>>,
    gate: Arc<dyn Gate>,
    copy: Copy,
    history: History,
    writes: bool,
}

impl<'a> Session<'a> {
    pub async fn open(job: &'a Replicate, context: StepContext, purpose: Purpose) -> Result<Self> {
        let StepContext { workshop, endpoints, cancel, .. } = &context;
        let claim = Claim {
            owner: format!(
                "{}{}/{}",
                if purpose == Purpose::Repair { REPAIR_OWNER } else { "" },
                context.state.home,
                context.state.step
            ),
            run: context.run,
            fence: context.fence,
            state_schema: job.state_schema.clone().or_else(|| job.schema.clone()),
        };
        let (writes, mut history) =
            (purpose != Purpose::Verify, History { done: context.done.clone(), ..History::default() });
        if !context.begun_in.is_empty() && writes {
            for (into, state) in recover(job, &context, &claim).await? {
                let is_ours = context.begun_in.iter().any(|run| run.to_string() == state.run);
                if is_ours && history.done.insert(into.clone()) {
                    context.observer.ended(&into, Outcome::Recovered(state.read()?.receipt));
                }
            }
        }
        let sql = replicate::all_sql(job, endpoints, &context.scope)?;
        let places = Places::of_step(job, &context);
        let opening = async { tokio::try_join!(places.source(), places.destination(purpose)) };
        let (source, destination) = context.unless_canceled(opening).await?;
        let copy = Copy {
            source,
            destination,
            claim,
            budget: workshop.budget.clone(),
            concurrency: job.concurrency.unwrap_or(DEFAULT_CONCURRENCY) as usize,
            lanes_per_table: job.concurrency.map_or_else(default_lanes_per_table, |lanes| lanes as usize),
            write_batch_rows: job.write_batch_size.map_or(usize::MAX, |rows| rows as usize),
            continue_on_error: job.continue_on_error.unwrap_or(true),
            cancel: cancel.clone(),
            observer: context.observer,
            shelf: context.shelf,
        };
        Ok(Self { job, sql, gate: context.gate, copy, history: History { sync: context.sync, ..history }, writes })
    }

    async fn plan(&self, purpose: Purpose) -> Result<Plan> {
        let (source, destination) = (self.copy.source.as_ref(), self.copy.destination.as_ref());
        let gate = Some(self.gate.as_ref()).filter(|_| purpose != Purpose::Verify);
        Planner { job: self.job, sql: &self.sql, gate, source, destination, purpose, history: &self.history }
            .plan()
            .await
    }

    /// Brings the destination's tables up to date with the source's columns, and plans against what they then are.
    async fn prepare(&mut self, purpose: Purpose) -> Result<Plan> {
        let destination = self.copy.destination.clone();
        // Whoever it had to wait for may have changed the states, and the tables that there are to read.
        let plan = loop {
            self.history.states = destination.states(&self.copy.claim).await?;
            let plan = self.plan(purpose).await?;
            if !self.gate.has_waited() {
                break plan;
            }
            destination.refresh().await?;
        };
        let Some(blocked) = self.copy.alter(&plan).await else { return Ok(plan) };
        self.history.blocked.extend(blocked);
        self.plan(purpose).await
    }

    pub async fn copy(&mut self, purpose: Purpose) -> Result<()> {
        let cancel = self.copy.cancel.clone();
        let plan = cancel.run_until_cancelled(self.prepare(purpose)).await.ok_or_else(Error::canceled)??;
        self.copy.clone().run(plan, &self.history.states).await
    }

    /// Returns whether any stream is left to be repaired.
    pub async fn verify(&mut self) -> Result<bool> {
        let plan =
            self.copy.cancel.run_until_cancelled(self.plan(Purpose::Verify)).await.ok_or_else(Error::canceled)??;
        let planned = plan.failures.len() + plan.groups.iter().map(Vec::len).sum::<usize>();
        let ended = self.copy.verify(plan, self.writes).await;
        let is_unfinished = ended.len() < planned;
        self.history.done.extend(ended);
        Ok(is_unfinished)
    }

    pub async fn close(self) {
        tokio::join!(self.copy.source.close(), self.copy.destination.close(&self.copy.claim));
    }
}

/// Small tables mostly wait, so more of them run at once than there are cores. A large one keeps a core busy.
fn default_lanes_per_table() -> usize {
    std::thread::available_parallelism().map_or(0, usize::from).clamp(2, DEFAULT_CONCURRENCY as usize)
}

/// Fences off the earlier worker, and returns what has been published.
async fn recover(job: &Replicate, context: &StepContext, claim: &Claim) -> Result<States> {
    let read = async {
        let destination = Places::of_step(job, context).destination(Purpose::Copy).await?;
        let states = destination.claim(claim, &[]).await;
        destination.close(claim).await;
        states
    };
    let silent = |_| Error::new(ErrorKind::Network, "the destination did not answer");
    let states = tokio::time::timeout(RECOVERY_PATIENCE, read).await.map_err(silent).flatten();
    states.map_err(|error| error.context("what was published before is unknown"))
}
