//! A tool's bytes on their way into a JSON reply.

use std::sync::LazyLock;

use base64::Engine;
use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::Serialize;

use super::Refusal;
use crate::base::redact;

/// A shorter value would be found in ordinary text.
pub const MIN_SECRET_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Utf8,
    Base64,
}

/// As text if `wanted` and the bytes allow that. `truncated` output may end in half a character.
pub fn encode(mut bytes: Vec<u8>, wanted: Encoding, truncated: bool) -> (String, Encoding) {
    if wanted == Encoding::Utf8 {
        if let Err(error) = str::from_utf8(&bytes)
            && truncated
            && error.error_len().is_none()
        {
            bytes.truncate(error.valid_up_to());
        }
        match String::from_utf8(bytes) {
            Ok(text) => return (text, Encoding::Utf8),
            Err(error) => bytes = error.into_bytes(),
        }
    }
    (base64::engine::general_purpose::STANDARD.encode(bytes), Encoding::Base64)
}

/// Puts a marker in place of each key and each of `own`, and says how many there were. A name such
/// as `token` proves nothing here, as source code is full of them.
pub fn redact(bytes: &mut Vec<u8>, own: &[String]) -> usize {
    let (mut clean, mut count) = (Vec::with_capacity(bytes.len()), 0);
    for chunk in bytes.utf8_chunks() {
        let (text, mut done) = (chunk.valid(), 0);
        let mut secrets = redact::keys(text);
        let found = own.iter().flat_map(|secret| text.match_indices(secret));
        secrets.extend(found.map(|(at, secret)| at..at + secret.len()));
        secrets.sort_unstable_by_key(|secret| secret.start);
        for secret in secrets {
            if secret.start >= done {
                clean.extend(&text.as_bytes()[done..secret.start]);
                clean.extend(format!("[REDACTED: {} bytes]", secret.len()).bytes());
                count += 1;
            }
            done = done.max(secret.end);
        }
        clean.extend(&text.as_bytes()[done..]);
        clean.extend(chunk.invalid());
    }
    *bytes = clean;
    count
}

/// Whether a variable's name or value shows that it holds a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    redact::text(&format!("{name}={value}")).ends_with(redact::REDACTED)
}

/// Writing a marker would lose the key that it stands for. `remedy` says how to read unredacted.
pub fn refuse_marker(bytes: &[u8], remedy: &str) -> Result<(), Refusal> {
    static MARKER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\[REDACTED: [0-9]+ bytes\]").expect("the pattern is fixed and tested")
    });
    if !MARKER.is_match(bytes) {
        return Ok(());
    }
    Err(Refusal::Unusable(format!(
        "the arguments hold a [REDACTED: N bytes] from a tool's output, which would replace the \
         key that it stands for; leave that part alone, or {remedy}"
    )))
}
