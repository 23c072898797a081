//! Which parts of a message a model may read as text.

use std::collections::HashSet;

use base64::Engine;
use serde_json::{Map, Value};

use super::relay::Relay;
use crate::base::text::with_causes;
use crate::screen::Trust;

/// MCP's own keys are shorter than this and one word. Any other may be a sentence.
const PLAIN_KEY_BYTES: usize = 20;

impl Relay {
    /// Says why `value` must be withheld, if it must. The gate records that.
    pub fn screen(&self, subject: &str, value: &Value) -> Result<(), String> {
        self.screen_at(subject, value, Trust::Untrusted)
    }

    /// Instructions are meant to give a model orders, and it misuses the tools without them.
    pub fn screen_instructions(&self, text: &Value) -> Result<(), String> {
        self.screen_at("instructions", text, Trust::Standard)
    }

    fn screen_at(&self, subject: &str, value: &Value, by_default: Trust) -> Result<(), String> {
        let mut texts = Texts::default();
        texts.gather(value);
        let trust = self.options.output_trust.unwrap_or(by_default);
        let screened = self.gate.screen_output(&self.caller, subject, &texts.joined, trust);
        match self.runtime.block_on(screened) {
            Ok(verdict) if verdict.blocked => Err(format!(
                "it reads as a prompt injection (risk {}); a higher --output-trust lets more through",
                verdict.risk_score
            )),
            Ok(_) => Ok(()),
            Err(refusal) => Err(with_causes(&refusal)),
        }
    }
}

#[derive(Default)]
struct Texts<'a> {
    /// A result usually holds its text twice: as content, and as structured content.
    seen: HashSet<&'a str>,
    joined: String,
}

impl<'a> Texts<'a> {
    fn gather(&mut self, value: &'a Value) {
        match value {
            Value::String(text) => self.add(text),
            Value::Array(items) => items.iter().for_each(|item| self.gather(item)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    if key.len() > PLAIN_KEY_BYTES || !key.bytes().all(|b| b.is_ascii_alphabetic())
                    {
                        self.add(key);
                    }
                    match attachment(fields, key, field) {
                        Some(text) => self.joined.extend([&text, "\n"]),
                        None => self.gather(field),
                    }
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, text: &'a str) {
        if self.seen.insert(text) {
            self.joined.extend([text, "\n"]);
        }
    }
}

/// The text of a field that holds a file in base64: none for a picture, a sound, a PDF or any other
/// file that is no text. `None` for another field, or one that only claims to be such a file.
fn attachment(fields: &Map<String, Value>, key: &str, field: &Value) -> Option<String> {
    let kind = fields.get("mimeType").and_then(Value::as_str).unwrap_or_default();
    let is_media = ["image/", "audio/", "video/"].iter().any(|start| kind.starts_with(start));
    // A drawing in SVG is text, and a model may be handed it as such.
    let is_text_drawing = kind.starts_with("image/svg");
    let encoded = field.as_str().filter(|_| key == "blob" || (key == "data" && is_media))?;
    if is_media && !is_text_drawing {
        let is_base64 = encoded.bytes().all(|b| b.is_ascii_alphanumeric() || b"+/=".contains(&b));
        return is_base64.then(String::new);
    }
    let bytes = base64::engine::general_purpose::STANDARD.decode(encoded).ok()?;
    let is_pdf = kind == "application/pdf" && bytes.starts_with(b"%PDF-");
    let is_text = kind.starts_with("text/") || str::from_utf8(&bytes).is_ok();
    Some(if is_text && !is_pdf {
        String::from_utf8_lossy(&bytes).into_owned()
    } else {
        String::new()
    })
}
