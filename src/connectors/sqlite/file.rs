//! Opens a database file, and runs blocking work on it that stops when its future is dropped.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::config::DbConfig;
use rusqlite::limits::Limit;
use rusqlite::trace::{TraceEvent, TraceEventCodes};
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::SQL;
use super::console::{self, FileConsole};
use super::destination::Target;
use super::read;
use crate::connectors::sql::{RAISED, without_value};
use crate::connectors::{Console, Database, Probe, Tap};
use crate::engine::destination::Destination;
use crate::engine::source::Source;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::connection::FileSettings;
use crate::model::fault::Fault;
use crate::net::files::FilesFolder;

const BUSY_PAUSE: Duration = Duration::from_millis(10);
/// With the pause above, a locked file is waited on for ten minutes.
const BUSY_ATTEMPTS: i32 = 60_000;
const STEPS_BETWEEN_CANCEL_CHECKS: i32 = 10_000;

#[derive(Clone)]
pub struct File {
    path: PathBuf,
    /// The path as the user wrote it. The real one is the operator's business.
    shown: String,
    read_only: bool,
    tap: Tap,
}

impl File {
    pub fn locate(files: &FilesFolder, settings: &FileSettings, read_only: bool, tap: Tap) -> Result<Self, Fault> {
        let path = files.resolve(&settings.path).map_err(|detail| Fault::new("/path", detail))?;
        Ok(Self { path, shown: settings.path.clone(), read_only, tap })
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    pub fn location(&self) -> String {
        self.path.display().to_string()
    }

    pub fn identity(&self) -> String {
        self.path.metadata().map_or(self.location(), |file| format!("{}:{}", file.dev(), file.ino()))
    }

    fn missing(&self) -> Error {
        Error::new(ErrorKind::Name, format!("there is no file \"{}\" in the files folder", self.shown))
    }

    fn open(&self, writing: bool) -> Result<Connection> {
        let is_new = self.path.metadata().map_or(true, |file| file.len() == 0);
        // A reader that may write can roll back the journal of a writer that crashed.
        let access = match (writing, self.read_only) {
            (false, _) if !self.exists() => return Err(self.missing()),
            (_, true) => OpenFlags::SQLITE_OPEN_READ_ONLY,
            (false, false) => OpenFlags::SQLITE_OPEN_READ_WRITE,
            (true, false) => OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
        };
        let unopened = || Error::new(ErrorKind::Database, format!("\"{}\" can't be opened or created", self.shown));
        if let Some(folder) = self.path.parent().filter(|_| writing) {
            std::fs::create_dir_all(folder).map_err(|_| unopened())?;
        }
        let flags = access | OpenFlags::SQLITE_OPEN_NO_MUTEX | OpenFlags::SQLITE_OPEN_NOFOLLOW;
        let mut conn = Connection::open_with_flags(&self.path, flags).map_err(|_| unopened())?;
        conn.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        conn.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        if self.tap.is_on() {
            // A statement that runs once for each row is told once.
            let (tap, mut last) = (self.tap.clone(), String::new());
            let tell = move |event: TraceEvent<'_>| match event {
                TraceEvent::Stmt(_, sql) if sql != last && !sql.starts_with("--") => {
                    sql.clone_into(&mut last);
                    tap.hear(SQL.lexer, sql.as_bytes());
                }
                _ => {}
            };
            conn.trace_v2(TraceEventCodes::SQLITE_TRACE_STMT, Some(tell))?;
        }
        // In a file of our own making, readers need not wait for a publish.
        if writing && is_new {
            conn.execute_batch("PRAGMA journal_mode = WAL")?;
        }
        Ok(conn)
    }
}

#[async_trait]
impl Database for File {
    async fn source(&self) -> Result<Arc<dyn Source>> {
        self.exists().then_some(()).ok_or_else(|| self.missing())?;
        Ok(Arc::new(read::Database::new(self)))
    }

    async fn destination(&self) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(Target::new(self)))
    }

    async fn console(&self) -> Result<Box<dyn Console>> {
        Ok(Box::new(FileConsole(Handle { task: Task::Console, ..Handle::reading(self) })))
    }

    async fn probe(&self) -> Result<Probe> {
        let mut probe = Probe {
            server_version: rusqlite::version().into(),
            encrypted: false,
            reading: Err(self.missing()),
            writing: Ok(()),
        };
        if self.exists() {
            let inspect = |conn: &mut Connection| {
                conn.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
                Ok(conn.is_readonly("main")?)
            };
            probe.reading = Ok(());
            if Handle::reading(self).call(inspect).await? {
                probe.writing = Err(Error::new(ErrorKind::Privilege, "the file is read-only"));
            }
        }
        Ok(probe)
    }
}

