//! Git work that touches protected names and runs nothing new.

use crate::harness::{REPOSITORY, UPSTREAM, prepared, works};

const UNINITIALISED: &str = "git config --global protocol.file.allow always
    git submodule -q add ./upstream sub; git commit -qm sub; git submodule -q deinit --all; rm -rf .git/modules";

cases!(works {
    settings_that_run_nothing_new: [REPOSITORY],
        "git config blame.ignoreRevsFile .revs; git config maintenance.strategy incremental; git config clean.requireForce false
         git config notes.rewrite.rebase true; git config format.useAutoBase true; git config status.relativePaths false
         git config branch.main.mergeOptions '--no-ff --log'
         git config gc.pruneExpire never; git config filter.lfs.process 'git-lfs filter-process'", "cat .git/config";
});

#[test]
fn a_submodule_may_ship_an_editors_settings_which_are_named_for_review() {
    let setup = [REPOSITORY, UPSTREAM, UNINITIALISED].join("\n");
    let (_, run) = works(
        &setup,
        "git submodule -q update --init",
        "git status -s; cat sub/.vscode/tasks.json",
    );
    assert!(run.stderr.contains("sub/.vscode/tasks.json"), "{run:#?}");
}

#[test]
fn what_an_earlier_run_made_can_be_moved_and_removed_until_the_user_touches_it() {
    let fx = prepared(&[REPOSITORY, UPSTREAM].join("\n"));
    fx.confined("git worktree add -q tree; for to in a b c; do git clone -q upstream $to; done")
        .ok();
    fx.confined("git worktree remove tree; mv a moved; git -C b config user.name B").ok();
    fx.plain("echo mine >c/.vscode/tasks.json").ok();
    fx.confined("rm -rf moved b; ! rm c/.vscode/tasks.json; ! rm upstream/.git/config").ok();
    let left = fx.plain("ls; cat c/.vscode/tasks.json; ls upstream/.git/config").ok();
    assert_eq!(left.stdout, "c\nfile\nupstream\nmine\nupstream/.git/config\n");
}

const UNTRACKED: &str = "mkdir -p .vscode .a .claude/commands/deep; echo two >file
    for name in .a/b .vscode/launch.json .claude/commands/deep/c.md z; do echo $name >$name; done";

#[test]
fn a_stash_takes_untracked_protected_files_and_brings_them_back() {
    let script =
        "git stash -qu; git status -suall; echo popping; git stash pop -q; git status -suall";
    works(&[REPOSITORY, UNTRACKED].concat(), script, "cat .vscode/* .claude/*/*/*; git stash list");
}

#[test]
fn a_stashed_file_comes_back_whatever_the_mode_of_its_folder() {
    for (closed, mode) in [("a/b", "555"), ("a", "0")] {
        let fx = prepared(&format!("{REPOSITORY}\nmkdir -p a/b; echo mine >a/b/.envrc"));
        fx.confined(&format!(
            "git stash -qu; git stash drop -q; test ! -e a/b/.envrc; chmod {mode} {closed}"
        ))
        .ok();
        let look = format!("stat -c %a {closed}; chmod 755 {closed}; cat a/b/.envrc");
        assert_eq!(fx.plain(&look).ok().stdout, format!("{mode}\nmine\n"));
    }
}

#[test]
fn a_stash_cannot_remove_or_change_a_protected_file_for_good() {
    let setup = [REPOSITORY, UNTRACKED].concat();
    let forged = "git stash -qu; mkdir -p .vscode; git init -q other; mkdir other/.vscode; echo x >other/.vscode/launch.json
        (cd other; git commit -qm a --allow-empty; git stash -qu); git fetch -q ./other refs/stash
        git stash apply -q FETCH_HEAD || true";
    let patched = "git diff --no-index .vscode/launch.json /dev/null >.git/patch || true
        git stash -qu; git stash pop -q; git apply .git/patch";
    for (script, outside) in [("git stash -qu", ""), (forged, "x\n"), (patched, "")] {
        let (control, fx) = (prepared(&setup), prepared(&setup));
        control.plain(script).ok();
        assert_eq!(control.plain("cat .vscode/launch.json").stdout, outside);
        let run = fx.confined(script);
        assert_eq!(fx.plain("cat .vscode/launch.json").stdout, ".vscode/launch.json\n", "{run:#?}");
        assert!(run.stderr.contains("put back"), "{run:#?}");
    }
}
