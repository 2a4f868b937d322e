//! The `sql` job.

use super::known::Sets;
use super::{Endpoints, StepContext, check_size};
use crate::connectors::statements::{self, Effect, Statement};
use crate::connectors::{Access, Console, Leaving, Lexicon};
use crate::engine::{Error, ErrorKind, Result};
use crate::model::fault::Fault;
use crate::model::job::Sql;
use crate::model::log::LogLevel;
use crate::model::template::Lookup;
use crate::model::value::Values;

/// The statements, and the transaction that they get.
struct Batch<'a> {
    statements: Vec<Statement<'a>>,
    transaction: Option<Access>,
}

impl<'a> Batch<'a> {
    fn plan(job: &Sql, filled: &'a str, lexicon: &Lexicon, read_only: bool) -> Result<Self> {
        let mut statements = statements::split(lexicon.lexer, filled)?;
        let mut wraps = job.transaction.unwrap_or(true) || read_only;
        if let [first, _, .., last] = &statements[..]
            && wraps
            && (first.effect(), last.effect()) == (Effect::Begins, Effect::Commits)
        {
            statements.pop();
            statements.remove(0);
        }
        let all_are = |effect| statements.iter().all(|statement| statement.effect() == effect);
        wraps &= !all_are(Effect::StandsAlone);
        for statement in &statements {
            let problem = match statement.effect() {
                effect if read_only && effect != Effect::Query => {
                    "the connection is read-only, so it takes only queries"
                }
                Effect::ClientFile => {
                    "a statement can't exchange a file with the service; a `replicate` step moves rows"
                }
                Effect::Begins | Effect::Commits | Effect::Control if wraps => {
                    "the step is one transaction; for others of your own, set `transaction` to false"
                }
                Effect::StandsAlone if wraps => {
                    "no transaction can hold this; give it its own step, or set `transaction` to false"
                }
                _ => continue,
            };
            return Err(Error::refused(format!("line {}: {problem}", statement.line())));
        }
        let access = match (read_only, all_are(Effect::Query)) {
            (true, _) => Access::ReadOnly,
            (false, true) => Access::Reading,
            (false, false) => Access::Writing,
        };
        match statements.is_empty() {
            true => Err(Error::refused("the SQL is empty")),
            false => Ok(Self { statements, transaction: wraps.then_some(access) }),
        }
    }

    fn sets(&self) -> Sets {
        let last = self.statements.iter().rev().find_map(Statement::selections).unwrap_or_default();
        Sets {
            open: last.iter().any(|column| column.name.is_none()),
            ..Sets::of(last.iter().flat_map(|column| &column.name))
        }
    }
}

pub fn check(job: &Sql, endpoints: &Endpoints, lookup: Lookup<'_>) -> (Vec<Fault>, Sets) {
    let checked = || {
        let (_, lexicon) =
            endpoints.database(&job.connection).map_err(|error| Fault::new("/connection", error.message))?;
        let read_only = endpoints.get(&job.connection).is_ok_and(|endpoint| endpoint.read_only);
        let sets =
            lexicon.fill(&job.sql, lookup).and_then(|filled| Ok(Batch::plan(job, &filled, lexicon, read_only)?.sets()));
        sets.map_err(|error| Fault::new("/sql", error.message))
    };
    checked().map_or_else(|fault| (vec![fault], Sets::anything()), |sets| (Vec::new(), sets))
}

pub async fn run(job: &Sql, context: &StepContext) -> Result<Values> {
    let (endpoint, (_, lexicon)) =
        (context.endpoints.get(&job.connection)?, context.endpoints.database(&job.connection)?);
    let filled = lexicon.fill(&job.sql, &|name| context.scope.get(name))?;
    let batch = Batch::plan(job, &filled, lexicon, endpoint.read_only)?;
    let opened = context.unless_canceled(context.workshop.connectors.console(endpoint)).await;
    let console = opened.map_err(|error| error.context(format!("the connection \"{}\"", job.connection)))?;

    let mut session = Session { console, context, is_past_undoing: false, is_busy: false };
    let result = session.run(&batch).await;
    let Session { mut console, is_past_undoing, is_busy, .. } = session;
    if !is_busy && result.as_ref().is_err_and(|error| error.kind != ErrorKind::Network) {
        // Closing rolls back too, but its locks would outlast the step for a moment.
        let _ = console.run("ROLLBACK").await;
    }
    let is_plain =
        batch.statements.iter().all(|statement| matches!(statement.effect(), Effect::Query | Effect::ChangesRows));
    let state = if result.is_ok() && is_plain { Leaving::Plain } else { Leaving::Changed };
    console.close(if is_busy { Leaving::Busy } else { state }).await;
    result.map_err(|error| match is_past_undoing && error.kind != ErrorKind::Canceled {
        true => Error::refused(format!("{error}; what had committed before stays")),
        false => error,
    })
}

struct Session<'a> {
    console: Box<dyn Console>,
    context: &'a StepContext,
    is_past_undoing: bool,
    is_busy: bool,
}

impl Session<'_> {
    async fn run(&mut self, batch: &Batch<'_>) -> Result<Values> {
        let (context, mut outputs) = (self.context, Values::new());
        self.is_busy = true;
        if let Some(access) = batch.transaction {
            context.unless_canceled(self.console.begin(access)).await?;
        }
        for (statement, number) in batch.statements.iter().zip(1..) {
            let can_be_undone = self.console.undoes_everything()
                || matches!(statement.effect(), Effect::Query | Effect::ChangesRows | Effect::Session);
            if !self.is_past_undoing && (batch.transaction.is_none() || !can_be_undone) {
                context.journal.pass_undoing().await?;
                self.is_past_undoing = true;
            }
            let reply = context.cancel.run_until_cancelled(self.console.run(statement.text())).await;
            self.is_busy = reply.is_none();
            let reply = reply.ok_or_else(Error::canceled)?;
            let reply =
                reply.map_err(|error| error.context(format!("statement {number}, at line {}", statement.line())))?;
            context.note(LogLevel::Debug, format_args!("statement {number}: {} rows", reply.rows));
            outputs = reply.first_row.unwrap_or(outputs);
        }
        check_size(&outputs)?;
        match batch.transaction {
            Some(Access::Reading | Access::Writing) => self.commit().await?,
            Some(Access::ReadOnly) => _ = self.console.run("ROLLBACK").await?,
            None if self.console.is_in_transaction().await? => {
                return Err(Error::refused(
                    "the SQL leaves a transaction open, which is rolled back; end it with COMMIT",
                ));
            }
            None => {}
        }
        Ok(outputs)
    }

    /// Once it is sent it is not given up, so that the step's status says what happened.
    async fn commit(&mut self) -> Result<()> {
        self.context.journal.pass_undoing().await?;
        self.context.unless_canceled(async { Ok(()) }).await?;
        self.console.run("COMMIT").await.map(drop).map_err(|error| match error.kind {
            ErrorKind::Network => Error::refused(format!("{error}; whether the statements committed is unknown")),
            _ => error.context("the commit"),
        })
    }
}
