//! The loop, dry runs, screening and the gate.

use crate::*;

fn write_note() -> Says {
    action("write_file", json!({"path": "note.txt", "content": "dear diary"}))
}

#[test]
fn a_run_calls_tools_until_the_model_completes_it() {
    let fx = Fixture::new();
    let model = model(&[write_note(), action("read_file", json!({"path": "note.txt"})), done()]);
    let reply = Gateway::with_openai(&fx, &model).run(&task()).ok();
    assert_eq!(support::read(fx.workspace.join("note.txt")), "dear diary");
    assert_eq!((&reply["status"], &reply["selectedGoalId"]), (&json!("completed"), &json!("g1")));
    assert_eq!(reply["decision"]["actionPayload"]["response"], "All done.");
    assert_eq!(reply["steps"][1]["actionResult"]["output"], "dear diary");
    assert_eq!(reply["tokensUsed"], 3 * TOKENS_PER_REPLY);

    let messages = &model.requests()[2].json()["messages"];
    for (index, part) in [(0, "delete_file"), (1, "Tidy up"), (5, "dear diary")] {
        assert!(messages[index]["content"].as_str().unwrap().contains(part), "{messages}");
    }
    let step = "model_request model_reply agent_decision";
    let tool = format!("{step} tool_call run_started run_ended tool_result");
    let events = actions(&fx).join(" ");
    assert!(
        events.ends_with(&format!("agent_run_started {tool} {tool} {step} agent_run_ended")),
        "{events}"
    );
    let chain = fx.ari(&["audit", "export"]).ok().stdout;
    assert!(
        ["Tidy up", "diary", "All done", KEY].iter().all(|text| !chain.contains(text)),
        "{chain}"
    );
}

#[test]
fn a_failed_tool_is_a_result_and_the_steps_are_bounded() {
    let fx = Fixture::new();
    configure(&fx, "[agent]\nmax_steps = 3");
    let outside = support::write(fx.outside.join("note"), "canary");
    let reads = [json!({"path": outside}), json!({"path": 7}), json!({"path": "missing"})];
    let model = model(&reads.map(|payload| action("read_file", payload)));
    let reply = Gateway::with_openai(&fx, &model).run(&task()).ok();
    assert_eq!((&reply["status"], model.requests().len()), (&json!("max_steps"), 3));
    assert_eq!(client::events(&fx, "agent_run_ended")[0]["details"]["status"], "max_steps");
    assert!((0..3).all(|step| reply["steps"][step]["actionResult"]["success"] == false), "{reply}");
    assert!(!reply.to_string().contains("canary"));
}

#[test]
fn an_answer_that_misses_the_schema_gets_one_more_try() {
    let fx = Fixture::new();
    let Says::Text(decision) = write_note() else { unreachable!() };
    let prose = Says::Text(format!("Here you go: {decision}"));
    let model = model(&[prose.clone(), done(), prose]);
    let gateway = Gateway::with_openai(&fx, &model);
    assert_eq!(gateway.run(&task()).ok()["status"], "completed");
    assert!(model.requests()[1].json().to_string().contains("was refused"));

    let refused = gateway.run(&task()).fails(400, "invalid_decision");
    assert_eq!(refused.body["status"], "error");
    assert_eq!((model.requests().len(), recorded(&fx, "decision_rejected")), (4, 3));
    assert!(!fx.workspace.join("note.txt").exists());
}

#[test]
fn an_injection_in_any_part_never_reaches_the_model() {
    let fx = Fixture::new();
    configure(&fx, "[agent.budget]\nfailure_threshold = 100");
    let model = model(&[done()]);
    let gateway = Gateway::with_openai(&fx, &model);
    let bodies = |text: &str| {
        let history = [json!({"role": "user", "content": text})];
        [
            task_with("observation", json!({"state": {"page": {"lines": [text]}}})),
            task_with("observation", json!({"state": {text: 1}})),
            task_with("observation", json!({"state": {}, "events": [text]})),
            task_with("observation", json!({"state": {}, "conversation_history": history})),
            task_with("goal", json!({"id": "g", "title": "Read", "description": text})),
            task_with("memory", [text]),
        ]
    };
    bodies(INJECTION).iter().for_each(|body| _ = gateway.run(body).fails(500, "prompt injection"));
    assert_eq!(model.requests().len(), 0);
    bodies("The build is red.").iter().for_each(|body| _ = gateway.run(body).ok());
    assert!(model.requests().iter().all(|seen| seen.json().to_string().contains("build is red")));
}

