//! Which folders and protected files are the user's, and which the run made.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::entry::{Change, Entry, Kind};
use crate::base::paths::{PathSet, fold, parent};
use crate::protect::survey::Found;

pub struct Ownership {
    found: Arc<Found>,
    users_folders: OnceCell<PathSet>,
    /// The topmost folders that this run made or moved.
    made: PathSet,
    /// Protected files that this run created.
    own: PathSet,
    /// The protected files that arrive with the change that was last allowed.
    arriving: Vec<PathBuf>,
}

impl Ownership {
    pub fn new(found: Arc<Found>) -> Self {
        let (made, own) = Default::default();
        Self { found, users_folders: OnceCell::new(), made, own, arriving: Vec::new() }
    }

    /// The paths that led to a folder at launch, case-folded.
    pub fn users_folders(&self) -> &PathSet {
        self.users_folders.get_or_init(|| {
            let links = self.found.links.iter().filter(|link| link.is_dir());
            self.found.folders.iter().chain(links).map(|path| fold(path)).collect()
        })
    }

    /// `found` has grown by a grant.
    #[cfg(target_os = "linux")]
    pub fn add_users_folders(&mut self, found: Arc<Found>) {
        let earlier = self.users_folders.take().unwrap_or_default();
        self.found = found;
        self.edit_users_folders(|folders| folders.extend(earlier.iter()));
    }

    pub fn is_own(&self, path: &Path) -> bool {
        self.own.contains(path) || self.made.covering(parent(path)).is_some()
    }

    pub fn edit_users_folders(&mut self, edit: impl FnOnce(&mut PathSet)) {
        self.users_folders();
        self.users_folders.get_mut().map(edit);
    }

    pub fn is_in_made_folder(&self, path: &Path) -> bool {
        self.made.covering(path).is_some()
    }

    pub fn own_files(&self) -> &PathSet {
        &self.own
    }

    pub fn add_own_file(&mut self, path: &Path) {
        self.own.insert(path);
    }

    /// Returns whether the folder is new to the set.
    pub fn add_made_folder(&mut self, folder: &Path) -> bool {
        self.made.insert(folder)
    }

    pub fn remove_made_folder(&mut self, folder: &Path) {
        self.made.remove(folder);
    }

    pub fn begin_change(&mut self) {
        self.arriving.clear();
    }

    /// The file becomes the run's own if the change that is being checked succeeds.
    pub fn expect_file(&mut self, path: &Path) {
        self.arriving.push(path.to_owned());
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
                    for set in [&mut self.made, &mut self.own] {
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
