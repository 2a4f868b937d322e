use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Text that is sealed with the record that holds it. A record is stripped of these before it is shown.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(format = Password, min_length = 1, max_length = 4096)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(a secret)")
    }
}
