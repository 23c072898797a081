//! The one-time link, sessions, and viewing without either.

use std::fs::File;
use std::io::{BufRead, BufReader};

use serde_json::json;

use crate::browser::{self, Browser};
use crate::client::{Client, Server, chain, configure};
use crate::support::{Fixture, read, write};
use crate::{Background, CONFIG, id_of, newest_run, own_clock, set_clock};

/// With the path of its sign-in link.
pub fn on_a_terminal<'a>(fx: &'a Fixture, variables: &[(&str, String)]) -> (Server<'a>, String) {
    configure(fx, "[gateway]\nlog_requests = true");
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = fx.ari_command(&["serve", "--port", "0", "--ui"]);
    command.stdout(terminal.slave).stderr(File::create(fx.outside.join("serve.log")).unwrap());
    command.envs(variables.iter().cloned());
    let child = command.spawn().unwrap();
    drop(command);
    let mut lines = BufReader::new(File::from(terminal.master)).lines().map(Result::unwrap);
    let port = lines.next().unwrap().rsplit(':').next().unwrap().parse().unwrap();
    let token = read(fx.state().join("token")).trim().to_owned();
    let server = Server { fx, child, operator: Client { port, token } };
    let link = lines.nth(1).unwrap();
    (server, link.strip_prefix(&format!("http://127.0.0.1:{port}")).unwrap().to_owned())
}

#[test]
fn a_terminal_gets_a_link_that_signs_in_once() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let (server, path) = on_a_terminal(&fx, &[]);
    let (port, path) = (server.operator.port, path.as_str());

    let mut page = Browser::start(&fx);
    page.open(port, path);
    page.wait_for("h1", "Runs");
    assert_eq!(page.evaluate("location.hash"), "#/runs");
    page.open(port, "/ui#/audit");
    page.wait_for("summary", "ui_signed_in");
    let session = page.evaluate("localStorage.session").as_str().unwrap().to_owned();
    let recorded = server.log() + &json!(chain(&fx)).to_string();
    for secret in [path.strip_prefix("/ui#signin=").unwrap(), &session, &server.operator.token] {
        assert!(!recorded.contains(secret));
    }
    assert!(!path.contains(&server.operator.token));

    page.click("button", "Sign out");
    page.wait_for("h1", "Sign in");
    server.operator.with_token(&session).get("/ui/runs").refused(401, "bad_token");
    page.open(port, path);
    page.wait_for(".problem", "used up");
    page.enter("#token", &server.client(&[]).token);
    page.wait_for(".problem", "operator trust");
    page.assert_no_complaint();
}

#[test]
fn a_link_lasts_ten_minutes_and_a_sign_in_twelve_hours() {
    if !browser::is_at_hand() {
        return;
    }
    let fx = Fixture::new();
    let Some(clock) = own_clock(&fx) else { return };
    let mut page = Browser::start(&fx);
    let (server, link) = on_a_terminal(&fx, &clock);
    set_clock(&fx, 601);
    page.open(server.operator.port, &link);
    page.wait_for(".problem", "has expired");
    drop(server);

    let (server, link) = on_a_terminal(&fx, &clock);
    set_clock(&fx, 601 + 400);
    page.open(server.operator.port, &link);
    page.wait_for("h1", "Runs");
    let session =
        server.operator.with_token(page.evaluate("localStorage.session").as_str().unwrap());
    set_clock(&fx, 1001 + 11 * 3600);
    session.get("/ui/runs").ok();
    set_clock(&fx, 1002 + 12 * 3600);
    page.wait_for(".problem", "You are signed out");
    session.get("/ui/runs").refused(401, "bad_token");
    page.enter("#token", &server.operator.token);
    page.wait_for("h1", "Runs");
}

#[test]
fn a_pipe_gets_no_link() {
    let fx = Fixture::new();
    let script = "$0 serve --ui --port 0 >../out 2>&1 & server=$!
        until grep -qs listening ../out; do kill -0 $server; sleep 0.05; done
        kill $server; wait $server; cat ../out";
    let mut command = fx.command("sh");
    let said = crate::support::finish(command.args(["-ec", script]).arg(crate::support::binary()));
    assert!(said.stdout.contains("gateway_stopped") && !said.stdout.contains("signin"), "{said:?}");
}

