//! Hiding without mounts: the keeper does every open, and asks here what to show.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use nix::sys::stat::{FileStat, lstat};

use super::masks::{Mask, Masks, Shown, Source};
use crate::base::paths::read_regular;
use crate::protect::git::{config, credentials};

/// Device, inode and modification time. The time tells a reused inode from the secret's own.
type Identity = (libc::dev_t, u64, i64, i64);

pub struct StandIns {
    masks: Masks,
    /// So that another name for the same file shows no more.
    files: HashMap<Identity, PathBuf>,
    /// The last names of the hidden files, and of the links to them.
    names: HashSet<OsString>,
}

impl Masks {
    /// Whether `tar` or `cp -r` would notice that a file's `stat` is not its stand-in's.
    pub fn needs_stat(&self) -> bool {
        self.all.values().any(|mask| mask.reported || mask.source == Source::Index)
    }

    pub fn stand_ins(&self) -> StandIns {
        let files =
            self.paths().filter_map(|path| Some((identity(&lstat(path).ok()?), path.to_owned())));
        let names = self.paths().chain(self.links.iter()).filter_map(Path::file_name);
        let names = names.map(OsStr::to_owned).collect();
        StandIns { masks: self.clone(), files: files.collect(), names }
    }
}

impl StandIns {
    pub(super) fn add(&mut self, path: &Path, mask: Mask) {
        self.files.extend(lstat(path).map(|stat| (identity(&stat), path.to_owned())));
        self.names.extend(path.file_name().map(OsStr::to_owned));
        self.masks.put(path.to_owned(), mask);
    }

    pub fn has_name(&self, name: &OsStr) -> bool {
        self.names.contains(name)
    }

    /// Where this file was hidden, if it is one of those.
    pub fn hidden_as(&self, stat: &FileStat) -> Option<&Path> {
        self.files.get(&identity(stat)).map(PathBuf::as_path)
    }

    /// What to show for a hidden path.
    pub fn content(&self, path: &Path) -> Vec<u8> {
        let Some(Shown::File { content, .. }) = self.masks.shown(path) else { return Vec::new() };
        // A git config may have changed since the launch.
        let is_config =
            self.masks.all.get(path).is_some_and(|mask| mask.source == Source::Redaction);
        let current = is_config.then(|| read_regular(path, config::MAX_BYTES).ok()).flatten();
        current.map_or_else(|| content.clone(), |text| credentials::redacted(&text).unwrap_or(text))
    }
}

fn identity(stat: &FileStat) -> Identity {
    (stat.st_dev, stat.st_ino, stat.st_mtime, stat.st_mtime_nsec)
}
