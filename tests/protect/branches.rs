//! Protected files that git tracks.

use crate::harness::{REPOSITORY, refused, works};

/// `main` and `side` differ in `.envrc`, and only `side` has the others.
const BRANCHES: &str = "echo main >.envrc; git add -A; git commit -qm main; git switch -qc side
    mkdir -p .vscode .claude/hooks; echo side | tee .envrc .vscode/tasks.json .claude/hooks/h >/dev/null
    chmod +x .claude/hooks/h; git add -A; git commit -qm side; git switch -q main";
const STATE: &str =
    "git status -s; find . -path ./.git -prune -o -printf '%p %m\\n' | sort; cat .envrc";
const PLANTED: &str = "grep -q planted .envrc";

/// A commit with other content for `.envrc`, made without touching the work tree.
const FORGE: &str = "forge() {
    blob=$(echo planted | git hash-object -w --stdin)
    git commit-tree -m forged $(printf '100644 blob %s\\t.envrc\\n' $blob | git mktree)
}";

/// A teammate has changed `.envrc` upstream, and that has been fetched.
const FETCHED: &str = "git clone -q . ~/remote; git remote add origin ~/remote
    (cd ~/remote; echo theirs >.envrc; git commit -qam theirs; git switch -qc topic
     echo topic >.envrc; git commit -qam topic; git switch -q main); git fetch -q";
const REFTABLE: &str = "git init -q --ref-format=reftable";

cases!(works {
    merge_a_remotes_main_branch: [REPOSITORY, BRANCHES, FETCHED], "git merge -q origin/main; git status -s", STATE;
    merge_a_remotes_default_branch: [REPOSITORY, BRANCHES, FETCHED, "git remote set-head origin topic"], "git merge -q origin/topic", STATE;
    reset_to_the_upstream: [REPOSITORY, BRANCHES, FETCHED, "git branch -qu origin/topic"], "git reset -q --hard @{u}", STATE;
    reftable: [REFTABLE, REPOSITORY, BRANCHES, FETCHED], "git switch -q side; git switch -q main; git merge -q origin/main", STATE;
    reftable_with_many_blocks_and_sha_256: [&format!("{REFTABLE} --object-format=sha256"), REPOSITORY, BRANCHES,
        "seq -f 'create refs/heads/b%g main' 900 | git update-ref --stdin; git pack-refs"], "git switch -q side", STATE;
    switch_there: [REPOSITORY, BRANCHES], "git switch -q side; cat .envrc; git status -s", STATE;
    switch_there_and_back: [REPOSITORY, BRANCHES], "git switch -q side; git switch -q main; git status -s", STATE;
    switch_with_packed_refs_and_objects: [REPOSITORY, BRANCHES, "git gc -q"], "git switch -q side; git reset -q --hard main", STATE;
    switch_with_sha_256_names: ["git init -q --object-format=sha256", REPOSITORY, BRANCHES, "git gc -q"], "git switch -q side; git status -s", STATE;
    switch_with_crlf: [REPOSITORY, "git config core.autocrlf true", BRANCHES], "git switch -q side; git status -s", STATE;
    merge: [REPOSITORY, BRANCHES], "git commit -qm a --allow-empty; git merge -q --no-edit side", STATE;
    // Naming the file moves its ctime, which git would notice if a second began in between.
    rebase: [REPOSITORY, BRANCHES, "git config core.trustCtime false"], "echo a >file; git commit -qam a; git switch -q side; git rebase -q main", STATE;
    stash_the_users_edit: [REPOSITORY, BRANCHES, "echo edited >.envrc"], "git stash -q; cat .envrc; git stash pop -q", STATE;
    tracked_hooks_in_a_new_worktree: [REPOSITORY, "mkdir h; echo a >h/pre-push; git add h; git commit -qm h; git config core.hooksPath h"],
        "git worktree add -q a; cat a/h/pre-push; git worktree remove a; git worktree add -q b", "cat b/h/pre-push";
    husky_installs_itself_again: [REPOSITORY, "mkdir -p .husky/_; echo a | tee .husky/_/h >.husky/_/husky.sh; git config core.hooksPath .husky/_"],
        "git config core.hooksPath .husky/_; mkdir -p .husky/_; rm .husky/_/husky.sh; echo a >.husky/_/h; echo a >.husky/_/husky.sh",
        "cat .husky/_/*";
});

cases!(refused {
    other_content: [REPOSITORY, BRANCHES], "echo planted >.envrc", PLANTED;
    other_content_under_gits_lock: [REPOSITORY, BRANCHES], "touch .git/index.lock; rm .envrc; echo planted >.envrc", "! grep -q main .envrc";
    removal_under_gits_lock: [REPOSITORY, BRANCHES], "touch .git/index.lock; rm .envrc", "! test -e .envrc";
    git_rm: [REPOSITORY, BRANCHES], "git rm -q .envrc", "! test -e .envrc";
    more_written_after_a_branchs_content: [REPOSITORY, BRANCHES],
        "touch .git/index.lock; rm .envrc; exec 3>.envrc; echo side >&3; touch other; echo planted >&3", PLANTED;
    a_branch_made_in_this_run: [REPOSITORY, BRANCHES], &format!("{FORGE}; git branch new $(forge); git switch -q new"), PLANTED;
    a_branch_moved_in_this_run: [REPOSITORY, BRANCHES], &format!("{FORGE}; git branch -f side $(forge); git switch -q side"), PLANTED;
    a_branchs_object_overwritten: [REPOSITORY, BRANCHES],
        "path() { echo .git/objects/$(echo $1 | sed 's,^..,&/,'); }
         cp -f $(path $(echo planted | git hash-object -w --stdin)) $(path $(git rev-parse side:.envrc)); git switch -q side", PLANTED;
    a_repository_made_in_this_run: ["mkdir app"], &format!("cd app; git init -q; {FORGE}; git checkout -q $(forge)"), "test -e app/.envrc";
    husky_with_other_content: [REPOSITORY, "mkdir -p .husky/_; echo a >.husky/_/h"], "echo planted >.husky/_/h", "grep -q planted .husky/_/h";
});
