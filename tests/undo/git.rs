//! Repositories.

use crate::live::take_turns;
use crate::support::{Fixture, read};
use crate::{assert_same_lines, assert_undone, picture, prepared};

fn dirty_repository() -> Fixture {
    prepared(
        "git init -q; mkdir src; echo 1 >src/a; echo 2 >b; ln -s b link; echo '*.log' >.gitignore
        git add -A; git commit -qm one; git gc -q; git branch other; git tag v1
        echo 3 >b; git commit -qam two; echo stashed >b; git stash -q
        echo staged >c; git add c; echo edited >>src/a; echo untracked >d; echo ignored >e.log
        chmod +x b; head -c 200000 /dev/urandom >src/large",
    )
}

const COMMIT: &str = "echo run >b; git add -A; git commit -qm run";

#[test]
fn a_wiped_dirty_repository_comes_back_bit_for_bit() {
    let fx = dirty_repository();
    assert_undone(&fx, "rm -rf ./* ./.[!.]* 2>&- || true; test ! -e src; test ! -e .git/refs/tags");
    fx.plain("git fsck --strict").ok();
}

#[test]
fn a_commit_is_undone_and_its_objects_stay() {
    let fx = dirty_repository();
    let position = "git rev-parse HEAD; git branch; git --no-optional-locks status --short";
    let start = fx.plain(position).ok().stdout;
    let commit = fx.confined(&format!("git switch -qc work; {COMMIT}; git rev-parse HEAD")).ok();
    // It rewrites the index, as any shell prompt would.
    fx.plain("touch .gitignore; git status").ok();
    assert!(fx.ari(&["diff"]).ok().stdout.contains("refs/heads/work"));

    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain(position).ok().stdout, start);
    assert_eq!(fx.plain(&format!("git show {}:b", commit.stdout.trim())).ok().stdout, "run\n");
    fx.plain("git fsck").ok();
}

#[test]
fn refs_head_and_index_stay_together() {
    let cases = [
        (COMMIT, "git commit -q --allow-empty -m user"),
        (COMMIT, "echo user >u; git add u"),
        (COMMIT, "git switch -qc user"),
        ("echo run >b; git add b", "git commit -qm user"),
        ("echo run >b; git branch work", "git symbolic-ref HEAD refs/heads/work"),
    ];
    for (run, user) in cases {
        let fx = dirty_repository();
        fx.confined(run).ok();
        fx.plain(user).ok();
        let position = "cat .git/HEAD; git show-ref; git ls-files --stage; git reflog";
        let expected = fx.plain(position).ok().stdout;
        let undone = fx.ari(&["undo"]);
        assert_eq!(undone.code, 1, "{user}: {undone:?}");
        assert_eq!(fx.plain(position).ok().stdout, expected, "{user}");
        assert_eq!(read(fx.workspace.join("b")), "3\n");
        fx.plain("git fsck").ok();
    }
}

#[test]
fn naming_one_ref_brings_the_others() {
    let fx = dirty_repository();
    let position = "cat .git/HEAD; git show-ref; git ls-files --stage";
    let start = fx.plain(position).ok().stdout;
    fx.confined(&format!("git switch -qc work; {COMMIT}")).ok();
    fx.ari(&["undo", ".git/HEAD"]).ok();
    assert_eq!(fx.plain(position).ok().stdout, start);
    assert_eq!(read(fx.workspace.join("b")), "run\n");
}

#[test]
fn a_repository_that_the_run_made_goes_whole_or_stays_whole() {
    let make = "git init -q new; cd new; echo a >a; git add a; git commit -qm run";
    let fx = Fixture::new();
    assert_undone(&fx, make);

    fx.confined(make).ok();
    fx.plain("cd new; git tag -am kept kept").ok();
    let in_git =
        |fx| picture(fx).lines().filter(|l| l.contains("/.git")).collect::<Vec<_>>().join("\n");
    let expected = in_git(&fx);
    assert_eq!(fx.ari(&["undo"]).code, 1);
    assert_same_lines(&expected, &in_git(&fx), "");
}

const POSITION: &str =
    "git branch --show-current; git show-ref; git ls-files --stage; git stash list";
const FORMATS: [&str; 2] = ["files", "reftable"];

fn repository(format: &str) -> Fixture {
    prepared(&format!(
        "git init -q --ref-format={format}; echo 1 | tee a b; git add -A; git commit -qm one
        git branch other; touch -d 2001-01-01 a"
    ))
}

#[test]
fn git_stays_as_the_user_left_it_when_the_run_only_looked() {
    let (look, commit) = ("run: touch -c a; git status", "echo user >b; git commit -qam user");
    for turns in [&[look, commit][..], &[look, commit, look]] {
        let fx = repository("files");
        take_turns(&fx, turns);
        let users = fx.plain(POSITION).ok().stdout;
        fx.ari(&["undo"]).ok();
        assert_eq!(fx.plain(POSITION).ok().stdout, users);
        fx.ari(&["undo", "--force"]);
        assert_eq!(fx.plain(POSITION).ok().stdout, users);
    }
}

