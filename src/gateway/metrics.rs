//! Counts, in Prometheus's text format. Every label is ours or the operator's, so their number is bounded.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use super::Gateway;
use super::chain_health::Health;
use crate::base::denial::Guarantee;

const BUCKETS: [f64; 10] = [0.001, 0.005, 0.01, 0.05, 0.25, 1.0, 5.0, 30.0, 300.0, f64::INFINITY];

#[derive(Default)]
pub struct Metrics {
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    /// By route and status.
    requests: BTreeMap<(&'static str, u16), u64>,
    /// By route: the count in each bucket alone, and the sum.
    durations: BTreeMap<&'static str, ([u64; BUCKETS.len()], f64)>,
    refusals: BTreeMap<&'static str, u64>,
}

impl Metrics {
    pub fn answered(&self, route: &'static str, status: u16, took: Duration) {
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        *counts.requests.entry((route, status)).or_default() += 1;
        let (buckets, sum) = counts.durations.entry(route).or_default();
        buckets[BUCKETS.partition_point(|bound| *bound < took.as_secs_f64())] += 1;
        *sum += took.as_secs_f64();
    }

    /// Gives how many there have been.
    pub fn refused(&self, code: &'static str) -> u64 {
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        *counts.refusals.entry(code).and_modify(|count| *count += 1).or_insert(1)
    }
}

pub fn render(gateway: &Gateway, waiting: usize, chain: Health, out: &mut String) -> fmt::Result {
    let heading = |out: &mut String, name: &str, kind: &str, help: &str| {
        writeln!(out, "# HELP ari_{name} {help}\n# TYPE ari_{name} {kind}")
    };
    let gauges = [
        ("uptime_seconds", "Time since the start.", gateway.started.elapsed().as_secs()),
        ("connections", "Open connections.", gateway.connections.count() as u64),
        ("sandboxes", "Tools and adapters that are running.", gateway.launcher.running() as u64),
        ("approvals_waiting", "Calls that wait for a person.", waiting as u64),
        ("kill_switch", "1 while the kill switch is on.", gateway.gate.kill_switch.is_on().into()),
        ("audit_valid", "1 if the whole chain verified.", chain.valid.into()),
        ("audit_events", "Events that verified.", chain.events),
        (
            "audit_verified_timestamp_seconds",
            "When the chain was last checked.",
            chain.verified_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        ),
    ];
    for (name, help, value) in gauges {
        heading(out, name, "gauge", help)?;
        writeln!(out, "ari_{name} {value}")?;
    }
    let totals = gateway.gate.totals.counts();
    heading(out, "model_tokens_total", "counter", "Tokens that agent steps and tools used.")?;
    for (kind, count) in [("input", totals.tokens.input), ("output", totals.tokens.output)] {
        writeln!(out, "ari_model_tokens_total{{kind=\"{kind}\"}} {count}")?;
    }
    heading(out, "model_cost_usd_total", "counter", "Their cost, for models with a price.")?;
    writeln!(out, "ari_model_cost_usd_total {}", totals.cost_usd)?;
    heading(out, "denials_total", "counter", "What sandboxes denied to tools.")?;
    for guarantee in <Guarantee as clap::ValueEnum>::value_variants() {
        let count = totals.denials.get(&guarantee.to_string()).unwrap_or(&0);
        writeln!(out, "ari_denials_total{{guarantee=\"{guarantee}\"}} {count}")?;
    }
    heading(out, "tool_calls_total", "counter", "Tools that ran.")?;
    for ((tool, result), count) in &totals.calls {
        writeln!(out, "ari_tool_calls_total{{tool=\"{tool}\",result=\"{result}\"}} {count}")?;
    }
    let counts = gateway.metrics.counts.lock().unwrap_or_else(PoisonError::into_inner);
    heading(out, "requests_total", "counter", "Answered requests.")?;
    for ((route, status), count) in &counts.requests {
        writeln!(out, "ari_requests_total{{route=\"{route}\",status=\"{status}\"}} {count}")?;
    }
    heading(out, "refusals_total", "counter", "Refused and failed requests, by the reply's code.")?;
    for (code, count) in &counts.refusals {
        writeln!(out, "ari_refusals_total{{code=\"{code}\"}} {count}")?;
    }
    heading(out, "request_seconds", "histogram", "Time to answer.")?;
    for (route, (buckets, sum)) in &counts.durations {
        let mut total = 0;
        for (bound, count) in BUCKETS.iter().zip(buckets) {
            total += count;
            let bound = bound.to_string().replace("inf", "+Inf");
            writeln!(
                out,
                "ari_request_seconds_bucket{{route=\"{route}\",le=\"{bound}\"}} {total}"
            )?;
        }
        writeln!(out, "ari_request_seconds_sum{{route=\"{route}\"}} {sum}")?;
        writeln!(out, "ari_request_seconds_count{{route=\"{route}\"}} {total}")?;
    }
    Ok(())
}
