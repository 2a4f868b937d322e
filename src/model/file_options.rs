//! How files are read and written.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::fault::{Fault, child_pointer};
use super::types::LogicalType;
use super::{now, word_enum};

word_enum! {
    /// `json` is one array of objects, and `jsonl` an object on each line. `xlsx` can only be read.
    pub enum FileFormat { Csv, Tsv, Jsonl, Json, Parquet, Xlsx }
}

word_enum! {
    pub enum Compression { Gzip, Zstd }
}

word_enum! {
    /// The order of day, month and year.
    pub enum DateOrder { Dmy, Mdy, Ymd }
}

word_enum! {
    /// Whether a row without any value is left out, or is a row of NULLs.
    pub enum EmptyRows { Skip, Keep }
}

word_enum! {
    /// What a stream does when it finds no file to load. With `succeed`, its table stays as it is.
    pub enum OnEmpty { Fail, Succeed }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum DecimalSeparator {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

/// What a file's name says about it.
#[derive(Debug, Clone, Copy)]
pub struct FileName<'a> {
    /// The path without the extensions that are known.
    pub stem: &'a str,
    pub format: Option<FileFormat>,
    pub compression: Option<Compression>,
}

impl<'a> FileName<'a> {
    pub fn of(path: &'a str) -> Self {
        let split = |path: &'a str| {
            path.rsplit_once('.').map_or((path, String::new()), |(stem, end)| (stem, end.to_lowercase()))
        };
        let (rest, compression) = match split(path) {
            (rest, end) if end == "gz" || end == "gzip" => (rest, Some(Compression::Gzip)),
            (rest, end) if end == "zst" || end == "zstd" => (rest, Some(Compression::Zstd)),
            _ => (path, None),
        };
        let (stem, end) = split(rest);
        let format = match end.as_str() {
            "txt" => Some(FileFormat::Csv),
            "tab" => Some(FileFormat::Tsv),
            "ndjson" => Some(FileFormat::Jsonl),
            "pq" => Some(FileFormat::Parquet),
            "xlsm" => Some(FileFormat::Xlsx),
            end => end.parse().ok(),
        };
        Self { stem: if format.is_some() { stem } else { rest }, format, compression }
    }

    /// The name of the table that the file holds.
    pub fn table(&self) -> &'a str {
        self.stem.rsplit('/').next().unwrap_or_default()
    }
}

/// The name of a file that `append` adds. No other file has it, and it sorts after the earlier ones.
pub fn numbered(path: &str) -> String {
    let (stem, ends) = path.split_at(FileName::of(path).stem.len());
    format!("{stem}-{}-{:06x}{ends}", now().format("%Y%m%dT%H%M%S%3fZ"), Uuid::now_v7().as_u128() & 0xff_ffff)
}

/// What settles a file that can be read in more than one way.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FileReading {
    /// The format of a file whose name does not show it. A destination's name gets it as its extension.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<FileFormat>,
    /// The text's encoding, such as `windows-1252`. A byte-order mark overrides it. By default, UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    /// The character between the fields of a CSV file. By default it is found in a source, and a comma in a destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<String>,
    /// The line or row that has the columns' names, or 0 where none has. By default, the first below any title.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 1000)]
    #[param(maximum = 1000)]
    pub header_row: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimal_separator: Option<DecimalSeparator>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date_order: Option<DateOrder>,
    /// The first of the hundred years that years of two digits fall in.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 9900, example = 1950)]
    #[param(minimum = 1, maximum = 9900)]
    pub century_start: Option<u32>,
    /// Further spellings of NULL, beside an empty field.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 32, example = json!(["NA"]))]
    pub null_text: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub empty_rows: Option<EmptyRows>,
    /// The one sheet of a workbook to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sheet: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileOptions {
    #[serde(flatten)]
    pub reading: FileReading,
    /// The types of a file's columns, where they are not to be inferred.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    #[schema(example = json!({"zip": "text", "total": "decimal(12,2)"}))]
    pub types: IndexMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_empty: Option<OnEmpty>,
    /// The folder that files are written to, inside the destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, example = "exports/{pipeline:day}")]
    pub folder: Option<String>,
    /// Compresses written files. For Parquet it is the codec inside, which is `zstd` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
    /// Writes CSV for people to open: with a byte-order mark, and with `'` before text that could be a formula.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(default = false)]
    pub spreadsheet: Option<bool>,
}

