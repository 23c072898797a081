//! The `undo` guarantee, `diff` and `undo`, through the real binary.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod crash;
mod databases;
mod dependencies;
mod diff;
mod full_disk;
mod git;
mod host_writes;
mod interleaved;
mod later_changes;
mod live;
mod log;
mod power_cut;
mod random;
mod rebuildable;
mod restore;
mod retention;
mod small_files;
mod store;
mod turns;

use std::collections::BTreeSet;

use support::{Finished, Fixture, finish};

const CALLS: &str = include_str!("calls.py");

fn calls(fx: &Fixture, arguments: &[&str]) -> String {
    finish(fx.command("/usr/bin/python3").args(["-ISc", CALLS]).args(arguments)).ok().stdout
}

fn confined_calls(fx: &Fixture, arguments: &[&str]) -> String {
    fx.ari(&[&["run", "--", "/usr/bin/python3", "-ISc", CALLS], arguments].concat()).ok().stdout
}

/// Every name in the workspace with its type, mode, owner, time, attributes, bytes and links.
fn picture(fx: &Fixture) -> String {
    calls(fx, &["picture"])
}

#[track_caller]
fn assert_same_lines(expected: &str, actual: &str, context: &str) {
    let (expected, actual): (BTreeSet<_>, BTreeSet<_>) =
        (expected.lines().collect(), actual.lines().collect());
    let missing: Vec<_> = expected.difference(&actual).take(12).collect();
    let extra: Vec<_> = actual.difference(&expected).take(12).collect();
    assert!(expected == actual, "{context}\nmissing: {missing:#?}\nextra: {extra:#?}");
}

/// Runs a script in the sandbox, then checks that `undo` gives back the very same workspace.
#[track_caller]
fn assert_undone(fx: &Fixture, script: &str) -> Finished {
    let start = picture(fx);
    fx.confined(script).ok();
    assert_ne!(picture(fx), start, "the script changed nothing");
    let undone = fx.ari(&["undo", "--json"]).ok();
    assert_same_lines(&start, &picture(fx), &undone.stdout);
    undone
}

fn prepared(script: &str) -> Fixture {
    let fx = Fixture::new();
    fx.plain(script).ok();
    fx
}

fn last_run(fx: &Fixture) -> String {
    fx.ari(&["diff", "--json"]).ok().json()["run"].as_str().unwrap().to_owned()
}

/// `change path` for each entry of `diff`, git's own files aside.
fn changes(fx: &Fixture) -> Vec<String> {
    let report = fx.ari(&["diff", "--json"]).ok().json();
    let items = report["changes"].as_array().unwrap().iter().filter(|item| item["git"] == false);
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    items.map(|item| format!("{} {}", text(&item["change"]), text(&item["path"]))).collect()
}

/// Lets the fixture remove folders that a test locked.
fn unlock(fx: &Fixture) {
    fx.plain("chmod -R u+rwX .").ok();
}
