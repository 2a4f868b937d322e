//! The rules for names and email addresses. The contract refers to them as string formats.

use uuid::Uuid;

pub const MAX_NAME_CHARS: usize = 255;
pub const NAME_RULE: &str =
    "a name has no `/`, no control character and no space at either end, and is not `.`, `..` or a UUID";

/// Paths take an id or a name, so a name must fit one path segment and never look like an id.
pub fn is_name(text: &str) -> bool {
    text.trim() == text
        && !text.chars().any(|c| c == '/' || c.is_control())
        && !matches!(text, "." | "..")
        && Uuid::try_parse(text).is_err()
}

pub fn is_email(text: &str) -> bool {
    let text = text.trim();
    !text.chars().any(|c| c == '/' || c.is_control() || c.is_whitespace())
        && text
            .split_once('@')
            .is_some_and(|(local, domain)| !local.is_empty() && !domain.is_empty() && !domain.contains('@'))
}

/// The spelling under which an address is stored and looked up.
pub fn normal_email(text: &str) -> String {
    text.trim().to_lowercase()
}

/// Names joined for a message: `"a", "b"`.
pub fn quoted_list(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    names.into_iter().map(|name| format!("\"{name}\"")).collect::<Vec<_>>().join(", ")
}
