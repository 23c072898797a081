//! Where the keeper opens every file, no login that the host puts in a reflog during the run is read.

use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::repository::record_write;
use crate::base::descriptors::entry_at;
use crate::base::entry::Entry;
use crate::base::paths::{self, is_within};
use crate::journal::Recorder;
use crate::protect::git::layout::Repository;
use crate::protect::git::reflog;

impl super::Protection {
    /// The command is about to read `path`. If that is a reflog, a login that came after the launch goes
    /// first. Returns a line for the user if one did.
    pub fn blank_late_logins(
        &self,
        path: &Path,
        recorder: &mut Recorder,
    ) -> io::Result<Option<String>> {
        let is_its_log = |it: &&Repository| {
            path.starts_with(it.common.join("logs")) || path.starts_with(it.git_dir.join("logs"))
        };
        if !paths::bytes(path).contains_str("/logs/") || self.hides(path) {
            return Ok(None);
        }
        let Some(repository) = self.found.repositories.iter().find(is_its_log) else {
            return Ok(None);
        };
        let all = reflog::with_logins(repository);
        let may_change = |log: &&PathBuf| {
            let is_announced = |entry: Entry| record_write(&entry, recorder).is_ok();
            is_within(log, &self.files.write)
                && !self.files.named_read.contains(log)
                && entry_at(log).is_ok_and(is_announced)
        };
        let count = all.iter().take_while(may_change).count();
        let blanked = Vec::from_iter(reflog::blank_logins(&all[..count]));
        recorder.after(None);
        let is_left = all[blanked.len()..]
            .iter()
            .any(|log| log == path && !self.files.named_read.contains(log));
        if is_left {
            Err(io::ErrorKind::PermissionDenied.into())
        } else {
            Ok(reflog::notice(&blanked))
        }
    }
}
