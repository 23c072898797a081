//! Bytes and keys, into tools and out of them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::client::Server;
use crate::support::{Fixture, read, write};

const TOOLS: &str = r#"
[tools.echo]
command = ["cat"]
tier = "READ"
stdin = "data"
schema.properties.data = { type = "string", contentEncoding = "base64" }

[tools.short]
command = ["printf", "a\u00e9"]
tier = "READ"
max_output = "2"

[tools.chatty]
command = ["sh", "-c", "echo using $SERVICE_TOKEN in $REGION >&2"]
tier = "READ"
env = { SERVICE_TOKEN = "plain7words4here", REGION = "north" }

[tools.raw]
command = ["cat", "settings.py"]
tier = "READ"
redact = false
"#;

#[test]
fn bytes_survive_both_ways() {
    let fx = Fixture::new();
    let server = Server::start(&fx, TOOLS);
    let client = &server.operator;
    let noise = (0..60_000u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8);
    let picture: Vec<u8> = b"\x89PNG\r\n\x1a\n".iter().copied().chain(noise).collect();
    let encoded = STANDARD.encode(&picture);
    let mut arguments = json!({"path": "a.png", "content": encoded, "encoding": "base64"});
    client.call("write_file", arguments.clone()).output();
    assert!(std::fs::read(fx.workspace.join("a.png")).unwrap() == picture);
    for (tool, arguments) in [
        ("read_file", json!({"path": "a.png", "encoding": "base64"})),
        ("echo", json!({"data": encoded})),
    ] {
        let reply = client.call(tool, arguments).ok();
        assert!(reply["encoding"] == "base64" && reply["output"] == encoded, "{tool}");
    }
    arguments["content"] = "not base64!".into();
    client.call("write_file", arguments).refused(409, "unusable_arguments");
    assert_eq!(client.call("echo", json!({"data": "aM\nOp\n"})).output(), "h\u{e9}");
    assert_eq!(client.call("short", json!({})).output(), "a");
}

#[test]
fn keys_are_redacted_and_never_lost_by_writing_back() {
    let fx = Fixture::new();
    let key = format!("ghp_{}", "a1B2c3".repeat(6));
    let source = format!("token = validate(request)\nclient = connect('{key}')\n");
    let file = write(fx.workspace.join("settings.py"), &source);
    let server = Server::start(&fx, TOOLS);
    let client = &server.operator;
    assert_eq!(client.call("raw", json!({})).output(), source);

    let shown = source.replace(&key, &format!("[REDACTED: {} bytes]", key.len()));
    let reply = client.call("read_file", json!({"path": "settings.py"})).ok();
    assert_eq!((&reply["output"], &reply["redacted"]), (&json!(shown), &json!(1)));
    let encoded = client.call("read_file", json!({"path": "settings.py", "encoding": "base64"}));
    assert_eq!(encoded.output(), STANDARD.encode(&shown));
    let said = client.call("chatty", json!({})).ok()["stderr"].take();
    assert_eq!(said, format!("using [REDACTED: {} bytes] in north\n", 16));

    let back = json!({"path": "settings.py", "content": shown});
    client.call("write_file", back).refused(409, "unusable_arguments");
    assert_eq!(read(file), source);
}
