//! Hides the secrets that the host writes during the run, and tells of the hidden files that were
//! read.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};

use nix::errno::Errno;

use super::changes::Changes;
use crate::base::entry::Change;
use crate::keeper::channel::KeeperMessage;
use crate::protect::Survey;
use crate::protect::names::entries;
use crate::protect::secrets::{Examiner, Watcher};
use crate::sandbox::linux::plan::Zone;
use crate::sandbox::{ApplyError, Step};

/// So many stamps fit in one message.
const STAMPS_PER_MESSAGE: usize = 512;

type Shared = Arc<Mutex<Option<Changes>>>;

/// The thread starts before the command, which could use up the process cap, and waits to be sent
/// the keeper's state.
pub fn start_watcher(survey: &Survey) -> Result<mpsc::SyncSender<Shared>, ApplyError> {
    let ((sender, work), watcher) = (mpsc::sync_channel::<Shared>(1), Watcher::new(survey));
    let watch = move || watcher.run(&work.recv().ok()?);
    std::thread::Builder::new().spawn(watch).step("start watching for new secret files")?;
    Ok(sender)
}

/// Under the lock, no change of the run's is half made, so what is new is the host's.
impl Examiner for Shared {
    fn examine(&self, path: &Path) -> Option<()> {
        let mut changes = self.lock().ok()?;
        let changes = changes.as_mut()?;
        changes.secrets.settle();
        // If a mask cannot be mounted, the renewer ends the run.
        changes.examine(path).ok()
    }

    fn visible(&self) -> Option<Vec<PathBuf>> {
        Some(self.lock().ok()?.as_ref()?.secrets.visible())
    }
}

impl Changes {
    /// Hides the file at `path` if the host has made it a secret.
    pub fn examine(&mut self, path: &Path) -> nix::Result<()> {
        if matches!(self.zones.of(path), Zone::Private | Zone::State) {
            return Ok(());
        }
        let outcome = self.secrets.examine(path, &mut self.guard);
        self.secrets
            .notices
            .drain(..)
            .for_each(|line| self.denials.tell(&KeeperMessage::Notice(line)));
        outcome.map_err(|_| Errno::EACCES)
    }

    /// The watcher may not have come to them yet.
    pub fn examine_before(&mut self, change: &Change) -> nix::Result<()> {
        let mut present =
            entries(change).into_iter().flatten().filter(|entry| entry.stat.is_some());
        present.try_for_each(|entry| self.examine(entry.path()))
    }

    /// `last_changes` are the guard's, which may rewrite a file that the run made.
    pub fn finish_secrets(&mut self, last_changes: impl FnOnce(&mut Self)) {
        self.secrets.reads().into_iter().for_each(|denial| self.denials.record(denial));
        let own = self.secrets.own_paths();
        last_changes(self);
        for stamps in self.secrets.stamps(&own).chunks(STAMPS_PER_MESSAGE) {
            self.denials.tell(&KeeperMessage::OwnFiles(stamps.to_vec()));
        }
    }
}
