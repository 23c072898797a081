//! Screens the tool results in a call: they are where a page or a file speaks to the model.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;

use serde_json::{Value, json};

use super::body::Body;
use crate::audit::fingerprint;
use crate::egress::lock;
use crate::egress::tally::Tally;
use crate::screen::{RuleError, Sanitizer, Settings, Trust};

const MAX_REMEMBERED: usize = 100_000;
const MAX_RECORDED_FINDINGS: usize = 20;

pub struct Screening {
    sanitizer: Sanitizer,
    blocks: bool,
    /// Every call repeats the conversation. By a result's hash: why it is blocked, if it is.
    known: Mutex<HashMap<u64, Option<String>>>,
    /// Keyed at random, so that no text can be made to pass for a known one.
    hasher: RandomState,
}

impl Screening {
    pub fn new(settings: &Settings, blocks: bool) -> Result<Self, RuleError> {
        let sanitizer = Sanitizer::new(settings)?;
        Ok(Self { sanitizer, blocks, known: Mutex::default(), hasher: RandomState::new() })
    }

    /// Records each new result that has findings. Returns why the call must be refused, if it must.
    pub fn check(&self, tally: &Tally, body: &Body<'_>) -> Option<String> {
        let mut objection = None;
        for text in body.conversation().into_iter().flat_map(tool_results) {
            let hash = self.hasher.hash_one(&text);
            let known = lock(&self.known).get(&hash).cloned();
            let problem = known.unwrap_or_else(|| self.scan(tally, &text));
            let mut known = lock(&self.known);
            if known.len() < MAX_REMEMBERED {
                known.insert(hash, problem.clone());
            }
            objection = objection.or(problem);
        }
        objection.filter(|_| self.blocks)
    }

    fn scan(&self, tally: &Tally, text: &str) -> Option<String> {
        let (problem, mut details) = match self.sanitizer.scan(text, Trust::Standard) {
            Ok(verdict) if verdict.findings.is_empty() => return None,
            Ok(mut verdict) => {
                verdict.findings.truncate(MAX_RECORDED_FINDINGS);
                let kind = &verdict.findings[0].category;
                let problem = format!("a tool result looks like a prompt injection ({kind})");
                (verdict.blocked.then_some(problem), json!(verdict))
            }
            Err(error) => (Some(error.to_string()), json!({"error": error.to_string()})),
        };
        details["blocked"] = (self.blocks && problem.is_some()).into();
        details["text"] = fingerprint(text.as_bytes());
        tally.flagged(details, problem.is_some());
        problem
    }
}

/// The text of each tool result in one item of a conversation, in any dialect.
pub(super) fn tool_results(item: &str) -> Vec<String> {
    // Half a surrogate pair, or very deep nesting, must not hide a result.
    let Ok(item) = serde_json::from_str::<Value>(item) else { return vec![item.to_owned()] };
    let parts = ["content", "parts"].into_iter().filter_map(|field| item[field].as_array());
    let results = [&item].into_iter().chain(parts.flatten()).filter_map(|part| {
        match (part["type"].as_str(), part["role"].as_str()) {
            (Some(kind), _) if kind.ends_with("_call_output") => part.get("output"),
            (Some("function_result"), _) => part.get("result"),
            _ if part.get("toolResult").is_some() => part["toolResult"].get("content"),
            (Some("tool_result"), _) | (_, Some("tool" | "function")) => part.get("content"),
            _ => part.get("functionResponse").or(part.get("function_response"))?.get("response"),
        }
    });
    results.map(|result| strings(result).join("\n")).collect()
}

fn strings(value: &Value) -> Vec<&str> {
    let is_media = |kind| matches!(kind, "image" | "image_url" | "input_image" | "base64");
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(_) if value["type"].as_str().is_some_and(is_media) => Vec::new(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) => Vec::new(),
    }
}
