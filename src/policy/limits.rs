//! The `[limits]` table.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use serde::Deserialize;

use super::models::spend::{self, Dollars, TokenLimits};
use crate::base::units::{Bytes, Span};

pub const DEFAULT_GRACE: Duration = Duration::from_secs(3);
/// Threads count too. A parallel build on 128 cores stays well below this.
pub const DEFAULT_PROCESSES: u32 = 8192;
pub const DEFAULT_FILE_SIZE: u64 = 256 << 30;
pub const DEFAULT_OPEN_FILES: u64 = 1 << 20;

/// A limit that is `None` takes its default when the plan is made.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub timeout: Option<Span>,
    /// From SIGTERM to SIGKILL.
    pub grace: Option<Span>,
    /// For the whole tree.
    #[serde(deserialize_with = "Bytes::memory")]
    pub memory: Option<Bytes>,
    /// Bounds the default for `memory`, which depends on the machine.
    #[serde(skip)]
    pub most_memory: Option<Bytes>,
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
            most_memory: later.most_memory.or(self.most_memory),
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

    /// Lowers each limit, or its default, to the one in `bounds`.
    pub fn tighten(&mut self, bounds: &Self) {
        fn lower<T: Copy, K: Ord>(own: &mut Option<T>, bound: Option<T>, key: impl Fn(&T) -> K) {
            *own = own.iter().copied().chain(bound).min_by_key(key);
        }
        let (time, size) = (|span: &Span| span.0, |size: &Bytes| size.0);
        // A timeout of 0 is none.
        lower(&mut self.timeout, bounds.timeout, |span| (span.0.is_zero(), span.0));
        lower(&mut self.cpu, bounds.cpu, time);
        lower(&mut self.most_memory, bounds.memory, size);
        lower(&mut self.max_tokens, bounds.max_tokens, |count| *count);
        lower(&mut self.runs_per_hour, bounds.runs_per_hour, |count| *count);
        lower(&mut self.tokens_per_day, bounds.tokens_per_day, |count| *count);
        lower(&mut self.max_cost, bounds.max_cost, |cost| cost.0);
        lower(&mut self.cost_per_day, bounds.cost_per_day, |cost| cost.0);
        // Where the default applies, only a bound below it counts.
        let memory = bounds.memory.filter(|_| self.memory.is_some());
        let grace = bounds.grace.filter(|it| self.grace.is_some() || it.0 < DEFAULT_GRACE);
        let processes =
            bounds.processes.filter(|it| self.processes.is_some() || it.get() < DEFAULT_PROCESSES);
        let open_files = bounds
            .open_files
            .filter(|it| self.open_files.is_some() || it.get() < DEFAULT_OPEN_FILES);
        let file_size =
            bounds.file_size.filter(|it| self.file_size.is_some() || it.0 < DEFAULT_FILE_SIZE);
        lower(&mut self.memory, memory, size);
        lower(&mut self.grace, grace, time);
        lower(&mut self.processes, processes, |count| *count);
        lower(&mut self.open_files, open_files, |count| *count);
        lower(&mut self.file_size, file_size, size);
    }

    /// Whether `other` names a higher value for a limit that is set here.
    pub fn is_raised_by(&self, other: &Self) -> bool {
        let mut laid_over = self.clone();
        laid_over.extend(other.clone());
        let mut bounded = laid_over.clone();
        bounded.tighten(self);
        Self { most_memory: None, ..bounded } != Self { most_memory: None, ..laid_over }
    }

    pub fn tokens(&self) -> TokenLimits {
        let Self { max_tokens, max_cost, runs_per_hour, tokens_per_day, cost_per_day, .. } = *self;
        TokenLimits { max_tokens, max_cost, runs_per_hour, tokens_per_day, cost_per_day }
    }
}
