use serde::Serialize;
use utoipa::ToSchema;

/// One thing that is wrong with a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
pub struct Fault {
    /// A JSON Pointer to the value in the body, or to the query parameter.
    #[schema(example = "/definition/steps/0/write_mode")]
    pub pointer: String,
    #[schema(example = "this field is required")]
    pub detail: String,
}

impl Fault {
    pub fn new(pointer: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { pointer: pointer.into(), detail: detail.into() }
    }

    /// The same fault, seen from a document that holds the faulty one at `prefix`.
    pub fn under(self, prefix: &str) -> Self {
        Self { pointer: format!("{prefix}{}", self.pointer), ..self }
    }

    /// The same fault, seen from the part at `prefix`. A fault outside that part is put under `elsewhere`.
    pub fn inside(self, prefix: &str, elsewhere: &str) -> Self {
        match self.is_within(prefix) {
            true => Self { pointer: self.pointer[prefix.len()..].to_owned(), ..self },
            false => self.under(elsewhere),
        }
    }

    /// Whether this fault is about the value at `pointer` or a part of it.
    pub fn is_within(&self, pointer: &str) -> bool {
        self.pointer.strip_prefix(pointer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

pub fn child_pointer(parent: &str, field: &str) -> String {
    format!("{parent}/{}", field.replace('~', "~0").replace('/', "~1"))
}
