//! The JSON routes and their switches.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::FileExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::client::{Client, Server, answer, chain};
use crate::support::{Fixture, finish, installed, read, write};
use crate::{Background, CONFIG, id_of, newest_run};

fn stream(client: &Client) -> impl Iterator<Item = Value> + use<> {
    let lines = BufReader::new(client.begin("GET /ui/events", "").unwrap()).lines();
    let data = |line: String| serde_json::from_str(line.strip_prefix("data: ")?).ok();
    lines.map(Result::unwrap).filter_map(data)
}

#[test]
fn the_page_is_off_until_it_is_asked_for() {
    let fx = Fixture::new();
    for (value, status) in [("", 404), ("false", 404), ("1", 200), ("true", 200)] {
        let server = Server::with_variables(&fx, "", &[("OBS_UI_ENABLED", value)]);
        let described = server.operator.get("/openapi.json").ok();
        for path in ["/ui", "/ui/runs", "/ui/active-runs", "/ui/docs"] {
            let reply = server.operator.get(path);
            assert_eq!((reply.status, status == 404), (status, reply.text.contains("is off")));
            assert_eq!(described["paths"][path].is_object(), status == 200);
        }
    }
    let root = write(fx.workspace.join("notes.md"), "# Notes");
    for (name, value) in [
        ("OBS_UI_SKIP_AUTH", "maybe"),
        ("OBS_UI_MAX_RUNS", "0"),
        ("OBS_UI_MD_ROOTS", "notes.md"),
        ("OBS_UI_MD_ROOTS", root.to_str().unwrap()),
    ] {
        let refused = finish(fx.ari_command(&["serve", "--ui", "--port", "0"]).env(name, value));
        assert!(refused.code == 2 && refused.stderr.contains(name), "{refused:?}");
    }
}

#[test]
fn a_tenant_sees_its_own_runs_and_events_and_no_more() {
    let fx = Fixture::new();
    let mut server = Server::with_variables(&fx, CONFIG, &[("API_KEY", "tenant-acme")]);
    let (acme, other) = (server.operator.with_token("tenant-acme"), server.client(&[]));
    fx.confined("true").ok();
    other.call("list_dir", json!({})).output();
    let run = acme.call("list_dir", json!({})).ok()["run"].take();
    assert_eq!(server.operator.get("/ui/runs").ok().as_array().unwrap().len(), 3);
    let own = acme.get("/ui/runs").ok();
    assert_eq!(
        (&own[0]["requestId"], &own[0]["tenantId"], &own[1]),
        (&run, &json!("acme"), &Value::Null)
    );

    let (mut events, mut all) = (stream(&acme), stream(&server.operator));
    let mut next = || events.next().map(|event| json!([event["eventType"], event["tenantId"]]));
    assert_eq!(
        [next(), next()],
        ["tool_call", "tool_result"].map(|kind| Some(json!([kind, "acme"])))
    );
    for client in [&other, &acme] {
        client.send("POST /message", json!({"content": "hello"})).ok();
    }
    assert_eq!(next(), Some(json!(["message_received", "acme"])));
    assert!(all.any(|event| event["eventType"] == "run_ended" && event["requestId"] == run));

    let one = format!("/ui/runs/{}", id_of(&own[0]));
    for path in
        [&one, &format!("{one}/diff"), "/ui/audit", "/ui/status", "/ui/usage", "/ui/profiles"]
    {
        server.operator.get(path).ok();
        acme.get(path).refused(403, "not_operator");
        acme.bare(&format!("GET {path}"), "Host: 127.0.0.1").refused(401, "no_token");
    }

    let mut revoked = stream(&other);
    assert_eq!(revoked.next().unwrap()["eventType"], "tool_call", "not the making of a token");
    let id = other.get("/status").ok()["caller"]["tokenId"].take();
    fx.ari(&["token", "revoke", id.as_str().unwrap()]).ok();
    revoked.for_each(drop);
    server.signal(Signal::SIGTERM);
    assert!(server.child.wait().unwrap().success());
    assert_eq!(chain(&fx).pop().unwrap()["details"]["cutOff"], 0);
}

