//! The `replicate` job's definition.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fault::Fault;
use super::file_options::OnEmpty;
use super::pattern::is_pattern;
use super::place::{DumpMode, Place};
use super::stream_options::{StreamOptions, StreamSettings, WriteMode};
use super::{statement_entry, template, word_enum};

word_enum! {
    /// What a created table gets. `data_only`: the rows, the primary key, NOT NULL and the closest exact types.
    /// `schema_and_data`: also indexes, constraints, defaults and the foreign keys among the copied tables.
    /// `schema_only`: all of that but the rows.
    #[derive(Default)]
    pub enum Content { #[default] SchemaAndData, DataOnly, SchemaOnly }
}

word_enum! {
    /// What becomes of a MySQL date that is no date, such as `0000-00-00`. With `null`, the run's log counts them.
    pub enum ZeroDates { Refuse, Null }
}

/// Copies tables, views, queries and files from one connection or dataset to another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Replicate {
    pub source: Place,
    pub destination: Place,
    #[schema(min_items = 1, max_items = 10000, example = json!(["public.customers", "sales.*"]))]
    pub tables: Vec<TableEntry>,
    /// Names and patterns that the patterns in `tables` leave out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 10000)]
    pub exclude: Vec<String>,
    /// Required, unless the destination is a dataset with a `mode`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_mode: Option<WriteMode>,
    #[serde(flatten)]
    pub options: StreamOptions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
    /// The destination schema for the tables. By default, the connection's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1)]
    pub schema: Option<String>,
    /// Puts each table in a schema named like its source's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preserve_schemas: Option<bool>,
    /// The destination schema for Acequia's receipts and staging. By default, `schema` or the connection's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1)]
    pub state_schema: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zero_dates: Option<ZeroDates>,
    /// Whether tables with no foreign-key tie to a failed one still finish. The run fails either way.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(default = true)]
    pub continue_on_error: Option<bool>,
    /// How many tables, or ranges of a large table, move at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 64, default = 4)]
    pub concurrency: Option<u32>,
    /// The most rows in one batch from the source. Batches are also cut by size.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 100000000)]
    pub read_batch_size: Option<u32>,
    /// The most rows in one bulk write to staging. The table is still published all at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 100000000)]
    pub write_batch_size: Option<u32>,
}

/// A table's name, a pattern with `*`, a statement such as `REPLICATE [Audit] SELECT * FROM [Log]`, or a table or
/// query with options.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum TableEntry {
    Name(String),
    Options(Box<TableOptions>),
}

/// Which rows are read, and which table they belong in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TableChoice {
    /// A table, a view, a file's path or a pattern. Give this or `query`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "orders")]
    pub name: Option<String>,
    /// One query in the source's own SQL. It needs `into`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The destination table, as `name` or `schema.name`, or the path of a file. By default, the source's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1)]
    pub into: Option<String>,
    /// The columns to take. By default, all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1)]
    pub columns: Option<Vec<String>>,
    /// A condition in the source's own SQL.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// The columns that identify a row. By default, the source's primary key, or else the destination's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1)]
    pub key: Option<Vec<String>>,
    /// The query is from a statement, in which brackets quote names.
    #[serde(skip)]
    pub bracketed: bool,
}

/// Options that the step has too override the step's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TableOptions {
    #[serde(flatten)]
    pub choice: TableChoice,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_mode: Option<WriteMode>,
    /// The most rows that one run delivers. An incremental stream takes the lowest cursors first, and goes on from
    /// there in its next run.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 1000000000)]
    pub limit: Option<u32>,
    #[serde(flatten)]
    pub options: StreamOptions,
}

impl TableEntry {
    pub fn options(&self) -> TableOptions {
        match self {
            Self::Name(name) => {
                let named = || TableChoice { name: Some(name.clone()), ..TableChoice::default() };
                let choice = statement_entry::parse(name).and_then(Result::ok).unwrap_or_else(named);
                TableOptions { choice, ..TableOptions::default() }
            }
            Self::Options(options) => (**options).clone(),
        }
    }
}

