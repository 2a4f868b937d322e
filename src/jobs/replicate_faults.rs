//! Finds what a copy asks of its source or its destination that they can't do, without reaching either.

use super::places::dataset_name;
use super::{Endpoints, replicate};
use crate::connectors::Lexicon;
use crate::engine::catalog::{Capabilities, Medium};
use crate::engine::cursor;
use crate::engine::plan::Purpose;
use crate::model::fault::Fault;
use crate::model::file_options::{FileFormat, FileName, Side};
use crate::model::pattern::is_pattern;
use crate::model::place::Place;
use crate::model::replicate::{Replicate, TableChoice, TableEntry, TableOptions, refuse_variables};
use crate::model::stream_options::{OnSchemaChange, StreamOptions, StreamSettings};
use crate::model::table_name::TableName;
use crate::model::template::{self, Lookup};

/// A side that is unknown has a fault of its own, and is then taken for a database.
struct Checker<'a> {
    job: &'a Replicate,
    source: Medium,
    destination: Medium,
    lexicon: Option<&'static Lexicon>,
    lookup: Lookup<'a>,
}

/// The faults whose conditions hold.
fn those<const N: usize>(rules: [(bool, &str, &str); N]) -> impl Iterator<Item = Fault> {
    rules.into_iter().filter(|(holds, ..)| *holds).map(|(_, pointer, problem)| Fault::new(pointer, problem))
}

pub fn check(job: &Replicate, endpoints: &Endpoints, purpose: Purpose, lookup: Lookup<'_>) -> Vec<Fault> {
    let mut faults = Vec::new();
    let [source, destination] =
        [("/source", &job.source), ("/destination", &job.destination)].map(|(pointer, place)| {
            let misnamed =
                place.dataset().and_then(|dataset| dataset_name(dataset, lookup, "-00000000-000000-00000000").err());
            faults.extend(misnamed.map(|error| Fault::new(format!("{pointer}/dataset"), error.message)));
            endpoints.traits(place).map_err(|error| faults.push(Fault::new(pointer, error.message))).ok()
        });
    let medium =
        |side: Option<(&Capabilities, _)>| side.map_or(Medium::Database, |(capabilities, _)| capabilities.medium);
    let checker = Checker {
        job,
        source: medium(source),
        destination: medium(destination),
        lexicon: source.and_then(|(_, lexicon)| lexicon),
        lookup,
    };
    faults.extend(checker.option_faults(&job.options));
    if let Some((source, _)) = source.filter(|(source, _)| job.zero_dates.is_some() && !source.zero_dates) {
        faults.push(Fault::new("/zero_dates", format!("{} has no zero dates", source.engine)));
    }
    for (index, table) in job.tables.iter().map(TableEntry::options).enumerate() {
        let mut own = checker.table_faults(&table);
        let may_land = |(capabilities, _): (&Capabilities, _)| {
            capabilities.medium == Medium::Database && lands_on_itself(job, &table.choice, capabilities.schemas)
        };
        if job.source == job.destination && destination.is_some_and(may_land) {
            own.push(Fault::new("", "it would be copied onto itself; set `into` or `schema`"));
        }
        faults.extend(own.into_iter().map(|fault| fault.under(&format!("/tables/{index}"))));
    }

    let Some((capabilities, _)) = destination else { return faults };
    if let Place::Connection(name) = &job.destination
        && purpose != Purpose::Verify
        && endpoints.get(name).is_ok_and(|own| own.read_only)
    {
        faults.push(Fault::new("/destination", format!("the connection \"{name}\" is read-only")));
    }
    let (no_schemas, is_database) =
        (format!("{} has no schemas", capabilities.engine), capabilities.medium == Medium::Database);
    faults.extend(those([
        (job.schema.is_some() && !capabilities.schemas, "/schema", &no_schemas),
        (job.preserves_schemas() && !capabilities.schemas, "/preserve_schemas", &no_schemas),
        (job.state_schema.is_some() && is_database && !capabilities.schemas, "/state_schema", &no_schemas),
        (
            job.state_schema.is_some() && !is_database,
            "/state_schema",
            "the service itself keeps the state of files and datasets",
        ),
        (job.write_batch_size.is_some() && !is_database, "/write_batch_size", "files and datasets have no bulk writes"),
        (
            purpose != Purpose::Copy && capabilities.medium == Medium::Files,
            "/destination",
            "files can be compared only as the `source`",
        ),
        (
            purpose != Purpose::Copy && job.destination.dump_mode().is_some(),
            "/destination/mode",
            "a dataset is compared as it is, so it takes no `mode`",
        ),
    ]));
    // A comparison is planned as a merge, whose faults would only repeat that.
    faults.retain(|fault| {
        purpose == Purpose::Copy || capabilities.medium != Medium::Files || !fault.pointer.starts_with("/tables")
    });
    faults
}