#[test]
fn clearing_needs_its_switch_and_leaves_the_chain_alone() {
    let fx = Fixture::new();
    Server::start(&fx, CONFIG)
        .operator
        .send("POST /ui/clear", "")
        .refused(403, "clear_not_allowed");
    let server = Server::with_variables(&fx, CONFIG, &[("OBS_UI_ALLOW_CLEAR", "1")]);
    fx.confined("true").ok();
    let _live = Background::start(&fx, &[], "true");
    let live = newest_run(&server, |run| run["status"] == "running");
    let before = chain(&fx);
    assert_eq!(server.operator.send("POST /ui/clear", "").ok(), json!({"ok": true}));
    assert_eq!(chain(&fx), before);
    assert_eq!(server.operator.get("/ui/audit").ok()["events"][0]["index"], before.len() - 1);

    drop(server);
    let server = Server::start(&fx, CONFIG);
    assert_eq!(server.operator.get("/ui/runs").ok(), json!([live]));
    assert_eq!(stream(&server.operator).next().unwrap()["eventType"], "gateway_started");
}

#[test]
fn an_old_run_is_still_found_and_a_killed_supervisor_shows_as_lost() {
    let fx = Fixture::new();
    let server = Server::with_variables(&fx, CONFIG, &[("OBS_UI_MAX_RUNS", "1")]);
    fx.confined(r"echo text >$(printf 'not\377utf8'); exit 3");
    let old = newest_run(&server, |_| true);
    let live = Background::start(&fx, &[], "true");
    newest_run(&server, |run| run["status"] == "running");
    drop(live);
    newest_run(&server, |run| run["status"] == "lost");
    fx.confined("true").ok();
    assert_eq!(server.operator.get("/ui/runs").ok().as_array().unwrap().len(), 1);

    let path = format!("/ui/runs/{}", id_of(&old));
    assert_eq!(server.operator.get(&path).ok()["exitCode"], 3);
    let key = server.operator.get(&format!("{path}/diff")).ok()["changes"][0]["key"].take();
    let patch = |key: &str| server.operator.get(&format!("{path}/patch?key={key}"));
    assert!(patch(key.as_str().unwrap()).text.contains("+text"));
    patch(&hex::encode(fx.state().join("token").to_str().unwrap())).refused(404, "not_kept");
    server.operator.send(&format!("POST {path}/kill"), "").refused(409, "not_running");
    server
        .operator
        .send(&format!("POST {path}/undo"), json!({"dryrun": true}))
        .refused(400, "invalid_body");
    server.operator.get("/ui/runs/..%2Ftoken/diff").refused(404, "unknown_run");

    server.operator.send(&format!("POST {path}/undo"), "").ok();
    assert_eq!(server.operator.get(&path).ok()["undone"], true);
    // The page asks each second, and what was searched once is not read again.
    let segment = fx.state().join("audit/0000000000000000.jsonl");
    let place = read(&segment).find(id_of(&old)).unwrap() as u64;
    let segment = std::fs::File::options().write(true).open(segment).unwrap();
    segment.write_all_at(b"spoilt", place).unwrap();
    assert_eq!(server.operator.get(&path).ok()["exitCode"], 3);
}

#[test]
fn a_patch_hides_secrets_but_no_code_and_only_listed_paths_have_one() {
    let fx = Fixture::new();
    let (label, body) = ("RSA PRIVATE KEY-----", "QUJD".repeat(16));
    let text = format!(
        "DB_PASSWORD=correct-horse-7\n-----BEGIN {label}\n{body}\n  '{body}',\nWFla==\n\
         -----END {label}\nplain\n# -----BEGIN {label}\nrm -r ../work\n"
    );
    write(fx.workspace.join("source.c"), text);
    let login = write(fx.home.join(".tool/login"), "");
    let server = Server::start(&fx, CONFIG);
    let grant = ["--write", login.parent().unwrap().to_str().unwrap()];
    fx.confined_with(&grant, "cat source.c >copy.c; echo private >~/.tool/login").ok();
    let run = newest_run(&server, |_| true);
    let patch = |path: &str| {
        server.operator.get(&format!("/ui/runs/{}/patch?key={}", id_of(&run), hex::encode(path)))
    };
    let shown = patch("copy.c").text;
    for secret in ["correct-horse", "QUJD", "WFla"] {
        assert!(!shown.contains(secret), "{shown}");
    }
    for line in ["+DB_PASSWORD=[REDACTED]", "+plain", "+rm -r ../work"] {
        assert!(shown.contains(line), "{shown}");
    }
    assert_eq!(read(&login), "private\n");
    for unlisted in [login.to_str().unwrap(), "source.c", "", r"\x"] {
        patch(unlisted).refused(404, "not_kept");
    }
}

