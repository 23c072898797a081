//! Metering, prices and caps.

use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::mock_model::server::{Server, respond, send_chunk, start_stream};
use crate::mock_model::{MockModel, Script};
use crate::routes::{call, routed};
use crate::support::{Fixture, finish, finished, wait_until, write};
use crate::world::{assert_has, events, summary};

pub fn profile(fx: &Fixture, settings: &str) -> String {
    let path = write(fx.outside.join("capped.toml"), format!("extends = 'default'\n{settings}"));
    format!("--profile={}", path.display())
}

/// Sends three events and no usage, and then waits for the client to leave.
fn stalling_server() -> Server {
    Server::start(|_, stream| {
        start_stream(stream)?;
        send_chunk(stream, "data: {}\n\n".repeat(3))?;
        stream.read_exact(&mut [0])
    })
}

#[test]
fn every_dialect_is_metered_streamed_or_not() {
    let (fx, mock) = (Fixture::new(), MockModel::start());
    let script = r#"for body in {} '{"stream":true}'; do
            openai /responses $body; openai /chat/completions $body; anthropic /v1/messages $body; done
        openai /chat/completions '{"stream":true,"stream_options":{"include_usage":false}}'
        for call in generateContent streamGenerateContent 'streamGenerateContent?alt=sse' countTokens; do
            gemini /v1beta/models/m:$call {}; done"#;
    call(&fx, &mock.url(), script);
    let calls = events(&fx, "model_call");
    assert_eq!(calls.len(), 10);
    for call in calls {
        let expected = json!({
            "input": 100, "cached": 40, "cacheWritten": 0, "output": 20, "reasoning": 5,
            "total": 120,
        });
        assert_eq!((&call["tokens"], &call["estimated"]), (&expected, &json!(false)), "{call}");
    }
    assert_eq!(summary(&fx)["tokens"]["total"], 1200);
}

#[test]
fn cost_comes_from_the_users_prices_and_then_the_shipped_ones() {
    let (fx, mock) = (Fixture::new(), MockModel::start());
    let prices = "prices.mine = { input = 1000, cached = 100, output = 10000 }";
    write(fx.state().join("config.toml"), prices);
    let script = r#"for model in mine gpt-4o-2024-08-06 unknown; do
        openai /responses "{\"model\":\"$model\"}"; done"#;
    finish(&mut routed(&fx, &mock.url(), &["--report", "report.json"], script)).ok();
    let costs: Vec<_> =
        events(&fx, "model_call").iter().map(|call| call["costUsd"].as_f64()).collect();
    assert_eq!(costs, [Some(0.264), Some(0.0004), None]);
    let report: Value =
        serde_json::from_str(&crate::support::read(fx.workspace.join("report.json"))).unwrap();
    assert!((report["network"]["costUsd"].as_f64().unwrap() - 0.2644).abs() < 1e-9);
}

#[test]
fn past_the_cap_each_provider_gets_a_400_in_its_own_shape() {
    let (fx, mock) = (Fixture::new(), MockModel::start());
    let script = "openai /responses {} >/dev/null; openai /responses {} >/dev/null
        openai /responses {}; anthropic /v1/messages {}; gemini /v1/models/m:generateContent {}";
    let said = finish(&mut routed(&fx, &mock.url(), &["--max-tokens", "200"], script)).stdout;
    let parse = |line: &str| serde_json::from_str(line.strip_suffix(" [400]").unwrap()).unwrap();
    let errors: Vec<Value> = said.lines().map(parse).collect();
    assert_has(errors[0]["error"]["message"].as_str().unwrap(), "--max-tokens");
    assert_eq!(errors[1]["type"], "error");
    assert_eq!(errors[2]["error"]["status"], "INVALID_ARGUMENT");
    assert_eq!(mock.requests().len(), 2);
    assert_eq!(summary(&fx)["capHit"], "max_tokens");
}

#[test]
fn calls_in_parallel_pass_the_cap_by_one_call_at_most() {
    let fx = Fixture::new();
    let slow = Server::start(|seen, stream| {
        std::thread::sleep(Duration::from_millis(200));
        Script::default().answer(seen, stream)
    });
    let script = "for n in $(seq 12); do openai /responses {} & done; wait";
    finish(&mut routed(&fx, &slow.url(), &["--max-tokens", "200"], script));
    assert_eq!(slow.requests().len(), 2);
}

/// Each call takes a moment, and costs `tokens`.
fn costly_server(tokens: u64) -> Server {
    Server::start(move |_, stream| {
        std::thread::sleep(Duration::from_millis(200));
        respond(stream, 200, "", json!({"usage": {"output_tokens": tokens}}).to_string())
    })
}

