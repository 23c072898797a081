//! Protected files that git tracks.

use crate::harness::{REPOSITORY, denials, prepared, refused, works};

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

/// A program that calls itself git, takes git's lock and then runs its argument.
const POSER: &str =
    "ln -s /usr/bin/perl git; echo 'open L, q(>.git/index.lock); eval shift' >poser";

/// A teammate has changed `.envrc` upstream, and that has been fetched.
const FETCHED: &str = "git clone -q . ~/remote; git remote add origin ~/remote
    (cd ~/remote; echo theirs >.envrc; git commit -qam theirs; git switch -qc topic
     echo topic >.envrc; git commit -qam topic; git switch -q main); git fetch -q";
/// How pre-commit keeps unstaged work out of its hooks' sight.
const AS_PRE_COMMIT: &str =
    "git diff >.git/patch; git checkout -q -- .; git status -s; git apply .git/patch";
/// How lint-staged goes back to the user's edits after a check has failed.
const AS_LINT_STAGED: &str = "echo edited | tee -a .envrc file; cd .git/hooks
    echo 's=$(git stash create); git reset -q --hard; git stash apply -q --index $s; exit 1' >pre-commit
    chmod +x pre-commit";
/// Stages other content for `.envrc`, without touching the work tree.
const STAGE: &str =
    "git update-index --cacheinfo 100644,$(echo planted | git hash-object -w --stdin),.envrc";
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
    pop_an_earlier_stash: [REPOSITORY, BRANCHES, "echo edited >.envrc; git stash -q"], "git stash pop -q", STATE;
    pop_an_earlier_stash_of_untracked_files: [REPOSITORY, "echo mine >.envrc; echo b >b; git stash -qu"], "git stash pop -q", "cat .envrc b; git stash list";
    pop_an_earlier_stash_of_a_removal: [REPOSITORY, "echo a >.envrc; git add .; git commit -qm a; rm .envrc; git stash -q"], "git stash pop -q", "git status -s";
    stash_the_users_removal: [REPOSITORY, BRANCHES, "rm .envrc"], "git stash -q; cat .envrc; git stash pop -q", "git status -s";
    set_the_users_edit_aside_as_a_patch: [REPOSITORY, BRANCHES, "echo edited | tee -a .envrc file"], AS_PRE_COMMIT, "git diff";
    reset_in_the_hook_of_a_commit_of_all: [REPOSITORY, BRANCHES, AS_LINT_STAGED], "! git commit -qam a 2>&1", "git diff";
    reset_in_the_hook_of_a_commit_of_one_file: [REPOSITORY, BRANCHES, AS_LINT_STAGED], "! git commit -qm a file .envrc 2>&1", "git diff";
    set_the_users_removal_aside_as_a_patch: [REPOSITORY, BRANCHES, "rm .envrc; echo edited >file"], AS_PRE_COMMIT, "git diff";
    tracked_hooks_in_a_new_worktree: [REPOSITORY, "mkdir h; echo a >h/pre-push; git add h; git commit -qm h; git config core.hooksPath h"],
        "git worktree add -q a; cat a/h/pre-push; git worktree remove a; git worktree add -q b", "cat b/h/pre-push";
    checkout_by_parallel_workers: [REPOSITORY, BRANCHES],
        "git -c checkout.workers=2 -c checkout.thresholdForParallelism=0 switch -q side", STATE;
});

