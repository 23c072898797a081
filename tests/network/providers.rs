//! The built-in providers, and the official SDKs through their routes.

use std::process::Command;

use crate::caps::profile;
use crate::mock_model::{MockModel, REPLY, TOKENS_PER_REPLY};
use crate::routes::{CALLS, KEY, call, routed};
use crate::support::{Fixture, finish, in_loopback_only_network, installed, write};
use crate::world::{assert_has, events, summary};

fn with_provider(fx: &Fixture, name: &str, script: &str) -> Command {
    fx.confined_command(&["--provider", name], &format!("{CALLS}{script}"))
}

#[test]
fn a_provider_needs_only_its_usual_key_variable() {
    let fx = Fixture::new();
    let names = "cerebras deepinfra deepseek fireworks groq minimax mistral moonshot ollama \
        openrouter together vertex xai zai";
    let flags: Vec<_> = names.split(' ').flat_map(|name| ["--provider", name]).collect();
    let mut command = fx.confined_command(&flags, "env");
    assert!(!finish(&mut command).ok().stdout.contains("_BASE_URL"));
    let keys = names.split(' ').map(|name| (format!("{}_API_KEY", name.to_uppercase()), KEY));
    let inside = finish(command.envs(keys.clone())).ok().stdout;
    keys.for_each(|(name, _)| assert_has(&inside, &format!("{name}=ari-placeholder-")));
    assert!(!inside.contains(KEY));

    let refused = finish(with_provider(&fx, "bedrock", "").env("AWS_BEARER_TOKEN_BEDROCK", KEY));
    assert_has(&refused.stderr, "set AWS_REGION");
}

#[test]
fn a_base_url_means_what_it_means_outside() {
    let (fx, mock) = (Fixture::new(), MockModel::start());
    let script = "openai /chat/completions {}";
    for (base, by_flag, by_variable) in [
        ("", "/v1", "/v1"),
        ("/v1/", "/v1", "/v1"),
        ("/api/paas/v4", "/api/paas/v4", "/api/paas/v4"),
        ("/v1beta/openai/", "/v1beta/openai", "/v1beta/openai"),
        ("/inference", "/inference/v1", "/inference"),
    ] {
        let (url, last) = (mock.url() + base, || mock.requests().pop().unwrap().target);
        call(&fx, &url, script);
        assert_eq!(last(), format!("{by_flag}/chat/completions"));
        finish(with_provider(&fx, "openai", script).env("OPENAI_BASE_URL", &url)).ok();
        assert_eq!(last(), format!("{by_variable}/chat/completions"));
    }
}

#[test]
fn placeholders_differ_but_end_alike() {
    let (fx, mock) = (Fixture::new(), MockModel::start());
    let [one, other] = [0, 1].map(|_| call(&fx, &mock.url(), "echo $ANTHROPIC_API_KEY").stdout);
    assert_ne!(one, other);
    assert_eq!(one[one.len() - 21..], other[other.len() - 21..]);
}

#[test]
fn a_local_server_is_free_and_keeps_its_models() {
    let (fx, mock) = (Fixture::new(), MockModel::start());
    let script = format!("{CALLS}post $OLLAMA_HOST/api/chat {{}}; post $OLLAMA_HOST/api/pull {{}}");
    let mut command = fx.confined_command(&["--provider=ollama", "--max-cost=1"], &script);
    let said = finish(command.env("OLLAMA_HOST", format!(":{}", mock.port())));
    assert_has(&said.stdout, "[403]");
    assert_has(&said.stderr, "1 model call: 120 tokens (100 in, 20 out), $0.00\n");
    assert_eq!(mock.requests().len(), 1);
}

#[test]
fn the_rest_of_the_account_is_closed_until_the_profile_opens_it() {
    let (fx, mock) = (Fixture::new(), MockModel::start());
    let script = r#"openai /files '' -G; openai /files/theirs/content '' -G
        openai /conversations/theirs/items {} >/dev/null; openai /conversations/theirs '' -X DELETE
        openai /batches {}; openai /responses '{"background":true}'"#;
    assert_eq!(call(&fx, &mock.url(), script).stdout.matches("account_access = true").count(), 5);
    assert_eq!(mock.requests().len(), 1);

    let flag = profile(&fx, "models.account_access = true");
    let open = finish(&mut routed(&fx, &mock.url(), &[&flag], script));
    assert_eq!(open.stdout.matches("[200]").count(), 5);
    assert_eq!(summary(&fx)["unpricedCalls"], 2);
    let capped = finish(&mut routed(&fx, &mock.url(), &[&flag, "--max-tokens=1M"], script));
    assert_eq!(capped.stdout.matches("cannot be metered").count(), 2);
}

