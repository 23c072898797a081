//! An event as an OpenTelemetry logs request, in OTLP/JSON.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use serde_json::{Map, Value};

use super::Fields;
use super::canonical::write_string;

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
    let details: Map<String, Value> =
        serde_json::from_str(event.details_text()).unwrap_or_default();
    let (number, level) = severity(&event.action, &details);
    out.extend(
        br#"{"resourceLogs":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"ari-supervise"}}]},"#,
    );
    out.extend(br#""scopeLogs":[{"scope":{"name":"ari-supervise.audit"},"logRecords":[{"#);
    write!(out, r#""timeUnixNano":"{nanoseconds}","severityNumber":{number},"#)?;
    write!(out, r#""severityText":"{level}","body":"#)?;
    write_text(out, &event.action);
    write!(out, r#","attributes":[{{"key":"ari.index","value":{{"intValue":"{index}"}}}}"#)?;
    let detail = |name| details.get(name).unwrap_or(&Value::Null);
    for (key, text) in [
        ("log.record.uid", &*event.id),
        ("host.name", detail("hostname").as_str().unwrap_or_default()),
        ("user.name", detail("user")["name"].as_str().unwrap_or_default()),
        ("ari.action", &event.action),
        ("ari.actor", &event.actor),
        ("ari.trust_level", &event.trust_level),
        ("ari.details", event.details_text()),
        ("ari.previous_hash", event.previous_hash),
        ("ari.hash", event.hash),
    ] {
        if !text.is_empty() {
            for part in [r#",{"key":""#, key, r#"","value":"#] {
                out.extend_from_slice(part.as_bytes());
            }
            write_text(out, text);
            out.push(b'}');
        }
    }
    for (name, value) in details.iter().filter(|(_, value)| !value.is_null()) {
        let prefix = if OWN.contains(&name.as_str()) { "ari.detail." } else { "ari." };
        out.push(b',');
        write_pair(out, &[prefix, name].concat(), value, MAX_DEPTH)?;
    }
    out.write_all(b"]}]}]}]}\n")
}

fn severity(action: &str, details: &Map<String, Value>) -> (u8, &'static str) {
    let is_set = |name: &str| match details.get(name) {
        Some(Value::Bool(is_set)) => *is_set,
        Some(Value::Number(number)) => number.as_u64() != Some(0),
        Some(Value::Array(items)) => !items.is_empty(),
        other => other.is_some_and(|value| !value.is_null()),
    };
    if WARNINGS.iter().any(|end| action.ends_with(end)) || action.contains("_blocked") {
        (13, "WARN")
    } else if is_set("error") {
        (17, "ERROR")
    } else if ["exitCode", "denied", "limitsHit", "blocked"].into_iter().any(is_set) {
        (13, "WARN")
    } else {
        (9, "INFO")
    }
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    out.extend(br#"{"stringValue":"#);
    write_string(out, text);
    out.push(b'}');
}

fn write_pair(out: &mut Vec<u8>, key: &str, value: &Value, depth: usize) -> io::Result<()> {
    out.extend(br#"{"key":"#);
    write_string(out, key);
    out.extend(br#","value":"#);
    write_value(out, value, depth)?;
    out.write_all(b"}")
}

fn write_value(out: &mut Vec<u8>, value: &Value, depth: usize) -> io::Result<()> {
    match value {
        Value::Null => out.extend(b"{}"),
        Value::Bool(flag) => write!(out, r#"{{"boolValue":{flag}}}"#)?,
        Value::Number(number) if number.is_i64() => write!(out, r#"{{"intValue":"{number}"}}"#)?,
        Value::Number(number) => write!(out, r#"{{"doubleValue":{number}}}"#)?,
        Value::String(text) => write_text(out, text),
        _ if depth == 0 => write_text(out, &value.to_string()),
        Value::Array(items) => {
            out.extend(br#"{"arrayValue":{"values":["#);
            for (place, item) in items.iter().enumerate() {
                out.extend((place > 0).then_some(b','));
                write_value(out, item, depth - 1)?;
            }
            out.extend(b"]}}");
        }
        Value::Object(fields) => {
            out.extend(br#"{"kvlistValue":{"values":["#);
            for (place, (key, item)) in fields.iter().enumerate() {
                out.extend((place > 0).then_some(b','));
                write_pair(out, key, item, depth - 1)?;
            }
            out.extend(b"]}}");
        }
    }
    Ok(())
}
