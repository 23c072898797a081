//! An operator's main paths, in Chromium and in Firefox.

use std::fs::File;
use std::os::unix::fs::FileExt;

use serde_json::json;

use crate::browser::{self, Browser};
use crate::client::{NO_RATE_LIMITS, Server, answer, events};
use crate::mock_model::MockModel;
use crate::support::{Fixture, finish, read, wait_until, write};
use crate::{Background, CONFIG};

macro_rules! in_both_browsers {
    ($($test:ident),*) => {
        $(mod $test {
            use super::{Browser, Fixture, browser};

            #[test]
            fn in_chromium() {
                if browser::is_at_hand() {
                    let files = Fixture::new();
                    super::$test(&mut Browser::start(&files));
                }
            }
        })*

        /// Firefox takes long to start, so one serves all. Each gateway has an origin of its own.
        #[test]
        #[ignore = "slow"]
        fn the_main_paths_work_in_firefox() {
            if browser::has("firefox-esr") {
                let files = Fixture::new();
                let mut page = Browser::firefox(&files);
                $($test(&mut page);)*
            }
        }
    };
}

in_both_browsers!(
    a_run_appears_and_is_killed_and_undone,
    one_call_is_approved_and_another_denied_and_the_kill_switch_stops_the_rest,
    the_chain_is_searched_paged_and_verified,
    charts_budgets_profiles_and_the_manual_are_shown
);

fn a_run_appears_and_is_killed_and_undone(page: &mut Browser) {
    let fx = Fixture::new();
    let notes = write(fx.workspace.join("notes"), "kept\n");
    let server = Server::start(&fx, CONFIG);
    page.sign_in(&server);
    page.wait_for(".empty", "No runs to show");

    let outside = fx.outside.join("file");
    let script = format!("echo spoilt >notes; touch added; touch {} || :", outside.display());
    let mut run = Background::start(&fx, &[], &script);
    page.wait_for("tbody .badge", "running");
    page.press("j");
    page.press("Enter");
    page.wait_for("td code", "--write");
    page.wait_for("td", outside.to_str().unwrap());

    page.click("main button", "Kill");
    page.click("dialog button", "Cancel");
    assert!(events(&fx, "kill_requested").is_empty());
    page.click("main button", "Kill");
    page.click("dialog button", "Kill");
    page.wait_for(".badge", "killed");
    assert_eq!(run.0.wait().unwrap().code(), Some(143));
    wait_until("the kill is on record", || !events(&fx, "kill_requested").is_empty());
    assert_eq!(events(&fx, "kill_requested")[0]["actor"], "operator");

    page.wait_for(".removed", "-kept");
    page.wait_for(".added", "+spoilt");
    write(fx.workspace.join("added"), "the operator's own work");
    page.click(".head button", "Undo");
    page.wait_for("dialog", "1 path left alone");
    assert_eq!(read(&notes), "spoilt\n");
    page.click("dialog button", "Undo");
    page.wait_for("dialog", "Restored 1 path");
    assert_eq!(read(&notes), "kept\n");
    assert!(fx.workspace.join("added").exists());

    page.click("dialog button", "Close");
    page.wait_for(".badge", "partly undone");
    page.click(".head button", "Undo");
    page.click("dialog input", "");
    page.click("dialog button", "Undo");
    page.wait_for("dialog", "Restored 1 path");
    assert!(!fx.workspace.join("added").exists());
    page.assert_no_complaint();
}

