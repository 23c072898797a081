//! The kill switch's reach, and what `/metrics` tells.

use serde_json::json;

use crate::client::Server;
use crate::support::{Fixture, read, wait_until, write};

#[test]
fn the_kill_switch_says_what_it_covers_and_can_stop_runs() {
    let fx = Fixture::new();
    assert!(fx.ari(&["kill-switch", "on"]).ok().stdout.contains("Runs go on"));
    let mut live = fx.confined_command(&[], "touch started; sleep 600").spawn().unwrap();
    wait_until("the run starts", || fx.workspace.join("started").exists());

    fx.ari(&["kill-switch", "on", "--runs"]).ok();
    assert!(!live.wait().unwrap().success());
    assert_eq!(fx.ari(&["kill-switch", "on", "--json"]).json(), json!({"on": true, "runs": true}));
    for refused in [fx.confined("touch again"), fx.ari(&["mcp", "--", "touch", "again"])] {
        assert!(refused.code == 125 && refused.stderr.contains("kill-switch off"), "{refused:#?}");
    }
    assert!(!fx.workspace.join("again").exists());

    let server = Server::start(&fx, "");
    server.operator.send("PUT /api/kill-switch", json!({"on": false})).ok();
    fx.confined("true").ok();
    server.operator.send("PUT /api/kill-switch", json!({"on": true, "runs": true})).ok();
    assert_eq!(fx.confined("true").code, 125);
}

#[test]
fn metrics_show_denials_and_a_broken_chain() {
    let fx = Fixture::new();
    let server = Server::start(&fx, crate::client::NO_RATE_LIMITS);
    let shows = |line: &str| server.operator.get("/metrics").text.lines().any(|it| it == line);
    server.operator.call("write_file", json!({"path": ".envrc", "content": "x"})).ok();
    assert!(shows(r#"ari_denials_total{guarantee="protected"} 1"#));
    assert!(shows(r#"ari_tool_calls_total{tool="write_file",result="failure"} 1"#));
    assert!(shows("ari_audit_valid 1"));

    let files = std::fs::read_dir(fx.state().join("audit")).unwrap().map(|it| it.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|it| it == "jsonl")) {
        write(&file, read(&file).replace("gateway_started", "gateway_stopped"));
    }
    wait_until("the change shows", || shows("ari_audit_valid 0"));
}
