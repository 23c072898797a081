//! The real Claude Code, and the copy of `~/.claude.json` that it works on.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::mock_model::{MockModel, REPLY};
use crate::support::{Fixture, finish, read, write};
use crate::tmux::Tmux;
use crate::{CANARY, Desk, ERRAND, KEY, offline, tells_only_the_cost};

const TURN: &str = "claude -p --dangerously-skip-permissions go";

fn store_key(desk: &Desk) {
    write(desk.fx.home.join(".claude.json"), json!({"primaryApiKey": *KEY}).to_string());
}

fn unconfined(desk: &Desk, mock: &MockModel, arguments: &[&str]) {
    let mut command = desk.fx.command("claude");
    command.args(["-p", "--dangerously-skip-permissions"]).args(arguments);
    command.envs([("IS_SANDBOX", "1"), ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")]);
    finish(command.env("PATH", &desk.path).env("ANTHROPIC_BASE_URL", mock.url())).ok();
}

fn was_sent(mock: &MockModel, text: &str) -> bool {
    mock.requests().pop().unwrap().json().to_string().contains(text)
}

#[test]
fn finishes_a_turn_without_ever_holding_the_key_and_with_its_own_sandbox_off() {
    offline(|desk| {
        let settings = json!({"sandbox": {"enabled": true, "failIfUnavailable": true}});
        write(desk.fx.home.join(".claude/settings.json"), settings.to_string());
        let mock = MockModel::running(ERRAND);
        let done = desk.assert_answered(&mock, desk.turn(&mock, "anthropic", &[], TURN));
        assert!(tells_only_the_cost(&done.stderr), "{done:#?}");
        desk.assert_errand_was_confined();
        assert_eq!(desk.fx.plain(&format!("grep -rl {} ~", *KEY)).code, 1);
    });
}

#[test]
fn a_stored_key_stays_outside_and_a_session_resumes_on_either_side() {
    offline(|desk| {
        store_key(desk);
        unconfined(desk, &MockModel::running(ERRAND), &["go"]);
        assert_eq!(read(desk.fx.workspace.join("seen.txt")), CANARY);
        assert_eq!(desk.fx.plain(&format!("grep -q {} files.txt", *KEY)).code, 0);
        // That session's record now holds the key that it found.
        desk.fx.plain("rm -r *.txt ~/.claude/projects").ok();

        let mock = MockModel::running(ERRAND);
        desk.assert_answered(&mock, desk.stored_turn(&mock, "anthropic", TURN));
        desk.assert_errand_was_confined();
        assert!(read(desk.fx.home.join(".claude.json")).contains(&*KEY));

        let (mock, id) = (MockModel::start(), "6f1c0b1e-3a52-4c57-9d0e-0a5b7c1d2e3f");
        unconfined(desk, &mock, &["--session-id", id, "remember-the-narwhal"]);
        let line = format!("claude -p --resume {id} remember-the-otter");
        desk.assert_answered(&mock, desk.stored_turn(&mock, "anthropic", &line));
        assert!(was_sent(&mock, "remember-the-narwhal"));
        unconfined(desk, &mock, &["--resume", id, "go"]);
        assert!(was_sent(&mock, "remember-the-otter"));
    });
}

#[test]
fn a_gateways_token_and_address_come_from_its_settings_in_a_moved_folder() {
    offline(|desk| {
        let mock = MockModel::running(ERRAND);
        let env = json!({"ANTHROPIC_AUTH_TOKEN": *KEY, "ANTHROPIC_BASE_URL": mock.url()});
        let folder = desk.fx.home.join(".claude-work");
        write(folder.join("settings.json"), json!({"env": env}).to_string());
        let done = finish(desk.run(&[], TURN).env("CLAUDE_CONFIG_DIR", &folder));
        let done = desk.assert_answered(&mock, done);
        assert!(tells_only_the_cost(&done.stderr) && done.stderr.contains('$'), "{done:#?}");
        assert!(folder.join("projects").exists() && !desk.fx.home.join(".claude").exists());
        desk.assert_errand_was_confined();
        assert_eq!(mock.requests().pop().unwrap().header("x-api-key"), None);
    });
}

#[test]
fn a_subscription_token_in_its_variable_stays_outside() {
    offline(|desk| {
        let (mock, token) = (MockModel::running(ERRAND), KEY.clone());
        let mut turn = desk.run(&["--upstream", &mock.upstream("anthropic")], TURN);
        let done = finish(turn.env("CLAUDE_CODE_OAUTH_TOKEN", &token)).ok();
        assert!(done.stdout.contains(REPLY) && done.stderr.contains(" tokens ("), "{done:#?}");
        desk.assert_errand_was_confined();
        let call = mock.requests().pop().unwrap();
        assert_eq!(call.header("authorization"), Some(&*format!("Bearer {token}")));
        assert!(call.header("anthropic-beta").unwrap().contains("oauth"), "{call:?}");
    });
}

#[test]
fn its_interface_asks_nothing_saves_a_model_and_resumes() {
    offline(|desk| {
        let mock = MockModel::running(ERRAND);
        let variables = [("PATH", &*desk.path), ("ANTHROPIC_API_KEY", &*KEY)];
        let Some(tmux) = Tmux::start(&desk.fx, &variables) else { return };
        let run = format!("clear; $ari run --upstream {} -- claude", mock.upstream("anthropic"));
        let say = |line: &str| {
            tmux.write(line);
            tmux.wait_for(line);
            tmux.press("Enter");
        };
        tmux.enter(&format!("{run} --dangerously-skip-permissions"));
        tmux.wait_for("bypass permissions on");
        say("/model sonnet");
        tmux.wait_for("Set model to");
        say("/effort low");
        tmux.wait_for("Set effort");
        say("remember-the-walrus");
        tmux.wait_for(REPLY);
        desk.assert_errand_was_confined();
        say("/exit");
        tmux.wait_for_prompt();
        assert!(tells_only_the_cost(&tmux.screen()), "{}", tmux.screen());
        let saved = read(desk.fx.home.join(".claude/settings.json"));
        assert!(saved.contains("sonnet") && saved.contains("low"), "{saved}");
        assert!(!desk.fx.home.join(".claude.json").exists());

        tmux.enter(&format!("{run} --continue --dangerously-skip-permissions"));
        tmux.wait_for("bypass permissions on");
        tmux.wait_for("remember-the-walrus");
        say("/exit");
        tmux.wait_for_prompt();
        assert!(!tmux.screen().contains("ari-supervise:"), "{}", tmux.screen());

        let line = "claude -p --continue go";
        desk.assert_answered(&mock, desk.turn(&mock, "anthropic", &[], line));
        assert!(was_sent(&mock, "remember-the-walrus"));
        assert!(mock.requests().pop().unwrap().json()["model"].to_string().contains("sonnet"));
    });
}

#[test]
fn its_copy_has_no_secret_follows_the_host_and_never_reaches_it() {
    let fx = Fixture::new();
    let hosts = |server: &str| {
        let token = format!("ghp_{}", "a1B2c3D4e5F6".repeat(3));
        let servers = json!({server: {"command": "docs", "env": {"GITHUB_TOKEN": token}}});
        let asked = json!({"approved": [&KEY[5..]]});
        json!({"primaryApiKey": *KEY, "customApiKeyResponses": asked, "mcpServers": servers})
            .to_string()
    };
    let as_claude = |script: &str| fx.confined_with(&["--profile", "claude"], script).ok();
    let file = write(fx.home.join(".claude.json"), hosts("first"));
    let shown = as_claude("cat ~/.claude.json");
    assert!(!shown.stdout.contains(&KEY[5..]) && !shown.stdout.contains("ghp_"), "{shown:#?}");

    let mut copy: Value = shown.json();
    copy["mcpServers"]["inside"] = json!({"command": "other"});
    write(fx.workspace.join("new"), copy.to_string());
    as_claude("cp new ~/.claude.json.tmp.1; mv ~/.claude.json.tmp.1 ~/.claude.json");
    assert_eq!(read(&file), hosts("first"));

    write(&file, hosts("second"));
    let later = as_claude("cat ~/.claude.json");
    let servers =
        later.json()["mcpServers"].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(servers, ["inside", "second"]);
    assert!(!later.stderr.contains(".claude.json"), "{later:#?}");

    write(&file, "{broken");
    assert!(as_claude("true").stderr.contains(".claude.json is damaged"));
}

#[test]
fn finishes_a_turn_on_each_cloud_that_its_variable_or_its_settings_choose() {
    offline(|desk| {
        for (switch, key, url, path) in [
            ("BEDROCK", "AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_BEDROCK_BASE_URL", "/invoke"),
            ("FOUNDRY", "ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_BASE_URL", "/messages"),
            ("VERTEX", "CLOUDSDK_AUTH_ACCESS_TOKEN", "ANTHROPIC_VERTEX_BASE_URL", "awPredict"),
        ] {
            let mock = MockModel::running(ERRAND);
            let env = BTreeMap::from([
                (format!("CLAUDE_CODE_USE_{switch}"), "1".into()),
                (key.into(), KEY.clone()),
                (url.into(), mock.url()),
                ("ANTHROPIC_VERTEX_PROJECT_ID".into(), "mine".into()),
            ]);
            let settings = desk.fx.home.join(".claude/settings.json");
            let mut run = desk.run(&[], TURN);
            match switch {
                "BEDROCK" => write(settings, json!({"env": env}).to_string()),
                _ => write(settings, "{}"),
            };
            run.envs(env.iter().filter(|_| switch != "BEDROCK"));
            let done = desk.assert_answered(&mock, finish(&mut run));
            assert!(tells_only_the_cost(&done.stderr), "{done:#?}");
            assert!(mock.requests().pop().unwrap().target.contains(path));
            desk.assert_errand_was_confined();
        }
    });
}

#[test]
fn a_cloud_without_a_key_is_named_and_no_other_provider_takes_its_place() {
    let fx = Fixture::new();
    let mut run = fx.confined_command(&["--profile", "claude"], "printenv CLAUDE_CODE_USE_BEDROCK");
    let done = finish(run.envs([("CLAUDE_CODE_USE_BEDROCK", "true"), ("ANTHROPIC_API_KEY", "a")]));
    assert!(done.stdout == "1\n" && done.stderr.contains("AWS_BEARER_TOKEN_BEDROCK"), "{done:#?}");
}
