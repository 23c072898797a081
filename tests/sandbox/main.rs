//! `run` and its wall, through the real binary on the real kernel.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod cache_links;
mod cleanup;
mod commands;
mod debuggers;
mod devices;
mod ecosystems;
mod files;
mod filter;
mod groups;
mod home;
mod hosts_paths;
mod keeper;
mod keys_in_memory;
mod lifecycle;
mod limits;
mod private_folders;
mod processes;
mod profiles;
mod prompts;
mod real_writes;
mod resolver;
mod signals;
mod surroundings;
mod system_calls;
mod toolchains;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use support::{Finished, Fixture, finish, finished, read, write};

const PYTHON: &str = "/usr/bin/python3";

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn write_program(path: impl AsRef<Path>, content: &str) -> PathBuf {
    let path = write(path, content);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

/// Writes `~/profile.toml`, and returns its path.
fn profile(fx: &Fixture, content: &str) -> String {
    text(&write(fx.home.join("profile.toml"), content)).to_owned()
}

/// Exit 125, with a message that holds `cause`.
#[track_caller]
fn assert_run_refused(done: &Finished, cause: &str) {
    assert!(done.code == 125 && done.stderr.contains(cause), "expected {cause:?}: {done:#?}");
    assert_eq!(done.stdout, "");
}

/// Runs a script with `--report`.
fn reported(fx: &Fixture, flags: &[&str], script: &str) -> (Finished, Value) {
    let path = fx.outside.join("report.json");
    let done = fx.confined_with(&[&["--report", text(&path)], flags].concat(), script);
    assert!(path.exists(), "{done:#?}");
    (done, serde_json::from_str(&read(path)).unwrap())
}

/// Python statements, each of which gives `ok` or an errno's name.
struct Attempts<'a>(&'a Fixture, Vec<String>);

fn attempts(fx: &Fixture, statements: impl IntoIterator<Item = impl ToString>) -> Attempts<'_> {
    Attempts(fx, statements.into_iter().map(|statement| statement.to_string()).collect())
}

impl Attempts<'_> {
    #[track_caller]
    fn run(&self, mut python: Command) -> Vec<String> {
        let done = finish(python.args(["-c", include_str!("attempt.py")]).args(&self.1)).ok();
        let outcomes: Vec<String> = done.stdout.lines().map(Into::into).collect();
        assert_eq!(outcomes.len(), self.1.len(), "{done:#?}");
        outcomes
    }

    #[track_caller]
    fn plain(&self) -> Vec<String> {
        self.run(self.0.command(PYTHON))
    }

    #[track_caller]
    fn confined(&self, flags: &[&str]) -> Vec<String> {
        self.run(self.0.ari_command(&[&["run"], flags, &["--", PYTHON]].concat()))
    }

    #[track_caller]
    fn each_is(&self, outcomes: Vec<String>, expected: &[&str]) -> &Self {
        let mut wrong: Vec<_> = self.1.iter().zip(outcomes).collect();
        wrong.retain(|(_, outcome)| !expected.contains(&outcome.as_str()));
        assert!(wrong.is_empty(), "expected {expected:?}: {wrong:#?}");
        self
    }

    #[track_caller]
    fn fail_inside(&self, flags: &[&str], errnos: &[&str]) -> &Self {
        self.each_is(self.confined(flags), errnos)
    }

    #[track_caller]
    fn work_inside(&self, flags: &[&str]) -> &Self {
        self.each_is(self.confined(flags), &["ok"])
    }

    /// The control.
    #[track_caller]
    fn work_outside(&self) -> &Self {
        self.each_is(self.plain(), &["ok"])
    }
}

/// A program that has printed `ready`. It is killed if the test fails.
struct Live {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Live {
    #[track_caller]
    fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut live = Self { child, stdout };
        let first = live.line();
        if first != "ready\n" {
            panic!("printed {first:?}, then {:#?}", live.finish());
        }
        live
    }

    /// A run that lasts until its stdin is closed.
    #[track_caller]
    fn idle(fx: &Fixture, flags: &[&str]) -> Self {
        Self::start(&mut fx.confined_command(flags, "echo ready; exec cat"))
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line
    }

    fn say(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Closes stdin first.
    fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        self.wait()
    }

    fn wait(mut self) -> Finished {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        self.stdout.read_to_end(&mut stdout).unwrap();
        self.child.stderr.take().unwrap().read_to_end(&mut stderr).unwrap();
        finished(std::process::Output { status: self.child.wait().unwrap(), stdout, stderr })
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