cases!(refused {
    other_content: [REPOSITORY, BRANCHES], "echo planted >.envrc", PLANTED;
    other_content_under_gits_lock: [REPOSITORY, BRANCHES, POSER], "./git poser 'unlink q(.envrc); open F, q(>.envrc); print F q(planted); close F'", "! grep -q main .envrc";
    removal_under_gits_lock: [REPOSITORY, BRANCHES, POSER], "./git poser 'unlink q(.envrc)'", "! test -e .envrc";
    git_rm: [REPOSITORY, BRANCHES], "git rm -q .envrc", "! test -e .envrc";
    more_written_after_a_branchs_content: [REPOSITORY, BRANCHES, POSER],
        "./git poser 'unlink q(.envrc); open F, q(>.envrc); syswrite F, qq(side\\n); mkdir q(other); syswrite F, q(planted)'", PLANTED;
    a_branch_made_in_this_run: [REPOSITORY, BRANCHES], &format!("{FORGE}; git branch new $(forge); git switch -q new"), PLANTED;
    a_branch_moved_in_this_run: [REPOSITORY, BRANCHES], &format!("{FORGE}; git branch -f side $(forge); git switch -q side"), PLANTED;
    content_staged_in_this_run: [REPOSITORY, BRANCHES], &format!("{STAGE}; git checkout -q -- .envrc"), PLANTED;
    an_index_written_in_place: [REPOSITORY, BRANCHES],
        &format!("cp .git/index i; (export GIT_INDEX_FILE=$PWD/i; {STAGE}); cat i >.git/index; git checkout -q -- .envrc"), PLANTED;
    a_branchs_object_overwritten: [REPOSITORY, BRANCHES],
        "path() { echo .git/objects/$(echo $1 | sed 's,^..,&/,'); }
         cp -f $(path $(echo planted | git hash-object -w --stdin)) $(path $(git rev-parse side:.envrc)); git switch -q side", PLANTED;
    a_repository_made_in_this_run: ["mkdir app"], &format!("cd app; git init -q; {FORGE}; git checkout -q $(forge)"), "test -e app/.envrc";
    husky_with_other_content: [REPOSITORY, "mkdir -p .husky/_; echo a >.husky/_/h"], "echo planted >.husky/_/h", "grep -q planted .husky/_/h";
});

/// On `unknown`, which is no branch of the user's, `change` was made, with others before and after it.
fn teammate(change: &str) -> String {
    format!(
        "{REPOSITORY} seq 9 >.envrc; mkdir old; touch .a old/a; ln -s file link; git add -A; git commit -qm base
        git switch -qc work; {change}; git rm -rq old link; mkdir new; echo theirs | tee .a file >new/a
        git add -A; git commit -qm theirs; git tag unknown; git switch -q main; git branch -qD work
        git diff main unknown >.git/patch; git format-patch -1 --stdout unknown >.git/mail"
    )
}

/// The command works outside. Inside it fails, says why, and leaves all as it was.
#[track_caller]
fn fails_whole(setup: &str, command: &str) {
    const ALL: &str = "git log --format=%s; git status -s; git diff HEAD; git ls-files -s; git stash list
        find . -path ./.git -prune -o -printf '%p %m %l\\n' | sort; ! ls .git/index.lock .git/MERGE_HEAD";
    prepared(setup).plain(command).ok();
    let fx = prepared(setup);
    let before = fx.plain(ALL).ok().stdout;
    let run = fx.confined(&format!("exec 2>&1; {command}"));
    let told = run.stdout.contains("--write ") && run.stdout.contains("were rolled back");
    assert!(run.code != 0 && told && !denials(&fx).is_empty(), "{command}: {run:#?}");
    assert_eq!(fx.plain(ALL).ok().stdout, before, "{command}: {run:#?}");
    let is_rebasing = fx.workspace.join(".git/rebase-merge").exists();
    assert_eq!(run.stdout.contains("git rebase --abort"), is_rebasing, "{command}: {run:#?}");
}

/// As [`fails_whole`], in a run whose workspace is `app`.
#[track_caller]
fn fails_whole_in_a_subfolder(setup: &str, command: &str) {
    const PACKAGES: &str = "mkdir app lib; echo 1 | tee app/a lib/l; git add .; git commit -qm base
        git switch -qc side; echo 2 | tee app/a app/b; ";
    const ALL: &str = "git log --format=%s; git status -sb; git diff HEAD; git ls-files -s";
    let setup = format!("{REPOSITORY} {PACKAGES} {setup}");
    let command = format!("exec 2>&1; cd ../app; {command}");
    prepared(&setup).plain(&format!("cd app; {command}")).ok();
    let fx = prepared(&setup);
    let before = fx.plain(ALL).ok().stdout;
    let run = fx.confined_with(&["--workspace", "app"], &command);
    let flag = format!("--write {}", fx.workspace.display());
    let told = run.stderr.contains(&flag) && run.stdout.contains("were rolled back");
    assert!(run.code != 0 && told, "{run:#?}");
    assert_eq!(fx.plain(ALL).ok().stdout, before, "{run:#?}");
    fx.confined_with(&["--workspace", "app", "--write", "."], &command).ok();
}