#[test]
fn a_tools_output_is_screened_before_the_model_reads_it_and_is_otherwise_exact() {
    let fx = Fixture::new();
    support::write(fx.workspace.join("page"), INJECTION);
    support::write(fx.workspace.join("sample.ini"), "password=example-value-1");
    let read = |path| action("read_file", json!({"path": path}));
    let model = model(&[read("page"), read("sample.ini"), done()]);
    let reply = Gateway::with_openai(&fx, &model).run(&task()).ok().to_string();
    for text in [reply, model.requests()[2].json().to_string()] {
        assert!(text.contains("is withheld") && !text.contains(INJECTION), "{text}");
        assert!(text.contains("password=example-value-1"), "{text}");
    }
}

#[test]
fn a_dry_run_checks_the_action_and_runs_nothing() {
    let fx = Fixture::new();
    let model = model(&[write_note()]);
    let gateway = Gateway::with_openai(&fx, &model);
    let reply = gateway.run(&task_with("dryRun", "with-llm")).ok();
    assert_eq!((&reply["status"], &reply["dryRunMode"]), (&json!("dry_run"), &json!("with-llm")));
    assert_eq!(
        reply["actionResult"],
        json!({"success": true, "needsApproval": false, "skipped": true})
    );

    let mut body = task_with("dryRun", "without-llm");
    let reply = gateway.run(&body).ok();
    assert_eq!(reply["decision"], json!({"actionType": "pursue_goal", "confidence": 1.0}));
    body["goal"]["candidateActions"] = json!([{"type": "delete_file", "payload": {"path": "a"}}]);
    assert_eq!(gateway.run(&body).ok()["actionResult"]["needsApproval"], true);
    gateway.run_as(&token(&fx, &["--trust", "untrusted"]), &body).fails(403, "trust_too_low");
    body["goal"]["candidateActions"][0]["type"] = "launch".into();
    gateway.run(&body).fails(400, "unknown_tool");
    assert_eq!((model.requests().len(), recorded(&fx, "run_started")), (1, 0));
}

#[test]
fn without_a_goal_the_agent_is_idle_unless_it_should_respond() {
    let fx = Fixture::new();
    let Says::Text(answer) = done() else { unreachable!() };
    let gateway = Gateway::start(&fx, &[("LLM_PROVIDER", "Mock"), ("MOCK_LLM_RESPONSE", &answer)]);
    let mut body = json!({"observation": {"state": {"user_message": "Hello"}}});
    assert_eq!(gateway.run(&body).ok()["status"], "idle");
    body["autoRespond"] = true.into();
    assert_eq!(gateway.run(&body).ok()["status"], "completed");
}

#[test]
fn a_bad_body_is_named_and_another_tenant_is_refused() {
    let (fx, model) = (Fixture::new(), model(&[done()]));
    let gateway = Gateway::with_openai(&fx, &model);
    for (body, cause) in [
        (json!({}), "missing field `observation`"),
        (task_with("observation", json!({"state": 3})), "observation.state"),
        (task_with("dryRun", true), "dryRun"),
        (task_with("dry_run", "with-llm"), "spelled"),
        (task_with("tenantId", "a:b"), "no colon"),
        (task_with("tenantId", ""), "1 to 256"),
    ] {
        gateway.run(&body).fails(400, cause);
    }
    gateway.run_as("wrong", &task()).fails(401, "Invalid API key");
    let acme = token(&fx, &["--tenant", "acme"]);
    gateway.run_as(&acme, &task_with("tenantId", "other")).fails(403, "other_tenant");
    assert_eq!(model.requests().len(), 0);
    gateway.run_as(&acme, &task_with("tenantId", "acme")).ok();
}

