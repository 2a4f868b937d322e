//! Checks a request against its schema in the contract, and words every fault.
//!
//! Serde would stop at the first fault, and lose its place inside a tagged enum.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use chrono::{DateTime, Datelike};
use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{ValidationError, Validator};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use utoipa::openapi::path::Parameter;

use super::contract::{self, resolve};
use crate::model::fault::{Fault, child_pointer};
use crate::model::name::{NAME_RULE, is_email, is_name};
use crate::service::{Error, Result};

const MAX_FAULTS: usize = 1000;
const MAX_FILTER_VALUES: usize = 100;

static SHAPES: LazyLock<Mutex<HashMap<TypeId, Arc<Shape>>>> = LazyLock::new(Mutex::default);

pub struct Shape {
    schema: Value,
    validator: Validator,
}

impl Shape {
    pub fn of_body<T: ToSchema + 'static>() -> Result<Arc<Self>> {
        Self::cached::<T>(|| json!({"$ref": format!("#/components/schemas/{}", T::name())}))
    }

    pub fn of_query<T: 'static>(parameters: impl FnOnce() -> Vec<Parameter>) -> Result<Arc<Self>> {
        Self::cached::<T>(|| {
            let fields: Map<_, _> =
                parameters().into_iter().map(|parameter| (parameter.name, json!(parameter.schema))).collect();
            json!({"properties": fields, "additionalProperties": false})
        })
    }

    fn cached<T: 'static>(schema: impl FnOnce() -> Value) -> Result<Arc<Self>> {
        let mut shapes = SHAPES.lock();
        if let Some(shape) = shapes.get(&TypeId::of::<T>()) {
            return Ok(shape.clone());
        }
        let schema = schema();
        let mut whole = schema.clone();
        whole["components"] = contract::document()["components"].clone();
        let options = jsonschema::options()
            .should_validate_formats(true)
            .with_format("name", is_name)
            .with_format("date-time", is_time)
            .with_format("email", is_email);
        let validator = options.build(&whole).map_err(|error| Error::Internal(error.to_string()))?;
        Ok(shapes.entry(TypeId::of::<T>()).or_insert(Arc::new(Self { schema, validator })).clone())
    }

    pub fn faults(&self, value: &Value) -> Vec<Fault> {
        let mut faults = Vec::new();
        self.validator.iter_errors(value).take(MAX_FAULTS).for_each(|error| explain(&error, &mut faults));
        find_nul(value, "", &mut faults);
        faults.truncate(MAX_FAULTS);
        faults
    }

    /// The query as an object. A filter may be repeated or, where its values can hold no comma, be a list with commas.
    pub fn read_query(&self, query: &str) -> Result<Value> {
        let (mut values, mut faults) = (json!({}), Vec::new());
        for (name, text) in url::form_urlencoded::parse(query.as_bytes()) {
            let (schema, value) = (&self.schema["properties"][&*name], &mut values[&*name]);
            if schema["type"] == "array" {
                let item = resolve(contract::document(), &schema["items"]);
                let splits = item.get("enum").or(item.get("format")).is_some();
                let mut items = value.as_array().cloned().unwrap_or_default();
                items.extend(text.split(|c| splits && c == ',').map(Value::from));
                if items.len() > MAX_FILTER_VALUES {
                    return Err(Fault::new(
                        child_pointer("", &name),
                        format!("a filter takes {MAX_FILTER_VALUES} values at most"),
                    )
                    .into());
                }
                *value = items.into();
            } else if !value.is_null() {
                faults.push(Fault::new(child_pointer("", &name), "this parameter is given twice"));
            } else {
                let typed = (schema["type"] != "string").then(|| text.to_ascii_lowercase().parse().ok()).flatten();
                *value = typed.unwrap_or_else(|| text.into());
            }
        }
        faults.extend(self.faults(&values));
        if faults.is_empty() { Ok(values) } else { Err(Error::Invalid(faults)) }
    }
}

