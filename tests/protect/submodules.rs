//! The user's submodules are usable, and stay whole.

use crate::harness::{REPOSITORY, UPSTREAM, prepared, refused, works};

/// `sub` has a protected file, and the branch `before` lacks it.
const SUBMODULE: &str = "(cd upstream; touch $(seq 9); git add .; git commit -qm more); git branch before
    git -c protocol.file.allow=always submodule -q add ./upstream sub; git commit -qm sub; mkdir sub/empty";
const RECURSE: &str = "git config submodule.recurse true";
const STATE: &str =
    "find sub .git/modules ! -path '*/objects/*' | sort; git -C sub fsck; git -C sub status -s
    git submodule status | cut -c1; cat sub/.git .git/config .git/modules/sub/config";

cases!(works {
    a_repository_in_it_is_another_matter: [REPOSITORY, UPSTREAM, SUBMODULE, "git clone -q upstream sub/inner"],
        "git -C sub/inner rm -q 1", "git -C sub/inner status -s";
    files_in_it_can_be_removed: [REPOSITORY, UPSTREAM, SUBMODULE],
        "rm -r sub/1 sub/empty .git/modules/sub/logs; git -C sub rm -q 2; cd sub; rm 3 4", STATE;
    recursive_reset: [REPOSITORY, UPSTREAM, SUBMODULE, RECURSE, "echo edit >sub/1"], "git reset -q --hard", STATE;
    recursive_forced_checkout: [REPOSITORY, UPSTREAM, SUBMODULE, RECURSE, "echo edit >sub/1"], "git checkout -qf main", STATE;
});

cases!(refused {
    another_pointer_from_a_program_called_git: [REPOSITORY, UPSTREAM, SUBMODULE, "ln -s $(command -v tee) git"],
        "git init -q --bare other; echo 'gitdir: ../other' | ./git sub/.git", "grep -q other sub/.git";
});

#[test]
fn a_recursive_switch_to_a_branch_without_it_leaves_it_whole() {
    let setup = [REPOSITORY, UPSTREAM, SUBMODULE, RECURSE].join("\n");
    prepared(&setup).plain("git switch -q before; test ! -e sub/1").ok();
    let fx = prepared(&setup);
    let run = fx.confined("git switch -q before");
    assert!(run.stderr.contains("one of your submodules"), "{run:#?}");
    assert_eq!(fx.plain("git -C sub status -s; ls sub/1").ok().stdout, "sub/1\n");
}

#[track_caller]
fn stays_whole(setup: &str, command: &str) {
    let (control, fx) = (prepared(setup), prepared(setup));
    control.plain(&format!("{command}; ! ls sub/.git .git/modules/sub/HEAD")).ok();
    let before = fx.plain(STATE).ok().stdout;
    let run = fx.confined(command);
    assert!(run.code != 0 && run.stderr.contains("deinit that outside the sandbox"), "{run:#?}");
    assert_eq!(fx.plain(STATE).ok().stdout, before, "{run:#?}");
    assert_eq!(fx.plain("git status -s").ok().stdout, "");
}

cases!(stays_whole {
    removal_of_its_git_folder: [REPOSITORY, UPSTREAM, SUBMODULE], "rm -rf .git/modules/sub";
    removal_of_all_git_folders: [REPOSITORY, UPSTREAM, SUBMODULE], "(cd .git; rm -rf modules/)";
    removal_of_its_work_tree: [REPOSITORY, UPSTREAM, SUBMODULE], "rm -rf sub";
    deinit: [REPOSITORY, UPSTREAM, SUBMODULE], "git submodule deinit sub";
    forced_deinit_of_all: [REPOSITORY, UPSTREAM, SUBMODULE], "git submodule deinit -f --all";
    git_rm: [REPOSITORY, UPSTREAM, SUBMODULE], "git rm -q sub";
});
