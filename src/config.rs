//! Settings. Each is a flag and an environment variable.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{ArgAction, Args, value_parser};
use secrecy::{ExposeSecret, SecretString};

use crate::connectors;
use crate::model::s3_connection::S3Input;
use crate::store::Location;

const MIN_KEY_CHARS: usize = 32;

/// Where the service keeps its own data.
#[derive(Debug, Args)]
pub struct Storage {
    /// The folder for the service's own data
    #[arg(long, env = "ACEQUIA_DATA_DIR", default_value = "./acequia-data")]
    pub data_dir: PathBuf,
    /// The service's own database, as postgres://… or sqlite:PATH [default: SQLite in the data folder]
    #[arg(long, env = "ACEQUIA_DATABASE_URL", hide_env_values = true)]
    database_url: Option<SecretString>,
    /// Seals secrets and signs tokens; 32 characters or more [default: made once and kept in the data folder]
    #[arg(long, env = "ACEQUIA_SECRET_KEY", hide_env_values = true)]
    secret_key: Option<SecretString>,
}

#[derive(Debug, Args)]
struct DatasetBucket {
    /// Keeps datasets in a bucket, as s3://BUCKET/PREFIX [default: "datasets" in the data folder]
    #[arg(long, env = "ACEQUIA_DATASETS_URL")]
    datasets_url: Option<String>,
    /// The address of that bucket's store [default: Amazon S3]
    #[arg(long, env = "ACEQUIA_DATASETS_ENDPOINT")]
    datasets_endpoint: Option<String>,
    /// That bucket's region [default: us-east-1]
    #[arg(long, env = "ACEQUIA_DATASETS_REGION")]
    datasets_region: Option<String>,
    /// The key for that bucket
    #[arg(long, env = "ACEQUIA_DATASETS_ACCESS_KEY_ID")]
    datasets_access_key_id: Option<String>,
    /// That key's secret
    #[arg(long, env = "ACEQUIA_DATASETS_SECRET_ACCESS_KEY", hide_env_values = true)]
    datasets_secret_access_key: Option<SecretString>,
}

#[derive(Debug, Args)]
pub struct Settings {
    #[command(flatten)]
    pub storage: Storage,
    /// The address and port to serve on
    #[arg(long, env = "ACEQUIA_LISTEN", default_value = "127.0.0.1:8080")]
    pub listen: String,
    /// The only folder that SQLite and files connections can reach [default: "files" in the data folder]
    #[arg(long, env = "ACEQUIA_FILES_DIR")]
    files_dir: Option<PathBuf>,
    #[command(flatten)]
    datasets: DatasetBucket,
    /// The largest file that can be uploaded, in MB
    #[arg(long, env = "ACEQUIA_MAX_UPLOAD_MB", default_value_t = 10_240, value_parser = value_parser!(u32).range(1..))]
    pub max_upload_mb: u32,
    /// The first admin's address; first start only
    #[arg(long, env = "ACEQUIA_ADMIN_EMAIL", default_value = "admin@localhost")]
    pub admin_email: String,
    /// The first admin's password; first start only [default: made and printed once]
    #[arg(long, env = "ACEQUIA_ADMIN_PASSWORD", hide_env_values = true)]
    admin_password: Option<SecretString>,
    /// The origins that browsers may call from, separated by commas, or * [default: none]
    #[arg(long, env = "ACEQUIA_CORS_ORIGINS", value_delimiter = ',')]
    cors_origins: Vec<String>,
    /// How long an access token works
    #[arg(long, env = "ACEQUIA_ACCESS_TOKEN_SECONDS", default_value_t = 900, value_parser = value_parser!(u32).range(1..=86_400))]
    pub access_token_seconds: u32,
    /// How many runs this process carries out at once
    #[arg(long, env = "ACEQUIA_MAX_RUNS", default_value_t = 8, value_parser = value_parser!(u16).range(1..))]
    pub max_runs: u16,
    /// The memory for rows in flight, across all runs, in MB
    #[arg(long, env = "ACEQUIA_MEMORY_BUDGET_MB", default_value_t = 96, value_parser = value_parser!(u32).range(4..=1_000_000))]
    pub memory_budget_mb: u32,
    /// How long runs get to finish after SIGTERM, before they go back to the queue
    #[arg(long, env = "ACEQUIA_DRAIN_SECONDS", default_value_t = 20)]
    pub drain_seconds: u32,
    /// How many days finished runs are kept, with their logs and rejected rows; 0 keeps them for good
    #[arg(long, env = "ACEQUIA_RUN_RETENTION_DAYS", default_value_t = 90, value_parser = value_parser!(u32).range(..=36_500))]
    pub run_retention_days: u32,
    /// Let admins add script steps, which run as the service's own user
    #[arg(long, env = "ACEQUIA_ALLOW_SCRIPTS", value_parser = is_switched_on, action = ArgAction::SetTrue)]
    allow_scripts: bool,
    /// The interpreter for script steps
    #[arg(long, env = "ACEQUIA_PYTHON", default_value = "python3")]
    python: PathBuf,
    /// What the service logs: a level, or a filter such as "info,acequia=debug"
    #[arg(long, env = "ACEQUIA_LOG", default_value = "warn,acequia=info")]
    pub log: String,
}

/// Compose files and shells pass a variable that is not set as an empty one.
fn given(secret: &Option<SecretString>) -> Option<&SecretString> {
    secret.as_ref().filter(|secret| !secret.expose_secret().is_empty())
}

