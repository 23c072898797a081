//! An event as an OpenTelemetry logs request, in OTLP/JSON.
//!
//! The details are walked as text, whose strings and numbers are spelled as OTLP wants them already.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use super::Fields;
use super::ascii::{equal, has, push_escaped, push_number, unprintable};
use super::canonical::write_string;
use super::members::{members, unquoted};

/// Each level is three of protobuf's, whose readers stop at 100. Deeper values stay JSON text.
const MAX_DEPTH: usize = 8;
/// The ends of the actions that say that something was stopped, or looked wrong.
const WARNINGS: [&str; 9] = [
    "_denied",
    "_refused",
    "_flagged",
    "_withheld",
    "_detected",
    "_recovered",
    "_lost",
    "security_event",
    "suspicious_behavior",
];
/// Attributes of the event itself, which no detail may replace.
const OWN: [&str; 7] =
    ["index", "action", "actor", "trust_level", "details", "previous_hash", "hash"];

pub fn write(out: &mut Vec<u8>, index: u64, event: &Fields) -> io::Result<()> {
    // 0 means unknown.
    let time = humantime::parse_rfc3339(&event.timestamp).ok();
    let time = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    let nanoseconds = u64::try_from(time.as_nanos()).unwrap_or(0);
    out.extend_from_slice(
        br#"{"resourceLogs":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"ari-supervise"}}]},"scopeLogs":[{"scope":{"name":"ari-supervise.audit"},"logRecords":[{"body":"#,
    );
    write_text(out, &event.action);
    out.extend_from_slice(br#","timeUnixNano":""#);
    push_number(out, nanoseconds);
    out.extend_from_slice(br#"","attributes":[{"key":"ari.index","value":{"intValue":""#);
    push_number(out, index);
    out.extend_from_slice(br#""}}"#);
    for (opening, text) in [
        (r#",{"key":"log.record.uid","value":"#, &*event.id),
        (r#",{"key":"ari.action","value":"#, &event.action),
        (r#",{"key":"ari.actor","value":"#, &event.actor),
        (r#",{"key":"ari.trust_level","value":"#, &event.trust_level),
        (r#",{"key":"ari.details","value":"#, event.details_text()),
        (r#",{"key":"ari.previous_hash","value":"#, event.previous_hash),
        (r#",{"key":"ari.hash","value":"#, event.hash),
    ] {
        if !text.is_empty() {
            out.extend_from_slice(opening.as_bytes());
            write_text(out, text);
            out.push(b'}');
        }
    }
    let (mut has_error, mut has_trouble) = (false, false);
    for (name, value) in members(event.details_text()) {
        let Some(name) = name.filter(|_| value != "null") else { continue };
        let mut add = |prefix, name, value| {
            out.push(b',');
            write_pair(out, prefix, name, value, MAX_DEPTH);
        };
        add(if OWN.contains(&name) { "ari.detail." } else { "ari." }, name, value);
        let is_set = || !["false", "0", "[]"].contains(&value);
        match name {
            "error" => has_error = is_set(),
            "exitCode" | "denied" | "limitsHit" | "blocked" => has_trouble |= is_set(),
            "hostname" if value.starts_with('"') => add("host.", "name", value),
            "user" => members(value)
                .filter(|(name, value)| *name == Some("name") && value.starts_with('"'))
                .for_each(|(_, value)| add("user.", "name", value)),
            _ => {}
        }
    }
    let action = &event.action;
    let is_warning = WARNINGS.iter().any(|it| action.ends_with(it)) || action.contains("_blocked");
    let severity = match (is_warning, has_error, has_trouble) {
        (false, true, _) => r#"],"severityNumber":17,"severityText":"ERROR""#,
        (false, false, false) => r#"],"severityNumber":9,"severityText":"INFO""#,
        _ => r#"],"severityNumber":13,"severityText":"WARN""#,
    };
    out.extend_from_slice(severity.as_bytes());
    out.write_all(b"}]}]}]}\n")
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    let (bytes, special) = (text.as_bytes(), |word| equal(word, b'"') | equal(word, b'\\'));
    out.extend_from_slice(br#"{"stringValue":"#);
    if !has(bytes, |word| special(word) | unprintable(word)) {
        out.push(b'"');
        out.extend_from_slice(bytes);
        out.extend_from_slice(br#""}"#);
    } else if !has(bytes, unprintable) {
        out.push(b'"');
        push_escaped(out, bytes, special, b'\\');
        out.extend_from_slice(br#""}"#);
    } else {
        write_string(out, text);
        out.push(b'}');
    }
}

/// `spelled` has JSON's escapes. With half a surrogate pair, which protobuf refuses, they stay visible.
fn write_spelled(out: &mut Vec<u8>, prefix: &str, spelled: &str) {
    let is_unicode = || serde_json::from_str::<String>(&format!("\"{spelled}\"")).is_ok();
    if has(spelled.as_bytes(), |word| equal(word, b'\\')) && !is_unicode() {
        return write_string(out, &[prefix, spelled].concat());
    }
    out.push(b'"');
    out.extend_from_slice(prefix.as_bytes());
    out.extend_from_slice(spelled.as_bytes());
    out.push(b'"');
}

fn write_pair(out: &mut Vec<u8>, prefix: &str, name: &str, json: &str, depth: usize) {
    out.extend_from_slice(br#"{"key":"#);
    write_spelled(out, prefix, name);
    out.extend_from_slice(br#","value":"#);
    write_value(out, json, depth);
    out.push(b'}');
}

fn write_value(out: &mut Vec<u8>, json: &str, depth: usize) {
    let mut wrap = |opening: &str, closing: &str| {
        [opening, json, closing].iter().for_each(|it| out.extend_from_slice(it.as_bytes()))
    };
    match json.as_bytes()[0] {
        b'n' => out.extend_from_slice(b"{}"),
        b't' | b'f' => wrap(r#"{"boolValue":"#, "}"),
        b'"' => {
            out.extend_from_slice(br#"{"stringValue":"#);
            write_spelled(out, "", unquoted(json).unwrap_or_default());
            out.push(b'}');
        }
        b'[' | b'{' if depth == 0 => write_text(out, json),
        first @ (b'[' | b'{') => {
            let opening = if first == b'[' { r#"{"arrayValue""# } else { r#"{"kvlistValue""# };
            out.extend_from_slice(opening.as_bytes());
            out.extend_from_slice(br#":{"values":["#);
            for (name, item) in members(json) {
                if out.last() != Some(&b'[') {
                    out.push(b',');
                }
                match name {
                    Some(name) => write_pair(out, "", name, item, depth - 1),
                    None => write_value(out, item, depth - 1),
                }
            }
            out.extend_from_slice(b"]}}");
        }
        _ if json.parse::<i64>().is_ok() => wrap(r#"{"intValue":""#, r#""}"#),
        _ => wrap(r#"{"doubleValue":"#, "}"),
    }
}
