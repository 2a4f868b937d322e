//! Finds files by path and by pattern.

use std::future::ready;
use std::io;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};

use super::error::on_disk;
use super::storage::{Home, Storage};
use crate::engine::files::FoundFile;
use crate::engine::{Error, ErrorKind, Result};
use crate::formats::Stop;
use crate::model::pattern::{PathPattern, is_pattern};

const HEADS_AT_ONCE: usize = 16;

fn found(key: String, meta: ObjectMeta) -> FoundFile {
    FoundFile { key, bytes: meta.size, etag: meta.e_tag.unwrap_or_default() }
}

fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

impl Storage {
    pub(super) async fn head(&self, key: &str) -> Result<Option<FoundFile>> {
        if self.real(key)?.is_some_and(|real| !real.is_file()) {
            return Ok(None);
        }
        match self.store.head(&self.path(key)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            meta => Ok(Some(found(key.to_owned(), meta?))),
        }
    }

    /// In the order of their keys. A path that is no pattern must be there, though it may be in another case.
    pub async fn find(&self, text: &str) -> Result<Vec<FoundFile>> {
        let text = text.trim_start_matches("./");
        if !is_pattern(text)
            && let Some(file) = self.head(text).await?
        {
            return Ok(vec![file]);
        }
        let fixed = text.split('*').next().unwrap_or_default();
        let (pattern, folder) = (PathPattern::new(text), fixed.rsplit_once('/').map_or("", |(folder, _)| folder));
        self.real(text)?;
        let is_deep = text[folder.len()..].trim_start_matches('/').contains('/') || text.contains("**");
        let mut files = match self.home {
            Home::Bucket { .. } if is_deep => self.below(folder).await?,
            Home::Bucket { .. } => {
                let listed = self.store.list_with_delimiter(Some(&self.path(folder)?)).await?.objects.into_iter();
                listed.filter_map(|meta| Some(found(join(folder, meta.location.filename()?), meta))).collect()
            }
            Home::Disk { .. } => {
                let (storage, folder, pattern) = (self.clone(), folder.to_owned(), PathPattern::new(text));
                let keys = Stop::run(move |stop| storage.walk(folder, &pattern, stop)).await?;
                let heads = stream::iter(keys).map(|key| async move { self.head(&key).await }).buffered(HEADS_AT_ONCE);
                heads.try_filter_map(|file| ready(Ok(file))).try_collect().await?
            }
        };
        files.retain(|file| pattern.matches(&file.key));
        files.sort_by(|one, other| one.key.cmp(&other.key));
        if !is_pattern(text) && files.len() != 1 {
            return Err(Error::new(
                ErrorKind::Undefined,
                format!("there is no file \"{text}\"; a folder's files are named as in \"in/*.csv\""),
            ));
        }
        Ok(files)
    }

    /// Every file in the folder, at any depth, in one listing.
    pub async fn below(&self, folder: &str) -> Result<Vec<FoundFile>> {
        let start = self.path(folder)?;
        let file = |meta: ObjectMeta| {
            found(join(folder, meta.location.as_ref()[start.as_ref().len()..].trim_start_matches('/')), meta)
        };
        Ok(self.store.list(Some(&start)).map_ok(file).try_collect().await?)
    }

    /// The keys that match on a disk. It goes only into the folders that can hold one, and follows no link out of
    /// reach or in a circle, at which the library's own listing fails.
    fn walk(&self, folder: String, pattern: &PathPattern, stop: &Stop) -> Result<Vec<String>> {
        let (mut waiting, mut keys) = (vec![(folder, Vec::new())], Vec::new());
        while let Some((folder, mut above)) = waiting.pop() {
            let Some(real) = self.real(&folder)?.filter(|real| real.is_dir() && !above.contains(real)) else {
                continue;
            };
            let entries = real.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>);
            above.push(real);
            for entry in entries.map_err(|error| on_disk(&error).context(format!("the folder \"{folder}\"")))? {
                let key = join(&folder, &entry.file_name().to_string_lossy());
                let (matches, leads_on) = (pattern.matches(&key), pattern.leads_into(&key));
                if matches && entry.file_name().to_str().is_none_or(|name| name.contains(char::is_control)) {
                    return Err(Error::refused(format!(
                        "the name of the file {key:?} is not plain UTF-8 text; rename it"
                    )));
                }
                if (matches || leads_on) && self.real(&key).is_ok() {
                    keys.extend(matches.then(|| key.clone()));
                    waiting.extend(leads_on.then(|| (key, above.clone())));
                }
            }
            stop.check()?;
        }
        Ok(keys)
    }
}