#[test]
fn an_undo_is_not_refused_because_a_page_reads_the_diff() {
    let fx = Fixture::new();
    let server = Server::start(&fx, CONFIG);
    fx.confined("for name in $(seq 200); do echo text >$name; done").ok();
    let (path, operator) =
        (format!("/ui/runs/{}", id_of(&newest_run(&server, |_| true))), &server.operator);
    let undo = |body| operator.send(&format!("POST {path}/undo"), body).ok()["count"].as_u64();
    std::thread::scope(|scope| {
        let undoing = scope.spawn(move || {
            (0..10).for_each(|_| assert_eq!(undo(json!({"dryRun": true})), Some(200)));
            let second = scope.spawn(move || undo(json!({})));
            let mut counts = [undo(json!({})), second.join().unwrap()];
            counts.sort();
            assert_eq!(counts, [Some(0), Some(200)]);
        });
        while !undoing.is_finished() {
            operator.get(&format!("{path}/diff")).ok();
        }
    });
    assert!(!fx.workspace.join("1").exists());
}

#[test]
fn an_agent_step_is_listed_and_killed() {
    let fx = Fixture::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let model = format!(
        "[agent]\nprovider = 'local'\nlocal_url = 'http://{}'\nallowlist = ['127.0.0.1']\n\
         model_timeout = '10m'",
        silent.local_addr().unwrap()
    );
    let server = Server::start(&fx, &format!("{CONFIG}{model}"));
    let step = json!({"observation": {"state": {}}, "goal": {"id": "g", "title": "Tidy up"}});
    let call = server.client(&[]).begin("POST /agent/run-once", &step.to_string()).unwrap();
    let run = newest_run(&server, |run| run["provider"] == "local");
    assert_eq!(server.operator.get("/ui/active-runs").ok()[0]["requestId"], run["requestId"]);
    server.operator.send(&format!("POST /ui/runs/{}/kill", id_of(&run)), "").ok();
    answer(call).refused(403, "killed");
    assert_eq!(server.operator.get("/ui/runs").ok()[0]["status"], "killed");
}

#[test]
fn the_manual_comes_from_the_binary_and_never_from_a_workspace() {
    let fx = Fixture::new();
    let planted = write(fx.workspace.join("README.md"), "# Planted");
    write(fx.workspace.join("docs/run.md"), "# Planted");
    write(fx.outside.join("team/on call.md"), "# On call");
    std::os::unix::fs::symlink(planted, fx.outside.join("link.md")).unwrap();
    let roots = format!("README.md,docs/,{},{}", fx.outside.display(), fx.home.display());
    let server = Server::with_variables(&fx, CONFIG, &[("OBS_UI_MD_ROOTS", &roots)]);
    let reader = server.client(&[]);
    let pages = reader.get("/ui/docs");
    assert!(!pages.text.contains("Planted"), "{pages:?}");
    let own = json!({"id": "team_on_call", "title": "On call"});
    assert_eq!(pages.ok().as_array().unwrap().last(), Some(&own));
    assert_eq!(reader.get("/ui/docs/README").ok()["content"], include_str!("../../README.md"));
    assert_eq!(
        reader.get("/ui/docs/run").ok()["content"],
        include_str!("../../docs/reference/run.md")
    );
    reader.get("/ui/docs/..%2Ftoken").refused(400, "invalid_id");
    reader.get("/ui/docs/link").refused(404, "unknown_page");
}

#[test]
#[ignore = "slow"]
fn schemathesis_finds_no_server_error_and_no_undescribed_reply() {
    let Some(python) = installed("python") else { return };
    let fx = Fixture::new();
    let server = Server::with_variables(&fx, CONFIG, &[("OBS_UI_ALLOW_CLEAR", "1")]);
    server.operator.call("list_dir", json!({})).output();
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,\
                  response_schema_conformance,ignored_auth";
    let mut command = fx.command(&python);
    command.args(["-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]);
    command.arg(format!("http://127.0.0.1:{}/openapi.json", server.operator.port));
    command.args(["-H", &format!("Authorization: Bearer {}", server.operator.token)]);
    command.args(["--checks", checks, "--seed", "1", "--max-examples", "10"]);
    command.args(["--suppress-health-check", "too_slow", "--request-timeout", "120"]);
    // The stream has no end.
    command.args(["--include-path-regex", "^/ui", "--exclude-path", "/ui/events"]);
    let done = finish(command.args(["--phases", "examples,fuzzing"]).current_dir(&fx.outside));
    assert!(done.code == 0 && done.stdout.contains("passed"), "{}{}", done.stdout, done.stderr);
}
