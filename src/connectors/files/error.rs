//! Words the errors of stores, without their paths on this machine or their signed addresses.

use std::error::Error as StdError;
use std::io;

use object_store::RetryError;
use object_store::path::Error::{BadSegment, EmptySegment};

use crate::engine::{Error, ErrorKind};

pub fn changed() -> Error {
    Error::new(ErrorKind::Contention, "it changed while it was being read; run again once it is complete")
}

pub fn on_disk(error: &io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => ErrorKind::Privilege,
        io::ErrorKind::NotFound => ErrorKind::Name,
        _ => ErrorKind::Database,
    };
    Error::new(kind, format!("the file system answered: {error}"))
}

fn answered(error: &RetryError) -> Option<Error> {
    let status = error.status()?;
    let code = error.body().and_then(|body| body.split_once("<Code>")?.1.split_once('<')).map_or("", |(code, _)| code);
    let (kind, hint) = match (status.as_u16(), code) {
        (_, "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken" | "InvalidTokenId")
        | (401, _) => (ErrorKind::SignIn, "; check the keys"),
        (_, "AuthorizationHeaderMalformed" | "PermanentRedirect") | (300..=399, _) => {
            (ErrorKind::Database, "; check `region` and `endpoint`")
        }
        (_, "NoSuchBucket") => (ErrorKind::Database, "; check `bucket`"),
        (403, _) => (
            ErrorKind::Privilege,
            "; the key needs s3:ListBucket and s3:GetObject to read, and s3:PutObject and s3:AbortMultipartUpload to write",
        ),
        (404, _) => (ErrorKind::Name, ""),
        (412, _) => return Some(changed()),
        (408 | 409 | 429, _) => (ErrorKind::Contention, ""),
        (500.., _) => (ErrorKind::Network, ""),
        _ => (ErrorKind::Database, ""),
    };
    let code: String = code.chars().take(64).filter(char::is_ascii_alphanumeric).collect();
    Some(Error::new(kind, format!("{}{hint}", format!("the store answered {status} {code}").trim_end())))
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        let causes = || std::iter::successors(Some(&error as &dyn StdError), |&cause| cause.source());
        let known = |cause: &(dyn StdError + 'static)| {
            let of_call = || cause.downcast_ref::<reqwest::Error>().map(Self::from);
            cause.downcast_ref().and_then(answered).or_else(of_call).or_else(|| cause.downcast_ref().map(on_disk))
        };
        match &error {
            object_store::Error::Precondition { .. } => changed(),
            object_store::Error::InvalidPath { source: BadSegment { path, .. } | EmptySegment { path } } => {
                Self::refused(format!(
                    "the key {path:?} has an empty part or a control character, so its folder can't be listed; rename it"
                ))
            }
            _ => causes().find_map(known).unwrap_or_else(|| {
                let cause = causes().last().map(ToString::to_string).unwrap_or_default();
                Self::new(ErrorKind::Database, format!("the store can't be used: {cause}"))
            }),
        }
    }
}
