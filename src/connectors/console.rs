//! A session of its own, for users' statements. They may change its settings, so no other work gets it as it is.

use async_trait::async_trait;

use crate::engine::Result;
use crate::model::value::Values;

#[derive(Default)]
pub struct Reply {
    /// The first row, which is empty if there was none. Absent for a statement that gives no result.
    pub first_row: Option<Values>,
    /// The rows that were given or changed.
    pub rows: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The server is to refuse any write.
    ReadOnly,
    /// The statements look like queries.
    Reading,
    Writing,
}

/// The state in which a session is left.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Leaving {
    /// A statement is unfinished, and the server must be told to stop it.
    Busy,
    Changed,
    /// It has only read and changed rows, and is in no transaction.
    Plain,
}

#[async_trait]
pub trait Console: Send {
    /// `COMMIT` or `ROLLBACK` ends it.
    async fn begin(&mut self, access: Access) -> Result<()>;

    /// The server refuses text that is more than one statement.
    async fn run(&mut self, statement: &str) -> Result<Reply>;

    async fn is_in_transaction(&mut self) -> Result<bool>;

    /// Whether a rollback undoes DDL too.
    fn undoes_everything(&self) -> bool {
        true
    }

    async fn close(self: Box<Self>, state: Leaving);
}
