//! The catalog of components, cut from the schemas that requests are checked against.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::schemas::{PREFIX, collect_references};
use super::{document, resolve};
use crate::model::component::{Component, ComponentKind};

static COMPONENTS: LazyLock<Vec<Component>> = LazyLock::new(|| {
    let families = [(ComponentKind::Connector, "NewConnection"), (ComponentKind::Step, "Step")];
    let variants = |(kind, family): (ComponentKind, &str)| {
        let mapping = document()["components"]["schemas"][family]["discriminator"]["mapping"].as_object();
        mapping.into_iter().flatten().map(move |(name, reference)| component(kind, name, reference))
    };
    families.into_iter().flat_map(variants).collect()
});

pub fn components() -> &'static [Component] {
    &COMPONENTS
}

fn component(kind: ComponentKind, name: &str, reference: &Value) -> Component {
    let (mut schema, mut used) = (resolve(document(), &json!({"$ref": reference})).clone(), BTreeSet::new());
    let all = document()["components"]["schemas"].as_object().cloned().unwrap_or_default();
    collect_references(&schema, &all, &mut used);
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["$defs"] = all.into_iter().filter(|(name, _)| used.contains(name)).collect::<Map<_, _>>().into();
    let description = schema["description"].as_str().unwrap_or_default().to_owned();
    let schema = serde_json::from_str(&schema.to_string().replace(PREFIX, "#/$defs/")).unwrap_or_default();
    Component { kind, name: name.to_owned(), description, schema }
}
