//! The journal's only way into the workspace. No link is ever followed, and an owner's own
//! permission bits, which a command may have taken away, stop nothing.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::Result;
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, readlinkat};
use nix::sys::stat::{Mode, SFlag, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::node::{Attributes, Node};
use crate::sys::files::{LOCATE, open_without_links};
use crate::sys::handles;

pub fn set_mode(handle: BorrowedFd, mode: u32) -> Result<()> {
    handles::set_mode(handle, Mode::from_bits_truncate(mode as _))
}

/// Tries `action`; if it is denied, tries again with the owner's rights lent for that one call.
pub fn unlocked<T>(handle: BorrowedFd, mut action: impl FnMut() -> Result<T>) -> Result<T> {
    match action() {
        Err(Errno::EACCES) => {}
        result => return result,
    }
    let node = Node::of_open(handle)?;
    let lent = node.permissions() | if node.is_folder() { 0o700 } else { 0o600 };
    if lent == node.permissions() || set_mode(handle, lent).is_err() {
        return Err(Errno::EACCES);
    }
    let result = action();
    set_mode(handle, node.permissions())?;
    result
}

/// Opens a file or folder for reading.
pub fn reopen(handle: BorrowedFd) -> Result<File> {
    unlocked(handle, || handles::reopen(handle))
}

/// `None` when the name is missing, or a link or a file stands where a folder should.
fn found<T>(result: Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub fn attributes(handle: BorrowedFd) -> Result<Attributes> {
    let mut attributes = Attributes::new();
    // The host's policy labels a file, not its owner.
    for name in
        handles::attribute_names(handle)?.into_iter().filter(|n| **n != *handles::HOSTS_LABEL)
    {
        let value = unlocked(handle, || handles::attribute(handle, &name))?;
        attributes.push((OsString::from_vec(name.into_bytes()), value));
    }
    attributes.sort();
    Ok(attributes)
}

pub fn set_attributes(handle: BorrowedFd, wanted: &Attributes) -> Result<()> {
    let present = attributes(handle)?;
    let set = |name: &OsString, value| {
        let name = CString::new(name.as_bytes()).or(Err(Errno::EINVAL))?;
        unlocked(handle, || handles::set_attribute(handle, &name, value))
    };
    present.iter().filter(|it| !wanted.contains(it)).try_for_each(|(name, _)| set(name, None))?;
    let mut missing = wanted.iter().filter(|it| !present.contains(it));
    missing.try_for_each(|(name, value)| set(name, Some(value)))
}

pub struct Folder(pub OwnedFd);

impl Folder {
    pub fn find(path: &Path) -> io::Result<Option<Self>> {
        let flags = LOCATE | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        match open_without_links(path, flags) {
            // Locked, longer than one call takes, or in a container that lacks the call.
            Err(Errno::EACCES | Errno::ENAMETOOLONG | Errno::ENOSYS | Errno::EPERM) => {}
            result => return found(result.map(Self)),
        }
        let root = Self(open("/", flags, Mode::empty())?);
        found(path.iter().skip(1).try_fold(root, |folder, name| folder.inner(name)))
    }

    /// The folder that holds `path`, and its name there.
    pub fn holding(path: &Path) -> io::Result<Option<(Self, &OsStr)>> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(None) };
        Ok(Self::find(parent)?.map(|folder| (folder, name)))
    }

    /// Makes a call on a name in this folder.
    pub fn call<T>(&self, mut action: impl FnMut(BorrowedFd) -> Result<T>) -> Result<T> {
        unlocked(self.0.as_fd(), || action(self.0.as_fd()))
    }

    pub fn unlink(&self, name: &(impl nix::NixPath + ?Sized)) -> Result<()> {
        self.call(|folder| unlinkat(folder, name, UnlinkatFlags::NoRemoveDir))
    }

    fn inner(&self, name: &OsStr) -> Result<Self> {
        let handle = self.handle(name)?;
        let is_folder = Node::of_open(&handle)?.is_folder();
        if is_folder { Ok(Self(handle)) } else { Err(Errno::ENOTDIR) }
    }

    pub fn handle(&self, name: &OsStr) -> Result<OwnedFd> {
        self.call(|folder| handles::open(folder, name))
    }

    /// Without attributes.
    pub fn glance(&self, name: &OsStr) -> io::Result<Option<Node>> {
        let stat = found(self.call(|folder| fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)))?;
        let Some(mut node) = stat.as_ref().map(Node::of) else { return Ok(None) };
        if node.kind() == SFlag::S_IFLNK {
            node.target = Some(self.call(|folder| readlinkat(folder, name))?);
        }
        Ok(Some(node))
    }

    pub fn node(&self, name: &OsStr) -> io::Result<Option<Node>> {
        let Some(mut node) = self.glance(name)? else { return Ok(None) };
        if node.is_file() || node.is_folder() {
            node.attributes = self.handle(name).and_then(|file| attributes(file.as_fd())).ok();
        }
        Ok(Some(node))
    }

    /// Opens a regular file for reading.
    pub fn file(&self, name: &OsStr) -> io::Result<File> {
        // The usual case needs no handle. Should a FIFO take the name, its open does not wait.
        let stat = self.call(|folder| fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW))?;
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        if Node::of(&stat).is_file()
            && let Ok(file) = openat(&self.0, name, flags, Mode::empty())
            && Node::of_open(&file)?.is_file()
        {
            return Ok(file.into());
        }
        let handle = self.handle(name)?;
        if !Node::of_open(&handle)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(reopen(handle.as_fd())?)
    }

    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::from_fd(reopen(self.0.as_fd())?.into())? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsStr::from_bytes(name).to_owned()),
            }
        }
        Ok(names)
    }
}

pub fn node(path: &Path) -> io::Result<Option<Node>> {
    Folder::holding(path)?.map_or(Ok(None), |(folder, name)| folder.node(name))
}

pub fn file(path: &Path) -> io::Result<File> {
    let (folder, name) = Folder::holding(path)?.ok_or(io::ErrorKind::NotFound)?;
    folder.file(name)
}

/// What a walk does at a folder that even its owner's rights do not open.
#[derive(Clone, Copy, PartialEq)]
pub enum Closed {
    Skip,
    Fail,
}

/// Shows `visit` every name below `top`, and enters those for which it returns true.
pub fn walk(
    top: &Path,
    closed: Closed,
    mut visit: impl FnMut(&Folder, &OsStr, &Path) -> io::Result<bool>,
) -> io::Result<()> {
    let mut waiting: Vec<PathBuf> = vec![top.to_owned()];
    while let Some(parent) = waiting.pop() {
        let result = Folder::find(&parent).and_then(|folder| {
            let Some(folder) = folder else { return Ok(()) };
            for name in folder.names()? {
                let path = parent.join(&name);
                if visit(&folder, &name, &path)? {
                    waiting.push(path);
                }
            }
            Ok(())
        });
        match result {
            Err(error)
                if closed == Closed::Skip && error.kind() == io::ErrorKind::PermissionDenied => {}
            result => result?,
        }
    }
    Ok(())
}
