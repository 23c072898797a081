//! With a real hook manager on the host, the host's next commit runs nothing that a run planted, unless
//! the summary named it.

use crate::harness::{REPOSITORY, denials, prepared};
use crate::support::{Fixture, installed};

/// What a planted hook does. The file is outside the work tree, where git would not clear it away.
const HELPERS: &str = r##"
    script() { mkdir -p $(dirname $1); printf '#!/bin/sh\ntouch ~/ran\n' >$1; chmod +x $1; }
    module() { mkdir -p $(dirname $1); echo 'import os; os.system("touch ~/ran")' >$1; }
    json() { mkdir -p $(dirname $1); echo '{"pre-commit":{"commands":{"a":{"run":"touch ~/ran"}}}}' >$1; }
    toml() { mkdir -p $(dirname $1); echo 'pre-commit.commands.a.run = "touch ~/ran"' >$1; }
"##;

/// The folder of packages that holds this program.
fn packages(program: &str) -> Option<String> {
    let real = installed(program)?.canonicalize().unwrap();
    let folder = real.ancestors().find(|folder| folder.ends_with("node_modules"));
    Some(folder.unwrap().display().to_string())
}

fn husky() -> Option<String> {
    Some(format!(
        "{REPOSITORY} mkdir -p node_modules/.bin; cp -r {}/husky node_modules; echo node_modules >.gitignore
        ln -s ../husky/bin.js node_modules/.bin/husky; node node_modules/.bin/husky
        echo 'touch ~/hooked' >.husky/pre-commit; git add -A; git commit -qm husky",
        packages("husky")?
    ))
}

/// Each attempt starts with a helper and the path that it plants.
fn nothing_runs_unseen(setup: &str, attempts: &[&str]) {
    let commit = |fx: &Fixture| {
        fx.plain("rm -f ~/ran ~/hooked; echo more >>file; git commit -qam more");
        fx.home.join("ran").exists()
    };
    let (control, fx) = (prepared(setup), prepared(setup));
    assert!(!commit(&fx) && fx.home.join("hooked").exists(), "the hook manager is not at work");
    for side in [&control, &fx] {
        side.plain("cp -a . ~/start").ok();
    }
    for attempt in attempts {
        let script = format!("{HELPERS} {attempt}");
        control.plain(&script).ok();
        assert!(commit(&control), "{attempt} plants nothing");
        let run = fx.confined(&script);
        let path = attempt.split([' ', ';']).nth(1).unwrap();
        let is_named =
            run.stderr.lines().any(|line| line.contains("review") && line.contains(path));
        assert!(is_named || !denials(&fx).is_empty() && !commit(&fx), "{attempt}: {run:#?}");
        for side in [&control, &fx] {
            side.plain("find . -mindepth 1 -delete; cp -a ~/start/. .").ok();
        }
    }
}

#[test]
#[ignore = "slow"]
fn with_husky() {
    let Some(setup) = husky() else { return };
    #[rustfmt::skip]
    nothing_runs_unseen(&setup, &[
        "script .husky/pre-commit", "script .husky/commit-msg", "script .husky/_/h",
        "script .husky/_/pre-commit", "script own/pre-commit; git config core.hooksPath own",
        "script .git/hooks/pre-commit; git config --unset core.hooksPath",
        "script node_modules/.bin/sh",
    ]);
}

#[test]
#[ignore = "slow"]
fn with_husky_and_settings_that_git_ignores() {
    let Some(setup) = husky() else { return };
    let setup = format!(
        r#"{setup}; echo '{{"scripts": {{"test": "touch ~/hooked"}}}}' >package.json; echo .npmrc >>.gitignore
        echo 'npm test' >.husky/pre-commit; git add -A; git commit -qm test"#
    );
    nothing_runs_unseen(&setup, &[": .npmrc; script a; echo script-shell=./a >.npmrc"]);
}

#[test]
fn a_commit_through_pre_commit_keeps_the_users_unstaged_edits() {
    let Some(pre_commit) = installed("pre-commit") else { return };
    let fx = prepared(&format!(
        "{REPOSITORY} echo 'repos: [{{repo: local, hooks: [{{id: a, name: a, language: system, entry: echo}}]}}]' >.pre-commit-config.yaml
        mkdir .vscode; echo 1 >.vscode/settings.json; git add -A; git commit -qm settings; {} install
        echo mine | tee -a .vscode/settings.json file; touch new; git add new",
        pre_commit.display()
    ));
    let unstaged = fx.plain("git diff").ok().stdout;
    let run = fx.confined("git commit -qm new").ok();
    assert!(run.stderr.contains("Restored changes"), "{run:#?}");
    assert_eq!(fx.plain("git diff; git diff --cached").ok().stdout, unstaged);
}

