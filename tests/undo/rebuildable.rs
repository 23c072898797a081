//! Which folders go unkept.

use std::process::Stdio;

use serde_json::json;

use crate::support::{Fixture, wait_until, write};
use crate::{assert_undone, changes, last_run, prepared};

const TAG: &str = "echo 'Signature: 8a477f597d28d172789f06886806bc55'";

fn project(more: &str) -> Fixture {
    prepared(&format!(
        "git init -q; printf 'target/\\nnode_modules\\ncache/\\n' >.gitignore; echo {{}} >package.json
        mkdir -p target/debug node_modules/p src/target cache .venv; {TAG} >target/CACHEDIR.TAG
        touch .venv/pyvenv.cfg; echo '*' >.venv/.gitignore; git add -A; git commit -qm one
        for folder in target/debug node_modules/p src/target cache .venv; do echo old >$folder/f; done
        {more}"
    ))
}

#[test]
fn proven_folders_are_listed_as_not_kept() {
    let fx = project("");
    // The proof goes first, which must make no difference.
    fx.confined("rm package.json .gitignore .git/index; rm -r target node_modules .venv").ok();
    let report = fx.ari(&["diff", "--json"]).ok().json();
    assert_eq!(report["notKept"], json!(["target"]));
    assert!(fx.ari(&["undo"]).ok().stdout.contains("not kept target/  (4 paths changed;"));
    fx.plain("test -e package.json; test ! -e target; test -e node_modules/p/f; test -e .venv/f")
        .ok();
}

#[test]
fn a_name_alone_proves_nothing() {
    assert_undone(&project(""), "rm -r src/target cache");
}

#[test]
fn installed_code_is_kept_whatever_marks_it() {
    let marked = format!(
        "mkdir -p cache/py3 node_modules/.cache .venv/x __pycache__; touch cache/py3/pyvenv.cfg
        echo __pycache__ >>.gitignore
        for folder in .venv .venv/x cache node_modules node_modules/.cache __pycache__; do {TAG} >$folder/CACHEDIR.TAG; done"
    );
    assert_undone(&project(&marked), "rm -r .venv cache node_modules __pycache__");
}

#[test]
fn a_marker_that_a_run_put_in_the_users_folder_never_counts() {
    let mark =
        |folder: &str| format!("{TAG} >{folder}/CACHEDIR.TAG; echo '*' >{folder}/.gitignore");
    for (first, between) in [
        (mark("notes"), ""),
        ("touch notes/pyvenv.cfg; echo '*' >notes/.gitignore".into(), ""),
        (format!("mkdir new; {}; mv notes/draft new; rmdir notes; mv new notes", mark("new")), ""),
        (format!("mkdir new; {}; mv notes/draft new", mark("new")), "rmdir notes; mv new notes"),
        (format!("mv notes old; {}", mark("old")), "cp -a old notes"),
        ("echo '*' >notes/.gitignore; mv target/CACHEDIR.TAG notes".into(), ""),
    ] {
        let fx = project("mkdir notes; echo text >notes/draft");
        write(fx.state().join("config.toml"), "[undo]\nkeep_runs = 1\n");
        fx.confined(&first).ok();
        let planter = last_run(&fx);
        fx.plain(between).ok();
        fx.confined("echo >later").ok();
        assert!(fx.ari(&["diff", &planter]).stderr.contains("pruned"));
        assert_undone(&fx, "rm notes/draft");
    }
}

#[test]
fn nor_does_that_of_a_run_which_is_still_live() {
    let fx = project("");
    let script = format!("{TAG} >cache/CACHEDIR.TAG; touch marked; cat");
    let mut live = fx.confined_command(&[], &script).stdin(Stdio::piped()).spawn().unwrap();
    wait_until("it has marked the folder", || fx.workspace.join("marked").exists());
    fx.confined("rm cache/f").ok();
    drop(live.stdin.take());
    live.wait().unwrap();
    assert_eq!(changes(&fx), ["removed cache/f"]);
}

#[test]
fn build_output_that_an_earlier_run_made_goes_unkept() {
    let fx = project("rm -r target");
    fx.confined(&format!("mkdir target; {TAG} >target/CACHEDIR.TAG")).ok();
    fx.confined("touch target/a target/b target/c; echo >target/a").ok();
    assert_eq!(fx.ari(&["diff", "--json"]).ok().json()["notKeptChanges"], json!({"target": 3}));
}

#[test]
fn git_data_that_is_endless_or_too_deep_proves_nothing() {
    let deep = r#"python3 -c "
index = open('.git/index', 'rb').read()
tree = b'a\0-1 1\n' * 500000
end = index.index(b'TREE')
open('.git/index', 'wb').write(index[:end] + b'TREE' + len(tree).to_bytes(4, 'big') + tree + bytes(20))""#;
    // An index is read without such an extension, also for a secret file's committed content.
    let fx = project(&format!("echo A=1 >.env; git add .env; git commit -qm two; {deep}"));
    assert_eq!(fx.confined("rm -r target; cat .env").ok().stdout, "A=1\n");
    assert_eq!(fx.ari(&["diff", "--json"]).ok().json()["notKept"], json!(["target"]));
    for damage in [
        "truncate -s 100G .git/index",
        "truncate -s 100G .git/info/exclude",
        "rm .gitignore; mkfifo .gitignore",
        "rm .gitignore; ln -s /dev/zero .gitignore",
        "rm .git/index; mkfifo .git/index",
        "rm target/CACHEDIR.TAG; mkfifo target/CACHEDIR.TAG",
    ] {
        let fx = project(&format!("echo A=1 >.env; {damage}"));
        fx.confined("rm target/debug/f").ok();
        assert_eq!(changes(&fx), ["removed target/debug/f"], "{damage}");
    }
}

#[test]
fn a_folder_that_git_tracks_or_does_not_ignore_is_kept() {
    assert_undone(&project("git add -f target/debug/f"), "rm -r target");
    assert_undone(&project("echo '!target/' >>.gitignore"), "rm -r target");
    assert_undone(&project("rm -rf .git"), "rm -r target node_modules .venv");
}

#[test]
fn proof_that_the_run_made_up_counts_for_nothing() {
    assert_undone(&project(""), &format!("{TAG} >tag; mv tag cache/CACHEDIR.TAG; rm -r cache"));
    assert_undone(&project(": >.gitignore"), "echo target >.gitignore; rm -r target");
    assert_undone(&project("git add -f target"), "git rm -qr --cached target; rm -r target");
}

#[test]
fn the_users_files_are_not_lost_by_way_of_such_a_folder() {
    let routes = [
        "mv cache target/; rm -r target",
        "mv cache c; mv c target/; rm -r target",
        "mv cache/f target/f; echo new >target/f",
        "ln cache/f target/f; echo new >target/f",
        "echo new >target/linked",
        "rm -r target; mv cache target; rm -r target",
    ];
    for route in routes {
        let fx = project("ln src/target/f target/linked");
        fx.confined(route).ok();
        fx.ari(&["undo"]).ok();
        assert_eq!(fx.plain("cat cache/f src/target/f").stdout, "old\nold\n", "{route}");
    }
}

#[test]
fn a_repository_with_sha_256_names_is_read_too() {
    let fx = project("rm -rf .git; git init -q --object-format=sha256; git add -Af target");
    fx.plain(&format!("{TAG} >cache/CACHEDIR.TAG")).ok();
    fx.confined("rm -r target cache").ok();
    assert_eq!(fx.ari(&["diff", "--json"]).ok().json()["notKept"], json!(["cache"]));
}
