//! Undo journals.

use std::process::Stdio;

use crate::support::wait_until;
use crate::{Released, assert_holds};

const PROJECT: &str =
    "git init -q; mkdir lib; echo a >lib/a; echo b >b; echo c >c; ln c c2; ln -s b link
    seq 100000 >large; seq 200000 >larger; git add -A; git commit -qm start";
const CHANGES: &str = "mv lib src; echo more >>b; chmod 600 c; rm link large; echo x >>larger
    mkdir -p new/deep; echo n >new/deep/n; git add -A; git commit -qm work";
const TREE: &str = "find . -name .git -prune -o -printf '%p %y %m %n %l\\n' | sort
    find . -name .git -prune -o -type f -print | sort | xargs cksum
    git rev-parse HEAD; git status --porcelain";

#[test]
fn a_journal_shows_the_same_changes_and_is_undone() {
    let Some(old) = Released::new() else { return };
    let start = old.fx.plain(&format!("{PROJECT}; {TREE}")).ok().stdout;
    old.confined(CHANGES).ok();
    assert_ne!(old.fx.plain(TREE).ok().stdout, start);

    let diff = ["diff", "--patch", "--json"];
    assert_holds(&old.fx.ari(&diff).ok().json()["changes"], &old.ari(&diff).ok().json()["changes"]);
    old.fx.ari(&["undo"]).ok();
    assert_eq!(old.fx.plain(TREE).ok().stdout, start);
    old.fx.plain("git fsck --no-dangling").ok();
}

#[test]
fn an_undo_is_reversed() {
    let Some(old) = Released::new() else { return };
    old.fx.plain(PROJECT).ok();
    old.confined(CHANGES).ok();
    let changed = old.fx.plain(TREE).ok().stdout;
    let undone = old.ari(&["undo", "--json"]).ok().json();
    old.fx.ari(&["undo", undone["undo"].as_str().unwrap()]).ok();
    assert_eq!(old.fx.plain(TREE).ok().stdout, changed);
}

#[test]
fn a_journal_that_a_kill_left_open_is_undone() {
    let Some(old) = Released::new() else { return };
    old.fx.plain("echo thesis >thesis; seq 100000 >large").ok();
    let mut run = old.command(&["run", "--", "sh", "-c", "rm large thesis; exec sleep 600"]);
    let mut run = run.stderr(Stdio::null()).spawn().unwrap();
    wait_until("the files are gone", || !old.fx.workspace.join("thesis").exists());
    run.kill().and_then(|()| run.wait()).unwrap();
    wait_until("the run has ended", || old.ari(&["ps", "--json"]).json()[0].is_null());
    old.fx.ari(&["undo"]).ok();
    old.fx.plain("grep -qx thesis thesis; seq 100000 | cmp - large").ok();
}

#[test]
fn a_pruned_journal_is_still_known_as_pruned() {
    let Some(old) = Released::new() else { return };
    old.fx.plain("mkdir -m 700 ~/.ari; printf '[undo]\\nkeep_runs = 1' >~/.ari/config.toml").ok();
    old.confined("echo >one").ok();
    old.confined("echo >two").ok();
    let refused = old.fx.ari(&["undo", &old.runs()[0]]);
    assert!(refused.code == 2 && refused.stderr.contains("pruned"), "{refused:#?}");
}
