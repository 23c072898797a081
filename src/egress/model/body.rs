//! The JSON body of a model call or of its reply.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

/// Only the top level is parsed, so the conversation passes byte for byte.
pub struct Body<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Body<'a> {
    pub fn parse(bytes: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes).map(Self)
    }

    pub fn get<T: DeserializeOwned>(&self, field: &str) -> Option<T> {
        serde_json::from_str(self.0.get(field)?.get()).ok()
    }

    pub fn object(&self, field: &str) -> Option<Self> {
        Self::parse(self.0.get(field)?.get().as_bytes()).ok()
    }

    /// Lenient servers take `1` or `"true"` for true, so all but a plain no counts as yes.
    pub fn is_on(&self, field: &str) -> bool {
        self.0.get(field).is_some_and(|value| !matches!(value.get(), "false" | "null"))
    }

    pub fn is_streamed(&self, path: &str) -> bool {
        self.0.get("stream").is_some_and(|value| value.get() == "true")
            || [":stream", "-stream"].iter().any(|verb| path.contains(verb))
    }

    /// The service behind a Google login takes Gemini's usual body in this field.
    pub fn wrapped(&self) -> Option<Self> {
        self.object("request")
    }

    /// The JSON text of each item in the conversation.
    pub fn conversation(&self) -> Vec<&'a str> {
        let inner = self.wrapped().and_then(|inner| inner.0.get("contents").copied());
        let fields =
            ["input", "messages", "contents", "items"].map(|field| self.0.get(field).copied());
        let items =
            |all: &'a RawValue| serde_json::from_str(all.get()).unwrap_or_else(|_| vec![all]);
        fields.into_iter().chain([inner]).flatten().flat_map(items).map(RawValue::get).collect()
    }

    /// Such a call returns at once, and spends its tokens where no meter sees them.
    pub fn runs_in_background(&self) -> bool {
        self.is_on("background")
    }

    /// The body to send. It is written afresh, so a field given twice means the same upstream as
    /// it did here.
    pub fn metered(&self, asks_for_usage: bool) -> serde_json::Result<Bytes> {
        let mut fields = self.0.clone();
        let with_usage;
        if asks_for_usage && self.is_on("stream") {
            let mut options: Map<String, Value> = self.get("stream_options").unwrap_or_default();
            options.insert("include_usage".to_owned(), true.into());
            with_usage = to_raw_value(&options)?;
            fields.insert("stream_options".to_owned(), &with_usage);
        }
        serde_json::to_vec(&fields).map(Bytes::from)
    }
}

/// The `model` field of a `multipart/form-data` body, if it has exactly one.
pub fn model_in_form(content_type: &str, form: &[u8]) -> Option<String> {
    let boundary = content_type.split_once("boundary=")?.1.split(';').next()?.trim_matches('"');
    let boundary = format!("--{boundary}");
    let mut values = form.split_str(&boundary).filter_map(|part| {
        let (headers, value) = part.split_once_str("\r\n\r\n")?;
        let mut words = headers.fields_with(|c| c == ';' || c.is_whitespace());
        words.any(|word| word == b"name=\"model\"" || word == b"name=model").then_some(value)
    });
    let model = values.next().filter(|_| values.next().is_none())?;
    Some(model.trim_ascii().to_str().ok()?.to_owned())
}
