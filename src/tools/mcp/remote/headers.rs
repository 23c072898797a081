//! Since MCP 2026-07-28, a request repeats parts of its body in headers, for proxies to route by.

use std::collections::HashMap;

use base64::Engine;
use serde_json::Value;

use crate::tools::mcp::message::Message;
use crate::tools::mcp::pins::name_of;

/// By tool: each argument that it wants in a header, as the keys that lead to it and the header.
#[derive(Default)]
pub struct Mirrored(HashMap<String, Vec<(Vec<String>, String)>>);

impl Mirrored {
    pub fn learn(&mut self, listing: &Value) {
        for tool in listing["tools"].as_array().into_iter().flatten() {
            let mut found = Vec::new();
            find(&tool["inputSchema"], &[], &mut found);
            if found.is_empty() {
                self.0.remove(name_of(tool));
            } else {
                self.0.insert(name_of(tool).to_owned(), found);
            }
        }
    }

    /// None for a request in an earlier version of the protocol.
    pub fn headers(&self, request: &Message) -> Vec<(String, String)> {
        let (version, params) = (request.meta("protocolVersion"), request.params());
        if version.is_null() {
            return Vec::new();
        }
        let mut values = vec![("mcp-protocol-version".to_owned(), version)];
        values.push(("mcp-method".into(), &request.body["method"]));
        match request.method() {
            "tools/call" | "prompts/get" => values.push(("mcp-name".into(), &params["name"])),
            "resources/read" => values.push(("mcp-name".into(), &params["uri"])),
            _ => {}
        }
        let wanted = self.0.get(name_of(params)).filter(|_| request.method() == "tools/call");
        for (keys, header) in wanted.into_iter().flatten() {
            let value = keys.iter().fold(&params["arguments"], |value, key| &value[key]);
            values.push((format!("mcp-param-{header}"), value));
        }
        values.into_iter().filter_map(|(name, value)| Some((name, spell(value)?))).collect()
    }
}

fn find(schema: &Value, keys: &[String], found: &mut Vec<(Vec<String>, String)>) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let keys = [keys, std::slice::from_ref(key)].concat();
        found.extend(property["x-mcp-header"].as_str().map(|header| (keys.clone(), header.into())));
        find(property, &keys, found);
    }
}

/// Text that a header cannot carry as it is goes as base64.
fn spell(value: &Value) -> Option<String> {
    let Value::String(text) = value else {
        return (value.is_number() || value.is_boolean()).then(|| value.to_string());
    };
    let is_printable = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if is_printable && text.trim() == text && !text.starts_with("=?base64?") {
        return Some(text.clone());
    }
    Some(format!("=?base64?{}?=", base64::engine::general_purpose::STANDARD.encode(text)))
}
