//! The operator's page: its routes through real sockets, and the page itself in headless browsers.
#![cfg(target_os = "linux")]

mod approvals;
mod audit;
mod browser;
#[allow(dead_code)]
#[path = "../gateway/client.rs"]
mod client;
mod firefox;
mod hostile_text;
#[path = "../support/mock_model.rs"]
mod mock_model;
mod operator;
mod other_ports;
mod pages;
mod routes;
mod run;
mod runs;
mod sign_in;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/tmux.rs"]
mod tmux;
mod usage;

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use ari_supervise::audit::{Chain, Event};
use ari_supervise::base::state::State;
use ari_supervise::screen::Trust;
use serde_json::Value;

use client::Server;
use support::{Fixture, wait_until};

const CONFIG: &str = "[gateway]\nui = true\napproval_timeout = '10m'\n";

/// A `run` that goes on until it is killed or dropped.
struct Background(Child);

impl Background {
    fn start(fx: &Fixture, flags: &[&str], script: &str) -> Self {
        let mut command = fx.confined_command(flags, &format!("{script}; exec sleep 900"));
        Self(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// Waits for the script to print a line.
    fn line(&mut self) -> String {
        BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The variables that give a program the clock in the file that [`set_clock`] writes.
fn own_clock(fx: &Fixture) -> Option<Vec<(&'static str, String)>> {
    let library = fx.plain("ls /usr/lib/*/faketime/libfaketimeMT.so.1").stdout.trim().to_owned();
    if library.is_empty() {
        support::skip("libfaketime is not installed");
        return None;
    }
    let file = set_clock(fx, 0).to_str()?.to_owned();
    let switches = ["FAKETIME_NO_CACHE", "DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"];
    let mut variables = Vec::from(switches.map(|name| (name, "1".to_owned())));
    variables.extend([("LD_PRELOAD", library), ("FAKETIME_TIMESTAMP_FILE", file)]);
    Some(variables)
}

/// In seconds ahead of the real one.
fn set_clock(fx: &Fixture, ahead: u64) -> std::path::PathBuf {
    let file = fx.outside.join("clock");
    std::fs::rename(support::write(fx.outside.join("draft"), format!("+{ahead}")), &file).unwrap();
    file
}

/// Events that it would take too long to cause.
fn record(fx: &Fixture, events: Vec<(&str, Value)>) {
    let event = |(action, details)| Event::new(action, "supervisor", Trust::System, details);
    let chain = Chain::open(&State::open_at(&fx.state()).unwrap()).unwrap();
    chain.append(&Vec::from_iter(events.into_iter().map(event))).unwrap();
}

/// Runs `script`, and opens that run in a new browser.
fn page_of_run(server: &Server, script: &str) -> (browser::Browser, String) {
    server.fx.confined(script).ok();
    let id = id_of(&newest_run(server, |run| run["status"] == "completed")).to_owned();
    let mut page = browser::Browser::signed_in(server);
    page.go(&format!("#/runs/{id}"));
    page.wait_for("h1", &id);
    (page, id)
}

/// The newest run, once it passes `check`.
#[track_caller]
fn newest_run(server: &Server, check: impl Fn(&Value) -> bool) -> Value {
    let mut run = Value::Null;
    wait_until("the run is listed", || {
        run = server.operator.get("/ui/runs").ok()[0].clone();
        check(&run)
    });
    run
}

fn id_of(run: &Value) -> &str {
    run["requestId"].as_str().unwrap()
}
