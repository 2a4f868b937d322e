pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Viewers read these messages, so they name tables and columns and never hold a row's values.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The host or file was not found.
    Name,
    Network,
    Tls,
    SignIn,
    /// The database is missing or can't be opened.
    Database,
    Privilege,
    /// A statement names something that the database does not have.
    Undefined,
    /// Another session was in the way; the same work may succeed later.
    Contention,
    /// One row is at fault, and the same work might succeed without it.
    Row,
    /// The work can't be done as asked.
    Refused,
    Canceled,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub fn canceled() -> Self {
        Self::new(ErrorKind::Canceled, "canceled")
    }

    /// A worker finds that a later one has raised the fence.
    pub fn fenced() -> Self {
        Self::refused("another worker has taken this stream over")
    }

    pub fn in_column(column: &str, problem: impl std::fmt::Display) -> Self {
        Self::refused(format!("column \"{column}\": {problem}"))
    }

    pub fn bad_value(column: &str, problem: impl std::fmt::Display) -> Self {
        Self { kind: ErrorKind::Row, ..Self::in_column(column, problem) }
    }

    /// Whether the same work may well succeed a little later.
    pub fn is_passing(&self) -> bool {
        matches!(self.kind, ErrorKind::Network | ErrorKind::Contention)
    }

    pub fn context(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        match error.is_cancelled() {
            true => Self::canceled(),
            false => Self::refused("an internal fault stopped the work; the service's log has the details"),
        }
    }
}
