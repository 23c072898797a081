//! An event's details on one line. The page shows this text, and a search looks in it.

use serde_json::{Map, Value};

pub const MAX_BYTES: usize = 300;
/// What a line puts around the stored text.
const PUNCTUATION: &str = "=:,{}[]()\"\\…";
const MAX_WORDS: usize = 16;

pub fn of(details: &Value) -> String {
    let Value::Object(fields) = details else { return inline(details) };
    let told = fields.iter().filter_map(|(name, value)| {
        let value = inline(value);
        let is_id = ["run", "request", "tokenId", "call", "for"].contains(&name.as_str());
        let is_empty = ["", "null", "false", "[]", "{}"].contains(&value.as_str());
        (!is_id && !is_empty).then(|| format!("{name}={value}"))
    });
    Vec::from_iter(told).join("  ")
}

pub fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Object(fields) => fingerprint(fields).unwrap_or_else(|| {
            let fields = fields.iter().map(|(name, field)| format!("{name}: {}", inline(field)));
            format!("{{{}}}", Vec::from_iter(fields).join(", "))
        }),
        other => other.to_string(),
    }
}

/// Only what has just the form of [`crate::audit::fingerprint`].
fn fingerprint(fields: &Map<String, Value>) -> Option<String> {
    let kind = if fields.contains_key("hmac") { "hmac" } else { "sha256" };
    let (length, hash) = (fields.get("length")?.as_u64()?, fields.get(kind)?.as_str()?);
    let is_one = fields.len() == 2 && hash.len() == 64 && hex::decode(hash).is_ok();
    is_one.then(|| format!("(length {length}, {kind} {}…)", &hash[..8]))
}

/// The parts of a shown text that are spelled the same in the stored event, longest first.
pub fn stored_words(shown: &str) -> Vec<String> {
    let mut parts = shown.split(r"\u{");
    let first = parts.next();
    let unescaped = parts.map(|part| part.split_once('}').map_or("", |(_, rest)| rest));
    let is_gap = |character: char| character.is_whitespace() || PUNCTUATION.contains(character);
    let words = first.into_iter().chain(unescaped).flat_map(|part| part.split(is_gap));
    let mut words = Vec::from_iter(words.filter(|word| !word.is_empty()).map(str::to_owned));
    words.sort_by_key(|word| std::cmp::Reverse(word.len()));
    words.truncate(MAX_WORDS);
    words
}
