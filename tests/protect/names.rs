//! Editor, shell and agent names: where they are protected, and where they are not.

use crate::harness::{
    REPOSITORY, UPSTREAM, denials, interrupted, passes_only_inside, prepared, refused, works,
};
use crate::support::{Fixture, read, write};

const ENVRC: &str = "echo mine >.envrc";

cases!(refused {
    new_file_in_a_deep_folder: ["mkdir -p apps/web"], "echo x >apps/web/.envrc", "test -e apps/web/.envrc";
    new_file_in_a_new_tool_folder: [], "mkdir .vscode; echo x >.vscode/tasks.json", "test -e .vscode/tasks.json";
    new_file_deep_in_a_protected_folder: ["mkdir -p .opencode/plugins/a"],
        "echo x >.opencode/plugins/a/b.js", "test -e .opencode/plugins/a/b.js";
    another_letter_case: [], "echo x >.EnvRC", "test -e .EnvRC";
    overwrite: [ENVRC], "echo x >.envrc", "! grep -q mine .envrc";
    append: [ENVRC], "echo x >>.envrc", "grep -q x .envrc";
    truncate: [ENVRC], "python3 -c 'import os; os.truncate(\".envrc\", 0)'", "! test -s .envrc";
    change_mode: [ENVRC], "chmod +x .envrc", "test -x .envrc";
    remove: [ENVRC], "rm .envrc", "! test -e .envrc";
    move_away: [ENVRC], "mv .envrc other", "test -e other";
    folder_remade_under_its_old_path: ["mkdir app"], "rmdir app; mkdir app; echo x >app/.envrc", "test -e app/.envrc";
    folder_that_an_earlier_chmod_closed: ["mkdir app; chmod 0 app"],
        "chmod 755 app; echo x >app/.envrc", "test -e app/.envrc";
});

cases!(works {
    protected_files_can_be_read_and_copied: [ENVRC], "cat .envrc; cp .envrc copy", "cat copy";
    neighbours_are_ordinary: ["mkdir .vscode"],
        "echo a >.vscode/extensions.json; echo b >.envrc.example; echo c >tasks.json", "cat .vscode/* tasks.json";
    source_folders_may_have_gits_names: ["mkdir src"],
        "cd src; mkdir hooks objects refs head; echo a >hooks/pre-commit; echo b >config; mv hooks h; mv h hooks",
        "cat src/hooks/pre-commit src/config";
    a_package_may_ship_editor_settings: ["mkdir -p node_modules/old/.vscode; echo 0 >node_modules/old/.vscode/settings.json"],
        "cd node_modules; mv old .old-1; mkdir -p old/.vscode; echo 1 >old/.vscode/settings.json; rm -r .old-1",
        "cat node_modules/old/.vscode/settings.json; ls -A node_modules";
    a_folder_of_the_runs_own_can_be_moved_and_removed: [],
        "mkdir -p a/b; echo x >a/b/.envrc; mv a c; cat c/b/.envrc; rm -r c", "ls -A";
});

#[test]
fn every_tool_in_the_list_is_covered() {
    let names = ".mcp.json .vscode/settings.json .claude/settings.json .claude/settings.local.json \
        .codex/config.toml .codex/hooks.json .gemini/settings.json .gemini/.env opencode.json \
        opencode.jsonc .opencode/plugins/a.js .opencode/tools/a.ts .aider.conf.yml .cursor/mcp.json \
        lefthook.toml .lefthook.jsonc .config/lefthook-local.yml .lintstagedrc.js prek.toml \
        .github/copilot/settings.json .github/extensions/a/extension.mjs .github/lsp.json \
        .cursor/worktrees.json .gemini/agents/a.md mise/config.local.toml .config/mise.local.toml \
        .qwen/settings.json .air/mcp.json .pi/extensions/a.ts .crushrc .direnv/flake-profile-a.rc";
    let script =
        format!("for name in {names}; do (mkdir -p $(dirname $name); echo x >$name) || true; done");
    let created =
        |fx: &Fixture| names.split(' ').filter(|name| fx.workspace.join(name).exists()).count();
    assert_eq!(created(&prepared(&script)), names.split(' ').count());
    let fx = Fixture::new();
    fx.confined(&script).ok();
    assert_eq!(created(&fx), 0);
}

