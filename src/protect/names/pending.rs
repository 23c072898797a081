//! Files that are judged by content which has yet to be written. The command gets a file without a
//! name, and once it has closed that, a copy is put in place.

use std::fs::{File, Permissions};
use std::io::Seek;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::fstat;
use nix::unistd::Pid;

use super::Decision;
use super::checker::Checker;
use super::classify::Class;
use super::rejection::{Checked, protected};
use super::repository::read_entry;
use crate::base::denial::Denial;
use crate::base::descriptors::{Copy, entry_at, open_unnamed};
use crate::base::entry::Entry;
use crate::journal::Recorder;
use crate::protect::git::{config, credentials};
use crate::sys::lease::has_no_writer;

/// Each costs a system call before every supervised one. Git has one open at a time.
const MAX_PENDING: usize = 128;

pub struct Pending {
    path: PathBuf,
    file: File,
    /// The git command that fails if the content is refused.
    git: Option<Pid>,
}

impl Checker {
    pub fn hand_out(&mut self, entry: &Entry, flags: OFlag, mode: u32) -> Checked<OwnedFd> {
        if self.pending.len() >= MAX_PENDING {
            return Err(Errno::ENFILE.into());
        }
        let mut present = entry.stat.map(|_| read_entry(entry)).transpose()?;
        // No mask may stand between the keeper and the real config.
        if let Some(copy) = present.as_mut().filter(|_| self.hidden.contains(entry.path()))
            && let Some(shown) = credentials::redacted(&copy.content)
        {
            copy.content = shown;
        }
        let (file, theirs) = open_unnamed(entry, flags & (OFlag::O_ACCMODE | OFlag::O_APPEND))?;
        // The lock goes when the last copy of the command's descriptor does.
        theirs.lock()?;
        file.set_permissions(Permissions::from_mode(
            present.as_ref().map_or(mode, |copy| copy.mode),
        ))?;
        if let Some(present) = present.filter(|_| !flags.contains(OFlag::O_TRUNC)) {
            theirs.write_all_at(&present.content, 0)?;
        }
        self.pending.push(Pending {
            path: entry.path().to_owned(),
            file,
            git: self.checkouts.git_at_work(),
        });
        Ok(theirs.into())
    }

    pub fn settle(&mut self, recorder: &mut Recorder, run_is_over: bool) -> Vec<Denial> {
        if self.pending.is_empty() {
            return Vec::new();
        }
        let is_closed = |pending: &mut Pending| run_is_over || pending.file.try_lock().is_ok();
        let closed: Vec<_> = self.pending.extract_if(.., is_closed).collect();
        closed.iter().filter_map(|pending| self.judge_content(pending, recorder)).collect()
    }

    pub fn draft(&self, file: BorrowedFd) -> Option<usize> {
        let identity = |file: BorrowedFd| fstat(file).ok().map(|stat| (stat.st_dev, stat.st_ino));
        let is_it = |pending: &Pending| {
            pending.git.is_none() && identity(pending.file.as_fd()) == identity(file)
        };
        self.pending.iter().position(is_it)
    }

    /// The file stays pending, since another descriptor may still lead to it.
    pub fn close(&mut self, file: BorrowedFd, caller: Pid, recorder: &mut Recorder) -> Decision {
        let Some(index) = self.draft(file) else { return Decision::Allow };
        let pending = self.pending.swap_remove(index);
        let denial = self.judge_content(&pending, recorder);
        self.pending.push(pending);
        self.caller = caller;
        denial.map_or(Decision::Allow, |denial| self.stop_unlocked(denial, false, recorder))
    }

    fn judge_content(&mut self, pending: &Pending, recorder: &mut Recorder) -> Option<Denial> {
        let denial =
            self.put_in_place(pending, recorder).err()?.late_denial("write", &pending.path);
        pending.git.inspect(|git| self.operations.fail(*git, &denial, true));
        // The denial says all that its error would.
        let _ = self.restore(&pending.path, recorder);
        Some(denial)
    }

    /// Classed anew, since anything may have changed while the file was open.
    fn put_in_place(&mut self, pending: &Pending, recorder: &mut Recorder) -> Checked {
        let entry = entry_at(&pending.path)?;
        // Asked before the content is read. Only the keeper could open it for writing again.
        let is_final = has_no_writer(pending.file.as_fd()) && pending.file.metadata()?.nlink() == 0;
        (&pending.file).rewind()?;
        let copy = Copy::of(&pending.file, config::MAX_BYTES)?;
        match self.class_of(&entry) {
            Class::Named if pending.git.is_none() && self.is_tool_settings(&entry) => {
                self.install_tool_settings(&entry, copy, recorder)
            }
            Class::Named => {
                self.install_checked_out(&entry, copy, is_final.then_some(&pending.file), recorder)
            }
            class @ (Class::Config | Class::Pointer(_)) => {
                self.install(&entry, class, copy, recorder)
            }
            _ => protected(&pending.path, "its folder changed while it was being written"),
        }
    }
}
