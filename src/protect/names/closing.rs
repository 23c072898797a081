//! The work at the end of a run. It needs only the run's notes, so that the keeper, the supervisor or
//! a later command can do it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use super::disarming::denial;
use super::notes::{Note, Notes};
use super::rejection::Checked;
use super::{dotenv, profiles, rebase};
use crate::base::denial::Denial;
use crate::base::descriptors::{Copy, unlink};
use crate::base::entry::{Change, Entry};
use crate::base::state::State;
use crate::journal::Recorder;
use crate::protect::secrets::is_copied_notice;

/// What the user is told.
#[derive(Debug, Default)]
pub struct Findings {
    pub denials: Vec<Denial>,
    /// Protected names that were allowed because the run made their folder, and that still exist.
    pub flagged: Vec<String>,
}

impl Notes {
    /// Call once no process of the command is left. `on_replaced` hears of each file that is changed
    /// here because the keeper was killed before it could.
    pub fn close(&self, state: &State, on_replaced: &dyn Fn(&Entry)) -> io::Result<Findings> {
        let mut notes = self.read()?;
        if !notes.is_empty() && !notes.iter().any(|note| matches!(note, Note::Disarmed(_))) {
            if let Some(Note::Sweep(sweep)) = notes.first() {
                sweep.finish(self)?;
                notes = self.read()?;
            } else {
                notes.push(disarm(&notes, Editor::Survivor(on_replaced)));
            }
        }
        let (mut denials, mut flagged) = (Vec::new(), BTreeSet::new());
        for note in notes {
            match note {
                Note::Flagged(path) => _ = flagged.insert(PathBuf::from(path)),
                Note::Unchanged(path) => _ = flagged.remove(Path::new(&path)),
                Note::Profile(path) => profiles::mark_changed(state, path.as_ref())?,
                Note::Remote(digest) => super::remotes::mark(state, &digest)?,
                Note::Disarmed(results) => denials.extend(results),
                Note::Altered(denial) => denials.push(denial),
                // Without the list, later runs take these files for the user's.
                Note::Made(new) => _ = self.stamps.as_ref().map(|stamps| stamps.add(new)),
                Note::Sweep(sweep) => denials.extend(sweep.denials()),
                Note::Dotenv(..) | Note::Rebase(..) => {}
            }
        }
        flagged.retain(|path| path.symlink_metadata().is_ok_and(|found| !found.is_dir()));
        flagged.retain(|path| !is_copied_notice(path));
        let flagged = flagged.iter().map(|path| path.to_string_lossy().into()).collect();
        Ok(Findings { denials, flagged })
    }
}

/// Takes what would run on the host out of the noted files.
pub(super) fn disarm(notes: &[Note], mut editor: Editor) -> Note {
    let mut denials = Vec::new();
    for note in notes {
        match note {
            Note::Dotenv(path, users) => {
                denials.extend(dotenv::disarm_at_end(Path::new(path), users, &mut editor))
            }
            Note::Rebase(folder, users) => {
                denials.extend(rebase::disarm(Path::new(folder), users, &mut editor))
            }
            _ => {}
        }
    }
    Note::Disarmed(denials)
}

/// Makes its changes also when the journal is gone, since only the run's own text is taken out.
pub(super) enum Editor<'a> {
    Keeper(&'a mut Recorder),
    /// After the keeper of this run was killed.
    Survivor(&'a dyn Fn(&Entry)),
}

impl Editor<'_> {
    pub fn replace(&mut self, entry: &Entry, copy: &Copy) -> Checked {
        self.record(&Change::Open { entry, flags: OFlag::O_WRONLY | OFlag::O_TRUNC, mode: 0 });
        copy.install(entry)?;
        if let Self::Survivor(on_replaced) = self {
            on_replaced(entry);
        }
        Ok(())
    }

    pub fn remove(&mut self, entry: &Entry) -> Checked {
        self.record(&Change::Remove { entry });
        Ok(unlink(entry)?)
    }

    pub fn remove_unchecked(&mut self, entry: &Entry) -> Denial {
        let (action, path) = ("write", entry.path());
        match self.remove(entry) {
            Ok(()) => denial(action, path, "it cannot be checked, so it was removed")
                .allowed_by("--write", path),
            Err(rejection) => rejection.late_denial(action, path),
        }
    }

    fn record(&mut self, change: &Change) {
        if let Self::Keeper(recorder) = self {
            let _ = recorder.before(change);
        }
    }
}
