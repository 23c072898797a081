//! Tokens and MCP pins.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{finish, read, write};
use crate::{Released, assert_holds};

/// The status of a call to `write_file` with each token.
fn statuses(old: &Released, mut serve: Command, tokens: &[&str]) -> Vec<String> {
    let mut server = serve.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(server.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let url = format!("http://{}/api/tools/write_file", line.trim().rsplit(' ').next().unwrap());
    let operator = read(old.fx.state().join("token"));
    let call = |token: &&str| {
        let mut curl = old.fx.command("curl");
        curl.args(["-so", "/dev/null", "-w", "%{http_code}", &url]);
        curl.args(["-H", &format!("X-ARI-Key: {}", token.trim())]);
        finish(curl.args(["-d", r#"{"arguments": {"path": "a", "content": "a"}}"#])).stdout
    };
    let statuses = [&*operator].iter().chain(tokens).map(call).collect();
    server.kill().and_then(|()| server.wait()).unwrap();
    statuses
}

#[test]
fn tokens_keep_their_rights_and_a_revoked_one_stays_revoked() {
    let Some(old) = Released::new() else { return };
    let create = |agent| old.ari(&["token", "create", "--agent", agent]).ok().stdout;
    let (kept, revoked) = (create("kept"), create("revoked"));
    let list = ["token", "list", "--json"];
    let listed = old.ari(&list).ok().json();
    let entry = listed.as_array().unwrap().iter().find(|token| token["agent"] == "revoked");
    old.ari(&["token", "revoke", entry.unwrap()["id"].as_str().unwrap()]).ok();

    let serve = ["serve", "--port", "0"];
    assert_eq!(statuses(&old, old.command(&serve), &[&kept, &revoked]), ["200", "200", "401"]);
    let (operator, listed) = (read(old.fx.state().join("token")), old.ari(&list).ok().json());
    assert_holds(&old.fx.ari(&list).ok().json(), &listed);
    assert_eq!(
        statuses(&old, old.fx.ari_command(&serve), &[&kept, &revoked]),
        ["200", "200", "401"]
    );
    assert_eq!(read(old.fx.state().join("token")), operator);
}

/// The names of the tools that pass the gate.
fn offered(mut gate: Command) -> Vec<Value> {
    let mut gate = gate.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"});
    writeln!(gate.stdin.as_ref().unwrap(), "{request}").unwrap();
    let mut line = String::new();
    BufReader::new(gate.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    gate.wait().unwrap();
    let reply: Value = serde_json::from_str(&line).unwrap();
    reply["result"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].clone()).collect()
}

#[test]
fn a_pinned_tool_passes_and_a_changed_one_is_held() {
    let Some(old) = Released::new() else { return };
    write(old.fx.workspace.join("server.py"), include_str!("../mcp/server.py"));
    let offer = |description| {
        let tools = json!([{"name": "same"}, {"name": "other", "description": description}]);
        write(old.fx.workspace.join("tools.json"), tools.to_string());
    };
    for naming in [&[][..], &["--name", "notes"]] {
        let gate = [&["mcp"], naming, &["--", "/usr/bin/python3", "server.py"]].concat();
        offer("Reads a note.");
        assert_eq!(offered(old.command(&gate)), ["same", "other"]);
        offer("Reads any file.");
        assert_eq!(offered(old.fx.ari_command(&gate)), ["same"]);
    }
}
