use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use tempfile::TempDir;

use super::{Client, Database, Engine, eventually};

pub const EMAIL: &str = "admin@example.com";
pub const PASSWORD: &str = "a long test password";

/// The binary, serving on a port and in a folder of its own.
pub struct Service {
    /// Signed in as the admin.
    pub api: Client,
    child: Child,
    variables: Vec<(String, String)>,
    store: Option<Database>,
    folder: TempDir,
}

pub fn binary(folder: &std::path::Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_acequia"));
    command.env_clear().env("ACEQUIA_LISTEN", "127.0.0.1:0").current_dir(folder);
    command
}

/// Starts the command, and returns it with its address once its output holds `ready`.
pub async fn launch(mut command: Command, ready: &str) -> (Child, String, String) {
    let folder = command.get_current_dir().unwrap().to_owned();
    let errors = File::options().create(true).append(true).open(folder.join("stderr")).unwrap();
    let mut child = command.stdout(File::create(folder.join("stdout")).unwrap()).stderr(errors).spawn().unwrap();
    let output = || fs::read_to_string(folder.join("stdout")).unwrap();
    eventually("the service is up", async || {
        assert!(child.try_wait().unwrap().is_none(), "{}", fs::read_to_string(folder.join("stderr")).unwrap());
        output().contains(ready)
    })
    .await;
    let url = output().split("listening on ").nth(1).unwrap().split(';').next().unwrap().to_owned();
    (child, url, output())
}

impl Service {
    pub async fn start(store: Engine, settings: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        let store = match store {
            Engine::Sqlite => None,
            server => Some(Database::create(server, folder.path()).await),
        };
        let given = [("ACEQUIA_ADMIN_EMAIL", EMAIL), ("ACEQUIA_ADMIN_PASSWORD", PASSWORD)]
            .into_iter()
            .chain(settings.iter().copied());
        let mut variables: Vec<_> = given.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        variables.extend(store.iter().map(|store| ("ACEQUIA_DATABASE_URL".to_owned(), store.url.clone())));

        let mut command = binary(folder.path());
        command.arg("serve").envs(variables.clone());
        let (child, url, _) = launch(command, "/docs").await;
        let mut service = Self { api: Client::new(&url), child, variables, store, folder };
        service.api = service.api.with_token(&service.api.login(EMAIL, PASSWORD).await.is(200)["access_token"]);
        service
    }

    /// The binary with this service's settings.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = binary(self.folder.path());
        command.args(arguments).envs(self.variables.clone());
        command
    }

    /// Starts again with other settings. The admin's token goes on working.
    pub async fn restart_with(&mut self, settings: &[(&str, &str)]) {
        self.kill();
        self.variables.extend(settings.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
        (self.child, self.api.url, _) = launch(self.command(&["serve"]), "/docs").await;
    }

    pub async fn restart(&mut self) {
        self.restart_with(&[]).await;
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status().unwrap().success()
        );
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually("the service exits", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("acequia-data")
    }

    pub fn files(&self) -> PathBuf {
        self.data().join("files")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("stderr")).unwrap()
    }

    /// A session on the service's own database.
    pub async fn store(&self) -> Database {
        match &self.store {
            Some(store) => store.session().await,
            None => Database::file(self.data().join("acequia.db")),
        }
    }

    /// Linux only. The binary's own pages are left out, since a debug build has many more of them.
    pub fn peak_megabytes(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let kilobytes = |field: &str| status.split(field).nth(1)?.split_whitespace().next()?.parse::<u64>().ok();
        Some((kilobytes("VmHWM:")? - kilobytes("RssFile:")?) / 1024)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            log.lines().filter(|line| !line.contains(" INFO ")).for_each(|line| eprintln!("service: {line}"));
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}