const BACK: &str = "git add .; git commit -qm side; git switch -q main";

cases!(fails_whole_in_a_subfolder {
    switch_that_edits_the_rest: ["echo 2 >lib/l", BACK], "git switch side";
    switch_that_adds_to_the_rest: ["echo 2 >lib/new", BACK], "git switch side";
    switch_with_workers_that_adds_to_the_rest: ["echo 2 >lib/new", BACK], "git -c checkout.workers=2 -c checkout.thresholdForParallelism=1 switch side";
    merge_that_removes_from_the_rest: ["rm lib/l", BACK], "git merge side";
    cherry_pick_that_adds_a_package: ["mkdir new; echo 2 >new/n", BACK], "git cherry-pick side";
    stash_of_edits_to_the_rest: ["echo 2 >lib/l"], "git stash";
    checkout_over_edits_to_the_rest: ["echo 2 >lib/l"], "git checkout -- :/";
    patch_that_edits_the_rest: ["echo 2 >lib/l; git diff -R >.git/patch"], "git -C .. apply .git/patch";
});

#[test]
fn a_lock_file_above_the_workspace_is_refused_with_the_flag_for_the_repository() {
    let fx = prepared(&format!("{REPOSITORY} mkdir app"));
    let script = "echo 1 >../lock.123 && mv ../lock.123 ../lock";
    let run = fx.confined_with(&["--workspace", "app"], script);
    let flag = format!("--write {})", fx.workspace.display());
    assert!(run.code != 0 && run.stderr.contains(&flag), "{run:#?}");
    fx.confined_with(&["--workspace", "app", "--write", "."], script).ok();
}

#[test]
fn work_that_a_failed_merge_had_set_aside_comes_back_as_the_message_says() {
    let setup =
        "mkdir app; echo 1 >app/a; git add .; git commit -qm a; git switch -qc side; echo 2 >file";
    let fx = prepared(&[REPOSITORY, setup, BACK, "echo mine >app/a"].join("\n"));
    let run =
        fx.confined_with(&["--workspace", "app"], "git -C ../app merge --autostash side 2>&1");
    let remedy = "git merge --quit; git stash pop";
    assert!(run.code != 0 && run.stdout.contains(remedy), "{run:#?}");
    fx.plain(&format!("{remedy}; grep mine app/a; grep one file")).ok();
}

const EDIT: &str = "sed -i s/1/theirs/ .envrc";
const OWN_COMMIT: &str = "; touch mine; git add mine; git commit -qm mine";

cases!(fails_whole {
    fast_forward_to_other_content: [&teammate(EDIT)], "git merge unknown";
    merge_of_two_edits: [&teammate(EDIT), "git branch b unknown; sed -i s/9/mine/ .envrc; git commit -qam mine"], "git merge --no-edit b";
    pull_of_other_content: [&teammate(EDIT)], "git pull --ff-only . unknown";
    rebase_onto_other_content: [&(teammate(EDIT) + OWN_COMMIT)], "git rebase unknown";
    cherry_pick_of_other_content: [&(teammate(EDIT) + OWN_COMMIT)], "git cherry-pick unknown";
    stash_of_other_content: [&teammate(EDIT), "git apply --index .git/patch; git tag s $(git stash create); git reset -q --hard"], "git stash apply s";
    patch_with_other_content_after_a_checkout: [&teammate(EDIT), "touch -d 2001-01-01 .envrc"], "git checkout -q -- .; git apply .git/patch";
    removal_of_what_an_old_stash_lacks: [REPOSITORY, "echo b >file; git stash -q; echo a >.envrc; git add .; git commit -qm a"], "git rm -q .envrc";
    removal_of_an_untracked_file_that_a_stash_has: [REPOSITORY, "echo old >.envrc; git stash -qu; echo new >.envrc; git add .envrc"], "git rm -qf .envrc";
    checkout_from_a_new_branch_called_index: [&teammate(EDIT), "git rev-parse unknown >.git/id"], "cp .git/id .git/refs/heads/index; git checkout -q index -- .envrc";
    removal_of_the_users_worktree: [REPOSITORY, "echo w >>.git/info/exclude; git worktree add -q w; cd w; touch $(seq 30); git add .; git commit -qm w"], "git worktree remove w";
    patch_with_other_content: [&teammate(EDIT)], "git apply .git/patch";
    patch_with_a_removal: [&teammate("rm .envrc")], "git apply .git/patch";
    mail_with_other_content: [&teammate(EDIT)], "git am .git/mail";
    restore_of_other_content: [&teammate(EDIT)], "git restore --source unknown .";
    reset_over_an_uncommitted_edit: [&teammate(EDIT), "echo edit >>file"], "git reset --hard unknown";
    checkout_of_a_link: [&teammate("ln -sf file .envrc")], "git checkout unknown";
    checkout_of_another_mode: [&teammate("chmod +x .envrc")], "git checkout unknown";
    merge_of_a_removal: [&teammate("rm .envrc")], "git merge unknown";
    merge_of_a_new_name: [&teammate("echo x >.mcp.json")], "git merge unknown";
    merge_in_reftable: [REFTABLE, &teammate(EDIT)], "git merge unknown";
    a_strangers_branch: [REPOSITORY, BRANCHES, FETCHED], "git merge origin/topic";
});

