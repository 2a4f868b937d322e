//! Files as a source.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3;

use super::CAPABILITIES;
use super::storage::{Home, Storage};
use crate::engine::catalog::{Capabilities, Catalog};
use crate::engine::files::{FileSource, FoundFile, Wishes};
use crate::engine::source::{Origin, Partition, ReadRequest, Reader, Sink, Source};
use crate::engine::{Error, Result};
use crate::formats::{self, Blob, DiskFile, Mapping, Piece, Settled, Stop, Survey, within};
use crate::model::file_options::{FileFormat, FileName, FileReading};
use crate::model::table::{CatalogEntry, Table, TableKind};
use crate::model::table_name::TableName;

/// Small files in a bucket mostly wait.
const SURVEYS_AT_ONCE: usize = 8;
const SMALLEST_PARTITION_BYTES: u64 = 4 << 20;
/// Each stream has few warnings of its own, but a folder may have a title in each file.
const MOST_WARNINGS: usize = 20;

#[derive(Clone)]
enum Holder {
    Folder(Storage),
    /// It answers to any path.
    Upload(DiskFile),
}

impl Holder {
    fn blob(&self, file: &FoundFile) -> Result<Box<dyn Blob>> {
        match self {
            Self::Folder(storage) => storage.blob(file),
            Self::Upload(file) => Ok(Box::new(file.clone())),
        }
    }
}

/// The files of one stream.
struct Described {
    files: Vec<(FoundFile, Arc<Survey>, Mapping)>,
    /// Each with the place of its file.
    pieces: Vec<(usize, Piece)>,
}

/// By the file, and the options that it was surveyed under.
type Surveys = HashMap<(FoundFile, String), Arc<Survey>>;

#[derive(Clone)]
pub struct Files {
    holder: Holder,
    /// A step may plan more than once.
    surveys: Arc<Mutex<Surveys>>,
    described: Arc<Mutex<HashMap<TableName, Arc<Described>>>>,
}

fn format_of(file: &FoundFile, reading: &FileReading) -> Option<FileFormat> {
    reading.format.or(FileName::of(&file.key).format)
}

impl Files {
    pub(in crate::connectors) fn in_folder(storage: Storage) -> Self {
        Self::held_by(Holder::Folder(storage))
    }

    pub fn uploaded(file: DiskFile) -> Self {
        Self::held_by(Holder::Upload(file))
    }

    fn held_by(holder: Holder) -> Self {
        Self { holder, surveys: Arc::default(), described: Arc::default() }
    }

    async fn with_blob<T: Send + 'static>(
        &self,
        file: &FoundFile,
        work: impl FnOnce(&dyn Blob, &Stop) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (holder, file) = (self.holder.clone(), file.clone());
        Stop::run(move |stop| work(holder.blob(&file)?.as_ref(), stop)).await
    }

    async fn survey_file(&self, file: &FoundFile, wishes: &Wishes) -> Result<Arc<Survey>> {
        let (reading, rejects) = (wishes.options.reading.clone(), wishes.rejects);
        let (key, format) = ((file.clone(), format!("{reading:?} {rejects}")), format_of(file, &reading));
        if let Some(known) = self.surveys.lock().get(&key) {
            return Ok(known.clone());
        }
        let survey =
            Arc::new(self.with_blob(file, move |blob, stop| Survey::of(blob, format, &reading, rejects, stop)).await?);
        self.surveys.lock().insert(key, survey.clone());
        Ok(survey)
    }

    fn described(&self, request: &ReadRequest) -> Result<Arc<Described>> {
        let found =
            if let Origin::Table(name, _) = &request.origin { self.described.lock().get(name).cloned() } else { None };
        found.ok_or_else(|| Error::refused("files can be read only as a stream's source"))
    }
}

/// A stream that is named after its one file need not name it again.
fn prefix(file: &FoundFile, stream: &str) -> String {
    if stream.contains('*') { format!("{}: ", file.key) } else { String::new() }
}

#[async_trait]
impl FileSource for Files {
    async fn find(&self, pattern: &str) -> Result<Vec<FoundFile>> {
        match &self.holder {
            Holder::Folder(storage) => storage.find(pattern).await,
            Holder::Upload(file) => {
                Ok(vec![FoundFile { key: pattern.to_owned(), etag: String::new(), bytes: file.size() }])
            }
        }
    }

    /// On a disk the tag is made of the time and the inode, which a copy or a restore changes.
    async fn content_tag(&self, file: &FoundFile) -> Result<Option<String>> {
        if !matches!(&self.holder, Holder::Folder(Storage { home: Home::Disk { .. }, .. })) {
            return Ok(None);
        }
        let hash = |blob: &dyn Blob, stop: &Stop| {
            let (mut stream, mut hasher, mut buffer) = (blob.stream(0)?, Xxh3::new(), vec![0; 128 << 10]);
            while let read @ 1.. = stream.read(&mut buffer).map_err(formats::unreadable)? {
                hasher.update(&buffer[..read]);
                stop.check()?;
            }
            blob.check_unchanged().map(|()| Some(format!("{:032x}", hasher.digest128())))
        };
        self.with_blob(file, hash).await.map_err(|error| error.context(&file.key))
    }

