//! The rule for each kind of change, and what is remembered between changes.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::Pid;

use super::aliases::Aliases;
use super::checkout::Checkouts;
use super::classify::{Class, Pointer, View};
use super::disarming::Disarming;
use super::dismantling::Submodules;
use super::dotenv::{Dotenvs, is_dotenv};
use super::earlier_runs::EarlierRuns;
use super::moves::Arrival;
use super::note_writer::NoteWriter;
use super::notes::{Note, Notes};
use super::operation::Operations;
use super::ownership::Ownership;
use super::pending::Pending;
use super::process::Process;
use super::profiles;
use super::python_modules::PythonModules;
use super::rebase::Rebases;
use super::reconfigured::Configs;
use super::rejection::{Checked, action, protected};
use super::{Decision, Places, SharedPins};
use crate::base::entry::{Change, Entry, Kind};
use crate::base::files::Files;
use crate::base::paths::{PathSet, fold, in_dependency_folder};
use crate::base::stamp::Stamp;
use crate::journal::Recorder;
use crate::protect::secrets::Masks;
use crate::protect::survey::Found;

pub struct Checker {
    pub files: Arc<Files>,
    pub found: Arc<Found>,
    pub masks: Masks,
    pub places: Places,
    /// Where the masks are now.
    pub hidden: PathSet,
    /// How often git was kept from removing a hidden file with local edits.
    pub refused_removals: usize,
    pub ownership: Ownership,
    pub earlier_runs: EarlierRuns,
    pub notes: NoteWriter,
    /// Git has tried to change the mode of a config file of the user's.
    pub mode_probed: bool,
    /// The thread whose call is being judged.
    pub caller: Pid,
    pub operations: Operations,
    pub aliases: Aliases,
    pub checkouts: Checkouts,
    pub submodules: Submodules,
    pub pending: Vec<Pending>,
    pub configs: Configs,
    pub python_modules: OnceCell<PythonModules>,
    pub dotenvs: Dotenvs,
    pub rebases: Rebases,
    pub disarming: Disarming,
    pub shared_pins: Option<Arc<dyn SharedPins>>,
}

impl Checker {
    pub fn new(
        files: Arc<Files>,
        found: Arc<Found>,
        masks: Masks,
        notes: Option<Arc<Notes>>,
    ) -> Self {
        Self {
            places: found.places.clone(),
            hidden: masks.paths().collect(),
            refused_removals: 0,
            ownership: Ownership::new(found.clone()),
            earlier_runs: EarlierRuns::new(notes.clone()),
            notes: NoteWriter::new(notes),
            mode_probed: false,
            caller: Pid::from_raw(0),
            operations: Operations::default(),
            aliases: Aliases::default(),
            checkouts: Checkouts::new(&found.repositories),
            submodules: Submodules::new(&found.repositories),
            pending: Vec::new(),
            configs: Configs::default(),
            python_modules: OnceCell::new(),
            dotenvs: Dotenvs::new(),
            rebases: Rebases::new(),
            disarming: Disarming::default(),
            shared_pins: None,
            files,
            found,
            masks,
        }
    }

    pub fn verdict(&mut self, change: &Change, caller: Pid, recorder: &mut Recorder) -> Decision {
        self.caller = caller;
        self.operations.begin(caller, change);
        self.checkouts.called_by(self.operations.locking(caller));
        let stopped = self.check_staging(change, recorder);
        if let Some(abort) = stopped.or_else(|| self.release_lock(change, recorder)) {
            return abort;
        }
        self.operations.remember(caller, change);
        self.decide(change, recorder)
    }

    pub fn decide(&mut self, change: &Change, recorder: &mut Recorder) -> Decision {
        match self
            .rule(change, recorder)
            .unwrap_or_else(|rejection| rejection.verdict(action(change)))
        {
            Decision::Refuse(denial) => self.refused(change, denial, recorder),
            verdict => verdict,
        }
    }

