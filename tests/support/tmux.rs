//! A real terminal with an interactive shell in it, on a tmux server of the test's own.
//!
//! Include it with `#[path = "../support/tmux.rs"] mod tmux;`.

// Each test binary uses its own part of this.
#![allow(dead_code)]

use std::process::Command;

use crate::support::{self, Fixture, finish, wait_until};

pub struct Tmux<'a> {
    fx: &'a Fixture,
}

impl<'a> Tmux<'a> {
    /// In its shell, `$ari` is the binary under test. `None` once the test has been skipped.
    pub fn start(fx: &'a Fixture, variables: &[(&str, &str)]) -> Option<Self> {
        if fx.plain("command -v tmux").code != 0 {
            support::skip("tmux is not installed");
            return None;
        }
        let tmux = Self { fx };
        let mut command = tmux.command(&["new-session", "-d", "-x", "120", "-y", "40"]);
        command.args(["env", "PS1=ready>", "bash", "--norc", "--noprofile"]);
        finish(command.env("ari", support::binary()).envs(variables.iter().copied())).ok();
        tmux.wait_for("ready>");
        Some(tmux)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.fx.command("tmux");
        command.args(["-f", "/dev/null", "-S"]).arg(self.fx.outside.join("tmux")).args(arguments);
        command
    }

    pub fn ask(&self, arguments: &[&str]) -> String {
        finish(&mut self.command(arguments)).ok().stdout
    }

    /// By tmux's name for the key, such as `C-c`.
    pub fn press(&self, key: &str) {
        self.ask(&["send-keys", key]);
    }

    pub fn write(&self, text: &str) {
        self.ask(&["send-keys", "-l", "--", text]);
    }

    pub fn enter(&self, line: &str) {
        self.write(line);
        self.press("Enter");
    }

    pub fn screen(&self) -> String {
        self.ask(&["capture-pane", "-p", "-J", "-S", "-"])
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_until(&format!("the screen shows `{text}`"), || self.screen().contains(text));
    }

    /// Opens the question that waits, and selects an answer such as `2 this run`. A key that comes
    /// too soon, or in one read with another, does not count, so the digit is pressed until it does.
    #[track_caller]
    pub fn select(&self, answer: &str) {
        let is_open = || self.screen().contains("Press a number");
        wait_until("a question waits", || is_open() || self.screen().contains("Ctrl-] to answer"));
        if !is_open() {
            self.press("C-]");
            self.wait_for("Press a number");
        }
        wait_until(&format!("`{answer}` is selected"), || {
            self.press(&answer[..1]);
            std::thread::sleep(std::time::Duration::from_millis(100));
            self.screen().contains(&format!("> {answer}"))
        });
    }

    #[track_caller]
    pub fn answer(&self, answer: &str) {
        self.select(answer);
        self.press("Enter");
        wait_until("the question is closed", || !self.screen().contains("Press a number"));
    }

    /// Until the shell is back and asks for a line.
    #[track_caller]
    pub fn wait_for_prompt(&self) {
        wait_until("the shell is back", || self.screen().trim_end().ends_with("ready>"));
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let screen = finish(&mut self.command(&["capture-pane", "-p", "-J"])).stdout;
            eprintln!("the screen:\n{}", screen.trim_end());
        }
        finish(&mut self.command(&["kill-server"]));
    }
}