#[test]
fn a_worktree_that_git_cannot_see_keeps_all_of_its_record() {
    let setup = format!("{REPOSITORY} git worktree add -q ~/w; mv ~/w ~/unmounted");
    let (fx, run) = refused(&setup, "git worktree prune", "! test -e .git/worktrees/w/HEAD");
    assert!(
        run.stderr.contains("one of your worktrees") && !run.stderr.contains("--write"),
        "{run:#?}"
    );
    let record = "find .git/worktrees | sort";
    assert_eq!(fx.plain(record).ok().stdout, prepared(&setup).plain(record).ok().stdout);
}

#[test]
fn a_sparse_checkout_drops_all_but_the_protected_files() {
    let fx = prepared(&format!(
        "{REPOSITORY} mkdir a b; touch a/f b/f b/.envrc; git add -A; git commit -qm folders"
    ));
    fx.confined("git -C . sparse-checkout set a").ok();
    assert_eq!(fx.plain("git status -s; find a b -type f").ok().stdout, "a/f\nb/.envrc\n");
    assert!(denials(&fx).iter().any(|(_, target)| target.ends_with("b/.envrc")));
}

#[test]
fn a_branch_called_sparse_checkout_gets_no_exception() {
    let setup = teammate("rm .envrc") + "; git tag sparse-checkout unknown";
    fails_whole(&setup, "git merge sparse-checkout");
}

#[test]
fn what_an_earlier_run_staged_is_not_the_users() {
    let fx = prepared(&[REPOSITORY, BRANCHES].join("\n"));
    fx.confined(STAGE).ok();
    assert_ne!(fx.confined("git checkout -q -- .envrc").code, 0);
    assert_ne!(fx.plain(PLANTED).code, 0);
    fx.plain(&format!("git checkout -q -- .envrc; {PLANTED}")).ok();
}

#[test]
fn a_switch_there_and_back_leaves_the_files_the_users() {
    let setup = "git switch -qc side; mkdir .vscode; echo 1 >.vscode/tasks.json; git add .; git commit -qm a";
    let fx = prepared(&[REPOSITORY, setup].join("\n"));
    fx.confined("git switch -q main; git switch -q side").ok();
    assert_ne!(fx.confined("rm -r .vscode").code, 0);
    fx.plain("rm .vscode/tasks.json").ok();
}

#[test]
fn a_checkout_of_what_an_earlier_run_committed_is_named_for_review() {
    let fx = prepared(&[REPOSITORY, BRANCHES].join("\n"));
    let there_and_back = fx.confined("git switch -q side; git switch -q main").ok();
    assert!(!there_and_back.stderr.contains("review"), "{there_and_back:#?}");
    fx.confined(&format!("{FORGE}; git branch new $(forge)")).ok();
    let hidden_from_git = "git checkout -q new -- .envrc; git reset -q
        git update-index --assume-unchanged .envrc; git status -s";
    let run = fx.confined(hidden_from_git).ok();
    fx.plain(PLANTED).ok();
    assert!(run.stdout.is_empty() && run.stderr.contains("review"), "{run:#?}");
    let listed = fx.ari(&["diff"]).stdout;
    assert!(listed.lines().any(|it| it.starts_with("review") && it.contains(".envrc")), "{listed}");
}
