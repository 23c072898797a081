//! How the keeper describes a file call once it has resolved the real target.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::{FileStat, fstatat};

/// One name in one folder, present or not.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The folder, opened with `O_PATH`.
    folder: Arc<OwnedFd>,
    /// Absolute, and free of links but for the last component.
    path: PathBuf,
    /// What was there when the call was resolved. A link is not followed.
    pub stat: Option<FileStat>,
}

impl Entry {
    /// Looks up the last component of `path` in `folder`, which is its parent.
    pub fn look_up(folder: impl Into<Arc<OwnedFd>>, path: PathBuf) -> nix::Result<Self> {
        let mut entry = Self { folder: folder.into(), path, stat: None };
        entry.stat = match fstatat(entry.folder(), entry.name(), AtFlags::AT_SYMLINK_NOFOLLOW) {
            Ok(stat) => Some(stat),
            Err(nix::Error::ENOENT) => None,
            Err(error) => return Err(error),
        };
        Ok(entry)
    }

    /// What is there now.
    pub fn look_again(&self) -> Option<FileStat> {
        fstatat(self.folder(), self.name(), AtFlags::AT_SYMLINK_NOFOLLOW).ok()
    }

    pub fn folder(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn name(&self) -> &OsStr {
        super::paths::file_name(&self.path).unwrap_or(OsStr::new("."))
    }

    pub fn kind(&self) -> Option<Kind> {
        self.stat.as_ref().map(Kind::of)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Link,
    /// A FIFO, a socket or a device.
    Special,
}

impl Kind {
    pub fn of(stat: &FileStat) -> Self {
        match stat.st_mode & libc::S_IFMT {
            libc::S_IFREG => Self::File,
            libc::S_IFDIR => Self::Folder,
            libc::S_IFLNK => Self::Link,
            _ => Self::Special,
        }
    }
}

/// A change that the command asks for. The kernel may still refuse it.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    /// Open a regular file in a way that writes, truncates or creates it. `mode` has the umask
    /// applied. `truncate(2)` arrives as an open for writing.
    Open {
        entry: &'a Entry,
        flags: OFlag,
        mode: u32,
    },
    /// Make an empty folder, file or special file under a free name.
    Make {
        entry: &'a Entry,
        kind: Kind,
    },
    Symlink {
        entry: &'a Entry,
        target: &'a Path,
    },
    /// Set the mode, owner, times or attributes.
    Metadata {
        entry: &'a Entry,
    },
    /// Unlink a name or remove an empty folder.
    Remove {
        entry: &'a Entry,
    },
    Rename {
        from: &'a Entry,
        to: &'a Entry,
        exchange: bool,
    },
    /// Give a file one more name. An `O_TMPFILE` file has no `from`.
    Link {
        from: Option<&'a Entry>,
        to: &'a Entry,
    },
}
