//! A dataset as a source.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::manifest::{Manifest, Part};
use super::{CAPABILITIES, Revision, site_of};
use crate::engine::catalog::{Capabilities, Catalog};
use crate::engine::source::{Origin, Partition, ReadRequest, Reader, Sink, Source};
use crate::engine::{Error, Result};
use crate::formats::read_blocking;
use crate::model::table::{CatalogEntry, Table};
use crate::model::table_name::TableName;

#[derive(Clone)]
pub struct Tables {
    /// The manifest is the revision's, with the changes that a dump into it has planned.
    pub(super) held: Arc<Mutex<(Arc<Revision>, Arc<Manifest>)>>,
    identity: String,
}

impl Tables {
    pub fn of(revision: Revision) -> Self {
        let (manifest, identity) = (revision.manifest.clone(), site_of(&revision.hold.folder));
        Self { held: Arc::new(Mutex::new((Arc::new(revision), manifest))), identity }
    }

    pub(super) fn revision(&self) -> Arc<Revision> {
        self.held.lock().0.clone()
    }

    pub(super) fn manifest(&self) -> Arc<Manifest> {
        self.held.lock().1.clone()
    }

    fn parts(&self, request: &ReadRequest) -> Result<Vec<Part>> {
        let manifest = self.manifest();
        let table = if let Origin::Table(name, _) = &request.origin { manifest.table(name) } else { None };
        Ok(table.ok_or_else(|| Error::refused("the dataset has no such table"))?.parts.clone())
    }
}

#[async_trait]
impl Catalog for Tables {
    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    async fn tables(&self) -> Result<Vec<CatalogEntry>> {
        Ok(self.manifest().entries())
    }

    async fn describe(&self, names: &[TableName]) -> Result<HashMap<TableName, Result<Table>>> {
        let manifest = self.manifest();
        Ok(names.iter().filter_map(|name| Some((name.clone(), Ok(manifest.table(name)?.described())))).collect())
    }
}

#[async_trait]
impl Source for Tables {
    fn partitions(&self, request: &ReadRequest, ways: usize) -> Vec<Partition> {
        let parts = self.parts(request).map_or(0, |parts| parts.len());
        Partition::split(0, parts as i128, if request.limit.is_some() { 1 } else { ways })
    }

    async fn open(&self, _requests: &[Arc<ReadRequest>], _join: Option<&str>) -> Result<Box<dyn Reader>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Reader for Tables {
    async fn share(&mut self) -> Result<Option<String>> {
        Ok(Some(String::new()))
    }

    /// A range comes only from a look at what a destination has, for which more rows do no harm.
    async fn read(&mut self, request: &Arc<ReadRequest>, partition: Partition, sink: &mut dyn Sink) -> Result<()> {
        let (parts, revision) = (self.parts(request)?, self.revision());
        read_blocking(request, sink, move |output| revision.read_parts(partition.of(&parts), 0, output)).await
    }

    async fn finish(self: Box<Self>) {}
}