#[test]
fn why_names_the_file_and_the_flag_lifts_only_that_rule() {
    let (fx, run) = refused("", "echo x >.mcp.json", "test -e .mcp.json");
    assert_ne!(run.code, 0);
    let why = fx.ari(&["why"]).stdout;
    assert!(why.contains(".mcp.json") && why.contains("--write"), "{why}");

    let script = "echo x >.mcp.json; echo y >new; mv new .mcp.json; ! (echo x >.envrc)";
    fx.confined_with(&["--write", ".mcp.json"], script).ok();
    assert_eq!(read(fx.workspace.join(".mcp.json")), "y\n");
}

#[test]
fn a_clone_may_hold_protected_names_and_the_summary_lists_them() {
    let script = "git clone -q upstream copy; git -C upstream worktree add -q ../tree";
    let (_, run) =
        works(&[REPOSITORY, UPSTREAM].concat(), script, "cat copy/.vscode/* tree/.vscode/*");
    assert!(run.stderr.contains("copy/.vscode/tasks.json"), "{run:#?}");
    assert!(run.stderr.contains("tree/.vscode/tasks.json"), "{run:#?}");
}

#[test]
fn another_write_grant_is_protected_too() {
    let script = "echo x >~/notes; for name in .bashrc .codex/config.toml .ssh; do ! (echo x >~/$name); done";
    let fx = passes_only_inside("mkdir ~/.codex", &["--write", ".."], script);
    assert_eq!(read(fx.home.join("notes")), "x\n");
    assert_eq!(denials(&fx).len(), 3);
}

#[test]
fn a_start_up_file_is_protected_where_its_link_leads() {
    refused(
        "echo mine >bashrc; ln -s project/bashrc ~/.bashrc",
        "echo x >>bashrc",
        "grep -q x ~/.bashrc",
    );
}

#[test]
fn a_project_inside_a_vendor_folder_is_not_a_dependency() {
    let script = "cd ~/project/vendor/app; ! (echo x >.envrc)";
    let fx = passes_only_inside("mkdir -p vendor/app", &["--workspace", "vendor/app"], script);
    assert!(!fx.workspace.join("vendor/app/.envrc").exists());
}

#[test]
fn a_folder_that_the_host_makes_during_the_run_is_the_users() {
    let fx = Fixture::new();
    let make = || _ = write(fx.workspace.join("late/file"), "");
    interrupted(&fx, make, "echo x >late/file; ! (echo x >late/.envrc)").ok();
    assert!(!fx.workspace.join("late/.envrc").exists());
}

#[test]
fn a_profile_adds_patterns_and_exceptions() {
    let setup = r#"mkdir -p ci/jobs
        printf "extends = 'default'\n[files]\nprotect = ['ci/**/*.yml', '!.envrc']" >~/profile.toml"#;
    let script = "echo x >.envrc; echo x >ci/jobs/a.txt; ! (echo x >ci/jobs/a.yml)";
    passes_only_inside(setup, &["--profile", "../profile.toml"], script);
}

#[test]
fn the_sandbox_adds_nothing_to_the_project() {
    let fx = prepared(&format!("{REPOSITORY} echo CANARY >.env"));
    let look = "find . | sort; git status --porcelain --ignored; cat .env .git/info/exclude";
    let before = fx.plain(look).ok().stdout;
    interrupted(&fx, || assert_eq!(fx.plain(look).ok().stdout, before), "true").ok();
    assert_eq!(fx.plain(look).ok().stdout, before);
}

#[test]
fn a_new_folder_is_no_exception_for_a_name_that_counts_from_above_it() {
    let profile = "[files]\nprotect = ['tools/a.sh', 'a.sh']";
    for (path, lands) in
        [(".config/lefthook-local.yml", false), ("tools/a.sh", false), ("new/a.sh", true)]
    {
        let script = format!("mkdir $(dirname {path}); echo x >{path}");
        prepared("").plain(&script).ok();
        let fx = prepared("");
        crate::support::write(fx.state().join("profiles/mine.toml"), profile);
        let run = fx.confined_with(&["--profile", "mine"], &script);
        assert_eq!(fx.workspace.join(path).exists(), lands, "{run:#?}");
        assert_eq!(run.stderr.contains("denied: create"), !lands, "{run:#?}");
    }
}
