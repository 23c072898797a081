//! A run's limits, with the defaults filled in.

use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::{ApplyError, Step};
use crate::policy::limits::Limits;
pub use crate::policy::limits::{
    DEFAULT_FILE_SIZE, DEFAULT_GRACE, DEFAULT_OPEN_FILES, DEFAULT_PROCESSES,
};

#[derive(Clone, Debug)]
pub struct Caps {
    pub timeout: Option<Duration>,
    pub grace: Duration,
    pub memory: u64,
    pub processes: u32,
    /// Upper bounds: a lower limit that the supervisor inherited stays.
    pub rlimits: Vec<(Resource, u64)>,
}

impl Caps {
    pub fn new(limits: &Limits, machines_memory: u64) -> Self {
        let mut rlimits = vec![
            (Resource::RLIMIT_CORE, 0),
            (Resource::RLIMIT_FSIZE, limits.file_size.map_or(DEFAULT_FILE_SIZE, |size| size.0)),
            (Resource::RLIMIT_NOFILE, limits.open_files.map_or(DEFAULT_OPEN_FILES, Into::into)),
        ];
        rlimits.extend(limits.cpu.map(|time| (Resource::RLIMIT_CPU, time.0.as_secs().max(1))));
        let default_memory =
            (machines_memory / 10 * 9).min(limits.most_memory.map_or(u64::MAX, |it| it.0));
        Self {
            // As with timeout(1), 0 means none.
            timeout: limits.timeout.map(|span| span.0).filter(|span| !span.is_zero()),
            grace: limits.grace.map_or(DEFAULT_GRACE, |span| span.0),
            memory: limits.memory.map_or(default_memory, |size| size.0),
            processes: limits.processes.map_or(DEFAULT_PROCESSES, Into::into),
            rlimits,
        }
    }
}

/// Lowers a limit, and never raises one.
pub fn lower(resource: Resource, bound: u64) -> Result<(), ApplyError> {
    // One second of slack, so that SIGXCPU comes first and tells why the process ended.
    let slack = u64::from(resource == Resource::RLIMIT_CPU);
    getrlimit(resource)
        .and_then(|(soft, hard)| {
            setrlimit(resource, soft.min(bound), hard.min(bound.saturating_add(slack)))
        })
        .step_with(|| format!("set {resource:?}"))
}

/// Each connection takes descriptors of ours. The command has its own limit by now.
pub fn allow_most_descriptors() {
    // The hard limit of macOS is usually infinite, and older releases take no more than this.
    const OPEN_MAX: u64 = 10_240;
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(present, most)| {
        let raise = |limit| setrlimit(Resource::RLIMIT_NOFILE, limit, most);
        raise(most).or_else(|_| raise(present.max(OPEN_MAX)))
    });
}
