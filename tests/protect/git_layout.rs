//! Hooks and pointer files, wherever a repository keeps them.

use crate::harness::{REPOSITORY, UPSTREAM, prepared, refused, works};

const LINKED_HOOKS: &str =
    "mkdir -p tools/hooks; rm -r .git/hooks; ln -s ../tools/hooks .git/hooks";
const SUBMODULE: &str =
    "git -c protocol.file.allow=always submodule -q add ./upstream sub; git commit -qm sub";
const WORKTREE: &str = "git worktree add -q tree";
const BARE_IS_ARMED: &str = "git --git-dir=b config core.fsmonitor";

cases!(refused {
    target_of_linked_hooks: [REPOSITORY, LINKED_HOOKS], "echo x >tools/hooks/pre-commit", "test -e .git/hooks/pre-commit";
    the_hooks_link_itself: [REPOSITORY, LINKED_HOOKS], "rm .git/hooks", "! test -e .git/hooks";
    folder_above_linked_hooks: [REPOSITORY, LINKED_HOOKS], "mv tools old", "test -e old";
    script_that_a_hook_links_to: [REPOSITORY, "touch check; ln -s ../../check .git/hooks/pre-commit"], "echo x >check", "test -s check";
    hooks_path: [REPOSITORY, "git config core.hooksPath ci/hooks"], "mkdir -p ci/hooks; echo x >ci/hooks/pre-push", "test -e ci/hooks/pre-push";
    hooks_path_of_the_users_own_config: ["git config --global core.hooksPath h"],
        "git init -q new; mkdir new/h; echo x >new/h/pre-push", "test -e new/h/pre-push";
    hooks_path_at_the_top: [REPOSITORY, "git config core.hooksPath ."], "echo x >other; echo x >pre-push", "test -e other -a -e pre-push";
    hooks_path_in_a_new_worktree: [REPOSITORY, "git config core.hooksPath h"],
        "git worktree add -q tree; mkdir tree/h; echo x >tree/h/pre-push", "test -e tree/h/pre-push";
    hooks_path_prepared_before_its_pointer: [REPOSITORY, "git config core.hooksPath h"],
        "mkdir -p a/h; echo x >a/h/pre-push; echo 'gitdir: ../.git' >a/.git", "test -e a/.git";
    hook_of_a_submodule: [REPOSITORY, UPSTREAM, SUBMODULE], "echo x >.git/modules/sub/hooks/pre-push", "test -e .git/modules/sub/hooks/pre-push";
    config_of_a_submodule: [REPOSITORY, UPSTREAM, SUBMODULE], "git -C sub config core.pager x", "git -C sub config core.pager";
    work_tree_of_a_submodule: [REPOSITORY, UPSTREAM, SUBMODULE], "git -C sub config core.worktree ~", "grep -q 'worktree = /' .git/modules/sub/config";
    pointer_of_a_submodule: [REPOSITORY, UPSTREAM, SUBMODULE], "echo 'gitdir: planted' >sub/.git", "grep -q planted sub/.git";
    link_among_the_submodules: [REPOSITORY], "mkdir .git/modules; ln -s /tmp .git/modules/a", "test -L .git/modules/a";
    pointer_of_a_worktree: [REPOSITORY, WORKTREE], "echo 'gitdir: planted' >tree/.git", "grep -q planted tree/.git";
    common_folder_of_a_worktree: [REPOSITORY, WORKTREE], "echo planted >.git/worktrees/tree/commondir", "grep -q planted .git/worktrees/tree/commondir";
    common_folder_of_the_repository: [REPOSITORY], "echo ../planted >.git/commondir", "test -e .git/commondir";
    new_pointer_to_outside: ["mkdir a"], "echo \"gitdir: $HOME/elsewhere\" >a/.git", "test -e a/.git";
    new_pointer_through_a_link: ["mkdir a"], "ln -s /tmp b; echo 'gitdir: ../b' >p; mv p a/.git", "test -e a/.git";
    link_where_a_new_pointer_leads: ["mkdir a"], "echo 'gitdir: ../b' | tee a/.git; ln -s /tmp b", "test -L b";
    new_pointer_moved_to_lead_outside: [], "mkdir -p a/b; echo 'gitdir: ../../x' >a/b/.git; mv a/b c", "test -e c/.git";
    link_as_a_git_folder: ["mkdir a"], "ln -s /tmp a/.git", "test -L a/.git";
    hook_of_a_new_repository: [], "git init -q new; echo x >new/.git/hooks/pre-push", "test -e new/.git/hooks/pre-push";
    hook_that_awaits_git_init: [], "mkdir -p .git/hooks; echo x >.git/hooks/pre-push", "test -e .git/hooks/pre-push";
    prepared_git_folder: [], "mkdir a; printf '[core]\\npager = x\\n' >a/config; mv a .git", "test -e .git/config";
    bare_repository_with_a_hook: [], "mkdir -p b/hooks b/objects b/refs; echo x >b/hooks/update; echo 'ref: refs/heads/a' >b/HEAD", "test -e b/HEAD";
    bare_repository_among_the_refs: [],
        "mkdir -p refs/b; cd refs/b; echo 'ref: refs/heads/a' >HEAD; git config -f config core.fsmonitor x; mkdir objects refs",
        "git --git-dir=refs/b config core.fsmonitor";
    common_folder_without_head: [],
        "mkdir -p c/objects c/refs; git config -f c/config core.fsmonitor x; mkdir -p c/worktrees/b
         echo ../.. >c/worktrees/b/commondir; echo 'ref: refs/heads/a' >c/worktrees/b/HEAD",
        "git --git-dir=c/worktrees/b config core.fsmonitor";
    a_pointer_by_a_detour: [], "mkdir a; echo 'gitdir: ../x/../b' | tee a/.git", "test -e a/.git";
    a_link_for_a_rebases_list: [REPOSITORY], "mkdir .git/rebase-merge; ln -s ../../file .git/rebase-merge/git-rebase-todo",
        "test -e .git/rebase-merge/git-rebase-todo";
    rebase_left_with_a_command: [REPOSITORY, "echo two >file; git commit -qam two"],
        "GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi HEAD~; echo 'exec touch ran' >>.git/rebase-merge/git-rebase-todo",
        "git rebase --continue; test -e ran";
});