#[test]
fn costly_calls_in_parallel_pass_the_cap_by_one_call_at_most() {
    let gemini = "gemini /v1beta/models/m:generateContent";
    let stored = |call: &str, fields: &str| (format!("{call} '{{{fields}}}'"), 1_000_000);
    let (responses, messages) = ("openai /responses", "anthropic /v1/messages");
    let cases = [
        ("openai /responses {}".to_owned(), 100_000),
        stored("openai /chat/completions", r#""n":8"#),
        stored(gemini, r#""generationConfig":{"candidateCount":"8"}"#),
        stored(gemini, r#""cachedContent":"c""#),
        stored(gemini, r#""contents":[{"parts":[{"fileData":{"fileUri":"f"}}]}]"#),
        stored(gemini, r#""tools":[{"googleSearch":{}}]"#),
        stored("gemini /v1beta/interactions", r#""previous_interaction_id":"i""#),
        stored("gemini /v1beta/interactions", r#""model":"gemini-4-neon""#),
        stored(responses, r#""previous_response_id":"r""#),
        stored(responses, r#""conversation":"c""#),
        stored(responses, r#""prompt":{"id":"p"}"#),
        stored(responses, r#""input":[{"id":"m"}]"#),
        stored(responses, r#""input":[{"content":[{"f\u0069le_id":"f"}]}]"#),
        stored(messages, r#""thread":{"type":"continue","previous_message_id":"m"}"#),
        stored(messages, r#""messages":[{"content":[{"source":{"file_id": "f"}}]}]"#),
        // The provider's own tools can cost many times the context.
        (format!(r#"{responses} '{{"tools":[{{"type":"web_search"}}]}}'"#), 50_000_000),
        (format!(r#"{messages} '{{"mcp_servers":[{{}}]}}'"#), 50_000_000),
    ];
    let check = |(call, tokens): &(String, u64)| {
        let (server, cap) = (costly_server(*tokens), (tokens * 5 / 2).to_string());
        let script = format!("for n in 1 2 3 4 5; do {call} & done; wait");
        finish(&mut routed(&Fixture::new(), &server.url(), &["--max-tokens", &cap], &script));
        assert_eq!(server.requests().len(), 3, "{call}");
    };
    std::thread::scope(|scope| cases.iter().for_each(|case| _ = scope.spawn(move || check(case))));
}

#[test]
fn calls_far_below_a_cap_go_side_by_side() {
    let both = std::sync::Barrier::new(2);
    let server = Server::start(move |seen, stream| {
        both.wait();
        Script::default().answer(seen, stream)
    });
    let body = r#"{"model":"gpt-5","tools":[{"type":"function"}],"previous_response_id":"r"}"#;
    let script = format!("for n in 1 2; do openai /responses '{body}' -m 20 & done; wait");
    let flags = ["--max-tokens", "10M", "--max-cost", "$100"];
    let said = finish(&mut routed(&Fixture::new(), &server.url(), &flags, &script)).stdout;
    assert_eq!(said.matches("[200]").count(), 2);
}

#[test]
fn runs_in_parallel_pass_the_days_cap_by_one_call_at_most() {
    let (fx, server) = (Fixture::new(), costly_server(100_000));
    let flag = profile(&fx, "limits.tokens_per_day = 250000");
    let script = "for n in 1 2 3; do openai /responses {} & done; wait";
    let start =
        |_| routed(&fx, &server.url(), &[&flag, "--quiet"], script).stdout(Stdio::null()).spawn();
    for run in (0..4).map(start).collect::<Vec<_>>() {
        run.unwrap().wait().unwrap();
    }
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn a_profiles_daily_cap_is_one_whatever_it_is_stacked_with() {
    let (fx, server) = (Fixture::new(), costly_server(100_000));
    let flag = profile(&fx, "limits.tokens_per_day = 1000");
    for other in ["--profile=default", "--profile=read-only"] {
        finish(&mut routed(&fx, &server.url(), &[other, &flag], "openai /responses {}"));
        assert_eq!(server.requests().len(), 1);
    }
}

#[test]
fn a_killed_run_holds_up_no_other() {
    let (fx, server, mock) = (Fixture::new(), stalling_server(), MockModel::start());
    let flag = profile(&fx, "limits.tokens_per_day = 1000");
    let start = |url: &str| routed(&fx, url, &[&flag], "openai /responses {} -m 30");
    let mut run = start(&server.url()).stdout(Stdio::piped()).spawn().unwrap();
    wait_until("the call is under way", || !server.requests().is_empty());
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_has(&finish(&mut start(&mock.url())).stdout, "[200]");
}

#[test]
fn an_unstreamed_call_that_is_hung_up_on_counts_in_full() {
    let fx = Fixture::new();
    let arrived = fx.workspace.join("arrived");
    let server = Server::start(move |seen, stream| {
        write(&arrived, "");
        std::thread::sleep(Duration::from_millis(1500));
        Script::default().answer(seen, stream)
    });
    let script = r#"curl -s $OPENAI_BASE_URL/responses -d {} -H "Authorization: $OPENAI_API_KEY" &
        until [ -e arrived ]; do sleep 0.01; done; kill $!; openai /responses {}"#;
    let said = finish(&mut routed(&fx, &server.url(), &["--max-tokens", "100"], script)).stdout;
    assert_has(&said, "has used 120 tokens");
}

#[test]
fn the_tokens_of_a_compaction_count() {
    let step = |input, output| json!({"input_tokens": input, "output_tokens": output});
    let mut usage = step(10, 1);
    usage["iterations"] = json!([step(500, 50), step(10, 1)]);
    let reply = json!({"usage": usage}).to_string();
    let (fx, server) = (Fixture::new(), Server::start(move |_, to| respond(to, 200, "", &reply)));
    call(&fx, &server.url(), "anthropic /v1/messages {}");
    assert_eq!(summary(&fx)["tokens"]["total"], 561);
}

#[test]
fn a_failed_call_costs_nothing() {
    let (fx, mock) =
        (Fixture::new(), MockModel::following(Script { status: Some(429), ..Script::default() }));
    assert_has(&call(&fx, &mock.url(), "openai /responses {}").stdout, "[429]");
    assert_eq!(summary(&fx)["tokens"]["total"], 0);
}

#[test]
fn a_dropped_stream_still_counts() {
    let (fx, server) = (Fixture::new(), stalling_server());
    write(fx.workspace.join("body"), json!({"input": "x".repeat(388)}).to_string());
    call(
        &fx,
        &server.url(),
        "openai /responses @body >seen & until [ -s seen ]; do sleep 0.01; done",
    );
    let call = &events(&fx, "model_call")[0];
    assert_eq!((&call["tokens"]["total"], &call["estimated"]), (&json!(103), &json!(true)));
}

#[test]
fn the_days_tokens_are_shared_by_runs_in_turn_and_at_once() {
    let (fx, mock) = (Fixture::new(), MockModel::start());
    let flag = profile(&fx, "limits.tokens_per_day = 700");
    let start = |_| {
        let mut command = routed(&fx, &mock.url(), &[&flag], "openai /responses {}");
        command.stdout(Stdio::piped()).spawn().unwrap()
    };
    let wait = |run: std::process::Child| finished(run.wait_with_output().unwrap()).stdout;
    for run in (0..5).map(start).collect::<Vec<_>>() {
        assert_has(&wait(run), "[200]");
    }
    assert_has(&wait(start(0)), "[200]");
    assert_has(&wait(start(0)), "700 tokens in the last 24 hours");
    assert_has(&call(&fx, &mock.url(), "openai /responses {}").stdout, "[200]");
}

#[test]
fn a_call_counts_though_the_supervisor_is_killed() {
    let (fx, server) = (Fixture::new(), stalling_server());
    let flag = profile(&fx, "limits.tokens_per_day = 100");
    write(fx.workspace.join("body"), json!({"input": "x".repeat(400)}).to_string());
    let mut command = routed(&fx, &server.url(), &[&flag], "openai /responses @body -m 30");
    let mut run = command.stdout(Stdio::piped()).spawn().unwrap();
    wait_until("the call is under way", || !server.requests().is_empty());
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_has(&finish(&mut command).stdout, "[400]");
}

#[test]
fn runs_per_hour_holds_for_runs_at_once() {
    let fx = Fixture::new();
    let flag = profile(&fx, "limits.runs_per_hour = 3");
    let start = |_| fx.confined_command(&[&flag], "true").stderr(Stdio::piped()).spawn().unwrap();
    let runs: Vec<_> = (0..8).map(start).collect();
    let ended = runs.into_iter().map(|run| finished(run.wait_with_output().unwrap()));
    let refused: Vec<_> = ended.filter(|run| run.code != 0).collect();
    assert_eq!(refused.len(), 5);
    assert!(refused.iter().all(|run| run.code == 125 && run.stderr.contains("runs_per_hour")));
}

#[test]
fn a_cap_that_cannot_be_metered_refuses_the_run() {
    let fx = Fixture::new();
    let login = profile(&fx, "models.providers = ['openai']");
    for flag in [login.as_str(), "--allow-host=chatgpt.com", "--allow-host=*.googleapis.com"] {
        fx.confined_with(&[flag], "true").ok();
        let refused = fx.confined_with(&[flag, "--max-tokens", "1000"], "true");
        assert_eq!(refused.code, 125);
        assert_has(&refused.stderr, "the token cap cannot be held");
    }
}

#[test]
fn cost_caps_hold_for_calls_in_parallel() {
    // Each call costs a dollar.
    let script = r#"for n in 1 2 3 4 5; do openai /responses '{"model":"gpt-5"}' & done; wait"#;
    for (limit, cap, remedy) in [
        ("max_cost = 2.5", "max_cost", "its cap is $2.50; raise it with --max-cost"),
        ("cost_per_day = '$2.50'", "cost_per_day", "its $2.50 in the last 24 hours"),
    ] {
        let (fx, server) = (Fixture::new(), costly_server(100_000));
        let flag = profile(&fx, &format!("limits.{limit}"));
        let run = || finish(&mut routed(&fx, &server.url(), &[&flag], script));
        let first = run();
        assert_has(&first.stdout, remedy);
        assert_has(&first.stderr, "3 model calls: 300015 tokens (15 in, 300000 out), $3.00");
        assert_eq!((server.requests().len(), &summary(&fx)["capHit"]), (3, &json!(cap)));
        run();
        assert_eq!(server.requests().len(), if cap == "max_cost" { 6 } else { 3 });
    }
}

#[test]
fn a_model_with_no_price_is_refused_under_a_cost_cap_and_named_without_one() {
    let (fx, mock) = (Fixture::new(), MockModel::start());
    let script = r#"openai /responses '{"model":"mine"}'; openai /responses '{"model":"gpt-4o"}'"#;
    let capped = || finish(&mut routed(&fx, &mock.url(), &["--max-cost", "1"], script));
    assert_has(&capped().stderr, r#"add `"mine" = { input = DOLLARS"#);
    assert_eq!(mock.requests().len(), 1);
    assert_has(
        &call(&fx, &mock.url(), script).stderr,
        "at least $0.0004; no price for openai/mine",
    );
    assert_eq!(summary(&fx)["unpricedCalls"], 1);
    write(fx.state().join("config.toml"), "prices.mine = { input = 0, output = 0 }");
    assert_eq!(capped().stdout.matches("[200]").count(), 2);
}

/// The ledger of the profile that [`profile`] writes, once a call has made it.
fn ledger(fx: &Fixture, flag: &str, mock: &MockModel) -> std::path::PathBuf {
    finish(&mut routed(fx, &mock.url(), &[flag], "openai /responses {}")).ok();
    let files = std::fs::read_dir(fx.state().join("usage")).unwrap().map(|f| f.unwrap().path());
    files.into_iter().find(|path| path.extension().is_some_and(|kind| kind == "json")).unwrap()
}

#[test]
fn a_damaged_ledger_names_a_remedy_that_works() {
    let (fx, mock) = (Fixture::new(), MockModel::start());
    let flag = profile(&fx, "limits = { tokens_per_day = '1M', runs_per_hour = 100 }");
    for damage in ["", "{\"version\":1,\"acc", "\0\0\0\0"] {
        let path = write(ledger(&fx, &flag, &mock), damage);
        let refused = fx.confined_with(&[&flag], "true");
        assert_eq!(refused.code, 125);
        assert_has(&refused.stderr, &format!("run: rm {}", path.display()));
        std::fs::remove_file(&path).unwrap();
        // This one is written at launch with no sync, so a power cut may empty it.
        write(path.with_extension("runs"), damage);
        fx.confined_with(&[&flag], "true").ok();
    }
}

#[test]
fn a_ledger_of_the_first_release_counts_in_full_and_no_check_rewrites_it() {
    let (fx, mock) = (Fixture::new(), MockModel::start());
    let flag = profile(&fx, "limits = { tokens_per_day = 500, runs_per_hour = 4 }");
    let path = ledger(&fx, &flag, &mock);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let stored = format!(
        r#"{{"version":1,"account":"profile capped","runs":{{"{now}":2}},"tokens":{{"{now}":500}},"failures":{{"count":0,"latest":null}}}}"#
    );
    write(&path, &stored);
    let run = || finish(&mut routed(&fx, &mock.url(), &[&flag], "openai /responses {}"));
    assert_has(&run().stdout, "its 500 tokens in the last 24 hours");
    assert_has(&run().stderr, "its 4 runs in the last hour");
    assert_eq!(crate::support::read(&path), stored);
}
