//! Turns utoipa's `allOf` compositions into plain objects.
//!
//! A part of an `allOf` can't be closed without rejecting the fields of the other parts. So each composition
//! becomes one object, or one named object for each `type`, and then those that requests use are closed.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{entries, resolve};

pub const PREFIX: &str = "#/components/schemas/";

pub fn finish(document: &mut Value) {
    let generated = document.clone();
    let mut schemas = Map::new();
    for (name, schema) in generated["components"]["schemas"].as_object().into_iter().flatten() {
        let mut merged = refer_to_items(&generated, schema);
        if schema.get("allOf").is_some() || is_tagged(schema) {
            merged = name_variants(name, alternatives(&generated, schema), &mut schemas);
            if let Some(description) = schema.get("description") {
                merged["description"] = description.clone();
            }
        }
        schemas.insert(name.clone(), merged);
    }

    let mut requested = BTreeSet::new();
    for (_, item) in entries(&mut document["paths"]) {
        entries(item)
            .for_each(|(_, operation)| collect_references(&operation["requestBody"], &schemas, &mut requested));
    }
    let mut used = BTreeSet::new();
    collect_references(&document["paths"], &schemas, &mut used);
    schemas.retain(|name, _| used.contains(name));
    for (_, schema) in
        schemas.iter_mut().filter(|(name, schema)| requested.contains(*name) && schema["type"] == "object")
    {
        schema["additionalProperties"] = false.into();
        if schema.get("properties").is_none() {
            schema["properties"] = json!({});
        }
    }
    schemas.sort_keys();
    document["components"]["schemas"] = schemas.into();
}

fn is_tagged(schema: &Value) -> bool {
    schema["oneOf"]
        .as_array()
        .is_some_and(|choices| choices.iter().all(|choice| choice["properties"]["type"]["enum"].is_array()))
}

/// A page repeats its item's schema in full. A reference gives clients one type for both.
fn refer_to_items(document: &Value, schema: &Value) -> Value {
    let mut schema = schema.clone();
    if let Some(item) = schema.pointer_mut("/properties/items/items") {
        let named =
            document["components"]["schemas"].as_object().into_iter().flatten().find(|(_, named)| *named == item);
        if let Some((name, _)) = named {
            *item = json!({"$ref": format!("{PREFIX}{name}")});
        }
    }
    schema
}

/// The plain objects of which a value of this schema is exactly one.
fn alternatives(document: &Value, schema: &Value) -> Vec<Value> {
    let schema = resolve(document, schema);
    if let Some(choices) = schema["oneOf"].as_array() {
        return choices.iter().flat_map(|choice| alternatives(document, choice)).collect();
    }
    let Some(parts) = schema["allOf"].as_array() else { return vec![schema.clone()] };
    let mut start = json!({"type": "object", "required": [], "properties": {}});
    // A variant is described by its own words, or else by those of the type that it holds.
    let has_tag = parts.iter().any(|part| part["properties"]["type"]["enum"].is_array());
    let words = [schema]
        .into_iter()
        .chain(parts.iter().map(|part| resolve(document, part)))
        .find_map(|own| own.get("description"));
    if let Some(words) = words.filter(|_| has_tag) {
        start["description"] = words.clone();
    }
    parts.iter().fold(vec![start], |so_far, part| {
        let choices = alternatives(document, part);
        so_far.iter().flat_map(|one| choices.iter().map(|other| union(one, other))).collect()
    })
}

fn union(one: &Value, other: &Value) -> Value {
    let mut both = one.clone();
    for (name, property) in other["properties"].as_object().into_iter().flatten() {
        both["properties"][name] = property.clone();
    }
    if let Some(words) = other.get("description").filter(|_| other["properties"]["type"]["enum"].is_array()) {
        both["description"] = words.clone();
    }
    both["required"] = [one, other].iter().filter_map(|part| part["required"].as_array()).flatten().cloned().collect();
    both
}

fn name_variants(name: &str, mut variants: Vec<Value>, schemas: &mut Map<String, Value>) -> Value {
    let tag = |variant: &Value| variant["properties"]["type"]["enum"][0].as_str().map(str::to_owned);
    let Some(tags) = variants.iter().map(tag).collect::<Option<Vec<_>>>() else { return variants.remove(0) };
    let mut mapping = Map::new();
    for (tag, variant) in tags.into_iter().zip(variants) {
        let words: String = tag.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect();
        mapping.insert(tag, format!("{PREFIX}{name}{words}").into());
        schemas.insert(format!("{name}{words}"), variant);
    }
    let choices: Vec<_> = mapping.values().map(|reference| json!({"$ref": reference})).collect();
    json!({"oneOf": choices, "discriminator": {"propertyName": "type", "mapping": mapping}})
}

pub fn collect_references(value: &Value, schemas: &Map<String, Value>, found: &mut BTreeSet<String>) {
    match value {
        Value::String(text) => {
            if let Some((name, schema)) = text.strip_prefix(PREFIX).and_then(|name| schemas.get_key_value(name))
                && found.insert(name.clone())
            {
                collect_references(schema, schemas, found);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| collect_references(item, schemas, found)),
        Value::Object(fields) => fields.values().for_each(|field| collect_references(field, schemas, found)),
        _ => {}
    }
}
