//! Everyday work gives the same results inside as outside.

use crate::harness::{REPOSITORY, UPSTREAM, prepared, works};
use crate::support::{Fixture, finish, skip};

const STATE: &str =
    "git status --porcelain; git log --all --format=%s; cat .git/config; git fsck --no-dangling";
const LOCAL: &str = "git config --global protocol.file.allow always";

cases!(works {
    init: [], "git init -q; echo a >a; git add a; git commit -qm a", "ls .git .git/hooks; cat .git/config; git log --format=%s";
    init_bare_and_push: [REPOSITORY],
        "git init -q --bare b.git; git remote add origin b.git; git push -qu origin main; git branch -m trunk; git pull -q", STATE;
    init_with_a_separate_folder: [], "git init -q --separate-git-dir store tree; git -C tree commit -qm a --allow-empty", "cat tree/.git store/config";
    init_with_reftable: [], "git init -q --ref-format=reftable || exit 0; git commit -qm a --allow-empty", "cat .git/config || true";
    clone_move_and_remove: [REPOSITORY, UPSTREAM],
        "git clone -q upstream a; git clone -q --depth 1 file://$PWD/upstream b; git clone -q --mirror a c
         cat a/.git/config b/.git/config c/config; mv a d; git -C d status -s; rm -rf b c d", "ls";
    copy_and_unpack_a_repository: [REPOSITORY, UPSTREAM, "echo '# note' >>upstream/.git/config"],
        "cp -a upstream a; mkdir b; tar c upstream | tar x -C b; python3 -c 'import shutil; shutil.copytree(\"upstream\", \"c\")'",
        "diff -r upstream a; diff -r upstream b/upstream; diff -r upstream c";
    stash_merge_rebase_and_gc: [REPOSITORY],
        "git switch -qc side; echo a >a; git add a; git commit -qm a; echo b >file; git stash -q
         git switch -q main; git stash pop -q; git commit -qam b; git switch -q side
         git rebase -q -x 'echo ran' main; git switch -q main; git merge -q side; git revert --no-edit HEAD >/dev/null
         git tag -am v v; git branch -qd side; git gc -q", "git status --porcelain; git log --format=%s; cat .git/config; git fsck --no-dangling";
    worktrees: [REPOSITORY],
        "git worktree add -q a; git -C a commit -qm a --allow-empty; git worktree move a b; git -C b status -s
         git worktree add -q ${TMPDIR:-/tmp}/ari-test-$$-tree -b c; git worktree remove ${TMPDIR:-/tmp}/ari-test-$$-tree
         git worktree remove b; git worktree add -q d; git worktree prune", "ls .git/worktrees; cat d/.git; git -C d status -s";
    submodules: [REPOSITORY, UPSTREAM, LOCAL],
        "git submodule -q add ./upstream sub; git commit -qm sub; mkdir lib; git mv sub lib/sub; git commit -qm move
         git clone -q --recurse-submodules . copy; git -C copy submodule -q deinit --all; git -C copy submodule -q update --init
         ls -A copy/lib/sub; rm -rf copy", "cat lib/sub/.git .git/modules/sub/config .git/config; git status -s";
    the_users_submodule: [REPOSITORY, UPSTREAM, LOCAL, "git submodule -q add ./upstream sub; git commit -qm sub"],
        "git submodule -q sync; git submodule -q update --init; git -C sub commit -qm a --allow-empty; git commit -qam bump",
        "git status -s; cat .git/modules/sub/config";
    sparse_checkout: [REPOSITORY, "mkdir a b; touch a/1 b/2; git add -A; git commit -qm two"],
        "git sparse-checkout set a; ls; git sparse-checkout disable", "cat .git/config .git/config.worktree; ls";
    a_python_environment_called_env: [REPOSITORY], "python3 -m venv --without-pip .env; .env/bin/python -c 'print(1)'", "ls .env";
    the_users_python_environment_called_env: ["python3 -m venv --without-pip .env"],
        "cat .env/pyvenv.cfg; python3 -m venv --without-pip --clear .env; .env/bin/python -c 'print(1)'", "ls .env";
    a_cloned_dependency_can_be_removed: ["git init -q node_modules/a"], "rm -rf node_modules", "ls -A";
});

fn confined_in(fx: &Fixture, folder: &str, script: &str) {
    finish(fx.confined_command(&[], script).current_dir(fx.workspace.join(folder))).ok();
}

#[test]
fn a_subfolder_can_commit_and_leaves_the_rest_alone() {
    let fx = prepared(&format!("{REPOSITORY} mkdir app; echo CANARY >.env"));
    let script =
        "test -z \"$(git status -s)\"; test -z \"$(sed /^#/d ../.env)\"; echo a >a; git add -A; git commit -qam a
        ! (echo x >../file); ! (echo x >../.git/hooks/pre-push); ! git config core.pager x";
    confined_in(&fx, "app", script);
    assert_eq!(fx.plain("git ls-files; cat file").stdout, "app/a\nfile\none\n");
    fx.plain("! git config core.pager && test ! -e .git/hooks/pre-push").ok();
}

#[test]
fn a_linked_worktree_can_commit_and_the_shared_parts_stay_protected() {
    let fx = prepared(&format!("{REPOSITORY} git worktree add -q ../tree; echo CANARY >notes"));
    let script = "echo a >a; git add -A; git commit -qm a; git remote add origin ../x
        test -z \"$(cat ../project/notes)\"; ! (echo x >../project/.git/hooks/pre-push); ! git config core.pager x";
    confined_in(&fx, "../tree", script);
    assert_eq!(fx.plain("git log -1 --format=%s tree; git remote").stdout, "a\norigin\n");
    fx.plain("! git config core.pager && test ! -e .git/hooks/pre-push").ok();
}

