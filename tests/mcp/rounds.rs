//! Calls that ask the client something: the server's questions, and ours about an approval.

use crate::*;

fn stateless(can_elicit: bool) -> Value {
    let capabilities = if can_elicit { json!({"elicitation": {"form": {}}}) } else { json!({}) };
    json!({"name": "wipe", "arguments": {"path": "a"}, "_meta": {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    }})
}

fn retry(call: &Value, asked: &Value, answer: Value) -> Value {
    assert_eq!(asked["result"]["resultType"], "input_required", "{asked}");
    let key = asked["result"]["inputRequests"].as_object().unwrap().keys().next().unwrap();
    let mut retry = call.clone();
    retry["requestState"] = asked["result"]["requestState"].clone();
    retry["inputResponses"] = json!({key: answer});
    retry
}

fn allow(allow: bool) -> Value {
    json!({"action": "accept", "content": {"allow": allow}})
}

#[test]
fn a_call_that_needs_input_is_approved_once_and_recorded_as_one() {
    let fx = fixture();
    let (mut client, mut call) = (Client::start(&fx, &[]), stateless(false));
    call["arguments"]["ask"] = "Which?".into();
    client.begin("tools/call", call.clone());
    decide(&fx, "approve");
    let again = retry(&call, &client.next(), json!({"action": "accept"}));

    let mut other = again.clone();
    other["arguments"]["path"] = "b".into();
    client.begin("tools/call", other);
    assert_eq!(decide(&fx, "deny")["arguments"]["path"], "b");
    assert_refused(&client.next(), "denied");

    assert!(text(&client.ask("tools/call", again.clone())).contains("Which?"));
    client.begin("tools/call", again);
    decide(&fx, "deny");
    assert_refused(&client.next(), "denied");
    client.leave();

    let call = &events(&fx, "tool_call")[0]["call"];
    for action in
        ["tool_call", "mcp_server_request", "tool_input_required", "tool_continued", "tool_result"]
    {
        let calls: Vec<_> = events(&fx, action).iter().map(|event| event["call"].clone()).collect();
        assert_eq!(calls, std::slice::from_ref(call), "{action}");
    }
}

#[test]
fn without_a_session_the_question_is_the_calls_result() {
    let fx = fixture();
    let (mut client, call) = (Client::start(&fx, &[]), stateless(true));
    let asked = client.ask("tools/call", call.clone());
    assert_refused(&client.ask("tools/call", retry(&call, &asked, allow(false))), "declined");

    let mut swapped = retry(&call, &client.ask("tools/call", call.clone()), allow(true));
    swapped["arguments"]["path"] = "b".into();
    assert_refused(&client.ask("tools/call", swapped), "not the call that was shown");

    let asked = client.ask("tools/call", call.clone());
    decide(&fx, "deny");
    assert_refused(&client.ask("tools/call", retry(&call, &asked, allow(true))), "denied");
    assert_eq!(heard(&fx, "tools/call"), [] as [Value; 0]);

    let allowed = retry(&call, &client.ask("tools/call", call.clone()), allow(true));
    assert_eq!(text(&client.ask("tools/call", allowed.clone())), r#"{"path": "a"}"#);
    assert_refused(&client.ask("tools/call", allowed), "used up");

    let asked = client.ask("tools/call", call.clone());
    decide(&fx, "approve");
    let dismissed = client.ask("tools/call", retry(&call, &asked, json!({"action": "cancel"})));
    assert_eq!(text(&dismissed), r#"{"path": "a"}"#);
    let reached: Vec<_> = heard(&fx, "tools/call").iter().map(|it| it["params"].clone()).collect();
    assert_eq!(reached, [call.clone(), call]);
}

#[test]
fn in_a_session_the_question_is_a_request_to_the_client() {
    let fx = fixture();
    let start = |flags| {
        let mut client = Client::start(&fx, flags);
        client.ask("initialize", json!({"capabilities": {"elicitation": {}}}));
        client
    };
    let call = json!({"name": "wipe", "arguments": {"path": "a"}});
    let mut client = start(&[]);
    let mut answer = |answer: Option<Value>, verb: Option<&str>| {
        client.begin("tools/call", call.clone());
        let question = client.next();
        assert!(question["params"]["message"].as_str().unwrap().contains(r#""path": "a""#));
        if let Some(answer) = &answer {
            client.send(json!({"jsonrpc": "2.0", "id": question["id"], "result": answer}));
        }
        verb.map(|verb| decide(&fx, verb));
        std::iter::repeat_with(|| client.next()).find(|it| it["method"].is_null()).unwrap()
    };
    assert_refused(&answer(Some(json!({"action": "decline"})), None), "declined");
    assert_refused(&answer(Some(json!({"action": "accept"})), None), "declined");
    assert_refused(&answer(None, Some("deny")), "denied");
    text(&answer(Some(allow(true)), None));
    text(&answer(Some(json!({"action": "cancel"})), Some("approve")));
    assert_eq!((heard(&fx, "tools/call").len(), heard(&fx, "").len()), (2, 0));

    let mut client = start(&["--no-elicit"]);
    client.begin("tools/call", call);
    decide(&fx, "deny");
    assert_refused(&client.next(), "denied");
}
