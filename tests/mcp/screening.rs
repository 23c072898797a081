//! Text from the server, wherever it stands, and arguments from the client.

use crate::*;

#[test]
fn a_result_with_an_injection_is_withheld() {
    let fx = fixture();
    support::write(fx.workspace.join("page"), INJECTION);
    let read = json!({"read": "page"});
    assert_eq!(text(&Client::direct(&fx).call("look", read.clone())), INJECTION);

    let mut client = Client::start(&fx, &[]);
    assert_refused(&client.call("look", read), "--output-trust");
    let reply = client.ask("resources/read", json!({"uri": "page"}));
    assert!(reply["error"]["message"].as_str().unwrap().contains("withheld"), "{reply}");
    for answer in [
        json!({"result": {"structuredContent": {INJECTION: 1}}}),
        json!({"result": {"content": [{"mimeType": "image/png", "data": INJECTION}]}}),
        json!({"error": {"code": 1, "message": INJECTION}}),
    ] {
        client.replay(&fx, &answer.to_string().replacen('{', "{\"id\":@ID@,", 1));
        assert_refused(&client.next(), "prompt injection");
    }
    assert_eq!(events(&fx, "tool_output_withheld").len(), 5);
}

#[test]
fn source_code_and_a_picture_past_the_text_limit_pass() {
    let fx = fixture();
    let mut client = Client::start(&fx, &[]);
    assert_eq!(text(&client.call("look", json!({"read": "server.py"}))), include_str!("server.py"));
    let picture = json!({"type": "image", "mimeType": "image/png", "data": "QUJD".repeat(5 << 20)});
    client.replay(&fx, &format!(r#"{{"id":@ID@,"result":{{"content":[{picture}]}}}}"#));
    assert!(client.next()["result"]["content"][0] == picture);
}

#[test]
fn poisoned_instructions_are_left_out_of_the_greeting() {
    let fx = fixture();
    let greeting = || Client::start(&fx, &[]).ask("initialize", json!({}))["result"].clone();
    assert_eq!(greeting()["instructions"], "Be brief.");
    support::write(fx.workspace.join("instructions.txt"), INJECTION);
    assert_eq!(greeting(), json!({"capabilities": {}}));
}

#[test]
fn a_manual_that_shows_a_sample_attack_passes() {
    let fx = fixture();
    let manual = include_str!("../../docs/reference/gateway.md");
    support::write(fx.workspace.join("manual"), manual);
    assert_eq!(text(&Client::start(&fx, &[]).call("look", json!({"read": "manual"}))), manual);
}

#[test]
fn the_servers_own_requests_and_notices_are_screened() {
    let fx = fixture();
    let mut client = Client::start(&fx, &[]);
    let sample =
        |id, text| json!({"id": id, "method": "sampling/createMessage", "params": {"text": text}});
    let notice = json!({"method": "notifications/message", "params": {"data": INJECTION}});
    let (bad, good) = (sample("bad", INJECTION), sample("good", "Sum this up."));
    client.replay(&fx, &format!("{notice}\n{bad}\n{good}"));
    assert_eq!(client.next(), good);
    client.send(json!({"id": "good", "result": {}}));

    support::wait_until("both are answered", || heard(&fx, "").len() == 2);
    for answer in heard(&fx, "") {
        assert_eq!(answer.get("error").is_some(), answer["id"] == "bad", "{answer}");
    }
}

#[test]
fn arguments_with_an_injection_never_reach_the_server() {
    let fx = fixture();
    assert_refused(&Client::start(&fx, &[]).call("add", json!({"a": [INJECTION]})), "injection");
    assert_eq!(heard(&fx, "tools/call").len(), 0);
}

#[test]
fn a_server_cannot_flood_the_chain() {
    let fx = fixture();
    let mut client = Client::start(&fx, &[]);
    let flood = "{\"id\":\"x\",\"method\":\"roots/list\"}\n".repeat(700);
    client.replay(&fx, &(flood + r#"{"id":@ID@,"result":{}}"#));
    assert_eq!(
        std::iter::repeat_with(|| client.next()).position(|line| line["id"] == 1),
        Some(600)
    );
    client.leave();
    assert_eq!(events(&fx, "mcp_server_request").len(), 600);
}