#[test]
fn a_session_is_less_than_its_token_and_ends_with_it() {
    let fx = Fixture::new();
    let server = Server::start(&fx, CONFIG);
    server.client(&[]).send("POST /ui/sign-in", "").refused(403, "not_operator");
    let token = server.client(&["--trust", "operator"]);
    let reply = token.send("POST /ui/sign-in", "");
    assert!(!reply.head.to_lowercase().contains("set-cookie"));
    let session = token.with_token(reply.ok()["session"].as_str().unwrap());
    session.get("/api/approvals").ok();
    session.call("list_dir", json!({})).refused(401, "bad_token");
    session.send("POST /ui/sign-in", "").refused(401, "bad_token");

    let id = token.get("/status").ok()["caller"]["tokenId"].take();
    fx.ari(&["token", "revoke", id.as_str().unwrap()]).ok();
    session.get("/ui/runs").refused(401, "bad_token");
}

#[test]
fn skipping_authentication_opens_viewing_only() {
    let fx = Fixture::new();
    let switches = [("OBS_UI_SKIP_AUTH", "1"), ("OBS_UI_ALLOW_CLEAR", "1")];
    let server = Server::with_variables(&fx, CONFIG, &switches);
    let anyone = |route: &str| server.operator.bare(route, "Host: 127.0.0.1");
    let _run = Background::start(&fx, &[], "true");
    let run = newest_run(&server, |run| run["status"] == "running");
    let secret = json!({"path": "password=correct-horse-7"});
    let _call = server.client(&[]).begin_call("delete_file", secret);
    let (run, approval) = (id_of(&run), server.waiting());

    assert_eq!(id_of(&anyone("GET /ui/active-runs").ok()[0]), run);
    assert_eq!(anyone("GET /ui/status").ok()["canAct"], false);
    let arguments = format!("/ui/approvals/{approval}");
    assert!(server.operator.get(&arguments).text.contains("correct-horse"));
    assert!(anyone(&format!("GET {arguments}")).text.contains("password=[REDACTED]"));
    for route in [
        &format!("POST /ui/runs/{run}/kill"),
        &format!("POST /ui/runs/{run}/undo"),
        &format!("POST /api/approvals/{approval}/approve"),
        "PUT /api/kill-switch",
        "POST /ui/clear",
        "POST /ui/sign-in",
        "GET /ui/explain",
        "GET /api/audit",
    ] {
        anyone(route).refused(401, "no_token");
    }

    let port = server.operator.port.to_string();
    let look = format!("curl -s http://127.0.0.1:{port}/ui/runs");
    assert!(fx.plain(&look).json().is_array());
    assert_eq!(fx.confined_with(&["--allow-port", &port], &look).json()["code"], "from_sandbox");
}

#[test]
fn a_sandbox_with_a_token_or_a_session_can_do_nothing() {
    let fx = Fixture::new();
    let file = write(fx.workspace.join("old"), "x");
    let server = Server::with_variables(&fx, CONFIG, &[("OBS_UI_ALLOW_CLEAR", "1")]);
    let _run = Background::start(&fx, &[], "true");
    let run = newest_run(&server, |run| run["status"] == "running");
    let _call = server.client(&[]).begin_call("delete_file", json!({"path": "old"}));
    let session = server.operator.send("POST /ui/sign-in", "").ok()["session"].take();
    let (session, port) = (session.as_str().unwrap(), server.operator.port.to_string());
    let posts = [
        (&*server.operator.token, "/ui/sign-in".to_owned()),
        (session, format!("/api/approvals/{}/deny", server.waiting())),
        (session, format!("/ui/runs/{}/kill", id_of(&run))),
        (session, format!("/ui/runs/{}/undo", id_of(&run))),
        (session, "/ui/clear".to_owned()),
    ];
    for (secret, path) in posts {
        let post =
            format!("curl -s -X POST -H 'X-ARI-Key: {secret}' http://127.0.0.1:{port}{path}");
        assert_eq!(
            fx.confined_with(&["--allow-port", &port], &post).json()["code"],
            "from_sandbox"
        );
        assert!(fx.plain(&post).json()["error"].is_null(), "{path}");
    }
    assert!(file.exists());

    fx.confined("echo private >notes").ok();
    let other = newest_run(&server, |_| true);
    let patch = format!("/ui/runs/{}/patch?key={}", id_of(&other), hex::encode("notes"));
    let get = format!("curl -s -H 'X-ARI-Key: {session}' 'http://127.0.0.1:{port}{patch}'");
    assert!(fx.plain(&get).stdout.contains("+private"));
    assert_eq!(fx.confined_with(&["--allow-port", &port], &get).json()["code"], "from_sandbox");
}
