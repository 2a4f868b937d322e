//! Keeps a replaced table from looking empty to a transaction that is older than its rows.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::{SinkExt, TryStreamExt};

use super::SQL;
use super::connect::APPLICATION_NAME;
use super::load::{LoadTable, PgLoad};
use super::session::Conn;
use crate::engine::Result;
use crate::model::table_name::TableName;

const PATIENCE: Duration = Duration::from_secs(2);

/// Returns once every snapshot in the database sees the staged rows.
pub async fn reveal(load: &PgLoad, conn: &Conn) -> Result<()> {
    let replacing: Vec<_> =
        load.tables.iter().filter(|table| table.plan.replaces() && !table.plan.columns.is_empty()).collect();
    if replacing.is_empty() || have_ended(conn).await? {
        return Ok(());
    }
    for table in replacing {
        freeze(load, conn, table).await?;
    }
    Ok(())
}

/// Our own readers lock their tables before they take a snapshot, so they need no waiting for.
async fn have_ended(conn: &Conn) -> Result<bool> {
    let sql = format!(
        "SELECT virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid)
         WHERE locktype = 'virtualxid' AND mode = 'ExclusiveLock' AND datname = current_database() AND usesysid IS NOT NULL
           AND backend_xmin IS NOT NULL AND pid <> pg_backend_pid() AND application_name <> '{APPLICATION_NAME}'"
    );
    let (mut older, started) = (conn.texts(&sql).await?, Instant::now());
    while !older.is_empty() && started.elapsed() < PATIENCE {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let open = conn.texts(&sql).await?;
        older.retain(|transaction| open.contains(transaction));
    }
    Ok(older.is_empty())
}

/// Writes the rows again, frozen, which every snapshot sees. Only a lone `COPY` can, so it is not the first choice.
async fn freeze(load: &PgLoad, conn: &Conn, table: &LoadTable) -> Result<()> {
    let (stage, columns) = (SQL.table(&table.stage), SQL.names(table.plan.column_names()));
    let spare = SQL.table(&TableName::new(table.stage.schema.as_deref(), &load.staging.names.next()));
    conn.batch_execute(&format!("CREATE UNLOGGED TABLE {spare} AS SELECT {columns} FROM {stage}")).await?;
    conn.batch_execute(&format!("BEGIN; TRUNCATE {stage}")).await?;

    let reader = load.lender.get().await?;
    let mut rows = pin!(reader.copy_out(&format!("COPY {spare} TO STDOUT")).await?);
    let mut sink = pin!(conn.copy_in(&format!("COPY {stage} ({columns}) FROM STDIN (FREEZE)")).await?);
    while let Some(row) = rows.try_next().await? {
        sink.feed(row).await?;
    }
    sink.finish().await?;
    reader.release();
    Ok(conn.batch_execute(&format!("COMMIT; DROP TABLE {spare}")).await?)
}
