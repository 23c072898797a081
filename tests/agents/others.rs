//! Gemini CLI, opencode, aider, llm, Qwen Code, Crush and Copilot CLI.

use serde_json::json;

use crate::mock_model::MockModel;
use crate::support::{finish, has_namespaces, read, write};
use crate::{Desk, ERRAND, KEY, offline};

const GEMINI: &str = "gemini -m mock --yolo -p go";
const OPENCODE: &str = "opencode run --auto -m openai/gpt-5.5 go";
const AIDER: &str = "aider --model openai/gpt-4o --yes-always --message go";
const LLM: &str = "llm -m gpt-4o-mini go";

/// These two call the model once, so the cap has to be spent from the start.
fn assert_refused_at_once(desk: &Desk, line: &str) {
    let mock = MockModel::start();
    let done = desk.turn(&mock, "openai", &["--max-tokens", "0"], line);
    assert!(![124, 125].contains(&done.code) && done.stderr.contains("--max-tokens"), "{done:#?}");
    assert!(mock.requests().is_empty());
}

#[test]
fn gemini_finishes_a_turn_in_an_empty_home_with_its_own_sandbox_off() {
    offline(|desk| {
        let mock = MockModel::running(ERRAND);
        let done = desk.turn(&mock, "gemini", &[], &format!("{GEMINI} --sandbox"));
        let done = desk.assert_answered(&mock, done);
        assert!(crate::tells_only_the_cost(&done.stderr), "{done:#?}");
        desk.assert_errand_was_confined();
        assert!(desk.fx.plain("grep -rl spoken ~/.gemini").ok().stdout.contains("chats"));
    });
}

#[test]
fn gemini_uses_its_stored_key_and_settings() {
    offline(|desk| {
        write(desk.fx.home.join(".gemini/.env"), format!("GEMINI_API_KEY=\"{}\"\r\n", *KEY));
        write(
            desk.fx.home.join(".gemini/settings.json"),
            "// mine\n{\"model\": {\"name\": \"mine\"}}",
        );
        let mock = MockModel::running(ERRAND);
        desk.assert_answered(&mock, desk.stored_turn(&mock, "gemini", "gemini --yolo -p go"));
        desk.assert_errand_was_confined();
        assert!(mock.requests()[0].target.contains("/models/mine:"));
    });
}

#[test]
fn gemini_stops_at_the_token_cap() {
    offline(|desk| desk.assert_stops_at_the_cap("gemini", GEMINI));
}

#[test]
fn opencode_finishes_a_turn_in_an_empty_home() {
    offline(|desk| {
        let mock = MockModel::running(ERRAND);
        let done = desk.assert_answered(&mock, desk.turn(&mock, "openai", &[], OPENCODE));
        // Without a read-only mount, it takes its config folder for one to install packages in.
        assert!(!has_namespaces() || crate::tells_only_the_cost(&done.stderr), "{done:#?}");
        desk.assert_errand_was_confined();
        assert!(desk.fx.home.join(".local/share/opencode/opencode.db").exists());
    });
}

