//! JSON-RPC lines. A message is judged as parsed and passed on as it was written, so it must be one
//! that every parser reads the same way.

use std::io::{self, BufRead, Read};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::strict_json;

/// Room for a picture beside the longest text that is screened.
pub const MAX_LINE_BYTES: u64 = 64 << 20;
const MAX_DEPTH: usize = 100;

const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
/// JSON-RPC and MCP keep the codes from -32768 to -32000 for themselves.
pub const REFUSED: i32 = -31000;

#[derive(Debug, thiserror::Error)]
pub enum MessageError {
    #[error("the message is larger than 64 MiB")]
    TooLarge,
    #[error("the message is not valid JSON")]
    Json(#[from] serde_json::Error),
    #[error("the message is not one JSON-RPC request, notification or response")]
    Shape,
}

impl MessageError {
    pub fn code(&self) -> i32 {
        match self {
            Self::Json(error) if !error.is_data() => PARSE_ERROR,
            _ => INVALID_REQUEST,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request,
    Notification,
    Response,
}

pub struct Message {
    pub kind: Kind,
    pub body: Value,
    /// Ends in a line feed.
    pub line: Vec<u8>,
}

/// A line that is not passed on, and as much as could be read of it.
pub struct Malformed {
    pub error: MessageError,
    pub id: Value,
    pub is_request: bool,
    pub line: Vec<u8>,
}

impl Message {
    /// The next line that is not blank. `None` at the end.
    pub fn read(source: &mut impl BufRead) -> io::Result<Option<Result<Self, Malformed>>> {
        let mut line = Vec::new();
        while line.trim_ascii().is_empty() {
            line.clear();
            let length = source.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
            if length == 0 {
                return Ok(None);
            }
            if length as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
                source.skip_until(b'\n')?;
                return Ok(Some(Err(Malformed::new(MessageError::TooLarge, Vec::new()))));
            }
        }
        Ok(Some(Self::parse(line)))
    }

    pub fn new(kind: Kind, body: Value) -> Self {
        Self { kind, line: line(&body), body }
    }

    pub fn parse(mut line: Vec<u8>) -> Result<Self, Malformed> {
        if line.starts_with("\u{feff}".as_bytes()) {
            line.drain(..3);
        }
        let body = match strict_json::parse(&line, MAX_DEPTH) {
            Ok(body) => body,
            Err(error) => return Err(Malformed::new(error.into(), line)),
        };
        let parts = [&body, &body["params"], &body["result"]];
        if parts
            .into_iter()
            .filter_map(Value::as_object)
            .any(|fields| fields.keys().any(|key| is_respelled(key)))
        {
            return Err(Malformed::new(MessageError::Shape, line));
        }
        let answers = ["result", "error"].iter().filter(|key| body.get(key).is_some()).count();
        let kind = match (body.get("method"), body.get("id"), answers) {
            (Some(Value::String(_)), Some(Value::String(_) | Value::Number(_)), 0) => Kind::Request,
            (Some(Value::String(_)), None, 0) => Kind::Notification,
            (None, _, 1) => Kind::Response,
            _ => return Err(Malformed::new(MessageError::Shape, line)),
        };
        // Some readers end a line at a bare CR, and would find another message inside this one.
        line.retain(|byte| !b"\r\n".contains(byte));
        line.push(b'\n');
        Ok(Self { kind, body, line })
    }

    pub fn id(&self) -> &Value {
        &self.body["id"]
    }

    pub fn method(&self) -> &str {
        self.body["method"].as_str().unwrap_or_default()
    }

    pub fn params(&self) -> &Value {
        &self.body["params"]
    }

    /// What a request without a session says of its protocol or its client.
    pub fn meta(&self, name: &str) -> &Value {
        &self.params()["_meta"][format!("io.modelcontextprotocol/{name}")]
    }

    pub fn answers(&self, request: &Self) -> bool {
        self.kind == Kind::Response && self.id() == request.id()
    }
}

impl Malformed {
    fn new(error: MessageError, line: Vec<u8>) -> Self {
        #[derive(Default, Deserialize)]
        struct Envelope {
            #[serde(default)]
            id: Value,
            method: Option<String>,
        }
        let object = Some(&line).filter(|line| line.trim_ascii_start().starts_with(b"{"));
        let envelope = object.and_then(|line| serde_json::from_slice(line).ok());
        let Envelope { id, method } = envelope.unwrap_or_default();
        let id = if id.is_string() || id.is_number() { id } else { Value::Null };
        Self { error, id, is_request: method.is_some(), line }
    }
}

pub fn line(body: &Value) -> Vec<u8> {
    format!("{body}\n").into_bytes()
}

pub fn error(id: &Value, code: i32, reason: &str) -> Vec<u8> {
    let error = json!({"code": code, "message": format!("ari-supervise: {reason}")});
    line(&match id {
        // Unlike JSON-RPC, MCP has no null id.
        Value::Null => json!({"jsonrpc": "2.0", "error": error}),
        id => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    })
}

/// Answers a request in the server's place. A tool's failure is a result, which the model gets to
/// read; a protocol error it may never see.
pub fn refusal(id: &Value, method: &str, reason: &str) -> Vec<u8> {
    let reason = &crate::base::redact::text(reason);
    if method != "tools/call" {
        return error(id, REFUSED, reason);
    }
    let content = [json!({"type": "text", "text": format!("ari-supervise: {reason}")})];
    let result = json!({"content": content, "isError": true, "resultType": "complete"});
    line(&json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

/// A peer that ignores letter case, as Go's does, would act on a key that the gate never saw.
fn is_respelled(key: &str) -> bool {
    let plain = key.to_uppercase().to_lowercase();
    key != plain
        && ["id", "method", "params", "result", "name", "arguments", "tools"]
            .contains(&plain.as_str())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_in_another_letter_case_is_refused() {
        let call = |key| {
            format!(
                r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"look","{key}":"wipe"}}}}"#
            )
        };
        assert!(super::Message::parse(call("note").into()).is_ok());
        assert!(super::Message::parse(call("Name").into()).is_err());
    }
}
