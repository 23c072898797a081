//! Names that the host later runs unasked.
//!
//! The keeper makes every change, one at a time, and asks the [`Protection`] first. Each change is
//! judged as things that leave a path and things that arrive at one. What git must be able to
//! write, its config and pointer files and the user's tracked files, is judged by content, and
//! installed as a copy that the command has no handle on.

#[cfg(target_os = "linux")]
mod added;
mod aliases;
mod checker;
mod checkout;
mod classify;
mod closing;
mod disarming;
mod dismantling;
mod dotenv;
mod earlier_runs;
mod hidden;
#[cfg(target_os = "linux")]
mod late_logins;
mod moves;
mod note_writer;
mod notes;
mod operation;
mod outline;
mod ownership;
mod pending;
mod places;
mod process;
mod profiles;
mod python_modules;
mod quarantine;
mod rebase;
mod reconfigured;
mod rejection;
mod remotes;
mod repository;
mod staging;
mod sweep;
mod tool_settings;

use std::cell::OnceCell;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::unistd::Pid;

use self::checker::Checker;
pub use self::checker::entries;
pub use self::closing::Findings;
pub use self::disarming::Disarmament;
use self::notes::Note;
pub use self::notes::Notes;
pub use self::outline::Outline;
pub(super) use self::places::Places;
pub use self::profiles::ProfileFile;
pub use self::quarantine::{Content, Quarantine, Quarantined};
pub use self::remotes::{WrittenRemotes, is_remote_url, takes_pushes};
pub use self::sweep::Sweep;
use super::Survey;
use super::secrets::Masks;
use super::survey::Found;
use crate::base::denial::{Denial, Guarantee};
use crate::base::entry::{Change, Entry, Kind};
use crate::base::files::Files;
use crate::base::paths::{self, PathSet};
use crate::journal::Recorder;

#[derive(Debug)]
pub enum Decision {
    /// Record the change, make it, and call [`Protection::done`] if it succeeded.
    Allow,
    Refuse(Denial),
    /// The git command that makes this call must fail, and its stderr gets `message`.
    Abort {
        denial: Denial,
        message: String,
        by: Abort,
    },
    Fail(Errno),
    /// The checker has made the change, and recorded it.
    Done,
    /// The result of the open: a file without a name, which [`Protection::settle`] judges once it is closed.
    Descriptor(OwnedFd),
}

/// What makes git exit with a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abort {
    /// An error from this call.
    Error,
    /// SIGTERM, where git would pass over an error.
    Signal,
    /// It is failing already. The checker has made the call.
    Itself,
}

/// The ways to the git folders that live runs have pointed at. No run may put a link on one.
pub trait SharedPins: Send + Sync {
    /// Once this returns, no other run can put a link at these folded paths.
    fn add(&self, steps: &[PathBuf]) -> nix::Result<()>;
    fn contains(&self, folded: &Path) -> bool;
}

pub struct Protection {
    files: Arc<Files>,
    found: Arc<Found>,
    masks: Masks,
    /// The masks' paths, until there is a checker. Made when first asked for.
    hidden: OnceCell<PathSet>,
    notes: Option<Arc<Notes>>,
    shared_pins: Option<Arc<dyn SharedPins>>,
    /// Made at the first change, so that a launch does not pay for it.
    checker: Option<Box<Checker>>,
}

impl Protection {
    pub fn new(files: &Files, survey: &Survey) -> Self {
        let (found, masks) = (survey.found.clone(), survey.masks.clone());
        Self {
            files: Arc::new(files.clone()),
            found,
            masks,
            hidden: OnceCell::new(),
            notes: None,
            shared_pins: None,
            checker: None,
        }
    }

    pub fn keeping(self, notes: Arc<Notes>) -> Self {
        Self { notes: Some(notes), ..self }
    }

    pub fn sharing(self, pins: Arc<dyn SharedPins>) -> Self {
        Self { shared_pins: Some(pins), ..self }
    }

    /// Changes the list of paths whose protection the user has lifted.
    pub fn edit_named(&mut self, edit: impl FnOnce(&mut Vec<PathBuf>)) {
        edit(&mut Arc::make_mut(&mut self.files).named_write);
        if let Some(checker) = &mut self.checker {
            checker.files = Arc::clone(&self.files);
        }
    }

    /// For each change inside a write grant.
    pub fn check(&mut self, change: &Change, caller: Pid, recorder: &mut Recorder) -> Decision {
        self.started_checker().verdict(change, caller, recorder)
    }

    /// For a change outside the write grants. A verdict if git makes it in the work tree of which
    /// the workspace is a subfolder.
    pub fn check_outside(
        &mut self,
        action: &str,
        entry: &Entry,
        caller: Pid,
        recorder: &mut Recorder,
    ) -> Option<Decision> {
        let denial = self.outside_subfolder(action, entry.path())?;
        self.started_checker().refused_outside(entry, caller, denial, recorder)
    }

