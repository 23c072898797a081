//! What any request passes: Host, Origin and the limits.

use std::io::Read;
use std::net::TcpStream;

use serde_json::json;

use crate::client::{Server, answer, events, try_answer};
use crate::support::{Fixture, wait_until};

#[test]
fn web_pages_are_kept_out_even_with_a_token() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "");
    let (client, port) = (&server.operator, server.operator.port);
    let status = |headers: &str| {
        client.bare("GET /status", &format!("X-ARI-Key: {}\r\n{headers}", client.token))
    };
    status(&format!("Host: localhost:{port}\r\nOrigin: http://localhost:{port}")).ok();
    status("Host: LOCALHOST:9000").ok();
    for host in ["rebound.example", "127.0.0.1.example", "x@localhost", "localhost\r\nHost: a"] {
        status(&format!("Host: {host}")).refused(403, "foreign_host");
    }
    status("Accept: */*").refused(403, "foreign_host");
    for header in ["Origin: http://127.0.0.1:1", "Origin: null", "Sec-Fetch-Site: same-site"] {
        status(&format!("Host: 127.0.0.1:{port}\r\n{header}")).refused(403, "foreign_origin");
    }
    assert_eq!(events(&fx, "request_refused").len(), 8);
}

#[test]
fn it_listens_on_one_address() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "");
    let port = format!(":{:04X}", server.operator.port);
    let tables = ["tcp", "tcp6"].map(|name| std::fs::read_to_string(format!("/proc/net/{name}")));
    let rows = tables.iter().flatten().flat_map(|table| table.lines());
    let rows = rows.map(|row| row.split_whitespace().collect::<Vec<_>>());
    let listening = rows.filter(|row| row[1].ends_with(&port) && row[3] == "0A").map(|row| row[1]);
    assert_eq!(listening.collect::<Vec<_>>(), [format!("0100007F{port}")]);
}

#[test]
fn bad_requests_get_a_clear_error() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "[gateway]\nmax_body = '1K'");
    let client = &server.operator;
    let nested = |n| format!("{{\"content\":\"hi\",\"x\":{}{}}}", "[".repeat(n), "]".repeat(n));
    client.send("POST /message", nested(63)).ok();
    client.send("POST /message", "\u{feff}{\"content\":\r\n\"hi\"}\r\n").ok();
    for body in [&*nested(64), &nested(400), "{", "[]", "\"hi\"", "{\"content\":\"\\ud800\"}"] {
        client.send("POST /message", body).refused(400, "invalid_body");
    }
    client.send("POST /message", json!({"content": "a".repeat(1024)})).refused(413, "too_large");
    let chunked = format!(
        "POST /message HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nX-ARI-Key: {}\r\n\
         Transfer-Encoding: chunked\r\n\r\n800\r\n{}\r\n0\r\n\r\n",
        client.token,
        " ".repeat(0x800)
    );
    answer(client.open(chunked.as_bytes()).unwrap()).refused(413, "too_large");
    client.get("/nothing").refused(404, "unknown_route");
    assert!(client.get("/message").refused(405, "wrong_method").head.contains("allow: POST"));
    client.get("/api/audit?limit=-1").refused(400, "invalid_query");
}

#[test]
fn slow_clients_are_dropped() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "[gateway]\nclient_timeout = '300ms'");
    let client = &server.operator;
    for start in ["", "GET /health HTTP/1.1\r\nHo"] {
        client.open(start.as_bytes()).unwrap().read_to_end(&mut Vec::new()).unwrap();
    }
    let head = "POST /message HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\nX-ARI-Key:";
    let stalled = client.open(format!("{head} {}\r\n\r\n{{", client.token).as_bytes()).unwrap();
    answer(stalled).refused(408, "too_slow");
}

#[test]
fn an_operator_gets_past_half_sent_requests() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "[gateway]\nmax_connections = 3\nclient_timeout = '60s'");
    let (operator, agent) = (&server.operator, server.client(&[]));
    let head = "POST /message HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\nX-ARI-Key:";
    let stall = || agent.open(format!("{head} {}\r\n\r\n{{", agent.token).as_bytes()).unwrap();
    let mut admitted = Vec::new();
    wait_until("a tenant fills every place", || {
        admitted.push(stall());
        agent.get("/status").body["code"] == "overfull"
    });
    let mut strangers: Vec<TcpStream> =
        (0..200).map(|_| agent.open(b"GET /status HTTP/1.1\r\nHo").unwrap()).collect();

    assert_eq!(operator.send("PUT /api/kill-switch", json!({"on": true})).ok()["on"], true);
    operator.get("/api/approvals").ok();
    assert!(try_answer(strangers.remove(0)).is_none(), "the oldest made way");
    drop(admitted);
    wait_until("there is room", || agent.get("/status").status == 200);
}

#[test]
fn a_flood_without_a_token_is_counted_but_cannot_fill_the_chain() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "");
    let stranger = server.operator.with_token("wrong-but-private");
    (0..200).for_each(|_| _ = stranger.get("/status").refused(401, "bad_token"));
    assert!((20..60).contains(&events(&fx, "request_refused").len()));
    let metrics = server.operator.get("/metrics").text;
    for line in [
        "ari_refusals_total{code=\"bad_token\"} 200\n",
        "ari_requests_total{route=\"/status\",status=\"401\"} 200\n",
        "ari_request_seconds_bucket{route=\"/status\",le=\"+Inf\"} 200\n",
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
    let log = server.log();
    assert!(log.contains("bad_token") && !log.contains("wrong-but-private"), "{log}");
    log.lines().for_each(|line| _ = serde_json::from_str::<serde_json::Value>(line).unwrap());
}
