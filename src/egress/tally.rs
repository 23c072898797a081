//! What went out: counted for the summary, and written to the chain by a thread of its own, so
//! that no connection waits for the disk.

use std::collections::{BTreeMap, HashSet};
use std::error::Error;
use std::ops::ControlFlow;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, OnceLock};

use serde::Serialize;
use serde_json::{Value, json};

use super::lock;
use super::model::budget::{BudgetError, Cap};
use super::model::usage::Usage;
use crate::audit::{Chain, Event};
use crate::base::denial::{Denial, Guarantee};
use crate::base::run_id::RunId;
use crate::base::text::{printable, with_causes};
use crate::policy::models::spend::Dollars;
use crate::policy::network::Target;
use crate::screen::Trust;

/// Further hosts and models are counted under [`OTHERS`].
const MAX_LISTED: usize = 500;
const OTHERS: &str = "(others)";
const QUEUE: usize = 1024;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// Connections made, by `host:port`.
    pub hosts: BTreeMap<String, u64>,
    /// Connections, lookups and calls that were refused.
    pub refused: u64,
    pub tokens: Usage,
    /// Of the models that have a price.
    pub cost_usd: f64,
    /// Calls that `cost_usd` leaves out.
    pub unpriced_calls: u64,
    /// Calls whose tokens or cost the reply did not give in full.
    pub estimated_calls: u64,
    pub models: BTreeMap<String, ModelTotal>,
    pub cap_hit: Option<Cap>,
    /// Tool results that looked like a prompt injection.
    pub injections: u64,
    /// The first record or count that could not be written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Summary {
    /// For the closing summary: tokens and cost, and what the totals leave out.
    pub fn spending(&self) -> Option<String> {
        let calls = |count: u64| format!("{count} model call{}", if count == 1 { "" } else { "s" });
        let all: u64 = self.models.values().map(|model| model.calls).sum();
        if self.tokens.total == 0 && self.cost_usd == 0.0 && self.unpriced_calls == 0 {
            return None;
        }
        let Usage { total, input, output, .. } = self.tokens;
        let mut line = format!("{}: {total} tokens ({input} in, {output} out)", calls(all));
        if self.models.values().any(|model| model.cost_usd.is_some()) {
            let least = if self.unpriced_calls > 0 { "at least " } else { "" };
            line += &format!(", {least}{}", Dollars::new(self.cost_usd));
        }
        if self.estimated_calls > 0 {
            line += &format!("; {} estimated", self.estimated_calls);
        }
        let mut unpriced = self.models.iter().filter(|(_, model)| model.unpriced_calls > 0);
        if let Some((name, _)) = unpriced.next() {
            let others = if unpriced.next().is_some() { " and others" } else { "" };
            let name = printable(name);
            line += &format!("; no price for {name}{others}: see [prices] in config.toml");
        }
        Some(line)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelTotal {
    pub calls: u64,
    /// Calls whose reply gave no full count.
    pub estimated_calls: u64,
    pub unpriced_calls: u64,
    pub tokens: Usage,
    pub cost_usd: Option<f64>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelCall {
    pub provider: String,
    pub model: String,
    pub request_bytes: usize,
    pub status: Option<u16>,
    #[serde(rename = "tokens")]
    pub usage: Usage,
    pub estimated: bool,
    pub cost_usd: Option<f64>,
}

pub type OnDenial = Arc<dyn Fn(Denial) + Send + Sync>;

pub enum Entry {
    Event(Event),
    Denial(Denial),
    End,
}

pub struct Tally {
    run: RunId,
    chain: Arc<Chain>,
    on_denial: OnDenial,
    summary: Mutex<Summary>,
    /// The denials that are in the chain. Repeats are only counted.
    recorded: Mutex<HashSet<Denial>>,
    /// Each credential that is in the chain, with a host that got it.
    used: Mutex<HashSet<(String, Target)>>,
    /// Entries are written at once until [`Tally::open_queue`].
    queue: OnceLock<SyncSender<Entry>>,
}

impl Tally {
    pub fn new(run: RunId, chain: Arc<Chain>, on_denial: OnDenial) -> Self {
        Self {
            run,
            chain,
            on_denial,
            summary: Mutex::default(),
            recorded: Mutex::default(),
            used: Mutex::default(),
            queue: Default::default(),
        }
    }

    pub fn summary(&self) -> Summary {
        lock(&self.summary).clone()
    }

    pub fn connected(&self, target: &Target) {
        let mut summary = lock(&self.summary);
        let name = listed(&summary.hosts, target.to_string());
        let count = summary.hosts.entry(name).or_default();
        *count += 1;
        if *count == 1 {
            drop(summary);
            self.event("network_connect", json!({"target": target.to_string()}));
        }
    }

    pub fn credential_used(&self, name: &str, target: &Target) {
        let mut used = lock(&self.used);
        if used.len() < MAX_LISTED && used.insert((name.into(), target.clone())) {
            self.event("credential_used", json!({"name": name, "target": target.to_string()}));
        }
    }

    pub fn deny(&self, denial: Denial) {
        lock(&self.summary).refused += 1;
        let mut recorded = lock(&self.recorded);
        if recorded.len() < MAX_LISTED && recorded.insert(denial.clone()) {
            self.event("network_denied", json!(denial));
        }
        drop(recorded);
        self.send(Entry::Denial(denial));
    }

    pub fn model_call(&self, call: ModelCall) {
        let mut summary = lock(&self.summary);
        summary.tokens.add(call.usage);
        summary.cost_usd += call.cost_usd.unwrap_or(0.0);
        summary.unpriced_calls += u64::from(call.cost_usd.is_none());
        summary.estimated_calls += u64::from(call.estimated);
        let name = listed(&summary.models, format!("{}/{}", call.provider, call.model));
        let total = summary.models.entry(name).or_default();
        total.calls += 1;
        total.estimated_calls += u64::from(call.estimated);
        total.tokens.add(call.usage);
        total.unpriced_calls += u64::from(call.cost_usd.is_none());
        // A refused call costs nothing, which must not make a model look priced.
        if let Some(cost) = call.cost_usd.filter(|cost| *cost > 0.0 || call.usage.total > 0) {
            *total.cost_usd.get_or_insert(0.0) += cost;
        }
        drop(summary);
        self.event("model_call", json!(call));
    }

    pub fn over_budget(&self, provider: &str, error: &BudgetError) {
        if let BudgetError::Ledger(error) = error {
            return self.failed(error);
        }
        if let Some(cap) = error.cap() {
            lock(&self.summary).cap_hit = Some(cap);
        }
        self.deny(Denial::new(Guarantee::Limits, "call", provider, error.to_string()));
    }

    pub fn flagged(&self, details: Value, is_injection: bool) {
        lock(&self.summary).injections += u64::from(is_injection);
        self.event("tool_result_flagged", details);
    }

    pub fn failed(&self, error: &dyn Error) {
        lock(&self.summary).error.get_or_insert_with(|| with_causes(error));
    }

    pub fn event(&self, action: &str, mut details: Value) {
        details["run"] = self.run.as_str().into();
        self.send(Entry::Event(Event::new(action, "supervisor", Trust::System, details)));
    }

    pub fn send(&self, entry: Entry) {
        match self.queue.get() {
            // After the end there is no reader, and nothing left to record.
            Some(queue) => drop(queue.send(entry)),
            None => _ = self.write([entry]),
        }
    }

    pub fn open_queue(&self) -> Receiver<Entry> {
        let (sender, receiver) = sync_channel(QUEUE);
        self.queue.get_or_init(|| sender);
        receiver
    }

    pub fn write_until_end(&self, queue: &Receiver<Entry>) {
        while let Ok(first) = queue.recv()
            && self.write([first].into_iter().chain(queue.try_iter().take(QUEUE))).is_continue()
        {
        }
    }

    fn write(&self, entries: impl IntoIterator<Item = Entry>) -> ControlFlow<()> {
        let (mut events, mut flow) = (Vec::new(), ControlFlow::Continue(()));
        for entry in entries {
            match entry {
                Entry::Event(event) => events.push(event),
                Entry::Denial(denial) => (self.on_denial)(denial),
                Entry::End => flow = ControlFlow::Break(()),
            }
        }
        if !events.is_empty()
            && let Err(error) = self.chain.append(&events)
        {
            self.failed(&error);
        }
        flow
    }
}

fn listed<T>(list: &BTreeMap<String, T>, name: String) -> String {
    if list.len() < MAX_LISTED || list.contains_key(&name) { name } else { OTHERS.to_owned() }
}
