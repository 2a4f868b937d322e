//! The catalog of what a definition can be made of.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::word_enum;

word_enum! {
    pub enum ComponentKind { Connector, Step }
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Component {
    pub kind: ComponentKind,
    /// The value of the `type` field.
    #[schema(example = "replicate")]
    pub name: String,
    pub description: String,
    /// The JSON Schema that requests are checked against, complete in itself.
    #[schema(value_type = Object)]
    pub schema: serde_json::Value,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ComponentFilter {
    #[serde(default)]
    pub kind: Vec<ComponentKind>,
}
