//! Gets a load's staging ready, then commits the whole group and its receipts in one transaction.

use std::sync::atomic::Ordering;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::load::{Draft, PgLoad};
use super::session::Conn;
use super::writer::{copy_held, spill};
use super::{SQL, apply, create, old_snapshots};
use crate::connectors::retry::Contention;
use crate::connectors::sql::join;
use crate::engine::destination::{Action, Published, Staged};
use crate::engine::{Error, ErrorKind, Result};
use crate::model::table_name::TableName;

/// While we wait for an exclusive lock, new readers queue behind us. So each wait is short.
pub const LOCK_WAIT: &str = "SET LOCAL lock_timeout = '500ms'";
/// The timeout frees the fence from a worker that has frozen.
const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '30s'";
const TABLES_INDEXED_AT_ONCE: usize = 3;

/// A statement, which is optional if it has the name of what it makes.
pub struct Step {
    sql: String,
    makes: Option<String>,
}

impl Step {
    pub fn required(sql: String) -> Self {
        Self { sql, makes: None }
    }

    pub fn optional(sql: String, makes: String) -> Self {
        Self { sql, makes: Some(makes) }
    }
}

/// Runs a statement inside a transaction, and gives a warning if the destination lacks something that it needs.
/// A fault in the rows is still an error.
pub async fn attempt_optional(conn: &Conn, sql: &str, makes: &str) -> Result<Option<String>> {
    match conn.batch_execute(&format!("SAVEPOINT optional; {sql}; RELEASE optional")).await.map_err(Error::from) {
        Err(error) if matches!(error.kind, ErrorKind::Undefined | ErrorKind::Privilege) => {
            conn.batch_execute("ROLLBACK TO optional; RELEASE optional").await?;
            Ok(Some(format!("not carried over: {makes} ({error})")))
        }
        result => result.map(|()| None),
    }
}

async fn run(conn: &Conn, steps: Vec<Step>, warnings: &mut Vec<String>) -> Result<()> {
    for step in steps {
        match step.makes {
            Some(makes) => warnings.extend(attempt_optional(conn, &step.sql, &makes).await?),
            None => conn.batch_execute(&step.sql).await?,
        }
    }
    Ok(())
}

