//! Things that arrive at a path, alone or inside a folder that is moved.

use std::fs;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::Decision;
use super::checker::Checker;
use super::classify::{Class, View, marks_repository};
use super::dotenv::is_dotenv;
use super::rejection::{Checked, protected};
use super::repository::Replacement;
use crate::base::entry::{Entry, Kind};
use crate::base::paths;
use crate::base::paths::{fold, moved, parent};
use crate::base::pattern::first_names;
use crate::base::walk::everything_in;
use crate::journal::Recorder;

#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub path: &'a Path,
    pub kind: Kind,
    /// For a new link.
    pub target: Option<&'a Path>,
    /// Without a rename in it, the thing is new.
    pub view: View<'a>,
}

impl<'a> Arrival<'a> {
    pub fn new(path: &'a Path, kind: Kind) -> Self {
        Self { path, kind, target: None, view: View::default() }
    }

    pub fn read_link(&self, path: &Path) -> Option<PathBuf> {
        let new = self.target.filter(|_| path == self.path);
        new.map(Path::to_owned).or_else(|| self.view.read_link(path))
    }
}

/// What a folder holds. What cannot be listed cannot be judged.
pub fn contents(folder: &Path) -> Checked<Vec<(PathBuf, Kind)>> {
    everything_in(folder).or_else(|(path, error)| {
        protected(&path, format!("it cannot be searched for protected files: {error}"))
    })
}

impl Checker {
    pub fn create(&mut self, arrival: Arrival, recorder: &mut Recorder) -> Checked {
        self.create_as(arrival, self.classify(arrival.path, arrival.kind, arrival.view), recorder)
    }

    pub fn create_as(
        &mut self,
        arrival: Arrival,
        class: Class,
        recorder: &mut Recorder,
    ) -> Checked {
        let mut replacements = Vec::new();
        self.arrive(arrival, class, &mut replacements)?;
        self.admit_folder(arrival, &mut replacements)?;
        replacements.into_iter().try_for_each(|replacement| replacement.install(recorder))
    }

    pub fn rename(
        &mut self,
        from: &Entry,
        to: &Entry,
        exchange: bool,
        recorder: &mut Recorder,
    ) -> Checked<Decision> {
        let Some(kind) = from.kind().filter(|_| from.path() != to.path()) else {
            return Ok(Decision::Allow);
        };
        // The kernel refuses these, and the rules below assume that they do not occur.
        if to.path().starts_with(from.path()) || from.path().starts_with(to.path()) {
            let is_ancestor = !exchange && from.path().starts_with(to.path());
            return Err(if is_ancestor { Errno::ENOTEMPTY } else { Errno::EINVAL }.into());
        }
        let class = self.classify(to.path(), kind, View::default());
        if kind == Kind::File && !exchange && matches!(class, Class::Config | Class::Pointer(_)) {
            return self.install_by_rename(from, to, class, recorder).map(|()| Decision::Done);
        }
        if kind == Kind::File && !exchange && class == Class::Named && self.is_tool_settings(to) {
            return self.save_tool_settings(from, to, recorder).map(|()| Decision::Done);
        }
        let mut replacements = Vec::new();
        let view = View { rename: Some((from.path(), to.path())), exchange };
        self.carry(from.path(), to.path(), kind, view, &mut replacements)?;
        match to.kind() {
            Some(other) if exchange => {
                self.carry(to.path(), from.path(), other, view, &mut replacements)?
            }
            Some(other) => self.leave(to.path(), other)?,
            None => {}
        }
        replacements.into_iter().try_for_each(|replacement| replacement.install(recorder))?;
        let is_done =
            kind == Kind::File && !exchange && self.rename_disarmed(from, to, recorder)?;
        Ok(if is_done { Decision::Done } else { Decision::Allow })
    }

    fn carry(
        &mut self,
        from: &Path,
        to: &Path,
        kind: Kind,
        view: View,
        replacements: &mut Vec<Replacement>,
    ) -> Checked {
        let mut all = vec![(from.to_owned(), kind)];
        if kind == Kind::Folder {
            all.extend(contents(from)?);
            // Links and pointers first: they can make other paths protected.
            all.sort_by_key(|(path, kind)| *kind != Kind::Link && !fold(path).ends_with(".git"));
        }
        // Judged as what it will be: a folder that the run has put there.
        let counted = kind == Kind::Folder && self.ownership.add_made_folder(to);
        let result = all.into_iter().try_for_each(|(source, kind)| {
            self.leave(&source, kind)?;
            let path = moved(&source, from, to);
            self.checkouts.before_change(&source);
            self.before_write(&path)?;
            let class = self.classify(&path, kind, view);
            self.arrive(Arrival { view, ..Arrival::new(&path, kind) }, class, replacements)
        });
        if counted {
            self.ownership.remove_made_folder(to);
        }
        result?;
        self.admit_folder(Arrival { view, ..Arrival::new(to, kind) }, replacements)
    }

