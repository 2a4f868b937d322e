//! Assembles the service, and runs it until a signal.

use std::fs::File;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use secrecy::ExposeSecret;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_cron_scheduler::{Job, JobScheduler};

use super::demo;
use crate::api;
use crate::config::Settings;
use crate::connectors::Connectors;
use crate::datasets::Datasets;
use crate::engine::budget::Budget;
use crate::jobs::Workshop;
use crate::net::files::FilesFolder;
use crate::runner::Runner;
use crate::service::Service;
use crate::store::{Keys, Location, Store};

pub async fn serve(settings: Settings, with_demo: bool, data_runtime: tokio::runtime::Handle) -> anyhow::Result<()> {
    let mut signals = Signals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]);
    let (storage, cors_origins) = (&settings.storage, settings.cors_origins()?);
    let listener =
        TcpListener::bind(&settings.listen).with_context(|| format!("can't listen on {}", settings.listen))?;
    let url = format!("http://{}", listener.local_addr()?);

    std::fs::create_dir_all(&storage.data_dir)
        .with_context(|| format!("{} can't be made", storage.data_dir.display()))?;
    let location = storage.location()?;
    let own_file = if let Location::Sqlite(path) = &location { Some(path.clone()) } else { None };
    let sole_use = own_file.as_deref().map(lock).transpose()?;
    let key = storage.secret_key()?.map_or_else(|| storage.make_secret_key(), Ok)?;
    let store = Store::open(&location, Keys::derive(&key)).await?;
    if sole_use.is_some() {
        let mut tx = store.write().await?;
        tx.expire_leases().await?;
        tx.expire_holds().await?;
        tx.commit().await?;
    }

    let datasets = Datasets::new(store.clone(), settings.datasets_storage()?);
    let private: Vec<_> = own_file.into_iter().chain([storage.key_file(), settings.datasets_dir()]).collect();
    let files = FilesFolder::open(&settings.files_dir(), &private).context("the files folder can't be opened")?;
    let budget = Budget::new((settings.memory_budget_mb as usize) << 20);
    let workshop = Arc::new(Workshop {
        connectors: Connectors::new(files),
        datasets,
        store: store.clone(),
        budget,
        runtime: data_runtime,
        python: settings.python()?,
    });
    let runner = Runner::new(store.clone(), workshop.clone(), settings.max_runs.into());
    let service = Arc::new(Service::new(
        store.clone(),
        workshop,
        runner.clone(),
        settings.access_token_seconds,
        u64::from(settings.max_upload_mb) << 20,
    )?);
    let first =
        service.accounts().set_up(&settings.admin_email, settings.admin_password()).await.context("the first admin")?;
    if let Some(password) = first.filter(|_| settings.admin_password().is_none()) {
        println!(
            "Sign in as {} with this password, which is shown only now: {}",
            settings.admin_email,
            password.expose_secret()
        );
    }

    runner.start();
    let mut clock = start_clock(&runner, &service, settings.run_retention_days).await?;
    let server = api::server(service.clone(), listener, cors_origins)?;
    let (handle, serving) = (server.handle(), tokio::spawn(server));
    println!("Acequia is listening on {url}; the reference is at {url}/docs");
    if with_demo {
        demo::run(&service, &settings.files_dir(), &url).await.context("the demo")?;
    }

    signals.next().await;
    tracing::info!("draining; a second signal hands the runs back at once");
    let grace = tokio::time::timeout(Duration::from_secs(settings.drain_seconds.into()), signals.next());
    runner.drain(async { drop(grace.await) }).await;
    clock.shutdown().await?;
    handle.stop(true).await;
    Ok(serving.await??)
}

struct Signals([Signal; 2]);

impl Signals {
    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// The lock lasts as long as the file is open, and ends with the process however that ends.
fn lock(database: &Path) -> anyhow::Result<File> {
    let path = database.with_added_extension("lock");
    let file = File::create(&path).with_context(|| format!("{} can't be made", path.display()))?;
    file.try_lock()
        .ok()
        .with_context(|| format!("another process is serving {}; replicas need PostgreSQL", database.display()))?;
    Ok(file)
}

async fn start_clock(
    runner: &Arc<Runner>,
    service: &Arc<Service>,
    retention_days: u32,
) -> anyhow::Result<JobScheduler> {
    let (clock, runner, service) = (JobScheduler::new().await?, runner.clone(), service.clone());
    let scheduler = service.clone();
    clock.add(Job::new_async("* * * * * *", move |_, _| Box::pin(tick(runner.clone(), scheduler.clone())))?).await?;
    tokio::spawn(prune(service.clone(), retention_days));
    clock.add(Job::new_async("0 */10 * * * *", move |_, _| Box::pin(prune(service.clone(), retention_days)))?).await?;
    clock.start().await?;
    Ok(clock)
}

async fn tick(runner: Arc<Runner>, service: Arc<Service>) {
    runner.tick();
    if let Err(error) = service.fire_schedules().await {
        tracing::error!(%error, "the schedules that are due could not be fired");
    }
}

async fn prune(service: Arc<Service>, retention_days: u32) {
    if let Err(error) = service.accounts().prune().await {
        tracing::warn!(%error, "expired sessions could not be removed");
    }
    service.sweep_datasets().await;
    if retention_days > 0
        && let Err(error) = service.prune_runs(retention_days).await
    {
        tracing::warn!(%error, "old runs could not be removed");
    }
}
