//! Adds COUNT events like those of real runs to the chain in `$ARI_HOME`, for benchmarks.
//! They make up RUNS runs, or one for every four events.

use std::error::Error;
use std::num::NonZeroU64;

use ari_supervise::audit::{self, Chain, Event};
use ari_supervise::base::state::State;
use ari_supervise::screen::Trust;
use serde_json::json;

const BATCH: u64 = 1000;

/// Each run is `length` events: a start, connections and an end.
fn event(number: u64, length: u64) -> Event {
    let run = format!("{:012x}", (number / length).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16);
    let (action, details) = match number % length {
        0 => {
            let prompt = format!("fix the failing test number {number}");
            let command = ["codex", "exec", "--model", "small", &prompt].map(Into::into);
            let command = audit::arguments(&command, false);
            let workspace = "/home/user/projects/shop";
            (
                "run_started",
                json!({ "run": run, "command": command, "workspace": workspace, "profile": "codex" }),
            )
        }
        last if last == length - 1 => {
            ("run_ended", json!({ "run": run, "exitCode": 0, "durationMs": number % 90_000 }))
        }
        odd if odd % 2 == 1 => {
            ("network_allowed", json!({ "run": run, "host": "api.example.com", "port": 443 }))
        }
        _ => {
            ("network_denied", json!({ "run": run, "host": "telemetry.example.net", "port": 443 }))
        }
    };
    Event::new(action, "operator", Trust::Operator, details)
}

fn main() -> Result<(), Box<dyn Error>> {
    let usage = "usage: ARI_HOME=SCRATCH_FOLDER fill_audit_chain COUNT [RUNS]";
    let count: u64 = std::env::args().nth(1).and_then(|count| count.parse().ok()).ok_or(usage)?;
    let runs = std::env::args().nth(2).map(|runs| runs.parse::<NonZeroU64>()).transpose()?;
    let event = |number| event(number, runs.map_or(4, |runs| count / runs).max(4));
    // Made-up events must never reach the chain in the default place.
    let folder = std::env::var_os("ARI_HOME").filter(|folder| !folder.is_empty()).ok_or(usage)?;
    let chain = Chain::open(&State::open_at(folder.as_ref())?)?;
    for start in (0..count).step_by(BATCH as usize) {
        chain.append_unsynced(&(start..count.min(start + BATCH)).map(event).collect::<Vec<_>>())?;
    }
    Ok(chain.append(&[])?)
}
