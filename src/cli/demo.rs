//! `serve --demo`: a sample shop, a pipeline that copies it, and the calls to go on with.

use std::path::Path;

use anyhow::ensure;
use chrono::TimeDelta;
use serde_json::{from_str, from_value, json};

use crate::model::account::{NewApiKey, Role};
use crate::model::now;
use crate::model::run::{Run, RunStatus, Wait};
use crate::service::{Conflict, Error, Owner, Result, Service};

const SHOP_FILE: &str = "demo/shop.db";
const WAREHOUSE_FILE: &str = "demo/warehouse.db";
const NAME: &str = "demo";

/// A second start finds its things in place, and leaves them as the user may have changed them.
pub async fn run(service: &Service, files: &Path, url: &str) -> anyhow::Result<()> {
    make_shop(&files.join(SHOP_FILE))?;
    let admin = service.accounts().command_line().await?;
    for (name, path) in [("demo-shop", SHOP_FILE), ("demo-warehouse", WAREHOUSE_FILE)] {
        let connection = from_value(json!({"name": name, "type": "sqlite", "path": path}))?;
        unless_there(service.create_connection(&admin.authorize()?, connection).await)?;
    }
    unless_there(
        service.create_pipeline(&admin.authorize()?, from_str(include_str!("../../examples/demo.json"))?).await,
    )?;
    let run =
        service.start_run(&admin.authorize()?, Owner::Pipeline(NAME), Default::default(), Wait { wait: 60 }).await?;
    ensure!(
        run.summary.status == RunStatus::Succeeded,
        "{}",
        run.summary.error.unwrap_or_else(|| "the run did not finish".into())
    );

    match service.revoke_api_key(&admin, NAME).await {
        Ok(()) | Err(Error::NotFound { .. }) => {}
        Err(error) => return Err(error.into()),
    }
    let key = NewApiKey { name: NAME.into(), role: Role::Integrator, expires_at: Some(now() + TimeDelta::days(1)) };
    report(&run, files, url, &service.create_api_key(&admin, key).await?.key);
    Ok(())
}

fn make_shop(path: &Path) -> anyhow::Result<()> {
    if !path.exists() {
        path.parent().map(std::fs::create_dir_all).transpose()?;
        rusqlite::Connection::open(path)?.execute_batch(include_str!("../../examples/shop.sql"))?;
    }
    Ok(())
}

fn unless_there<T>(created: Result<T>) -> Result<()> {
    match created {
        Ok(_) | Err(Error::Conflict(Conflict::NameTaken { .. })) => Ok(()),
        Err(error) => Err(error),
    }
}

fn report(run: &Run, files: &Path, url: &str, key: &str) {
    let took = run.summary.finished_at.map_or(0, |finished| (finished - run.summary.queued_at).num_milliseconds());
    let (shop, warehouse) = (files.join(SHOP_FILE), files.join(WAREHOUSE_FILE));
    println!("\nThe pipeline \"{NAME}\" succeeded in {took} ms, from {} to {}:\n", shop.display(), warehouse.display());
    for stream in run.steps.iter().flat_map(|step| &step.streams) {
        println!("  {:<20} {:>6} rows", stream.into, stream.counts.rows_written);
    }
    let call = r#"curl -s -H "Authorization: Bearer $KEY""#;
    println!(
        "
Go on in another terminal. The key works for a day.

  KEY={key}
  {call} {url}/v1/pipelines/{NAME}
  {call} {url}/v1/connections/demo-warehouse/tables
  {call} -X POST '{url}/v1/pipelines/{NAME}/runs?wait=60'
  {call} {url}/v1/runs/{}/logs
",
        run.summary.id
    );
}
