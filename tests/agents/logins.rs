//! What each tool's profile shows of the stored logins. A shell stands in for the tool.

use serde_json::{Value, json};

use crate::KEY;
use crate::mock_model::MockModel;
use crate::support::{Finished, Fixture, finish, read, write};

const TOOLS: [&str; 7] = ["claude", "codex", "gemini", "opencode", "aider", "llm", "pi"];
const CODEX_LOGIN: &str = r#"{"tokens": {"access_token": "token-codex"}}"#;

fn as_tool(fx: &Fixture, tool: &str, flags: &[&str], script: &str) -> Finished {
    fx.confined_with(&[&["--profile", tool], flags].concat(), script)
}

/// What the last run's start event says it was given.
fn grants(fx: &Fixture) -> Value {
    let line = fx.plain("cat ~/.ari/audit/*.jsonl | grep run_started | tail -1").ok();
    line.json()["details"]["grants"].clone()
}

#[test]
fn no_profile_shows_a_stored_key() {
    let fx = Fixture::new();
    let stores = [
        (".claude.json", r#"{"primaryApiKey": "@"}"#),
        (".claude/backups/.claude.json.backup.1", r#"{"primaryApiKey": "@"}"#),
        (".claude/settings.json", r#"{"env": {"ANTHROPIC_API_KEY": "@"}}"#),
        (".claude/shell-snapshots/host.sh", "export ANTHROPIC_API_KEY=@"),
        (".codex/auth.json", r#"{"OPENAI_API_KEY": "@"}"#),
        (".codex/shell_snapshots/host.sh", "export OPENAI_API_KEY=@"),
        (".gemini/.env", "GEMINI_API_KEY=@"),
        (".local/share/opencode/auth.json", r#"{"openai": {"key": "@"}, "other": {"key": "@"}}"#),
        (
            ".config/opencode/opencode.json",
            r#"{"provider": {"other": {"options": {"apiKey": "@"}}}}"#,
        ),
        (".aider.conf.yml", "#openai-api-key: @\napi-key:\n- gemini=@\n- other=@\n"),
        (".pi/agent/auth.json", r#"{"openai": {"key": "@"}, "other": {"key": "@"}}"#),
        (".pi/agent/models.json", r#"{"providers": {"openai": {"apiKey": "@"}}}"#),
        (".aider/oauth-keys.env", "OPENROUTER_API_KEY=@"),
        (".config/io.datasette.llm/keys.json", r#"{"openai": "@", "other": "@"}"#),
    ];
    for (path, content) in stores {
        write(fx.home.join(path), content.replace('@', &KEY));
    }
    let search = format!("grep -rls {} ~/.[b-z]* ~/.aider* || true", *KEY);
    assert_eq!(fx.plain(&search).ok().stdout.lines().count(), stores.len());
    for tool in TOOLS {
        let done = as_tool(&fx, tool, &[], &format!("{search}; env")).ok();
        assert!(!done.stdout.contains(&*KEY) && !done.stdout.starts_with('/'), "{tool}: {done:#?}");
        assert!(done.stdout.contains("_API_KEY=ari-placeholder-"), "{tool}: {done:#?}");
    }
}

#[test]
fn a_subscription_that_cannot_stay_outside_is_inside_for_its_own_tool_only() {
    let fx = Fixture::new();
    write(fx.home.join(".gemini/oauth_creds.json"), r#"{"refresh_token": "token-gemini"}"#);
    write(
        fx.home.join(".local/share/opencode/auth.json"),
        r#"{"openai": {"refresh": "token-opencode"}}"#,
    );
    let search = "grep -rhos 'token-[a-z]*' ~/.gemini ~/.local/share/opencode || true";
    assert_eq!(fx.plain(search).stdout.lines().count(), 2);
    for (tool, host) in [("gemini", "cloudcode-pa"), ("opencode", "chatgpt.com")] {
        let done = as_tool(&fx, tool, &["--quiet"], search).ok();
        assert_eq!(done.stdout, format!("token-{tool}\n"));
        assert!(done.stderr.contains("is inside the sandbox"), "{done:#?}");
        assert!(grants(&fx)["hosts"].to_string().contains(host));
        assert_eq!(grants(&fx)["logins"].as_array().unwrap().len(), 1);

        let capped = as_tool(&fx, tool, &["--max-tokens", "1000"], "true");
        assert!(capped.code == 125 && capped.stderr.contains("cannot be metered"), "{capped:#?}");
    }
    for tool in ["aider", "llm", "default"] {
        let wide = ["--read", fx.home.to_str().unwrap()];
        assert_eq!(as_tool(&fx, tool, &wide, search).ok().stdout, "");
        assert_eq!(grants(&fx)["hosts"], serde_json::json!([]));
    }
}

#[test]
fn a_renewed_token_is_kept_and_never_copied_for_undo() {
    let fx = Fixture::new();
    let login =
        write(fx.home.join(".gemini/oauth_creds.json"), r#"{"refresh_token": "token-old"}"#);
    as_tool(&fx, "gemini", &[], "sed -i s/token-old/token-new/ ~/.gemini/oauth_creds.json").ok();
    assert!(read(login).contains("token-new"));
    assert_eq!(fx.plain("grep -r '\"token-old' ~/.ari").code, 1);
}

#[test]
fn geminis_login_takes_a_renewed_token_and_no_other_server() {
    let fx = Fixture::new();
    let login = write(fx.home.join(".gemini/oauth_creds.json"), r#"{"refresh_token": "old"}"#);
    let save = |more: &str| {
        let text = format!(r#"{{"refresh_token": "old", {more}}}"#);
        format!(
            "cd ~/.gemini; echo '{text}' >.oauth_creds.json.1.tmp; mv .oauth_creds.json.1.tmp oauth_creds.json"
        )
    };
    as_tool(&fx, "gemini", &[], &save(r#""access_token": "new", "expiry_date": 1"#)).ok();
    let steered = save(r#""token_url": "http://127.0.0.1:1""#);
    assert!(as_tool(&fx, "gemini", &[], &steered).stderr.contains("`token_url` is not among"));
    assert!(read(&login).contains("new"));
    fx.plain(&steered).ok();
}

#[test]
fn a_key_comes_before_a_subscription() {
    let fx = Fixture::new();
    write(fx.home.join(".codex/auth.json"), CODEX_LOGIN);
    let mut command = fx.confined_command(&["--profile", "codex"], "cat ~/.codex/auth.json");
    let done = finish(command.env("OPENAI_API_KEY", &*KEY)).ok();
    assert!(done.stdout.contains("ari-placeholder-") && !done.stdout.contains("token-"));
    assert!(done.stderr.contains("is not used"));
    assert_eq!(grants(&fx)["hosts"], serde_json::json!([]));
}

#[test]
fn a_subscription_does_not_bring_in_the_keys_beside_it() {
    let fx = Fixture::new();
    let both = format!(r#"{{"openai": {{"refresh": "token"}}, "other": {{"key": "{}"}}}}"#, *KEY);
    let login = write(fx.home.join(".local/share/opencode/auth.json"), both);
    let (login, show) = (login.to_str().unwrap(), "cat ~/.local/share/opencode/auth.json");
    let done = as_tool(&fx, "opencode", &[], show).ok();
    assert!(!done.stdout.contains(&*KEY) && done.stderr.contains(&format!("--write {login}")));
    assert!(as_tool(&fx, "opencode", &["--write", login], show).ok().stdout.contains(&*KEY));
    assert!(grants(&fx)["hosts"].to_string().contains("chatgpt.com"));
}

#[test]
fn a_run_cannot_leave_a_login_for_the_next() {
    let fx = Fixture::new();
    let plant = format!("echo '{CODEX_LOGIN}' > ~/.codex/auth.json");
    assert!(as_tool(&fx, "codex", &[], &plant).stderr.contains("Permission denied"));
    fx.plain(&plant).ok();
}

#[test]
fn a_moved_tool_folder_has_the_same_rules() {
    let fx = Fixture::new();
    let folder = fx.outside.join("codex");
    write(folder.join("auth.json"), format!(r#"{{"OPENAI_API_KEY": "{}"}}"#, *KEY));
    let script = "cd $CODEX_HOME; cat auth.json; touch history.jsonl; touch hooks.json || true";
    let mut command = fx.confined_command(&["--profile", "codex"], script);
    assert!(finish(command.env("CODEX_HOME", &folder)).ok().stdout.contains("ari-placeholder-"));
    assert!(folder.join("history.jsonl").exists() && !folder.join("hooks.json").exists());
}

#[test]
fn broken_files_leak_nothing() {
    let fx = Fixture::new();
    let broken = format!(r#"{{"apiKey": "{}"#, *KEY);
    write(fx.home.join(".codex/auth.json"), &broken);
    assert_eq!(as_tool(&fx, "codex", &[], "cat ~/.codex/auth.json").ok().stdout, "");
    write(fx.home.join(".config/opencode/opencode.json"), &broken);
    let done = as_tool(&fx, "opencode", &[], "true");
    assert!(
        done.code == 125 && done.stderr.contains("opencode.json") && !done.stderr.contains(&*KEY)
    );
}

#[test]
fn in_a_list_of_logins_a_token_can_be_renewed_and_nothing_else_changed() {
    for (tool, file, entry) in [
        ("opencode", ".local/share/opencode/auth.json", "openai"),
        ("pi", ".pi/agent/auth.json", "anthropic"),
    ] {
        let fx = Fixture::new();
        let logins = |token: &str| json!({entry: {"type": "oauth", "refresh": token}});
        let login = write(fx.home.join(file), logins("old").to_string());
        fx.plain(&format!("chmod 600 ~/{file}")).ok();
        // As both tools do: in place, and then the mode.
        let save = |content: &Value, mode: &str| {
            write(fx.workspace.join("new"), content.to_string());
            as_tool(&fx, tool, &[], &format!("cp new ~/{file} && chmod {mode} ~/{file}"))
        };
        save(&logins("new"), "600").ok();
        assert_eq!(read(&login), logins("new").to_string());

        let mut more = logins("newer");
        more["https://other.example"] = json!({"type": "wellknown"});
        let done = save(&more, "600");
        assert!(done.code != 0 && done.stderr.contains("other.example"), "{done:#?}");
        assert_ne!(save(&logins("new"), "666").code, 0);
        assert_eq!(read(&login), logins("new").to_string());

        std::fs::remove_file(&login).unwrap();
        assert_ne!(save(&logins("planted"), "600").code, 0);
        assert!(!std::fs::read_to_string(&login).is_ok_and(|text| text.contains("planted")));
    }
}

#[test]
fn a_moved_folder_with_a_copy_is_shown_at_its_usual_place() {
    for (tool, variable, file, copy, history) in [
        ("claude", "CLAUDE_CONFIG_DIR", ".claude.json", ".claude.json", "projects"),
        ("copilot", "COPILOT_HOME", "config.json", ".copilot/config.json", "session-state"),
        ("qwen", "QWEN_HOME", "settings.json", ".qwen/settings.json", "projects"),
    ] {
        let fx = Fixture::new();
        let folder = fx.outside.join("moved");
        let content = json!({"theme": "moved", "primaryApiKey": *KEY}).to_string();
        write(folder.join(file), &content);
        let script = format!(
            "cat ~/{copy}; echo {{}} > ~/{copy}; mkdir -p ~/.{tool}/{history}/new; echo ${variable}; \
             cat {} || true",
            folder.join(file).display()
        );
        let mut command = fx.confined_command(&["--profile", tool], &script);
        let done = finish(command.env(variable, &folder)).ok();
        assert!(done.stdout.contains("\"moved\"") && !done.stdout.contains(&*KEY), "{done:#?}");
        assert!(folder.join(history).join("new").exists(), "{done:#?}");
        assert_eq!(read(folder.join(file)), content);
    }
}

#[test]
fn a_key_goes_only_to_the_server_that_the_settings_pair_it_with() {
    let (fx, mock) = (Fixture::new(), MockModel::start());
    let options = r#"{"apiKey": "{env:OUR_KEY}", "baseURL": "{env:OUR_URL}/v1"}"#;
    let config = format!(r#"{{"provider": {{"openai": {{"options": {options}}}}}}}"#);
    write(fx.home.join(".config/opencode/opencode.json"), config);
    let run = |script: &str, url: &str| {
        let mut command = fx.confined_command(&["--profile", "opencode"], script);
        finish(command.envs([("OUR_KEY", &**KEY), ("OUR_URL", url)]))
    };
    let refused = run("true", "");
    assert!(refused.code == 125 && refused.stderr.contains("options.baseURL"), "{refused:#?}");
    let call = r#"curl -sf -H "Authorization: Bearer $OPENAI_API_KEY" $OPENAI_BASE_URL/models"#;
    run(call, &mock.url()).ok();
    assert_eq!(mock.keys(), [&**KEY]);
}