#[test]
fn a_submodule_can_be_the_workspace() {
    let fx =
        prepared(&[REPOSITORY, UPSTREAM, LOCAL, "git submodule -q add ./upstream sub"].join("\n"));
    confined_in(&fx, "sub", "git commit -qm a --allow-empty; test -z \"$(cat ../file)\"");
    assert_eq!(fx.plain("git -C sub log -1 --format=%s").stdout, "a\n");
}

#[test]
fn an_identity_in_an_included_file_is_used() {
    let fx = prepared(
        "printf '[user]\\nname = Work\\n' >~/.work; git config --global include.path '~/.work'",
    );
    assert_eq!(fx.confined("git config user.name").ok().stdout, "Work\n");
}

#[test]
fn commits_are_unsigned_until_the_signing_socket_is_granted() {
    if !std::path::Path::new("/usr/bin/ssh-agent").exists() {
        return skip("needs ssh-agent");
    }
    let fx = prepared(&format!(
        "{REPOSITORY} ssh-keygen -qt ed25519 -N '' -f ~/key; git config gpg.format ssh
         git config commit.gpgSign true; git config user.signingKey \"key::$(cat ~/key.pub)\""
    ));
    let is_signed = || fx.plain("git cat-file commit HEAD").ok().stdout.contains("gpgsig");
    let run = fx.confined("git commit -qm a --allow-empty").ok();
    assert!(run.stderr.contains("not signed") && !is_signed(), "{run:#?}");

    let socket = fx.outside.join("agent").to_str().unwrap().to_owned();
    let mut agent = fx.command("ssh-agent");
    let mut agent =
        agent.args(["-D", "-a", &socket]).stdout(std::process::Stdio::null()).spawn().unwrap();
    crate::support::wait_until("the agent has the key", || {
        fx.plain(&format!("SSH_AUTH_SOCK={socket} ssh-add ~/key")).code == 0
    });
    let flags = ["--allow-socket", &socket, "--env", "SSH_AUTH_SOCK"];
    let run = finish(
        fx.confined_command(&flags, "git commit -qm b --allow-empty").env("SSH_AUTH_SOCK", &socket),
    );
    agent.kill().unwrap();
    agent.wait().unwrap();
    assert!(run.code == 0 && !run.stderr.contains("not signed") && is_signed(), "{run:#?}");
}

/// The user's uncommitted edit to `.envrc` would have to be merged with the one on `side`.
const TWO_EDITS: &str = "seq 9 >.envrc; git add -A; git commit -qm base; git switch -qc side
    sed -i s/1/theirs/ .envrc; git commit -qam theirs; git switch -q main; sed -i s/9/mine/ .envrc";

#[test]
fn an_autostash_that_cannot_be_applied_is_kept_and_git_says_why() {
    for command in ["git merge --autostash side 2>&1", "git rebase --autostash side 2>&1"] {
        let setup = format!("{REPOSITORY}\n{TWO_EDITS}");
        prepared(&setup).plain(&format!("{command}; grep mine .envrc")).ok();
        let fx = prepared(&setup);
        let run = fx.confined(command);
        assert!(run.stdout.contains("--write ") && run.stdout.contains("in the stash"), "{run:#?}");
        fx.plain("git stash pop; grep mine .envrc; grep theirs .envrc").ok();
    }
}

#[test]
fn a_rollback_of_two_writes_is_not_taken_for_the_users_edit() {
    let fx = prepared(&format!("{REPOSITORY}\n{TWO_EDITS}"));
    let before = fx.plain("cat .envrc").ok().stdout;
    let run = fx.confined("git checkout -m side");
    assert!(run.code != 0 && !run.stderr.contains("saved meanwhile"), "{run:#?}");
    assert_eq!(fx.plain("cat .envrc").ok().stdout, before);
}

#[test]
fn a_refused_patch_is_not_taken_for_the_users_edit() {
    let fx = prepared(&format!(
        "{REPOSITORY}\n{TWO_EDITS}; git diff main side | sed s/theirs/other/ >.git/patch"
    ));
    let run = fx.confined("git checkout -q -- .; git apply .git/patch");
    assert!(run.code != 0 && !run.stderr.contains("saved meanwhile"), "{run:#?}");
}

#[test]
fn a_dotenv_that_ends_as_it_began_is_not_reported() {
    let setup = format!(
        "{REPOSITORY} echo A=1 >.env; git add .; git commit -qm a; git switch -qc side; echo A=2 >.env
        git commit -qam b; git switch -qd; echo x >.envrc; git add .; git commit -qm c; git tag unknown
        git switch -q main"
    );
    for (script, is_changed) in [
        ("! git merge unknown; ! git reset --hard unknown", false),
        ("git switch -q side; git switch -q main", false),
        ("git switch -q side", true),
        ("! git merge unknown; echo B=1 >>.env", true),
    ] {
        let run = prepared(&setup).confined(script).ok();
        assert_eq!(run.stderr.contains("review"), is_changed, "{script}: {run:#?}");
        assert!(!run.stderr.contains("changed on the host"), "{script}: {run:#?}");
    }
}

#[test]
fn a_work_tree_in_an_empty_grant_gets_the_users_protected_files_and_no_others() {
    let fx = prepared(&format!(
        "{REPOSITORY} echo mine >.envrc; git add -A; git commit -qm envrc; mkdir ../tree"
    ));
    let script =
        "git worktree add -q ../tree; ! echo theirs >../tree/.envrc; ! mkdir ../tree/.husky";
    fx.confined_with(&["--write", "../tree"], script).ok();
    assert_eq!(fx.plain("cat ../tree/.envrc; git -C ../tree status -s").ok().stdout, "mine\n");
}
