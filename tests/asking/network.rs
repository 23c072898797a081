//! Hosts, the host's ports, and servers inside. Every host here is refused, or is our own server.

use std::net::TcpStream;

use serde_json::json;

use crate::mock_model::MockModel;
use crate::support::{Fixture, free_port, has_namespaces, wait_until, write};
use crate::{Live, UNTIL_GO, answer, events, next_question, wait_for_file, waiting};

fn fetch(server: &MockModel) -> String {
    format!("curl -fsS -o /dev/null {}/v1/models", server.url())
}

#[test]
fn a_burst_is_one_question_and_always_here_lasts() {
    let (fx, server) = (Fixture::new(), MockModel::start());
    let script =
        format!("for n in 1 2 3 4 5; do {} & done; touch others-go-on; wait", fetch(&server));
    let run = Live::asking(&fx, &script);
    next_question(&fx);
    wait_for_file(&fx, "others-go-on");
    assert!(server.requests().is_empty());
    let question = answer(&fx, "here");
    assert_eq!(question["subject"], format!("127.0.0.1:{}", server.port()));
    assert_eq!(question["answers"], json!(["once", "run", "here", "always", "no"]));
    run.finish().ok();
    assert_eq!(server.requests().len(), 5);
    assert_eq!(events(&fx, "question_answered")[0]["answer"], "here");
    assert_eq!(fx.ari(&["why", "--json"]).json()["questions"][0]["outcome"], "answered");

    fx.confined_with(&["--ask"], &fetch(&server)).ok();
    assert_eq!(events(&fx, "question_asked").len(), 1);
    let elsewhere = ["--workspace", fx.outside.to_str().unwrap()];
    assert_ne!(fx.confined_with(&elsewhere, &fetch(&server)).code, 0);
    fx.ari(&["audit", "verify"]).ok();
}

#[test]
fn once_is_once_and_a_no_is_not_asked_again() {
    let (fx, server) = (Fixture::new(), MockModel::start());
    let run = Live::asking(
        &fx,
        &format!("for n in 1 2 3 4; do {} && echo $n || :; done", fetch(&server)),
    );
    answer(&fx, "once");
    answer(&fx, "no");
    let done = run.finish().ok();
    assert_eq!((&*done.stdout, server.requests().len()), ("1\n", 1));
    assert!(done.stderr.contains("--allow-port"), "{done:#?}");
    assert_eq!(events(&fx, "question_asked").len(), 2);
}

#[test]
fn a_name_is_asked_about_with_its_port_with_or_without_the_proxy() {
    let fx = Fixture::new();
    let script =
        "curl -sS http://packages.example || :; curl -sS --noproxy '*' http://db.example:81";
    let run = Live::asking(&fx, script);
    assert_eq!(answer(&fx, "no")["subject"], "packages.example:80");
    assert_eq!(answer(&fx, "no")["subject"], "db.example:81");
    let told = run.finish().stdout;
    assert!(
        told.contains("allow packages.example") && told.contains("allow db.example:81"),
        "{told}"
    );
}

#[test]
fn allow_answers_a_question_that_waits() {
    let (fx, server) = (Fixture::new(), MockModel::start());
    let run = Live::asking(&fx, &fetch(&server));
    next_question(&fx);
    fx.ari(&["allow", &format!("localhost:{}", server.port())]).ok();
    run.finish().ok();
}

#[test]
fn without_a_terminal_nothing_is_asked_and_nothing_waits() {
    let (fx, server) = (Fixture::new(), MockModel::start());
    write(fx.home.join("sibling/notes"), "text");
    let script = format!("! {}; ! cat ../sibling/notes; ! touch .envrc", fetch(&server));
    fx.confined(&script).ok();
    assert!(events(&fx, "question_asked").is_empty() && server.requests().is_empty());
    assert!(!fx.state().join("approvals").exists());
    fx.plain(&fetch(&server)).ok();
}

#[test]
fn ten_thousand_denials_make_a_bounded_number_of_questions() {
    let fx = Fixture::new();
    let flood = "import os, socket, urllib.parse
proxy = urllib.parse.urlparse(os.environ['HTTPS_PROXY'])
for n in range(10000):
    with socket.create_connection((proxy.hostname, proxy.port)) as s:
        s.sendall(b'CONNECT h%d.example:443 HTTP/1.1\\r\\n\\r\\n' % n)
        if n == 9999: s.recv(1)";
    write(fx.workspace.join("flood.py"), flood);
    let more = "for n in $(seq 40); do curl -s https://more$n.example || :; done";
    let run = Live::asking(
        &fx,
        &format!("python3 flood.py; touch flooded; {UNTIL_GO}; {more}; touch done"),
    );
    wait_for_file(&fx, "flooded");
    assert_eq!(waiting(&fx).len(), 8);
    (0..8).for_each(|_| _ = answer(&fx, "no"));
    write(fx.workspace.join("go"), "");
    (8..20).for_each(|_| _ = answer(&fx, "no"));
    run.finish().ok();
    assert_eq!(events(&fx, "question_asked").len(), 20);
}

#[test]
fn what_a_profile_calls_needless_and_what_would_pass_the_meter_are_not_asked() {
    let fx = Fixture::new();
    write(fx.home.join("quiet.toml"), "command.needless = ['telemetry.example:443']");
    let script = "! curl -s https://telemetry.example; ! curl -s https://api.openai.com";
    fx.confined_with(&["--ask", "--profile", "../quiet.toml", "--max-tokens", "9"], script).ok();
    assert!(events(&fx, "question_asked").is_empty());
}

#[test]
fn a_server_is_offered_for_publishing() {
    if !has_namespaces() {
        // The host reaches it as it is.
        return;
    }
    let (fx, port) = (Fixture::new(), free_port());
    let serve = format!("python3 -m http.server {port} & {UNTIL_GO}");
    let is_reached = || fx.plain(&format!("curl -fs http://127.0.0.1:{port}")).code == 0;
    let stop = |run: Live| {
        let go = write(fx.workspace.join("go"), "");
        run.finish().ok();
        std::fs::remove_file(go).unwrap();
    };

    let run = Live::start(&fx, &[], &serve);
    let hint = format!("allow --publish {port}");
    wait_until("`why` names the port", || fx.ari(&["why"]).stdout.contains(&hint));
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    fx.ari(&["allow", "--publish", &port.to_string()]).ok();
    wait_until("the host reaches it", is_reached);
    stop(run);

    let run = Live::asking(&fx, &serve);
    assert_eq!(answer(&fx, "here")["kind"], "publish");
    wait_until("the host reaches it", is_reached);
    wait_until("`why` stops advising the flag", || !fx.ari(&["why"]).stdout.contains(&hint));
    // A second run starts, though the saved port is taken.
    fx.confined("true").ok();
    stop(run);

    let run = Live::asking(&fx, &serve);
    wait_until("the host reaches it unasked", is_reached);
    stop(run);
    assert_eq!(events(&fx, "question_asked").len(), 1);
}
