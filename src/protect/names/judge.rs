//! The rule for each kind of change, and what the guard remembers.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::Pid;

use super::aliases::Aliases;
use super::checkout::Checkouts;
use super::classify::{Class, View};
use super::dotenv::Dotenvs;
use super::earlier_runs::{Stamp, stamp};
use super::moves::Arrival;
use super::notes::{Note, Notes};
use super::operation::Operations;
use super::pending::Pending;
use super::process::Process;
use super::profiles;
use super::python_modules::PythonModules;
use super::reconfigured::Configs;
use super::stop::{Ruling, action, protected};
use super::{Decision, Places};
use crate::base::entry::{Change, Entry, Kind};
use crate::base::files::Files;
use crate::base::paths::{PathSet, fold, in_dependency_folder, parent};
use crate::journal::Recorder;
use crate::protect::secrets::Masks;
use crate::protect::survey::Found;

pub struct Judge {
    pub files: Arc<Files>,
    pub found: Arc<Found>,
    pub masks: Masks,
    pub places: Places,
    /// Where the masks are now.
    pub hidden: PathSet,
    /// Folded. See [`Self::users_folders`].
    pub users_folders: OnceCell<PathSet>,
    /// The topmost folders that this run made or moved.
    pub made: PathSet,
    /// Protected files that this run created.
    pub own: PathSet,
    pub earlier_runs: OnceCell<HashSet<Stamp>>,
    /// None where nothing is changed, as for `profile explain`.
    pub notes: Option<Arc<Notes>>,
    /// The flagged names, possible profiles and rebases' folders that are in the notes.
    flagged: PathSet,
    profiles: PathSet,
    pub rebases: PathSet,
    /// The protected files that arrive with the change that was last allowed.
    pub arriving: Vec<PathBuf>,
    /// Git has tried to change the mode of a config file of the user's.
    pub mode_probed: bool,
    /// The thread whose call is being judged.
    pub caller: Pid,
    pub operations: Operations,
    pub aliases: Aliases,
    pub checkouts: Checkouts,
    pub pending: Vec<Pending>,
    pub configs: Configs,
    python_modules: OnceCell<PythonModules>,
    pub dotenvs: Dotenvs,
}

impl Judge {
    pub fn new(files: Arc<Files>, found: Arc<Found>, masks: Masks) -> Self {
        Self {
            places: found.places.clone(),
            hidden: masks.paths().collect(),
            users_folders: OnceCell::new(),
            made: PathSet::default(),
            own: PathSet::default(),
            earlier_runs: OnceCell::new(),
            notes: None,
            flagged: PathSet::default(),
            profiles: PathSet::default(),
            rebases: PathSet::default(),
            arriving: Vec::new(),
            mode_probed: false,
            caller: Pid::from_raw(0),
            operations: Operations::default(),
            aliases: Aliases::default(),
            checkouts: Checkouts::new(&found.repositories),
            pending: Vec::new(),
            configs: Configs::default(),
            python_modules: OnceCell::new(),
            dotenvs: Dotenvs::new(),
            files,
            found,
            masks,
        }
    }

    /// The paths that led to a folder at launch.
    pub fn users_folders(&self) -> &PathSet {
        self.users_folders.get_or_init(|| {
            let links = self.found.links.iter().filter(|link| link.is_dir());
            self.found.folders.iter().chain(links).map(|path| fold(path)).collect()
        })
    }

    pub fn is_own(&self, path: &Path) -> bool {
        self.own.contains(path) || self.made.covering(parent(path)).is_some()
    }

    pub fn verdict(&mut self, change: &Change, caller: Pid, recorder: &mut Recorder) -> Decision {
        self.caller = caller;
        self.operations.begin(caller, change);
        self.checkouts.called_by(self.operations.locking(caller));
        if let Some(abort) = self.release_lock(change, recorder) {
            return abort;
        }
        self.operations.remember(caller, change);
        self.decide(change, recorder)
    }

    pub fn decide(&mut self, change: &Change, recorder: &mut Recorder) -> Decision {
        match self.rule(change, recorder).unwrap_or_else(|stop| stop.verdict(action(change))) {
            Decision::Refuse(denial) => self.refused(change, denial, recorder),
            verdict => verdict,
        }
    }

