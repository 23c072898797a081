//! Replaces a file whole or not at all: writes a draft beside it, and renames that.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};

/// What a replacement must outlast. Each sync costs a wait for the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// No sync. After a power cut the file may be empty, so its reader must be able to do without.
    Kill,
    /// One sync. A power cut leaves the old content or the new, and never a part.
    OldOrNew,
    /// Two syncs. A power cut does not bring back the old content, such as a revoked token.
    PowerCut,
}

/// Gives the file mode 0600. A symlink at `path` is replaced, not followed.
pub fn write(path: &Path, content: impl AsRef<[u8]>, durability: Durability) -> io::Result<()> {
    write_with_mode(path, content, 0o600, durability)
}

pub fn write_with_mode(
    path: &Path,
    content: impl AsRef<[u8]>,
    mode: u32,
    durability: Durability,
) -> io::Result<()> {
    let name = path.file_name().ok_or(nix::Error::EISDIR)?;
    let directory = File::open(path.with_file_name("."))?;
    replace_at(directory.as_fd(), name, durability, |mut draft| {
        draft.write_all(content.as_ref())?;
        draft.set_permissions(Permissions::from_mode(mode))
    })
    .map(drop)
}

/// `fill` gets the draft, with mode 0600 and open to read and append. Returns the new file.
/// For [`Durability::PowerCut`], `directory` must be open for reading.
pub fn replace_at(
    directory: BorrowedFd<'_>,
    name: &OsStr,
    durability: Durability,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<File> {
    let (draft, file) = Draft::create(directory, OFlag::O_APPEND)?;
    fill(&file)?;
    draft.commit(&file, name, durability).map(|()| file)
}

/// The temporary name of a new file. Dropping it removes the name.
pub struct Draft<'a> {
    directory: BorrowedFd<'a>,
    name: String,
}

impl<'a> Draft<'a> {
    /// The file has mode 0600, and is open to read and write, with `flags` besides.
    pub fn create(directory: BorrowedFd<'a>, flags: OFlag) -> io::Result<(Self, File)> {
        // Random, so that writers need no lock and nobody can lay a file in the draft's way.
        let name = format!(".ari-{:016x}", getrandom::u64().map_err(io::Error::other)?);
        let flags = flags | OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = openat(directory, &*name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?;
        Ok((Self { directory, name }, file.into()))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Renames the draft, which is `file`, over `name`.
    pub fn commit(mut self, file: &File, name: &OsStr, durability: Durability) -> io::Result<()> {
        if durability != Durability::Kill {
            file.sync_all()?;
        }
        renameat(self.directory, self.name(), self.directory, name)?;
        self.name.clear();
        if durability == Durability::PowerCut {
            File::from(self.directory.try_clone_to_owned()?).sync_all()?;
        }
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if !self.name.is_empty() {
            let _ = unlinkat(self.directory, self.name(), UnlinkatFlags::NoRemoveDir);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_no_draft() {
        let scratch = tempfile::tempdir().unwrap();
        let (path, directory) = (scratch.path().join("f"), File::open(scratch.path()).unwrap());
        write(&path, "old", Durability::PowerCut).unwrap();
        let full = |mut draft: &File| draft.write_all(b"ne").and(Err(nix::Error::ENOSPC.into()));
        assert!(replace_at(directory.as_fd(), "f".as_ref(), Durability::Kill, full).is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_symlink_is_replaced_by_a_private_file() {
        let scratch = tempfile::tempdir().unwrap();
        let [link, target] = ["link", "target"].map(|name| scratch.path().join(name));
        fs::write(&target, "kept").unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();
        write(&link, "new", Durability::OldOrNew).unwrap();
        assert_eq!(fs::read_to_string(&target).unwrap(), "kept");
        assert_eq!(fs::symlink_metadata(&link).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
