//! An event as an OpenTelemetry logs request, in OTLP/JSON.
//!
//! The details are walked as text, whose strings and numbers are spelled as OTLP wants them already.

use std::io;
use std::time::UNIX_EPOCH;

use super::Fields;
use super::ascii::{has, is_quote_or_backslash, is_unprintable, push_escaped, push_number};
use super::canonical::write_string;
use super::members::{members, unquoted};

/// Each level is three of protobuf's, whose readers stop at 100. Deeper values stay JSON text.
const MAX_DEPTH: usize = 8;

/// `is_plain` says that the event's line is printable ASCII with no escape.
pub fn write(out: &mut Vec<u8>, index: u64, event: &Fields, is_plain: bool) -> io::Result<()> {
    // 0 means unknown.
    let time = humantime::parse_rfc3339(&event.timestamp).ok();
    let time = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    let mut line = Line { out, is_plain };
    line.push(
        r#"{"resourceLogs":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"ari-supervise"}}]},"scopeLogs":[{"scope":{"name":"ari-supervise.audit"},"logRecords":[{"body":"#,
    );
    line.field(&event.action);
    line.push(r#","timeUnixNano":""#);
    push_number(line.out, u64::try_from(time.as_nanos()).unwrap_or(0));
    line.push(r#"","attributes":[{"key":"ari.index","value":{"intValue":""#);
    push_number(line.out, index);
    line.push(r#""}}"#);
    line.attribute(r#",{"key":"log.record.uid","value":"#, &event.id, Line::field);
    line.attribute(r#",{"key":"ari.action","value":"#, &event.action, Line::field);
    line.attribute(r#",{"key":"ari.actor","value":"#, &event.actor, Line::field);
    line.attribute(r#",{"key":"ari.trust_level","value":"#, &event.trust_level, Line::field);
    line.attribute(r#",{"key":"ari.details","value":"#, event.details_text(), Line::text);
    line.attribute(r#",{"key":"ari.previous_hash","value":"#, event.previous_hash, Line::field);
    line.attribute(r#",{"key":"ari.hash","value":"#, event.hash, Line::field);

    let (mut has_error, mut has_trouble) = (false, false);
    for (name, value) in members(event.details_text()) {
        let Some(name) = name.filter(|_| value != "null") else { continue };
        match name {
            // No detail may replace an attribute of the event itself.
            "index" | "action" | "actor" | "trust_level" | "details" | "previous_hash" | "hash" => {
                line.detail("ari.detail.", name, value)
            }
            _ => line.detail("ari.", name, value),
        }
        let is_set = || !matches!(value, "false" | "0" | "[]");
        match name {
            "error" => has_error = is_set(),
            "exitCode" | "denied" | "limitsHit" | "blocked" => has_trouble |= is_set(),
            "hostname" if value.starts_with('"') => line.detail("host.", "name", value),
            "user" => members(value)
                .filter(|(name, value)| *name == Some("name") && value.starts_with('"'))
                .for_each(|(_, value)| line.detail("user.", "name", value)),
            _ => {}
        }
    }
    match (is_warning(&event.action), has_error, has_trouble) {
        (false, true, _) => line.push(r#"],"severityNumber":17,"severityText":"ERROR""#),
        (false, false, false) => line.push(r#"],"severityNumber":9,"severityText":"INFO""#),
        _ => line.push(r#"],"severityNumber":13,"severityText":"WARN""#),
    }
    line.push("}]}]}]}\n");
    Ok(())
}

/// Whether the action says that something was stopped, or looked wrong.
fn is_warning(action: &str) -> bool {
    let last_word = action.bytes().rposition(|byte| byte == b'_').map(|at| &action[at + 1..]);
    matches!(
        last_word,
        Some("denied" | "refused" | "flagged" | "withheld" | "detected" | "recovered" | "lost")
    ) || action.ends_with("security_event")
        || action.ends_with("suspicious_behavior")
        || action.contains("_blocked")
}

/// The small methods are inlined, so that a constant text is copied with no call.
struct Line<'a> {
    out: &'a mut Vec<u8>,
    is_plain: bool,
}

impl Line<'_> {
    #[inline(always)]
    fn push(&mut self, json: &str) {
        self.out.extend_from_slice(json.as_bytes());
    }

    /// An empty one is left out.
    #[inline(always)]
    fn attribute(&mut self, opening: &str, text: &str, write: fn(&mut Self, &str)) {
        if !text.is_empty() {
            self.push(opening);
            write(self, text);
            self.push("}");
        }
    }

    /// The content of one of the event's strings.
    #[inline(always)]
    fn field(&mut self, text: &str) {
        if !self.is_plain {
            return self.text(text);
        }
        self.push(r#"{"stringValue":""#);
        self.push(text);
        self.push(r#""}"#);
    }

    fn text(&mut self, text: &str) {
        self.push(r#"{"stringValue":"#);
        if self.is_plain || !has(text.as_bytes(), is_unprintable) {
            self.push("\"");
            push_escaped(self.out, text.as_bytes(), is_quote_or_backslash, b'\\');
            self.push("\"");
        } else {
            write_string(self.out, text);
        }
        self.push("}");
    }

    /// `spelled` has JSON's escapes. With half a surrogate pair, which protobuf refuses, they stay visible.
    #[inline(always)]
    fn spelled(&mut self, prefix: &str, spelled: &str) {
        if !self.is_plain && !is_unicode(spelled) {
            return write_string(self.out, &[prefix, spelled].concat());
        }
        self.push("\"");
        self.push(prefix);
        self.push(spelled);
        self.push("\"");
    }

    #[inline(always)]
    fn detail(&mut self, prefix: &str, name: &str, json: &str) {
        self.push(",");
        self.pair(prefix, name, json, MAX_DEPTH);
    }

    #[inline(always)]
    fn pair(&mut self, prefix: &str, name: &str, json: &str, depth: usize) {
        self.push(r#"{"key":"#);
        self.spelled(prefix, name);
        self.push(r#","value":"#);
        self.value(json, depth);
        self.push("}");
    }

    fn value(&mut self, json: &str, depth: usize) {
        match json.as_bytes()[0] {
            b'n' => self.push("{"),
            b't' => self.push(r#"{"boolValue":true"#),
            b'f' => self.push(r#"{"boolValue":false"#),
            b'"' => {
                self.push(r#"{"stringValue":"#);
                self.spelled("", unquoted(json).unwrap_or_default());
            }
            b'[' | b'{' if depth == 0 => return self.text(json),
            first @ (b'[' | b'{') => {
                self.push(if first == b'[' { r#"{"arrayValue""# } else { r#"{"kvlistValue""# });
                self.push(r#":{"values":["#);
                for (count, (name, item)) in members(json).enumerate() {
                    self.out.extend((count > 0).then_some(b','));
                    match name {
                        Some(name) => self.pair("", name, item, depth - 1),
                        None => self.value(item, depth - 1),
                    }
                }
                self.push("]}");
            }
            _ if json.parse::<i64>().is_ok() => {
                self.push(r#"{"intValue":""#);
                self.push(json);
                self.push("\"");
            }
            _ => {
                self.push(r#"{"doubleValue":"#);
                self.push(json);
            }
        }
        self.push("}");
    }
}

fn is_unicode(spelled: &str) -> bool {
    !spelled.contains("\\u") || serde_json::from_str::<String>(&format!("\"{spelled}\"")).is_ok()
}
