//! A run's record as its supervisor writes it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::activity::{Command, CommandQuota, EndedTurn, Programs};
use super::control::Control;
use super::record::{Digest, Line, Moment, Opening};
use super::{Run, RunError, Start};
use crate::approvals::Decided;
use crate::base::denial::{Denial, DenialQuota};
use crate::base::run_id::RunId;
use crate::base::state::State;

/// Past this, a turn's paths are only counted.
const MAX_BYTES: u64 = 16 << 20;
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
    written: Mutex<Written>,
    commands: Mutex<CommandQuota>,
}

#[derive(Default)]
struct Written {
    hasher: Sha256,
    bytes: u64,
    /// The last [`Line::Clock`].
    clock: u64,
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
        let path = Run::path_of(state, start.run.as_str());
        let create = || {
            let open = || File::options().append(true).create_new(true).mode(0o600).open(&path);
            let file = open()
                .or_else(|_| state.folder("runs").map_err(io::Error::other).and_then(|_| open()))?;
            file.lock()?;
            let control = Control::listen(&path.with_extension("sock"))?;
            let (denials, overlooked, written, commands) = Default::default();
            let record =
                Self { file, path: path.clone(), control, denials, overlooked, written, commands };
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

    pub fn command(&self, command: Command) {
        let mut quota = self.quota();
        if quota.admit(&command) {
            let _ = self.append(&Line::Command(command));
        } else if quota.programs.left_out.is_power_of_two() {
            // A kill then leaves a count of the right size.
            self.write_left_out(&mut quota);
        }
    }

    pub fn mark(&self, label: String) {
        let _ = self.append(&Line::Mark(label));
    }

    pub fn end_turn(&self, mut turn: EndedTurn) {
        if self.digest().bytes > MAX_BYTES {
            turn.changes.listed.clear();
        } else {
            self.write_left_out(&mut self.quota());
        }
        let _ = self.append(&Line::Turn(turn));
    }

    /// Once no process of the command is left.
    pub fn programs(&self) -> Programs {
        let mut quota = self.quota();
        self.write_left_out(&mut quota);
        quota.programs.clone()
    }

    fn write_left_out(&self, quota: &mut CommandQuota) {
        let counts = quota.take_left_out();
        if !counts.is_empty() {
            let _ = self.append(&Line::LeftOut(counts));
        }
    }

    fn quota(&self) -> MutexGuard<'_, CommandQuota> {
        self.commands.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Of all that has been written.
    pub fn digest(&self) -> Digest {
        let written = self.written.lock().unwrap_or_else(PoisonError::into_inner);
        Digest { bytes: written.bytes, sha256: hex::encode(written.hasher.clone().finalize()) }
    }

    pub fn end(&self, report: Value) {
        let _ = self.append(&Line::End(report));
    }

    /// Runs `vouch`, which syncs the record's digest, and returns once the record is on the disk too.
    pub fn sync_with<T>(&self, vouch: impl FnOnce() -> T) -> T {
        // The two then share one commit of the file system.
        crate::sys::files::start_writeback(&self.file);
        let vouched = vouch();
        // The chain has what matters most.
        let _ = self.file.sync_data();
        vouched
    }

    fn append(&self, line: &impl Serialize) -> io::Result<()> {
        let mut json = serde_json::to_value(line)?;
        crate::base::redact::json(&mut json);
        let mut written = self.written.lock().unwrap_or_else(PoisonError::into_inner);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let text = match written.bytes > 0 && std::mem::replace(&mut written.clock, now) != now {
            true => format!("{}\n{json}\n", serde_json::to_string(&Line::Clock(now))?),
            false => format!("{json}\n"),
        };
        // The digest is of what reached the file, also on a full disk.
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let (done, later) = rest.split_at((&self.file).write(rest)?);
            written.hasher.update(done);
            written.bytes += done.len() as u64;
            rest = later;
        }
        Ok(())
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