pub async fn publish(load: &PgLoad, staged: &[Staged]) -> Result<Vec<Published>> {
    let in_place = load.is_small();
    let drafts: Vec<_> = load.tables.iter().map(|table| Draft { table, in_place }).collect();
    let group = Group { load, drafts: &drafts, staged };
    let prepared =
        if in_place { None } else { Some(load.prepared.get_or_try_init(|| group.prepare_staging()).await?.clone()) };

    let conn = load.lender.get().await?;
    load.staging.check_intact().await?;
    let mut contention = Contention::new();
    loop {
        match group.commit(&conn, prepared.clone()).await {
            Err(error) => {
                let rolled_back = conn.batch_execute("ROLLBACK").await;
                contention.wait_or_give_up(error).await.and(rolled_back.map_err(Error::from))?;
            }
            Ok(published) => {
                conn.release();
                return Ok(published);
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Group<'a> {
    load: &'a PgLoad,
    drafts: &'a [Draft<'a>],
    staged: &'a [Staged],
}

impl Group<'_> {
    /// Does all the slow work that needs no lock on the real tables.
    async fn prepare_staging(self) -> Result<Vec<Published>> {
        for table in &self.load.tables {
            spill(self.load, table).await.map_err(|error| error.context(table.plan.stream()))?.release();
        }
        let conn = self.load.lender.get().await?;
        old_snapshots::reveal(self.load, &conn).await?;
        conn.release();

        let finish = |index: usize| async move {
            let conn = self.load.lender.get().await?;
            conn.batch_execute("BEGIN").await?;
            let published = self.finish_draft(&conn, index).await?;
            conn.batch_execute("COMMIT").await?;
            conn.release();
            Ok::<_, Error>(published)
        };
        let finished = stream::iter(0..self.drafts.len()).map(finish).buffered(TABLES_INDEXED_AT_ONCE);
        let mut published: Vec<_> = finished.try_collect().await?;

        let conn = self.load.lender.get().await?;
        conn.batch_execute("BEGIN").await?;
        self.add_foreign_keys(&conn, true, &mut published).await?;
        conn.batch_execute("COMMIT").await?;
        conn.release();
        Ok(published)
    }

    async fn finish_draft(self, conn: &Conn, index: usize) -> Result<Published> {
        let draft = &self.drafts[index];
        let finish = async {
            let (rows_sent, rows_copied) = (self.staged[index].rows, draft.rows());
            if rows_copied != rows_sent {
                return Err(Error::refused(format!("{rows_sent} rows were sent but {rows_copied} arrived")));
            }
            let rows_written = rows_copied - apply::refine(conn, draft).await?;
            let mut warnings = draft.table.homes.warnings.clone();
            if draft.plan().creates() {
                run(conn, create::furnish(draft), &mut warnings).await?;
            }
            Ok(Published { rows_written, warnings })
        };
        finish.await.map_err(|error| error.context(draft.plan().stream()))
    }

    /// Keys between created tables are checked on the drafts. A key to any other table must wait for its rows.
    async fn add_foreign_keys(self, conn: &Conn, between_drafts: bool, published: &mut [Published]) -> Result<()> {
        for (draft, published) in self.drafts.iter().zip(published) {
            if !draft.plan().creates() {
                continue;
            }
            let table = &draft.plan().table;
            let steps = table.foreign_keys.iter().filter_map(|key| {
                let created =
                    self.drafts.iter().find(|other| other.plan().creates() && other.plan().table.name == key.parent);
                match (created, between_drafts) {
                    (Some(parent), true) => Some(create::foreign_key(&draft.sql(), key, &parent.sql())),
                    (None, false) => Some(create::foreign_key(&SQL.table(&table.name), key, &SQL.table(&key.parent))),
                    _ => None,
                }
            });
            run(conn, steps.collect(), &mut published.warnings).await?;
        }
        Ok(())
    }

    async fn commit(self, conn: &Conn, prepared: Option<Vec<Published>>) -> Result<Vec<Published>> {
        let state = &self.load.state;
        let streams = self.drafts.iter().map(Draft::plan).filter(|plan| !plan.auxiliary).map(|plan| plan.stream());
        if conn.rows(&format!("{BEGIN}; {}", state.lock(streams.clone()))).await?.len() != streams.count() {
            return Err(Error::fenced());
        }
        let mut closing = self.drop_replaced(conn).await?;
        let mut published = match prepared {
            Some(published) => {
                let renames: Vec<_> =
                    self.drafts.iter().filter(|draft| draft.plan().creates()).flat_map(create::renames).collect();
                conn.batch_execute(&renames.join("; ")).await?;
                published
            }
            None => self.write_in_place(conn).await?,
        };
        self.apply(conn, &mut published).await?;
        self.add_foreign_keys(conn, false, &mut published).await?;

        for ((draft, published), staged) in self.drafts.iter().zip(&published).zip(self.staged) {
            let (Some(checkpoint), stream) = (&staged.checkpoint, draft.plan().stream()) else { continue };
            if let Some(ledger) = &checkpoint.ledger {
                state.replace_ledger(conn, &stream, ledger).await?;
            }
            closing.push(state.record(&stream, published.rows_written, &checkpoint.note));
        }
        if self.drafts.iter().any(|draft| !draft.plan().creates()) {
            closing.push(self.load.drop_staging());
        }
        conn.batch_execute(&format!("{}; COMMIT", closing.join("; "))).await?;
        Ok(published)
    }

    /// Returns the statements that give the replacements their predecessors' grants.
    async fn drop_replaced(self, conn: &Conn) -> Result<Vec<String>> {
        let replaced: Vec<_> =
            self.drafts.iter().map(Draft::plan).filter(|plan| plan.replaces()).map(|plan| &plan.table).collect();
        if replaced.is_empty() {
            return Ok(Vec::new());
        }
        let tables = join(&replaced, ", ", |table| SQL.table(&table.name));
        let inheritance = join(&replaced, "; ", |table| create::inheritance(table));
        let sql =
            format!("{LOCK_WAIT}; LOCK TABLE {tables}; {inheritance}; DROP TABLE {tables}; SET LOCAL lock_timeout = 0");
        conn.texts(&sql).await.map_err(|error| error.context(format!("replacing {tables}")))
    }

    async fn write_in_place(self, conn: &Conn) -> Result<Vec<Published>> {
        let mut published = Vec::new();
        for (index, draft) in self.drafts.iter().enumerate() {
            let held = draft.table.held.lock().clone();
            let copy = async {
                conn.batch_execute(&draft.create_statement()).await?;
                copy_held(conn, *draft, held).await
            };
            let rows_copied = copy.await.map_err(|error| error.context(draft.plan().stream()))?;
            draft.table.rows_copied.store(rows_copied, Ordering::Relaxed);
            published.push(self.finish_draft(conn, index).await?);
        }
        self.add_foreign_keys(conn, true, &mut published).await?;
        Ok(published)
    }

    async fn apply(self, conn: &Conn, published: &mut [Published]) -> Result<()> {
        let changes_rows = |index: &usize| match self.drafts[*index].plan().action {
            Action::Create { .. } | Action::Keep => false,
            action => action == Action::Truncate || self.staged[*index].rows > 0,
        };
        // One statement can't update a row twice, so what comes before a table's own rows has a statement to itself.
        let goes_first = |index: &usize| {
            let plan = self.drafts[*index].plan();
            plan.auxiliary && plan.action == Action::Update
        };
        let (first, rest): (Vec<_>, Vec<_>) = (0..self.drafts.len()).filter(changes_rows).partition(goes_first);
        let applied = self.drafts.iter().zip(&mut *published).filter(|(draft, _)| !draft.plan().creates());
        applied.for_each(|(_, published)| published.rows_written = 0);
        for index in first {
            self.apply_together(conn, vec![index], published).await?;
        }
        if rest.is_empty() { Ok(()) } else { self.apply_together(conn, rest, published).await }
    }

    async fn apply_together(self, conn: &Conn, places: Vec<usize>, published: &mut [Published]) -> Result<()> {
        let drafts: Vec<_> = places.iter().map(|&index| self.drafts[index]).collect();
        // These get staging names, so the sweep at the end of the step drops them without holding up this commit.
        let mut helper_indexes = String::new();
        for draft in self.drafts.iter().filter(|draft| !draft.plan().creates() && !draft.plan().auxiliary) {
            let table: &TableName = &draft.plan().table.name;
            for columns in apply::unindexed_keys(draft, &drafts) {
                let name = self.load.staging.names.next();
                helper_indexes.push_str(&format!(
                    "CREATE INDEX {name} ON {} ({});",
                    SQL.table(table),
                    SQL.names(columns)
                ));
            }
        }
        if !helper_indexes.is_empty() {
            self.load.staging.protect().await?;
            conn.batch_execute(&helper_indexes).await?;
        }
        let mut names: Vec<_> = drafts.iter().map(|draft| draft.plan().stream()).collect();
        names.dedup();
        let written = apply::apply(conn, &drafts).await.map_err(|error| error.context(names.join(", ")))?;
        for (index, rows_written) in places.into_iter().zip(written) {
            published[index].rows_written = rows_written;
            run(conn, apply::advance_sequences(&self.drafts[index]), &mut published[index].warnings).await?;
        }
        Ok(())
    }
}