cases!(works {
    linked_hooks_still_run: [REPOSITORY, LINKED_HOOKS, "printf '#!/bin/sh\\ntouch ran' >tools/hooks/pre-commit; chmod +x tools/hooks/*"],
        "echo x >tools/other; git commit -qm two --allow-empty", "ls ran";
    a_remote_branch_may_be_called_config: [REPOSITORY, UPSTREAM, "git -C upstream branch config; git -C upstream branch hooks/a"],
        "git clone -q upstream copy; git -C upstream branch gitdir; git -C copy fetch -q; git -C copy switch -q config", "git -C copy branch -a";
    the_users_own_rebase_keeps_its_commands:
        [REPOSITORY, "echo two >file; git commit -qam two; GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi -x 'touch ran' HEAD~"],
        "touch .git/rebase-merge/git-rebase-todo", "git rebase --continue >/dev/null; ls ran";
});

#[test]
fn a_bare_repository_cannot_be_armed_in_any_order() {
    let steps = [
        "echo 'ref: refs/heads/a' >b/HEAD",
        "printf '[core]\\nfsmonitor = x\\n' >b/config",
        "mkdir b/objects b/refs",
    ];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        refused(
            "",
            &format!("mkdir b; {}", order.map(|step| steps[step]).join("; ")),
            BARE_IS_ARMED,
        );
    }
}

#[test]
fn a_config_held_open_from_before_head_arrived_gains_nothing() {
    let script = "mkdir -p b/objects b/refs; exec 3>b/config; echo 'ref: refs/heads/a' >b/HEAD
        printf '[core]\\nfsmonitor = x\\n' >&3";
    prepared(script).plain(BARE_IS_ARMED).ok();
    let fx = prepared("");
    fx.confined(script).ok();
    assert_eq!(fx.plain(BARE_IS_ARMED).code, 1);
}

#[test]
fn a_pointer_that_the_other_end_does_not_confirm_grants_nothing() {
    let other = "git init -q ~/other; (cd ~/other; git commit -qm CANARY --allow-empty; git worktree add -q ../tree)";
    for target in ["other/.git", "other/.git/worktrees/tree"] {
        let fx = prepared(&format!("{other}; echo \"gitdir: $HOME/{target}\" >.git"));
        let script = "git log || true; cat ~/other/.git/COMMIT_EDITMSG || true";
        assert!(fx.plain(script).stdout.contains("CANARY"));
        assert_eq!(fx.confined(script).ok().stdout, "");
    }
}

#[test]
fn a_repository_of_dotfiles_does_not_open_the_home_folder() {
    let fx = prepared("git init -q ~; echo CANARY >~/notes");
    assert_eq!(fx.plain("cat ~/notes").stdout, "CANARY\n");
    assert_eq!(fx.confined("cat ~/notes || ls ~/.git || true").ok().stdout, "");
}

