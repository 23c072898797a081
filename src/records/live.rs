//! A run's record as its supervisor writes it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::control::Control;
use super::record::{Line, Moment, Opening};
use super::{Run, RunError, Start};
use crate::approvals::Decided;
use crate::base::denial::{Denial, DenialQuota};
use crate::base::run_id::RunId;
use crate::base::state::State;

/// Older records go, unless their run is live or can still be undone.
const RECORDS_KEPT: usize = 1000;
/// A workspace's last few stay for a while too, however busy the others are.
const KEPT_PER_WORKSPACE: usize = 20;
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub struct LiveRecord {
    /// Locked for as long as the run lives.
    file: File,
    path: PathBuf,
    control: Control,
    denials: Mutex<Denials>,
    /// Targets whose denial is not worth telling.
    overlooked: Vec<String>,
}

#[derive(Default)]
struct Denials {
    in_order: Vec<Denial>,
    quota: DenialQuota,
}

impl LiveRecord {
    /// Now and then this prunes old records, but for those whose run `has_journal`.
    pub fn create(
        state: &State,
        start: &Start,
        has_journal: impl Fn(&RunId) -> bool,
    ) -> Result<Self, RunError> {
        let path = state.root().join("runs").join(format!("{}.jsonl", start.run));
        let create = || {
            let open = || File::options().append(true).create_new(true).mode(0o600).open(&path);
            let file = open()
                .or_else(|_| state.folder("runs").map_err(io::Error::other).and_then(|_| open()))?;
            file.lock()?;
            let control = Control::listen(&path.with_extension("sock"))?;
            let (denials, overlooked) = Default::default();
            let record = Self { file, path: path.clone(), control, denials, overlooked };
            record.append(&Opening { start: start.clone(), moment: Moment::now() }).map(|()| record)
        };
        if start.run.is_one_in(256) {
            prune(state, has_journal);
        }
        create().map_err(|source| RunError::Record { path, source })
    }

    pub fn overlooking(mut self, targets: &[String]) -> Self {
        self.overlooked = targets.to_vec();
        self
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    pub fn deny(&self, denial: Denial) {
        let mut denials = self.lock();
        let covers = |target| std::path::Path::new(&denial.target).starts_with(target);
        if self.overlooked.iter().any(covers) || !denials.quota.admit(&denial) {
            return;
        }
        // The closing summary has it even if the disk is full.
        let _ = self.append(&Line::Denial(denial.clone()));
        denials.in_order.extend(Some(denial).filter(|denial| !denial.is_routine()));
    }

    /// The denials so far, and whether there were more than are listed.
    pub fn denials(&self) -> (Vec<Denial>, bool) {
        let denials = self.lock();
        (denials.in_order.clone(), denials.quota.is_exceeded)
    }

    pub fn flag(&self, path: &str) {
        let _ = self.append(&Line::Flagged(path.to_owned()));
    }

    pub fn decided(&self, question: Decided) {
        let _ = self.append(&Line::Question(question));
    }

    pub fn hint(&self, hint: String) {
        let _ = self.append(&Line::Hint(hint));
    }

    pub fn end(&self, report: Value) {
        let _ = self.append(&Line::End(report));
    }

    fn append(&self, line: &impl Serialize) -> io::Result<()> {
        let mut json = serde_json::to_value(line)?;
        crate::base::redact::json(&mut json);
        (&self.file).write_all(format!("{json}\n").as_bytes())
    }

    fn lock(&self) -> MutexGuard<'_, Denials> {
        self.denials.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for LiveRecord {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.path.with_extension("sock"));
    }
}

fn prune(state: &State, has_journal: impl Fn(&RunId) -> bool) {
    let paths = Run::paths(state).unwrap_or_default();
    let mut counts = HashMap::new();
    for path in paths.iter().rev().skip(RECORDS_KEPT) {
        let is_needed = |Run { start, live, .. }| {
            let count = *counts.entry(start.workspace).and_modify(|count| *count += 1).or_insert(1);
            let is_recent = start.run.time().elapsed().unwrap_or_default() < KEPT_FOR;
            live || (count <= KEPT_PER_WORKSPACE && is_recent) || has_journal(&start.run)
        };
        if !Run::read(path).is_some_and(is_needed) {
            let _ = (fs::remove_file(path), fs::remove_file(path.with_extension("sock")));
        }
    }
}