    pub fn rule(&mut self, change: &Change, recorder: &mut Recorder) -> Checked<Decision> {
        self.ownership.begin_change();
        for entry in entries(change).into_iter().flatten() {
            self.checkouts.before_change(entry.path());
            self.follow_configs(entry.path());
            self.before_write(entry.path())?;
        }
        if let Some(verdict) = self.rule_on_hidden(change, recorder)? {
            return Ok(verdict);
        }
        match *change {
            Change::Open { entry, flags, mode } => return self.open(entry, flags, mode, recorder),
            Change::Make { entry, kind } => {
                self.create(Arrival::new(entry.path(), kind), recorder)?
            }
            Change::Symlink { entry, target } => {
                let arrival =
                    Arrival { target: Some(target), ..Arrival::new(entry.path(), Kind::Link) };
                self.create(arrival, recorder)?;
            }
            Change::Metadata { entry } => self.set_metadata(entry)?,
            Change::Remove { entry } if self.stays_for_stash(entry) => return Ok(Decision::Done),
            Change::Remove { entry } => self.remove(entry)?,
            Change::Rename { from, to, exchange } => {
                return self.rename(from, to, exchange, recorder);
            }
            Change::Link { from, to } => self.link(from, to, recorder)?,
        }
        Ok(Decision::Allow)
    }

    /// Learns what has become protected at this path, and notes what the end of the run must see to.
    pub fn before_write(&mut self, path: &Path) -> Checked {
        self.follow_work_trees(path);
        if profiles::is_watched(path) {
            self.notes.profile(path)?;
        }
        let modules =
            self.python_modules.get_or_init(|| PythonModules::new(&self.found.repositories));
        let shadows_module = modules.is_shadowed_by(path);
        if shadows_module || is_dotenv(path) {
            self.notes.remember_original(path);
        }
        if shadows_module {
            self.notes.flag(path)?;
        }
        self.before_rebase_change(path)?;
        self.before_dotenv_change(path)
    }

    pub fn note_own_files(&self) {
        // A name that is flagged in one of the user's folders may be the user's own file.
        let flagged = self.notes.flagged().filter(|path| self.ownership.is_own(path));
        let stamps: Vec<Stamp> = self
            .ownership
            .own_files()
            .iter()
            .chain(flagged)
            .filter_map(Stamp::of_status_at)
            .collect();
        if !stamps.is_empty() {
            let _ = self.notes.append(Note::Made(stamps));
        }
    }

    pub fn class_of(&self, entry: &Entry) -> Class {
        self.classify(entry.path(), entry.kind().unwrap_or(Kind::File), View::default())
    }