fn one_call_is_approved_and_another_denied_and_the_kill_switch_stops_the_rest(page: &mut Browser) {
    let fx = Fixture::new();
    let [old, needed] = ["old", "needed"].map(|name| write(fx.workspace.join(name), "x"));
    let server = Server::start(&fx, CONFIG);
    let agent = server.client(&["--agent", "tidy"]);
    page.sign_in(&server);
    page.press("2");
    page.wait_for(".empty", "Nothing waits");

    let first = agent.begin_call("delete_file", json!({"path": "old"}));
    page.wait_for("article:first-child pre", r#""path": "old""#);
    let second = agent.begin_call("delete_file", json!({"path": "needed"}));
    page.wait_for("article:last-child pre", r#""path": "needed""#);
    page.wait_until("document.title.startsWith('(2) ')");

    page.click("article:first-child button", "Approve");
    answer(first).output();
    page.wait_for_count("article", 1);
    page.fill("article:last-child input", "still in use");
    page.click("article:last-child button", "Deny");
    assert!(answer(second).refused(403, "approval_denied").text.contains("still in use"));
    assert_eq!((old.exists(), needed.exists()), (false, true));

    page.click("button", "Kill switch: off");
    page.wait_for(".banner", "The kill switch is on");
    agent.call("list_dir", json!({})).refused(403, "kill_switch");
    page.click("button", "Kill switch: on");
    page.click("dialog button", "Turn off");
    page.wait_for("button", "Kill switch: off");
    agent.call("list_dir", json!({})).output();
    page.assert_no_complaint();
}

fn the_chain_is_searched_paged_and_verified(page: &mut Browser) {
    let fx = Fixture::new();
    let server = Server::start(&fx, &format!("{NO_RATE_LIMITS}ui = true"));
    let acme = server.client(&["--tenant", "acme"]);
    acme.call("write_file", json!({"path": "Needle.txt", "content": "x"})).output();
    for _ in 0..60 {
        server.operator.send("POST /message", json!({"content": "hello"})).ok();
    }
    page.sign_in(&server);
    page.click("nav a", "Audit");
    page.wait_for(".badge", "verified");
    page.wait_for_count("summary", 50);
    assert!(!page.text("main").contains("Needle"));
    page.click("a", "Older than");
    page.wait_for("summary", "token_created");

    page.press("/");
    page.wait_until("document.activeElement.name == 'q'");
    page.enter("[name=q]", "needle");
    // The call, and the end of its run, which names what it changed.
    page.wait_for_count("summary", 2);
    page.wait_for("summary", "tool_call");
    acme.call("read_file", json!({"path": "Needle.txt"})).output();
    page.wait_for("summary", "read_file");
    page.enter("[name=q]", "haystack");
    page.wait_for(".empty", "No event matches");
    page.go("#/audit?tenant=acme&action=tool_result");
    page.wait_until("document.querySelectorAll('summary').length == 2");

    let segment = fx.state().join("audit/0000000000000000.jsonl");
    let place = read(&segment).find("Needle").unwrap() as u64;
    File::options().write(true).open(&segment).unwrap().write_all_at(b"Noodle", place).unwrap();
    page.wait_for(".badge", "broken");
    page.click("button", "Verify again");
    page.wait_for(".verdict", "The chain is broken at event");
    page.assert_no_complaint();
}

fn charts_budgets_profiles_and_the_manual_are_shown(page: &mut Browser) {
    let (fx, model) = (Fixture::new(), MockModel::start());
    let config = format!("{CONFIG}[agent.tenants.acme]\nruns_per_hour = 1");
    let server = Server::start(&fx, &config);
    let call = r#"curl -sf $OPENAI_BASE_URL/chat/completions -H "Authorization: Bearer $OPENAI_API_KEY" -d '{"model": "m", "messages": []}'"#;
    let mut run = fx.confined_command(&["--upstream", &model.upstream("openai")], call);
    finish(run.env("OPENAI_API_KEY", "a-fake-key-for-the-mock")).ok();
    let step = json!({"observation": {"state": {}}});
    let acme = server.client(&["--tenant", "acme"]);
    acme.send("POST /agent/run-once", &step).ok();
    acme.send("POST /agent/run-once", &step).refused(429, "budget");

    page.sign_in(&server);
    page.wait_for("td.number", "120");
    page.wait_for("tr", "refused");
    page.click("nav a", "Usage");
    page.wait_for("tr", "1 of 1 steps an hour");
    let totals = ["tokens", "runs", "blocks"].map(|kind| page.text(&format!(".{kind} strong")));
    assert_eq!(totals, ["120", "2", "1"]);

    page.click("nav a", "Profiles");
    page.click(".split nav a", "read-only");
    page.wait_for("h1", "read-only");
    page.wait_for("tr", "files.workspace");
    page.enter("[name=target]", "~/notes");
    page.wait_for("form .badge", "no");
    page.enter("[name=target]", "notes");
    page.wait_for("form .badge", "yes");
    page.evaluate("document.querySelector('[name=access]').value = 'write'");
    page.press("Enter");
    let said = fx.ari(&["profile", "explain", "write", "notes", "--profile", "read-only"]).stdout;
    page.wait_for("form p", said.lines().next().unwrap().strip_prefix("no: ").unwrap());

    page.click("nav a", "Manual");
    page.click(".prose a[href^='#/manual/ui']", "");
    page.wait_for(".prose h1", "web page");
    page.assert_no_complaint();
}
