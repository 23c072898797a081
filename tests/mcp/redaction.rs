//! Keys in what a server sends, and markers on their way back to it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::*;

const OWN: &str = "plain7words4here";

fn key() -> String {
    format!("ghp_{}", "a1B2".repeat(9))
}

#[test]
fn keys_and_the_servers_own_secrets_are_hidden_in_a_result() {
    let fx = fixture();
    let file = |key: &str, own: &str| format!("a = {key}\nb = {own}\ntoken = read(1)\n");
    support::write(fx.workspace.join("notes"), file(&key(), OWN));
    let read = |flags: &[&str]| {
        let given = ["mcp", "--env", "SHOP_TOKEN", "--env", "USE_TOKEN"];
        let mut command = fx.ari_command(&[&given, flags, &["--"], &SERVER].concat());
        command.env("SHOP_TOKEN", OWN).env("USE_TOKEN", "1");
        let mut client = Client::of(command);
        let read = text(&client.call("look", json!({"read": "notes"}))).to_owned();
        client.leave();
        read
    };
    assert_eq!(read(&[]), file("[REDACTED: 40 bytes]", "[REDACTED: 16 bytes]"));
    assert_eq!(events(&fx, "tool_result")[0]["redacted"], 2);
    assert_eq!(read(&["--no-redact"]), file(&key(), OWN));
}

#[test]
fn content_of_every_kind_is_redacted_and_the_protocols_own_fields_are_not() {
    let fx = fixture();
    let mut client = Client::start(&fx, &[]);
    let picture = STANDARD.encode([&[0xff, b' '], key().as_bytes()].concat());
    let messages = |shown: &str| {
        let file = json!({"resource": {"blob": STANDARD.encode(shown)}});
        let content = json!([file, {"mimeType": "image/png", "data": picture}]);
        let result =
            json!({"content": content, "structuredContent": {"a": [shown]}, "nextCursor": key()});
        [
            json!({"method": "notifications/message", "params": {"data": shown}}),
            json!({"id": 1, "result": result}),
        ]
    };
    client.replay(&fx, &messages(&key()).map(|message| message.to_string()).join("\n"));
    assert_eq!([client.next(), client.next()], messages("[REDACTED: 40 bytes]"));

    client.replay(&fx, &json!({"id": 2, "error": {"code": 1, "message": key()}}).to_string());
    assert_eq!(client.next()["error"]["message"], "[REDACTED: 40 bytes]");
}

#[test]
fn a_marker_is_never_written_back() {
    let fx = fixture();
    let edit = json!({"edits": [{"new": "key = [REDACTED: 40 bytes]"}]});
    let mut client = Client::start(&fx, &[]);
    for tool in ["add", "wipe"] {
        assert_refused(&client.call(tool, edit.clone()), "--no-redact");
    }
    assert_eq!(heard(&fx, "tools/call").len(), 0);
    client.call("look", edit.clone());
    Client::start(&fx, &["--no-redact"]).call("add", edit);
    assert_eq!(heard(&fx, "tools/call").len(), 2);
}
