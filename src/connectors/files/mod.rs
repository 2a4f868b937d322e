//! Files in a folder or a bucket, on `object_store`.

mod blobs;
mod destination;
mod draft;
mod error;
mod listing;
mod source;
mod storage;

pub(super) use self::destination::Folder;
pub use self::source::Files;
pub use self::storage::Storage;
use crate::engine::catalog::{Capabilities, Medium};

pub(super) static CAPABILITIES: Capabilities = Capabilities::plain("a folder of files", Medium::Files);