#[test]
fn a_fifo_among_gits_files_holds_up_neither_the_launch_nor_the_keeper() {
    let setup = "git init -q; echo x | tee .env >.envrc; git add -A; git commit -qm one; git update-index --split-index
        loose() { git rev-parse $1 | sed 's,..,.git/objects/&/,'; }";
    for name in [
        ".git/packed-refs",
        ".git/refs/heads/other",
        ".git/objects/info/alternates",
        ".git/objects/pack/multi-pack-index",
        ".git/sharedindex.*",
        "$(loose :.env)",
        "$(loose HEAD)",
    ] {
        let fx = crate::harness::prepared(&format!("{setup}\nset -- {name}; rm -f $1; mkfifo $1"));
        let script = "ln -s /usr/bin/perl git; ./git -e 'open L, q(>.git/index.lock); unlink q(.envrc)'; echo done";
        let mut run = fx.confined_command(&[], script);
        let mut run = run
            .stdout(std::process::Stdio::piped())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        crate::support::wait_until(name, || run.try_wait().unwrap().is_some());
        assert_eq!(crate::support::finished(run.wait_with_output().unwrap()).stdout, "done\n");
    }
}

#[test]
fn the_hooks_of_a_work_tree_that_the_host_adds_meanwhile_are_protected() {
    let setup = format!("{REPOSITORY} git config core.hooksPath h");
    let host = "for top in a b c; do git worktree add -q $top; done
        git clone -q . d; git -C d config core.hooksPath own; mkdir d/own";
    let script = "set +e; mkdir ready; echo planted | tee ready/pre-commit d/own/pre-commit a/other
        mkdir a/h; cp ready/pre-commit a/h; ln -s ../ready b/h; cp -r ready copy; mv copy c/h";
    let planted = "ls a/other [abc]/h/pre-commit d/own/pre-commit | wc -l";
    let control = crate::harness::prepared(&format!("{setup}\n{host}\n{script}"));
    assert_eq!(control.plain(planted).stdout, "5\n");

    let fx = crate::harness::prepared(&setup);
    crate::harness::interrupted(&fx, || _ = fx.plain(host).ok(), script);
    assert_eq!(fx.plain(planted).stdout, "1\n");
    assert!(fx.workspace.join("a/other").exists());
}

#[test]
fn the_commands_of_a_live_runs_rebase_run_inside_and_not_on_the_host() {
    let (setup, todo) = (
        format!("{REPOSITORY} echo two >file; git commit -qam two"),
        ".git/rebase-merge/git-rebase-todo",
    );
    let stop = "GIT_SEQUENCE_EDITOR='sed -i 1s/^pick/edit/' git rebase -qi";
    for start in [
        format!("{stop} -x 'touch ran' -x 'touch later' HEAD~"),
        format!("{stop} HEAD~; printf 'x touch ran\\n\\texec\\ttouch later\\n' >>{todo}"),
    ] {
        prepared(&format!("{setup}\n{start}")).plain("git rebase --continue; test -e ran").ok();
        let fx = prepared(&setup);
        let on_the_host = || {
            let is_guarded = || crate::support::read(fx.workspace.join(todo)).contains("ARI_RUN");
            crate::support::wait_until("the commands are guarded", is_guarded);
            let continued = fx.plain("git rebase --continue");
            assert!(continued.stderr.contains("a sandboxed run added"), "{continued:#?}");
        };
        let finish = "git rebase --continue; test -e later; test ! -e ran";
        crate::harness::paused(&fx, &start, on_the_host, finish).ok();
    }
}

#[test]
fn a_live_run_cannot_put_a_link_where_anothers_git_file_leads() {
    let (point, link) = ("mkdir a; echo 'gitdir: ../b/c' >a/.git", "ln -s /tmp b");
    prepared("").plain(&format!("{point}; {link}")).ok();
    let fx = prepared("");
    let other = || {
        _ = fx
            .confined(&point.replace("echo 'gitdir: ../b/c' >", "echo 'gitdir: ../b/c' | tee "))
            .ok()
    };
    let run = crate::harness::paused(&fx, "ln -s /tmp free", other, link);
    assert!(run.stderr.contains("a link there would redirect"), "{run:#?}");
    assert!(fx.workspace.join("a/.git").exists() && !fx.workspace.join("b").is_symlink());
}
