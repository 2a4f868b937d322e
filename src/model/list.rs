//! What every list takes and answers.

use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{ObjectBuilder, Required, Type};
use utoipa::{IntoParams, ToSchema};

use super::{Word, word_enum};

const DEFAULT_LIMIT: u32 = 50;
const MAX_LIMIT: u32 = 1000;

#[derive(Debug, Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Send it as `cursor` for the next page. Null on the last one.
    #[schema(required)]
    pub next_cursor: Option<String>,
    /// How many items match in all. Present with `total=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u64>,
}

/// What a list can be ordered by.
pub trait SortKey: Word {
    const DEFAULT: Sort<Self>;
}

#[derive(Debug, Clone, Copy)]
pub struct Sort<K> {
    pub key: K,
    pub descending: bool,
}

impl<K: SortKey> std::fmt::Display for Sort<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", if self.descending { "-" } else { "" }, self.key)
    }
}

impl<'de, K: SortKey> Deserialize<'de> for Sort<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let key = text.trim_start_matches('-').parse().map_err(|_| de::Error::custom("unknown sort key"))?;
        Ok(Self { key, descending: text.starts_with('-') })
    }
}

#[derive(Debug, Deserialize)]
#[serde(bound = "K: SortKey")]
pub struct ListQuery<K> {
    limit: Option<u32>,
    sort: Option<Sort<K>>,
    pub cursor: Option<String>,
    pub search: Option<String>,
    #[serde(default)]
    pub total: bool,
}

impl<K: SortKey> ListQuery<K> {
    /// For going through a whole list.
    pub fn page_after(cursor: Option<String>, limit: u32) -> Self {
        Self { limit: Some(limit), sort: None, cursor, search: None, total: false }
    }

    pub fn matching(self, search: Option<String>, sort: Option<Sort<K>>) -> Self {
        Self { search, sort, ..self }
    }

    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT) as usize
    }

    pub fn sort(&self) -> Sort<K> {
        self.sort.unwrap_or(K::DEFAULT)
    }
}

impl<K: SortKey> IntoParams for ListQuery<K> {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let of_type = |kind: Type| ObjectBuilder::new().schema_type(kind);
        let orders = K::VARIANTS.iter().flat_map(|key| [key.to_string(), format!("-{key}")]);
        let limit =
            of_type(Type::Integer).minimum(Some(1)).maximum(Some(MAX_LIMIT)).default(Some(DEFAULT_LIMIT.into()));
        let sort = of_type(Type::String).enum_values(Some(orders)).default(Some(K::DEFAULT.to_string().into()));
        [
            ("limit", "The most items on a page.", limit),
            ("cursor", "The `next_cursor` of the page before.", of_type(Type::String)),
            ("search", "Keeps the items whose name holds this text, in any case.", of_type(Type::String)),
            ("sort", "The order. A leading `-` reverses it.", sort),
            ("total", "Whether to count all matching items.", of_type(Type::Boolean)),
        ]
        .into_iter()
        .map(|(name, description, schema)| {
            ParameterBuilder::new()
                .name(name)
                .parameter_in(ParameterIn::Query)
                .required(Required::False)
                .description(Some(description))
                .schema(Some(schema))
                .build()
        })
        .collect()
    }
}

/// The filter of a list that has none.
#[derive(Debug, Deserialize)]
pub struct NoFilter {}

impl IntoParams for NoFilter {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        Vec::new()
    }
}

word_enum! {
    pub enum NameSort { Name, CreatedAt }
}

impl SortKey for NameSort {
    const DEFAULT: Sort<Self> = Sort { key: Self::Name, descending: false };
}

word_enum! {
    pub enum NewestFirst { CreatedAt }
}

impl SortKey for NewestFirst {
    const DEFAULT: Sort<Self> = Sort { key: Self::CreatedAt, descending: true };
}