/// Runs one function of sdks.py, which prints a line for each call that spends tokens.
fn sdk(function: &str, providers: &str, settings: &str, variables: &[(&str, &str)]) -> MockModel {
    let (fx, mock) = (Fixture::new(), MockModel::start());
    let python = installed("python").unwrap();
    write(fx.workspace.join("sdks.py"), include_str!("sdks.py"));
    let tools = python.ancestors().nth(2).unwrap().display();
    let mut flags = vec![profile(&fx, settings), format!("--read={tools}")];
    flags.extend(providers.split(' ').map(|name| format!("--upstream={}", mock.upstream(name))));
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let script = format!("env >&2; '{}' sdks.py {function}", python.display());
    let ended = finish(fx.confined_command(&flags, &script).envs(variables.iter().copied())).ok();
    assert!(!ended.stderr.contains(KEY));
    assert_eq!(mock.keys(), vec![KEY; mock.requests().len()]);

    let calls = events(&fx, "model_call");
    assert_eq!(calls.len(), ended.stdout.lines().count(), "{}", ended.stdout);
    for (call, line) in calls.iter().zip(ended.stdout.lines()) {
        assert!([REPLY, "counted", "cached", "uncounted"].contains(&line), "{line}");
        assert_eq!(call["estimated"], ["cached", "uncounted"].contains(&line), "{line}: {call}");
        assert!(line == "uncounted" || call["tokens"]["total"] == TOKENS_PER_REPLY, "{call}");
    }
    mock
}

fn has_sdks() -> bool {
    installed("python").is_some() && in_loopback_only_network()
}

#[test]
#[ignore = "slow: the SDKs take seconds to load"]
fn openais_sdk_makes_each_kind_of_call() {
    if has_sdks() {
        let variables = [
            ("OPENAI_API_KEY", KEY),
            ("AZURE_OPENAI_API_KEY", KEY),
            ("OPENAI_API_VERSION", "2025-04-01-preview"),
            ("AWS_BEARER_TOKEN_BEDROCK", KEY),
            ("AWS_REGION", "us-east-1"),
        ];
        let seen = sdk("with_openai", "openai azure bedrock-mantle", "", &variables).requests();
        let azure = seen.iter().find(|seen| seen.header("api-key").is_some()).unwrap();
        let target = "/openai/deployments/mine/chat/completions?api-version=2025-04-01-preview";
        assert_eq!(azure.target, target);
        let form = seen.iter().find(|seen| seen.target.ends_with("transcriptions")).unwrap();
        assert_has(form.header("content-type").unwrap(), "multipart/form-data; boundary=");
    }
}

#[test]
#[ignore = "slow: the SDKs take seconds to load"]
fn anthropics_sdk_makes_each_kind_of_call() {
    if has_sdks() {
        let variables = [
            ("ANTHROPIC_AUTH_TOKEN", KEY),
            ("AWS_BEARER_TOKEN_BEDROCK", KEY),
            ("AWS_REGION", "us-east-1"),
            ("CLOUDSDK_AUTH_ACCESS_TOKEN", KEY),
            ("CLOUD_ML_REGION", "global"),
            ("ANTHROPIC_VERTEX_PROJECT_ID", "mine"),
            ("ANTHROPIC_FOUNDRY_API_KEY", KEY),
        ];
        let providers = "anthropic bedrock vertex anthropic-foundry";
        let mut seen = sdk("with_anthropic", providers, "", &variables).requests();
        assert_eq!(seen.pop().unwrap().header("x-api-key"), Some(KEY));
        let bearer = format!("Bearer {KEY}");
        assert!(seen.iter().all(|seen| seen.header("authorization") == Some(&bearer)));
    }
}

#[test]
#[ignore = "slow: the SDKs take seconds to load"]
fn googles_sdk_makes_each_kind_of_call() {
    if has_sdks() {
        sdk("with_google", "gemini", "", &[("GEMINI_API_KEY", KEY)]);
        let express = [("GOOGLE_API_KEY", KEY), ("GOOGLE_GENAI_USE_VERTEXAI", "true")];
        sdk("with_vertex", "vertex", "models.account_access = true", &express);
    }
}

#[test]
#[ignore = "slow: the SDKs take seconds to load"]
fn the_sdks_reach_the_account_and_ollama() {
    if has_sdks() {
        let keys = ["OPENAI_API_KEY", "GEMINI_API_KEY", "OLLAMA_API_KEY"].map(|name| (name, KEY));
        sdk("with_account", "openai gemini", "models.account_access = true", &keys);
        sdk("with_ollama", "ollama", "", &keys);
    }
}