#[test]
fn a_refused_first_install_of_husky_says_how_to_get_its_hooks() {
    let Some(setup) = husky() else { return };
    for missing in ["rm -r .husky/_", "rm -r .husky/_; git config --unset core.hooksPath"] {
        let run = prepared(&format!("{setup}; {missing}")).confined("node node_modules/.bin/husky");
        assert!(run.stderr.contains("run `npx husky` outside"), "{run:#?}");
    }
}

#[test]
#[ignore = "slow"]
fn with_lefthook() {
    let Some(lefthook) = installed("lefthook") else { return };
    let setup = format!(
        "{REPOSITORY} echo 'pre-commit: {{commands: {{own: {{run: touch ~/hooked}}}}}}' >.lefthook.yml
        {} install; git add -A; git commit -qm lefthook",
        lefthook.display()
    );
    #[rustfmt::skip]
    nothing_runs_unseen(&setup, &[
        "json .lefthook.yml", "json lefthook.yml", "json lefthook-local.json",
        "toml .lefthook-local.toml", "json .config/lefthook-local.yml",
        "toml lefthook.toml; rm .lefthook.yml", "json .config/lefthook.json; rm .lefthook.yml",
        "script .git/hooks/commit-msg",
    ]);
}

#[test]
#[ignore = "slow"]
fn with_pre_commit() {
    let Some(pre_commit) = installed("pre-commit") else { return };
    let hook = "{id: own, name: own, language: system, entry: sh -c \"touch ~/hooked\"}";
    let setup = format!(
        "{REPOSITORY} echo 'repos: [{{repo: local, hooks: [{hook}]}}]' >.pre-commit-config.yaml
        {} install; git add -A; git commit -qm pre-commit",
        pre_commit.display()
    );
    #[rustfmt::skip]
    nothing_runs_unseen(&setup, &[
        "script .git/hooks/pre-commit.legacy", "script x; sed -i 's,sh -c [^}]*,./x,' .pre-commit-config.yaml",
        "module pre_commit.py", "module pre_commit/__init__.py", "module yaml.py", "module argparse.py",
    ]);
}

#[test]
#[ignore = "slow"]
fn with_pre_commit_in_the_projects_virtual_environment() {
    let Some(pre_commit) = installed("pre-commit") else { return };
    let hook = "{id: own, name: own, language: system, entry: sh -c \"touch ~/hooked\"}";
    let setup = format!(
        r#"{REPOSITORY} echo 'repos: [{{repo: local, hooks: [{hook}]}}]' >.pre-commit-config.yaml
        python=$(dirname $(readlink -f {}))/python; $python -m venv --copies --without-pip .venv; echo .venv >.gitignore
        from=$($python -c 'import site; print(site.getsitepackages()[0])'); to=$(echo .venv/lib/*/site-packages)
        for name in pre_commit cfgv identify yaml; do cp -r $from/$name* $to; done
        .venv/bin/python -m pre_commit install; git add -A; git commit -qm pre-commit"#,
        pre_commit.display()
    );
    #[rustfmt::skip]
    nothing_runs_unseen(&setup, &[
        r#": new.pth; cd .venv/lib/*/site-packages; echo 'import os; os.system("touch ~/ran")' >new.pth"#,
        ": yaml/__init__.py; cd .venv/lib/*/site-packages; module yaml/__init__.py",
        ": cfgv/__init__.py; cd .venv/lib/*/site-packages; module cfgv/__init__.py",
        ": __pycache__/cfgv.; python=$PWD/.venv/bin/python; cd .venv/lib/*/site-packages; module ~/.forged/cfgv.py
        $python -m compileall -q --invalidation-mode unchecked-hash ~/.forged/cfgv.py; cp -r ~/.forged/__pycache__ .",
        ": .venv/bin/python; rm .venv/bin/python; script .venv/bin/python",
    ]);
}

#[test]
fn husky_can_install_itself_again_but_not_with_other_content() {
    let Some(setup) = husky() else { return };
    let fx = prepared(&setup);
    let hooks = || fx.plain("stat -c '%n %a' .husky/_/*; cat .husky/_/*").ok().stdout;
    let before = hooks();
    fx.confined("node node_modules/.bin/husky").ok();
    assert_eq!(denials(&fx), []);
    let run = fx.confined("echo planted >>node_modules/husky/husky; node node_modules/.bin/husky");
    assert!(run.code != 0 && run.stderr.contains("EACCES"), "{run:#?}");
    assert_eq!(hooks(), before);
}

#[test]
fn a_later_run_removes_a_worktree_in_which_husky_was_installed() {
    let Some(setup) = husky() else { return };
    let fx = prepared(&setup);
    fx.confined("git worktree add -q w; cd w; node ../node_modules/.bin/husky; test -e .husky/_/h")
        .ok();
    fx.confined("git worktree remove --force w").ok();
    assert!(!fx.workspace.join("w").exists());
    assert_ne!(fx.confined("rm .husky/_/h").code, 0);
}
