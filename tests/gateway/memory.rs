//! Memory under the most costly bodies and outputs.

use std::sync::Barrier;
use std::time::Duration;

use ari_supervise::audit::{Chain, Event};
use ari_supervise::base::state::State;
use ari_supervise::screen::Trust;
use serde_json::json;

use crate::client::{Client, NO_RATE_LIMITS, Server, try_answer};
use crate::support::{self, Fixture, read, write};

const MOCK: [(&str, &str); 1] = [("LLM_PROVIDER", "mock")];

fn peak_megabytes(server: &Server) -> u64 {
    let status = read(format!("/proc/{}/status", server.child.id()));
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
}

/// RLIMIT_DATA counts the heap and every thread's whole stack, touched or not, so it is stricter
/// than a limit on resident memory. An allocation past it aborts the gateway.
fn cap(server: &Server, megabytes: u64) {
    let mut prlimit = server.fx.command("prlimit");
    prlimit.arg(format!("--pid={}", server.child.id())).arg(format!("--data={}", megabytes << 20));
    support::finish(prlimit.arg("--core=0")).ok();
}

fn list(item: &str, count: usize) -> String {
    format!("[{}]", vec![item; count].join(","))
}

/// The statuses that `count` clients get, who all send at once. Those of a `GET` read only once each
/// has an answer waiting. Meanwhile an operator is answered again and again.
fn flood(server: &Server, clients: &[Client], count: usize, route: &str, body: &str) -> Vec<u16> {
    let all_wait = Barrier::new(count);
    std::thread::scope(|scope| {
        let send = |client: &Client| {
            let stream = client.begin(route, body).ok().inspect(|stream| {
                // An unoptimised build takes over a minute to reach the last of them.
                stream.set_read_timeout(Some(Duration::from_secs(600))).unwrap();
                let _ = stream.peek(&mut [0]);
            });
            if route.starts_with("GET") {
                all_wait.wait();
            }
            try_answer(stream?)
        };
        let senders = clients.iter().cycle().take(count);
        let senders: Vec<_> =
            senders.map(|it| scope.spawn(move || send(it).map(|reply| reply.status))).collect();
        loop {
            server.operator.send("PUT /api/kill-switch", json!({"on": false})).ok();
            if senders.iter().all(|sender| sender.is_finished()) {
                break;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        senders.into_iter().filter_map(|sender| sender.join().unwrap()).collect()
    })
}

#[test]
fn a_body_of_a_million_values_is_refused_unparsed() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "");
    let body = |count| format!(r#"{{"content":"hi","x":{}}}"#, list("0", count));
    server.operator.send("POST /message", body(60_000)).ok();
    let statuses = flood(&server, &[server.client(&[])], 30, "POST /message", &body(1_000_000));
    assert_eq!(statuses, [413; 30]);
    assert!(peak_megabytes(&server) < 100);
}

/// The control for the test below.
#[test]
fn a_cap_that_is_too_low_ends_the_gateway() {
    let fx = Fixture::new();
    let mut server = Server::start(&fx, "");
    let body = json!({"content": "hi", "x": "a".repeat(2_000_000)}).to_string();
    server.operator.send("POST /message", &body).ok();
    cap(&server, 1);
    assert!(server.operator.begin("POST /message", &body).ok().and_then(try_answer).is_none());
    assert!(!server.child.wait().unwrap().success());
}

#[test]
#[ignore = "slow"]
fn two_hundred_clients_with_the_worst_body_for_each_route_stay_under_256_megabytes() {
    let fx = Fixture::new();
    let config = "agent_burst = 10000\napproval_timeout = '1s'\nclient_timeout = '2s'\n\
        [gateway.workspaces]\n'*' = '~/project'";
    let server = Server::with_variables(&fx, &format!("{NO_RATE_LIMITS}{config}"), &MOCK);
    cap(&server, 256);
    let clients = ["a", "b", "c", "d"].map(|tenant| server.client(&["--tenant", tenant]));
    let nested = format!("{}0{}", r#"{"a":"#.repeat(50), "}".repeat(50));
    // That character stands for eighteen.
    let values = [list(&nested, 630), json!("\u{fdfa}".repeat(690_000)).to_string()];
    for value in &values {
        let goal = r#""goal":{"id":"g","title":"t"}"#;
        for (route, body) in [
            ("POST /message", format!(r#"{{"content":{value}}}"#)),
            (
                "POST /api/tools/write_file",
                format!(r#"{{"arguments":{{"path":"a","content":{value}}}}}"#),
            ),
            (
                "POST /agent/run-once",
                format!(r#"{{"observation":{{"state":{{"x":{value}}}}},{goal}}}"#),
            ),
            ("POST /api/approvals/00/deny", format!(r#"{{"reason":{value}}}"#)),
            ("GET /health", value.clone()),
        ] {
            let statuses = flood(&server, &clients, 200, route, &body);
            let is_large = !route.contains("approvals") && !route.contains("health");
            assert!(!is_large || statuses.iter().any(|it| ![413, 503].contains(it)), "{route}");
            eprintln!("{route}: {} MB", peak_megabytes(&server));
        }
    }
    // JSON spells each of these bytes with six.
    write(fx.workspace.join("long"), [1; 512 << 10]);
    let body = json!({"arguments": {"path": "long"}}).to_string();
    assert_eq!(flood(&server, &clients, 200, "POST /api/tools/read_file", &body), [200; 200]);
    let peak = peak_megabytes(&server);
    eprintln!("at most {peak} MB");
    assert!(peak < 200, "{peak} MB");
}

#[test]
#[ignore = "slow"]
fn so_do_the_other_routes_and_clients_that_are_slow_to_read_long_replies() {
    let fx = Fixture::new();
    let server = Server::start(&fx, &format!("{NO_RATE_LIMITS}ui = true\nclient_timeout = '5m'"));
    cap(&server, 256);
    let operator = std::slice::from_ref(&server.operator);
    let paths = server.operator.get("/openapi.json").ok()["paths"].take();
    // As many values as a route that takes a few fields parses.
    let body = format!(r#"{{"x":{}}}"#, list("[]", 330));
    let mut count = 0;
    for (path, operations) in paths.as_object().unwrap() {
        // The first never ends, and the test above has the tools.
        if path == "/ui/events" || path.starts_with("/api/tools/") {
            continue;
        }
        for method in operations.as_object().unwrap().keys() {
            let route = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            assert_eq!(flood(&server, operator, 200, &route, &body).len(), 200, "{route}");
            count += 1;
        }
    }
    assert!(count > 40, "{count} routes");

    let details = json!({"text": "a ".repeat(2500)});
    let event = Event::new("filler", "test", Trust::System, details);
    let state = State::open_at(&fx.state()).unwrap();
    let total = server.operator.get("/api/audit?limit=0").ok()["total"].take();
    Chain::open(&state).unwrap().append(&vec![event; 400]).unwrap();
    let page = format!("GET /api/audit?limit=400&offset={total}");
    assert_eq!(flood(&server, operator, 200, &page, ""), [200; 200]);
    assert!(peak_megabytes(&server) < 200);
}

#[test]
#[ignore = "slow"]
fn so_do_agent_steps_that_read_long_files() {
    let fx = Fixture::new();
    let config =
        "agent_burst = 10000\n[gateway.workspaces]\n'*' = '~/project'\n[agent]\nmax_steps = 2";
    let decision = r#"{"actionType":"read_file","confidence":1,"actionPayload":{"path":"long"}}"#;
    let variables = [MOCK[0], ("MOCK_LLM_RESPONSE", decision)];
    let server = Server::with_variables(&fx, &format!("{NO_RATE_LIMITS}{config}"), &variables);
    cap(&server, 256);
    write(fx.workspace.join("long"), [1; 128 << 10]);
    // A tenant's runs go one at a time.
    let clients = Vec::from_iter((0..100).map(|n| server.client(&["--tenant", &format!("t{n}")])));
    let body = r#"{"observation":{"state":{}},"goal":{"id":"g","title":"t"}}"#;
    assert_eq!(flood(&server, &clients, 200, "POST /agent/run-once", body), [200; 200]);
    let steps = clients[0].send("POST /agent/run-once", body).ok()["steps"].take();
    assert!(steps[1]["actionResult"].to_string().len() > 6 * (128 << 10));
    assert!(peak_megabytes(&server) < 200);
}