fn is_switched_on(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("it must be true or false"),
    }
}

impl Storage {
    pub fn location(&self) -> anyhow::Result<Location> {
        let Some(url) = given(&self.database_url) else {
            return Ok(Location::Sqlite(self.data_dir.join("acequia.db")));
        };
        match url.expose_secret().split_once(':') {
            Some(("postgres" | "postgresql", _)) => Ok(Location::Postgres(url.clone())),
            Some(("sqlite", rest)) if !rest.contains(":memory:") => {
                let path = rest.strip_prefix("//").unwrap_or(rest);
                Ok(Location::Sqlite(path.strip_suffix("?mode=rwc").unwrap_or(path).into()))
            }
            _ => bail!("ACEQUIA_DATABASE_URL must be postgres://… or sqlite:PATH"),
        }
    }

    pub fn key_file(&self) -> PathBuf {
        self.data_dir.join("secret.key")
    }

    /// The given key, or the one in the data folder. `None` if there is neither.
    pub fn secret_key(&self) -> anyhow::Result<Option<SecretString>> {
        let file = self.key_file();
        let key = match given(&self.secret_key) {
            Some(key) => key.clone(),
            None if !file.exists() => return Ok(None),
            None => std::fs::read_to_string(&file)
                .with_context(|| format!("{} can't be read", file.display()))?
                .trim()
                .into(),
        };
        ensure!(
            key.expose_secret().chars().count() >= MIN_KEY_CHARS,
            "the secret key (ACEQUIA_SECRET_KEY) needs at least {MIN_KEY_CHARS} characters"
        );
        Ok(Some(key))
    }

    pub fn make_secret_key(&self) -> anyhow::Result<SecretString> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes)?;
        let key = hex::encode(bytes);
        write_private(&self.key_file(), &key)
            .with_context(|| format!("{} can't be written", self.key_file().display()))?;
        Ok(key.into())
    }
}

/// The file appears whole or not at all, and is on disk before anything is sealed with it.
fn write_private(path: &Path, text: &str) -> std::io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    writeln!(file, "{text}")?;
    file.sync_all()?;
    std::fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), |folder| std::fs::File::open(folder)?.sync_all())
}

impl Settings {
    pub fn files_dir(&self) -> PathBuf {
        self.files_dir.clone().unwrap_or_else(|| self.storage.data_dir.join("files"))
    }

    pub fn datasets_dir(&self) -> PathBuf {
        self.storage.data_dir.join("datasets")
    }

    pub fn datasets_storage(&self) -> anyhow::Result<connectors::Storage> {
        let set = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let own = &self.datasets;
        let Some(url) = set(&own.datasets_url) else {
            ensure!(
                set(&own.datasets_endpoint).or(set(&own.datasets_access_key_id)).is_none(),
                "a bucket for datasets needs ACEQUIA_DATASETS_URL"
            );
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(self.datasets_dir())?;
            return Ok(connectors::Storage::on_disk(self.datasets_dir().canonicalize()?, None));
        };
        let place = url.strip_prefix("s3://").context("ACEQUIA_DATASETS_URL must be s3://BUCKET/PREFIX")?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let input = S3Input {
            bucket: bucket.into(),
            prefix: Some(prefix.into()),
            endpoint: set(&own.datasets_endpoint),
            region: set(&own.datasets_region),
            access_key_id: set(&own.datasets_access_key_id),
            secret_access_key: own.datasets_secret_access_key.clone(),
            ..S3Input::default()
        };
        let storage = input.split().and_then(|(settings, secrets)| connectors::Storage::in_bucket(&settings, &secrets));
        storage.map_err(|fault| {
            anyhow::anyhow!("the bucket for datasets: its {}: {}", fault.pointer.trim_start_matches('/'), fault.detail)
        })
    }

    /// Present where scripts are allowed. It is looked up now, since a script gets neither our `PATH` nor our folder.
    pub fn python(&self) -> anyhow::Result<Option<PathBuf>> {
        if !self.allow_scripts {
            return Ok(None);
        }
        let on_path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        let folders: Vec<_> = if self.python.components().count() > 1 {
            vec![PathBuf::new()]
        } else {
            std::env::split_paths(&on_path).collect()
        };
        let found = folders.into_iter().map(|folder| folder.join(&self.python)).find(|path| path.is_file());
        let found = found.with_context(|| {
            format!("scripts are allowed, but {} is not found; set ACEQUIA_PYTHON", self.python.display())
        })?;
        Ok(Some(std::path::absolute(found)?))
    }

    pub fn admin_password(&self) -> Option<SecretString> {
        given(&self.admin_password).cloned()
    }

    /// In the form that browsers send, whatever case or closing slash the operator typed.
    pub fn cors_origins(&self) -> anyhow::Result<Vec<String>> {
        let origin = |text: &str| match url::Url::parse(text) {
            _ if text == "*" => Ok(text.to_owned()),
            Ok(url) if url.origin().is_tuple() && url.path() == "/" && !text.contains('*') => {
                Ok(url.origin().ascii_serialization())
            }
            _ => bail!("ACEQUIA_CORS_ORIGINS: \"{text}\" is not * or an origin such as https://app.example.com"),
        };
        self.cors_origins.iter().map(|text| text.trim()).filter(|text| !text.is_empty()).map(origin).collect()
    }
}
