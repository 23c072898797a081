//! The journal's only way into the workspace. No link is ever followed, and an owner's own
//! permission bits, which a command may have taken away, stop nothing.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::io::{Errno, Result};

use super::node::{Attributes, Node};
use crate::sys::handles;

pub fn set_mode(handle: BorrowedFd, mode: u32) -> Result<()> {
    handles::set_mode(handle, Mode::from_raw_mode(mode as _))
}

/// Tries `action`; if it is denied, tries again with the owner's rights lent for that one call.
pub fn unlocked<T>(handle: BorrowedFd, mut action: impl FnMut() -> Result<T>) -> Result<T> {
    match action() {
        Err(Errno::ACCESS) => {}
        result => return result,
    }
    let node = Node::from(fs::fstat(handle)?);
    let lent = node.permissions() | if node.is_folder() { 0o700 } else { 0o600 };
    if lent == node.permissions() || set_mode(handle, lent).is_err() {
        return Err(Errno::ACCESS);
    }
    let result = action();
    set_mode(handle, node.permissions())?;
    result
}

/// Opens a file or folder for reading.
pub fn reopen(handle: BorrowedFd) -> Result<File> {
    unlocked(handle, || handles::reopen(handle)).map(File::from)
}

/// `None` when the name is missing, or a link or a file stands where a folder should.
fn found<T>(result: Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub fn attributes(handle: BorrowedFd) -> Result<Attributes> {
    // The kernel allows no longer list or value.
    let mut buffer = [MaybeUninit::uninit(); 64 << 10];
    let names = handles::attribute_names(handle, &mut buffer)?;
    let mut attributes = Attributes::new();
    // The host's policy labels a file, not its owner.
    for name in
        names.split(|&byte| byte == 0).filter(|n| !n.is_empty() && *n != handles::HOSTS_LABEL)
    {
        let value = unlocked(handle, || handles::attribute(handle, name, &mut buffer))?;
        attributes.push((OsStr::from_bytes(name).to_owned(), value));
    }
    attributes.sort();
    Ok(attributes)
}

pub fn set_attributes(handle: BorrowedFd, wanted: &Attributes) -> Result<()> {
    let present = attributes(handle)?;
    for (name, _) in present.iter().filter(|attribute| !wanted.contains(attribute)) {
        unlocked(handle, || handles::set_attribute(handle, name, None))?;
    }
    for (name, value) in wanted.iter().filter(|attribute| !present.contains(attribute)) {
        unlocked(handle, || handles::set_attribute(handle, name, Some(value)))?;
    }
    Ok(())
}

pub struct Folder(pub OwnedFd);

impl Folder {
    pub fn find(path: &Path) -> io::Result<Option<Self>> {
        match handles::folder_without_links(path) {
            // Locked, longer than one call takes, or in a container that lacks the call.
            Err(Errno::ACCESS | Errno::NAMETOOLONG | Errno::NOSYS | Errno::PERM) => {}
            result => return found(result.map(Self)),
        }
        let root = Self(fs::open("/", handles::FOLDER, Mode::empty())?);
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

    fn inner(&self, name: &OsStr) -> Result<Self> {
        let handle = self.handle(name)?;
        let is_folder = Node::from(fs::fstat(&handle)?).is_folder();
        if is_folder { Ok(Self(handle)) } else { Err(Errno::NOTDIR) }
    }

    pub fn handle(&self, name: &OsStr) -> Result<OwnedFd> {
        self.call(|folder| handles::open(folder, name))
    }

    /// Without attributes.
    pub fn glance(&self, name: &OsStr) -> io::Result<Option<Node>> {
        let stat = found(self.call(|folder| fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)))?;
        let Some(mut node) = stat.map(Node::from) else { return Ok(None) };
        if node.kind() == FileType::Symlink {
            let target = self.call(|folder| fs::readlinkat(folder, name, Vec::new()))?;
            node.target = Some(OsString::from_vec(target.into_bytes()));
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
        let handle = self.handle(name)?;
        if !Node::from(fs::fstat(&handle)?).is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(reopen(handle.as_fd())?)
    }

    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in fs::Dir::new(reopen(self.0.as_fd())?)? {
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