impl Replicate {
    /// With every option at its default.
    pub fn new(source: Place, destination: Place, tables: Vec<TableEntry>, write_mode: WriteMode) -> Self {
        Self {
            source,
            destination,
            tables,
            exclude: Vec::new(),
            write_mode: Some(write_mode),
            options: StreamOptions::default(),
            content: None,
            schema: None,
            preserve_schemas: None,
            state_schema: None,
            zero_dates: None,
            continue_on_error: None,
            concurrency: None,
            read_batch_size: None,
            write_batch_size: None,
        }
    }

    pub fn content(&self) -> Content {
        self.content.unwrap_or_default()
    }

    pub fn preserves_schemas(&self) -> bool {
        self.preserve_schemas.unwrap_or(false)
    }

    /// What is wrong with the job on its own, with pointers from the job.
    pub fn faults(&self) -> Vec<Fault> {
        let mut faults = self.mode_faults();
        if self.schema.is_some() && self.preserves_schemas() {
            faults.push(Fault::new("/schema", "give `schema` or `preserve_schemas`, not both"));
        }
        let start = self.options.start.as_ref().map(ToString::to_string);
        faults.extend(refuse_variables([
            ("/schema", &self.schema),
            ("/state_schema", &self.state_schema),
            ("/start", &start),
        ]));
        let tables: Vec<_> = self.tables.iter().map(TableEntry::options).collect();
        let streams: Vec<_> = tables.iter().map(|table| self.settings_of(table)).collect();
        faults.extend(self.options.faults(&streams));
        if !self.exclude.is_empty() && !tables.iter().any(|table| table.choice.name.as_deref().is_some_and(is_pattern))
        {
            faults.push(Fault::new("/exclude", "`exclude` applies to patterns, and `tables` has none"));
        }
        let mut targets = HashSet::new();
        for (index, (table, stream)) in tables.iter().zip(&streams).enumerate() {
            let pointer = format!("/tables/{index}");
            if let TableEntry::Name(text) = &self.tables[index] {
                faults
                    .extend(statement_entry::parse(text).and_then(Result::err).map(|form| Fault::new(&pointer, form)));
            }
            faults.extend(self.table_faults(table, stream).into_iter().map(|fault| fault.under(&pointer)));
            if let Some(target) = table.choice.target().filter(|name| !targets.insert(*name)) {
                faults.push(Fault::new(pointer, format!("an earlier entry loads \"{target}\" too")));
            }
        }
        faults
    }

    pub fn settings_of(&self, table: &TableOptions) -> StreamSettings {
        let implied = if self.starts_afresh() { WriteMode::Drop } else { WriteMode::Merge };
        table.options.settings(&self.options, table.write_mode.or(self.write_mode).unwrap_or(implied))
    }

    /// Whether the destination is a dataset that keeps nothing of earlier runs.
    fn starts_afresh(&self) -> bool {
        matches!(self.destination.dump_mode(), Some(DumpMode::New | DumpMode::Overwrite))
    }

    fn mode_faults(&self) -> Vec<Fault> {
        let write_mode = match (self.destination.dump_mode(), self.write_mode) {
            (None, None) => Some("this field is required"),
            (Some(DumpMode::Merge), Some(WriteMode::Truncate | WriteMode::Drop)) => {
                Some("the dataset's mode `merge` keeps its rows; leave `write_mode` out, or else `mode`")
            }
            _ => None,
        };
        let source = self.source.dump_mode().map(|_| Fault::new("/source/mode", "only a destination has a `mode`"));
        write_mode.map(|problem| Fault::new("/write_mode", problem)).into_iter().chain(source).collect()
    }