    async fn sheets(&self, file: &FoundFile, reading: &FileReading) -> Result<Vec<String>> {
        let wanted = reading.sheet.clone();
        match FileName::of(&file.key).format.or(reading.format) {
            Some(FileFormat::Xlsx) => {
                self.with_blob(file, move |blob, _| formats::sheets(blob, wanted.as_deref())).await
            }
            _ => Ok(Vec::new()),
        }
    }

    async fn describe_files(
        &self,
        name: TableName,
        files: &[FoundFile],
        wishes: Wishes,
    ) -> Result<(Table, Vec<String>)> {
        let survey = async |file: &FoundFile| match self.survey_file(file, &wishes).await {
            Err(error) if error.message == formats::EMPTY && files.len() > 1 => Ok(None),
            survey => survey
                .map(|survey| Some((file.clone(), survey)))
                .map_err(|error| within(&prefix(file, &wishes.stream), error)),
        };
        let surveys: Vec<_> = (0..files.len()).map(|place| survey(&files[place])).collect();
        let surveys: Vec<_> = stream::iter(surveys).buffered(SURVEYS_AT_ONCE).try_collect().await?;
        let (files, surveys): (Vec<_>, Vec<_>) = surveys.into_iter().flatten().unzip();
        let prefixes: Vec<_> = files.iter().map(|file| prefix(file, &wishes.stream)).collect();
        let labelled: Vec<_> = prefixes.iter().map(String::as_str).zip(surveys.iter().map(Arc::as_ref)).collect();
        let Settled { columns, mappings, mut warnings } = formats::settle(&labelled, &wishes)?;
        let notes =
            labelled.iter().flat_map(|(prefix, survey)| survey.notes.iter().map(move |note| format!("{prefix}{note}")));
        warnings.extend(notes.take(MOST_WARNINGS));

        let mut table = Table::new(name.clone(), TableKind::Table, columns);
        table.estimated_rows = Some(surveys.iter().map(|survey| survey.rows).sum());
        table.bytes = files.iter().map(|file| file.bytes).sum();
        let pieces = surveys
            .iter()
            .enumerate()
            .flat_map(|(file, survey)| survey.pieces.iter().map(move |piece| (file, *piece)))
            .collect();
        let files = files
            .iter()
            .cloned()
            .zip(surveys)
            .zip(mappings)
            .map(|((file, survey), mapping)| (file, survey, mapping))
            .collect();
        self.described.lock().insert(name, Arc::new(Described { files, pieces }));
        Ok((table, warnings))
    }
}

#[async_trait]
impl Catalog for Files {
    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    fn identity(&self) -> &str {
        if let Holder::Folder(storage) = &self.holder { storage.identity() } else { "" }
    }

    async fn tables(&self) -> Result<Vec<CatalogEntry>> {
        let readable = self.find("**").await?.into_iter().filter(|file| FileName::of(&file.key).format.is_some());
        let entry = |file: FoundFile| CatalogEntry {
            name: TableName::path(&file.key),
            kind: TableKind::Table,
            visible: true,
            system: false,
            estimated_rows: None,
        };
        Ok(readable.map(entry).collect())
    }

    /// Only `describe_files` can tell a file's columns.
    async fn describe(&self, _names: &[TableName]) -> Result<HashMap<TableName, Result<Table>>> {
        Ok(HashMap::new())
    }
}

#[async_trait]
impl Source for Files {
    fn files(&self) -> Option<&dyn FileSource> {
        Some(self)
    }

    fn partitions(&self, request: &ReadRequest, ways: usize) -> Vec<Partition> {
        let pieces = self.described(request).map_or(0, |described| described.pieces.len());
        let ways =
            if request.limit.is_some() { 1 } else { ways.min((request.bytes / SMALLEST_PARTITION_BYTES) as usize) };
        Partition::split(0, pieces as i128, ways)
    }

    async fn open(&self, _requests: &[Arc<ReadRequest>], _join: Option<&str>) -> Result<Box<dyn Reader>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Reader for Files {
    /// Each file is read only in the version that was found, so all readers see the same.
    async fn share(&mut self) -> Result<Option<String>> {
        Ok(Some(String::new()))
    }

    async fn read(&mut self, request: &Arc<ReadRequest>, partition: Partition, sink: &mut dyn Sink) -> Result<()> {
        let (described, holder) = (self.described(request)?, self.holder.clone());
        formats::read_blocking(request, sink, move |output| {
            for run in partition.of(&described.pieces).chunk_by(|one, other| one.0 == other.0) {
                let ((file, survey, mapping), pieces) =
                    (&described.files[run[0].0], run.iter().map(|(_, piece)| *piece));
                output.origin = prefix(file, &output.request.label);
                if output.wants_more() {
                    let read = holder
                        .blob(file)
                        .and_then(|blob| survey.read(blob.as_ref(), mapping, &pieces.collect::<Vec<_>>(), output));
                    read.map_err(|error| within(&output.origin, error))?;
                }
            }
            Ok(())
        })
        .await
    }

    async fn finish(self: Box<Self>) {}
}