impl FileReading {
    pub fn delimiter(&self) -> Option<u8> {
        match self.delimiter.as_deref()?.as_bytes() {
            b"\\t" | b"tab" => Some(b'\t'),
            [byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n".contains(byte) => Some(*byte),
            _ => None,
        }
    }

    pub fn encoding(&self) -> Option<&'static encoding_rs::Encoding> {
        let label = self.encoding.as_deref()?.to_lowercase().replace("latin-1", "latin1").replace("utf-8-sig", "utf-8");
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes())
    }

    /// The options that are set, and mean nothing in a file of this format.
    pub fn idle_in(&self, format: FileFormat) -> impl Iterator<Item = &'static str> {
        use FileFormat::{Csv, Parquet, Tsv, Xlsx};
        let (is_csv, is_typed) = (matches!(format, Csv | Tsv), format == Parquet);
        let options = [
            ("encoding", self.encoding.is_some(), !is_typed && format != Xlsx),
            ("delimiter", self.delimiter.is_some(), is_csv),
            ("empty_rows", self.empty_rows.is_some(), is_csv),
            ("header_row", self.header_row.is_some(), is_csv || format == Xlsx),
            ("decimal_separator", self.decimal_separator.is_some(), !is_typed),
            ("date_order", self.date_order.is_some(), !is_typed),
            ("century_start", self.century_start.is_some(), !is_typed),
            ("null_text", !self.null_text.is_empty(), !is_typed),
            ("sheet", self.sheet.is_some(), format == Xlsx),
        ];
        options.into_iter().filter(|(_, is_set, applies)| *is_set && !applies).map(|(name, ..)| name)
    }

    pub fn faults(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        if self.delimiter.is_some() && self.delimiter().is_none() {
            faults.push(Fault::new("/delimiter", "it must be one ASCII mark, such as `;`, or `tab`"));
        }
        if self.encoding.is_some() && self.encoding().is_none() {
            faults.push(Fault::new("/encoding", "this is not an encoding such as utf-8, utf-16le or windows-1252"));
        }
        faults
    }
}

/// Which side of a step must be files for an option to have any effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Source,
    Destination,
    Either,
}

impl FileOptions {
    /// These options, and the step's where they are silent.
    pub fn or(&self, step: &Self) -> Self {
        let (own, other) = (self.reading.clone(), step.reading.clone());
        let reading = FileReading {
            format: own.format.or(other.format),
            encoding: own.encoding.or(other.encoding),
            delimiter: own.delimiter.or(other.delimiter),
            header_row: own.header_row.or(other.header_row),
            decimal_separator: own.decimal_separator.or(other.decimal_separator),
            date_order: own.date_order.or(other.date_order),
            century_start: own.century_start.or(other.century_start),
            null_text: if own.null_text.is_empty() { other.null_text } else { own.null_text },
            empty_rows: own.empty_rows.or(other.empty_rows),
            sheet: own.sheet.or(other.sheet),
        };
        Self {
            reading,
            types: step.types.clone().into_iter().chain(self.types.clone()).collect(),
            on_empty: self.on_empty.or(step.on_empty),
            folder: self.folder.clone().or(step.folder.clone()),
            compression: self.compression.or(step.compression),
            spreadsheet: self.spreadsheet.or(step.spreadsheet),
        }
    }

    /// The names of the options that are set.
    pub fn given(&self) -> Vec<(String, Side)> {
        let side = |field: &str| match field {
            "format" | "delimiter" => Side::Either,
            "folder" | "compression" | "spreadsheet" => Side::Destination,
            _ => Side::Source,
        };
        let set = serde_json::json!(self);
        set.as_object().into_iter().flatten().map(|(field, _)| (field.clone(), side(field))).collect()
    }

    pub fn faults(&self) -> Vec<Fault> {
        let unknown = self.types.iter().filter_map(|(name, text)| Some((name, text.parse::<LogicalType>().err()?)));
        let unknown = unknown.map(|(name, problem)| Fault::new(child_pointer("/types", name), problem));
        unknown.chain(self.reading.faults()).collect()
    }

    /// The path of a written file, with the extensions that these options ask for.
    pub fn written_path(&self, name: &str) -> String {
        let (own, folder) = (FileName::of(name), self.folder.as_deref().map(|folder| folder.trim_end_matches('/')));
        let format = own.format.or(self.reading.format).unwrap_or(FileFormat::Csv);
        let (stem, ends) = name.split_at(own.stem.len());
        let mut path = folder.map_or(stem.to_owned(), |folder| format!("{folder}/{stem}"));
        if own.format.is_none() {
            path.push_str(&format!(".{format}"));
        }
        path.push_str(ends);
        path.push_str(match self.compression.filter(|_| own.compression.is_none() && format != FileFormat::Parquet) {
            Some(Compression::Gzip) => ".gz",
            Some(Compression::Zstd) => ".zst",
            None => "",
        });
        path.trim_start_matches("./").to_owned()
    }
}