    fn table_faults(&self, table: &TableOptions, stream: &StreamSettings) -> Vec<Fault> {
        let mut faults = table.choice.faults();
        faults.extend(table.options.faults(std::slice::from_ref(stream)));
        let reads_with_options = stream.incremental.is_some()
            || stream.deletes.is_some()
            || stream.max_rejects.is_some()
            || table.limit.is_some();
        if self.content() == Content::SchemaOnly && reads_with_options {
            let problem =
                "`schema_only` reads no rows, so it takes no cursor, limit, `detect_deletes` or `on_row_error`";
            faults.push(Fault::new("", problem));
        }
        if stream.files.on_empty == Some(OnEmpty::Succeed) && self.starts_afresh() {
            faults.push(Fault::new(
                "/on_empty",
                "the dataset would be left without this table; leave its `mode` out to keep it",
            ));
        }
        if stream.incremental.is_some() && self.starts_afresh() {
            let problem = "the dataset would hold only the new rows; `incremental` needs its mode `merge`";
            faults.push(Fault::new("/mode", problem));
        } else if stream.incremental.is_some() && !stream.write_mode.keeps_rows() {
            let problem = format!(
                "`{}` would replace the table with only the new rows; `incremental` needs `append`, `merge` or `update`",
                stream.write_mode
            );
            faults.push(Fault::new("/mode", problem));
        }
        if let (Some(cursor), Some(columns)) = (stream.cursor(), &table.choice.columns)
            && !columns.iter().any(|name| name.to_lowercase() == cursor.to_lowercase())
        {
            faults.push(Fault::new("/cursor", format!("the cursor \"{cursor}\" is not in `columns`")));
        }
        faults
    }
}

impl TableChoice {
    /// Whether it stands for many streams. With `into`, a pattern's files are one.
    pub fn is_pattern(&self) -> bool {
        self.into.is_none() && self.name.as_deref().is_some_and(is_pattern)
    }

    /// The names of the variables in its SQL.
    pub fn variables(&self) -> Vec<&str> {
        let texts = [&self.query, &self.filter].into_iter().flatten();
        texts.flat_map(|text| template::references(text).unwrap_or_default()).map(|used| used.name).collect()
    }

    /// The destination table as it is written here.
    pub fn target(&self) -> Option<&str> {
        self.into.as_deref().or(self.name.as_deref())
    }

    fn faults(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        match (&self.name, &self.query) {
            (Some(_), Some(_)) => faults.push(Fault::new("", "give `name` or `query`, not both")),
            (None, None) => faults.push(Fault::new("", "give `name` or `query`")),
            (None, Some(_)) if self.into.is_none() => {
                faults.push(Fault::new("/into", "a query needs `into`, the table to load"));
            }
            (Some(name), None) if name.is_empty() => faults.push(Fault::new("", "the table's name is empty")),
            _ => {}
        }
        for (pointer, sql) in [("/query", &self.query), ("/where", &self.filter)] {
            if sql.as_ref().is_some_and(|sql| sql.trim().is_empty()) {
                faults.push(Fault::new(pointer, "the SQL is empty"));
            }
        }
        for (field, names) in [("columns", &self.columns), ("key", &self.key)] {
            let mut seen = HashSet::new();
            for (index, name) in names.iter().flatten().enumerate().filter(|(_, name)| !seen.insert(*name)) {
                faults.push(Fault::new(format!("/{field}/{index}"), format!("\"{name}\" is listed twice")));
            }
        }
        if let Some(columns) = &self.columns {
            for (index, name) in self.key.iter().flatten().enumerate().filter(|(_, name)| !columns.contains(name)) {
                faults.push(Fault::new(format!("/key/{index}"), format!("the key \"{name}\" is not in `columns`")));
            }
        }
        faults
    }
}

pub fn refuse_variables<'a>(
    fields: impl IntoIterator<Item = (&'a str, &'a Option<String>)>,
) -> impl Iterator<Item = Fault> {
    let with_variables = fields.into_iter().filter(|(_, text)| text.as_deref().is_some_and(template::mentions));
    with_variables.map(|(pointer, _)| {
        Fault::new(
            pointer,
            "a variable can stand only in a table's `query` or `where`, or in a file's or dataset's name",
        )
    })
}
