//! An event on its way into the chain. Secrets and prompts stop here.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use hmac::Mac;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::head::{Key, mac};
use crate::base::redact;
use crate::screen::Trust;

/// Keeps the longest command line that a kernel allows inside the size limit of an event.
const MAX_ARGUMENT_BYTES: usize = 256 << 10;
/// What the fingerprint of an argument, or its quotes, may add.
const ARGUMENT_OVERHEAD: usize = 32;

static ORIGIN: OnceLock<Value> = OnceLock::new();

/// In a process that supervises one run for the gateway: the run's events say whom it is for.
pub fn set_origin(origin: Value) {
    let _ = ORIGIN.set(origin);
}

/// The chain adds the id, the time and the hashes.
#[derive(Clone, Debug)]
pub struct Event {
    pub(super) action: String,
    pub(super) actor: String,
    pub(super) trust: Trust,
    pub(super) details: Value,
}

impl Event {
    pub fn new(action: &str, actor: &str, trust: Trust, mut details: Value) -> Self {
        // These two tidy up after other runs.
        let is_own = details.get("run").is_some() && !["run_lost", "undo_pruned"].contains(&action);
        if let Some(origin) = ORIGIN.get().filter(|origin| is_own && origin.is_object()) {
            details["for"] = origin.clone();
        }
        redact::json(&mut details);
        Self { action: action.to_owned(), actor: redact::text(actor).into_owned(), trust, details }
    }
}

/// Stands for a text that must not be stored, such as a prompt. The chain stores it [`keyed`].
pub fn fingerprint(bytes: &[u8]) -> Value {
    json!({ "length": bytes.len(), "sha256": hex::encode(Sha256::digest(bytes)) })
}

/// Turns each fingerprint's hash into one that only the holder of the chain's key can compute.
/// Otherwise whoever gets an export could find a short text by trying.
pub(super) fn keyed(mut value: Value, key: &Key) -> Value {
    fn visit(value: &mut Value, key: &Key) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| visit(item, key)),
            Value::Object(fields) => {
                let is_one = fields.get("length").is_some_and(Value::is_u64)
                    && fields.keys().all(|it| ["length", "sha256", "arguments"].contains(&&**it));
                let hash = fields.get("sha256").and_then(Value::as_str).filter(|_| is_one);
                let Some(hash) = hash.filter(|hash| hash.len() == 64) else {
                    return fields.values_mut().for_each(|field| visit(field, key));
                };
                let code = mac(key, format!("fingerprint {hash}").as_bytes()).finalize();
                fields.retain(|name, _| name != "sha256");
                fields.insert("hmac".into(), hex::encode(code.into_bytes()).into());
            }
            _ => {}
        }
    }
    visit(&mut value, key);
    value
}

/// A command line as it may be stored. People type prompts as arguments, so one with whitespace
/// becomes a fingerprint unless `keep_text`; so does one that is not UTF-8. Past 256 KiB, one
/// fingerprint stands for all the rest, joined by NUL.
pub fn arguments(arguments: &[OsString], keep_text: bool) -> Value {
    let mut size = 0;
    let fits = |argument: &&OsString| {
        size += argument.len() + ARGUMENT_OVERHEAD;
        size <= MAX_ARGUMENT_BYTES
    };
    let (listed, rest) = arguments.split_at(arguments.iter().take_while(fits).count());

    // Redact first: the hash of a short pass phrase would give it away.
    let mut redacted: Value = listed.iter().map(|argument| argument.to_string_lossy()).collect();
    redact::json(&mut redacted);
    let redacted = redacted.as_array().into_iter().flatten();
    let stored = listed.iter().zip(redacted).map(|(argument, shown)| {
        let is_prose = |text: &str| !keep_text && text.contains(char::is_whitespace);
        if argument.to_str().is_none_or(is_prose) && *shown != redact::REDACTED {
            fingerprint(argument.as_bytes())
        } else {
            shown.clone()
        }
    });
    let rest = (!rest.is_empty()).then(|| {
        let mut summary = fingerprint(rest.join("\0".as_ref()).as_bytes());
        summary["arguments"] = rest.len().into();
        summary
    });
    stored.chain(rest).collect()
}