impl Checker<'_> {
    /// Of the step's options or a table's.
    fn option_faults(&self, options: &StreamOptions) -> Vec<Fault> {
        let (reads, writes) = (self.source == Medium::Files, self.destination == Medium::Files);
        let idle = options.files.given().into_iter().filter_map(|(field, side)| {
            let needed = match side {
                Side::Source if !reads => "as the source",
                Side::Destination if !writes => "as the destination",
                Side::Either if !reads && !writes => "on one side",
                _ => return None,
            };
            Some(Fault::new(format!("/{field}"), format!("`{field}` needs a `files` or `s3` connection {needed}")))
        });
        let start = options.start.as_ref().and_then(|start| cursor::check_value(&start.to_string()).err());
        let by_file = "files are loaded once each, by their key and ETag, so they take no cursor";
        let unfit = those([
            (reads && options.cursor.is_some(), "/cursor", by_file),
            (reads && options.start.is_some(), "/start", by_file),
            (reads && options.lookback.is_some(), "/lookback", by_file),
            (
                writes && options.on_schema_change.is_some_and(|own| own != OnSchemaChange::Evolve),
                "/on_schema_change",
                "each file has the columns that the source has then",
            ),
        ]);
        idle.chain(start.map(|error| Fault::new("/start", error.message))).chain(unfit).collect()
    }

    fn table_faults(&self, table: &TableOptions) -> Vec<Fault> {
        let (choice, stream) = (&table.choice, self.job.settings_of(table));
        let (reads, writes, is_incremental) =
            (self.source == Medium::Files, self.destination == Medium::Files, stream.incremental.is_some());
        let fixed = [("", &choice.name), ("/into", &choice.into)]
            .into_iter()
            .zip([!reads, !writes])
            .filter(|(_, is_fixed)| *is_fixed);
        let mut faults: Vec<_> = refuse_variables(fixed.map(|(field, _)| field)).collect();
        if faults.is_empty() {
            let error = replicate::entry_sql(self.job, table, self.lexicon, self.lookup).err();
            faults.extend(error.map(|(field, error)| Fault::new(field, error.message)));
        }
        let (no_sql, has_sql) =
            ("only a database runs SQL; copy the rows into one first", self.source == Medium::Database);
        let moves = [&choice.into, &stream.files.folder].into_iter().flatten().any(|path| template::mentions(path));
        faults.extend(self.option_faults(&table.options));
        faults.extend(those([
            (!has_sql && choice.query.is_some(), "/query", no_sql),
            (!has_sql && choice.filter.is_some(), "/where", no_sql),
            (!reads && choice.into.is_some() && choice.name.as_deref().is_some_and(is_pattern), "/into", "a pattern matches many tables, so it takes no `into`"),
            (has_sql && is_incremental && stream.cursor().is_none(), "/cursor", "`mode: incremental` needs a `cursor`"),
            (self.source == Medium::Dataset && is_incremental, "/mode", "a dataset is read whole"),
            (reads && is_incremental && choice.into.is_none(), "/into", "`mode: incremental` needs `into`, the table that the files go to"),
            (reads && is_incremental && table.limit.is_some(), "/limit", "a file is loaded whole or not at all, so `incremental` takes no `limit`"),
            (reads && is_incremental && stream.deletes.is_some(), "/detect_deletes", "new files do not show which rows are gone"),
            (writes && is_incremental && moves,
                "", "an incremental stream's state goes by its path, so `into` and `folder` take no variable; each file gets the time anyway"),
            (writes && stream.write_mode.is_keyed(), "/write_mode", "a file is added with `append`, or replaced with `truncate` or `drop`; a dataset can `merge`"),
            (writes && stream.deletes.is_some(), "/detect_deletes", "a file that has been written can't be changed"),
        ]));
        let named = choice.name.as_deref().and_then(|name| FileName::of(name).format).filter(|_| reads);
        if let Some(format) = stream.files.reading.format.filter(|_| reads && !writes).or(named) {
            let idle = table.options.files.reading.idle_in(format);
            faults.extend(
                idle.map(|option| Fault::new(format!("/{option}"), format!("`{option}` does not apply to {format}"))),
            );
        }
        faults.extend(self.format_faults(choice, &stream));
        faults
    }

    fn format_faults(&self, choice: &TableChoice, stream: &StreamSettings) -> Vec<Fault> {
        if self.destination != Medium::Files {
            return Vec::new();
        }
        let (options, is_alone) = (&stream.files, self.source != Medium::Files);
        let path = options.written_path(choice.into.as_deref().unwrap_or("table"));
        let FileName { format, compression, .. } = FileName::of(&path);
        let is_csv = matches!(format, Some(FileFormat::Csv | FileFormat::Tsv));
        let has_other_packing = options.compression.is_some_and(|own| compression.is_some_and(|named| named != own));
        those([
            (
                format == Some(FileFormat::Xlsx),
                "/into",
                "workbooks can only be read; write CSV with `spreadsheet: true`",
            ),
            (is_pattern(&path), "/into", "the path of a written file can't hold `*`"),
            (
                is_alone && options.reading.format.is_some_and(|own| Some(own) != format),
                "/format",
                "the extension of `into` gives another format",
            ),
            (has_other_packing, "/compression", "the extension of `into` gives another compression"),
            (is_alone && options.reading.delimiter.is_some() && !is_csv, "/delimiter", "only CSV has a delimiter"),
            (options.spreadsheet == Some(true) && !is_csv, "/spreadsheet", "only CSV is written for spreadsheets"),
        ])
        .collect()
    }
}

/// The cases that show without a catalog. The planner catches the rest.
fn lands_on_itself(job: &Replicate, table: &TableChoice, has_schemas: bool) -> bool {
    let Some(name) = table.name.as_ref().filter(|_| job.schema.is_none()) else { return false };
    match &table.into {
        Some(into) => into == name,
        None => {
            !has_schemas || job.preserves_schemas() || (!is_pattern(name) && TableName::parse(name).schema.is_none())
        }
    }
}
