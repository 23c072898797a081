//! Git work that touches protected names and runs nothing new.

use crate::harness::{REPOSITORY, UPSTREAM, prepared, works};

const UNINITIALISED: &str = "git config --global protocol.file.allow always
    git submodule -q add ./upstream sub; git commit -qm sub; git submodule -q deinit --all; rm -rf .git/modules";

cases!(works {
    settings_that_run_nothing_new: [REPOSITORY],
        "git config blame.ignoreRevsFile .revs; git config maintenance.strategy incremental; git config clean.requireForce false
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

#[test]
fn a_stash_that_cannot_take_a_protected_file_leaves_every_file_in_place() {
    let setup =
        format!("{REPOSITORY} mkdir .vscode .a; touch .a/b .vscode/launch.json z; echo two >file");
    assert_eq!(prepared(&setup).plain("git stash -qu; git status -s").ok().stdout, "");
    let fx = prepared(&setup);
    let before = fx.plain("git status -suall").stdout;
    let run = fx.confined("git stash -qu");
    assert!(run.code != 0 && run.stderr.contains("rolled back"), "{run:#?}");
    assert_eq!(fx.plain("git status -suall").stdout, before);
}
