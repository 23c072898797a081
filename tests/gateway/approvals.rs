use nix::sys::signal::Signal;
use serde_json::json;

use crate::client::{Server, answer, events};
use crate::support::{Fixture, wait_until, write};

const PATIENT: &str = "[gateway]\napproval_timeout = '5m'";

#[test]
fn an_approval_covers_one_call_once() {
    let fx = Fixture::new();
    let file = write(fx.workspace.join("old"), "x");
    let server = Server::start(&fx, PATIENT);
    let agent = server.client(&[]);
    let call = agent.begin_call("delete_file", json!({"path": "old"}));
    let id = server.waiting();
    let listed = server.operator.get("/api/approvals").ok();
    assert_eq!(listed["approvals"][0]["arguments"], json!({"path": "old"}));
    assert!(file.exists());
    server.operator.send(&format!("POST /api/approvals/{id}/approve"), "").ok();
    answer(call).output();
    assert!(!file.exists());
    assert_eq!(events(&fx, "approval_granted")[0]["actor"], "operator");
    assert_eq!(events(&fx, "tool_call")[0]["details"]["approval"], *id);

    write(&file, "x");
    let again = agent.begin_call("delete_file", json!({"path": "old"}));
    let second = server.waiting();
    assert_eq!(fx.ari(&["approve", &id]).code, 2);
    fx.ari(&["deny", &second, "--reason", "still needed"]).ok();
    assert!(answer(again).refused(403, "approval_denied").text.contains("still needed"));
    assert!(file.exists());
}

#[test]
fn an_unanswered_call_lapses_and_an_abandoned_one_is_withdrawn() {
    let fx = Fixture::new();
    let file = write(fx.workspace.join("old"), "x");
    let hasty = "[tools.write_file]\ntier = 'DESTRUCTIVE'\napproval_timeout = '100ms'";
    let server = Server::start(&fx, &format!("{PATIENT}\n{hasty}"));
    let overwrite = json!({"path": "old", "content": "y"});
    server.operator.call("write_file", overwrite).refused(403, "approval_lapsed");
    assert_eq!(events(&fx, "approval_lapsed").len(), 1);

    let call = server.operator.begin_call("delete_file", json!({"path": "old"}));
    let id = server.waiting();
    drop(call);
    wait_until("it is withdrawn", || events(&fx, "approval_withdrawn").len() == 1);
    assert_eq!(fx.ari(&["approve", &id]).code, 2);

    let _call = server.operator.begin_call("delete_file", json!({"path": "old"}));
    let id = server.waiting();
    server.signal(Signal::SIGKILL);
    drop(server);
    assert_eq!(fx.ari(&["approvals", "--json"]).json(), json!([]));
    assert_eq!(fx.ari(&["approve", &id]).code, 2);
    assert_eq!(crate::support::read(file), "x");
}

#[test]
fn the_caller_cannot_approve() {
    let fx = Fixture::new();
    let server = Server::start(&fx, PATIENT);
    let flags = ["--agent", "boss", "--trust", "operator"];
    let caller = server.client(&flags);
    let _call = caller.begin_call("delete_file", json!({"path": "old"}));
    let route = format!("POST /api/approvals/{}/approve", server.waiting());
    caller.send(&route, "").refused(403, "own_call");
    server.client(&flags).send(&route, "").refused(403, "own_call");
    server.client(&[]).send(&route, "").refused(403, "not_operator");
    server.operator.send(&route, "").ok();
}

#[test]
fn a_sandbox_with_our_port_and_the_operators_token_cannot_approve() {
    let fx = Fixture::new();
    let file = write(fx.workspace.join("old"), "x");
    let server = Server::start(&fx, PATIENT);
    let call = server.client(&[]).begin_call("delete_file", json!({"path": "old"}));
    let (id, port) = (server.waiting(), server.operator.port.to_string());
    let curl = format!("curl -s -H 'X-ARI-Key: {}' http://127.0.0.1:{port}", server.operator.token);
    let approve = format!("{curl}/api/approvals/{id}/approve -X POST");
    let program = std::fs::read_link(format!("/proc/{}/exe", server.child.id())).unwrap();
    let program = program.to_str().unwrap().to_owned();
    let inside =
        |script: &str| fx.confined_with(&["--allow-port", &port, "--read", &program], script);

    assert!(inside(&format!("{curl}/status")).stdout.contains("loopbackOnly"));
    for script in [
        approve.clone(),
        format!("{approve} --noproxy '' --proxytunnel --proxy $HTTP_PROXY"),
        format!("{curl}/api/kill-switch -X PUT -d '{{\"on\": false}}'"),
    ] {
        let refused = inside(&script).json();
        assert_eq!(refused["code"], "from_sandbox", "{refused}");
    }
    let command = format!("ARI_HOME={} {program} approve {id}", fx.state().display());
    assert_eq!(inside(&command).code, 2);
    assert!(file.exists());

    assert_eq!(fx.plain(&approve).json()["id"], *id);
    answer(call).output();
}