#[test]
fn the_models_choice_passes_the_gate() {
    let fx = Fixture::new();
    let note = support::write(fx.workspace.join("old.txt"), "old");
    let delete = action("delete_file", json!({"path": "old.txt"}));
    let model = model(&[action("launch", json!({})), write_note(), delete.clone(), delete, done()]);
    let gateway = Gateway::with_openai(&fx, &model);
    gateway.run(&task()).fails(500, "unknown_tool");
    gateway.run(&task_with("source", "untrusted")).fails(403, "trust_too_low");

    for (verb, status) in [("deny", 403), ("approve", 200)] {
        assert!(note.exists());
        let running = gateway.begin(&gateway.token, &task());
        let waiting = || fx.ari(&["approvals", "--json"]).ok().json()[0]["id"].clone();
        support::wait_until("the call waits", || waiting().is_string());
        fx.ari(&[verb, waiting().as_str().unwrap()]).ok();
        assert_eq!(answer(running).status, status);
    }
    assert!(!note.exists());
}

#[test]
fn a_run_ends_at_its_timeout_or_when_its_caller_hangs_up() {
    let (fx, model) = (Fixture::new(), model(&[Says::Nothing]));
    let gateway = Gateway::with_openai(&fx, &model);
    let running = gateway.begin(&gateway.token, &task());
    support::wait_until("the model is asked", || model.requests().len() == 1);
    drop(running);
    support::wait_until("the run is cancelled", || recorded(&fx, "agent_run_cancelled") == 1);
    drop(gateway);

    configure(&fx, "[agent]\ntimeout = \"200ms\"");
    Gateway::with_openai(&fx, &model).run(&task()).fails(504, "raise `timeout`");
}

#[test]
fn metrics_count_tokens_and_cost() {
    let fx = Fixture::new();
    configure(&fx, "[prices]\nmock = { input = 1000000, output = 1000000 }");
    let model = model(&[done()]);
    let gateway = Gateway::with_openai(&fx, &model);
    gateway.run(&task()).ok();
    let metrics = gateway.server.operator.get("/metrics").text;
    let sum = |name: &str| -> f64 {
        let lines = metrics.lines().filter(|line| line.starts_with(name));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    assert_eq!(sum("ari_model_tokens_total"), TOKENS_PER_REPLY as f64);
    assert_eq!(sum("ari_model_cost_usd_total").round(), TOKENS_PER_REPLY as f64);
}

#[test]
fn an_exhausted_tenant_cannot_call_a_tool_directly() {
    for limit in ["runs_per_hour", "tokens_per_day"] {
        let fx = Fixture::new();
        configure(&fx, &format!("[agent.tenants.acme]\n{limit} = 1"));
        let model = model(&[done()]);
        let gateway = Gateway::with_openai(&fx, &model);
        let acme = gateway.server.client(&["--tenant", "acme"]);
        acme.call("list_dir", json!({})).output();
        gateway.run_as(&acme.token, &task()).ok();
        let refused = acme.call("list_dir", json!({})).refused(429, "budget");
        assert!(refused.head.contains("retry-after"));
        gateway.server.operator.call("list_dir", json!({})).output();
        assert_eq!(recorded(&fx, "tool_call"), 2);
    }
}

#[test]
fn the_model_gets_only_the_tools_in_the_tokens_scopes() {
    let fx = Fixture::new();
    let model = model(&[write_note()]);
    let gateway = Gateway::with_openai(&fx, &model);
    let reader = token(&fx, &["--scope", "agent,tools:read_file"]);
    gateway.run_as(&reader, &task()).fails(403, "out_of_scope");
    assert_eq!(recorded(&fx, "tool_call"), 0);
}
