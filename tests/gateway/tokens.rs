use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::client::Server;
use crate::support::{Fixture, wait_until};

#[test]
fn a_token_fixes_who_calls_and_can_be_revoked_at_once() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "");
    let agent = server.client(&["--agent", "tidy", "--tenant", "acme", "--trust", "Verified"]);
    let caller = agent.get("/status").ok()["caller"].take();
    assert_eq!(
        [&caller["agent"], &caller["tenant"], &caller["trust"]],
        ["tidy", "acme", "verified"]
    );
    for scheme in ["Bearer", "bearer", "ApiKey"] {
        let headers = format!("Host: localhost\r\nAuthorization: {scheme} {}", agent.token);
        agent.bare("GET /status", &headers).ok();
    }
    for route in ["GET /api/audit", "GET /api/approvals", "PUT /api/kill-switch"] {
        agent.send(route, "").refused(403, "not_operator");
    }

    fx.ari(&["token", "revoke", caller["tokenId"].as_str().unwrap()]).ok();
    assert_eq!(agent.get("/status").refused(401, "bad_token").body["error"], "Invalid API key");
    assert_eq!(fx.ari(&["token", "list", "--json"]).json()[1]["state"], "revoked");
    assert_eq!(fx.ari(&["token", "revoke", "nothing"]).code, 2);
    assert_eq!(fx.ari(&["token", "create", "--tenant", "a:b"]).code, 2);

    let typo = fx.ari(&["token", "create", "--scope", "tools:raed_file", "--expires", "1d"]).ok();
    assert!(typo.stderr.contains("no tool called raed_file"), "{typo:#?}");
    assert!(fx.ari(&["token", "list"]).ok().stdout.contains(", until 20"));

    let brief = server.client(&["--expires", "200ms"]);
    wait_until("the token expires", || brief.get("/status").status == 401);
    let missing = agent.bare("GET /status", "Host: localhost").refused(401, "no_token");
    assert_eq!(missing.body["error"], "Authentication required");
    assert_eq!(agent.bare("GET /health", "Host: localhost").ok()["status"], "healthy");
}

#[test]
fn only_the_operators_file_holds_a_secret() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "");
    let (agent, file) = (server.client(&[]), fx.state().join("token"));
    agent.call("read_file", json!({"path": agent.token})).ok();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let holders = |token| fx.plain(&format!("grep -rlF {token} ~/.ari ../../outside")).stdout;
    assert_eq!(holders(&server.operator.token).trim(), file.to_str().unwrap());
    assert_eq!(holders(&agent.token), "");
}

#[test]
fn the_operators_token_lasts_until_its_file_is_removed() {
    let fx = Fixture::new();
    let first = Server::start(&fx, "").operator.token.clone();
    assert_eq!(Server::start(&fx, "").operator.token, first);
    std::fs::remove_file(fx.state().join("token")).unwrap();
    let server = Server::start(&fx, "");
    server.operator.get("/status").ok();
    server.operator.with_token(&first).get("/status").refused(401, "bad_token");
}

#[test]
fn the_keys_of_ari_and_ernest_agent_work() {
    let fx = Fixture::new();
    let variables = [("ARI_API_KEY", "key-for-ari"), ("API_KEY", "tenant-acme")];
    let server = Server::with_variables(&fx, "", &variables);
    server.operator.with_token("key-for-ari").get("/api/audit").ok();
    let status = server.operator.with_token("tenant-acme").get("/status").ok();
    assert_eq!([&status["caller"]["tenant"], &status["caller"]["trust"]], ["acme", "standard"]);
    server.operator.with_token("tenant-other").get("/status").refused(401, "bad_token");
}

#[test]
fn a_token_does_only_what_its_scopes_name() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "");
    let note = json!({"path": "note", "content": "hello"});
    let prometheus = server.client(&["--scope", "metrics"]);
    assert_eq!(prometheus.get("/metrics").status, 200);
    assert_eq!(prometheus.get("/api/tools").ok()["tools"], json!([]));
    prometheus.call("write_file", note.clone()).refused(403, "out_of_scope");
    for route in ["POST /message", "POST /agent/run-once"] {
        prometheus.send(route, "").refused(403, "out_of_scope");
    }
    assert!(!fx.workspace.join("note").exists());

    let writer = server.client(&["--scope", "tools:write_file,Messages"]);
    writer.call("write_file", note).output();
    writer.send("POST /message", json!({"content": "hi"})).ok();
    let refused = writer.call("read_file", json!({"path": "note"})).refused(403, "out_of_scope");
    assert!(refused.text.contains("--scope tools:read_file"));

    let auditor = server.client(&["--trust", "operator", "--scope", "audit"]);
    auditor.get("/api/audit").ok();
    auditor.send("PUT /api/kill-switch", json!({"on": true})).refused(403, "out_of_scope");
    assert!(fx.ari(&["token", "list"]).stdout.contains("(tools:write_file, messages)"));
    for scope in ["metric", "tools:", "audit"] {
        assert_eq!(fx.ari(&["token", "create", "--scope", scope]).code, 2);
    }
}

#[test]
fn a_token_from_before_scopes_keeps_its_rights() {
    let fx = Fixture::new();
    // The hash is that of `abc`.
    let stored = json!({"version": 1, "tokens": [{
        "tokenId": "ba7816bf8f01", "tenant": "default", "agent": "old", "trust": "operator",
        "sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        "createdAt": "2026-12-01T00:00:00.000Z", "expiresAt": null, "revokedAt": null, "inFile": false,
    }]});
    crate::support::write(fx.state().join("tokens.json"), stored.to_string());
    let server = Server::start(&fx, "");
    server.client(&["--scope", "metrics"]);
    let old = server.operator.with_token("abc");
    old.call("list_dir", json!({})).output();
    old.get("/api/audit").ok();
    let rewritten = crate::support::read(fx.state().join("tokens.json"));
    let rewritten: serde_json::Value = serde_json::from_str(&rewritten).unwrap();
    assert_eq!(rewritten["tokens"][0], stored["tokens"][0]);
}