/// The wording never repeats a value, which may be a secret.
fn explain(error: &ValidationError<'_>, faults: &mut Vec<Fault>) {
    let pointer = error.instance_path().as_str();
    match error.kind() {
        Kind::OneOfNotValid { context } => explain_choice(pointer, context, faults),
        Kind::Required { property } => {
            faults.push(Fault::new(
                child_pointer(pointer, property.as_str().unwrap_or_default()),
                "this field is required",
            ));
        }
        Kind::AdditionalProperties { unexpected } => {
            faults.extend(unexpected.iter().map(|field| Fault::new(child_pointer(pointer, field), "unknown field")));
        }
        Kind::Enum { options } => faults.push(one_of(pointer, [options.as_ref()])),
        Kind::Format { format } if format == "name" => faults.push(Fault::new(pointer, NAME_RULE)),
        _ => faults.push(Fault::new(pointer, error.masked_with("the value").to_string())),
    }
}

/// It must also be one in UTC, in which it is given back.
fn is_time(text: &str) -> bool {
    DateTime::parse_from_rfc3339(text).is_ok_and(|time| (0..=9999).contains(&time.to_utc().year()))
}

/// Reports the faults of the alternative that the caller meant, going by the value's JSON type and its `type` field.
fn explain_choice(pointer: &str, alternatives: &[Vec<ValidationError<'static>>], faults: &mut Vec<Fault>) {
    let tag = child_pointer(pointer, "type");
    let wrong_kind = |error: &ValidationError<'_>| {
        error.instance_path().as_str() == pointer && matches!(error.kind(), Kind::Type { .. })
    };
    let tags_wanted = |errors: &'_ Vec<ValidationError<'static>>| {
        errors.iter().find_map(|error| match error.kind() {
            Kind::Enum { options } if error.instance_path().as_str() == tag => Some(options.clone()),
            _ => None,
        })
    };
    let of_its_kind: Vec<_> = alternatives.iter().filter(|errors| !errors.iter().any(wrong_kind)).collect();
    let meant: Vec<_> = of_its_kind.iter().filter(|errors| tags_wanted(errors).is_none()).collect();
    match (&meant[..], &of_its_kind[..]) {
        ([errors], _) => errors.iter().for_each(|error| explain(error, faults)),
        ([_, ..], _) => faults.push(Fault::new(tag, "this field is required")),
        ([], [_, ..]) => {
            let wanted: Vec<_> = alternatives.iter().filter_map(tags_wanted).collect();
            faults.push(one_of(&tag, wanted.iter().map(Arc::as_ref)));
        }
        ([], []) => {
            let is_null = |error: &&ValidationError<'_>| error.masked().to_string().ends_with("\"null\"");
            let errors = || alternatives.iter().flatten().filter(|error| !is_null(error));
            let telling = errors().find(|error| matches!(error.kind(), Kind::Enum { .. })).or_else(|| errors().next());
            telling.into_iter().for_each(|error| explain(error, faults));
        }
    }
}

fn one_of<'a>(pointer: &str, lists: impl IntoIterator<Item = &'a Value>) -> Fault {
    let options: Vec<_> = lists.into_iter().filter_map(Value::as_array).flatten().map(Value::to_string).collect();
    Fault::new(pointer, format!("the value must be one of {}", options.join(", ")))
}

/// No database keeps U+0000 in a name or in SQL, and some cut the text off there.
fn find_nul(value: &Value, pointer: &str, faults: &mut Vec<Fault>) {
    match value {
        Value::String(text) if text.contains('\0') => faults.push(Fault::new(pointer, "text can't hold U+0000")),
        Value::Array(items) => {
            items.iter().zip(0..).for_each(|(item, place)| find_nul(item, &format!("{pointer}/{place}"), faults))
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| find_nul(field, &child_pointer(pointer, name), faults))
        }
        _ => {}
    }
}
