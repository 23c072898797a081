//! A profile that a run has written must not set the rules of the next run before the user has seen it.
//!
//! `$ARI_HOME/trusted/` holds each profile file's last good text, and a mark where a run has written.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use super::notes::{Note, Notes};
use crate::base::atomic::Durability;
use crate::base::state::State;
use crate::base::{atomic, paths};

const FOLDER: &str = "trusted";
/// A build writes these by the thousand.
const MANIFESTS: [&str; 2] = ["Cargo.toml", "pyproject.toml"];

/// Whether the keeper notes a write to this name.
pub(super) fn is_watched(path: &Path) -> bool {
    let name = paths::bytes(path);
    name.last_chunk::<5>().is_some_and(|end| end.eq_ignore_ascii_case(b".toml"))
        && !MANIFESTS.iter().any(|manifest| path.ends_with(manifest))
}

pub(super) fn mark_changed(state: &State, path: &Path) -> io::Result<()> {
    // A profile is known by its real path, so a link that the run made marks its target.
    let Ok(real) = path.canonicalize() else { return Ok(()) };
    state.folder(FOLDER).map_err(io::Error::other)?;
    fs::write(ProfileFile::new(state, &real).mark(), "")
}

pub struct ProfileFile<'a> {
    state: &'a State,
    path: &'a Path,
}

impl<'a> ProfileFile<'a> {
    /// `path` is free of links.
    pub fn new(state: &'a State, path: &'a Path) -> Self {
        Self { state, path }
    }

    fn copy(&self) -> PathBuf {
        let digest = Sha256::digest(paths::bytes(&paths::fold(self.path)));
        self.state.root().join(FOLDER).join(hex::encode(&digest[..16]))
    }

    fn mark(&self) -> PathBuf {
        self.copy().with_extension("changed")
    }

    fn pin(&self) -> PathBuf {
        self.copy().with_extension("pinned")
    }

    /// Whether `trust` has shown the user this very text.
    pub fn is_pinned(&self, text: &str) -> bool {
        fs::read(self.pin()).is_ok_and(|pinned| pinned == Sha256::digest(text)[..])
    }

    pub fn last_good_text(&self) -> Option<String> {
        fs::read_to_string(self.copy()).ok()
    }

    /// Whether `text`, which has been read from the file before this call, is the user's.
    pub fn admits(&self, text: &str) -> bool {
        if self.path.starts_with(self.state.root())
            || self.last_good_text().as_deref() == Some(text)
        {
            return true;
        }
        let is_users = !self.may_be_a_runs();
        if is_users {
            // The copy only lets a later change be shown, and an undone one pass.
            let _ = self.keep(text);
        }
        is_users
    }

    /// The user has seen `text`. `reread` gives what the file holds now.
    pub fn trust(&self, text: &str, reread: impl FnOnce() -> Option<String>) -> io::Result<()> {
        self.keep(text)?;
        atomic::write(&self.pin(), Sha256::digest(text), Durability::OldOrNew)?;
        // With the mark gone, the user's own next edit needs no review. A run may have ended since.
        if fs::remove_file(self.mark()).is_ok() && reread().as_deref() != Some(text) {
            fs::write(self.mark(), "")?;
        }
        Ok(())
    }

    fn keep(&self, text: &str) -> io::Result<()> {
        self.state.folder(FOLDER).map_err(io::Error::other)?;
        atomic::write(&self.copy(), text, Durability::Kill)
    }

    fn may_be_a_runs(&self) -> bool {
        let names_it = |note: &Note| matches!(note, Note::Profile(path) if fs::canonicalize(path).is_ok_and(|real| real == self.path));
        let has_written = |notes: Notes| notes.read().map_or(true, |all| all.iter().any(names_it));
        // In this order, since a run's end makes the marks before it removes the notes.
        Notes::all(self.state).any(has_written)
            || self.mark().exists()
            || !(cfg!(target_os = "linux") && is_watched(self.path))
                && self.changed_since_first_run()
    }

    /// For a file whose writes no keeper notes.
    fn changed_since_first_run(&self) -> bool {
        let changed = self.path.metadata().map_or(SystemTime::now(), |found| {
            SystemTime::UNIX_EPOCH + Duration::new(found.ctime() as u64, found.ctime_nsec() as u32)
        });
        let mut workspaces =
            self.path.ancestors().flat_map(|folder| self.state.workspace_path(folder).metadata());
        workspaces.any(|found| found.created().map_or(true, |first_run| changed >= first_run))
    }
}
