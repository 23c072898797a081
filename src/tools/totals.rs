//! What this process's tool calls and agent steps have used and been denied, since its start.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Deserialize;

use super::launcher::Ending;
use crate::egress::model::usage::Usage;

#[derive(Default)]
pub struct Totals(Mutex<Counts>);

#[derive(Default)]
pub struct Counts {
    pub tokens: Usage,
    /// Of the models that have a price.
    pub cost_usd: f64,
    /// By guarantee.
    pub denials: BTreeMap<String, u64>,
    /// By tool, and `success`, `failure` or `withheld`.
    pub calls: BTreeMap<(String, &'static str), u64>,
}

impl Totals {
    pub fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add_model_call(&self, tokens: Usage, cost_usd: Option<f64>) {
        let mut counts = self.counts();
        counts.tokens.add(tokens);
        counts.cost_usd += cost_usd.unwrap_or(0.0);
    }

    pub(super) fn add_run(&self, ending: &Ending) {
        let tokens = Usage::deserialize(&ending.network["tokens"]).unwrap_or_default();
        self.add_model_call(tokens, ending.network["costUsd"].as_f64());
        for denial in &ending.denials {
            *self.counts().denials.entry(denial.guarantee.to_string()).or_default() += 1;
        }
    }

    pub(super) fn add_call(&self, tool: &str, result: &'static str) {
        *self.counts().calls.entry((tool.to_owned(), result)).or_default() += 1;
    }
}
