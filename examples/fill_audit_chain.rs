//! Adds COUNT events like those of real runs to the chain in `$ARI_HOME`, for benchmarks.

use std::error::Error;

use ari_supervise::audit::{self, Chain, Event};
use ari_supervise::base::state::State;
use ari_supervise::screen::Trust;
use serde_json::json;

const BATCH: u64 = 1000;

/// Each run is a start, two connections and an end.
fn event(number: u64) -> Event {
    let run = format!("{:012x}", (number / 4).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16);
    let (action, details) = match number % 4 {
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
        1 => ("network_allowed", json!({ "run": run, "host": "api.example.com", "port": 443 })),
        2 => {
            ("network_denied", json!({ "run": run, "host": "telemetry.example.net", "port": 443 }))
        }
        _ => ("run_ended", json!({ "run": run, "exitCode": 0, "durationMs": number % 90_000 })),
    };
    Event::new(action, "operator", Trust::Operator, details)
}

fn main() -> Result<(), Box<dyn Error>> {
    let usage = "usage: ARI_HOME=SCRATCH_FOLDER fill_audit_chain COUNT";
    let count: u64 = std::env::args().nth(1).and_then(|count| count.parse().ok()).ok_or(usage)?;
    // Made-up events must never reach the chain in the default place.
    let folder = std::env::var_os("ARI_HOME").filter(|folder| !folder.is_empty()).ok_or(usage)?;
    let chain = Chain::open(&State::open_at(folder.as_ref())?)?;
    for start in (0..count).step_by(BATCH as usize) {
        chain.append_unsynced(&(start..count.min(start + BATCH)).map(event).collect::<Vec<_>>())?;
    }
    Ok(chain.append(&[])?)
}
