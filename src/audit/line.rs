//! One event as bytes. The stored text is the hashed text with the hash added as the last field,
//! so checking needs no parser, and no other spelling of the same event can pass.

use std::borrow::Cow;
use std::time::SystemTime;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::ascii::{find_quote_or_backslash, has, is_quote_or_backslash};
use super::{AuditError, Event, Fields, Problem, canonical};

pub const MAX_BYTES: usize = 4 << 20;

/// A SHA-256 in lowercase hex.
pub type Hash = [u8; 64];
pub const BEFORE_FIRST: Hash = [b'0'; 64];

const TEXT_KEYS: [&[u8]; 5] =
    [br#"{"id":"#, br#","timestamp":"#, br#","action":"#, br#","actor":"#, br#","trustLevel":"#];
const DETAILS_KEY: &[u8] = br#","details":"#;
const PREVIOUS_KEY: &[u8] = br#","previousHash":""#;
const HASH_KEY: &[u8] = br#","hash":""#;

/// An event's place in the chain.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub previous: Hash,
    pub hash: Hash,
}

/// Adds the event's line to `out`.
pub fn write(out: &mut Vec<u8>, event: &Event, previous: &Hash) -> Result<Hash, AuditError> {
    let start = out.len();
    let too_large = || AuditError::EventTooLarge(event.action.clone());
    let (id, time) = (random_uuid()?, timestamp(SystemTime::now()));
    let texts = [&id, &time, &event.action, &event.actor, event.trust.as_str()];
    for (key, text) in TEXT_KEYS.into_iter().zip(texts) {
        out.extend(key);
        canonical::write_string(out, text);
    }
    out.extend(DETAILS_KEY);
    canonical::write(out, &event.details).map_err(|_| too_large())?;
    out.extend([PREVIOUS_KEY, previous, b"\""].concat());
    let hash = hash_of(&out[start..]);
    out.extend([HASH_KEY, &hash, b"\"}\n"].concat());
    if out.len() - start > MAX_BYTES { Err(too_large()) } else { Ok(hash) }
}

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

pub fn random_uuid() -> Result<String, AuditError> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    bytes[6] = 0x40 | (bytes[6] & 0x0f);
    bytes[8] = 0x80 | (bytes[8] & 0x3f);
    Ok([0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group])).join("-"))
}

/// `fields` is the hashed object without its closing brace.
fn hash_of(fields: &[u8]) -> Hash {
    let digest = Sha256::new().chain_update(fields).chain_update(b"}").finalize();
    let mut hash = [0; 64];
    hex::encode_to_slice(digest, &mut hash).expect("64 digits hold 32 bytes");
    hash
}

/// Splits a last field `KEY"<64 digits>"` from what comes before it.
fn split_hash<'a>(text: &'a [u8], key: &[u8]) -> Option<(&'a [u8], &'a Hash)> {
    let (before, hash) = text.strip_suffix(b"\"")?.split_last_chunk()?;
    Some((before.strip_suffix(key)?, hash))
}

/// The fields of a line in our own layout, at a fraction of the cost of parsing it. The details are
/// not looked at. `None` leaves the line to the parser.
pub fn usual_layout(line: &[u8]) -> Option<Fields<'_>> {
    let text = str::from_utf8(line).ok()?;
    let (fields, hash) = split_hash(line.strip_suffix(b"}")?, HASH_KEY)?;
    let (before, previous) = split_hash(fields, PREVIOUS_KEY)?;
    if has(hash, is_quote_or_backslash) || has(previous, is_quote_or_backslash) {
        return None;
    }
    let mut rest = text.get(..before.len())?;
    let id = take_text(&mut rest, TEXT_KEYS[0])?;
    let timestamp = take_text(&mut rest, TEXT_KEYS[1])?;
    let action = take_text(&mut rest, TEXT_KEYS[2])?;
    let actor = take_text(&mut rest, TEXT_KEYS[3])?;
    let trust_level = take_text(&mut rest, TEXT_KEYS[4])?;
    let details = rest.as_bytes().starts_with(DETAILS_KEY).then(|| &rest[DETAILS_KEY.len()..])?;
    let hash_at = |start: usize| text.get(start..start + size_of::<Hash>());
    Some(Fields {
        id,
        timestamp,
        action,
        actor,
        trust_level,
        details,
        previous_hash: hash_at(before.len() + PREVIOUS_KEY.len())?,
        hash: hash_at(fields.len() + HASH_KEY.len())?,
    })
}

/// A field whose value is a string with no escape. Inlined, the key is compared with no call.
#[inline(always)]
fn take_text<'a>(rest: &mut &'a str, key: &[u8]) -> Option<Cow<'a, str>> {
    let value = rest.as_bytes().starts_with(key).then(|| &rest[key.len()..])?.strip_prefix('"')?;
    let (text, after) = value.split_at(find_quote_or_backslash(value.as_bytes())?);
    *rest = after.strip_prefix('"')?;
    Some(text.into())
}

fn intact_link(line: &[u8]) -> Option<Link> {
    let (fields, &hash) = split_hash(line.strip_suffix(b"}")?, HASH_KEY)?;
    let (_, &previous) = split_hash(fields, PREVIOUS_KEY)?;
    (hash_of(fields) == hash).then_some(Link { previous, hash })
}

/// Checks a line, given without its newline, against its own hash.
pub fn check(line: &[u8]) -> Result<Link, Problem> {
    intact_link(line).ok_or_else(|| diagnose(line))
}

#[cold]
fn diagnose(line: &[u8]) -> Problem {
    // A parsed tree is many times larger than its text.
    if line.len() > 256 << 10 {
        return Problem::Edited;
    }
    let mut fields: serde_json::Map<_, _> = match serde_json::from_slice(line) {
        Ok(fields) => fields,
        Err(error) => return Problem::Malformed(error.to_string()),
    };
    let keys = "id timestamp action actor agent trustLevel details previousHash hash";
    let ordered = keys.split(' ').filter_map(|key| fields.remove_entry(key)).collect();
    let mut respelled = Vec::new();
    let same_content = canonical::write(&mut respelled, &Value::Object(ordered)).is_ok()
        && intact_link(&respelled).is_some();
    if same_content { Problem::Respelled } else { Problem::Edited }
}
