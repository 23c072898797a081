//! The part of JSON Schema that describes a tool's arguments. Any other keyword is an error, so
//! none is ever silently left unchecked.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use base64::Engine;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Object,
    Array,
    String,
    Integer,
    Number,
    Boolean,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Stays inside the workspace.
    Path,
    /// An http or https URL.
    Uri,
}

/// How a string stands for bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ContentEncoding {
    Base64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Schema {
    #[serde(rename = "type", default)]
    pub kind: Kind,
    title: Option<String>,
    description: Option<String>,
    pub default: Option<Value>,
    #[serde(rename = "enum")]
    choices: Option<Vec<Value>>,
    format: Option<Format>,
    pub content_encoding: Option<ContentEncoding>,
    pattern: Option<String>,
    min_length: Option<usize>,
    max_length: Option<usize>,
    minimum: Option<Number>,
    maximum: Option<Number>,
    pub items: Option<Box<Schema>>,
    min_items: Option<usize>,
    max_items: Option<usize>,
    #[serde(default)]
    pub properties: BTreeMap<String, Schema>,
    #[serde(default)]
    pub required: Vec<String>,
    /// Unlike in JSON Schema, false unless set.
    #[serde(default)]
    additional_properties: bool,
    /// Not while parsing: `run` reads the config too, and must stay quick.
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

/// Each path and URL that was found, with its argument's name. The caller checks them.
pub type Paths = Vec<(Format, String, String)>;

impl Schema {
    /// Compiles the patterns, and checks that the schema makes sense.
    pub fn prepare(&self) -> Result<(), String> {
        if let Some(pattern) = &self.pattern {
            let _ = self.compiled.set(Regex::new(pattern).map_err(|error| error.to_string())?);
        }
        if let Some(name) = self.required.iter().find(|name| !self.properties.contains_key(*name)) {
            return Err(format!("`{name}` is required, but is not among the properties"));
        }
        self.properties.values().chain(self.items.as_deref()).try_for_each(Self::prepare)?;
        let mut default = self.default.clone();
        default.iter_mut().try_for_each(|value| self.check("default", value, &mut Paths::new()))
    }

    /// As plain JSON Schema.
    pub fn to_json(&self) -> Value {
        let Ok(Value::Object(mut keywords)) = serde_json::to_value(self) else {
            return Value::Null;
        };
        keywords.retain(|name, value| {
            let of_objects = ["properties", "required", "additionalProperties"].contains(&&**name);
            !value.is_null() && (self.kind == Kind::Object || !of_objects)
        });
        for (name, schema) in &self.properties {
            keywords.get_mut("properties").into_iter().for_each(|all| all[name] = schema.to_json());
        }
        keywords.extend(self.items.iter().map(|items| ("items".into(), items.to_json())));
        keywords.into()
    }

    /// Fills in defaults. No error repeats a value.
    pub fn check(&self, name: &str, value: &mut Value, paths: &mut Paths) -> Result<(), String> {
        let must = |holds: bool, what: &dyn Fn() -> String| {
            if holds { Ok(()) } else { Err(format!("`{name}` must {}", what())) }
        };
        let count = |count: usize, least: Option<usize>, most: Option<usize>, unit: &str| {
            let (least, most) = (least.unwrap_or(0), most.unwrap_or(usize::MAX));
            must(count >= least, &|| format!("have at least {least} {unit}"))?;
            must(count <= most, &|| format!("have at most {most} {unit}"))
        };
        if let Some(choices) = &self.choices {
            must(choices.contains(value), &|| format!("be one of {}", Value::from(&choices[..])))?;
        }
        match (self.kind, value) {
            (Kind::Boolean, Value::Bool(_)) => {}
            (Kind::Integer | Kind::Number, Value::Number(number)) => {
                must(self.kind == Kind::Number || !number.is_f64(), &|| "be an integer".into())?;
                if let Some(least) = &self.minimum {
                    must(number.as_f64() >= least.as_f64(), &|| format!("be at least {least}"))?;
                }
                if let Some(most) = &self.maximum {
                    must(number.as_f64() <= most.as_f64(), &|| format!("be at most {most}"))?;
                }
            }
            (Kind::String, Value::String(text)) => {
                count(text.chars().count(), self.min_length, self.max_length, "characters")?;
                if let Some(pattern) = &self.pattern {
                    let matches = self.compiled.get().is_some_and(|regex| regex.is_match(text));
                    must(matches, &|| format!("match {pattern}"))?;
                }
                paths.extend(self.format.map(|format| (format, name.to_owned(), text.clone())));
            }
            (Kind::Array, Value::Array(items)) => {
                count(items.len(), self.min_items, self.max_items, "items")?;
                if let Some(schema) = &self.items {
                    items.iter_mut().try_for_each(|item| schema.check(name, item, paths))?;
                }
            }
            (Kind::Object, Value::Object(fields)) => {
                let known = |key: &String| self.properties.contains_key(key);
                must(self.additional_properties || fields.keys().all(known), &|| {
                    format!("have no keys but {:?}", self.properties.keys().collect::<Vec<_>>())
                })?;
                for (key, schema) in &self.properties {
                    if let Some(default) = &schema.default {
                        fields.entry(key).or_insert_with(|| default.clone());
                    }
                    match fields.get_mut(key) {
                        Some(field) => schema.check(key, field, paths)?,
                        None => must(!self.required.contains(key), &|| format!("have `{key}`"))?,
                    }
                }
            }
            (kind, _) => {
                return Err(format!("`{name}` must be of type {}", serde_json::json!(kind)));
            }
        }
        Ok(())
    }
}

/// `base64` itself breaks its output into lines.
pub fn from_base64(name: &str, text: &str) -> Result<Vec<u8>, String> {
    let digits: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let decoded = base64::engine::general_purpose::STANDARD.decode(digits);
    decoded.map_err(|_| format!("`{name}` must be base64, with padding"))
}