#[test]
fn arguments_are_shown_as_text() {
    let fx = Fixture::new();
    let server = Server::start(&fx, PATIENT);
    let path = "a\u{1b}[2J\u{9b}\u{202e}\nb";
    let _call = server.operator.begin_call("delete_file", json!({"path": path}));
    server.waiting();
    let shown = fx.ari(&["approvals"]).stdout;
    assert!(shown.contains(r#"{"path":"a\u001b[2J\u009b\u202e\nb"}"#), "{shown}");
    assert_eq!(fx.ari(&["approvals", "--json"]).json()[0]["arguments"]["path"], path);
}

#[test]
fn the_kill_switch_stops_waiting_and_new_calls_across_a_restart() {
    let fx = Fixture::new();
    let file = write(fx.workspace.join("old"), "x");
    let server = Server::start(&fx, PATIENT);
    let call = server.operator.begin_call("delete_file", json!({"path": "old"}));
    let id = server.waiting();
    server.operator.send("PUT /api/kill-switch", json!({"on": true})).ok();
    fx.ari(&["approve", &id]).ok();
    answer(call).refused(403, "kill_switch");
    assert!(file.exists());

    drop(server);
    let server = Server::start(&fx, "");
    server.operator.call("list_dir", json!({})).refused(403, "kill_switch");
    assert_eq!(fx.ari(&["kill-switch", "off", "--json"]).json(), json!({"on": false}));
    server.operator.call("list_dir", json!({})).output();
}

#[test]
fn a_call_whose_token_is_revoked_while_it_waits_is_not_made() {
    let fx = Fixture::new();
    let server = Server::start(&fx, PATIENT);
    for revokes in [false, true] {
        let file = write(fx.workspace.join("old"), "x");
        let agent = server.client(&["--trust", "operator"]);
        let token = agent.get("/status").ok()["caller"]["tokenId"].take();
        let call = agent.begin_call("delete_file", json!({"path": "old"}));
        let id = server.waiting();
        if revokes {
            fx.ari(&["token", "revoke", token.as_str().unwrap()]).ok();
        }
        fx.ari(&["approve", &id]).ok();
        match revokes {
            true => _ = answer(call).refused(403, "token_ended"),
            false => _ = answer(call).output(),
        }
        assert_eq!(file.exists(), revokes);
    }
}

#[test]
fn a_call_whose_tool_is_switched_off_while_it_waits_is_not_made() {
    let fx = Fixture::new();
    let file = write(fx.workspace.join("old"), "x");
    let server = Server::start(&fx, PATIENT);
    let call = server.operator.begin_call("delete_file", json!({"path": "old"}));
    let id = server.waiting();
    crate::client::configure(&fx, "[tools.delete_file]\nenabled = false");
    server.signal(nix::sys::signal::Signal::SIGHUP);
    wait_until("the reload", || server.log().contains("config_reloaded"));
    fx.ari(&["approve", &id]).ok();
    answer(call).refused(404, "unknown_tool");
    assert!(file.exists());
}

#[test]
fn the_kill_switch_stops_a_call_that_waits_for_its_turn() {
    let fx = Fixture::new();
    let tool = "[tools.hold]\ncommand = ['sh', '-c', 'mktemp began.XXXXXX; exec flock -s gate true']\n\
        tier = 'write'\ntimeout = '10m'\n";
    let gate = std::fs::File::create(fx.workspace.join("gate")).unwrap();
    gate.lock().unwrap();
    let server = Server::start(&fx, tool);
    let began = || std::fs::read_dir(&fx.workspace).unwrap().count() - 1;
    let running: Vec<_> = (0..64).map(|_| server.operator.begin_call("hold", json!({}))).collect();
    wait_until("every place is taken", || began() == 64);
    let queued = server.operator.begin_call("hold", json!({}));
    wait_until("it has passed the gate", || events(&fx, "tool_call").len() == 65);

    fx.ari(&["kill-switch", "on"]).ok();
    gate.unlock().unwrap();
    answer(queued).refused(403, "kill_switch");
    running.into_iter().for_each(|call| _ = answer(call).output());
    assert_eq!(began(), 64);
}

#[test]
fn a_runs_question_is_listed_and_only_an_operator_answers_it() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "");
    let flags = ["--ask", "--timeout", "100s"];
    let mut run = fx.confined_command(&flags, "echo x > .envrc").spawn().unwrap();
    let first = || server.operator.get("/api/approvals").ok()["questions"][0].clone();
    wait_until("the question is listed", || !first().is_null());
    let route = format!("POST /api/questions/{}/answer", first()["id"].as_str().unwrap());
    assert_eq!(server.client(&[]).send(&route, r#"{"answer": "once"}"#).status, 403);
    assert_eq!(server.operator.send(&route, r#"{"answer": "always"}"#).status, 400);
    server.operator.send(&route, r#"{"answer": "once"}"#).ok();
    assert!(run.wait().unwrap().success() && fx.workspace.join(".envrc").exists());
    assert_eq!(events(&fx, "question_answered")[0]["actor"], "operator");
}
