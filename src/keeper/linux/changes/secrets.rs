//! Hides the secrets that the host writes during the run, and tells of the hidden files that were
//! read.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use nix::errno::Errno;
use nix::sys::stat::FileStat;

use super::Changes;
use crate::base::denial::{Denial, Guarantee};
use crate::base::entry::{Change, Kind};
use crate::keeper::channel::KeeperMessage;
use crate::keeper::linux::handlers::Shared;
use crate::protect::Survey;
use crate::protect::names::entries;
use crate::protect::secrets::{Examiner, Watcher};
use crate::sandbox::linux::plan::Zone;
use crate::sandbox::{ApplyError, Step};

/// So many stamps fit in one message.
const STAMPS_PER_MESSAGE: usize = 512;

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
        let mut handlers = self.lock().ok()?;
        let changes = handlers.as_mut()?.changes();
        changes.disarm();
        changes.secrets.settle();
        // If a mask cannot be mounted, the renewer ends the run.
        changes.examine(path).ok()
    }

    fn visible(&self) -> Option<Vec<PathBuf>> {
        Some(self.lock().ok()?.as_mut()?.changes().secrets.visible())
    }
}

impl Changes {
    fn send_notices(&mut self) {
        for line in self.secrets.notices.drain(..) {
            self.denials.tell(&KeeperMessage::Notice(line));
        }
    }

    /// Hides the file at `path` if the host has made it a secret.
    pub fn examine(&mut self, path: &Path) -> nix::Result<()> {
        if matches!(self.zones.of(path), Zone::Private | Zone::State) {
            return Ok(());
        }
        if self.secrets.may_be_own(path) && self.recorder.was_written_by_host(path) {
            self.secrets.note_shared(path);
        }
        let outcome = self.secrets.examine(path, &mut self.protection);
        self.send_notices();
        outcome.map_err(|_| Errno::EACCES)
    }

    /// Examines a file that the command is opening, and counts the read.
    pub fn examine_opened(&mut self, path: &Path, stat: &FileStat) -> nix::Result<()> {
        if self.secrets.is_roots_alone(path, stat) && self.zones.of(path) != Zone::Private {
            let denial = Denial::new(Guarantee::Files, "read", path, "only root may read it");
            self.denials.record(denial.allowed_by("--read", path));
            return Err(Errno::EACCES);
        }
        let blanked = self.protection.blank_late_logins(path, &mut self.recorder);
        self.secrets.notices.extend(blanked.or(Err(Errno::EACCES))?);
        self.examine(path)?;
        self.secrets.note_open(path, (stat.st_dev, stat.st_ino));
        Ok(())
    }

    pub fn hides(&self, path: &Path) -> bool {
        self.protection.hides(path)
    }

    pub fn is_hidden_name(&self, name: &OsStr) -> bool {
        self.secrets.stand_ins.as_ref().is_some_and(|all| all.has_name(name))
    }

    /// What the command gets in place of this file, if it is hidden.
    pub fn stand_in(&self, path: &Path, stat: &FileStat) -> Option<Vec<u8>> {
        let stand_ins = self.secrets.stand_ins.as_ref().filter(|_| Kind::of(stat) == Kind::File)?;
        // A file that the host has replaced is still the secret.
        let former = path.as_os_str().as_bytes().strip_suffix(b" (deleted)").map(OsStr::from_bytes);
        let by_name = [path].into_iter().chain(former.map(Path::new)).find(|path| self.hides(path));
        by_name.or_else(|| stand_ins.hidden_as(stat)).map(|path| stand_ins.content(path))
    }

    pub fn note_stand_in_read(&self, path: &Path) {
        self.secrets.denial_for(path).into_iter().for_each(|denial| self.denials.record(denial));
    }

    /// The watcher may not have reached the files of this change yet.
    pub(super) fn examine_before(&mut self, change: &Change) -> nix::Result<()> {
        // Git takes this lock before it stages anything.
        if let Change::Open { entry, .. } = change
            && entry.name() == "index.lock"
        {
            self.examine(&entry.path().with_extension(""))?;
        }
        let mut present =
            entries(change).into_iter().flatten().filter(|entry| entry.stat.is_some());
        present.try_for_each(|entry| self.examine(entry.path()))
    }

    /// `last_changes` are those of [`crate::protect::names::Protection`], which may rewrite a file that the run made.
    pub(super) fn finish_secrets(&mut self, last_changes: impl FnOnce(&mut Self)) {
        self.secrets.reads().into_iter().for_each(|denial| self.denials.record(denial));
        let (shared, own): (Vec<_>, _) = self
            .secrets
            .own_paths()
            .into_iter()
            .partition(|it| self.recorder.was_written_by_host(it));
        shared.iter().for_each(|path| self.secrets.note_shared(path));
        last_changes(self);
        for stamps in self.secrets.stamps(&own).chunks(STAMPS_PER_MESSAGE) {
            self.denials.tell(&KeeperMessage::OwnFiles(stamps.to_vec()));
        }
    }
}
