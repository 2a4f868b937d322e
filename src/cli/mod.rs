//! The command line.

mod demo;
mod serve;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::{Parser, Subcommand};
use secrecy::{ExposeSecret, SecretString};
use tracing_subscriber::EnvFilter;

use crate::api::contract;
use crate::config::{Settings, Storage};
use crate::service::Accounts;
use crate::store::{Keys, Location, Store};

/// A headless data-pipeline service
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the API and carry out runs
    Serve {
        #[command(flatten)]
        settings: Box<Settings>,
        /// Also make a sample shop in SQLite, copy it with a pipeline, and show how to go on
        #[arg(long)]
        demo: bool,
    },
    /// Give an account a new password, and end its sessions; the service may be running
    ResetPassword {
        /// The account [default: the only admin]
        email: Option<String>,
        /// Read the password from standard input, rather than make one and print it
        #[arg(long)]
        password_stdin: bool,
        #[command(flatten)]
        storage: Storage,
    },
    /// Print the OpenAPI contract
    Openapi,
}

pub fn main() -> ExitCode {
    match run(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    // An error only means that a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let runtime = |name: &str| tokio::runtime::Builder::new_multi_thread().thread_name(name).enable_all().build();
    match command {
        Command::Openapi => Ok(std::io::stdout().write_all(contract::text().as_bytes())?),
        Command::ResetPassword { email, password_stdin, storage } => {
            runtime("main")?.block_on(reset_password(&storage, email.as_deref(), password_stdin))
        }
        Command::Serve { settings, demo } => {
            let filter = EnvFilter::try_new(&settings.log).context("ACEQUIA_LOG is not a level or a filter")?;
            tracing_subscriber::fmt()
                .with_env_filter(filter)
                .with_writer(std::io::stderr)
                .with_ansi(std::io::stderr().is_terminal())
                .init();
            let (main, data) = (runtime("main")?, runtime("data")?);
            let result = main.block_on(serve::serve(*settings, demo, data.handle().clone()));
            // Work that has not stopped by now is safe to cut off, as a crash would be.
            data.shutdown_background();
            main.shutdown_background();
            result
        }
    }
}

async fn reset_password(storage: &Storage, email: Option<&str>, from_stdin: bool) -> anyhow::Result<()> {
    let location = storage.location()?;
    if let Location::Sqlite(path) = &location {
        ensure!(
            path.exists(),
            "there is no database at {}; set ACEQUIA_DATA_DIR as the service has it",
            path.display()
        );
    }
    let key = storage.secret_key()?.context("there is no secret key; set ACEQUIA_SECRET_KEY as the service has it")?;
    let typed = from_stdin.then(|| std::io::stdin().lines().next().unwrap_or(Ok(String::new()))).transpose()?;
    let store = Store::open(&location, Keys::derive(&key)).await?;
    let (email, password) = Accounts::new(store.clone()).reset_password(email, typed.map(SecretString::from)).await?;
    store.close().await;
    match from_stdin {
        true => println!("The password of {email} is changed."),
        false => println!("The new password of {email}: {}", password.expose_secret()),
    }
    Ok(())
}
