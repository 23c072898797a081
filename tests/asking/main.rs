//! Questions, saved answers, `.ari.toml`, the machine's policy, and what explains a failure.
#![cfg(target_os = "linux")]

#[path = "../support/mock_model.rs"]
mod mock_model;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/tmux.rs"]
mod tmux;

mod added;
mod explaining;
mod files;
mod machine;
mod network;
mod project;
mod saved;
mod terminal;

use std::process::{Child, Stdio};

use serde_json::Value;
use support::{Finished, Fixture, finished, wait_until};

/// A run in the background. The timeout only ends a hung test.
struct Live(Option<Child>);

impl Live {
    fn start(fx: &Fixture, flags: &[&str], script: &str) -> Self {
        let mut command = fx.confined_command(&[flags, &["--timeout", "100s"]].concat(), script);
        Self(Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    fn asking(fx: &Fixture, script: &str) -> Self {
        Self::start(fx, &["--ask"], script)
    }

    fn finish(mut self) -> Finished {
        finished(self.0.take().unwrap().wait_with_output().unwrap())
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| _ = child.kill().and_then(|()| child.wait()));
    }
}

/// For a script: waits until the test makes the file `go`.
const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.02; done";

fn waiting(fx: &Fixture) -> Vec<Value> {
    fx.ari(&["approvals", "--json"]).ok().json().as_array().unwrap().clone()
}

#[track_caller]
fn next_question(fx: &Fixture) -> Value {
    let mut all = Vec::new();
    wait_until("a question waits", || {
        all = waiting(fx);
        !all.is_empty()
    });
    all.swap_remove(0)
}

/// Answers the next question, and gives it.
#[track_caller]
fn answer(fx: &Fixture, answer: &str) -> Value {
    let asked = next_question(fx);
    let id = asked["id"].as_str().unwrap();
    match answer {
        "no" => fx.ari(&["deny", id]).ok(),
        yes => fx.ari(&["approve", id, "--answer", yes]).ok(),
    };
    asked["question"].clone()
}

/// The details of each event with this action.
fn events(fx: &Fixture, action: &str) -> Vec<Value> {
    let text = fx.plain("cat ~/.ari/audit/*.jsonl").ok().stdout;
    let all = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|event| event["action"] == action).map(|event| event["details"].clone()).collect()
}

#[track_caller]
fn wait_for_file(fx: &Fixture, name: &str) {
    wait_until(&format!("{name} exists"), || fx.workspace.join(name).exists());
}
