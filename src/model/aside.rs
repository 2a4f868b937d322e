//! Rows that a run sets aside for people to look at: those it rejected, and the keys that a comparison found.

use serde::{Deserialize, Serialize, Serializer};
use utoipa::{IntoParams, ToSchema};

use super::word_enum;

word_enum! {
    pub enum DifferenceKind { Missing, Extra, Different }
}

/// Values by their columns' names, in the table's order. Bytes are `\x` and hex.
#[derive(Debug, Clone, ToSchema)]
#[schema(value_type = std::collections::HashMap<String, Option<String>>)]
pub struct RowText(pub Vec<(String, Option<String>)>);

impl Serialize for RowText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(column, value)| (column, value)))
    }
}

#[derive(Debug, Clone)]
pub enum Finding {
    /// With the reason, which holds no value.
    Rejected(String),
    Differs(DifferenceKind),
}

#[derive(Debug, Clone)]
pub struct AsideRow {
    pub finding: Finding,
    pub values: RowText,
}

impl AsideRow {
    pub fn bytes(&self) -> usize {
        self.values.0.iter().map(|(column, value)| column.len() + value.as_ref().map_or(0, String::len)).sum()
    }
}

/// Where in a run a row was set aside.
#[derive(Debug, Serialize, ToSchema)]
pub struct AsidePlace {
    /// Rises within the run.
    pub number: u64,
    pub step: String,
    /// The stream's destination table.
    pub stream: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct RejectedRow {
    #[serde(flatten)]
    pub place: AsidePlace,
    #[schema(example = "column \"total\": a number would lose digits in the destination's type")]
    pub reason: String,
    pub row: RowText,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Difference {
    #[serde(flatten)]
    pub place: AsidePlace,
    pub kind: DifferenceKind,
    pub key: RowText,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RejectFilter {
    /// A step's name.
    #[serde(default)]
    pub step: Vec<String>,
    /// A stream's destination table.
    #[serde(default)]
    pub stream: Vec<String>,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DifferenceFilter {
    /// A step's name.
    #[serde(default)]
    pub step: Vec<String>,
    /// A stream's destination table.
    #[serde(default)]
    pub stream: Vec<String>,
    #[serde(default)]
    pub kind: Vec<DifferenceKind>,
}

word_enum! {
    #[derive(Default)]
    pub enum DownloadFormat { #[default] Jsonl, Csv }
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Download {
    #[serde(default)]
    #[param(inline)]
    pub format: DownloadFormat,
    /// From `POST /v1/auth/tickets`, in place of the bearer header.
    #[expect(dead_code, reason = "it is read when the request is authenticated")]
    pub ticket: Option<String>,
}
