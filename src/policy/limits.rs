//! The `[limits]` table.

use std::num::{NonZeroU32, NonZeroU64};

use serde::Deserialize;

use super::models::spend::{self, Dollars, TokenLimits};
use crate::base::units::{Bytes, Span};

/// A limit that is `None` takes its default when the plan is made.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub timeout: Option<Span>,
    /// From SIGTERM to SIGKILL.
    pub grace: Option<Span>,
    /// For the whole tree.
    pub memory: Option<Bytes>,
    /// Processes and threads in the whole tree.
    pub processes: Option<NonZeroU32>,
    /// Processor time of each process.
    pub cpu: Option<Span>,
    /// Descriptors of each process.
    pub open_files: Option<NonZeroU64>,
    pub file_size: Option<Bytes>,
    #[serde(deserialize_with = "spend::tokens")]
    pub max_tokens: Option<u64>,
    pub max_cost: Option<Dollars>,
    pub runs_per_hour: Option<u64>,
    #[serde(deserialize_with = "spend::tokens")]
    pub tokens_per_day: Option<u64>,
    pub cost_per_day: Option<Dollars>,
}

impl Limits {
    pub fn extend(&mut self, later: Self) {
        *self = Self {
            timeout: later.timeout.or(self.timeout),
            grace: later.grace.or(self.grace),
            memory: later.memory.or(self.memory),
            processes: later.processes.or(self.processes),
            cpu: later.cpu.or(self.cpu),
            open_files: later.open_files.or(self.open_files),
            file_size: later.file_size.or(self.file_size),
            max_tokens: later.max_tokens.or(self.max_tokens),
            max_cost: later.max_cost.or(self.max_cost),
            cost_per_day: later.cost_per_day.or(self.cost_per_day),
            runs_per_hour: later.runs_per_hour.or(self.runs_per_hour),
            tokens_per_day: later.tokens_per_day.or(self.tokens_per_day),
        };
    }

    pub fn tokens(&self) -> TokenLimits {
        let Self { max_tokens, max_cost, runs_per_hour, tokens_per_day, cost_per_day, .. } = *self;
        TokenLimits { max_tokens, max_cost, runs_per_hour, tokens_per_day, cost_per_day }
    }
}
