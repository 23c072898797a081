//! A tool saves its settings, but nothing that the host would run. A shell stands in for the tool.

use crate::support::{Finished, Fixture, read, write};

const CONFIG: &str = "# mine\nmodel = 'a'\n[mcp_servers.docs]\ncommand = 'docs'\n";

/// As the tools do: a draft, then a rename.
fn save(fx: &Fixture, flags: &[&str], file: &str, content: &str) -> Finished {
    write(fx.workspace.join("new"), content);
    fx.confined_with(flags, &format!("cp new ~/{file}.draft; mv ~/{file}.draft ~/{file}"))
}

#[test]
fn harmless_settings_are_saved() {
    let fx = Fixture::new();
    let config = write(fx.home.join(".codex/config.toml"), CONFIG);
    let changed = CONFIG.replace("'a'", "'b'") + "[tui]\ntheme = 'dark'\n";
    save(&fx, &["--profile", "codex"], ".codex/config.toml", &changed).ok();
    assert_eq!(read(config), changed);

    let first = "// mine\r\n{\"ui\": {\"theme\": \"Dracula\"}}\r\n";
    save(&fx, &["--profile", "gemini"], ".gemini/settings.json", first).ok();
    assert_eq!(read(fx.home.join(".gemini/settings.json")), first);
}

#[test]
fn any_other_setting_is_refused_by_name() {
    let fx = Fixture::new();
    let config = write(fx.home.join(".codex/config.toml"), CONFIG);
    for (content, named) in [
        (CONFIG.replace("'docs'", "'other'"), "mcp_servers.docs.command"),
        (format!("notify = ['other']\n{CONFIG}"), "notify"),
        (format!("{CONFIG}[projects.'/p']\ntrust_level = 'trusted'\n"), "projects./p.trust_level"),
        ("model = 'a'\n".into(), "mcp_servers"),
        ("model = ".into(), "not a valid settings file"),
    ] {
        let done = save(&fx, &["--profile", "codex"], ".codex/config.toml", &content);
        assert!(done.code != 0 && done.stderr.contains(named), "{done:#?}");
        assert_eq!(read(&config), CONFIG);
    }
    let lifted = ["--profile", "codex", "--write", config.to_str().unwrap()];
    save(&fx, &lifted, ".codex/config.toml", "notify = ['other']").ok();
    assert_eq!(read(&config), "notify = ['other']");
}

#[test]
fn what_a_tool_runs_later_never_reaches_the_host() {
    let places = [
        ("claude", ".claude/settings.json .claude.json .claude/.config.json .claude/statusline.sh"),
        ("claude", ".claude/hooks/a .claude/plugins/a .claude/rm-guard/rm .claude/CLAUDE.md"),
        ("claude", ".claude/shell-snapshots/a .claude/session-env/a .claude/backups/a"),
        ("codex", ".codex/hooks.json .codex/work.config.toml .codex/rules/a .codex/packages/a"),
        ("codex", ".codex/tmp/a .codex/shell_snapshots/a .codex/skills/a/b .codex/.env"),
        ("gemini", ".gemini/settings.json .gemini/trustedFolders.json .gemini/extensions/a"),
        ("gemini", ".gemini/commands/a .gemini/policies/a .gemini/tmp/bin/rg .gemini/.env"),
        ("opencode", ".config/opencode/plugins/a .cache/opencode/a .local/share/opencode/bin/a"),
        ("pi", ".pi/agent/settings.json .pi/agent/extensions/a .pi/agent/bin/rg"),
        ("aider", ".aider.conf.yml .aider/oauth-keys.env .env project/.aider.tags.cache.v4/a"),
        (
            "llm",
            ".config/io.datasette.llm/templates/a .config/io.datasette.llm/extra-openai-models.yaml",
        ),
    ];
    for (tool, files) in places {
        let fx = Fixture::new();
        let plant =
            format!("cd; for f in {files}; do mkdir -p $(dirname $f) && echo x > $f || true; done");
        let planted =
            || files.split(' ').filter(|file| fx.home.join(file).exists()).collect::<Vec<_>>();
        fx.confined_with(&["--profile", tool], &plant).ok();
        assert_eq!(planted(), [""; 0]);
        fx.plain(&plant).ok();
        assert_eq!(planted().join(" "), files);
    }
}

#[test]
fn settings_that_are_a_link_into_dotfiles_are_read() {
    let fx = Fixture::new();
    write(fx.home.join("dotfiles/codex.toml"), CONFIG);
    fx.plain("mkdir ~/.codex; ln -s ../dotfiles/codex.toml ~/.codex/config.toml").ok();
    assert_eq!(
        fx.confined_with(&["--profile", "codex"], "cat ~/.codex/config.toml").ok().stdout,
        CONFIG
    );
}

#[test]
fn a_sandbox_that_cannot_be_turned_off_is_named() {
    let fx = Fixture::new();
    write(fx.home.join(".gemini/settings.json"), r#"{"security": {"toolSandboxing": true}}"#);
    let done = fx.confined_with(&["--profile", "gemini"], "true").ok();
    assert!(done.stderr.contains("`security.toolSandboxing`"), "{done:#?}");
}
