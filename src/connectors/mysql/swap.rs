//! Publishes a group of created tables with one `RENAME`.

use std::time::{Duration, Instant};

use super::apply::{check_parents, insert, keep_last, tie};
use super::load::MysqlLoad;
use super::session::Session;
use super::{SQL, create};
use crate::connectors::sql::join;
use crate::engine::destination::Staged;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::table_name::TableName;

const OLD_SNAPSHOT_PATIENCE: Duration = Duration::from_secs(2);

pub async fn publish(load: &MysqlLoad, staged: &[Staged]) -> Result<Vec<u64>> {
    let mut conn = load.lender.get().await?;
    let mut written: Vec<_> = staged.iter().map(|staged| staged.rows).collect();
    for (table, written) in load.tables.iter().zip(&mut written) {
        let mut warnings = Vec::new();
        let furnish = async {
            if table.raw.is_some() {
                keep_last(&mut conn, table).await?;
                *written = conn.run(&insert(table)).await?.affected;
            }
            if table.draft.is_some() {
                create::add_indexes(&mut conn, &table.target(), &table.plan.table, &mut warnings).await?;
            }
            Ok(())
        };
        furnish.await.map_err(|error: Error| error.context(table.plan.stream()))?;
        table.warnings.lock().extend(warnings);
    }
    hide_from_old_snapshots(load, &mut conn).await?;
    for (table, keys) in load.tables.iter().zip(tie(load, &mut conn).await?) {
        check_parents(load, &mut conn, &table.plan.table.name, &table.target(), &keys).await?;
    }

    conn.run("START TRANSACTION").await?;
    for ((table, staged), &rows_written) in load.tables.iter().zip(staged).zip(&written) {
        let mark = table.draft.as_ref().map(|_| load.state.swap_mark());
        load.state.record(&mut conn, &table.plan.stream(), staged, rows_written, mark.as_deref()).await?;
    }
    conn.run("COMMIT").await?;
    let retired = rename(load, &mut conn).await?;

    // The group is published. Whatever fails from here on is mended by the mark, or by a later sweep.
    let tidy = async {
        load.state.confirm(&mut conn, load.tables.iter().map(|table| table.plan.stream()).collect()).await?;
        if !retired.is_empty() {
            conn.run(&format!("DROP TABLE {}", join(&retired, ", ", |name| SQL.table(name)))).await?;
        }
        Ok::<_, Error>(())
    };
    match tidy.await {
        Ok(()) => conn.release(),
        Err(error) => tracing::warn!(%error, "a swap was not tidied up"),
    }
    Ok(written)
}

/// Returns the names that the old tables have now.
async fn rename(load: &MysqlLoad, session: &mut Session) -> Result<Vec<TableName>> {
    let (mut moves, mut retired) = (Vec::new(), Vec::new());
    for table in &load.tables {
        let (Some(draft), name) = (&table.draft, &table.plan.table.name) else { continue };
        if table.plan.replaces() {
            let aside = TableName::new(name.schema.as_deref(), &load.state.names.next());
            moves.push(format!("{} TO {}", SQL.table(name), SQL.table(&aside)));
            retired.push(aside);
        }
        moves.push(format!("{} TO {}", SQL.table(draft), SQL.table(name)));
    }
    if moves.is_empty() {
        return Ok(retired);
    }
    session.run_exclusive(&format!("RENAME TABLE {}", moves.join(", "))).await?;
    Ok(retired)
}

/// A transaction that began during the load would see the replacement without its rows. If one outlasts a short
/// wait, the drafts are rebuilt, after which the server refuses it the table. Seeing them needs `PROCESS`.
async fn hide_from_old_snapshots(load: &MysqlLoad, session: &mut Session) -> Result<()> {
    let replacing: Vec<_> = load.tables.iter().filter(|table| table.plan.replaces()).collect();
    if replacing.is_empty() {
        return Ok(());
    }
    let sql = "SELECT trx_mysql_thread_id, trx_started FROM information_schema.innodb_trx
               WHERE trx_isolation_level = 'REPEATABLE READ' AND trx_mysql_thread_id <> 0";
    let mut older: Vec<[String; 2]> = match session.rows(sql).await {
        Err(error) if error.kind == ErrorKind::Privilege => Vec::new(),
        open => open?,
    };
    let started = Instant::now();
    while !older.is_empty() && started.elapsed() < OLD_SNAPSHOT_PATIENCE {
        // The server refreshes the list only once it has been left alone for a tenth of a second.
        tokio::time::sleep(Duration::from_millis(120)).await;
        let open = session.rows(sql).await?;
        older.retain(|transaction| open.contains(transaction));
    }
    for table in replacing {
        if !older.is_empty() {
            session.run(&format!("ALTER TABLE {} FORCE", table.target())).await?;
        }
    }
    Ok(())
}
