//! Trying a connection out.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::word_enum;

word_enum! {
    pub enum Usage { Source, Destination }
}

#[derive(Debug, Default, Deserialize, ToSchema)]
pub struct TestRequest {
    /// Asks for the privileges of one use. By default, being able to read or to write is enough.
    pub use_as: Option<Usage>,
}

word_enum! {
    /// How far a test came: finding the host or file, reaching it, TLS, signing in, opening the database,
    /// and having the privileges.
    pub enum TestStage { Name, Network, Tls, SignIn, Database, Privilege }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TestFailure {
    pub stage: TestStage,
    #[schema(example = "password authentication failed for user \"reader\"")]
    pub detail: String,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct TestResult {
    pub ok: bool,
    /// Null when the test passed.
    #[schema(required)]
    pub failure: Option<TestFailure>,
    #[schema(required, example = "15.18")]
    pub server_version: Option<String>,
    /// Whether the traffic was encrypted.
    pub encrypted: bool,
    pub can_read: bool,
    pub can_write: bool,
    /// Why the connection can't read or can't write, where that did not fail the test.
    pub warnings: Vec<String>,
}
