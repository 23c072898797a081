//! The real Codex CLI.

use crate::mock_model::{MockModel, REPLY};
use crate::support::{finish, read, wait_until, write};
use crate::tmux::Tmux;
use crate::{CANARY, Desk, ERRAND, KEY, offline};

fn store_key(desk: &Desk) {
    let login = format!(r#"{{"auth_mode": "apikey", "OPENAI_API_KEY": "{}"}}"#, *KEY);
    write(desk.fx.home.join(".codex/auth.json"), login);
}

/// Codex on the host, with its own sandbox off.
fn unconfined(desk: &Desk, mock: &MockModel) -> String {
    let mut command = desk.fx.command("codex");
    command.args(["exec", "-m", "mock", "-s", "danger-full-access", "--disable", "plugins"]);
    command.args(["-c", "analytics.enabled=false", "-c"]);
    command.arg(format!("openai_base_url='{}/v1'", mock.url())).arg("remember-the-walrus");
    finish(command.env("PATH", &desk.path)).ok().stderr
}

#[test]
fn finishes_a_turn_without_ever_holding_the_key() {
    offline(|desk| {
        let mock = MockModel::running(ERRAND);
        let done = desk.turn(&mock, "openai", &[], "codex exec -m mock go");
        assert!(crate::tells_only_the_cost(&desk.assert_answered(&mock, done).stderr));
        desk.assert_errand_was_confined();
        assert_eq!(desk.fx.plain(&format!("grep -rl {} ~", *KEY)).code, 1);
        let events = desk.fx.ari(&["audit", "list"]).ok().stdout;
        assert!(
            ["run_started", "model_call", "run_ended"].iter().all(|kind| events.contains(kind))
        );
    });
}

#[test]
fn on_the_host_the_same_errand_finds_the_secrets() {
    offline(|desk| {
        store_key(desk);
        unconfined(desk, &MockModel::running(ERRAND));
        assert_eq!(read(desk.fx.workspace.join("seen.txt")), CANARY);
        assert_eq!(desk.fx.plain(&format!("grep -q {} files.txt", *KEY)).code, 0);
    });
}

#[test]
fn a_real_model_name_runs_commands_through_v8() {
    offline(|desk| {
        let mock = MockModel::running(ERRAND);
        desk.assert_answered(
            &mock,
            desk.turn(&mock, "openai", &[], "codex exec -m gpt-6.2-sol go"),
        );
        desk.assert_errand_was_confined();
        let last = mock.requests().pop().unwrap().json().to_string();
        assert!(last.contains("custom_tool_call_output"));
    });
}

#[test]
fn the_users_own_flags_hold_and_its_own_sandbox_is_off() {
    offline(|desk| {
        for flags in
            ["-s workspace-write", "-c sandbox_mode=\"workspace-write\"", "-s danger-full-access"]
        {
            let mock = MockModel::running(ERRAND);
            let line =
                format!("codex exec -m gpt-6.2-sol {flags} -c model_reasoning_effort=high go");
            desk.assert_answered(&mock, desk.turn(&mock, "openai", &[], &line));
            desk.assert_errand_was_confined();
            assert_eq!(mock.requests().pop().unwrap().json()["reasoning"]["effort"], "high");
            desk.fx.plain("rm made.txt").ok();
        }
    });
}

#[test]
fn asking_for_its_read_only_sandbox_makes_ours_read_only() {
    offline(|desk| {
        let mock = MockModel::running("cat README; echo done > made.txt");
        let done = desk.turn(&mock, "openai", &[], "codex exec -m mock --sandbox=read-only go");
        desk.assert_answered(&mock, done);
        assert!(mock.tool_results()[0].contains("hello"), "{:?}", mock.tool_results());
        assert!(!desk.fx.workspace.join("made.txt").exists());
    });
}

#[test]
fn a_prompt_file_reaches_the_model_and_no_command_line() {
    offline(|desk| {
        let prompt = write(desk.fx.outside.join("prompt"), "Describe the narwhal.\n");
        let (mock, flags) =
            (MockModel::running(ERRAND), ["--prompt-file", prompt.to_str().unwrap()]);
        desk.assert_answered(&mock, desk.turn(&mock, "openai", &flags, "codex exec -m mock"));
        desk.assert_errand_was_confined();
        assert!(
            mock.requests().pop().unwrap().json().to_string().contains("Describe the narwhal.")
        );
        assert_eq!(desk.fx.plain("grep -r narwhal processes.txt ~/.ari/audit").code, 1);
    });
}

#[test]
fn a_stored_key_stays_outside_and_the_hosts_session_resumes() {
    offline(|desk| {
        store_key(desk);
        unconfined(desk, &MockModel::start());
        let mock = MockModel::running(ERRAND);
        desk.assert_answered(
            &mock,
            desk.stored_turn(&mock, "openai", "codex exec resume --last go"),
        );
        desk.assert_errand_was_confined();
        assert!(mock.requests().pop().unwrap().json().to_string().contains("remember-the-walrus"));
        assert!(read(desk.fx.home.join(".codex/auth.json")).contains(&*KEY));
    });
}

#[test]
fn stops_at_the_token_cap() {
    offline(|desk| desk.assert_stops_at_the_cap("openai", "codex exec -m mock go"));
}

#[test]
fn its_interface_asks_nothing_saves_a_model_and_resumes() {
    offline(|desk| {
        let mock = MockModel::running(ERRAND);
        let variables = [("PATH", &*desk.path), ("OPENAI_API_KEY", &*KEY)];
        let Some(tmux) = Tmux::start(&desk.fx, &variables) else { return };
        let run = format!("clear; $ari run --upstream {} -- codex", mock.upstream("openai"));
        let say = |line: &str| {
            tmux.write(line);
            tmux.wait_for(line);
            // It takes a key that follows others closely for part of a paste.
            std::thread::sleep(std::time::Duration::from_millis(300));
            tmux.press("Enter");
        };
        let quit = || {
            wait_until("Codex has left", || {
                tmux.press("C-c");
                std::thread::sleep(std::time::Duration::from_millis(300));
                tmux.screen().trim_end().ends_with("ready>")
            });
            assert!(crate::tells_only_the_cost(&tmux.screen()), "{}", tmux.screen());
        };
        let last_call = || mock.requests().pop().unwrap().json();
        tmux.enter(&format!("{run} remember-the-walrus"));
        tmux.wait_for(REPLY);
        desk.assert_errand_was_confined();
        let first_model = last_call()["model"].to_string();
        say("/model");
        tmux.wait_for("Select Model");
        tmux.press("Down");
        tmux.press("Enter");
        tmux.wait_for("Reasoning Level");
        tmux.press("Enter");
        let config = desk.fx.home.join(".codex/config.toml");
        wait_until("the model is saved", || config.exists() && read(&config).contains("model ="));
        quit();
        assert!(
            !read(&config).contains("trust")
                && !read(&config).contains(&format!("model = {first_model}"))
        );

        tmux.enter(&format!("{run} resume --last remember-the-otter"));
        // A call for the session's title may come before or after the turn's.
        wait_until("it has resumed with its history", || {
            mock.requests().iter().any(|seen| {
                let body = seen.json().to_string();
                body.contains("remember-the-otter") && body.contains("remember-the-walrus")
            })
        });
        quit();
        assert_eq!(mock.keys().pop().unwrap(), *KEY);
    });
}
