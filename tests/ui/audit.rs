//! The chain: its verdict, its filters and its search.

use std::fs::File;
use std::os::unix::fs::FileExt;

use serde_json::{Value, json};

use crate::browser::{self, Browser};
use crate::client::{Server, answer};
use crate::mock_model::{MockModel, Script};
use crate::support::{Fixture, read, write};
use crate::{CONFIG, id_of, newest_run};

#[test]
fn a_filter_finds_all_that_belongs_to_a_step_a_run_or_a_tenant() {
    if !browser::is_at_hand() {
        return;
    }
    let decision =
        json!({"actionType": "delete_file", "confidence": 1, "actionPayload": {"path": "old"}});
    let script = Script { text: Some(decision.to_string()), ..Script::default() };
    let (fx, model) = (Fixture::new(), MockModel::following(script));
    write(fx.home.join("ari-tenants/acme/old"), "");
    let config = format!(
        "{CONFIG}[agent]\nprovider = 'ollama'\nmodel = 'm'\n\
         allowlist = ['127.0.0.1']\nmax_steps = 1\n[providers.ollama]\nurl = '{}'",
        model.url()
    );
    let server = Server::start(&fx, &config);
    server.client(&["--tenant", "chatty"]).send("POST /message", json!({"content": "hi"})).ok();
    let step = json!({"observation": {"state": {}}, "goal": {"id": "g", "title": "Tidy up"}});
    let step =
        server.client(&["--tenant", "acme"]).begin("POST /agent/run-once", &step.to_string());
    fx.ari(&["approve", &server.waiting()]).ok();
    let reply = answer(step.unwrap()).ok();
    let (step, run) = (id_of(&reply), reply["actionResult"]["run"].as_str().unwrap());
    fx.confined("true").ok();

    let mut page = Browser::signed_in(&server);
    let call = "approval_requested approval_granted tool_call run_started run_ended tool_result";
    let whole = format!(
        "agent_run_started model_request model_reply agent_decision {call} agent_run_ended"
    );
    for (filter, value, actions) in [
        ("run", step, whole.clone()),
        ("run", run, call.to_owned()),
        ("tenant", "acme", whole.clone()),
    ] {
        page.go(&format!("#/audit?{filter}={value}"));
        let shown =
            "[...document.querySelectorAll('.action')].map((it) => it.textContent).reverse()";
        page.wait_until(&format!("{shown}.join(' ') == '{actions}'"));
        let listed = fx.ari(&["audit", "list", "--json", &format!("--{filter}"), value]).json();
        let listed = listed.as_array().unwrap().iter().flat_map(|event| event["action"].as_str());
        assert_eq!(Vec::from_iter(listed).join(" "), actions);
    }
    page.wait_until("document.querySelector('[name=tenant] [value=chatty]')");
    page.go(&format!("#/runs/{step}"));
    page.wait_for("h1", "agent step");
    page.wait_for("summary", "tool_result");
    page.assert_no_complaint();
}

#[test]
fn the_verdict_follows_a_chain_of_several_segments() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let server = Server::start(&fx, CONFIG);
    let mut page = Browser::signed_in(&server);
    for name in ["archived", "middle", "newest"] {
        fx.ari(&["run", "--", "touch", name]).ok();
        newest_run(&server, |run| run["command"] == format!("touch {name}"));
        (name != "newest").then(|| fx.ari(&["audit", "rotate"]).ok());
    }
    // One segment stays in the archive, and two make up the chain.
    let back = "cd ~/.ari; name=$(ls audit-archive | grep jsonl | tail -1); mv audit-archive/$name audit; echo $name";
    let segment = fx.state().join("audit").join(fx.plain(back).ok().stdout.trim());
    page.go("#/audit");
    page.wait_for("summary", "middle");
    page.wait_for(".badge", "verified");

    let place = read(&segment).find("middle").unwrap() as u64;
    let change =
        |text: &[u8]| File::options().write(true).open(&segment)?.write_all_at(text, place);
    change(b"muddle").unwrap();
    page.wait_for(".badge", "broken");
    page.wait_for("summary", "muddle");
    page.go("#/runs");
    page.wait_for(".banner", "The chain is broken");
    change(b"middle").unwrap();
    page.wait_for_count(".banner", 0);
    page.click("td a", "touch archived");
    page.wait_for("summary", "run_started");

    page.go("#/audit");
    page.wait_for("summary", "newest");
    fx.plain("cd ~/.ari; mv audit audit-archive ~").ok();
    page.wait_for(".badge", "broken");
    page.wait_for_count("summary", 0);
    fx.plain("mv ~/.ari/audit-head ~").ok();
    page.wait_for(".verdict", "was moved away or replaced");
    page.wait_for(".badge", "replaced");
    assert!(!page.text("main").contains("verified"));
    page.assert_no_complaint();
}

#[test]
fn what_a_row_shows_can_be_searched_for() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let server = Server::start(&fx, CONFIG);
    let content = json!({"path": "a/b", "content": "two words"});
    server.operator.call("no_such_tool", content).refused(404, "unknown_tool");
    let named = json!({"sha256": "c0ffee", "path": "image"});
    server.operator.call("verify", named).refused(404, "unknown_tool");
    let mut page = Browser::signed_in(&server);
    page.go("#/audit");
    page.wait_for("summary", "{sha256: c0ffee, path: image}");
    let row = "[...document.querySelectorAll('summary .grow')].map((it) => it.textContent)";
    let row: Value = page.evaluate(&format!("{row}.find((it) => it.includes('a/b'))"));
    for (text, count) in
        [(row.as_str().unwrap(), 1), ("code=unknown_tool", 2), ("path: a/b", 1), ("code=a/b", 0)]
    {
        page.enter("[name=q]", text);
        page.wait_for("main", if count > 0 { "tool_refused" } else { "No event matches" });
        page.wait_for_count("summary", count);
    }
    page.assert_no_complaint();
}
