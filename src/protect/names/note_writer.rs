//! What the end of the run must deal with, written to its [`Notes`] before the change is made.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::notes::{Note, Notes};
use super::rejection::Checked;
use super::repository::read_entry;
use crate::base::descriptors::entry_at;
use crate::base::entry::Kind;
use crate::base::paths::PathSet;

#[derive(Default)]
pub struct NoteWriter {
    /// `None` where nothing is changed, as for `profile explain`.
    notes: Option<Arc<Notes>>,
    // The paths that are in the notes already.
    flagged: PathSet,
    /// Flagged too, but still the user's.
    checked_out: PathSet,
    profiles: PathSet,
    /// What each path that may get flagged held before the run's first change to it.
    originals: HashMap<PathBuf, Option<[u8; 32]>>,
}

impl NoteWriter {
    pub fn new(notes: Option<Arc<Notes>>) -> Self {
        Self { notes, ..Self::default() }
    }

    /// A change that cannot be noted is not made.
    pub fn append(&self, note: Note) -> Checked {
        Ok(self.notes.as_ref().map_or(Ok(()), |notes| notes.append(&note))?)
    }

    pub fn flagged(&self) -> impl Iterator<Item = &Path> {
        self.flagged.iter()
    }

    pub fn flag(&mut self, path: &Path) -> Checked {
        if !self.flagged.contains(path) {
            self.append(Note::Flagged(path.into()))?;
            self.flagged.insert(path);
        }
        Ok(())
    }

    /// The branch that has this content may be an earlier run's, and git may not show the change.
    pub fn flag_checked_out(&mut self, path: &Path) -> Checked {
        self.remember_original(path);
        if !self.checked_out.contains(path) {
            self.append(Note::Flagged(path.into()))?;
            self.checked_out.insert(path);
        }
        Ok(())
    }

    /// Call before each change to a path that may get flagged though the user has a file there.
    pub fn remember_original(&mut self, path: &Path) {
        self.originals.entry(path.to_owned()).or_insert_with(|| digest(path));
    }

    /// A file that a rollback or a second checkout has put back needs no review.
    pub fn withdraw_unchanged(&self) {
        for (path, original) in &self.originals {
            let is_flagged = self.flagged.contains(path) || self.checked_out.contains(path);
            if original.is_some() && is_flagged && digest(path) == *original {
                let _ = self.append(Note::Unchanged(path.into()));
            }
        }
    }

    pub fn profile(&mut self, path: &Path) -> Checked {
        if !self.profiles.contains(path) {
            self.append(Note::Profile(path.into()))?;
            self.profiles.insert(path);
        }
        Ok(())
    }
}

fn digest(path: &Path) -> Option<[u8; 32]> {
    let entry = entry_at(path).ok().filter(|entry| entry.kind() == Some(Kind::File))?;
    Some(Sha256::digest(read_entry(&entry).ok()?.content).into())
}
