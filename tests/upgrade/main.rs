//! What users stored opens whole: a build of the released commit writes it, and this one reads it.
#![cfg(target_os = "linux")]

#[path = "../support/mock_model.rs"]
mod mock_model;
#[path = "../support/mod.rs"]
mod support;

mod gateway;
mod journal;
mod runs;

use std::path::PathBuf;
use std::process::Command;

use support::{Finished, Fixture, finish, installed};

/// The released binary, from scripts/build-released.sh.
struct Released {
    fx: Fixture,
    binary: PathBuf,
}

impl Released {
    fn new() -> Option<Self> {
        Some(Self { binary: installed("ari-supervise-b8fddb1")?, fx: Fixture::new() })
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.fx.command(&self.binary);
        command.args(arguments);
        command
    }

    fn ari(&self, arguments: &[&str]) -> Finished {
        finish(&mut self.command(arguments))
    }

    fn confined(&self, script: &str) -> Finished {
        self.ari(&["run", "--", "sh", "-ec", script])
    }

    /// The ids of its runs, oldest first.
    fn runs(&self) -> Vec<String> {
        let listed = self.ari(&["ps", "--all", "--json"]).ok().json();
        let runs = listed.as_array().unwrap().iter();
        let mut ids: Vec<_> = runs.map(|run| run["run"].as_str().unwrap().to_owned()).collect();
        ids.sort();
        ids
    }
}

/// A later release may add fields, but keeps each one that was there.
#[track_caller]
fn assert_holds(new: &serde_json::Value, old: &serde_json::Value) {
    use serde_json::Value::{Array, Object};
    match (new, old) {
        (Object(_), Object(fields)) => {
            fields.iter().for_each(|(name, field)| assert_holds(&new[name], field));
        }
        (Array(ours), Array(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).for_each(|(new, old)| assert_holds(new, old));
        }
        _ => assert_eq!(new, old),
    }
}