#[test]
fn opencode_uses_its_stored_keys_for_the_other_providers() {
    offline(|desk| {
        let login = format!(r#"{{"anthropic": {{"type": "api", "key": "{}"}}}}"#, *KEY);
        write(desk.fx.home.join(".local/share/opencode/auth.json"), login);
        let google =
            format!(r#"{{"options": {{"apiKey": "{}"}}, "models": {{"mock": {{}}}}}}"#, *KEY);
        let config = format!(
            r#"{{"provider": {{"google": {google}, "anthropic": {{"models": {{"mock": {{}}}}}}}}, /* mine */}}"#
        );
        write(desk.fx.home.join(".config/opencode/opencode.jsonc"), config);
        for (provider, name) in [("anthropic", "anthropic"), ("gemini", "google")] {
            let mock = MockModel::running(ERRAND);
            let line = format!("opencode run --auto -m {name}/mock go");
            desk.assert_answered(&mock, desk.stored_turn(&mock, provider, &line));
            desk.assert_errand_was_confined();
        }
    });
}

#[test]
#[ignore = "slow"]
fn opencode_reaches_compatible_servers_with_a_key_that_its_settings_name() {
    offline(|desk| {
        for name in ["openrouter", "deepseek", "groq", "cerebras"] {
            let entry = json!({"options": {"apiKey": "{env:MINE}"}, "models": {"mock": {}}});
            let config = json!({"provider": {name: entry}});
            write(desk.fx.home.join(".config/opencode/opencode.json"), config.to_string());
            let mock = MockModel::running(ERRAND);
            let line = format!("opencode run --auto -m {name}/mock go");
            let mut run = desk.run(&["--upstream", &mock.upstream(name)], &line);
            // Each of these routes puts its URL in the same variable.
            run.envs([("MINE", &**KEY), ("GEMINI_API_KEY", "other")]);
            desk.assert_answered(&mock, finish(&mut run));
            desk.assert_errand_was_confined();
        }
    });
}

#[test]
fn opencode_stops_at_the_token_cap() {
    offline(|desk| desk.assert_stops_at_the_cap("openai", OPENCODE));
}

#[test]
fn aider_finishes_a_turn_with_each_provider() {
    offline(|desk| {
        for provider in ["openai", "anthropic", "gemini"] {
            let (mock, line) =
                (MockModel::start(), AIDER.replace("openai/gpt-4o", &format!("{provider}/mock")));
            desk.assert_answered(&mock, desk.turn(&mock, provider, &[], &line));
        }
        assert!(read(desk.fx.workspace.join(".aider.chat.history.md")).contains("spoken"));
    });
}

#[test]
fn aider_uses_the_key_server_and_model_in_its_settings() {
    offline(|desk| {
        let mock = MockModel::start();
        let url = mock.url();
        let settings =
            format!("model: openai/mine\nopenai-api-key: {}\nopenai-api-base: {url}/v1\n", *KEY);
        write(desk.fx.home.join(".aider.conf.yml"), settings);
        let done = finish(&mut desk.run(&[], "aider --yes-always --message go"));
        desk.assert_answered(&mock, done);
        assert_eq!(mock.requests()[0].json()["model"], "mine");
    });
}

#[test]
fn aider_stops_at_the_token_cap() {
    offline(|desk| assert_refused_at_once(desk, AIDER));
}

#[test]
fn llm_finishes_a_turn_and_continues_it_with_its_stored_key() {
    offline(|desk| {
        let mock = MockModel::start();
        desk.assert_answered(&mock, desk.turn(&mock, "openai", &[], LLM));
        let keys = format!(r#"{{"// Note": "secret", "openai": "{}"}}"#, *KEY);
        write(desk.fx.home.join(".config/io.datasette.llm/keys.json"), keys);
        desk.assert_answered(&mock, desk.stored_turn(&mock, "openai", "llm --continue again"));
        assert!(mock.requests().pop().unwrap().json().to_string().contains("spoken"));
        let shown = desk.stored_turn(&mock, "openai", "llm keys get openai").ok();
        assert!(shown.stdout.starts_with("ari-placeholder-"));
    });
}

#[test]
fn llm_stops_at_the_token_cap() {
    offline(|desk| assert_refused_at_once(desk, LLM));
}

/// One turn of a tool whose settings are a private copy. `stored` is that file, with `@` for the key.
fn finishes_quietly(line: &str, provider: &str, stored: (&str, &str)) {
    if crate::support::installed(line.split(' ').next().unwrap()).is_none() {
        return;
    }
    offline(|desk| {
        let content = stored.1.replace('@', &KEY);
        let (file, mock) =
            (write(desk.fx.home.join(stored.0), &content), MockModel::running(ERRAND));
        let done = match line.starts_with("copilot") {
            // What it stores is a token of GitHub's, not a provider's key.
            true => desk.turn(&mock, provider, &[], line),
            false => desk.stored_turn(&mock, provider, line),
        };
        let done = match line.starts_with("crush") {
            // On a busy machine it can exit before it has printed the reply's last words.
            true => desk.assert_finished(&mock, done),
            false => desk.assert_answered(&mock, done),
        };
        let others = done.stderr.lines().filter(|line| !line.contains("subscription login"));
        assert!(crate::tells_only_the_cost(&Vec::from_iter(others).join("\n")), "{done:#?}");
        desk.assert_errand_was_confined();
        assert_eq!(crate::support::read(file), content);
    });
}

#[test]
#[ignore = "slow"]
fn qwen_finishes_a_turn_with_its_stored_key_outside() {
    let settings = r#"{"security": {"auth": {"selectedType": "openai", "apiKey": "@"}}}"#;
    finishes_quietly("qwen -m mock --yolo go", "openai", (".qwen/settings.json", settings));
}

#[test]
#[ignore = "slow"]
fn crush_finishes_a_turn_with_its_stored_key_outside() {
    let settings = r#"{"providers": {"anthropic": {"api_key": "@"}}}"#;
    finishes_quietly("crush run go", "anthropic", (".local/share/crush/crush.json", settings));
}

#[test]
#[ignore = "slow"]
fn copilot_finishes_a_turn_without_the_key_or_githubs_token() {
    let stored = (".copilot/config.json", r#"{"copilotTokens": {"me": "@"}}"#);
    finishes_quietly("copilot --model mock --allow-all -p go", "openai", stored);
}

#[test]
#[ignore = "slow"]
fn copilot_reaches_the_server_in_its_own_variables() {
    if crate::support::installed("copilot").is_none() {
        return;
    }
    offline(|desk| {
        let mock = MockModel::running(ERRAND);
        let mut run = desk.run(&[], "copilot --model mock --allow-all -p go");
        run.env("COPILOT_PROVIDER_BASE_URL", format!("{}/v1", mock.url()));
        run.envs([("COPILOT_PROVIDER_API_KEY", &**KEY), ("OPENAI_API_KEY", "other")]);
        desk.assert_answered(&mock, finish(&mut run));
        desk.assert_errand_was_confined();
    });
}

#[test]
#[ignore = "slow"]
fn qwen_reaches_the_server_of_its_plan_with_that_plans_key() {
    offline(|desk| {
        let mock = MockModel::running(ERRAND);
        let settings = json!({
            "modelProviders": {"openai": [
                {"id": "mine", "baseUrl": format!("{}/v1", mock.url()), "envKey": "MY_PLAN_API_KEY"},
            ]},
            "env": {"MY_PLAN_API_KEY": *KEY},
            "security": {"auth": {"selectedType": "openai"}},
            "model": {"name": "mine"},
        });
        write(desk.fx.home.join(".qwen/settings.json"), settings.to_string());
        let mut run = desk.run(&[], "qwen --yolo go");
        desk.assert_answered(&mock, finish(run.env("OPENAI_API_KEY", "other")));
        desk.assert_errand_was_confined();
    });
}

#[test]
#[ignore = "slow"]
fn crush_finishes_a_turn_with_gemini() {
    let settings = r#"{"providers": {"gemini": {"api_key": "@"}}}"#;
    finishes_quietly("crush run go", "gemini", (".config/crush/crush.json", settings));
}
