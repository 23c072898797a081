//! Tool calls and runs' questions that wait, and what became of them.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use crate::browser::{self, Browser};
use crate::client::{Server, answer};
use crate::support::{Fixture, read, wait_until, write};
use crate::{Background, CONFIG};

#[test]
fn each_call_keeps_its_own_outcome() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let brief =
        "[tools.brief]\ncommand = ['true']\ntier = 'destructive'\napproval_timeout = '50ms'";
    let server = Server::start(&fx, &format!("{CONFIG}{brief}"));
    let (agent, mut page) = (server.client(&["--agent", "tidy"]), Browser::signed_in(&server));
    page.go("#/approvals");
    let call = agent.begin_call("delete_file", json!({"path": "elsewhere"}));
    page.wait_for("article", "elsewhere");
    fx.ari(&["deny", &server.waiting(), "--reason", "not today"]).ok();
    answer(call).refused(403, "approval_denied");
    let call = agent.begin_call("delete_file", json!({"path": "dropped"}));
    page.wait_for("article", "dropped");
    drop(call);
    agent.call("brief", json!({})).refused(403, "approval_lapsed");

    for _ in ["as it happened", "after a reload"] {
        page.wait_for("main", "denieddelete_file {path: elsewhere}By command-line: not today");
        page.wait_for("main", "withdrawndelete_file {path: dropped}");
        page.wait_for("main", "expiredbrief");
        page.wait_for_count("article", 0);
        page.open(server.operator.port, "/ui#/approvals");
    }
    page.assert_no_complaint();
}

#[test]
fn a_refused_call_is_not_green_and_the_next_stays_in_reach() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let server = Server::start(&fx, CONFIG);
    let (agent, mut page) = (server.client(&["--agent", "tidy"]), Browser::signed_in(&server));
    page.go("#/approvals");
    let mut calls = Vec::new();
    for number in 0..9 {
        write(fx.workspace.join(format!("file{number}")), "");
        calls.push(agent.begin_call("delete_file", json!({"path": format!("file{number}")})));
        wait_until("it waits", || {
            server.operator.get("/api/approvals").ok()["approvals"][number].is_object()
        });
    }
    let last = calls.pop().unwrap();
    page.wait_for_count("article", 9);
    // Notes whether a card could be clicked in the moment that it moved up.
    page.evaluate(
        "new MutationObserver(() => (window.wasArmed ||= Boolean(document.querySelector('article \
         button:enabled')))).observe(document.querySelector('article').parentNode, {childList: true})",
    );
    for (number, call) in calls.into_iter().enumerate() {
        page.wait_for("article:first-child", &format!("file{number}"));
        page.click("article:first-child button", "Approve");
        answer(call).output();
    }
    page.wait_for_count("article", 1);
    assert_eq!(page.evaluate("window.wasArmed"), false);
    let bottom = "document.querySelector('article').getBoundingClientRect().bottom + scrollY";
    assert_eq!(page.evaluate(&format!("{bottom} < innerHeight")), true);

    fx.ari(&["kill-switch", "on"]).ok();
    page.click("article button", "Approve");
    answer(last).refused(403, "kill_switch");
    page.wait_for(".decided .line:first-child", "Approved by operator, but the kill switch is on");
    assert_eq!(page.text(".decided .line:first-child .bad"), "refused");
    fx.ari(&["kill-switch", "off"]).ok();

    let _own = server.operator.begin_call("delete_file", json!({"path": "file8"}));
    page.wait_for("article", &format!("ari-supervise approve {}", server.waiting()));
    assert_eq!(page.count("article button"), 0);
    fx.ari(&["kill-switch", "on"]).ok();
    assert!(fx.ari(&["approve", &server.waiting()]).ok().stdout.contains("the call is refused"));
    page.assert_no_complaint();
}

#[test]
fn a_question_of_a_live_run_is_announced_and_answered() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let file = write(fx.workspace.join(".envrc"), "old\n");
    let server = Server::start(&fx, CONFIG);
    let mut page = Browser::signed_in(&server);
    // A headless browser has no desktop, and its tab always has the focus.
    page.evaluate(
        "document.hasFocus = () => false;
         window.Notification = class {
             static requestPermission = async () => (this.permission = 'granted');
             constructor(title, {body}) { window.notified = body }
         }",
    );
    page.go("#/approvals");
    page.click("button", "Notifications: off");
    page.wait_for("button", "Notifications: on");

    let script = "echo new >draft; mv draft .envrc; touch .mcp.json || touch refused";
    let _run = Background::start(&fx, &["--ask"], script);
    page.wait_for("article .added", "+new");
    page.wait_until("document.title.startsWith('(1) ') && notified.endsWith('.envrc')");
    let answers = "[...document.querySelectorAll('article button')].map((it) => it.textContent)";
    assert_eq!(page.evaluate(answers), json!(["once", "this run", "always here", "no"]));
    page.click("article button", "this run");
    page.wait_for("article", ".mcp.json");
    assert_eq!(read(&file), "new\n");
    page.click("article button.danger", "no");
    wait_until("the command goes on", || fx.workspace.join("refused").exists());
    page.wait_for(".decided .line:first-child", "denied");
    page.wait_for(".decided .line:last-child", "By operator (this run)");
    page.wait_until("document.title.startsWith('Approvals')");
    page.assert_no_complaint();
}

#[test]
fn an_mcp_call_is_approved() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    write(fx.workspace.join("server.py"), include_str!("../mcp/server.py"));
    write(fx.workspace.join("tools.json"), json!([{"name": "wipe"}]).to_string());
    let server = Server::start(&fx, CONFIG);
    let mut page = Browser::signed_in(&server);
    let mut command = fx.ari_command(&["mcp", "--", "/usr/bin/python3", "server.py"]);
    let mut session = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let params = json!({"name": "wipe", "arguments": {"disk": "spare"}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    writeln!(session.stdin.as_ref().unwrap(), "{call}").unwrap();

    page.go("#/approvals");
    page.wait_for("article pre", r#""disk": "spare""#);
    page.click("article button", "Approve");
    let reply = BufReader::new(session.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(reply.contains("spare") && !reply.contains("isError"), "{reply}");
    page.wait_for(".decided", "approvedwipe");
    session.wait().unwrap();
    page.assert_no_complaint();
}
