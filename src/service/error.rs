use uuid::Uuid;

use crate::model::account::ResourceLink;
use crate::model::fault::Fault;
use crate::model::name::quoted_list;
use crate::model::sharing::EditLock;
use crate::model::sync_state::StreamChange;
use crate::{engine, store};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("send an access token or an API key as `Authorization: Bearer …`")]
    NoToken,
    #[error("the token is not valid, has expired or was revoked")]
    InvalidToken,
    #[error("the email address or the password is wrong")]
    WrongCredentials,
    #[error("{0}")]
    Forbidden(String),
    #[error("there is no {kind} \"{key}\"")]
    NotFound { kind: &'static str, key: String },
    #[error(transparent)]
    Conflict(#[from] Conflict),
    #[error("{} holds the pipeline's edit lock until {}", .0.holder.name, .0.expires_at.format("%Y-%m-%d %H:%M:%S UTC"))]
    Locked(Box<EditLock>),
    #[error("no endpoint or run has this address; an endpoint may have been rotated or revoked")]
    NoHook,
    #[error("this endpoint has expired")]
    Expired,
    #[error("{0}")]
    BadSignature(String),
    #[error("an upload may have {0} MB; compress it, or put it in a `files` or `s3` connection")]
    UploadTooLarge(u64),
    #[error("the pipeline is paused")]
    Paused,
    #[error("it has changed since it was read; read it again for its current ETag")]
    PreconditionFailed,
    #[error("the request has {} fault{}", .0.len(), if .0.len() == 1 { "" } else { "s" })]
    Invalid(Vec<Fault>),
    #[error("{reason}; try again in {seconds} seconds")]
    Throttled { reason: &'static str, seconds: u64 },
    /// A user's own system did not do as asked.
    #[error(transparent)]
    Connection(#[from] engine::Error),
    #[error("{0}")]
    Unavailable(&'static str),
    #[error("{0}")]
    Internal(String),
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Conflict {
    #[error("another {kind} is named \"{name}\" already")]
    NameTaken { kind: &'static str, name: String },
    #[error("it can't be renamed or deleted while it is used, in any version, by {}", users(.0))]
    InUse(Vec<ResourceLink>),
    #[error("this run has been retried already; retry that retry, if it failed too")]
    AlreadyRetried(Uuid),
    #[error("an unfinished run is in the way; wait for it or cancel it")]
    RunInProgress(Uuid),
    #[error("the active version can't be deleted; activate another one first")]
    ActiveVersion,
    #[error("this changes {}; send `sync_state` as `keep` or `reset`", changes(.0))]
    SyncStateNeeded(Vec<StreamChange>),
    #[error("reading {} again would append its rows a second time; send `allow_duplicates: true` if that is meant",
        quoted_list(.0.iter().take(MOST_NAMED).map(|change| &change.stream)))]
    WouldDuplicate(Vec<StreamChange>),
    #[error("the run has finished already")]
    RunFinished,
    #[error("a workspace needs an admin, and this is its last")]
    LastAdmin,
    #[error("{0}")]
    WrongStatus(String),
}

/// A problem's `streams` has them all.
const MOST_NAMED: usize = 10;

fn users(links: &[ResourceLink]) -> String {
    links
        .iter()
        .take(MOST_NAMED)
        .map(|link| format!("the {} \"{}\"", link.kind, link.name))
        .collect::<Vec<_>>()
        .join(", ")
}

fn changes(streams: &[StreamChange]) -> String {
    let change = |StreamChange { stream, changed, .. }: &StreamChange| {
        format!("`{}` of the stream \"{stream}\"", changed.join("`, `"))
    };
    streams.iter().take(MOST_NAMED).map(change).collect::<Vec<_>>().join(" and ")
}

impl Error {
    pub(super) fn not_found(kind: &'static str, key: &str) -> Self {
        Self::NotFound { kind, key: key.to_owned() }
    }

    /// Rewrites the pointers of faults.
    pub(super) fn repointed(self, repoint: impl Fn(Fault) -> Fault) -> Self {
        match self {
            Self::Invalid(faults) => Self::Invalid(faults.into_iter().map(repoint).collect()),
            other => other,
        }
    }

    pub(super) fn unless_empty(faults: Vec<Fault>) -> Result<()> {
        if faults.is_empty() { Ok(()) } else { Err(Self::Invalid(faults)) }
    }

    /// Words the store's refusal of a duplicate.
    pub(super) fn or_name_taken(kind: &'static str, name: &str) -> impl FnOnce(store::Error) -> Self {
        move |error| match error.is_duplicate() {
            true => Conflict::NameTaken { kind, name: name.to_owned() }.into(),
            false => error.into(),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Invalid(vec![fault])
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Cursor => Fault::new("/cursor", error.to_string()).into(),
            error => Self::Internal(error.to_string()),
        }
    }
}
