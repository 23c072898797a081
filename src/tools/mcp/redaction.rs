//! Keys in what a server gives a model to read. They are hidden as in a gateway tool's output.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::message::{self, Message};
use super::relay::Relay;
use crate::config::tools::Tier;
use crate::policy::Policy;
use crate::tools::{Refusal, gather_text, output};

/// The rest is the protocol's: a cursor or a `requestState` may well be a signed token, and must
/// come back as it went.
const CONTENT: [&str; 8] = [
    "/result/content",
    "/result/structuredContent",
    "/result/contents",
    "/result/messages",
    "/error",
    "/params/data",
    "/params/message",
    "/params/messages",
];

/// The values of the server's own secret variables. A short one, as in `USE_TOKEN=1`, is a setting.
pub fn secrets_of(policy: &Policy) -> Vec<String> {
    let variables = policy.environment.iter();
    let variables = variables.filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    let secrets = variables.filter(|(name, value)| {
        value.len() >= output::MIN_SECRET_BYTES && output::is_secret(name, value)
    });
    secrets.map(|(_, value)| value.to_owned()).collect()
}

impl Relay {
    /// Gives the number of keys that were hidden. With none, the line stays as it was written.
    pub fn redact(&self, message: &mut Message) -> usize {
        if !self.options.redact {
            return 0;
        }
        let hide = |part| message.body.pointer_mut(part).map_or(0, |it| hide(it, &self.secrets));
        let count = CONTENT.into_iter().map(hide).sum();
        if count > 0 {
            message.line = message::line(&message.body);
        }
        count
    }

    /// A file that was read, edited and written back must not lose its keys.
    pub fn check_unredacted(&self, tier: Tier, arguments: &Value) -> Result<(), Refusal> {
        if !self.options.redact || tier == Tier::Read {
            return Ok(());
        }
        let mut text = String::new();
        gather_text(arguments, &mut text);
        output::refuse_marker(text.as_bytes(), "pass --no-redact for the server that read it")
    }
}

fn hide(value: &mut Value, own: &[String]) -> usize {
    match value {
        Value::String(text) => {
            let mut bytes = std::mem::take(text).into_bytes();
            let count = output::redact(&mut bytes, own);
            *text = String::from_utf8(bytes).expect("whole characters were replaced, with ASCII");
            count
        }
        Value::Array(items) => items.iter_mut().map(|item| hide(item, own)).sum(),
        Value::Object(fields) => {
            let has_type = fields.contains_key("mimeType");
            let in_field = |(key, field): (&String, &mut Value)| match key.as_str() {
                "blob" => hide_in_file(field, own),
                "data" if has_type => hide_in_file(field, own),
                _ => hide(field, own),
            };
            fields.iter_mut().map(in_field).sum()
        }
        _ => 0,
    }
}

/// Only a text file is changed. Base64 can spell a key by chance, and a marker would break a picture.
fn hide_in_file(field: &mut Value, own: &[String]) -> usize {
    let Some(mut bytes) = field.as_str().and_then(|encoded| STANDARD.decode(encoded).ok()) else {
        return hide(field, own);
    };
    let count = if str::from_utf8(&bytes).is_ok() { output::redact(&mut bytes, own) } else { 0 };
    if count > 0 {
        *field = STANDARD.encode(bytes).into();
    }
    count
}
