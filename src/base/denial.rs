//! Something that a run tried and was refused.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::text::{printable, shell_word};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Guarantee {
    Files,
    Protected,
    Secrets,
    Network,
    Processes,
    Cleanup,
    Limits,
    Undo,
    Audit,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Denial {
    pub guarantee: Guarantee,
    /// A verb: `write`, `remove`, `connect`.
    pub action: String,
    /// A path, or a host with its port.
    pub target: String,
    pub reason: String,
    /// The arguments to `run` that would allow it. Empty when none would.
    pub flag: Vec<String>,
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// How many different denials a run lists, before it lists only new kinds.
pub const MAX_DENIALS: usize = 1000;

const ROUTINE: &str =
    "it is outside the write grants; programs try this by themselves and do without";
const UNREAD: &str = "it is outside the grants";
const SILENT: &str = "without namespaces a run has no UDP, so nothing is sent or arrives; \
    `ari-supervise doctor` says how to get them";
/// How many folders' routine denials are listed.
const MAX_ROUTINE: usize = 100;

impl Denial {
    pub fn new(
        guarantee: Guarantee,
        action: &str,
        target: impl AsRef<OsStr>,
        reason: impl Into<String>,
    ) -> Self {
        let target = target.as_ref().to_string_lossy().into_owned();
        Self { guarantee, action: action.into(), target, reason: reason.into(), flag: Vec::new() }
    }

    /// Names the flag of `run` that would allow it, and the flag's value.
    pub fn allowed_by(self, flag: &str, value: impl AsRef<OsStr>) -> Self {
        Self { flag: vec![flag.into(), value.as_ref().to_string_lossy().into_owned()], ..self }
    }

    /// A denial that `why` lists and the closing summary leaves out.
    pub fn routine(action: &str, path: &Path) -> Self {
        Self::new(Guarantee::Files, action, path, ROUTINE)
    }

    /// A read that `grant` would allow. It counts as routine, since programs look at much.
    pub fn unread(path: &Path, grant: &Path) -> Self {
        let flag = vec!["--read".into(), grant.to_string_lossy().into()];
        Self { reason: UNREAD.into(), flag, ..Self::routine("read", path) }
    }

    /// A UDP socket was bound. It counts as routine, since many are never used.
    pub fn silent_socket() -> Self {
        Self::new(Guarantee::Network, "use", "a UDP socket", SILENT)
    }

    pub fn is_routine(&self) -> bool {
        [ROUTINE, UNREAD, SILENT].contains(&&*self.reason)
    }
}

/// Bounds a run's list of denials, so that a flood of one kind cannot hide another.
#[derive(Default)]
pub struct DenialQuota {
    listed: HashSet<Denial>,
    /// The listed denials without their target, then without their flag too, then without their reason.
    kinds: [HashSet<Denial>; 3],
    routine: HashSet<(String, String)>,
    /// One has been left out.
    pub is_exceeded: bool,
}

impl DenialQuota {
    /// Whether to list this one.
    pub fn admit(&mut self, denial: &Denial) -> bool {
        if denial.is_routine() {
            let folder = denial.target.rsplit_once('/').unwrap_or_default().0;
            return self.routine.len() < MAX_ROUTINE
                && self.routine.insert((
                    denial.action.clone(),
                    denial.flag.last().map_or(folder, String::as_str).into(),
                ));
        }
        if self.listed.contains(denial) {
            return false;
        }
        let by_flag = Denial { target: String::new(), ..denial.clone() };
        let by_reason = Denial { flag: Vec::new(), ..by_flag.clone() };
        let by_action = Denial { reason: String::new(), ..by_reason.clone() };
        let mut has_room = self.listed.len() < MAX_DENIALS;
        // A command can vary flags and reasons, but not actions, so the last set never fills.
        for (seen, kind) in self.kinds.iter_mut().zip([by_flag, by_reason, by_action]) {
            has_room |= seen.len() < 2 * MAX_DENIALS && seen.insert(kind);
        }
        self.listed.extend(has_room.then(|| denial.clone()));
        self.is_exceeded |= !has_room;
        has_room
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}: {}",
            printable(&self.action),
            printable(&self.target),
            printable(&self.reason)
        )?;
        if self.flag.is_empty() {
            return Ok(());
        }
        write!(
            f,
            " (allow with {})",
            self.flag.iter().map(shell_word).collect::<Vec<_>>().join(" ")
        )
    }
}