    pub fn arrive(
        &mut self,
        arrival: Arrival,
        mut class: Class,
        replacements: &mut Vec<Replacement>,
    ) -> Checked {
        let Arrival { path, kind, view, .. } = arrival;
        let is_new = view.rename.is_none();
        match class {
            Class::Free | Class::Flagged if kind == Kind::Link => {
                class = self.arrive_as_link(arrival, class)?
            }
            Class::Free | Class::Flagged | Class::Staging => {}
            Class::Named if kind == Kind::Folder && is_new && self.may_make_folder(path) => {}
            Class::Config | Class::Pointer(_) if kind == Kind::File && !is_new => {
                replacements.push(self.vet(&view.locate(path), arrival, class)?);
            }
            _ => return protected(path, class.reason()),
        }
        let name = path.file_name().unwrap_or_default();
        if kind == Kind::Folder && *fold(name.as_ref()) == *Path::new(".git") {
            self.admit_work_tree(parent(path), path, view)?;
        }
        if matches!(kind, Kind::Link | Kind::Special)
            && (self.is_users_dotenv(path) || self.is_rebases(path))
        {
            return protected(path, "the host would obey whatever this link or pipe leads to");
        }
        if view.exchange || view.rename.is_none_or(|(_, to)| to != path) {
            self.disarming.may_hold_open(path)?;
        }
        if class == Class::Free && is_dotenv(path) && self.class_in(parent(path)) != Class::Free {
            class = Class::Flagged;
        }
        if class == Class::Flagged {
            self.notes.flag(path)?;
        }
        if !class.is_open() {
            self.ownership.expect_file(path);
        }
        Ok(())
    }

    fn arrive_as_link(&mut self, arrival: Arrival, class: Class) -> Checked<Class> {
        let through = self.class_through(arrival.path);
        if through == Class::Named || self.redirects_submodule(arrival) {
            return protected(arrival.path, class.reason());
        }
        let stands_for_folder = self.follow_aliases(arrival)?;
        self.note_dotenvs()?;
        Ok(if stands_for_folder || through == Class::Flagged { Class::Flagged } else { class })
    }

    /// Git takes whatever it finds under `modules` for a submodule's repository. It also makes a
    /// link to a neighbour there, to learn whether links work.
    fn redirects_submodule(&self, arrival: Arrival) -> bool {
        let Arrival { path, view, .. } = arrival;
        let is_store = |folder: &Path| {
            folder.file_name().is_some_and(|name| *fold(name.as_ref()) == *Path::new("modules"))
                && self.is_repository(parent(folder), None, view)
        };
        let to_neighbour =
            || arrival.read_link(path).is_some_and(|to| to.file_name() == Some(to.as_os_str()));
        is_store(path) || parent(path).ancestors().any(is_store) && !to_neighbour()
    }

    /// The strictest class among the protected names that a link here would redirect.
    pub fn class_through(&self, link: &Path) -> Class {
        let folded = fold(link);
        let starts = self.places.patterns.leading_through(&paths::names(&folded));
        let classes: Vec<_> =
            starts.iter().map(|(start, _)| self.class_in(first_names(link, *start))).collect();
        if self.places.pinned.contains(&folded)
            || self.shared_pins.as_ref().is_some_and(|pins| pins.contains(&folded))
        {
            return Class::Named;
        }
        [Class::Named, Class::Flagged]
            .into_iter()
            .find(|class| classes.contains(class))
            .unwrap_or(Class::Free)
    }

    /// If this arrival makes its folder a repository, what is there already comes under git's rules.
    pub fn admit_folder(
        &mut self,
        arrival: Arrival,
        replacements: &mut Vec<Replacement>,
    ) -> Checked {
        let (folder, name) = (parent(arrival.path), arrival.path.file_name().unwrap_or_default());
        let now = View::default();
        if !marks_repository(paths::bytes(&fold(name.as_ref())))
            || name == "HEAD" && arrival.kind == Kind::Folder
            || self.is_repository(folder, None, now)
            || !self.is_repository(folder, Some(name), now)
        {
            return Ok(());
        }
        // Counted as one for a moment, so that its files are classed as they will be.
        let folded = fold(folder);
        self.places.git_dirs.insert(&folded);
        let result = self.admit_files(folder, replacements);
        self.places.git_dirs.remove(&folded);
        result
    }

    fn admit_files(&mut self, folder: &Path, replacements: &mut Vec<Replacement>) -> Checked {
        for name in ["hooks", "config", "config.worktree", "commondir", "gitdir"] {
            let path = folder.join(name);
            let kind = match nix::sys::stat::lstat(&path) {
                Ok(stat) => Kind::of(&stat),
                Err(nix::Error::ENOENT) => continue,
                Err(error) => return Err(error.into()),
            };
            let all = match (name, kind) {
                ("hooks", Kind::Folder) => contents(&path)?,
                (_, Kind::Folder) => continue,
                _ => vec![(path, kind)],
            };
            for (path, kind) in all {
                match self.classify(&path, kind, View::default()) {
                    class @ (Class::Config | Class::Pointer(_)) if kind == Kind::File => {
                        replacements.push(self.vet(&path, Arrival::new(&path, kind), class)?);
                        if self.ownership.is_own(&path) {
                            self.ownership.expect_file(&path);
                        }
                    }
                    class @ (Class::Config | Class::Pointer(_) | Class::Hook) => {
                        return protected(&path, class.reason());
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

pub fn is_empty(path: &Path) -> bool {
    match fs::symlink_metadata(path) {
        Ok(found) => found.is_dir() && fs::read_dir(path).is_ok_and(|mut all| all.next().is_none()),
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    }
}