    fn open(
        &mut self,
        entry: &Entry,
        flags: OFlag,
        mode: u32,
        recorder: &mut Recorder,
    ) -> Checked<Decision> {
        let (path, class, exists) = (entry.path(), self.class_of(entry), entry.stat.is_some());
        if exists && flags.contains(OFlag::O_CREAT | OFlag::O_EXCL) {
            return Err(Errno::EEXIST.into());
        }
        if exists && !flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC) {
            return Ok(Decision::Allow);
        }
        let by_content = match class {
            Class::Named => self.may_check_out(path, exists) || self.is_tool_settings(entry),
            // Some libraries take git's lock and then write the config in place.
            Class::Config
                if self.ownership.own_files().contains(&path.with_added_extension("lock")) =>
            {
                true
            }
            // Git writes a submodule's `.git` file again each time that it resets the submodule.
            Class::Pointer(Pointer::DotGit)
                if Process::of(self.caller).is_some_and(|caller| caller.is_git()) =>
            {
                true
            }
            Class::Config | Class::Pointer(_) => !exists || self.ownership.is_own(path),
            _ => false,
        };
        if by_content && Process::of(self.caller).is_some_and(|process| process.is_shell()) {
            return protected(path, class.reason());
        } else if by_content {
            return self.hand_out(entry, flags, mode).map(Decision::Descriptor);
        }
        if !exists {
            self.create_as(Arrival::new(path, Kind::File), class, recorder)?;
        } else if class.is_open() || class == Class::Staging && self.ownership.is_own(path) {
            self.disarming.may_hold_open(path)?;
            if class == Class::Flagged {
                self.notes.flag(path)?;
            }
        } else {
            return protected(path, class.reason());
        }
        Ok(Decision::Allow)
    }

    fn set_metadata(&mut self, entry: &Entry) -> Checked {
        let class = self.class_of(entry);
        let is_folder = entry.kind() == Some(Kind::Folder);
        if class.is_open()
            || self.ownership.is_own(entry.path()) && (class != Class::Named || is_folder)
        {
            return Ok(());
        }
        self.mode_probed |= class == Class::Config;
        protected(entry.path(), class.reason())
    }

    fn remove(&mut self, entry: &Entry) -> Checked {
        let Some(kind) = entry.kind() else { return Ok(()) };
        self.check_dismantling(entry.path(), kind)?;
        let Err(refusal) = self.leave(entry.path(), kind) else { return Ok(()) };
        // Git tries to remove every folder that it has taken a file from.
        if kind == Kind::Folder && std::fs::read_dir(entry.path())?.next().is_some() {
            return Err(Errno::ENOTEMPTY.into());
        }
        let by_checkout = self.class_of(entry) == Class::Named
            && !self.operations.is_sparse_checkout(self.caller)
            && self.remove_for_checkout(entry)?;
        if by_checkout { Ok(()) } else { Err(refusal) }
    }

    /// Whether the thing at `path` may go, or be replaced.
    pub fn leave(&self, path: &Path, kind: Kind) -> Checked {
        let class = self.classify(path, kind, View::default());
        if kind == Kind::Folder && self.checkouts.is_owed_in(path) {
            return Err(Errno::ENOTEMPTY.into());
        }
        let pinned = kind == Kind::Link && self.places.pinned.contains(&fold(path));
        // A package manager clones some dependencies, and must be able to clear them away.
        let disposable = || class != Class::Named && in_dependency_folder(path, &self.files.write);
        match (class.is_open(), pinned) {
            (true, false) => Ok(()),
            (true, true) => protected(path, "this link leads to a protected file"),
            (false, _)
                if self.ownership.is_own(path) || disposable() || self.earlier_runs.made(path) =>
            {
                Ok(())
            }
            (false, _) => protected(path, class.reason()),
        }
    }

    fn link(&mut self, from: Option<&Entry>, to: &Entry, recorder: &mut Recorder) -> Checked {
        let mut target = None;
        if let Some(from) = from {
            let class = self.class_of(from);
            if !class.is_open() && (class != Class::Staging || !self.ownership.is_own(from.path()))
            {
                return protected(from.path(), class.reason());
            }
            if from.kind() == Some(Kind::Link) {
                target = Some(PathBuf::from(nix::fcntl::readlinkat(from.folder(), from.name())?));
            }
        }
        let kind = from.and_then(Entry::kind).unwrap_or(Kind::File);
        self.create(
            Arrival { target: target.as_deref(), ..Arrival::new(to.path(), kind) },
            recorder,
        )
    }

    /// The change was made.
    pub fn note(&mut self, change: &Change) {
        if let Change::Rename { from, to, exchange } = *change
            && [from.kind(), to.kind()].contains(&Some(Kind::Folder))
        {
            self.hidden.rename(from.path(), to.path(), exchange);
        }
        self.ownership.note(change);
    }
}

pub fn entries<'a>(change: &Change<'a>) -> [Option<&'a Entry>; 2] {
    match *change {
        Change::Open { entry, .. }
        | Change::Make { entry, .. }
        | Change::Symlink { entry, .. }
        | Change::Metadata { entry }
        | Change::Remove { entry } => [Some(entry), None],
        Change::Rename { from, to, .. } => [Some(from), Some(to)],
        Change::Link { from, to } => [from, Some(to)],
    }
}
