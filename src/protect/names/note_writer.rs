//! What the end of the run must deal with, written to its [`Notes`] before the change is made.

use std::path::Path;
use std::sync::Arc;

use super::notes::{Note, Notes};
use super::rejection::Checked;
use crate::base::paths::PathSet;

#[derive(Default)]
pub struct NoteWriter {
    /// `None` where nothing is changed, as for `profile explain`.
    notes: Option<Arc<Notes>>,
    // The paths that are in the notes already.
    flagged: PathSet,
    profiles: PathSet,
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

    pub fn profile(&mut self, path: &Path) -> Checked {
        if !self.profiles.contains(path) {
            self.append(Note::Profile(path.into()))?;
            self.profiles.insert(path);
        }
        Ok(())
    }
}