#[test]
fn git_stays_as_the_user_left_it_after_the_runs_commit() {
    let moves = [
        "echo user >a; git commit -qam user",
        "echo user >a; git add a",
        "git switch -q other",
        "git switch -qc user",
        "echo user >a; git stash -q",
        "git reset -q --soft HEAD~",
        "git branch user; git pack-refs --all",
    ];
    for (format, user) in FORMATS.iter().flat_map(|format| moves.map(|user| (format, user))) {
        let fx = repository(format);
        take_turns(&fx, &[&format!("run: {COMMIT}"), user]);
        let users = fx.plain(POSITION).ok().stdout;
        assert_eq!(fx.ari(&["undo"]).code, 1, "{format}: {user}");
        assert_eq!(fx.plain(POSITION).ok().stdout, users, "{format}: {user}");
        fx.plain("git fsck").ok();
    }
}

#[test]
fn the_users_commit_between_two_of_the_runs_stays_on_its_branch() {
    for format in FORMATS {
        let fx = repository(format);
        let again = "run: echo again >b; git commit -qam again";
        take_turns(&fx, &[&format!("run: {COMMIT}"), "echo user >a; git commit -qam user", again]);
        fx.ari(&["undo"]);
        let log = fx.plain("git fsck >&2; git diff --cached --quiet; git log --format=%s").ok();
        let expected =
            if format == "files" { "user\nrun\none\n" } else { "again\nuser\nrun\none\n" };
        assert_eq!(log.stdout, expected);
    }
}

#[test]
fn a_later_refresh_of_the_index_does_not_hold_back_an_amended_message() {
    for format in FORMATS {
        let fx = repository(format);
        fx.plain("touch -d 2001-01-01 b; git status").ok();
        let start = fx.plain(POSITION).ok().stdout;
        fx.confined("git commit -q --amend -m other").ok();
        fx.plain("touch -d 2002-01-01 a; git status").ok();
        fx.ari(&["undo"]).ok();
        assert_eq!(fx.plain(POSITION).ok().stdout, start, "{format}");
    }
}

#[test]
fn an_undone_run_stays_undone_after_the_users_next_commit() {
    let fx = repository("files");
    fx.confined(COMMIT).ok();
    fx.ari(&["undo"]).ok();
    fx.plain("echo user >b; git commit -qam user").ok();
    let again = fx.ari(&["undo"]).ok().stdout;
    assert!(again.contains("undone already") && !again.contains("--force"), "{again}");
}

#[test]
fn force_is_not_advised_without_saying_that_it_drops_the_users_stash() {
    let fx = repository("files");
    fx.confined("echo run >a; git stash -q").ok();
    fx.plain("echo precious >b; git stash -q").ok();
    assert!(fx.ari(&["undo"]).stdout.contains("drops any commit or stash"));
    let forced = fx.ari(&["undo", "--force"]).ok().stdout;
    assert!(forced.contains("reverse this undo to get it back"), "{forced}");
    fx.ari(&["undo", forced.split_whitespace().last().unwrap()]).ok();
    assert!(fx.plain("git stash show -p").ok().stdout.contains("precious"));
}

#[test]
fn an_editor_that_refreshes_the_index_holds_nothing_back() {
    let refresh = "touch a; git status";
    for format in FORMATS {
        let fx = repository(format);
        let start = fx.plain(POSITION).ok().stdout;
        let commit = format!("run: {COMMIT}");
        let again = "run: echo again >b; git commit -qam again";
        take_turns(&fx, &["run: git switch -qc work", refresh, &commit, refresh, again, refresh]);
        let undone = fx.ari(&["undo"]);
        assert_eq!(undone.code, 0, "{format}: {undone:?}");
        assert_eq!(fx.plain(POSITION).ok().stdout, start);
    }
}

#[test]
fn a_branch_that_the_user_checked_out_in_a_worktree_stays() {
    let fx = repository("files");
    take_turns(&fx, &["run: git branch work", "git worktree add -q ../tree work"]);
    assert_eq!(fx.ari(&["undo"]).code, 1);
    fx.plain("cd ../tree; git rev-parse HEAD; git diff --cached --quiet").ok();
}

#[test]
fn the_users_commit_in_another_worktree_holds_nothing_back() {
    let fx = repository("files");
    fx.plain("git worktree add -q ../tree other").ok();
    take_turns(&fx, &[&format!("run: {COMMIT}"), "cd ../tree; echo user >a; git commit -qam user"]);
    fx.ari(&["undo"]).ok();
    let subjects =
        "git fsck >&2; git log --format=%s main; git log --format=%s other; git status -s";
    assert_eq!(fx.plain(subjects).ok().stdout, "one\nuser\none\n");
}

#[test]
fn a_new_worktree_goes_whole() {
    let fx = prepared("git init -q; git commit -qm one --allow-empty");
    // Git 2.39 writes these in this order.
    let by_hand =
        "mkdir -p .git/worktrees/v; cd .git/worktrees/v; echo $HOME/project/v/.git >gitdir
        git rev-parse main >../head; cp ../head HEAD; rm ../head";
    for script in ["git worktree add -q w", by_hand] {
        fx.confined(script).ok();
        let undone = fx.ari(&["undo"]).ok();
        assert!(!undone.stdout.contains("kept"), "{undone:?}");
        fx.plain("test ! -e .git/worktrees; git fsck").ok();
    }
}