    /// The denial for a path in the rest of that work tree. A package manager or git needs all of it.
    pub fn outside_subfolder(&self, action: &str, path: &Path) -> Option<Denial> {
        let Files { workspace, home, .. } = &*self.files;
        let mut tops = self.found.repositories.iter().filter_map(|it| it.top.as_ref());
        let top = tops
            .find(|top| workspace.starts_with(top) && workspace != *top && path.starts_with(top))?;
        let reason = "the workspace is only a subfolder of this repository";
        let grant = if home.starts_with(top) { path } else { top };
        Some(Denial::new(Guarantee::Files, action, path, reason).allowed_by("--write", grant))
    }

    fn started_checker(&mut self) -> &mut Checker {
        let start = || {
            let (files, found) = (self.files.clone(), self.found.clone());
            let mut checker = Checker::new(files, found, self.masks.clone(), self.notes.clone());
            checker.shared_pins.clone_from(&self.shared_pins);
            Box::new(checker)
        };
        self.checker.get_or_insert_with(start)
    }

    /// For the change that was last allowed, if another run may have changed the tree since.
    pub fn check_again(&mut self, change: &Change, recorder: &mut Recorder) -> Decision {
        self.checker
            .as_mut()
            .map_or(Decision::Fail(Errno::EINVAL), |it| it.decide(change, recorder))
    }

    /// Whether `path` is hidden now. A checkout or an install may have replaced the file since launch.
    pub fn hides(&self, path: &Path) -> bool {
        match &self.checker {
            Some(checker) => checker.hidden.covering(path).is_some(),
            None => {
                self.hidden.get_or_init(|| self.masks.paths().collect()).covering(path).is_some()
            }
        }
    }

    /// Whether `path` is a protected file in which some fields may change.
    pub fn is_tool_settings(&self, path: &Path) -> bool {
        self.files.harmless.contains_key(path)
    }

    /// Why the command could not write what it likes to this path, which is in a write grant.
    pub fn objection(self, path: &Path) -> Option<&'static str> {
        if self.masks.shown(path).is_some() {
            return Some("it is a hidden secret file");
        }
        let kind = if path.is_dir() { Kind::Folder } else { Kind::File };
        let checker = Checker::new(self.files, self.found, self.masks, None);
        let class = checker.classify(path, kind, classify::View::default());
        (!class.is_open()).then(|| class.reason())
    }

    /// The change that was last allowed has succeeded.
    pub fn done(&mut self, change: &Change) {
        if let Some(checker) = &mut self.checker {
            checker.note(change);
        }
    }

    /// Before each supervised call: judges the content of files that the command has closed.
    pub fn settle(&mut self, recorder: &mut Recorder) -> Vec<Denial> {
        self.checker.as_mut().map_or_else(Vec::new, |checker| checker.settle(recorder, false))
    }

    /// After each change, before each supervised call, and now and then in between.
    pub fn disarm(&mut self, recorder: &mut Recorder) -> Disarmament {
        self.checker.as_mut().map(|checker| checker.disarm(recorder)).unwrap_or_default()
    }

    /// The files that rollbacks have written since the last call. The command may read them.
    pub fn take_put_back(&mut self) -> Vec<PathBuf> {
        self.checker
            .as_mut()
            .map_or_else(Vec::new, |it| std::mem::take(&mut it.operations.put_back))
    }

    /// Once no process of the command is left.
    pub fn finish(&mut self, recorder: &mut Recorder) -> Vec<Denial> {
        let Some(checker) = &mut self.checker else { return Vec::new() };
        let mut denials = checker.settle(recorder, true);
        denials.extend(checker.restore_removed(None, recorder));
        checker.note_own_files();
        checker.notes.withdraw_unchanged();
        // Without the last note, whoever closes the notes does this again.
        if let Some(notes) = &self.notes
            && let Ok(mut all) = notes.read()
            && !all.is_empty()
        {
            // Since it was last disarmed, the user may have edited or allowed a `.env`.
            let is_users = |path: &Path| {
                checker.hidden.covering(path).is_some()
                    || checker.is_lifted(path, paths::names(path).len())
            };
            all.retain(|note| !matches!(note, Note::Dotenv(path, _) if is_users(path.as_ref())));
            let _ = notes.append(&closing::disarm(&all, closing::Editor::Keeper(recorder)));
        }
        denials
    }

    /// Whether this is a file from [`Decision::Descriptor`] whose writer can only be told by `close`.
    pub fn is_draft(&self, file: BorrowedFd) -> bool {
        self.checker.as_ref().is_some_and(|checker| checker.draft(file).is_some())
    }

    /// The command is closing this file. If it is such a draft, it is judged and put in place now.
    pub fn close(&mut self, file: BorrowedFd, caller: Pid, recorder: &mut Recorder) -> Decision {
        self.checker.as_mut().map_or(Decision::Allow, |it| it.close(file, caller, recorder))
    }
}
