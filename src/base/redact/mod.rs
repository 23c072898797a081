//! The one redaction, for the chain, logs, reports and errors.
//!
//! It runs on the launch path, so it compiles nothing. A secret is known by its value, its shape or
//! its name, never by looking random: digests, ids and paths are what an audit record is made of.

mod commands;
mod named;
pub mod shapes;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use serde_json::Value;

use self::shapes::{is_word, run_end};

pub const REDACTED: &str = "[REDACTED]";

/// A shorter value, such as the dummy key of a local model, is hidden only as a whole word.
const DISTINCTIVE_BYTES: usize = 8;

static REGISTERED: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Hides `secret` from now on, in this process: as it is, and as JSON or a URL would spell it.
pub fn register(secret: &str) {
    let secret = secret.trim();
    if secret.is_empty() {
        return;
    }
    let mut registered = REGISTERED.write().unwrap_or_else(PoisonError::into_inner);
    for spelling in spellings(secret) {
        if !registered.contains(&spelling) {
            registered.push(spelling);
        }
    }
}

/// As it is, in a JSON string, and in a URL.
pub fn spellings(secret: &str) -> [String; 3] {
    let quoted = Value::from(secret).to_string();
    let in_url = secret.bytes().map(|byte| {
        if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    });
    [secret.to_owned(), quoted[1..quoted.len() - 1].to_owned(), in_url.collect()]
}

/// The same for a variable's value, if its name says that it is a secret.
pub fn register_variable(name: &str, value: &str) {
    if named::Kind::of(name).is_some() && named::could_be_secret(value) {
        register(value);
    }
}

/// Drops all that was registered.
pub fn forget() {
    REGISTERED.write().unwrap_or_else(PoisonError::into_inner).clear();
}

/// `text` with each secret replaced by [`REDACTED`].
pub fn text(text: &str) -> Cow<'_, str> {
    Secrets::of(text).hidden_in(0..text.len())
}

/// Where the secrets are that their value or shape gives away, whatever stands around them.
pub fn keys(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    find_registered(text, &mut spans);
    shapes::find(text, &mut spans);
    spans
}

/// Where the passwords are that programs take by a flag, in order.
pub fn passwords_in_commands(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    commands::find(text, &mut spans);
    spans
}

/// Where a text's secrets are. An excerpt needs this, as it may cut a secret from its name.
pub struct Secrets<'a> {
    text: &'a str,
    spans: Vec<Range<usize>>,
}

impl<'a> Secrets<'a> {
    pub fn of(text: &'a str) -> Self {
        let mut spans = keys(text);
        named::find(text, &mut spans);
        commands::find(text, &mut spans);
        spans.sort_unstable_by_key(|secret| secret.start);
        Self { text, spans }
    }

    /// In the order of their starts. They may overlap.
    pub fn spans(&self) -> &[Range<usize>] {
        &self.spans
    }

    /// That part of the text, redacted.
    pub fn hidden_in(&self, part: Range<usize>) -> Cow<'a, str> {
        let mut clean = String::new();
        let mut done = part.start;
        for secret in self.spans.iter().filter(|s| s.start < part.end && part.start < s.end) {
            if secret.start >= done || clean.is_empty() {
                clean.push_str(&self.text[done..secret.start.max(done)]);
                clean.push_str(REDACTED);
            }
            done = secret.end.clamp(done, part.end);
        }
        let rest = &self.text[done..part.end];
        if clean.is_empty() { Cow::Borrowed(rest) } else { Cow::Owned(clean + rest) }
    }
}

/// Redacts every string and key, the values of fields such as `password`, and in a list the
/// argument after a flag such as `--token`, or after `-p` where the program takes a password so.
pub fn json(value: &mut Value) {
    match value {
        Value::String(string) => {
            if let Cow::Owned(clean) = text(string) {
                *string = clean;
            }
        }
        Value::Array(items) => {
            let mut line = commands::CommandLine::default();
            for item in items.iter_mut() {
                match item {
                    Value::String(word) => {
                        if let Some(secret) = line.next(word) {
                            word.replace_range(secret, REDACTED);
                        }
                    }
                    // An argument that is stored as its hash still takes its flag's turn.
                    _ => _ = line.next(""),
                }
            }
            for index in (0..items.len()).rev() {
                if let [.., Value::String(flag), Value::String(argument)] = &mut items[..=index]
                    && let Some(secret) = named::in_argument(flag, argument)
                {
                    argument.replace_range(secret, REDACTED);
                }
                json(&mut items[index]);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields.iter_mut() {
                if let Some(kind) = named::Kind::of(name) {
                    hide_field(field, kind);
                }
                json(field);
            }
            if fields.keys().any(|name| matches!(text(name), Cow::Owned(_))) {
                for (mut name, field) in std::mem::take(fields) {
                    name = text(&name).into_owned();
                    // Two secrets as keys must not become one field.
                    if fields.contains_key(&name) {
                        name = format!("{name} {}", fields.len());
                    }
                    fields.insert(name, field);
                }
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn hide_field(field: &mut Value, kind: named::Kind) {
    match field {
        Value::String(string) if named::could_be_secret(string) => *field = REDACTED.into(),
        Value::Number(_) if kind == named::Kind::Password => *field = REDACTED.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| hide_field(item, kind)),
        Value::Object(fields) => {
            fields.get_mut("value").into_iter().for_each(|value| hide_field(value, kind));
        }
        _ => {}
    }
}

fn find_registered(text: &str, secrets: &mut Vec<Range<usize>>) {
    for secret in REGISTERED.read().unwrap_or_else(PoisonError::into_inner).iter() {
        for (start, _) in text.match_indices(secret.as_str()) {
            let end = start + secret.len();
            let inside_word = text[..start].ends_with(char::is_alphanumeric)
                || text[end..].starts_with(char::is_alphanumeric);
            if secret.len() >= DISTINCTIVE_BYTES || !inside_word {
                secrets.push(start..end);
            }
        }
    }
}