    pub fn rule(&mut self, change: &Change, recorder: &mut Recorder) -> Ruling<Decision> {
        self.arriving.clear();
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
            Change::Remove { entry } => self.remove(entry)?,
            Change::Rename { from, to, exchange } => {
                return self.rename(from, to, exchange, recorder);
            }
            Change::Link { from, to } => self.link(from, to, recorder)?,
        }
        Ok(Decision::Allow)
    }

    /// Learns what has become protected at this path, and notes what the end of the run must see to.
    pub fn before_write(&mut self, path: &Path) -> Ruling {
        self.follow_work_trees(path);
        if profiles::is_watched(path) && !self.profiles.contains(path) {
            self.write_down(Note::Profile(path.into()))?;
            self.profiles.insert(path);
        }
        let modules =
            self.python_modules.get_or_init(|| PythonModules::new(&self.found.repositories));
        if modules.is_shadowed_by(path) {
            self.flag(path)?;
        }
        self.before_rebase_change(path)?;
        self.before_dotenv_change(path)
    }

    pub fn flag(&mut self, path: &Path) -> Ruling {
        if !self.flagged.contains(path) {
            self.write_down(Note::Flagged(path.into()))?;
            self.flagged.insert(path);
        }
        Ok(())
    }

    pub fn note_own_files(&self) {
        // A name that is flagged in one of the user's folders may be the user's own file.
        let flagged = self.flagged.iter().filter(|path| self.is_own(path));
        let stamps: Vec<Stamp> = self.own.iter().chain(flagged).filter_map(stamp).collect();
        if !stamps.is_empty() {
            let _ = self.write_down(Note::Made(stamps));
        }
    }

    /// A change that cannot be noted is not made.
    pub(super) fn write_down(&self, note: Note) -> Ruling {
        Ok(self.notes.as_ref().map_or(Ok(()), |notes| notes.append(&note))?)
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
    ) -> Ruling<Decision> {
        let (path, class, exists) = (entry.path(), self.class_of(entry), entry.stat.is_some());
        if exists && flags.contains(OFlag::O_CREAT | OFlag::O_EXCL) {
            return Err(Errno::EEXIST.into());
        }
        if exists && !flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC) {
            return Ok(Decision::Allow);
        }
        let by_content = match class {
            Class::Named => self.may_check_out(path, exists),
            // Some libraries take git's lock and then write the config in place.
            Class::Config if self.own.contains(&path.with_added_extension("lock")) => true,
            Class::Config | Class::Pointer(_) => !exists || self.is_own(path),
            _ => false,
        };
        if by_content && Process::of(self.caller).is_some_and(|process| process.is_shell()) {
            return protected(path, class.reason());
        } else if by_content {
            return self.hand_out(entry, flags, mode).map(Decision::Descriptor);
        }
        if !exists {
            self.create_as(Arrival::new(path, Kind::File), class, recorder)?;
        } else if class.is_open() || class == Class::Staging && self.is_own(path) {
            if class == Class::Flagged {
                self.flag(path)?;
            }
        } else {
            return protected(path, class.reason());
        }
        Ok(Decision::Allow)
    }

    fn set_metadata(&mut self, entry: &Entry) -> Ruling {
        let class = self.class_of(entry);
        let is_folder = entry.kind() == Some(Kind::Folder);
        if class.is_open() || self.is_own(entry.path()) && (class != Class::Named || is_folder) {
            return Ok(());
        }
        self.mode_probed |= class == Class::Config;
        protected(entry.path(), class.reason())
    }

    fn remove(&mut self, entry: &Entry) -> Ruling {
        let Some(kind) = entry.kind() else { return Ok(()) };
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
    pub fn leave(&self, path: &Path, kind: Kind) -> Ruling {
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
            (false, _) if self.is_own(path) || disposable() || self.is_earlier_runs(path) => Ok(()),
            (false, _) => protected(path, class.reason()),
        }
    }

    fn link(&mut self, from: Option<&Entry>, to: &Entry, recorder: &mut Recorder) -> Ruling {
        let mut target = None;
        if let Some(from) = from {
            let class = self.class_of(from);
            if !class.is_open() && (class != Class::Staging || !self.is_own(from.path())) {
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
        match *change {
            Change::Make { entry, kind: Kind::Folder } => self.note_made(entry.path()),
            Change::Remove { entry } => self.note_gone(entry.path()),
            Change::Rename { from, to, exchange } => {
                let (old, new) = (from.path(), to.path());
                let is_folder = |entry: &Entry| entry.kind() == Some(Kind::Folder);
                if is_folder(from) || is_folder(to) {
                    for set in [&mut self.made, &mut self.own, &mut self.hidden] {
                        set.rename(old, new, exchange);
                    }
                }
                self.note_gone(old);
                self.note_gone(new);
                let arrived = [(is_folder(from), new), (exchange && is_folder(to), old)];
                arrived.iter().filter(|(is, _)| *is).for_each(|(_, path)| self.note_made(path));
            }
            _ => {}
        }
        self.own.extend(std::mem::take(&mut self.arriving));
    }

    fn note_made(&mut self, folder: &Path) {
        if self.made.covering(folder).is_none() {
            self.made.insert(folder);
        }
    }

    pub fn note_gone(&mut self, path: &Path) {
        self.own.remove(path);
        self.made.remove(path);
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
