//! File operations that the keeper does on its own account.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, open, openat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};

use super::atomic::{Draft, Durability};
use super::entry::Entry;
pub use crate::sys::files::through_proc;
use crate::sys::files::{LOCATE, NO_ATIME, create_unnamed, open_without_links};

/// The entry for an absolute path with no link above its last name.
pub fn entry_at(path: &Path) -> nix::Result<Entry> {
    let parent = path.parent().filter(|_| path.is_absolute()).ok_or(Errno::ENOENT)?;
    Entry::look_up(open_without_links(parent, LOCATE | OFlag::O_DIRECTORY)?, path.to_owned())
}

pub fn open_entry(entry: &Entry, access: OFlag) -> io::Result<File> {
    let flags = access | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let open = |flags| openat(entry.folder(), entry.name(), flags, Mode::empty());
    // A stand-in's access time tells whether the command has read it.
    match open(flags | NO_ATIME) {
        Err(nix::Error::EPERM) => Ok(open(flags)?.into()),
        file => Ok(file?.into()),
    }
}

pub fn unlink(entry: &Entry) -> io::Result<()> {
    Ok(unlinkat(entry.folder(), entry.name(), UnlinkatFlags::NoRemoveDir)?)
}

/// What a file holds, and how it is stamped.
#[derive(Clone, Debug)]
pub struct Copy {
    pub content: Vec<u8>,
    pub mode: u32,
    pub modified: SystemTime,
}

impl Copy {
    pub fn of(file: &File, limit: u64) -> io::Result<Self> {
        let content = super::paths::read_open(file, limit)?;
        let metadata = file.metadata()?;
        Ok(Self {
            content,
            mode: metadata.permissions().mode() & 0o777,
            modified: metadata.modified()?,
        })
    }

    /// Replaces the entry with a new file, which no descriptor or other name leads to.
    pub fn install(&self, entry: &Entry) -> io::Result<()> {
        let (draft, mut file) = Draft::create(entry.folder(), OFlag::empty())?;
        file.write_all(&self.content)?;
        file.set_permissions(Permissions::from_mode(self.mode))?;
        file.set_modified(self.modified)?;
        draft.commit(&file, entry.name(), Durability::Kill)
    }
}

/// A file without a name in the entry's folder, opened twice: for reading, and with `access`.
pub fn open_unnamed(entry: &Entry, access: OFlag) -> io::Result<(File, File)> {
    let reopen = |file: File| {
        let with_access =
            open(&through_proc(file.as_fd()), access | OFlag::O_CLOEXEC, Mode::empty())?;
        Ok((File::open(through_proc(file.as_fd()))?, with_access.into()))
    };
    match create_unnamed(entry.folder()) {
        Err(Errno::EOPNOTSUPP) => {
            Draft::create(entry.folder(), OFlag::empty()).and_then(|(_name, file)| reopen(file))
        }
        result => reopen(result?.into()),
    }
}

/// Gives a file from [`open_unnamed`] the entry's name, which must be free.
pub fn link_unnamed(file: &File, entry: &Entry) -> io::Result<()> {
    let follow = AtFlags::AT_SYMLINK_FOLLOW;
    Ok(linkat(AT_FDCWD, &*through_proc(file.as_fd()), entry.folder(), entry.name(), follow)?)
}
