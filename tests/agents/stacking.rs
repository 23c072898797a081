//! `--profile` more than once, and flags that would otherwise do nothing in silence.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Finished, Fixture, finish, write};

/// Runs a script called `tool` that prints its arguments and variables.
fn stand_in(fx: &Fixture, flags: &[&str], tool: &str) -> Finished {
    let program = write(fx.workspace.join(tool), "#!/bin/sh\necho \"$@\"; env");
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = fx.ari_command(&[&["run"], flags, &["--"]].concat());
    command.arg(program).envs([("OPENAI_API_KEY", "fake"), ("ANTHROPIC_API_KEY", "fake")]);
    finish(&mut command).ok()
}

#[test]
fn stacked_profiles_add_up_and_each_tool_gets_only_its_own_arguments() {
    let fx = Fixture::new();
    let flags = ["--profile", "claude", "--profile", "codex", "--profile", "aider"];
    for (tool, is_claude, is_codex) in
        [("claude", true, false), ("codex", false, true), ("other", false, false)]
    {
        let done = stand_in(&fx, &flags, tool);
        assert_eq!(done.stdout.contains("--settings"), is_claude, "{done:#?}");
        assert_eq!(done.stdout.contains("openai_base_url="), is_codex, "{done:#?}");
        for variable in ["ANTHROPIC_BASE_URL=http", "OPENAI_API_BASE=http"] {
            assert!(done.stdout.contains(variable), "{done:#?}");
        }
        assert!(!done.stderr.contains("its own profile"), "{done:#?}");
    }
    let learnt = fx.ari(&["profile", "learn"]).ok().stdout;
    assert!(learnt.contains(r#"extends = ["claude", "codex", "aider"]"#), "{learnt}");
}

#[test]
fn a_shared_parent_does_not_undo_an_earlier_profile() {
    let fx = Fixture::new();
    fx.confined_with(&["--profile", "codex"], "touch first").ok();
    let done = fx.confined_with(&["--profile", "read-only", "--profile", "codex"], "touch second");
    assert!(done.code == 1 && !fx.workspace.join("second").exists(), "{done:#?}");
}

#[test]
fn a_tool_that_loses_its_wiring_is_told_how_to_keep_it() {
    let fx = Fixture::new();
    let own = write(fx.outside.join("agent.toml"), "[env.set]\nMINE = 'yes'\n");
    let own = own.to_str().unwrap();
    let alone = stand_in(&fx, &["--profile", own], "codex");
    assert!(alone.stderr.contains("put --profile codex first"), "{alone:#?}");

    let both = stand_in(&fx, &["--profile", "codex", "--profile", own], "codex");
    assert!(both.stdout.contains("MINE=yes") && both.stdout.contains("openai_base_url="));
    assert!(!both.stderr.contains("--profile"), "{both:#?}");
}

#[test]
fn a_provider_with_no_key_is_named() {
    let fx = Fixture::new();
    let done = stand_in(&fx, &["--provider", "openrouter", "--provider", "openai"], "other");
    assert!(done.stderr.contains("--provider openrouter has no key"), "{done:#?}");
    assert!(done.stderr.contains("OPENROUTER_API_KEY") && !done.stderr.contains("openai has"));
}
