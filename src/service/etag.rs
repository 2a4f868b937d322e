use uuid::Uuid;

use super::{Error, Result};
use crate::model::account::{Member, Workspace};
use crate::model::connection::Connection;
use crate::model::dataset::DatasetSummary;
use crate::model::job::SavedJob;
use crate::model::pipeline::Pipeline;

/// Something whose edits `If-Match` can guard.
pub trait Tagged {
    /// Without its quotes.
    fn etag(&self) -> String;
}

/// The id is in it so that a namesake made after a delete does not match.
fn etag(id: Uuid, revision: i64) -> String {
    format!("{:x}-{revision}", id.as_u64_pair().1)
}

impl Tagged for Workspace {
    fn etag(&self) -> String {
        etag(self.id, self.revision)
    }
}

impl Tagged for Member {
    fn etag(&self) -> String {
        etag(self.id, self.revision)
    }
}

impl Tagged for Connection {
    fn etag(&self) -> String {
        etag(self.id, self.revision)
    }
}

impl Tagged for DatasetSummary {
    fn etag(&self) -> String {
        etag(self.id, self.revision)
    }
}

impl Tagged for SavedJob {
    fn etag(&self) -> String {
        etag(self.id, self.revision)
    }
}

impl Tagged for Pipeline {
    fn etag(&self) -> String {
        etag(self.summary.id, self.summary.revision)
    }
}

pub enum Precondition {
    None,
    OneOf(Vec<String>),
}

impl Precondition {
    pub(super) fn check(&self, current: &impl Tagged) -> Result<()> {
        match self {
            Self::OneOf(tags) if !tags.contains(&current.etag()) => Err(Error::PreconditionFailed),
            _ => Ok(()),
        }
    }
}
