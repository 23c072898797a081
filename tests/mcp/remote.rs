//! A server over HTTP, scripted. The official one is in `official`.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use crate::*;

const TOKEN: &str = "plain7words4here";

/// Serves one request a connection. `reply` gets its head in lower case, and its body.
fn serve(mut reply: impl FnMut(&str, &Value) -> String + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let mut answer = move |stream: TcpStream| {
        let (mut reader, mut head) = (BufReader::new(&stream), String::new());
        while reader.read_line(&mut head).unwrap() > 2 {}
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).unwrap();
        let reply = reply(&head, &serde_json::from_slice(&body).unwrap_or_default());
        let reply = format!("HTTP/1.1 {}", reply.replacen("\r\n", "\r\nconnection: close\r\n", 1));
        (&stream).write_all(reply.as_bytes()).unwrap();
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(&mut answer));
    url
}

fn connect(fx: &Fixture, url: &str) -> Client {
    let mut command = fx.ari_command(&["mcp", "--url", url, "--bearer", "TOKEN"]);
    command.env("TOKEN", TOKEN);
    Client::of(command)
}

#[test]
fn it_passes_the_gate_and_outlives_a_lost_session_and_a_broken_stream() {
    const STREAM: &str = "200 OK\r\ncontent-type: text/event-stream\r\n";
    let (mut sessions, mut held) = (0, String::new());
    let url = serve(move |head, body| {
        assert!(head.contains(&format!("authorization: bearer {TOKEN}")));
        let event = |result: Value| {
            format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": body["id"], "result": result}))
        };
        match body["method"].as_str().unwrap_or_default() {
            "initialize" => {
                sessions += 1;
                let result = json!({"protocolVersion": "2025-11-25"});
                format!("{STREAM}mcp-session-id: s{sessions}\r\n\r\n{}", event(result))
            }
            "notifications/initialized" => "202 Accepted\r\n\r\n".into(),
            _ if !head.contains("mcp-session-id: s2") => "404 Not Found\r\n\r\n".into(),
            "tools/list" => {
                format!("{STREAM}\r\n{}", event(json!({"tools": [reader("look", "")]})))
            }
            "tools/call" => {
                let is_bad = body["params"]["arguments"]["bad"] == true;
                let said = if is_bad { INJECTION.into() } else { format!("you are {TOKEN}") };
                held = event(json!({"content": [{"type": "text", "text": said}]}));
                format!("{STREAM}\r\nid: 7\nretry: 1\ndata:\n\n")
            }
            _ if head.contains("last-event-id: 7") => format!("{STREAM}\r\n{held}"),
            _ => "405 Method Not Allowed\r\n\r\n".into(),
        }
    });
    let fx = Fixture::new();
    let mut client = connect(&fx, &url);
    client.ask("initialize", json!({}));
    assert_eq!(text(&client.call("look", json!({}))), "you are [REDACTED]");
    assert_refused(&client.call("look", json!({"bad": true})), "withheld");
    fx.ari(&["kill-switch", "on"]).ok();
    assert_refused(&client.call("look", json!({})), "kill switch");
    assert_eq!(client.leave(), Some(0));
    assert_eq!(events(&fx, "tool_call").len(), 2);
    assert_eq!(fx.plain(&format!("grep -rl {TOKEN} ~/.ari")).stdout, "");
}

#[test]
fn the_token_follows_no_redirect_to_another_origin() {
    let (reached, heard) = mpsc::channel();
    let elsewhere = serve(move |_, _| {
        reached.send(()).unwrap();
        "401 Unauthorized\r\n\r\n".into()
    });
    let location = elsewhere.clone();
    let url = serve(move |_, _| format!("307 Temporary Redirect\r\nlocation: {location}\r\n\r\n"));
    let fx = Fixture::new();
    let error = |url| connect(&fx, url).ask("initialize", json!({}))["error"].to_string();
    assert!(error(&url).contains("307") && heard.try_recv().is_err());
    assert!(error(&elsewhere).contains("--bearer") && heard.try_recv().is_ok());

    let list = support::write(
        fx.workspace.join("a.json"),
        json!({"servers": {"a": {"url": elsewhere}}}).to_string(),
    );
    let said = fx.ari(&["mcp", "wrap", list.to_str().unwrap(), "--yes"]).ok().stdout;
    assert!(said.contains("the client logs in to it"), "{said}");
}

#[test]
fn a_refusal_that_is_no_json_rpc_still_answers_the_request() {
    let fx = Fixture::new();
    for (error, said) in [
        (json!({"type": "auth", "message": "bad key"}), "--bearer"),
        (json!({"code": 401, "message": "bad key"}), "bad key"),
    ] {
        let url = serve(move |_, _| format!("401 Unauthorized\r\n\r\n{}", json!({"error": error})));
        let answer = connect(&fx, &url).ask("initialize", json!({}));
        assert!(answer["jsonrpc"] == "2.0" && answer["error"]["code"].is_i64(), "{answer}");
        assert!(answer["error"]["message"].as_str().unwrap().contains(said), "{answer}");
    }
}
