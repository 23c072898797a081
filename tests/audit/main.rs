//! The audit chain, through the real binary.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod ari_files;
mod checkpoint;
mod export;
mod list;
mod record;
mod retention;
mod runs;
mod tampering;
mod writing;

use std::path::PathBuf;

use ari_supervise::audit::{Chain, Event};
use ari_supervise::base::state::State;
use ari_supervise::screen::Trust;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use support::{Finished, Fixture};

fn chain(fx: &Fixture) -> Chain {
    Chain::open(&State::open_at(&fx.state()).unwrap()).unwrap()
}

fn event(details: Value) -> Event {
    Event::new("test", "tester", Trust::Operator, details)
}

fn append(fx: &Fixture, numbers: std::ops::Range<u64>) {
    chain(fx).append(&numbers.map(|n| event(json!({ "n": n }))).collect::<Vec<_>>()).unwrap();
}

fn with_events(count: u64) -> Fixture {
    let fx = Fixture::new();
    append(&fx, 0..count);
    fx
}

fn segment(fx: &Fixture) -> PathBuf {
    fx.state().join("audit/0000000000000000.jsonl")
}

fn stored_lines(fx: &Fixture) -> Vec<String> {
    support::read(segment(fx)).split_inclusive('\n').map(String::from).collect()
}

fn listed(fx: &Fixture, flags: &[&str]) -> Vec<Value> {
    serde_json::from_value(fx.ari(&[&["audit", "list", "--json"], flags].concat()).ok().json())
        .unwrap()
}

fn verify(fx: &Fixture, arguments: &[&str]) -> Finished {
    fx.ari(&[&["audit", "verify", "--json"], arguments].concat())
}

#[track_caller]
fn assert_valid(verified: Finished, events: u64) -> Value {
    let verdict = verified.ok().json();
    assert_eq!(
        (&verdict["valid"], &verdict["events"]),
        (&json!(true), &json!(events)),
        "{verdict}"
    );
    verdict
}

#[track_caller]
fn assert_broken(verified: Finished, index: u64, reason: &str) {
    assert_eq!(verified.code, 1, "{verified:#?}");
    let verdict = verified.json();
    assert_eq!(
        (&verdict["valid"], &verdict["brokenAt"]),
        (&json!(false), &json!(index)),
        "{verdict}"
    );
    assert!(verdict["details"].as_str().unwrap().contains(reason), "{verdict}");
}

/// Gives every line the hashes that its content calls for.
fn rehash(lines: &mut [String]) {
    let mut previous = "0".repeat(64);
    for line in lines {
        let fields = &line[..line.rfind(r#","previousHash""#).unwrap()];
        let fields = format!(r#"{fields},"previousHash":"{previous}""#);
        previous = hex::encode(Sha256::digest(format!("{fields}}}")));
        *line = format!("{fields},\"hash\":\"{previous}\"}}\n");
    }
}
