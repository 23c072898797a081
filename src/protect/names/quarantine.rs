//! `$ARI_HOME/quarantine/`: files that a sweep took out of a write grant, until the user releases
//! or discards them. Each is stored as `RUN-ID`, with its old path in `RUN-ID.path`.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::symlinkat;
use sha2::{Digest, Sha256};

use crate::base::paths::{bytes, from_bytes, read_open};
use crate::base::run_id::RunId;
use crate::base::state::make_private_folder;
use crate::journal::tree::{self, Folder};
use crate::protect::git::config::MAX_BYTES;
use crate::sys::files::clear_flags_and_acl;

pub struct Quarantine(PathBuf);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quarantined {
    /// Where it was found.
    pub path: PathBuf,
    pub run: String,
    pub stored: PathBuf,
}

pub enum Content {
    File { text: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

impl Content {
    pub fn of(path: &Path) -> io::Result<Self> {
        let node = tree::node(path)?.ok_or(io::ErrorKind::NotFound)?;
        Ok(match &node.target {
            Some(target) => Self::Link(target.into()),
            None => Self::File {
                text: read_open(&tree::file(path)?, MAX_BYTES)?,
                mode: node.permissions() & 0o777,
            },
        })
    }
}

impl Quarantine {
    pub fn of(state: &Path) -> Self {
        Self(state.join("quarantine"))
    }

    /// By path, and the oldest first.
    pub fn list(&self) -> Vec<Quarantined> {
        let read = |note: PathBuf| {
            note.extension().filter(|extension| *extension == "path")?;
            let stored = note.with_extension("");
            stored.symlink_metadata().ok()?;
            let run = stored.file_name()?.to_str()?.split_once('-')?.0.to_owned();
            Some(Quarantined { path: from_bytes(&fs::read(note).ok()?).into(), run, stored })
        };
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut all = Vec::from_iter(entries.filter_map(|entry| read(entry.path())));
        all.sort();
        all
    }

    pub fn from_run(&self, run: &str) -> Vec<PathBuf> {
        let all = self.list().into_iter().filter(|it| it.run == run);
        let mut paths = Vec::from_iter(all.map(|it| it.path));
        paths.dedup();
        paths
    }

    /// Follows no link, since the command may still be running.
    pub(super) fn take(&self, run: &str, path: &Path) -> io::Result<()> {
        let Some((folder, name)) = Folder::holding(path)? else { return Ok(()) };
        make_private_folder(&self.0)?;
        let stored = self.0.join(format!("{run}-{}", RunId::new()?));
        fs::write(stored.with_extension("path"), bytes(path))?;
        let try_to_move = || match folder.call(|at| renameat(at, name, AT_FDCWD, &stored)) {
            Err(Errno::EXDEV) => copy(path, &stored).and_then(|()| Ok(folder.unlink(name)?)),
            moved => Ok(moved?),
        };
        let moved = try_to_move().or_else(|error| {
            if error.kind() != io::ErrorKind::PermissionDenied {
                return Err(error);
            }
            // The command can make its own files immutable.
            clear_flags_and_acl(folder.0.as_fd());
            clear_flags_and_acl(folder.handle(name)?.as_fd());
            try_to_move()
        });
        moved.inspect_err(|_| {
            let _ = (fs::remove_file(&stored), fs::remove_file(stored.with_extension("path")));
        })
    }

    /// Puts back `content`, which the user has seen. The stored file could still be changed through
    /// a hard link, so it is not used again.
    pub fn release(&self, item: &Quarantined, content: &Content) -> io::Result<()> {
        let gone = || io::Error::other("its folder is gone, or is a link now; make that first");
        let (folder, name) = Folder::holding(&item.path)?.ok_or_else(gone)?;
        // So that a live run does not take it again.
        fs::write(self.mark(&item.path, content), "")?;
        match content {
            Content::Link(target) => symlinkat(target, &folder.0, name)?,
            Content::File { text, mode } => {
                let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
                let mut file = File::from(openat(&folder.0, name, flags, Mode::S_IRUSR)?);
                file.write_all(text)?;
                file.set_permissions(Permissions::from_mode(*mode))?;
            }
        }
        self.discard(item)
    }

    pub fn discard(&self, item: &Quarantined) -> io::Result<()> {
        fs::remove_file(&item.stored)?;
        fs::remove_file(item.stored.with_extension("path"))
    }

    pub(super) fn was_released(&self, path: &Path) -> bool {
        Content::of(path).is_ok_and(|content| self.mark(path, &content).exists())
    }

    fn mark(&self, path: &Path, content: &Content) -> PathBuf {
        let (kind, text) = match content {
            Content::File { text, .. } => (&b"file"[..], &text[..]),
            Content::Link(target) => (&b"link"[..], bytes(target)),
        };
        let digest = Sha256::digest([bytes(path), kind, text].join(&0));
        self.0.join(hex::encode(digest)).with_extension("released")
    }
}

/// To another volume.
fn copy(path: &Path, stored: &Path) -> io::Result<()> {
    let _ = fs::remove_file(stored);
    let node = tree::node(path)?.ok_or(io::ErrorKind::NotFound)?;
    if let Some(target) = &node.target {
        return symlink(target, stored);
    }
    let mut copy = File::create_new(stored)?;
    if node.is_file() {
        io::copy(&mut tree::file(path)?, &mut copy)?;
    }
    copy.set_permissions(Permissions::from_mode(node.permissions() & 0o777))
}