/// One connection, opened on first use. Calls take turns.
#[derive(Clone)]
pub struct Handle {
    file: Arc<File>,
    task: Task,
    conn: Arc<Mutex<Option<Connection>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Task {
    Reading,
    Writing,
    Console,
}

impl Handle {
    pub fn reading(file: &File) -> Self {
        Self { file: Arc::new(file.clone()), task: Task::Reading, conn: Arc::default() }
    }

    /// Foreign keys are off, so that no delete cascades and tables load in any order. A publish checks them itself.
    pub fn writing(file: &File) -> Self {
        Self { task: Task::Writing, ..Self::reading(file) }
    }

    /// A failure rolls back whatever transaction is open.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (mut slot, handle) = (self.conn.clone().lock_owned().await, self.clone());
        let dropped = CancellationToken::new();
        let _guard = dropped.clone().drop_guard();
        let run = move || {
            let mut conn = match slot.take() {
                Some(mut conn) => watch(&mut conn, dropped).map(|()| conn)?,
                None => {
                    let mut conn = handle
                        .file
                        .open(handle.task == Task::Writing || handle.task == Task::Console && !handle.file.read_only)?;
                    watch(&mut conn, dropped)?;
                    handle.configure(&mut conn).map(|()| conn)?
                }
            };
            let result = work(&mut conn);
            conn.progress_handler(0, None::<fn() -> bool>)?;
            if result.is_err() && !conn.is_autocommit() {
                conn.execute_batch("ROLLBACK")?;
            }
            *slot = Some(conn);
            result
        };
        tokio::task::spawn_blocking(run).await?
    }

    fn configure(&self, conn: &mut Connection) -> Result<()> {
        let (registered, settings) = match self.task {
            Task::Console => return console::configure(conn),
            Task::Reading => (super::cursor::register(conn), "PRAGMA query_only = ON"),
            Task::Writing => (
                super::keys::register(conn),
                "PRAGMA foreign_keys = OFF; PRAGMA synchronous = FULL; PRAGMA cache_size = -16000; PRAGMA temp_store = FILE",
            ),
        };
        registered?;
        Ok(conn.execute_batch(settings)?)
    }

    /// Waits for the call in progress, and closes the connection.
    pub async fn close(&self) {
        let conn = self.conn.lock().await.take();
        // Closing may checkpoint a long log. It can't fail in a way that matters, as all is committed.
        let _ = tokio::task::spawn_blocking(move || drop(conn)).await;
    }
}

fn watch(conn: &mut Connection, dropped: CancellationToken) -> Result<()> {
    let interrupted = dropped.clone();
    conn.progress_handler(STEPS_BETWEEN_CANCEL_CHECKS, Some(move || interrupted.is_cancelled()))?;
    Ok(conn.busy_handler(Some(move |attempts| {
        std::thread::sleep(BUSY_PAUSE);
        attempts < BUSY_ATTEMPTS && !dropped.is_cancelled()
    }))?)
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let kind = match error.sqlite_error_code() {
            Some(ErrorCode::OperationInterrupted) => ErrorKind::Canceled,
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => ErrorKind::Contention,
            Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => ErrorKind::Privilege,
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt | ErrorCode::CannotOpen) => ErrorKind::Database,
            Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch) => ErrorKind::Row,
            _ => ErrorKind::Refused,
        };
        match error {
            _ if error.sqlite_error_code() == Some(ErrorCode::AuthorizationForStatementDenied) => {
                Self::new(ErrorKind::Privilege, "a statement can't reach outside the connection's own file")
            }
            rusqlite::Error::SqlInputError { msg, .. } => Self::new(kind, msg),
            rusqlite::Error::SqliteFailure(failure, _)
                if failure.extended_code == rusqlite::ffi::SQLITE_CONSTRAINT_TRIGGER =>
            {
                Self::new(kind, RAISED)
            }
            // Functions such as `json_extract` put the value that they refuse in single quotes.
            error => Self::new(kind, without_value(&error.to_string(), '\'')),
        }
    }
}
